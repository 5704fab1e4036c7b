"""A batch of logits in its own framework, which keeps its device and its gradients."""

from typing import Any, TypeAlias

import numpy as np

from . import _labels
from ._arrays import as_reals, dense, is_instance, is_lazy, result_type
from .errors import InputTypeError

Tensor: TypeAlias = Any


def read_batch(logits: Tensor) -> "Batch":
    if is_instance(logits, "torch", "Tensor"):
        return TorchBatch(logits)
    import array_api_compat as compat

    if compat.is_numpy_array(logits) or is_lazy(logits) or not compat.is_array_api_obj(logits):
        logits = np.asarray(as_reals(logits, "logits"))
        logits = logits if logits.dtype == np.float16 else dense(logits, result_type(logits))
    return Batch(logits, compat.array_namespace(logits))


class Batch:
    """Logits of the array-API namespace ``xp``. ``dtype`` is that of a result."""

    def __init__(self, logits: Tensor, xp: Any) -> None:
        self.xp, self.given = xp, logits
        self.logits = self.rows(logits, "logits")
        if logits.shape[1] == 1:
            raise ValueError(
                "logits has 1 column, whose softmax is always 1; "
                "for a single binary logit z, pass the two columns [0, z]"
            )
        self.dtype = logits.dtype if self.keeps_dtype(logits) else self.logits.dtype

    def keeps_dtype(self, logits: Tensor) -> bool:
        return self.xp.isdtype(logits.dtype, "real floating")

    def is_complex(self, array: Tensor) -> bool:
        return self.xp.isdtype(array.dtype, "complex floating")

    def cast(self, array: Tensor, dtype: Any) -> Tensor:
        return array if array.dtype == dtype else self.xp.astype(array, dtype)

    def is_native(self, array: Tensor) -> bool:
        """Whether it is a tensor of the logits' framework, which must not pass through NumPy."""
        import array_api_compat as compat

        return (
            compat.is_array_api_obj(array)
            and not compat.is_numpy_array(array)
            and compat.array_namespace(array) is self.xp
        )

    def adopt(self, array: Tensor) -> Tensor:
        """The array in the logits' framework, and on their device."""
        import array_api_compat as compat

        if self.is_native(array):
            return array
        array = np.asarray(array)
        native = array.astype(array.dtype.newbyteorder("="), order="C")
        return self.xp.asarray(native, device=compat.device(self.given))

    def rows(self, array: Tensor, name: str) -> Tensor:
        """(n, width), in at least float32: half precision overflows in squares and sums."""
        if array.ndim != 2 or not array.shape[1] or array.shape[0] != self.given.shape[0]:
            wanted = "(n, C)" if name == "logits" else f"({self.given.shape[0]}, d)"
            raise ValueError(f"{name} must have shape {wanted}, not {tuple(array.shape)}")
        if array.dtype in (self.xp.float32, self.xp.float64):
            return array
        if self.is_complex(array):
            raise InputTypeError(f"{name} holds complex values; pass real numbers")
        return self.cast(array, self.xp.float32)

    def features(self, features: Tensor) -> Tensor:
        if not self.is_native(features):
            features = as_reals(features, "features")
        return self.rows(self.adopt(features), "features")

    def unread_labels(self, labels: Tensor) -> Tensor | None:
        """Labels whose values must not be read, as integers. Any others give None."""
        # Under jax.jit the values are not known yet. There a bad label gives NaN.
        return labels.astype(int) if is_instance(labels, "jax.core", "Tracer") else None

    def labels(self, given: Tensor, ignore_index: int) -> Tensor:
        n, classes = self.logits.shape
        labels = self.unread_labels(given)
        if labels is None:
            labels = _labels.as_classes(given, "labels", n)
            if _labels.is_text(labels):
                raise InputTypeError(
                    "labels holds text; pass column numbers, and -1 for background"
                )
            if n and labels.max() >= classes:
                self.check_range(labels, ignore_index)
            labels = labels.astype(np.int64)
        elif tuple(labels.shape) == (n, 1):
            labels = labels[:, 0]
        if tuple(labels.shape) != (n,):
            raise ValueError(
                f"labels must have shape ({n},), not {tuple(labels.shape)}; "
                "if it is one-hot, pass labels.argmax(1)"
            )
        return self.adopt(labels)

    def check_range(self, labels: Tensor, ignore_index: int) -> None:
        classes = self.logits.shape[1]
        if len(beyond := labels[(labels >= classes) & (labels != ignore_index)]):
            raise ValueError(
                f"labels holds {int(beyond.max())}, but logits has only {classes} columns; "
                "label background rows -1"
            ) from None

    def log_softmax(self) -> Tensor:
        xp = self.xp
        shifted = self.logits - xp.max(self.logits, axis=1, keepdims=True)
        return shifted - xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))

    def cross_entropy(self, log_p: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
        """Each row's negated ``log_p`` in its label's column, and 0 for an ignored row."""
        xp, ignored = self.xp, labels == ignore_index
        own = xp.take_along_axis(log_p, xp.where(ignored, 0, labels)[:, None], axis=1)[:, 0]
        return xp.where(ignored, 0.0, -own)

    def mean(self, losses: Tensor, counted: Tensor) -> Tensor:
        """The sum over the number of rows that count, or 0 if none does."""
        count = self.cast(self.xp.count_nonzero(counted), losses.dtype)
        return self.xp.sum(losses) / (count + (count == 0))


class TorchBatch(Batch):
    """Only PyTorch's own operations, which are fused and which ``torch.compile`` can follow."""

    def __init__(self, logits: Tensor) -> None:
        import torch

        super().__init__(logits, torch)

    def keeps_dtype(self, logits: Tensor) -> bool:
        # Under autocast cross_entropy answers in float32, since a sum overflows half precision.
        torch, device = self.xp, logits.device.type
        # PyTorch 2.4 cannot compile the question whether a device has autocast.
        has_autocast = torch.compiler.is_compiling() or torch.amp.is_autocast_available(device)
        return logits is self.logits or (
            logits.is_floating_point() and not (has_autocast and torch.is_autocast_enabled(device))
        )

    def is_complex(self, array: Tensor) -> bool:
        return array.is_complex()

    def cast(self, array: Tensor, dtype: Any) -> Tensor:
        return array if array.dtype == dtype else array.to(dtype)

    def is_native(self, array: Tensor) -> bool:
        return isinstance(array, self.xp.Tensor)

    def adopt(self, array: Tensor) -> Tensor:
        return array.to(self.given.device) if self.is_native(array) else super().adopt(array)

    def unread_labels(self, labels: Tensor) -> Tensor | None:
        # Reading a value would make a GPU wait, and fails under torch.compile and vmap.
        if self.is_native(labels) and not (labels.is_floating_point() or labels.is_complex()):
            return self.cast(labels, self.xp.int64)
        return None

    def log_softmax(self) -> Tensor:
        return self.logits.log_softmax(1)

    def cross_entropy(self, log_p: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
        nll_loss = self.xp.nn.functional.nll_loss
        try:
            return nll_loss(log_p, labels, ignore_index=ignore_index, reduction="none")
        except IndexError:
            self.check_range(labels, ignore_index)
            raise

    def mean(self, losses: Tensor, counted: Tensor) -> Tensor:
        return losses.sum() / counted.count_nonzero().clamp(min=1)
