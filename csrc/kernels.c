/* Compiled once for each TARGET (with its VECTOR_BYTES) and each REAL_BITS; see setup.py.
 * All but the table is static, so one target's code can never serve another. */
#include "kernels.h"

#if VECTOR_BYTES == 16 || defined(__x86_64__)

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define USE_FEATURES(list)                                                                         \
    PRAGMA(clang attribute push(__attribute__((target(list))), apply_to = function))
#else
#define USE_FEATURES(list) PRAGMA(GCC target(list))
#endif

#if VECTOR_BYTES == 64
USE_FEATURES("avx512f,avx512dq,avx512bw,avx512vl,fma,bmi,bmi2,popcnt")
#elif VECTOR_BYTES == 32
USE_FEATURES("avx2,fma,bmi,bmi2,popcnt")
#endif

#define JOIN_TABLE(target, bits) kernels_##target##_##bits
#define TABLE(target, bits) JOIN_TABLE(target, bits)
#define F32 TABLE(TARGET, 32)
#define F64 TABLE(TARGET, 64)
extern const struct kernels F32, F64;

#include "class_means.h"
#include "distance.h"
#include "openmax.h"
#include "recognizer.h"
#include "tails.h"
#include "weibull_eval.h"
#if REAL_BITS == 64
#include "weibull_fit.h"
#else
#include "half.h"
#include "neighbors.h"
#include "shortlists.h"
#endif

#if VECTOR_BYTES > 16 && defined(__clang__)
#pragma clang attribute pop
#endif

const struct kernels TABLE(TARGET, REAL_BITS) = {
    .keep_extremes = keep_extremes,
    .keep_extremes_and_count = keep_extremes_and_count,
    .keep_group_extremes = keep_group_extremes,
    .fit_rows = fit_rows,
    .evaluate = evaluate,
    .rows_in_range = rows_in_range,
    .best_classes = best_classes,
    .top_columns = top_columns,
    .row_maxima = row_maxima,
    .logsumexp = logsumexp,
    .generalised_entropies = generalised_entropies,
    .squared_distances = squared_distances,
    .levels = levels,
    .add_class_sums = add_class_sums,
    .own_distances = own_distances,
    .fit_class = fit_class,
    .openmax = openmax,
    .unit_rows = unit_rows,
    .product_operand = product_operand,
    .squared_distance = squared_distance,
    .to_points = to_points,
    .to_summaries = to_summaries,
    .recognize = recognize,
#if REAL_BITS == 64
    .solve_tails = solve_tails,
    .distances_to_means = distances_to_means,
#else
    .widen_halves = widen_halves,
    .nearest = nearest,
    .class_hazards = class_hazards,
    .offer_pairs = offer_pairs,
    .nearest_shortlisted = nearest_shortlisted,
    .within = within,
#endif
};

#endif
