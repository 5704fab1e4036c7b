"""Measures MetaRecognizer and EmbeddingRecognizer on activations saved as .npz files.

The files are those of accuracy.py. With test_source, which numbers the kinds of unknown, it also
measures what examples of one kind cost on the others. The parts "speed" and "scale" need an idle
machine, and "speed" needs pytorch-ood. Unset OPENBLAS_CORETYPE, which slows only NumPy.
"""

import argparse
import io
import tempfile
import time
import timeit
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import load_pytorch_ood

import libmr
from libmr.metrics import auroc, oscr_area

DRAWS = 10
Figures = Iterator[tuple[str, float]]


class Network:
    def __init__(self, path: Path) -> None:
        data = np.load(path)
        self.logits, self.features, self.test_logits, self.test = (
            data[f"{split}_{part}"].astype(np.float32)
            for split in ("train", "test")
            for part in ("logits", "features")
        )
        self.y, self.truth = data["train_labels"], data["test_labels"]
        self.known, self.classes = self.truth >= 0, np.unique(self.y)
        self.sources = data.get("test_source", (~self.known).astype(int))
        self.softmax = libmr.MaxSoftmax().fit(self.logits, self.y)

    def fit(self, kind: str, rows: Any = slice(None)) -> Any:
        if kind == "Embedding":
            return libmr.EmbeddingRecognizer().fit(self.features[rows], self.y[rows])
        return libmr.MetaRecognizer().fit(self.logits[rows], self.y[rows], self.features[rows])

    def inputs(self, detector: Any, rows: Any = slice(None)) -> list[np.ndarray]:
        parts = {"logits": self.test_logits, "features": self.test}
        return [parts[name][rows] for name in detector.inputs_]

    def rejected(self, detector: Any, rows: Any) -> float:
        return 100 * np.mean(detector.predict(*self.inputs(detector, rows)) == -1)

    def auroc(self, detector: Any) -> float:
        return auroc(self.truth, detector.score_samples(*self.inputs(detector)))

    def loss(self, detector: Any, rows: Any = slice(None)) -> float:
        """The network's accuracy minus the OSCR area, as a multiple of softmax's."""
        truth = self.truth[rows]
        accuracy = np.mean(
            (self.softmax.predict(self.test_logits[rows], reject=False) == truth)[truth >= 0]
        )
        areas = [
            oscr_area(
                truth,
                d.predict(*self.inputs(d, rows), reject=False),
                d.score_samples(*self.inputs(d, rows)),
            )
            for d in (detector, self.softmax)
        ]
        return (accuracy - areas[0]) / (accuracy - areas[1])

    def draw(self, label: int, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(np.flatnonzero(self.y == label))[:count]


KINDS = ("Meta", "Embedding")


def accuracy(net: Network) -> Figures:
    for kind in KINDS:
        detector = net.fit(kind)
        yield f"{kind}: loss", net.loss(detector)
        yield f"{kind}: known rows rejected, %", net.rejected(detector, net.known)
    rng, before = np.random.default_rng(0), net.auroc(net.fit("Meta"))
    net = copy(net)
    net.features, net.test = (
        np.c_[f, rng.normal(5e4, 2e4, len(f))] for f in (net.features, net.test)
    )
    yield (
        "Meta: AUROC points lost to an unscaled column",
        100 * (before - net.auroc(net.fit("Meta"))),
    )


def unknowns(net: Network) -> Figures:
    """Each draw takes 100 unknown test rows as examples, and leaves them out of the test."""
    rng = np.random.default_rng(0)
    for kind in KINDS:
        plain, losses, rates, costs = net.fit(kind), [], [], []

        def taught(pool: np.ndarray, plain: Any = plain) -> tuple[Any, np.ndarray]:
            examples = rng.permutation(np.flatnonzero(pool))[:100]
            others = np.setdiff1d(np.arange(len(pool)), examples)
            return copy(plain).learn_unknown(*net.inputs(plain, examples)), others

        for _ in range(3):
            detector, others = taught(~net.known)
            losses.append(net.loss(detector, others))
            rates.append(net.rejected(detector, net.known))
        for source in range(1, net.sources.max() + 1) if net.sources.max() > 1 else ():
            others = net.sources != source
            costs.append(net.loss(taught(~others)[0], others) - net.loss(plain, others))
        yield f"{kind}: loss after 100 examples", np.mean(losses)
        yield f"{kind}: then rejected, %", np.mean(rates)
        yield f"{kind}: added loss on other kinds", np.mean(costs) if costs else np.nan


def few(net: Network) -> Figures:
    rng = np.random.default_rng(0)
    for count in (1, 3, 5, 10):
        draws = [
            np.concatenate([net.draw(c, count, rng) for c in net.classes]) for _ in range(DRAWS)
        ]
        rates = [net.rejected(net.fit("Embedding", rows), net.known) for rows in draws]
        yield f"Embedding: rejected with {count} rows a class, %", np.mean(rates)


def uneven(net: Network) -> Figures:
    """One class is thinned. Half of the known test rows calibrate, and the others test."""
    rng, even = np.random.default_rng(0), np.arange(len(net.truth)) % 2 == 0
    tested = np.intersect1d(net.classes, net.truth[~even])
    for kind in KINDS:
        for count in (5, 30):
            rates = []
            for label in tested[
                np.linspace(0, len(tested) - 1, min(DRAWS, len(tested))).astype(int)
            ]:
                rows = np.concatenate([np.flatnonzero(net.y != label), net.draw(label, count, rng)])
                detector = net.fit(kind, rows)
                detector.calibrate(*net.inputs(detector, net.known & even))
                rates.append(net.rejected(detector, (net.truth == label) & ~even))
            yield f"{kind}: a class of {count} rows rejected, %", np.mean(rates)


def steps(net: Network) -> Figures:
    """The classes come in five steps, and then the first fifth is forgotten."""
    detector, groups = libmr.EmbeddingRecognizer(), np.array_split(net.classes, 5)
    for group in groups:
        rows = np.isin(net.y, group)
        detector.partial_fit(net.features[rows], net.y[rows])
    yield (
        "AUROC of steps minus one fit, points",
        100 * (net.auroc(detector) - net.auroc(net.fit("Embedding"))),
    )
    yield "rejected after the steps, %", net.rejected(detector, net.known)
    detector.forget(groups[0])
    yield "rejected after forget, %", net.rejected(detector, np.isin(net.truth, detector.classes_))


def peak_bytes(job: Callable[[], object]) -> int:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def size(net: Network) -> Figures:
    for kind in KINDS:
        detector, file = net.fit(kind), io.BytesIO()
        detector.save(file)
        stored = 4 * detector.n_stored_rows_ * net.features.shape[1]
        yield (
            f"{kind}: peak of a fit over the stored features",
            peak_bytes(partial(net.fit, kind)) / stored,
        )
        yield f"{kind}: file over the stored features", file.tell() / stored


def seconds(job: Callable[[], object], number: int = 1) -> float:
    return min(timeit.repeat(job, number=number, repeat=5)) / number


def speed(net: Network) -> Figures:
    """For the time of libmr 1.0.0 on one row, run the part "row" with that version."""
    import torch

    torch.set_num_threads(1)
    knn = load_pytorch_ood("detector.knn").KNN(None)
    knn.fit_features(torch.from_numpy(net.features), torch.from_numpy(net.y))
    peer = seconds(partial(knn.predict_features, torch.from_numpy(net.test)))
    yield "pytorch-ood's KNN, µs a row", 1e6 * peer / len(net.test)
    for kind in KINDS:
        detector = net.fit(kind)
        own = seconds(partial(detector.score_samples, *net.inputs(detector)))
        yield f"{kind}: µs a row", 1e6 * own / len(net.test)
        yield f"{kind}: times as fast as KNN", peer / own


def row(net: Network) -> Figures:
    for kind in KINDS if hasattr(libmr, "EmbeddingRecognizer") else KINDS[:1]:
        detector = net.fit(kind)
        rows = [net.test_logits[:1], net.test[:1]][kind == "Embedding" :]
        yield f"{kind}: µs for one row", 1e6 * seconds(partial(detector.predict, *rows), 500)


def clusters(n: int, width: int, classes: int, out: Any = None) -> tuple[np.ndarray, np.ndarray]:
    rng, y = np.random.default_rng(0), np.arange(n) % classes
    centers = rng.standard_normal((classes, width), np.float32)
    out = np.empty((n, width), np.float32) if out is None else out
    for first in range(0, n, 10_000):
        own = y[first : first + 10_000]
        out[first : first + 10_000] = centers[own] + rng.standard_normal(
            (len(own), width), np.float32
        )
    return out, y


def scale(share: float) -> Figures:
    """On made-up clusters. A share under 1 shrinks them."""
    n, width, classes = int(20_000 * share), 384, 100
    X, y = clusters(n + 100, width, classes)
    fit = seconds(lambda: libmr.EmbeddingRecognizer().fit(X[:n], y[:n]).predict(X[:1]))
    detector = libmr.EmbeddingRecognizer().fit(X[:n], y[:n])
    for name, labels in (("old classes", y[n:]), ("a new class", np.full(100, classes))):
        step = seconds(
            lambda labels=labels: copy(detector).partial_fit(X[n:], labels).predict(X[:1])
        )
        yield f"100 rows of {name} added to {n:,}, as a share of a fit", step / fit

    n, width, classes = int(1_280_000 * share), 768, max(int(1000 * share), 2)
    with tempfile.TemporaryDirectory() as folder:
        X = np.lib.format.open_memmap(Path(folder, "X.npy"), "w+", np.float32, (n, width))
        y = clusters(n, width, classes, X)[1]
        times = []
        for job in (lambda: X.T @ X, lambda: libmr.EmbeddingRecognizer().fit(X, y)):
            start = time.perf_counter()
            peak = peak_bytes(job)
            times.append(time.perf_counter() - start)
        yield f"fit of a memory map of {n:,} x {width}, seconds", times[1]
        yield "the same over the time of X.T @ X", times[1] / times[0]
        yield "its peak of allocated memory, GB", peak / 1e9


PARTS = {part.__name__: part for part in (accuracy, unknowns, few, uneven, steps, size, speed, row)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--parts", nargs="+", choices=[*PARTS, "scale"], default=list(PARTS)[:6])
    parser.add_argument("--share", type=float, default=1.0, help="shrinks the part 'scale'")
    options = parser.parse_args()
    libmr.set_num_threads(1)
    warnings.filterwarnings("ignore", "nearly every class has a single row", libmr.FitWarning)
    for part in options.parts:
        table: dict[str, list[float]] = {}
        runs = (
            [scale(options.share)]
            if part == "scale"
            else (PARTS[part](Network(f)) for f in options.files)
        )
        for figures in runs:
            for name, value in figures:
                table.setdefault(name, []).append(value)
        print(f"\n{part}: each file, then the mean")
        for name, values in table.items():
            mean = np.nan if np.isnan(values).all() else np.nanmean(values)
            print(f"{name:50}", *(f"{value:6.2f}" for value in values), f"| {mean:.3f}", flush=True)


if __name__ == "__main__":
    main()
