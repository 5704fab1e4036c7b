"""Detectors: classifiers that can answer "unknown"."""

from .evm import EVM
from .meta import MetaRecognizer
from .openmax import OpenMax
from .softmax import MaxSoftmax

__all__ = ["EVM", "MaxSoftmax", "MetaRecognizer", "OpenMax"]
