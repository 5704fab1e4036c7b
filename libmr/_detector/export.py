"""``predict`` as one pure function on the array API, for PyTorch and ONNX to run."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._arrays import FLOAT64, Array, DType, as_choice
from .._math import Namespace, Tensor
from .contract import Contract, Rule, State
from .layout import Layout
from .logits import impute
from .model import Model, convert_state, define, in_width, rejections, without_masked
from .rows import Rows

# Entries that an export adds to the detector's own state.
THRESHOLD, USUAL = "rejection threshold", "usual logits"


def as_float_type(dtype: Any) -> DType:
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    return np.dtype(as_choice(name, "dtype", ("float32", "float64")))


def export_state(model: Model, rule: Rule, dtype: DType) -> State:
    """The derived state and the threshold, as NumPy arrays of this float width."""

    def convert(array: Array) -> Array:
        narrow = in_width(array, dtype)
        if np.isinf(narrow).sum() > np.isinf(array).sum():
            raise ValueError("the detector's values overflow float32; export with dtype float64")
        return np.array(narrow, order="C")

    # Rows that tie with the threshold are accepted, and must still be after rounding.
    threshold = np.asarray(rule.threshold, FLOAT64)
    threshold = threshold * (1 - 64 * np.finfo(dtype).eps.item() * np.sign(threshold))
    return convert_state(
        {**model.derived_state(), THRESHOLD: threshold, USUAL: model.usual_logits()}, convert
    )


class Predictor(NamedTuple):
    method: Contract
    layout: Layout
    heeds_unknown_wins: bool

    def __call__(self, xp: Namespace, state: State, rows: Rows) -> tuple[Tensor, Tensor]:
        """Each row's place in the classes or -1, and its score.

        A graph cannot raise, so a row that is not finite is unknown, with the score -inf.
        """
        logits, features = rows
        masked = None
        if logits is not None:
            logits, masked = self.layout.scale.convert(xp, logits)
            if state[USUAL] is not None:
                logits = impute(xp, logits, masked, state[USUAL])
        parts = [part for part in (logits, features) if part is not None]
        sizes = sum(xp.sum(xp.abs(part), axis=tuple(range(1, part.ndim))) for part in parts)
        usable: Tensor = sizes < math.inf

        def cleaned(part: Tensor, shape: Any) -> Tensor:
            if part is None:
                return None
            part = xp.where(usable[(slice(None),) + (None,) * len(shape)], part, 1.0)
            return xp.reshape(part, (-1, *shape))  # ONNX loses track of axes of length 1

        shape = self.layout.row_shape
        rows = Rows(cleaned(logits, shape), cleaned(features, self.layout.feature_shape or shape))
        found = define(self.method, xp, state, rows)
        if masked is not None:
            found = without_masked(xp, found, rows, masked)
        usable = usable & ~xp.isnan(found.scores)
        rejected = rejections(xp, found, Rule(state[THRESHOLD], self.heeds_unknown_wins))
        return xp.where(usable & ~rejected, found.best, -1), xp.where(
            usable, found.scores, -math.inf
        )
