/* Class means, and distances between vectors. Distances are sums of squared differences,
 * never differences of dot products, so small ones keep their digits. */
#pragma once
#include "simd.h"

/* Squares of values between these can be summed in this width. */
#define LARGEST_VALUE BY_WIDTH(1e14f, 1e140)
#define LEAST_SQUARED_NORM BY_WIDTH(1e-20f, 1e-280)

/* False for NaN too. */
INLINE bool in_range(const real *values, idx n) {
    mask sound = splat(0) == 0;
    idx i = 0;
    for (; i + LANES <= n; i += LANES)
        sound &= vabs(load(values + i)) <= LARGEST_VALUE;
    return !any(~(sound & (vabs(load_first(values + i, n - i, 0)) <= LARGEST_VALUE)));
}

/* The sum of (a * factor - b) ** 2. Without b, of a ** 2. */
INLINE real sum_of_squares(const real *a, real factor, const real *b, idx n) {
    vec sums[4] = {{0}};
    idx i = 0;
    for (; i + 4 * LANES <= n; i += 4 * LANES)
        for (int j = 0; j < 4; j++) {
            vec gap = load(a + i + j * LANES) * factor;
            if (b)
                gap -= load(b + i + j * LANES);
            sums[j] += gap * gap;
        }
    vec sum = i ? (sums[0] + sums[1]) + (sums[2] + sums[3]) : sums[0];
    for (; i < n; i += LANES) {
        vec gap = load_first(a + i, n - i, 0) * factor;
        if (b)
            gap -= load_first(b + i, n - i, 0);
        sum += gap * gap;
    }
    return sum_of(sum);
}

__attribute__((nonnull)) static double squared_distance(const void *a, const void *b, idx width) {
    return sum_of_squares(a, 1, b, width);
}

/* 1 / |row|: 0 for a zero row, and NaN where this width cannot tell. */
INLINE real reciprocal_norm(const real *row, idx width) {
    real squared = sum_of_squares(row, 1, NULL, width);
    if (squared >= LEAST_SQUARED_NORM)
        return 1 / BY_WIDTH(sqrtf, sqrt)(squared);
    for (idx i = 0; i < width; i++)
        if (row[i] != 0)
            return NAN;
    return 0;
}

/* The cosine distance is half the squared distance between the vectors at unit length. */
INLINE double distance_to_mean(const real *row, real per_norm, const struct class_means *means,
                               idx code) {
    const real *mean = (const real *)means->vectors + code * means->width;
    double distance = 0, norm = means->norms[code];
    if (!mean)
        __builtin_unreachable();
    if (means->euclidean_weight)
        distance = means->euclidean_weight *
                   BY_WIDTH(sqrtf, sqrt)(sum_of_squares(row, 1, mean, means->width));
    if (!means->cosine_weight)
        return distance;
    if (per_norm == 0 || norm == 0)
        return distance + means->cosine_weight;
    return distance + sum_of_squares(row, per_norm * (real)norm, mean, means->width) *
                          (means->cosine_weight / (2 * norm * norm));
}

#if REAL_BITS == 64
static double class_distance(const double *row, const struct class_means *means, idx code) {
    real per_norm = means->cosine_weight ? reciprocal_norm(row, means->width) : 0;
    return distance_to_mean(row, per_norm, means, code);
}
#endif

/* Adds each row to sums[code]. Rows with a negative code are skipped. */
static void add_class_sums(const void *rows, const idx *codes, idx n, idx width, double *sums) {
    for (idx i = 0; i < n; i++) {
        if (codes[i] < 0)
            continue;
        const real *restrict row = (const real *)rows + i * width;
        double *restrict sum = sums + codes[i] * width;
        for (idx j = 0; j < width; j++)
            sum[j] += row[j];
    }
}

/* Each row's distance to the float64 mean of its class, in float64 because a fit follows.
 * A row with a negative code gets 0. */
static enum outcome own_distances(const void *rows, const idx *codes, idx n,
                                  const struct class_means *wide_means, double *out) {
    idx width = wide_means->width, together = greater(1024 / width, 1);
    double *wide = malloc(together * width * sizeof(double));
    if (!wide)
        return NO_MEMORY;
    bool sound = true;
    for (idx first = 0; first < n; first += together) {
        const real *block = (const real *)rows + first * width;
        idx count = lesser(together, n - first);
        for (idx j = 0; j < count * width; j++) {
            wide[j] = block[j];
            sound &= fabs(wide[j]) <= 1e140;
        }
        for (idx i = first; i < first + count; i++) {
            const double *row = wide + (i - first) * width;
            out[i] = codes[i] < 0 ? 0 : F64.class_distance(row, wide_means, codes[i]);
            sound &= !isnan(out[i]);
        }
    }
    free(wide);
    return sound ? DONE : OUT_OF_RANGE;
}

/* Writes each row at unit length, padded with zeros to out_width. A zero row has no
 * direction, so it gets a 1 in `zero_column` of the padding. */
static enum outcome unit_rows(const void *rows, idx n, idx width, idx out_width, idx zero_column,
                              void *out) {
    for (idx i = 0; i < n; i++) {
        const real *row = (const real *)rows + i * width;
        real *unit = (real *)out + i * out_width, per_norm = reciprocal_norm(row, width);
        if (isnan(per_norm) || !in_range(row, width))
            return OUT_OF_RANGE;
        for (idx j = 0; j < width; j += LANES)
            store_first(unit + j, width - j, load_first(row + j, width - j, 0) * per_norm);
        for (idx j = width; j < out_width; j++)
            unit[j] = j == zero_column && per_norm == 0;
    }
    return DONE;
}
