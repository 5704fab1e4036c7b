"""The base of the standard methods that read features."""

import numpy as np

from .. import _blocks
from .._arrays import FLOAT32, Array
from .._detector.base import Detector
from .._detector.contract import State
from .._detector.repeats import SKETCH_WIDTH, sketch
from .._detector.rows import Source


class FeatureDetector(Detector):
    needs = ("logits", "features")
    fits_in_blocks = True

    def _sketch_if_few(self, rows: Source, codes: Array, few: int) -> State:
        """Lets ``calibrate`` refuse training rows that are few enough to be overfitted."""
        if len(known := np.flatnonzero(codes >= 0)) > few:
            return {}
        sketches = rows.only_features().map(
            lambda b: sketch(b.features), FLOAT32, (SKETCH_WIDTH,), threaded=False
        )
        return {"sketch": np.asarray(sketches)[known]}

    def memorized_rows(self, state: State) -> Array | None:
        return state.get("sketch")

    def derive_state(self, state: State) -> State:
        return {name: value for name, value in state.items() if name != "sketch"}

    def block_length(self, state: State) -> int | None:
        layout = self._fitted_layout
        width = layout.row_shape[0] + (layout.feature_shape or (0,))[0]
        return None if self.threaded else max(_blocks.tiles.PRODUCT_ROWS, (1 << 17) // width)
