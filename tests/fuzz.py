"""Seeded fuzzing of the kernels and the file loader. The suite runs the first few seeds.

For a long run: .ci/sanitized python tests/fuzz.py kernels --minutes 10
"""

import argparse
import io
import itertools
import tempfile
import time
import traceback
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from models import KINDS, VERSION_2_KINDS, inputs_of
from numpy.testing import assert_allclose, assert_array_equal

import libmr
from libmr import _blocks, _core, _storage

VERSION_1 = Path(__file__).parent / "data" / "version1"
EXTREMES = [0.0, 5e-324, 1e-310, 1e-200, 1e-45, 1e-39, 1e-20, 1.0, 1e19, 3e38, 1e139, 1.7e308]


def pick(rng, options):
    return options[rng.integers(len(options))]


def length(rng, most):
    return int(np.exp(rng.uniform(0, np.log(most + 1))))


def hostile(rng, *shape):
    """Values of any distribution, scale, dtype and layout."""
    values = pick(rng, [rng.standard_normal, rng.standard_cauchy, rng.random])(shape)
    values = pick(rng, [np.asarray] * 3 + [np.round, np.sort, np.sign])(values)
    with np.errstate(all="ignore"):
        if rng.random() < 0.3:
            values = values * pick(rng, EXTREMES)
        if rng.random() < 0.15:
            values = values + pick(rng, EXTREMES)
        for _ in range(pick(rng, [0, 0, 0, 1, 5])):
            special = pick(rng, [*EXTREMES * 3, np.inf, np.nan]) * pick(rng, [-1, 1])
            values.flat[rng.integers(values.size)] = special
        values = values.astype(pick(rng, ["f8", "f8", "f4", "f4", "f2", ">f8"]))
    layouts = [np.asarray, np.asfortranarray, lambda a: a.repeat(2, -1)[..., ::-2]]
    return pick(rng, layouts)(values)


def tails(rng):
    values = hostile(rng, length(rng, 40), 1 + length(rng, 3000))
    count = 1 + length(rng, values.shape[1] - 1)
    drop = pick(rng, [0, rng.integers(values.shape[1] - count + 1)])
    fit, sign = pick(rng, [(libmr.fit_high, 1), (libmr.fit_low, -1)])
    translate = pick(rng, [1.0, 1e4, "auto", 1e-300, 1e-9, 1e299])
    options = {"drop": drop, "translate": translate, "errors": "nan"}
    fits = fit(values, count, **options)
    valid = fits.is_valid
    assert not (valid & ~(sign * values < np.inf).all(axis=1)).any()
    assert_array_equal(fits.sample_size[valid], np.isfinite(values[valid]).sum(axis=1) - drop)
    assert_array_equal(fits.small_score[valid], np.sort(sign * values)[valid, -count - drop])
    groups = np.arange(len(values)).repeat(values.shape[1])
    for twin in (
        fit(values.T, count, axis=0, **options),
        fit(values.ravel(), count, groups=groups, **options),
    ):
        whole = twin.tailsize == count  # masks shorten a group's tail, where a row's fit fails
        assert_allclose(twin.shape[whole], fits.shape[whole], rtol=1e-9)
        assert not valid[~whole].any()

    fits = fits[valid]
    x = pick(rng, [values[valid].T, hostile(rng, length(rng, 700), 1)])
    scores = fits.w_score(x)
    assert_array_equal(np.isnan(scores), np.broadcast_to(np.isnan(x), scores.shape))
    assert not ((scores < 0) | (scores > 1)).any()
    assert_allclose(fits.sf(x), 1 - scores, rtol=0, atol=1e-6)
    assert_allclose(fits.w_score(x.astype(float)), scores, rtol=0, atol=1e-5)
    assert_array_equal(fits.pdf(x) >= 0, scores >= 0)
    assert_array_equal(fits.logsf(x) <= 0, scores >= 0)
    assert not np.isnan(fits.inv([[0], [1e-300], [rng.random()], [1]])).any()
    if len(fits):
        assert_allclose(fits[0].w_score(float(x[0, 0])), scores[0, 0], rtol=0, atol=1e-5)


def usable(values):
    """Hostile values, mended just enough that a detector must take them."""
    with np.errstate(all="ignore"):
        wide = np.nan_to_num(values.astype(float), posinf=1e4, neginf=-1e4).clip(-1e139, 1e139)
        wide[np.abs(wide) < 1e-139] = 0
        return wide.astype(values.dtype, order="K")


def rankings(rng):
    values = hostile(rng, length(rng, 40), length(rng, 3000))
    with np.errstate(all="ignore"):
        rows = np.ascontiguousarray(values, pick(rng, ["f4", "f8"]))
    sizes = np.abs(rows).max(axis=1)
    least = rows.dtype.type(1e-9 if rows.itemsize == 4 else 1e-140)
    in_range = ((sizes == 0) | ((sizes >= least) & (sizes <= 9900))).all()
    assert _core.rows_in_range(rows, 9900) == in_range
    assert_array_equal(_core.best_classes(rows, 9900), rows.argmax(axis=1) if in_range else None)
    if np.isfinite(rows).all():
        k = length(rng, rows.shape[1])
        assert_array_equal(_core.row_maxima(rows), rows.max(axis=1))
        ranked = np.argsort(-rows, kind="stable")
        assert_array_equal(_core.top_columns(rows, k), np.sort(ranked[:, :k]))


def detectors(rng, longer=0):
    classes, width = longer + 1 + length(rng, 40), longer + length(rng, 70)
    n, tailsize = 3 * classes + length(rng, 300), 1 + length(rng, 50)
    distance = pick(rng, ["cosine", "euclidean"])
    revision = {"revise": pick(rng, ["logits", "probabilities"]), "offset": pick(rng, [0, "auto"])}
    detector = pick(
        rng,
        [
            libmr.MaxSoftmax(),
            libmr.OpenMax(tailsize, length(rng, 50), pick(rng, [distance, "eucos"]), **revision),
            libmr.EVM(tailsize, distance, cover_threshold=pick(rng, [None, 0.5, 1])),
            libmr.MetaRecognizer(1 + length(rng, 400)),
            libmr.EmbeddingRecognizer(),
            pick(rng, list(libmr.baselines.standard().values())),
        ],
    )
    crops = pick(rng, [(), (), (length(rng, 3),)]) if detector.takes_crops else ()
    on_logits, y = "logits" in detector.needs, np.arange(n) % classes

    def draw(count):
        parts = [usable(hostile(rng, count, *crops, w)) for w in widths]
        if on_logits:
            # Each row's largest value goes to its class's column, and a tie is broken.
            limit, rows = min(float(np.finfo(parts[0].dtype).max), 1e139) / 2, np.arange(count)
            logits = np.sort(parts[0].astype(float)).clip(-limit, limit)
            logits[..., -1] += np.abs(logits[..., -1]) / 8 + 1.5
            logits[..., 0] -= 1.5
            logits = np.array([np.roll(logits[row], y[row] + 1, axis=-1) for row in rows])
            parts[0] = usable(logits.astype(pick(rng, ["f8", parts[0].dtype])))
        return parts

    widths = pick(rng, [[classes], [classes, width]]) if on_logits else [width]
    widths = [classes, width] if len(detector.needs) == 2 else widths
    with np.errstate(all="ignore"):
        train = draw(n)
        test = pick(rng, [train, draw(length(rng, min(n, 80)))])
    try:
        detector.fit(train[0], y, *train[1:])
    except libmr.FitError:  # constant data, or logits that no linear layer gives
        return False
    scores = detector.score_samples(*test)
    assert not np.isnan(scores).any()
    assert detector.predict(*test, reject=False).max() < classes
    with suppress(NotImplementedError):
        proba = detector.predict_proba(*test)
        assert (proba >= 0).all()
        assert_allclose(proba.sum(axis=1), 1, rtol=0, atol=1e-4)
    if hasattr(detector, "explain"):
        why = detector.explain(*test, k=min(length(rng, 30), detector.n_stored_rows_))
        assert (np.diff(why.distances) >= 0).all()
        assert (np.diff(np.sort(why.neighbors)) > 0).all()
    detector.save(file := io.BytesIO())
    assert_array_equal(libmr.load(file).score_samples(*test), scores)
    return True


def kernels(rng):
    usual = libmr.kernel_target(), _blocks.tiles.BLOCK
    _core.use_target(pick(rng, _core.available_targets()))
    _blocks.tiles.BLOCK = pick(rng, [usual[1], usual[1], 8192])
    try:
        pick(rng, [tails, detectors])(rng)
        rankings(rng)
        if rng.random() < 0.06:
            detectors(rng, longer=128)  # long rows have kernels of their own
    finally:
        _core.use_target(usual[0])
        _blocks.tiles.BLOCK = usual[1]


def garble(rng, data, within):
    data = bytearray(data)
    for _ in range(length(rng, 4)):
        place = rng.integers(min(within, len(data)) or 1)
        pieces = [b"", rng.bytes(1), rng.bytes(4), b"\xff" * 4, b"\0", b"9", b"-", b","]
        data[place : place + pick(rng, [0, 1, 1, 4])] = pick(rng, pieces)
    return bytes(data)


def distort(rng, array):
    if rng.random() < 0.3:
        changes = [np.ravel, np.transpose, np.zeros_like, np.flip, lambda a: a.ravel()[:-1]]
        return pick(rng, changes)(array)
    with warnings.catch_warnings(action="ignore"), suppress(ValueError, OverflowError):
        if rng.random() < 0.3:
            return array.astype(pick(rng, ["f2", "f4", ">f8", "i1", "u8", ">i8", "?", "U3"]))
        array = array.copy()
        value = pick(rng, [*EXTREMES, 2, 7, 2**31, 2**62, np.inf, np.nan]) * pick(rng, [-1, 1, 1])
        array.flat[pick(rng, [rng.integers(array.size or 1), slice(None)])] = value
    return array


def loader(rng):
    """Damages a file's arrays, their headers or the archive. Checksums hide only the last."""
    version, kinds = pick(rng, [(1, KINDS), (2, KINDS), (2, VERSION_2_KINDS)])
    arrays = dict(np.load(VERSION_1.with_name(f"version{version}") / f"{pick(rng, kinds)}.npz"))
    victims, layer = rng.choice(list(arrays), length(rng, 2)), pick(rng, [0, 0, 0, 1, 2])
    if layer == 0:
        arrays |= {name: np.asarray(distort(rng, arrays[name])) for name in victims}
        if arrays.pop("checksums", None) is not None:  # so that the checks behind them are reached
            _storage.write(file := io.BytesIO(), arrays)
            arrays = dict(np.load(io.BytesIO(file.getvalue())))
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", pick(rng, [0, 0, zipfile.ZIP_DEFLATED])) as archive:
        for name, array in arrays.items():
            member = io.BytesIO()
            np.save(member, array)
            data = member.getvalue()
            if name in victims and layer == 1:
                data = garble(rng, data, pick(rng, [80, len(data)]))
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), data, archive.compression)
    data = packed.getvalue()
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "model").write_bytes(garble(rng, data, len(data)) if layer == 2 else data)
        try:
            model = libmr.load(Path(folder) / "model")
        except ValueError as error:
            assert "cannot load" in str(error)
            return
    with suppress(libmr.NotFittedError):
        if isinstance(model, libmr.MR):
            scores = model.w_score_vector(np.arange(-3.0, 3))
        elif isinstance(model, libmr.Weibull):
            scores = model.w_score(np.full(model.batch_shape, 0.5))[model.is_valid]
        elif version == 1:
            scores = model.predict_proba(*inputs_of(model))
            assert not np.isnan(model.score_samples(*inputs_of(model))).any()
        else:
            # The file may now describe other rows, or hold values that give no score.
            with suppress(ValueError):
                assert not np.isnan(model.score_samples(*inputs_of(model))).any()
                assert len(model.predict(*inputs_of(model))) == 60
            return
        assert ((scores >= 0) & (scores <= 1)).all()


def attempt(subject, seed):
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        warnings.simplefilter("ignore", libmr.FitWarning)
        return subject(np.random.default_rng(seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject", choices=["kernels", "loader"])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0, help="the first one")
    args = parser.parse_args()
    end, findings = time.monotonic() + 60 * args.minutes, {}
    for seed in itertools.count(args.seed):
        try:
            attempt(globals()[args.subject], seed)
        except Exception as error:
            place = tuple(frame.lineno for frame in traceback.extract_tb(error.__traceback__))
            if findings.setdefault(place, seed) == seed:
                print(f"seed {seed}:", traceback.format_exc(), flush=True)
        if time.monotonic() > end:
            break
    print(f"{seed + 1 - args.seed:,} cases, {len(findings)} findings")
    raise SystemExit(bool(findings))


if __name__ == "__main__":
    main()
