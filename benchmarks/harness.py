"""Times calls side by side, and loads the peers that are installed."""

import argparse
import importlib
import importlib.util
import platform
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

import libmr

Call = Callable[[], Any] | timeit.Timer


def race(*calls: Call, seconds: float = 0.3) -> list[float]:
    """The best time of each call. They take turns, so that a busy moment hits all alike."""
    timers = [call if isinstance(call, timeit.Timer) else timeit.Timer(call) for call in calls]
    best = [timer.timeit(1) for timer in timers]
    best = [min(t, timer.timeit(1)) if t < 10 else t for t, timer in zip(best, timers)]
    loops = [max(int(0.004 / t), 1) for t in best]
    rounds = [0 if t >= 5 else max(int(seconds / max(t, 0.004)), 2) for t in best]
    for turn in range(max(rounds)):
        for i, timer in enumerate(timers):
            if turn < rounds[i]:
                best[i] = min(best[i], timer.timeit(loops[i]) / loops[i])
    return best


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= 0.9995 * size:  # which rounds to 1
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.2f}x"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_machine() -> None:
    blas = [lib.get("architecture") for lib in threadpool_info() if "numpy" in lib["filepath"]]
    print(
        f"libmr {libmr.__version__} ({libmr.kernel_target()}), NumPy {np.__version__} (BLAS kernel "
        f"{', '.join(map(str, blas))}), Python {platform.python_version()}, {platform.machine()}"
    )


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--old", type=Path, help="a folder with libmr 0.1.9 installed in it")
    return arguments


def load_old(folder: Path | None) -> Any:
    """libmr 0.1.9, without taking the name from ours."""
    if folder is None:
        return None
    spec = importlib.util.spec_from_file_location("libmr", next(folder.glob("libmr.*.so")))
    old = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(old)
    sys.modules["libmr"] = libmr
    return old


def load_evm_package(on: ModuleType) -> Any:
    """PyPI's EVM package, running on this libmr. None if it is not installed."""
    if importlib.util.find_spec("EVM") is None:
        return None
    package = importlib.import_module("EVM")
    sys.modules["EVM.EVM"].libmr = on
    return package


def load_pytorch_ood(module: str) -> Any:
    """One module of pytorch-ood, or None. Its packages' own imports would need torchvision."""
    if "pytorch_ood" not in sys.modules:
        if (spec := importlib.util.find_spec("pytorch_ood")) is None:
            return None
        for name in ("", ".detector", ".detector.openmax", ".loss", ".utils"):
            package = sys.modules[f"pytorch_ood{name}"] = ModuleType(f"pytorch_ood{name}")
            package.__path__ = [str(Path(spec.origin).parent.joinpath(*name.split(".")))]
        for package, inner in (("utils", "utils"), ("loss", "entropy")):
            names = vars(importlib.import_module(f"pytorch_ood.{package}.{inner}"))
            vars(sys.modules[f"pytorch_ood.{package}"]).update(
                {name: value for name, value in names.items() if not name.startswith("_")}
            )
    return importlib.import_module(f"pytorch_ood.{module}")


def activations(n: int, classes: int, width: int = 0, seed: int = 0) -> tuple[np.ndarray, ...]:
    """Float32 logits that are mostly right, labels, and clustered features."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(n) % classes
    logits = rng.standard_normal((n, classes), np.float32)
    logits[np.arange(n), y] += 5
    centres = np.random.default_rng(0).standard_normal((classes, width), np.float32)
    return logits, y, centres[y] + rng.standard_normal((n, width), np.float32)
