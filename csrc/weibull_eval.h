/* W-scores and their relatives for arrays. All follow from the log hazard
 * z = shape * log(t / scale). */
#pragma once
#include "vmath.h"

/* Log, exp and expm1 run as separate passes over this many values: short loops overlap
 * in the CPU where one long loop would wait. */
enum { PASS = 256 };

/* A fit, folded for scoring. ORIGIN is the value of sign * x at which t = 0, and CENTRE
 * the one at which t = scale. Each is held as a sum of two parts, so that a difference
 * from it is exact to this width's precision whatever the translate. */
enum term { SIGN, ORIGIN, ORIGIN_REST, CENTRE, CENTRE_REST, PER_SCALE, SHAPE, TERMS };

INLINE void split_sum(double a, double b, real *head, real *rest) {
    double sum = a + b, from_b = sum - a;
    *head = sum;
    *rest = (sum - *head) + ((a - (sum - from_b)) + (b - from_b));
}

/* Writes term i to terms[i * stride]. Returns whether this width has the range for them. */
INLINE bool fold(const struct fit *f, real *terms, idx stride) {
    terms[SIGN * stride] = f->sign;
    split_sum(f->small_score, -f->translate, terms + ORIGIN * stride, terms + ORIGIN_REST * stride);
    split_sum(f->small_score, f->excess, terms + CENTRE * stride, terms + CENTRE_REST * stride);
    terms[PER_SCALE * stride] = 1 / f->scale;
    terms[SHAPE * stride] = f->shape;
    return REAL_BITS == 64 || !(f->shape < 0.2 || f->shape > 1e18 || f->scale < 1e-12 ||
                                f->scale > 1e18 || fabs(f->small_score) + f->translate > 1e18);
}

/* Scores up to PASS values. Value i meets the terms at offset i * step, and step is 0 or 1. */
INLINE void score_pass(enum weibull_function function, const real *terms, idx stride, idx step,
                       const real *x, idx n, real *out) {
#define TERM(name) (step ? load(terms + name * stride + i) : splat(terms[name * stride]))
    const vec infinity = splat(INFINITY);
    real z[PASS], log_q[PASS];
    for (idx i = 0; i < n; i += LANES) {
        vec v = load_first(x + i, n - i, 0) * TERM(SIGN);
        vec q = (v - TERM(ORIGIN) - TERM(ORIGIN_REST)) * TERM(PER_SCALE);
        vec logarithm = log_near_one(q, (v - TERM(CENTRE) - TERM(CENTRE_REST)) * TERM(PER_SCALE));
        logarithm = choose(q <= 0, -infinity, choose(q < infinity, logarithm, q));
        store(z + i, logarithm * TERM(SHAPE));
        if (function == PDF)
            store(log_q + i, logarithm);
    }
    if (function == PDF) {
        for (idx i = 0; i < n; i += LANES) {
            vec v = load(z + i), density = vexp(v - load(log_q + i) - vexp(v));
            density = density * TERM(SHAPE) * TERM(PER_SCALE);
            store_first(out + i, n - i, choose(vabs(v) == infinity, splat(0), density));
        }
        return;
    }
    for (idx i = 0; i < n; i += LANES)
        store(z + i, 0 - vexp(load(z + i)));
    if (function == CDF)
        for (idx i = 0; i < n; i += LANES)
            store_first(out + i, n - i, one_minus_exp(load(z + i)));
    else if (function == SF)
        for (idx i = 0; i < n; i += LANES)
            store_first(out + i, n - i, vexp_nonpositive(load(z + i)));
    else
        for (idx i = 0; i < n; i += LANES)
            store_first(out + i, n - i, load(z + i));
#undef TERM
}

static bool score_with_one_fit(enum weibull_function function, const struct fit *fit, const real *x,
                               idx n, real *out) {
    real terms[TERMS];
    if (!fold(fit, terms, 1))
        return false;
    for (idx i = 0; i < n; i += PASS)
        score_pass(function, terms, 1, 0, x + i, lesser(PASS, n - i), out + i);
    return true;
}

/* Value i meets the terms at offset i % period. They run on for a PASS past the period. */
static void score_with_table(enum weibull_function function, const real *terms, idx stride,
                             idx period, const real *x, idx n, real *out) {
    for (idx i = 0; i < n; i += PASS)
        score_pass(function, terms + i % period, stride, 1, x + i, lesser(PASS, n - i), out + i);
}

/* Value i is scored against fits[i / repeat % n_fits], and n is a multiple of that period.
 * `out` may be `x`. On OUT_OF_RANGE it is untouched. */
static enum outcome evaluate(enum weibull_function function, const struct fit *fits, idx n_fits,
                             idx repeat, const void *values, idx n, void *result) {
    enum { STRIP = 2048, LONG_RUN = 64 };
    const real *x = values;
    real *out = result;
    if (n_fits == 1)
        return score_with_one_fit(function, fits, x, n, out) ? DONE : OUT_OF_RANGE;
    for (idx j = 0; j < n_fits && REAL_BITS == 32; j++)
        if (!fold(fits + j, (real[TERMS]){0}, 1))
            return OUT_OF_RANGE;
    if (repeat >= LONG_RUN) {
        for (idx i = 0; i < n; i += repeat)
            score_with_one_fit(function, fits + i / repeat % n_fits, x + i, repeat, out + i);
        return DONE;
    }

    /* A short period is scored as one flat run, and a long one in strips of columns. */
    idx period = n_fits * repeat;
    bool flat = period <= STRIP;
    idx stride = whole_vectors(flat ? lesser(period + PASS, n) : STRIP) + LANES;
    real *terms = calloc(TERMS * stride, sizeof(real));
    if (!terms)
        return NO_MEMORY;
    for (idx first = 0; first < period; first += STRIP) {
        idx width = lesser(STRIP, period - first);
        for (idx j = 0; j < width; j++)
            fold(fits + (repeat == 1 ? first + j : (first + j) / repeat), terms + j, stride);
        if (flat) {
            for (int term = 0; term < TERMS; term++)
                for (idx j = period; j < stride; j++)
                    terms[term * stride + j] = terms[term * stride + j - period];
            score_with_table(function, terms, stride, period, x, n, out);
        } else {
            for (idx i = first; i < n; i += period)
                score_with_table(function, terms, stride, width, x + i, width, out + i);
        }
    }
    free(terms);
    return DONE;
}

#if REAL_BITS == 64
/* Replaces each x[i] by its logsf under fits[which[i]]. */
static void logsf_indexed(const struct fit *fits, const idx *which, double *x, idx n) {
    real terms[TERMS * PASS];
    for (idx first = 0; first < n; first += PASS) {
        idx count = lesser(PASS, n - first);
        for (idx j = 0; j < whole_vectors(count); j++)
            fold(fits + which[first + lesser(j, count - 1)], terms + j, PASS);
        score_with_table(LOGSF, terms, PASS, PASS, x + first, count, x + first);
    }
}
#endif
