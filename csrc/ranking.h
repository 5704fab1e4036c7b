/* The top classes of a row of logits, and the level of its runners-up. */
#pragma once
#include "rows.h"
#include "select.h"

/* Room for ranking one row. */
struct ranker {
    idx classes;
    struct selector selector;
    integer *positions;
};

static bool open_ranker(struct ranker *r, idx classes, idx alpha) {
    *r = (struct ranker){classes, .positions = reserve((classes + LANES) * sizeof(integer))};
    return r->positions && open_selector(&r->selector, classes, alpha);
}

static void close_ranker(struct ranker *r) {
    release(r->selector.kept);
    release(r->positions);
}

/* Cuts n candidates down to the alpha largest, so that a flood of ties stays linear. */
static idx drop_extra_ties(idx n, idx alpha, const struct ranker *r) {
    real *values = r->selector.kept, floor = kth_largest(values, n, alpha, &r->selector);
    idx ties = alpha - count_above(values, n, floor), count = 0;
    for (idx i = 0; i < n; i++)
        if (values[i] > floor || (values[i] == floor && ties-- > 0)) {
            values[count] = values[i];
            r->positions[count++] = r->positions[i];
        }
    return count;
}

/* The positions of the alpha largest values, largest first. Ties go to the lower one. */
INLINE void rank_classes(const real *row, idx alpha, const struct ranker *r, idx *ranked) {
    const struct selector *s = &r->selector;
    const real *values = row;
    idx n = r->classes;
    bool narrowed = n > greater(2 * alpha, 2 * LANES);
    if (narrowed) {
        values = s->kept;
        n = gather_at_least(row, n, bound_for_largest(row, n, alpha, s), s->kept, r->positions);
        if (n > 2 * alpha + 2 * LANES)
            n = drop_extra_ties(n, alpha, r);
    }
    for (idx i = 0; i < n; i += LANES) {
        vec own = load_first(values + i, n - i, 0);
        mask position = lane_numbers() + (integer)i, rank = {0};
        for (idx j = 0; j < n; j++)
            rank -= (values[j] > own) | ((values[j] == own) & (position > (integer)j));
        /* The spare place at alpha takes all that do not make it. */
        for (idx j = i; j < lesser(i + LANES, n); j++)
            ranked[lesser(rank[j - i], alpha)] = narrowed ? r->positions[j] : j;
    }
}

/* The mean of the logits of ranks 2 to alpha, weighted by alpha - 1 down to 1. */
INLINE double level_of(const real *row, const idx *ranked, idx alpha) {
    double sum = 0;
    for (idx rank = 1; rank < alpha; rank++)
        sum += (double)(alpha - rank) * row[ranked[rank]];
    return sum * (2 / (double)(alpha * (alpha - 1)));
}

static enum outcome levels(const void *logits, idx n, idx classes, idx alpha, double *out) {
    struct ranker r;
    idx *ranked = reserve((alpha + 1) * sizeof(idx));
    bool room = open_ranker(&r, classes, alpha) && ranked;
    for (idx i = 0; i < n && room; i++) {
        const real *row = (const real *)logits + i * classes;
        rank_classes(row, alpha, &r, ranked);
        out[i] = level_of(row, ranked, alpha);
    }
    release(ranked);
    close_ranker(&r);
    return room ? DONE : NO_MEMORY;
}
