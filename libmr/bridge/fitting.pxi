# Selection and the solver.

cdef int fit_small(cnp.ndarray rows, idx n_rows, tail_rule rule, fit *out) except -1:
    cdef idx n = rows.shape[rows.ndim - 1]
    cdef PyThreadState *thread = PyEval_SaveThread() if n * n_rows > TINY else NULL
    result = kernels_for(rows).fit_rows(cnp.PyArray_DATA(rows), n_rows, n, NULL, NULL, rule, out)
    if thread:
        PyEval_RestoreThread(thread)
    return succeeded(result)


def fit_if_simple(cls, values, tailsize, double sign, translate, drop):
    """The commonest calls, in one step. None leaves a call, and any error, to the general path."""
    if type(translate) is str and translate == "auto":
        translate = 0.0
    elif not (
        (PyFloat_Check(translate) or PyLong_CheckExact(translate)) and 0 < translate < 1e300
    ):
        return None
    if not (
        PyLong_CheckExact(tailsize) and 2 <= tailsize <= SMALL
        and PyLong_CheckExact(drop) and 0 <= drop <= SMALL
    ):
        return None
    cdef cnp.ndarray rows = as_small_and_plain(values)
    if rows is None or not 1 <= rows.ndim <= 2 or not 0 < cnp.PyArray_SIZE(rows) <= SMALL:
        return None
    cdef idx i, n_rows = rows.shape[0] if rows.ndim == 2 else 1
    if rows.shape[rows.ndim - 1] < <idx>tailsize:
        return None
    cdef cnp.ndarray records = (
        empty(cnp.NPY_DOUBLE, n_rows, FIT_FIELDS) if rows.ndim == 2
        else empty(cnp.NPY_DOUBLE, FIT_FIELDS))
    cdef fit *out = <fit *>cnp.PyArray_DATA(records)
    fit_small(rows, n_rows, tail_rule(tailsize, drop, sign, translate), out)
    for i in range(n_rows):
        if out[i].status != FITTED:
            return None
    cdef Fits fitted = Fits.__new__(cls)
    fitted._adopt(records, None)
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


def keep_extremes(cnp.ndarray rows, idx keep, double sign, cnp.ndarray unmasked=None):
    """Each row's most extreme values. ``unmasked`` receives how many values each row has."""
    cdef const void *values = reals(rows)
    cdef idx *sizes = NULL if unmasked is None else indices(unmasked)
    cdef idx n = rows.shape[rows.ndim - 1]
    cdef idx n_rows = cnp.PyArray_SIZE(rows) // n
    cdef cnp.ndarray kept = empty(real_type(rows), n_rows, keep)
    cdef void *out = reals(kept)
    with nogil:
        result = kernels_for(rows).keep_extremes_and_count(
            values, n_rows, n, keep, sign, out, sizes)
    succeeded(result)
    return kept.reshape((<object>rows).shape[:rows.ndim - 1] + (keep,))


def keep_group_extremes(cnp.ndarray row, cnp.ndarray codes, cnp.ndarray keep, double sign):
    """The kept values, group after group, where each group starts, and its unmasked size."""
    cdef idx n = row.shape[0], n_groups = keep.shape[0]
    cdef cnp.ndarray kept = empty(real_type(row), min(n, <idx>keep.sum()))
    cdef cnp.ndarray starts = empty(cnp.NPY_INTP, n_groups + 1)
    cdef cnp.ndarray unmasked = empty(cnp.NPY_INTP, n_groups)
    cdef const void *values = reals(row)
    cdef const idx *code = indices(codes)
    cdef const idx *quota = indices(keep)
    cdef void *out = reals(kept)
    cdef idx *start = indices(starts)
    cdef idx *sizes = indices(unmasked)
    with nogil:
        result = kernels_for(row).keep_group_extremes(
            values, code, n, n_groups, quota, sign, out, start, sizes)
    succeeded(result)
    return kept[:start[n_groups]], starts, unmasked
