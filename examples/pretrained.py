"""Teach a pretrained network to answer "unknown": it learns digits 0 to 5, then meets 6 to 9.

    pip install -e ".[examples]" torch transformers
    python examples/pretrained.py

The first run downloads DINOv2-small (about 90 MB).
"""

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModelForImageClassification

import libmr
from libmr.torch import activations

digits = load_digits()
grey = torch.tensor((digits.images[:, None] / 16 - 0.45) / 0.225).float()  # ImageNet's scale
# 56 pixels rather than the usual 224: enough for an 8 x 8 digit, and light on a CPU.
pixels = torch.nn.functional.interpolate(grey, size=56, mode="bilinear").expand(-1, 3, -1, -1)
labels = torch.tensor(np.where(digits.target < 6, digits.target, -1))  # -1 means unknown

# Only the test has unknowns. Calibration gets its own rows, as training rows look too familiar.
parts = np.split(np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0)), [550, 800])
parts[2] = np.append(parts[2], np.flatnonzero(labels < 0))
loaders = [DataLoader(TensorDataset(pixels[rows], labels[rows]), 64) for rows in parts]

# Train the classifier's last layer. With a trained model, skip to the next step.
model = AutoModelForImageClassification.from_pretrained("facebook/dinov2-small", num_labels=6)
rows = activations(model, loaders[0])
probe = LogisticRegression(max_iter=1000).fit(rows.features, rows.labels)
weights = {"weight": torch.tensor(probe.coef_), "bias": torch.tensor(probe.intercept_)}
model.classifier.load_state_dict(weights)

train, held_out, test = (activations(model, loader) for loader in loaders)
detector = libmr.MetaRecognizer().fit(*train)
detector.calibrate(held_out.logits, held_out.features, reject=0.05)
rejected, known = detector.predict(test.logits, test.features) == -1, test.labels >= 0
print(f"Asked to reject 5% of known digits, it rejects {rejected[known].mean():.0%} of them")
print(f"and {rejected[~known].mean():.0%} of the unknown ones.\n")
print(libmr.compare({"MetaRecognizer": detector}, *test, fprs=0.01))
