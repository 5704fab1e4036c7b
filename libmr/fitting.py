"""Fits Weibull tails to rows and groups of values."""

from typing import Any, Literal

import numpy as np

from . import _core, _labels
from ._arrays import Array, ArrayLike, as_choice, as_count, as_reals
from ._record import STATUS
from ._tails.failures import failure_cause, too_few_values
from ._tails.groups import fit_groups
from ._tails.rows import fit_rows
from ._tails.rule import Rule, as_tailsize, as_translate, tail_counts
from .errors import FitError
from .weibull import Weibull


def fit_high(
    distances: ArrayLike,
    tailsize: int | float = 20,
    *,
    axis: int = -1,
    keepdims: bool = False,
    groups: ArrayLike | None = None,
    translate: float | Literal["auto"] = "auto",
    drop: int = 0,
    errors: Literal["raise", "nan"] = "raise",
) -> Weibull:
    """Fits a shifted Weibull to the largest values, by maximum likelihood.

    The least value of the tail is ``small_score``, and the distribution is fitted to
    ``t = x - small_score + translate``. Time is linear in the input, and extra memory in
    the tails.

    Parameters
    ----------
    distances : array of shape (n,), or a batch of any shape
        ``-inf`` masks a value: the fit is that of the other values.
    tailsize : int or float, default 20
        A count of at least 2, or a float in (0, 1] for that share of the values.
    axis : int, default -1
        The axis that each fit of a batch runs along.
    keepdims : bool, default False
        Keeps ``axis`` in ``batch_shape`` with length 1, so that the fits broadcast against
        ``distances``.
    groups : array of shape (n,), optional
        A label for each value. Each distinct label gets a fit, in sorted order. A group
        smaller than ``tailsize`` uses all its values.
    translate : "auto" or a positive number, default "auto"
        "auto" is the tail's mean excess over its least value, divided by its size, which
        frees W-scores from the unit of the distances. 1 gives libMR's numbers.
    drop : int, default 0
        How many of the largest values to leave out.
    errors : {"raise", "nan"}, default "raise"
        With "nan" a fit that fails is NaN and not ``is_valid``, in place of an error.

    Returns
    -------
    Weibull
        One fit for a 1-d array, and otherwise a batch.

    Raises
    ------
    FitError
        If the values hold NaN or ``+inf``, are too few, or have a constant tail.

    See Also
    --------
    fit_low : the same for the smallest values.

    References
    ----------
    Scheirer, Rocha, Micheals and Boult, "Meta-Recognition: The Theory and Practice of
    Recognition Score Analysis", TPAMI 2011.

    Examples
    --------
    >>> distances = np.random.default_rng(0).gamma(4.0, size=(3, 500))
    >>> fit = libmr.fit_high(distances[0], 20)
    >>> fit.w_score([1.0, 30.0]).round(3).tolist()
    [0.0, 1.0]
    >>> libmr.fit_high(distances, 20).batch_shape
    (3,)
    >>> libmr.fit_high(distances, 20, keepdims=True).w_score(distances).shape
    (3, 500)
    """
    return _fit(distances, tailsize, axis, keepdims, groups, translate, drop, errors, 1.0)


def fit_low(
    distances: ArrayLike,
    tailsize: int | float = 20,
    *,
    axis: int = -1,
    keepdims: bool = False,
    groups: ArrayLike | None = None,
    translate: float | Literal["auto"] = "auto",
    drop: int = 0,
    errors: Literal["raise", "nan"] = "raise",
) -> Weibull:
    """Fits a shifted Weibull to the smallest values, so W-scores rise as ``x`` falls.

    Parameters
    ----------
    distances : array of shape (n,), or a batch of any shape
        ``+inf`` masks a value: the fit is that of the other values.
    tailsize, axis, keepdims, groups, translate, drop, errors
        As in ``fit_high``, applied to ``-distances``.

    Returns
    -------
    Weibull
        One fit for a 1-d array, and otherwise a batch. Its ``sign`` is -1.

    Raises
    ------
    FitError
        If the values hold NaN or ``-inf``, are too few, or have a constant tail.

    Examples
    --------
    >>> fit = libmr.fit_low(np.linspace(5, 9, 200), 20)
    >>> fit.w_score([1.0, 30.0]).round(3).tolist()
    [1.0, 0.0]
    """
    return _fit(distances, tailsize, axis, keepdims, groups, translate, drop, errors, -1.0)


def _fit(
    distances: ArrayLike,
    tailsize: Any,
    axis: int,
    keepdims: bool,
    groups: ArrayLike | None,
    translate: Any,
    drop: int,
    errors: str,
    sign: float,
) -> Weibull:
    values = distances if type(distances) is np.ndarray else as_reals(distances, "distances")
    if groups is None and axis == -1 and not keepdims and errors in ("raise", "nan"):
        fit = _core.fit_if_simple(Weibull, values, tailsize, sign, translate, drop)
        if fit is not None:
            return fit

    values = as_reals(values, "distances")
    tailsize = as_tailsize(tailsize)
    rule = Rule(as_count(drop, "drop", 0), sign, as_translate(translate))
    strict = as_choice(errors, "errors", ("raise", "nan")) == "raise"
    if values.ndim == 0:
        raise FitError("distances is a single number; pass an array of them")
    axis = as_count(axis, "axis", -values.ndim, values.ndim - 1) % values.ndim
    if groups is None:
        records = _fit_along(values, axis, tailsize, rule, strict)
        return Weibull._from_records(np.expand_dims(records, axis) if keepdims else records)
    if keepdims:
        raise ValueError(
            "keepdims cannot be used with groups; to score each value against its own group, "
            "use fits[np.searchsorted(fits.groups, groups)].w_score(distances)"
        )
    return _fit_by_group(values, groups, tailsize, rule, strict)


def _fit_along(values: Array, axis: int, tailsize: float, rule: Rule, strict: bool) -> Array:
    length = values.shape[axis]
    count = tailsize if isinstance(tailsize, int) else int(tail_counts(tailsize, length, rule.drop))
    if count < 2 or count + rule.drop > length:
        raise FitError(too_few_values(values.shape, axis, tailsize, count, rule.drop))
    rows = values if axis == values.ndim - 1 else np.moveaxis(values, axis, -1)
    records = fit_rows(rows, tailsize, count, rule)
    if strict and records[..., STATUS].any():
        failed = np.argwhere(records[..., STATUS])
        index = tuple(failed[0].tolist())
        cause = failure_cause(records[index], rows[index])
        if not index:
            raise FitError(f"cannot fit distances: {cause}")
        place = ", ".join([*map(str, index[:axis]), ":", *map(str, index[axis:])])
        raise _batch_failure(f"distances[{place}]", cause, len(failed))
    return records


def _fit_by_group(
    values: Array, groups: ArrayLike, tailsize: float, rule: Rule, strict: bool
) -> Weibull:
    if values.ndim != 1:
        raise ValueError(
            f"with groups, distances must be 1-d, not of shape {values.shape}; "
            "pass distances.ravel() if it is a column"
        )
    labels = _labels.as_labels(groups, "groups", len(values))
    if not len(values):
        raise FitError("distances is empty; pass at least 2 values for each group")
    distinct, records = fit_groups(values, labels, tailsize, rule)
    if strict and records[:, STATUS].any():
        failed = np.flatnonzero(records[:, STATUS])
        label = distinct[failed[0]].item()
        cause = failure_cause(records[failed[0]], values, labels == label)
        raise _batch_failure(f"group {label!r}", cause, len(failed))
    return Weibull._from_records(records, distinct)


def _batch_failure(subject: str, cause: str, failures: int) -> FitError:
    return FitError(
        f'cannot fit {subject}: {cause}. errors="nan" keeps the fits that succeed '
        f"({failures} failed)"
    )
