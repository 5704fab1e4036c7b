"""The interface that all detectors share."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from .. import _labels, _storage
from .._arrays import FLOAT64, Array, ArrayLike, DType, as_number, frozen, result_type
from ..errors import NotFittedError
from . import inputs
from .calibration import rejection_threshold
from .estimator import Estimator
from .inputs import Rows


class Verdicts(NamedTuple):
    best: Array  # the place of the best known class
    scores: Array
    unknown_wins: Array


class Model:
    """What a fit learns. It never changes, so threads and lazy results can share it."""

    # For _chunks.map_blocks.
    block_options: Mapping[str, Any] = {}

    def judge(self, rows: Rows, proba: Array | None) -> Verdicts:
        """Scores a block of rows, and fills ``proba`` if it is given."""
        raise NotImplementedError

    def arrays(self) -> dict[str, Any]:
        """What the model file holds."""
        return {}


M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Layout:
    """What a row looked like in the fit."""

    classes: Array
    row_shape: tuple[int, ...]
    feature_shape: tuple[int, ...] | None
    names: list[str] | None
    unknown_label: int | str

    @cached_property
    def answers(self) -> Array:
        """The classes, then the unknown label, in a dtype that holds both."""
        unknown = self.unknown_label
        if isinstance(unknown, str) == _labels.is_text(self.classes):
            answers = np.array([*self.classes.tolist(), unknown])
            if answers.dtype.kind != "f":
                return answers
        return np.array([*self.classes.tolist(), unknown], dtype=object)


@dataclass(frozen=True)
class Fitted(Generic[M]):
    """A detector's whole state. It is replaced in one step, so a failed fit changes nothing."""

    layout: Layout
    model: M
    threshold: float | None = None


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

    def _own_features(self, X: ArrayLike, features: ArrayLike | None) -> ArrayLike | None:
        if not (self._takes_logits or features is None or features is X):
            raise ValueError(f"{self._kind} takes the features as X; leave out features=")
        return features if self._takes_features else None

    def fit(self, X: ArrayLike, y: ArrayLike, features: ArrayLike | None = None) -> Self:
        """Learns the known classes from ``X`` (n, C), ``y`` (n,) and ``features`` (n, d).

        Rows labelled ``unknown_label`` are left out. Any earlier calibration is dropped.

        >>> logits, y, features = libmr.toy_activations()
        >>> libmr.OpenMax().fit(logits, y).classes_.tolist()
        [0, 1, 2]
        """
        unknown_label = _as_label(self.unknown_label)
        self._cutoff()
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
        layout = Layout(classes, rows.X.shape[1:], feature_shape, names, unknown_label)
        self._fitted = Fitted(layout, self._fit_model(rows, codes, classes))
        return self

    def _read(self, layout: Layout, X: ArrayLike, features: ArrayLike | None) -> Rows:
        if layout.names and (names := inputs.column_names(X)) and names != layout.names:
            raise ValueError("the column names of X differ from the fit's; use the same, in order")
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
            raise ValueError("the fit had features; pass these rows' as features=")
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
        self.threshold_ = rejection_threshold(np.asarray(self.score_samples(X, features)), rate)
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
                best = np.where(rejected if calibrated else rejected | unknown_wins, -1, best)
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
        layout = state.layout
        # A subclass is stored as the libmr detector that it extends.
        own = next(cls for cls in type(self).__mro__ if "_kind" in vars(cls))
        params = {name: getattr(self, name) for name in own._defaults()}  # type: ignore[attr-defined]
        entries = {
            "params": json.dumps(params, default=lambda value: value.item()),
            "classes": layout.classes,
            "unknown_label": layout.unknown_label,
            "row_shape": layout.row_shape,
            "feature_shape": layout.feature_shape,
            "column_names": layout.names,
            "threshold": state.threshold,
            **state.model.arrays(),
        }
        return _storage.stamped(self._kind, {k: v for k, v in entries.items() if v is not None})

    @classmethod
    def _restore_state(cls, stored: _storage.Stored) -> Fitted[M]:
        def shape(name: str) -> tuple[int, ...]:
            lengths = tuple(stored.take(name, "i", (None,)).tolist())
            _storage.require(len(lengths) <= 1 + cls._takes_crops and min(lengths) > 0, name)
            return lengths

        row_shape = shape("row_shape")
        feature_shape = shape("feature_shape") if "feature_shape" in stored else None
        _storage.require(
            feature_shape is None or (cls._takes_features and feature_shape[:-1] == row_shape[:-1]),
            "feature_shape does not go with row_shape",
        )
        classes = stored.take_labels("classes", "iuU", row_shape[-1] if cls._takes_logits else None)
        _storage.require(len(classes) >= 2, "there are fewer than 2 classes")
        names = None
        if "column_names" in stored:
            names = stored.take("column_names", "U", row_shape[-1:]).tolist()
        unknown_label = stored.take("unknown_label", "iU", ()).item()
        layout = Layout(classes, row_shape, feature_shape, names, unknown_label)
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
        return str(label)
    if (
        isinstance(label, int | np.integer)
        and not isinstance(label, bool)
        and abs(int(label)) < 2**63
    ):
        return int(label)
    raise ValueError(f"unknown_label must be an integer or a string, not {label!r}")
