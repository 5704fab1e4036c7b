"""The base of the standard methods that read features."""

from .._detector.base import Detector
from .._detector.contract import State

# BLAS repacks its other operand for each block, so a block needs a few hundred rows.
FEWEST_ROWS = 512


class FeatureDetector(Detector):
    needs = ("logits", "features")
    fits_in_blocks = True

    def block_length(self, state: State) -> int | None:
        layout = self._fitted_layout
        width = layout.row_shape[0] + (layout.feature_shape or (0,))[0]
        return None if self.threaded else max(FEWEST_ROWS, (1 << 17) // width)
