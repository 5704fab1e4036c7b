"""The estimator protocol around a fitted pair, and its cross-validated threshold."""

import warnings
from contextlib import suppress
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.metrics import accuracy_score
from sklearn.model_selection import StratifiedKFold, check_cv
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from .. import Detector, FitError, FitWarning, _labels
from .._arrays import Array, ArrayLike, as_count, as_number
from ._pair import Pair, Reading
from ._unknown import find_unknown

# The odds of unknown against the best class, for a known row of median score.
USUAL_ODDS = 0.01


class _GivenScores(Detector):
    """Scores a row by its one value, which lets ``calibrate`` read the scores of several folds."""

    needs = ("features",)

    def score_rows(self, xp: Any, state: Any, rows: Any) -> Any:
        return rows.features[:, 0]


def _threshold(scores: Array, reject: float) -> float:
    detector = _GivenScores().fit([[0.0], [1.0]], [0, 1])
    try:
        return detector.calibrate(scores[:, None], reject=reject).threshold_
    except FitError as error:
        # scikit-learn asks that a classifier can be fitted on ten rows.
        warnings.warn(f"no row will be rejected: {error}", FitWarning, stacklevel=3)
        return -np.inf


class OpenSetClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Wraps a classifier so that it rejects the rows that belong to none of its classes.

    Parameters
    ----------
    estimator : classifier, optional
        Anything with ``decision_function`` or ``predict_proba``, or a pipeline that ends in one.
        Its outputs are the detector's logits, and the input of its last step the features.
        With None, ``X`` is the features and the detector chooses the class.
    detector : libmr.Detector, optional
        By default ``MetaRecognizer``, or ``EmbeddingRecognizer`` if there is no estimator.
    reject : float in (0, 1)
        The share of new known rows to reject.
    cv : int, splitter or iterable of splits
        The threshold comes from the scores of held-out rows. An integer gives shuffled,
        stratified folds, which are the same at each fit.
    unknown_label : "auto", int or str
        The answer for a rejected row. Rows of ``y`` with this label are left out of the fit.
        "auto" is "unknown" among text, and otherwise -1, with which any negative label is unknown.

    Attributes
    ----------
    classes_ : array of shape (C + 1,)
        The classes and the unknown label, sorted, as are the columns of ``predict_proba``.
    unknown_label_ : int or str
    threshold_ : float
        ``predict`` rejects the rows whose ``score_samples`` is under it.
    estimator_, detector_
        Fitted on all the known rows. The detector's classes are numbered from 0.

    Examples
    --------
    >>> from libmr.sklearn import OpenSetClassifier
    >>> from sklearn.linear_model import LogisticRegression
    >>> _, y, X = libmr.toy_activations()
    >>> classifier = OpenSetClassifier(LogisticRegression()).fit(X, y)
    >>> classifier.predict(6 * np.eye(8)[[1, 7]]).tolist()
    [1, -1]
    """

    def __init__(
        self,
        estimator: Any = None,
        detector: Any = None,
        reject: float = 0.05,
        cv: Any = 5,
        unknown_label: int | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.detector = detector
        self.reject = reject
        self.cv = cv
        self.unknown_label = unknown_label

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        if self.estimator is not None:
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def _check_parts(self) -> None:
        if self.detector is not None and not isinstance(self.detector, Detector):
            raise TypeError(f"detector must be a libmr detector, not {self.detector!r}")
        if self.estimator is None:
            if self.detector is not None and "logits" in self.detector.needs:
                raise ValueError(f"{self.detector!r} needs logits; pass an estimator to make them")
        elif isinstance(self.estimator, Detector):
            raise TypeError(f"{self.estimator!r} is a detector; pass it as detector=")
        elif not is_classifier(self.estimator):
            raise TypeError(f"estimator must be a classifier, not {self.estimator!r}")
        elif get_tags(self.estimator).input_tags.pairwise:
            raise ValueError("a precomputed kernel or metric is not supported; pass the features")

    def _check_rows(self, X: ArrayLike, reset: bool) -> Any:
        if self.estimator is None:
            return validate_data(
                self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan"
            )
        # The estimator knows best what it takes: a data frame, say, or a list of texts.
        if not hasattr(X, "shape") and hasattr(X, "__array__"):
            X = np.asarray(X)
        return indexable(X)[0]

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fits estimator and detector on each fold for the threshold, and then on all known rows.

        Parameters
        ----------
        X : whatever the estimator takes, with n rows
        y : array of shape (n,)
        groups : array of shape (n,), optional
            For a ``cv`` such as ``GroupKFold``.

        Examples
        --------
        >>> from libmr.sklearn import OpenSetClassifier
        >>> _, y, X = libmr.toy_activations()
        >>> OpenSetClassifier().fit(X, np.array(["a", "b", "z"])[y]).classes_.tolist()
        ['a', 'b', 'unknown', 'z']
        """
        self._check_parts()
        reject = as_number(self.reject, "reject", 0, 1, "()")
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None")
        labels = _labels.as_classes(column_or_1d(y, warn=True), "y")
        check_classification_targets(labels)
        X, labels, groups = indexable(self._check_rows(X, reset=True), labels, groups)
        unknown_label, unknown = find_unknown(labels, self.unknown_label)
        known = np.flatnonzero(~unknown)
        if unknown.any() and len(np.unique(labels[known])) < 1 + (self.estimator is not None):
            raise FitError(
                f"y has too few classes apart from the unknown label, {unknown_label!r}; "
                "if that is one of your classes, pass another unknown_label"
            )

        final = Pair(self.estimator, self.detector, _safe_indexing(X, known), labels[known])
        held_out = []
        for train, test in self._splits(X, labels, groups, unknown):
            fold = Pair(
                self.estimator, self.detector, _safe_indexing(X, train), labels[train], final.inputs
            )
            # A class that the fold has not seen is unknown to it, but not to the final model.
            if len(test := test[np.isin(labels[test], fold.classes)]):
                held_out.append(fold.scores(fold.read(_safe_indexing(X, test))))
        scores = np.concatenate([[], *held_out])

        self.threshold_ = final.detector.threshold_ = _threshold(scores, reject)
        self._pair, self._usual_score = final, float(np.median(scores))
        self.estimator_, self.detector_ = final.estimator, final.detector
        self.unknown_label_ = unknown_label
        self.classes_ = np.array(sorted([*final.classes.tolist(), unknown_label]))
        for name in ("n_features_in_", "feature_names_in_") if final.estimator is not None else ():
            self.__dict__.pop(name, None)
            with suppress(AttributeError):
                setattr(self, name, getattr(final.estimator, name))
        return self

    def _splits(self, X: Any, labels: Array, groups: Any, unknown: Array) -> list[list[Array]]:
        """The known rows of each fold's two parts."""
        if not isinstance(self.cv, int | np.integer):
            splits = check_cv(self.cv, labels, classifier=True).split(X, labels, groups)
            return [[np.arange(len(labels))[part][~unknown[part]] for part in s] for s in splits]
        if groups is not None:
            raise ValueError("groups needs a cv that reads them, such as GroupKFold()")
        known = np.flatnonzero(~unknown)
        largest = np.unique(labels[known], return_counts=True)[1].max()
        if largest < 2:
            raise FitError("every class has 1 sample, so none can be held out for the threshold")
        folds = StratifiedKFold(
            min(as_count(self.cv, "cv", 2), largest), shuffle=True, random_state=0
        )
        return [[known[part] for part in split] for split in folds.split(known, labels[known])]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_pair")

    def _read(self, X: ArrayLike) -> Reading:
        check_is_fitted(self)
        return self._pair.read(self._check_rows(X, reset=False))

    def score_samples(self, X: ArrayLike) -> Array:
        """The detector's scores, of shape (n,). Higher is more surely known.

        Examples
        --------
        >>> from libmr.sklearn import OpenSetClassifier
        >>> _, y, X = libmr.toy_activations()
        >>> OpenSetClassifier().fit(X, y).score_samples(X).shape
        (600,)
        """
        reading = self._read(X)
        return self._pair.scores(reading)

    def predict(self, X: ArrayLike, *, reject: bool = True) -> Array:
        """Each row's class as the estimator gives it, or the unknown label.

        Parameters
        ----------
        X : as in ``fit``
        reject : bool
            With False, the answer is always a known class.

        Examples
        --------
        >>> from libmr.sklearn import OpenSetClassifier
        >>> _, y, X = libmr.toy_activations()
        >>> OpenSetClassifier().fit(X, y).predict(X[:3], reject=False).tolist()
        [0, 1, 2]
        """
        reading = self._read(X)
        places = self.classes_.searchsorted(self._pair.classes)[self._pair.best(reading)]
        if reject:
            places[self._pair.scores(reading) < self.threshold_] = self._unknown_place
        return self.classes_[places]

    @property
    def _unknown_place(self) -> int:
        return int(self.classes_.searchsorted(self.unknown_label_))

    def predict_proba(self, X: ArrayLike) -> Array:
        """Probabilities of shape (n, C + 1), in the order of ``classes_``.

        The known classes keep the estimator's proportions. The odds of unknown against the best
        of them fall as the score rises: they are 1 at ``threshold_``, and 0.01 at the median
        score of known rows. No unknown row has informed them, so they are not frequencies.

        Examples
        --------
        >>> from libmr.sklearn import OpenSetClassifier
        >>> _, y, X = libmr.toy_activations()
        >>> OpenSetClassifier().fit(X, y).predict_proba(X).shape
        (600, 4)
        """
        reading = self._read(X)
        known, scores = self._pair.probabilities(reading), self._pair.scores(reading)
        gap = self._usual_score - self.threshold_
        slope = np.log(USUAL_ODDS) / (gap if 0 < gap < np.inf else 1)
        log_odds = np.clip(slope * (scores - self.threshold_), -300, 300)
        # Moved off 0, so that the largest column is always the answer of predict.
        log_odds += np.where(scores < self.threshold_, 1e-9, -1e-9)
        both = np.insert(known, self._unknown_place, known.max(axis=1) * np.exp(log_odds), axis=1)
        return both / both.sum(axis=1, keepdims=True)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy, where a row that is labelled unknown is right when it is rejected.

        Examples
        --------
        >>> from libmr.sklearn import OpenSetClassifier
        >>> _, y, X = libmr.toy_activations()
        >>> OpenSetClassifier().fit(X, y).score(6 * np.eye(8)[[1, 7]], [1, -1])
        1.0
        """
        predicted, labels = self.predict(X), _labels.as_classes(y, "y")
        if self.unknown_label_ == -1 and not _labels.is_text(labels):
            labels = np.maximum(labels.astype(np.int64), -1)
        return float(accuracy_score(labels, predicted, sample_weight=sample_weight))
