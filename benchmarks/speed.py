"""Prints libmr's speed beside its peers' and its targets, on one thread unless a row says so."""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import harness
import numpy as np
import numpy_peers
from harness import Call, activations, duration, race, times
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import roc_curve
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

import libmr

RNG = np.random.default_rng(0)


class Peer:
    """``faster`` is the speed-up to reach; ``within`` is the multiple of its time to stay under."""

    def __init__(
        self, name: str, call: Call | None, per: int = 0, faster: float = 0, within: float = 0
    ):
        self.name, self.call, self.per, self.faster, self.within = name, call, per, faster, within


def compare(work: str, ours: Call, per: int, *peers: Peer) -> None:
    """``per`` is the number of items in one call. A slow peer may be given fewer."""
    peers = tuple(peer for peer in peers if peer.call)
    mine, *theirs = race(ours, *(peer.call for peer in peers))
    for peer, time in zip(peers, theirs):
        ratio = time / (peer.per or per) / (mine / per)
        found = f"{times(1 / ratio)} its time" if peer.within else f"{times(ratio)} faster"
        goal = (
            f"at most {peer.within}x" if peer.within else f"{peer.faster:,}x" if peer.faster else ""
        )
        missed = 1 / ratio > peer.within if peer.within else ratio < peer.faster
        cells = duration(mine / per), peer.name, duration(time / (peer.per or per)), found
        harness.print_row(work, *cells, goal + ", **missed**" * missed)
        work = ""


def scipy_fit(values: np.ndarray, tailsize: int) -> tuple:
    tail = np.partition(values, -tailsize)[-tailsize:]
    return stats.weibull_min.fit(tail - tail.min() + 1, floc=0)


def on_threads(count: int, call: Callable[[], Any]) -> None:
    libmr.set_num_threads(count)
    call()
    libmr.set_num_threads(1)


def fits(old: Any) -> None:
    def old_fits(rows: np.ndarray, tailsize: int) -> None:
        mr = old.MR()
        for row in rows:
            mr.fit_high(row, tailsize)

    rows = RNG.gamma(4, size=(20_000, 1300))
    # Many different rows, so that the CPU cannot learn one row's branches.
    few = list(rows[:200])
    compare(
        "`fit_high`, 1,300 values, tail 20",
        lambda: [libmr.fit_high(r, 20) for r in few],
        200,
        Peer("0.1.9", old and partial(old_fits, few, 20), faster=60),
        Peer("SciPy", lambda: [scipy_fit(r, 20) for r in few[:10]], 10, faster=1000),
    )
    compare(
        "batch of such rows, a row",
        lambda: libmr.fit_high(rows, 20),
        len(rows),
        Peer(
            "`np.partition`, 0.1.9",
            old and (lambda: old_fits(np.partition(rows, -20)[:, -20:], 20)),
            faster=4,
        ),
        Peer("NumPy", lambda: numpy_peers.fit_high(rows, 20), faster=2),
    )
    for size, count, goal in ((20, 20_000, 10), (1000, 1000, 15)):
        tails = np.sort(RNG.gamma(4, size=(count, 5 * size)))[:, -size:].copy()
        compare(
            f"batch of tails of {size:,}, a tail",
            partial(libmr.fit_high, tails, size),
            count,
            Peer("0.1.9", old and partial(old_fits, tails, size), faster=goal),
            Peer("SciPy", partial(scipy_fit, tails[0], size), 1),
        )
    long = RNG.gamma(4, size=10_000_000)
    for name, row, goal in (
        ("", long, 1.5),
        (", float32", long.astype("f4"), 1.5),
        (", sorted", np.sort(long), 4),
    ):
        compare(
            f"one row of 10 million{name}",
            partial(libmr.fit_high, row, 20),
            1,
            Peer("`np.max`", row.max, within=goal),
        )
    tails = RNG.gamma(4, size=(1_000_000, 20))
    for name, batch in (("rows of 1,300", rows), ("tails of 20", tails)):
        call = partial(libmr.fit_high, batch, 20)
        compare(
            f"two threads, {name}",
            partial(on_threads, 2, call),
            len(batch),
            Peer("one thread", call, faster=1.7),
        )


def scores(old: Any) -> None:
    data = RNG.gamma(4, size=(1000, 1300))
    one, x = libmr.fit_high(data[0]), RNG.uniform(8, 16, 1_000_000)
    if mr := old and old.MR():
        mr.fit_high(data[0], 20)
    for dtype, goal in (("float64", 7), ("float32", 18)):
        values = x.astype(dtype)
        compare(
            f"`w_score`, {dtype}, a value",
            partial(one.w_score, values),
            len(x),
            Peer("0.1.9", old and partial(mr.w_score_vector, x), faster=goal),
            Peer(
                "SciPy",
                partial(
                    stats.weibull_min.cdf,
                    values,
                    one.shape,
                    one.small_score - one.translate,
                    one.scale,
                ),
            ),
        )
        for classes in (10, 1000):
            batch = partial(libmr.fit_high(data[:classes]).w_score, values.reshape(-1, classes))
            compare(
                f"against {classes:,} fits, {dtype}",
                batch,
                len(x),
                Peer("one fit", partial(one.w_score, values), within=1.3),
            )
    call = partial(one.w_score, np.tile(x, 20))
    compare(
        "two threads, `w_score`",
        partial(on_threads, 2, call),
        20 * len(x),
        Peer("one thread", call, faster=1.7),
    )


def imports(_: Any) -> None:
    script = (
        "import numpy, time; t = time.perf_counter(); import libmr; print(time.perf_counter() - t)"
    )
    with tempfile.TemporaryDirectory() as cache:  # pip compiles the bytecode when it installs
        command = [sys.executable, "-P", "-X", f"pycache_prefix={cache}", "-c", script]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        best = min(float(subprocess.check_output(command, env=environment)) for _ in range(9))
    harness.print_row("`import libmr`, after NumPy", duration(best), "", "", "", "at most 30 ms")


def drop_in(old: Any) -> None:
    rows, x = RNG.gamma(4, size=(100, 1300)), RNG.uniform(8, 16, 1_000_000)
    data = {"rows": list(rows), "lists": np.sort(rows)[:, -20:].tolist(), "x": x, "ten": x[:10]}
    data["floats"] = x[:1000].tolist()

    def timer(module: Any, statement: str) -> timeit.Timer:
        mr = module.MR()
        mr.fit_high(rows[0], 20)
        return timeit.Timer(statement, globals=data | {"mr": mr, "MR": module.MR})

    for work, statement, per, goal in (
        ("`MR().fit_high`, sorted list of 20", "for t in lists: MR().fit_high(t, 20)", 100, 3),
        ("`MR.fit_high`, 1,300 values", "for r in rows: mr.fit_high(r, 20)", 100, 60),
        ("`MR.w_score(float)` in a loop", "for v in floats: mr.w_score(v)", 1000, 1.5),
        ("`MR.w_score_vector`, 10 values", "mr.w_score_vector(ten)", 1, 2),
        ("`MR.w_score_vector`, a million", "mr.w_score_vector(x)", 1, 7),
    ):
        compare(
            work,
            timer(libmr, statement),
            per,
            Peer("0.1.9", old and timer(old, statement), faster=goal),
        )


def openmax(_: Any) -> None:
    ood = harness.load_pytorch_ood("detector.openmax.numpy")
    for classes, n, goal in ((1000, 50_000, 1.25), (10, 200_000, 2)):
        logits, y, _ = activations(n, classes)
        test = activations(n // 5, classes, seed=1)[0]
        ours, plain, theirs = (
            libmr.OpenMax().fit(logits, y),
            numpy_peers.OpenMax().fit(logits, y),
            ood and ood.OpenMax(),
        )
        compare(
            f"`OpenMax.fit`, {n:,} x {classes:,}",
            partial(libmr.OpenMax().fit, logits, y),
            1,
            Peer("`argmax(1)`", partial(logits.argmax, 1), within=4),
            Peer("NumPy", partial(plain.fit, logits, y), faster=2),
            Peer("pytorch-ood", ood and partial(theirs.fit, logits, y)),
        )
        proba = partial(ours.predict_proba, test)
        compare(
            f"`predict_proba`, {classes:,} classes, a row",
            proba,
            len(test),
            Peer("SciPy softmax", partial(softmax, test, axis=1), within=goal),
            Peer("NumPy", partial(plain.predict_proba, test), faster=2),
            Peer("pytorch-ood", ood and partial(theirs.predict, test[:1000]), 1000),
        )
        for method in ("predict", "score_samples"):
            call = partial(getattr(ours, method), test)
            compare(
                f"`{method}`, {classes:,} classes",
                call,
                len(test),
                Peer("`predict_proba`", proba, within=1),
            )
        if classes == 1000:
            compare(
                "`predict_proba`, one row of 1,000",
                partial(ours.predict_proba, test[:1]),
                1,
                Peer("SciPy softmax", partial(softmax, test[:1], axis=1), within=2),
            )
    labels, values = RNG.integers(-3, 10, 1_000_000), RNG.normal(size=1_000_000)
    predicted = np.where(RNG.random(len(labels)) < 0.9, labels.clip(0), 0)
    compare(
        "`oscr_curve`, a million rows",
        lambda: libmr.metrics.oscr_curve(labels, predicted, values),
        1,
        Peer("`roc_curve`", lambda: roc_curve(labels >= 0, values), faster=2),
    )


def neighbours(old: Any) -> None:
    for n, classes in ((10_000, 10), (20_000, 100), (3000, 30)):
        _, y, features = activations(n, classes, 200)
        test, twin = activations(n // 2, classes, 200, seed=1)[2], features.copy()
        for distance in ("cosine", "euclidean"):
            evm, shape = (
                libmr.EVM(distance=distance).fit(features, y),
                f"{n:,} x 200, {classes} classes, {distance}",
            )
            # Against a copy: NumPy halves the work of an array times its own transpose.
            compare(
                f"`EVM.fit`, {shape}",
                partial(evm.fit, features, y),
                1,
                Peer("matrix product", partial(np.matmul, features, twin.T), within=0.9),
            )
            compare(
                f"`EVM.predict`, {len(test):,} rows",
                partial(evm.predict, test),
                1,
                Peer("matrix product", partial(np.matmul, test, twin.T), within=1.25),
            )
    if package := harness.load_evm_package(old or libmr):
        _, y, features = activations(600, 3, 200)
        ours, theirs = libmr.EVM(), package.MultipleEVM(100)
        by_class = [features[y == c].astype(float) for c in range(3)]
        compare(
            "`EVM.fit`, 600 x 200",
            lambda: ours.fit(features, y),
            1,
            Peer("EVM package", lambda: theirs.train(by_class), faster=100),
        )
        compare(
            "`EVM.predict`, 200 rows",
            lambda: ours.predict(by_class[0]),
            1,
            Peer("EVM package", lambda: theirs.max_probabilities(by_class[0]), faster=100),
        )
    for classes, width in ((2, 64), (10, 64), (150, 64), (1000, 512)):
        logits, y, features = activations(20_000, classes, width)
        test_logits, _, test = activations(5000, classes, width, seed=1)
        meta, search = (
            libmr.MetaRecognizer().fit(logits, y, features),
            NearestNeighbors(n_neighbors=1, algorithm="brute"),
        )
        compare(
            f"`MetaRecognizer`, {classes:,} classes, {width} features, a row",
            partial(meta.score_samples, test_logits, test),
            len(test),
            Peer(
                "`NearestNeighbors`",
                partial(search.fit(features[: meta.n_stored_rows_]).kneighbors, test),
                faster=2,
            ),
        )


def losses(_: Any) -> None:
    if not find_spec("torch") or not (ood := harness.load_pytorch_ood("loss.objectosphere")):
        return
    import torch

    torch.set_num_threads(1)

    def step(loss: Callable[..., torch.Tensor], *tensors: torch.Tensor) -> None:
        torch.autograd.grad(loss(*tensors), tensors[:-1])

    for n, classes in ((128, 10), (4096, 1000)):
        logits, features = (torch.randn(n, width, requires_grad=True) for width in (classes, 128))
        labels = torch.where(torch.rand(n) < 0.25, -1, torch.randint(classes, (n,)))
        for name, theirs, tensors in (
            ("entropic_open_set_loss", ood.EntropicOpenSetLoss(), (logits, labels)),
            ("objectosphere_loss", ood.ObjectosphereLoss(1e-4, 50), (logits, features, labels)),
        ):
            compare(
                f"`{name}` and its gradient, {n:,} x {classes:,}",
                partial(step, getattr(libmr.losses, name), *tensors),
                1,
                Peer("pytorch-ood", partial(step, theirs, *tensors), faster=1),
            )


def main() -> None:
    sections = {
        f.__name__: f for f in (fits, scores, imports, drop_in, openmax, neighbours, losses)
    }
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    args = parser.parse_args()
    old = harness.load_old(args.old)
    harness.print_machine()
    harness.print_header("work", "libmr", "peer", "its time", "libmr is", "target")
    libmr.set_num_threads(1)
    with threadpool_limits(1):
        for name in args.only:
            sections[name](old)


if __name__ == "__main__":
    main()
