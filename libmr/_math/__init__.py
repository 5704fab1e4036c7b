"""The pieces that detectors share.

A function that takes ``xp`` is written on the array API, so NumPy, PyTorch and ONNX all run it.
Some hand NumPy arrays to a C kernel instead, and a test holds each kernel to its definition.
"""

from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

# An array API namespace, and one of its arrays.
Namespace: TypeAlias = Any
Tensor: TypeAlias = Any


def extended(xp: ModuleType, **functions: Any) -> Namespace:
    """The namespace with these functions added or replaced."""
    return SimpleNamespace(**vars(xp) | functions)


@cache
def numpy_namespace() -> Namespace:
    """NumPy as the standard has it, whatever its version."""
    from array_api_compat import numpy as standard

    return extended(standard, clip=_clip)


def _clip(x: Tensor, /, min: Any = None, max: Any = None) -> Tensor:
    """The wrapper's broadcasts its bounds, and NumPy's is fast only when it has both."""
    if x.dtype.kind != "f":
        return x.clip(min, max)
    low, high = -np.inf if min is None else min, np.inf if max is None else max
    return x.clip(low, high).astype(x.dtype, copy=False)
