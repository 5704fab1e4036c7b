"""The EVM's inclusions: their definition on the array API, and the kernel that follows it."""

import numpy as np

from ... import _core
from ..._arrays import FLOAT32, FLOAT64, Array, result_type
from ..._detector.contract import Assessment, Kernel, State
from ..._detector.rows import Rows
from ..._math import Namespace, Tensor, numpy_namespace
from ..._math.hazard import hazard, hazard_terms, log_hazard, w_score
from ..._math.indexing import largest
from ..._math.neighbors import MOST_COPIES, Pairs, StoredRows, beyond_copies
from ..._math.ranges import in_safe_width
from ..._math.vectors import squared_distances, unit_length

# The closeness of a stored row that is to be passed over.
FAR = -1e30


def derive_state(state: State) -> State:
    vectors, starts = in_safe_width(state["vectors"]), state["starts"]
    # About their mean, the rows' products keep more digits of their distances.
    center = vectors.mean(axis=0, dtype=FLOAT64)
    return {
        "cosine": state["cosine"],
        "center": center,
        "vectors": (unit_length(np, vectors) if state["cosine"] else vectors - center).T,
        "terms": hazard_terms(state["fits"]),
        "codes": np.arange(len(starts) - 1).repeat(np.diff(starts)),
        "starts": starts.tolist(),
    }


def row_hazards(xp: Namespace, state: State, features: Tensor) -> Tensor:
    """(n, m): the log hazard of each row's distance to each extreme vector."""
    vectors = state["vectors"]
    if state["cosine"]:
        return log_hazard(xp, 1 - unit_length(xp, features) @ vectors, state["terms"])
    offsets = features - state["center"]
    squared = xp.sum(vectors * vectors, axis=0) - 2 * (offsets @ vectors)
    squared = squared + squared_distances(xp, offsets)[:, None]
    return log_hazard(xp, xp.sqrt(xp.clip(squared, 0.0, None)), state["terms"])


def probabilities(xp: Namespace, class_hazards: Tensor) -> Tensor:
    """The inclusions and 1 minus their largest, normalised."""
    outside = xp.exp(-hazard(xp, xp.max(class_hazards, axis=1, keepdims=True)))
    weights = xp.concat([w_score(xp, class_hazards), outside], axis=1)
    return weights / xp.sum(weights, axis=1, keepdims=True)


class EVMKernel(Kernel):
    """Shortlists by one matrix product, and measures again the distances that decide."""

    float_type = staticmethod(result_type)

    def __init__(self, stored: StoredRows, fits: Array, starts: Array) -> None:
        self.stored, self.starts, self.one_run = stored, starts, starts[[0, -1]]
        # `struct margins` of csrc/kernels.h. Its rough terms must not understate a hazard.
        intercept, slope, shape = hazard_terms(fits)
        slope *= -stored.unit
        self.exact = np.array([intercept, slope, shape])
        rough = [intercept + 3e-7 * np.abs(intercept), slope * (1 - 3e-7), shape]
        beyond_float32 = ~((np.abs(self.exact) < 1e18).all(axis=0) & (slope > 1e-18))
        always_measured = np.array([[1e18], [0], [1e30]])
        self.rough = np.where(beyond_float32, always_measured, np.array(rough)).astype(FLOAT32)

    def _reduce(self, pairs: Pairs, starts: Array) -> tuple[Array, Array]:
        return _core.class_hazards(pairs, starts, self.exact, self.rough, self.stored.cosine)

    def log_hazards(self, features: Array, starts: Array) -> tuple[Array, Array]:
        """For each query and each run of stored rows, the largest log hazard and its row."""
        blocks = self.stored.blocks(self.stored.prepare(features))
        parts = [self._reduce(pairs, starts) for _, pairs in blocks]
        hazards, winners = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts))
        return hazards, winners

    def assess(self, rows: Rows, proba: Array | None) -> Assessment:
        if proba is None:  # then only the best row of all is needed, and not each class's
            hazards, winners = self.log_hazards(rows.features, self.one_run)
            best = self.starts[1:].searchsorted(winners[:, 0], "right")
            return Assessment(best, np.arcsinh(hazards[:, 0]))
        hazards = self.log_hazards(rows.features, self.starts)[0]
        proba[...] = probabilities(numpy_namespace(), hazards)
        return Assessment(hazards.argmax(axis=1), np.arcsinh(hazards.max(axis=1)))

    def held_out_scores(
        self, vectors: Array, codes: Array, own_rows: Array, thinned: bool
    ) -> Array:
        """The scores of training rows, sorted by class, without their own stored rows (or -1).

        Near copies are left out too, unless set cover has thinned them away.
        """
        scores = np.empty(len(vectors))
        for span, pairs in self.stored.blocks(self.stored.prepare(vectors)):
            own, block_codes = own_rows[span], codes[span]
            pairs.closeness[np.flatnonzero(own >= 0), own[own >= 0]] = FAR
            for code in () if thinned else np.unique(block_codes):
                rows = pairs.part(slice(*block_codes.searchsorted([code, code + 1])))
                _hide_copies(rows, rows.closeness[:, self.starts[code] : self.starts[code + 1]])
            scores[span] = np.arcsinh(self._reduce(pairs, self.one_run)[0][:, 0])
        return scores


def _hide_copies(pairs: Pairs, closeness: Array) -> None:
    """``closeness`` is to one class's rows, among which the query's own is already hidden."""
    if (count := min(MOST_COPIES + 1, closeness.shape[1] - 1)) < 2:
        return
    # Rounding leaves a copy's squared distance at about the slack, on either side of 0.
    nearest = largest(np, closeness, count).astype(FLOAT64)
    squared = np.maximum(-nearest, pairs.slack * pairs.operand[:, -1:])
    limits = beyond_copies(squared)
    for row in np.flatnonzero(limits > squared.min(axis=1)):
        closeness[row, closeness[row] > -limits[row] / 2] = FAR
