"""What the training rows tell of the classifier: its last linear layer, and its logits' level."""

from typing import TypeAlias

import numpy as np

from .._arrays import FLOAT64, Array, ArrayLike, as_reals
from .._detector.rows import Source
from ..errors import FitError

Head: TypeAlias = tuple[ArrayLike, ArrayLike | None]

# The share of the logits' spread that a head may leave unexplained. Half precision takes 1%.
TOLERANCE = 0.05
ADVICE = "pass head=(weight, bias), and as features the input of that layer"


def logit_shift(rows: Source) -> float:
    """0 unless many top logits are negative, and then what makes the mean logit 0."""
    logits = rows.only_logits().sample(256).logits
    return -float(logits.mean(dtype=FLOAT64)) if np.mean(logits.max(axis=1) <= 0) > 0.25 else 0.0


def head_of(rows: Source, head: Head | None) -> tuple[Array, Array]:
    """The weight (C, d) and bias (C,): ``head`` checked against the rows, or else recovered."""
    count = 4 * rows.features.shape[1] + 4000 if head is None else 256
    logits, features = (part.astype(FLOAT64) for part in rows.sample(count))
    if head is None:
        return _recover(logits, features)
    if not isinstance(head, tuple | list) or len(head) != 2:
        raise TypeError(f"head must be (weight, bias), not a {type(head).__name__}")
    shape = logits.shape[1], features.shape[1]
    weight = np.array(as_reals(head[0], "the head's weight"), FLOAT64)
    bias = np.zeros(shape[0]) if head[1] is None else np.array(as_reals(head[1], "bias"), FLOAT64)
    if (weight.shape, bias.shape) != (shape, shape[:1]):
        raise ValueError(
            f"head must have a weight of shape {shape} and a bias of {shape[:1]}, not "
            f"{weight.shape} and {bias.shape}"
        )
    if not (features @ weight.T + bias - logits).std() <= 2 * TOLERANCE * logits.std():
        raise ValueError(f"features @ weight.T + bias is not X; {ADVICE} and as X its output")
    return weight, bias


def _recover(logits: Array, features: Array) -> tuple[Array, Array]:
    """By least squares. Directions in which the features never vary get no weight."""
    spreads = features.std(axis=0)
    spreads[spreads == 0] = 1
    offsets, targets = (features - features.mean(axis=0)) / spreads, logits - logits.mean(axis=0)
    variances, axes = np.linalg.eigh(offsets.T @ offsets)
    spanned = variances > 1e-8 * variances[-1]
    if (spare := len(logits) - 1 - np.count_nonzero(spanned)) < 5:
        raise FitError(
            f"cannot recover the last linear layer from {len(logits)} rows of "
            f"{features.shape[1]} features, which any layer would fit; {ADVICE}"
        )
    axes = axes[:, spanned]
    solution = axes / variances[spanned] @ (axes.T @ (offsets.T @ targets))
    if (
        np.sum((offsets @ solution - targets) ** 2) / spare
        > TOLERANCE**2 * targets.var(axis=0).sum()
    ):
        raise FitError(
            f"cannot recover the last linear layer, since X is not linear in features; {ADVICE}"
        )
    weight = solution.T / spreads
    return weight, logits.mean(axis=0) - weight @ features.mean(axis=0)
