"""Draws docs/images/matching.png from Omniglot."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from matching import PREDICTORS, read_tasks
from matplotlib import pyplot

import libmr


def draw_probe(ax: Any, distances: np.ndarray, is_mate: np.ndarray) -> None:
    fit, others = libmr.fit_low(distances, 20, drop=1), distances[~is_mate]
    x = np.linspace(0.9 * distances.min(), distances.max(), 600)
    ax.hist(others, 40, color="0.8", label="non-matches")
    ax.set(xlabel="distance from the probe", ylabel="gallery entries", title="One probe")
    ax.set_ylim(top=1.45 * ax.get_ylim()[1])
    right = ax.twinx()
    right.plot(x, fit.w_score(x), label="normalize")
    right.plot(distances[is_mate], fit.w_score(distances[is_mate]), "C3o", label="true match")
    right.set(ylabel="W-score", ylim=(0, 1.05))
    right.legend(handles=[*ax.get_legend_handles_labels()[0], *right.lines], loc="upper right")


def draw_failure_prediction(ax: Any, scores: np.ndarray, right: np.ndarray) -> None:
    answered = np.arange(1, len(right) + 1)
    shown = slice(len(right) // 50, None)  # the first few answers give only noise
    for name in ("`confidence`", "gap to the second", "top score"):
        accuracy = right[np.argsort(-PREDICTORS[name](scores))].cumsum() / answered
        ax.plot(100 * answered[shown] / len(right), 100 * accuracy[shown], label=name.strip("`"))
    ax.set(xlabel="probes answered, surest first, %", ylabel="top match is right, %")
    ax.set(title=f"{len(right):,} probes")
    ax.grid(alpha=0.3)
    ax.legend()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("omniglot", type=Path, help="a folder of Omniglot's zip archives")
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    task = read_tasks(args.omniglot, [], 19)["Omniglot, all"]
    scores = task.matchers[2]
    right = np.flatnonzero(task.right(scores))
    typical = right[np.argsort(libmr.matching.confidence(scores[right]))[len(right) // 2]]
    figure, axes = pyplot.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    draw_probe(axes[0], -scores[typical], task.is_mate[typical])
    draw_failure_prediction(axes[1], scores, task.right(scores))
    figure.savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
