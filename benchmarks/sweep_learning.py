"""The sweep's cells for fits of detectors, changes to them, and the scikit-learn wrapper."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import LocalOutlierFactor
from standard_methods import made_up, their_fits
from sweep_detectors import Cell, in_numpy

import libmr
from libmr.sklearn import OpenSetClassifier

# Training rows, classes and features.
SHAPES = ((900, 2, 8), (7000, 37, 300), (3000, 7, 1500), (200_000, 11, 40))
# LocalOutlierFactor is quadratic, so it gets no more rows than a recognizer stores.
MOST_SEARCHED = 20_000


def outlier_factor(features: np.ndarray) -> LocalOutlierFactor:
    """scikit-learn's detector by neighbours, which also sets a threshold from training rows."""
    return LocalOutlierFactor(novelty=True, contamination=0.05).fit(features[:MOST_SEARCHED])


def detector_fits(_: Any) -> Iterator[Cell]:
    for shape in SHAPES:
        data = made_up(*shape)
        logits, y, features = (data[f"train_{part}"] for part in ("logits", "labels", "features"))
        size = f"{features.shape} of {shape[1]} classes"
        peers = {name: {"pytorch-ood": fit} for name, fit in their_fits(data).items()}
        peers["GHOST"] = {"NumPy": partial(in_numpy, data)}
        methods = libmr.baselines.standard((data["head_weight"], data["head_bias"]))
        for name in peers:
            yield (
                f"{name}.fit, {size}",
                partial(methods[name].fit, logits, y, features),
                peers[name],
            )
        peer = {"LocalOutlierFactor": partial(outlier_factor, features)}
        fit = partial(libmr.MetaRecognizer().fit, logits, y, features)
        yield f"MetaRecognizer.fit, {size}", fit, peer
        fit = partial(libmr.EmbeddingRecognizer().fit, features, y)
        yield f"EmbeddingRecognizer.fit, {size}", fit, peer


def changes(_: Any) -> Iterator[Cell]:
    """The peer cannot change, so it is fitted again."""
    for shape in SHAPES[:3]:
        data = made_up(*shape)
        features, y, new = data["train_features"], data["train_labels"], data["test_features"][:30]
        fitted = libmr.EmbeddingRecognizer().fit(features, y)
        for method, given in (
            ("partial_fit", (new, data["test_labels"][:30])),
            ("learn_unknown", (new[::-1] + new,)),
            ("forget", ([0],)),
        ):
            yield (
                f"{method}, after a fit on {features.shape}",
                lambda d=fitted, m=method, given=given: getattr(shallow(d), m)(*given),
                {"LocalOutlierFactor": partial(outlier_factor, features)},
            )


def shallow(detector: libmr.Detector) -> libmr.Detector:
    """A twin that shares the model. ``copy.copy`` would store and restore it."""
    twin = type(detector)()
    vars(twin).update(vars(detector))
    return twin


def wrapper(_: Any) -> Iterator[Cell]:
    """Against the estimator with ``LocalOutlierFactor`` beside it, and the same five folds."""
    for shape in SHAPES[:2]:
        data = made_up(*shape)
        X, y, estimator = data["train_features"], data["train_labels"], LogisticRegression()

        def fit_both(X: np.ndarray = X, y: np.ndarray = y, estimator: Any = estimator) -> list[Any]:
            cross_val_predict(estimator, X, y, method="decision_function")
            return [estimator.fit(X, y), outlier_factor(X)]

        ours, both = OpenSetClassifier(estimator).fit(X, y), fit_both()
        yield (
            f"OpenSetClassifier.fit, {X.shape}",
            partial(ours.fit, X, y),
            {"scikit-learn": fit_both},
        )
        for rows in (data["test_features"][:1], data["test_features"]):
            yield (
                f"OpenSetClassifier.predict, {len(rows)} rows against {X.shape}",
                partial(ours.predict, rows),
                {"scikit-learn": lambda rows=rows, both=both: [m.predict(rows) for m in both]},
            )
