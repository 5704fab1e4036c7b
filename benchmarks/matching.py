"""Measures libmr.matching on real scores, and with --speed times normalize.

The files are as for accuracy.py. Those with 30 classes or more give galleries of one row a class,
and those with 100 or more also of five.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness
import numpy as np
from match_scores import Trial, embedding_trials, omniglot_trials, read_omniglot
from sklearn.metrics import roc_auc_score

from libmr import matching


def z_scores(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.mean(axis=1, keepdims=True)) / scores.std(axis=1, keepdims=True)


def min_max(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.min(axis=1, keepdims=True)) / np.ptp(scores, axis=1, keepdims=True)


FUSIONS: dict[str, Callable[[list[np.ndarray]], Any]] = {
    "z-score": lambda matchers: sum(map(z_scores, matchers)),
    "min-max": lambda matchers: sum(map(min_max, matchers)),
    "sum of `normalize`": lambda matchers: sum(map(matching.normalize, matchers)),
    "`fuse`, tail 20": lambda matchers: matching.fuse(matchers, 20),
    "`fuse`": matching.fuse,
}
PREDICTORS: dict[str, Callable[[np.ndarray], Any]] = {
    "top score": lambda scores: scores.max(axis=1),
    "gap to the second": lambda scores: np.ptp(np.sort(scores)[:, -2:], axis=1),
    "top z-score": lambda scores: z_scores(scores).max(axis=1),
    "`confidence`, tail 20": lambda scores: matching.confidence(scores, 20),
    "`confidence`": matching.confidence,
}


class Task:
    """The probes of several trials together, with similarities in place of distances."""

    def __init__(self, trials: list[Trial]) -> None:
        self.matchers = [-np.vstack(parts) for parts in zip(*(t.distances for t in trials))]
        self.is_mate = np.vstack([trial.is_mate for trial in trials])

    def right(self, scores: np.ndarray) -> np.ndarray:
        return self.is_mate[np.arange(len(scores)), scores.argmax(axis=1)]

    def rank_1(self) -> list[float]:
        best_alone = max(self.right(scores).mean() for scores in self.matchers)
        return [best_alone, *(self.right(fuse(self.matchers)).mean() for fuse in FUSIONS.values())]

    def failure_prediction(self) -> list[float]:
        aurocs = [
            np.mean([roc_auc_score(self.right(s), predict(s)) for s in self.matchers])
            for predict in PREDICTORS.values()
        ]
        unenrolled = [np.where(self.is_mate, -np.inf, scores) for scores in self.matchers]
        return [*aurocs, np.mean([matching.confidence(scores) > 0.9 for scores in unenrolled])]


def read_tasks(omniglot: Path | None, files: list[Path], trials: int) -> dict[str, Task]:
    tasks = {}
    if omniglot:
        alphabets = list(read_omniglot(omniglot).values())
        within = [t for a in alphabets if len(a) >= 20 for t in omniglot_trials(a[:20], trials)]
        tasks["Omniglot, one alphabet"] = Task(within)
        tasks["Omniglot, all"] = Task(list(omniglot_trials(np.concatenate(alphabets), trials)))
    for enrolled, suffix in ((1, ""), (5, ", 5 rows a class")):
        for path in files:
            if np.load(path)["test_labels"].max() >= (29 if enrolled == 1 else 99):
                tasks[path.stem + suffix] = Task(list(embedding_trials(path, trials, enrolled)))
    return tasks


def print_table(tasks: dict[str, Task], header: list[str], measure: Callable[[Task], Any]) -> None:
    harness.print_header(header[0], "gallery", *header[1:])
    results = [measure(task) for task in tasks.values()]
    for (name, task), row in zip(tasks.items(), results):
        harness.print_row(name, str(task.is_mate.shape[1]), *(f"{100 * x:.1f}" for x in row))
    harness.print_row("mean", "", *(f"{100 * x:.1f}" for x in np.mean(results, axis=0)))


def print_speed(size: int, old: Any) -> None:
    scores = np.random.default_rng(0).standard_normal((size, size), np.float32)
    looped = min(size, 200)

    def loop() -> None:
        for row in scores[:looped].astype(float):
            mr = old.MR(scores_to_drop=1)
            mr.fit_high(row, 20)
            mr.w_score_vector(row)

    calls = {"NumPy's z-score of each row": lambda: z_scores(scores)}
    if old:
        calls[f"a loop over libmr 0.1.9, from {looped} rows"] = loop
    ours, *peers = harness.race(lambda: matching.normalize(scores), *calls.values(), seconds=2)
    harness.print_machine()
    harness.print_header(f"{size:,} by {size:,} float32", "time", "over `normalize`")
    harness.print_row("`normalize`", harness.duration(ours), "")
    for name, seconds, repeats in zip(calls, peers, (1, size / looped)):
        seconds *= repeats
        harness.print_row(name, harness.duration(seconds), harness.times(seconds / ours))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--omniglot", type=Path, help="a folder of Omniglot's zip archives")
    parser.add_argument("--trials", type=int, default=19, choices=range(1, 20), metavar="1..19")
    parser.add_argument("--speed", type=int, nargs="?", const=10_000, metavar="SIZE")
    args = parser.parse_args()
    if tasks := read_tasks(args.omniglot, args.files, args.trials):
        print_table(tasks, ["rank-1 accuracy, %", "best matcher", *FUSIONS], Task.rank_1)
        header = ["AUROC, %", *PREDICTORS, "no true match, yet above 0.9, %"]
        print_table(tasks, header, Task.failure_prediction)
    if args.speed:
        print_speed(args.speed, harness.load_old(args.old))


if __name__ == "__main__":
    main()
