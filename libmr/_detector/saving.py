"""A detector as named arrays, and back. A file names its class, and never holds code."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _storage
from .._arrays import Array, as_array
from .._math import numpy_namespace
from .calibration import Calibration
from .layout import Layout
from .model import Model, define
from .rows import Rows

STATE, PARAMS = "state.", "params."


def model_arrays(model: Model) -> dict[str, Array]:
    entries = {"module": type(model.method).__module__, **model.layout.arrays()}
    if (calibration := model.calibration) is not None:
        entries |= calibration.arrays()
    entries |= {STATE + name: array for name, array in model.state.items()}
    present = {name: value for name, value in entries.items() if value is not None}
    return _storage.stamped(type(model.method).__qualname__, present)


def restore_model(method: Any, stored: _storage.Stored) -> Model:
    """``method`` is an unfitted detector with the parameters of the fit."""
    layout = method._layout = Layout.restore(stored, method)
    if stored.version > 1:
        state = method.read_state(stored.within(STATE))
    else:  # the state stood among the other entries, and there is one that it must not see
        state = method.read_state(stored.without("threshold"))
    return Model(method, layout, state, Calibration.restore(stored, len(layout.classes)))


def check_by_scoring(model: Model) -> None:
    """Scores one row, which fails if the stored arrays do not go together."""
    layout = model.layout
    shapes = (
        (layout.row_shape, layout.feature_shape)
        if layout.takes_logits
        else (None, layout.row_shape)
    )
    stored_values = sum(array.size for array in model.state.values()) + len(layout.classes)
    sizes = [np.prod(shape, dtype=float) for shape in shapes if shape]
    if model.kernel is not None or max(sizes) > stored_values + (1 << 20):
        return  # read_state has checked it, or the file names a row too large to make up
    xp = numpy_namespace()
    rows = Rows(*[None if shape is None else np.ones((1, *shape)) for shape in shapes])
    try:
        with np.errstate(all="ignore"):
            found = define(model.method, xp, model.state_in(np.dtype(float)), rows)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        _storage.require(False, f"{type(model.method).__name__} cannot score with it ({error!r})")
    _storage.require(np.shape(found.scores) == (1,), "its arrays have the wrong shapes")


def param_arrays(params: Mapping[str, Any]) -> dict[str, Array]:
    """JSON, in which arrays and tuples are marked by objects of one key."""
    arrays: dict[str, Array] = {}

    def encode(value: Any, name: str) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | tuple):
            items = [encode(item, name) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, dict):
            return {"dict": encode(list(value.items()), name)}
        if hasattr(value, "__array__") and (array := as_array(value, name)).dtype.kind in "fiubU":
            arrays[key := f"{PARAMS}{len(arrays)}"] = array
            return {"array": key}
        raise TypeError(
            f"cannot save the parameter {name}={value!r}: a file holds only numbers, text and "
            "arrays; pickle the detector instead"
        )

    text = json.dumps({name: encode(value, name) for name, value in params.items()})
    return arrays | {"params": np.array(text)}


def restore_params(stored: _storage.Stored) -> dict[str, Any]:
    def decode(value: Any) -> Any:
        match value:
            case {"array": str(key)}:
                return stored.take(key, "fiubU", stored.shape(key))
            case {"tuple": list(items)}:
                return tuple(decode(items))
            case {"dict": list(items)}:
                return dict(decode(items))
            case list(items):
                return list(map(decode, items))
        return value

    params = json.loads(str(stored.take("params", "U", ())))
    _storage.require(isinstance(params, dict), "params is not a JSON object")
    return {name: decode(value) for name, value in params.items()}


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "libmr"


def find_class(base: type, stored: _storage.Stored) -> Any:
    """The subclass of ``base`` that a file names, among those that are defined."""
    module = str(stored.take("module", "U", ())) if stored.version > 1 else "libmr"
    defined = [base]
    for cls in defined:
        defined += cls.__subclasses__()
    named = [
        cls
        for cls in dict.fromkeys(defined[1:])
        if cls.__qualname__ == stored.kind and _is_ours(cls.__module__) == _is_ours(module)
    ]
    # A class may have moved, as from a script to a module. A notebook's last definition counts.
    found = [cls for cls in named if cls.__module__ == module] or named
    if len({cls.__module__ for cls in found}) == 1:
        return found[-1]
    if _is_ours(module):
        raise ValueError(f"it holds a {stored.kind!r}, which needs a newer libmr")
    problem = "several other modules define that name" if found else "that class is not defined"
    raise ValueError(f"it holds a {stored.kind!r} from {module!r}, but {problem}; import it first")
