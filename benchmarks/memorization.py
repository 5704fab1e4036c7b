"""Counts the known rows that each detector rejects by default, after networks that memorise.

Files are as for accuracy.py. Small MLPs take each file's features as their input, and are trained
on few of its rows until they make next to no error on them.
"""

import itertools
import warnings
from pathlib import Path

import harness
import numpy as np
import torch
from torch import nn

import libmr

ROWS, SMOOTHING, HIDDEN_LAYERS = (600, 3000), (0.0, 0.1), (1, 2)
DETECTORS = (libmr.OpenMax, libmr.EVM, libmr.EmbeddingRecognizer, libmr.MetaRecognizer)


def trained(X: torch.Tensor, y: torch.Tensor, smoothing: float, layers: int) -> nn.Module:
    torch.manual_seed(0)
    widths = [X.shape[1], *[128] * layers]
    hidden = [nn.Sequential(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(widths)]
    network = nn.Sequential(*hidden, nn.Linear(128, int(y.max()) + 1))
    optimizer = torch.optim.Adam(network.parameters(), 2e-3, fused=True)
    for batch in torch.randint(len(y), (1500, 64)):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(X[batch]), y[batch], label_smoothing=smoothing)
        loss.backward()
        optimizer.step()
    return network


def rates(data: dict[str, np.ndarray], rows: int, smoothing: float, layers: int) -> list[float]:
    labels, unit = data["train_labels"].astype(int), data["train_features"].astype("f4").std()
    order = np.random.default_rng(0).permutation(len(labels))
    each = max(rows // (labels.max() + 1), 5)
    chosen = np.concatenate([order[labels[order] == c][:each] for c in range(labels.max() + 1)])
    X, y = torch.tensor(data["train_features"][chosen].astype("f4") / unit), labels[chosen]
    new = torch.tensor(data["test_features"][data["test_labels"] >= 0].astype("f4") / unit)
    network = trained(X, torch.tensor(y), smoothing, layers)
    train, test = (libmr.torch.activations(network, [part], progress=False) for part in (X, new))
    found = []
    for cls in DETECTORS:
        names = ["logits", "features"] if cls is libmr.MetaRecognizer else cls.needs
        first, *rest = (getattr(train, name) for name in names)
        answers = cls().fit(first, y, *rest).predict(*(getattr(test, name) for name in names))
        found.append(100 * np.mean(answers == -1))
    return found


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    warnings.simplefilter("ignore", libmr.FitWarning)
    table = np.array(
        [
            rates(data, *recipe)
            for data in (dict(np.load(path)) for path in parser.parse_args().files)
            for recipe in itertools.product(ROWS, SMOOTHING, HIDDEN_LAYERS)
        ]
    )
    harness.print_header("detector", "median", "most", "networks over 15%", "under 2%")
    for cls, own in zip(DETECTORS, table.T):
        shares = f"{np.median(own):.1f}%", f"{own.max():.0f}%"
        counts = f"{np.sum(own > 15)} of {len(own)}", str(np.sum(own < 2))
        harness.print_row(f"`{cls.__name__}`", *shares, *counts)


if __name__ == "__main__":
    main()
