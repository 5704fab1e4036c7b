"""Open-set training losses (Dhamija, Günther and Boult, NeurIPS 2018).

They take NumPy, PyTorch or JAX arrays, keep the device and dtype, and are differentiable
where the framework is. A negative label marks a background row.
"""

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from . import _labels
from ._arrays import as_choice, as_number, as_reals, dense, is_lazy, result_type
from .errors import InputTypeError

__all__ = ["entropic_open_set_loss", "objectosphere_loss", "scaled_objectosphere_score"]

Tensor: TypeAlias = Any
Reduction: TypeAlias = Literal["mean", "sum", "none"]


class _Batch:
    """Logits, and the framework that they belong to."""

    def __init__(self, logits: Tensor) -> None:
        import array_api_compat as compat

        self.compat = compat
        if compat.is_numpy_array(logits) or is_lazy(logits) or not compat.is_array_api_obj(logits):
            logits = np.asarray(as_reals(logits, "logits"))
            logits = logits if logits.dtype == np.float16 else dense(logits, result_type(logits))
        self.xp = compat.array_namespace(logits)
        self.like = logits
        self.logits = self.rows(logits, "logits")
        self.dtype = logits.dtype if self.is_a(logits, "real floating") else self.logits.dtype

    def is_a(self, array: Tensor, kind: str) -> bool:
        return self.xp.isdtype(array.dtype, kind)

    def adopt(self, array: Tensor) -> Tensor:
        """The array in the logits' framework, and on their device."""
        if self.compat.is_torch_array(array) and self.compat.is_torch_array(self.like):
            return array.to(self.like.device)
        if self.compat.is_jax_array(array) and self.compat.is_jax_array(self.like):
            return array
        array = np.asarray(array)
        native = array.astype(array.dtype.newbyteorder("="), order="C")
        return self.xp.asarray(native, device=self.compat.device(self.like))

    def rows(self, array: Tensor, name: str) -> Tensor:
        """(n, width), in at least float32: half precision overflows in squares and sums."""
        if array.ndim != 2 or not array.shape[1] or array.shape[0] != self.like.shape[0]:
            wanted = "(n, C)" if name == "logits" else f"({self.like.shape[0]}, d)"
            raise ValueError(f"{name} must have shape {wanted}, not {tuple(array.shape)}")
        if array.dtype in (self.xp.float32, self.xp.float64):
            return array
        if self.is_a(array, "complex floating"):
            raise InputTypeError(f"{name} holds complex values; pass real numbers")
        return self.xp.astype(array, self.xp.float32)

    def features(self, features: Tensor) -> Tensor:
        if not self.is_native(features):
            features = as_reals(features, "features")
        return self.rows(self.adopt(features), "features")

    def is_native(self, array: Tensor) -> bool:
        """Whether it is a tensor of the logits' framework, which must not pass through NumPy."""
        compat = self.compat
        return (
            compat.is_array_api_obj(array)
            and not compat.is_numpy_array(array)
            and compat.array_namespace(array) is self.xp
        )

    def labels(self, labels: Tensor) -> Tensor:
        n, classes = self.logits.shape
        traced = self.compat.is_jax_array(labels) and "Tracer" in type(labels).__name__
        if traced:
            labels = labels.astype(int)
        elif not (
            self.compat.is_torch_array(labels)
            and self.is_native(labels)
            and labels.dtype == self.xp.int64
        ):
            labels = _labels.as_classes(labels, "labels", n)
            if _labels.is_text(labels):
                raise InputTypeError(
                    "labels holds text; pass column numbers, and -1 for background"
                )
            labels = (
                labels.clip(None, 2**31 - 1).astype(np.int64)
                if labels.itemsize == 8
                else labels.astype(np.int64)
            )
        if tuple(labels.shape) == (n, 1):
            labels = labels[:, 0]
        if tuple(labels.shape) != (n,):
            raise ValueError(
                f"labels must have shape ({n},), not {tuple(labels.shape)}; "
                "if it is one-hot, pass labels.argmax(1)"
            )
        # Under jax.jit the values are not known yet. There a bad label gives NaN.
        if n and not traced and (highest := int(labels.max())) >= classes:
            raise ValueError(
                f"labels holds {highest}, but logits has only {classes} columns; "
                "label background rows -1"
            )
        return self.adopt(labels)

    def log_softmax(self) -> Tensor:
        # The array API has none, and PyTorch's fused one is several times faster than ours.
        if hasattr(self.logits, "log_softmax"):
            return self.logits.log_softmax(1)
        xp = self.xp
        shifted = self.logits - xp.max(self.logits, axis=1, keepdims=True)
        return shifted - xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))

    def entropic(self, labels: Tensor, background: Tensor) -> Tensor:
        xp, log_p = self.xp, self.log_softmax()
        own = xp.take_along_axis(log_p, xp.where(background, 0, labels)[:, None], axis=1)[:, 0]
        return -xp.where(background, xp.sum(log_p, axis=1) / log_p.shape[1], own)

    def norms(self, squared: Tensor) -> Tensor:
        """The square root, with a gradient of 0 at 0 in place of NaN."""
        zero = squared == 0
        return self.xp.where(zero, squared, self.xp.sqrt(squared + zero))

    def finish(
        self, losses: Tensor, background: Tensor, unknown_weight: float, reduction: str
    ) -> Tensor:
        xp, weight = self.xp, _setting(unknown_weight, "unknown_weight")
        if not isinstance(weight, float) or weight != 1:
            losses = xp.where(background, weight * losses, losses)
        if as_choice(reduction, "reduction", ("mean", "sum", "none")) != "none":
            losses = xp.sum(losses) / (max(losses.shape[0], 1) if reduction == "mean" else 1)
        return losses if losses.dtype == self.dtype else xp.astype(losses, self.dtype)


def _setting(value: Any, name: str) -> Any:
    """A number of at least 0. A scalar tensor stays one, since it may be traced or learned."""
    if getattr(value, "ndim", None) == 0 and not isinstance(value, np.ndarray | np.generic):
        return value
    return as_number(value, name, 0, math.inf, "[)")


def entropic_open_set_loss(
    logits: Tensor, labels: Tensor, *, unknown_weight: float = 1.0, reduction: Reduction = "mean"
) -> Tensor:
    """Cross-entropy for known rows, and the mean of ``-log softmax`` for background rows.

    ``logits`` is (n, C) and ``labels`` (n,). Background rows count ``unknown_weight`` times.
    The result is a scalar, or (n,) with ``reduction="none"``. "mean" divides the sum by n.

    >>> loss = libmr.losses.entropic_open_set_loss(np.zeros((2, 10)), [3, -1])
    >>> bool(np.isclose(loss, np.log(10)))
    True
    """
    batch = _Batch(logits)
    labels = batch.labels(labels)
    background = labels < 0
    return batch.finish(batch.entropic(labels, background), background, unknown_weight, reduction)


def objectosphere_loss(
    logits: Tensor,
    features: Tensor,
    labels: Tensor,
    *,
    xi: float = 50.0,
    weight: float = 1e-4,
    unknown_weight: float = 1.0,
    reduction: Reduction = "mean",
) -> Tensor:
    """The entropic loss, plus a pull of known features out to ``xi`` and background ones to 0.

    It adds ``weight * max(xi - |features|, 0) ** 2`` for a known row and
    ``weight * |features| ** 2`` for a background row. ``features`` is (n, d); the rest is as in
    ``entropic_open_set_loss``.

    >>> loss = libmr.losses.objectosphere_loss([[0.0, 0.0]], [[3.0, 4.0]], [-1], weight=1.0)
    >>> float((loss - np.log(2)).round(6))
    25.0
    """
    batch = _Batch(logits)
    xp, features, labels = batch.xp, batch.features(features), batch.labels(labels)
    background = labels < 0
    squared = xp.sum(features * features, axis=1)
    shortfall = _setting(xi, "xi") - batch.norms(squared)
    magnitude = xp.where(background, squared, xp.where(shortfall < 0, 0.0, shortfall) ** 2)
    losses = batch.entropic(labels, background) + _setting(weight, "weight") * magnitude
    return batch.finish(losses, background, unknown_weight, reduction)


def scaled_objectosphere_score(logits: Tensor, features: Tensor) -> Tensor:
    """(n, C): the softmax of ``logits`` (n, C) times the length of ``features`` (n, d).

    >>> libmr.losses.scaled_objectosphere_score([[0.0, 0.0]], [[3.0, 4.0]]).tolist()
    [[2.5, 2.5]]
    """
    batch = _Batch(logits)
    xp, features = batch.xp, batch.features(features)
    lengths = batch.norms(xp.sum(features * features, axis=1, keepdims=True))
    return xp.astype(xp.exp(batch.log_softmax()) * lengths, batch.dtype, copy=False)
