"""OpenMax (Bendale and Boult, CVPR 2016)."""

from typing import Any, ClassVar, Literal

import numpy as np

from ... import _storage
from ..._arrays import FLOAT64, Array, as_choice, as_count, as_number, dense
from ..._detector.base import Detector
from ..._detector.contract import Assessment, Kernel, Rule, State
from ..._detector.held_out import held_out_threshold
from ..._detector.memorization import Strays, stray_step
from ..._detector.model import Model
from ..._detector.rows import Rows, Source
from ..._math import Namespace, Tensor
from ..._math.class_tails import ClassTails
from ..._math.indexing import best_columns, top_margins
from ..._math.sampling import known_sample
from ..._math.softmax import log_softmax, pool_crops
from ..._math.statistics import class_sizes, correct_codes
from ..._record import take_records
from ..._tails.rule import as_tailsize, as_translate
from ...errors import FitError
from ...weibull import Weibull
from ..softmax import log_odds_of
from . import scoring, training

# More rows steady the rate, but long rows are costly to score.
FEWEST_HELD_OUT, MOST_HELD_OUT, HELD_OUT_VALUES = 768, 4096, 600_000
# The classifier is surer of its training rows than of new ones, of which this makes about 5%.
HELD_OUT_REJECTION = 0.04


class OpenMax(Detector):
    """Moves part of the top logits to "unknown" when a row is far from their classes' means.

    For the classes of rank ``i = 1..alpha``, ``w = r(i) * w_score(distance to the mean)``. The
    logits become ``v * (1 - w)``, unknown gets ``sum(v * w)``, and a softmax follows.
    ``X`` is logits of shape (n, C) or (n, crops, C). Distances are taken on ``features``
    (n, d) or (n, crops, d) if they are given. ``OpenMax(offset=0, threshold=0.0)`` is the
    published method.

    Parameters
    ----------
    tailsize, translate : as in ``fit_high``
        For each class's distances to its mean.
    alpha : int
        How many top classes are revised.
    distance : "eucos", "euclidean" or "cosine"
        "eucos" is ``euclidean_weight * euclidean + cosine``.
    offset : "auto" or float
        What is subtracted from the logits first. With a number, the score is the log odds of the
        best revised class. "auto" subtracts the rank-weighted mean of each row's runners-up,
        so that a constant added to the logits changes nothing. The class is then always the
        classifier's, and its log odds are lowered by ``log(1 - log(1 - W))`` of its distance,
        which keeps rows in order where W rounds to 1.
    rank_weights : "code" or "paper"
        ``r(i)`` is ``(alpha + 1 - i) / alpha`` in the authors' code, and ``1 - i / alpha`` in
        the paper.
    revise : "logits" or "probabilities"
        The second moves the share ``w`` of each probability instead.
    correct_only : bool
        Whether to fit on correctly classified rows alone.
    threshold : float in [0, 1], optional
        The rule before ``calibrate``. None aims to reject 5% of new known rows. A probability
        rejects where unknown beats the best class, or the score is under its log odds.

    Attributes
    ----------
    means_, weibull_ : each class's mean, and the fit to its distances

    References
    ----------
    Bendale and Boult, "Towards Open Set Deep Networks", CVPR 2016.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.OpenMax().fit(logits, y)
    >>> detector.predict([[6.0, 0.0, 0.0], [30.0, 29.0, 28.0]]).tolist()
    [0, -1]
    """

    takes_features = takes_crops = fits_in_blocks = threaded = True
    reads_logit_offset = False
    _version_1_params: ClassVar[dict[str, Any]] = {"offset": 0}

    def __init__(
        self,
        tailsize: int | float = 20,
        alpha: int = 10,
        distance: Literal["eucos", "euclidean", "cosine"] = "eucos",
        *,
        euclidean_weight: float = 1 / 200,
        translate: float | Literal["auto"] = 10000.0,
        rank_weights: Literal["code", "paper"] = "code",
        revise: Literal["logits", "probabilities"] = "logits",
        correct_only: bool = True,
        offset: float | Literal["auto"] = "auto",
        threshold: float | None = None,
        unknown_label: int | str = -1,
        progress: bool = False,
    ) -> None:
        super().__init__(unknown_label=unknown_label, progress=progress)
        self.tailsize = tailsize
        self.alpha = alpha
        self.distance = distance
        self.euclidean_weight = euclidean_weight
        self.translate = translate
        self.rank_weights = rank_weights
        self.revise = revise
        self.correct_only = correct_only
        self.offset = offset
        self.threshold = threshold

    def _by_class(self, array: Array) -> Array:
        return array if len(self._fitted.layout.row_shape) == 2 else array[0]

    @property
    def means_(self) -> Array:
        """The mean activation vectors, (C, d) or (crops, C, d)."""
        return self._by_class(self._fitted.state["means"])

    @property
    def weibull_(self) -> Weibull:
        """The fits to the distances from those means, a batch of shape (C,) or (crops, C)."""
        return Weibull._from_records(self._by_class(self._fitted.state["fits"]))

    def _settings_as_state(self) -> dict[str, Any]:
        alpha = min(as_count(self.alpha, "alpha", 1), len(self.classes_))
        weight = as_number(self.euclidean_weight, "euclidean_weight", 0, 1e100)
        mixes = {"eucos": (weight, 1.0), "euclidean": (1.0, 0.0), "cosine": (0.0, 1.0)}
        paper = as_choice(self.rank_weights, "rank_weights", ("code", "paper")) == "paper"
        revise = as_choice(self.revise, "revise", ("logits", "probabilities"))
        levelled = isinstance(self.offset, str) and bool(as_choice(self.offset, "offset", ["auto"]))
        if self.correct_only not in (True, False):
            raise ValueError(f"correct_only must be True or False, not {self.correct_only!r}")
        rank_weights = (np.arange(alpha, 0, -1) - paper) / alpha
        return {
            "distance_weights": mixes[as_choice(self.distance, "distance", mixes)],
            # A level needs a runner-up, even if that is not revised.
            "rank_weights": np.pad(rank_weights, (0, int(levelled and alpha == 1))),
            "revise_probabilities": revise == "probabilities",
            "levelled": levelled,
            "offset": 0.0 if levelled else as_number(self.offset, "offset", -1e100, 1e100),
        }

    def fit_state(self, rows: Source, codes: Array) -> State:
        state, classes = self._settings_as_state(), self.classes_
        tailsize, translate = as_tailsize(self.tailsize), as_translate(self.translate)
        usable, never_right = codes, np.zeros(len(classes), bool)
        if self.correct_only:
            usable, never_right = correct_codes(rows.predicted, codes, len(classes))
        sizes = class_sizes(usable, len(classes))
        if sizes.max() < 2:
            raise FitError(
                "every class has 1 sample, which is its own mean, so there are no distances to "
                "fit; give more rows, or use EmbeddingRecognizer"
            )
        if rows.features is None:
            vectors, shift = rows, (len(state["rank_weights"]) * state["levelled"], state["offset"])
        else:
            vectors, shift = rows.only_features(), (0, 0.0)
        mix = state["distance_weights"]
        state["means"], distances = training.means_and_distances(
            vectors, usable, sizes, *shift, mix
        )

        tails = ClassTails(distances, usable, sizes, tailsize)
        state["fits"], pooled = tails.fit(translate, np.ones(len(classes)))
        training.warn_of_fallbacks(classes[never_right], classes[pooled])
        # A row pulls its own mean closer. From the mean of the others it is n / (n - 1) times as
        # far, and a cosine distance grows by the square. Stretching both a row's distance and
        # its tail changes nothing, so against these fits the training rows score as if held out.
        state["threshold"] = self._held_out_threshold(state, rows, codes)
        if state["levelled"]:
            stretch = (sizes / np.maximum(sizes - 1, 1)) ** (2 if mix[1] else 1)
            state["fits"] = tails.fit(translate, stretch)[0]
        return state

    def _held_out_threshold(self, state: State, rows: Source, codes: Array) -> float:
        count = HELD_OUT_VALUES // rows.logits[:1].size
        chosen = known_sample(codes, min(max(count, FEWEST_HELD_OUT), MOST_HELD_OUT))
        method = OpenMax()
        method._layout = self._fitted_layout.without_conversion()
        plain = Model(method, method._layout, state)
        sample, own = rows.fetch(chosen), codes[chosen]
        sizes = class_sizes(codes, len(self.classes_))[own]
        threshold = held_out_threshold(plain.scores(sample), sizes, sizes, HELD_OUT_REJECTION)
        features = sample.features
        vectors = None if features is None else features.reshape(len(features), -1)
        logits = pool_crops(np, sample.logits)
        margins = top_margins(np, logits) * np.where(best_columns(np, logits) == own, 1, -1)
        if not (step := stray_step(own, vectors, margins)):
            return threshold
        strays = Strays.among(own)

        def usual_score(step: float) -> float:
            moved = [None if part is None else strays.moved(part, step) for part in sample]
            return float(np.median(plain.scores(Rows(*moved))))

        # Far from every mean the hazard no longer grows, and the score can rise again.
        return min(threshold, *(usual_score(step / part) for part in (1, 2, 4)))

    def derive_state(self, state: State) -> State:
        return scoring.derive_state(state)

    def assess_rows(self, xp: Namespace, state: State, rows: Rows) -> Assessment:
        return scoring.assess(xp, scoring.revise(xp, state, rows), state["levelled"])

    def probability_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        return xp.exp(log_softmax(xp, scoring.revise(xp, state, rows).logits))

    def default_rule(self, state: State) -> Rule | None:
        if self.threshold is None:
            return Rule(float(state["threshold"])) if "threshold" in state else None
        return Rule(log_odds_of(self.threshold), heeds_unknown_wins=True)

    def native_kernel(self, state: State) -> Kernel:
        return scoring.OpenMaxKernel(state)

    def usual_logits(self, state: State) -> Array | None:
        on_plain_logits = self.inputs_ == ("logits",) and len(self._fitted_layout.row_shape) == 1
        return state["means"][0] if on_plain_logits else None

    def read_state(self, stored: _storage.Stored) -> State:
        layout = self._fitted_layout
        *crops, classes = layout.row_shape
        batch = (*(crops or [1]), classes)
        width = (layout.feature_shape or layout.row_shape)[-1]
        ranks = dense(stored.take_finite("rank_weights", (None,), 1), FLOAT64)
        mix = dense(stored.take_finite("distance_weights", (2,), 1e100), FLOAT64)
        _storage.require(len(ranks) <= classes, "there are more rank weights than classes")
        _storage.require(min(ranks.min(), mix.min()) >= 0, "a weight is negative")
        levelled = stored.take("levelled", "b", ()) if stored.version > 1 else False
        _storage.require(len(ranks) > levelled, "a level needs two rank weights")
        return {
            "means": dense(stored.take_finite("means", (*batch, width)), FLOAT64),
            "fits": take_records(stored, batch),
            "distance_weights": mix,
            "rank_weights": ranks,
            "revise_probabilities": stored.take("revise_probabilities", "b", ()),
            "levelled": levelled,
            "offset": stored.take_finite("offset", (), 1e100) if stored.version > 1 else 0.0,
            **(
                {"threshold": stored.take_finite("threshold", (), 1e305)}
                if "threshold" in stored
                else {}
            ),
        }
