"""Chooses the training rows to store, and sums up the rest."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .. import _blocks
from .._arrays import FLOAT32, FLOAT64, Array, dense, is_lazy, require_memory
from .._detector.contract import State
from .._detector.rows import Rows, Source
from .._math.sampling import golden_fractions, spread_sample
from .._math.statistics import ClassStatistics, class_sizes
from .points import Queries, fit_columns, suits_float32, to_queries, vectors_of
from .whitening import Whitening, small_spans


@dataclass(frozen=True)
class Sample:
    """Rows class by class. Within a class, the first few are an even sample of them all."""

    columns: Array
    queries: Queries  # float32, and not yet less a center
    codes: Array
    indices: Array  # among all the rows that the detector was ever given
    rows_seen: int
    rest: ClassStatistics | None  # of the rows that are not stored
    examples: Array | None = None  # points that are known to be unknown

    @property
    def classes(self) -> int:
        return int(self.codes[-1]) + 1

    @classmethod
    def of(cls, state: State) -> Self:
        whitening = Whitening.of(state)
        return cls(
            state["columns"],
            Queries(whitening.to_points(state["rows"]), state.get("summaries")),
            stored_codes(state),
            state["indices"],
            int(state["rows_seen"]),
            rest_of(state),
            whitening.to_points(state["examples"]) if "examples" in state else None,
        )


def stored_codes(state: State) -> Array:
    return np.repeat(np.arange(len(state["counts"])), np.diff(state["starts"]))


def ranks_in_class(codes: Array) -> Array:
    """For sorted codes, how many earlier rows have the same one."""
    return np.arange(len(codes)) - np.searchsorted(codes, codes)


def rest_of(state: State) -> ClassStatistics | None:
    if "rest_counts" not in state:
        return None
    means, scatter = (dense(state[name], FLOAT64) for name in ("rest_means", "rest_scatter"))
    return ClassStatistics(state["rest_counts"], means, scatter, "pooled")


def rest_arrays(rest: ClassStatistics | None) -> dict[str, Array]:
    if rest is None or rest.scatter is None:
        return {}
    means, scatter = dense(rest.means, FLOAT32), dense(rest.scatter, FLOAT32)
    return {"rest_counts": rest.counts, "rest_means": means, "rest_scatter": scatter}


def quotas(sizes: Array, most: int) -> Array:
    """How many rows each class may store. Small classes stay whole and the rest share equally."""
    rising = np.sort(sizes)
    room = (most - (np.cumsum(rising) - rising)) // np.arange(len(sizes), 0, -1)
    return np.minimum(sizes, max(room.max(), 2))


def _choose(codes: Array, classes: int, most: int) -> tuple[Array, Array]:
    """The indices of the rows to store, class by class, and their ranks within the class."""
    sizes = class_sizes(codes, classes)
    order = np.argsort(codes.astype(np.min_scalar_type(-classes)), kind="stable")
    sizes = sizes[sizes > 0]
    firsts = np.count_nonzero(codes < 0) + np.cumsum(sizes) - sizes
    # The rows are picked in the order of their fractions, so any number of them is an even sample.
    picks = [
        np.sort(np.argpartition(golden_fractions(np.arange(size)), quota - 1)[:quota])
        for size, quota in zip(sizes, quotas(sizes, most))
    ]
    indices = order[np.concatenate([first + ranks for first, ranks in zip(firsts, picks)])]
    return indices, np.concatenate(picks)


def _distinct(source: Source, places: Array, codes: Array) -> Array:
    """Which of the rows are not repeats within their class. A repeat adds nothing to a hull."""
    hashes = np.empty(len(places), np.int64)
    for span in small_spans(places):
        hashes[span] = [hash(row.tobytes()) for row in vectors_of(np, source.fetch(places[span]))]
    order = np.lexsort((hashes, codes))
    repeats = (np.diff(hashes[order]) == 0) & (np.diff(codes[order]) == 0)
    return np.sort(order[np.append(True, ~repeats)])


def float32_queries(rows: Rows, columns: Array) -> Queries:
    """The rows as a fit holds them. Features in extreme units are scaled in float64."""
    is_narrow = all(part is None or part.dtype == FLOAT32 for part in rows)
    columns = columns.astype(FLOAT32) if is_narrow and suits_float32(columns) else columns
    points, summaries = to_queries(rows, columns, np.zeros(columns.shape[1] + 1, columns.dtype))
    summaries = None if summaries is None else dense(summaries.clip(-1e30, 1e30), FLOAT32)
    return Queries(dense(points, FLOAT32), summaries)


def _at_hand(source: Source, chosen: Array) -> tuple[Source, Array]:
    """A source that is cheap to read in pieces, and the places of the chosen rows in it."""
    if not is_lazy(source.logits) and not is_lazy(source.features):
        return source, chosen
    parts, rising = (source.logits, source.features), np.sort(chosen)
    logits, features = (None if part is None else np.asarray(part[rising]) for part in parts)
    return replace(source, logits=logits, features=features), rising.searchsorted(chosen)


def read_queries(source: Source, chosen: Array, columns: Array) -> Queries:
    """``float32_queries`` of the chosen rows, a few at a time."""
    source, places = _at_hand(source, chosen)
    points = np.empty((len(places), columns.shape[1] + 1), FLOAT32)
    summaries = None if source.logits is None else np.empty((len(places), 3), FLOAT32)
    for span in small_spans(places):
        block = float32_queries(source.fetch(places[span]), columns)
        points[span] = block.points
        if summaries is not None:
            summaries[span] = block.summaries
    return Queries(points, summaries)


def residuals(points: Array, codes: Array, means: Array) -> Iterator[tuple[slice, Array]]:
    """The offsets from the class means, a few rows at a time. They are 0 for a negative code."""
    means = dense(means, FLOAT32)
    for span in small_spans(points):
        block = means.take(codes[span], axis=0)
        np.subtract(points[span], block, out=block)
        block[codes[span] < 0] = 0
        yield span, block


def _statistics(
    source: Source, codes: Array, classes: int, columns: Array, stored: int
) -> ClassStatistics:
    """Of the points whose code is not negative, in one pass."""
    width = columns.shape[1] + 1
    require_memory(64 * width * (classes + width), "the covariance of the features")
    # Long blocks outweigh the cost of merging them, but should not outweigh the stored rows.
    room = min(max(stored // 2, len(codes) // 32, 1024), 2**25 // width + 1)
    length = min(max(48 * classes, 16 * width, 2048), room)

    def of_block(rows: Rows, own: Array) -> ClassStatistics:
        points = float32_queries(Rows(None, vectors_of(np, rows)), columns).points
        statistics = ClassStatistics.of(points, own, classes)
        # In place, since a second block of this size costs a fifth of the product's time.
        for span, block in residuals(points, own, statistics.means):
            points[span] = block
        return statistics._replace(scatter=dense(points.T @ points, FLOAT64), spread="pooled")

    name = "logits" if source.features is None else "features"
    vectors = getattr(source, name)
    if is_lazy(vectors):  # the same blocks round alike, and so give the same model
        sizes = tuple(span.stop - span.start for span in _blocks.spans(len(codes), length))
        vectors = vectors.rechunk((sizes, -1))
    source, stage = replace(source.only_features(), **{name: vectors}), source.stage("statistics")
    merge = ClassStatistics.merge
    return source.reduce(of_block, merge, codes, length=length, threaded=False, progress=stage)


def read_sample(
    source: Source, codes: Array, classes: int, most: int, columns: Array | None = None
) -> Sample:
    """Stores about ``most`` of the rows whose code is not negative, and sums up the others."""
    chosen, ranks = _choose(codes, classes, most)
    values = len(chosen) * (source.logits if source.features is None else source.features).shape[1]
    require_memory(10 * values, f"a fit that stores {values:,} values")
    near, places = _at_hand(source, chosen)
    distinct = _distinct(near, places, codes[chosen])
    if columns is None:
        few = distinct[spread_sample(len(distinct), min(max(len(distinct) // 8, 64), 1024))]
        columns = fit_columns(vectors_of(np, near.fetch(places[few])))
    rest = None
    if len(chosen) < np.count_nonzero(codes >= 0):
        others = codes.copy()
        others[chosen] = -1
        rest = _statistics(source, others, classes, columns, len(chosen))
    own = codes[chosen[distinct]]
    # Repeats do not count in a row's rank, so that they change nothing.
    repeats_before = ranks_in_class(codes[chosen])[distinct] - ranks_in_class(own)
    order = distinct[np.lexsort((golden_fractions(ranks[distinct] - repeats_before), own))]
    queries = read_queries(near, places[order], columns)
    return Sample(columns, queries, own, chosen[order], len(codes), rest)


def class_spans(codes: Array) -> list[slice]:
    """The runs of equal codes."""
    return _blocks.between(np.flatnonzero(np.diff(codes, prepend=-1, append=-1)))
