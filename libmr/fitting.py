"""Fits Weibull tails to rows and groups of values."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from . import _blocks, _core, _labels
from ._arrays import (
    FLOAT64,
    INDEX,
    Array,
    ArrayLike,
    allocate,
    as_choice,
    as_count,
    as_number,
    as_reals,
    dense,
    is_lazy,
    lossless_type,
)
from ._thinning import thin_rows
from .errors import FitError
from .weibull import RECORD, STATUS, TAILSIZE, Status, Weibull

# One fit cannot be interrupted, and this many values take it under a second.
LONGEST_TAIL = 50_000_000


def fit_high(
    distances: ArrayLike,
    tailsize: int | float = 20,
    *,
    axis: int = -1,
    groups: ArrayLike | None = None,
    translate: float | Literal["auto"] = 1.0,
    drop: int = 0,
    errors: Literal["raise", "nan"] = "raise",
) -> Weibull:
    """Fits a shifted Weibull to the largest values, by maximum likelihood.

    The least value of the tail is ``small_score``, and the distribution is fitted to
    ``t = x - small_score + translate`` (Scheirer, Rocha, Micheals and Boult, TPAMI 2011).
    Time is linear in the input, and extra memory in the tails.

    Parameters
    ----------
    distances : array of shape (n,), or a batch of any shape
    tailsize : a count of at least 2, or a float in (0, 1] for that share of the values
    axis : the axis that each fit of a batch runs along
    groups : array of shape (n,), optional
        A label for each value. Each distinct label gets a fit, in sorted order. A group
        smaller than ``tailsize`` uses all its values.
    translate : a positive number, or "auto"
        "auto" takes the tail's range, which frees W-scores from the unit of the distances.
    drop : how many of the largest values to skip
    errors : "raise" or "nan"
        With "nan" a fit that fails is NaN and not ``is_valid``, in place of a ``FitError``.

    Examples
    --------
    >>> distances = np.random.default_rng(0).gamma(4.0, size=(3, 500))
    >>> fit = libmr.fit_high(distances[0], 20)
    >>> fit.w_score([1.0, 30.0]).round(3).tolist()
    [0.0, 1.0]
    >>> libmr.fit_high(distances, 20).batch_shape
    (3,)
    """
    return _fit(distances, tailsize, axis, groups, translate, drop, errors, 1.0)


def fit_low(
    distances: ArrayLike,
    tailsize: int | float = 20,
    *,
    axis: int = -1,
    groups: ArrayLike | None = None,
    translate: float | Literal["auto"] = 1.0,
    drop: int = 0,
    errors: Literal["raise", "nan"] = "raise",
) -> Weibull:
    """``fit_high`` on the smallest values, with the same shapes: W-scores rise as ``x`` falls.

    >>> fit = libmr.fit_low(np.linspace(5, 9, 200), 20)
    >>> fit.w_score([1.0, 30.0]).round(3).tolist()
    [1.0, 0.0]
    """
    return _fit(distances, tailsize, axis, groups, translate, drop, errors, -1.0)


class _Rule(NamedTuple):
    """The kernels' last three arguments."""

    drop: int
    sign: float
    translate: float


def as_tailsize(tailsize: Any) -> int | float:
    """An int for a count, and a float for a share."""
    if getattr(tailsize, "ndim", None) == 0:
        tailsize = tailsize.item()
    if isinstance(tailsize, float) and 0 < tailsize <= 1:
        return tailsize
    try:
        return as_count(tailsize, "tailsize", 2)
    except ValueError as error:
        raise type(error)(
            f"tailsize must be a count of at least 2 or a float in (0, 1], not {tailsize!r}"
        ) from None


def as_translate(translate: Any) -> float:
    """0 stands for "auto"."""
    if not isinstance(translate, str):
        return as_number(translate, "translate", 0, 1e300, "()")
    if translate != "auto":
        raise ValueError(f'translate must be a positive number or "auto", not {translate!r}')
    return 0.0


def tail_counts(tailsize: int | float, available: Any, drop: int = 0) -> Any:
    """How many of the ``available`` values each tail takes."""
    wanted = tailsize if isinstance(tailsize, int) else np.floor(tailsize * available + 0.5)
    return np.maximum(np.minimum(wanted, available - drop), 0).astype(INDEX)


def _fit(
    distances: ArrayLike,
    tailsize: Any,
    axis: int,
    groups: ArrayLike | None,
    translate: Any,
    drop: int,
    errors: str,
    sign: float,
) -> Weibull:
    values = distances if type(distances) is np.ndarray else as_reals(distances, "distances")
    if groups is None and axis == -1 and errors in ("raise", "nan"):
        fit = _core.fit_if_simple(Weibull, values, tailsize, sign, translate, drop)
        if fit is not None:
            return fit

    values = as_reals(values, "distances")
    tailsize = as_tailsize(tailsize)
    rule = _Rule(as_count(drop, "drop", 0), sign, as_translate(translate))
    strict = as_choice(errors, "errors", ("raise", "nan")) == "raise"
    if values.ndim == 0:
        raise FitError("distances is a single number; pass an array of them")
    axis = as_count(axis, "axis", -values.ndim, values.ndim - 1) % values.ndim
    if groups is not None:
        return _fit_groups(values, groups, tailsize, rule, strict)
    return _fit_rows(values, axis, tailsize, rule, strict)


def _check_limit(count: int) -> None:
    if count > LONGEST_TAIL:
        raise ValueError(
            f"tailsize plus drop is {count:,}, past the limit of {LONGEST_TAIL:,}; "
            "fit a shorter tail or a sample"
        )


def _fit_rows(values: Array, axis: int, tailsize: float, rule: _Rule, strict: bool) -> Weibull:
    length = values.shape[axis]
    count = tailsize if isinstance(tailsize, int) else int(tail_counts(tailsize, length, rule.drop))
    keep = count + rule.drop
    if count < 2 or keep > length:
        raise FitError(_too_few(values.shape, axis, tailsize, count, rule.drop))
    _check_limit(keep)
    rows = values if axis == values.ndim - 1 else np.moveaxis(values, axis, -1)
    dtype = lossless_type(rows)

    def thin(piece: Array, kept: int) -> Array:
        return _core.keep_extremes(dense(piece, dtype), kept, rule.sign)

    def work(index: _blocks.Index, out: Array, block: Array) -> None:
        _core.fit_rows(dense(block, dtype), out, count, *rule)

    short = thin_rows(thin, rows, keep, dtype)
    cost = short.shape[-1] + 4 * count
    records = np.asarray(
        _blocks.map_blocks(work, [short], FLOAT64, RECORD, lead=rows.ndim - 1, cost=cost)
    )
    if strict and records[..., STATUS].any():
        failed = np.argwhere(records[..., STATUS])
        index = tuple(failed[0].tolist())
        place = ", ".join([*map(str, index[:axis]), ":", *map(str, index[axis:])])
        subject = f"distances[{place}]" if index else "distances"
        raise _failure(subject, records[index], len(failed), bool(index), rows[index])
    return Weibull._from_records(records)


def _too_few(shape: tuple[int, ...], axis: int, tailsize: float, count: int, drop: int) -> str:
    length = shape[axis]
    asked = f"tailsize={tailsize}" + (f" with drop={drop}" if drop else "")
    found = f"distances has {length}" + (f" along axis {axis}" if len(shape) > 1 else "")
    if length == 1 and len(shape) > 1:
        advice = f"its shape {shape} makes it a batch of columns, so pass distances.ravel()"
    else:
        advice = "pass more values" + ("" if count < 2 else " or a smaller tailsize")
    need = (
        f"takes {count} values and a fit needs 2" if count < 2 else f"needs {count + drop} values"
    )
    return f"{asked} {need}, but {found}; {advice}"


def _fit_groups(
    values: Array, groups: ArrayLike, tailsize: float, rule: _Rule, strict: bool
) -> Weibull:
    if values.ndim != 1:
        raise ValueError(
            f"with groups, distances must be 1-d, not of shape {values.shape}; "
            "pass distances.ravel() if it is a column"
        )
    labels = _labels.as_labels(groups, "groups", len(values))
    if not len(values):
        raise FitError("distances is empty; pass at least 2 values for each group")
    distinct, sizes = _labels.count(labels)
    encode = partial(_labels.encode, distinct)
    kept, starts = group_extremes(
        values, labels, encode, tail_counts(tailsize, sizes, rule.drop) + rule.drop, rule.sign
    )
    records = fit_ragged(kept, starts, tail_counts(tailsize, sizes, rule.drop), *rule)
    if strict and records[:, STATUS].any():
        failed = np.flatnonzero(records[:, STATUS])
        label = distinct[failed[0]].item()
        raise _failure(
            f"group {label!r}", records[failed[0]], len(failed), True, values, labels == label
        )
    return Weibull._from_records(records, distinct)


def group_extremes(
    values: Array, labels: Array, encode: Callable[[Array], Array], keep: Array, sign: float
) -> tuple[Array, Array]:
    """Each group's ``keep`` most extreme values, group after group, and where each starts."""
    _check_limit(int(keep.max()))
    keep = np.maximum(keep, 1)
    dtype = lossless_type(values)

    def thin(block: Array, block_labels: Array) -> tuple[Array, Array]:
        codes = dense(encode(block_labels), INDEX)
        return _core.keep_group_extremes(dense(block, dtype), codes, keep, sign)

    def merge(*parts: tuple[Array, Array]) -> tuple[Array, Array]:
        codes = [np.repeat(np.arange(len(keep)), np.diff(starts)) for _, starts in parts]
        joined = np.concatenate([kept for kept, _ in parts])
        return _core.keep_group_extremes(joined, np.concatenate(codes), keep, sign)

    # Blocks must outweigh the tails, or merging would cost more than thinning saves.
    rows = max(_blocks.tiles.BLOCK // 2, min(8 * int(keep.sum()), 1 << 23), len(keep))
    kept, starts = _blocks.reduce_blocks(thin, merge, [values, labels], rows)
    return dense(kept, dtype), dense(starts, INDEX)


def fit_ragged(
    values: Array, starts: Array, counts: Array, drop: int, sign: float, translate: float
) -> Array:
    """The records of fits to the tails of ``values[starts[i]:starts[i + 1]]``."""
    records = allocate(counts.shape + RECORD, FLOAT64)
    cuts = np.searchsorted(starts[:-1], np.arange(0, starts[-1] + 1, _blocks.tiles.BLOCK // 8))

    def work(span: slice) -> None:
        own = starts[span.start : span.stop + 1]
        _core.fit_ragged(values, own, counts[span], records[span], drop, sign, translate)

    _blocks.run(work, _blocks.between(np.union1d(cuts, len(counts))))
    return records


def failure_cause(status: int, tailsize: int) -> str:
    return {
        Status.NOT_FINITE: "it holds NaN or infinity; remove such values",
        Status.TOO_FEW: f"its tail has {tailsize} of the 2 values that a fit needs",
        Status.CONSTANT: f"all {tailsize} values of the tail are equal; try a longer tail",
        Status.EXTREME_SPREAD: "the tail's range is too large or small for float64 beside "
        "translate; rescale the values",
    }[Status(status)]


def _failure(
    subject: str, record: Array, failures: int, batch: bool, row: Array, member: Any = True
) -> FitError:
    cause = failure_cause(int(record[STATUS]), int(record[TAILSIZE]))
    if record[STATUS] == Status.NOT_FINITE:
        with np.errstate(over="ignore"):
            wide = row.astype(FLOAT64) if row.dtype.char == "g" or is_lazy(row) else row
        position = int((~np.isfinite(wide) & member).argmax())
        cause = f"it holds {float(wide[position])} at index {position}; remove NaN and infinity"
    advice = f'. errors="nan" keeps the fits that succeed ({failures} failed)' if batch else ""
    return FitError(f"cannot fit {subject}: {cause}{advice}")
