"""Measures large jobs on one thread: their time, their memory, and how soon Ctrl-C is seen.

It needs Linux, about 12 GB of memory and 8 GB in the temporary folder.
"""

import itertools
import re
import signal
import tempfile
import threading
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import activations, duration, print_header, print_machine, print_row, race, times
from threadpoolctl import threadpool_limits

import libmr
from libmr import metrics

Job = Callable[[], Any]


def own_memory(job: Job) -> str:
    """The peak of the whole process, without the file pages that the system may drop."""
    samples, worker = [], threading.Thread(target=job)
    worker.start()
    while worker.is_alive():
        samples.append(
            int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        )
        time.sleep(0.001)
    return f"{max(samples) * 1024 / 1e6:.0f} MB"


def longest_deafness(job: Job) -> str:
    """The longest time in which Python ran no signal handler."""
    heard = [time.perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: heard.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
    job()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return duration(np.diff([*heard, time.perf_counter()]).max())


def imagenet(dtype: str, fortran: bool) -> None:
    n, classes, step = 1_300_000, 1000, 5000
    with tempfile.TemporaryDirectory() as folder:
        path, labels = Path(folder) / "logits.npy", []
        logits = np.lib.format.open_memmap(path, "w+", dtype, (n, classes), fortran)
        for start in range(0, n, step):
            logits[start : start + step], y, _ = activations(step, classes, seed=start)
            labels.append(y)
        logits.flush()
        logits = np.load(path, mmap_mode="r")
        fit = partial(libmr.OpenMax().fit, logits, np.concatenate(labels))
        memory = own_memory(fit)
        # In blocks, because NumPy would copy a read-only or Fortran-ordered file whole.
        blocks = np.array_split(np.load(path, mmap_mode="r+"), n // step)
        ours, argmax = race(fit, lambda: [block.argmax(1) for block in blocks])
        name = f"`OpenMax.fit`, 1,300,000 x 1,000, {dtype}{', Fortran' * fortran} file"
        print_row(
            name,
            f"{duration(ours)}, {times(ours / argmax)} `argmax`",
            memory,
            longest_deafness(fit),
        )


def in_memory(name: str) -> None:
    if name == "evm":
        _, y, features = activations(60_000, 10, 64)
        name, job = "`EVM.fit`, 60,000 x 64", partial(libmr.EVM().fit, features, y)
    else:
        rows = activations(1_000_000, 10, 64)
        name = "`MetaRecognizer.fit`, 1,000,000 x 64 (input: 304 MB)"
        job = partial(libmr.MetaRecognizer().fit, *rows)
    memory = own_memory(job)
    print_row(name, duration(race(job)[0]), memory, longest_deafness(job))


def many_values() -> None:
    values = np.resize(np.random.default_rng(0).random(1_000_003, "f4"), 2**31 + 1000)
    values[-20:] = np.arange(2, 22)

    def job() -> None:
        fit = libmr.fit_high(values)
        assert fit.small_score == 2
        assert fit.w_score(values, out=values)[-1] > 0.9

    start = time.perf_counter()
    deafness = longest_deafness(job)
    name = "`fit_high` and `w_score` in place, 2^31 + 1,000 values"
    print_row(name, duration(time.perf_counter() - start), "", deafness)


def calls(n: int) -> dict[str, Job]:
    logits, y, features = activations(n, 20, 32)
    few, values = activations(2000, 20, 32), logits.ravel()
    labels, fit = np.where(features[:, 0] > 1, -1, y), libmr.fit_high(values)
    jobs = {
        "`fit_high`, one row": partial(libmr.fit_high, values),
        "`fit_high`, a share": partial(libmr.fit_high, values, 0.1),
        "`fit_high`, a batch": partial(libmr.fit_high, logits, 10),
        "`fit_high`, groups": partial(libmr.fit_high, values, groups=y.repeat(20)),
        "`w_score`": partial(fit.w_score, values),
        "`oscr_curve`": partial(metrics.oscr_curve, labels, y, logits[:, 0]),
        "`compare`": partial(libmr.compare, {}, logits, labels),
        "`objectosphere_loss`": partial(libmr.losses.objectosphere_loss, logits, features, labels),
    }
    for kind in (libmr.MaxSoftmax, libmr.OpenMax, libmr.MetaRecognizer, libmr.EVM):
        name = kind.__name__
        if kind is libmr.EVM:
            detector, test, train = (
                kind().fit(few[2], few[1]),
                [features],
                (features[: n // 40], y[: n // 40]),
            )
            jobs["`EVM.fit` with set cover"] = partial(kind(cover_threshold=0.5).fit, *train)
        else:
            detector, test, train = kind().fit(*few), [logits, features], (logits, y, features)
        jobs[f"`{name}.fit`"] = partial(kind().fit, *train)
        jobs[f"`{name}.predict_proba`"] = partial(detector.predict_proba, *test)
    standard = libmr.baselines.standard()
    for name in ("Energy", "Mahalanobis", "KNN", "GHOST"):
        jobs[f"`{name}.fit`"] = partial(standard[name].fit, logits, y, features)
        scorer = type(standard[name])().fit(*few)
        jobs[f"`{name}.score_samples`"] = partial(scorer.score_samples, logits, features)
    jobs["`EmbeddingRecognizer.fit`"] = partial(libmr.EmbeddingRecognizer().fit, features, y)
    jobs["`matching.normalize`"] = partial(libmr.matching.normalize, features)
    return jobs | {"`calibrate`": partial(libmr.OpenMax().fit(*few[:2]).calibrate, logits)}


def allocated(job: Job) -> int:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth() -> None:
    print_header("call, at ten times the rows", "time", "arrays allocated")
    for (name, small), large in zip(calls(100_000).items(), calls(1_000_000).values()):
        before, after = race(small, large)
        print_row(name, times(after / before), times(allocated(large) / allocated(small)))


def on_one_thread(job: Job) -> None:
    libmr.set_num_threads(1)
    with threadpool_limits(1):
        job()


def main() -> None:
    print_machine()
    print_header("job", "time", "process memory", "longest wait for Ctrl-C")
    jobs = itertools.chain(
        (
            partial(imagenet, *form)
            for form in (("float32", False), ("float16", False), ("float32", True))
        ),
        (partial(in_memory, "evm"), partial(in_memory, "meta"), many_values, growth),
    )
    # A fresh process for each, so that one job's memory is not counted for the next.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        list(pool.map(on_one_thread, jobs))


if __name__ == "__main__":
    main()
