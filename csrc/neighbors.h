/* Reductions over a block of all-pairs closeness from BLAS. That float32 product only
 * shortlists: every distance that decides a result is measured again directly. */
#pragma once
#include "openmax.h"

INLINE double exact_squared_distance(const struct pairs *p, idx query, idx row) {
    idx bytes = p->width * (p->wide ? sizeof(double) : sizeof(float));
    return (p->wide ? F64 : F32)
        .squared_distance((const char *)p->queries + query * bytes,
                          (const char *)p->rows + row * bytes, p->width);
}

/* A closeness under which a row is surely farther than one at `closeness`. */
INLINE float surely_farther(const struct pairs *p, idx query, double closeness) {
    return closeness - p->slack[query] - p->relative_slack * fabs(closeness);
}

/* The squared distances from each query to its k <= n_rows nearest rows, in no order. */
static enum outcome nearest(const struct pairs *p, idx k, double *squared_distances) {
    const idx n = p->n_rows;
    struct selector s = {0};
    integer *positions = malloc((n + LANES) * sizeof *positions);
    double *measured = malloc(n * sizeof *measured);
    enum outcome outcome = positions && measured && open_selector(&s, n, k) ? DONE : NO_MEMORY;
    for (idx q = 0; q < p->n_queries && outcome == DONE; q++) {
        const float *closeness = p->closeness + q * n;
        float bound = k == 1 ? row_max(closeness, n) : bound_for_largest(closeness, n, k, &s);
        idx hopeful = gather_at_least(closeness, n, surely_farther(p, q, bound), s.kept, positions);
        float floor = surely_farther(p, q, k == 1 ? bound : kth_largest(s.kept, hopeful, k, &s));
        idx count = 0;
        for (idx i = 0; i < hopeful; i++) {
            positions[count] = positions[i];
            count += s.kept[i] >= floor;
        }
        double *out = squared_distances + q * k, *to = count == k ? out : measured;
        for (idx i = 0; i < count; i++)
            to[i] = exact_squared_distance(p, q, positions[i]);
        if (count > k)
            outcome = F64.keep_extremes(measured, 1, count, k, -1, out);
    }
    free(s.kept);
    free(measured);
    free(positions);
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
    double hazard = terms[2 * p->n_rows] * log1p(offset);
    return hazard > -OUTSIDE ? hazard : -OUTSIDE;
}

/* An upper bound on each row's log hazard. */
static void rough_hazards(const float *closeness, idx n, const struct margins *m, float *out) {
    const float *rough = m->rough;
    const bool squared = m->squared;
    for (idx j = 0; j < n; j += LANES) {
        vec d = vmax(-load_first(closeness + j, n - j, 0), splat(0));
        vec offset = load_first(rough + j, n - j, 0) -
                     load_first(rough + n + j, n - j, 0) * (squared ? d : vsqrt(d));
        vec hazard = load_first(rough + 2 * n + j, n - j, 0) * vlog1p(offset);
        store(out + j, choose(offset > -1, vmax(hazard, splat(-OUTSIDE)),
                              OUTSIDE * vmax(offset, splat(-1e18f))));
    }
}

/* For each query and class, the largest log hazard among the class's rows. */
static enum outcome class_hazards(const struct pairs *p, const struct margins *m, double *out) {
    float *rough = malloc(whole_vectors(p->n_rows) * sizeof(float));
    idx *favourite = malloc(m->classes * sizeof(idx));
    enum outcome outcome = rough && favourite ? DONE : NO_MEMORY;
    for (idx q = 0; q < p->n_queries && outcome == DONE; q++, out += m->classes) {
        rough_hazards(p->closeness + q * p->n_rows, p->n_rows, m, rough);
        for (idx c = 0; c < m->classes; c++) {
            idx start = m->starts[c];
            favourite[c] = start + row_argmax(rough + start, m->starts[c + 1] - start);
            rough[favourite[c]] = -INFINITY;
        }
        for (idx c = 0; c < m->classes; c++)
            out[c] = exact_hazard(p, m, q, favourite[c]);
        for (idx c = 0; c < m->classes; c++)
            for (idx j = m->starts[c], end = m->starts[c + 1]; j < end; j += LANES)
                for (unsigned rivals =
                         bits_above(load_first(rough + j, end - j, -INFINITY), splat(out[c]));
                     rivals; rivals &= rivals - 1)
                    out[c] = fmax(out[c], exact_hazard(p, m, q, j + __builtin_ctz(rivals)));
    }
    free(favourite);
    free(rough);
    return outcome;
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
