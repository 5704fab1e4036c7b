"""Reads a model's state from a file, and checks all that the C kernel relies on."""

from typing import Any

import numpy as np

from .. import _storage
from .._arrays import FLOAT32, FLOAT64, INDEX, Array, dense
from .._detector.layout import Layout
from .._record import SCALE, TRANSLATE, take_records
from .class_size import OCTAVES
from .fusion import EXAMPLE_KIND, WITH_LOGITS, WITHOUT_LOGITS


def _read_fusion(stored: _storage.Stored, kinds: int) -> dict[str, Any]:
    fits, weights = take_records(stored, (kinds,)), stored.take_finite("weights", (kinds, 4), 1e3)
    softness = float(stored.take_finite("softness", ()))
    scales = (softness, weights[:, 2].min(), fits[:, [SCALE, TRANSLATE]].min())
    _storage.require(min(scales) > 1e-100, "a scale is not positive")
    return {
        "fits": fits,
        "weights": dense(weights, FLOAT64),
        "softness": softness,
        "threshold": float(stored.take_finite("threshold", ())),
    }


def read_state(stored: _storage.Stored, layout: Layout) -> dict[str, Any]:
    classes, width = len(layout.classes), (layout.feature_shape or layout.row_shape)[-1] + 1

    def floats(name: str, *shape: int | None, limit: float = 1e3, dtype: Any = FLOAT32) -> Array:
        return dense(stored.take_finite(name, shape, limit), dtype)

    def positive(name: str, *shape: int, limit: float = 1e12) -> Array:
        array = floats(name, *shape, limit=limit, dtype=FLOAT64)
        _storage.require(array.min() > 1e-12, f"{name} is not positive")
        return array

    def counts(name: str, *shape: int, least: int = 0) -> Array:
        array = stored.take(name, "i", shape)
        _storage.require(least <= array.min() <= array.max() < 2**48, f"{name} is out of range")
        return array if name == "indices" else dense(array, INDEX)

    def rows(name: str, length: int | None) -> Array:
        array = stored.take(name, "f", (length, width))
        finite = (
            array.dtype == np.float16 and (array.view(np.uint16) & 0x7FFF).max(initial=0) < 0x7C00
        )
        _storage.require(finite, f"{name} are not finite float16 values")
        return array

    def summaries(name: str, length: int) -> Array:
        array = floats(name, length, 3, limit=1.1e30)
        _storage.require(np.isin(array[:, 0], np.arange(classes)).all(), f"{name} name no class")
        return array

    kinds = list(WITH_LOGITS if layout.takes_logits else WITHOUT_LOGITS)
    kinds += [EXAMPLE_KIND] * ("examples" in stored)
    named = stored.take("kinds", "U", (None,))
    _storage.require(named.tolist() == kinds, f"its kinds of evidence are not {kinds}")
    starts, axes = stored.take_starts("starts", classes), floats("axes", width, None, limit=1.01)
    _storage.require(axes.shape[1] <= width, "there are too many axes")
    held_scores = floats("held_scores", None, limit=1e30)
    state = _read_fusion(stored, len(kinds)) | {
        "kinds": named,
        "columns": floats("columns", 2, width - 1, limit=1e300, dtype=FLOAT64),
        "center": floats("center", width),
        "axes": axes,
        "gains": positive("gains", axes.shape[1] + 1),
        "spread": positive("spread", limit=1e30),
        "means": floats("means", classes, width),
        "counts": counts("counts", classes, least=1),
        "fitted_counts": counts("fitted_counts", classes),
        "size_curves": floats("size_curves", 3, OCTAVES, dtype=FLOAT64),
        "starts": starts,
        "rows": rows("rows", int(starts[-1])),
        "indices": counts("indices", int(starts[-1])),
        "rows_seen": counts("rows_seen"),
        "held_scores": held_scores,
        "held_classes": stored.take_codes("held_classes", (2, len(held_scores)), classes).astype(
            np.int32
        ),
    }
    if layout.takes_logits:
        state["summaries"] = summaries("summaries", int(starts[-1]))
    else:
        state["temperature"] = positive("temperature")
    if "rest_counts" in stored:
        state["rest_counts"] = counts("rest_counts", classes)
        state["rest_means"] = floats("rest_means", classes, width)
        state["rest_scatter"] = floats("rest_scatter", width, width, limit=1e20)
    if "examples" in stored:
        state["examples"] = rows("examples", None)
        state["examples_seen"] = counts("examples_seen", least=1)
    if "calibrated" in stored:
        length = (stored.shape("calibration_rows") or (0,))[0]
        state["calibrated"] = stored.take("calibrated", "b", (classes,))
        state["calibration_rows"] = rows("calibration_rows", length)
        if layout.takes_logits:
            state["calibration_summaries"] = summaries("calibration_summaries", length)
    return state
