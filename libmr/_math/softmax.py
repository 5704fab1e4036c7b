"""The softmax and its relatives, over the columns of (n, C) logits."""

import math

import numpy as np

from .. import _core
from .._arrays import FLOAT64, dense
from . import Namespace, Tensor
from .indexing import pick, put_in_rows

# Under this, a probability may have lost digits that its logarithm would keep.
LEAST_PROBABILITY = 1e-290


def logsumexp(xp: Namespace, values: Tensor, axis: int = 1) -> Tensor:
    if isinstance(values, np.ndarray) and values.ndim == 2 and axis == 1:
        return _core.logsumexp(dense(values, values.dtype))
    top = xp.max(values, axis=axis, keepdims=True)
    return xp.squeeze(top, axis=axis) + xp.log(xp.sum(xp.exp(values - top), axis=axis))


def softplus(xp: Namespace, x: Tensor) -> Tensor:
    """``log(1 + exp(x))``. ONNX's ``logaddexp`` would overflow."""
    return xp.clip(x, 0.0, None) + xp.log1p(xp.exp(-xp.abs(x)))


def log_softmax(xp: Namespace, logits: Tensor) -> Tensor:
    shifted = logits - xp.max(logits, axis=1, keepdims=True)
    return shifted - logsumexp(xp, shifted)[:, None]


def log_odds(xp: Namespace, logits: Tensor, columns: Tensor) -> Tensor:
    """The log odds of each row's own column, exact however close its probability is to 1."""
    own = pick(xp, logits, columns)
    others = put_in_rows(xp, logits, columns[:, None], xp.full_like(own, -math.inf)[:, None])
    return own - logsumexp(xp, others)


def best_and_log_odds(xp: Namespace, logits: Tensor) -> tuple[Tensor, Tensor]:
    """The most probable class of each row, and its log odds in the logits' dtype."""
    if isinstance(logits, np.ndarray) and (found := _core.openmax(dense(logits, logits.dtype))):
        return found[0], found[1].astype(logits.dtype, copy=False)
    best = xp.argmax(logits, axis=1)
    return best, log_odds(xp, logits, best)


def pool_crops(xp: Namespace, logits: Tensor) -> Tensor:
    """From (n, crops, C), logits whose softmax is the mean of the crops'. (n, C) stays as it is."""
    if logits.ndim == 2:
        return logits
    _, crops, classes = logits.shape
    if isinstance(logits, np.ndarray):
        proba = np.empty((len(logits), crops, classes + 1))
        flat = dense(logits, FLOAT64).reshape(-1, classes)
        if _core.openmax(flat, proba.reshape(-1, classes + 1)):
            pooled = np.einsum("ncj->nj", proba)[:, :-1]
            if pooled.min(initial=1) > LEAST_PROBABILITY:
                return np.log(pooled).astype(logits.dtype, copy=False)
    each = log_softmax(xp, xp.reshape(logits, (-1, classes)))
    return logsumexp(xp, xp.reshape(each, (-1, crops, classes)))
