"""The rows that a detector sees: a checked block, and the source that blocks come from."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import _blocks
from .._arrays import FLOAT64, Array, DType, dense, lossless_type, require_memory
from .._math import Tensor
from .._math.ranges import OutOfRange, in_safe_width
from .._math.sampling import spread_sample
from .._math.statistics import ClassStatistics, Spread
from .logits import LogitScale

Result = TypeVar("Result")


class Rows(NamedTuple):
    """Finite ``logits`` (n, C) and ``features`` (n, d). What a detector does not need is None.

    >>> libmr.Rows(logits=np.zeros((5, 3))).features is None
    True
    """

    logits: Tensor = None
    features: Tensor = None


def leading(rows: "Rows | Source") -> Array:
    """What the user passed as ``X``."""
    return rows.features if rows.logits is None else rows.logits


def in_one_width(rows: Rows) -> Rows:
    """Both parts in the wider of their float widths."""
    if rows.logits is None or rows.features is None or rows.logits.dtype == rows.features.dtype:
        return rows
    return widened(rows)


def widened(rows: Rows) -> Rows:
    return Rows(*[None if part is None else dense(part, FLOAT64) for part in rows])


def as_floats(block: Rows, float_type: Callable[[Array], DType] = lossless_type) -> Rows:
    """The block in floats, unchecked."""
    logits, features = block
    return Rows(
        None if logits is None else dense(logits, float_type(logits)),
        None if features is None else dense(features, float_type(features)),
    )


def clean(block: Rows, scale: LogitScale, start: int = 0) -> tuple[Rows, Array | None]:
    """The block checked and in floats, and its masked classes. It begins at row ``start``."""
    name, masked = "X", None
    logits, features = block
    try:
        if logits is not None:
            logits, masked = scale.clean(logits)
            name = "features"
        if features is not None:
            features = in_safe_width(features)
    except OutOfRange as error:
        raise ValueError(f"row {start + error.row} of {name} {error.fault}") from None
    return Rows(logits, features), masked


@dataclass(frozen=True)
class Source:
    """Rows as the user holds them: of any dtype, and perhaps a memory map or a Dask array.

    Its methods give checked ``Rows``, a block at a time.
    """

    logits: Any
    features: Any
    scale: LogitScale
    # In a fit: each row's best logit column, whether every block is known to need nothing but
    # floats, and the title of the progress bars.
    predicted: Any = None
    plain: bool = False
    title: str | None = None

    def __len__(self) -> int:
        return len(leading(self))

    def stage(self, name: str) -> str | None:
        """The label of a progress bar, if the user asked for bars."""
        return self.title and f"{self.title}: {name}"

    def only_features(self) -> "Source":
        return replace(self, logits=None)

    def only_logits(self) -> "Source":
        return replace(self, features=None)

    def _parts(self) -> list[Array]:
        return [part for part in (self.logits, self.features) if part is not None]

    def _width(self) -> int:
        return sum([math.prod(part.shape[1:]) for part in self._parts()])

    def _splitter(self) -> Callable[..., tuple[Rows, tuple[Array, ...]]]:
        """Sorts blocks into rows and extras. It holds no arrays, since Dask ships it."""
        first, end = int(self.logits is not None), len(self._parts())

        def split(*blocks: Array) -> tuple[Rows, tuple[Array, ...]]:
            rows = Rows(blocks[0] if first else None, blocks[first] if end > first else None)
            return rows, blocks[end:]

        return split

    def cleaner(self) -> Callable[..., Rows]:
        """``clean`` as a function of a block and its start, for work that Dask may ship."""
        scale = self.scale
        if self.plain:
            return lambda block, start=0: as_floats(block)
        return lambda block, start=0: clean(block, scale, start)[0]

    def fetch(self, index: Array | slice = slice(None)) -> Rows:
        """Some of the rows, in memory. A slice of clean floats is a view of the user's array."""
        count = len(range(len(self))[index] if isinstance(index, slice) else index)
        require_memory(count * self._width() * 4, f"holding {count:,} rows")
        parts = (self.logits, self.features)
        block = Rows(*[None if part is None else np.asarray(part[index]) for part in parts])
        return self.cleaner()(block)

    def sample(self, most: int) -> Rows:
        """An even sample of the rows, in memory."""
        return self.fetch(spread_sample(len(self), most))

    def map_unchecked(
        self,
        work: Callable[..., object],
        dtype: DType,
        tail: tuple[int, ...] = (),
        *extra: Array,
        length: int | None = None,
        **options: Any,
    ) -> Array:
        """Fills (n, *tail) by ``work(out, block, start, *extra)``; lazily for Dask arrays.

        ``length`` is the number of rows in a block. The options are ``_blocks.map_blocks``'s.
        """
        split = self._splitter()

        def on_block(index: _blocks.Index, out: Array, *blocks: Array) -> None:
            rows, rest = split(*blocks)
            work(out, rows, index[0].start, *rest)

        cost = self._width() + 64 if length is None else max(_blocks.tiles.BLOCK // length, 1)
        arrays = [*self._parts(), *extra]
        return _blocks.map_blocks(on_block, arrays, dtype, tail, cost=cost, **options)

    def map(
        self,
        work: Callable[..., Array],
        dtype: DType,
        tail: tuple[int, ...] = (),
        *extra: Array,
        **options: Any,
    ) -> Array:
        """``work(rows, *extra)`` for every block, as one array of shape (n, *tail)."""
        cleaned = self.cleaner()

        def on_block(out: Array, block: Rows, start: int, *rest: Array) -> None:
            out[...] = work(cleaned(block, start), *rest)

        return self.map_unchecked(on_block, dtype, tail, *extra, **options)

    def reduce(
        self,
        work: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        *extra: Array,
        length: int,
        **options: Any,
    ) -> Result:
        """Merges ``work(rows, *extra)`` over blocks of ``length`` rows, in order."""
        split, cleaned = self._splitter(), self.cleaner()

        def on_block(*blocks: Array) -> Result:
            rows, rest = split(*blocks)
            return work(cleaned(rows), *rest)

        return _blocks.reduce_blocks(on_block, merge, [*self._parts(), *extra], length, **options)

    def class_statistics(
        self,
        codes: Array,
        classes: int,
        spread: Spread = "none",
        transform: Callable[[Array], Array] = np.asarray,
    ) -> ClassStatistics:
        """The statistics of ``transform(features)``, or of the logits if there are no features.

        Rows whose code is negative are left out.
        """
        vectors = self if self.features is None else self.only_features()
        width = leading(vectors).shape[-1]
        require_memory(64 * width * (classes + width * (spread == "pooled")), "class statistics")
        # Each block makes a table of means, and must outweigh it.
        least = _blocks.tiles.BLOCK // width + 1
        return vectors.reduce(
            lambda rows, own: ClassStatistics.of(transform(leading(rows)), own, classes, spread),
            ClassStatistics.merge,
            codes,
            length=min(max(least, 16 * classes, 4 * width * (spread == "pooled")), 32 * least),
            threaded=spread != "pooled",
            progress=self.stage("statistics"),
        )
