"""OpenMax (Bendale and Boult, CVPR 2016)."""

from functools import partial
from typing import Any, Literal

import numpy as np

from .. import _blocks, _core, _storage
from .._arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    as_choice,
    as_count,
    as_number,
    dense,
    frozen,
    lossless_type,
    require_memory,
)
from ..errors import FitError
from ..fitting import as_tailsize, as_translate, fit_high, fit_ragged, group_extremes, tail_counts
from ..weibull import RECORD, STATUS, Weibull, take_records
from .base import Detector
from .inputs import LARGEST_VALUE, LEAST_NORM, Rows, Unusable, check_rows, map_rows, warn
from .softmax import (
    average_crops,
    classify,
    crops_first,
    mean_softmax,
    probability_cutoff,
    softmax,
)
from .state import Layout, Model, Verdicts

FEWEST_ROWS = 3


def _norms(means: Array) -> Array:
    norms = np.sqrt(np.einsum("...i,...i->...", means, means))
    return np.where(norms < LEAST_NORM, 0.0, norms)


class OpenMaxModel(Model):
    """Its arrays start with an axis of crops, of length 1 for plain logits."""

    def __init__(
        self,
        means: Array,
        fits: Array,
        distance_weights: tuple[float, ...],
        rank_weights: Array,
        revise_probabilities: bool,
    ) -> None:
        self.means, self.fits, self.norms = frozen(means), fits, _norms(means)
        self.distance_weights = distance_weights
        self.rank_weights, self.revise_probabilities = rank_weights, revise_probabilities
        self.means_as = {FLOAT64: means}
        if ((self.norms == 0) | ((self.norms > 1e-10) & (self.norms < 1e14))).all():
            self.means_as[FLOAT32] = means.astype(FLOAT32)

    def _revision(
        self, crop: int, ranking: Array | None, features: Array | None, logits: Array
    ) -> tuple[Any, ...] | None:
        dtype = logits.dtype
        means = self.means_as.get(dtype)
        if features is not None and dtype == FLOAT32 and lossless_type(features) != dtype:
            means = None
        if means is None:
            return None
        return (
            logits if ranking is None else ranking,
            logits if features is None else dense(features, dtype),
            means[crop],
            self.norms[crop],
            self.distance_weights,
            self.fits[crop],
            self.rank_weights,
            self.revise_probabilities,
        )

    def judge(self, rows: Rows, proba: Array | None) -> Verdicts:
        if rows.X.ndim == 2:
            return softmax(rows.X, proba, partial(self._revision, 0, None, rows.features))
        crops = crops_first(rows.X)
        ranking = mean_softmax(crops)
        features = [None] * len(crops) if rows.features is None else crops_first(rows.features)
        return average_crops(
            crops, proba, lambda crop: partial(self._revision, crop, ranking, features[crop])
        )

    def arrays(self) -> dict[str, Any]:
        return {
            "means": self.means,
            "fits": self.fits,
            "distance_weights": self.distance_weights,
            "rank_weights": self.rank_weights,
            "revise_probabilities": self.revise_probabilities,
        }


class OpenMax(Detector[OpenMaxModel]):
    """Moves part of the top logits to "unknown" when a row is far from their classes' means.

    For the classes of rank ``i = 1..alpha``, ``w = r(i) * w_score(distance to the mean)``. The
    logits become ``v * (1 - w)``, unknown gets ``sum(v * w)``, and a softmax follows (Bendale
    and Boult, CVPR 2016). The defaults are the authors' code. ``X`` is logits of shape (n, C)
    or (n, crops, C). Distances are taken on ``features`` (n, d) or (n, crops, d) if given.
    The score is the log odds of the best known class.

    Parameters
    ----------
    tailsize, translate : as in ``fit_high``, for each class's distances to its mean
    alpha : how many top classes are revised
    distance : "eucos" (``euclidean_weight * euclidean + cosine``), "euclidean" or "cosine"
    rank_weights : "code" for ``r(i) = (alpha + 1 - i) / alpha``, or "paper" for ``1 - i / alpha``
    revise : "logits", or "probabilities" to move the share ``w`` of each probability instead
    correct_only : whether to fit on correctly classified rows alone
    threshold : before ``calibrate``, also reject when the best probability is under this

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.OpenMax().fit(logits, y)
    >>> detector.predict([[6.0, 0.0, 0.0], [30.0, 29.0, 28.0]]).tolist()
    [0, -1]
    """

    _kind = "OpenMax"
    _takes_crops = True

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
        threshold: float = 0.0,
        unknown_label: int | str = -1,
        progress: bool = False,
    ) -> None:
        self.tailsize = tailsize
        self.alpha = alpha
        self.distance = distance
        self.euclidean_weight = euclidean_weight
        self.translate = translate
        self.rank_weights = rank_weights
        self.revise = revise
        self.correct_only = correct_only
        self.threshold = threshold
        self.unknown_label = unknown_label
        self.progress = progress

    def _by_class(self, array: Array) -> Array:
        return array if len(self._state.layout.row_shape) == 2 else array[0]

    @property
    def means_(self) -> Array:
        """The mean activation vectors, (C, d) or (crops, C, d)."""
        return self._by_class(self._state.model.means)

    @property
    def weibull_(self) -> Weibull:
        """The fits to the distances from those means, a batch of shape (C,) or (crops, C)."""
        return Weibull._from_records(self._by_class(self._state.model.fits))

    def _cutoff(self) -> float:
        return probability_cutoff(self.threshold)

    def _fit_model(self, rows: Rows, codes: Array, classes: Array) -> OpenMaxModel:
        tailsize, translate = as_tailsize(self.tailsize), as_translate(self.translate)
        alpha = min(as_count(self.alpha, "alpha", 1), len(classes))
        weight = as_number(self.euclidean_weight, "euclidean_weight", 0, 1e100)
        mixes = {"eucos": (weight, 1.0), "euclidean": (1.0, 0.0), "cosine": (0.0, 1.0)}
        mix = mixes[as_choice(self.distance, "distance", mixes)]
        paper = as_choice(self.rank_weights, "rank_weights", ("code", "paper")) == "paper"
        revise = as_choice(self.revise, "revise", ("logits", "probabilities"))
        if self.correct_only not in (True, False):
            raise ValueError(f"correct_only must be True or False, not {self.correct_only!r}")

        usable, never_right, doubts = classify(rows.X, codes, classes, self._stage("classifying"))
        codes, never_right = (usable, never_right) if self.correct_only else (codes, classes[:0])
        sizes = np.bincount(codes + 1, minlength=len(classes) + 1)[1:]
        means = _class_means(rows, codes, sizes, self._stage("means"))
        distances = _own_distances(rows, codes, means, mix, self._stage("distances"))
        fits, pooled = _fit_tails(distances, codes, sizes, tailsize, translate)
        warn(*doubts, *_fallback_notes(never_right, classes[pooled]))
        rank_weights = (np.arange(alpha, 0, -1) - paper) / alpha
        return OpenMaxModel(means, fits, mix, rank_weights, revise == "probabilities")

    @staticmethod
    def _restore_model(stored: _storage.Stored, layout: Layout) -> OpenMaxModel:
        *crops, classes = layout.row_shape
        batch = (*(crops or [1]), classes)
        width = (layout.feature_shape or layout.row_shape)[-1]
        ranks = dense(stored.take_finite("rank_weights", (None,), 1), FLOAT64)
        mix = stored.take_finite("distance_weights", (2,), 1e100)
        _storage.require(len(ranks) <= classes, "there are more rank weights than classes")
        _storage.require(min(ranks.min(), mix.min()) >= 0, "a weight is negative")
        return OpenMaxModel(
            dense(stored.take_finite("means", (*batch, width)), FLOAT64),
            take_records(stored, batch),
            tuple(mix.tolist()),
            ranks,
            bool(stored.take("revise_probabilities", "b", ())),
        )


def _class_means(rows: Rows, codes: Array, sizes: Array, progress: str | None) -> Array:
    """(crops, C, d)."""
    vectors, classes = rows.vectors, len(sizes)
    width, dtype = vectors.size // len(vectors), lossless_type(vectors)
    require_memory(3 * classes * width * 8, f"the means of {classes} classes")
    step = max(_blocks.tiles.BLOCK // width, 1)

    def work(block: Array, block_codes: Array) -> Array:
        sums = np.zeros((classes, width))
        for span in _blocks.spans(len(block), step):
            flat = dense(block[span], dtype).reshape(-1, width)
            _core.add_class_sums(flat, dense(block_codes[span], codes.dtype), sums)
        return sums

    def merge(a: Array, b: Array) -> Array:
        with np.errstate(all="ignore"):
            return a + b

    # Each block makes a table of sums, so it must be much larger than one.
    length = max(step, min(64 * classes, 256 * step))
    sums = _blocks.reduce_blocks(work, merge, [vectors, codes], length, progress=progress)
    means = (sums / sizes[:, None]).reshape(classes, -1, vectors.shape[-1])
    if not -LARGEST_VALUE <= means.min() <= means.max() <= LARGEST_VALUE:
        check_rows(rows)
    return dense(means.swapaxes(0, 1), FLOAT64)


def _crop_codes(codes: Array, crops: int, classes: int) -> Array:
    """A code for each crop of each row, into arrays of shape (crops, C) made flat."""
    if crops == 1:
        return dense(codes, codes.dtype)
    return np.where(codes[:, None] < 0, -1, codes[:, None] + classes * np.arange(crops)).ravel()


def _own_distances(
    rows: Rows, codes: Array, means: Array, mix: tuple[float, float], progress: str | None
) -> Array:
    """(n, crops)."""
    crops, classes, width = means.shape
    flat_means = means.reshape(-1, width)
    norms = _norms(flat_means)

    def work(out: Array, block: Rows, block_codes: Array) -> None:
        vectors = dense(block.vectors, lossless_type(block.vectors)).reshape(-1, width)
        own = _crop_codes(block_codes, crops, classes)
        if not _core.own_distances(vectors, own, flat_means, norms, mix, out):
            raise Unusable

    return np.asarray(map_rows(work, rows, FLOAT64, (crops,), codes, progress=progress))


def _fit_tails(
    distances: Array, codes: Array, sizes: Array, tailsize: int | float, translate: float
) -> tuple[Array, Array]:
    """The fits (crops, C), and which classes had to take the pooled one."""
    crops, classes = distances.shape[1], len(sizes)
    counts = np.tile(np.clip(tail_counts(tailsize, sizes), 2, sizes), crops)
    groups = _crop_codes(codes, crops, classes)
    tails, starts = group_extremes(distances.ravel(), groups, np.asarray, counts, 1.0)
    fits = fit_ragged(tails, starts, counts, 0, 1.0, translate).reshape(crops, classes, *RECORD)
    failed = (fits[..., STATUS] != 0) | (sizes < FEWEST_ROWS)
    if failed.any():
        pool = distances[codes >= 0]
        count = max(int(tail_counts(tailsize, len(pool))), 2)
        pooled = fit_high(pool, count, axis=0, translate=translate or "auto", errors="nan")
        if not pooled.is_valid.all():
            raise FitError(
                f"the {count} largest distances from rows to their class means are all equal; "
                "give more distinct rows for each class"
            )
        fits = np.where(failed[..., None], pooled._records[:, None], fits)
    return fits, failed.any(axis=0)


def _fallback_notes(never_right: Array, pooled: Array) -> list[str]:
    def listed(labels: Array) -> str:
        more = f" and {len(labels) - 50} more" if len(labels) > 50 else ""
        return f"{labels[:50].tolist()}{more}"

    notes = []
    if len(never_right):
        notes.append(
            f"classes {listed(never_right)} have no correctly classified row, so they use all "
            "their rows"
        )
    if len(pooled):
        notes.append(
            f"classes {listed(pooled)} have fewer than {FEWEST_ROWS} usable rows or a constant "
            "tail, so they take the fit of all classes' distances"
        )
    return notes
