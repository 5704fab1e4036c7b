# Checks of rows, and reductions of each row to one number.

cdef int require_matrix(cnp.ndarray rows) except -1:
    """These kernels also get what a detector computes from a stored state, which may be damaged."""
    if rows.ndim != 2 or rows.shape[1] == 0:
        raise ValueError(f"expected rows of shape (n, d), not {(<object>rows).shape}")
    return 0


def rows_in_range(cnp.ndarray rows, double limit):
    cdef const void *values = reals(rows)
    cdef idx width = rows.shape[rows.ndim - 1], n = cnp.PyArray_SIZE(rows) // width
    with nogil:
        usable = kernels_for(rows).rows_in_range(values, n, width, limit)
    return usable


def best_classes(cnp.ndarray rows, double limit=0):
    """With a ``limit``, None unless ``rows_in_range``."""
    require_matrix(rows)
    best = empty(cnp.NPY_INTP, rows.shape[0])
    cdef const void *values = reals(rows)
    cdef idx *out = indices(best)
    with nogil:
        usable = kernels_for(rows).best_classes(values, rows.shape[0], rows.shape[1], limit, out)
    return best if usable else None


def top_columns(cnp.ndarray rows, idx k):
    """The rising positions of each row's ``k`` largest values, which must be finite."""
    columns = empty(cnp.NPY_INTP, rows.shape[0], k)
    cdef const void *values = reals(rows)
    cdef idx *out = indices(columns)
    with nogil:
        result = kernels_for(rows).top_columns(values, rows.shape[0], rows.shape[1], k, out)
    succeeded(result)
    return columns


ctypedef void (*row_reduction)(const void *, idx, idx, void *) noexcept nogil


cdef reduce_rows(row_reduction kernel, cnp.ndarray rows):
    require_matrix(rows)
    result = empty(real_type(rows), rows.shape[0])
    cdef const void *values = reals(rows)
    cdef void *out = reals(result)
    with nogil:
        kernel(values, rows.shape[0], rows.shape[1], out)
    return result


def row_maxima(cnp.ndarray rows):
    return reduce_rows(kernels_for(rows).row_maxima, rows)


def logsumexp(cnp.ndarray rows):
    return reduce_rows(kernels_for(rows).logsumexp, rows)


def generalised_entropies(cnp.ndarray rows, double gamma, double margin):
    require_matrix(rows)
    entropies = empty(real_type(rows), rows.shape[0])
    cdef const void *values = reals(rows)
    cdef void *out = reals(entropies)
    with nogil:
        result = kernels_for(rows).generalised_entropies(
            values, rows.shape[0], rows.shape[1], gamma, margin, out)
    succeeded(result)
    return entropies


def squared_distances(cnp.ndarray rows, cnp.ndarray center):
    require_matrix(rows)
    if center is not None and cnp.PyArray_SIZE(center) != rows.shape[1]:
        raise ValueError("the center and the rows differ in width")
    result = empty(real_type(rows), rows.shape[0])
    cdef const void *values = reals(rows)
    cdef const void *middle = NULL if center is None else buffer(center, real_type(rows))
    cdef void *out = reals(result)
    with nogil:
        kernels_for(rows).squared_distances(values, rows.shape[0], rows.shape[1], middle, out)
    return result
