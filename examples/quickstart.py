"""Teaches a classifier of the digits 0 to 5 to answer "unknown" for 6 to 9."""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import libmr

images, digits = load_digits(return_X_y=True)
images, labels = images / 16, np.where(digits < 6, digits, -1)
known, part = labels >= 0, np.random.default_rng(0).integers(0, 4, len(labels))
train, held_out, test = known & (part < 2), known & (part == 2), part == 3

# A Weibull tail: how unusual is an image's distance from the mean zero?
distances = np.linalg.norm(images - images[train & (digits == 0)].mean(axis=0), axis=1)
tail = libmr.fit_high(distances[train & (digits == 0)], tailsize=20)
print(f"Tail of the zeros: shape {tail.shape:.2f}, scale {tail.scale:.2f}")
for digit in (0, 9):
    w_scores = tail.w_score(distances[test & (digits == digit)])
    print(f"  median W-score of new {digit}s: {np.median(w_scores):.2f}")

# Any classifier will do. Detectors need its logits, and the features in the layer before.
network = MLPClassifier([128], max_iter=1000, random_state=0).fit(images[train], labels[train])
features = np.maximum(images @ network.coefs_[0] + network.intercepts_[0], 0)
logits = features @ network.coefs_[1] + network.intercepts_[1]

detectors = {
    "OpenMax": libmr.OpenMax().fit(logits[train], labels[train]),
    "EVM": libmr.EVM().fit(features[train], labels[train]),
    "MetaRecognizer": libmr.MetaRecognizer().fit(logits[train], labels[train], features[train]),
}
print(f"\n{libmr.compare(detectors, logits[test], labels[test], features[test], fprs=[0.1])}\n")

detector = detectors["MetaRecognizer"].calibrate(logits[held_out], features[held_out], reject=0.05)
with tempfile.TemporaryDirectory() as folder:
    detector.save(Path(folder) / "digits.npz")
    detector = libmr.load(Path(folder) / "digits.npz")
rejected = detector.predict(logits[test], features[test]) == -1
print(f"Asked to reject 5% of known digits, it rejects {rejected[known[test]].mean():.0%} of them")
print(f"and {rejected[~known[test]].mean():.0%} of the unknown ones.")
