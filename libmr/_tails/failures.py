"""Puts the reason for a failed fit into words."""

from typing import Any

import numpy as np

from .._arrays import FLOAT64, Array, is_lazy
from .._record import SAMPLE_SIZE, SIGN, STATUS, TAILSIZE, Status


def failure_cause(record: Array, row: Array, in_group: Any = True) -> str:
    """Why the fit of ``row``, or of ``row[in_group]``, failed."""
    status, tailsize = Status(int(record[STATUS])), int(record[TAILSIZE])
    if status == Status.NOT_FINITE:
        return unusable_value(row, record[SIGN], in_group)
    if status == Status.TOO_FEW and tailsize >= 2:
        return (
            f"its masks leave {int(record[SAMPLE_SIZE])} values for a tail of {tailsize}; "
            "pass a smaller tailsize"
        )
    if status == Status.TOO_FEW:
        return f"its tail has {tailsize} of the 2 values that a fit needs"
    if status == Status.CONSTANT:
        return f"all {tailsize} values of the tail are equal; try a longer tail"
    return "the tail's range is too large or small for float64 beside translate; rescale the values"


def unusable_value(row: Array, sign: float, in_group: Any = True) -> str:
    """Names the first value that is neither finite nor a mask."""
    mask = -sign * np.inf
    with np.errstate(over="ignore"):
        wide = row.astype(FLOAT64) if row.dtype.char == "g" or is_lazy(row) else row
    position = int((~np.isfinite(wide) & (wide != mask) & in_group).argmax())
    return (
        f"it holds {float(wide[position])} at index {position}; remove NaN and infinity, "
        f"or mask a value with {mask:+}"
    )


def too_few_values(
    shape: tuple[int, ...], axis: int, tailsize: float, count: int, drop: int
) -> str:
    length = shape[axis]
    asked = f"tailsize={tailsize}" + (f" with drop={drop}" if drop else "")
    found = f"distances has {length}" + (f" along axis {axis}" if len(shape) > 1 else "")
    if length == 1 and len(shape) > 1:
        advice = f"its shape {shape} makes it a batch of columns, so pass distances.ravel()"
    else:
        advice = "pass more values" + ("" if count < 2 else " or a smaller tailsize")
    need = (
        f"takes {count} values and a fit needs 2" if count < 2 else f"needs {count + drop} values"
    )
    return f"{asked} {need}, but {found}; {advice}"
