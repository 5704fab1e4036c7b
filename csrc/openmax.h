/* Rank, distance, W-score and softmax, fused so that a row comes from memory once.
 * Rows go through each stage a few dozen at a time, which fills the vectors even when
 * there are only a few classes. */
#pragma once
#include "distance.h"
#include "select.h"
#include "vmath.h"

/* A logit of probability 0 that is still safe to subtract from. */
#define NO_CHANCE BY_WIDTH(-1e30f, -1e300)

INLINE real row_max(const real *row, idx n) {
    vec tops[4];
    for (int j = 0; j < 4; j++)
        tops[j] = splat(-INFINITY);
    idx i = 0;
    for (; i + 4 * LANES <= n; i += 4 * LANES)
        for (int j = 0; j < 4; j++)
            tops[j] = vmax(tops[j], load(row + i + j * LANES));
    vec top = vmax(vmax(tops[0], tops[1]), vmax(tops[2], tops[3]));
    for (; i < n; i += LANES)
        top = vmax(top, load_first(row + i, n - i, -INFINITY));
    return max_of(top);
}

/* The position of the first largest value. */
INLINE idx row_argmax(const real *row, idx n) {
    vec top = splat(row_max(row, n));
    for (idx i = 0; i < n; i += LANES) {
        int lane = __builtin_ctz(~bits_above(top, load_first(row + i, n - i, -INFINITY)));
        if (lane < LANES)
            return i + lane;
    }
    return 0;
}

INLINE idx rows_together(idx classes) { return greater(lesser(4096 / classes, MOST_ROWS), 1); }

static enum outcome best_classes(const void *logits, idx n, idx classes, idx *best) {
    for (idx first = 0, step = rows_together(classes); first < n; first += step) {
        idx count = lesser(step, n - first);
        if (!in_range((const real *)logits + first * classes, count * classes))
            return OUT_OF_RANGE;
        for (idx i = first; i < first + count; i++)
            best[i] = row_argmax((const real *)logits + i * classes, classes);
    }
    return DONE;
}

struct workspace {
    idx classes, stride; /* a row of `revised` is the classes, unknown, then padding */
    real *revised;
    real unknown[MOST_ROWS];
    /* For each row and rank: */
    idx *ranked;
    double *logsf;
    real *moved, *change;
    /* For ranking one row: */
    struct selector selector;
    integer *positions;
};

/* Cuts n candidates down to the alpha largest, so that a flood of ties stays linear. */
static idx drop_extra_ties(idx n, idx alpha, const struct workspace *w) {
    real *values = w->selector.kept, floor = kth_largest(values, n, alpha, &w->selector);
    idx ties = alpha - count_above(values, n, floor), count = 0;
    for (idx i = 0; i < n; i++)
        if (values[i] > floor || (values[i] == floor && ties-- > 0)) {
            values[count] = values[i];
            w->positions[count++] = w->positions[i];
        }
    return count;
}

/* The positions of the alpha largest values, largest first. Ties go to the lower one. */
INLINE void rank_classes(const real *row, idx alpha, const struct workspace *w, idx *ranked) {
    const struct selector *s = &w->selector;
    const real *values = row;
    idx n = w->classes;
    bool narrowed = n > greater(2 * alpha, 2 * LANES);
    if (narrowed) {
        values = s->kept;
        n = gather_at_least(row, n, bound_for_largest(row, n, alpha, s), s->kept, w->positions);
        if (n > 2 * alpha + 2 * LANES)
            n = drop_extra_ties(n, alpha, w);
    }
    for (idx i = 0; i < n; i += LANES) {
        vec own = load_first(values + i, n - i, 0);
        mask position = lane_numbers() + (integer)i, rank = {0};
        for (idx j = 0; j < n; j++)
            rank -= (values[j] > own) | ((values[j] == own) & (position > (integer)j));
        /* The spare place at alpha takes all that do not make it. */
        for (idx j = i; j < lesser(i + LANES, n); j++)
            ranked[lesser(rank[j - i], alpha)] = narrowed ? w->positions[j] : j;
    }
}

/* Finds the share w = rank weight * W-score that each ranked class loses. */
static bool weigh_classes(const struct openmax_model *model, const real *ranking,
                          const real *vectors, idx count, struct workspace *w) {
    const idx alpha = model->alpha, total = count * alpha;
    for (idx i = 0; i < count; i++)
        rank_classes(ranking + i * w->classes, alpha, w, w->ranked + i * alpha);
    if (!distances_to_means(vectors, count, w->ranked, alpha, &model->means, w->logsf))
        return false;
    F64.evaluate(LOGSF, model->fits, w->classes, 1, w->ranked, w->logsf, total, w->logsf);

    for (idx j = 0; j < total; j++)
        w->change[j] = w->logsf[j] > NO_CHANCE ? w->logsf[j] : NO_CHANCE;
    for (idx i = 0; i < count; i++)
        for (idx r = 0; r < alpha; r++)
            w->moved[i * alpha + r] = model->rank_weights[r];
    for (idx j = 0; j < total; j += LANES) {
        vec weight = load_first(w->moved + j, total - j, 0);
        vec logsf = load_first(w->change + j, total - j, 0), moved = weight * one_minus_exp(logsf);
        store(w->moved + j, moved);
        if (model->revise_probabilities) /* log(1 - w), exact where w rounds to 1 */
            store(w->change + j, choose(weight == 1, logsf, vlog1p(-moved)));
    }
    return true;
}

static void revise_logits(idx alpha, idx count, struct workspace *w) {
    for (idx i = 0; i < count; i++) {
        double unknown = 0;
        for (idx j = i * alpha; j < (i + 1) * alpha; j++) {
            real *logit = w->revised + i * w->stride + w->ranked[j];
            unknown += (double)*logit * w->moved[j];
            *logit *= 1 - w->moved[j];
        }
        w->unknown[i] = unknown;
    }
}

/* Moving a share of each probability, said in logits: the softmax's sum stays the same. */
static void revise_probabilities(idx alpha, idx count, struct workspace *w) {
    real *before = w->selector.kept;
    for (idx i = 0; i < count; i++) {
        for (idx r = 0, j = i * alpha; r < alpha; r++, j++) {
            real *logit = w->revised + i * w->stride + w->ranked[j];
            before[r] = w->moved[j] > 0 ? *logit : NO_CHANCE;
            *logit += w->change[j];
        }
        real top = row_max(before, alpha);
        vec lost = {0};
        for (idx r = 0; r < alpha; r += LANES)
            lost += vexp_nonpositive(load_first(before + r, alpha - r, top) - top) *
                    load_first(w->moved + i * alpha + r, alpha - r, 0);
        real share = sum_of(lost);
        w->unknown[i] = share > 0 ? top + BY_WIDTH(logf, log)(share) : NO_CHANCE;
    }
}

/* The best class is set apart and the rest are summed relative to their own maximum.
 * Its log odds are then exact however close its probability is to 1. */
static void softmax_rows(idx count, struct workspace *w, struct verdicts out) {
    const idx classes = w->classes, stride = w->stride;
    real best[MOST_ROWS], rest[MOST_ROWS], odds[MOST_ROWS], logs[MOST_ROWS];
    for (idx i = 0; i < count; i++) {
        real *row = w->revised + i * stride;
        out.best[i] = row_argmax(row, stride);
        best[i] = row[out.best[i]];
        out.unknown_wins[i] = w->unknown[i] > best[i];
        row[out.best[i]] = -INFINITY;
        row[classes] = w->unknown[i];
    }
    real rival[MOST_ROWS];
    for (idx i = 0; i < count; i++) {
        real *row = w->revised + i * stride;
        rival[i] = row_max(row, stride);
        for (idx j = 0; j < stride; j += LANES)
            store(row + j, load(row + j) - rival[i]);
    }
    /* A pass of its own, so that the CPU overlaps the exps of short rows. */
    for (idx j = 0; j < count * stride; j += LANES)
        store(w->revised + j, vexp_nonpositive(load(w->revised + j)));
    for (idx i = 0; i < count; i++) {
        vec sum = {0};
        for (idx j = 0; j < stride; j += LANES)
            sum += load(w->revised + i * stride + j);
        rest[i] = sum_of(sum);
    }
    for (idx i = 0; i < count; i += LANES)
        store(logs + i, vlog(load_first(rest + i, count - i, 1)));
    for (idx i = 0; i < count; i++)
        odds[i] = out.log_odds[i] = (double)best[i] - rival[i] - logs[i];
    if (!out.proba)
        return;

    for (idx i = 0; i < count; i += LANES) {
        vec v = load_first(odds + i, count - i, 0), small = vexp_nonpositive(-vabs(v));
        vec likely = 1 / (1 + small), unlikely = small * likely;
        store(best + i, choose(v > 0, likely, unlikely));
        store(rest + i, choose(v > 0, unlikely, likely) / load_first(rest + i, count - i, 1));
    }
    for (idx i = 0; i < count; i++) {
        real *proba = (real *)out.proba + i * (classes + 1);
        for (idx j = 0; j <= classes; j += LANES)
            store_first(proba + j, classes + 1 - j, load(w->revised + i * stride + j) * rest[i]);
        proba[out.best[i]] = best[i];
    }
}

static bool judge_rows(const struct openmax_model *model, const real *logits, const real *ranking,
                       const real *vectors, idx count, struct workspace *w, struct verdicts out) {
    const idx classes = w->classes;
    if (!in_range(logits, count * classes))
        return false;
    for (idx i = 0; i < count; i++) {
        w->unknown[i] = NO_CHANCE;
        for (idx j = 0; j < w->stride; j += LANES)
            store(w->revised + i * w->stride + j,
                  load_first(logits + i * classes + j, classes - j, -INFINITY));
    }
    if (model->alpha) {
        if (vectors != logits && !in_range(vectors, count * model->means.width))
            return false;
        if (!weigh_classes(model, ranking, vectors, count, w))
            return false;
        (model->revise_probabilities ? revise_probabilities : revise_logits)(model->alpha, count,
                                                                             w);
    }
    softmax_rows(count, w, out);
    return true;
}

/* Classes are ranked by `ranking` and distances taken on `vectors`; each may be `logits`. */
static enum outcome openmax(const struct openmax_model *model, idx classes, const void *logits,
                            const void *ranking, const void *vectors, idx n, struct verdicts out) {
    idx step = lesser(rows_together(classes), n), pairs = step * model->alpha + LANES;
    struct workspace w = {.classes = classes, .stride = whole_vectors(classes + 1)};
    w.revised = reserve((step * w.stride + 2 * pairs) * sizeof(real));
    w.ranked = reserve(pairs * sizeof(idx));
    w.logsf = reserve(pairs * sizeof(double));
    w.positions = reserve((classes + LANES) * sizeof(integer));
    enum outcome outcome = NO_MEMORY;
    if (w.revised && w.ranked && w.logsf && w.positions &&
        open_selector(&w.selector, classes, model->alpha)) {
        w.moved = w.revised + step * w.stride;
        w.change = w.moved + pairs;
        outcome = DONE;
    }
    for (idx i = 0; i < n && outcome == DONE; i += step) {
        struct verdicts part = {out.best + i, out.log_odds + i, out.unknown_wins + i,
                                out.proba ? (real *)out.proba + i * (classes + 1) : NULL};
        if (!judge_rows(
                model, (const real *)logits + i * classes, (const real *)ranking + i * classes,
                (const real *)vectors + i * model->means.width, lesser(step, n - i), &w, part))
            outcome = OUT_OF_RANGE;
    }
    release(w.selector.kept);
    release(w.positions);
    release(w.logsf);
    release(w.ranked);
    release(w.revised);
    return outcome;
}
