"""What a fitted detector holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from .. import _labels, _storage
from .._arrays import Array
from .inputs import Rows


class Verdicts(NamedTuple):
    best: Array  # the place of the best known class
    scores: Array
    unknown_wins: Array


class Model:
    """What a fit learns. It never changes, so threads and lazy results can share it."""

    # For _blocks.map_blocks.
    block_options: Mapping[str, Any] = {}

    def judge(self, rows: Rows, proba: Array | None) -> Verdicts:
        """Scores a block of rows, and fills ``proba`` if it is given."""
        raise NotImplementedError

    def stored_share(self, rows: Rows) -> float:
        """About how many of the rows are training rows that the model has kept."""
        return 0.0

    def arrays(self) -> dict[str, Any]:
        """What the model file holds."""
        return {}


M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Layout:
    """What a row looked like in the fit."""

    classes: Array
    row_shape: tuple[int, ...]
    feature_shape: tuple[int, ...] | None
    names: list[str] | None
    feature_names: list[str] | None
    unknown_label: int | str

    @cached_property
    def answers(self) -> Array:
        """The classes, then the unknown label, in a dtype that holds both."""
        unknown = self.unknown_label
        if isinstance(unknown, str) == _labels.is_text(self.classes):
            answers = np.array([*self.classes.tolist(), unknown])
            if answers.dtype.kind != "f":
                return answers
        return np.array([*self.classes.tolist(), unknown], dtype=object)

    def arrays(self) -> dict[str, Any]:
        return {
            "classes": self.classes,
            "unknown_label": self.unknown_label,
            "row_shape": self.row_shape,
            "feature_shape": self.feature_shape,
            "column_names": self.names,
            "feature_names": self.feature_names,
        }

    @classmethod
    def restore(cls, stored: _storage.Stored, logits: bool, features: bool, crops: bool) -> Self:
        """The flags say what the detector takes."""

        def shape(name: str) -> tuple[int, ...]:
            lengths = tuple(stored.take(name, "i", (None,)).tolist())
            _storage.require(len(lengths) <= 1 + crops and min(lengths) > 0, name)
            return lengths

        row_shape = shape("row_shape")
        feature_shape = shape("feature_shape") if "feature_shape" in stored else None
        _storage.require(
            feature_shape is None or (features and feature_shape[:-1] == row_shape[:-1]),
            "feature_shape does not go with row_shape",
        )
        classes = stored.take_labels("classes", "iuU", row_shape[-1] if logits else None)
        _storage.require(len(classes) >= 2, "there are fewer than 2 classes")
        names, feature_names = (
            stored.take(name, "U", of[-1:]).tolist() if name in stored and of else None
            for name, of in (("column_names", row_shape), ("feature_names", feature_shape))
        )
        unknown_label = stored.take("unknown_label", "iU", ()).item()
        return cls(classes, row_shape, feature_shape, names, feature_names, unknown_label)


@dataclass(frozen=True)
class Fitted(Generic[M]):
    """A detector's whole state. It is replaced in one step, so a failed fit changes nothing."""

    layout: Layout
    model: M
    threshold: float | None = None
