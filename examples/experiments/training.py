"""A network that shows its features, and the loop that trains it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from tqdm.auto import trange

Loss = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


class Classifier(nn.Module):
    def __init__(self, body: nn.Module, width: int, classes: int, bias: bool = True) -> None:
        super().__init__()
        self.body, self.head = body, nn.Linear(width, classes, bias=bias)
        self.to(memory_format=torch.channels_last)

    def forward(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.body(inputs)
        return self.head(features), features

    @torch.no_grad()
    def activations(self, inputs: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Logits and features."""
        logits, features = zip(*map(self, inputs.split(500)))
        return torch.cat(logits).numpy(), torch.cat(features).numpy()


def convolutions(*channels: int, depth: int = 1) -> nn.Sequential:
    """A stage of ``depth`` convolutions for each count of channels. Each halves the image."""
    layers: list[nn.Module] = []
    for inputs, outputs in zip((1, *channels), channels):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2)]
        layers += [nn.BatchNorm2d(outputs), nn.ReLU()]
        for _ in range(depth - 1):
            layers += [
                nn.Conv2d(outputs, outputs, 3, padding=1),
                nn.BatchNorm2d(outputs),
                nn.ReLU(),
            ]
    return nn.Sequential(*layers, nn.Flatten())


def cross_entropy(logits: torch.Tensor, _: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(logits, labels)


def train(
    network: Classifier,
    inputs: torch.Tensor,
    labels: torch.Tensor,
    epochs: int,
    name: str,
    loss: Loss = cross_entropy,
    augment: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = lambda inputs, _: inputs,
    rate: float = 3e-3,
) -> Classifier:
    """Adam with a one-cycle schedule, on batches of about 128."""
    batches = max(len(inputs) // 128, 1)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, epochs * batches + 1)
    network.train()
    with trange(epochs * batches, desc=name, unit="batch", mininterval=1) as bar:
        for _ in range(epochs):
            for batch in torch.randperm(len(inputs)).tensor_split(batches):
                optimizer.zero_grad()
                loss(*network(augment(inputs[batch], labels[batch])), labels[batch]).backward()
                optimizer.step()
                schedule.step()
                bar.update()
    return network.eval()
