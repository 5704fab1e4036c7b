/* One value against one fit. A lone value waits on latency, where libm beats the
 * vector code of weibull_eval.h. */
#pragma once
#include "kernels.h"
#include <math.h>

static inline double score_value(enum weibull_function function, const struct fit *f, double x) {
    double shifted = f->sign * x - f->small_score, per_scale = 1 / f->scale;
    double q = (shifted + f->translate) * per_scale;
    if (q <= 0)
        return function == SF;
    /* Near 1, add back what rounding q lost. This is faster than log1p. */
    double log_q = log(q);
    if (q > 0.5 && q < 2)
        log_q += ((shifted - f->excess) * per_scale - (q - 1)) / q;
    double z = f->shape * log_q, hazard = exp(z);
    switch (function) {
    case CDF:
        return hazard > 0.03 ? 1 - exp(-hazard) : -expm1(-hazard);
    case SF:
        return exp(-hazard);
    case LOGSF:
        return 0 - hazard;
    default:
        return isinf(z) ? 0 : exp(z - log_q - hazard) * f->shape * per_scale;
    }
}
