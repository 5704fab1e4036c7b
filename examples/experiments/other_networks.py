"""Trains small networks of several kinds and saves their activations for benchmarks/accuracy.py.

The "choice" networks informed MetaRecognizer's rule. The "check" networks only test it.
"""

import numpy as np
import torch
from common import read_arguments
from images import read_idx, read_omniglot
from sklearn.datasets import load_digits, make_classification
from torch import nn
from training import Classifier, convolutions, train

Table = tuple[torch.Tensor, torch.Tensor]


def table(rows: np.ndarray, labels: np.ndarray) -> Table:
    standard = (rows - rows.mean(0)) / (rows.std(0) + 1e-3 * rows.std())
    return torch.tensor(standard, dtype=torch.float32), torch.tensor(labels).long()


def mlp(inputs: int, width: int, *last: nn.Module) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, width), *last
    )


def cnn(width: int, *last: nn.Module) -> nn.Module:
    return nn.Sequential(convolutions(16, 32), nn.Linear(32 * 7 * 7, width), *last)


def activations(
    name: str, data: Table, body: nn.Module, width: int, epochs: int, copies: int
) -> dict[str, np.ndarray]:
    """Trains on 70% of the rows of a random 60% of the classes, and tests on the other 30%."""
    inputs, labels = data
    classes = int(labels.max()) + 1
    known = round(0.6 * classes)
    labels = torch.randperm(classes)[labels]
    labels[labels >= known] = -1
    held_out = torch.rand(len(labels)) < 0.3
    parts = {"train": torch.where(~held_out & (labels >= 0))[0].repeat(copies), "test": held_out}
    network = Classifier(body, width, known)
    train(network, inputs[parts["train"]], labels[parts["train"]], epochs, name)
    arrays = {}
    for part, rows in parts.items():
        arrays[f"{part}_logits"], arrays[f"{part}_features"] = network.activations(inputs[rows])
        arrays[f"{part}_labels"] = labels[rows].numpy()
    return arrays


def main() -> None:
    args = read_arguments(__doc__, "mnist", "fashion", "omniglot")
    limit = 200 if args.tiny else None
    mnist, fashion = read_idx(args.mnist, "train", limit), read_idx(args.fashion, "train", limit)
    letters = read_omniglot(args.omniglot, ["Korean", "Balinese", "Greek", "Tagalog"], limit)
    digits = table(*load_digits(return_X_y=True))

    def clusters(per_class: int, seed: int) -> Table:
        shape = {"n_informative": 20, "n_classes": 15, "n_clusters_per_class": per_class}
        return table(*make_classification(20000, 30, class_sep=2, random_state=seed, **shape))

    torch.manual_seed(0)
    # name: data, body, width of the features, epochs, copies of each training row
    networks = {
        "choice_digits_tanh": (digits, mlp(64, 32, nn.Tanh()), 32, 60, 1),
        "choice_mnist_batchnorm": (mnist, mlp(784, 64, nn.BatchNorm1d(64)), 64, 6, 1),
        "choice_clusters_relu": (clusters(3, 0), mlp(30, 128, nn.ReLU()), 128, 20, 1),
        "choice_fashion_sigmoid": (fashion, mlp(784, 48, nn.Sigmoid()), 48, 8, 1),
        "choice_letters_wide": (letters, cnn(256, nn.ReLU()), 256, 30, 1),
        "check_mnist_tanh": (mnist, cnn(32, nn.Tanh()), 32, 3, 1),
        "check_fashion_batchnorm": (fashion, cnn(128, nn.BatchNorm1d(128), nn.ReLU()), 128, 4, 1),
        "check_digits_duplicates": (digits, mlp(64, 512, nn.GELU()), 512, 20, 3),
        "check_clusters_signed": (clusters(2, 1), mlp(30, 24), 24, 20, 1),
    }
    for seed, (name, (data, body, width, epochs, copies)) in enumerate(networks.items()):
        torch.manual_seed(seed)
        arrays = activations(name, data, body, width, 25 if args.tiny else epochs, copies)
        np.savez(args.out / f"{name}.npz", **arrays)


if __name__ == "__main__":
    main()
