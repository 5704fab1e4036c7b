/* From rows or groups of values to their tails, and on to the solver. */
#pragma once
#include "select.h"

/* Writes the `keep` most extreme of n values, or NaNs if any of them is unusable.
 * Returns how many of the n are not masked. */
static idx copy_extremes(const real *values, idx n, idx keep, real sign, const struct selector *s,
                         real *out) {
    idx masked = select_largest(values, n, keep, sign, s);
    for (idx i = 0; i < keep; i++)
        out[i] = masked == UNUSABLE ? NAN : s->kept[i] * sign;
    return masked == UNUSABLE ? n : n - masked;
}

/* Thins each row to the values that a fit can depend on. Thinned pieces of a long row
 * can be joined and fitted like the row itself. `unmasked` may be NULL. */
static enum outcome keep_extremes_and_count(const void *rows, idx n_rows, idx n, idx keep,
                                            double sign, void *out, idx *unmasked) {
    struct selector s;
    if (!open_selector(&s, candidates_for(n, keep), keep))
        return NO_MEMORY;
    for (idx i = 0; i < n_rows; i++) {
        idx size =
            copy_extremes((const real *)rows + i * n, n, keep, sign, &s, (real *)out + i * keep);
        if (unmasked)
            unmasked[i] = size;
    }
    release(s.kept);
    return DONE;
}

static enum outcome keep_extremes(const void *rows, idx n_rows, idx n, idx keep, double sign,
                                  void *out) {
    return keep_extremes_and_count(rows, n_rows, n, keep, sign, out, NULL);
}

struct group {
    real floor;
    bool unusable;
    idx seen, held, room;
    real *values;
};

/* Cuts a group's buffer down to its `keep` largest values. */
static void trim_group(struct group *g, idx keep, const struct selector *s) {
    idx above = raise_floor(memcpy(s->kept, g->values, g->held * sizeof(real)), g->held, keep,
                            &g->floor, s);
    for (g->held = 0; g->held < keep; g->held++)
        g->values[g->held] = g->held < above ? s->kept[g->held] : g->floor;
}

/* keep_extremes for the values of each code; a negative code belongs to no group.
 * Group g goes to out[starts[g]:starts[g + 1]]. Every keep[g] is positive. */
static enum outcome keep_group_extremes(const void *values, const idx *codes, idx n, idx n_groups,
                                        const idx *keep, double sign, void *out, idx *starts,
                                        idx *unmasked) {
    struct group *groups = calloc(n_groups + 1, sizeof *groups);
    if (!groups)
        return NO_MEMORY;
    for (idx i = 0; i < n; i++)
        groups[codes[i] < 0 ? n_groups : codes[i]].seen++;
    idx total = 0, widest = 0;
    for (idx g = 0; g < n_groups; g++) {
        groups[g].room = lesser(groups[g].seen + 1, 3 * keep[g] + 16);
        total += groups[g].room;
        widest = greater(widest, groups[g].room);
    }
    struct selector s;
    real *buffers = reserve((total + 1) * sizeof(real));
    if (!buffers || !open_selector(&s, widest, 0)) {
        release(buffers);
        free(groups);
        return NO_MEMORY;
    }
    for (idx g = 0, at = 0; g < n_groups; at += groups[g++].room) {
        groups[g].values = buffers + at;
        groups[g].floor = -INFINITY;
    }

    for (idx i = 0; i < n; i++) {
        if (codes[i] < 0)
            continue;
        struct group *g = groups + codes[i];
        real value = ((const real *)values)[i] * (real)sign;
        if (!isfinite(value)) {
            if (value == -INFINITY)
                g->seen--;
            else
                g->unusable = true;
            continue;
        }
        g->values[g->held] = value;
        g->held += value > g->floor;
        if (g->held == g->room)
            trim_group(g, keep[codes[i]], &s);
    }

    starts[0] = 0;
    for (idx code = 0; code < n_groups; code++) {
        struct group *g = groups + code;
        idx count = lesser(g->seen, keep[code]);
        if (g->held > count)
            trim_group(g, count, &s);
        for (idx i = 0; i < count; i++)
            ((real *)out)[starts[code] + i] = g->unusable ? NAN : g->values[i] * (real)sign;
        starts[code + 1] = starts[code] + count;
        unmasked[code] = g->seen;
    }
    release(s.kept);
    release(buffers);
    free(groups);
    return DONE;
}

/* Writes a row's tail as doubles, sets *sample_size, and returns the status. */
INLINE enum fit_status take_tail(const real *row, idx n, idx tailsize, struct tail_rule rule,
                                 const struct selector *s, double *tail, double *sample_size) {
    bool long_enough = tailsize >= 2 && tailsize + rule.drop <= n;
    idx masked = long_enough ? select_largest(row, n, tailsize + rule.drop, rule.sign, s)
                             : count_masked(row, n, rule.sign);
    *sample_size = greater(n - greater(masked, 0) - rule.drop, 0);
    if (masked == UNUSABLE)
        return NOT_FINITE;
    if (!long_enough || *sample_size < tailsize)
        return TOO_FEW;
    if (!rule.drop) {
        for (idx i = 0; i < tailsize; i++)
            tail[i] = s->kept[i];
        return FITTED;
    }
    real ceiling = kth_largest(s->kept, tailsize + rule.drop, rule.drop + 1, s);
    idx under = keep_above(s->kept, tailsize + rule.drop, -1, -ceiling, s->kept);
    for (idx i = 0; i < tailsize; i++)
        tail[i] = i < under ? -s->kept[i] : ceiling;
    return FITTED;
}

/* Fits rows of n values each. With `starts`, row i is values[starts[i]:starts[i + 1]]
 * and has its own tailsizes[i]; n and rule.tailsize are then the largest of each. */
static enum outcome fit_rows(const void *values, idx n_rows, idx n, const idx *starts,
                             const idx *tailsizes, struct tail_rule rule, struct fit *fits) {
    enum { WIDE_LANES = VECTOR_BYTES / sizeof(double), LONGEST_IN_A_LANE = 256 };
    idx stride = whole_vectors(rule.tailsize), k = rule.tailsize + rule.drop;
    idx together = n_rows > 1 && rule.tailsize <= LONGEST_IN_A_LANE ? WIDE_LANES : 1;
    struct selector s;
    double *tails = reserve((together > 1 ? 2 * together : 1) * (stride + 1) * sizeof(double));
    if (!tails || !open_selector(&s, candidates_for(n, k), k)) {
        release(tails);
        return NO_MEMORY;
    }
    for (idx first = 0; first < n_rows; first += together) {
        idx count = lesser(together, n_rows - first);
        for (idx j = 0, i = first; j < count; j++, i++) {
            const real *row = (const real *)values + (starts ? starts[i] : i * n);
            idx length = starts ? starts[i + 1] - starts[i] : n;
            idx tailsize = starts ? tailsizes[i] : rule.tailsize;
            fits[i].status = take_tail(row, length, tailsize, rule, &s, tails + j * stride,
                                       &fits[i].sample_size);
            fits[i].tailsize = tailsize;
            fits[i].sign = rule.sign;
            fits[i].translate = rule.translate;
        }
        F64.solve_tails(tails, count, stride, tails + together * stride, fits + first);
    }
    release(s.kept);
    release(tails);
    return DONE;
}
