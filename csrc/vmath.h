/* exp and log on vectors, to a few units in the last place. */
#pragma once
#include "simd.h"

#define LN2 ((real)0.693147180559945309417)
/* ln 2 in two parts; the first is short enough to multiply exactly by any exponent. */
#define LN2_HEAD BY_WIDTH(0x1.62e4p-1f, 0x1.62e42feep-1)
#define LN2_REST BY_WIDTH(0x1.7f7d1cp-20f, 0x1.a39ef35793c76p-33)
/* Beyond this, exp is infinite or zero. */
#define EXP_LIMIT BY_WIDTH(105.f, 746.)

/* The sum of c[i] * x ** i for an even number of terms, as two chains that overlap. */
INLINE vec polynomial(vec x, const real *c, int terms) {
    vec square = x * x, even = splat(c[terms - 2]), odd = splat(c[terms - 1]);
    for (int i = terms - 4; i >= 0; i -= 2) {
        even = even * square + c[i];
        odd = odd * square + c[i + 1];
    }
    return odd * x + even;
}

/* Finds n and p with exp(x) = 2 ** n * (1 + p). */
INLINE vec exp_parts(vec x, vec *n) {
    static const real taylor[] = {1. / 2,       1. / 6,        1. / 24,        1. / 120,
                                  1. / 720,     1. / 5040,     1. / 40320,     1. / 362880,
                                  1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    *n = x * (1 / LN2) + ROUNDER - ROUNDER;
    vec r = x - *n * LN2_HEAD - *n * LN2_REST;
    return r * r * polynomial(r, taylor, BY_WIDTH(6, 12)) + r;
}

INLINE vec vexp_nonpositive(vec x) {
    vec n, p = exp_parts(vmax(splat(-EXP_LIMIT), x), &n);
    return scale_by_power_of_two(p + 1, n);
}

INLINE vec vexp(vec x) { return vexp_nonpositive(vmin(splat(EXP_LIMIT), x)); }

/* 1 - exp(x) for x <= 0, exact near 0. */
INLINE vec one_minus_exp(vec x) {
    vec n, p = exp_parts(vmax(splat(-40), x), &n);
    vec power = (vec)((words)(n + (ROUNDER + EXPONENT_BIAS)) << MANTISSA_BITS);
    return (1 - power) - power * p;
}

/* Finds n and s with log(q) = n log(2) + 2 atanh(s), for a positive, finite, normal q. Near 1,
 * where q has lost digits, s comes from the caller's own q - 1. */
INLINE vec log_parts(vec q, vec q_minus_one, vec *n) {
    const words one = (words)splat(1), root_half = (words)splat((real)0.70710678118654752);
    words field = ((words)q + (one - root_half)) >> MANTISSA_BITS;
    *n = (vec)(field | (words)splat(ROUNDER)) - (ROUNDER + EXPONENT_BIAS);
    vec mantissa = (vec)((words)q + one - (field << MANTISSA_BITS));
    vec r = choose(*n == 0, q_minus_one, mantissa - 1);
    return r / (r + 2);
}

INLINE vec log_from_parts(vec n, vec s) {
    static const real atanh_series[] = {2.,      2. / 3,  2. / 5,  2. / 7,  2. / 9,
                                        2. / 11, 2. / 13, 2. / 15, 2. / 17, 2. / 19};
    return s * polynomial(s * s, atanh_series, BY_WIDTH(4, 10)) + n * LN2;
}

INLINE vec log_near_one(vec q, vec q_minus_one) {
    vec n, s = log_parts(q, q_minus_one, &n);
    return log_from_parts(n, s);
}

INLINE vec vlog(vec q) { return log_near_one(q, q - 1); }
INLINE vec vlog1p(vec x) { return log_near_one(x + 1, x); }
