"""Traces a detector's array-API definition into an ONNX graph."""

import json
import math
from typing import Any

import numpy as np

from .. import __version__, _storage
from .._arrays import DType
from .._math import extended
from .contract import State
from .export import Predictor
from .rows import Rows

try:
    import ndonnx
    from spox.opset.ai.onnx import v21 as operators
except ModuleNotFoundError:
    raise ModuleNotFoundError("to_onnx needs ndonnx: pip install ndonnx") from None

# Protocol Buffers cannot hold more.
LARGEST_FILE = 2**31 - 2**24


def _top_k(rows: Any, k: int) -> tuple[Any, Any]:
    values, places = operators.top_k(rows.unwrap_spox(), operators.const([k]), axis=1)
    return ndonnx.asarray(values), ndonnx.asarray(places)


def _scatter(*rows_columns_values: Any) -> Any:
    parts = (part.unwrap_spox() for part in rows_columns_values)
    return ndonnx.asarray(operators.scatter_elements(*parts, axis=1))


def _matmul(a: Any, b: Any) -> Any:
    """ndonnx's own is inside a branch, where ONNX Runtime cannot fuse it with a transpose."""
    return ndonnx.asarray(operators.matmul(a.unwrap_spox(), b.unwrap_spox()))


def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
    if math.isinf(ord):
        return (ndonnx.max if ord > 0 else ndonnx.min)(abs(x), axis=axis, keepdims=keepdims)
    return ndonnx.sum(abs(x) ** ord, axis=axis, keepdims=keepdims) ** (1 / ord)


class _Linalg:
    """The part of the standard's optional ``linalg`` that ONNX has operators for."""

    vector_norm = staticmethod(_vector_norm)

    def __getattr__(self, name: str) -> Any:
        if name in ("matmul", "matrix_transpose", "tensordot", "vecdot"):
            return getattr(ndonnx, name)
        raise NotImplementedError(f"ONNX has no linalg.{name}; do that step in fit_state")


def write_graph(
    path: _storage.FilePath, predictor: Predictor, state: State, threshold: Any, dtype: DType
) -> None:
    arrays = {name: value for name, value in state.items() if isinstance(value, np.ndarray)}
    if (size := sum(array.nbytes for array in arrays.values())) > LARGEST_FILE:
        raise ValueError(f"an ONNX file holds 2 GB, but this detector has {size / 1e9:.1f} GB")
    layout = predictor.layout
    inputs = {
        name: ndonnx.argument(shape=("batch", *(shape or ())), dtype=ndonnx.from_numpy_dtype(dtype))
        for name, shape in zip(layout.inputs, (layout.row_shape, layout.feature_shape))
    }
    constants = {name: ndonnx.asarray(array) for name, array in arrays.items()}
    index, score = predictor(
        extended(
            ndonnx, select_top_k=_top_k, scatter_in_rows=_scatter, matmul=_matmul, linalg=_Linalg()
        ),
        {**state, **constants},
        Rows(**inputs),
    )

    graph = ndonnx.build(inputs, {"index": index, "score": score})
    graph.producer_name, graph.producer_version = "libmr", __version__
    for output in graph.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "batch"
    metadata = {
        "detector": type(predictor.method).__name__,
        "classes": layout.classes.tolist(),
        "unknown_label": layout.unknown_label,
        # JSON has no infinity.
        "threshold": np.nan_to_num(threshold).tolist(),
    }
    for key, value in metadata.items():
        graph.metadata_props.add(key=key, value=json.dumps(value))
    _storage.write_atomically(path, lambda file: file.write(graph.SerializeToString()))
