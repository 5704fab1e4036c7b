"""The shifted Weibull distribution that a fit returns."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from . import _core, _false_alarms, _scoring, _storage
from ._arrays import (
    FLOAT64,
    INDEX,
    Array,
    ArrayLike,
    DType,
    allocate,
    as_number,
    as_reals,
    dense,
    frozen,
    is_lazy,
    require_memory,
    result_type,
)
from ._record import (
    EXCESS,
    FIELDS,
    RECORD,
    SAMPLE_SIZE,
    SCALE,
    SCALE_ERROR,
    SHAPE,
    SHAPE_ERROR,
    SIGN,
    SMALL,
    STATUS,
    TAILSIZE,
    TRANSLATE,
    Status,
    check_parameters,
    take_records,
)


class ConfidenceInterval(NamedTuple):
    """Floats for one fit, and arrays of ``batch_shape`` for a batch."""

    scale_low: Any
    scale_high: Any
    shape_low: Any
    shape_high: Any


def _plain(value: Array) -> Any:
    return value.item() if value.ndim == 0 else value


def _places(index: Array, length: int) -> Array:
    """A checked copy of an index array, with no negative entries."""
    if index.dtype.kind in "iu" and index.size and 0 <= index.min() <= index.max() < length:
        return np.array(index, INDEX, order="C")
    return np.array(np.arange(length)[index], order="C")


class Weibull(_core.Fits):
    """One shifted Weibull distribution, or a batch of them. It is immutable.

    With ``t = sign * x - small_score + translate``, the W-score of ``x`` is
    ``1 - exp(-(t / scale) ** shape)``. ``fit_high`` and ``fit_low`` return one. To build one,
    give its parameters: scalars, or arrays that broadcast to ``batch_shape``. Each attribute
    is a scalar for one fit and an array of ``batch_shape`` for a batch, which indexes like
    an array.

    Parameters
    ----------
    shape, scale : positive float or array
    small_score : float or array, default 0
        The least of ``sign * x`` in the tail.
    translate : float or array, default 1
        The ``t`` of ``small_score``.
    sign : 1 or -1, or an array of them, default 1
        1 if large values are the extreme ones, and -1 if small ones are.
    tailsize, sample_size : int or array, optional
        How many values the tail had, and how many it was taken from. Only
        ``tail_probability`` and ``threshold`` need them.

    Examples
    --------
    >>> fits = libmr.Weibull(shape=[1.0, 2.0, 3.0], scale=2.0, small_score=0.5)
    >>> fits.batch_shape, fits[1].shape
    ((3,), 2.0)
    >>> fits.w_score(np.zeros((5, 3))).shape
    (5, 3)
    """

    __slots__ = ()

    def __init__(
        self,
        shape: ArrayLike,
        scale: ArrayLike,
        small_score: ArrayLike = 0.0,
        translate: ArrayLike = 1.0,
        sign: ArrayLike = 1,
        tailsize: ArrayLike = 0,
        sample_size: ArrayLike = 0,
    ) -> None:
        if self._table is not None:
            raise AttributeError("a Weibull is immutable")
        given = {SHAPE: shape, SCALE: scale, SMALL: small_score, TRANSLATE: translate}
        given |= {SIGN: sign, TAILSIZE: tailsize, SAMPLE_SIZE: sample_size}
        values = {field: as_reals(value, FIELDS[field]) for field, value in given.items()}
        batch_shape = np.broadcast_shapes(*(value.shape for value in values.values()))
        records = allocate(batch_shape + RECORD, FLOAT64)
        records[...] = np.nan
        for field, value in values.items():
            records[..., field] = value
        records[..., STATUS] = Status.FITTED
        check_parameters(records)
        records[..., EXCESS] = records[..., SCALE] - records[..., TRANSLATE]
        self._adopt(records, None)

    @classmethod
    def _from_records(
        cls, records: Array, groups: Array | None = None, which: Array | None = None
    ) -> Self:
        fits = cls.__new__(cls)
        fits._adopt(dense(records, FLOAT64), None if groups is None else frozen(groups), which)
        return fits

    def _chosen(self, array: Array) -> Array:
        if self._which is None:
            return array
        require_memory(self._which.size * array[:1].nbytes, "this many fits")
        return frozen(array.take(self._which, axis=0))

    @property
    def _records(self) -> Array:
        return self._chosen(self._table)

    @property
    def _groups(self) -> Array | None:
        return None if self._labels is None else self._chosen(self._labels)

    def _field(self, field: int) -> Array:
        return self._chosen(self._table[..., field])

    @property
    def shape(self) -> Any:
        """The Weibull shape parameter. For the batch's own shape see ``batch_shape``."""
        return _plain(self._field(SHAPE))

    @property
    def scale(self) -> Any:
        """The Weibull scale parameter, in units of ``t``."""
        return _plain(self._field(SCALE))

    @property
    def small_score(self) -> Any:
        """The least of ``sign * x`` in the tail."""
        return _plain(self._field(SMALL))

    @property
    def translate(self) -> Any:
        """The ``t`` of ``small_score``."""
        return _plain(self._field(TRANSLATE))

    @property
    def sign(self) -> Any:
        """1 for ``fit_high`` and -1 for ``fit_low``."""
        return _plain(self._field(SIGN).astype(np.int64))

    @property
    def tailsize(self) -> Any:
        """The number of values fitted."""
        return _plain(self._field(TAILSIZE).astype(np.int64))

    @property
    def sample_size(self) -> Any:
        """The number of values seen, less masked and dropped ones. 0 if that is not known."""
        return _plain(self._field(SAMPLE_SIZE).astype(np.int64))

    @property
    def is_valid(self) -> Any:
        """False for the fits that ``errors="nan"`` let fail. They score NaN."""
        return _plain(np.asarray(self._field(STATUS) == Status.FITTED))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """``()`` for one fit."""
        return self._table.shape[:-1] if self._which is None else self._which.shape

    @property
    def groups(self) -> Any:
        """Each fit's label if it was fitted with ``groups``, else None."""
        return None if self._groups is None else _plain(self._groups)

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError("a single fit has no length")
        return self.batch_shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Self:
        if not self.batch_shape:
            raise IndexError("a single fit cannot be indexed")
        parts = index if isinstance(index, tuple) else (index,)
        parts = tuple(np.asarray(p) if hasattr(p, "__array__") else p for p in parts)
        if self._which is not None:
            which = np.array(self._which[parts], order="C")
        elif len(self.batch_shape) == len(parts) == 1 and isinstance(parts[0], np.ndarray):
            which = _places(parts[0], len(self))
        else:
            self._field(SHAPE)[parts]  # so that an error counts the batch's axes alone
            groups = None if self._labels is None else np.array(self._labels[parts])
            return self._from_records(self._table[(*parts, slice(None))], groups)
        if which.ndim:
            return self._from_records(self._table, self._labels, which)
        return self._from_records(self._table, self._labels)[int(which)]

    def __repr__(self) -> str:
        if self.batch_shape:
            valid = np.count_nonzero(self.is_valid)
            return f"<Weibull batch of shape {self.batch_shape}, {valid} valid>"
        names = ("shape", "scale", "small_score", "translate", "sign", "tailsize", "sample_size")
        return f"Weibull({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    def _score_blocks(self, function: int, x: ArrayLike, out: Array | None) -> Any:
        values = as_reals(x, "x")
        if out is None and values is not x:
            scores = self._score_if_simple(function, values)
            if scores is not None:
                return scores
        scores = _scoring.score(function, self._table, self._which, values, out)
        return scores if out is not None or is_lazy(scores) else _plain(scores)

    def tail_probability(self, x: ArrayLike) -> Any:
        """The chance that a new value is at least as extreme as ``x``.

        It allows for the fit's own error. The fit says nothing of values short of the tail,
        so there the result is 1.

        Parameters
        ----------
        x : float or array
            Broadcasts against ``batch_shape``.

        Returns
        -------
        float or array
            ``tailsize / sample_size`` at the start of the tail, falling to 0 beyond it.

        Raises
        ------
        ValueError
            If the fit does not know its ``sample_size``.

        Examples
        --------
        >>> fit = libmr.fit_high(np.arange(1000.0), 20)
        >>> fit.tail_probability([500.0, 980.0]).round(6).tolist()
        [1.0, 0.02]
        """
        values = as_reals(x, "x")
        return self._map_rates(_false_alarms.tail_probability, values, result_type(values))

    def threshold(self, rate: ArrayLike) -> Any:
        """The value that a share ``rate`` of new values reach: the inverse of ``tail_probability``.

        The rate holds in the mean over fits. It is most accurate with ``translate="auto"``,
        and down to about ``0.1 / sample_size``.

        Parameters
        ----------
        rate : float or array
            The false-alarm rate, from 0 to ``tailsize / sample_size``. Broadcasts against
            ``batch_shape``.

        Returns
        -------
        float or float64 array
            False alarms lie above it after ``fit_high``, and below it after ``fit_low``.

        Raises
        ------
        ValueError
            If ``rate`` is above the tail's share, or the fit does not know its ``sample_size``.

        Examples
        --------
        >>> fit = libmr.fit_high(np.random.default_rng(0).gamma(4.0, size=1300), 20)
        >>> round(fit.tail_probability(fit.threshold(1e-3)), 9)
        0.001
        """
        return self._map_rates(_false_alarms.threshold, as_reals(rate, "rate"), FLOAT64)

    def _map_rates(self, formula: _scoring.Formula, values: Array, dtype: DType) -> Any:
        _false_alarms.require_sample_size(self._table)
        result = _scoring.apply(formula, self._table, self._which, values, dtype)
        return result if is_lazy(result) else _plain(result)

    def confidence_interval(self, level: float = 0.95) -> ConfidenceInterval:
        """Wald bounds on log scale and log shape, from the observed information.

        They take ``small_score`` as known, so they are optimistic for short tails.

        Parameters
        ----------
        level : float in (0, 1), default 0.95

        Returns
        -------
        ConfidenceInterval
            ``(scale_low, scale_high, shape_low, shape_high)``, each of ``batch_shape``.

        Examples
        --------
        >>> fit = libmr.fit_high(np.arange(100.0), 20)
        >>> bounds = fit.confidence_interval()
        >>> bounds.shape_low < fit.shape < bounds.shape_high
        True
        """
        from statistics import NormalDist

        z = -NormalDist().inv_cdf((1 - as_number(level, "level", 0, 1, "()")) / 2)
        records = self._records
        if np.any(np.isnan(records[..., SHAPE_ERROR]) & self.is_valid):
            raise ValueError("a Weibull built from parameters has no data to give bounds from")
        with np.errstate(over="ignore"):
            bounds = [
                np.asarray(records[..., value] * np.exp(side * records[..., error]))
                for value, error in ((SCALE, SCALE_ERROR), (SHAPE, SHAPE_ERROR))
                for side in (-z, z)
            ]
        return ConfidenceInterval(*map(_plain, bounds))

    def save(self, path: _storage.FilePath) -> None:
        """Writes the fit for ``libmr.load``.

        Parameters
        ----------
        path : path or binary file object
            No extension is added to a path.

        Examples
        --------
        >>> libmr.Weibull(shape=2.0, scale=1.0).save("tail.npz")
        >>> libmr.load("tail.npz").shape
        2.0
        """
        _storage.write(path, self.__getstate__())

    def __getstate__(self) -> dict[str, Array]:
        groups = {} if self._groups is None else {"groups": self._groups}
        return _storage.stamped("Weibull", {"fits": self._records, **groups})

    def __setstate__(self, arrays: dict[str, Array]) -> None:
        fits = self._restore(_storage.Stored.from_arrays(arrays))
        self._adopt(fits._records, fits._groups)

    @classmethod
    def _restore(cls, stored: _storage.Stored) -> Self:
        batch_shape = stored.shape("fits")[:-1]
        groups = stored.take("groups", "iubfU", batch_shape) if "groups" in stored else None
        return cls._from_records(take_records(stored, batch_shape, all_valid=False), groups)
