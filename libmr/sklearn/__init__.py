"""A scikit-learn classifier that can answer "unknown". Importing this imports scikit-learn."""

from ._classifier import OpenSetClassifier

__all__ = ["OpenSetClassifier"]
