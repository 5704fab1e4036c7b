"""Which values make a tail: the arguments of a fit, checked."""

from typing import Any, NamedTuple

import numpy as np

from .._arrays import INDEX, as_count, as_number

# One fit cannot be interrupted, and this many values take it under a second.
LONGEST_TAIL = 50_000_000
# The kernels' spelling of translate="auto".
AUTO = 0.0


class Rule(NamedTuple):
    """The kernels' last three arguments."""

    drop: int
    sign: float
    translate: float


def as_tailsize(tailsize: Any) -> int | float:
    """An int for a count, and a float for a share."""
    if getattr(tailsize, "ndim", None) == 0:
        tailsize = tailsize.item()
    if isinstance(tailsize, float) and 0 < tailsize <= 1:
        return tailsize
    try:
        return as_count(tailsize, "tailsize", 2)
    except ValueError as error:
        raise type(error)(
            f"tailsize must be a count of at least 2 or a float in (0, 1], not {tailsize!r}"
        ) from None


def as_translate(translate: Any) -> float:
    """A positive number, or ``AUTO``."""
    if not isinstance(translate, str):
        return as_number(translate, "translate", 0, 1e300, "()")
    if translate != "auto":
        raise ValueError(f'translate must be a positive number or "auto", not {translate!r}')
    return AUTO


def tail_counts(tailsize: int | float, available: Any, drop: int = 0) -> Any:
    """How many of the ``available`` values each tail takes."""
    wanted = tailsize if isinstance(tailsize, int) else np.floor(tailsize * available + 0.5)
    return np.maximum(np.minimum(wanted, available - drop), 0).astype(INDEX)


def check_tail_limit(count: int) -> None:
    if count > LONGEST_TAIL:
        raise ValueError(
            f"tailsize plus drop is {count:,}, past the limit of {LONGEST_TAIL:,}; "
            "fit a shorter tail or a sample"
        )
