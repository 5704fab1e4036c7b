"""The sweep's cells for the standard methods, the recognizers, calibration and the exports."""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import numpy_peers
import torch
from accuracy import fit_all
from scipy.special import logsumexp, softmax
from serving import runners
from sklearn.neighbors import NearestNeighbors
from standard_methods import made_up, their_methods

import libmr

Cell = tuple[str, Callable[[], Any], dict[str, Any]]
# Training rows, classes, features, and the sizes of the batches to score.
SHAPES = (
    (900, 2, 8, (1, 1000, 1_000_000)),
    (7000, 37, 300, (1, 30, 3000)),
    (5000, 7, 4096, (1, 1000)),
    (20_000, 10_000, 96, (1, 1000)),
)
# Beyond this many multiply-adds, a cell would take its peer many seconds.
MOST_WORK = 3e10


def batch(data: dict[str, np.ndarray], count: int) -> list[np.ndarray]:
    parts = (data[f"test_{part}"] for part in ("logits", "features"))
    return [np.resize(rows, (count, rows.shape[1])) for rows in parts]


def in_numpy(data: dict[str, np.ndarray]) -> dict[str, Callable[..., np.ndarray]]:
    """What a user would write for the methods that are a line or two, with no checks."""
    features, labels = data["train_features"], data["train_labels"]
    order = np.argsort(labels, kind="stable")
    groups = np.split(features[order], np.cumsum(np.bincount(labels))[:-1])
    means, spreads = (np.array([f(g, axis=0) for g in groups]) for f in (np.mean, np.std))
    spreads += 1e-3
    return {
        "MaxLogit": lambda z, x: z.max(axis=1),
        "Energy": lambda z, x: logsumexp(z, axis=1),
        "GHOST": lambda z, x: z.max(1) / np.abs((x - means[c := z.argmax(1)]) / spreads[c]).sum(1),
        "PostMax": lambda z, x: 1 - (1 + 0.1 * z.max(1) / np.linalg.norm(x, axis=1)) ** -10,
        "PISVM": lambda z, x: np.exp(-(np.abs(z.max(1) - means[z.argmax(1), 0]) ** 1.3)),
    }


def stored_forms(rows: list[np.ndarray]) -> Iterator[tuple[str, list[np.ndarray]]]:
    yield "float32", rows
    if len(rows[0]) == 3000:
        yield "float16", [part.astype("f2") for part in rows]
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder) / f"{number}.npy" for number in range(len(rows))]
            for path, part in zip(paths, rows):
                np.save(path, part)
            yield "memory map", [np.load(path, mmap_mode="c") for path in paths]


def on_tensors(method: Callable[..., Any], *rows: np.ndarray) -> Any:
    with torch.inference_mode():
        return method(*(torch.from_numpy(np.asarray(part)).float() for part in rows))


def peers_of(name: str, rows: list[np.ndarray], plain: dict, theirs: dict) -> dict[str, Any]:
    return {
        "NumPy": name in plain and partial(plain[name], *rows),
        "pytorch-ood": name in theirs and partial(on_tensors, theirs[name], *rows),
    }


def standard_methods(_: Any) -> Iterator[Cell]:
    for n, classes, width, counts in SHAPES:
        data = made_up(n, classes, width)
        train = [data[f"train_{part}"] for part in ("logits", "labels", "features")]
        # pytorch-ood's fDBD would hold classes x classes x features values.
        theirs, plain = their_methods(data, skip=["FDBD"] * (classes > 1000)), in_numpy(data)
        work = {"KNN": n * width, "NNGuide": n * width}
        work |= dict.fromkeys(("Mahalanobis", "RelativeMahalanobis"), classes * width**2)
        for name, method in libmr.baselines.standard(
            (data["head_weight"], data["head_bias"])
        ).items():
            if name not in theirs | plain:
                continue
            method.fit(*train)
            for count in counts:
                if count * (work.get(name, 0) + 10 * n * (name in work)) > MOST_WORK:
                    continue
                for form, rows in stored_forms(batch(data, count)):
                    cell = f"{name}, {count} rows of {classes} classes, {width} {form} features"
                    call = partial(method.score_samples, *rows)
                    yield cell, call, peers_of(name, rows, plain, theirs)


def recognizers(_: Any) -> Iterator[Cell]:
    """Through NumPy, the PyTorch module and ONNX Runtime, against a nearest-neighbour search."""
    for n, classes, width, counts in SHAPES:
        data = made_up(n, classes, width)
        logits, y, features = (data[f"train_{part}"] for part in ("logits", "labels", "features"))
        search = NearestNeighbors(n_neighbors=20, algorithm="brute").fit(features)
        for detector in (
            libmr.MetaRecognizer().fit(logits, y, features),
            libmr.EmbeddingRecognizer().fit(features, y),
        ):
            name, calls = type(detector).__name__, runners(detector) | {"explain": detector.explain}
            for count in counts:
                for form, rows in stored_forms(batch(data, min(count, 10_000))):
                    given = rows[2 - len(detector.inputs_) :]
                    peers = {"NearestNeighbors": partial(search.kneighbors, rows[1])}
                    size = f"{len(rows[0])} {form} rows against {features.shape}, {classes} classes"
                    for interface in calls if form == "float32" else ["NumPy"]:
                        yield (
                            f"{name}, {interface}, {size}",
                            partial(calls[interface], *given),
                            peers,
                        )


def exports(_: Any) -> Iterator[Cell]:
    """The other detectors' PyTorch modules and ONNX graphs, against the same peers as in NumPy."""
    data = made_up(*SHAPES[1][:3])
    logits, y = data["train_logits"], data["train_labels"]
    theirs, plain = their_methods(data), in_numpy(data)
    openmax, evm = (
        numpy_peers.OpenMax().fit(logits, y),
        numpy_peers.EVM().fit(data["train_features"], y),
    )
    plain |= {
        "MaxSoftmax": lambda z, x: softmax(z, 1).max(1),
        "OpenMax": lambda z, x: openmax.predict_proba(z).argmax(1),
        "EVM": lambda z, x: evm.inclusion(x),
    }
    for name, detector in fit_all(data, list(theirs | plain)).items():
        if name in libmr.baselines.__all__:
            detector.calibrate(*(data[f"test_{part}"] for part in detector.inputs_))
        calls = runners(detector)
        for count, interface in itertools.product((1, 3000), ("PyTorch", "ONNX Runtime")):
            rows = batch(data, count)
            given = [rows[part == "features"] for part in detector.inputs_]
            cell = f"{name}, {interface}, {count} rows of {logits.shape[1]} classes"
            yield cell, partial(calls[interface], *given), peers_of(name, rows, plain, theirs)


def calibration(_: Any) -> Iterator[Cell]:
    data = made_up(900, 7, 19)
    detector = libmr.baselines.Energy().fit(data["train_logits"], data["train_labels"])
    for count in (300, 1_000_000):
        logits = batch(data, count)[0] + np.random.default_rng(0).random((count, 7), "f4")

        def scores(logits: np.ndarray = logits) -> np.ndarray:
            return logsumexp(logits, axis=1)

        for options in ({}, {"confidence": 0.95}, {"per_class": True}):
            yield (
                f"calibrate, {count} rows {options or ''}",
                partial(detector.calibrate, logits, **options),
                {"SciPy": lambda scores=scores: np.quantile(scores(), 0.05)},
            )
        known = np.sort(detector.calibrate(logits[:5000]).score_samples(logits[:5000]))
        yield (
            f"p_values, {count} rows",
            partial(detector.p_values, logits),
            {"SciPy": lambda s=scores, k=known: (1 + k.searchsorted(s())) / (1 + len(k))},
        )
