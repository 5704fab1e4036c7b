/* Checks of rows, and reductions of each row to one number. */
#pragma once
#include "vmath.h"

/* Squares of values between these can be summed in this width. */
#define LEAST_VALUE BY_WIDTH(1e-9f, 1e-140)
#define LARGEST_VALUE BY_WIDTH(1e14f, 1e140)

/* Short rows go through each stage of a kernel a few dozen at a time, which fills the vectors. */
enum { MOST_ROWS = 64 };

INLINE idx rows_together(idx width) { return greater(lesser(4096 / width, MOST_ROWS), 1); }

/* Whether no value's size is over `limit`, which is false for NaN too, and the largest value.
 * A caller that wants only one of them pays only for that one. */
INLINE bool scan(const real *values, idx n, real limit, real *largest) {
    mask inside = ~(mask){0};
    vec tops[4];
    for (int j = 0; j < 4; j++)
        tops[j] = splat(-INFINITY);
    idx i = 0;
    for (; i + 4 * LANES <= n; i += 4 * LANES) {
        for (int line = 0; line < 4 * VECTOR_BYTES; line += CACHE_LINE)
            fetch_ahead(values + i, LOOK_AHEAD + line);
        for (int j = 0; j < 4; j++) {
            vec v = load(values + i + j * LANES);
            inside &= vabs(v) <= limit;
            tops[j] = vmax(tops[j], v);
        }
    }
    vec top = vmax(vmax(tops[0], tops[1]), vmax(tops[2], tops[3]));
    for (; i < n; i += LANES) {
        vec v = load_first(values + i, n - i, values[i]);
        inside &= vabs(v) <= limit;
        top = vmax(top, v);
    }
    *largest = max_of(top);
    return !any(~inside);
}

INLINE bool within_limit(const real *values, idx n, real limit) {
    real unused;
    return scan(values, n, limit, &unused);
}

INLINE bool in_range(const real *values, idx n) { return within_limit(values, n, LARGEST_VALUE); }

/* Whether the row is not zero, but too small to square. */
INLINE bool is_tiny(const real *row, idx width) {
    vec top = {0};
    for (idx j = 0; j < width; j += LANES) {
        top = vmax(top, vabs(load_first(row + j, width - j, 0)));
        if (bits_above(top, splat(LEAST_VALUE)))
            return false;
    }
    return max_of(top) > 0 && max_of(top) < LEAST_VALUE;
}

/* Whether no value's size is over `limit`, and every row can be squared and summed. */
static bool rows_in_range(const void *rows, idx n, idx width, double limit) {
    for (idx first = 0, step = rows_together(width); first < n; first += step) {
        const real *block = (const real *)rows + first * width;
        idx count = lesser(step, n - first);
        if (!within_limit(block, count * width, fmin(limit, LARGEST_VALUE)))
            return false;
        for (idx i = 0; i < count; i++)
            if (is_tiny(block + i * width, width))
                return false;
    }
    return true;
}

INLINE real row_max(const real *row, idx n) {
    if (n <= LANES)
        return max_of(load_first(row, n, -INFINITY));
    real largest;
    scan(row, n, 0, &largest);
    return largest;
}

/* The first position of the row's largest value. */
INLINE idx position_of(const real *row, idx n, real largest) {
    for (idx i = 0; i < n; i += LANES) {
        vec v = load_first(row + i, n - i, -INFINITY);
        int lane = __builtin_ctz(~bits_above(splat(largest), v));
        if (lane < LANES)
            return i + lane;
    }
    return 0;
}

INLINE idx row_argmax(const real *row, idx n) { return position_of(row, n, row_max(row, n)); }

/* With a `limit` above 0 it is also rows_in_range, while the rows are in cache. */
static bool best_classes(const void *rows, idx n, idx width, double limit, idx *best) {
    /* Long rows are checked as they are scanned, and short ones many at a time. */
    const bool by_row = limit && width >= 8 * LANES;
    for (idx first = 0, step = rows_together(width); first < n; first += step) {
        idx end = lesser(first + step, n);
        const real *row = (const real *)rows + first * width;
        if (limit && !by_row && !rows_in_range(row, end - first, width, limit))
            return false;
        for (idx i = first; i < end; i++, row += width) {
            real largest;
            if (!by_row)
                largest = row_max(row, width);
            else if (!scan(row, width, fmin(limit, LARGEST_VALUE), &largest) || is_tiny(row, width))
                return false;
            best[i] = position_of(row, width, largest);
        }
    }
    return true;
}

static void row_maxima(const void *rows, idx n, idx width, void *out) {
    for (idx i = 0; i < n; i++)
        ((real *)out)[i] = row_max((const real *)rows + i * width, width);
}

/* log(sum(exp(row))) for rows whose largest value is finite. */
static void logsumexp(const void *rows, idx n, idx width, void *out) {
    for (idx first = 0, step = rows_together(width); first < n; first += step) {
        const real *block = (const real *)rows + first * width;
        idx count = lesser(step, n - first);
        real tops[MOST_ROWS], sums[MOST_ROWS];
        row_maxima(block, count, width, tops);
        for (idx i = 0; i < count; i++) {
            vec sum = {0};
            for (idx j = 0; j < width; j += LANES) {
                /* Padding with -inf would send the CPU through slow subnormal results. */
                vec v = load_first(block + i * width + j, width - j, tops[i]) - tops[i];
                vec term = vexp_nonpositive(vmax(splat(-80), v));
                sum += width - j >= LANES ? term : choose(first_lanes(width - j), term, splat(0));
            }
            sums[i] = sum_of(sum);
        }
        for (idx i = 0; i < count; i += LANES)
            store_first((real *)out + first + i, count - i,
                        load_first(tops + i, count - i, 0) +
                            vlog(load_first(sums + i, count - i, 1)));
    }
}

/* Each row's sum of (p * (1 - p)) ** gamma over its softmax, with p kept `margin` from 0 and 1.
 * The best class takes the others' share for p, which has the digits of its 1 - p. */
static enum outcome generalised_entropies(const void *rows, idx n, idx width, double gamma,
                                          double margin, void *out) {
    const idx step = rows_together(width), stride = whole_vectors(width);
    real *terms = reserve(step * stride * sizeof(real));
    if (!terms)
        return NO_MEMORY;
    for (idx first = 0; first < n; first += step) {
        idx count = lesser(step, n - first);
        for (idx i = 0; i < count; i++) {
            const real *row = (const real *)rows + (first + i) * width;
            idx best = row_argmax(row, width);
            vec others = {0};
            for (idx j = 0; j < width; j += LANES) {
                vec v = vmax(splat(-80), load_first(row + j, width - j, -INFINITY) - row[best]);
                v = choose(lane_numbers() == (integer)(best - j), splat(0), vexp_nonpositive(v));
                store(terms + i * stride + j, v);
                others += v;
            }
            real rest = sum_of(others), share = 1 / (1 + rest);
            for (idx j = 0; j < width; j += LANES) {
                vec v = load(terms + i * stride + j);
                v = choose(lane_numbers() == (integer)(best - j), splat(rest), v) * share;
                v = vmin(vmax(v, splat(margin)), splat(1 - margin));
                store(terms + i * stride + j, v * (1 - v));
            }
        }
        /* Passes of their own, so that the CPU overlaps the work of short rows. */
        for (idx j = 0; j < count * stride; j += LANES)
            store(terms + j, vlog(load(terms + j)) * (real)gamma);
        for (idx j = 0; j < count * stride; j += LANES)
            store(terms + j, vexp_nonpositive(load(terms + j)));
        for (idx i = 0; i < count; i++) {
            vec sum = {0};
            for (idx j = 0; j < width; j += LANES)
                sum += load_first(terms + i * stride + j, width - j, 0);
            ((real *)out)[first + i] = sum_of(sum);
        }
    }
    release(terms);
    return DONE;
}
