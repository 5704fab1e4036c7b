"""Runs a network over a loader, and keeps what detectors need."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from .._arrays import Array, as_array
from ._feeding import Feeder
from ._head import Head
from ._recording import recording


@dataclass(frozen=True, eq=False)
class Activations:
    """What ``activations`` returns. It unpacks as ``(logits, labels, features)``.

    Attributes
    ----------
    logits : array of shape (n, C)
    labels : array of shape (n,), or None if the batches had none
    features : array of shape (n, d)
        The input of the last linear layer.
    head : (weight, bias) of shapes (C, d) and (C,), or None
        That layer, so that ``logits = features @ weight.T + bias``. It is None where the model
        makes its logits in another way.

    Examples
    --------
    >>> import torch, libmr.torch
    >>> rows = libmr.torch.activations(torch.nn.Linear(4, 2), [torch.ones(5, 4)], progress=False)
    >>> logits, labels, features = rows
    >>> logits.shape, labels, features.shape
    ((5, 2), None, (5, 4))
    """

    logits: Array
    labels: Array | None
    features: Array
    head: tuple[Array, Array] | None

    def __iter__(self) -> Iterator[Array | None]:
        return iter((self.logits, self.labels, self.features))


def activations(
    model: torch.nn.Module,
    loader: Iterable[Any],
    *,
    head: str | torch.nn.Module | None = None,
    directory: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Activations:
    """A classifier's logits, features and last linear layer, with the labels, as NumPy arrays.

    The model runs on its own device, in evaluation mode and without gradients. Its mode and
    hooks are left as they were, also after an error.

    Parameters
    ----------
    model : torch.nn.Module
        Its output is the logits, or holds them first in a tuple or under the name ``logits``.
        A final softmax, log softmax or sigmoid is left out.
    loader : iterable of batches
        A batch is a tensor, ``(*inputs, labels)``, or a dict of the model's arguments with the
        labels under "labels", "label", "targets", "target" or "y".
    head : str or torch.nn.Module, optional
        The layer whose input is the features and whose output is the logits, or a part of the
        model that ends in it. By default, the linear layer that makes the model's output.
    directory : path, optional
        Streams to ``logits.npy``, ``features.npy`` and ``labels.npy`` there, and returns memory
        maps of them. Files of those names are never replaced.
    progress : bool
        Shows a progress bar.

    Returns
    -------
    Activations
        In float32, or in float64 for such a model.

    Examples
    --------
    >>> import torch, libmr.torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3))
    >>> loader = [(torch.randn(5, 4), torch.arange(5) % 3)] * 2
    >>> rows = libmr.torch.activations(model, loader, progress=False)
    >>> rows.logits.shape, rows.features.shape, rows.head[0].shape
    ((10, 3), (10, 8), (3, 8))
    """
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            f"model must be a torch.nn.Module that takes hooks, not a {type(model).__name__}"
        )
    if isinstance(loader, torch.Tensor | torch.utils.data.TensorDataset):
        raise TypeError("loader must yield batches; use a DataLoader, or a tensor's split(64)")
    reader, feeder = Head(model, head), Feeder(_unwrapped(model))
    folder = None if directory is None else Path(directory)
    with ExitStack() as stack:
        logits, features, labels = (
            stack.enter_context(recording(folder, name))
            for name in ("logits", "features", "labels")
        )
        stack.enter_context(_evaluating(model))
        # Text labels have no fixed width, so all labels are written at the end.
        label_batches = []
        bar = tqdm(loader, "activations", unit="batch", disable=not progress)
        for batch in stack.enter_context(bar):
            inputs, given = feeder.split(batch)
            for rows, tensor in zip((logits, features), reader.read(partial(feeder.run, inputs))):
                wide = tensor.cpu().to(torch.promote_types(tensor.dtype, torch.float32))
                rows.append(wide.numpy())
            if given is not None:
                label_batches.append(_read_labels(given, len(wide)))
        if not logits.rows:
            raise ValueError("loader gave no rows; a generator can be read only once")
        if label_batches:
            labels.append(np.concatenate(label_batches))
            if labels.rows != logits.rows:
                raise ValueError("some batches have labels and some have none; give all or none")
        return Activations(
            logits.finish(),
            labels.finish() if label_batches else None,
            features.finish(),
            reader.parameters,
        )


def _read_labels(given: Any, n: int) -> Array:
    # A copy, since a view would keep a worker's shared memory, and its file, open.
    labels = np.array(as_array(given, "labels"))
    if labels.dtype.kind == "O":
        labels = np.array(labels.tolist())
    if labels.shape[:1] != (n,) or labels.dtype.kind == "O":
        raise ValueError(
            f"a batch of {n} rows has labels of shape {labels.shape} and type {labels.dtype}; "
            "give a number or a string for each row, as the batch's last item"
        )
    return labels


def _unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    """Compiled code skips hooks that are added later, and replicas each call them."""
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    return _unwrapped(model._orig_mod) if "_orig_mod" in model._modules else model


@contextmanager
def _evaluating(model: torch.nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        # Under inference_mode, what a model caches on the way could not be trained on later.
        with torch.no_grad():
            yield
    finally:
        model.train(modes[model])
        for module, training in modes.items():  # a user may have frozen some layers
            module.training = training
