"""One small model of each kind. Run it with a new folder to record a new format version."""

import pickle
import sys
from pathlib import Path

import numpy as np

import libmr

KINDS = ("Weibull", "MR", "OpenMax", "MaxSoftmax", "EVM", "MetaRecognizer")
VERSION_2_KINDS = (*KINDS, "EmbeddingRecognizer", *libmr.baselines.standard())

# Not random, so that the recorded scores do not depend on NumPy's generators.
CODES = np.arange(60) % 3
FEATURES = np.sin(np.arange(360.0) ** 2).reshape(60, 6) + 3 * np.eye(6)[CODES]
LOGITS = 2 * FEATURES[:, :3]
NAMES = np.array(["a", "b", "é"])[CODES]


def inputs_of(model, shift=0.0):
    if "logits" not in model.needs:
        return FEATURES + shift, None
    return LOGITS + shift, FEATURES + shift


def build(kind):
    if kind == "Weibull":
        values = np.where(CODES == 2, 1.0, FEATURES[:, 5])
        return libmr.fit_high(values, 8, groups=NAMES, translate=10000, errors="nan")
    if kind == "MR":
        model = libmr.MR()
        model.fit_low(FEATURES[:, 5], 8)
        return model
    options = {"OpenMax": {"alpha": 2, "tailsize": np.int64(8)}, "EVM": {"cover_threshold": 0.9}}
    options["ViM"] = {"head": ((2 * np.eye(3, 6)).tolist(), None)}
    cls = getattr(libmr, kind, None) or getattr(libmr.baselines, kind)
    model = cls(unknown_label="?", **options.get(kind, {}))
    X, features = inputs_of(model)
    model.fit(X, NAMES, features)
    if kind == "EmbeddingRecognizer":
        model.learn_unknown(-FEATURES[:5])
    held_out = (
        array if array is None else array + np.cos(array * 40) / 2 for array in (X, features)
    )
    return model.calibrate(*held_out, reject=0.2, per_class=kind == "OpenMax")


def scores_of(model):
    if isinstance(model, libmr.MR):
        return model.w_score_vector(FEATURES[:, 4])
    if isinstance(model, libmr.Weibull):
        return np.vstack([model.w_score(FEATURES[:, 3:]), np.log(model.confidence_interval())])
    test = inputs_of(model, 0.3)
    rejected = model.predict(*test) == "?"
    proba = model.predict_proba(*test) if type(model).__name__ in KINDS else np.empty((60, 0))
    return np.column_stack([proba, model.score_samples(*test), rejected])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    for kind in VERSION_2_KINDS:
        build(kind).save(folder / f"{kind}.npz")
        (folder / f"{kind}.pickle").write_bytes(pickle.dumps(build(kind), protocol=3))
    scores = {kind: scores_of(build(kind)) for kind in VERSION_2_KINDS}
    np.savez_compressed(folder / "scores.npz", **scores)
