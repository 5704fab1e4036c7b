/* One value against one fit. A lone value waits on latency, where libm beats the
 * vector code of weibull_eval.h. */
#pragma once
#include "kernels.h"
#include <math.h>

/* What the rounded a + b lacks of the exact one. */
static inline double rounding_of_sum(double a, double b) {
    double sum = a + b, from_b = sum - a;
    return (a - (sum - from_b)) + (b - from_b);
}

/* log(q), where the caller's q - 1 has digits that q has lost. It is faster than log1p. */
static inline double log_with_offset(double q, double q_minus_one) {
    if (fabs(q_minus_one) < 0x1p-18) /* here the rounding of q would outweigh it */
        return q_minus_one * (1 - q_minus_one * (0.5 - q_minus_one * (1.0 / 3)));
    return log(q) + (q > 0.5 && q < 2 ? (q_minus_one - (q - 1)) / q : 0);
}

static inline double invert_value(const struct fit *f, double p) {
    double log_q = log(-log1p(-p)) / f->shape;
    double beyond_small =
        log_q < -1 ? f->scale * exp(log_q) - f->translate : f->scale * expm1(log_q) + f->excess;
    return f->sign * (beyond_small + f->small_score);
}

/* Taylor series of the W-score 1 - exp(-exp(z)) around every 32nd of z from -8 to 4. One
 * lookup is quicker than two calls of exp, and as exact. */
enum { NODES_PER_UNIT = 32, LEAST_NODE = -8, SERIES_TERMS = 8 };
static double w_series[(4 - LEAST_NODE) * NODES_PER_UNIT][SERIES_TERMS];

/* Each module that scores lone values calls this at import. */
static inline void tabulate_w_scores(void) {
    for (size_t node = 0; node < sizeof w_series / sizeof *w_series; node++) {
        /* The hazard h is its own derivative, so the survival s has s' = -h s. */
        double h[SERIES_TERMS] = {exp(LEAST_NODE + (double)node / NODES_PER_UNIT)};
        double s[SERIES_TERMS] = {exp(-h[0])};
        w_series[node][0] = -expm1(-h[0]);
        for (int k = 1; k < SERIES_TERMS; k++) {
            h[k] = h[k - 1] / k;
            for (int j = 0; j < k; j++)
                s[k] -= h[j] * s[k - 1 - j] / k;
            w_series[node][k] = -s[k];
        }
    }
}

static inline double tabulated_w_score(double z) {
    const double rounder = 0x1.8p52 / NODES_PER_UNIT; /* leaves the node in the low bits */
    union {
        double value;
        int64_t bits;
    } nearest = {z + rounder};
    const double *c = w_series[(int32_t)nearest.bits - LEAST_NODE * NODES_PER_UNIT];
    double d = z - (nearest.value - rounder), d2 = d * d;
    return c[0] + ((c[1] * d + d2 * (c[2] + c[3] * d)) +
                   d2 * d2 * ((c[4] + c[5] * d) + d2 * (c[6] + c[7] * d)));
}

static inline double score_value(enum weibull_function function, const struct fit *f, double x) {
    double shifted = f->sign * x - f->small_score, per_scale = 1 / f->scale;
    double t = shifted + f->translate;
    if (fabs(t) < 0x1p-10 * f->translate) /* little is left of it but the rounding of `shifted` */
        t += rounding_of_sum(f->sign * x, -f->small_score);
    double q = t * per_scale;
    if (q <= 0)
        return function == SF;
    double log_q = log_with_offset(q, (shifted - f->excess) * per_scale), z = f->shape * log_q;
    if (function == CDF && z > LEAST_NODE)
        return z > 3.7 ? 1 : tabulated_w_score(z); /* 1 - exp(-40) is 1 */
    double hazard = exp(z);
    switch (function) {
    case CDF:
        return -expm1(-hazard);
    case SF:
        return exp(-hazard);
    case LOGSF:
        return 0 - hazard;
    default:
        return isinf(z) ? 0 : exp(z - log_q - hazard) * f->shape * per_scale;
    }
}
