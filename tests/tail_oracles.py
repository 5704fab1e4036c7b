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
