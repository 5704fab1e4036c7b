"""Why a row got its answer: its nearest training rows, and each kind of evidence."""

from typing import NamedTuple

import numpy as np

from .. import _blocks, _core
from .._arrays import FLOAT32, Array, dense
from .._math.vectors import squared_distances


class Explanation(NamedTuple):
    """What ``explain`` finds for n rows.

    Attributes
    ----------
    neighbors : (n, k) integers
        The nearest stored training rows of any class, nearest first. An index counts the rows
        given to ``fit`` and then to each ``partial_fit``.
    distances : (n, k) floats
        The distances to them. Two rows of one class are usually about 1 apart.
    neighbor_classes : (n, k)
        Their classes.
    best_class : (n,)
        The class that the evidence is measured against, whether or not the row is rejected.
    evidence : dict of (n,) floats
        For each of ``evidence_names``, the log hazard ``log(-log(1 - W))`` of its W-score.
        Half of the known rows lie under -0.4, and one in a hundred over 1.5. It has no ceiling.

    Examples
    --------
    >>> _, y, embeddings = libmr.toy_activations()
    >>> libmr.EmbeddingRecognizer().fit(embeddings, y).explain(embeddings[7:8], k=1).neighbors
    array([[7]])
    """

    neighbors: Array
    distances: Array
    neighbor_classes: Array
    best_class: Array
    evidence: dict[str, Array]


def nearest_rows(stored: Array, queries: Array, k: int) -> tuple[Array, Array]:
    """The places (n, k) of each query's nearest stored rows, in order, and their distances."""
    narrow, closeness = dense(queries, FLOAT32), np.empty((len(queries), len(stored)), FLOAT32)
    for span in _blocks.spans(len(stored), max(2**16 // stored.shape[1], 2 * len(queries))):
        rows = dense(stored[span], FLOAT32)  # few enough to stay in cache
        np.subtract(narrow @ rows.T, squared_distances(np, rows) / 2, out=closeness[:, span])
    # The product loses small distances, so it only shortlists.
    places = _core.top_columns(closeness, min(2 * k + 8, len(stored)))
    offsets = dense(stored[places], queries.dtype)
    offsets -= queries[:, None]
    distances = np.sqrt(np.einsum("ijk,ijk->ij", offsets, offsets))
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(places, order, 1), np.take_along_axis(distances, order, 1)
