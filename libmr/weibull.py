"""The shifted Weibull distribution that a fit returns."""

import math
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np

from . import _chunks, _core, _storage
from ._arrays import (
    FLOAT64,
    Array,
    ArrayLike,
    allocate,
    as_number,
    as_reals,
    dense,
    frozen,
    is_lazy,
    require_memory,
    result_type,
)

# A record is `struct fit` of csrc/kernels.h: these fields, then its status.
FIELDS = (
    "shape",
    "scale",
    "excess",
    "small_score",
    "translate",
    "sign",
    "tailsize",
    "log_scale_error",
    "log_shape_error",
)
SHAPE, SCALE, EXCESS, SMALL, TRANSLATE, SIGN, TAILSIZE, SCALE_ERROR, SHAPE_ERROR, STATUS = range(10)
RECORD = (STATUS + 1,)


class Status(IntEnum):
    FITTED, NOT_FINITE, TOO_FEW, CONSTANT, EXTREME_SPREAD = range(5)


class ConfidenceInterval(NamedTuple):
    """Floats for one fit, and arrays of ``batch_shape`` for a batch."""

    scale_low: Any
    scale_high: Any
    shape_low: Any
    shape_high: Any


def _plain(value: Array) -> Any:
    return value.item() if value.ndim == 0 else value


class Weibull(_core.Fits):
    """One shifted Weibull distribution, or a batch of them. It is immutable.

    With ``t = sign * x - small_score + translate``, the W-score of ``x`` is
    ``1 - exp(-(t / scale) ** shape)``. ``fit_high`` and ``fit_low`` return one. To build one,
    give its parameters: scalars, or arrays that broadcast to ``batch_shape``. Each attribute
    is a scalar for one fit and an array of ``batch_shape`` for a batch, which indexes like
    an array.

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
    ) -> None:
        if self._records is not None:
            raise AttributeError("a Weibull is immutable")
        given = {SHAPE: shape, SCALE: scale, SMALL: small_score, TRANSLATE: translate}
        given |= {SIGN: sign, TAILSIZE: tailsize}
        values = {field: as_reals(value, FIELDS[field]) for field, value in given.items()}
        batch_shape = np.broadcast_shapes(*(value.shape for value in values.values()))
        records = allocate(batch_shape + RECORD, FLOAT64)
        records[...] = np.nan
        for field, value in values.items():
            records[..., field] = value
        _check_parameters(records)
        records[..., EXCESS] = records[..., SCALE] - records[..., TRANSLATE]
        records[..., STATUS] = Status.FITTED
        self._adopt(records, None)

    @classmethod
    def _from_records(cls, records: Array, groups: Array | None = None) -> Self:
        fits = cls.__new__(cls)
        fits._adopt(dense(records, FLOAT64), None if groups is None else frozen(groups))
        return fits

    @property
    def shape(self) -> Any:
        """The Weibull shape parameter. For the batch's own shape see ``batch_shape``."""
        return _plain(self._records[..., SHAPE])

    @property
    def scale(self) -> Any:
        """The Weibull scale parameter, in units of ``t``."""
        return _plain(self._records[..., SCALE])

    @property
    def small_score(self) -> Any:
        """The least of ``sign * x`` in the tail."""
        return _plain(self._records[..., SMALL])

    @property
    def translate(self) -> Any:
        """The ``t`` of ``small_score``."""
        return _plain(self._records[..., TRANSLATE])

    @property
    def sign(self) -> Any:
        """1 for ``fit_high`` and -1 for ``fit_low``."""
        return _plain(self._records[..., SIGN].astype(np.int64))

    @property
    def tailsize(self) -> Any:
        """The number of values fitted."""
        return _plain(self._records[..., TAILSIZE].astype(np.int64))

    @property
    def is_valid(self) -> Any:
        """False for the fits that ``errors="nan"`` let fail. They score NaN."""
        return _plain(np.asarray(self._records[..., STATUS] == Status.FITTED))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """``()`` for one fit."""
        return self._records.shape[:-1]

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
        groups = None if self._groups is None else np.array(self._groups[parts])
        if len(parts) == 1 and isinstance(parts[0], np.ndarray) and parts[0].dtype.kind in "iu":
            require_memory(parts[0].size * self._records[:1].nbytes, "this many fits")
            return self._from_records(self._records.take(parts[0], axis=0), groups)
        # Tried on the batch axes alone, so that an error counts only those.
        self._records[..., 0][parts]
        return self._from_records(self._records[(*parts, slice(None))], groups)

    def __repr__(self) -> str:
        if self.batch_shape:
            valid = np.count_nonzero(self.is_valid)
            return f"<Weibull batch of shape {self.batch_shape}, {valid} valid>"
        names = ("shape", "scale", "small_score", "translate", "sign", "tailsize")
        return f"Weibull({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    def _broadcast(self, values: Array, name: str) -> Array:
        if not self.batch_shape:
            return values
        try:
            return np.broadcast_to(values, np.broadcast_shapes(values.shape, self.batch_shape))
        except ValueError:
            raise ValueError(
                f"{name} has shape {values.shape}, which does not broadcast against the fits' "
                f"batch_shape {self.batch_shape}; the fits go with the last axes of {name}"
            ) from None

    def _score_blocks(self, function: int, x: ArrayLike, out: Array | None) -> Any:
        x = self._broadcast(as_reals(x, "x"), "x")
        dtype = result_type(x)
        if out is not None:
            _check_out(out, x.shape)
            if not is_lazy(x) and _overlap_unsafely(x, out):
                x = x.copy()
        records = self._records
        # Elementwise work may follow memory order, and spare Fortran input a transposition.
        flip = out is None and not is_lazy(x) and x.flags.fnc
        if flip:
            padded = records.reshape((1,) * (x.ndim + 1 - records.ndim) + records.shape)
            x, records = x.T, np.moveaxis(padded.T, 0, -1)

        def work(index: _chunks.Index, result: Array, block: Array) -> None:
            fits, repeat = _fits_for_block(records, index)
            direct = result.dtype == dtype and result.flags.carray
            scores = result if direct else np.empty(result.shape, dtype)
            if not _core.score(function, fits, repeat, dense(block, dtype), scores):
                scores = np.array(block, FLOAT64, order="C")
                _core.score(function, fits, repeat, scores, scores)
            if scores is not result:
                with np.errstate(over="ignore"):
                    result[...] = scores

        scores = _chunks.map_blocks(work, [x], dtype, lead=x.ndim, out=out)
        if flip:
            return scores.T
        return scores if out is not None or is_lazy(scores) else _plain(scores)

    def inv(self, p: ArrayLike) -> Any:
        """The ``x`` whose W-score is ``p``. Shapes and precision as in ``w_score``.

        >>> fit = libmr.Weibull(shape=2.0, scale=1.0)
        >>> round(fit.inv(fit.w_score(0.25)), 12)
        0.25
        """
        p = self._broadcast(as_reals(p, "p"), "p")
        records = self._records

        def work(index: _chunks.Index, result: Array, block: Array) -> None:
            outside = (block < 0) | (block > 1)
            if outside.any():
                raise ValueError(f"p must be in [0, 1], not {block[outside].flat[0]}")
            with np.errstate(divide="ignore", over="ignore"):
                log_hazard = np.log(-np.log1p(-block.astype(FLOAT64, copy=False)))
                result[...] = value_at(_records_for_block(records, index), log_hazard)

        values = _chunks.map_blocks(work, [p], result_type(p), lead=p.ndim, cost=16)
        return values if is_lazy(values) else _plain(values)

    def confidence_interval(self, level: float = 0.95) -> ConfidenceInterval:
        """Wald bounds on log scale and log shape, from the observed information.

        Returns ``(scale_low, scale_high, shape_low, shape_high)``, each of ``batch_shape``.
        They take ``small_score`` as known, so they are optimistic for short tails.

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
        """Writes the fit to exactly ``path``, for ``libmr.load``.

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


def value_at(records: Array, log_hazard: Any) -> Array:
    """The ``x`` at which ``log(-logsf(x))`` is ``log_hazard``."""
    log_q = log_hazard / records[..., SHAPE]
    beyond_small = records[..., SCALE] * np.expm1(log_q) + records[..., EXCESS]
    if np.any(log_q < -1):  # there t is far below scale, and expm1 has lost its digits
        t = records[..., SCALE] * np.exp(log_q)
        beyond_small = np.where(log_q < -1, t - records[..., TRANSLATE], beyond_small)
    return (beyond_small + records[..., SMALL]) * records[..., SIGN]


def take_records(
    stored: _storage.Stored, batch_shape: tuple[int, ...], all_valid: bool = True
) -> Array:
    """The checked ``fits`` array of a stored model."""
    records = dense(stored.take("fits", "f", batch_shape + RECORD), FLOAT64)
    valid = records[..., STATUS] == Status.FITTED
    fits, failed = records[valid], records[~valid]
    _storage.require(valid.all() or not all_valid, "a fit is not valid")
    try:
        _check_parameters(fits)
        _check_parameters(failed, (SIGN, TAILSIZE))
    except ValueError as error:
        _storage.require(False, str(error))
    slip = np.abs(fits[:, SCALE] - fits[:, TRANSLATE] - fits[:, EXCESS])
    _storage.require(
        (slip <= 1e-9 * np.maximum(fits[:, SCALE], fits[:, TRANSLATE])).all(),
        "excess is not scale - translate",
    )
    _storage.require(np.isnan(failed[:, [SHAPE, SMALL]]).all(), "a failed fit has parameters")
    return records


def _check_parameters(
    records: Array, fields: tuple[int, ...] = (SHAPE, SCALE, TRANSLATE, SMALL, SIGN, TAILSIZE)
) -> None:
    for field in fields:
        values = records[..., field]
        if field == SMALL:
            sound, rule = np.isfinite(values), "finite"
        elif field == SIGN:
            sound, rule = np.abs(values) == 1, "1 or -1"
        elif field == TRANSLATE:
            sound, rule = (values >= 0) & (values <= 1e305), "finite and not negative"
        elif field == TAILSIZE:
            sound, rule = (values >= 0) & (values < 2**53) & (values == values.round()), "a count"
        else:
            sound, rule = (values >= 1e-305) & (values <= 1e305), "positive and finite"
        if not np.all(sound):
            raise ValueError(f"{FIELDS[field]} must be {rule}, not {values[~sound].flat[0]}")


def _check_out(out: Array, shape: tuple[int, ...]) -> None:
    if not isinstance(out, np.ndarray) or out.dtype.kind != "f":
        found = f"an array of {out.dtype}" if isinstance(out, np.ndarray) else type(out).__name__
        raise TypeError(f"out must be a NumPy array of floats, not {found}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")


def _overlap_unsafely(x: Array, out: Array) -> bool:
    """Scoring in place is safe; any other overlap would overwrite values not yet read."""
    same_places = (x.ctypes.data, x.strides, x.itemsize) == (
        out.ctypes.data,
        out.strides,
        out.itemsize,
    )
    return not same_places and np.may_share_memory(x, out)


def _records_for_block(records: Array, index: _chunks.Index) -> Array:
    """The records that broadcast against one block of the result."""
    own = index[len(index) - (records.ndim - 1) :]
    return records[
        tuple(part if size > 1 else slice(None) for part, size in zip(own, records.shape))
    ]


def _fits_for_block(records: Array, index: _chunks.Index) -> tuple[Array, int]:
    """A block's fits in the order in which its values meet them, and how often each repeats."""
    if records.ndim == 1:
        return records, 1
    fits = _records_for_block(records, index)
    shape = tuple(part.stop - part.start for part in index[len(index) - (fits.ndim - 1) :])
    varying = [axis for axis, size in enumerate(fits.shape[:-1]) if size > 1]
    if not varying:
        return dense(fits, FLOAT64), 1
    first, end = varying[0], varying[-1] + 1
    fits = fits.reshape(fits.shape[first:end] + RECORD)
    return dense(np.broadcast_to(fits, shape[first:end] + RECORD), FLOAT64), math.prod(shape[end:])
