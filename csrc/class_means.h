/* Passes over training rows, in float64: class sums, and distances to class means. */
#pragma once
#include "distance.h"
#include "ranking.h"

/* The values in a cache line of floats. GCC widens a plain loop over them in registers if it is
 * kept from unrolling it first, but sends a vector type of double width through the stack. */
enum { RUN = CACHE_LINE / sizeof(float) };

INLINE void fetch_run_ahead(const real *row, const double *wide, idx wide_ahead) {
    for (size_t line = 0; line < RUN * sizeof(real); line += CACHE_LINE)
        fetch_ahead(row, LOOK_AHEAD + line);
    for (size_t line = 0; line < RUN * sizeof(double); line += CACHE_LINE)
        fetch_ahead(wide, wide_ahead * sizeof(double) + line);
}

INLINE void add_values(const real *restrict values, idx n, double level, double *restrict sums) {
#pragma GCC unroll 1
    for (idx j = 0; j < n; j++)
        sums[j] += values[j] - level;
}

INLINE void widen_values(const real *restrict values, idx n, double level, double *restrict wide) {
#pragma GCC unroll 1
    for (idx j = 0; j < n; j++)
        wide[j] = values[j] - level;
}

/* Adds each row to sums[code], less its level unless `levels` is NULL. Rows with a negative code
 * are skipped. */
static void add_class_sums(const void *rows, const double *levels, const idx *codes, idx n,
                           idx width, double *sums) {
    for (idx i = 0; i < n; i++) {
        if (codes[i] < 0)
            continue;
        const real *row = (const real *)rows + i * width;
        double *sum = sums + codes[i] * width, level = levels ? levels[i] : 0;
        idx j = 0, to_next = (codes[lesser(i + 1, n - 1)] - codes[i]) * width;
        for (; j + RUN <= width; j += RUN) {
            fetch_run_ahead(row + j, sum + j, to_next);
            add_values(row + j, RUN, level, sum + j);
        }
        add_values(row + j, width - j, level, sum + j);
    }
}

/* Each row's distance to the float64 mean of its class, in float64 because a fit follows.
 * `levels`, unless NULL, are subtracted first. A row with a negative code gets a number that means
 * nothing. */
static enum outcome own_distances(const void *rows, const double *levels, const idx *codes, idx n,
                                  const struct class_means *wide_means, double *out) {
    idx width = wide_means->width, together = greater(lesser(1024 / width, MOST_ROWS), 1);
    double *wide = reserve((together * width + RUN) * sizeof(double));
    if (!wide)
        return NO_MEMORY;
    bool sound = true;
    for (idx first = 0; first < n && sound; first += together) {
        const real *block = (const real *)rows + first * width;
        idx count = lesser(together, n - first);
        for (idx i = 0; i < count; i++) {
            const real *row = block + i * width;
            double level = levels ? levels[first + i] : 0;
            idx j = 0;
            /* A whole run may spill into the next row, which then overwrites it. */
            for (; j < width && (first + i) * width + j + RUN <= n * width; j += RUN) {
                fetch_run_ahead(row + j, wide_means->vectors, codes[first + i] * width + j);
                widen_values(row + j, RUN, level, wide + i * width + j);
            }
            if (j < width)
                widen_values(row + j, width - j, level, wide + i * width + j);
        }
        sound =
            F64.distances_to_means(wide, count, width, codes + first, 1, wide_means, out + first);
    }
    release(wide);
    return sound ? DONE : OUT_OF_RANGE;
}

/* A long row's distance from a mean of length `norm`, in one pass: the cosine follows from the
 * three sides of their triangle, which float64 has the digits for. Memory is idle meanwhile, so
 * this fetches the first half of an `upcoming` row. */
INLINE double long_row_distance(const real *restrict row, double level, const double *restrict mean,
                                double norm, const struct class_means *weights,
                                const real *upcoming) {
    double squares[RUN] = {0}, gaps[RUN] = {0}, square = 0, gap = 0;
    idx j = 0;
    for (; j + RUN <= weights->width; j += RUN) {
        fetch_ahead(upcoming + (size_t)j / 2, 0);
#pragma GCC unroll 1
        for (idx i = 0; i < RUN; i++) {
            double value = row[j + i] - level, offset = value - mean[j + i];
            squares[i] += value * value;
            gaps[i] += offset * offset;
        }
    }
    for (idx i = 0; i < RUN; i++, j++) {
        double value = j < weights->width ? row[j] - level : 0;
        double offset = j < weights->width ? value - mean[j] : 0;
        square += squares[i] + value * value;
        gap += gaps[i] + offset * offset;
    }
    double length = sqrt(square), radial = length - norm;
    double cosine = length && norm ? fmax(gap - radial * radial, 0) / length / norm / 2 : 1;
    return weights->euclidean_weight * sqrt(gap) + weights->cosine_weight * cosine;
}

/* Adds the rows of `members` to `sums`, four at a time, since the stores take the time. */
INLINE void add_members(const real *restrict rows, const idx *members, idx n, idx width,
                        double *restrict sums) {
    for (; n >= 4; n -= 4, members += 4) {
        const real *a = rows + members[0] * width, *b = rows + members[1] * width;
        const real *c = rows + members[2] * width, *d = rows + members[3] * width;
        for (idx j = 0; j < width; j++)
            sums[j] += ((double)a[j] + b[j]) + ((double)c[j] + d[j]);
    }
    for (idx i = 0; i < n; i++)
        add_values(rows + members[i] * width, width, 0, sums);
}

/* All of OpenMax's passes for one class's rows, so that only the first waits for memory.
 * Each row is less its level among `alpha` logits or, without, `offset`.
 * `members` has `listed` rows in all: the class's n, and then those of later classes. */
static enum outcome fit_class(const void *rows, const idx *members, idx n, idx listed, idx alpha,
                              double offset, struct class_means mean, double *mean_out,
                              double *distances) {
    const idx width = mean.width;
    double *level = distances, level_sum = 0, norm; /* each level gives way to its distance */
    for (idx i = 0; i < n; i++)
        level[i] = offset;
    if (alpha && levels(rows, members, n, width, alpha, level) != DONE)
        return NO_MEMORY;
    for (idx i = 0; i < n; i++)
        level_sum += level[i];
    add_members(rows, members, n, width, memset(mean_out, 0, width * sizeof(double)));
    for (idx j = 0; j < width; j++)
        mean_out[j] = (mean_out[j] - level_sum) / n;
    F64.squared_distances(mean_out, 1, width, NULL, &norm);
    norm = norm < 1e-280 ? 0 : sqrt(norm);
    for (idx i = 0; i < n; i++) {
        const real *row = (const real *)rows + members[i] * width;
        const real *upcoming = (const real *)rows + members[lesser(n + i, listed - 1)] * width;
        distances[i] = long_row_distance(row, level[i], mean_out, norm, &mean, upcoming);
    }
    return DONE;
}
