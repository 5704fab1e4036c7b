"""A paired bootstrap of a report's figures.

A draw only changes how often each row counts. So each method's scores are sorted once, and a
draw is a few running sums of those counts. Every method gets the same draws.
"""

from collections.abc import Sequence

import numpy as np

from .. import _blocks
from .._arrays import FLOAT64, Array
from .figures import TPR, Outcome

DRAWS = 1000
# The counts of one block of draws stay in the CPU's cache.
BLOCK_VALUES = 1 << 16


def draw_counts(rng: np.random.Generator, strata: Sequence[Array], draws: int) -> Array:
    """(draws, n): how often each row is drawn. Each stratum of rows keeps its size."""
    picks = np.hstack([rng.choice(rows, (draws, len(rows))) for rows in strata])
    picks += np.arange(draws)[:, None] * picks.shape[1]
    return np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)


def _running_sums(counts: Array) -> Array:
    """Column i holds the sum of the first i counts."""
    sums = np.zeros((len(counts), counts.shape[1] + 1), counts.dtype)
    np.cumsum(counts, axis=1, out=sums[:, 1:])
    return sums.astype(FLOAT64)


def _row_dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)


class _Unknowns:
    """Unknown rows by falling score, and where each known row stands among them."""

    def __init__(self, rows: Array, keys: Array, known: Array, fprs: Sequence[float]) -> None:
        self.rows = rows[keys[rows].argsort()]
        self.above = keys[self.rows].searchsorted(keys[known], "left")
        self.reached = keys[self.rows].searchsorted(keys[known], "right")
        self.tied = not np.array_equal(self.above, self.reached)
        self.allowed = (np.arange(len(rows) + 1) / len(rows)).searchsorted(fprs, "right") - 1.0


class Reweighter:
    """One method's figures for any counts of the rows, against each set of unknown rows."""

    def __init__(
        self, outcome: Outcome, known: Array, unknown_sets: Sequence[Array], fprs: Sequence[float]
    ) -> None:
        keys = -outcome.scores
        self.known = known[keys[known].argsort()]
        self.correct = outcome.correct[self.known]
        self.reached = keys[self.known].searchsorted(keys[self.known], "right")
        self.needed = (np.arange(len(known) + 1) / len(known)).searchsorted(TPR)
        self.sets = [_Unknowns(rows, keys, self.known, fprs) for rows in unknown_sets]

    def figures(self, counts: Array) -> Array:
        """(sets, draws, figures), in the order of ``figure_names``.

        Each known row's score is taken as a threshold, as the figures change nowhere else.
        """
        n, each_draw = len(self.known), np.arange(len(counts))
        drawn = counts.take(self.known, axis=1)
        drawn_right = drawn * self.correct
        right_sums = _running_sums(drawn_right)
        accuracy = right_sums[:, -1] / n
        true_accepts = _running_sums(drawn).take(self.reached, axis=1)
        at_tpr = (true_accepts >= self.needed).argmax(axis=1)
        # A row that was not drawn has no weight, but must not divide 0 by 0.
        np.maximum(true_accepts, 1, out=true_accepts)
        weights, right_weights = drawn.astype(FLOAT64), drawn_right.astype(FLOAT64)

        results = []
        for unknowns in self.sets:
            m, sums = len(unknowns.rows), _running_sums(counts.take(unknowns.rows, axis=1))
            ahead = false_accepts = sums.take(unknowns.reached, axis=1)
            if unknowns.tied:  # in an area, a tie counts as half
                ahead = (false_accepts + sums.take(unknowns.above, axis=1)) / 2
            within = np.array(
                [row.searchsorted(unknowns.allowed, "right") for row in false_accepts]
            )
            columns = [
                accuracy,
                accuracy - _row_dots(right_weights, ahead) / (n * m),
                1 - _row_dots(weights, ahead) / (n * m),
                _row_dots(weights, true_accepts / (true_accepts + false_accepts)) / n,
                false_accepts[each_draw, at_tpr] / m,
                right_sums[each_draw[:, None], within] / n,
            ]
            results.append(np.column_stack(columns))
        return np.stack(results)


def bootstrap(
    outcomes: Sequence[Outcome],
    unknown: Array,
    sources: Sequence[Array],
    fprs: Sequence[float],
    seed: int,
    progress: str | None,
) -> Array:
    """(1 + sources, methods, draws, figures): against all unknown rows, then each source's.

    ``sources`` holds the row numbers of each kind of unknown, and may be empty.
    """
    known, every_unknown = np.flatnonzero(~unknown), np.flatnonzero(unknown)
    strata = [known, *(sources or [every_unknown])]
    methods = [Reweighter(outcome, known, [every_unknown, *sources], fprs) for outcome in outcomes]
    step = max(BLOCK_VALUES // len(unknown), 1)

    def work(start: int) -> Array:
        counts = draw_counts(np.random.default_rng([seed, start]), strata, min(step, DRAWS - start))
        return np.stack([method.figures(counts) for method in methods], axis=1)

    blocks: list[Array] = []
    _blocks.run(work, range(0, DRAWS, step), blocks.append, progress=progress)
    return np.concatenate(blocks, axis=2)
