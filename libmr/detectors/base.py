"""The interface that all detectors share."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self

import numpy as np

from .. import _labels, _storage
from .._arrays import FLOAT64, Array, ArrayLike, DType, as_array, as_number, frozen, result_type
from ..errors import NotFittedError
from . import inputs
from .calibration import rejection_threshold
from .estimator import Estimator
from .inputs import Rows
from .state import Fitted, Layout, M, Model, Verdicts


class Detector(Estimator, Generic[M]):
    """The base of ``OpenMax``, ``MaxSoftmax``, ``EVM`` and ``MetaRecognizer``.

    ``X`` is the logits (n, C), except for ``EVM``, where it is the features (n, d). Sorted,
    the labels match the logit columns. Scoring a Dask array gives a lazy result.

    >>> isinstance(libmr.OpenMax(), libmr.Detector)
    True
    """

    unknown_label: int | str
    progress: bool

    _kind: ClassVar[str]
    _takes_logits: ClassVar[bool] = True
    _takes_features: ClassVar[bool] = True
    _takes_crops: ClassVar[bool] = False
    _fitted: Fitted[M] | None = None

    def _fit_model(self, rows: Rows, codes: Array, classes: Array) -> M:
        raise NotImplementedError

    @staticmethod
    def _restore_model(stored: _storage.Stored, layout: Layout) -> M:
        raise NotImplementedError

    def _cutoff(self) -> float:
        """Before ``calibrate``, a score under this is rejected even if unknown does not win."""
        return -math.inf

    def _stage(self, name: str) -> str | None:
        return f"{self._kind}: {name}" if self.progress else None

    @property
    def _state(self) -> Fitted[M]:
        if self._fitted is None:
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self._fitted

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    @property
    def classes_(self) -> Array:
        """The known classes, sorted, of shape (C,)."""
        return frozen(self._state.layout.classes)

    @property
    def inputs_(self) -> tuple[str, ...]:
        """What the fit used, of "logits" and "features". The first is ``X``."""
        if not self._takes_logits:
            return ("features",)
        return ("logits", "features") if self._state.layout.feature_shape else ("logits",)

    @property
    def n_features_in_(self) -> int:
        """The number of columns of ``X``."""
        return self._state.layout.row_shape[-1]

    @property
    def feature_names_in_(self) -> Array:
        """The column names, if ``X`` was a data frame."""
        if (names := self._state.layout.names) is None:
            raise AttributeError("X had no column names in the fit")
        return np.array(names, dtype=object)

    @property
    def threshold_(self) -> float:
        """The score under which ``predict`` rejects. ``calibrate`` sets it, and so may you."""
        if (threshold := self._state.threshold) is None:
            raise NotFittedError(f"this {type(self).__name__} has no threshold_; call calibrate")
        return threshold

    @threshold_.setter
    def threshold_(self, value: float) -> None:
        threshold = as_number(value, "threshold_", -math.inf, math.inf)
        self._fitted = replace(self._state, threshold=threshold)

    def _own_features(self, X: ArrayLike, features: ArrayLike | None) -> Array | None:
        if features is None or (features is X and not self._takes_features):
            return None
        array = as_array(features, "features")
        if array.ndim < 2 and array.size:
            raise ValueError(
                f"features must be 2-d, with a row for each sample, not of shape {array.shape}. "
                "If these are labels: only fit takes them, and calibrate needs known rows alone"
            )
        if not self._takes_logits:
            raise ValueError(f"{self._kind} takes the features as X; leave out features=")
        return array if self._takes_features else None

    def fit(self, X: ArrayLike, y: ArrayLike, features: ArrayLike | None = None) -> Self:
        """Learns the known classes from ``X`` (n, C), ``y`` (n,) and ``features`` (n, d).

        Rows labelled ``unknown_label`` are left out. Any earlier calibration is dropped.

        >>> logits, y, features = libmr.toy_activations()
        >>> libmr.OpenMax().fit(logits, y).classes_.tolist()
        [0, 1, 2]
        """
        unknown_label = _as_label(self.unknown_label)
        self._cutoff()
        feature_names = inputs.column_names(features) if self._takes_features else None
        features = self._own_features(X, features)
        rows = Rows(
            inputs.read_rows(X, "X"),
            None if features is None else inputs.read_rows(features, "features"),
        )
        if rows.X.ndim > 2 + self._takes_crops:
            wanted = "(n, C) or (n, crops, C)" if self._takes_crops else "2-d"
            raise ValueError(f"X must be {wanted} for {self._kind}, not of shape {rows.X.shape}")
        if rows.features is not None:
            inputs.check_pairing(rows.X, rows.features)
        classes, codes = inputs.read_classes(y, len(rows.X), unknown_label)
        names = inputs.column_names(X)
        if self._takes_logits:
            inputs.check_logit_columns(rows.X, names, classes)
            inputs.warn_if_probabilities(np.asarray(rows.X[:32]))
        feature_shape = None if rows.features is None else rows.features.shape[1:]
        layout = Layout(
            classes, rows.X.shape[1:], feature_shape, names, feature_names, unknown_label
        )
        self._fitted = Fitted(layout, self._fit_model(rows, codes, classes))
        return self

    def _read(self, layout: Layout, X: ArrayLike, features: ArrayLike | None) -> Rows:
        if layout.names or layout.feature_names:
            inputs.check_names(X, layout.names, "X")
            inputs.check_names(features, layout.feature_names, "features")
        if features is not None:
            features = self._own_features(X, features)
        X = inputs.read_rows(X, "X", layout.row_shape, self._kind)
        if self._takes_logits:
            inputs.warn_if_probabilities(X)
        if layout.feature_shape is None:
            if features is not None:
                raise ValueError("the fit had no features; leave them out, or fit with them")
            return Rows(X)
        if features is None:
            raise ValueError("the fit had features; pass the features of these rows too")
        features = inputs.read_rows(features, "features", layout.feature_shape, self._kind)
        inputs.check_pairing(X, features)
        return Rows(X, features)

    @staticmethod
    def _report(
        model: Model,
        rows: Rows,
        pick: Callable[[Verdicts], Array],
        dtype: DType,
        tail: tuple[int, ...] = (),
    ) -> Array:
        def work(out: Array, block: Rows) -> None:
            out[...] = pick(model.judge(block, None))

        return inputs.map_rows(work, rows, dtype, tail, **model.block_options)

    def calibrate(
        self, X: ArrayLike, features: ArrayLike | None = None, *, reject: float = 0.05
    ) -> Self:
        """Sets ``threshold_`` so that the share ``reject`` of new known rows is rejected.

        ``X`` (n, C) holds known rows that neither the network nor ``fit`` has seen. The
        threshold is their conformal order statistic or, if ``reject`` is under 1 / (n + 1),
        comes from a Weibull tail.

        >>> logits, y, features = libmr.toy_activations()
        >>> detector = libmr.OpenMax().fit(logits[:300], y[:300]).calibrate(logits[300:])
        >>> float((detector.predict(logits[300:]) == -1).mean().round(2))
        0.05
        """
        rate = as_number(reject, "reject", 0, 1, "()")
        model, rows = self._state.model, self._read(self._state.layout, X, features)
        scores = self._report(model, rows, lambda verdicts: verdicts.scores, FLOAT64)
        self.threshold_ = rejection_threshold(np.asarray(scores), rate)
        if model.stored_share(rows) > 0.2:
            inputs.warn(
                "X holds training rows, which match themselves, so far too many new rows will be "
                "rejected; calibrate on rows that fit has not seen"
            )
        return self

    def predict(
        self, X: ArrayLike, features: ArrayLike | None = None, *, reject: bool = True
    ) -> Array:
        """Each row's class or ``unknown_label``, of shape (n,).

        With ``reject=False`` it is the best known class. After ``calibrate``, a row is rejected
        when its score is under ``threshold_``; before, by the detector's own rule.

        >>> logits, y, features = libmr.toy_activations()
        >>> detector = libmr.MaxSoftmax(threshold=0.9).fit(logits, y)
        >>> detector.predict([[0.0, 9.0, 0.0], [2.0, 2.1, 1.9]]).tolist()
        [1, -1]
        """
        state = self._state
        if not isinstance(reject, bool | np.bool_):
            raise TypeError(f"reject must be True or False, not {reject!r}; calibrate takes a rate")
        answers = state.layout.answers if reject else state.layout.classes
        calibrated = state.threshold is not None
        cutoff = state.threshold if calibrated else self._cutoff()

        def answer(verdicts: Verdicts) -> Array:
            best, scores, unknown_wins = verdicts
            if reject:
                rejected = scores < cutoff
                np.putmask(best, rejected if calibrated else rejected | unknown_wins, -1)
            return answers.take(best)

        rows = self._read(state.layout, X, features)
        return self._report(state.model, rows, answer, answers.dtype)

    def predict_proba(self, X: ArrayLike, features: ArrayLike | None = None) -> Array:
        """Probabilities of shape (n, C + 1), with unknown last. Calibration does not move them.

        They are float32 for float32 ``X``, and float64 otherwise.

        >>> logits, y, features = libmr.toy_activations()
        >>> libmr.OpenMax().fit(logits, y).predict_proba(logits[:5]).shape
        (5, 4)
        """
        state = self._state
        model, rows = state.model, self._read(state.layout, X, features)
        return inputs.map_rows(
            lambda out, block: model.judge(block, out),
            rows,
            result_type(rows.X),
            (len(state.layout.classes) + 1,),
            **model.block_options,
        )

    def score_samples(self, X: ArrayLike, features: ArrayLike | None = None) -> Array:
        """Float64 scores of shape (n,). Higher is more surely known.

        >>> logits, y, features = libmr.toy_activations()
        >>> scores = libmr.MaxSoftmax().fit(logits, y).score_samples([[20, 0, 0], [30, 0, 0]])
        >>> scores.round(1).tolist()
        [19.3, 29.3]
        """
        state = self._state
        rows = self._read(state.layout, X, features)
        return self._report(state.model, rows, lambda verdicts: verdicts.scores, FLOAT64)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        features: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """The share of rows that ``predict`` gets right, where a label not in ``classes_`` is
        right when rejected. scikit-learn's searches maximise this by default.

        >>> logits, y, features = libmr.toy_activations()
        >>> libmr.MaxSoftmax(0.9).fit(logits, y).score([[9, 0, 0], [2, 2, 2]], [0, -1])
        1.0
        """
        predicted = np.asarray(self.predict(X, features))
        truth = self._codes(_labels.as_classes(y, "y", len(predicted)), "y")
        right = self._state.layout.answers.take(truth) == predicted
        return float(np.average(right, weights=sample_weight))

    def _codes(self, labels: Array, name: str) -> Array:
        """Each label's place in ``classes_``, or -1."""
        layout = self._state.layout
        if _labels.is_text(labels) == _labels.is_text(layout.classes):
            return _labels.encode(layout.classes, labels)
        if _labels.matches(labels, layout.unknown_label).all():
            return np.full(len(labels), -1)
        if _labels.is_text(labels) and isinstance(layout.unknown_label, str):
            # NumPy has made text of integer classes that were mixed with that label.
            names = layout.classes.astype(str)
            return np.append(names.argsort(), -1)[_labels.encode(np.sort(names), labels)]
        raise ValueError(f"of {name} and classes_, one holds text and one numbers; use one kind")

    def save(self, path: _storage.FilePath) -> None:
        """Writes the fitted detector to exactly ``path``, for ``libmr.load``.

        >>> logits, y, features = libmr.toy_activations()
        >>> libmr.OpenMax(alpha=2).fit(logits, y).save("detector.npz")
        >>> libmr.load("detector.npz")
        OpenMax(alpha=2)
        """
        _storage.write(path, self._arrays())

    def _arrays(self) -> dict[str, Array]:
        state = self._state
        # A subclass is stored as the libmr detector that it extends.
        own = next(cls for cls in type(self).__mro__ if "_kind" in vars(cls))
        params = {name: getattr(self, name) for name in own._defaults()}  # type: ignore[attr-defined]
        entries = {
            "params": json.dumps(params, default=lambda value: value.item()),
            **state.layout.arrays(),
            "threshold": state.threshold,
            **state.model.arrays(),
        }
        return _storage.stamped(self._kind, {k: v for k, v in entries.items() if v is not None})

    @classmethod
    def _restore_state(cls, stored: _storage.Stored) -> Fitted[M]:
        layout = Layout.restore(stored, cls._takes_logits, cls._takes_features, cls._takes_crops)
        threshold = float(stored.take("threshold", "f", ())) if "threshold" in stored else None
        _storage.require(threshold is None or not math.isnan(threshold), "threshold is NaN")
        return Fitted(layout, cls._restore_model(stored, layout), threshold)

    @classmethod
    def _restore(cls, stored: _storage.Stored) -> Self:
        params = json.loads(str(stored.take("params", "U", ())))
        _storage.require(isinstance(params, dict), "params is not a JSON object")
        detector = cls().set_params(**params)
        detector._cutoff()
        detector._fitted = cls._restore_state(stored)
        return detector

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fitted": None if self._fitted is None else self._arrays()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if (arrays := state["_fitted"]) is not None:
            self._fitted = self._restore_state(_storage.Stored.from_arrays(arrays))


def _as_label(label: Any) -> int | str:
    if isinstance(label, str):
        return str.__str__(label)
    if (
        isinstance(label, int | np.integer)
        and not isinstance(label, bool)
        and abs(int(label)) < 2**63
    ):
        return int(label)
    raise ValueError(f"unknown_label must be an integer or a string, not {label!r}")
