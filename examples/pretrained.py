"""Teach a pretrained network to answer "unknown": it learns digits 0 to 5, then meets 6 to 9.

    pip install -e ".[examples]" torch transformers
    python examples/pretrained.py

The first run downloads DINOv2-small (about 90 MB). Outputs go to results/.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel

import libmr


@torch.inference_mode()
def embed(images: np.ndarray) -> np.ndarray:
    """Return DINOv2's features (n, 384) for grey images (n, height, width) in [0, 1]."""
    network = AutoModel.from_pretrained("facebook/dinov2-small")
    grey = torch.tensor((images[:, None] - 0.45) / 0.225, dtype=torch.float32)  # ImageNet's scale
    # 56 pixels rather than the usual 224: enough for an 8 x 8 digit, and light on a CPU.
    pixels = torch.nn.functional.interpolate(grey, size=56, mode="bilinear").expand(-1, 3, -1, -1)
    return torch.cat([network(batch).pooler_output for batch in pixels.split(64)]).numpy()


digits = load_digits()
features = embed(digits.images / 16)
labels = np.where(digits.target < 6, digits.target, -1)  # -1 means unknown

# Only the test has unknowns. Calibration gets its own rows, as training rows look too familiar.
known = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))
train, held_out, test = np.split(known, [550, 800])
test = np.concatenate([test, np.flatnonzero(labels < 0)])

head = LogisticRegression(max_iter=1000).fit(features[train], labels[train])
logits = head.decision_function(features)  # not predict_proba: detectors want raw logits

detector = libmr.MetaRecognizer().fit(logits[train], labels[train], features=features[train])
detector.calibrate(logits[held_out], features[held_out], reject=0.05)
predicted = detector.predict(logits[test], features[test])
rejected = predicted == -1
print(f"Asked to reject 5% of known digits, it rejects {rejected[labels[test] >= 0].mean():.0%}")
print(f"of them and {rejected[labels[test] < 0].mean():.0%} of the unknown ones.\n")

# compare tries every threshold, so the rivals need no calibration. It adds the softmax baseline.
detectors = {
    "OpenMax": libmr.OpenMax().fit(logits[train], labels[train]),
    "EVM": libmr.EVM().fit(features[train], labels[train]),
    "MetaRecognizer": detector,
}
report = libmr.compare(detectors, logits[test], labels[test], features[test], fprs=[0.01, 0.1])
print(report)
Path("results").mkdir(exist_ok=True)
report.plot().figure.savefig("results/pretrained_oscr.png")

# The file keeps the threshold too, so another process needs only libmr and the activations.
detector.save("results/pretrained_detector.npz")
np.savez("results/pretrained_test.npz", logits=logits[test], features=features[test])
serve = """
import libmr, numpy as np
rows = np.load("results/pretrained_test.npz")
print(*libmr.load("results/pretrained_detector.npz").predict(rows["logits"], rows["features"]))
"""
answers = subprocess.check_output([sys.executable, "-c", serve], text=True).split()
same = np.array_equal(np.array(answers, dtype=int), predicted)
print(f"\nLoaded in another process, it gives the same {len(answers)} answers: {same}")
