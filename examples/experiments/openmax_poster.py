"""The comparison of "Towards Open Set Deep Networks" (Bendale and Boult, CVPR 2016), in small.

MNIST is known. The unknowns are Omniglot characters and fooling images, in the paper's
proportions of 10 : 3 : 3.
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
    return images


def fit_detectors(logits: np.ndarray, features: np.ndarray, y: np.ndarray) -> dict:
    """Each detector, with a function from (logits, features) to its arguments."""
    return {
        "softmax": (libmr.MaxSoftmax(0.0).fit(logits, y), lambda z, f: (z,)),
        "OpenMax": (libmr.OpenMax().fit(logits, y), lambda z, f: (z,)),
        "EVM": (libmr.EVM().fit(features, y), lambda z, f: (f,)),
        "MetaRecognizer": (libmr.MetaRecognizer().fit(logits, y, features), lambda z, f: (z, f)),
    }


def draw(curves: dict, images: dict, folder: Path) -> None:
    figure, (ax, gallery) = pyplot.subplots(
        1, 2, figsize=(10, 4.2), width_ratios=(3, 2), layout="constrained"
    )
    for name, curve in curves.items():
        ax.plot(THRESHOLDS, curve, label=name)
    ticks = [0.01, 0.5, 0.99, 0.9999, 0.999999]
    ax.set(xscale="logit", xlabel="threshold on the best class's probability", ylabel="F-measure")
    ax.set(xticks=ticks, xticklabels=map(str, ticks), ylim=(0.5, 1))
    ax.minorticks_off()
    ax.grid(alpha=0.3)
    ax.legend(fontsize="small")
    gallery.imshow(np.block([list(kind[:6, 0].numpy()) for kind in images.values()]), cmap="gray")
    gallery.set(xticks=[], yticks=14 + 28 * np.arange(len(images)), yticklabels=images)
    figure.savefig(folder / "openmax_poster.png", dpi=100)


def main() -> None:
    args = read_arguments(__doc__, "mnist", "omniglot", seeds=5, epochs=8, steps=200)
    limit = 600 if args.tiny else None
    digits, y = read_idx(args.mnist, "train", limit)
    known, known_labels = read_idx(args.mnist, "t10k", limit)
    characters = read_omniglot(args.omniglot, ALPHABETS, limit)[0]
    count, cut = len(known) * 3 // 10, len(digits) * 11 // 12

    f_runs, rejection_runs = [], []
    for seed in range(args.seeds):
        torch.manual_seed(seed)
        body = nn.Sequential(convolutions(16, 32), nn.Linear(32 * 7 * 7, 64), nn.ReLU())
        network = train(
            Classifier(body, 64, 10), digits[:cut], y[:cut], args.epochs, f"seed {seed}"
        )
        noise, wrong = (
            torch.rand(count, 1, 28, 28),
            (known_labels[:count] + torch.randint(1, 10, [count])) % 10,
        )
        images = {
            "known": known,
            "unseen": characters[torch.randperm(len(characters))[:count]],
            "fooling": push_towards(network, noise, torch.arange(count) % 10, args.steps),
            "adversarial": push_towards(network, known[:count], wrong, args.steps),
        }
        outputs = {kind: network.activations(batch) for kind, batch in images.items()}
        fooled = np.mean(outputs["adversarial"][0].argmax(axis=1) == wrong.numpy())
        correct = outputs["known"][0].argmax(axis=1) == known_labels.numpy()
        print(f"accuracy {correct.mean():.2%}; {fooled:.2%} of adversarial images reach their goal")
        # Adversarial images come last: they are reported, but are not part of the F-measure.
        logits, features = map(np.concatenate, zip(*outputs.values()))
        kinds = np.repeat(list(images), [len(batch) for batch in images.values()]).astype("U16")
        kinds[: len(known)] = np.where(correct, "correct", "network's errors")
        labels = np.pad(known_labels, (0, len(logits) - count - len(known)), constant_values=-1)

        train_outputs, held_out = (
            network.activations(digits[:cut]),
            network.activations(digits[cut:]),
        )
        curves, decisions = {}, {}
        for name, (detector, arguments) in fit_detectors(*train_outputs, y[:cut].numpy()).items():
            test = arguments(logits.astype(float), features.astype(float))
            predicted = detector.predict(*test)[: len(labels)]
            best = detector.predict_proba(*test)[: len(labels), :-1].max(axis=1)
            curves[name] = [
                f_measure(labels, np.where(best < t, -1, predicted)) for t in THRESHOLDS
            ]
            decisions[name] = detector.calibrate(*arguments(*held_out), reject=0.05).predict(*test)
        slabs = decisions["1-vs-Set"] = (
            OneVsSet().fit(train_outputs[0], y[:cut].numpy()).predict(logits)
        )
        curves["1-vs-Set"] = [f_measure(labels, slabs[: len(labels)])] * len(THRESHOLDS)

        f_runs.append(
            {
                name: {
                    "best F-measure": max(curves[name]),
                    "F-measure, calibrated": f_measure(labels, predicted[: len(labels)]),
                }
                for name, predicted in decisions.items()
            }
        )
        order = ["correct", "network's errors", "unseen", "fooling", "adversarial"]
        rejection_runs.append(
            {
                name: {kind: np.mean(p[kinds == kind] == -1) for kind in order}
                for name, p in decisions.items()
            }
        )
        if seed == 0:
            draw(curves, images, args.out)
    write_table(f_runs, args.out / "openmax_f_measure.md")
    write_table(rejection_runs, args.out / "openmax_rejections.md")


if __name__ == "__main__":
    main()
