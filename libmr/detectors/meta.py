"""MetaRecognizer: several kinds of evidence, calibrated by Weibull fits and fused."""

from typing import ClassVar

import numpy as np

from .. import _blocks, _storage
from .._arrays import FLOAT64, Array, ArrayLike, as_count, dense, result_type
from .._detector.base import Detector
from .._detector.contract import Assessment, Kernel, State
from .._detector.rows import Rows, Source
from .._math import Namespace, Tensor
from .._math.softmax import best_and_log_odds, log_softmax
from ..errors import FitError
from ..fitting import fit_high
from ..weibull import SCALE, SHAPE, SMALL, STATUS, TRANSLATE, Weibull, take_records
from .evidence import FeatureEvidence
from .openmax.training import correct_codes

EVIDENCE = ("doubt", "mahalanobis", "nearest_direction", "nearest_row")
# One training row in this many is held out, to see what evidence a new known row gives.
HELD_OUT = 5
DEFAULT_REJECTION = 0.05


def _vectors(rows: Rows) -> Array:
    """The features or, without any, the logits less their row's mean."""
    if rows.features is None:
        return rows.logits - rows.logits.mean(axis=1, keepdims=True, dtype=FLOAT64)
    return dense(rows.features, result_type(rows.features))


def _fuse(evidence: Array, fits: Array) -> Array:
    """The mean log hazard ``log(-log(1 - W))``, which does not saturate where W does.

    Under the least value that a fit saw, the curve is mirrored, so that it stays finite.
    """
    shifted = (evidence - fits[:, SMALL]) / fits[:, TRANSLATE]
    log_q = np.copysign(np.log1p(np.abs(shifted)), shifted)
    log_q -= np.log(fits[:, SCALE] / fits[:, TRANSLATE])
    return np.einsum("ij,j->i", log_q, fits[:, SHAPE] / len(fits))


class MetaKernel(Kernel):
    float_type = staticmethod(result_type)

    def __init__(self, state: State) -> None:
        stored = _storage.Stored.from_arrays(_storage.stamped("", state))
        self.features = FeatureEvidence.restore(stored, *state["position_means"].shape)
        self.fits, self.limit, self.spread = state["fits"], -state["threshold"], state["spread"]

    def evidence(self, rows: Rows) -> tuple[Array, Array]:
        """Each row's best class, and its evidence (n, 4). Higher is more unusual."""
        best, log_odds = best_and_log_odds(np, rows.logits)
        return best, np.column_stack([-log_odds, self.features.measure(_vectors(rows), best)])

    def assess(self, rows: Rows, proba: Array | None) -> Assessment:
        best, evidence = self.evidence(rows)
        fused = _fuse(evidence, self.fits)
        if proba is not None:
            # Unknown joins the softmax, and overtakes the best class at the limit.
            proba[:, :-1] = np.exp(log_softmax(np, rows.logits))
            proba[:, -1] = 0
            log_odds = ((fused - self.limit) / self.spread).clip(-700, 700)
            odds = proba[np.arange(len(best)), best] * np.exp(log_odds)
            proba *= (1 / (1 + odds)).astype(proba.dtype)[:, None]
            proba[:, -1] = odds / (1 + odds)
        return Assessment(best, -fused)


class MetaRecognizer(Detector):
    """The recommended detector. It needs no unknown rows and no tuning.

    It measures four kinds of evidence against the predicted class, named in
    ``evidence_names``. A Weibull fit on held-out training rows turns each into a W-score,
    and the score is minus the mean of ``log(-log(1 - W))``. ``X`` is logits (n, C) and
    ``features`` (n, d) the layer before them; without features it measures the logits.
    Before ``calibrate`` it rejects the rows that are stranger than 95% of the held-out ones.

    Parameters
    ----------
    max_rows : the most training rows to store, which bounds memory and the time of a query.
        Each class keeps at least two.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.MetaRecognizer().fit(logits, y, features=features)
    >>> detector.predict(logits[:2], [features[0], features[1] + 5]).tolist()
    [0, -1]
    """

    takes_features = fits_in_blocks = True
    evidence_names: ClassVar[tuple[str, ...]] = EVIDENCE

    def __init__(
        self, max_rows: int = 20000, *, unknown_label: int | str = -1, progress: bool = False
    ) -> None:
        self.max_rows = max_rows
        self.unknown_label = unknown_label
        self.progress = progress

    @property
    def weibull_(self) -> Weibull:
        """The fit for each kind of evidence, a batch of shape (4,)."""
        return Weibull._from_records(self._fitted.state["fits"])

    @property
    def n_stored_rows_(self) -> int:
        """How many training rows are stored."""
        return int(self._fitted.state["starts"][-1])

    def w_scores(self, X: ArrayLike, features: ArrayLike | None = None) -> Array:
        """(n, 4): the W-score of each of ``evidence_names``. Near 1 speaks for unknown.

        >>> logits, y, features = libmr.toy_activations()
        >>> detector = libmr.MetaRecognizer().fit(logits, y, features=features)
        >>> scores = detector.w_scores(logits[:1], 3 * features[:1])[0]
        >>> [name for name, w in zip(detector.evidence_names, scores) if w > 0.999]
        ['nearest_row']
        """
        model, fits = self._fitted, self.weibull_
        kernel, rows = model.kernel, model.layout.read(self, X, features)
        dtype, tail = result_type(rows.logits), (len(EVIDENCE),)
        return model.map_clean(lambda b: fits.w_score(kernel.evidence(b)[1]), rows, dtype, tail)

    def assess_rows(self, xp: Namespace, state: State, rows: Rows) -> Assessment:
        return MetaKernel(state).assess(rows, None)

    def probability_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        proba = np.empty((len(rows.logits), rows.logits.shape[1] + 1))
        MetaKernel(state).assess(rows, proba)
        return proba

    def native_kernel(self, state: State) -> Kernel:
        return MetaKernel(state)

    def block_length(self, state: State) -> int:
        # Long blocks give each class's matrix product enough queries.
        classes, width = state["position_means"].shape
        return max(min(max(64 * classes, 4096), 16 * _blocks.tiles.BLOCK // (width + classes)), 1)

    def fit_state(self, rows: Source, codes: Array) -> State:
        most, classes = as_count(self.max_rows, "max_rows", 2), self.classes_
        codes = correct_codes(rows.predicted, codes, len(classes))[0]
        chosen = _sample(codes, len(classes), most)
        sample = rows.fetch(chosen)
        vectors, codes = _vectors(sample), codes[chosen]
        order = _distinct_rows(vectors, codes)
        vectors, codes, log_odds = (
            vectors[order],
            codes[order],
            best_and_log_odds(np, sample.logits)[1][order],
        )

        held = (np.arange(len(codes)) - np.searchsorted(codes, codes)) % HELD_OUT == 1
        if held.sum() < 2:
            raise FitError(
                f"the {len(classes)} classes have only {len(codes)} distinct usable rows; "
                "give at least 2 for each class"
            )
        features = FeatureEvidence.fit(vectors[~held], codes[~held])
        # A new row has no near copies among the stored ones, as an augmented row may.
        distances = features.measure(vectors[held], codes[held], skip_copies=True)
        evidence = np.column_stack([-log_odds[held], distances])
        fits = _fit_evidence(evidence)
        fused = _fuse(evidence, fits)
        limit = float(np.quantile(fused, 1 - DEFAULT_REJECTION))
        spread = max(float(fused.std()), 0.1) / 2
        own = {"fits": fits, "threshold": -limit, "spread": spread}
        return own | features.storing(vectors, codes).arrays()

    def read_state(self, stored: _storage.Stored) -> State:
        layout = self._fitted_layout
        width = (layout.feature_shape or layout.row_shape)[-1]
        fits = take_records(stored, (len(EVIDENCE),))
        spread = float(stored.take_finite("spread", ()))
        _storage.require(min(spread, fits[:, TRANSLATE].min()) > 1e-9, "a scale is not positive")
        features = FeatureEvidence.restore(stored, len(layout.classes), width)
        if stored.version == 1:
            threshold = -stored.take_finite("limit", ())
        else:
            threshold = stored.take_finite("threshold", ())
        return {"fits": fits, "threshold": threshold, "spread": spread} | features.arrays()


def _sample(codes: Array, classes: int, most: int) -> Array:
    """About ``most`` usable rows, in order. Small classes stay whole and the rest share equally."""
    sizes = np.bincount(codes + 1, minlength=classes + 1)
    rising = np.sort(sizes[1:])
    room = (most - (np.cumsum(rising) - rising)) // np.arange(classes, 0, -1)
    counts = np.minimum(sizes[1:], max(room.max(), 2))
    order = np.argsort(codes.astype(np.min_scalar_type(-classes)), kind="stable")
    # Evenly spaced, so that the order of the data does not bias the sample.
    picks = [
        start + np.arange(count) * size // count
        for start, size, count in zip(np.cumsum(sizes), sizes[1:], counts)
    ]
    return np.sort(order[np.concatenate(picks)])


def _distinct_rows(vectors: Array, codes: Array) -> Array:
    """Class by class, each row that is no repeat. A repeat would be its own nearest neighbour."""
    first: dict[tuple[int, bytes], int] = {}
    for row, code in enumerate(codes.tolist()):
        first.setdefault((code, vectors[row].tobytes()), row)
    rows = np.array(list(first.values()))
    return rows[np.argsort(codes[rows], kind="stable")]


def _fit_evidence(evidence: Array) -> Array:
    spans = np.ptp(evidence, axis=0).clip(1e-9)
    fits = np.array(
        [fit_high(e, 1.0, translate=s, errors="nan")._records for e, s in zip(evidence.T, spans)]
    )
    # Evidence that varies only by rounding says nothing until it moves by about 1.
    flat = (fits[:, STATUS] != 0) | (fits[:, TRANSLATE] < 1e-4)
    return np.where(flat[:, None], Weibull(1.0, 1.0, evidence.min(axis=0))._records, fits)
