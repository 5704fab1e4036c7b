"""The share of new known rows that OpenSetClassifier rejects when it aims at 5%.

It runs on scikit-learn's own data sets, and on the test features of any .npz files such as
accuracy.py reads. Each figure is a mean over random halvings of the known rows.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import print_header, print_row
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from libmr.sklearn import OpenSetClassifier

ESTIMATORS = {
    "none": None,
    "logistic regression": LogisticRegression(max_iter=200),
    "scaler and SVC": make_pipeline(StandardScaler(), SVC()),
    "forest of 30": RandomForestClassifier(30, random_state=0),
}
MOST_ROWS = 1000


def data_sets(files: list[Path]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name in ("digits", "breast_cancer", "wine", "iris"):
        yield name, *getattr(datasets, f"load_{name}")(return_X_y=True)
    for path in files:
        # Not the training rows, which the network that made the features has seen.
        with np.load(path) as data:
            features, labels = data["test_features"].astype(np.float32), data["test_labels"]
        yield path.stem, features[labels >= 0], labels[labels >= 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--splits", type=int, default=5, help="default: 5")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")  # of convergence, and of small classes
    print_header("data", "rows in the fit", *ESTIMATORS)
    for name, X, y in data_sets(arguments.files):
        n, rates = min(len(y) // 2, MOST_ROWS), []
        for seed in range(arguments.splits):
            train, test = np.split(np.random.default_rng(seed).permutation(len(y))[: 4 * n], [n])
            test = test[np.isin(y[test], y[train])]
            fitted = (OpenSetClassifier(e).fit(X[train], y[train]) for e in ESTIMATORS.values())
            rates.append([np.mean(classifier.predict(X[test]) == -1) for classifier in fitted])
        print_row(name, f"{n:,}", *(f"{100 * rate:.1f}" for rate in np.mean(rates, axis=0)))


if __name__ == "__main__":
    main()
