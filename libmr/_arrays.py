"""Turns whatever a user holds into arrays, and checks plain arguments."""

import math
import numbers
import os
import sys
from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np

from . import _core
from .errors import InputTypeError

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
# Wider than NumPy's ArrayLike, which leaves out tensors.
ArrayLike: TypeAlias = Any

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INDEX: DType = np.dtype(np.intp)

_REFUSED_KINDS = {"U": "text", "S": "text", "T": "text", "M": "date", "m": "time"}


def is_instance(value: object, module: str, name: str) -> bool:
    """Whoever holds such an object has imported its module, so we need not."""
    cls = getattr(sys.modules.get(module), name, None)
    return cls is not None and isinstance(value, cls)


def is_lazy(value: object) -> bool:
    return type(value) is not np.ndarray and is_instance(value, "dask.array", "Array")


def _is_traced(value: object) -> bool:
    if not is_instance(value, "torch", "Tensor"):
        return is_instance(value, "torch.fx", "Proxy")
    torch = sys.modules["torch"]
    return torch.jit.is_tracing() or is_instance(value, "torch._subclasses", "FakeTensor")


def _needs_help(items: list[Any] | tuple[Any, ...]) -> bool:
    """NumPy would drop the masks of rows in a list, and cannot read tensors with gradients."""
    if any(hasattr(kind, "detach") or hasattr(kind, "mask") for kind in set(map(type, items))):
        return True
    return bool(items) and isinstance(items[0], list | tuple) and _needs_help(items[0])


def as_array(value: ArrayLike, name: str) -> Array:
    """An ndarray of any dtype and layout, without a copy where possible. Dask stays lazy."""
    if type(value) is np.ndarray:
        return value
    if is_lazy(value):
        if any(math.isnan(length) for length in value.shape):
            value = value.copy().compute_chunk_sizes()
        if type(value._meta) is not np.ndarray:
            value = value.map_blocks(as_array, name, meta=np.empty((0,) * value.ndim, value.dtype))
        return value
    if _is_traced(value):
        raise TypeError(
            f"{name} is being traced, which would freeze libmr's NumPy results as constants; "
            "put libmr.torch.to_module(detector) in the model instead"
        )
    if is_instance(value, "torch", "Tensor"):
        if value.dtype.is_floating_point and value.dtype.itemsize < 4:
            # NumPy has no bfloat16. As for any input but float32, the result is float64.
            value = value if str(value.dtype) == "torch.float16" else value.detach().cpu().double()
        return value.numpy(force=True)
    if is_instance(value, "numpy.ma", "MaskedArray") and np.ma.is_masked(value):
        raise InputTypeError(f"{name} has masked values; fill or drop them first")
    if hasattr(value, "tocsr"):
        raise InputTypeError(f"{name} is a sparse matrix; pass {name}.toarray()")
    if isinstance(value, list | tuple) and _needs_help(value):
        value = [as_array(item, name) for item in value]
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None


def as_reals(value: ArrayLike, name: str) -> Array:
    """Like ``as_array``, for real numbers only."""
    array = value if type(value) is np.ndarray else _core.array_of_floats(value)
    if array is None:
        array = as_array(value, name)
    dtype = array.dtype
    if dtype.kind in "fiub" or np.can_cast(dtype, FLOAT64):
        return array
    if dtype.kind == "c":  # in scikit-learn's words, which its checks look for
        raise InputTypeError(f"Complex data not supported: {name} holds complex values")
    if dtype.kind != "O":
        found = _REFUSED_KINDS.get(dtype.kind, "structured")
        raise InputTypeError(f"{name} holds {found} values ({dtype}); pass real numbers")
    array = np.asarray(array)
    if array.size and isinstance(array.flat[0], list | np.ndarray):  # a column of vectors
        return as_reals(array.tolist(), name)
    for kind in set(map(type, array.flat)):
        if issubclass(kind, str | bytes):
            raise InputTypeError(f"{name} holds text values; pass real numbers")
        if issubclass(kind, complex | np.complexfloating):
            raise InputTypeError(f"{name} holds complex values; pass real numbers")
        if not hasattr(kind, "__float__"):
            raise InputTypeError(f"{name} holds a {kind.__name__}; pass an array of real numbers")
    return array.astype(FLOAT64)


def is_batches(value: object, ndim: int) -> bool:
    """Whether it is a list of arrays that each have ``ndim`` axes, as a loader gives."""
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(len(getattr(item, "shape", ())) == ndim for item in value)


def join_batches(value: ArrayLike, ndim: int, name: str) -> ArrayLike:
    """One array of ``ndim`` axes from a list of them. Anything else stays as it is."""
    if not is_batches(value, ndim):
        return value
    batches = [as_array(batch, name) for batch in value]
    if len({batch.shape[1:] for batch in batches}) > 1:
        raise ValueError(f"{name} is a list of batches whose rows differ in shape")
    return np.concatenate(batches)


def result_type(array: Array) -> DType:
    return FLOAT32 if array.dtype.char == "f" else FLOAT64


def lossless_type(array: Array) -> DType:
    """The narrowest kernel width that holds the values."""
    return FLOAT32 if array.dtype.char in "fe?bBhH" else FLOAT64


def dense(block: Array, dtype: DType) -> Array:
    """The block as a kernel needs it, which is itself when it already is so."""
    if block.dtype.char == "e" and dtype.char in "fd":
        block = _core.widen_halves(block)
    block = np.asarray(block, dtype, order="C")
    return block if block.flags.aligned else block.copy()


def frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array


def _memory_limit() -> float:
    # Windows has no sysconf, but does not overcommit, so there NumPy refuses.
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_memory(size: int, what: str) -> None:
    """Refuses at once what the system might grant and then kill the process for using."""
    if size > 1 << 28 and size > (limit := _memory_limit()):
        raise MemoryError(
            f"{what} needs {size / 1e9:,.1f} GB, but the machine has {limit / 1e9:,.1f} GB; "
            "work on part of the input at a time"
        )


def allocate(shape: tuple[int, ...], dtype: DType) -> Array:
    if (size := math.prod(shape) * dtype.itemsize) > 1 << 28:
        require_memory(size, f"a result of shape {shape}")
    return np.empty(shape, dtype)


def as_number(value: Any, name: str, low: float, high: float, bounds: str = "[]") -> float:
    """A real number between two bounds, each closed or open as ``bounds`` spells it."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        if hasattr(value, "fit") or hasattr(value, "forward"):
            raise InputTypeError(
                f"{name} must be a number, not a {type(value).__name__}. A detector holds no "
                "classifier: pass its outputs to fit, or use libmr.sklearn.OpenSetClassifier"
            )
        if shape := tuple(getattr(value, "shape", ())):
            raise InputTypeError(
                f"{name} must be a number, not an array of shape {shape}; check the order of the "
                "arguments, and pass labels only where the call has a place for them"
            )
        raise InputTypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    above = number >= low if bounds[0] == "[" else number > low
    below = number <= high if bounds[1] == "]" else number < high
    if not (above and below):
        raise ValueError(f"{name} must be in {bounds[0]}{low:g}, {high:g}{bounds[1]}, not {value}")
    return number


def as_count(value: Any, name: str, least: int, most: int = 2**53) -> int:
    number = as_number(value, name, -math.inf, math.inf) if value == value else math.nan
    if not (number.is_integer() and number >= least):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value}")
    if number > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value}")
    return int(number)


def as_choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
