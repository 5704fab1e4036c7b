# Class means and the softmax kernel.

def best_classes(cnp.ndarray logits, cnp.ndarray out):
    cdef const void *rows = reals(logits)
    cdef idx *best = indices(out)
    with nogil:
        result = kernels_for(logits).best_classes(rows, logits.shape[0], logits.shape[1], best)
    return succeeded(result)


def add_class_sums(cnp.ndarray vectors, cnp.ndarray codes, cnp.ndarray sums):
    cdef const void *rows = reals(vectors)
    cdef const idx *code = indices(codes)
    cdef double *out = doubles(sums)
    with nogil:
        kernels_for(vectors).add_class_sums(rows, code, vectors.shape[0], vectors.shape[1], out)


cdef class_means describe_means(cnp.ndarray means, int dtype, cnp.ndarray norms,
                                tuple weights) except *:
    return class_means(
        means.shape[0], means.shape[1], buffer(means, dtype), doubles(norms), weights[0],
        weights[1])


def own_distances(cnp.ndarray vectors, cnp.ndarray codes, cnp.ndarray means, cnp.ndarray norms,
                  tuple weights, cnp.ndarray out):
    cdef class_means wide = describe_means(means, cnp.NPY_DOUBLE, norms, weights)
    cdef const void *rows = reals(vectors)
    cdef const idx *code = indices(codes)
    cdef double *distances = doubles(out)
    with nogil:
        result = kernels_for(vectors).own_distances(rows, code, vectors.shape[0], &wide, distances)
    return succeeded(result)


def openmax(cnp.ndarray logits, cnp.ndarray proba, tuple revision=None):
    """Each row's best class, its log odds and whether unknown wins. Fills ``proba`` if given.

    Without a ``revision`` this is the plain softmax.
    """
    cdef int dtype = real_type(logits)
    cdef idx n = logits.shape[0]
    cdef const void *rows = reals(logits)
    cdef const void *ranked_by = rows
    cdef const void *measured = rows
    cdef openmax_model model
    model.alpha = model.means.width = 0
    if revision is not None:
        ranking, vectors, means, norms, weights, records, rank_weights, by_share = revision
        ranked_by, measured = buffer(ranking, dtype), buffer(vectors, dtype)
        model = openmax_model(
            describe_means(means, dtype, norms, weights), <fit *>doubles(records),
            doubles(rank_weights), len(rank_weights), by_share)
    best, log_odds, wins = empty(cnp.NPY_INTP, n), empty(cnp.NPY_DOUBLE, n), empty(cnp.NPY_BOOL, n)
    cdef verdicts out = verdicts(
        indices(best), doubles(log_odds), <flag *>buffer(wins, cnp.NPY_BOOL), NULL)
    if proba is not None:
        out.proba = buffer(proba, dtype)
    with nogil:
        result = kernels_for(logits).openmax(
            &model, logits.shape[1], rows, ranked_by, measured, n, out)
    return (best, log_odds, wins) if succeeded(result) else None
