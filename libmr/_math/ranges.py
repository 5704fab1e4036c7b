"""Chooses the float width in which rows can be squared and summed."""

import math

import numpy as np

from .. import _core
from .._arrays import FLOAT64, Array, dense, lossless_type

# A row must be zero, or have its largest value between these. See csrc/rows.h.
LEAST_VALUE, LARGEST_VALUE = 1e-140, 1e140


class OutOfRange(ValueError):
    """A row of a block that no float width can take. Callers know where the block starts."""

    def __init__(self, row: int, fault: str) -> None:
        super().__init__(row, fault)
        self.row, self.fault = row, fault

    def __str__(self) -> str:
        return f"row {self.row} {self.fault}"


def if_in_range(block: Array, limit: float = math.inf) -> Array | None:
    """The block in its own float width, if that serves and no value's size is over ``limit``."""
    block = dense(block, lossless_type(block))
    return block if _core.rows_in_range(block, limit) else None


def in_safe_width(block: Array) -> Array:
    """The block as a kernel needs it: float32 if that holds it and its squares, else float64."""
    if (narrow := if_in_range(block)) is not None:
        return narrow
    with np.errstate(over="ignore"):
        wide = dense(block, FLOAT64)
    sizes = np.abs(wide).max(axis=-1)
    unusable = ~(sizes <= LARGEST_VALUE) | ((sizes > 0) & (sizes < LEAST_VALUE))
    if not unusable.any():
        return wide
    size, row = sizes[unusable][0], int(np.argwhere(unusable)[0, 0])
    if np.isfinite(size):
        raise OutOfRange(row, f"reaches {size:.3g}, outside 1e-140 to 1e140; rescale the values")
    raise OutOfRange(row, f"holds {'NaN' if np.isnan(size) else 'infinity'}; mend or drop it")
