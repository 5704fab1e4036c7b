"""The recognizers' scores against a literal twin, and the C kernel against the definition."""

import pickle
from pathlib import Path

import array_api_strict as strict
import numpy as np
import pytest
from models import inputs_of
from numpy.testing import assert_allclose, assert_array_equal
from recognizer_twin import Twin
from samples import fitted, inputs, network
from scipy import stats
from scipy.spatial.distance import cdist

import libmr
from libmr import Rows
from libmr._detector.model import Model, convert_state, define, in_width
from libmr._recognizer.sample import Sample
from libmr._recognizer.whitening import Whitening, main_axes

KINDS = ("MetaRecognizer", "EmbeddingRecognizer")
VERSION_1 = Path(__file__).parent / "data" / "version1"


def uneven_network(width, classes=5, seed=0, n=640, unknown=0.0):
    """Its features differ in variance, and with the seed 0 its first two classes are small."""
    data = network(n, classes, width, seed, unknown)
    keep = (data.y != 0) & (data.y != 1) | (np.arange(n) < 9 * classes) | (seed > 0) | (classes < 3)
    data = data._replace(features=data.features * np.geomspace(0.4, 2, width))
    return data._make(array[keep] for array in data)


def rows_for(detector, data):
    return Rows(data.logits if "logits" in detector.inputs_ else None, data.features)


def with_state(detector, **changes):
    model = detector._fitted
    detector._model = Model(model.method, model.layout, model.state | changes)
    return detector


def share_like_twin(kind, width, classes=5, examples=0, mutate=lambda state: {}):
    """The share of rows for which the model finds the twin's class and evidence."""
    train = uneven_network(width, classes, n=min(640, 500 * classes))
    test = uneven_network(width, classes, 1, 100, 0.4)
    detector, taught = fitted(kind, train), None
    if examples:
        taught = uneven_network(width, classes, 2, examples, 1.0)
        detector.learn_unknown(*inputs(kind, taught))
    usual_length = 1 / detector._fitted.state["columns"][1, 0]
    assert usual_length == pytest.approx(np.median(np.linalg.norm(train.features, axis=1)), 0.1)
    twin = Twin(train.features, train.y, usual_length, taught and taught.features)
    offsets = detector._fitted.kernel.scorer().tables["size_offsets"]
    rows = rows_for(detector, test)
    each = zip(rows.features, [None] * 100 if rows.logits is None else rows.logits)
    codes, expected = zip(*[twin.evidence(row, logits, offsets) for row, logits in each])
    found = with_state(detector, **mutate(detector._fitted.state))._fitted.kernel.find(rows)
    # Rows are stored in half precision, which now and then changes the sixteenth neighbour.
    close = np.isclose(found.evidence, expected, rtol=3e-3, atol=3e-3).all(axis=1)
    return np.mean(close & (found.best == codes))


@pytest.fixture
def no_near_copies(monkeypatch):
    monkeypatch.setattr("libmr._recognizer.folds._originals", lambda rows: np.arange(len(rows)))


@pytest.mark.usefixtures("target", "no_near_copies")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("width", "examples"), [(3, 0), (12, 5), (50, 40)])
def test_evidence_matches_the_twin(kind, width, examples):
    assert share_like_twin(kind, width, examples=examples) >= 0.95


@pytest.mark.usefixtures("no_near_copies")
@pytest.mark.parametrize("classes", [1, 2, 20])
def test_any_number_of_classes_matches_the_twin(classes):
    assert share_like_twin("EmbeddingRecognizer", 12, classes) >= 0.95


MUTATIONS = {
    "classes take each other's means": lambda s: {"means": np.roll(s["means"], 1, axis=0)},
    "classes take each other's rows": lambda s: {"rows": s["rows"][::-1].copy()},
    "classes take each other's sizes": lambda s: {"counts": s["counts"][::-1].copy()},
    "rank 1": lambda s: {"axes": s["axes"][:, :1], "gains": s["gains"][[0, -1]]},
    "no whitening": lambda s: {"gains": np.full_like(s["gains"], s["gains"][-1])},
    "another spread": lambda s: {"spread": 1.1 * s["spread"]},
}


@pytest.mark.usefixtures("no_near_copies")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mutation", MUTATIONS)
def test_the_twin_notices_a_wrong_model(kind, mutation):
    assert share_like_twin(kind, 50, mutate=MUTATIONS[mutation]) < 0.7


@pytest.mark.parametrize("kind", KINDS)
def test_the_score_is_a_weighted_sum_of_scipys_log_hazards(kind):
    detector, test = fitted(kind), network(200, seed=1, unknown=0.3)
    fit, given = detector.weibull_, inputs(kind, test)
    evidence = detector._fitted.kernel.find(rows_for(detector, test)).evidence
    law = stats.weibull_min(fit.shape, fit.small_score - fit.translate, fit.scale)
    assert_allclose(detector.w_scores(*given), law.cdf(evidence), rtol=1e-9, atol=1e-12)
    inside = (evidence > fit.small_score).all(axis=1)
    hazards = np.log(-law.logsf(evidence[inside]))
    explained = np.column_stack(list(detector.explain(*given).evidence.values()))
    assert_allclose(explained[inside], hazards, rtol=1e-9, atol=1e-9)
    weights = [0.58, 0.07, 0.05, 0.23, 0.07] if kind == KINDS[0] else [0.5, 0.14, 0.14, 0.22]
    terms = 0.02 * hazards + 0.98 * np.log1p(np.exp(2 * (hazards + 4))) / 2
    terms[:, 0] = np.log1p(np.exp(hazards[:, 0]))
    assert inside.mean() > 0.9
    assert_allclose(detector.score_samples(*given)[inside], -terms @ weights, rtol=1e-9)


def by_definition(detector, rows, dtype):
    model = detector._fitted
    state = convert_state(model.derived_state(), lambda a: strict.asarray(in_width(a, dtype)))
    rows = Rows(*[None if part is None else strict.asarray(part.astype(dtype)) for part in rows])
    found = define(model.method, strict, state, rows)
    proba = model.method.probability_rows(strict, state, rows)
    return [np.asarray(array) for array in (found.best, found.scores, proba)]


def assert_follows_definition(detector, rows, dtype, tolerance):
    given = [part.astype(dtype) for part in rows if part is not None]
    best, scores, proba = by_definition(detector, rows, np.dtype(dtype))
    assert_array_equal(detector.predict(*given, reject=False), detector.classes_[best])
    assert_allclose(detector.score_samples(*given), scores, rtol=tolerance, atol=tolerance)
    assert_allclose(detector.predict_proba(*given), proba, rtol=tolerance, atol=tolerance)


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 2e-3), ("f8", 1e-9)])
@pytest.mark.parametrize(
    ("n", "classes", "width"),
    [(9, 3, 7), (1400, 2, 15), (340, 20, 16), (700, 19, 70), (60, 4, 300)],
)
def test_the_kernel_follows_the_definition(kind, dtype, tolerance, n, classes, width):
    train, test = network(n, classes, width), network(60, classes, width, seed=1, unknown=0.4)
    test.features[0], test.features[1] = 0, 1e12 * test.features[1]
    detector = fitted(kind, train)
    assert_follows_definition(detector, rows_for(detector, test), dtype, tolerance)
    detector.learn_unknown(*inputs(kind, network(n // 9, classes, width, seed=2, unknown=1.0)))
    assert_follows_definition(detector, rows_for(detector, test), dtype, tolerance)


@pytest.mark.usefixtures("target")
def test_tied_neighbours_go_to_the_first_in_both():
    detector, test = fitted(KINDS[0], network(width=50)), network(40, width=50, seed=1)
    state = detector._fitted.state
    with_state(detector, axes=np.zeros_like(state["axes"]))  # every key is then 0
    assert_follows_definition(detector, rows_for(detector, test), "f8", 1e-9)


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-4), ("f8", 1e-9)])
def test_a_version_1_model_has_a_definition(dtype, tolerance):
    detector = libmr.load(VERSION_1 / "MetaRecognizer.npz")
    assert_follows_definition(detector, Rows(*inputs_of(detector, 0.3)), dtype, tolerance)


def test_a_version_1_model_keeps_its_evidence_through_a_new_file(tmp_path):
    old = libmr.load(VERSION_1 / "MetaRecognizer.npz")
    old.save(tmp_path / "again")
    rows = inputs_of(old, 0.3)
    for detector in (libmr.load(tmp_path / "again"), pickle.loads(pickle.dumps(old))):
        assert detector.evidence_names == (
            "doubt",
            "mahalanobis",
            "nearest_direction",
            "nearest_row",
        )
        assert_array_equal(detector.predict_proba(*rows), old.predict_proba(*rows))
        hazards = np.log(-np.log1p(-detector.w_scores(*rows)[:, 0].clip(1e-300)))
        assert np.corrcoef(hazards.clip(-9), detector.score_samples(*rows))[0, 1] < 0
    for method in (old.explain, old.learn_unknown):
        with pytest.raises(ValueError, match="fit this model again"):
            method(*rows)
    with pytest.raises(ValueError, match="are training rows"):
        old.calibrate(*inputs_of(old))
    assert old.calibrate(*rows, reject=0.1).rejection_rate_ <= 0.1


def test_subspace_iteration_finds_the_main_axes():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(700, 20)) @ rng.normal(size=(20, 600)) + rng.normal(size=(700, 600))
    scatter = rows.T @ rows
    values, axes = main_axes(scatter.__matmul__, 600, 20)
    expected, vectors = np.linalg.eigh(scatter)
    assert_allclose(values, expected[:-21:-1], rtol=1e-4)
    assert_allclose(np.linalg.svd(vectors[:, -20:].T @ axes)[1], 1, rtol=1e-4)


@pytest.mark.parametrize(("n", "width", "max_rows"), [(3000, 12, 50), (160, 300, 20000)])
def test_means_and_covariance_come_from_all_rows(n, width, max_rows):
    data = network(n, width=width)
    state = fitted(KINDS[1], data, max_rows=max_rows)._fitted.state
    twin = Twin(data.features, data.y, 1 / state["columns"][1, 0])
    assert_allclose(state["means"], twin.means, rtol=0, atol=1e-6)
    offsets = twin.points[:50]
    found = np.linalg.norm(Whitening.of(state).scale(offsets), axis=1)
    expected = np.linalg.norm(offsets @ twin.whitening, axis=1)
    # A few axes among many of equal variance are not found exactly, and need not be.
    assert_allclose(found, expected, rtol=5e-3 if width == 12 else 0.03)


@pytest.mark.parametrize("kind", KINDS)
def test_explain_names_the_nearest_training_rows(kind):
    train, test = network(unknown=0.1), network(50, seed=1, unknown=0.5)
    names = np.array(["ant", "bee", "cat", "dog", "eel", "-1"])
    detector = fitted(kind, train._replace(y=names[train.y]))
    known = np.flatnonzero(train.y >= 0)
    twin = Twin(train.features[known], train.y[known], 1 / detector._fitted.state["columns"][1, 0])
    points = np.array([twin.point(row) for row in test.features]) - twin.center
    distances = cdist(points @ twin.whitening, twin.points @ twin.whitening) / np.sqrt(2 * 13)
    why = detector.explain(*inputs(kind, test), k=4)
    assert_allclose(why.distances, np.sort(distances)[:, :4], rtol=1e-2)
    assert np.mean(why.neighbors == known[np.argsort(distances)[:, :4]]) > 0.97
    assert_array_equal(why.neighbor_classes, names[train.y[why.neighbors]])
    assert_array_equal(why.best_class, detector.predict(*inputs(kind, test), reject=False))
    assert tuple(why.evidence) == detector.evidence_names


def test_evidence_keeps_growing_where_w_scores_are_1():
    detector, rows = fitted(KINDS[1]), network(1).features * np.array([[1e3], [1e5], [1e9]])
    assert (detector.w_scores(rows)[:, 1] == 1).all()
    assert (np.diff(detector.explain(rows).evidence["distance"]) > 0.5).all()
    assert detector.explain(rows[:0]).neighbors.shape == (0, 3)
    with pytest.raises(ValueError, match="k must be at most 600"):
        detector.explain(rows, k=601)


def test_stored_rows_are_an_even_sample_of_periodic_data():
    features = np.tile(network(700, classes=1).features, (8, 1))
    features += np.repeat(np.arange(8), 700)[:, None]
    state = libmr.EmbeddingRecognizer(max_rows=700).fit(features, np.zeros(5600))._fitted.state
    searched = Sample.of(state).indices[:512]
    assert np.ptp(np.bincount(searched // 700)) <= 4
    assert len(np.unique(searched % 700)) > 350
