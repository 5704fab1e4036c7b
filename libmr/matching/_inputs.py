"""Checks the arguments of ``libmr.matching``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import Array, ArrayLike, as_reals, result_type
from ..errors import InputTypeError


def as_sign(distances: Any) -> float:
    if np.ndim(distances) or distances not in (True, False):
        raise InputTypeError(
            f"distances must be True or False, not {type(distances).__name__}; "
            "the matrix is the first argument"
        )
    return -1.0 if distances else 1.0


def as_scores(scores: ArrayLike, name: str, sign: float) -> Array:
    if isinstance(scores, np.ma.MaskedArray):
        scores = np.ma.filled(scores.astype(result_type(scores), copy=False), -sign * np.inf)
    matrix = as_reals(scores, name)
    if matrix.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape (probes, gallery), not {matrix.shape}")
    return matrix


def as_weights(weights: ArrayLike | None, matchers: int) -> Array:
    shares = np.ones(matchers) if weights is None else np.asarray(as_reals(weights, "weights"))
    if shares.shape != (matchers,) or not np.all((shares > 0) & (shares < np.inf)):
        raise ValueError(f"weights must be {matchers} positive numbers, not {weights!r}")
    return shares / shares.max()


def check_aligned(scores: Sequence[ArrayLike], shapes: list[tuple[int, ...]]) -> None:
    if len(set(shapes)) > 1:
        raise ValueError(f"the matchers' scores must have one shape, but have {shapes}")
    # Data frames name their gallery, and in pandas their probes too.
    for kind in set(map(type, scores)):
        names = [_axis_names(frame) for frame in scores if type(frame) is kind]
        if any(own != names[0] for own in names):
            raise ValueError(
                "the matchers' frames differ in their index or columns; put them in one order"
            )


def _axis_names(frame: Any) -> list[list[Any]]:
    if hasattr(frame, "axes"):
        return [list(axis) for axis in frame.axes]
    return [list(getattr(frame, "column_names", getattr(frame, "columns", ())))]
