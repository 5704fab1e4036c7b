"""Adds rows, classes and examples to a stored state, and takes classes out of it.

Each function returns a new state in the same whitened space, with the old scales and threshold.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from .._arrays import FLOAT32, Array, dense
from .._detector.contract import State
from .._math.sampling import spread_sample
from .._math.statistics import ClassStatistics, class_sizes
from .cross_fit import compact
from .fusion import fuse
from .native import Scorer
from .points import Queries
from .recalibration import keep_rows
from .sample import Sample, class_spans, quotas, ranks_in_class, rest_arrays, rest_of, stored_codes
from .whitening import Whitening, small_spans

MOST_EXAMPLES = 2048
# The whitening, scales and threshold still hold after the rows have grown by this share.
SLIGHT_GROWTH = 0.05


def repeats(rows: Array, others: Array) -> Array:
    """Which of the stored ``rows`` equal one of the ``others``, but for rounding."""
    found, others = np.zeros(len(rows), bool), dense(others, FLOAT32)
    halves = np.einsum("ij,ij->i", others, others) / 2
    for span in small_spans(rows) if len(others) else []:
        block = dense(rows[span], FLOAT32)
        gaps = block - others[(block @ others.T - halves).argmax(axis=1)]
        squares = np.einsum("ij,ij->i", block, block)
        found[span] = np.einsum("ij,ij->i", gaps, gaps) <= 4e-6 * squares + 1e-9
    return found


def _placed(array: Array, places: Array, length: int, fill: Any = 0) -> Array:
    out = np.full((length, *array.shape[1:]), fill, array.dtype)
    out[places] = array
    return out


def _merged(parts: list[ClassStatistics | None]) -> ClassStatistics | None:
    total = None
    for part in parts:
        total = part if total is None else total if part is None else total.merge(part)
    return total


def _with_room_for(state: State, places: Array, classes: int) -> dict[str, Any]:
    """The state with its classes moved to these places. The others have no rows yet."""
    sizes = _placed(np.diff(state["starts"]), places, classes)
    moved = {"starts": np.append(0, np.cumsum(sizes))}
    moved["held_classes"] = places.astype(np.int32)[state["held_classes"]]
    for name in ("counts", "fitted_counts", "means", "rest_counts", "rest_means", "calibrated"):
        if name in state:
            moved[name] = _placed(state[name], places, classes)
    return {**state, **moved}


def add_rows(state: State, places: Array, classes: int, batch: Sample, most: int) -> dict[str, Any]:
    """The old classes move to ``places`` among ``classes``, by which ``batch`` is coded."""
    state = _with_room_for(state, places, classes)
    whitening, starts = Whitening.of(state), state["starts"]
    rows, fresh = whitening.to_rows(batch.queries.points), np.ones(len(batch.codes), bool)
    for span in class_spans(batch.codes):
        code = batch.codes[span.start]
        fresh[span] = ~repeats(rows[span], state["rows"][starts[code] : starts[code + 1]])
    added = ClassStatistics.of(batch.queries.points, np.where(fresh, batch.codes, -1), classes)
    if batch.rest is not None:
        added = added.merge(batch.rest._replace(scatter=None, spread="none"))
    added = added._replace(means=added.means - whitening.center)
    total = ClassStatistics(state["counts"], state["means"], None, "none").merge(added)

    # Old and new rows alternate in proportion to how many of each the class has seen.
    old, new = stored_codes(state), batch.codes[fresh]
    turns = [
        (ranks_in_class(c) + 0.5) / n[c] for c, n in ((old, state["counts"]), (new, added.counts))
    ]
    codes = np.concatenate([old, new])
    order = np.lexsort((np.concatenate(turns), codes))
    limits = quotas(class_sizes(codes, classes), most)
    stays = ranks_in_class(codes[order]) < limits[codes[order]]

    def gather(before: Array, after: Array, index: Array) -> Array:
        out = before.take(index, axis=0, mode="clip")
        out[index >= len(before)] = after[index[index >= len(before)] - len(before)]
        return out

    rests = [rest_of(state), batch.rest]
    if not stays.all():
        dropped = whitening.to_points(gather(state["rows"], rows[fresh], order[~stays]))
        rests.append(ClassStatistics.of(dropped, codes[order[~stays]], classes, "pooled"))
    seen = int(state["rows_seen"])
    indices = np.concatenate([state["indices"], batch.indices[fresh] + seen])
    return (without_rows(state, rows) | rest_arrays(_merged(rests))) | {
        "rows": gather(state["rows"], rows[fresh], order[stays]),
        "indices": compact(indices[order[stays]]),
        "starts": np.append(0, np.cumsum(limits)),
        "counts": total.counts,
        "means": dense(total.means, FLOAT32),
        "rows_seen": seen + batch.rows_seen,
    }


def has_drifted(state: State) -> bool:
    """Whether so much was added since the last full fit that its scales no longer hold."""
    fitted, counts = state["fitted_counts"], state["counts"]
    classes = np.count_nonzero(fitted)
    many_classes = len(counts) > (1.25 * classes + 2 if classes > 1 else 1)
    return bool(many_classes or counts.sum() > (1 + SLIGHT_GROWTH) * fitted.sum())


def keep_classes(state: State, kept: Array) -> Sample:
    """The rows of the classes for which ``kept`` is true."""
    sample = Sample.of(state)
    rows, rest = np.flatnonzero(kept[sample.codes]), sample.rest
    if rest is not None and rest.scatter is not None and rest.counts[kept].any():
        # The scatter is pooled, so the other classes take their share of it.
        freedom = (rest.counts - 1).clip(0)
        scatter = rest.scatter * (freedom[kept].sum() / max(freedom.sum(), 1))
        rest = ClassStatistics(rest.counts[kept], rest.means[kept], scatter, "pooled")
    else:
        rest = None
    codes = (np.cumsum(kept) - 1)[sample.codes[rows]]
    queries, indices = sample.queries.take(rows), sample.indices[rows]
    return replace(sample, queries=queries, codes=codes, indices=indices, rest=rest)


def add_examples(state: State, points: Array, seen: int) -> dict[str, Any]:
    """``points`` are an even sample of ``seen`` new examples. Each call keeps its share."""
    new, earlier = Whitening.of(state).to_rows(points), int(state.get("examples_seen", 0))
    old = state.get("examples", new[:0])
    state, fresh = without_rows(state, new), ~repeats(new, old)
    new, seen = new[fresh], round(seen * fresh.mean())
    room = max(MOST_EXAMPLES * seen // (earlier + seen), MOST_EXAMPLES - len(old), 1)
    new = new[spread_sample(len(new), room)]
    examples = np.concatenate([old[spread_sample(len(old), MOST_EXAMPLES - len(new))], new])
    return state | {"examples": examples, "examples_seen": earlier + seen}


def without_rows(state: State, rows: Array) -> dict[str, Any]:
    """Drops the calibration rows among the whitened ``rows``, which are no longer new."""
    if "calibration_rows" not in state:
        return dict(state)
    return keep_rows(state, ~repeats(state["calibration_rows"], rows))


def without_examples_of(state: State, scorer: Scorer, classes: Array) -> dict[str, Any] | None:
    """Drops the examples that these classes accept, as when a kind of unknown gets its name.

    None if there are no such examples.
    """
    found = scorer.weigh_stored(Queries(Whitening.of(state).to_points(state["examples"])))
    scores = fuse(np, scorer.tables["fusion"][:-1], found.evidence[:, :-1])
    kept = ~np.isin(found.best, classes) | (scores < state["threshold"])
    if kept.all():
        return None
    others = {name: value for name, value in state.items() if not name.startswith("examples")}
    seen = max(round(int(state["examples_seen"]) * kept.mean()), 1)
    return others | (
        {"examples": state["examples"][kept], "examples_seen": seen} if kept.any() else {}
    )
