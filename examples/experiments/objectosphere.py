"""Figure 1 of "Reducing Network Agnostophobia" (Dhamija, Günther and Boult, NeurIPS 2018).

MNIST is known, Latin and Greek letters are background, and Devanagari is never seen.
"""

from pathlib import Path

import numpy as np
import torch
from common import read_arguments, write_table
from images import read_idx, read_omniglot
from matplotlib import pyplot
from scipy.special import softmax
from torch import nn
from training import Classifier, convolutions, cross_entropy, train

import libmr
from libmr.losses import entropic_open_set_loss, objectosphere_loss, scaled_objectosphere_score

LOSSES = {
    "softmax": cross_entropy,
    "background class": lambda logits, _, y: cross_entropy(logits, _, y.where(y >= 0, 10)),
    "entropic": lambda logits, _, y: entropic_open_set_loss(logits, y),
    "Objectosphere": objectosphere_loss,
}


def distort(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Jitters every image, so that blur is no sign of a letter. Letters also turn and flip,
    which makes a varied background out of only a thousand drawings."""
    n, letter = len(images), labels < 0
    turns = torch.randint(4, (n,)) * letter * torch.pi / 2
    cos, sin = torch.cos(turns), torch.sin(turns)
    flip = torch.where(letter & (torch.rand(n) < 0.5), -1, 1)
    affine = torch.stack([cos * flip, -sin, 0 * cos, sin * flip, cos, 0 * cos], 1).view(n, 2, 3)
    grid = nn.functional.affine_grid(affine + 0.06 * torch.randn(n, 2, 3), images.shape, False)
    return nn.functional.grid_sample(images, grid, align_corners=False)


def lenet_plus_plus(classes: int) -> Classifier:
    """Three stages of two convolutions, two features, and logits without a bias."""
    body = nn.Sequential(convolutions(16, 32, 64, depth=2), nn.Linear(64 * 3 * 3, 2))
    return Classifier(body, 2, classes, bias=False)


def best_of(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return scores[:, :10].argmax(axis=1), scores[:, :10].max(axis=1)


def draw(outputs: dict, labels: np.ndarray, report: libmr.Report, folder: Path) -> None:
    figure, axes = pyplot.subplots(
        2, 4, figsize=(13, 6), height_ratios=(3, 2), layout="constrained"
    )
    for (name, (logits, features)), (top, bottom) in zip(outputs.items(), axes.T):
        libmr.plot.features_2d(features, labels, top).set_title(name)
        libmr.plot.score_histogram(labels, best_of(softmax(logits, axis=1))[1], bottom, bins=30)
        bottom.set(xlabel="largest probability of a digit", yscale="log", ylim=(1e-4, 10))
        top.get_legend().remove()
        bottom.legend(loc="upper center", ncols=2, fontsize="small")
    figure.legend(
        *top.get_legend_handles_labels(), loc="outside upper center", ncols=11, markerscale=5
    )
    figure.savefig(folder / "objectosphere_features.png", dpi=85)

    figure, (whole, close) = pyplot.subplots(1, 2, figsize=(11, 4), layout="constrained")
    report.plot(whole)
    report.plot(close).get_legend().remove()
    close.set(ylim=(0.96, 1), title="the top 4%")
    figure.savefig(folder / "objectosphere_oscr.png", dpi=90)


def main() -> None:
    args = read_arguments(__doc__, "mnist", "omniglot", seeds=3, epochs=12)
    limit = 256 if args.tiny else None
    digits, digit_labels = read_idx(args.mnist, "train", limit)
    letters = read_omniglot(args.omniglot, ["Latin", "Greek"], limit)[0]
    letters = letters[torch.arange(len(digits) // 3) % len(letters)]
    mixed = torch.cat([digits, letters]), torch.cat([digit_labels, torch.full([len(letters)], -1)])
    known, known_labels = read_idx(args.mnist, "t10k", limit)
    test = torch.cat([known, read_omniglot(args.omniglot, ["Sanskrit"], limit)[0]])
    labels = np.pad(known_labels, (0, len(test) - len(known)), constant_values=-1)

    runs = []
    for seed in range(args.seeds):
        networks = {}
        for name, loss in LOSSES.items():
            torch.manual_seed(seed)
            data = (digits, digit_labels) if name == "softmax" else mixed
            network = lenet_plus_plus(11 if name == "background class" else 10)
            networks[name] = train(
                network, *data, args.epochs, f"{name}, seed {seed}", loss, distort, 1e-2
            )
        outputs = {name: network.activations(test) for name, network in networks.items()}
        logits = outputs["softmax"][0]
        train_logits = networks["softmax"].activations(digits)[0]
        methods = {
            "softmax": libmr.MaxSoftmax().fit(train_logits, digit_labels),
            "OpenMax": libmr.OpenMax(offset=0, threshold=0.0).fit(train_logits, digit_labels),
        }
        for name in list(LOSSES)[1:]:
            methods[name] = best_of(softmax(outputs[name][0].astype(float), axis=1))
        methods["Scaled Objectosphere"] = best_of(
            scaled_objectosphere_score(*outputs["Objectosphere"])
        )
        report = libmr.compare(methods, logits, labels, fprs=(0.002, 0.01, 0.1))
        runs.append(report.results)
        if seed == 0:
            draw(outputs, labels, report, args.out)
    write_table(runs, args.out / "objectosphere.md")


if __name__ == "__main__":
    main()
