"""Finds the layer that makes a model's logits, and reads what goes in and out of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch

from .._arrays import Array

NAME_IT = "pass the layer that makes the logits, or its name, as head="
# As a share of the largest logit. Loose enough for bfloat16.
ROUNDING = 0.02


class Call(NamedTuple):
    """A layer's input and output, as (n, width), or (n, tokens, width) if it saw each token."""

    layer: torch.nn.Module
    features: torch.Tensor
    logits: torch.Tensor


@contextmanager
def watching(layers: Iterable[torch.nn.Module], see: Callable[[Call], None]) -> Iterator[None]:
    def hook(layer: torch.nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        pair = [*args, *kwargs.values()][0], output
        if all(isinstance(tensor, torch.Tensor) for tensor in pair):
            pooled = [t.flatten(1) if t.shape[2:] == (1, 1) else t for t in pair]
            if pooled[0].ndim == pooled[1].ndim in (2, 3):
                see(Call(layer, *pooled))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(hook, with_kwargs=True))
        yield


def _is_linear(layer: torch.nn.Module) -> bool:
    return isinstance(layer, torch.nn.Linear) or (
        isinstance(layer, torch.nn.Conv2d) and layer.kernel_size == (1, 1) and layer.groups == 1
    )


def _answer(output: Any) -> torch.Tensor | None:
    """The model's own class scores, (n, C), if it is plain which they are."""
    if isinstance(output, Mapping):
        output = output.get("logits")
    elif isinstance(output, list | tuple):
        output = getattr(output, "logits", output[0])
    else:
        output = getattr(output, "logits", output)
    if isinstance(output, torch.Tensor) and output.ndim and output.shape[2:] in ((), (1, 1)):
        return output.reshape(len(output), -1)
    return None


def _pick_tokens(call: Call, answer: torch.Tensor | None) -> Call:
    """Text decoders score every token, and answer with one token's scores. Keeps that token."""
    if call.logits.ndim == 2 or answer is None or call.logits.shape[::2] != answer.shape:
        return call
    found, tokens = (call.logits == answer[:, None]).all(2).max(1)
    rows = torch.arange(len(tokens), device=tokens.device)
    return Call(call.layer, call.features[rows, tokens], answer) if found.all() else call


def _close(a: torch.Tensor, b: torch.Tensor, tolerance: float) -> bool:
    a, b = a.float().nan_to_num(), b.float().nan_to_num()
    return bool((a - b).abs().max() <= tolerance * b.abs().max())


def _explains(logits: torch.Tensor, answer: torch.Tensor) -> bool:
    """Whether the model's answer is these logits, as they are or made probabilities."""
    logits, tolerance = logits.to(answer.dtype), 4 * torch.finfo(answer.dtype).eps
    forms = logits, logits.softmax(1), logits.log_softmax(1), logits.sigmoid()
    return any(_close(form, answer, tolerance) for form in forms)


class Head:
    """Watches every linear layer on the first batch, and from then on the one that it chose."""

    def __init__(self, model: torch.nn.Module, head: str | torch.nn.Module | None) -> None:
        modules = dict(model.named_modules(remove_duplicate=False))
        if head is not None and head not in modules and head not in modules.values():
            names = [name for name, module in modules.items() if _is_linear(module)]
            raise ValueError(
                f"head={head!r} is not a part of the model, whose last linear layers are "
                f"{names[-3:]}"
            )
        part = model if head is None else modules.get(head, head)
        self.layers = [layer for layer in part.modules() if _is_linear(layer)]
        self.named, self.chosen = head is not None, False
        if self.named and not self.layers:
            self.layers = [part]
        # Set where the model goes on from the layer's output, as by a temperature.
        self.use_answer = False
        self.parameters: tuple[Array, Array] | None = None

    def read(self, forward: Callable[[], Any]) -> tuple[torch.Tensor, torch.Tensor]:
        """One batch's logits and features."""
        calls: list[Call] = []

        def see(call: Call) -> None:
            # Activations of every token are large, and only the last such layer can be the head.
            if calls and calls[-1].logits.ndim == 3:
                calls.pop()
            if call.logits.ndim == 2:  # the model may go on to change these in place
                call = Call(call.layer, call.features.clone(), call.logits.clone())
            calls.append(call)

        with watching(self.layers, see):
            answer = _answer(forward())
        calls = [_pick_tokens(call, answer) for call in calls]
        calls = [call for call in calls if call.logits.ndim == 2]
        if not self.chosen:
            self._choose(calls, answer)
            calls = [call for call in calls if call.layer in self.layers]
        if len(calls) != len(self.layers):
            raise ValueError(
                f"the head gave a row of logits for each sample {len(calls)} times in one "
                f"forward pass, not {len(self.layers)}; check the model's output for NaN"
            )
        features = (
            torch.cat([call.features for call in calls], 1) if calls[1:] else calls[0].features
        )
        return answer if self.use_answer else calls[0].logits, features

    def _choose(self, calls: list[Call], answer: torch.Tensor | None) -> None:
        if self.named:
            if not calls:
                raise ValueError("the head did not turn features (n, d) into logits (n, C)")
            heads, logits = calls[-1:], calls[-1].logits
        elif answer is None or not answer.is_floating_point():
            raise ValueError(f"the model's output holds no logits of shape (n, C); {NAME_IT}")
        else:
            alike = [call for call in calls if call.logits.shape == answer.shape]
            exact = [call for call in alike if _explains(call.logits, answer)]
            heads, self.use_answer = exact[-1:] or alike[-2:], not exact
            logits = exact[-1].logits if exact else answer
            # Distilled networks, such as DeiT and LeViT, answer with the mean of two heads.
            if len(heads) != 1 and not (
                heads and _close((heads[0].logits + heads[1].logits) / 2, answer, ROUNDING)
            ):
                raise ValueError(f"no single linear layer makes the model's output; {NAME_IT}")
        self.layers, self.chosen = [call.layer for call in heads], True
        if all(map(_is_linear, self.layers)) and not (self.use_answer and len(heads) == 1):
            self.parameters = _parameters(heads, logits)


def _parameters(heads: list[Call], logits: torch.Tensor) -> tuple[Array, Array] | None:
    """The weight and bias of the heads' mean, if those do make the logits."""
    dtype = torch.promote_types(logits.dtype, torch.float32)
    features = torch.cat([call.features for call in heads], 1).to(dtype)
    weight = torch.cat([call.layer.weight.flatten(1) for call in heads], 1).to(dtype) / len(heads)
    if weight.shape != (logits.shape[1], features.shape[1]):  # quantised and packed
        return None
    biases = [call.layer.bias for call in heads if call.layer.bias is not None]
    bias = sum(biases, weight.new_zeros(len(weight))) / len(heads)
    if not _close(features @ weight.T + bias, logits, ROUNDING):
        return None
    return weight.numpy(force=True), bias.numpy(force=True)
