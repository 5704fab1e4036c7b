"""The command line and the tables that the experiments share."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np


def read_arguments(description: str | None, *folders: str, **counts: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    for folder in folders:
        parser.add_argument(folder, type=Path, help=f"the folder of {folder}")
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--out", type=Path, default=Path("results"), help="default: results")
    parser.add_argument("--tiny", action="store_true", help="a quick run, to test the script")
    args = parser.parse_args()
    if args.tiny:
        # A detector refuses a network that does no better than chance, so it must learn a little.
        vars(args).update({name: 15 if name == "epochs" else 1 for name in counts})
    args.out.mkdir(parents=True, exist_ok=True)
    return args


def write_table(runs: Sequence[Mapping[str, Mapping[str, float]]], path: Path) -> None:
    """Prints and saves each method's figures in percent: mean ± standard deviation over runs."""
    columns = list(next(iter(runs[0].values())))
    rows = [["method", *columns], ["---"] * (len(columns) + 1)]
    for method in runs[0]:
        figures = 100 * np.array([[run[method][column] for column in columns] for run in runs])
        spread = figures.std(axis=0, ddof=len(runs) > 1)
        rows.append([method, *map("{:.1f} ± {:.1f}".format, figures.mean(axis=0), spread)])
    text = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    path.write_text(text, encoding="utf-8")
    print(text)
