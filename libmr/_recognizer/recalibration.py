"""Keeps a calibrated rejection rate through a change of the model.

``calibrate`` stores its rows with the model. After a change they are scored again.
"""

from typing import Any

import numpy as np

from .._arrays import FLOAT64, Array, dense, frozen
from .._detector.calibration import Calibration, Request
from .._detector.contract import State
from .._detector.rows import Source
from .._math.sampling import spread_sample
from ..errors import FitError
from .native import Scorer
from .points import Queries
from .sample import read_queries
from .whitening import Whitening

MOST_ROWS = 10_000
NAMES = ("calibration_rows", "calibration_summaries", "calibrated")


def calibration_arrays(state: State, source: Source, request: Request) -> dict[str, Array]:
    """The rows to keep, and which classes they stand for."""
    groups = len(state["counts"]) if request.per_class else 1
    chosen = spread_sample(len(source), max(MOST_ROWS, 4 * groups * request.fewest_rows))
    points, summaries = read_queries(source, chosen, state["columns"])
    arrays = {
        "calibration_rows": Whitening.of(state).to_rows(points),
        "calibrated": np.ones(len(state["counts"]), bool),
    }
    return arrays if summaries is None else arrays | {"calibration_summaries": summaries}


def calibration_queries(state: State) -> Queries:
    points = Whitening.of(state).to_points(state["calibration_rows"])
    return Queries(points, state.get("calibration_summaries"))


def keep_rows(state: State, kept: Array) -> dict[str, Any]:
    return {**state, **{name: state[name][kept] for name in NAMES[:2] if name in state}}


def without_classes(state: State, scorer: Scorer, kept: Array) -> dict[str, Any]:
    """The rows have no labels, so those go that are predicted as a class that is not kept."""
    if len(state["calibration_rows"]):
        state = keep_rows(state, kept[scorer.weigh_stored(calibration_queries(state)).best])
    return {**state, "calibrated": state["calibrated"][kept]}


def carried_over(old: State, new: State) -> dict[str, Any]:
    """What a new fit takes from the state before it, in its own whitened space."""
    arrays = {name: old[name] for name in (*NAMES, "examples_seen") if name in old}
    if "calibration_rows" in old:
        arrays["calibration_rows"] = Whitening.of(new).to_rows(calibration_queries(old).points)
    return arrays


def recalibrate(state: State, scorer: Scorer, request: Request) -> Calibration:
    """Classes that came after ``calibrate`` have no rows there, so held-out scores stand in."""
    counts, covered = state["counts"], state["calibrated"]
    scores, best = np.empty(0), np.empty(0, np.intp)
    if len(state["calibration_rows"]):
        best, scores = scorer.weigh_stored(calibration_queries(state))[:2]
    own, predicted = state["held_classes"]
    stand_ins = np.flatnonzero(~covered[own])
    if len(scores) < min(request.fewest_rows, len(own)):  # the changes have used them up
        stand_ins = np.arange(len(own))
    elif covered.any() and not request.per_class:
        wanted = round(len(scores) * counts[~covered].sum() / counts[covered].sum())
        stand_ins = stand_ins[spread_sample(len(stand_ins), max(wanted, 1))]
    scores = np.concatenate([scores, state["held_scores"][stand_ins]])
    best = np.concatenate([best, predicted[stand_ins]])
    try:
        return Calibration.measure(scores, best, len(counts), request)
    except FitError as error:
        raise FitError(
            f"this change leaves {len(scores):,} rows to hold reject={request.reject} by, which is "
            "too few; first calibrate on more rows, or ask for less"
        ) from error


def moved_threshold(threshold: Any, old: State, new: State, sources: Array) -> Calibration:
    """A threshold that was set by hand keeps its rank among the held-out scores.

    ``sources`` has each class's old place, or -1 for a new class.
    """
    if np.ndim(threshold):
        threshold = np.append(threshold, np.sort(threshold)[len(threshold) // 2])[sources]
    levels = np.linspace(0, 1, 201)
    before, after = (np.quantile(dense(s["held_scores"], FLOAT64), levels) for s in (old, new))
    moved = threshold + np.interp(threshold, before, after - before)
    return Calibration(frozen(moved) if np.ndim(moved) else float(moved))
