"""Times the bootstrap, the metrics beside scikit-learn, and activations beside bare passes."""

import argparse
import tempfile
from functools import partial

import harness
import numpy as np
import torch
from harness import duration, print_header, print_row, race, times
from sklearn.metrics import average_precision_score, f1_score, roc_curve

import libmr
from libmr import metrics
from libmr.torch import activations

RNG = np.random.default_rng(0)


def made_up_rows(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Labels of which half are unknown, predictions that are mostly right, and scores."""
    labels = np.where(RNG.random(n) < 0.5, -1, RNG.integers(0, 10, n))
    return labels, np.where(RNG.random(n) < 0.9, labels.clip(0), 0), RNG.normal(labels >= 0)


def bootstrap(n: int, count: int) -> None:
    labels, predicted, scores = made_up_rows(n)
    methods = {i: (predicted, RNG.normal(scores)) for i in range(count)}
    print_header(f"`compare`, {count} methods on {n:,} rows", "plain", "with 1,000 draws")
    for name, sources in (("one kind of unknown", None), ("four kinds", np.arange(n) % 4)):
        call = partial(libmr.compare, methods, None, labels, sources=sources)
        print_row(name, *map(duration, race(call, partial(call, intervals=True))))


def beside_scikit_learn(n: int) -> None:
    labels, predicted, scores = made_up_rows(n)

    def fpr_from_the_curve() -> float:
        fpr, tpr, _ = roc_curve(labels >= 0, scores, drop_intermediate=False)
        return fpr[tpr.searchsorted(0.95)]

    print_header(f"{n:,} rows", "libmr", "scikit-learn", "speed-up")
    for metric, given, peer in (
        (metrics.fpr_at_tpr, scores, fpr_from_the_curve),
        (metrics.aupr, scores, lambda: average_precision_score(labels >= 0, scores)),
        (metrics.macro_f1, predicted, lambda: f1_score(labels, predicted, average="macro")),
    ):
        np.testing.assert_allclose(metric(labels, given), peer())
        ours, theirs = race(partial(metric, labels, given), peer)
        print_row(f"`{metric.__name__}`", duration(ours), duration(theirs), times(theirs / ours))


def networks() -> dict[str, tuple[torch.nn.Module, tuple[int, ...]]]:
    """Each with the shape of a batch. The lighter the network, the more the recording shows."""
    nn, layers = torch.nn, []
    for before, after in ((3, 32), (32, 64), (64, 128), (128, 256)):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    block = nn.TransformerEncoderLayer(192, 4, 768, batch_first=True)
    encoder = [nn.TransformerEncoder(block, 4), nn.AdaptiveAvgPool2d((1, None))]
    mlp = [nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU()]
    return {
        name: (nn.Sequential(*body, nn.Flatten(), nn.Linear(width, 10)).eval(), shape)
        for name, body, width, shape in (
            ("CNN of 4 layers", layers, 1024, (64, 3, 32, 32)),
            ("transformer of 4 layers", encoder, 192, (32, 64, 192)),
            ("MLP of 3 layers", mlp, 256, (256, 784)),
        )
    }


@torch.no_grad()
def bare_passes(model: torch.nn.Module, loader: list[tuple[torch.Tensor, ...]]) -> None:
    for inputs, _ in loader:
        model(inputs)


def to_disk(model: torch.nn.Module, loader: list[tuple[torch.Tensor, ...]]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        activations(model, loader, directory=folder, progress=False)


def beside_bare_passes(batches: int, seconds: float) -> None:
    print_header(f"`activations`, {batches} batches", "bare passes", "in memory", "to disk")
    for name, (model, shape) in networks().items():
        loader = [(torch.randn(shape), torch.arange(shape[0]) % 10)] * batches
        ways = bare_passes, partial(activations, progress=False), to_disk
        bare, *ours = race(*(partial(way, model, loader) for way in ways), seconds=seconds)
        print_row(
            f"{name}, {shape[0]} rows", duration(bare), *(f"{t / bare - 1:+.1%}" for t in ours)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a quick run, to test the script")
    tiny = parser.parse_args().tiny
    libmr.set_num_threads(1)
    torch.set_num_threads(1)
    harness.print_machine()
    bootstrap(*((100, 2) if tiny else (10_000, 17)))
    beside_scikit_learn(100 if tiny else 1_000_000)
    beside_bare_passes(*((1, 0.01) if tiny else (30, 5)))


if __name__ == "__main__":
    main()
