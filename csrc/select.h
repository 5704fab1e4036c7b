/* The k largest values of a row, in linear time and without sorting. */
#pragma once
#include "simd.h"

/* Room for selecting from rows of up to n values. */
struct selector {
    real *kept, *above, *below, *maxima;
    idx ahead; /* how many bytes on lie the values that will be needed soon */
};

/* With half as many lanes again as k, about 1.6 k values pass the bound. */
INLINE idx lanes_for(idx k) { return whole_vectors(k + k / 2); }

/* Short enough that the second look at a stretch finds it in cache. */
INLINE idx stretch_for(idx k) { return greater(64 * lanes_for(k), 2048); }

/* `most` bounds the number of candidates held at once. Free it through `kept`. */
static bool open_selector(struct selector *s, idx most, idx k) {
    idx room = whole_vectors(greater(most, lanes_for(k))) + LANES;
    s->kept = reserve(4 * room * sizeof(real));
    if (!s->kept)
        return false;
    s->ahead = LOOK_AHEAD;
    s->above = s->kept + room;
    s->below = s->above + room;
    s->maxima = s->below + room;
    return true;
}

INLINE idx candidates_for(idx n, idx k) { return lesser(n, 2 * k + stretch_for(k)); }

INLINE idx count_above(const real *values, idx n, real floor) {
    idx count = 0;
    for (idx i = 0; i < n; i += LANES)
        count += count_bits(bits_above(load_first(values + i, n - i, floor), splat(floor)));
    return count;
}

/* Copies sign * values where that exceeds floor. `out` may be `values`. */
INLINE idx keep_above(const real *values, idx n, real sign, real floor, real *out) {
    idx count = 0, i = 0;
    for (; i + LANES <= n; i += LANES) {
        vec v = load(values + i) * sign;
        count += store_where_above(out + count, v, v, splat(floor));
    }
    vec v = load_first(values + i, n - i, NAN) * sign;
    return count + store_where_above(out + count, v, v, splat(floor));
}

/* Quadratic, but free of branches, which wins on a few vectors. */
static real kth_by_counting(const real *values, idx n, idx k) {
    const vec none = splat(-INFINITY);
    vec found = none;
    for (idx i = 0; i < n; i += 2 * LANES) {
        idx next = lesser(i + LANES, n);
        vec a = load_first(values + i, n - i, -INFINITY), a_rank = {0};
        vec b = load_first(values + next, n - next, -INFINITY), b_rank = {0};
        for (idx j = 0; j < n; j++) {
            a_rank = count_at_least(a_rank, splat(values[j]), a);
            b_rank = count_at_least(b_rank, splat(values[j]), b);
        }
        found = vmax(found, choose(a_rank >= (real)k, a, none));
        found = vmax(found, choose(b_rank >= (real)k, b, none));
    }
    return max_of(found);
}

/* The median of three scattered values, so that no regular pattern is a bad case. */
INLINE real pivot_of(const real *values, idx n, uint64_t *seed) {
    real pick[3];
    for (int i = 0; i < 3; i++) {
        *seed = *seed * 6364136223846793005u + 1442695040888963407u;
        pick[i] = values[(*seed >> 32) * (uint64_t)lesser(n, INT32_MAX) >> 32];
    }
    real low = pick[0] < pick[1] ? pick[0] : pick[1], high = pick[0] < pick[1] ? pick[1] : pick[0];
    high = high < pick[2] ? high : pick[2];
    return low < high ? high : low;
}

/* Quickselect. It leaves `values` as they are. */
static real kth_largest(const real *values, idx n, idx k, const struct selector *s) {
    real *const above = s->above, *const below = s->below;
    uint64_t seed = n;
    while (n > greater(4 * LANES, 16)) {
        real pivot = pivot_of(values, n, &seed);
        idx n_above = 0, n_below = 0;
        for (idx i = 0; i < n; i += LANES) {
            vec v = load_first(values + i, n - i, pivot);
            n_above += store_where_above(above + n_above, v, v, splat(pivot));
            n_below += store_where_above(below + n_below, v, splat(pivot), v);
        }
        if (k <= n_above) {
            values = above;
            n = n_above;
        } else if (k <= n - n_below) {
            return pivot;
        } else {
            values = below;
            k -= n - n_below;
            n = n_below;
        }
    }
    return kth_by_counting(values, n, k);
}

/* maxima[j] is the largest of sign * values[j::lanes]. The k-th largest of those is a
 * close lower bound for the row's own. Returns whether all values are finite. */
INLINE bool strided_maxima(const real *values, idx n, real sign, idx lanes,
                           const struct selector *s) {
    real *const maxima = s->maxima;
    const idx ahead = s->ahead;
    vec nan_if_not_finite = {0}; /* x * 0 is NaN for NaN and infinity alone */
    for (idx j = 0; j < lanes; j += LANES)
        store(maxima + j, splat(-INFINITY));
    idx i = 0;
    for (; i + 4 * lanes <= n; i += 4 * lanes)
        for (idx j = 0; j < lanes; j += LANES) {
            const real *at = values + i + j;
            for (int line = 0; line < 4 * VECTOR_BYTES; line += CACHE_LINE)
                fetch_ahead(values + i + 4 * j, ahead + line);
            vec a = load(at) * sign, b = load(at + lanes) * sign;
            vec c = load(at + 2 * lanes) * sign, d = load(at + 3 * lanes) * sign;
            nan_if_not_finite += a * 0 * b * c * d;
            store(maxima + j, vmax(load(maxima + j), vmax(vmax(a, b), vmax(c, d))));
        }
    for (idx j = 0; i < n; i += LANES, j = j + LANES < lanes ? j + LANES : 0) {
        nan_if_not_finite += load_first(values + i, n - i, 0) * 0;
        store(maxima + j, vmax(load_first(values + i, n - i, NAN) * sign, load(maxima + j)));
    }
    return sum_of(nan_if_not_finite) == 0;
}

/* Raises *floor to the k-th largest of `kept`, and drops all that do not exceed it. */
INLINE idx raise_floor(real *kept, idx count, idx k, real *floor, const struct selector *s) {
    *floor = kth_largest(kept, count, k, s);
    return keep_above(kept, count, 1, *floor, kept);
}

enum { UNUSABLE = -1 };

/* How many of sign * values are -inf, which masks a value. UNUSABLE if one is NaN or +inf. */
static idx count_masked(const real *values, idx n, real sign) {
    idx under_infinity = 0, unmasked = 0;
    for (idx i = 0; i < n; i += LANES) {
        vec v = load_first(values + i, n - i, NAN) * sign;
        under_infinity += count_bits(bits_above(splat(INFINITY), v));
        unmasked += count_bits(bits_above(v, splat(-INFINITY)));
    }
    return under_infinity == n ? n - unmasked : UNUSABLE;
}

/* Leaves the k <= n largest of sign * row in s->kept, in no order.
 * Returns the number of masked values in the row, or UNUSABLE. */
static idx select_largest(const real *row, idx n, idx k, real sign, const struct selector *s) {
    real *const kept = s->kept;
    if (k == n) {
        vec nan_if_not_finite = {0};
        for (idx i = 0; i < n; i += LANES) {
            vec v = load_first(row + i, n - i, 0) * sign;
            nan_if_not_finite += v * 0;
            store(kept + i, v);
        }
        return sum_of(nan_if_not_finite) == 0 ? 0 : count_masked(row, n, sign);
    }

    /* At least k values reach the floor, and all that exceed it are kept. Ties with it
     * are never stored, so constant rows cost no more than others. */
    real floor = -INFINITY;
    idx count = 0, masked = 0, lanes = lanes_for(k), stretch = stretch_for(k);
    for (idx start = 0; start < n; start += stretch) {
        idx length = lesser(stretch, n - start);
        if (!strided_maxima(row + start, length, sign, lanes, s)) {
            idx found = count_masked(row + start, length, sign);
            if (found == UNUSABLE)
                return UNUSABLE;
            masked += found;
        }
        idx lanes_above_floor = count_above(s->maxima, lanes, floor);
        if (!lanes_above_floor)
            continue;
        if (lanes_above_floor >= k && length >= 3 * lanes) {
            floor = kth_largest(s->maxima, lanes, k, s);
            count = keep_above(kept, count, 1, floor, kept);
        }
        count += keep_above(row + start, length, sign, floor, kept + count);
        if (count >= 2 * k)
            count = raise_floor(kept, count, k, &floor, s);
    }
    if (count > k)
        count = raise_floor(kept, count, k, &floor, s);
    while (count < k)
        kept[count++] = floor;
    return masked;
}

/* Returns a close lower bound on the k-th largest of the row's n >= k values. */
INLINE real bound_for_largest(const real *row, idx n, idx k, const struct selector *s) {
    idx lanes = lanes_for(k);
    if (n < 3 * lanes)
        return kth_largest(row, n, k, s);
    strided_maxima(row, n, 1, lanes, s);
    return kth_largest(s->maxima, lanes, k, s);
}

/* Copies the values that reach `floor`, give or take rounding, and their positions. */
INLINE idx gather_at_least(const real *row, idx n, real floor, real *values, integer *positions) {
    mask position = lane_numbers();
    /* Not nextafter: a thread that flushes subnormals would read the one under 0 as 0. */
    const vec under = floor - vmax(vabs(splat(floor)) * BY_WIDTH(FLT_EPSILON, DBL_EPSILON),
                                   splat(BY_WIDTH(FLT_MIN, DBL_MIN) * 4));
    idx count = 0;
    for (idx i = 0; i < n; i += LANES, position += LANES)
        count += store_where_above((real *)(positions + count), (vec)position,
                                   load_first(row + i, n - i, NAN), under);
    for (idx i = 0; i < count; i++)
        values[i] = row[positions[i]];
    return count;
}
