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

/* The positions of each finite row's k largest values, rising. Ties go to the lower one. */
static enum outcome top_columns(const void *rows, idx n, idx width, idx k, idx *out) {
    struct ranker r;
    bool room = open_ranker(&r, width, k);
    for (idx i = 0; i < n && room; i++) {
        const real *row = (const real *)rows + i * width;
        real bound = bound_for_largest(row, width, k, &r.selector);
        drop_extra_ties(gather_at_least(row, width, bound, r.selector.kept, r.positions), k, &r);
        for (idx j = 0; j < k; j++)
            *out++ = r.positions[j];
    }
    close_ranker(&r);
    return room ? DONE : NO_MEMORY;
}

/* The mean of the logits of ranks 2 to alpha, weighted by alpha - 1 down to 1. */
INLINE double level_of(const real *row, const idx *ranked, idx alpha) {
    double sum = 0;
    for (idx rank = 1; rank < alpha; rank++)
        sum += (double)(alpha - rank) * row[ranked[rank]];
    return sum * (2 / (double)(alpha * (alpha - 1)));
}

/* Copies the values of a row that may be among its alpha largest to every LANES-th place of
 * `column`, and returns their number. */
INLINE idx shortlist_logits(const real *row, idx alpha, const struct ranker *r, real *column) {
    idx n = r->classes;
    if (n > 4 * alpha + LANES) {
        real floor = bound_for_largest(row, n, alpha, &r->selector), *kept = r->selector.kept;
        for (n = keep_above(row, n, 1, floor, kept); n < alpha; n++)
            kept[n] = floor;
        row = kept;
    }
    for (idx j = 0; j < n; j++)
        column[j * LANES] = row[j];
    return n;
}

/* Each row's level_of. It needs values and not places, so each lane sorts a row of its own.
 * The rows are those of `members` or, if that is NULL, the first n. */
static enum outcome levels(const void *logits, const idx *members, idx n, idx classes, idx alpha,
                           double *out) {
    struct ranker r;
    real *columns = reserve((classes + alpha) * sizeof(vec));
    bool room = open_ranker(&r, classes, alpha) && columns;
    for (idx first = 0; first < n && room; first += LANES) {
        real *top = columns + classes * LANES;
        idx count = lesser(LANES, n - first), longest = 0;
        ALIGNED integer lengths[LANES] = {0};
        for (idx i = 0; i < count; i++) {
            idx place = members ? members[first + i] : first + i;
            if (members)
                r.selector.ahead =
                    (members[lesser(first + i + 2, n - 1)] - place) * classes * (idx)sizeof(real);
            const real *row = (const real *)logits + place * classes;
            longest = greater(longest, lengths[i] = shortlist_logits(row, alpha, &r, columns + i));
        }
        for (idx j = 0; j < longest; j++) {
            vec v = choose((mask)load((real *)lengths) > (integer)j, load(columns + j * LANES),
                           splat(-INFINITY));
            for (idx rank = 0; rank < lesser(j, alpha); rank++) {
                vec held = load(top + rank * LANES);
                store(top + rank * LANES, vmax(held, v));
                v = vmin(held, v);
            }
            if (j < alpha)
                store(top + j * LANES, v);
        }
        double sums[LANES] = {0};
        for (idx rank = 1; rank < alpha; rank++)
#pragma GCC unroll 1
            for (idx i = 0; i < LANES; i++)
                sums[i] += (double)(alpha - rank) * top[rank * LANES + i];
        for (idx i = 0; i < count; i++)
            out[first + i] = sums[i] * (2 / (double)(alpha * (alpha - 1)));
    }
    release(columns);
    close_ranker(&r);
    return room ? DONE : NO_MEMORY;
}
