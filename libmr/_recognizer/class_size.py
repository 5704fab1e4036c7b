"""Measures how evidence falls as a class grows, by thinning the classes.

A new row lies farther from five rows of its class than from five hundred. Without a correction,
small classes lose many of their rows and large ones take in the unknown.
"""

import numpy as np

from .._arrays import FLOAT32, INDEX, Array, dense
from .._detector.contract import State
from .._math.statistics import ClassStatistics
from .native import Scorer
from .points import Queries
from .sample import Sample, ranks_in_class
from .tables import MOST_SEARCHED, make_tables, mean_tables

OCTAVES = MOST_SEARCHED.bit_length()
# What the hull, distance and direction lose from one row to two, and how fast that fades.
# It counts as a few rows, and so decides only where the data has no say.
FIRST_STEP, FADING, PRIOR_ROWS = np.array([-0.14, -0.14, -0.05]), 0.7, 3


def thinning_steps(sample: Sample, kept: Array, fold: State, probes: Array) -> Array:
    """(OCTAVES, 4): for each doubling, the probes' summed changes and their summed doublings.

    ``fold`` is a model of the ``kept`` rows. The probes are measured against their own classes.
    """
    tables, own, places = make_tables(fold, FLOAT32), sample.codes[probes], np.flatnonzero(kept)
    ranks, sizes = ranks_in_class(sample.codes[places]), tables["sizes"]
    summaries = np.zeros((len(probes), 3), FLOAT32)
    summaries[:, 0] = own
    queries = Queries(sample.queries.points[probes], summaries)

    def means_of_first(size: int) -> Array:
        codes = np.full(len(kept), -1, INDEX)
        codes[places[ranks < size]] = sample.codes[places[ranks < size]]
        means = ClassStatistics.of(sample.queries.points, codes, sample.classes).means
        return dense(means, FLOAT32) - fold["center"]

    def evidence_with(size: int) -> Array:
        tables.update(mean_tables(fold, means_of_first(size), FLOAT32))
        tables["sizes"] = np.minimum(sizes, size)
        return Scorer(tables).weigh_stored(queries).evidence[:, :3]

    steps, before = np.zeros((OCTAVES, 4)), evidence_with(1)
    for octave in range(1, int(sizes[own].max() - 1).bit_length() + 1):
        after = evidence_with(2**octave)
        steps[octave, :3] = (after - before).sum(axis=0)
        steps[octave, 3] = (np.log2(sizes[own]) - (octave - 1)).clip(0, 1).sum()
        before = after
    return steps


def size_curves(steps: Array) -> Array:
    """(3, OCTAVES): each kind's level with 1, 2, 4 and more rows."""
    slopes, expected = [np.zeros(3)], FIRST_STEP
    for step in steps[1:]:
        slopes.append(np.minimum((step[:3] + PRIOR_ROWS * expected) / (step[3] + PRIOR_ROWS), 0))
        expected = FADING * slopes[-1]
    return np.cumsum(slopes, axis=0).T.copy()
