"""Feeds a loader's batches to a model: which parts are inputs, and which are labels."""

import inspect
from collections.abc import Mapping
from itertools import chain
from typing import Any

import torch

LABEL_KEYS = ("labels", "label", "targets", "target", "y")


class Feeder:
    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model
        first = next(chain(model.parameters(), model.buffers()), None)
        self.device = None if first is None else first.device
        self.signature = inspect.signature(model.forward)
        self.takes_any_name = any(
            parameter.kind is parameter.VAR_KEYWORD
            for parameter in self.signature.parameters.values()
        )

    def split(self, batch: Any) -> tuple[list[Any], Any]:
        """The batch's inputs, and its labels or None."""
        if isinstance(batch, Mapping):
            key = next((key for key in LABEL_KEYS if key in batch), None)
            return [{k: v for k, v in batch.items() if k != key}], batch.get(key)
        if not isinstance(batch, list | tuple):
            return [batch], None
        if len(batch) == 1:
            return [batch[0]], None
        *inputs, labels = batch
        if len(inputs) > 1:
            try:
                self.signature.bind(*inputs)
            except TypeError:
                raise ValueError(
                    f"a batch has {len(batch)} items, of which the last is taken for the labels, "
                    f"but the model does not take {len(inputs)} inputs; yield (inputs, labels)"
                ) from None
        return inputs, labels

    def run(self, inputs: list[Any]) -> Any:
        inputs = self._on_device(inputs)
        if len(inputs) > 1 or not isinstance(inputs[0], Mapping):
            return self.model(*inputs)
        # A data set's other columns, such as texts and row numbers, often come along.
        named = {k: v for k, v in inputs[0].items() if k in self.signature.parameters}
        tensors = {k: v for k, v in inputs[0].items() if isinstance(v, torch.Tensor)}
        if not named and len(tensors) == 1:
            return self.model(*tensors.values())
        if self.takes_any_name:
            return self.model(**(tensors | named))
        if not named:
            raise ValueError(
                f"a batch has the keys {list(inputs[0])}, but the model takes "
                f"{list(self.signature.parameters)}; use those names, or yield (inputs, labels)"
            )
        return self.model(**named)

    def _on_device(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(self.device)
        if isinstance(value, Mapping):
            return {key: self._on_device(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self._on_device, value))
        return value
