"""From the arguments of ``fit`` to a model."""

from dataclasses import replace
from typing import Any

import numpy as np

from .. import _labels
from .._arrays import INDEX, Array, ArrayLike, frozen, is_batches, lossless_type
from .._math.indexing import best_columns
from .._math.ranges import if_in_range
from .._math.softmax import pool_crops
from ..errors import FitError
from . import inputs
from .classes import as_unknown_label, check_agreement, check_logit_columns, read_classes
from .contract import CLASS_MEANS, Contract, State
from .layout import Layout, usable_features
from .logits import VANISHING_DEPTH, LogitScale
from .model import Model
from .rows import Rows, Source, clean, in_one_width


def read_training_data(
    method: Any, X: ArrayLike, y: ArrayLike, features: ArrayLike | None
) -> tuple[Layout, Source, Array]:
    """The layout, the rows with their values checked, and the labels' codes."""
    name, takes_logits = type(method).__name__, "logits" in method.needs
    if not method.needs or not set(method.needs) <= {"logits", "features"}:
        raise TypeError(f'{name}.needs must be a tuple of "logits", "features" or both')
    unknown_label = as_unknown_label(method.unknown_label)
    # A list of 2-d arrays holds rows of crops if there is a label for each, and else batches.
    listed_crops = is_batches(X, 2) and y is not None and len(_labels.as_labels(y, "y")) == len(X)
    crops = method.takes_crops and (is_batches(X, 3) or (listed_crops and len(X[0]) > 1))
    rows = inputs.read_rows(X, "X", crops=crops)
    if rows.ndim > 2 + method.takes_crops:
        wanted = "(n, C) or (n, crops, C)" if method.takes_crops else "2-d"
        raise ValueError(f"X must be {wanted} for {name}, not of shape {rows.shape}")
    vectors = feature_names = None
    if (features := usable_features(method, X, features)) is not None:
        vectors = inputs.read_rows(features, "features", crops=rows.ndim > 2)
        inputs.check_pairing(rows, vectors)
        feature_names = inputs.column_names(features, vectors.shape[-1])
    elif len(method.needs) == 2:
        raise ValueError(f"{name} needs the features too: fit(logits, y, features=features)")

    classes, codes = read_classes(y, len(rows), unknown_label)
    if len(classes) < method.fewest_classes:
        raise FitError(
            f"y has {len(classes)} class(es) apart from unknown_label={unknown_label!r}; "
            f"{name} needs at least {method.fewest_classes}"
        )
    names, scale = inputs.column_names(X, rows.shape[-1]), LogitScale()
    if takes_logits:
        check_logit_columns(rows.shape[-1], names, classes)
        scale = LogitScale.of(rows)
        if method.needs_logit_offset and scale.kind.endswith("probabilities"):
            raise ValueError(
                f"X holds {scale.kind}, but {name} needs the offset of the logits, which a softmax "
                "removes; pass the logits"
            )
        if method.reads_softmax_only:
            scale = scale._replace(mask_depth=VANISHING_DEPTH)
    shapes = rows.shape[1:], None if vectors is None else vectors.shape[1:]
    layout = Layout(
        frozen(classes), unknown_label, takes_logits, *shapes, names, feature_names, scale
    )
    parts = Rows(rows, vectors) if takes_logits else Rows(None, rows)
    source = Source(parts.logits, parts.features, scale, title=name if method.progress else None)
    source = _checked(source)
    if takes_logits:
        check_agreement(source.predicted, codes, classes)
    return layout, source, codes


def _checked(source: Source) -> Source:
    """Checks every value and classifies every row, in one pass."""
    scale = source.scale

    def work(out: Array, block: Rows, start: int) -> None:
        logits, features = block
        if logits is not None and (best := scale.best_if_plain(logits)) is not None:
            out[...] = best
            if features is None or if_in_range(features) is not None:
                return
        rows, masked = clean(block, scale, start)
        out[...] = classify(rows)
        widened = any(a is not None and a.dtype != lossless_type(b) for a, b in zip(rows, block))
        if widened or masked is not None:  # a Dask worker can report this only in its result
            np.invert(out, out=out)

    marked = np.asarray(source.map_unchecked(work, INDEX, progress=source.stage("checking")))
    if marked.min() >= 0:
        return replace(source, predicted=marked, plain=scale.kind != "probabilities")
    return replace(source, predicted=np.maximum(marked, ~marked))


def classify(rows: Rows) -> Any:
    """Each row's best logit column, or 0 without logits."""
    return 0 if rows.logits is None else best_columns(np, pool_crops(np, rows.logits))


def fit_model(method: Contract, layout: Layout, source: Source, codes: Array) -> Model:
    if method.fits_in_blocks:
        state = _as_state(method, method.fit_state(source, codes))
    elif type(method).fit_state is Contract.fit_state:
        state = {}
    else:
        known = slice(None) if codes.min() >= 0 else np.flatnonzero(codes >= 0)
        # Read-only, and the state is copied, because these may be views of the user's arrays.
        parts = in_one_width(source.fetch(known))
        rows = Rows(*[None if part is None else frozen(part.view()) for part in parts])
        state = _as_state(method, method.fit_state(rows, codes[known]))
        state = {name: array.copy() for name, array in state.items()}
    if not layout.takes_logits and type(method).assess_rows is Contract.assess_rows:
        state[CLASS_MEANS] = source.class_statistics(codes, len(layout.classes)).means
    return Model(method, layout, state)


def _as_state(method: Contract, state: State) -> dict[str, Array]:
    # In the order that a file has, since BLAS rounds differently in another.
    arrays = {name: np.asarray(value, order="C") for name, value in dict(state).items()}
    for name, array in arrays.items():
        if not isinstance(name, str) or array.dtype.kind not in "fiubU":
            raise TypeError(
                f"{type(method).__name__}.fit_state must give named arrays of numbers or text, "
                f"but {name!r} holds {type(state[name]).__name__}"
            )
    return arrays
