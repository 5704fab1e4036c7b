"""Times the standard methods beside pytorch-ood's on one thread, and compares their rankings.

Files are as for accuracy.py, with the head. Without any, it makes up 1,000 classes of 2,048
features. "Product" is the bare matrix product that a method cannot do without.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import harness
import numpy as np
import torch
from harness import duration, race, times
from scipy.stats import spearmanr
from threadpoolctl import threadpool_limits

import libmr

QUERIES = 2048


def made_up(n: int = 20_000, classes: int = 1000, width: int = 2048) -> dict[str, np.ndarray]:
    rng, labels = np.random.default_rng(0), np.arange(n + QUERIES) % classes
    centres = rng.standard_normal((classes, width), np.float32)
    features = np.maximum(centres[labels] + rng.standard_normal((len(labels), width), "f4") / 2, 0)
    means = np.maximum(centres, 0)
    weight = (means - means.mean(axis=0)) * np.float32(40 / width)
    bias = -np.einsum("ij,ij->i", weight, means + means.mean(axis=0)) / 2
    data = {"head_weight": weight, "head_bias": bias}
    for part, rows in (("train", slice(n)), ("test", slice(n, None))):
        data |= {f"{part}_features": features[rows], f"{part}_labels": labels[rows]}
        data[f"{part}_logits"] = features[rows] @ weight.T + bias
    return data


def load(module: str, name: str) -> type:
    return getattr(harness.load_pytorch_ood(f"detector.{module}"), name)


def head_layer(data: dict[str, np.ndarray]) -> torch.nn.Linear:
    head = torch.nn.Linear(*data["head_weight"].shape[::-1]).requires_grad_(False)
    head.weight[:], head.bias[:] = map(torch.tensor, (data["head_weight"], data["head_bias"]))
    return head


def their_fits(data: dict[str, np.ndarray]) -> dict[str, Callable[[], Any]]:
    """For each method that learns from features, the call that gives it fitted."""
    train, labels = torch.tensor(data["train_features"]), torch.tensor(data["train_labels"]).long()
    head = head_layer(data)
    arguments = {
        "Mahalanobis": ("mahalanobis", "Mahalanobis"),
        "RelativeMahalanobis": ("rmd", "RMD"),
        "KNN": ("knn", "KNN"),
        "NNGuide": ("nnguide", "NNGuide", head),
        "ViM": ("vim", "ViM", train.shape[1] // 2, head.weight, head.bias),
        "FDBD": ("fdbd", "fDBD", head),
        "NCI": ("nci", "NCI", head),
    }

    def fit(module: str, name: str, *given: Any) -> Any:
        method = load(module, name)(None, *given)
        method.fit_features(train, labels)
        return method

    return {name: partial(fit, *given) for name, given in arguments.items()} | {
        "ReAct": lambda: load("react", "ReAct")(None, head).fit_feature_maps(train, labels)
    }


def their_methods(
    data: dict[str, np.ndarray], skip: Sequence[str] = ()
) -> dict[str, Callable[..., torch.Tensor]]:
    """Functions of (logits, features) tensors, with our default settings."""
    on_logits = {
        "MaxLogit": load("maxlogit", "MaxLogit")(None),
        "Energy": load("energy", "EnergyBased")(None),
        "GEN": load("gen", "GEN")(None),
    }
    on_features = {name: fit() for name, fit in their_fits(data).items() if name not in skip}
    on_features["KNN"].knn.n_jobs = libmr.get_num_threads()
    react, head = on_features.pop("ReAct"), head_layer(data)
    scale = load("scale", "SCALE")(None, lambda maps: head(maps.flatten(1)))
    return {
        **{name: lambda z, x, m=m: m.predict_logits(z) for name, m in on_logits.items()},
        **{name: lambda z, x, m=m: m.predict_features(x) for name, m in on_features.items()},
        "ReAct": lambda z, x: react.predict_feature_maps(x),
        "SCALE": lambda z, x: scale.predict_feature_maps(x[:, :, None, None]),
    }


def measure(title: str, data: dict[str, np.ndarray], only: list[str] | None) -> None:
    data = {name: a.astype("f4") if a.dtype.kind == "f" else a for name, a in data.items()}
    train = [data[f"train_{part}"] for part in ("logits", "labels", "features")]
    step = max(len(data["test_labels"]) // QUERIES, 1)
    test = [data[f"test_{part}"][::step][:QUERIES].copy() for part in ("logits", "features")]
    (n, width), classes, theirs = train[2].shape, train[0].shape[1], their_methods(data)
    columns = {"KNN": n, "NNGuide": n, "ReAct": classes, "ViM": width - width // 2}
    harness.print_header(title, "a row", "pytorch-ood", "speed-up", "over the product", "Spearman")
    head = data["head_weight"], data["head_bias"]
    for name, method in libmr.baselines.standard(head).items():
        if only and name not in only:
            continue
        calls = [partial(method.fit(*train).score_samples, *test)]
        # Their Mahalanobis takes a product for each class, so it gets fewer rows.
        count = 64 if "Mahalanobis" in name and classes >= 1000 else len(test[0])
        if name in theirs:
            calls.append(partial(theirs[name], *(torch.tensor(part[:count]) for part in test)))
        if name in columns:
            other, out = (
                np.ones((width, columns[name]), "f4"),
                np.empty((count, columns[name]), "f4"),
            )
            calls.append(partial(np.matmul, test[1], other, out=out))
        ours, *others = race(*calls)
        cells = [duration(ours / len(test[0])), "", "", "", ""]
        if name in theirs:
            agreement = spearmanr(calls[0]()[:count], -calls[1]().numpy()).statistic
            speed_up = others[0] / count / (ours / len(test[0]))
            cells[1:] = duration(others[0] / count), times(speed_up), "", f"{agreement:.4f}"
        if name in columns:
            cells[3] = times(ours / others[1])
        harness.print_row(name, *cells)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--only", nargs="+")
    args = parser.parse_args()
    libmr.set_num_threads(1)
    torch.set_num_threads(1)
    harness.print_machine()
    with threadpool_limits(1), torch.inference_mode():
        for path in args.files:
            measure(path.stem, dict(np.load(path)), args.only)
        if not args.files:
            measure("1,000 classes, 2,048 features", made_up(), args.only)


if __name__ == "__main__":
    main()
