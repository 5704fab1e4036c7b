/* Reductions over a block of all-pairs closeness from BLAS. That float32 product only
 * shortlists: every distance that decides a result is measured again directly. */
#pragma once
#include "rows.h"
#include "select.h"
#include "weibull_eval.h"
#include "weibull_scalar.h"

INLINE idx row_bytes(const struct pairs *p) {
    return p->width * (p->wide ? sizeof(double) : sizeof(float));
}

/* Shortlisted rows lie scattered, so each is asked for a few steps before it is measured. */
enum { STEPS_AHEAD = 4 };

INLINE void fetch_row(const struct pairs *p, idx row) {
    for (idx at = 0; at < lesser(row_bytes(p), 2048); at += CACHE_LINE)
        fetch_ahead(p->rows, row * row_bytes(p) + at);
}

INLINE double exact_squared_distance(const struct pairs *p, idx query, idx row) {
    idx bytes = row_bytes(p);
    return (p->wide ? F64 : F32)
        .squared_distance((const char *)p->queries + query * bytes,
                          (const char *)p->rows + row * bytes, p->width);
}

/* A closeness under which a row is surely farther than one at `closeness`. */
INLINE float surely_farther(const struct pairs *p, idx query, double closeness) {
    double squared_offset = p->operand[(query + 1) * (p->width + 2) - 1];
    return closeness - p->slack * (squared_offset + fabs(closeness)) - 1e-30;
}

/* Measures a shortlist of at least k rows again, and writes the k least squared distances.
 * `floor` is surely farther than the k-th closest. `measured` has room for the list. */
INLINE enum outcome measure_shortlist(const struct pairs *p, idx query, const float *closeness,
                                      integer *rows, idx listed, float floor, idx k,
                                      double *measured, double *out) {
    idx count = 0;
    for (idx i = 0; i < listed; i++) {
        rows[count] = rows[i];
        count += closeness[i] >= floor;
    }
    double *to = count == k ? out : measured;
    for (idx i = 0; i < count; i++) {
        fetch_row(p, rows[lesser(i + STEPS_AHEAD, count - 1)]);
        to[i] = exact_squared_distance(p, query, rows[i]);
    }
    return count > k ? F64.keep_extremes(measured, 1, count, k, -1, out) : DONE;
}

/* The squared distances from each query to its k <= n_rows nearest rows, in no order. */
static enum outcome nearest(const struct pairs *p, idx k, double *out) {
    const idx n = p->n_rows;
    struct selector s = {0};
    integer *positions = reserve((n + LANES) * sizeof *positions);
    double *measured = reserve(n * sizeof *measured);
    enum outcome outcome = positions && measured && open_selector(&s, n, k) ? DONE : NO_MEMORY;
    for (idx q = 0; q < p->n_queries && outcome == DONE; q++) {
        const float *closeness = p->closeness + q * n;
        float bound = k == 1 ? row_max(closeness, n) : bound_for_largest(closeness, n, k, &s);
        idx listed = gather_at_least(closeness, n, surely_farther(p, q, bound), s.kept, positions);
        float floor = surely_farther(p, q, k == 1 ? bound : kth_largest(s.kept, listed, k, &s));
        outcome =
            measure_shortlist(p, q, s.kept, positions, listed, floor, k, measured, out + q * k);
    }
    release(s.kept);
    release(measured);
    release(positions);
    return outcome;
}

/* Outside a Weibull's support the hazard is 0. There the log hazard gives way to
 * OUTSIDE * (t / scale - 1), which lies under all others and keeps far rows in order. */
#define OUTSIDE 1e20f

static double exact_hazard(const struct pairs *p, const struct margins *m, idx query, idx row) {
    const double *terms = m->exact + row;
    double squared = exact_squared_distance(p, query, row);
    double offset = terms[0] - terms[p->n_rows] * (m->squared ? squared : sqrt(squared));
    if (offset <= -1)
        return OUTSIDE * offset;
    double hazard = terms[2 * p->n_rows] * log_with_offset(1 + offset, offset);
    return hazard > -OUTSIDE ? hazard : -OUTSIDE;
}

/* An upper bound on each row's log hazard. With a single class, values far under the
 * highest matter to no one, and log1p(x) <= x spares most passes their logarithms. */
static void rough_hazards(const float *closeness, idx n, const struct margins *m, float *out) {
    const float *intercept = m->rough, *slope = intercept + n, *shape = slope + n;
    const bool squared = m->squared;
    float highest = -INFINITY;
    for (idx first = 0; first < n; first += PASS) {
        idx count = lesser(PASS, n - first);
        float offsets[PASS];
        vec top = splat(-INFINITY);
        for (idx i = 0, j = first; i < count; i += LANES, j += LANES) {
            fetch_ahead(closeness + j, LOOK_AHEAD);
            vec d = vmax(-load_first(closeness + j, n - j, 0), splat(0));
            vec offset = load_first(intercept + j, n - j, -1) -
                         load_first(slope + j, n - j, 0) * (squared ? d : vsqrt(d));
            offset = vmax(offset, splat(-1e18f));
            vec linear = vmax(offset * load_first(shape + j, n - j, 1), splat(-OUTSIDE));
            store(offsets + i, offset);
            store(out + j, linear);
            top = vmax(top, linear);
        }
        if (m->classes == 1 && !bits_above(top, splat(highest)))
            continue;
        top = splat(highest);
        for (idx i = 0, j = first; i < count; i += LANES, j += LANES) {
            vec offset = load(offsets + i),
                hazard = load_first(shape + j, n - j, 1) * vlog1p(offset);
            hazard = choose(offset > -1, vmax(hazard, splat(-OUTSIDE)), OUTSIDE * offset);
            store(out + j, hazard);
            top = vmax(top, hazard);
        }
        highest = max_of(top);
    }
}

/* The first row with the highest bound, and the next highest bound, without a branch. */
INLINE idx favourite_row(const float *rough, idx n, float *runner_up) {
    vec best = splat(-INFINITY), second = best;
    mask position = lane_numbers(), where = position;
    for (idx j = 0; j < n; j += LANES, position += LANES) {
        vec v = load_first(rough + j, n - j, -INFINITY);
        where = (mask)choose(v > best, (vec)position, (vec)where);
        second = vmax(second, vmin(best, v));
        best = vmax(best, v);
    }
    int lane = __builtin_ctz(~bits_above(splat(max_of(best)), best));
    *runner_up = max_of(choose(lane_numbers() == lane, second, best));
    return where[lane];
}

/* For each query and class, the largest log hazard among the class's rows, and that row. */
static enum outcome class_hazards(const struct pairs *p, const struct margins *m, double *out,
                                  idx *winners) {
    float *rough = reserve((whole_vectors(p->n_rows) + m->classes) * sizeof(float));
    if (!rough)
        return NO_MEMORY;
    float *runners_up = rough + whole_vectors(p->n_rows);
    for (idx q = 0; q < p->n_queries; q++, out += m->classes, winners += m->classes) {
        rough_hazards(p->closeness + q * p->n_rows, p->n_rows, m, rough);
        for (idx c = 0; c < m->classes; c++) {
            idx start = m->starts[c];
            winners[c] =
                start + favourite_row(rough + start, m->starts[c + 1] - start, runners_up + c);
        }
        for (idx c = 0; c < m->classes; c++) {
            fetch_row(p, winners[lesser(c + STEPS_AHEAD, m->classes - 1)]);
            out[c] = exact_hazard(p, m, q, winners[c]);
        }
        for (idx c = 0; c < m->classes; c++)
            for (idx j = m->starts[c]; j < m->starts[c + 1] && runners_up[c] > (float)out[c]; j++) {
                double hazard = rough[j] > out[c] ? exact_hazard(p, m, q, j) : out[c];
                if (hazard > out[c])
                    out[c] = hazard, winners[c] = j;
            }
    }
    release(rough);
    return DONE;
}

/* Sets a bit, in zeroed rows of whole bytes, for each row within a query's radius. */
static void within(const struct pairs *p, const double *squared_radii, uint8_t *bits) {
    const idx n = p->n_rows;
    for (idx q = 0; q < p->n_queries; q++, bits += (n + 7) / 8) {
        double limit = squared_radii[q];
        vec doubtful = splat(surely_farther(p, q, -limit));
        vec certain = splat(-surely_farther(p, q, limit));
        for (idx j = 0; j < n; j += LANES) {
            vec closeness = load_first(p->closeness + q * n + j, n - j, -INFINITY);
            unsigned inside = bits_above(closeness, certain);
            for (unsigned open = bits_above(closeness, doubtful) & ~inside; open; open &= open - 1)
                if (exact_squared_distance(p, q, j + __builtin_ctz(open)) <= limit)
                    inside |= open & -open;
            for (inside <<= j % 8; inside; inside &= inside - 1)
                bits[j / 8 + __builtin_ctz(inside) / 8] |= 1 << __builtin_ctz(inside) % 8;
        }
    }
}
