/* Passes over training rows, in float64: class sums, and distances to class means. */
#pragma once
#include "distance.h"

/* The values in a cache line of floats. GCC widens a plain loop over them in registers if it is
 * kept from unrolling it first, but sends a vector type of double width through the stack. */
enum { RUN = CACHE_LINE / sizeof(float) };

INLINE void fetch_run_ahead(const real *row, const double *wide, idx wide_ahead) {
    for (size_t line = 0; line < RUN * sizeof(real); line += CACHE_LINE)
        fetch_ahead(row, LOOK_AHEAD + line);
    for (size_t line = 0; line < RUN * sizeof(double); line += CACHE_LINE)
        fetch_ahead(wide, wide_ahead * sizeof(double) + line);
}

INLINE void add_values(const real *restrict values, idx n, double *restrict sums) {
#pragma GCC unroll 1
    for (idx j = 0; j < n; j++)
        sums[j] += values[j];
}

INLINE void widen_values(const real *restrict values, idx n, double *restrict wide) {
#pragma GCC unroll 1
    for (idx j = 0; j < n; j++)
        wide[j] = values[j];
}

/* Adds each row to sums[code]. Rows with a negative code are skipped. */
static void add_class_sums(const void *rows, const idx *codes, idx n, idx width, double *sums) {
    for (idx i = 0; i < n; i++) {
        if (codes[i] < 0)
            continue;
        const real *row = (const real *)rows + i * width;
        double *sum = sums + codes[i] * width;
        idx j = 0, to_next = (codes[lesser(i + 1, n - 1)] - codes[i]) * width;
        for (; j + RUN <= width; j += RUN) {
            fetch_run_ahead(row + j, sum + j, to_next);
            add_values(row + j, RUN, sum + j);
        }
        add_values(row + j, width - j, sum + j);
    }
}

/* Each row's distance to the float64 mean of its class, in float64 because a fit follows.
 * `levels`, unless NULL, are subtracted first. A row with a negative code gets a number that means
 * nothing. */
static enum outcome own_distances(const void *rows, const double *levels, const idx *codes, idx n,
                                  const struct class_means *wide_means, double *out) {
    idx width = wide_means->width, together = greater(lesser(1024 / width, MOST_ROWS), 1);
    double *wide = reserve(together * width * sizeof(double));
    if (!wide)
        return NO_MEMORY;
    bool sound = true;
    for (idx first = 0; first < n && sound; first += together) {
        const real *block = (const real *)rows + first * width;
        idx count = lesser(together, n - first);
        idx j = 0;
        for (; j + RUN <= count * width; j += RUN) {
            fetch_run_ahead(block + j, wide_means->vectors, codes[first] * width + j);
            widen_values(block + j, RUN, wide + j);
        }
        widen_values(block + j, count * width - j, wide + j);
        for (idx i = 0; levels && i < count; i++)
            for (idx k = 0; k < width; k++)
                wide[i * width + k] -= levels[first + i];
        sound =
            F64.distances_to_means(wide, count, width, codes + first, 1, wide_means, out + first);
    }
    release(wide);
    return sound ? DONE : OUT_OF_RANGE;
}
