"""Compares every detector, with its defaults, on activations saved as .npz files.

A file holds train_logits, train_features, train_labels, test_logits, test_features and
test_labels, and may hold head_weight and head_bias. A negative test label is unknown.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from harness import print_header, print_row

import libmr


def fit_all(data: dict[str, np.ndarray], only: Sequence[str] = ()) -> dict[str, libmr.Detector]:
    head = (data["head_weight"], data["head_bias"]) if "head_weight" in data else None
    logits, features, labels = (data[f"train_{part}"] for part in ("logits", "features", "labels"))
    on_logits, on_features, on_both = (
        (logits, labels),
        (features, labels),
        (logits, labels, features),
    )
    fits = {
        "MaxSoftmax": (libmr.MaxSoftmax(), on_logits),
        **{name: (method, on_both) for name, method in libmr.baselines.standard(head).items()},
        "OpenMax, published": (libmr.OpenMax(offset=0, threshold=0.0), on_logits),
        "OpenMax": (libmr.OpenMax(), on_logits),
        "EVM": (libmr.EVM(), on_features),
        "EmbeddingRecognizer": (libmr.EmbeddingRecognizer(), on_features),
        "MetaRecognizer": (libmr.MetaRecognizer(), on_both),
    }
    return {name: fits[name][0].fit(*fits[name][1]) for name in only or fits}


def print_table(title: str, rows: dict[str, list[float]], form: str) -> None:
    print_header(title, *(str(i + 1) for i in range(len(next(iter(rows.values()))))), "mean")
    for name, figures in rows.items():
        print_row(name, *map(form.format, [*figures, np.mean(figures)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    warnings.simplefilter("ignore", libmr.FitWarning)
    losses, fprs, rates, network = (defaultdict(list) for _ in range(4))
    for number, path in enumerate(parser.parse_args().files, 1):
        print(number, path.stem, flush=True)
        data = dict(np.load(path))
        test, known = (
            {p: data[f"test_{p}"] for p in ("logits", "features")},
            data["test_labels"] >= 0,
        )
        detectors = fit_all(data)
        report = libmr.compare(detectors, test["logits"], data["test_labels"], test["features"])
        # Against the network's accuracy, so that a detector pays for any class it gets wrong.
        accuracy = report["MaxSoftmax"]["accuracy"]
        softmax_loss = max(accuracy - report["MaxSoftmax"]["OSCR area"], 1e-9)
        network["accuracy"].append(100 * accuracy)
        network["softmax's loss"].append(100 * softmax_loss)
        for name, detector in detectors.items():
            losses[name].append((accuracy - report[name]["OSCR area"]) / softmax_loss)
            fprs[name].append(100 * report[name]["FPR at 95% TPR"])
            if name not in libmr.baselines.__all__:
                answers = detector.predict(*(test[part][known] for part in detector.inputs_))
                rates[name].append(100 * np.mean(answers == -1))
    print_table("the network, %", network, "{:.0f}")
    print_table("open-set loss, over softmax's", losses, "{:.2f}")
    print_table("FPR at 95% TPR, %", fprs, "{:.0f}")
    print_table("known rows rejected by default, %", rates, "{:.1f}")


if __name__ == "__main__":
    main()
