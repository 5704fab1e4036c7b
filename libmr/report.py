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
    logits: ArrayLike,
    labels: ArrayLike,
    features: ArrayLike | None = None,
    *,
    fprs: Sequence[float] = (0.001, 0.01, 0.1),
) -> Report:
    """Evaluates fitted detectors on ``logits`` (n, C), ``labels`` (n,) and ``features`` (n, d).

    Each detector gets the inputs that it was fitted on, and ``MaxSoftmax`` is always included.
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
    rows = read_rows(logits, "logits")
    labels = _labels.as_classes(labels, "labels", len(rows))
    baseline = _baseline(detectors, rows)
    truth = baseline._codes(labels, "labels")
    strays = (truth < 0) & ~metrics._is_unknown(labels)
    strays &= ~_labels.matches(labels, baseline.unknown_label)
    if strays.any():
        raise ValueError(
            f"labels[{strays.argmax()}] is {labels[strays][:1].tolist()[0]!r}, which is not one "
            f"of the detectors' classes; label unknown rows {baseline.unknown_label!r}"
        )

    entries = dict(detectors)
    if not any(isinstance(entry, MaxSoftmax) for entry in entries.values()):
        name = "MaxSoftmax (baseline)" if "MaxSoftmax" in entries else "MaxSoftmax"
        entries = {name: baseline} | entries
    outputs = {}
    for name, entry in entries.items():
        if isinstance(entry, Detector):
            outputs[name] = _assess(name, entry, logits, features)
        elif isinstance(entry, tuple) and len(entry) == 2:
            predicted = _labels.as_classes(entry[0], "predicted", len(rows))
            outputs[name] = baseline._codes(predicted, "predicted"), as_reals(entry[1], "scores")
        else:
            raise TypeError(f"{name!r} is neither a libmr detector nor (predicted, scores)")
    return Report(truth, outputs, fprs)


def _baseline(detectors: Mapping[Any, Any], logits: Array) -> MaxSoftmax:
    """A MaxSoftmax with the classes that all the detectors share."""
    layouts = [d._state.layout for d in detectors.values() if isinstance(d, Detector)]
    classes = layouts[0].classes if layouts else np.arange(logits.shape[-1])
    if not all(np.array_equal(layout.classes, classes) for layout in layouts):
        raise ValueError("the detectors were fitted on different classes; compare like with like")
    baseline = MaxSoftmax(unknown_label=layouts[0].unknown_label if layouts else -1)
    return baseline.fit(np.broadcast_to(0.0, (len(classes), *logits.shape[1:])), classes)


def _assess(
    name: Any, detector: Detector[Any], logits: ArrayLike, features: ArrayLike | None
) -> tuple[Array, Array]:
    """Each row's best class code and score, from one pass."""
    state = detector._state
    uses_features = not detector._takes_logits or state.layout.feature_shape is not None
    if uses_features and features is None:
        raise ValueError(f"{name!r} was fitted on features; pass the test rows' as features=")
    if detector._takes_logits:
        rows = detector._read(state.layout, logits, features if uses_features else None)
    else:
        rows = detector._read(state.layout, features, None)
    both = detector._report(state.model, rows, lambda v: np.column_stack(v[:2]), FLOAT64, (2,))
    best, scores = np.asarray(both).T
    return best.astype(np.intp), scores
