"""Prints the largest differences from other implementations. Files as for accuracy.py."""

import itertools
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import harness
import numpy as np
from scipy import stats
from scipy.spatial import distance

import libmr


def class_tails(features: np.ndarray, y: np.ndarray, old: Any) -> dict[str, float]:
    """Tails of 20 of each class's distances from its mean."""
    means = np.array([features[y == c].mean(axis=0) for c in range(y.max() + 1)])
    distances = np.linalg.norm(features - means[y], axis=1)
    gaps = []
    for c, fit in enumerate(libmr.fit_high(distances, 20, groups=y, translate=1)):
        own = distances[y == c]
        t = np.sort(own)[-20:] - fit.small_score + 1
        shape, _, scale = stats.weibull_min.fit(t, floc=0)
        # The logarithm of a Weibull is a Gumbel, which SciPy fits by root finding.
        spread = stats.gumbel_l.fit(stats.zscore(np.log(t)))[1] * np.log(t).std()
        ours, theirs = (
            stats.weibull_min.logpdf(t, k, scale=s).sum()
            for k, s in ((fit.shape, fit.scale), (shape, scale))
        )
        gaps.append(
            {
                "shape, `gumbel_l.fit` on logarithms": abs(fit.shape * spread - 1),
                "shape, `weibull_min.fit`": abs(fit.shape / shape - 1),
                "log-likelihood under `weibull_min.fit`'s": max(theirs - ours, 0),
            }
        )
        if mr := old and old.MR():
            mr.fit_high(own, 20)
            gaps[-1]["W-score, 0.1.9"] = np.abs(mr.w_score_vector(own) - fit.w_score(own)).max()
    return {name: max(gap[name] for gap in gaps) for name in gaps[0]}


def package_inclusion(
    on: ModuleType, by_class: list, test: np.ndarray, metric: str, cover: Any, processes: Any = None
) -> np.ndarray:
    sys.modules["libmr"] = on  # where a worker's pickled results look for their loader
    machine = harness.load_evm_package(on).MultipleEVM(
        100, cover_threshold=cover, distance_function=getattr(distance, metric)
    )
    machine.train(by_class, parallel=processes)
    scores = machine.probabilities(test, parallel=processes)
    sys.modules["libmr"] = libmr
    return np.array([[max(of_class) for of_class in row] for row in scores])


def evm_package(features: np.ndarray, y: np.ndarray, test: np.ndarray, old: Any) -> dict:
    by_class, gaps = [features[y == c][:80] for c in range(3)], []
    for metric, cover in itertools.product(("cosine", "euclidean"), (None, 0.5)):
        job = by_class, test, metric, cover
        expected = package_inclusion(old or libmr, *job)
        evm = libmr.EVM(distance=metric, cover_threshold=cover)
        evm.fit(np.vstack(by_class), np.arange(3).repeat(list(map(len, by_class))))
        found = {
            "EVM package on our `MR`": package_inclusion(libmr, *job),
            "the same with two processes": package_inclusion(libmr, *job, 2),
            "`EVM.inclusion`": evm.inclusion(test),
        }
        gaps.append({name: np.abs(value - expected).max() for name, value in found.items()})
    return {name: max(gap[name] for gap in gaps) for name in gaps[0]}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    args = parser.parse_args()
    old, columns = harness.load_old(args.old), []
    for path in args.files:
        data = np.load(path)
        known, test = data["train_labels"] >= 0, data["test_features"].astype(float)
        train = data["train_features"][known].astype(float), data["train_labels"][known]
        columns.append(class_tails(*train, old))
        if harness.load_evm_package(libmr):
            columns[-1] |= evm_package(*train, test[:: max(len(test) // 200, 1)], old)
    harness.print_header("largest difference", *(path.stem for path in args.files))
    for name in columns[0]:
        harness.print_row(name, *(f"{column[name]:.1e}" for column in columns))


if __name__ == "__main__":
    main()
