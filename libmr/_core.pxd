cimport numpy as cnp
from libc.stdint cimport int32_t, uint8_t, uint16_t


cdef extern from "kernels.h" nogil:
    ctypedef ptrdiff_t idx
    ctypedef bint flag "bool"

    cdef enum outcome:
        DONE, NO_MEMORY, OUT_OF_RANGE, NOT_A_PROBABILITY

    const double FITTED

    cdef enum weibull_function:
        CDF, SF, LOGSF, PDF, INV

    struct fit:
        double shape, scale, excess, small_score, translate, sign, tailsize
        double log_scale_error, log_shape_error, status, sample_size

    struct tail_rule:
        idx tailsize, drop
        double sign, translate

    struct class_means:
        idx classes, width
        const void *vectors
        const double *norms
        double euclidean_weight, cosine_weight

    struct openmax_model:
        class_means means
        const fit *fits
        const double *rank_weights
        idx alpha
        flag revise_probabilities, levelled
        double offset

    struct assessments:
        idx *best
        double *scores
        flag *unknown_wins
        void *proba
        double *top_hazards

    struct pairs:
        idx n_queries, n_rows, width
        const void *queries
        const void *rows
        flag wide
        const float *closeness
        const float *operand
        double slack

    struct shortlists:
        idx capacity
        const float *floors
        int32_t *counts
        float *closeness
        int32_t *rows

    struct margins:
        idx classes
        const idx *starts
        const double *exact
        const float *rough
        flag squared

    struct row_groups:
        const uint16_t *rows
        const void *keys
        const idx *starts
        const idx *sizes
        double ridge

    struct fusion:
        pass

    struct recognizer:
        idx classes, width, projected, kinds, candidates, most_searched
        flag reads_logits
        row_groups known, examples
        const void *means
        const void *white_means
        const double *mean_lengths
        const double *size_offsets
        const double *size_costs
        const fusion *fusion
        double gain, spread, height, softening, least_distance, direction_weight, stray_share

    struct query_block:
        idx n
        const void *points
        const void *projections
        const void *corrections
        const void *summaries

    struct findings:
        idx *best
        double *scores
        double *evidence
        idx *candidates
        double *costs

    struct kernels:
        outcome (*keep_extremes_and_count)(
            const void *, idx, idx, idx, double, void *, idx *) nogil
        outcome (*keep_group_extremes)(
            const void *, const idx *, idx, idx, const idx *, double, void *, idx *, idx *) nogil
        outcome (*fit_rows)(
            const void *, idx, idx, const idx *, const idx *, tail_rule, fit *) nogil
        outcome (*evaluate)(
            weibull_function, const fit *, idx, idx, const idx *, const void *, idx, void *) nogil
        flag (*rows_in_range)(const void *, idx, idx, double) nogil
        flag (*best_classes)(const void *, idx, idx, double, idx *) nogil
        outcome (*top_columns)(const void *, idx, idx, idx, idx *) nogil
        void (*row_maxima)(const void *, idx, idx, void *) noexcept nogil
        void (*logsumexp)(const void *, idx, idx, void *) noexcept nogil
        outcome (*generalised_entropies)(const void *, idx, idx, double, double, void *) nogil
        void (*squared_distances)(const void *, idx, idx, const void *, void *) nogil
        outcome (*levels)(const void *, const idx *, idx, idx, idx, double *) nogil
        void (*add_class_sums)(const void *, const double *, const idx *, idx, idx, double *) nogil
        outcome (*own_distances)(
            const void *, const double *, const idx *, idx, const class_means *, double *) nogil
        outcome (*fit_class)(
            const void *, const idx *, idx, idx, idx, double, class_means, double *, double *) nogil
        outcome (*openmax)(
            const openmax_model *, idx, const void *, const void *, const void *, idx,
            assessments) nogil
        outcome (*unit_rows)(const void *, idx, idx, idx, idx, void *) nogil
        void (*product_operand)(const void *, idx, idx, const void *, double, float *) nogil
        void (*to_points)(const void *, idx, idx, const void *, const void *, void *, void *) nogil
        void (*to_summaries)(const void *, idx, idx, const void *, void *) nogil
        outcome (*recognize)(const recognizer *, const query_block *, const findings *) nogil
        void (*widen_halves)(const uint16_t *, idx, float *) nogil
        outcome (*nearest)(const pairs *, idx, double *) nogil
        outcome (*class_hazards)(const pairs *, const margins *, double *, idx *) nogil
        void (*offer_pairs)(
            const shortlists *, const float *, idx, idx, idx, idx, const idx *) nogil
        outcome (*nearest_shortlisted)(const pairs *, const shortlists *, idx, idx, double *) nogil
        void (*within)(const pairs *, const double *, uint8_t *) nogil

    struct target:
        const char *name
        const kernels *f32
        const kernels *f64

    enum:
        MAX_TARGETS

    int supported_targets(target *)


cdef extern from "weibull_scalar.h" nogil:
    void tabulate_w_scores()
    double score_value(weibull_function, const fit *, double)
    double invert_value(const fit *, double)


# For mr.pyx: the short ways in, which skip the blocking of large input.
cdef bint is_small_and_plain(object x) noexcept
cpdef cnp.ndarray array_of_floats(object values, bint any_width=*)
cdef int fit_small(cnp.ndarray rows, idx n_rows, tail_rule rule, fit *out) except -1
cdef double quantile(const fit *model, double p) except? -1
cdef bint score_array(
    weibull_function function, const fit *fits, idx n_fits, idx repeat, const idx *which,
    cnp.ndarray x, cnp.ndarray out) except -1
