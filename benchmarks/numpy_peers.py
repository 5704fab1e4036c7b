"""What a careful user would write with NumPy alone: vectorised, with no input checks."""

import numpy as np
from scipy.special import log_softmax, softmax


def solve(tails: np.ndarray, translate: float = 1.0, weights: np.ndarray | float = 1.0) -> tuple:
    """Newton's method on all rows at once. Returns shape, log(scale / translate), small_score."""
    tails = tails.astype(float)
    small = tails.min(axis=-1, keepdims=True)
    logs = np.log1p((tails - small) / translate)
    top = logs.max(axis=-1, keepdims=True)
    y = logs - top
    count = np.broadcast_to(weights, y.shape).sum(axis=-1, keepdims=True)
    mean = (y * weights).sum(axis=-1, keepdims=True) / count
    shape = 1.28 / y.std(axis=-1, keepdims=True)
    for _ in range(50):
        w = np.exp(shape * y) * weights
        total, wy = w.sum(axis=-1, keepdims=True), w * y
        first, second = (v.sum(axis=-1, keepdims=True) / total for v in (wy, wy * y))
        step = (first - mean - 1 / shape) / (second - first**2 + shape**-2)
        shape = np.maximum(shape - step, shape / 3)
        if not (np.abs(step) > 1e-6 * shape).any():
            break
    return shape[..., 0], (top + np.log(total / count) / shape)[..., 0], small[..., 0]


def fit_high(values, tailsize: int, axis: int = -1, translate: float = 1.0) -> tuple:
    rows = np.moveaxis(np.asarray(values), axis, -1)
    return solve(np.partition(rows, -tailsize)[..., -tailsize:], translate)


def fit_groups(values, groups, tailsize: int, translate: float = 1.0) -> tuple:
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    ends = np.cumsum(sizes)
    if len(sizes) < len(values) / 300 and sizes.min() >= tailsize:
        parts = np.split(values[np.argsort(codes.astype("i2"), kind="stable")], ends[:-1])
        return solve(np.array([np.partition(p, -tailsize)[-tailsize:] for p in parts]), translate)
    order = values.argsort()
    ranked = values[order][codes[order].argsort(kind="stable")]
    places, first = ends[:, None] - np.arange(1, tailsize + 1), (ends - sizes)[:, None]
    return solve(ranked[np.maximum(places, first)], translate, places >= first)


def hazard(x, shape, log_ratio, small, translate: float = 1.0) -> np.ndarray:
    x = np.asarray(x)
    shape, log_ratio, small = (
        np.asarray(p, np.result_type(x, "f4")) for p in (shape, log_ratio, small)
    )
    with np.errstate(divide="ignore", over="ignore"):
        return np.exp(shape * (np.log1p(np.maximum((x - small) / translate, -1)) - log_ratio))


def w_score(x, *parameters) -> np.ndarray:
    return -np.expm1(-hazard(x, *parameters))


def tail_probability(x, shape, log_ratio, small) -> np.ndarray:
    """For a tail of 20 among 400 values."""
    beyond = hazard(x, shape, log_ratio, small) - np.exp(-shape * log_ratio)
    return np.where(x < small, 1, 0.05 * np.exp(-3.7 * np.arcsinh(beyond / 3.7)))


def threshold(rate, shape, log_ratio, small) -> np.ndarray:
    beyond = 3.7 * np.sinh(np.log(0.05 / rate) / 3.7)
    return small + np.expm1(np.log(beyond + np.exp(-shape * log_ratio)) / shape + log_ratio)


def norms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", rows, rows))


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / norms(rows)[..., None]


class OpenMax:
    """With the authors' defaults."""

    def fit(self, logits, y) -> "OpenMax":
        logits = np.asarray(logits)
        codes = np.unique(y, return_inverse=True)[1]
        right = np.flatnonzero(logits.argmax(axis=1) == codes)
        right = right[codes[right].astype("i2").argsort(kind="stable")]
        rows, codes = logits[right].astype(np.result_type(logits, "f4"), copy=False), codes[right]
        sizes = np.bincount(codes)
        self.means = np.array([p.mean(axis=0) for p in np.split(rows, np.cumsum(sizes)[:-1])])
        self.lengths = norms(self.means)
        dots = np.einsum("ij,ij->i", rows, self.means[codes])
        self.fits = fit_groups(self.eucos(dots, norms(rows), self.lengths[codes]), codes, 20, 1e4)
        return self

    @staticmethod
    def eucos(dots, a, b) -> np.ndarray:
        return np.sqrt(np.maximum(a * a + b * b - 2 * dots, 0)) / 200 + 1 - dots / (a * b)

    def predict_proba(self, logits) -> np.ndarray:
        logits = np.asarray(logits)
        if logits.ndim == 3:
            return np.mean([self.predict_proba(crop) for crop in logits.swapaxes(0, 1)], axis=0)
        logits = logits.astype(np.result_type(logits, "f4"), copy=False)
        (n, classes), alpha = logits.shape, min(10, logits.shape[1])
        rows = np.arange(n)[:, None]
        if classes > 100:
            top = np.argpartition(logits, -alpha)[:, -alpha:]
            top = top[rows, np.argsort(-logits[rows, top])]
            dots = np.matmul(self.means[top], logits[:, :, None])[..., 0]
        else:
            top = np.argsort(-logits)[:, :alpha]
            dots = (logits @ self.means.T)[rows, top]
        distances = self.eucos(dots, norms(logits)[:, None], self.lengths[top])
        w = w_score(distances, *(p[top] for p in self.fits), 1e4)
        moved = logits[rows, top] * w * np.linspace(1, 1 / alpha, alpha, dtype=logits.dtype)
        revised = np.concatenate([logits, moved.sum(axis=1, keepdims=True)], axis=1)
        revised[rows, top] -= moved
        return softmax(revised, axis=1)


class EVM:
    """With cosine distance and a tail of 100."""

    def fit(self, features, y) -> "EVM":
        order = np.argsort(y, kind="stable")
        self.rows, self.starts = unit(features[order]), np.cumsum([0, *np.bincount(y)])
        tails = []
        for start, end in zip(self.starts, self.starts[1:]):
            for first in range(start, end, 512):
                similar = self.rows[first : min(first + 512, end)] @ self.rows.T
                similar[:, start:end] = -np.inf
                similar.partition(-100)
                tails.append(0.5 * (similar[:, -100:] - 1))
        self.fits = solve(np.concatenate(tails))
        return self

    def inclusion(self, features) -> np.ndarray:
        shape, log_ratio, small = (p.astype("f4") for p in self.fits)
        parts = []
        for block in np.array_split(unit(features), len(features) // 256 + 1):
            t = np.maximum(block @ self.rows.T - small, 1e-30)
            z = np.maximum.reduceat(shape * (np.log(t) - log_ratio), self.starts[:-1], axis=1)
            parts.append(-np.expm1(-np.exp(z.clip(None, 50))))
        return np.concatenate(parts)


def f_measure(labels, predicted) -> float:
    known = labels >= 0
    right = np.count_nonzero(known & (labels == predicted))
    return (
        2 * right / (right + np.count_nonzero(known) + np.count_nonzero(~known & (predicted >= 0)))
    )


def entropic_loss(logits, labels) -> float:
    log_p = log_softmax(logits, axis=1)
    return -np.where(labels < 0, log_p.mean(axis=1), log_p[np.arange(len(labels)), labels]).mean()
