/* Distances between vectors. They are sums of squared differences, never differences of dot
 * products, so small ones keep their digits. */
#pragma once
#include "rows.h"

#define LARGEST_SQUARED_NORM BY_WIDTH(1e36f, 1e295)
#define LEAST_SQUARED_NORM BY_WIDTH(1e-20f, 1e-280)

/* The sum of (a - b) ** 2. Without b, of a ** 2. */
INLINE real sum_of_squares(const real *a, const real *b, idx n) {
    vec sums[4] = {{0}};
    idx i = 0;
    for (; i + 4 * LANES <= n; i += 4 * LANES)
        for (int j = 0; j < 4; j++) {
            vec gap = load(a + i + j * LANES) - (b ? load(b + i + j * LANES) : splat(0));
            sums[j] += gap * gap;
        }
    vec sum = i ? (sums[0] + sums[1]) + (sums[2] + sums[3]) : sums[0];
    for (; i < n; i += LANES) {
        vec gap = load_first(a + i, n - i, 0) - (b ? load_first(b + i, n - i, 0) : splat(0));
        sum += gap * gap;
    }
    return sum_of(sum);
}

__attribute__((nonnull)) static double squared_distance(const void *a, const void *b, idx width) {
    return sum_of_squares(a, b, width);
}

/* Each row's squared distance from `center`, or from the origin if that is NULL. */
static void squared_distances(const void *rows, idx n, idx width, const void *center, void *out) {
    for (idx i = 0; i < n; i++) {
        const real *row = (const real *)rows + i * width;
        ((real *)out)[i] =
            center ? sum_of_squares(row, center, width) : sum_of_squares(row, NULL, width);
    }
}

/* 1 / |row|: 0 for a zero row, and NaN where this width cannot tell. */
INLINE real reciprocal_norm(const real *row, idx width) {
    real squared = sum_of_squares(row, NULL, width);
    if (squared >= LEAST_SQUARED_NORM && squared <= LARGEST_SQUARED_NORM)
        return 1 / BY_WIDTH(sqrtf, sqrt)(squared);
    for (idx i = 0; i < width; i++)
        if (row[i] != 0)
            return NAN;
    return 0;
}

/* By lanes, the squared distances to a mean from a row, and from that row times `stretch`. */
struct gap {
    vec plain, stretched;
};

INLINE struct gap add_gap(struct gap sum, vec row, real stretch, vec mean) {
    vec plain = row - mean, stretched = row * stretch - mean;
    return (struct gap){sum.plain + plain * plain, sum.stretched + stretched * stretched};
}

/* A row has `whole` full vectors, and then `rest` values, from 1 to LANES. */
INLINE struct gap gap_to_mean(const real *row, real stretch, const real *mean, idx whole,
                              idx rest) {
    const struct gap none = {splat(-0.), splat(-0.)}; /* adding -0 compiles to nothing */
    idx end = whole * LANES, i = 0;
    struct gap even =
        add_gap(none, load_first(row + end, rest, 0), stretch, load_first(mean + end, rest, 0));
    struct gap odd = none;
    for (; i + LANES < end; i += 2 * LANES) {
        even = add_gap(even, load(row + i), stretch, load(mean + i));
        odd = add_gap(odd, load(row + i + LANES), stretch, load(mean + i + LANES));
    }
    if (i < end)
        even = add_gap(even, load(row + i), stretch, load(mean + i));
    return (struct gap){even.plain + odd.plain, even.stretched + odd.stretched};
}

enum { MOST_GAPS = 64 };

/* Pairs of a row and a mean, whose gaps have yet to be summed across lanes. */
struct gaps {
    vec plain[MOST_GAPS], stretched[MOST_GAPS];
    real norms[MOST_GAPS]; /* of the mean, or 0 for a zero row */
};

/* The cosine distance is half the squared distance between the two at unit length. */
static void gaps_to_distances(struct gaps *gaps, idx n, const struct class_means *means,
                              double *out) {
    ALIGNED real euclidean[MOST_GAPS], cosine[MOST_GAPS];
    for (idx j = n; j < whole_vectors(n); j++)
        gaps->plain[j] = gaps->stretched[j] = splat(0);
    for (idx j = 0; j < n; j += LANES) {
        vec norm = load_first(gaps->norms + j, n - j, 0), chords = sum_each(gaps->stretched + j);
        store(euclidean + j, vsqrt(sum_each(gaps->plain + j)));
        store(cosine + j, choose(norm == 0, splat(1), chords / (2 * norm * norm)));
    }
    const double euclidean_weight = means->euclidean_weight, cosine_weight = means->cosine_weight;
    for (idx j = 0; j < n; j++)
        out[j] = euclidean_weight * euclidean[j] + cosine_weight * cosine[j];
}

INLINE void measure_rows(const real *rows, const real *per_norm, idx n, idx stride,
                         const idx *codes, idx per_row, const struct class_means *means, idx whole,
                         double *out) {
    const idx width = means->width, rest = width - whole * LANES;
    const real *vectors = means->vectors;
    struct gaps gaps;
    idx count = 0;
    for (idx i = 0; i < n; i++)
        for (idx rank = 0; rank < per_row; rank++) {
            idx code = greater(*codes++, 0);
            real norm = means->norms[code];
            struct gap gap = gap_to_mean(rows + i * stride, per_norm[i] * norm,
                                         vectors + code * width, whole, rest);
            gaps.plain[count] = gap.plain;
            gaps.stretched[count] = gap.stretched;
            gaps.norms[count] = per_norm[i] ? norm : 0;
            if (++count == MOST_GAPS) {
                gaps_to_distances(&gaps, count, means, out);
                out += count, count = 0;
            }
        }
    gaps_to_distances(&gaps, count, means, out);
}

/* The distances from each of n <= MOST_ROWS rows, `stride` apart, to the means of its
 * `per_row` codes. Returns false if a row is out of range. */
static bool distances_to_means(const void *vectors, idx n, idx stride, const idx *codes,
                               idx per_row, const struct class_means *means, double *out) {
    const real *rows = vectors;
    real per_norm[MOST_ROWS];
    for (idx i = 0; i < n; i++)
        if (isnan(per_norm[i] = reciprocal_norm(rows + i * stride, means->width)))
            return false;
    /* Short rows get copies with no inner loop, whose upkeep would outweigh their sums. */
    idx whole = (means->width - 1) / LANES;
    if (whole == 0)
        measure_rows(rows, per_norm, n, stride, codes, per_row, means, 0, out);
    else if (whole == 1)
        measure_rows(rows, per_norm, n, stride, codes, per_row, means, 1, out);
    else
        measure_rows(rows, per_norm, n, stride, codes, per_row, means, whole, out);
    return true;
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

/* Writes each row's offset from `center`, then 1, then its squared length times `shrink`. */
static void product_operand(const void *rows, idx n, idx width, const void *center, double shrink,
                            float *out) {
    for (idx i = 0; i < n; i++, out += width + 2) {
        const real *restrict row = (const real *)rows + i * width, *restrict middle = center;
        for (idx j = 0; j < width; j++)
            out[j] = row[j] - middle[j];
        out[width] = 1;
        out[width + 1] = shrink * sum_of_squares(row, middle, width);
    }
}
