/* The rows of MetaRecognizer and EmbeddingRecognizer, from features to a score.
 * libmr/_recognizer has the definition of each step, under the same names. */
#pragma once
#include "distance.h"
#include "hull.h"

#define LENGTH_WEIGHT ((real)0.7)
#define FARTHEST ((real)1e15)
#define SHORTEST ((real)1e-2)

INLINE real dot(const real *a, const real *b, idx n) {
    vec sum = {0};
    for (idx j = 0; j < n; j += LANES)
        sum += load_first(a + j, n - j, 0) * load_first(b + j, n - j, 0);
    return sum_of(sum);
}

/* Each row's direction and log length, less the center: (n, width + 1). `columns` is (2, width). */
static void to_points(const void *features, idx n, idx width, const void *columns,
                      const void *center, void *points, void *lengths) {
    const real *offsets = columns, *scales = offsets + width, *middle = center;
    for (idx i = 0; i < n; i++) {
        const real *row = (const real *)features + i * width;
        real *restrict point = (real *)points + i * (width + 1);
        vec squares = {0};
        for (idx j = 0; j < width; j += LANES) {
            idx left = width - j;
            vec v = (load_first(row + j, left, 0) - load_first(offsets + j, left, 0)) *
                    load_first(scales + j, left, 0);
            v = vmin(vmax(v, splat(-FARTHEST)), splat(FARTHEST));
            squares += v * v;
            store_first(point + j, left, v);
        }
        real length = sqrt(sum_of(squares) + SHORTEST * SHORTEST), shrink = 1 / length;
        for (idx j = 0; j < width; j++)
            point[j] = point[j] * shrink - middle[j];
        point[width] = LENGTH_WEIGHT * log(length) - middle[width];
        ((real *)lengths)[i] = length;
    }
}

/* (n, 3): the best class, then its leads over the runner-up and over the mean logit, both
 * divided by the features' length. */
static void to_summaries(const void *logits, idx n, idx classes, const void *lengths, void *out) {
    for (idx i = 0; i < n; i++) {
        const real *row = (const real *)logits + i * classes;
        const idx best = row_argmax(row, classes);
        const real top = row[best];
        vec lead = {0}, second = splat(-INFINITY);
        for (idx j = 0; j < classes; j += LANES) {
            vec v = load_first(row + j, classes - j, top);
            mask rival = first_lanes(classes - j) & (lane_numbers() != (integer)(best - j));
            lead += top - v;
            second = vmax(second, choose(rival, v, second));
        }
        real *summary = (real *)out + 3 * i, length = ((const real *)lengths)[i];
        summary[0] = best;
        summary[1] = (top - max_of(second)) / length;
        summary[2] = sum_of(lead) / classes / length;
    }
}

/* A query, whitened, with what every class's evidence needs. */
struct query {
    const real *point, *white, *key;
    double squared_length;
};

static double hull_evidence(const struct recognizer *m, idx code, struct query q,
                            const struct hull_space *s) {
    double hull = squared_hull_distance(&m->known, code, m->width, q.white, q.key, s);
    return log(hull / (q.squared_length + m->spread)) / 2 - m->size_offsets[3 * code];
}

static double direction_evidence(const struct recognizer *m, idx code, struct query q) {
    const real *mean = (const real *)m->white_means + code * m->width;
    double along = (dot(q.white, mean, m->width) + m->height) / m->mean_lengths[code];
    return -along / sqrt(q.squared_length + m->height) - m->size_offsets[3 * code + 2];
}

/* The classes whose means point most nearly the query's way, best first. */
INLINE void find_candidates(const struct recognizer *m, const real *along, real *scratch,
                            idx *candidates) {
    for (idx c = 0; c < m->classes; c++)
        scratch[c] = along[c] + m->height / m->mean_lengths[c];
    for (idx i = 0; i < m->candidates; i++) {
        candidates[i] = row_argmax(scratch, m->classes);
        scratch[candidates[i]] = -INFINITY;
    }
}

INLINE double fuse(const struct fusion *kinds, idx n, const double *evidence) {
    double total = 0;
    for (const struct fusion *k = kinds; k < kinds + n; k++) {
        double shifted = (*evidence++ - k->small_score) / k->translate;
        double hazard = k->shape * (copysign(log(1 + fabs(shifted)), shifted) - k->log_scale);
        double past_knee = k->sharpness * (hazard - k->knee);
        double hinge = (past_knee > 0 ? past_knee : 0) + log(1 + exp(-fabs(past_knee)));
        total += k->linear * hazard + k->hinged * hinge / k->sharpness;
    }
    return -total;
}

/* Chooses row i's class, and returns it with the evidence against it. */
INLINE idx weigh_row(const struct recognizer *m, const struct query_block *in, idx i,
                     struct query q, const struct hull_space *s, real *scratch,
                     const struct findings *out) {
    const real *summary = in->summaries ? (const real *)in->summaries + 3 * i : NULL;
    const idx count = summary ? 1 : m->candidates;
    idx *candidates = out->candidates + i * m->candidates, best = 0;
    double *costs = out->costs + i * m->candidates, *evidence = out->evidence + i * m->kinds;
    if (summary)
        candidates[0] = summary[0];
    else
        find_candidates(m, q.key + m->projected - m->classes, scratch, candidates);
    for (idx t = 0; t < count; t++) {
        double hull = hull_evidence(m, candidates[t], q, s);
        double direction = direction_evidence(m, candidates[t], q);
        costs[t] = hull + m->direction_weight * direction + m->size_costs[candidates[t]];
        if (t == 0 || costs[t] < costs[best])
            best = t, evidence[0] = hull, evidence[2] = direction;
    }
    const idx code = candidates[best], at = code * m->width;
    double distance = sum_of_squares(q.point, (const real *)m->means + at, m->width);
    evidence[1] = log(distance + m->least_distance) / 2 - m->size_offsets[3 * code + 1];
    double white_distance = sum_of_squares(q.white, (const real *)m->white_means + at, m->width);
    white_distance = sqrt(white_distance + m->softening);
    if (summary && m->reads_logits) {
        evidence[3] = -summary[1] / white_distance;
        evidence[4] = -summary[2] / white_distance;
    } else {
        double second = count > 1 ? INFINITY : costs[best];
        for (idx t = 0; t < count; t++)
            second = t != best && costs[t] < second ? costs[t] : second;
        evidence[3] = (costs[best] - second) / white_distance;
    }
    if (m->examples.rows) {
        double hull = squared_hull_distance(&m->examples, 0, m->width, q.white, q.key, s);
        evidence[m->kinds - 1] = log((q.squared_length + m->height) / hull) / 2 +
                                 m->stray_share * (evidence[0] + evidence[1] + evidence[2]);
    }
    return code;
}

static enum outcome recognize(const struct recognizer *m, const struct query_block *in,
                              const struct findings *out) {
    struct hull_space space;
    real *white = reserve((whole_vectors(m->width) + m->classes) * sizeof(real));
    bool ready = open_hull_space(&space, m->most_searched, m->width) && white;
    enum outcome outcome = ready ? DONE : NO_MEMORY;
    for (idx i = 0; i < in->n && outcome == DONE; i++) {
        const real *point = (const real *)in->points + i * m->width, gain = m->gain;
        const real *correction = (const real *)in->corrections + i * m->width;
        for (idx j = 0; j < m->width; j++)
            white[j] = gain * point[j] + correction[j];
        struct query q = {point, white, (const real *)in->projections + i * m->projected,
                          dot(white, white, m->width)};
        out->best[i] = weigh_row(m, in, i, q, &space, white + whole_vectors(m->width), out);
        out->scores[i] = fuse(m->fusion, m->kinds, out->evidence + i * m->kinds);
        if (!isfinite(out->scores[i]))
            outcome = OUT_OF_RANGE;
    }
    close_hull_space(&space);
    release(white);
    return outcome;
}
