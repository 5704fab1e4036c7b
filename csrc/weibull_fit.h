/* Maximum likelihood for the shifted Weibull, in float64.
 *
 * Let u = log1p((x - small_score) / translate) and y = u / max(u) - 1, which lies in
 * [-1, 0]. With k = shape * max(u), and E the mean under the weights exp(k y), the
 * profile equation is
 *
 *     h(k) = k (E[y] - mean(y)) - 1 = 0.
 *
 * h rises, nothing in it can overflow, and k is of order 1 however large the shape is.
 *
 * The data is a run of vectors. Either each lane is a fit of its own, or one fit is
 * `spread` over all lanes and totals are taken across them. NaN marks unused places. */
#pragma once
#include "vmath.h"

INLINE vec total(vec v, bool spread) { return spread ? splat(sum_of(v)) : v; }
INLINE vec highest(vec v, bool spread) { return spread ? splat(max_of(v)) : v; }

/* The sum of the weights, and the mean and central moments of y under them. */
struct moments {
    vec weight, mean, second, third;
};

/* Unused places hold y = 0, so each adds 1 to the weight and nothing else. */
INLINE struct moments weighted_moments(const double *y, idx length, vec k, vec unused,
                                       bool spread) {
    vec s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0};
    for (idx i = 0; i < length; i += LANES) {
        vec v = load(y + i), w = vexp_nonpositive(k * v), square = v * v;
        s0 += w;
        s1 += w * v;
        s2 += w * square;
        s3 += w * (square * v);
    }
    vec weight = total(s0, spread) - unused, share = 1 / weight, mean = total(s1, spread) * share;
    vec second = total(s2, spread) * share - mean * mean;
    vec third = total(s3, spread) * share - mean * (3 * second + mean * mean);
    return (struct moments){weight, mean, second, third};
}

struct solution {
    vec k, log_mean_weight, mean, variance;
};

/* Halley steps inside a bracket. A lane that has converged stands still, so it never
 * depends on how long its neighbours take. */
INLINE struct solution solve_profile(const double *y, idx length, vec n, vec mean, vec variance,
                                     mask live, bool spread) {
    const double gumbel_spread = 1.2825498301618641; /* pi / sqrt(6) */
    const double close_enough = 2e-6;                /* the last step cubes this error */
    vec unused = (double)(spread ? length : length / LANES) - n;
    vec low = -1 / mean, high = splat(INFINITY), step = {0};
    vec k = choose(live, vmax(gumbel_spread / vsqrt(variance), low), splat(1));
    struct moments m;
    for (int round = 0; round < 100; round++) {
        m = weighted_moments(y, length, k, unused, spread);
        vec gap = m.mean - mean, h = k * gap - 1;
        vec slope = gap + k * m.second, bend = 2 * m.second + k * m.third;
        step = h * slope / (0.5 * h * bend - slope * slope);
        live &= vabs(h) > close_enough * k * slope;
        if (!any(live))
            break;
        /* The gap rises with k, so the root lies between k and 1 / gap. */
        vec other = 1 / gap, next = k + step;
        low = vmax(vmin(k, other), low);
        high = vmin(vmax(k, other), high);
        mask inside = (next >= low) & (next <= high);
        if (any(live & ~inside))
            next = choose(inside, next, vsqrt(low * high));
        k = choose(live, next, k);
    }
    /* The moments follow the last step by their Taylor series. */
    return (struct solution){k + step, vlog(m.weight / n) + step * (m.mean + 0.5 * step * m.second),
                             m.mean + step * m.second, m.second + step * m.third};
}

INLINE void fit_vectors(double *data, idx length, bool spread, struct fit *fits, idx n_fits) {
    vec n = splat(1), translate = splat(1), top = splat(-INFINITY), bottom = splat(INFINITY);
    for (idx j = 0; j < (spread ? LANES : n_fits); j++) {
        n[j] = fits[spread ? 0 : j].tailsize;
        translate[j] = fits[spread ? 0 : j].translate;
    }
    for (idx i = 0; i < length; i += LANES) {
        top = vmax(load(data + i), top);
        bottom = vmin(load(data + i), bottom);
    }
    bottom = -highest(-bottom, spread);
    vec range = highest(top, spread) - bottom;
    /* One call has one rule. The mean excess over n is the usual gap between neighbours at the
     * tail's least value, so t = 0 falls about where the next value under the tail lies. */
    if (translate[0] == 0) {
        vec excess_sum = {0};
        for (idx i = 0; i < length; i += LANES)
            excess_sum += vmax(load(data + i) - bottom, splat(0));
        translate = total(excess_sum, spread) / (n * n);
    }
    vec per_translate = 1 / translate, reach = range * per_translate;
    mask sound =
        (reach > 1e-290) & (reach < 1e290) & (range + translate < 1e300) & (translate > 1e-300);

    vec u_max = vlog1p(reach), per_u_max = 1 / u_max, sum = {0}, squares = {0};
    for (idx i = 0; i < length; i += LANES) {
        vec x = load(data + i), y = (vlog1p((x - bottom) * per_translate) - u_max) * per_u_max;
        y = choose(sound & (x == x), y, splat(0));
        store(data + i, y);
        sum += y;
        squares += y * y;
    }
    vec mean = total(sum, spread) / n, variance = total(squares, spread) / n - mean * mean;
    struct solution s = solve_profile(data, length, n, mean, variance, sound, spread);

    vec shape = s.k * per_u_max, log_ratio = u_max + s.log_mean_weight / shape;
    vec scale = translate * vexp(log_ratio), excess = scale * one_minus_exp(-log_ratio);
    /* The inverse of the observed information, from the weighted mean and variance of
     * z = shape * log(t / scale). */
    vec z_mean = s.k * s.mean - s.log_mean_weight, curvature = 1 + s.k * s.k * s.variance;
    vec shape_variance = 1 / (n * curvature), shape_error = vsqrt(shape_variance);
    vec scale_error = vsqrt((curvature + z_mean * z_mean) * shape_variance) / shape;

    for (idx j = 0; j < n_fits; j++) {
        struct fit *f = fits + j;
        if (f->status == FITTED && !sound[j])
            f->status = range[j] == 0 ? CONSTANT : EXTREME_SPREAD;
        if (f->status != FITTED) {
            f->shape = f->scale = f->excess = f->log_scale_error = f->log_shape_error = NAN;
            f->small_score = NAN;
            f->translate = f->translate ? f->translate : NAN;
            continue;
        }
        f->shape = shape[j];
        f->scale = scale[j];
        f->excess = excess[j];
        f->small_score = bottom[j];
        f->translate = translate[j];
        f->log_scale_error = scale_error[j];
        f->log_shape_error = shape_error[j];
    }
}

/* Completes up to LANES fits whose status, tailsize, sign and translate are set. Tail j
 * starts at tails[j * stride]. Several tails need a scratch of LANES * stride values. */
static void solve_tails(double *tails, idx n_tails, idx stride, double *scratch, struct fit *fits) {
    idx sizes[LANES] = {0}, longest = 0;
    for (idx j = 0; j < n_tails; j++) {
        sizes[j] = fits[j].status == FITTED ? (idx)fits[j].tailsize : 0;
        longest = greater(longest, sizes[j]);
    }
    if (n_tails == 1) {
        if (longest % LANES) {
            double *last = tails + whole_vectors(longest) - LANES;
            store(last, choose(first_lanes(longest % LANES), load(last), splat(NAN)));
        }
        fit_vectors(tails, whole_vectors(longest), true, fits, 1);
        return;
    }
    for (idx j = 0; j < LANES; j++) {
        for (idx i = 0; i < sizes[j]; i++)
            scratch[i * LANES + j] = tails[j * stride + i];
        for (idx i = sizes[j]; i < longest; i++)
            scratch[i * LANES + j] = NAN;
    }
    fit_vectors(scratch, longest * LANES, false, fits, n_tails);
}
