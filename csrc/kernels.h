/* What the native core offers. It knows nothing of Python: arrays are C-ordered
 * buffers, and every failure is a status. */
#ifndef LIBMR_KERNELS_H
#define LIBMR_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef ptrdiff_t idx;

enum outcome {
    DONE,
    NO_MEMORY,
    OUT_OF_RANGE, /* a value is not finite, or needs more range than this float width has */
    NOT_A_PROBABILITY,
};

enum fit_status { FITTED, NOT_FINITE, TOO_FEW, CONSTANT, EXTREME_SPREAD };

/* All doubles, so that NumPy holds a batch as one array. */
struct fit {
    double shape, scale;
    double excess; /* scale - translate, with the digits that scale has no room for */
    double small_score, translate, sign, tailsize;
    double log_scale_error, log_shape_error; /* standard errors */
    double status;
    double sample_size; /* the values that the tail was taken from, or 0 if that is not known */
};

struct tail_rule {
    idx tailsize, drop;
    double sign;
    double translate; /* 0 takes the tail's mean excess over its least value, over tailsize */
};

enum weibull_function { CDF, SF, LOGSF, PDF, INV };

struct class_means {
    idx classes, width;
    const void *vectors; /* (classes, width) */
    const double *norms;
    double euclidean_weight, cosine_weight;
};

struct openmax_model {
    struct class_means means;
    const struct fit *fits;
    const double *rank_weights;
    idx alpha; /* 0 gives the plain softmax */
    bool revise_probabilities;
    bool levelled; /* subtracts each row's level in place of `offset`, and keeps its best class */
    double offset;
};

struct assessments {
    idx *best;           /* the best known class */
    double *scores;      /* its log odds against all else, less log1p(its hazard) if levelled */
    bool *unknown_wins;  /* whether unknown is more probable still */
    void *proba;         /* (rows, classes + 1), or NULL */
    double *top_hazards; /* of the distance to the top class, or NULL */
};

/* A block of queries against stored rows. */
struct pairs {
    idx n_queries, n_rows, width;
    const void *queries, *rows;
    bool wide;              /* whether those two hold doubles */
    const float *closeness; /* (n_queries, n_rows): at least minus the squared distance */
    const float *operand;   /* (n_queries, width + 2), from product_operand */
    double slack; /* the most by which closeness is too high, as a share of the squared distance
                   * plus the query's squared offset */
};

/* For each stored row, the others that are closer to it than its floor. */
struct shortlists {
    idx capacity;
    const float *floors;
    int32_t *counts;
    float *closeness; /* (rows, capacity) */
    int32_t *rows;    /* the same */
};

/* Row j's log hazard at distance d is shape * log1p(intercept - slope * d). */
struct margins {
    idx classes;
    const idx *starts;   /* class c owns rows starts[c] to starts[c + 1] */
    const double *exact; /* (3, n_rows): intercept, slope, shape */
    const float *rough;  /* the same, rounded towards a higher hazard */
    bool squared;        /* whether d is the squared distance */
};

/* Stored rows in groups. The first sizes[g] rows from starts[g] on are searched. */
struct row_groups {
    const uint16_t *rows; /* float16 */
    const void *keys;
    const idx *starts, *sizes;
    double ridge; /* as a share of the mean squared distance to the neighbours */
};

/* How one kind of evidence becomes a log hazard, and how much that counts. */
struct fusion {
    double small_score, translate, log_scale, shape;
    double linear, hinged, sharpness, knee;
};

/* libmr/_recognizer/tables.py makes and explains these. */
struct recognizer {
    idx classes, width, projected, kinds, candidates, most_searched;
    bool reads_logits;
    struct row_groups known, examples; /* examples.rows may be NULL */
    const void *means, *white_means;
    const double *mean_lengths, *size_offsets, *size_costs;
    const struct fusion *fusion;
    double gain, spread, height, softening, least_distance, direction_weight, stray_share;
};

/* A point is whitened as gain * point + correction. With no summaries, the kernel classifies. */
struct query_block {
    idx n;
    const void *points, *projections, *corrections, *summaries;
};

struct findings {
    idx *best;
    double *scores, *evidence;
    idx *candidates;
    double *costs;
};

/* One CPU target at one float width. `void *` is an array of that width. */
struct kernels {
    enum outcome (*keep_extremes)(const void *rows, idx n_rows, idx n, idx keep, double sign,
                                  void *out);
    enum outcome (*keep_extremes_and_count)(const void *rows, idx n_rows, idx n, idx keep,
                                            double sign, void *out, idx *unmasked);
    enum outcome (*keep_group_extremes)(const void *values, const idx *codes, idx n, idx groups,
                                        const idx *keep, double sign, void *out, idx *starts,
                                        idx *unmasked);
    enum outcome (*fit_rows)(const void *values, idx n_rows, idx n, const idx *starts,
                             const idx *tailsizes, struct tail_rule rule, struct fit *fits);
    enum outcome (*evaluate)(enum weibull_function function, const struct fit *fits, idx n_fits,
                             idx repeat, const idx *which, const void *x, idx n, void *out);
    bool (*rows_in_range)(const void *rows, idx n, idx width, double limit);
    bool (*best_classes)(const void *rows, idx n, idx width, double limit, idx *best);
    enum outcome (*top_columns)(const void *rows, idx n, idx width, idx k, idx *out);
    void (*row_maxima)(const void *rows, idx n, idx width, void *out);
    void (*logsumexp)(const void *rows, idx n, idx width, void *out);
    enum outcome (*generalised_entropies)(const void *rows, idx n, idx width, double gamma,
                                          double margin, void *out);
    void (*squared_distances)(const void *rows, idx n, idx width, const void *center, void *out);
    enum outcome (*levels)(const void *logits, const idx *members, idx n, idx classes, idx alpha,
                           double *out);
    void (*add_class_sums)(const void *rows, const double *levels, const idx *codes, idx n,
                           idx width, double *sums);
    enum outcome (*own_distances)(const void *rows, const double *levels, const idx *codes, idx n,
                                  const struct class_means *wide_means, double *out);
    enum outcome (*fit_class)(const void *rows, const idx *members, idx n, idx listed, idx alpha,
                              double offset, struct class_means mean, double *mean_out,
                              double *distances);
    enum outcome (*openmax)(const struct openmax_model *model, idx classes, const void *logits,
                            const void *ranking, const void *features, idx n,
                            struct assessments out);
    enum outcome (*unit_rows)(const void *rows, idx n, idx width, idx out_width, idx zero_column,
                              void *out);
    void (*product_operand)(const void *rows, idx n, idx width, const void *center, double shrink,
                            float *out);
    double (*squared_distance)(const void *a, const void *b, idx width);
    void (*to_points)(const void *features, idx n, idx width, const void *columns,
                      const void *center, void *points, void *lengths);
    void (*to_summaries)(const void *logits, idx n, idx classes, const void *lengths, void *out);
    enum outcome (*recognize)(const struct recognizer *model, const struct query_block *queries,
                              const struct findings *out);

    /* float64 only */
    void (*solve_tails)(double *tails, idx n_tails, idx stride, double *scratch, struct fit *fits);
    bool (*distances_to_means)(const void *rows, idx n, idx stride, const idx *codes, idx per_row,
                               const struct class_means *means, double *out);

    /* float32 only */
    void (*widen_halves)(const uint16_t *halves, idx n, float *out);
    enum outcome (*nearest)(const struct pairs *pairs, idx k, double *squared_distances);
    enum outcome (*class_hazards)(const struct pairs *pairs, const struct margins *margins,
                                  double *out, idx *winners);
    void (*offer_pairs)(const struct shortlists *lists, const float *tile, idx top, idx height,
                        idx left, idx width, const idx *rivals_from);
    enum outcome (*nearest_shortlisted)(const struct pairs *pairs, const struct shortlists *lists,
                                        idx first, idx k, double *squared_distances);
    void (*within)(const struct pairs *pairs, const double *squared_radii, uint8_t *bits);
};

struct target {
    const char *name;
    const struct kernels *f32, *f64;
};

enum { MAX_TARGETS = 3 };

/* Lists the targets that this CPU can run, best first, and returns their number. */
int supported_targets(struct target out[MAX_TARGETS]);

#endif
