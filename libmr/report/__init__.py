"""Compares detectors on a test set, and shows what was found."""

from .comparison import compare
from .results import Report

__all__ = ["Report", "compare"]
