/* Class means, and distances between vectors. Distances are sums of squared differences,
 * never differences of dot products, so small ones keep their digits. */
#pragma once
#include "simd.h"

/* Squares of values between these can be summed in this width. */
#define LARGEST_VALUE BY_WIDTH(1e14f, 1e140)
#define LARGEST_SQUARED_NORM BY_WIDTH(1e36f, 1e295)
#define LEAST_SQUARED_NORM BY_WIDTH(1e-20f, 1e-280)

/* False for NaN too. This is a kernel's first look at its rows, so it also fetches ahead. */
INLINE bool in_range(const real *values, idx n) {
    vec largest = vabs(load_first(values + n - n % LANES, n % LANES, 0)), poison = largest * 0;
    for (idx i = 0; i + LANES <= n; i += LANES) {
        fetch_ahead(values + i, LOOK_AHEAD);
        largest = vmax(largest, vabs(load(values + i)));
        poison += load(values + i) * 0;
    }
    return !any(~(largest + poison <= LARGEST_VALUE));
}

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

/* By lanes, the squared distances to `mean` from `row` and from `row * stretch`. */
INLINE void gaps_to_mean(const real *row, real stretch, const real *mean, idx n, vec *plain,
                         vec *stretched) {
    vec sums[4] = {{0}};
    idx i = 0;
    for (; i + 2 * LANES <= n; i += 2 * LANES)
        for (int j = 0; j < 2; j++) {
            vec x = load(row + i + j * LANES), m = load(mean + i + j * LANES);
            sums[j] += (x - m) * (x - m);
            sums[j + 2] += (x * stretch - m) * (x * stretch - m);
        }
    for (; i < n; i += LANES) {
        vec x = load_first(row + i, n - i, 0), m = load_first(mean + i, n - i, 0);
        sums[0] += (x - m) * (x - m);
        sums[2] += (x * stretch - m) * (x * stretch - m);
    }
    *plain = sums[0] + sums[1];
    *stretched = sums[2] + sums[3];
}

enum { MOST_ROWS = 64 };

/* The sums of LANES vectors, which is far cheaper than one at a time. */
INLINE vec sum_each(vec *vectors) {
#pragma GCC unroll 4
    for (int n = LANES / 2; n; n /= 2)
#pragma GCC unroll 8
        for (int i = 0; i < n; i++)
            vectors[i] = add_neighbours(vectors[2 * i], vectors[2 * i + 1]);
    return vectors[0];
}

/* The distances from each of n <= MOST_ROWS rows to the means of its `per_row` codes. The
 * cosine distance is half the squared distance between the two at unit length.
 * Returns false if a row is out of range. */
static bool distances_to_means(const void *vectors, idx n, const idx *codes, idx per_row,
                               const struct class_means *means, double *out) {
    const real *rows = vectors;
    const idx width = means->width;
    real per_norm[MOST_ROWS];
    for (idx i = 0; i < n; i++)
        if (isnan(per_norm[i] = reciprocal_norm(rows + i * width, width)))
            return false;

    for (idx first = 0, row = 0, rank = 0; first < n * per_row; first += LANES) {
        idx count = lesser(LANES, n * per_row - first);
        vec plain[LANES], stretched[LANES];
        real norms[LANES] = {0};
        for (idx j = 0; j < count; j++) {
            idx code = greater(codes[first + j], 0);
            real norm = means->norms[code];
            gaps_to_mean(rows + row * width, per_norm[row] * norm,
                         (const real *)means->vectors + code * width, width, plain + j,
                         stretched + j);
            norms[j] = per_norm[row] ? norm : 0;
            if (++rank == per_row)
                rank = 0, row++;
        }
        for (idx j = count; j < LANES; j++)
            plain[j] = stretched[j] = splat(0);
        vec euclidean = vsqrt(sum_each(plain)), chords = sum_each(stretched), norm = load(norms);
        double wide[2][LANES];
        store_wide(wide[0], euclidean);
        store_wide(wide[1], choose(norm == 0, splat(1), chords / (2 * norm * norm)));
        for (idx j = 0; j < count; j++)
            out[first + j] =
                means->euclidean_weight * wide[0][j] + means->cosine_weight * wide[1][j];
    }
    return true;
}

INLINE void fetch_doubles_ahead(const void *at, idx bytes) {
    for (size_t line = 0; line < sizeof(doubles); line += CACHE_LINE)
        fetch_ahead(at, bytes + line);
}

/* Adds each row to sums[code]. Rows with a negative code are skipped. */
static void add_class_sums(const void *rows, const idx *codes, idx n, idx width, double *sums) {
    for (idx i = 0; i < n; i++) {
        if (codes[i] < 0)
            continue;
        const real *restrict row = (const real *)rows + i * width;
        double *restrict sum = sums + codes[i] * width;
        idx j = 0, to_next = (codes[lesser(i + 1, n - 1)] - codes[i]) * width * sizeof(double);
        for (; j + LANES <= width; j += LANES) {
            fetch_ahead(row + j, LOOK_AHEAD);
            fetch_doubles_ahead(sum + j, to_next);
            doubles total;
            memcpy(&total, sum + j, sizeof total);
            total += __builtin_convertvector(load(row + j), doubles);
            memcpy(sum + j, &total, sizeof total);
        }
        for (; j < width; j++)
            sum[j] += row[j];
    }
}

/* Each row's distance to the float64 mean of its class, in float64 because a fit follows.
 * A row with a negative code gets a number that means nothing. */
static enum outcome own_distances(const void *rows, const idx *codes, idx n,
                                  const struct class_means *wide_means, double *out) {
    idx width = wide_means->width, together = greater(lesser(1024 / width, MOST_ROWS), 1);
    double *wide = reserve(whole_vectors(together * width) * sizeof(double));
    if (!wide)
        return NO_MEMORY;
    bool sound = true;
    for (idx first = 0; first < n && sound; first += together) {
        const real *block = (const real *)rows + first * width;
        idx count = lesser(together, n - first);
        idx to_mean = codes[first] * width * sizeof(double);
        for (idx j = 0; j < count * width; j += LANES) {
            fetch_ahead(block + j, LOOK_AHEAD);
            fetch_doubles_ahead(wide_means->vectors, to_mean + j * sizeof(double));
            store_wide(wide + j, load_first(block + j, count * width - j, 0));
        }
        sound = F64.distances_to_means(wide, count, codes + first, 1, wide_means, out + first);
    }
    release(wide);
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

/* Writes each row's offset from `centre`, then 1, then its squared length times `shrink`. */
static void product_operand(const void *rows, idx n, idx width, const void *centre, double shrink,
                            float *out) {
    for (idx i = 0; i < n; i++, out += width + 2) {
        const real *restrict row = (const real *)rows + i * width, *restrict middle = centre;
        for (idx j = 0; j < width; j++)
            out[j] = row[j] - middle[j];
        out[width] = 1;
        out[width + 1] = shrink * sum_of_squares(row, middle, width);
    }
}
