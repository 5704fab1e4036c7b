/* The vector type, and the few operations on it that C has no operator for.
 * This is the only file with intrinsics; each has a portable form. */
#pragma once

#if REAL_BITS == 64
typedef double real;
typedef int64_t integer;
typedef uint64_t word;
#define BY_WIDTH(narrow, wide) wide
#else
typedef float real;
typedef int32_t integer;
typedef uint32_t word;
#define BY_WIDTH(narrow, wide) narrow
#endif

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef integer mask __attribute__((vector_size(VECTOR_BYTES))); /* what comparisons give */
typedef word words __attribute__((vector_size(VECTOR_BYTES)));

enum {
    LANES = VECTOR_BYTES / sizeof(real),
    MANTISSA_BITS = BY_WIDTH(23, 52),
    EXPONENT_BIAS = BY_WIDTH(127, 1023),
};

/* Adding this rounds to a whole number and leaves it in the low bits. */
#define ROUNDER BY_WIDTH(0x1.8p23f, 0x1.8p52)
#define ALIGNED _Alignas(VECTOR_BYTES)
#define INLINE static inline __attribute__((always_inline))

#if VECTOR_BYTES == 64
#define X86(op) BY_WIDTH(_mm512_##op##_ps, _mm512_##op##_pd)
#elif VECTOR_BYTES == 32
#define X86(op) BY_WIDTH(_mm256_##op##_ps, _mm256_##op##_pd)
#elif defined(__x86_64__)
#define X86(op) BY_WIDTH(_mm_##op##_ps, _mm_##op##_pd)
#endif

INLINE idx lesser(idx a, idx b) { return a < b ? a : b; }
INLINE idx greater(idx a, idx b) { return a > b ? a : b; }
INLINE idx whole_vectors(idx n) { return (n + LANES - 1) & -(idx)LANES; }

INLINE vec splat(real x) { return x - (vec){0}; }

INLINE vec load(const real *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store(real *to, vec v) { memcpy(to, &v, sizeof v); }

/* Asks for memory that will be read soon. The CPU's own look-ahead stalls whenever a kernel
 * turns to data in cache. An address past the array's end is harmless. */
INLINE void fetch_ahead(const void *at, idx bytes) {
    __builtin_prefetch((const void *)((uintptr_t)at + bytes), 0, 2);
}

enum { CACHE_LINE = 64, LOOK_AHEAD = 8192 };

/* Working space that starts on a cache line, since a store across two costs double.
 * Windows has no aligned_alloc. */
static void *reserve(size_t bytes) {
    unsigned char *block = malloc(bytes + CACHE_LINE);
    if (!block)
        return NULL;
    unsigned char skip = CACHE_LINE - (uintptr_t)block % CACHE_LINE;
    block[skip - 1] = skip;
    return block + skip;
}

static void release(void *space) {
    if (space)
        free((unsigned char *)space - ((unsigned char *)space)[-1]);
}

INLINE vec choose(mask m, vec yes, vec no) { return (vec)((m & (mask)yes) | (~m & (mask)no)); }
INLINE vec vabs(vec v) { return (vec)((words)v << 1 >> 1); }

INLINE mask lane_numbers(void) {
    mask numbers = {0};
    for (int i = 0; i < LANES; i++)
        numbers[i] = i;
    return numbers;
}

INLINE mask first_lanes(idx n) { return lane_numbers() < (integer)n; }

/* Both give b when either is NaN. */
#ifdef X86
INLINE vec vmax(vec a, vec b) { return X86(max)(a, b); }
INLINE vec vmin(vec a, vec b) { return X86(min)(a, b); }
#else
INLINE vec vmax(vec a, vec b) { return choose(a > b, a, b); }
INLINE vec vmin(vec a, vec b) { return choose(a < b, a, b); }
#endif

INLINE vec vsqrt(vec v) {
#ifdef X86
    return X86(sqrt)(v);
#else
    for (int i = 0; i < LANES; i++)
        v[i] = BY_WIDTH(sqrtf, sqrt)(v[i]);
    return v;
#endif
}

/* Bit i says whether a[i] > b[i]. */
INLINE unsigned bits_above(vec a, vec b) {
#if VECTOR_BYTES == 64
    return BY_WIDTH(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(a, b, _CMP_GT_OQ);
#elif defined(X86)
    return X86(movemask)((vec)(a > b));
#else
    mask above = a > b;
    unsigned bits = 0;
    for (int i = 0; i < LANES; i++)
        bits |= above[i] & (1 << i);
    return bits;
#endif
}

INLINE bool any(mask m) { return bits_above(choose(m, splat(1), splat(0)), splat(0)); }

INLINE int count_bits(unsigned bits) {
#if VECTOR_BYTES == 16 /* four bits at most, and no popcount instruction to rely on */
    return 0x4332322132212110 >> 4 * bits & 7;
#else
    return __builtin_popcount(bits);
#endif
}

/* counts + 1 in the lanes where a >= b. */
INLINE vec count_at_least(vec counts, vec a, vec b) {
#if VECTOR_BYTES == 64
    return X86(mask_add)(counts, BY_WIDTH(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(a, b, _CMP_GE_OQ),
                         counts, splat(1));
#else
    return counts + (vec)((a >= b) & (mask)splat(1));
#endif
}

/* The first n >= 0 values, then `fill`. Nothing past them is read. */
INLINE vec load_first(const real *from, idx n, real fill) {
    if (n >= LANES)
        return load(from);
#if VECTOR_BYTES == 64
    return X86(mask_loadu)(splat(fill), (1u << n) - 1, from);
#elif VECTOR_BYTES == 32
    vec v = X86(maskload)(from, (__m256i)first_lanes(n)); /* 0 in the other lanes */
    return (vec)((mask)v | (~first_lanes(n) & (mask)splat(fill)));
#else
    vec v = splat(fill);
    for (int i = 0; i < LANES - 1; i++)
        v[i] = i < n ? from[i] : fill;
    return v;
#endif
}

INLINE void store_first(real *to, idx n, vec v) {
    if (n >= LANES) {
        store(to, v);
        return;
    }
#if VECTOR_BYTES == 64
    X86(mask_storeu)(to, (1u << n) - 1, v);
#else
    for (int i = 0; i < LANES - 1; i++)
        if (i < n)
            to[i] = v[i];
#endif
}

#if VECTOR_BYTES == 32
/* For each 8-bit mask, the positions of its set bits, four bits to a position. */
#define PLACE(m, i) (((m) >> i & 1u) * i << 4 * __builtin_popcount((m) & ((1 << i) - 1)))
#define ORDER(m)                                                                                   \
    PLACE(m, 1) | PLACE(m, 2) | PLACE(m, 3) | PLACE(m, 4) | PLACE(m, 5) | PLACE(m, 6) | PLACE(m, 7)
#define ORDERS_4(m) ORDER(m), ORDER(m + 1), ORDER(m + 2), ORDER(m + 3)
#define ORDERS_16(m) ORDERS_4(m), ORDERS_4(m + 4), ORDERS_4(m + 8), ORDERS_4(m + 12)
#define ORDERS_64(m) ORDERS_16(m), ORDERS_16(m + 16), ORDERS_16(m + 32), ORDERS_16(m + 48)
static const uint32_t PACKING_ORDER[256] = {ORDERS_64(0), ORDERS_64(64), ORDERS_64(128),
                                            ORDERS_64(192)};
#endif

/* Packs the lanes of v where a > b into `to`, which has room for a whole vector,
 * and returns their number. */
INLINE int store_where_above(real *to, vec v, vec a, vec b) {
#if VECTOR_BYTES == 64
    unsigned bits = bits_above(a, b);
    store(to, X86(mask_compress)(v, bits, v));
    return count_bits(bits);
#elif VECTOR_BYTES == 32
    unsigned bits = _mm256_movemask_ps((__m256)(a > b)); /* a double sets two */
    __m256i order = _mm256_srlv_epi32(_mm256_set1_epi32(PACKING_ORDER[bits]),
                                      _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
    store(to, (vec)_mm256_permutevar8x32_ps((__m256)v, order));
    return count_bits(bits) / BY_WIDTH(1, 2);
#else
    mask above = a > b;
    int count = 0;
    for (int i = 0; i < LANES; i++) {
        memcpy(to + count, (real *)&v + i, sizeof(real));
        count -= above[i];
    }
    return count;
#endif
}

/* One round of sum_each. With AVX2 only the last crosses between halves, which is slow. */
INLINE vec add_neighbours(vec a, vec b, bool last) {
    (void)last;
#if VECTOR_BYTES == 64
    mask even = 2 * lane_numbers();
    return X86(permutex2var)(a, (__m512i)even, b) + X86(permutex2var)(a, (__m512i)(even + 1), b);
#elif VECTOR_BYTES == 32
    if (last)
        return X86(permute2f128)(a, b, 0x20) + X86(permute2f128)(a, b, 0x31);
    return X86(shuffle)(a, b, BY_WIDTH(0x88, 0)) + X86(shuffle)(a, b, BY_WIDTH(0xdd, 15));
#elif REAL_BITS == 32
    return (vec){a[0], a[2], b[0], b[2]} + (vec){a[1], a[3], b[1], b[3]};
#else
    return (vec){a[0], b[0]} + (vec){a[1], b[1]};
#endif
}

/* The sums of LANES vectors, which is far cheaper than one at a time. */
INLINE vec sum_each(const vec *vectors) {
    vec sums[LANES];
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        sums[i] = vectors[i];
#pragma GCC unroll 4
    for (int n = LANES / 2; n; n /= 2)
#pragma GCC unroll 8
        for (int i = 0; i < n; i++)
            sums[i] = add_neighbours(sums[2 * i], sums[2 * i + 1], n == 1);
    return sums[0];
}

INLINE vec vadd(vec a, vec b) { return a + b; }

#if VECTOR_BYTES == 64
INLINE real sum_of(vec v) { return X86(reduce_add)(v); }
INLINE real max_of(vec v) { return X86(reduce_max)(v); }
#else
INLINE real fold_lanes(vec v, vec (*combine)(vec, vec)) {
#if VECTOR_BYTES == 32
    v = combine(v, X86(permute2f128)(v, v, 1));
    v = combine(v, (vec)_mm256_permute_pd((__m256d)v, 5));
#if REAL_BITS == 32
    v = combine(v, _mm256_movehdup_ps(v));
#endif
#elif REAL_BITS == 32
    v = combine(v, (vec){v[2], v[3], v[0], v[1]});
    v = combine(v, splat(v[1]));
#else
    v = combine(v, splat(v[1]));
#endif
    return v[0];
}
INLINE real sum_of(vec v) { return fold_lanes(v, vadd); }
INLINE real max_of(vec v) { return fold_lanes(v, vmax); }
#endif

/* v * 2 ** n for whole n up to twice the exponent's range, with gradual underflow. */
INLINE vec scale_by_power_of_two(vec v, vec n) {
#if VECTOR_BYTES == 64
    return X86(scalef)(v, n);
#else
    const real biased = ROUNDER + EXPONENT_BIAS;
    vec half = n * (real)0.5 + biased, rest = n - (half - biased) + biased;
    return v * (vec)((words)half << MANTISSA_BITS) * (vec)((words)rest << MANTISSA_BITS);
#endif
}
