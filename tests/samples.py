"""Test data, and the awkward forms that users hold it in."""

import importlib.util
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


DETECTORS = {
    "OpenMax": lambda **options: libmr.OpenMax(**options),
    "MaxSoftmax": lambda **options: libmr.MaxSoftmax(**options),
    "EVM": lambda **options: libmr.EVM(tailsize=30, **options),
    "MetaRecognizer": lambda **options: libmr.MetaRecognizer(**options),
}


def inputs(kind, data):
    """The (X, features) that a kind of detector takes."""
    return {"EVM": (data.features, None), "MetaRecognizer": (data.logits, data.features)}.get(
        kind, (data.logits, None)
    )


def fitted(kind, data=None, **options):
    data = data or network()
    X, features = inputs(kind, data)
    return DETECTORS[kind](**options).fit(X, data.y, features)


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
