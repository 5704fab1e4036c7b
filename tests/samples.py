"""Test data, and the awkward forms that users hold it in."""

import importlib.util
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import libmr


class Network(NamedTuple):
    logits: np.ndarray
    y: np.ndarray
    features: np.ndarray


def network(n=600, classes=5, width=12, seed=0, unknown=0.0, dtype=float):
    """Activations of a linear classifier on clusters. Every seed has the same clusters."""
    centres = np.random.default_rng([classes, width]).normal(size=(classes + 3, width))
    centres *= 4 / np.linalg.norm(centres, axis=1, keepdims=True)
    rng = np.random.default_rng(seed)
    y = np.arange(n) % classes
    cluster = np.where(rng.random(n) < unknown, classes + y % 3, y)
    features = centres[cluster] + 0.7 * rng.normal(size=(n, width))
    logits = features @ centres[:classes].T / 2
    return Network(logits.astype(dtype), np.where(cluster == y, y, -1), features.astype(dtype))


class Lead(libmr.Detector):
    """A user's detector on both inputs."""

    needs = ("logits", "features")

    def __init__(self, power=1.0, *, unknown_label=-1, progress=False):
        self.power, self.unknown_label, self.progress = power, unknown_label, progress

    def fit_state(self, rows, codes):
        return {"center": rows.features.mean(axis=0)}

    def score_rows(self, xp, state, rows):
        spread = xp.sum((rows.features - state["center"]) ** 2, axis=1)
        return xp.max(rows.logits, axis=1) / spread**self.power


class Closeness(libmr.Detector):
    """A user's detector on features alone, with no constructor."""

    needs = ("features",)

    def fit_state(self, rows, codes):
        means = [rows.features[codes == code].mean(axis=0) for code in range(len(self.classes_))]
        return {"means": np.array(means)}

    def score_rows(self, xp, state, rows):
        offsets = rows.features[:, None, :] - state["means"]
        return -xp.min(xp.sum(offsets * offsets, axis=2), axis=1)


# The detectors with probabilities and a rule of their own for rejecting.
DETECTORS = {
    "OpenMax": libmr.OpenMax,
    "MaxSoftmax": libmr.MaxSoftmax,
    "EVM": partial(libmr.EVM, tailsize=30),
    "MetaRecognizer": libmr.MetaRecognizer,
    "EmbeddingRecognizer": libmr.EmbeddingRecognizer,
}
BASELINES = {name: type(method) for name, method in libmr.baselines.standard().items()}
EVERY_DETECTOR = DETECTORS | BASELINES | {"Lead": Lead, "Closeness": Closeness}


def inputs(kind, data):
    """The (X, features) that a kind of detector takes."""
    needs = EVERY_DETECTOR[kind]().needs
    if "logits" not in needs:
        return data.features, None
    return data.logits, data.features if "features" in needs or kind == "MetaRecognizer" else None


def fitted(kind, data=None, **options):
    data = data or network()
    X, features = inputs(kind, data)
    return EVERY_DETECTOR[kind](**options).fit(X, data.y, features)


def rejecting(kind, data=None, **options):
    """A fitted detector, calibrated if it has no rule of its own."""
    detector = fitted(kind, data, **options)
    return detector if kind in DETECTORS else detector.calibrate(*inputs(kind, network(seed=9)))


def awkward_forms(clean, folder):
    """Yields the float64 array ``clean``, of small whole numbers, in every form."""
    yield "list", clean.tolist()
    yield "tuple", tuple(clean.tolist())
    yield "list of arrays", list(clean)
    for dtype in ("i1", "i8", "f2", "f4", "g", ">f8", ">f4", ">i4", "O"):
        yield dtype, clean.astype(dtype)
    yield "fortran", np.asfortranarray(clean)
    yield "strided", np.repeat(clean, 2, axis=-1)[..., ::2]
    yield "reversed", clean[::-1].copy()[::-1]
    yield "read-only", np.frombuffer(clean.tobytes()).reshape(clean.shape)
    yield "unaligned", np.frombuffer(b"x" + clean.tobytes(), offset=1).reshape(clean.shape)
    yield "nothing masked", np.ma.array(clean, mask=False)
    np.save(folder / "clean.npy", clean)
    yield "memory map", np.load(folder / "clean.npy", mmap_mode="r")
    frame = (pd.Series if clean.ndim == 1 else pd.DataFrame)(clean, index=range(len(clean), 0, -1))
    yield "pandas", frame
    yield "nullable pandas", frame.astype("Float64")
    if importlib.util.find_spec("torch"):
        import torch

        yield "grad", torch.tensor(clean, requires_grad=True)
        yield "bfloat16", torch.tensor(clean, dtype=torch.bfloat16, requires_grad=True)
        yield "list of tensors", list(torch.tensor(clean, requires_grad=True))
    if importlib.util.find_spec("jax"):
        import ml_dtypes

        yield "ml_dtypes bfloat16", clean.astype(ml_dtypes.bfloat16)
