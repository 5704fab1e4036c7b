"""Runs tasks on threads that live for one call, because a kept pool hangs in a forked child."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import TypeVar

from .._arrays import as_count

Task = TypeVar("Task")
Result = TypeVar("Result")

_chosen_threads: int | None = None


def set_num_threads(n: int | None) -> None:
    """Sets the most threads that a large call may use. ``None`` restores the default.

    Matrix products follow NumPy's own BLAS setting.

    >>> libmr.set_num_threads(1)
    >>> libmr.get_num_threads()
    1
    >>> libmr.set_num_threads(None)
    """
    global _chosen_threads
    _chosen_threads = None if n is None else as_count(n, "n", 1)


def get_num_threads() -> int:
    """The most threads that a call uses: by default the CPU affinity or ``OMP_NUM_THREADS``.

    >>> libmr.get_num_threads() >= 1
    True
    """
    if _chosen_threads is not None:
        return _chosen_threads
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cap = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cpus, int(cap) or cpus) if cap.isdecimal() else cpus


def run(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    collect: Callable[[Result], object] = lambda result: None,
    *,
    threaded: bool = True,
    progress: str | None = None,
) -> None:
    """Does every task and collects the results in order. The earliest task's error is raised."""
    # Python refuses to start a pool once the main thread has ended.
    threaded = threaded and len(tasks) > 3 and threading.main_thread().is_alive()
    with ExitStack() as cleanup:
        results: Iterable[Result] = map(work, tasks)
        if threaded and (workers := min(get_num_threads(), len(tasks) // 2)) > 1:
            from concurrent.futures import ThreadPoolExecutor

            pool = ThreadPoolExecutor(workers)
            cleanup.callback(pool.shutdown, cancel_futures=True)
            results = pool.map(work, tasks)
        if progress:
            from tqdm.auto import tqdm

            results = cleanup.enter_context(tqdm(results, progress, len(tasks), unit="block"))
        for result in results:
            collect(result)
