"""What the rows and labels of a fit looked like, which later input must match."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .. import _labels, _storage
from .._arrays import Array, ArrayLike
from .contract import Contract
from .inputs import Names, check_names, check_pairing, read_rows
from .logits import KINDS, LogitScale
from .rows import Rows


def usable_features(method: Contract, X: ArrayLike, features: ArrayLike | None) -> Any:
    """``features`` if the detector reads them beside the logits, and otherwise None."""
    if features is None or method.reads_both():
        return features
    if features is not X:
        # It may be the labels or a rate, which deserves a message.
        if isinstance(features, (int, float, str)) or getattr(features, "ndim", 2) < 2:
            read_rows(features, "features")
        if "logits" not in method.needs:
            raise ValueError(
                f"{type(method).__name__} takes the features as X; leave out features="
            )
    return None


@dataclass(frozen=True)
class Layout:
    classes: Array
    unknown_label: int | str
    takes_logits: bool
    row_shape: tuple[int, ...]  # of X
    feature_shape: tuple[int, ...] | None  # of the features beside the logits
    names: Names
    feature_names: Names
    scale: LogitScale

    @property
    def inputs(self) -> tuple[str, ...]:
        if not self.takes_logits:
            return ("features",)
        return ("logits",) if self.feature_shape is None else ("logits", "features")

    @cached_property
    def answers(self) -> Array:
        """The classes, then the unknown label, in a dtype that holds both."""
        unknown = self.unknown_label
        if isinstance(unknown, str) == _labels.is_text(self.classes):
            answers = np.array([*self.classes.tolist(), unknown])
            if answers.dtype.kind != "f":
                return answers
        return np.array([*self.classes.tolist(), unknown], dtype=object)

    def without_conversion(self) -> Self:
        """The layout of rows that are already clean."""
        return replace(self, scale=LogitScale())

    def read(self, method: Contract, X: ArrayLike, features: ArrayLike | None) -> Rows:
        """Arrays of the fit's shapes, with their values not yet checked."""
        reader, crops = type(method).__name__, len(self.row_shape) > 1
        rows = read_rows(X, "X", self.row_shape, reader, crops)
        if rows is not X:
            check_names(X, self.names, "X", self.row_shape[-1])
        if features is not None:
            features = usable_features(method, X, features)
        if self.feature_shape is None:
            if features is not None:
                read_rows(features, "features")
                raise ValueError("the fit had no features; leave them out, or fit with them")
            return Rows(rows, None) if self.takes_logits else Rows(None, rows)
        if features is None:
            raise ValueError("the fit had features; pass the features of these rows too")
        vectors = read_rows(features, "features", self.feature_shape, reader, crops)
        if vectors is not features:
            check_names(features, self.feature_names, "features", self.feature_shape[-1])
        check_pairing(rows, vectors)
        return Rows(rows, vectors)

    def arrays(self) -> dict[str, Any]:
        return {
            "classes": self.classes,
            "unknown_label": self.unknown_label,
            "row_shape": self.row_shape,
            "feature_shape": self.feature_shape,
            "column_names": self.names,
            "feature_names": self.feature_names,
            "logit_kind": self.scale.kind,
            "mask": self.scale[1:],
        }

    @classmethod
    def restore(cls, stored: _storage.Stored, method: Contract) -> Self:
        def shape(name: str) -> tuple[int, ...]:
            lengths = tuple(stored.take(name, "i", (None,)).tolist())
            _storage.require(len(lengths) <= 1 + method.takes_crops and min(lengths) > 0, name)
            return lengths

        takes_logits, row_shape = "logits" in method.needs, shape("row_shape")
        feature_shape = None
        if "feature_shape" in stored or len(method.needs) == 2:
            feature_shape = shape("feature_shape")
            paired = method.reads_both() and feature_shape[:-1] == row_shape[:-1]
            _storage.require(paired, "feature_shape does not go with row_shape")
        classes = stored.take_labels("classes", "iuU", row_shape[-1] if takes_logits else None)
        _storage.require(len(classes) >= method.fewest_classes, "there are too few classes")
        names, feature_names = (
            stored.take(name, "Ui", of[-1:]).tolist() if name in stored and of else None
            for name, of in (("column_names", row_shape), ("feature_names", feature_shape))
        )
        scale = LogitScale()
        if stored.version > 1:
            kind, mask = stored.take("logit_kind", "U", ()), stored.take_finite("mask", (3,))
            scale = LogitScale(str(kind), float(mask[0]), float(mask[1]), bool(mask[2]))
            _storage.require(
                scale.kind in KINDS and scale.mask_level < 0 < scale.mask_depth < 1e30, "mask"
            )
        unknown = stored.take("unknown_label", "iU", ()).item()
        return cls(
            classes, unknown, takes_logits, row_shape, feature_shape, names, feature_names, scale
        )
