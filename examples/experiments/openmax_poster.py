"""The comparison of "Towards Open Set Deep Networks" (Bendale and Boult, CVPR 2016), in small.

MNIST is known. The unknowns are Omniglot characters and fooling images, 3 of each for 10 digits.
"""

from pathlib import Path

import numpy as np
import torch
from common import read_arguments, write_table
from images import read_idx, read_omniglot
from matplotlib import pyplot
from one_vs_set import OneVsSet
from torch import nn
from tqdm.auto import tqdm
from training import Classifier, convolutions, train

import libmr
from libmr.metrics import f_measure

ALPHABETS = ["Balinese", "Early_Aramaic", "Japanese_(katakana)", "Korean", "Sanskrit", "Tagalog"]
THRESHOLDS = 1 / (1 + np.geomspace(1e2, 1e-7, 181))
RATES = [0.001, 0.002, 0.005, 0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3]

Outputs = tuple[np.ndarray, np.ndarray]  # logits and features


def push_towards(
    network: Classifier, images: torch.Tensor, goals: torch.Tensor, steps: int
) -> torch.Tensor:
    """Gradient ascent on each goal class's probability, until it reaches 99%."""
    images = images.clone()
    for batch in tqdm(torch.arange(len(images)).split(250), desc="gradient ascent"):
        for _ in range(steps):
            pixels = images[batch].requires_grad_()
            log_p = network(pixels)[0].log_softmax(1).gather(1, goals[batch, None])[:, 0]
            (gradient,) = torch.autograd.grad(log_p.sum(), pixels)
            step = gradient / gradient.abs().amax((1, 2, 3), keepdim=True).clamp(1e-20)
            short = log_p < np.log(0.99)
            batch = batch[short]
            images[batch] = (pixels.detach() + 0.05 * step).clamp(0, 1)[short]
            if not len(batch):
                break
    reached = network.activations(images)[0].argmax(axis=1) == goals.numpy()
    tqdm.write(f"{reached.mean():.1%} of the images are taken for their goal")
    return images


def make_images(
    network: Classifier, digits: torch.Tensor, y: torch.Tensor, characters: torch.Tensor, steps: int
) -> dict[str, torch.Tensor]:
    count = len(digits) * 3 // 10
    noise, wrong = torch.rand(count, 1, 28, 28), (y[:count] + torch.randint(1, 10, [count])) % 10
    return {
        "known": digits,
        "unseen": characters[torch.randperm(len(characters))[:count]],
        "fooling": push_towards(network, noise, torch.arange(count) % 10, steps),
        "adversarial": push_towards(network, digits[:count], wrong, steps),
    }


def decide(train: Outputs, y: np.ndarray, held_out: Outputs, test: Outputs) -> tuple[dict, dict]:
    """Each method's predictions for each of THRESHOLDS, and for each of RATES."""
    by_threshold, by_rate = {}, {}
    for name, detector, inputs in (
        ("softmax", libmr.MaxSoftmax(0.0), slice(1)),
        ("OpenMax", libmr.OpenMax(offset=0, threshold=0.0), slice(1)),
        ("EVM", libmr.EVM(), slice(1, 2)),
        ("MetaRecognizer", libmr.MetaRecognizer(), slice(2)),
    ):
        X, *features = train[inputs]
        detector.fit(X, y, *features)
        if name in ("softmax", "OpenMax"):
            by_threshold[name] = [
                detector.set_params(threshold=t).predict(test[0]) for t in THRESHOLDS
            ]
        best = detector.predict(*test[inputs], reject=False)
        scores = detector.score_samples(*test[inputs])
        cutoffs = [detector.calibrate(*held_out[inputs], reject=r).threshold_ for r in RATES]
        by_rate[name] = [np.where(scores < cutoff, -1, best) for cutoff in cutoffs]
    slabs = OneVsSet().fit(train[0], y).predict(test[0])  # it has no threshold to move
    by_threshold["1-vs-Set"], by_rate["1-vs-Set"] = [slabs] * len(THRESHOLDS), [slabs] * len(RATES)
    return by_threshold, by_rate


def draw(by_threshold: dict, by_rate: dict, images: dict, folder: Path) -> None:
    figure, (left, middle, gallery) = pyplot.subplots(
        1, 3, figsize=(12, 4), width_ratios=(4, 4, 3), layout="constrained"
    )
    for ax, x, curves in ((left, THRESHOLDS, by_threshold), (middle, RATES, by_rate)):
        for name, curve in curves.items():
            ax.plot(x, curve, label=name, color=f"C{list(by_rate).index(name)}")
        ax.set(ylabel="F-measure", ylim=(0.7, 1))
        ax.grid(alpha=0.3)
    ticks = [0.01, 0.5, 0.99, 0.9999, 0.999999]
    left.set(xscale="logit", xlabel="threshold on the best class's probability")
    left.set_xticks(ticks, map(str, ticks))
    left.minorticks_off()
    middle.set(xscale="log", xlabel="share of held-out digits that the threshold rejects")
    figure.legend(handles=list(middle.lines), loc="outside upper center", ncols=5)
    gallery.imshow(np.block([list(kind[:5, 0].numpy()) for kind in images.values()]), cmap="gray")
    gallery.set(xticks=[], yticks=14 + 28 * np.arange(len(images)), yticklabels=images)
    figure.savefig(folder / "openmax_poster.png", dpi=90)


def f_curves(decisions: dict, labels: np.ndarray) -> dict[str, list[float]]:
    """Only the rows that have labels count."""
    return {
        name: [f_measure(labels, predicted[: len(labels)]) for predicted in each]
        for name, each in decisions.items()
    }


def main() -> None:
    args = read_arguments(__doc__, "mnist", "omniglot", seeds=5, epochs=8, steps=200)
    limit = 600 if args.tiny else None
    digits, y = read_idx(args.mnist, "train", limit)
    known, known_labels = read_idx(args.mnist, "t10k", limit)
    characters = read_omniglot(args.omniglot, ALPHABETS, limit)[0]
    cut, usual = len(digits) * 11 // 12, RATES.index(0.05)

    f_runs, rejection_runs = [], []
    for seed in range(args.seeds):
        torch.manual_seed(seed)
        body = nn.Sequential(convolutions(16, 32), nn.Linear(32 * 7 * 7, 64), nn.ReLU())
        network = Classifier(body, 64, 10)
        train(network, digits[:cut], y[:cut], args.epochs, f"seed {seed}")
        images = make_images(network, known, known_labels, characters, args.steps)
        test = network.activations(torch.cat(list(images.values())))
        by_threshold, by_rate = decide(
            network.activations(digits[:cut]),
            y[:cut].numpy(),
            network.activations(digits[cut:]),
            test,
        )

        # Adversarial images come last and get no label: they are not part of the F-measure.
        labels = np.append(known_labels, [-1] * (len(images["unseen"]) + len(images["fooling"])))
        curves = f_curves(by_threshold, labels), f_curves(by_rate, labels)
        f_runs.append({})
        for name, curve in curves[1].items():
            best = max(curve + curves[0].get(name, []))
            f_runs[-1][name] = {"best F-measure": best, "calibrated to 5%": curve[usual]}

        kinds = np.repeat(list(images), [len(batch) for batch in images.values()])
        rows = {kind: np.flatnonzero(kinds == kind) for kind in images}
        correct = test[0][rows.pop("known")].argmax(axis=1) == known_labels.numpy()
        rows = {
            "correct": np.flatnonzero(correct),
            "network's errors": np.flatnonzero(~correct),
        } | rows
        rejection_runs.append({})
        for name, each in by_rate.items():
            rejection_runs[-1][name] = {
                kind: np.mean(each[usual][rows[kind]] == -1) for kind in rows
            }
        if seed == 0:
            draw(*curves, images, args.out)
    write_table(f_runs, args.out / "openmax_f_measure.md")
    write_table(rejection_runs, args.out / "openmax_rejections.md")


if __name__ == "__main__":
    main()
