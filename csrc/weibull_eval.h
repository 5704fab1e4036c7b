/* W-scores and their relatives for arrays. All follow from the log hazard
 * z = shape * log(t / scale). */
#pragma once
#include "vmath.h"
#include "weibull_scalar.h"

/* The two halves of log, then exp and expm1, run as separate passes over this many values:
 * short loops overlap in the CPU where one long loop would wait. */
enum { PASS = 256 };

/* A fit, folded for scoring. ORIGIN is the value of sign * x at which t = 0, and CENTRE
 * the one at which t = scale. Each is held as a sum of two parts, so that a difference
 * from it is exact to this width's precision whatever the translate. */
enum term { SIGN, ORIGIN, ORIGIN_REST, CENTRE, CENTRE_REST, PER_SCALE, SHAPE, TERMS };

INLINE void split_sum(double a, double b, real *head, real *rest) {
    *head = a + b;
    *rest = (a + b - *head) + rounding_of_sum(a, b);
}

/* Writes term i to terms[i * stride]. */
INLINE void fold(const struct fit *f, real *terms, idx stride) {
    terms[SIGN * stride] = f->sign;
    split_sum(f->small_score, -f->translate, terms + ORIGIN * stride, terms + ORIGIN_REST * stride);
    split_sum(f->small_score, f->excess, terms + CENTRE * stride, terms + CENTRE_REST * stride);
    terms[PER_SCALE * stride] = 1 / f->scale;
    terms[SHAPE * stride] = f->shape;
}

/* A failed fit is in range: it scores NaN at any width. */
INLINE bool in_float32_range(const struct fit *f) {
    return !(f->shape < 0.2 || f->shape > 1e18 || f->scale < 1e-12 || f->scale > 1e18 ||
             fabs(f->small_score) + f->translate > 1e18);
}

/* Value i meets the terms at offset i * step, where step is 0 or 1. */
#define TERM(name) (step ? load(terms + name * stride + i) : splat(terms[name * stride]))

INLINE void invert_pass(const real *terms, idx stride, idx step, const real *p, idx n, real *out) {
    ALIGNED real z[PASS];
    /* The factor lifts subnormal hazards into the range of the logarithm. */
    const real lift = 0x1p60, log_lift = 60 * 0.693147180559945309417;
    for (idx i = 0; i < n; i += LANES)
        store(z + i, -vlog1p(-load_first(p + i, n - i, 0)));
    for (idx i = 0; i < n; i += LANES) {
        vec given = load_first(p + i, n - i, 0);
        mask tiny = given < (real)1e-30;
        vec log_hazard = vlog(choose(tiny, given * lift, load(z + i)));
        log_hazard -= choose(tiny, splat(log_lift), splat(0));
        log_hazard = choose(given < 1, log_hazard, given * INFINITY);
        store(z + i, choose(given == 0, splat(-INFINITY), log_hazard) / TERM(SHAPE));
    }
    for (idx i = 0; i < n; i += LANES) {
        vec power,
            rest = exp_parts(vmin(splat(EXP_LIMIT), vmax(splat(-EXP_LIMIT), load(z + i))), &power);
        /* Measured from whichever of t = scale and t = 0 keeps more digits. */
        mask near = power == 0;
        vec offset = choose(near, rest, scale_by_power_of_two(rest + 1, power)) / TERM(PER_SCALE);
        vec x = choose(near, TERM(CENTRE), TERM(ORIGIN)) +
                (choose(near, TERM(CENTRE_REST), TERM(ORIGIN_REST)) + offset);
        store_first(out + i, n - i, x * TERM(SIGN));
    }
}

/* Scores up to PASS values. */
INLINE void score_pass(enum weibull_function function, const real *terms, idx stride, idx step,
                       const real *x, idx n, real *out) {
    if (function == INV) {
        invert_pass(terms, stride, step, x, n, out);
        return;
    }
    const vec infinity = splat(INFINITY);
    ALIGNED real ratios[PASS], powers[PASS], log_q[PASS], z[PASS];
    for (idx i = 0; i < n; i += LANES) {
        vec v = load_first(x + i, n - i, 0) * TERM(SIGN), power;
        vec q = (v - TERM(ORIGIN) - TERM(ORIGIN_REST)) * TERM(PER_SCALE);
        vec s = log_parts(q, (v - TERM(CENTRE) - TERM(CENTRE_REST)) * TERM(PER_SCALE), &power);
        store(ratios + i, s);
        /* s is finite for any q, so the power alone carries a limit or a NaN through. */
        store(powers + i, choose(q <= 0, -infinity, choose(q < infinity, power, q)));
    }
    for (idx i = 0; i < n; i += LANES) {
        vec logarithm = log_from_parts(load(powers + i), load(ratios + i));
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
}

#undef TERM

static void score_with_one_fit(enum weibull_function function, const struct fit *fit, const real *x,
                               idx n, real *out) {
    real terms[TERMS];
    fold(fit, terms, 1);
    for (idx i = 0; i < n; i += PASS)
        score_pass(function, terms, 1, 0, x + i, lesser(PASS, n - i), out + i);
}

/* Value i meets the terms at offset i % period. They run on for a PASS past the period. */
static void score_with_table(enum weibull_function function, const real *terms, idx stride,
                             idx period, const real *x, idx n, real *out) {
    for (idx i = 0; i < n; i += PASS)
        score_pass(function, terms + i % period, stride, 1, x + i, lesser(PASS, n - i), out + i);
}

/* A vector of each term, for the first n fits of `which`. Spare lanes repeat the last. */
INLINE void gather_terms(const struct fit *fits, const real *folded, const idx *which, idx n,
                         real *terms, idx stride) {
    idx own[LANES];
    for (idx lane = 0; lane < LANES; lane++)
        own[lane] = which[lesser(lane, n - 1)];
    if (!folded) {
        for (idx lane = 0; lane < LANES; lane++)
            fold(fits + own[lane], terms + lane, stride);
        return;
    }
    for (int term = 0; term < TERMS; term++) {
        vec v = {0};
        for (idx lane = 0; lane < LANES; lane++)
            v[lane] = folded[own[lane] * TERMS + term];
        store(terms + term * stride, v);
    }
}

/* Value i meets fits[which[i]]. */
static void score_by_index(enum weibull_function function, const struct fit *fits, idx n_fits,
                           const idx *which, const real *x, idx n, real *out) {
    /* Fits that are met several times are folded once, if there is room. */
    real *folded = n >= 4 * n_fits ? malloc(n_fits * TERMS * sizeof(real)) : NULL;
    for (idx j = 0; folded && j < n_fits; j++)
        fold(fits + j, folded + j * TERMS, 1);
    enum { STRIDE = PASS + LANES }; /* not a power of two, whose rows would share cache sets */
    ALIGNED real terms[TERMS * STRIDE];
    for (idx first = 0; first < n; first += PASS) {
        idx count = lesser(PASS, n - first);
        for (idx j = 0; j < count; j += LANES)
            gather_terms(fits, folded, which + first + j, count - j, terms + j, STRIDE);
        score_with_table(function, terms, STRIDE, PASS, x + first, count, out + first);
    }
    free(folded);
}

/* A short period is scored as one flat run, and a long one in strips of columns. */
static enum outcome score_periodic(enum weibull_function function, const struct fit *fits,
                                   idx n_fits, idx repeat, const real *x, idx n, real *out) {
    enum { STRIP = 2048 };
    idx period = n_fits * repeat;
    bool flat = period <= STRIP;
    idx stride = whole_vectors(flat ? lesser(period + PASS, n) : STRIP) + LANES;
    real *terms = reserve(TERMS * stride * sizeof(real));
    if (!terms)
        return NO_MEMORY;
    for (idx first = 0; first < period; first += STRIP) {
        idx width = lesser(STRIP, period - first);
        for (idx j = 0; j < width; j++)
            fold(fits + (repeat == 1 ? first + j : (first + j) / repeat), terms + j, stride);
        for (int term = 0; term < TERMS; term++)
            for (idx j = width; j < (flat ? stride : width + LANES); j++)
                terms[term * stride + j] = terms[term * stride + j - width];
        if (flat)
            score_with_table(function, terms, stride, period, x, n, out);
        else
            for (idx i = first; i < n; i += period)
                score_with_table(function, terms, stride, width, x + i, width, out + i);
    }
    release(terms);
    return DONE;
}

/* Value i meets fits[which[i]] or, without `which`, fits[i / repeat % n_fits]; n is then a
 * multiple of that period. `out` may be `x`, and is untouched unless all goes well. */
static enum outcome evaluate(enum weibull_function function, const struct fit *fits, idx n_fits,
                             idx repeat, const idx *which, const void *values, idx n,
                             void *result) {
    enum { LONG_RUN = 64 };
    const real *x = values;
    real *out = result;
    mask outside = {0};
    for (idx i = 0; function == INV && i < n; i += LANES)
        outside |= (load_first(x + i, n - i, 0) < 0) | (load_first(x + i, n - i, 0) > 1);
    if (any(outside))
        return NOT_A_PROBABILITY;
    for (idx j = 0; REAL_BITS == 32 && j < (which && n < n_fits ? n : n_fits); j++)
        if (!in_float32_range(fits + (which && n < n_fits ? which[j] : j)))
            return OUT_OF_RANGE;

    if (which)
        score_by_index(function, fits, n_fits, which, x, n, out);
    else if (n_fits == 1)
        score_with_one_fit(function, fits, x, n, out);
    else if (repeat >= LONG_RUN)
        for (idx i = 0; i < n; i += repeat)
            score_with_one_fit(function, fits + i / repeat % n_fits, x + i, repeat, out + i);
    else
        return score_periodic(function, fits, n_fits, repeat, x, n, out);
    return DONE;
}
