"""Between PyTorch networks and detectors. Importing this imports PyTorch."""

from ._activations import Activations, activations

__all__ = ["Activations", "activations"]
