"""Real match scores: several matchers' distances from the same probes to the same gallery."""

import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial.distance import cdist

SIDE = 48


class Trial(NamedTuple):
    distances: list[np.ndarray]  # one (probes, gallery) matrix for each matcher
    is_mate: np.ndarray  # (probes, gallery)


def centred_ink(drawing: Image.Image) -> np.ndarray:
    """The strokes as a boolean image, moved and scaled to a common centre and spread."""
    points = np.argwhere(np.asarray(drawing.convert("L")) < 128).astype(float)
    points -= points.mean(axis=0)
    points = points * (SIDE / 6 / points.std()) + SIDE / 2
    ink = np.zeros((SIDE, SIDE), bool)
    ink[tuple(points.astype(int).clip(0, SIDE - 1).T)] = True
    return ink


def read_omniglot(folder: Path) -> dict[str, np.ndarray]:
    """Each alphabet's drawings, of shape (characters, 20 writers, SIDE, SIDE)."""
    alphabets: dict[str, dict[str, np.ndarray]] = {}
    for path in sorted(folder.glob("*.zip")):
        with zipfile.ZipFile(path) as archive:
            for name in sorted(n for n in archive.namelist() if n.endswith(".png")):
                _, alphabet, drawing = name.split("/", 2)
                ink = centred_ink(Image.open(archive.open(name)))
                alphabets.setdefault(alphabet, {})[drawing] = ink
    return {
        alphabet: np.reshape(list(drawings.values()), (-1, 20, SIDE, SIDE))
        for alphabet, drawings in alphabets.items()
    }


def describe(inks: np.ndarray) -> list[np.ndarray]:
    """What the three matchers compare: ink, distance to ink, blurred ink, and edge directions."""
    mass = inks / inks.sum(axis=(1, 2), keepdims=True)
    to_ink = np.array([ndimage.distance_transform_edt(~ink) for ink in inks])
    blurred = ndimage.gaussian_filter(inks.astype(float), 2, axes=(1, 2))
    down, across = np.gradient(ndimage.gaussian_filter(1.0 * inks, 1, axes=(1, 2)), axis=(1, 2))
    angle, strength = np.arctan2(down, across), np.hypot(down, across)
    edges = np.stack([strength * np.cos(angle - i * np.pi / 4) ** 8 for i in range(4)], axis=1)
    edges = ndimage.gaussian_filter(edges, 3, axes=(2, 3))[..., 2::4, 2::4]
    return [part.reshape(len(inks), -1) for part in (mass, to_ink, blurred, np.sqrt(edges))]


def match_drawings(probes: list[np.ndarray], gallery: list[np.ndarray]) -> list[np.ndarray]:
    """Modified Hausdorff distance, cosine distance of blurred ink, and L1 distance of edges."""
    return [
        np.maximum(probes[0] @ gallery[1].T, probes[1] @ gallery[0].T),
        cdist(probes[2], gallery[2], "cosine"),
        cdist(probes[3], gallery[3], "cityblock"),
    ]


def omniglot_trials(drawings: np.ndarray, count: int) -> Iterator[Trial]:
    """One writer's characters are the gallery, and the next writer's are the probes."""
    writers = [describe(drawings[:, writer]) for writer in range(count + 1)]
    for gallery, probes in itertools.pairwise(writers):
        yield Trial(match_drawings(probes, gallery), np.eye(len(drawings), dtype=bool))


def embedding_trials(path: Path, count: int, enrolled: int = 1) -> Iterator[Trial]:
    """``enrolled`` test rows of each class are the gallery, and up to 300 others the probes.

    Each matcher sees a third of the features, by cosine, Euclidean or L1 distance.
    """
    data, rng = np.load(path), np.random.default_rng(0)
    known = data["test_labels"] >= 0
    y, features = data["test_labels"][known], data["test_features"][known].astype(float)
    views = np.array_split(features, 3, axis=1)
    for _ in range(count):
        order = rng.permutation(len(y))
        gallery = np.concatenate([order[y[order] == label][:enrolled] for label in np.unique(y)])
        probes = order[~np.isin(order, gallery)][:300]
        distances = [
            cdist(view[probes], view[gallery], metric)
            for view, metric in zip(views, ("cosine", "euclidean", "cityblock"))
        ]
        yield Trial(distances, y[probes, None] == y[gallery])
