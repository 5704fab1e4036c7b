"""Open-set training losses (Dhamija, Günther and Boult, NeurIPS 2018).

They take NumPy, PyTorch or JAX arrays, keep the device and dtype, and are differentiable
where the framework is. A negative label marks a background row, except for ``ignore_index``.
"""

import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ._arrays import as_choice, as_count, as_number
from ._batches import Batch, Tensor, read_batch

__all__ = ["entropic_open_set_loss", "objectosphere_loss", "scaled_objectosphere_score"]

Reduction: TypeAlias = Literal["mean", "sum", "none"]


class _Kinds(NamedTuple):
    """Masks of the rows that are not ignored, and of the background rows among them."""

    counted: Tensor
    background: Tensor


def _entropic(batch: Batch, labels: Tensor, ignore_index: int) -> tuple[Tensor, _Kinds]:
    """Each row's entropic loss, which is 0 for an ignored row."""
    if type(ignore_index) is not int:
        ignore_index = as_count(ignore_index, "ignore_index", -(2**31))
    xp, labels = batch.xp, batch.labels(labels, ignore_index)
    counted = labels != ignore_index
    background = counted & (labels < 0)
    log_p = batch.log_softmax()
    known = batch.cross_entropy(log_p, xp.where(background, ignore_index, labels), ignore_index)
    losses = xp.where(background, xp.sum(log_p, axis=1) / -log_p.shape[1], known)
    return losses, _Kinds(counted, background)


def _reduce(
    batch: Batch, losses: Tensor, kinds: _Kinds, unknown_weight: float, reduction: str
) -> Tensor:
    weight = _setting(unknown_weight, "unknown_weight")
    if not isinstance(weight, (int, float)) or weight != 1:
        losses = batch.xp.where(kinds.background, weight * losses, losses)
    if as_choice(reduction, "reduction", ("mean", "sum", "none")) == "mean":
        losses = batch.mean(losses, kinds.counted)
    elif reduction == "sum":
        losses = batch.xp.sum(losses)
    return batch.cast(losses, batch.dtype)


def _lengths(xp: Any, squared: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0 in place of NaN."""
    zero = squared == 0
    return xp.where(zero, squared, xp.sqrt(squared + zero))


def _setting(value: Any, name: str) -> Any:
    """A number of at least 0. A scalar tensor stays one, since it may be traced or learned."""
    if type(value) in (int, float) and 0 <= value < math.inf:
        return value  # torch.compile makes such a number symbolic, and cannot follow the rest
    if getattr(value, "ndim", None) == 0 and not isinstance(value, np.ndarray | np.generic):
        return value
    return as_number(value, name, 0, math.inf, "[)")


def entropic_open_set_loss(
    logits: Tensor,
    labels: Tensor,
    *,
    unknown_weight: float = 1.0,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Tensor:
    """Cross-entropy for known rows, and the mean of ``-log softmax`` for background rows.

    Parameters
    ----------
    logits : tensor of shape (n, C)
    labels : tensor of shape (n,)
        Column numbers, and a negative number for a background row.
    unknown_weight : float
        Multiplies the loss of background rows.
    ignore_index : int
        Rows with this label are skipped, as by PyTorch's ``cross_entropy``.
    reduction : {"mean", "sum", "none"}
        "mean" divides the sum by the number of rows that are not skipped, and is 0 for none.

    Returns
    -------
    tensor
        A scalar, or (n,) with ``reduction="none"``. Under autocast it is float32.

    Examples
    --------
    >>> loss = libmr.losses.entropic_open_set_loss(np.zeros((3, 10)), [3, -1, -100])
    >>> bool(np.isclose(loss, np.log(10)))
    True
    """
    batch = read_batch(logits)
    return _reduce(batch, *_entropic(batch, labels, ignore_index), unknown_weight, reduction)


def objectosphere_loss(
    logits: Tensor,
    features: Tensor,
    labels: Tensor,
    *,
    xi: float = 50.0,
    weight: float = 1e-4,
    unknown_weight: float = 1.0,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Tensor:
    """The entropic loss, plus a pull of known features out to ``xi`` and background ones to 0.

    It adds ``weight * max(xi - |features|, 0) ** 2`` for a known row and
    ``weight * |features| ** 2`` for a background row.

    Parameters
    ----------
    logits, labels, unknown_weight, ignore_index, reduction
        As in ``entropic_open_set_loss``.
    features : tensor of shape (n, d)
    xi : float
        The least length wanted of a known row's features.
    weight : float
        Multiplies the added term.

    Returns
    -------
    tensor
        A scalar, or (n,) with ``reduction="none"``. Under autocast it is float32.

    Examples
    --------
    >>> loss = libmr.losses.objectosphere_loss([[0.0, 0.0]], [[3.0, 4.0]], [-1], weight=1.0)
    >>> float((loss - np.log(2)).round(6))
    25.0
    """
    batch = read_batch(logits)
    xp, features = batch.xp, batch.features(features)
    losses, kinds = _entropic(batch, labels, ignore_index)
    squared = xp.sum(features * features, axis=1)
    shortfall = _setting(xi, "xi") - _lengths(xp, squared)
    shortfall = xp.where((shortfall < 0) | ~kinds.counted, 0.0, shortfall)
    magnitude = xp.where(kinds.background, squared, shortfall**2)
    losses = losses + _setting(weight, "weight") * magnitude
    return _reduce(batch, losses, kinds, unknown_weight, reduction)


def scaled_objectosphere_score(logits: Tensor, features: Tensor) -> Tensor:
    """The softmax times the length of the features, which the paper thresholds at test time.

    Parameters
    ----------
    logits : tensor of shape (n, C)
    features : tensor of shape (n, d)

    Returns
    -------
    tensor of shape (n, C)

    Examples
    --------
    >>> libmr.losses.scaled_objectosphere_score([[0.0, 0.0]], [[3.0, 4.0]]).tolist()
    [[2.5, 2.5]]
    """
    batch = read_batch(logits)
    xp, features = batch.xp, batch.features(features)
    lengths = _lengths(xp, xp.sum(features * features, axis=1, keepdims=True))
    return batch.cast(xp.exp(batch.log_softmax()) * lengths, batch.dtype)
