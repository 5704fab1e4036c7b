"""What the methods that store their training features share."""

import numpy as np

from .. import _blocks
from .._arrays import Array, allocate, lossless_type
from .._detector.contract import State
from .._detector.repeats import sketch
from .._detector.rows import Source
from .._math.vectors import unit_length
from ._common import FeatureDetector


def unit_bank(rows: Source, codes: Array) -> Array:
    """(d, m): the known rows' features at unit length. BLAS packs this layout fastest."""
    known, features = np.flatnonzero(codes >= 0), rows.only_features()
    width = rows.features.shape[1]
    bank = allocate((width, len(known)), lossless_type(rows.features))
    for span in _blocks.spans(len(known), 8 * _blocks.tiles.BLOCK // width):
        bank[:, span] = unit_length(np, features.fetch(known[span]).features).T
    return bank


class BankDetector(FeatureDetector):
    def block_length(self, state: State) -> int:
        return _blocks.tiles.PRODUCT_ROWS

    def memorized_rows(self, state: State) -> Array:
        return sketch(state["bank"].T)
