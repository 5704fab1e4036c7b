"""Runs detectors on a test set, through their public methods alone."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .. import _blocks, _labels
from .._arrays import Array, ArrayLike, as_count, as_reals, join_batches
from .._detector.base import Detector
from .._evaluation.inputs import read_labels, read_rates, read_scores
from ..detectors import MaxSoftmax
from ..errors import NotFittedError
from . import truth
from .bootstrap import bootstrap
from .figures import Outcome
from .results import Report


def compare(
    detectors: Mapping[Any, Any],
    logits: ArrayLike | None,
    labels: ArrayLike,
    features: ArrayLike | None = None,
    *,
    fprs: float | Sequence[float] = (0.001, 0.01, 0.1),
    sources: ArrayLike | None = None,
    intervals: bool = False,
    unknown_label: int | str = -1,
    seed: int = 0,
    progress: bool = False,
) -> Report:
    """Evaluates fitted detectors on a test set of known and unknown rows.

    Parameters
    ----------
    detectors : dict
        From names to fitted detectors, each of which gets the inputs that it was fitted on. For
        a method of your own, give ``(predicted, scores)`` in place of a detector.
    logits : array of shape (n, C), or None
        Unless it is None, ``MaxSoftmax`` is always among the methods.
    labels : array of shape (n,)
    features : array of shape (n, d), optional
    fprs : float or list of floats
        The table gives the correct classification rate at each.
    sources : array of shape (n,), optional
        Each row's kind of unknown, for a result on each kind. Those of known rows are not read.
    intervals : bool
        Adds 95% intervals, from 1,000 bootstrap draws that all methods share.
    unknown_label : int or str
        The one label that means unknown. By default, any negative number does, and so does the
        detectors' own ``unknown_label``.
    seed : int
        Seeds the draws.
    progress : bool
        Shows progress bars.

    Returns
    -------
    Report

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> test = libmr.toy_activations(unknown=0.3, seed=1)
    >>> meta = libmr.MetaRecognizer().fit(logits, y, features=features)
    >>> report = libmr.compare({"meta": meta}, *test)
    >>> report["meta"]["OSCR area"] > report["MaxSoftmax"]["OSCR area"]
    True
    """
    limits = read_rates(fprs, "fprs").ravel().tolist()
    seed = as_count(seed, "seed", 0)
    if not isinstance(intervals, bool | np.bool_):
        raise TypeError(f"intervals must be True or False, not {intervals!r}")
    test = _TestSet(detectors, logits, labels, features, unknown_label)
    unknown = test.truth < 0
    kinds = {} if sources is None else truth.read_sources(sources, unknown)

    found: list[Outcome] = []
    stage = "compare: scoring" if progress else None
    _blocks.run(test.outcome, list(test.methods), found.append, threaded=False, progress=stage)
    outcomes = dict(zip(test.methods, found))

    draws: Any = [None] * (1 + len(kinds))
    if intervals:
        stage = "compare: intervals" if progress else None
        draws = bootstrap(found, unknown, list(kinds.values()), limits, seed, stage)
    by_source = {}
    for (source, rows), its_draws in zip(kinds.items(), draws[1:]):
        rows = np.concatenate([np.flatnonzero(~unknown), rows])
        part = {name: outcome.on(rows) for name, outcome in outcomes.items()}
        by_source[source] = Report(test.classes, test.truth[rows], part, limits, its_draws)
    return Report(test.classes, test.truth, outcomes, limits, draws[0], by_source)


class _TestSet:
    """The checked arguments of ``compare``. ``truth`` is each row's place in ``classes``, or -1."""

    def __init__(
        self,
        methods: Mapping[Any, Any],
        logits: ArrayLike | None,
        labels: ArrayLike,
        features: ArrayLike | None,
        unknown_label: int | str,
    ) -> None:
        # Detectors get the inputs as given, so that they can check a data frame's columns.
        self.inputs = {"logits": logits, "features": features}
        rows = None if logits is None else _read_logits(logits)
        labels = _labels.as_classes(labels, "labels", None if rows is None else len(rows))
        if not isinstance(methods, Mapping):
            raise TypeError("detectors must be a dict from names to fitted detectors")
        self.methods = {name: self._read(name, m, len(labels)) for name, m in methods.items()}
        fitted = [method for method in self.methods.values() if isinstance(method, Detector)]
        if rows is None and not self.methods:
            raise ValueError("there is nothing to compare; pass detectors or logits")

        self.unknown_labels = [unknown_label]
        if unknown_label == -1:
            own = [detector.unknown_label for detector in fitted]
            self.unknown_labels = list(dict.fromkeys([*own, unknown_label]))
        if fitted:
            self.classes = truth.shared_classes([detector.classes_ for detector in fitted])
        elif _labels.is_unknown(labels, unknown_label).all():
            raise ValueError("labels has no known rows; add some")
        else:
            named = [labels, *(predicted for predicted, _ in self.methods.values())]
            self.classes = truth.named_classes(named, unknown_label)
            if rows is not None:
                self.classes = truth.column_classes(self.classes, rows.shape[-1])
        if rows is not None and rows.shape[-1] != len(self.classes):
            raise ValueError(
                f"logits has {rows.shape[-1]} columns for {len(self.classes)} classes; "
                "if you have only features, pass logits=None and features="
            )
        if unknown_label != -1 and _labels.is_unknown(self.classes, unknown_label).any():
            raise ValueError(f"unknown_label={unknown_label!r} is one of the known classes")
        self.truth = truth.read_truth(self.classes, labels, self.unknown_labels)
        read_labels(self.truth, None)  # both kinds of row must be there
        if rows is not None and not any(isinstance(detector, MaxSoftmax) for detector in fitted):
            self._add_softmax(rows, check_order=all("logits" not in d.inputs_ for d in fitted))

    def _add_softmax(self, logits: Array, check_order: bool) -> None:
        baseline = MaxSoftmax.for_outputs(logits)
        best = np.asarray(baseline.predict(logits, reject=False))
        if check_order:
            truth.check_column_order(self.classes, self.truth, best)
        name = "MaxSoftmax (baseline)" if "MaxSoftmax" in self.methods else "MaxSoftmax"
        found = self.classes[best], np.asarray(baseline.score_samples(logits))
        self.methods = {name: found} | self.methods

    def _read(self, name: Any, method: Any, n: int) -> Any:
        if isinstance(method, tuple) and len(method) == 2:
            return _labels.as_classes(method[0], "predicted", n), read_scores(method[1], n)
        if not isinstance(method, Detector):
            raise TypeError(
                f"{name!r} is neither a libmr detector nor (predicted, scores); for an "
                "OpenSetClassifier, those are its predict(X, reject=False) and score_samples(X)"
            )
        if not hasattr(method, "classes_"):
            raise NotFittedError(f"{name!r} is not fitted yet; call its fit first")
        return method

    def _input(self, name: Any, kind: str) -> ArrayLike:
        if self.inputs[kind] is None:
            raise ValueError(f"{name!r} was fitted on {kind}; pass the test rows' {kind} too")
        return self.inputs[kind]

    def _codes(self, predicted: ArrayLike, *unknown_labels: int | str) -> Array:
        predicted = _labels.as_classes(predicted, "predicted", len(self.truth))
        return truth.read_truth(self.classes, predicted, unknown_labels, "predicted")

    def outcome(self, name: Any) -> Outcome:
        method, rejected = self.methods[name], None
        if isinstance(method, Detector):
            given = [self._input(name, kind) for kind in method.inputs_]
            scores = read_scores(method.score_samples(*given), len(self.truth))
            predicted = method.predict(*given, reject=False)
            with suppress(NotFittedError):  # some have no rule for rejecting until calibrated
                rejected = self._codes(method.predict(*given), method.unknown_label) < 0
        else:
            predicted, scores = method
        best = self._codes(predicted, *self.unknown_labels)
        if (best < 0).any():
            raise ValueError(
                f"{name!r} rejects row {best.argmin()}; give the best known class of every row, "
                "from predict(..., reject=False)"
            )
        return Outcome(best == self.truth, scores, rejected)


def _read_logits(logits: ArrayLike) -> Array:
    rows = as_reals(join_batches(logits, 2, "logits"), "logits")
    if rows.ndim < 2 or rows.shape[-1] < 2:
        raise ValueError(
            f"logits must have shape (n, C), not {rows.shape}; "
            "for a single binary logit z, pass the two columns [0, z]"
        )
    return rows
