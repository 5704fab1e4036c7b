"""Slow, literal twins of the Weibull tail's code. They share none with libmr."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax


class Tail(NamedTuple):
    shape: float
    log_ratio: float  # log(scale / translate)
    small: float
    translate: float
    sign: int
    values: np.ndarray

    def log_hazard(self, x):
        shifted = (self.sign * np.asarray(x, np.longdouble) - self.small) / self.translate
        with np.errstate(divide="ignore"):
            return self.shape * (np.log1p(np.maximum(shifted, -1)) - self.log_ratio)

    def cdf(self, x):
        with np.errstate(over="ignore"):
            return -np.expm1(-np.exp(self.log_hazard(x).astype(float)))


def fit_tail(values, tailsize, sign=1, translate="auto", drop=0):
    """Brent's method on the profile equation."""
    tail = np.sort(sign * np.asarray(values, float))[::-1][drop : drop + tailsize]
    small = tail[-1]
    translate = np.mean(tail - small) / len(tail) if translate == "auto" else translate
    logs = np.log1p((tail - small) / translate)
    y = (logs - logs[0]) / logs[0]
    k = brentq(lambda k: softmax(k * y) @ y - y.mean() - 1 / k, 0.5, 1e7, xtol=1e-300, rtol=1e-15)
    log_ratio = np.longdouble(logs[0]) * (1 + np.longdouble(logsumexp(k * y, b=1 / len(y))) / k)
    return Tail(k / logs[0], log_ratio, small, translate, sign, tail)


def discounted(hazard, tailsize):
    a = np.sqrt(0.8 * max(tailsize - 3, 1))
    return a * np.arcsinh(hazard / a)


def non_match_tail(similarities, tailsize, drop=1):
    real = similarities[np.isfinite(similarities)]
    return fit_tail(real[real > real.min()], tailsize, drop=drop)


def match_evidence(similarities, tailsize, drop=1):
    tail = non_match_tail(similarities, tailsize, drop)
    hazard = np.exp(tail.log_hazard(similarities)).astype(float)
    t, scale = similarities - tail.small + tail.translate, tail.translate * np.exp(tail.log_ratio)
    return np.where(t > 0, discounted(hazard, len(tail.values)), t / float(scale))


def match_confidence(similarities, tailsize, drop=1):
    tail = non_match_tail(similarities, tailsize, drop)
    start, top = np.exp(tail.log_hazard([tail.small, similarities.max()])).astype(float)
    k, n = len(tail.values), np.isfinite(similarities).sum() - drop
    n -= n <= tailsize  # the worst score was left out
    return (1 - k / n * np.exp(-discounted(top - start, k))) ** (n + 1)
