# cython: boundscheck=False, wraparound=False, cdivision=True
"""The bridge to the C kernels: buffers in, GIL released.

Callers have checked the shapes. A function that returns False, or None for an array, met
values that are not finite or are too large or small for their float width.
"""

import os

from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check
from cpython.long cimport PyLong_CheckExact
from cpython.pystate cimport PyThreadState

cnp.import_array()


cdef extern from "Python.h":
    PyThreadState *PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState *) nogil


cdef extern from "numpy/arrayscalars.h":
    """
    #define is_numpy_float(x) PyArray_IsScalar(x, Floating)
    """
    bint is_numpy_float(object)


cdef enum:
    FIT_FIELDS = 10
    SMALL = 1 << 19  # values that one call may work through without a chance of Ctrl-C
    TINY = 1 << 12  # values that take less time than handing over the GIL

cdef target targets[MAX_TARGETS]
cdef int n_targets = supported_targets(targets)
cdef target active = targets[0]


def available_targets():
    return [targets[i].name.decode() for i in range(n_targets)]


def use_target(str name):
    global active
    names = available_targets()
    if name not in names:
        raise ValueError(f"LIBMR_TARGET is {name!r}, but this CPU runs only {names}")
    active = targets[<int>names.index(name)]


def kernel_target():
    """The kernels in use: ``"avx512"``, ``"avx2"``, ``"baseline"`` (SSE2) or ``"neon"``.

    The best that the CPU runs is chosen at import, unless ``LIBMR_TARGET`` names another.

    >>> libmr.kernel_target() in {"avx512", "avx2", "baseline", "neon"}
    True
    """
    return active.name.decode()


use_target(os.environ.get("LIBMR_TARGET") or kernel_target())


# Buffers

cdef inline void *buffer(cnp.ndarray array, int dtype) except NULL:
    if not (cnp.PyArray_ISCARRAY_RO(array) and (
            cnp.PyArray_TYPE(array) == dtype
            or cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), dtype))):
        raise TypeError(f"a kernel was given {array.dtype} with strides {(<object>array).strides}")
    return cnp.PyArray_DATA(array)


cdef inline int real_type(cnp.ndarray array) noexcept:
    return cnp.NPY_FLOAT if cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT else cnp.NPY_DOUBLE


cdef inline const kernels *kernels_for(cnp.ndarray array) noexcept nogil:
    return active.f32 if cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT else active.f64


cdef inline void *reals(cnp.ndarray array) except NULL:
    return buffer(array, real_type(array))


cdef inline double *doubles(cnp.ndarray array) except NULL:
    return <double *>buffer(array, cnp.NPY_DOUBLE)


cdef inline idx *indices(cnp.ndarray array) except NULL:
    return <idx *>buffer(array, cnp.NPY_INTP)


cdef inline cnp.ndarray empty(int dtype, cnp.npy_intp rows, cnp.npy_intp columns=-1):
    cdef cnp.npy_intp[2] shape = [rows, columns]
    return cnp.PyArray_EMPTY(1 if columns < 0 else 2, shape, dtype, 0)


cdef inline bint succeeded(outcome result) except -1:
    if result == NO_MEMORY:
        raise MemoryError("no memory is left for a kernel's working space")
    return result == DONE


cdef bint is_small_and_plain(object x) noexcept:
    return (
        cnp.PyArray_CheckExact(x)
        and cnp.PyArray_ISCARRAY_RO(x)
        and cnp.PyArray_TYPE(x) in (cnp.NPY_DOUBLE, cnp.NPY_FLOAT)
        and cnp.PyArray_SIZE(x) <= SMALL
    )


cpdef cnp.ndarray array_of_floats(object values, bint any_width=False):
    """A flat list of floats as float64, ten times faster than NumPy reads it; else None."""
    if type(values) is not list:
        return None
    cdef list items = <list>values
    cdef cnp.ndarray array = empty(cnp.NPY_DOUBLE, len(items))
    cdef double *out = <double *>cnp.PyArray_DATA(array)
    cdef idx i
    for i in range(array.shape[0]):
        item = items[i]
        if PyFloat_Check(item):
            out[i] = PyFloat_AS_DOUBLE(item)
        elif any_width and is_numpy_float(item) and type(item).__module__ == "numpy":
            out[i] = item
        else:
            return None
    return array


# Fitting

cdef int fit_row(cnp.ndarray row, tail_rule rule, fit *out) except -1:
    cdef idx n = cnp.PyArray_SIZE(row)
    cdef PyThreadState *thread = PyEval_SaveThread() if n > TINY else NULL
    result = kernels_for(row).fit_rows(cnp.PyArray_DATA(row), 1, n, NULL, NULL, rule, out)
    if thread:
        PyEval_RestoreThread(thread)
    return succeeded(result)


def fit_if_simple(cls, row, tailsize, double sign, translate, drop):
    """The commonest call, in one step. None leaves it, and any error, to the general path."""
    if type(row) is list:
        row = array_of_floats(row)
    if not (
        is_small_and_plain(row) and cnp.PyArray_NDIM(row) == 1
        and PyLong_CheckExact(tailsize) and 2 <= tailsize <= SMALL
        and PyLong_CheckExact(drop) and 0 <= drop <= SMALL
        and (PyFloat_Check(translate) or PyLong_CheckExact(translate)) and 0 < translate < 1e300
    ):
        return None
    cdef cnp.ndarray record = empty(cnp.NPY_DOUBLE, FIT_FIELDS)
    cdef fit *out = <fit *>cnp.PyArray_DATA(record)
    fit_row(row, tail_rule(tailsize, drop, sign, translate), out)
    if out.status != FITTED:
        return None
    cdef Fits fitted = Fits.__new__(cls)
    fitted._adopt(record, None)
    return fitted


def fit_rows(cnp.ndarray rows, cnp.ndarray out, idx tailsize, idx drop, double sign,
             double translate):
    cdef const void *values = reals(rows)
    cdef fit *fits = <fit *>doubles(out)
    cdef idx n = rows.shape[rows.ndim - 1], n_rows = cnp.PyArray_SIZE(out) // FIT_FIELDS
    cdef tail_rule rule = tail_rule(tailsize, drop, sign, translate)
    with nogil:
        result = kernels_for(rows).fit_rows(values, n_rows, n, NULL, NULL, rule, fits)
    succeeded(result)


def fit_ragged(cnp.ndarray rows, cnp.ndarray starts, cnp.ndarray tailsizes, cnp.ndarray out,
               idx drop, double sign, double translate):
    cdef const void *values = reals(rows)
    cdef const idx *start = indices(starts)
    cdef const idx *size = indices(tailsizes)
    cdef fit *fits = <fit *>doubles(out)
    cdef tail_rule rule = tail_rule(0, drop, sign, translate)
    cdef idx i, longest = 0, n_rows = tailsizes.shape[0]
    with nogil:
        for i in range(n_rows):
            longest = max(longest, start[i + 1] - start[i])
            rule.tailsize = max(rule.tailsize, size[i])
        result = kernels_for(rows).fit_rows(values, n_rows, longest, start, size, rule, fits)
    succeeded(result)


def keep_extremes(cnp.ndarray rows, idx keep, double sign):
    cdef const void *values = reals(rows)
    cdef idx n = rows.shape[rows.ndim - 1]
    cdef idx n_rows = cnp.PyArray_SIZE(rows) // n
    cdef cnp.ndarray kept = empty(real_type(rows), n_rows, keep)
    cdef void *out = reals(kept)
    with nogil:
        result = kernels_for(rows).keep_extremes(values, n_rows, n, keep, sign, out)
    succeeded(result)
    return kept.reshape((<object>rows).shape[:rows.ndim - 1] + (keep,))


def keep_group_extremes(cnp.ndarray row, cnp.ndarray codes, cnp.ndarray keep, double sign):
    """The kept values, group after group, and where each group starts."""
    cdef idx n = row.shape[0], n_groups = keep.shape[0]
    cdef cnp.ndarray kept = empty(real_type(row), min(n, <idx>keep.sum()))
    cdef cnp.ndarray starts = empty(cnp.NPY_INTP, n_groups + 1)
    cdef const void *values = reals(row)
    cdef const idx *code = indices(codes)
    cdef const idx *quota = indices(keep)
    cdef void *out = reals(kept)
    cdef idx *start = indices(starts)
    with nogil:
        result = kernels_for(row).keep_group_extremes(
            values, code, n, n_groups, quota, sign, out, start)
    succeeded(result)
    return kept[:start[n_groups]], starts


# Scoring

cdef bint score_array(weibull_function function, const fit *fits, idx n_fits, idx repeat,
                      cnp.ndarray x, cnp.ndarray out) except -1:
    cdef const void *values = reals(x)
    cdef void *scores = buffer(out, real_type(x))
    cdef idx n = cnp.PyArray_SIZE(x)
    if n == 0:
        return True
    cdef PyThreadState *thread = PyEval_SaveThread() if n > TINY else NULL
    result = kernels_for(x).evaluate(function, fits, n_fits, repeat, values, n, scores)
    if thread:
        PyEval_RestoreThread(thread)
    return succeeded(result)


def score(weibull_function function, cnp.ndarray records, idx repeat, cnp.ndarray x,
          cnp.ndarray out):
    """Scores ``x.flat[i]`` against fit number ``i // repeat % n_fits``."""
    cdef idx n_fits = cnp.PyArray_SIZE(records) // FIT_FIELDS
    return score_array(function, <fit *>doubles(records), n_fits, repeat, x, out)


cdef class Fits:
    """The part of ``Weibull`` whose calls must cost nanoseconds."""

    cdef readonly cnp.ndarray _records
    cdef readonly object _groups

    cpdef _adopt(self, cnp.ndarray records, groups):
        doubles(records)
        cnp.PyArray_CLEARFLAGS(records, cnp.NPY_ARRAY_WRITEABLE)
        self._records = records
        self._groups = groups

    cdef _score(self, weibull_function function, x, out):
        if self._records is None or out is not None:
            return self._score_blocks(function, x, out)
        cdef const fit *fits = <fit *>cnp.PyArray_DATA(self._records)
        cdef int axis, batch_ndim = self._records.ndim - 1
        if batch_ndim == 0 and (PyFloat_Check(x) or PyLong_CheckExact(x) or is_numpy_float(x)):
            return score_value(function, fits, x)
        if type(x) is list and batch_ndim <= 1:
            floats = array_of_floats(x)
            x = x if floats is None else floats
        if not is_small_and_plain(x) or cnp.PyArray_NDIM(x) < max(batch_ndim, 1):
            return self._score_blocks(function, x, None)

        cdef cnp.ndarray array = <cnp.ndarray>x
        for axis in range(batch_ndim):
            if self._records.shape[axis] != array.shape[array.ndim - batch_ndim + axis]:
                return self._score_blocks(function, x, None)
        scores = cnp.PyArray_EMPTY(array.ndim, array.shape, real_type(array), 0)
        cdef idx n_fits = cnp.PyArray_SIZE(self._records) // FIT_FIELDS
        if score_array(function, fits, n_fits, 1, array, scores):
            return scores
        return self._score_blocks(function, x, None)

    def w_score(self, x, out=None):
        """The W-score ``1 - exp(-(t / scale) ** shape)``, and 0 where ``t <= 0``.

        ``x`` broadcasts against ``batch_shape``, so (n, C) values meet C fits. The result is
        float32 for float32 input and float64 otherwise; a scalar gives a float.

        >>> libmr.Weibull(shape=2.0, scale=1.0).w_score([-1.0, 0.0, 9.0]).round(3).tolist()
        [0.0, 0.632, 1.0]
        """
        return self._score(CDF, x, out)

    def cdf(self, x, out=None):
        """Another name for ``w_score``, with the same shapes.

        >>> round(libmr.Weibull(shape=2.0, scale=1.0).cdf(0.0), 3)
        0.632
        """
        return self._score(CDF, x, out)

    def sf(self, x, out=None):
        """``1 - w_score(x)``, exact where the W-score rounds to 1. Shapes as in ``w_score``.

        >>> f"{libmr.Weibull(shape=2.0, scale=1.0).sf(9.0):.3g}"
        '3.72e-44'
        """
        return self._score(SF, x, out)

    def logsf(self, x, out=None):
        """``log(sf(x))``, exact where ``sf`` rounds to 0. Shapes as in ``w_score``.

        >>> round(libmr.Weibull(shape=2.0, scale=1.0).logsf(99.0))
        -10000
        """
        return self._score(LOGSF, x, out)

    def pdf(self, x, out=None):
        """The density at ``x``, and 0 where ``t <= 0``. Shapes as in ``w_score``.

        >>> round(libmr.Weibull(shape=2.0, scale=1.0).pdf(0.0), 3)
        0.736
        """
        return self._score(PDF, x, out)


# Class means and OpenMax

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


# Neighbours

def unit_rows(cnp.ndarray vectors, idx padding, idx zero_column):
    cdef idx n = vectors.shape[0], width = vectors.shape[1]
    units = empty(real_type(vectors), n, width + padding)
    cdef const void *rows = reals(vectors)
    cdef void *out = reals(units)
    with nogil:
        result = kernels_for(vectors).unit_rows(
            rows, n, width, width + padding, width + zero_column, out)
    return units if succeeded(result) else None


cdef pairs describe_pairs(block) except *:
    cdef cnp.ndarray queries = block.queries, rows = block.rows
    return pairs(
        queries.shape[0], rows.shape[0], rows.shape[1], buffer(queries, real_type(rows)),
        reals(rows), real_type(rows) == cnp.NPY_DOUBLE,
        <float *>buffer(block.closeness, cnp.NPY_FLOAT), doubles(block.slack),
        block.relative_slack)


def nearest(block, idx k):
    cdef pairs p = describe_pairs(block)
    squared_distances = empty(cnp.NPY_DOUBLE, p.n_queries, k)
    cdef double *out = doubles(squared_distances)
    with nogil:
        result = active.f32.nearest(&p, k, out)
    succeeded(result)
    return squared_distances


def class_hazards(block, cnp.ndarray starts, cnp.ndarray exact, cnp.ndarray rough, bint squared):
    cdef pairs p = describe_pairs(block)
    cdef margins m = margins(
        starts.shape[0] - 1, indices(starts), doubles(exact),
        <float *>buffer(rough, cnp.NPY_FLOAT), squared)
    hazards = empty(cnp.NPY_DOUBLE, p.n_queries, m.classes)
    winners = empty(cnp.NPY_INTP, p.n_queries, m.classes)
    cdef double *out = doubles(hazards)
    cdef idx *rows = indices(winners)
    with nogil:
        result = active.f32.class_hazards(&p, &m, out, rows)
    succeeded(result)
    return hazards, winners


def within(block, cnp.ndarray squared_radii):
    cdef pairs p = describe_pairs(block)
    cdef cnp.ndarray bits = empty(cnp.NPY_UINT8, p.n_queries, (p.n_rows + 7) // 8)
    cdef const double *radii = doubles(squared_radii)
    cnp.PyArray_FILLWBYTE(bits, 0)
    with nogil:
        active.f32.within(&p, radii, <uint8_t *>cnp.PyArray_DATA(bits))
    return bits
