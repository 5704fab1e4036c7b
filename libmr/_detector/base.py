"""The interface that all detectors share."""

import sys
from typing import Any, Self

import numpy as np

from .. import _labels, _storage
from .._arrays import FLOAT64, INDEX, Array, ArrayLike, as_reals, frozen, result_type
from ..errors import NotFittedError
from . import saving, training
from .calibration import Calibration, Request
from .contract import Assessment, Contract, Rule, State
from .estimator import refuse_column_readers
from .export import Predictor, as_float_type, export_state
from .layout import Layout
from .model import Model, rejections
from .repeats import PROBES, refuse_training_rows, sketch
from .rows import Rows, Source, leading


class Detector(Contract):
    """The base of all detectors: classifiers that can answer "unknown".

    A subclass says what it ``needs``, and defines ``score_rows`` and perhaps ``fit_state``.
    The base adds input checks, blocks, Dask, calibration, rejection, files and export.
    ``X`` is the logits (n, C), or probabilities, if the detector needs them, with ``features``
    (n, d) beside it. Otherwise ``X`` is the features. Scoring a Dask array gives a lazy result.

    Parameters
    ----------
    unknown_label : int or str
        What ``predict`` answers for a rejected row, and what marks unknown rows in ``y``.
        With the default, any negative label is unknown.
    progress : bool
        Whether ``fit`` shows progress bars.

    Examples
    --------
    >>> class TopLogit(libmr.Detector):
    ...     def score_rows(self, xp, state, rows):
    ...         return xp.max(rows.logits, axis=1)
    >>> logits, y, features = libmr.toy_activations()
    >>> TopLogit().fit(logits, y).score_samples([[1.0, 7.0, 2.0]]).tolist()
    [7.0]
    """

    unknown_label: int | str = -1
    progress: bool = False

    # A fit replaces the model in one step, so one that fails changes nothing.
    _model: Model | None = None
    # Set only on the copy that runs the hooks, which so can read classes_.
    _layout: Layout | None = None

    def __init__(self, *, unknown_label: int | str = -1, progress: bool = False) -> None:
        self.unknown_label = unknown_label
        self.progress = progress

    @property
    def _fitted(self) -> Model:
        if self._model is None:
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self._model

    @property
    def _fitted_layout(self) -> Layout:
        return self._layout or self._fitted.layout

    def __sklearn_is_fitted__(self) -> bool:
        return self._model is not None

    @property
    def classes_(self) -> Array:
        """The known classes, sorted, of shape (C,)."""
        return frozen(self._fitted_layout.classes)

    @property
    def inputs_(self) -> tuple[str, ...]:
        """What the fit used, of "logits" and "features". The first is ``X``."""
        return self._fitted_layout.inputs

    @property
    def n_features_in_(self) -> int:
        """The number of columns of ``X``."""
        return self._fitted_layout.row_shape[-1]

    @property
    def feature_names_in_(self) -> Array:
        """The column names, if ``X`` was a table with names."""
        names = self._fitted_layout.names
        if names is None or not isinstance(names[0], str):
            raise AttributeError("X had no column names in the fit")
        return np.array(names, dtype=object)

    @property
    def threshold_(self) -> Any:
        """The score under which ``predict`` rejects: a float, or (C,) with ``per_class``.

        ``calibrate`` sets it, and so may you. Until then there is none, and ``predict`` follows
        the detector's own rule.
        """
        if (calibration := self._fitted.calibration) is None:
            raise NotFittedError(f"this {type(self).__name__} has no threshold_; call calibrate")
        return calibration.threshold

    @threshold_.setter
    def threshold_(self, value: ArrayLike) -> None:
        model, threshold = self._fitted, np.array(as_reals(value, "threshold_"), FLOAT64)
        if threshold.shape not in ((), model.layout.classes.shape) or np.isnan(threshold).any():
            raise ValueError(f"threshold_ must be a number, or one for each class, not {value!r}")
        model.calibration = Calibration(frozen(threshold) if threshold.ndim else float(threshold))

    @property
    def rejection_rate_(self) -> Any:
        """The share of new known rows that ``calibrate``'s threshold is expected to reject.

        Few rows, tied scores and ``confidence`` put it under ``reject``, and never over.
        It has the shape of ``threshold_``.
        """
        return self._measured(self._fitted).rate

    def _measured(self, model: Model) -> Calibration:
        if (calibration := model.calibration) is None or calibration.request is None:
            raise NotFittedError(
                f"this {type(self).__name__} has no calibration scores; call calibrate"
            )
        return calibration

    def _rule(self, model: Model) -> Rule:
        if (calibration := model.calibration) is not None:
            return Rule(calibration.threshold)
        if model.outgrew_rule or (rule := self.default_rule(model.state)) is None:
            raise NotFittedError(
                f"{type(self).__name__} has no threshold of its own; call calibrate on known rows "
                "that fit has not seen, or predict with reject=False"
            )
        return rule if isinstance(rule, Rule) else Rule(float(rule))

    def fit(self, X: ArrayLike, y: ArrayLike, features: ArrayLike | None = None) -> Self:
        """Learns the known classes, and drops any earlier calibration.

        Parameters
        ----------
        X : array of shape (n, C), or (n, d) for a detector that needs only features
        y : array of shape (n,)
            Integers or strings. Sorted, they match the logit columns. Unknown rows are left out.
        features : array of shape (n, d), optional

        Examples
        --------
        >>> logits, y, features = libmr.toy_activations()
        >>> libmr.OpenMax().fit(logits, y).classes_.tolist()
        [0, 1, 2]
        """
        method = self._with_settings(self._settings())
        layout, source, codes = training.read_training_data(method, X, y, features)
        method._layout = layout
        model = training.fit_model(method, layout, source, codes)
        self.default_rule(model.state)  # which checks the parameters that it reads
        self._model = model
        return self

    def _overrides_scores(self) -> bool:
        return type(self).score_samples is not Detector.score_samples

    def _classes_and_scores(self, model: Model, X: Any, features: Any) -> Assessment:
        """In memory, and with the scores of a subclass's own ``score_samples``."""
        rows = model.layout.read(self, X, features)
        both = model.report(rows, lambda found: np.column_stack(found[:2]), FLOAT64, (2,))
        best, scores = np.asarray(both).T
        if self._overrides_scores():
            given = (X,) if features is None else (X, features)
            scores = np.asarray(self.score_samples(*given), FLOAT64)
        return Assessment(best.astype(INDEX), scores)

    def calibrate(
        self,
        X: ArrayLike,
        features: ArrayLike | None = None,
        reject: float = 0.05,
        confidence: float | None = None,
        per_class: bool = False,
    ) -> Self:
        """Sets ``threshold_`` so that at most the share ``reject`` of new known rows is rejected.

        Parameters
        ----------
        X, features : arrays as in ``fit``
            Known rows that neither the classifier nor ``fit`` has seen.
        reject : float in (0, 1)
            It bounds the expected rate. Under 1 / (n + 1) the threshold is extrapolated from a
            Weibull tail, with no guarantee.
        confidence : float in (0, 1), optional
            Makes the true rate at most ``reject`` with this probability.
        per_class : bool
            Holds the rate within each predicted class. Classes with too few rows share a threshold.

        Raises
        ------
        FitError
            If there are too few rows. The message says how many are needed.

        Examples
        --------
        >>> logits, y, features = libmr.toy_activations()
        >>> detector = libmr.OpenMax().fit(logits[:300], y[:300]).calibrate(logits[300:])
        >>> float((detector.predict(logits[300:]) == -1).mean().round(2))
        0.05
        """
        request, model = Request.checked(reject, confidence, per_class), self._fitted
        best, scores, _ = self._classes_and_scores(model, X, features)
        source = model.source(model.layout.read(self, X, features))
        if len(source):
            self._refuse_training_rows(model, source)
        calibration = Calibration.measure(scores, best, len(model.layout.classes), request)
        model.set_calibration(calibration, self._calibration_state(model, source, request))
        return self

    def _refuse_training_rows(self, model: Model, source: Source) -> None:
        if (memorized := model.method.memorized_rows(model.state)) is not None:
            probes = source.sample(PROBES)
            vectors = probes.logits if probes.features is None else probes.features
            refuse_training_rows(memorized, sketch(vectors))

    def _calibration_state(self, model: Model, source: Source, request: Request) -> State:
        """What to store of the calibration rows, for a detector that changes after its fit."""
        return {}

    def predict(
        self, X: ArrayLike, features: ArrayLike | None = None, *, reject: bool = True
    ) -> Array:
        """Each row's class, or ``unknown_label``.

        After ``calibrate``, a row is rejected when its score is under ``threshold_``; before,
        by the detector's own rule. One with no rule raises ``NotFittedError``.

        Parameters
        ----------
        X, features : arrays as in ``fit``
        reject : bool
            With False, the answer is always the best known class.

        Returns
        -------
        array of shape (n,)

        Examples
        --------
        >>> logits, y, features = libmr.toy_activations()
        >>> detector = libmr.MaxSoftmax(threshold=0.9).fit(logits, y)
        >>> detector.predict([[0.0, 9.0, 0.0], [2.0, 2.1, 1.9]]).tolist()
        [1, -1]
        """
        model = self._fitted
        if not isinstance(reject, bool | np.bool_):
            raise TypeError(f"reject must be True or False, not {reject!r}; calibrate takes a rate")
        rule = self._rule(model) if reject else None
        answers = model.layout.answers if reject else model.layout.classes

        def answer(found: Assessment) -> Array:
            if rule is None:
                return answers.take(found.best)
            return answers.take(np.where(rejections(np, found, rule), -1, found.best))

        if rule and model.calibration and self._overrides_scores():
            return answer(self._classes_and_scores(model, X, features))
        rows = model.layout.read(self, X, features)
        if rule is None and rows.logits is not None and not model.chooses_class:
            return model.map_clean(
                lambda block: answers.take(training.classify(block)), rows, answers.dtype
            )
        return model.report(rows, answer, answers.dtype)

    def score_samples(self, X: ArrayLike, features: ArrayLike | None = None) -> Array:
        """How surely each row is known. Higher is surer.

        Returns
        -------
        float64 array of shape (n,)

        Examples
        --------
        >>> logits, y, features = libmr.toy_activations()
        >>> scores = libmr.MaxSoftmax().fit(logits, y).score_samples([[20, 0, 0], [30, 0, 0]])
        >>> scores.round(1).tolist()
        [19.3, 29.3]
        """
        model = self._fitted
        return model.scores(model.layout.read(self, X, features))

    def p_values(self, X: ArrayLike, features: ArrayLike | None = None) -> Array:
        """Each row's conformal p-value, from the rows that ``calibrate`` was given.

        A new known row's is at most ``a`` with probability at most ``a``. With no ``confidence``,
        ``predict`` rejects the rows where it is at most ``reject``.

        Returns
        -------
        float64 array of shape (n,)

        Examples
        --------
        >>> logits, y, features = libmr.toy_activations()
        >>> detector = libmr.MaxSoftmax().fit(logits, y).calibrate(logits[:99])
        >>> detector.p_values([[2.0, 2.0, 2.0], [90.0, 0.0, 0.0]]).tolist()
        [0.01, 1.0]
        """
        model = self._fitted
        calibration = self._measured(model)

        def p_values(found: Assessment) -> Array:
            return calibration.p_values(found.scores, found.best)

        if self._overrides_scores():
            return p_values(self._classes_and_scores(model, X, features))
        return model.report(model.layout.read(self, X, features), p_values, FLOAT64)

    def predict_proba(self, X: ArrayLike, features: ArrayLike | None = None) -> Array:
        """The method's probabilities, with unknown last. Calibration does not move them.

        Returns
        -------
        array of shape (n, C + 1)
            It is float32 for float32 ``X``, and float64 otherwise.

        Raises
        ------
        NotImplementedError
            If the method has no probabilities.

        Examples
        --------
        >>> logits, y, features = libmr.toy_activations()
        >>> libmr.OpenMax().fit(logits, y).predict_proba(logits[:5]).shape
        (5, 4)
        """
        model = self._fitted
        if type(self).probability_rows is Contract.probability_rows:
            raise NotImplementedError(
                f"{type(self).__name__} has no probabilities; use score_samples, or p_values "
                "after calibrate"
            )
        refuse_column_readers(sys._getframe().f_back)
        rows = model.layout.read(self, X, features)

        def work(out: Array, block: Rows, start: int) -> None:
            model.assess(block, start, out)

        return model.map(work, rows, result_type(leading(rows)), model.layout.answers.shape)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        features: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """The share of rows that ``predict`` gets right, which scikit-learn's searches maximise.

        A row whose label is not in ``classes_`` is right when it is rejected.

        Examples
        --------
        >>> logits, y, features = libmr.toy_activations()
        >>> libmr.MaxSoftmax(0.9).fit(logits, y).score([[9, 0, 0], [2, 2, 2]], [0, -1])
        1.0
        """
        layout, predicted = self._fitted.layout, np.asarray(self.predict(X, features))
        labels = _labels.as_classes(y, "y", len(predicted))
        truth = _labels.class_codes(layout.classes, labels, layout.unknown_label, "y")
        return float(np.average(layout.answers.take(truth) == predicted, weights=sample_weight))

    def save(self, path: _storage.FilePath) -> None:
        """Writes the fitted detector to exactly ``path``, or to a binary file, for ``libmr.load``.

        The file has the parameters of the fit, and the present ``threshold``.

        Examples
        --------
        >>> logits, y, features = libmr.toy_activations()
        >>> libmr.OpenMax(alpha=2).fit(logits, y).save("detector.npz")
        >>> libmr.load("detector.npz")
        OpenMax(alpha=2)
        """
        model = self._fitted
        if learned := vars(model.method).keys() - {*vars(self), "_layout"}:
            raise TypeError(
                f"{type(self).__name__}.fit_state sets self.{min(learned)}, which a file would "
                "lose; return it among the named arrays"
            )
        params = model.method.get_params()
        params |= {k: v for k, v in self.get_params().items() if k == "threshold"}
        _storage.write(path, saving.model_arrays(model) | saving.param_arrays(params))

    def _exported(self, dtype: Any) -> tuple[Predictor, State, Any]:
        """The function that an exporter traces, its state, and the threshold."""
        model = self._fitted
        if self._overrides_scores() or type(self).predict is not Detector.predict:
            raise TypeError(
                f"{type(self).__name__} overrides score_samples or predict, which run only on "
                "NumPy; to export it, override score_rows instead"
            )
        rule = self._rule(model)
        predictor = Predictor(model.method, model.layout, rule.heeds_unknown_wins)
        return predictor, export_state(model, rule, as_float_type(dtype)), rule.threshold

    def to_onnx(self, path: _storage.FilePath, *, dtype: Any = "float32") -> None:
        """Writes ``predict`` as an ONNX graph with a free batch size. It needs ``libmr[onnx]``.

        The inputs are ``logits`` and ``features``, as in ``inputs_``. The outputs are ``index``,
        the place in ``classes_`` or -1, and ``score``. A row that is not finite gives -1. The
        metadata holds ``classes``, ``unknown_label`` and ``threshold``, as JSON.

        Parameters
        ----------
        path : a path, or a binary file
        dtype : "float32" or "float64"
            The type of the inputs and the score.

        Examples
        --------
        >>> logits, y, features = libmr.toy_activations()
        >>> libmr.OpenMax().fit(logits, y).to_onnx("detector.onnx")
        """
        from .onnx import write_graph  # which needs the extra

        write_graph(path, *self._exported(dtype), as_float_type(dtype))

    @classmethod
    def _restore(cls, stored: _storage.Stored) -> Self:
        params = saving.restore_params(stored)
        if stored.version == 1:
            params = {**cls._version_1_params, **params}
        if strangers := params.keys() - cls._defaults().keys():
            raise ValueError(f"{cls.__name__} has no parameter {min(strangers)!r}")
        detector = cls(**params)
        detector._model = saving.restore_model(cls._with_settings(detector._settings()), stored)
        saving.check_by_scoring(detector._model)
        return detector

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_model"}
        if (model := self._model) is None:
            return state | {"_fitted": None, "_fit_settings": None}
        settings = model.method._settings()
        return state | {"_fitted": saving.model_arrays(model), "_fit_settings": settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        arrays = state.pop("_fitted", None)
        if "_fit_settings" not in state:  # version 1
            state = {**self._version_1_params, **state}
        settings = state.pop("_fit_settings", state)
        vars(self).update(state)
        if arrays is not None:
            stored = _storage.Stored.from_arrays(arrays)
            self._model = saving.restore_model(self._with_settings(settings), stored)
