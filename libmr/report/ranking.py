"""The picture that ranks a report's methods by one figure."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np

from .. import _drawing
from .figures import FPR_AT_TPR
from .tables import Section


def draw_ranking(overall: Section, sources: Mapping[Any, Section], figure: str, ax: Any) -> Any:
    """One line for each method, with the best on top, so that no legend has to name them."""
    lower_is_better = figure == FPR_AT_TPR
    names = sorted(
        overall.results, key=lambda name: overall.results[name][figure], reverse=not lower_is_better
    )

    def percents(section: Section) -> list[float]:
        return [100 * section.results[name][figure] for name in names]

    places, values = np.arange(len(names)), percents(overall)
    ax = _drawing.axes(ax, (7, 1 + 0.25 * len(names) + 0.4 * bool(sources)))
    drawn = ax.plot(values, places, "o", color="k", markersize=5, zorder=4, label="all unknown")
    if overall.intervals:
        bounds = 100 * np.array([overall.intervals[name][figure] for name in names])
        drawn.append(ax.hlines(places, *bounds.T, color="k", zorder=3, label="95% interval"))
    for (source, section), marker in zip(sources.items(), cycle("sD^vPX*")):
        (marks,) = ax.plot(percents(section), places, marker, markersize=5, fillstyle="none")
        drawn.append(_drawing.named(marks, source))

    labels = [_drawing.printable(name) for name in names]
    ax.set_yticks(places, labels, parse_math=False, usetex=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_xlabel(f"{figure}, in percent ({'lower' if lower_is_better else 'higher'} is better)")
    ax.secondary_yaxis("right").set_yticks(places, [f"{value:.1f}" for value in values])
    ax.grid(True, alpha=0.3)
    if len(drawn) > 1:
        above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}
        _drawing.legend(ax, drawn, ncols=min(len(drawn), 3), **above)
    return ax
