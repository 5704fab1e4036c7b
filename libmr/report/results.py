"""The report that ``compare`` returns."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from .. import _drawing
from .._arrays import Array, as_choice, as_number
from .._evaluation.curves import (
    Curve,
)
from . import tables
from .figures import TPR, Outcome, figure_names, measure
from .ranking import draw_ranking

Intervals: TypeAlias = dict[str, tuple[float, float]]
# Stands beside the sources' names for all of them together.
ALL = "all"


class Report:
    """What ``compare`` found. It prints as a table of percentages, in notebooks too.

    Attributes
    ----------
    results : dict
        Each method's figures by name, as fractions. ``report[name]`` is ``results[name]``.
    intervals : dict
        With ``intervals=True``, the same with each figure's 95% interval as ``(low, high)``.
    by_source : dict
        With ``sources``, a report for each kind of unknown against all the known rows.
    curves : dict
        Each method's OSCR curve.

    Examples
    --------
    >>> test = libmr.toy_activations(unknown=0.3, seed=1)
    >>> report = libmr.compare({}, *test)
    >>> list(report["MaxSoftmax"])[:5]
    ['accuracy', 'OSCR area', 'AUROC', 'AUPR', 'FPR at 95% TPR']
    """

    # A report that version 1.0 pickled has only results and curves.
    intervals: Mapping[Any, Intervals] = MappingProxyType({})
    by_source: Mapping[Any, "Report"] = MappingProxyType({})

    def __init__(
        self,
        classes: Array,
        truth: Array,
        outcomes: Mapping[Any, Outcome],
        fprs: Sequence[float],
        draws: Array | None = None,
        by_source: Mapping[Any, "Report"] | None = None,
    ) -> None:
        known = truth >= 0
        self.curves: dict[Any, Curve] = {}
        self.results: dict[Any, dict[str, float]] = {}
        for name, outcome in outcomes.items():
            self.curves[name], self.results[name] = measure(outcome, ~known, fprs)
        self.by_source = by_source or {}
        self._figures = figure_names(fprs)
        self._draws = {} if draws is None else dict(zip(outcomes, draws))
        self.intervals = {name: self._bounds(values) for name, values in self._draws.items()}
        self._classes, self._known_truth = classes, truth[known]
        self._known_outcomes = {name: outcome.on(known) for name, outcome in outcomes.items()}

    def _bounds(self, draws: Array) -> Intervals:
        lows, highs = np.quantile(draws, [0.025, 0.975], axis=0).tolist()
        return dict(zip(self._figures, zip(lows, highs)))

    def __getitem__(self, name: Any) -> dict[str, float]:
        return self.results[name]

    def difference(self, first: Any, second: Any) -> Intervals:
        """The 95% interval of one method's figures minus another's, on the same draws.

        Where it leaves out 0 the two differ, even if their own intervals overlap.

        Parameters
        ----------
        first, second
            Names of methods.

        Returns
        -------
        dict
            ``(low, high)`` for each figure.

        Examples
        --------
        >>> test = libmr.toy_activations(unknown=0.3, seed=1)
        >>> oracle = test.logits.argmax(axis=1), test.labels >= 0
        >>> report = libmr.compare({"oracle": oracle}, *test, intervals=True)
        >>> report.difference("oracle", "MaxSoftmax")["AUROC"][0] > 0
        True
        """
        if not self.intervals:
            raise ValueError("this report has no intervals; call compare with intervals=True")
        return self._bounds(self._draws[first] - self._draws[second])

    def by_class(self, tpr: float | None = None) -> dict[Any, dict[Any, float]]:
        """The share of each known class's test rows that each method rejects.

        Parameters
        ----------
        tpr : float, optional
            Sets every method's threshold to accept this share of all known test rows. By
            default a detector rejects as its ``predict`` does, and a method with no threshold
            is set to 0.95.

        Returns
        -------
        dict
            For each method, a dict from class to rate. Classes with no test rows are left out.

        Examples
        --------
        >>> test = libmr.toy_activations(unknown=0.3, seed=1)
        >>> list(libmr.compare({}, *test).by_class()["MaxSoftmax"])
        [0, 1, 2]
        """
        accept = TPR if tpr is None else as_number(tpr, "tpr", 0, 1, "(]")
        truth, sizes = self._known_truth, np.bincount(self._known_truth)
        present = np.flatnonzero(sizes)
        rank = (np.arange(1, len(truth) + 1) / len(truth)).searchsorted(accept)
        rates = {}
        for name, (_, scores, rejected) in self._known_outcomes.items():
            if rejected is None or tpr is not None:
                rejected = scores < np.sort(scores)[::-1][rank]
            shares = np.bincount(truth, rejected)[present] / sizes[present]
            rates[name] = dict(zip(self._classes[present].tolist(), shares.tolist()))
        return rates

    def _section(self, source: Any = None) -> tables.Section:
        title = None if source is None else f"unknown: {_drawing.printable(source)}"
        return tables.Section(title, self.results, self.intervals)

    def _parts(self) -> dict[Any, "Report"]:
        return {ALL: self, **self.by_source} if self.by_source else {None: self}

    def _sections(self) -> list[tables.Section]:
        return [report._section(source) for source, report in self._parts().items()]

    def __repr__(self) -> str:
        return tables.as_text(self._sections())

    def _repr_html_(self) -> str:
        return tables.as_html(self._sections())

    def to_latex(self) -> str:
        r"""The table as a ``tabular`` for the booktabs package, with the best figures in bold.

        Examples
        --------
        >>> test = libmr.toy_activations(unknown=0.3, seed=1)
        >>> print(libmr.compare({}, *test).to_latex())
        \begin{tabular}{lrrrrrrrr}
        ...
        """
        return tables.as_latex(self._sections())

    def to_frame(self) -> Any:
        """The figures as a pandas data frame of fractions, with a row for each method.

        With intervals there are also columns such as ``"AUROC low"`` and ``"AUROC high"``. With
        sources the index is ``(source, detector)``, and the source ``"all"`` comes first.

        Examples
        --------
        >>> test = libmr.toy_activations(unknown=0.3, seed=1)
        >>> libmr.compare({}, *test).to_frame().index.tolist()
        ['MaxSoftmax']
        """
        import pandas

        rows = {}
        for source, report in self._parts().items():
            for name, figures in report.results.items():
                row = rows[(source, name) if self.by_source else name] = dict(figures)
                for figure, (low, high) in report.intervals.get(name, {}).items():
                    row |= {f"{figure} low": low, f"{figure} high": high}
        if self.by_source:
            index = pandas.MultiIndex.from_tuples(list(rows), names=["source", "detector"])
        else:
            index = pandas.Index(list(rows), name="detector", tupleize_cols=False)
        return pandas.DataFrame(list(rows.values()), index)

    def plot(self, ax: Any = None) -> Any:
        """Draws the OSCR curves, and returns the axes. For many methods, see ``plot_ranking``.

        Examples
        --------
        >>> test = libmr.toy_activations(unknown=0.3, seed=1)
        >>> len(libmr.compare({}, *test).plot().lines)
        1
        """
        return _drawing.draw_curves(self.curves, ax)

    def plot_ranking(self, figure: str = "OSCR area", ax: Any = None) -> Any:
        """Ranks the methods by one figure, with any intervals and sources, and returns the axes.

        Parameters
        ----------
        figure : str
            A column of the table.
        ax : Matplotlib axes, optional

        Examples
        --------
        >>> test = libmr.toy_activations(unknown=0.3, seed=1)
        >>> libmr.compare({}, *test).plot_ranking("AUROC").get_xlabel()
        'AUROC, in percent (higher is better)'
        """
        overall = self._section()
        sources = {source: report._section() for source, report in self.by_source.items()}
        return draw_ranking(overall, sources, as_choice(figure, "figure", overall.header()[1:]), ax)
