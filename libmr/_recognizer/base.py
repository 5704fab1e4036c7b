"""The methods that both recognizers have."""

import math
from typing import Any, ClassVar, Self

import numpy as np

from .. import _storage
from .._arrays import FLOAT64, INDEX, Array, ArrayLike, as_count, as_number, result_type
from .._detector.base import Detector
from .._detector.calibration import Request
from .._detector.contract import Assessment, Kernel, State
from .._detector.held_out import DEFAULT_REJECTION
from .._detector.layout import Layout
from .._detector.model import Model
from .._detector.repeats import PROBES, refuse_training_rows, sketch
from .._detector.rows import Rows, Source, leading
from .._detector.training import classify
from .._labels import encode
from .._math import Namespace, Tensor
from .._math.sampling import spread_sample
from ..weibull import Weibull
from . import evidence, reading, recalibration, tables, version1
from .changes import MOST_EXAMPLES, add_examples
from .cross_fit import fit_sample
from .explanation import Explanation, nearest_rows
from .fusion import fusion_table, log_hazards, probabilities
from .native import RecognizerKernel
from .sample import Sample, read_queries, read_sample


def _is_version_1(state: State) -> bool:
    return "mahalanobis" in state["kinds"]


class EvidenceNames:
    """The kinds of evidence that a fitted detector measures, or else those that a fit will."""

    def __get__(self, detector: "Recognizer | None", cls: "type[Recognizer]") -> tuple[str, ...]:
        model = None if detector is None else detector._model
        return cls._kinds if model is None else tuple(model.state["kinds"].tolist())


class Recognizer(Detector):
    fits_in_blocks = True
    reject: float = DEFAULT_REJECTION  # which a pickle of libmr 1.0 does not hold
    max_rows: int
    evidence_names = EvidenceNames()
    _kinds: ClassVar[tuple[str, ...]]

    @property
    def weibull_(self) -> Weibull:
        """The fit for each of ``evidence_names``, as a batch."""
        return Weibull._from_records(self._fitted.state["fits"])

    @property
    def n_stored_rows_(self) -> int:
        """How many training rows are stored."""
        return int(self._fitted.state["starts"][-1])

    def _default_rate(self) -> float:
        return as_number(self.reject, "reject", 0, 1, "()")

    def _most_rows(self) -> int:
        return as_count(self.max_rows, "max_rows", 2)

    def fit_state(self, rows: Source, codes: Array) -> State:
        rate, most = self._default_rate(), self._most_rows()
        sample = read_sample(rows, codes, len(self.classes_), most)
        return fit_sample(sample, rate, "features" in self.inputs_)

    def read_state(self, stored: _storage.Stored) -> State:
        layout = self._fitted_layout
        is_old = layout.takes_logits and (stored.version == 1 or "position_rows" in stored)
        return (version1.read_state if is_old else reading.read_state)(stored, layout)

    def derive_state(self, state: State) -> State:
        derive = version1.definition_tables if _is_version_1(state) else tables.definition_tables
        return derive(state) | {"kinds": state["kinds"]}

    def _findings(self, xp: Namespace, state: State, rows: Rows) -> evidence.Findings:
        if _is_version_1(state):
            return version1.define_findings(xp, state, rows)
        return evidence.define_findings(xp, state, rows)

    def assess_rows(self, xp: Namespace, state: State, rows: Rows) -> Assessment:
        found = self._findings(xp, state, rows)
        return Assessment(found.best, found.scores)

    def probability_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        found = self._findings(xp, state, rows)
        logits = evidence.class_logits(xp, state, found) if rows.logits is None else rows.logits
        return probabilities(xp, state, logits, found.scores)

    def default_rule(self, state: State) -> float:
        return float(state["threshold"])

    def native_kernel(self, state: State) -> Kernel:
        return version1.Version1Kernel(state) if _is_version_1(state) else RecognizerKernel(state)

    def block_length(self, state: State) -> int:
        if _is_version_1(state):  # long blocks give each class's products enough rows
            return max(2**21 // max(*state["position_means"].shape, 256), 1)
        return max(2**17 // max(state["means"].shape), 256)

    def w_scores(self, X: ArrayLike, features: ArrayLike | None = None) -> Array:
        """The W-score of each of ``evidence_names``. Near 1 speaks for unknown.

        Returns
        -------
        array of shape (n, kinds)

        Examples
        --------
        >>> logits, y, features = libmr.toy_activations()
        >>> detector = libmr.MetaRecognizer().fit(logits, y, features=features)
        >>> scores = detector.w_scores(logits[:1], features[:1] + 5)[0]
        >>> dict(zip(detector.evidence_names, scores.round(2).tolist()))["hull"]
        1.0
        """
        model = self._fitted
        fits, kernel = Weibull._from_records(model.state["fits"]), model.kernel
        rows, tail = model.layout.read(self, X, features), model.state["kinds"].shape
        dtype = result_type(leading(rows))
        return model.map_clean(lambda b: fits.w_score(kernel.find(b).evidence), rows, dtype, tail)

    def explain(self, X: ArrayLike, features: ArrayLike | None = None, k: int = 3) -> Explanation:
        """Each row's nearest training rows, and how strong each kind of evidence is.

        Parameters
        ----------
        X, features : arrays as in ``predict``
        k : int
            How many training rows to name.

        Returns
        -------
        Explanation

        Examples
        --------
        >>> logits, y, features = libmr.toy_activations()
        >>> detector = libmr.MetaRecognizer().fit(logits, y, features=features)
        >>> why = detector.explain(logits[[4, 9]], features[[4, 9]])
        >>> why.neighbors[:, 0].tolist(), why.evidence["hull"].shape
        ([4, 9], (2,))
        """
        model = self._current("explain")
        state, kernel, classes = model.state, model.kernel, model.layout.classes
        k, names = as_count(k, "k", 1, len(state["rows"])), state["kinds"].tolist()
        fusion = fusion_table(state["fits"], state["weights"])

        def explain_block(block: Rows) -> Array:
            found = kernel.find(block)
            places, distances = nearest_rows(state["rows"], kernel.as_stored(block), k)
            hazards = log_hazards(np, fusion, found.evidence)
            return np.column_stack([places, distances, found.best, hazards])

        source = model.source(model.layout.read(self, X, features))
        tail = (2 * k + 1 + len(names),)
        length = min(256, 2**22 // (k * state["rows"].shape[1]) + 1)  # each gathers its shortlist
        table = np.asarray(source.map(explain_block, FLOAT64, tail, length=length, threaded=False))
        places, distances, best, hazards = np.split(table, [k, 2 * k, 2 * k + 1], axis=1)
        places = places.astype(INDEX)
        return Explanation(
            state["indices"][places].astype(INDEX),
            distances / math.sqrt(2 * state["rows"].shape[1]),
            classes[np.searchsorted(state["starts"], places, "right") - 1],
            classes[best[:, 0].astype(INDEX)],
            dict(zip(names, hazards.T.copy())),
        )

    def learn_unknown(self, X: ArrayLike, features: ArrayLike | None = None) -> Self:
        """Learns from rows that belong to no class, and adds to those of earlier calls.

        Rows like them score lower, by the evidence ``like_unknowns``. Known rows are still
        rejected at the rate last asked for. ``fit`` drops the examples.

        Parameters
        ----------
        X, features : arrays as in ``predict``

        Examples
        --------
        >>> logits, y, features = libmr.toy_activations()
        >>> detector = libmr.MetaRecognizer().fit(logits, y, features=features)
        >>> detector.learn_unknown(logits[:20], features[:20] + 2).evidence_names[-1]
        'like_unknowns'
        """
        model = self._current("learn_unknown")
        source = self._checked_source(model, X, features)
        if len(source):
            chosen = spread_sample(len(source), MOST_EXAMPLES)
            points = read_queries(source, chosen, model.state["columns"]).points
            state = add_examples(model.state, points, len(source))
            self._adopt(model, model.layout, self._refit(state, Sample.of(state)))
        return self

    def _refuse_training_rows(self, model: Model, source: Source) -> None:
        offered = 0
        if "rest_counts" not in model.state:  # then only repeats and unknown rows were left out
            offered = min(int(model.state.get("rows_seen", 0)), self._most_rows())
        probes = model.kernel.as_stored(source.sample(PROBES))
        refuse_training_rows(sketch(model.kernel.stored_rows()), sketch(probes), offered)

    def _calibration_state(self, model: Model, source: Source, request: Request) -> State:
        if _is_version_1(model.state):
            return {}
        return recalibration.calibration_arrays(model.state, source, request)

    def _current(self, method: str) -> Model:
        model = self._fitted
        if _is_version_1(model.state):
            raise ValueError(f"{method} needs what libmr 1.0 did not store; fit this model again")
        return model

    def _checked_source(self, model: Model, X: ArrayLike, features: ArrayLike | None) -> Source:
        """The rows, after a pass that names the first whose values cannot be used."""
        source = model.source(model.layout.read(self, X, features))
        if len(source) and source.logits is not None:
            source.scale.check_query(np.asarray(source.logits[:32]))
        np.asarray(source.map(classify, INDEX))
        return source

    def _refit(self, state: State, sample: Sample) -> dict[str, Any]:
        fitted = fit_sample(sample, self._default_rate(), "features" in self.inputs_)
        return fitted | recalibration.carried_over(state, fitted)

    def _adopt(self, old: Model, layout: Layout, state: dict[str, Any]) -> None:
        """Replaces the model in one step, with its calibration carried over."""
        # A change takes the present rate, and otherwise the fit's parameters.
        method = self._with_settings(old.method._settings() | {"reject": self.reject})
        method._layout, calibration = layout, old.calibration
        if calibration is None or calibration.request is None:
            state = {
                name: array for name, array in state.items() if name not in recalibration.NAMES
            }
        model = Model(method, layout, state)
        if calibration is not None and (self._overrides_scores() or not model.trusts_kernel):
            raise ValueError(
                f"{type(self).__name__} has scores of its own, so its threshold cannot follow a "
                "change; fit again, make the change, and then calibrate"
            )
        if calibration is not None and calibration.request is not None and "calibrated" in state:
            scorer = model.kernel.scorer()
            model.calibration = recalibration.recalibrate(state, scorer, calibration.request)
        elif calibration is not None:
            sources = encode(old.layout.classes, layout.classes)
            threshold = calibration.threshold
            model.calibration = recalibration.moved_threshold(threshold, old.state, state, sources)
        self._model = model
