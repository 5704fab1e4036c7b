import multiprocessing

import numpy as np
import oracles
import pytest
import scipy.spatial
from numpy.testing import assert_allclose, assert_array_equal
from samples import network
from scipy.spatial.distance import cdist

from libmr import EVM, fit_low
from libmr._math.neighbors import _scaled

pytestmark = pytest.mark.usefixtures("target")

TRAIN, TEST = network(150, 3), network(60, 3, seed=1, unknown=0.3)


def assert_literal(train, y, test, tailsize, distance, cover=None, atol=1e-9):
    detector = EVM(tailsize, distance, cover_threshold=cover, threshold=0.5).fit(train, y)
    wide = [array.astype(float) for array in (train, test)]
    expected, kept = oracles.evm(wide[0], y, wide[1], tailsize, distance, cover_threshold=cover)
    assert_allclose(detector.inclusion(test), expected, rtol=0, atol=atol)
    assert detector.extreme_indices_.tolist() == kept
    assert_array_equal(detector.extreme_vectors_, train[kept])
    assert_array_equal(detector.extreme_labels_, y[kept])
    assert_array_equal(detector.predict(test) == -1, expected.max(axis=1) < 0.5)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
@pytest.mark.parametrize("cover", [None, 0.5, 0.999])
@pytest.mark.parametrize(("dtype", "atol"), [("f4", 2e-5), ("f8", 1e-9)])
@pytest.mark.parametrize("tailsize", [7, 500])
def test_agrees_with_the_literal_algorithm(distance, cover, dtype, atol, tailsize):
    train, test = TRAIN.features.astype(dtype), TEST.features.astype(dtype)
    assert_literal(train, TRAIN.y, test, tailsize, distance, cover, atol)


@pytest.mark.parametrize("cover", [None, 0.5])
def test_small_distances_between_far_clusters(cover):
    """The float32 product cannot tell these neighbours apart."""

    def scatter(data):
        return data.features / 100 + 1e4 * (np.arange(len(data.y)) % 2)[:, None]

    assert_literal(scatter(TRAIN), TRAIN.y, scatter(TEST), 10, "euclidean", cover)


@pytest.mark.parametrize("unit", [1e-25, 1e25])
@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
def test_extreme_units(unit, distance):
    train, test = ((data.features * unit).astype("f4") for data in (TRAIN, TEST))
    assert_literal(train, TRAIN.y, test, 20, distance, atol=1e-4)


def test_many_tiny_classes():
    assert_literal(TRAIN.features, np.arange(150) // 2, TEST.features, 20, "cosine")


@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
def test_duplicates(distance):
    train = np.concatenate([TRAIN.features, TRAIN.features[:30], TRAIN.features[:9]])
    y = np.concatenate([TRAIN.y, TRAIN.y[:30], (TRAIN.y[:9] + 1) % 3])
    assert_literal(train, y, TEST.features, 20, distance)


@pytest.mark.parametrize("copies", [1, 150])
@pytest.mark.parametrize("cover", [None, 0.5])
def test_a_constant_tail_is_a_step_at_its_margin(copies, cover):
    train, y = np.repeat([[0.0], [4.0]], copies, axis=0), np.repeat([0, 1], copies)
    detector = EVM(distance="euclidean", cover_threshold=cover).fit(train, y)
    assert detector.inclusion([[1.9], [2.1], [7.0]]).tolist() == [[1, 0], [0, 1], [0, 0]]


def test_a_zero_row_is_at_cosine_distance_1():
    train = np.where(np.arange(150)[:, None] < 2, 0, TRAIN.features)
    detector = EVM(20).fit(train, TRAIN.y)
    each = detector.weibull_.w_score(1.0)
    expected = [each[detector.extreme_labels_ == c].max() for c in range(3)]
    assert_allclose(detector.inclusion(np.zeros((1, 12)))[0], expected, rtol=1e-6)


def test_scores_stay_in_order_where_inclusion_is_0():
    detector = EVM(20, "euclidean").fit(TRAIN.features, TRAIN.y)
    far = np.geomspace(1e2, 1e9, 8)[:, None] * TRAIN.features[0]
    assert not detector.inclusion(far).any()
    assert (np.diff(detector.score_samples(far)) < 0).all()
    assert detector.predict(np.full((1, 12), 1e100)).tolist() == [-1]


def test_features_come_as_x():
    with pytest.raises(ValueError, match="features as X"):
        EVM().fit(TRAIN.logits, TRAIN.y, TRAIN.features)


@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
@pytest.mark.parametrize(("cover", "processes"), [(None, None), (0.5, 2)])
def test_agrees_with_the_evm_package_running_on_our_mr(distance, cover, processes):
    package = pytest.importorskip("EVM")
    if processes and multiprocessing.get_start_method() != "fork":
        pytest.skip("the package's workers inherit their data")
    train, y, test = TRAIN.features[:60], TRAIN.y[:60], TEST.features[:20]
    theirs = package.MultipleEVM(
        30, cover_threshold=cover, distance_function=getattr(scipy.spatial.distance, distance)
    )
    theirs.train([train[y == c] for c in range(3)], parallel=processes)
    expected = [list(map(max, row)) for row in theirs.probabilities(test, parallel=processes)]
    ours = EVM(30, distance, cover_threshold=cover).fit(train, y)
    assert_allclose(ours.inclusion(test), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("limit", ["smallest_subnormal", "tiny", "eps", "max"])
def test_rescaling_is_exact_at_the_limits(dtype, limit):
    rows = np.random.default_rng(0).uniform(-1, 1, (20, 7)).astype(dtype)
    rows *= getattr(np.finfo(dtype), limit)
    exponent = -np.frexp(np.abs(rows).max())[1].item()
    assert_array_equal(_scaled(rows, exponent), np.ldexp(rows, exponent), strict=True)


@pytest.mark.parametrize(
    ("per_class", "copies", "cover"), [(3, 1, None), (10, 1, None), (40, 4, None), (200, 1, 0.5)]
)
def test_the_default_threshold_holds_its_rate(per_class, copies, cover):
    """With few rows a class, with augmented copies, and after set cover."""
    train, fresh = network(30 * per_class, 30, 40), network(3000, 30, 40, seed=1)
    features = np.tile(train.features, (copies, 1))
    features += 0.01 * np.random.default_rng(0).normal(size=features.shape)
    detector = EVM(cover_threshold=cover).fit(features, np.tile(train.y, copies))
    assert 0.01 < np.mean(detector.predict(fresh.features) == -1) < 0.1


@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
@pytest.mark.parametrize("data", ["plain", "repeats", "one large class"])
def test_half_of_the_product_finds_the_same_rivals(distance, data, monkeypatch):
    """Repeats overflow the shortlists, and a large class leaves too few rivals in the sample."""
    monkeypatch.setattr("libmr.detectors.evm.rivals.TILE_WIDTH", 301)
    _, y, features = network(2200, 7, dtype="f4")
    if data == "repeats":
        features[::4] = features[0]
    y = np.where(np.arange(2200) < 70, y, 0) if data == "one large class" else y
    detector = EVM(55, distance).fit(features, y)
    rows, own = detector.extreme_vectors_.astype(float), detector.extreme_labels_
    margins = np.where(own[:, None] == own, np.inf, cdist(rows, rows, distance) / 2)
    varied = np.ptp(np.sort(margins)[:, :55], axis=1) > 1e-4
    expected, fits = fit_low(margins[varied], 55, translate=1), detector.weibull_[varied]
    assert_allclose(fits.small_score, expected.small_score, rtol=1e-5, atol=1e-7)
    assert_allclose(fits.shape, expected.shape, rtol=1e-3)
