"""A fitted detector's state, and the one way from a block of rows to its scores."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from .. import _blocks
from .._arrays import FLOAT32, FLOAT64, Array, DType, frozen
from .._math import Namespace, Tensor, numpy_namespace
from .calibration import Calibration
from .contract import CLASS_MEANS, Assessment, Contract, Kernel, Rule, State, defined_below
from .layout import Layout
from .logits import impute
from .rows import Rows, Source, as_floats, clean, in_one_width, leading, widened


def convert_state(state: State, convert: Callable[[Array], Any]) -> dict[str, Any]:
    """The state with its arrays converted. A lone integer, flag or word is a Python value."""

    def converted(value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic | float):
            return value
        array = np.asarray(value)
        if array.dtype.kind == "U" or (array.ndim == 0 and array.dtype.kind != "f"):
            return array.tolist()
        return convert(array)

    return {name: converted(value) for name, value in state.items()}


def in_width(array: Array, dtype: DType) -> Array:
    """Floats in ``dtype``, and integers as the int64 that every library indexes with."""
    wanted = {"f": dtype, "b": array.dtype}.get(array.dtype.kind, np.dtype(np.int64))
    with np.errstate(over="ignore"):
        return array.astype(wanted, copy=False)


def define(method: Contract, xp: Namespace, state: State, rows: Rows) -> Assessment:
    """The detector's definition, on any library's arrays."""
    found, cls = Assessment(*method.assess_rows(xp, state, rows)), type(method)
    if cls.assess_rows is not Contract.assess_rows and defined_below(
        cls, "score_rows", "assess_rows"
    ):
        return found._replace(scores=method.score_rows(xp, state, rows))
    return found


def rejections(xp: Namespace, found: Assessment, rule: Rule) -> Tensor:
    threshold = rule.threshold
    if getattr(threshold, "ndim", 0):
        threshold = xp.take(threshold, found.best, axis=0)
    rejected = found.scores < threshold
    return rejected | found.unknown_wins if rule.heeds_unknown_wins else rejected


class Model:
    """What a fit learns. Threads and lazy results share it, and only its calibration changes.

    The calibration is kept here so that it can never land on the model of a later fit.
    """

    def __init__(
        self, method: Contract, layout: Layout, state: State, calibration: Calibration | None = None
    ) -> None:
        self.method, self.layout, self.calibration = method, layout, calibration
        self.state = {name: frozen(np.asarray(value).view()) for name, value in state.items()}
        width = sum(math.prod(shape) for shape in (layout.row_shape, layout.feature_shape or (0,)))
        self.block_options: dict[str, Any] = {
            "length": method.block_length(self.state)
            or max(_blocks.tiles.BLOCK // (width + 64), 1),
            "threaded": method.threaded,
        }
        cls = type(method)
        self.chooses_class = cls.assess_rows is not Contract.assess_rows
        # A subclass's own scoring overrides its parent's kernel.
        hooks = ("score_rows", "assess_rows", "probability_rows", "derive_state")
        self.trusts_kernel = not any(defined_below(cls, hook, "native_kernel") for hook in hooks)
        # The parent's threshold is for the parent's scores.
        self.outgrew_rule = any(
            defined_below(cls, h, "fit_state", "default_rule") for h in hooks[:2]
        )
        self._states: dict[DType, State] = {}

    def set_calibration(self, calibration: Calibration, rows: State) -> None:
        """``rows`` join the state, to be saved with it. No score depends on them."""
        self.state, self.calibration = {**self.state, **rows}, calibration

    @cached_property
    def kernel(self) -> Any:
        """The detector's native kernel, or None."""
        return self.method.native_kernel(self.state)

    @cached_property
    def _scoring_kernel(self) -> Kernel | None:
        return self.kernel if self.trusts_kernel else None

    def derived_state(self) -> State:
        """What the scoring hooks need, as NumPy arrays of any width."""
        kept = {name: value for name, value in self.state.items() if name == CLASS_MEANS}
        return {**kept, **self.method.derive_state(self.state)}

    def usual_logits(self) -> Array | None:
        """What to impute masked classes from, unless the fit has seen them as they are."""
        return None if self.layout.scale.masked_in_fit else self.method.usual_logits(self.state)

    def state_in(self, dtype: DType) -> State:
        """The derived state for NumPy rows of this float width."""
        if dtype not in self._states:
            self._states[dtype] = convert_state(self.derived_state(), lambda a: in_width(a, dtype))
        return self._states[dtype]

    def _by_definition(
        self, rows: Rows, proba: Array | None, start: int, classes_needed: bool
    ) -> Assessment:
        xp = numpy_namespace()
        rows, name = in_one_width(rows), type(self.method).__name__
        dtype, count = leading(rows).dtype, len(leading(rows))
        with np.errstate(all="ignore"):
            state = self.state_in(dtype)
            if classes_needed or self.chooses_class:
                found = define(self.method, xp, state, rows)
            else:
                found = Assessment(None, self.method.score_rows(xp, state, rows))
            if proba is not None:
                proba[...] = self.method.probability_rows(xp, state, rows)
        if np.shape(found.scores) != (count,):
            raise ValueError(
                f"{name}.score_rows gave shape {np.shape(found.scores)} for {count} rows; "
                "it must give one score for each"
            )
        # In float64, so that thresholds are not rounded to meet them.
        found = Assessment(found.best, np.asarray(found.scores, FLOAT64), found.unknown_wins)
        if np.count_nonzero(np.isfinite(found.scores)) == count:
            return found
        if dtype == FLOAT32:
            return self._by_definition(widened(rows), proba, start, classes_needed)
        if (undefined := np.isnan(found.scores)).any():
            raise ValueError(f"{name} scores row {start + undefined.argmax()} as NaN")
        return found

    def _prepared(self, block: Rows) -> Rows:
        if block.logits is not None:
            self.layout.scale.check_query(block.logits)
            if self.method.reads_logit_offset:
                self.layout.scale.check_offset(block.logits)
        return block if self.kernel is None else as_floats(block, self.kernel.float_type)

    def assess(
        self, block: Rows, start: int = 0, proba: Array | None = None, classes_needed: bool = True
    ) -> Assessment:
        """Checks and scores a block that begins at row ``start``, and fills ``proba`` if given."""
        block, kernel, scale = self._prepared(block), self._scoring_kernel, self.layout.scale
        plain = scale.kind != "probabilities"
        if kernel and kernel.checks_rows and plain and (found := kernel.assess(block, proba)):
            return found
        rows, masked = clean(block, scale, start)
        if masked is not None and (usual := self.usual_logits()) is not None:
            rows = rows._replace(logits=impute(numpy_namespace(), rows.logits, masked, usual))
        found = (kernel and kernel.assess(rows, proba)) or self._by_definition(
            rows, proba, start, classes_needed
        )
        if masked is None or not classes_needed:
            return found
        if proba is not None:
            proba[:, :-1][_masked_classes(np, masked)] = 0
            proba[~proba.any(axis=1), -1] = 1
            proba /= proba.sum(axis=1, keepdims=True)
        return without_masked(np, found, rows, masked)

    def scores(self, rows: Rows) -> Array:
        def work(out: Array, block: Rows, start: int) -> None:
            out[...] = self.assess(block, start, classes_needed=False).scores

        return self.map(work, rows, FLOAT64)

    def source(self, rows: Rows) -> Source:
        return Source(rows.logits, rows.features, self.layout.scale)

    def map(
        self, work: Callable[..., object], rows: Rows, dtype: DType, tail: tuple[int, ...] = ()
    ) -> Array:
        """Fills (n, *tail) by ``work(out, block, start)`` on unchecked blocks."""
        logits, features = rows
        first = features if logits is None else logits
        in_memory = type(first) is np.ndarray and (features is None or type(features) is np.ndarray)
        if in_memory and 0 < len(first) <= self.block_options["length"]:
            out = np.empty((len(first), *tail), dtype)  # spares a small call the cost of cutting
            work(out, rows, 0)
            return out
        return self.source(rows).map_unchecked(work, dtype, tail, **self.block_options)

    def map_clean(
        self, work: Callable[[Rows], Array], rows: Rows, dtype: DType, tail: tuple[int, ...] = ()
    ) -> Array:
        """``work(block)`` on checked blocks, as one array of shape (n, *tail)."""

        def on_block(out: Array, block: Rows, start: int) -> None:
            out[...] = work(clean(self._prepared(block), self.layout.scale, start)[0])

        return self.map(on_block, rows, dtype, tail)

    def report(
        self,
        rows: Rows,
        pick: Callable[[Assessment], Array],
        dtype: DType,
        tail: tuple[int, ...] = (),
    ) -> Array:
        """``pick`` of the assessment of every row."""

        def work(out: Array, block: Rows, start: int) -> None:
            out[...] = pick(self.assess(block, start))

        return self.map(work, rows, dtype, tail)


def _masked_classes(xp: Namespace, masked: Tensor) -> Tensor:
    """(n, C): the classes that every crop masks."""
    return masked if masked.ndim == 2 else xp.all(masked, axis=1)


def without_masked(xp: Namespace, found: Assessment, rows: Rows, masked: Tensor) -> Assessment:
    """Where a method has chosen a masked class, takes the classifier's choice."""
    logits = rows.logits if rows.logits.ndim == 2 else xp.max(rows.logits, axis=1)
    chose_masked = xp.take_along_axis(_masked_classes(xp, masked), found.best[:, None], axis=1)
    return found._replace(best=xp.where(chose_masked[:, 0], xp.argmax(logits, axis=1), found.best))
