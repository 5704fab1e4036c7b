"""The Extreme Value Machine (Rudd, Jain, Scheirer and Boult, TPAMI 2018)."""

import math
from typing import Any, Literal

import numpy as np

from .. import _blocks, _core, _storage
from .._arrays import (
    FLOAT32,
    FLOAT64,
    INDEX,
    Array,
    ArrayLike,
    as_choice,
    as_number,
    dense,
    frozen,
    require_memory,
    result_type,
)
from ..fitting import as_tailsize, tail_counts
from ..weibull import EXCESS, RECORD, SCALE, SHAPE, SIGN, SMALL, STATUS, Weibull, take_records
from .base import Detector
from .cover import cover_classes
from .inputs import Rows, check_rows, map_rows, require_usable
from .neighbors import MOST_QUERIES, StoredRows
from .state import Layout, Model, Verdicts

# As a tail's range shrinks to nothing its fit tends to a step. This shape stands for one.
STEP_SHAPE = 1e9


def _w_scores(log_hazards: Array) -> Array:
    return 0 - np.expm1(-np.exp(np.minimum(log_hazards, 50)))


class EVMModel(Model):
    def __init__(
        self, vectors: Array, indices: Array, starts: Array, fits: Array, stored: StoredRows
    ) -> None:
        self.vectors, self.indices = frozen(vectors), frozen(indices)
        self.starts, self.fits, self.stored = starts, fits, stored
        self.one_run = starts[[0, -1]]
        cost = max(
            _blocks.tiles.BLOCK // (16 * MOST_QUERIES), (vectors.shape[1] + len(starts)) // 8
        )
        self.block_options = {"threaded": False, "cost": cost}
        # `struct margins` of csrc/kernels.h. Its rough terms must not understate a hazard.
        intercept = -(fits[:, SMALL] + fits[:, EXCESS]) / fits[:, SCALE]
        slope = self.stored.unit / fits[:, SCALE]
        self.exact = np.array([intercept, slope, fits[:, SHAPE]])
        rough = [intercept + 3e-7 * np.abs(intercept), slope * (1 - 3e-7), fits[:, SHAPE]]
        beyond_float32 = ~((np.abs(self.exact) < 1e18).all(axis=0) & (slope > 1e-18))
        always_measured = np.array([[1e18], [0], [1e30]])
        self.rough = np.where(beyond_float32, always_measured, np.array(rough)).astype(FLOAT32)

    def log_hazards(self, features: Array, starts: Array) -> tuple[Array, Array]:
        """For each query and each run of rows, the largest ``log(-log(1 - W))`` and its row.

        Log hazards stay in order even where W rounds to 0 or 1.
        """
        if not self.stored.cosine:  # scaling to unit length checks in passing
            require_usable(features)
        parts = [
            _core.class_hazards(pairs, starts, self.exact, self.rough, self.stored.cosine)
            for _, pairs in self.stored.blocks(self.stored.prepare(features))
        ]
        hazards, winners = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts))
        return hazards, winners

    def judge(self, rows: Rows, proba: Array | None) -> Verdicts:
        if proba is None:  # a verdict alone needs only the best row of all, not each class's
            hazards, winners = self.log_hazards(rows.X, self.one_run)
            best, highest = self.starts[1:].searchsorted(winners[:, 0], "right"), hazards[:, 0]
        else:
            hazards = self.log_hazards(rows.X, self.starts)[0]
            best, highest = hazards.argmax(axis=1), hazards.max(axis=1)
            weights = np.column_stack([_w_scores(hazards), np.exp(-np.exp(highest.clip(None, 50)))])
            proba[...] = weights / weights.sum(axis=1, keepdims=True)
        return Verdicts(best, np.arcsinh(highest), highest < math.log(math.log(2)))

    def stored_share(self, rows: Rows) -> float:
        blocks = self.stored.blocks(self.stored.prepare(rows.few().X))
        return float(np.mean(np.vstack([_core.nearest(pairs, 1) for _, pairs in blocks]) == 0))

    def arrays(self) -> dict[str, Any]:
        return {
            "vectors": self.vectors,
            "indices": self.indices,
            "starts": self.starts,
            "fits": self.fits,
            "cosine": self.stored.cosine,
        }


class EVM(Detector[EVMModel]):
    """The Extreme Value Machine: a Weibull margin around each training row.

    Each row gets a ``fit_low`` on its distances to the rows of other classes, times
    ``distance_multiplier`` (Rudd, Jain, Scheirer and Boult, TPAMI 2018). ``X`` is features of
    shape (n, d). The fit takes O(n² d) time and O(n d) memory. Before ``calibrate``, a row is
    rejected when no class's ``inclusion`` reaches 0.5. The score rises with the largest
    inclusion, and ``predict_proba`` is the inclusions and 1 minus their largest, normalised.

    Parameters
    ----------
    tailsize : as in ``fit_low``; a class with fewer rows against it uses them all
    distance : "cosine" or "euclidean"
    cover_threshold : in (0, 1], optional
        Keeps only enough rows that each training row has this inclusion in its class.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.EVM(tailsize=50, cover_threshold=0.5).fit(features, y)
    >>> len(detector.extreme_vectors_) < len(features)
    True
    >>> detector.predict([features[0], -features[0]]).tolist()
    [0, -1]
    """

    _kind = "EVM"
    _takes_logits = False
    _takes_features = False

    def __init__(
        self,
        tailsize: int | float = 100,
        distance: Literal["cosine", "euclidean"] = "cosine",
        *,
        distance_multiplier: float = 0.5,
        cover_threshold: float | None = None,
        unknown_label: int | str = -1,
        progress: bool = False,
    ) -> None:
        self.tailsize = tailsize
        self.distance = distance
        self.distance_multiplier = distance_multiplier
        self.cover_threshold = cover_threshold
        self.unknown_label = unknown_label
        self.progress = progress

    @property
    def extreme_vectors_(self) -> Array:
        """The training rows that are kept, (m, d), class after class."""
        return self._state.model.vectors

    @property
    def extreme_indices_(self) -> Array:
        """Their places in the training data, (m,)."""
        return self._state.model.indices

    @property
    def extreme_labels_(self) -> Array:
        """Their classes, (m,)."""
        return self.classes_.repeat(np.diff(self._state.model.starts))

    @property
    def weibull_(self) -> Weibull:
        """Their fits, a batch of shape (m,)."""
        return Weibull._from_records(self._state.model.fits)

    def inclusion(self, X: ArrayLike) -> Array:
        """(n, C): for each class, the largest W-score of a distance from ``X`` to one of its rows.

        >>> logits, y, features = libmr.toy_activations()
        >>> libmr.EVM().fit(features, y).inclusion(features[:1]).round(2).tolist()
        [[1.0, 0.0, 0.0]]
        """
        state = self._state
        model, rows = state.model, self._read(state.layout, X, None)

        def work(out: Array, block: Rows) -> None:
            out[...] = _w_scores(model.log_hazards(block.X, model.starts)[0])

        tail = state.layout.classes.shape
        return map_rows(work, rows, result_type(rows.X), tail, **model.block_options)

    def _fit_model(self, rows: Rows, codes: Array, classes: Array) -> EVMModel:
        tailsize = as_tailsize(self.tailsize)
        cosine = as_choice(self.distance, "distance", ("cosine", "euclidean")) == "cosine"
        multiplier = as_number(self.distance_multiplier, "distance_multiplier", 0, 1e100, "(]")
        cover = self.cover_threshold
        cover = None if cover is None else as_number(cover, "cover_threshold", 0, 1, "(]")
        dtype = result_type(rows.X)
        require_memory(5 * rows.X.size * dtype.itemsize, f"an EVM of shape {rows.X.shape}")
        features = np.asarray(rows.X)
        check_rows(Rows(features))

        sizes = np.bincount(codes + 1, minlength=len(classes) + 1)
        order = np.argsort(codes, kind="stable")[sizes[0] :]
        starts = np.cumsum(sizes) - sizes[0]
        vectors = dense(features[order], dtype)
        stored = StoredRows(vectors, cosine)
        fits = _fit_margins(stored, vectors, starts, tailsize, multiplier, self._stage("margins"))
        if cover is not None:
            radii = Weibull._from_records(fits).inv(cover)
            kept, starts = cover_classes(stored, vectors, starts, radii, self._stage("set cover"))
            vectors, order, fits = vectors[kept], order[kept], fits[kept]
            stored = StoredRows(vectors, cosine)
        return EVMModel(vectors, order, dense(starts, INDEX), fits, stored)

    @staticmethod
    def _restore_model(stored: _storage.Stored, layout: Layout) -> EVMModel:
        starts = stored.take_starts("starts", len(layout.classes))
        count = int(starts[-1])
        fits = take_records(stored, (count,))
        _storage.require((fits[:, SIGN] == -1).all(), "a margin is not a fit_low")
        vectors = stored.take_finite("vectors", (count, *layout.row_shape))
        rows = StoredRows(vectors, bool(stored.take("cosine", "b", ())))
        return EVMModel(vectors, stored.take("indices", "i", (count,)), starts, fits, rows)


def _fit_margins(
    stored: StoredRows,
    vectors: Array,
    starts: Array,
    tailsize: int | float,
    multiplier: float,
    progress: str | None,
) -> Array:
    """Each row's ``fit_low``. The rows are sorted by class."""
    n = int(starts[-1])
    counts = np.maximum(tail_counts(tailsize, n - np.diff(starts)), 1).tolist()
    fits, reach = np.empty((n, *RECORD)), np.empty(n)
    length = min(stored.block_length(n), n)
    scratch = np.empty(length * n, FLOAT32)

    def work(span: slice) -> None:
        first, last = np.searchsorted(starts, [span.start, span.stop - 1], side="right") - 1
        skip = slice(starts[first], starts[first + 1]) if first == last else None
        pairs = stored.pairs(stored.prepare(vectors[span]), slice(None), scratch, skip)
        for code in range(first, last + 1):
            own = slice(max(starts[code], span.start), min(starts[code + 1], span.stop))
            block = pairs.part(slice(own.start - span.start, own.stop - span.start))
            block.closeness[:, starts[code] : starts[code + 1]] = -np.inf
            margins = multiplier * stored.distances(_core.nearest(block, counts[code]))
            _core.fit_rows(margins, fits[own], counts[code], 0, -1.0, 1.0)
            reach[own] = margins[:, 0]

    _blocks.run(work, _blocks.spans(n, length), threaded=False, progress=progress)
    # Duplicate rows, or a single rival, make a tail constant.
    constant = fits[:, STATUS] != 0
    if constant.any():
        fits[constant] = Weibull(STEP_SHAPE, 1.0, -reach[constant], 1.0, -1)._records
    return dense(fits, FLOAT64)
