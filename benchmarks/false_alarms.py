"""Measures the true rate beyond Weibull.threshold. Files as for accuracy.py."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness import print_header, print_row
from scipy import stats

import libmr

SIZE, TAILSIZE, RATES = 1300, 20, (1e-2, 1e-3, 1e-4, 1e-5)
LAWS = {
    "gamma(4)": stats.gamma(4),
    "normal": stats.norm(),
    "beta(2, 5)": stats.beta(2, 5),
    "beta(2, 2)": stats.beta(2, 2),
    "uniform": stats.uniform(),
    "lognormal(0.5)": stats.lognorm(0.5),
    "Student's t(5)": stats.t(5),
}


class Source(NamedTuple):
    """Samples (draws, SIZE), and the true share of new values beyond a limit for each draw."""

    samples: np.ndarray
    share_beyond: Callable[[np.ndarray], Any]
    least_rate: float = 0.0  # that the values at hand can measure


def class_distances(path: Path, draws: int) -> Iterator[Source]:
    """Each large class's distances to its mean: SIZE are fitted, and the others counted."""
    data, rng = np.load(path), np.random.default_rng(0)
    features, y = data["train_features"].astype(float), data["train_labels"]
    for label in np.flatnonzero(np.bincount(y[y >= 0]) >= 1.5 * SIZE):
        distances = np.linalg.norm(features[y == label] - features[y == label].mean(axis=0), axis=1)
        shuffled = rng.permuted(np.tile(distances, (draws, 1)), axis=1)
        samples, rest = np.split(shuffled, [SIZE], axis=1)
        yield Source(samples, lambda limit, rest=rest: np.mean(rest >= limit[:, None], 1), 1e-3)


def ratios(source: Source) -> list[float]:
    fits = libmr.fit_high(source.samples, TAILSIZE)
    by_rate = [
        source.share_beyond(fits.threshold(rate)).mean() / rate
        if rate >= source.least_rate
        else np.nan
        for rate in RATES
    ]
    plain = source.share_beyond(fits.inv(1 - 1e-3 * SIZE / TAILSIZE)).mean() / 1e-3
    authors = libmr.fit_high(source.samples, TAILSIZE, translate=10000).threshold(1e-4)
    far = np.nan if source.least_rate else source.share_beyond(authors).mean() / 1e-4
    return [*by_rate, plain, far]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--draws", type=int, default=10_000, help="a tenth of this for each class")
    args = parser.parse_args()
    laws = {
        name: Source(law.rvs((args.draws, SIZE), random_state=0), law.sf)
        for name, law in LAWS.items()
    }
    results = {name: ratios(source) for name, source in laws.items()}
    for path in args.files:
        if classes := list(map(ratios, class_distances(path, args.draws // 10))):
            results[f"{path.stem}, {len(classes)} classes"] = np.mean(classes, axis=0)

    print(f"The mean true rate over the rate asked for: {SIZE:,} values, a tail of {TAILSIZE}")
    others = "`inv` alone, 1e-3", "`translate=10000`, 1e-4"
    print_header("data", *(f"{rate:.0e}".replace("-0", "-") for rate in RATES), *others)
    for name, row in results.items():
        print_row(name, *("" if np.isnan(ratio) else f"{ratio:.2f}" for ratio in row))

    print_header("data", "one fit at 1e-3: 5th to 95th percentile", "new tail values above 0.99")
    for name, source in laws.items():
        true = source.share_beyond(libmr.fit_high(source.samples, TAILSIZE).threshold(1e-3)) / 1e-3
        fits = libmr.fit_high(source.samples, 25)
        high, inside = map(source.share_beyond, (fits.inv(0.99), fits.small_score))
        spread = "{:.2f} to {:.2f}".format(*np.percentile(true, [5, 95]))
        print_row(name, spread, f"{high.sum() / inside.sum():.1%}")


if __name__ == "__main__":
    main()
