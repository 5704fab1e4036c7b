"""The 1-vs-Set machine (Scheirer, Rocha, Sapkota and Boult, TPAMI 2013), as a baseline."""

from typing import Self

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC


def place_planes(positive: np.ndarray, negative: np.ndarray) -> tuple[float, float]:
    """The slab of SVM scores with the least sum of open-space risk and 1 / F-measure.

    The open-space risk grows as the slab gets wider or narrower than the positives' own span.
    """
    positive, negative = np.sort(positive), np.sort(negative)
    span = np.ptp(positive) + 1e-9
    planes = np.linspace(positive[0] - span / 2, positive[-1] + span / 2, 400)
    near, far = (planes[side] for side in np.triu_indices(len(planes), 1))
    right, wrong = (
        s.searchsorted(far, "right") - s.searchsorted(near) for s in (positive, negative)
    )
    f_measure = 2 * right / (right + wrong + len(positive))
    width = (far - near) / span
    best = np.argmin(width + 1 / width + 1 / f_measure.clip(1e-9))
    return near[best], far[best]


class OneVsSet:
    """A linear SVM for each class, with a second parallel plane that closes its half-space."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.svm = make_pipeline(StandardScaler(), LinearSVC()).fit(X, y)
        columns = zip(self.svm.classes_, self.svm.decision_function(X).T)
        self.near, self.far = np.transpose([place_planes(s[y == c], s[y != c]) for c, s in columns])
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        """The highest-scoring class whose slab holds the row, or -1."""
        scores = self.svm.decision_function(X)
        inside = (scores >= self.near) & (scores <= self.far)
        best = np.where(inside, scores, -np.inf).argmax(axis=1)
        return np.where(inside.any(axis=1), self.svm.classes_[best], -1)
