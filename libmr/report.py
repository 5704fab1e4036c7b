"""Detectors side by side on one test set."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import _labels, metrics, plot
from ._arrays import FLOAT64, Array, ArrayLike, as_reals
from .detectors import Detector, MaxSoftmax
from .detectors.inputs import read_rows


class Report:
    """What ``compare`` found. It prints as a table of percentages, in notebooks too.

    ``report[name]`` is a dict of that detector's figures as fractions, so
    ``pandas.DataFrame(report.results).T`` is the table. ``curves[name]`` is its OSCR curve.

    >>> test = libmr.toy_activations(unknown=0.3, seed=1)
    >>> report = libmr.compare({}, *test)
    >>> list(report["MaxSoftmax"])[:3]
    ['accuracy', 'OSCR area', 'AUROC']
    """

    def __init__(
        self, labels: Array, outputs: Mapping[Any, tuple[Array, Array]], fprs: Sequence[float]
    ) -> None:
        self.curves = {name: metrics.oscr_curve(labels, *out) for name, out in outputs.items()}
        self.results: dict[Any, dict[str, float]] = {}
        for name, curve in self.curves.items():
            self.results[name] = {
                "accuracy": float(curve[1][-1]),
                "OSCR area": metrics._area(*curve[:2]),
                "AUROC": metrics.auroc(labels, outputs[name][1]),
                **{f"CCR at {100 * fpr:g}% FPR": metrics._best_within(curve, fpr) for fpr in fprs},
            }

    def __getitem__(self, name: Any) -> dict[str, float]:
        return self.results[name]

    def _cells(self) -> list[list[str]]:
        header = ["detector", *next(iter(self.results.values()))]
        return [header] + [
            [_printable(name), *(f"{100 * value:.2f}" for value in figures.values())]
            for name, figures in self.results.items()
        ]

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells)]
        return "\n".join(
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in cells
        )

    def _repr_html_(self) -> str:
        from html import escape

        def line(tag: str, row: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in row)}</tr>"

        header, *rows = self._cells()
        body = "".join(line("td", row) for row in rows)
        # The classes keep a notebook from typesetting a name with dollar signs.
        table = '<table class="tex2jax_ignore mathjax_ignore">'
        return f"{table}<thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"

    def plot(self, ax: Any = None) -> Any:
        """Draws the OSCR curves, and returns the axes.

        >>> test = libmr.toy_activations(unknown=0.3, seed=1)
        >>> len(libmr.compare({}, *test).plot().lines)
        1
        """
        return plot._draw_curves(self.curves, ax)


def _printable(name: Any) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))


def compare(
    detectors: Mapping[Any, Any],
    logits: ArrayLike | None,
    labels: ArrayLike,
    features: ArrayLike | None = None,
    *,
    fprs: float | Sequence[float] = (0.001, 0.01, 0.1),
) -> Report:
    """Evaluates fitted detectors on ``logits`` (n, C), ``labels`` (n,) and ``features`` (n, d).

    Each detector gets the inputs that it was fitted on, and ``MaxSoftmax`` is always included
    unless ``logits`` is None. The table gives the CCR at each of ``fprs``.
    In place of a detector, give ``(predicted, scores)`` from a method of your own.

    >>> logits, y, features = libmr.toy_activations()
    >>> test = libmr.toy_activations(unknown=0.3, seed=1)
    >>> meta = libmr.MetaRecognizer().fit(logits, y, features=features)
    >>> report = libmr.compare({"meta": meta}, *test)
    >>> report["meta"]["OSCR area"] > report["MaxSoftmax"]["OSCR area"]
    True
    """
    if not isinstance(detectors, Mapping):
        raise TypeError("detectors must be a dict from names to fitted detectors")
    fitted = [entry for entry in detectors.values() if isinstance(entry, Detector)]
    rows = None if logits is None else read_rows(logits, "logits")
    labels = _labels.as_classes(labels, "labels", None if rows is None else len(rows))
    baseline = _baseline(fitted, rows, labels)
    truth = baseline._codes(labels, "labels")
    strays = (truth < 0) & ~metrics._is_unknown(labels, baseline.unknown_label)
    if strays.any():
        raise ValueError(
            f"labels[{strays.argmax()}] is {labels[strays][:1].tolist()[0]!r}, which is not one "
            f"of the detectors' classes; label unknown rows {baseline.unknown_label!r}"
        )

    entries = dict(detectors)
    if rows is not None and not any(isinstance(entry, MaxSoftmax) for entry in fitted):
        name = "MaxSoftmax (baseline)" if "MaxSoftmax" in entries else "MaxSoftmax"
        entries = {name: baseline} | entries
    if not entries:
        raise ValueError("there is nothing to compare; pass detectors or logits")
    outputs = {}
    for name, entry in entries.items():
        if isinstance(entry, Detector):
            outputs[name] = _assess(name, entry, logits, features)
        elif isinstance(entry, tuple) and len(entry) == 2:
            predicted = _labels.as_classes(entry[0], "predicted", len(labels))
            outputs[name] = baseline._codes(predicted, "predicted"), as_reals(entry[1], "scores")
        else:
            raise TypeError(f"{name!r} is neither a libmr detector nor (predicted, scores)")
    return Report(truth, outputs, np.atleast_1d(as_reals(fprs, "fprs")).tolist())


def _baseline(detectors: list[Detector[Any]], logits: Array | None, labels: Array) -> MaxSoftmax:
    """A MaxSoftmax with the classes that all the detectors share, or else those of the test."""
    layouts = [detector._state.layout for detector in detectors]
    if layouts:
        classes = layouts[0].classes
    elif logits is None or _labels.is_text(labels):
        classes = _labels.count(labels[~metrics._is_unknown(labels, None)])[0]
    else:
        classes = np.arange(logits.shape[-1])
    if not all(np.array_equal(layout.classes, classes) for layout in layouts):
        raise ValueError("the detectors were fitted on different classes; compare like with like")
    row_shape = classes.shape if logits is None else logits.shape[1:]
    if row_shape[-1] != len(classes):
        raise ValueError(
            f"logits has {row_shape[-1]} columns for {len(classes)} classes; "
            "if you have only features, pass logits=None and features="
        )
    baseline = MaxSoftmax(unknown_label=layouts[0].unknown_label if layouts else -1)
    return baseline.fit(np.broadcast_to(0.0, (len(classes), *row_shape)), classes)


def _assess(
    name: Any, detector: Detector[Any], logits: ArrayLike, features: ArrayLike | None
) -> tuple[Array, Array]:
    """Each row's best class code and score, from one pass."""
    state = detector._state
    uses_features = not detector._takes_logits or state.layout.feature_shape is not None
    if uses_features and features is None:
        raise ValueError(f"{name!r} was fitted on features; pass the test rows' features too")
    if detector._takes_logits and logits is None:
        raise ValueError(f"{name!r} was fitted on logits; pass the test rows' logits too")
    if detector._takes_logits:
        rows = detector._read(state.layout, logits, features if uses_features else None)
    else:
        rows = detector._read(state.layout, features, None)
    both = detector._report(state.model, rows, lambda v: np.column_stack(v[:2]), FLOAT64, (2,))
    best, scores = np.asarray(both).T
    return best.astype(np.intp), scores
