"""Checks that exported detectors answer as predict does, and times them on one thread.

Files are as for accuracy.py.
"""

import io
import warnings
from collections.abc import Callable
from pathlib import Path

import harness
import numpy as np
import onnxruntime
import torch
from accuracy import fit_all
from harness import duration, race, times
from threadpoolctl import threadpool_limits

import libmr

BATCH = 256


def runners(detector: libmr.Detector) -> dict[str, Callable[..., np.ndarray]]:
    """``predict`` through each interface."""
    options, file = onnxruntime.SessionOptions(), io.BytesIO()
    options.intra_op_num_threads = libmr.get_num_threads()
    detector.to_onnx(file)
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    module, names = libmr.torch.to_module(detector), detector.inputs_
    return {
        "NumPy": detector.predict,
        "ONNX Runtime": lambda *rows: session.run(["index"], dict(zip(names, rows)))[0],
        "PyTorch": lambda *rows: module(*map(torch.from_numpy, rows))[0].numpy(),
    }


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--time", nargs="*", default=[], help="the detectors to time")
    args = parser.parse_args()
    warnings.simplefilter("ignore", libmr.FitWarning)
    libmr.set_num_threads(1)
    torch.set_num_threads(1)
    harness.print_machine()
    harness.print_header("set", "detector", "rows", "NumPy, a row", "ONNX Runtime", "PyTorch")
    least: dict[str, tuple[float, str]] = {}
    for path in args.files:
        data = dict(np.load(path))
        held_out = np.flatnonzero(data["test_labels"] >= 0)[::3]
        for name, detector in fit_all(data, args.time).items():
            test = [data[f"test_{part}"].astype("f4") for part in detector.inputs_]
            if name in libmr.baselines.__all__:
                detector.calibrate(*(rows[held_out] for rows in test))
            calls = runners(detector)
            for count in (1, BATCH) if args.time else ():
                batch = [rows[:: len(rows) // count][:count].copy() for rows in test]
                with threadpool_limits(1):
                    ours, *others = race(*(lambda c=c, b=batch: c(*b) for c in calls.values()))
                ratios = [f"{times(other / ours)} its time" for other in others]
                harness.print_row(path.stem, name, str(count), duration(ours / count), *ratios)
            batches = list(zip(*(np.array_split(rows, len(rows) // BATCH + 1) for rows in test)))
            expected = calls.pop("NumPy")(*test)
            for runner, call in calls.items():
                share = np.mean(np.concatenate([call(*batch) for batch in batches]) == expected)
                least[runner] = min(least.get(runner, (2, "")), (share, f"{name}, {path.stem}"))
    for runner, (share, where) in least.items():
        print(f"{runner} agrees with predict on at least {share:.2%} of the rows ({where})")


if __name__ == "__main__":
    main()
