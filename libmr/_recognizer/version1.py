"""The kinds of evidence that libmr 1.0 measured, for the models that it stored.

Each of two views, of the features and of their directions, holds the stored rows as whitened
offsets from their class means.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core, _storage
from .._arrays import FLOAT64, Array, dense, result_type
from .._detector.contract import Assessment, Kernel, State
from .._detector.layout import Layout
from .._detector.rows import Rows, widened
from .._math import Namespace, Tensor, numpy_namespace
from .._math.neighbors import StoredRows
from .._math.softmax import best_and_log_odds
from .._math.vectors import lengths, unit_length
from .._record import TRANSLATE, take_records
from .evidence import Findings
from .fusion import Weight, fuse, fusion_table, probabilities
from .points import vectors_of
from .sample import class_spans

KINDS = ("doubt", "mahalanobis", "nearest_direction", "nearest_row")
VIEWS = ("position", "direction")
# In units of the features' own size. It keeps float32 finite for any input.
FARTHEST = 1e8


def _offsets(xp: Namespace, state: State, view: str, vectors: Tensor, codes: Tensor) -> Tensor:
    residuals = vectors - xp.take(state[f"{view}_means"], codes, axis=0)
    residuals = xp.clip(residuals / state[f"{view}_size"], -FARTHEST, FARTHEST)
    axes = state[f"{view}_axes"]
    return state[f"{view}_gain"] * (residuals - residuals @ axes @ axes.T)


def _nearest(xp: Namespace, state: State, view: str, offsets: Tensor, codes: Tensor) -> Tensor:
    """The distance to the nearest stored row of each query's class."""
    rows = state[f"{view}_rows"]
    closeness = offsets @ rows.T - xp.sum(rows * rows, axis=1) / 2
    nearest = xp.argmax(xp.where(state["codes"] == codes[:, None], closeness, -1e30), axis=1)
    return lengths(xp, offsets - xp.take(rows, nearest, axis=0))


def _within_class(
    xp: Namespace, state: State, directions: Tensor, positions: Tensor, codes: Tensor
) -> list[Tensor]:
    """The last three kinds, but for the class's gain on the first."""
    axes = xp.take(state["class_axes"], codes, axis=0)
    along = (directions[:, None, :] @ axes @ xp.matrix_transpose(axes))[:, 0, :]
    return [
        lengths(xp, directions - along),
        _nearest(xp, state, "direction", directions, codes),
        _nearest(xp, state, "position", positions, codes),
    ]


def define_findings(
    xp: Namespace, state: State, rows: Rows, within_class: Callable[..., Any] = _within_class
) -> Findings:
    (best, log_odds), vectors = best_and_log_odds(xp, rows.logits), vectors_of(xp, rows)
    positions = _offsets(xp, state, "position", vectors, best)
    directions = _offsets(xp, state, "direction", unit_length(xp, vectors), best)
    length, *nearest = within_class(xp, state, directions, positions, best)
    mahalanobis = xp.take(state["class_gains"], best, axis=0) * length
    evidence = xp.stack([-log_odds, mahalanobis, *nearest], axis=1)
    return Findings(best, fuse(xp, state["fusion"], evidence), evidence)


def definition_tables(state: State) -> dict[str, Any]:
    codes = np.repeat(np.arange(len(state["class_gains"])), np.diff(state["starts"]))
    return {**state, "codes": codes, "fusion": fusion_table(state["fits"], state["weights"])}


class Version1Kernel(Kernel):
    """The definition in float64, with a loop over the classes present."""

    float_type = staticmethod(result_type)

    def __init__(self, state: State) -> None:
        self.tables = definition_tables(state)
        self.views = {view: StoredRows(state[f"{view}_rows"]) for view in VIEWS}

    def _within_class(
        self, xp: Namespace, state: State, directions: Array, positions: Array, codes: Array
    ) -> Array:
        order, found = np.argsort(codes, kind="stable"), np.empty((3, len(codes)))
        views = [self.views["direction"], self.views["position"]]
        queries = [view.prepare(a[order]) for view, a in zip(views, (directions, positions))]
        for run in class_spans(codes[order]):
            code, own = codes[order[run.start]], order[run]
            axes, offsets = state["class_axes"][code], directions[own]
            found[0, own] = lengths(np, offsets - offsets @ axes @ axes.T)
            for out, view, asked in zip(found[1:], views, queries):
                among = slice(*state["starts"][code : code + 2])
                for span, pairs in view.blocks(asked.part(run), among):
                    out[own[span]] = view.distances(_core.nearest(pairs, 1)[:, 0])
        return found

    def find(self, rows: Rows) -> Findings:
        xp = numpy_namespace()
        with np.errstate(over="ignore"):
            return define_findings(xp, self.tables, widened(rows), self._within_class)

    def stored_rows(self) -> Array:
        return self.tables["position_rows"]

    def as_stored(self, rows: Rows) -> Array:
        vectors = vectors_of(np, widened(rows))
        return _offsets(np, self.tables, "position", vectors, rows.logits.argmax(axis=1))

    def assess(self, rows: Rows, proba: Array | None) -> Assessment:
        found = self.find(rows)
        if proba is not None:
            xp = numpy_namespace()
            proba[...] = probabilities(xp, self.tables, widened(rows).logits, found.scores)
        return Assessment(found.best, found.scores)


def read_state(stored: _storage.Stored, layout: Layout) -> dict[str, Any]:
    """From a version 1 file, or from a later one to which such a model was saved."""
    classes, width = len(layout.classes), (layout.feature_shape or layout.row_shape)[-1]
    fits, starts = take_records(stored, (len(KINDS),)), stored.take_starts("starts", classes)
    if stored.version == 1:
        threshold, softness = -stored.take_finite("limit", ()), stored.take_finite("spread", ())
    else:
        threshold, softness = (stored.take_finite(name, ()) for name in ("threshold", "softness"))
    _storage.require(min(softness, fits[:, TRANSLATE].min()) > 1e-9, "a scale is not positive")
    state = {
        "kinds": np.array(KINDS),
        "weights": np.array([Weight(1 / len(KINDS))] * len(KINDS)),
        "fits": fits,
        "threshold": threshold,
        "softness": softness,
        "starts": starts,
        "class_gains": stored.take_finite("class_gains", (classes,), 10),
        "class_axes": stored.take_finite("class_axes", (classes, width, None), 2),
    }
    for view in VIEWS:
        state |= {
            f"{view}_size": stored.take_finite(f"{view}_size", ()),
            f"{view}_gain": stored.take_finite(f"{view}_gain", (), 10),
            f"{view}_means": dense(stored.take_finite(f"{view}_means", (classes, width)), FLOAT64),
            f"{view}_axes": stored.take_finite(f"{view}_axes", (width, None), 2),
            f"{view}_rows": stored.take_finite(f"{view}_rows", (int(starts[-1]), width), 1e9),
        }
        _storage.require(state[f"{view}_size"] > 1e-200, f"{view}_size is not positive")
    return state
