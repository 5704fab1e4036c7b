"""A fitted detector as a PyTorch module, which runs its array-API definition."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as array_api

from .._detector.base import Detector
from .._detector.rows import Rows
from .._math import extended


def _top_k(rows: torch.Tensor, k: int) -> Any:
    return torch.topk(rows, k, dim=1)


def _take_along_axis(x: torch.Tensor, indices: torch.Tensor, /, *, axis: int = -1) -> torch.Tensor:
    """By ``gather``, because ``take_along_dim`` fixes the batch size under ``torch.export``."""
    shape = torch.broadcast_shapes(x.narrow(axis, 0, 1).shape, indices.shape)
    x = x.expand([-1 if dim == axis % x.ndim else length for dim, length in enumerate(shape)])
    return x.gather(axis, indices.expand(shape) % x.shape[axis])


def _scatter(rows: torch.Tensor, columns: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return rows.scatter(1, columns, values)


NAMESPACE = extended(
    array_api, select_top_k=_top_k, scatter_in_rows=_scatter, take_along_axis=_take_along_axis
)


class DetectorModule(torch.nn.Module):  # type: ignore[misc]
    """What ``to_module`` returns. The detector's arrays are its buffers."""

    def __init__(self, detector: Detector, dtype: torch.dtype) -> None:
        super().__init__()
        self._predictor, state, self.threshold = detector._exported(dtype)
        layout = self._predictor.layout
        self.classes, self.unknown_label = layout.classes.tolist(), layout.unknown_label
        self._dtype = dtype
        arrays = {name: value for name, value in state.items() if isinstance(value, np.ndarray)}
        self._constants = {name: value for name, value in state.items() if name not in arrays}
        self._buffer_names = {
            name: f"state_{name}".replace(".", "_").replace(" ", "_") for name in arrays
        }
        for name, array in arrays.items():
            self.register_buffer(self._buffer_names[name], torch.from_numpy(array))

    def _apply(self, change: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """Follows the network's device but not its dtype: half precision would ruin the scores."""

        def move(tensor: torch.Tensor) -> torch.Tensor:
            changed = change(tensor)
            return changed if changed.dtype == tensor.dtype else tensor.to(changed.device)

        return super()._apply(move, recurse)

    def extra_repr(self) -> str:
        return f"{self._predictor.method!r}, {len(self.classes)} classes"

    def forward(
        self, X: torch.Tensor, features: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        layout, rows = self._predictor.layout, {}
        shapes = layout.row_shape, layout.feature_shape
        for name, given, shape in zip(layout.inputs, (X, features), shapes):
            if isinstance(given, np.ndarray):
                raise TypeError(f"the {name} must be a tensor; for arrays, use the detector")
            if given is None or not (torch.jit.is_tracing() or given.shape[1:] == shape):
                found = "missing" if given is None else f"of shape {tuple(given.shape)}"
                raise ValueError(f"the {name} must be rows of shape {shape}, but are {found}")
            rows[name] = given.to(self._dtype)
        state = {name: getattr(self, buffer) for name, buffer in self._buffer_names.items()}
        device = X.device.type
        autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        with torch.autocast(device, enabled=False) if autocast else nullcontext():
            return self._predictor(NAMESPACE, self._constants | state, Rows(**rows))


def to_module(detector: Detector, *, dtype: torch.dtype = torch.float32) -> DetectorModule:
    """The detector's ``predict`` as an ``nn.Module``, for any device and for ``torch.export``.

    Parameters
    ----------
    detector : a fitted detector that can reject
        Later changes to it do not reach the module.
    dtype : torch.float32 or torch.float64
        What it computes in, whatever its inputs, autocast or ``.half()``.

    Returns
    -------
    torch.nn.Module
        It takes what ``predict`` takes, and returns ``(index, score)``: each row's place in
        ``classes_`` or -1, and its score. A row that is not finite gives -1. The module has the
        attributes ``classes``, ``unknown_label`` and ``threshold``.

    Examples
    --------
    >>> import torch, libmr.torch
    >>> logits, y, features = libmr.toy_activations()
    >>> module = libmr.torch.to_module(libmr.MaxSoftmax(0.9).fit(logits, y))
    >>> module(torch.tensor([[0.0, 9.0, 0.0], [2.0, 2.1, 1.9]]))[0].tolist()
    [1, -1]
    """
    if not isinstance(detector, Detector):
        raise TypeError(f"to_module takes a libmr detector, not a {type(detector).__name__}")
    return DetectorModule(detector, dtype)
