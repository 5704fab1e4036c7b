"""Pictures. Each function takes ``ax=None`` and returns the axes. They need ``libmr[plot]``."""

from typing import Any

import numpy as np

from . import _drawing, _labels, metrics
from ._arrays import FLOAT64, ArrayLike, as_count, as_reals
from ._evaluation.inputs import Label, is_unknown, read_labels, read_scores
from .weibull import Weibull

__all__ = ["features_2d", "oscr", "score_histogram", "tail_fit"]


def oscr(
    labels: ArrayLike,
    predicted: ArrayLike,
    scores: ArrayLike,
    ax: Any = None,
    *,
    label: str | None = None,
    unknown_label: Label = None,
) -> Any:
    """The OSCR curve on a logarithmic FPR axis.

    Parameters
    ----------
    labels, predicted, scores, unknown_label
        As in ``metrics.oscr_curve``.
    ax : Matplotlib axes, optional
        Call again with the same axes to add a curve.
    label : str, optional
        The curve's name in the legend.

    Examples
    --------
    >>> libmr.plot.oscr([0, 1, -1], [0, 1, 1], [0.9, 0.1, 0.5], label="mine").get_xscale()
    'log'
    """
    return _drawing.draw_curves(
        {label: metrics.oscr_curve(labels, predicted, scores, unknown_label=unknown_label)}, ax
    )


def score_histogram(
    labels: ArrayLike,
    scores: ArrayLike,
    ax: Any = None,
    *,
    bins: int = 50,
    unknown_label: Label = None,
) -> Any:
    """The scores (n,) of known rows against those of unknown ones, each as shares of its kind.

    The outer bins also hold the farthest 0.1% on their side, which would squeeze the rest.

    Parameters
    ----------
    labels, scores, unknown_label
        As in ``metrics.oscr_curve``.
    ax : Matplotlib axes, optional
    bins : int

    Examples
    --------
    >>> libmr.plot.score_histogram([0, 1, -1], [0.9, 0.8, 0.1]).get_xlabel()
    'score'
    """
    labels, unknown = read_labels(labels, unknown_label)
    values = read_scores(scores, len(labels)).astype(FLOAT64)
    finite = values[np.isfinite(values)]
    limits = np.quantile(finite, [0.001, 0.999], method="nearest") if len(finite) else (0, 1)
    edges = np.histogram_bin_edges(limits, as_count(bins, "bins", 1, 10**6))
    ax, drawn = _drawing.axes(ax), []
    for name, part in (("known", values[~unknown]), ("unknown", values[unknown])):
        counts = np.histogram(part.clip(edges[0], edges[-1]), edges)[0]
        drawn.append(ax.stairs(counts / len(part), edges, fill=True, alpha=0.55, label=name))
    ax.set(xlabel="score", ylabel="share of rows")
    _drawing.legend(ax, drawn, loc="best")
    return ax


def features_2d(
    features: ArrayLike, labels: ArrayLike, ax: Any = None, *, unknown_label: Label = None
) -> Any:
    """A scatter of features, coloured by class, with unknown rows in black.

    Parameters
    ----------
    features : array of shape (n, 2)
    labels, unknown_label
        As in ``metrics.oscr_curve``, but there need be no unknown rows.
    ax : Matplotlib axes, optional

    Examples
    --------
    >>> test = libmr.toy_activations(unknown=0.3, seed=1)
    >>> len(libmr.plot.features_2d(test.features[:, :2], test.labels).collections)
    4
    """
    points = np.asarray(as_reals(features, "features"))
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"features must be (n, 2), not {points.shape}; project them first")
    labels = _labels.as_classes(labels, "labels", len(points))
    unknown = is_unknown(labels, unknown_label)
    ax = _drawing.axes(ax)
    size = float(np.clip(20000 / max(len(points), 1), 1.5, 20))
    style = {"s": size, "linewidths": 0, "rasterized": True}
    classes, codes = np.unique(labels[~unknown], return_inverse=True)
    known = points[~unknown]
    if len(classes) <= 10:
        drawn = [
            _drawing.named(ax.scatter(*known[codes == code].T, color=f"C{code}", **style), name)
            for code, name in enumerate(classes)
        ]
    else:  # too many for distinct colours, or for a legend
        drawn = [ax.scatter(*known.T, c=codes, cmap="turbo", label="known", **style)]
    if unknown.any():
        drawn.append(ax.scatter(*points[unknown].T, color="k", label="unknown", **style))
    ax.set_aspect("equal", adjustable="datalim")
    _drawing.legend(
        ax, drawn, loc="upper right", markerscale=(30 / size) ** 0.5, ncols=1 + len(drawn) // 7
    )
    return ax


def tail_fit(distances: ArrayLike, fit: Weibull, ax: Any = None) -> Any:
    """A probability plot of one ``fit`` against the ``distances`` (n,) that it came from.

    The points of a good tail size follow the diagonal, mostly within the band, which holds
    95% of samples from the fitted distribution at each point. Dropped values are left out.

    Parameters
    ----------
    distances : array of shape (n,)
    fit : Weibull
        One result of ``fit_high`` or ``fit_low``.
    ax : Matplotlib axes, optional

    Examples
    --------
    >>> distances = np.random.default_rng(0).gamma(4.0, size=1000)
    >>> libmr.plot.tail_fit(distances, libmr.fit_high(distances, 100)).get_ylabel()
    'observed value'
    """
    if not isinstance(fit, Weibull) or fit.batch_shape or not fit.is_valid or fit.tailsize < 2:
        raise ValueError("fit must be one valid result of fit_high or fit_low; index a batch")
    values = np.asarray(as_reals(distances, "distances"), FLOAT64)
    signed, count = fit.sign * values, fit.tailsize
    above, ties = np.sort(signed[signed > fit.small_score]), np.sum(signed == fit.small_score)
    if values.ndim != 1 or not ties or len(above) + ties < count:
        raise ValueError("distances must be the 1-d values that the fit came from")
    # With `drop` more values lie above small_score than the tail took.
    tail = np.append(np.full(max(count - len(above), 1), fit.small_score), above)[:count]

    p = (np.arange(count) + 0.5) / count
    # The log hazard of the i-th of n values is close to normal, with this standard error.
    hazard = -np.log1p(-p)
    error = np.sqrt(np.cumsum(1 / np.arange(count, 0, -1.0) ** 2)) / np.cumsum(
        1 / np.arange(count, 0, -1.0)
    )
    low, expected, high = (
        fit.inv(-np.expm1(-hazard * np.exp(z * error))) for z in (-1.96, 0, 1.96)
    )
    ax = _drawing.axes(ax)
    band = ax.fill_between(expected, low, high, color="0.88", label="95% band")
    (line,) = ax.plot(expected, expected, color="0.3", linewidth=1, label="fit")
    (dots,) = ax.plot(expected, fit.sign * tail, ".", label=f"tail of {count}")
    ax.set(xlabel="value that the fit expects", ylabel="observed value")
    _drawing.legend(ax, [dots, line, band], loc="upper left")
    return ax
