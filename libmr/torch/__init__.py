"""Between PyTorch networks and detectors. Importing this imports PyTorch."""

from ._activations import Activations, activations
from ._module import to_module

__all__ = ["Activations", "activations", "to_module"]
