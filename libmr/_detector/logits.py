"""Turns what classifiers give into plain logits: probabilities, and rows with masked classes."""

import math
from typing import NamedTuple, Self

import numpy as np

from .. import _core
from .._arrays import FLOAT64, Array, dense, lossless_type
from .._math import Namespace, Tensor, numpy_namespace
from .._math.ranges import if_in_range, in_safe_width
from .._math.softmax import logsumexp

KINDS = ("logits", "probabilities", "log-probabilities", "unchecked")
# Users mask a class with -1e4 or less, and bfloat16 rounds that to -9984. See csrc/openmax.h.
MASK_LEVEL = -9900.0
# This far under the top logit, a probability is 0 even in float64.
VANISHING_DEPTH = 1000.0
# How far from 1 the sum of probabilities in half precision may be.
HALF_ROUNDING = 6e-3


def _kind_of(sample: Array) -> str:
    """Whether rows are "logits" or "probabilities". What is neither is an error."""
    if not (low := float(sample.min())) >= 0 or not 0 < (high := float(sample.max())) <= 100:
        return "logits"
    sums = sample.sum(axis=-1, dtype=FLOAT64)
    # A binary classifier's row [0, z] can sum to 1 by chance.
    if np.abs(sums - 1).max() < (HALF_ROUNDING if sample.size >= 8 else 1e-6 * (low > 0)):
        return "probabilities"
    if sample.size < 64 or np.unique(sample, axis=0).size < 64:  # too few values to tell
        return "logits"
    if high <= 1:
        raise ValueError(
            "X lies between 0 and 1, but its rows do not sum to 1, so it is neither logits nor "
            "probabilities. For sigmoid outputs pass the values before the sigmoid, for rounded "
            "probabilities the exact ones, and for similarities their product with the logit scale"
        )
    if np.median(np.abs(sums - 100)) <= 1:
        raise ValueError("the rows of X sum to 100, as percentages do; pass X / 100")
    return "logits"


def _normalisers(logits: Array) -> Array:
    """How far from 0 the ``logsumexp`` of each of the first rows is."""
    rows = logits[:32].reshape(-1, logits.shape[-1])
    return np.abs(logsumexp(np, dense(rows, lossless_type(rows))))


class LogitScale(NamedTuple):
    """How to read a classifier's outputs. A fit finds it from its first rows."""

    kind: str = "unchecked"
    # A logit under this, and far under its row's top, masks its class.
    mask_level: float = -1e30
    # A masked class is given a logit at least this far under the top one.
    mask_depth: float = 10.0
    # Whether the training rows had masks too, as the zeros of a forest's probabilities are.
    masked_in_fit: bool = False

    @classmethod
    def of(cls, logits: Array) -> Self:
        count = max(32, (1 << 14) // math.prod(logits.shape[1:]))
        with np.errstate(all="ignore"):  # a later pass names any row that is not finite
            sample = np.asarray(logits[:count], FLOAT64).reshape(-1, logits.shape[-1])
            kind = _kind_of(sample)
            if kind == "probabilities":
                sample = np.log(sample)
            elif _normalisers(sample).max() < HALF_ROUNDING:
                kind = "log-probabilities"
            elif np.mean(((sample >= 0) & (sample <= 1)).all(axis=1)) > 0.1:
                kind = "unchecked"  # such logits cannot be told from probabilities
            # Log-likelihoods reach any depth. Only a gap above it marks -1e4 as a mask.
            gapless = ((sample < -1000) & (sample > MASK_LEVEL)).any()
            level = cls().mask_level if gapless else MASK_LEVEL
            depths = sample.max(axis=1, keepdims=True) - sample
            masked = (sample <= level) & (depths > -MASK_LEVEL / 2)
            if masked.any():  # it must look less likely than any class that is not masked
                depth = depths[~masked].max(initial=0) + math.log(2)
            else:
                depth = np.median(depths.sum(axis=1)) / max(sample.shape[1] - 1, 1)
        return cls(kind, level, float(depth) if 0 < depth < 1e30 else 1.0, bool(masked.any()))

    def check_query(self, logits: Array) -> None:
        """Refuses rows of another kind than the fit's."""
        if self.kind == "logits":
            # Two values rule out nearly all rows of logits, at no cost to a small call.
            most = 100 if logits.size >= 64 else 1
            suspect = 0 <= logits.item(0) <= most and 0 <= logits.item(-1) <= most
            if (
                suspect
                and logits.item(logits[0].argmin()) >= 0
                and _kind_of(logits[:32]) != "logits"
            ):
                raise ValueError(
                    "X looks like probabilities, since its rows sum to 1, but the fit had "
                    "logits; pass the logits, from before the softmax"
                )
        elif self.kind == "probabilities":
            sums = logits[:32].sum(axis=-1, dtype=FLOAT64)
            if logits.min() < 0 or logits.max() > 1.01 or np.median(np.abs(sums - 1)) > 0.05:
                raise ValueError(
                    "the fit had probabilities, but X is not rows between 0 and 1 that sum to 1; "
                    "pass the same kind of output"
                )

    def check_offset(self, logits: Array) -> None:
        """Refuses log-probabilities after a fit on logits, and the reverse."""
        if self.kind == "logits" and logits.item(0) <= 0 and logits.item(-1) <= 0:
            # A few rows of logits could come near by chance.
            tolerance = HALF_ROUNDING if len(logits) >= 4 else 2e-6
            top = logits.item(logits[0].argmax())  # which rules out most rows at little cost
            wrong = top < tolerance and _normalisers(logits[:4]).max() < tolerance
        else:
            wrong = self.kind == "log-probabilities" and _normalisers(logits).max() > 0.05
        if wrong:
            raise ValueError(
                f"the fit had {self.kind}, and X does not. This method reads the offset of the "
                "logits, which a log-softmax removes; pass the same kind of output"
            )

    def convert(self, xp: Namespace, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Finite logits, and which were masked. A masked class looks like any other loser."""
        logits = xp.log(outputs) if self.kind == "probabilities" else outputs
        top = xp.max(logits, axis=-1, keepdims=True)
        masked = (logits <= self.mask_level) & (logits < top + MASK_LEVEL / 2)
        losers = xp.sum(xp.astype(~masked, logits.dtype), axis=-1, keepdims=True) - 1
        depths = xp.sum(xp.where(masked, 0.0, top - logits), axis=-1, keepdims=True)
        depth = xp.clip(depths / xp.clip(losers, 1.0, None), self.mask_depth, 1e30)
        return xp.where(masked, top - depth, logits), masked

    def best_if_plain(self, block: Array) -> Array | None:
        """Each row's best column, if ``clean`` would leave the block as it is."""
        if self.kind == "probabilities" or block.ndim > 2:
            return None
        return _core.best_classes(dense(block, lossless_type(block)), -MASK_LEVEL)

    def clean(self, block: Array) -> tuple[Array, Array | None]:
        """``convert`` in a safe float width, with None if no class is masked."""
        if self.kind != "probabilities" and (plain := if_in_range(block, -MASK_LEVEL)) is not None:
            return plain, None
        xp = numpy_namespace()
        with np.errstate(all="ignore"):
            outputs = dense(block, lossless_type(block))
            logits, masked = self.convert(xp, outputs)
        return in_safe_width(logits), masked if masked.any() else None


def impute(xp: Namespace, logits: Tensor, masked: Tensor, usual: Tensor) -> Tensor:
    """Gives masked classes the logits that they usually have when the row's best class wins.

    ``usual`` is (C, C), with the mean logits of each class's rows.
    """
    expected = xp.take(usual, xp.argmax(logits, axis=1), axis=0)
    given = xp.astype(~masked, logits.dtype)
    offset = xp.sum((logits - expected) * given, axis=1) / xp.sum(given, axis=1)
    top = xp.max(logits, axis=1, keepdims=True)
    ceiling = top - 0.1 * (top - xp.min(logits, axis=1, keepdims=True))
    return xp.where(masked, xp.minimum(expected + offset[:, None], ceiling), logits)
