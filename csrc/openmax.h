/* Rank, distance, W-score and softmax, fused so that a row comes from memory once.
 * Rows go through each stage a few dozen at a time, which fills the vectors even when
 * there are only a few classes. */
#pragma once
#include "distance.h"
#include "ranking.h"

/* A logit of probability 0 that is still safe to subtract from. */
#define NO_CHANCE BY_WIDTH(-1e30f, -1e300)

/* Logits this far from 0 may be masks, which are the caller's to read. */
#define LARGEST_LOGIT 9900

struct workspace {
    idx classes, stride; /* a row of `revised` is the classes, unknown, then padding */
    real *revised;
    real unknown[MOST_ROWS], top_hazard[MOST_ROWS];
    /* For each row and rank: */
    idx *ranked;
    double *logsf;
    real *moved, *change;
    struct ranker ranker;
};

/* Finds the share w = rank weight * W-score that each ranked class loses. Without features,
 * distances are taken on the logits in `revised`. */
static bool weigh_classes(const struct openmax_model *model, const real *features, idx count,
                          struct workspace *w) {
    const idx alpha = model->alpha, total = count * alpha;
    if (!distances_to_means(features ? features : w->revised, count,
                            features ? model->means.width : w->stride, w->ranked, alpha,
                            &model->means, w->logsf))
        return false;
    F64.evaluate(LOGSF, model->fits, w->classes, 1, w->ranked, w->logsf, total, w->logsf);
    for (idx i = 0; i < count; i++)
        w->top_hazard[i] = w->logsf[i * alpha] > -1e30 ? -w->logsf[i * alpha] : 1e30;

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
    real *before = w->ranker.selector.kept;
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
static void softmax_rows(const struct openmax_model *model, idx count, struct workspace *w,
                         struct assessments out) {
    const idx classes = w->classes, stride = w->stride;
    real best[MOST_ROWS], rest[MOST_ROWS], odds[MOST_ROWS], logs[MOST_ROWS];
    for (idx i = 0; i < count; i++) {
        real *row = w->revised + i * stride;
        out.best[i] = model->levelled ? w->ranked[i * model->alpha] : row_argmax(row, stride);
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
    real penalty[MOST_ROWS];
    for (idx i = 0; i < count; i += LANES) {
        store(logs + i, vlog(load_first(rest + i, count - i, 1)));
        store(penalty + i,
              model->levelled ? vlog1p(load_first(w->top_hazard + i, count - i, 0)) : splat(0));
    }
    for (idx i = 0; i < count; i++) {
        double log_odds = (double)best[i] - rival[i] - logs[i];
        odds[i] = log_odds;
        out.scores[i] = log_odds - penalty[i];
    }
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

static bool assess_rows(const struct openmax_model *model, const real *logits, const real *ranking,
                        const real *features, idx count, struct workspace *w,
                        struct assessments out) {
    const idx classes = w->classes, alpha = model->alpha;
    if (!within_limit(logits, count * classes, LARGEST_LOGIT) ||
        (features && !in_range(features, count * model->means.width)))
        return false;
    for (idx i = 0; i < count && alpha; i++)
        rank_classes(logits + i * classes, alpha, &w->ranker, w->ranked + i * alpha);
    for (idx i = 0; i < count; i++) {
        const real *row = logits + i * classes;
        real level = model->levelled ? level_of(row, w->ranked + i * alpha, alpha) : model->offset;
        w->unknown[i] = NO_CHANCE;
        for (idx j = 0; j < w->stride; j += LANES)
            store(w->revised + i * w->stride + j,
                  load_first(row + j, classes - j, -INFINITY) - level);
    }
    for (idx i = 0; i < count && ranking; i++) /* the levels needed each row's own ranks */
        rank_classes(ranking + i * classes, alpha, &w->ranker, w->ranked + i * alpha);
    if (alpha) {
        if (!weigh_classes(model, features, count, w))
            return false;
        (model->revise_probabilities ? revise_probabilities : revise_logits)(alpha, count, w);
    }
    for (idx i = 0; out.top_hazards && i < count; i++)
        out.top_hazards[i] = w->top_hazard[i];
    softmax_rows(model, count, w, out);
    return true;
}

/* Classes are ranked by `ranking` and distances taken on `features`. For NULL, on the logits. */
static enum outcome openmax(const struct openmax_model *model, idx classes, const void *logits,
                            const void *ranking, const void *features, idx n,
                            struct assessments out) {
    idx step = greater(lesser(rows_together(classes), n), 1), pairs = step * model->alpha + LANES;
    struct workspace w = {.classes = classes, .stride = whole_vectors(classes + 1)};
    w.revised = reserve((step * w.stride + 2 * pairs) * sizeof(real));
    w.ranked = reserve(pairs * sizeof(idx));
    w.logsf = reserve(pairs * sizeof(double));
    enum outcome outcome = NO_MEMORY;
    if (open_ranker(&w.ranker, classes, model->alpha) && w.revised && w.ranked && w.logsf) {
        w.moved = w.revised + step * w.stride;
        w.change = w.moved + pairs;
        outcome = DONE;
    }
    for (idx i = 0; i < n && outcome == DONE; i += step) {
        struct assessments part = {out.best + i, out.scores + i, out.unknown_wins + i,
                                   out.proba ? (real *)out.proba + i * (classes + 1) : NULL,
                                   out.top_hazards ? out.top_hazards + i : NULL};
        const real *own = features ? (const real *)features + i * model->means.width : NULL;
        const real *ranks = ranking ? (const real *)ranking + i * classes : NULL;
        if (!assess_rows(model, (const real *)logits + i * classes, ranks, own, lesser(step, n - i),
                         &w, part))
            outcome = OUT_OF_RANGE;
    }
    close_ranker(&w.ranker);
    release(w.logsf);
    release(w.ranked);
    release(w.revised);
    return outcome;
}
