"""An estimator and a detector, fitted on the same rows. Each fold has one such pair."""

import copy
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array
from sklearn.utils.extmath import softmax

from .. import EmbeddingRecognizer, MetaRecognizer
from .._arrays import Array

# Wider sparse features, such as a bag of words, would not fit in memory as dense ones.
WIDEST_SPARSE = 2048
# In order of preference. The first two do not saturate as probabilities do.
OUTPUTS = ("decision_function", "predict_joint_log_proba", "predict_proba")


class Reading(NamedTuple):
    """Rows as the estimator's last step takes them, and the detector's arguments for them."""

    rows: Any
    arguments: list[Array]


class Pair:
    """``inputs`` makes a fold's detector read what the final one does."""

    def __init__(
        self, estimator: Any, detector: Any, X: Any, y: Array, inputs: tuple[str, ...] = ()
    ) -> None:
        self.classes, codes = np.unique(y, return_inverse=True)
        self.estimator: Any = None if estimator is None else _fit_estimator(estimator, X, y)
        if self.estimator is not None and not np.array_equal(self.estimator.classes_, self.classes):
            raise ValueError(
                "the estimator's classes_ are not the sorted known labels of y, which must have "
                f"rows of each: {self.estimator.classes_} against {self.classes}"
            )
        if detector is None:
            detector = EmbeddingRecognizer() if estimator is None else MetaRecognizer()
        self.detector = clone(detector)
        self.detector.unknown_label = -1  # its classes are the codes

        self.steps = _steps(self.estimator)
        rows = _reach_last_step(self.steps, X)
        self.inputs = inputs or _choose_inputs(detector, rows)
        self.column_means = 0.0
        if "features" in self.inputs:
            self.column_means = np.ma.masked_invalid(_dense(rows)).mean(axis=0).filled(0)
        arguments = self._arguments(rows)
        if "logits" in self.inputs:
            arguments[0] = _favour_weak_classes(arguments[0], codes)
        self.detector.fit(arguments[0], codes, *arguments[1:])

    def _arguments(self, rows: Any) -> list[Array]:
        arguments = [_outputs(self.steps[-1], rows)] if "logits" in self.inputs else []
        if "features" in self.inputs:
            # Forests and boosted trees take missing values, and distances do not.
            features = _dense(rows)
            arguments.append(np.where(np.isfinite(features), features, self.column_means))
        return arguments

    def read(self, X: Any) -> Reading:
        rows = _reach_last_step(self.steps, X)
        return Reading(rows, self._arguments(rows))

    def scores(self, reading: Reading) -> Array:
        # Finite, so that they can be calibrated and subtracted.
        return self.detector.score_samples(*reading.arguments).clip(-1e100, 1e100)

    def best(self, reading: Reading) -> Array:
        """Each row's place in ``classes``."""
        if self.estimator is None:
            return self.detector.predict(*reading.arguments, reject=False)
        return self.classes.searchsorted(np.ravel(self.steps[-1].predict(reading.rows)))

    def probabilities(self, reading: Reading) -> Array:
        """(n, C): those of the classes, if the row is known."""
        if self.estimator is None:
            return (self.best(reading)[:, None] == np.arange(len(self.classes))).astype(float)
        last = self.steps[-1]
        if hasattr(last, "predict_proba"):
            return np.asarray(last.predict_proba(reading.rows), float)
        return softmax(_outputs(last, reading.rows).astype(float))


def _fit_estimator(estimator: Any, X: Any, y: Array) -> Any:
    estimator = clone(estimator)
    # A support vector machine can give a column for each pair of classes, in place of each class.
    pairwise = [name for name in estimator.get_params() if name.endswith("decision_function_shape")]
    if pairwise:
        estimator.set_params(**dict.fromkeys(pairwise, "ovr"))
    return estimator.fit(X, y)


def _steps(estimator: Any) -> list[Any]:
    """The steps of any pipeline inside the estimator, even one that is frozen or searched over."""
    if isinstance(estimator, FrozenEstimator):
        return _steps(estimator.estimator)
    if hasattr(estimator, "best_estimator_"):
        return _steps(estimator.best_estimator_)
    if isinstance(estimator, Pipeline):
        return [step for _, step in estimator.steps[:-1]] + _steps(estimator[-1])
    if getattr(estimator, "decision_function_shape", None) == "ovo":  # frozen, or chosen so
        return [copy.copy(estimator).set_params(decision_function_shape="ovr")]
    return [estimator]


def _reach_last_step(steps: list[Any], X: Any) -> Any:
    for step in steps[:-1]:
        if hasattr(step, "transform"):  # unlike "passthrough"
            X = step.transform(X)
    return X


def _outputs(last: Any, rows: Any) -> Array:
    """(n, C) logits or probabilities."""
    method = next((getattr(last, name) for name in OUTPUTS if hasattr(last, name)), None)
    if method is None:
        raise TypeError(f"{last!r} has neither decision_function nor predict_proba")
    outputs = np.asarray(method(rows))
    if method.__name__ == "predict_proba":
        # One against the rest gives no probabilities to a row that every class turns down.
        claimed = np.nansum(outputs, axis=1, keepdims=True) > 0
        return np.where(claimed, outputs, 1 / outputs.shape[1])
    return outputs[:, None] * [-0.5, 0.5] if outputs.ndim == 1 else outputs


def _dense(rows: Any) -> Array:
    rows = check_array(
        rows, accept_sparse=True, dtype=[np.float64, np.float32], ensure_all_finite=False
    )
    return rows.toarray() if hasattr(rows, "toarray") else rows


def _choose_inputs(detector: Any, rows: Any) -> tuple[str, ...]:
    """What the detector needs, and the features too if it takes them and they are usable."""
    needs = tuple(kind for kind in ("logits", "features") if kind in detector.needs)
    if "features" not in needs and not detector.reads_both():
        return needs
    try:
        if hasattr(rows, "toarray") and rows.shape[1] > WIDEST_SPARSE:
            raise ValueError(f"they are sparse, with over {WIDEST_SPARSE:,} columns")
        _dense(rows)
    except (TypeError, ValueError) as error:
        if "features" not in needs:
            return needs
        raise ValueError(
            f"{detector!r} needs features, but cannot use these ({error}); make them dense "
            "numbers in a pipeline, as with TruncatedSVD or OneHotEncoder"
        ) from None
    return needs if "features" in needs else (*needs, "features")


def _favour_weak_classes(outputs: Array, codes: Array) -> Array:
    """Puts the largest output in the true column, for the classes that the estimator often misses.

    A detector refuses labels that disagree with the logits, taking them for a mix-up. Here they
    cannot be one, and a search must be able to score a poor estimator.
    """
    best = outputs.argmax(axis=1)
    recall = np.bincount(codes, best == codes) / np.bincount(codes)
    rows = np.flatnonzero((best != codes) & (recall[codes] < 2 / 3))
    outputs, top = outputs.copy(), outputs[rows, best[rows]]
    outputs[rows, best[rows]] = outputs[rows, codes[rows]]
    outputs[rows, codes[rows]] = top + 1e-6 * np.maximum(np.abs(top), 1e-3)  # to win ties
    return outputs
