"""The Extreme Value Machine (Rudd, Jain, Scheirer and Boult, TPAMI 2018)."""

import math
from itertools import pairwise
from typing import Any, ClassVar, Literal

import numpy as np

from ... import _blocks, _storage
from ..._arrays import (
    INDEX,
    Array,
    ArrayLike,
    as_choice,
    as_number,
    dense,
    require_memory,
    result_type,
)
from ..._detector.base import Detector
from ..._detector.contract import Assessment, Kernel, Rule, State
from ..._detector.held_out import DEFAULT_REJECTION, held_out_threshold
from ..._detector.memorization import Strays, stray_step
from ..._detector.repeats import SKETCH_WIDTH, sketch
from ..._detector.rows import Rows, Source
from ..._math import Namespace, Tensor
from ..._math.hazard import w_score
from ..._math.indexing import pick
from ..._math.neighbors import StoredRows
from ..._math.ranges import in_safe_width
from ..._math.sampling import spread_sample
from ..._record import SIGN, take_records
from ..._tails.rule import as_tailsize
from ...weibull import Weibull
from . import scoring
from .cover import cover_classes
from .margins import fit_margins


class EVM(Detector):
    """The Extreme Value Machine: a Weibull margin around each training row.

    Each row gets a ``fit_low`` on its distances to the rows of other classes, times
    ``distance_multiplier``. ``X`` is features of shape (n, d). The fit takes O(n² d) time and
    O(n d) memory. The score rises with the largest ``inclusion``, and ``predict_proba`` is the
    inclusions and 1 minus their largest, normalised.

    Parameters
    ----------
    tailsize : as in ``fit_low``
        A class with fewer rows against it uses them all.
    distance : "cosine" or "euclidean"
    cover_threshold : float in (0, 1], optional
        Keeps only enough rows that each training row has this inclusion in its class.
    threshold : float in [0, 1], optional
        The rule before ``calibrate``. None aims to reject 5% of new known rows. A number
        rejects the rows for which no inclusion reaches it.

    Attributes
    ----------
    extreme_vectors_, extreme_indices_, extreme_labels_, weibull_ : the rows that are kept

    References
    ----------
    Rudd, Jain, Scheirer and Boult, "The Extreme Value Machine", TPAMI 2018.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.EVM(tailsize=50, cover_threshold=0.5).fit(features, y)
    >>> len(detector.extreme_vectors_) < len(features)
    True
    >>> detector.predict([features[1], -features[1]]).tolist()
    [1, -1]
    """

    needs = ("features",)
    fits_in_blocks = True
    _version_1_params: ClassVar[dict[str, Any]] = {"threshold": 0.5}

    def __init__(
        self,
        tailsize: int | float = 100,
        distance: Literal["cosine", "euclidean"] = "cosine",
        *,
        distance_multiplier: float = 0.5,
        cover_threshold: float | None = None,
        threshold: float | None = None,
        unknown_label: int | str = -1,
        progress: bool = False,
    ) -> None:
        super().__init__(unknown_label=unknown_label, progress=progress)
        self.tailsize = tailsize
        self.distance = distance
        self.distance_multiplier = distance_multiplier
        self.cover_threshold = cover_threshold
        self.threshold = threshold

    @property
    def extreme_vectors_(self) -> Array:
        """The training rows that are kept, (m, d), class after class."""
        return self._fitted.state["vectors"]

    @property
    def extreme_indices_(self) -> Array:
        """Their places in the training data, (m,)."""
        return self._fitted.state["indices"]

    @property
    def extreme_labels_(self) -> Array:
        """Their classes, (m,)."""
        return self.classes_.repeat(np.diff(self._fitted.state["starts"]))

    @property
    def weibull_(self) -> Weibull:
        """Their fits, a batch of shape (m,)."""
        return Weibull._from_records(self._fitted.state["fits"])

    def inclusion(self, X: ArrayLike) -> Array:
        """(n, C): for each class, the largest W-score of a distance from ``X`` to one of its rows.

        >>> logits, y, features = libmr.toy_activations()
        >>> libmr.EVM().fit(features, y).inclusion(features[:1]).round(2).tolist()
        [[1.0, 0.0, 0.0]]
        """
        model = self._fitted
        kernel, rows = model.kernel, model.layout.read(self, X, None)

        def work(block: Rows) -> Array:
            return w_score(np, kernel.log_hazards(block.features, kernel.starts)[0])

        return model.map_clean(work, rows, result_type(rows.features), self.classes_.shape)

    def fit_state(self, rows: Source, codes: Array) -> State:
        tailsize = as_tailsize(self.tailsize)
        cosine = as_choice(self.distance, "distance", ("cosine", "euclidean")) == "cosine"
        multiplier = as_number(self.distance_multiplier, "distance_multiplier", 0, 1e100, "(]")
        cover = self.cover_threshold
        cover = None if cover is None else as_number(cover, "cover_threshold", 0, 1, "(]")
        dtype, shape = result_type(rows.features), rows.features.shape
        require_memory(5 * math.prod(shape) * dtype.itemsize, f"an EVM of shape {shape}")

        sizes = np.bincount(codes + 1, minlength=len(self.classes_) + 1)
        order = np.argsort(codes, kind="stable")[sizes[0] :]
        starts = dense(np.cumsum(sizes) - sizes[0], INDEX)
        vectors = dense(np.asarray(rows.features)[order], dtype)
        stored = StoredRows(vectors, cosine)
        fits = fit_margins(stored, vectors, starts, tailsize, multiplier, rows.stage("margins"))
        state = {"vectors": vectors, "indices": order, "fits": fits}
        own_rows = np.arange(len(order))
        if cover is not None:
            radii = Weibull._from_records(fits).inv(cover)
            kept, starts = cover_classes(stored, vectors, starts, radii, rows.stage("set cover"))
            state = {name: array[kept] for name, array in state.items()}
            state["sketch"] = sketch(vectors)
            stored, own_rows = StoredRows(state["vectors"], cosine), np.full(len(order), -1)
            own_rows[kept] = np.arange(len(kept))

        # Each of these rows costs as much as two rows of the fit.
        chosen = spread_sample(len(order), min(max(len(order) // 30, 400), 2048))
        kernel = scoring.EVMKernel(stored, state["fits"], dense(starts, INDEX))
        own, thinned = codes[order[chosen]], cover is not None
        scores = kernel.held_out_scores(vectors[chosen], own, own_rows[chosen], thinned)
        threshold = held_out_threshold(scores, sizes[1 + own], sizes[1 + own], DEFAULT_REJECTION)
        vectors = in_safe_width(vectors)
        if step := stray_step(codes[order], vectors, None):
            strays = Strays.among(codes[order])
            moved, own = strays.moved(vectors, step), codes[order[strays.own]]
            scores = kernel.held_out_scores(moved, own, own_rows[strays.own], thinned=True)
            threshold = min(threshold, float(np.median(scores)))
        return state | {"starts": kernel.starts, "cosine": cosine, "threshold": threshold}

    def derive_state(self, state: State) -> State:
        return scoring.derive_state(state)

    def assess_rows(self, xp: Namespace, state: State, rows: Rows) -> Assessment:
        hazards = scoring.row_hazards(xp, state, rows.features)
        winners = xp.argmax(hazards, axis=1)
        highest = pick(xp, hazards, winners)
        return Assessment(xp.take(state["codes"], winners, axis=0), xp.asinh(highest))

    def probability_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        hazards = scoring.row_hazards(xp, state, rows.features)
        each = [xp.max(hazards[:, start:end], axis=1) for start, end in pairwise(state["starts"])]
        return scoring.probabilities(xp, xp.stack(each, axis=1))

    def default_rule(self, state: State) -> Rule | None:
        if self.threshold is None:
            return Rule(float(state["threshold"])) if "threshold" in state else None
        inclusion = as_number(self.threshold, "threshold", 0, 1)
        if inclusion in (0, 1):
            return Rule(math.copysign(math.inf, inclusion - 0.5))
        return Rule(math.asinh(math.log(-math.log1p(-inclusion))))

    def native_kernel(self, state: State) -> Kernel:
        stored = StoredRows(state["vectors"], bool(state["cosine"]))
        return scoring.EVMKernel(stored, state["fits"], state["starts"])

    def block_length(self, state: State) -> int:
        values = state["vectors"].shape[1] + len(state["starts"])
        return max(min(16 * _blocks.tiles.PRODUCT_ROWS, 8 * _blocks.tiles.BLOCK // values), 1)

    def memorized_rows(self, state: State) -> Array:
        return state["sketch"] if "sketch" in state else sketch(state["vectors"])

    def read_state(self, stored: _storage.Stored) -> State:
        layout = self._fitted_layout
        starts = stored.take_starts("starts", len(layout.classes))
        count = int(starts[-1])
        state = {
            "vectors": stored.take_finite("vectors", (count, *layout.row_shape)),
            "indices": stored.take("indices", "i", (count,)),
            "fits": take_records(stored, (count,)),
            "starts": starts,
            "cosine": stored.take("cosine", "b", ()),
        }
        _storage.require((state["fits"][:, SIGN] == -1).all(), "a margin is not a fit_low")
        for name, shape in (("threshold", ()), ("sketch", (None, SKETCH_WIDTH))):
            if name in stored:
                state[name] = stored.take_finite(name, shape, 1e4)
        return state
