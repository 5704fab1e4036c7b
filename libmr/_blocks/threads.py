"""Runs tasks on threads that live for one call, because a kept pool hangs in a forked child."""

import os
import threading
from collections.abc import Callable, Sequence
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
    """Does every task and collects the results in order. The earliest task's error is raised.

    The caller works too, so it sees Ctrl-C between tasks. A ThreadPoolExecutor will not do:
    Ctrl-C inside its ``submit`` can leave a lock held, and then its shutdown never ends.
    """
    bar = None
    if progress:
        from tqdm.auto import tqdm

        bar = tqdm(total=len(tasks), desc=progress, unit="block")
    lock = threading.Lock()
    upcoming = enumerate(tasks)
    finished: dict[int, Result] = {}
    failures: dict[int, BaseException] = {}
    collected = 0

    def drain() -> None:
        nonlocal collected
        number = -1
        try:
            while not failures:
                with lock:
                    if (item := next(upcoming, None)) is None:
                        return
                number, task = item
                result = work(task)
                with lock:
                    finished[number] = result
                    while collected in finished:
                        collect(finished.pop(collected))
                        collected += 1
                    if bar is not None:
                        bar.update()
        except BaseException as error:
            failures[number if isinstance(error, Exception) else -1] = error

    extra = min(get_num_threads(), len(tasks) // 2) - 1 if threaded and len(tasks) > 3 else 0
    helpers = []
    try:
        for _ in range(extra):
            helpers.append(threading.Thread(target=drain))
            helpers[-1].start()
        drain()
    finally:
        upcoming = enumerate(())
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
        if bar is not None:
            bar.close()
    if failures:
        raise failures[min(failures)]
