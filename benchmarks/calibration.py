"""Measures how many new known rows a calibrated detector rejects. Files as for accuracy.py."""

import argparse
from pathlib import Path

import numpy as np
from harness import print_header, print_row

import libmr

RATES, DRAWS = (0.05, 0.01, 0.001), 200


def mean_rejected(detector: libmr.Detector, inputs: list[np.ndarray], size: int) -> np.ndarray:
    """Calibrates on ``size`` random rows, and counts on the others."""
    scores, rng = detector.score_samples(*inputs), np.random.default_rng(0)
    rejected = np.empty((DRAWS, len(RATES)))
    for draw in range(DRAWS):
        chosen, others = np.split(rng.permutation(len(scores)), [size])
        for column, rate in enumerate(RATES):
            detector.calibrate(*(rows[chosen] for rows in inputs), reject=rate)
            rejected[draw, column] = np.mean(scores[others] < detector.threshold_)
    return rejected.mean(axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    sizes, results = (200, 2000), []
    for path in parser.parse_args().files:
        data = np.load(path)
        logits, features, y = (data[f"train_{part}"] for part in ("logits", "features", "labels"))
        known = [data[f"test_{part}"][data["test_labels"] >= 0] for part in ("logits", "features")]
        for detector, inputs in (
            (libmr.MaxSoftmax().fit(logits, y), known[:1]),
            (libmr.OpenMax().fit(logits, y), known[:1]),
            (libmr.EVM().fit(features[::5], y[::5]), known[1:]),
            (libmr.MetaRecognizer().fit(logits, y, features), known),
        ):
            results.append([mean_rejected(detector, inputs, size) for size in sizes])
    print(f"Known rows rejected: the mean of {DRAWS} draws, least to most over files and detectors")
    print_header("calibration rows", *(f"`reject={rate}`" for rate in RATES))
    for size, least, most in zip(sizes, np.min(results, axis=0), np.max(results, axis=0)):
        print_row(f"{size:,}", *map("{:.2%} to {:.2%}".format, least, most))


if __name__ == "__main__":
    main()
