"""Detectors: classifiers that can answer "unknown"."""

from .embedding import EmbeddingRecognizer
from .evm import EVM
from .meta import MetaRecognizer
from .openmax import OpenMax
from .softmax import MaxSoftmax

__all__ = ["EVM", "EmbeddingRecognizer", "MaxSoftmax", "MetaRecognizer", "OpenMax"]
