/* The distance from a point to the affine hull of its nearest stored rows.
 * libmr/_recognizer/hull.py has the definition. */
#pragma once
#include "select.h"

enum { NEIGHBORS = 16, KEY_WIDTH = 32 };
#define LEAST_RIDGE ((real)1e-6)

/* Working space for one search at a time. */
struct hull_space {
    struct selector selector;
    real *closeness;
    integer *places;
    real *offsets; /* (NEIGHBORS, whole vectors of the width), zero past the width */
};

static void close_hull_space(struct hull_space *s) {
    release(s->selector.kept);
    release(s->closeness);
    release(s->places);
    release(s->offsets);
}

/* `most` is the largest number of rows to search. Close it whether or not this succeeds. */
static bool open_hull_space(struct hull_space *s, idx most, idx width) {
    size_t offset_bytes = NEIGHBORS * whole_vectors(width) * sizeof(real);
    idx room = whole_vectors(greater(most, NEIGHBORS)) + LANES;
    *s = (struct hull_space){.closeness = reserve(room * sizeof(real)),
                             .places = reserve(room * sizeof(integer)),
                             .offsets = reserve(offset_bytes)};
    if (!s->closeness || !s->places || !s->offsets)
        return false;
    memset(s->offsets, 0, offset_bytes);
    return open_selector(&s->selector, most, NEIGHBORS);
}

/* Minus the squared distance from the query to each of n keys. */
INLINE void measure_keys(const real *keys, idx n, const real *query, real *closeness) {
    vec parts[KEY_WIDTH / LANES];
    for (int j = 0; j < KEY_WIDTH / LANES; j++)
        parts[j] = load(query + j * LANES);
    for (idx first = 0; first < n; first += LANES) {
        vec sums[LANES];
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) {
            const real *key = keys + lesser(first + i, n - 1) * KEY_WIDTH;
            sums[i] = splat(0);
            for (int j = 0; j < KEY_WIDTH / LANES; j++) {
                vec gap = load(key + j * LANES) - parts[j];
                sums[i] -= gap * gap;
            }
        }
        store(closeness + first, sum_each(sums));
    }
}

/* Leaves the places of the nearest keys in s->places, and returns their number. */
INLINE idx find_neighbors(const real *keys, idx n, const real *query, const struct hull_space *s) {
    integer *places = s->places;
    if (n <= NEIGHBORS) {
        for (idx i = 0; i < n; i++)
            places[i] = i;
        return n;
    }
    measure_keys(keys, n, query, s->closeness);
    real *values = s->selector.kept;
    real bound = bound_for_largest(s->closeness, n, NEIGHBORS, &s->selector);
    idx shortlisted = gather_at_least(s->closeness, n, bound, values, places);
    if (shortlisted <= NEIGHBORS)
        return shortlisted;
    real last = kth_largest(values, shortlisted, NEIGHBORS, &s->selector);
    idx ties_wanted = NEIGHBORS - count_above(values, shortlisted, last), count = 0;
    for (idx i = 0; i < shortlisted; i++) {
        bool tied = values[i] == last;
        places[count] = places[i];
        count += (values[i] > last) | (tied & (ties_wanted > 0));
        ties_wanted -= tied;
    }
    return count;
}

/* row - point, for a row of finite float16 values. */
INLINE void offset_from(const uint16_t *restrict row, const real *restrict point, idx width,
                        real *restrict out) {
    for (idx j = 0; j < width; j++) {
        /* Sign extension and a mask move each field to its place. The product mends the bias. */
        uint32_t bits = (uint32_t)(int16_t)row[j] << 13 & 0x8fffe000;
        float value;
        memcpy(&value, &bits, sizeof value);
        out[j] = value * 0x1p112f - point[j];
    }
}

/* The products of the offsets with each other, on and above the diagonal. */
INLINE void fill_gram(const real *offsets, idx count, idx stride, real gram[][NEIGHBORS]) {
    /* As many running sums as the registers hold. */
    enum { DOWN = VECTOR_BYTES == 64 ? 4 : 2, ACROSS = 4 };
    for (idx top = 0; top < count; top += DOWN) {
        vec sums[DOWN][NEIGHBORS] = {0};
        for (idx left = top & -ACROSS; left < count; left += ACROSS) {
            vec block[DOWN][ACROSS] = {0};
            for (idx j = 0; j < stride; j += LANES)
                for (int a = 0; a < DOWN; a++)
                    for (int b = 0; b < ACROSS; b++)
                        block[a][b] += load(offsets + (top + a) * stride + j) *
                                       load(offsets + (left + b) * stride + j);
            for (int a = 0; a < DOWN; a++)
                for (int b = 0; b < ACROSS; b++)
                    sums[a][left + b] = block[a][b];
        }
        for (int a = 0; a < DOWN; a++)
            for (int j = 0; j < NEIGHBORS; j += LANES)
                store(gram[top + a] + j, sum_each(sums[a] + j));
    }
}

/* 1 / sum(inverse(gram + ridge)), by elimination. The ridge makes pivoting needless. */
INLINE real least_squared_distance(real gram[][NEIGHBORS], idx count, real share) {
    real trace = 0, ones[NEIGHBORS], total = 0;
    for (idx i = 0; i < count; i++) {
        trace += gram[i][i];
        ones[i] = 1;
    }
    const real ridge = share * trace / count + LEAST_RIDGE;
    for (idx i = 0; i < count; i++) {
        real inverse = 1 / (gram[i][i] + ridge);
        total += ones[i] * ones[i] * inverse;
        for (idx row = i + 1; row < count; row++) {
            real factor = gram[i][row] * inverse;
            ones[row] -= factor * ones[i];
            for (idx j = row & -(idx)LANES; j < NEIGHBORS; j += LANES)
                store(gram[row] + j, load(gram[row] + j) - factor * load(gram[i] + j));
        }
    }
    return 1 / total;
}

static real squared_hull_distance(const struct row_groups *groups, idx group, idx width,
                                  const real *point, const real *key, const struct hull_space *s) {
    const idx first = groups->starts[group], stride = whole_vectors(width);
    const real *keys = (const real *)groups->keys + first * KEY_WIDTH;
    const uint16_t *rows = groups->rows + first * width;
    idx count = find_neighbors(keys, groups->sizes[group], key, s);
    for (idx i = 0; i < count; i++)
        for (idx at = 0; at < lesser(width * sizeof *rows, 1024); at += CACHE_LINE)
            fetch_ahead(rows + s->places[i] * width, at);
    for (idx i = 0; i < count; i++)
        offset_from(rows + s->places[i] * width, point, width, s->offsets + i * stride);
    ALIGNED real gram[NEIGHBORS][NEIGHBORS];
    fill_gram(s->offsets, count, stride, gram);
    return least_squared_distance(gram, count, groups->ridge);
}
