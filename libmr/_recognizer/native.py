"""The native twin of ``evidence``: two matrix products, and one pass in C."""

import numpy as np

from .. import _core
from .._arrays import FLOAT32, FLOAT64, Array, DType, dense
from .._detector.contract import Assessment, Kernel, State
from .._detector.rows import Rows, in_one_width, leading, widened
from .._math import numpy_namespace
from .evidence import Findings, class_logits
from .fusion import probabilities
from .points import Queries, suits_float32, to_queries
from .tables import make_tables
from .whitening import Whitening, small_spans


class Scorer:
    """Tables in one float width."""

    def __init__(self, tables: State) -> None:
        self.tables, self.core = tables, _core.Recognizer(tables)
        self.projection, self.lift = tables["projection"], tables["lift"]

    def __reduce__(self) -> tuple[type, tuple[State]]:
        return Scorer, (self.tables,)  # Dask ships models to other processes

    def weigh(self, queries: Queries) -> Findings | None:
        """The points are offsets from the center. None if this width cannot hold a result."""
        projections = queries.points @ self.projection
        corrections = projections[:, : len(self.lift)] @ self.lift
        found = self.core.recognize(queries.points, projections, corrections, queries.summaries)
        return found and Findings._make(found)

    def weigh_stored(self, queries: Queries) -> Findings:
        """For float32 points that still hold the center, in any number."""
        parts = []
        for span in small_spans(queries.points):
            points, summaries = queries.take(span)
            summaries = None if summaries is None else dense(summaries, FLOAT32)
            found = self.weigh(Queries(points - self.tables["center"], summaries))
            assert found is not None  # stored points and summaries are bounded
            parts.append(found)
        return Findings._make(map(np.concatenate, zip(*parts)))


class RecognizerKernel(Kernel):
    def __init__(self, state: State) -> None:
        self.state = state
        self._scorers: dict[DType, Scorer] = {}
        self.suits_float32 = suits_float32(state["columns"])

    def scorer(self, dtype: DType = FLOAT32) -> Scorer:
        if dtype not in self._scorers:
            self._scorers[dtype] = Scorer(make_tables(self.state, dtype))
        return self._scorers[dtype]

    def find(self, rows: Rows) -> Findings:
        rows = in_one_width(rows) if self.suits_float32 else widened(rows)
        scorer = self.scorer(leading(rows).dtype)
        found = scorer.weigh(to_queries(rows, scorer.tables["columns"], scorer.tables["center"]))
        if found is None and leading(rows).dtype == FLOAT64:
            raise ValueError("the model gives no finite score for these rows; fit it again")
        return found or self.find(widened(rows))

    def stored_rows(self) -> Array:
        return self.state["rows"]

    def as_stored(self, rows: Rows) -> Array:
        """The rows in the space of ``stored_rows``, but not rounded."""
        whitening = Whitening.of(self.state)
        points = to_queries(rows, self.state["columns"], dense(whitening.center, FLOAT64)).points
        return whitening.scale(points)

    def assess(self, rows: Rows, proba: Array | None) -> Assessment:
        found = self.find(rows)
        if proba is not None:
            xp = numpy_namespace()
            tables = self.scorer(leading(rows).dtype).tables
            logits = class_logits(xp, tables, found) if rows.logits is None else rows.logits
            proba[...] = probabilities(xp, tables, logits, found.scores)
        return Assessment(found.best, found.scores)
