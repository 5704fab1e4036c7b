# Class means and the softmax kernel.

def levels(cnp.ndarray logits, idx alpha):
    found = empty(cnp.NPY_DOUBLE, logits.shape[0])
    cdef const void *rows = reals(logits)
    cdef double *out = doubles(found)
    with nogil:
        result = kernels_for(logits).levels(
            rows, NULL, logits.shape[0], logits.shape[1], alpha, out)
    succeeded(result)
    return found


def add_class_sums(cnp.ndarray vectors, cnp.ndarray levels, cnp.ndarray codes, cnp.ndarray sums):
    cdef const double *level = NULL if levels is None else doubles(levels)
    cdef const void *rows = reals(vectors)
    cdef const idx *code = indices(codes)
    cdef double *out = doubles(sums)
    with nogil:
        kernels_for(vectors).add_class_sums(
            rows, level, code, vectors.shape[0], vectors.shape[1], out)


cdef class_means describe_means(cnp.ndarray means, int dtype, cnp.ndarray norms,
                                tuple weights) except *:
    return class_means(
        means.shape[0], means.shape[1], buffer(means, dtype), doubles(norms), weights[0],
        weights[1])


def own_distances(cnp.ndarray vectors, cnp.ndarray levels, cnp.ndarray codes, cnp.ndarray means,
                  cnp.ndarray norms, tuple weights, cnp.ndarray out):
    cdef class_means wide = describe_means(means, cnp.NPY_DOUBLE, norms, weights)
    cdef const void *rows = reals(vectors)
    cdef const double *level = NULL if levels is None else doubles(levels)
    cdef const idx *code = indices(codes)
    cdef double *distances = doubles(out)
    with nogil:
        result = kernels_for(vectors).own_distances(
            rows, level, code, vectors.shape[0], &wide, distances)
    return succeeded(result)


def fit_classes(cnp.ndarray vectors, cnp.ndarray order, cnp.ndarray starts, idx alpha,
                double offset, tuple weights, cnp.ndarray means, cnp.ndarray distances):
    """Class c has the rows ``order[starts[c]:starts[c + 1]]``, and those places in distances."""
    cdef class_means mean = class_means(1, vectors.shape[1], NULL, NULL, weights[0], weights[1])
    cdef const void *rows = reals(vectors)
    cdef const idx *members = indices(order)
    cdef const idx *start = indices(starts)
    cdef double *mean_out = doubles(means)
    cdef double *out = doubles(distances)
    cdef outcome result = DONE
    cdef idx c
    with nogil:
        for c in range(means.shape[0]):
            if result == DONE:
                result = kernels_for(vectors).fit_class(
                    rows, members + start[c], start[c + 1] - start[c], order.shape[0] - start[c],
                    alpha, offset, mean, mean_out + c * mean.width, out + start[c])
    succeeded(result)


def openmax(cnp.ndarray logits, cnp.ndarray proba=None, cnp.ndarray features=None,
            tuple revision=None, cnp.ndarray ranking=None, cnp.ndarray top_hazards=None):
    """Each row's best class, its score and whether unknown wins. Fills ``proba`` if given.

    Without a ``revision`` this is the plain softmax.
    """
    cdef int dtype = real_type(logits)
    cdef idx n = logits.shape[0]
    cdef const void *rows = reals(logits)
    cdef const void *vectors = NULL if features is None else buffer(features, dtype)
    cdef const void *ranks = NULL if ranking is None else buffer(ranking, dtype)
    cdef openmax_model model
    model.alpha, model.means.width, model.offset, model.levelled = 0, 0, 0, False
    if revision is not None:
        means, norms, weights, records, rank_weights, by_share, levelled, offset = revision
        model = openmax_model(
            describe_means(means, dtype, norms, weights), <fit *>doubles(records),
            doubles(rank_weights), len(rank_weights), by_share, levelled, offset)
    best, scores, wins = empty(cnp.NPY_INTP, n), empty(cnp.NPY_DOUBLE, n), empty(cnp.NPY_BOOL, n)
    cdef assessments out = assessments(
        indices(best), doubles(scores), <flag *>buffer(wins, cnp.NPY_BOOL), NULL, NULL)
    if top_hazards is not None:
        out.top_hazards = doubles(top_hazards)
    # Probabilities of another width are made in the kernel's, and converted.
    cdef cnp.ndarray own = proba
    if proba is not None:
        if real_type(proba) != dtype:
            own = empty(dtype, n, proba.shape[1])
        out.proba = buffer(own, dtype)
    with nogil:
        result = kernels_for(logits).openmax(&model, logits.shape[1], rows, ranks, vectors, n, out)
    if not succeeded(result):
        return None
    if own is not proba:
        proba[...] = own
    return best, scores, wins
