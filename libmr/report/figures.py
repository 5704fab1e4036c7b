"""The columns of a report, and their values for one method."""

from collections.abc import Sequence
from typing import NamedTuple

from .._arrays import Array
from .._evaluation.curves import (
    Curve,
    acceptance_curve,
    area_under,
    average_precision,
    best_within,
    least_fpr,
)

TPR = 0.95
# The one figure where lower is better.
FPR_AT_TPR = f"FPR at {TPR:.0%} TPR"


class Outcome(NamedTuple):
    """What a method made of each test row. ``rejected`` is None if it has no threshold."""

    correct: Array
    scores: Array
    rejected: Array | None = None

    def on(self, rows: Array) -> "Outcome":
        return Outcome(*(column[rows] for column in self if column is not None))


def figure_names(fprs: Sequence[float]) -> list[str]:
    ccrs = [f"CCR at {100 * fpr:g}% FPR" for fpr in fprs]
    return ["accuracy", "OSCR area", "AUROC", "AUPR", FPR_AT_TPR, *ccrs]


def measure(
    outcome: Outcome, unknown: Array, fprs: Sequence[float]
) -> tuple[Curve, dict[str, float]]:
    """The OSCR curve, and the figures by name."""
    oscr = acceptance_curve(outcome.scores, unknown, outcome.correct)
    roc = acceptance_curve(outcome.scores, unknown, ~unknown)
    values = [
        float(oscr[1][-1]),
        area_under(*oscr[:2]),
        area_under(*roc[:2]),
        average_precision(roc, unknown),
        least_fpr(roc, TPR),
        *best_within(oscr, fprs).tolist(),
    ]
    return oscr, dict(zip(figure_names(fprs), values))
