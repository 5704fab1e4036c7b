"""EmbeddingRecognizer: MetaRecognizer for users who have no classifier."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from .. import _labels
from .._arrays import FLOAT32, Array, ArrayLike, frozen
from .._detector.classes import read_classes
from .._detector.model import Model
from .._recognizer import changes, recalibration
from .._recognizer.base import Recognizer
from .._recognizer.fusion import WITHOUT_LOGITS
from .._recognizer.native import Scorer
from .._recognizer.sample import Sample, read_sample
from .._recognizer.tables import make_tables


class EmbeddingRecognizer(Recognizer):
    """Classifies embeddings, rejects those of no known class, and keeps learning.

    It chooses the class by the distance to that class's nearest rows and the direction of its
    mean, and weighs the evidence as ``MetaRecognizer`` does. It needs no held-out rows: a few
    of each class will do, and so will a single class.

    Parameters
    ----------
    reject : float in (0, 1)
        The share of new known rows to reject, until ``calibrate`` asks for another.
    max_rows : int
        The most training rows to store. Each class keeps at least two. The class means and the
        covariance come from all rows.
    unknown_label, progress
        As for every ``Detector``.

    Attributes
    ----------
    evidence_names : tuple of str
    weibull_ : Weibull
    n_stored_rows_ : int

    Examples
    --------
    >>> _, y, embeddings = libmr.toy_activations()
    >>> detector = libmr.EmbeddingRecognizer().fit(embeddings, y)
    >>> detector.predict([embeddings[0], embeddings[1] + 5]).tolist()
    [0, -1]
    """

    needs = ("features",)
    fewest_classes = 1
    _kinds = tuple(WITHOUT_LOGITS)

    def __init__(
        self,
        reject: float = 0.05,
        *,
        max_rows: int = 20000,
        unknown_label: int | str = -1,
        progress: bool = False,
    ) -> None:
        self.reject = reject
        self.max_rows = max_rows
        self.unknown_label = unknown_label
        self.progress = progress

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Adds rows, of old classes or new ones. On an unfitted detector it is ``fit``.

        Known rows are still rejected at the rate last asked for. Examples from ``learn_unknown``
        that a new class accepts are dropped.

        Parameters
        ----------
        X : array of shape (n, d)
        y : array of shape (n,)
            Labels of the same kind as before. Unknown rows are left out;
            ``learn_unknown`` takes those.
        classes : ignored
            scikit-learn's tools pass it. Here a class exists once it has a row.

        Examples
        --------
        >>> _, y, embeddings = libmr.toy_activations()
        >>> detector = libmr.EmbeddingRecognizer().fit(embeddings[y < 2], y[y < 2])
        >>> detector.partial_fit(embeddings[y == 2], y[y == 2]).classes_.tolist()
        [0, 1, 2]
        """
        if (model := self._model) is None:
            return self.fit(X, y)
        source, old = self._checked_source(model, X, None), model.layout.classes
        given, codes = read_classes(y, len(source), model.layout.unknown_label)
        if not len(given):
            seen = model.state["rows_seen"] + len(source)
            self._model = Model(
                model.method, model.layout, model.state | {"rows_seen": seen}, model.calibration
            )
            return self
        joined = np.union1d(old, _like(old, given, "y"))
        codes = np.append(joined.searchsorted(given), -1)[codes]
        most = model.method._most_rows()  # type: ignore[attr-defined]
        batch = read_sample(source, codes, len(joined), most, model.state["columns"])
        state = changes.add_rows(model.state, joined.searchsorted(old), len(joined), batch, most)
        new = np.flatnonzero(~np.isin(joined, old))
        state = self._settled(model, state, new)
        self._adopt(model, replace(model.layout, classes=frozen(joined)), state)
        return self

    def _settled(self, old: Model, state: dict[str, Any], new: Array) -> dict[str, Any]:
        """The state with new rows, fitted anew unless the old scales and threshold still hold."""
        request = old.calibration and old.calibration.request
        # Only a new fit gives a new class the held-out scores for a threshold of its own.
        needs_scores = len(new) and request and request.per_class
        new_rate = self._default_rate() != old.method._default_rate()  # type: ignore[attr-defined]
        if changes.has_drifted(state) or needs_scores or new_rate:
            state = self._refit(state, Sample.of(state))
        if len(new) and "examples" in state:
            fewer = changes.without_examples_of(state, Scorer(make_tables(state, FLOAT32)), new)
            state = state if fewer is None else self._refit(fewer, Sample.of(fewer))
        return state

    def forget(self, classes: ArrayLike) -> Self:
        """Removes classes, with their stored rows. Their rows are unknown from now on.

        The other classes' rows are still rejected at the rate last asked for.

        Parameters
        ----------
        classes : a label, or several

        Examples
        --------
        >>> _, y, embeddings = libmr.toy_activations()
        >>> libmr.EmbeddingRecognizer().fit(embeddings, y).forget([1]).classes_.tolist()
        [0, 2]
        """
        model = self._fitted
        listed = list(classes) if isinstance(classes, set | frozenset) else classes
        if not np.size(listed):
            return self
        labels = _labels.as_classes([listed] if np.ndim(listed) == 0 else listed, "classes")
        old, state = model.layout.classes, model.state
        named = _like(old, _labels.count(labels)[0], "classes")
        if len(strangers := np.setdiff1d(named, old)):
            raise ValueError(f"cannot forget {strangers.tolist()[0]!r}: it is not in classes_")
        kept = ~np.isin(old, named)
        if not kept.any():
            raise ValueError("cannot forget every class; to start again, call fit")
        if "calibrated" in state:
            state = recalibration.without_classes(state, model.kernel.scorer(), kept)
        state = self._refit(state, changes.keep_classes(state, kept))
        self._adopt(model, replace(model.layout, classes=frozen(old[kept])), state)
        return self


def _like(classes: Array, labels: Array, name: str) -> Array:
    """The labels in a dtype that joins the classes' without loss."""
    if _labels.is_text(labels) != _labels.is_text(classes):
        raise ValueError(f"of {name} and classes_, one holds text and one numbers; use one kind")
    if np.result_type(classes, labels).kind != "f":
        return labels
    if (labels.astype(classes.dtype).astype(object) != labels.astype(object)).any():
        raise ValueError(f"{name} holds a label that does not fit classes_, of {classes.dtype}")
    return labels.astype(classes.dtype)
