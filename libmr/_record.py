"""A fit as one row of float64 values: ``struct fit`` of csrc/kernels.h."""

from enum import IntEnum

import numpy as np

from . import _storage
from ._arrays import FLOAT64, Array, dense

FIELDS = (
    "shape",
    "scale",
    "excess",
    "small_score",
    "translate",
    "sign",
    "tailsize",
    "log_scale_error",
    "log_shape_error",
    "status",
    "sample_size",
)
SHAPE, SCALE, EXCESS, SMALL, TRANSLATE, SIGN, TAILSIZE, SCALE_ERROR, SHAPE_ERROR = range(9)
STATUS, SAMPLE_SIZE = 9, 10
RECORD = (len(FIELDS),)


class Status(IntEnum):
    FITTED, NOT_FINITE, TOO_FEW, CONSTANT, EXTREME_SPREAD = range(5)


def take_records(
    stored: _storage.Stored, batch_shape: tuple[int, ...], all_valid: bool = True
) -> Array:
    """The checked ``fits`` array of a stored model."""
    width = SAMPLE_SIZE if stored.version == 1 else len(FIELDS)
    records = dense(stored.take("fits", "f", (*batch_shape, width)), FLOAT64)
    if stored.version == 1:  # it did not keep the sample size
        records = np.concatenate([records, np.zeros((*batch_shape, 1))], axis=-1)
    valid = records[..., STATUS] == Status.FITTED
    fits, failed = records[valid], records[~valid]
    _storage.require(valid.all() or not all_valid, "a fit is not valid")
    try:
        check_parameters(fits)
        check_parameters(failed, (SIGN, TAILSIZE, SAMPLE_SIZE))
    except ValueError as error:
        _storage.require(False, str(error))
    slip = np.abs(fits[:, SCALE] - fits[:, TRANSLATE] - fits[:, EXCESS])
    _storage.require(
        (slip <= 1e-9 * np.maximum(fits[:, SCALE], fits[:, TRANSLATE])).all(),
        "excess is not scale - translate",
    )
    _storage.require(np.isnan(failed[:, [SHAPE, SMALL]]).all(), "a failed fit has parameters")
    return records


def check_parameters(
    records: Array,
    fields: tuple[int, ...] = (SHAPE, SCALE, TRANSLATE, SMALL, SIGN, TAILSIZE, SAMPLE_SIZE),
) -> None:
    for field in fields:
        values = records[..., field]
        if field == SMALL:
            sound, rule = np.isfinite(values), "finite"
        elif field == SIGN:
            sound, rule = np.abs(values) == 1, "1 or -1"
        elif field == TRANSLATE:
            sound, rule = (values >= 0) & (values <= 1e305), "finite and not negative"
        elif field in (TAILSIZE, SAMPLE_SIZE):
            sound, rule = (values >= 0) & (values < 2**53) & (values == values.round()), "a count"
        else:
            sound, rule = (values >= 1e-305) & (values <= 1e305), "positive and finite"
        if not np.all(sound):
            raise ValueError(f"{FIELDS[field]} must be {rule}, not {values[~sound].flat[0]}")
    sizes = records[..., SAMPLE_SIZE]
    if np.any((sizes > 0) & (sizes < records[..., TAILSIZE]) & (records[..., STATUS] == 0)):
        raise ValueError("sample_size must be at least tailsize")
