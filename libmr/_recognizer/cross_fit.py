"""Fits a model to a sample. Its scales and threshold come from rows that are held out in turn."""

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._arrays import FLOAT32, INDEX, Array
from .._detector.contract import State
from .._detector.held_out import held_out_threshold
from .._detector.memorization import Strays, stray_step
from .._math.sampling import spread_sample
from .._math.softmax import log_softmax
from .._math.statistics import class_sizes
from .._math.vectors import lengths, unit_length
from ..errors import FitError, FitWarning
from .class_size import OCTAVES, size_curves, thinning_steps
from .evidence import Findings
from .folds import FOLDS, Folds, make_folds
from .fusion import (
    EXAMPLE_KIND,
    WITH_LOGITS,
    WITHOUT_LOGITS,
    example_weight,
    fit_weibulls,
    fuse,
    fusion_table,
)
from .geometry import fit_geometry, store_rows
from .native import Scorer
from .points import Queries, moved_queries, own_margins
from .sample import Sample, ranks_in_class, rest_arrays
from .tables import MOST_SEARCHED, make_tables, mean_directions, size_costs, size_offsets
from .whitening import Whitening, by_blocks

# Further folds are held out until this many rows have been.
ENOUGH_HELD, ENOUGH_THINNED = 1500, 150
FEWEST_HELD = 4
TOO_FEW_TO_HOLD_OUT = (
    "nearly every class has a single row, so nothing shows how far a new row strays and the "
    "rejection rate is a guess; add rows, or calibrate"
)
# The most by which the default threshold is lowered for an overfitted classifier.
MOST_ALLOWANCE = 0.12


class HeldOut(NamedTuple):
    codes: Array
    found: Findings
    classifier_errors: int = 0
    mean_errors: int = 0  # of the class whose mean lies most nearly in the row's direction
    strays: Array | None = None  # the evidence of moved rows, if the network has memorised its own


def _blank(sample: Sample) -> dict[str, Any]:
    """The kinds of evidence, with scales that stand in until they are fitted."""
    kinds = WITHOUT_LOGITS if sample.queries.summaries is None else WITH_LOGITS
    if sample.examples is not None:
        kinds = kinds | {EXAMPLE_KIND: example_weight(len(sample.examples))}
    return {
        "kinds": np.array(list(kinds)),
        "weights": np.array(list(kinds.values())),
        "fits": fit_weibulls(np.zeros((FEWEST_HELD, len(kinds)))),
        "size_curves": np.zeros((3, OCTAVES)),
    }


class Fold:
    """A model of all the rows but those of one fold."""

    def __init__(self, sample: Sample, folds: Folds, number: int) -> None:
        self.sample, self.kept = sample, folds.numbers != number
        self.held = np.flatnonzero(~self.kept)
        if folds.distinct_share < 0.75:  # any other row may be a copy of one that is held out
            sample, self.kept = replace(sample, rest=None), self.kept & folds.examined
        self.state = _blank(sample) | fit_geometry(sample, self.kept, folds.distinct_share)
        self.kept[self.kept] = ranks_in_class(sample.codes[self.kept]) < MOST_SEARCHED
        self.state |= store_rows(sample, Whitening.of(self.state), self.kept)

    def thin(self) -> Array:
        probes = self.held[spread_sample(len(self.held), 2 * ENOUGH_THINNED)]
        return thinning_steps(self.sample, self.kept, self.state, probes)

    def weigh_strays(self, curves: Array, step: float) -> Array:
        """The evidence of held-out rows that are moved a step towards other classes."""
        strays = Strays.among(self.sample.codes[self.held])
        queries = moved_queries(self.sample.queries.take(self.held), strays, step)
        tables = make_tables(self.state | {"size_curves": curves}, FLOAT32)
        return Scorer(tables).weigh_stored(queries).evidence

    def measure(self, curves: Array) -> HeldOut:
        tables = make_tables(self.state | {"size_curves": curves}, FLOAT32)
        queries, own = self.sample.queries.take(self.held), self.sample.codes[self.held]
        # A class is not to lose the choice for being short of the rows that are held out.
        missing = class_sizes(own, self.sample.classes)
        whole = size_offsets(curves, tables["sizes"] + missing, self.state["counts"] + missing)
        found = Scorer(tables | {"size_costs": size_costs(whole)}).weigh_stored(queries)
        if queries.summaries is None:
            return HeldOut(own, found)
        directions = mean_directions(self.state, tables)

        def nearest_mean(points: Array) -> Array:
            return ((points - tables["center"]) @ directions).argmax(axis=1, keepdims=True)

        nearest = by_blocks(nearest_mean, queries.points, INDEX, 1)[:, 0]
        return HeldOut(own, found, int(np.sum(found.best != own)), int(np.sum(nearest != own)))


def _first_folds(folds: Folds, enough: int) -> list[int]:
    sizes = class_sizes(folds.numbers, FOLDS)
    return np.flatnonzero((sizes > 0) & (np.cumsum(sizes) - sizes < enough)).tolist()


def _hold_out(sample: Sample, folds: Folds, step: float) -> tuple[Array, HeldOut]:
    """The size curves, and what models that have not seen them find for some of the rows.

    Only one fold's model is in memory at a time.
    """
    first, *others = _first_folds(folds, ENOUGH_THINNED)
    steps = sum(Fold(sample, folds, number).thin() for number in others)
    fold = Fold(sample, folds, first)
    curves = size_curves(steps + fold.thin())
    parts, strays = [fold.measure(curves)], fold.weigh_strays(curves, step) if step else None
    del fold
    parts += [Fold(sample, folds, n).measure(curves) for n in _first_folds(folds, ENOUGH_HELD)[1:]]
    codes, found, *errors, _ = zip(*parts)
    joined = Findings._make(map(np.concatenate, zip(*found)))
    return curves, HeldOut(np.concatenate(codes), joined, sum(errors[0]), sum(errors[1]), strays)


def _imagine_rows(sample: Sample, state: State) -> HeldOut:
    """Stand-ins for held-out rows, if nearly every class has a single row.

    Nothing then shows how far a new row strays. These keep 20% to 80% of the way from the center
    to their class, as new rows of real embeddings do, and take the rest in a random direction.
    """
    rng, tables = np.random.default_rng(0), make_tables(state, FLOAT32)
    codes = np.arange(256) * sample.classes // 256
    means, shares = state["means"][codes], rng.uniform(0.2, 0.8, (len(codes), 1))
    steps = unit_length(np, rng.standard_normal(means.shape)) * np.sqrt(1 - shares**2)
    radius = float(np.median(lengths(np, means))) or 0.7
    points = (state["center"] + shares * means + radius * steps).astype(FLOAT32)
    return HeldOut(codes, Scorer(tables).weigh_stored(Queries(points)))


def _threshold(scores: Array, held: HeldOut, counts: Array, rate: float) -> float:
    # The scales were fitted to these same scores, which flatters them if they are few.
    rate *= len(scores) / (len(scores) + 5)
    drawn = np.bincount(held.codes)[held.codes]
    threshold = held_out_threshold(scores, counts[held.codes], drawn, rate)
    # The classifier has seen these rows. If it errs on fewer of them than class means that have
    # not, it is surer of them than it will be of new rows.
    overfit = math.log((held.mean_errors + 1) / (held.classifier_errors + 1))
    return threshold - MOST_ALLOWANCE * min(max(overfit / 1.5, 0), 1)


def _temperature(held: HeldOut) -> float:
    """The divisor of the candidates' costs under which the held-out classes are likeliest."""
    own, grid = held.found.candidates == held.codes[:, None], np.geomspace(0.02, 2, 15)
    # One imagined mistake keeps a flawless fold from making every answer certain.
    typical = np.median(np.ptp(held.found.costs, axis=1))
    likelihoods = [log_softmax(np, -held.found.costs / t)[own].sum() - typical / t for t in grid]
    return float(grid[np.argmax(likelihoods)])


def fit_sample(sample: Sample, rate: float, has_features: bool) -> dict[str, Any]:
    """The stored state of a model that rejects about ``rate`` of new known rows."""
    folds, held = make_folds(sample), None
    state = _blank(sample)
    if np.count_nonzero(folds.numbers >= 0) >= FEWEST_HELD:
        margins = own_margins(sample.queries, sample.codes)
        vectors = sample.queries.points if has_features else None
        step = stray_step(sample.codes, vectors, margins, rate)
        state["size_curves"], held = _hold_out(sample, folds, step)
    elif sample.queries.summaries is not None:
        raise FitError(
            f"the {sample.classes} classes have only {len(sample.codes)} distinct usable rows; "
            "give at least 2 for each class"
        )
    everything = np.ones(len(sample.codes), bool)
    state |= fit_geometry(sample, everything, folds.distinct_share)
    state |= store_rows(sample, Whitening.of(state), everything)
    if held is None:
        warnings.warn(TOO_FEW_TO_HOLD_OUT, FitWarning, stacklevel=2)
        held = _imagine_rows(sample, state)

    fits = fit_weibulls(held.found.evidence)
    fusion = fusion_table(fits, state["weights"])
    scores = fuse(np, fusion, held.found.evidence)
    threshold = _threshold(scores, held, state["counts"], rate)
    if held.strays is not None:
        threshold = min(threshold, float(np.median(fuse(np, fusion, held.strays))))
    if sample.queries.summaries is None:
        state["temperature"] = _temperature(held)
    few = spread_sample(len(scores), 2 * ENOUGH_HELD)
    return (state | rest_arrays(sample.rest)) | {
        "fits": fits,
        "threshold": threshold,
        "softness": max(float(scores.std()), 0.1) / 2,
        "held_scores": scores[few].astype(FLOAT32),
        "held_classes": np.array([held.codes[few], held.found.best[few]], np.int32),
        "indices": compact(sample.indices),
        "rows_seen": sample.rows_seen,
        "fitted_counts": state["counts"],
    }


def compact(indices: Array) -> Array:
    return indices.astype(np.int32 if indices.max() < 2**31 else np.int64)
