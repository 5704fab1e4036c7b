"""The pieces that detectors share.

A function that takes ``xp`` is written on the array API, so NumPy, PyTorch and ONNX all run it.
Some hand NumPy arrays to a C kernel instead, and a test holds each kernel to its definition.
"""

from typing import Any, TypeAlias

# An array API namespace, and one of its arrays.
Namespace: TypeAlias = Any
Tensor: TypeAlias = Any
