"""Times every public call on inputs that nobody tuned to, and lists the cells worst first.

Each cell's peer is the fastest of the alternatives named for it.
"""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import bridges
import harness
import numpy as np
import numpy_peers as plain
import sweep_detectors
import sweep_learning
import torch
from harness import activations, duration, race, times
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score, roc_curve
from sklearn.neighbors import NearestNeighbors
from sweep_detectors import Cell
from threadpoolctl import threadpool_limits

import libmr
from libmr import metrics

RNG = np.random.default_rng(0)
ROWS = (1, 30, 1000, 1_000_000)


def forms(array: np.ndarray) -> Iterator[tuple[str, Any]]:
    """The float32 ``array`` as users hold it."""
    yield from ((dtype, array.astype(dtype)) for dtype in ("float64", "float32", "float16"))
    yield "strided", np.repeat(array, 2, axis=-1)[..., ::2]
    if array.ndim > 1:
        yield "Fortran", np.asfortranarray(array)
    if array.size < 2_000_000:
        yield "list", array.tolist()
    yield "tensor", torch.from_numpy(array)


def fits(old: Any) -> Iterator[Cell]:
    def with_old(values: Any, k: int, axis: int) -> None:
        rows, mr = np.moveaxis(np.asarray(values), axis, -1), old.MR()
        for tail in np.partition(rows, -k)[..., -k:].reshape(-1, k).astype(float):
            mr.fit_high(tail, k)

    def cell(name: str, values: Any, k: int, axis: int = -1) -> Cell:
        peers = {"NumPy": partial(plain.fit_high, values, k, axis)}
        peers["partition, 0.1.9"] = old and partial(with_old, values, k, axis)
        options = {} if axis == -1 else {"axis": axis}
        options |= {"errors": "nan"} if np.ndim(values) > 1 else {}
        return f"fit_high, {name}, tail {k}", partial(libmr.fit_high, values, k, **options), peers

    for n, length, k in [(n, 23, 3) for n in ROWS] + [
        (30, 50_000, 10_000),
        (1000, 777, 300),
        (1000, 5003, 11),
    ]:
        yield cell(f"{n} x {length}", RNG.lognormal(size=(n, length)), k)
    for shape in ((30,), (1000,), (1_000_000,), (1000, 333)):
        for form, values in forms(RNG.gamma(2, size=shape).astype("f4")):
            yield cell(f"{shape} {form}", values, 17)
    for shape in ((333, 1000), (100_000, 37), (1_000_000, 3)):
        yield cell(f"{shape} axis=0", RNG.random(shape), 17, 0)
    for shape, k in itertools.product(((1000, 2000), (1_000_000,)), (50, 1000)):
        values = RNG.normal(size=shape)
        yield cell(f"{shape} sorted", np.sort(values), k)
        yield cell(f"{shape} falling", np.sort(values)[..., ::-1].copy(), k)
        yield cell(f"{shape} tied", values.round(1), k)
    values = RNG.random((1000, 500))
    yield (
        "fit_low, 1000 x 500",
        partial(libmr.fit_low, values),
        {"NumPy": lambda: plain.fit_high(-values, 20)},
    )
    for n, count in ((30, 2), (1000, 13), (1_000_000, 7), (1_000_000, 50_000)):
        codes = np.append(
            np.arange(3 * count) // 3, (count * RNG.random(n - 3 * count) ** 3).astype(int)
        )
        values, text = RNG.normal(size=n), np.char.add("class ", codes.astype(str))
        for form, groups in (
            ("integer", codes),
            ("sparse integer", codes * 10**9),
            ("string", text),
        ):
            yield (
                f"fit_high, {n} values in {count} uneven {form} groups",
                partial(libmr.fit_high, values, groups=groups),
                {"NumPy": partial(plain.fit_groups, values, groups, 20)},
            )


def scores(old: Any) -> Iterator[Cell]:
    data = RNG.gamma(3, size=(37, 400))
    fit, batch, terms = (
        libmr.fit_high(data[0], translate=1),
        libmr.fit_high(data, translate=1),
        plain.fit_high(data, 20),
    )
    one = [float(term[0]) for term in terms]
    if mr := old and old.MR():
        mr.fit_high(data[0], 20)
    yield (
        "w_score, a float",
        partial(fit.w_score, 7.0),
        {"0.1.9": old and partial(mr.w_score, 7.0), "NumPy": partial(plain.w_score, 7.0, *one)},
    )
    for n in ROWS:
        x = RNG.uniform(5, 12, n)
        for form, values in forms(x.astype("f4")):
            peers = {"NumPy": partial(plain.w_score, values, *one)}
            peers["0.1.9"] = old and (
                lambda values=values: mr.w_score_vector(np.ascontiguousarray(values, float))
            )
            yield f"w_score, {n} {form}", partial(fit.w_score, values), peers
        p, frozen = RNG.random(n), (fit.shape, fit.small_score - 1, fit.scale)
        for name, values, peer in (
            ("sf", x, lambda x: np.exp(-plain.hazard(x, *one))),
            ("logsf", x, lambda x: -plain.hazard(x, *one)),
            (
                "pdf",
                x,
                lambda x: (h := plain.hazard(x, *one)) * np.exp(-h) * one[0] / (x - one[2] + 1),
            ),
            ("inv", p, lambda p: np.expm1(np.log(-np.log1p(-p)) / one[0] + one[1]) + one[2]),
        ):
            theirs = partial(
                getattr(stats.weibull_min, name.replace("inv", "ppf")), values, *frozen
            )
            yield (
                f"{name}, {n}",
                partial(getattr(fit, name), values),
                {"NumPy": partial(peer, values), "SciPy": theirs},
            )
        yield (
            f"tail_probability, {n}",
            partial(fit.tail_probability, x),
            {"NumPy": partial(plain.tail_probability, x, *one)},
        )
        yield (
            f"threshold, {n}",
            partial(fit.threshold, p / 20),
            {"NumPy": partial(plain.threshold, p / 20, *one)},
        )
        labels = RNG.integers(0, 37, n)
        yield (
            f"fits[labels].w_score, {n}",
            lambda x=x, labels=labels: batch[labels].w_score(x),
            {"NumPy": lambda x=x, labels=labels: plain.w_score(x, *(t[labels] for t in terms))},
        )
    for n in (1, 30, 30_000):
        for form, values in forms(RNG.uniform(5, 12, (n, 37)).astype("f4")):
            yield (
                f"w_score, {n} x 37 fits, {form}",
                partial(batch.w_score, values),
                {"NumPy": partial(plain.w_score, values, *terms)},
            )


def matching(_: Any) -> Iterator[Cell]:
    def normalize(scores: np.ndarray) -> np.ndarray:
        top = np.partition(scores, -21)[:, -21:]
        terms = plain.solve(np.sort(top)[:, :-1])
        return plain.w_score(scores, *(term[:, None] for term in terms))

    for shape, dtype in (
        ((1, 500), "f8"),
        ((300, 77), "f4"),
        ((3000, 3000), "f4"),
        ((30, 300_000), "f2"),
    ):
        scores = [RNG.normal(size=shape).astype(dtype) for _ in range(2)]
        for name, argument, peer in (
            ("normalize", scores[0], normalize),
            ("fuse", scores, lambda both: sum(map(normalize, both))),
            ("confidence", scores[0], lambda s: plain.fit_high(s, min(s.shape[1] - 2, 100))),
        ):
            call = partial(getattr(libmr.matching, name), argument)
            yield f"{name}, {shape} {dtype}", call, {"NumPy": partial(peer, argument)}


def softmax_detectors(_: Any) -> Iterator[Cell]:
    for classes in (3, 37, 397):
        logits, y, _ = activations(max(60 * classes, 1000), classes)
        ours, theirs = libmr.OpenMax().fit(logits, y), plain.OpenMax().fit(logits, y)
        baseline = libmr.MaxSoftmax().fit(logits, y)
        for form, labels in (("integer", y), ("string", np.char.zfill(y.astype(str), 4))):
            name = f"OpenMax.fit, {logits.shape}, {form} labels"
            yield (
                name,
                partial(libmr.OpenMax().fit, logits, labels),
                {"NumPy": partial(plain.OpenMax().fit, logits, labels)},
            )
        for n in ROWS:
            test = activations(min(n, 20_000_000 // classes), classes, seed=1)[0]
            for form, values in forms(test) if classes == 37 and n < 10**6 else [("float32", test)]:
                name = f"predict_proba, {test.shape} {form}"
                yield (
                    f"OpenMax.{name}",
                    partial(ours.predict_proba, values),
                    {"NumPy": partial(theirs.predict_proba, values)},
                )
            yield (
                f"MaxSoftmax.predict_proba, {test.shape}",
                partial(baseline.predict_proba, test),
                {"SciPy": partial(softmax, test, 1)},
            )
            yield (
                f"MaxSoftmax.score_samples, {test.shape}",
                partial(baseline.score_samples, test),
                {"SciPy": lambda test=test: softmax(test, 1).max(1)},
            )
            yield (
                f"OpenMax.predict, {test.shape}",
                partial(ours.predict, test),
                {"NumPy": lambda test=test, d=theirs: d.predict_proba(test).argmax(1)},
            )
        yield (
            f"OpenMax.calibrate, {logits.shape}",
            partial(ours.calibrate, logits),
            {"NumPy": lambda x=logits, d=theirs: np.quantile(d.predict_proba(x).max(1), 0.05)},
        )
        crops = logits[:, None] + RNG.standard_normal((len(y), 5, classes), "f4")
        ours = libmr.OpenMax().fit(crops, y)
        yield (
            f"OpenMax.fit, crops {crops.shape}",
            partial(ours.fit, crops, y),
            {
                "NumPy": lambda c=crops, y=y: [
                    softmax(c, 2).mean(1).argmax(1),
                    *(plain.OpenMax().fit(x, y) for x in c.swapaxes(0, 1)),
                ]
            },
        )
        for n in (1, 1000):
            yield (
                f"OpenMax.predict_proba, crops {crops[:n].shape}",
                partial(ours.predict_proba, crops[:n]),
                {"NumPy": partial(theirs.predict_proba, crops[:n])},
            )
    logits, y, _ = activations(500_000, 37)
    for form, values in forms(logits):
        yield (
            f"OpenMax.fit, {logits.shape} {form}",
            partial(libmr.OpenMax().fit, values, y),
            {"NumPy": partial(plain.OpenMax().fit, values, y)},
        )


def neighbour_detectors(_: Any) -> Iterator[Cell]:
    for n, classes, width in ((300, 3, 19), (7000, 37, 19), (7000, 7, 384)):
        logits, y, features = activations(n, classes, width)
        ours, theirs = libmr.EVM().fit(features, y), plain.EVM().fit(features, y)
        meta = libmr.MetaRecognizer().fit(logits, y, features)
        search = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(features)
        yield (
            f"EVM.fit, {features.shape}",
            partial(libmr.EVM().fit, features, y),
            {"NumPy": partial(plain.EVM().fit, features, y)},
        )
        for count in ROWS[:3]:
            test_logits, _, test = activations(count, classes, width, seed=1)
            name = f"{count} rows against {features.shape}"
            for method in ("inclusion", "predict"):
                yield (
                    f"EVM.{method}, {name}",
                    partial(getattr(ours, method), test),
                    {"NumPy": partial(theirs.inclusion, test)},
                )
            yield (
                f"MetaRecognizer.predict, {name}",
                partial(meta.predict, test_logits, test),
                {"NearestNeighbors": partial(search.kneighbors, test)},
            )


def evaluation(_: Any) -> Iterator[Cell]:
    for n in ROWS[1:]:
        labels, logits = np.arange(n) % 9 - 2, RNG.standard_normal((n, 7), "f4")
        predicted = np.where(RNG.random(n) < 0.9, labels.clip(0), 0)
        for form, s in (
            ("distinct", RNG.normal(size=n)),
            ("tied", RNG.normal(size=n).round(1)),
            ("sorted", np.arange(n) / n),
        ):
            curve, area = (
                {"scikit-learn": partial(f, labels >= 0, s)} for f in (roc_curve, roc_auc_score)
            )
            yield (
                f"oscr_curve, {n} {form}",
                partial(metrics.oscr_curve, labels, predicted, s),
                curve,
            )
            yield f"auroc, {n} {form}", partial(metrics.auroc, labels, s), area
        yield f"fpr_at_tpr, {n}", partial(metrics.fpr_at_tpr, labels, s), curve
        peer = partial(average_precision_score, labels >= 0, s)
        yield f"aupr, {n}", partial(metrics.aupr, labels, s), {"scikit-learn": peer}
        peer = partial(f1_score, labels.clip(-1), predicted, average="macro")
        yield f"macro_f1, {n}", partial(metrics.macro_f1, labels, predicted), {"scikit-learn": peer}
        yield f"oscr_area, {n}", partial(metrics.oscr_area, labels, predicted, s), area
        yield f"ccr_at_fpr, {n}", partial(metrics.ccr_at_fpr, labels, predicted, s, 0.01), curve
        yield (
            f"compare, {n}",
            partial(libmr.compare, {}, logits, labels),
            {
                "SciPy, scikit-learn": lambda z=logits, k=labels >= 0: [
                    f(k, s) for s in [softmax(z, 1).max(1)] for f in (roc_curve, roc_auc_score)
                ]
            },
        )


def delegated(_: Any) -> Iterator[Cell]:
    """Calls whose work is NumPy's or PyTorch's own, where all that we can add is overhead."""
    for n in (30, 100_000):
        labels, logits = np.arange(n) % 39 - 2, RNG.standard_normal((n, 37), "f4")
        yield (
            f"f_measure, {n}",
            partial(metrics.f_measure, labels, labels[::-1]),
            {"NumPy": partial(plain.f_measure, labels, labels[::-1])},
        )
        yield (
            f"entropic loss on NumPy, {n} x 37",
            partial(libmr.losses.entropic_open_set_loss, logits, labels),
            {"SciPy": partial(plain.entropic_loss, logits, labels)},
        )
    for name, (model, shape) in bridges.networks().items():
        loader = [(torch.randn(shape), torch.arange(shape[0]) % 10)] * 5
        yield (
            f"torch.activations, {name}",
            partial(libmr.torch.activations, model, loader, progress=False),
            {"bare passes": partial(bridges.bare_passes, model, loader)},
        )
    detector = libmr.EVM().fit(*activations(5000, 7, 200)[:0:-1])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.npz"
        detector.save(path)
        arrays = dict(np.load(path))
        yield (
            "save, EVM of 4 MB",
            partial(detector.save, path),
            {"np.savez": partial(np.savez, path, **arrays)},
        )
        yield (
            "load, EVM of 4 MB",
            partial(libmr.load, path),
            {"np.load": lambda: dict(np.load(path))},
        )


def main() -> None:
    own = (fits, scores, matching, softmax_detectors, neighbour_detectors, evaluation, delegated)
    more = (
        sweep_detectors.standard_methods,
        sweep_detectors.recognizers,
        sweep_detectors.exports,
        sweep_detectors.calibration,
        sweep_learning.detector_fits,
        sweep_learning.changes,
        sweep_learning.wrapper,
    )
    sections = {section.__name__: section for section in own + more}
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--threads", type=int, default=1, help="for libmr and for BLAS")
    args = parser.parse_args()
    old, results, by_section = harness.load_old(args.old), [], defaultdict(list)
    libmr.set_num_threads(args.threads)
    torch.set_num_threads(args.threads)
    with threadpool_limits(args.threads), np.errstate(all="ignore"):
        for section in args.only:
            for name, ours, peers in sections[section](old):
                peers = {peer: call for peer, call in peers.items() if call}
                mine, *theirs = race(ours, *peers.values(), seconds=0.04)
                time, peer = min(zip(theirs, peers))
                results.append((section == "delegated", time / mine, name, mine, peer, time))
                by_section[section].append(time / mine)
    harness.print_machine()
    harness.print_header("cell", "libmr", "fastest peer", "its time", "speed-up")
    for theirs, ratio, name, mine, peer, time in sorted(results):
        harness.print_row(
            name + " (not our work)" * theirs, duration(mine), peer, duration(time), times(ratio)
        )
    by_section.pop("delegated", None)
    by_section["all"] = [ratio for ratios in by_section.values() for ratio in ratios]
    harness.print_header("section", "cells", "at least twice as fast", "slower", "median")
    for section, ratios in by_section.items():
        counts = len(ratios), sum(r >= 2 for r in ratios), sum(r < 1 for r in ratios)
        harness.print_row(section, *map(str, counts), times(np.median(ratios or np.nan)))


if __name__ == "__main__":
    main()
