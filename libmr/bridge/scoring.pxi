# W-scores and their relatives.

cdef bint score_array(weibull_function function, const fit *fits, idx n_fits, idx repeat,
                      const idx *which, cnp.ndarray x, cnp.ndarray out) except -1:
    cdef const void *values = reals(x)
    cdef void *scores = buffer(out, real_type(x))
    cdef idx n = cnp.PyArray_SIZE(x)
    if n == 0:
        return True
    cdef PyThreadState *thread = PyEval_SaveThread() if n > TINY else NULL
    result = kernels_for(x).evaluate(function, fits, n_fits, repeat, which, values, n, scores)
    if thread:
        PyEval_RestoreThread(thread)
    return succeeded(result)


def score(weibull_function function, cnp.ndarray records, idx repeat, cnp.ndarray which,
          cnp.ndarray x, cnp.ndarray out):
    """Scores ``x.flat[i]`` against fit number ``which.flat[i]``, or ``i // repeat % n_fits``."""
    cdef idx n_fits = cnp.PyArray_SIZE(records) // FIT_FIELDS
    cdef const idx *chosen = NULL
    if which is not None:
        chosen = indices(which)
    return score_array(function, <fit *>doubles(records), n_fits, repeat, chosen, x, out)


cdef double quantile(const fit *model, double p) except? -1:
    if p < 0 or p > 1:
        raise ValueError(f"p must be in [0, 1], not {p}")
    return invert_value(model, p)


cdef class Fits:
    """The part of ``Weibull`` whose calls must cost nanoseconds.

    The fits are ``_table``, or ``_table[_which]``: ``fits[labels]`` copies no records.
    """

    cdef readonly cnp.ndarray _table, _which
    cdef readonly object _labels

    cpdef _adopt(self, cnp.ndarray table, labels, cnp.ndarray which=None):
        doubles(table)
        cnp.PyArray_CLEARFLAGS(table, cnp.NPY_ARRAY_WRITEABLE)
        self._table, self._labels, self._which = table, labels, which

    cpdef _score_if_simple(self, weibull_function function, x):
        """One number, or a small array that ends in the batch's shape. None for anything else."""
        if self._table is None:
            return None
        cdef const fit *fits = <fit *>cnp.PyArray_DATA(self._table)
        cdef bint indexed = self._which is not None
        cdef int axis, batch_ndim = self._which.ndim if indexed else self._table.ndim - 1
        if batch_ndim == 0 and (PyFloat_Check(x) or PyLong_CheckExact(x) or is_numpy_float(x)):
            return quantile(fits, x) if function == INV else score_value(function, fits, x)

        cdef cnp.ndarray array = as_small_and_plain(x)
        if array is None or array.ndim < max(batch_ndim, 1) or cnp.PyArray_SIZE(array) > SMALL:
            return None
        cdef const cnp.npy_intp *batch_shape = self._which.shape if indexed else self._table.shape
        for axis in range(batch_ndim):
            if batch_shape[axis] != array.shape[array.ndim - batch_ndim + axis]:
                return None
        cdef const idx *which = NULL
        if indexed:
            if array.ndim != batch_ndim:
                return None
            which = indices(self._which)
        scores = cnp.PyArray_EMPTY(array.ndim, array.shape, real_type(array), 0)
        cdef idx n_fits = cnp.PyArray_SIZE(self._table) // FIT_FIELDS
        return scores if score_array(function, fits, n_fits, 1, which, array, scores) else None

    cdef inline _score(self, weibull_function function, x, out):
        scores = Fits._score_if_simple(self, function, x) if out is None else None
        return self._score_blocks(function, x, out) if scores is None else scores

    def w_score(self, x, out=None):
        """The W-score ``1 - exp(-(t / scale) ** shape)``, and 0 where ``t <= 0``.

        Parameters
        ----------
        x : float or array
            Broadcasts against ``batch_shape``, so (n, C) values meet C fits.
        out : array of floats, optional
            Receives the result. It may be ``x``, or a memory map.

        Returns
        -------
        float or array
            float32 for float32 input and float64 otherwise; a scalar gives a float.

        Examples
        --------
        >>> libmr.Weibull(shape=2.0, scale=1.0).w_score([-1.0, 0.0, 9.0]).round(3).tolist()
        [0.0, 0.632, 1.0]
        """
        return self._score(CDF, x, out)

    def cdf(self, x, out=None):
        """Another name for ``w_score``.

        Parameters
        ----------
        x, out
            As in ``w_score``.

        Returns
        -------
        float or array

        Examples
        --------
        >>> round(libmr.Weibull(shape=2.0, scale=1.0).cdf(0.0), 3)
        0.632
        """
        return self._score(CDF, x, out)

    def sf(self, x, out=None):
        """``1 - w_score(x)``, exact where the W-score rounds to 1.

        Parameters
        ----------
        x, out
            As in ``w_score``.

        Returns
        -------
        float or array

        Examples
        --------
        >>> f"{libmr.Weibull(shape=2.0, scale=1.0).sf(9.0):.3g}"
        '3.72e-44'
        """
        return self._score(SF, x, out)

    def logsf(self, x, out=None):
        """``log(sf(x))``, exact where ``sf`` rounds to 0.

        Parameters
        ----------
        x, out
            As in ``w_score``.

        Returns
        -------
        float or array

        Examples
        --------
        >>> round(libmr.Weibull(shape=2.0, scale=1.0).logsf(99.0))
        -10000
        """
        return self._score(LOGSF, x, out)

    def pdf(self, x, out=None):
        """The density at ``x``, and 0 where ``t <= 0``.

        Parameters
        ----------
        x, out
            As in ``w_score``.

        Returns
        -------
        float or array

        Examples
        --------
        >>> round(libmr.Weibull(shape=2.0, scale=1.0).pdf(0.0), 3)
        0.736
        """
        return self._score(PDF, x, out)

    def inv(self, p, out=None):
        """The ``x`` whose W-score is ``p``.

        Parameters
        ----------
        p : float or array in [0, 1]
            Broadcasts against ``batch_shape``.
        out
            As in ``w_score``.

        Returns
        -------
        float or array

        Examples
        --------
        >>> fit = libmr.Weibull(shape=2.0, scale=1.0)
        >>> round(fit.inv(fit.w_score(0.25)), 12)
        0.25
        """
        return self._score(INV, p, out)
