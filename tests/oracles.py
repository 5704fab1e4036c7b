"""Slow, literal twins of the kernels. They share no code with libmr."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax
from tail_oracles import fit_tail


def distance(a, b, kind, weight=1 / 200):
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    cosine = 1 - a @ b / lengths if lengths else 1.0
    euclidean = np.linalg.norm(a - b)
    return {"eucos": weight * euclidean + cosine, "euclidean": euclidean, "cosine": cosine}[kind]


def openmax(
    train, y, test, train_features=None, test_features=None, *,
    tailsize=20, alpha=10, distance_kind="eucos", euclidean_weight=1 / 200, translate=10000.0,
    rank_weights="code", revise="logits", correct_only=True, offset=0,
):  # fmt: skip
    """Algorithms 1 and 2 of Bendale and Boult, a row at a time.

    The probabilities, the best classes, and by how much their log odds exceed the scores.
    """

    def with_crops(array):
        return np.asarray(array, float).reshape(len(array), -1, array.shape[-1])

    def shifted(v):
        if offset != "auto":
            return v - offset
        runners_up = np.sort(v)[::-1][1 : max(alpha, 2)]
        return v - np.average(runners_up, weights=np.arange(len(runners_up), 0, -1))

    train, test = with_crops(train), with_crops(test)
    correct = softmax(train, axis=2).mean(axis=1).argmax(axis=1) == y
    train, test = (np.apply_along_axis(shifted, 2, logits) for logits in (train, test))
    seen = train if train_features is None else with_crops(train_features)
    asked = test if test_features is None else with_crops(test_features)
    crops, classes = train.shape[1:]
    means, tails = {}, {}
    for crop in range(crops):
        for c in range(classes):
            rows = seen[(y == c) & (correct | (not correct_only)), crop]
            mean = means[crop, c] = rows.mean(axis=0)
            distances = [distance(row, mean, distance_kind, euclidean_weight) for row in rows]
            if offset == "auto":
                growth = (len(rows) / (len(rows) - 1)) ** (1 if distance_kind == "euclidean" else 2)
                distances = np.multiply(distances, growth)
            tails[crop, c] = fit_tail(distances, tailsize, translate=translate)

    a = min(alpha, classes)
    proba = np.zeros((len(test), classes + 1))
    top_classes, top_hazards = np.zeros(len(test), int), np.zeros(len(test))
    for n, (logits, vectors) in enumerate(zip(test, asked)):
        strength = logits[0] if crops == 1 else softmax(logits, axis=1).mean(axis=0)
        for crop, v in enumerate(logits):
            w = np.zeros(classes)
            for i, c in enumerate(np.argsort(-strength, kind="stable")[:a], 1):
                far = distance(vectors[crop], means[crop, c], distance_kind, euclidean_weight)
                w[c] = (a + (rank_weights == "code") - i) / a * tails[crop, c].cdf(far)
                if i == 1:
                    top_classes[n] = c
                    top_hazards[n] += (
                        np.exp(min(tails[crop, c].log_hazard(far), np.log(1e30))) / crops
                    )
            if revise == "logits":
                proba[n] += softmax([*v * (1 - w), v @ w]) / crops
            else:
                proba[n] += np.array([*softmax(v) * (1 - w), softmax(v) @ w]) / crops
    if offset != "auto":
        return proba, proba[:, :-1].argmax(axis=1), np.zeros(len(test))
    return proba, top_classes, np.log1p(top_hazards)


def evm(train, y, test, tailsize=100, metric="cosine", multiplier=0.5, cover_threshold=None):
    """The inclusions, and the training rows that are kept."""
    inclusion, kept = [], []
    for c in np.unique(y):
        own = np.flatnonzero(y == c)
        margins = multiplier * cdist(train[own], train[y != c], metric)
        tails = [fit_tail(row, tailsize, sign=-1, translate=1.0) for row in margins]
        chosen = list(range(len(own)))
        if cover_threshold:
            inner = cdist(train[own], train[own], metric)
            covers = np.array([tail.cdf(row) >= cover_threshold for tail, row in zip(tails, inner)])
            covers |= np.eye(len(own), dtype=bool)
            chosen, left = [], np.ones(len(own), bool)
            while left.any():
                chosen.append((covers & left).sum(axis=1).argmax())
                left &= ~covers[chosen[-1]]
        far = cdist(train[own], test, metric)
        inclusion.append(np.max([tails[i].cdf(far[i]) for i in chosen], axis=0))
        kept += own[chosen].tolist()
    return np.transpose(inclusion), kept


def oscr(labels, predicted, scores):
    known = labels >= 0
    thresholds = np.unique(scores)[::-1]
    fpr = [np.mean(scores[~known] >= t) for t in thresholds]
    ccr = [np.mean(((scores >= t) & (predicted == labels))[known]) for t in thresholds]
    return [0, *fpr], [0, *ccr], [np.inf, *thresholds]
