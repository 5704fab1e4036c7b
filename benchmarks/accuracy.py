"""Compares every detector on activations saved as .npz files.

A file holds train_logits, train_features, train_labels, test_logits, test_features and
test_labels. A negative test label is unknown.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import libmr


def nearest_neighbour(data: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The baseline: cosine similarity to the nearest training row of the predicted class."""
    train, test = (
        rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30)
        for rows in (data["train_features"].astype(float), data["test_features"].astype(float))
    )
    classes = np.unique(data["train_labels"][data["train_labels"] >= 0])
    predicted, scores = classes[data["test_logits"].argmax(axis=1)], np.empty(len(test))
    for label in classes:
        own, asked = train[data["train_labels"] == label], np.flatnonzero(predicted == label)
        for block in np.array_split(asked, len(asked) // 500 + 1):
            scores[block] = (test[block] @ own.T).max(axis=1)
    return predicted, scores


def evaluate(data: dict[str, np.ndarray]) -> libmr.Report:
    logits, features, labels = (data[f"train_{part}"] for part in ("logits", "features", "labels"))
    detectors = {
        "OpenMax": libmr.OpenMax().fit(logits, labels),
        "OpenMax, features": libmr.OpenMax(revise="probabilities").fit(logits, labels, features),
        "EVM": libmr.EVM().fit(features, labels),
        "nearest neighbour": nearest_neighbour(data),
        "MetaRecognizer": libmr.MetaRecognizer().fit(logits, labels, features),
    }
    return libmr.compare(detectors, data["test_logits"], data["test_labels"], data["test_features"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    ratios: dict[str, list[float]] = {}
    for path in parser.parse_args().files:
        report = evaluate(dict(np.load(path)))
        print(f"{path.stem}\n{report}\n")
        # Against the network's accuracy, so that a detector pays for any class it gets wrong.
        accuracy = report["MaxSoftmax"]["accuracy"]
        losses = {name: max(accuracy - r["OSCR area"], 1e-9) for name, r in report.results.items()}
        for name, loss in losses.items():
            ratios.setdefault(name, []).append(loss / losses["MaxSoftmax"])
    print("Open-set loss (accuracy - OSCR area) over softmax's: each file, then geometric mean")
    for name, each in ratios.items():
        print(f"{name:18}", *(f"{ratio:5.2f}" for ratio in each), f"| {geometric_mean(each):.3f}")


if __name__ == "__main__":
    main()
