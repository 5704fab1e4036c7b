"""Meta-recognition: what a probe's own match scores say about its matches.

Nearly all of a probe's scores against a gallery are non-matches. A Weibull fitted to the best
of those shows how far any score stands out, whatever the matcher's unit.

References
----------
Scheirer, Rocha, Micheals and Boult, "Robust Fusion: Extreme Value Theory for Recognition
Score Normalization", ECCV 2010, and "Meta-Recognition: The Theory and Practice of Recognition
Score Analysis", TPAMI 2011.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _blocks, _false_alarms, _scoring
from .._arrays import FLOAT64, Array, ArrayLike, DType, as_count, is_lazy, result_type
from .._record import SAMPLE_SIZE, SCALE
from .._tails.rule import AUTO, Rule, as_tailsize, tail_counts
from ..errors import FitError
from ._inputs import as_scores, as_sign, as_weights, check_aligned
from ._probes import ProbeTails

__all__ = ["confidence", "fuse", "normalize"]


def normalize(
    scores: ArrayLike,
    tailsize: int | float = 20,
    *,
    distances: bool = False,
    drop: int = 1,
    out: Array | None = None,
) -> Array:
    """Each probe's W-scores against the tail of its own non-matches.

    Parameters
    ----------
    scores : array of shape (probes, gallery), or (gallery,) for one probe
        ``-inf`` among similarities, ``+inf`` among distances, or the mask of a NumPy masked
        array leaves an entry out.
    tailsize : int or float, default 20
        How many of a probe's best non-matches to fit, or a float in (0, 1] for that share of
        the gallery. The tail stops short of a probe's worst score and all that tie with it,
        so a small gallery, or one filled with 0 for no hit, gives a shorter tail.
    distances : bool, default False
        Whether low scores are the good ones.
    drop : int, default 1
        How many of a probe's best scores may be true matches, and so stay out of the fit.
    out : array of floats, optional
        Receives the result. It may be a memory map.

    Returns
    -------
    array of the shape of ``scores``
        Near 1 for a score beyond the probe's non-matches, and 0 for one short of their tail
        or masked. float32 for float32 input, and lazy for a Dask array.

    Examples
    --------
    >>> scores = np.random.default_rng(0).normal(size=(3, 500))
    >>> scores[0, :2] = 9.0, 0.0
    >>> libmr.matching.normalize(scores)[0, :2].round(3).tolist()
    [1.0, 0.0]
    """

    def fill(result: Array, tails: ProbeTails) -> None:
        places, _, w_scores = tails.score_tails(_scoring.CDF)
        result[...] = 0
        result.put(places, w_scores)

    sign = as_sign(distances)
    matrix = as_scores(scores, "scores", sign)
    return _map_probes(
        fill,
        {"scores": matrix},
        [sign],
        tailsize,
        drop,
        result_type(matrix),
        matrix.shape[-1:],
        out,
    )


def fuse(
    scores: Sequence[ArrayLike],
    tailsize: int | float = 100,
    *,
    distances: bool | Sequence[bool] = False,
    weights: ArrayLike | None = None,
    drop: int = 1,
    out: Array | None = None,
) -> Array:
    """One matrix of similarities from several matchers, whatever their units.

    Each score becomes evidence of a match. In its probe's tail that is ``-log(1 - w_score)``,
    discounted for the fit's own error, so scores stay in order where W-scores round to 1.
    Short of the tail it is negative, and linear in the score. The result is the matchers' mean.

    Parameters
    ----------
    scores : sequence of arrays of shape (probes, gallery)
        One for each matcher, with the same probes and gallery in the same order. An entry that
        one matcher masks is left to the others.
    tailsize : int or float, default 100
    distances : bool, or one for each matcher, default False
    weights : array of shape (matchers,), optional
        Positive weights for the mean.
    drop, out
        These, ``tailsize``, ``distances`` and masks are as in ``normalize``.

    Returns
    -------
    array of shape (probes, gallery)
        Higher is a better match, also for distances. ``-inf`` where every matcher is masked.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> face = rng.normal(size=(4, 300)) + 4 * np.eye(4, 300)
    >>> voice = 900 + 50 * (rng.normal(size=(4, 300)) - 4 * np.eye(4, 300))
    >>> libmr.matching.fuse([face, voice], distances=[False, True]).argmax(axis=1).tolist()
    [0, 1, 2, 3]
    """
    is_one_matrix = len(getattr(scores, "shape", ())) not in (0, 3)
    if is_one_matrix or isinstance(scores, Mapping) or not len(scores := list(scores)):
        raise ValueError("scores must be a list with one matrix for each matcher")
    flags: Any = [distances] * len(scores) if np.ndim(distances) == 0 else distances
    if len(flags) != len(scores):
        raise ValueError(f"distances has {len(flags)} entries for {len(scores)} matchers")
    signs, shares = list(map(as_sign, flags)), as_weights(weights, len(scores))
    matrices = {
        f"scores[{i}]": as_scores(matrix, f"scores[{i}]", sign)
        for i, (matrix, sign) in enumerate(zip(scores, signs))
    }
    check_aligned(scores, [matrix.shape for matrix in matrices.values()])

    def fill(result: Array, *matchers: ProbeTails) -> None:
        total, weight = np.zeros((2, *matchers[0].scores.shape))
        with np.errstate(over="ignore"):  # a filler such as finfo.min may become -inf
            for tails, share in zip(matchers, shares):
                present = np.isfinite(tails.scores)
                np.add(total, share * _evidence(tails), out=total, where=present)
                np.add(weight, share, out=weight, where=present)
            mean = np.divide(total, weight, out=np.full_like(total, -np.inf), where=weight > 0)
            result[...] = mean.reshape(result.shape)

    dtype = np.result_type(*map(result_type, matrices.values()))
    gallery = matrices["scores[0]"].shape[-1:]
    return _map_probes(fill, matrices, signs, tailsize, drop, dtype, gallery, out)


def confidence(
    scores: ArrayLike, tailsize: int | float = 100, *, distances: bool = False, drop: int = 1
) -> Any:
    """How surely each probe's top match is a true one.

    It is the chance that a gallery of this probe's non-matches alone would have no score as
    good as the top one. It is not the chance that the match is right, which also depends on
    how many probes have a true match at all.

    Parameters
    ----------
    scores : array of shape (probes, gallery), or (gallery,) for one probe
    tailsize : int or float, default 100
    distances, drop
        These, ``tailsize`` and masks are as in ``normalize``.

    Returns
    -------
    float64 array of shape (probes,), or a float for one probe
        From 0 to 1.

    Examples
    --------
    >>> scores = np.random.default_rng(0).normal(size=(2, 500))
    >>> scores[0, 7] = 9.0
    >>> (libmr.matching.confidence(scores) > 0.99).tolist()
    [True, False]
    """

    def fill(result: Array, tails: ProbeTails) -> None:
        top = tails.scores.max(axis=1) if tails.sign > 0 else tails.scores.min(axis=1)
        chance = _false_alarms.tail_probability(tails.fits, top.astype(FLOAT64))
        with np.errstate(divide="ignore"):
            none_as_good = np.exp((tails.fits[:, SAMPLE_SIZE] + 1) * np.log1p(-chance))
        result[...] = np.where(tails.fitted, none_as_good, 0).reshape(result.shape)

    sign = as_sign(distances)
    matrices = {"scores": as_scores(scores, "scores", sign)}
    result = _map_probes(fill, matrices, [sign], tailsize, drop, FLOAT64, (), None)
    return result if result.ndim or is_lazy(result) else result.item()


def _evidence(tails: ProbeTails) -> Array:
    """One matcher's part in ``fuse``. It is 0 for a probe that has no fit."""
    evidence = tails.sign * tails.scores - tails.starts
    evidence /= tails.fits[:, SCALE, None]
    evidence[~tails.fitted] = 0
    places, probes, log_survival = tails.score_tails(_scoring.LOGSF)
    hazard = np.minimum(-log_survival, 1e300)
    evidence.put(places, _false_alarms.discounted(hazard, tails.fits.take(probes, axis=0)))
    return evidence


def _map_probes(
    fill: Callable[..., None],
    matrices: dict[str, Array],
    signs: list[float],
    tailsize: Any,
    drop: int,
    dtype: DType,
    row_shape: tuple[int, ...],
    out: Array | None,
) -> Array:
    """Calls ``fill(result, *tails)`` on blocks of probes, each while it is still in cache."""
    arrays, tailsize, drop = [*matrices.values()], as_tailsize(tailsize), as_count(drop, "drop", 0)
    *probes, gallery = arrays[0].shape
    if tail_counts(tailsize, gallery, drop) < 2:
        raise FitError(
            f"scores of shape {arrays[0].shape} have a gallery of {gallery}, of which "
            f"tailsize={tailsize} with drop={drop} leaves fewer than the 2 that a fit needs"
        )
    if out is not None:
        _scoring.check_out(out, (*probes, *row_shape))
        if any(not is_lazy(array) and np.may_share_memory(array, out) for array in arrays):
            raise ValueError("out shares memory with scores, which an error would leave half lost")

    def work(index: _blocks.Index, result: Array, *blocks: Array) -> None:
        first_probe = index[0].start if index else 0
        tails = [
            ProbeTails(block, tailsize, Rule(drop, sign, AUTO), name, first_probe)
            for block, sign, name in zip(blocks, signs, names)
        ]
        fill(result, *tails)

    names, cost = list(matrices), gallery * len(arrays)
    return _blocks.map_blocks(work, arrays, dtype, row_shape, lead=len(probes), cost=cost, out=out)
