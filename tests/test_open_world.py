"""EmbeddingRecognizer with few rows, and both recognizers as they keep learning."""

import copy
import io
import pickle
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from fuzz import distort
from numpy.testing import assert_array_equal
from samples import fitted, inputs, network
from sklearn import datasets

import libmr
from libmr import EmbeddingRecognizer
from libmr._recognizer.whitening import Whitening
from libmr.metrics import auroc

KINDS = ("MetaRecognizer", "EmbeddingRecognizer")
SHAPE = {"classes": 10, "width": 32}
TRAIN, HELD_OUT = network(2000, **SHAPE), network(2000, seed=2, **SHAPE)
KNOWN, TEST = network(6000, seed=3, **SHAPE), network(3000, seed=1, unknown=0.5, **SHAPE)
UNKNOWN = network(300, seed=4, unknown=1.0, **SHAPE)  # of three kinds, by y % 3
UNKNOWN_KINDS = np.arange(300) % 10 % 3


def of_classes(data, classes):
    rows = np.isin(data.y, classes)
    return data.features[rows], data.y[rows]


def rate(detector, classes=None):
    rows = np.isin(KNOWN.y, detector.classes_ if classes is None else classes)
    given = [getattr(KNOWN, name)[rows] for name in detector.inputs_]
    return np.mean(detector.predict(*given) == -1)


def quality(detector):
    return auroc(TEST.y, detector.score_samples(*[getattr(TEST, n) for n in detector.inputs_]))


def reloaded(detector):
    detector.save(file := io.BytesIO())
    file.seek(0)
    return libmr.load(file)


@pytest.mark.parametrize("rows", [2, 3, 5, 10])
@pytest.mark.parametrize("reject", [0.05, 0.2])
def test_few_rows_hold_the_rate(rows, reject):
    draws = [network(10 * rows, seed=seed, **SHAPE) for seed in range(10, 22)]
    rates = [rate(EmbeddingRecognizer(reject).fit(d.features, d.y)) for d in draws]
    assert 0.4 * reject < np.mean(rates) < 1.6 * reject


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rows", "most"), [(5, 0.12), (30, 0.08)])
def test_a_small_class_is_not_rejected_more(kind, rows, most):
    rates = []
    for label in range(6):
        keep = (TRAIN.y != label) | (np.arange(2000) < 10 * rows)
        detector = fitted(kind, TRAIN._make(array[keep] for array in TRAIN))
        rates.append(rate(detector.calibrate(*inputs(kind, HELD_OUT)), [label]))
    assert 0.02 < np.mean(rates) < most


@pytest.mark.parametrize("row", range(4))
def test_a_class_of_one_row_takes_in_few_unknowns_and_few_rows_of_others(row):
    X, digits = datasets.load_digits(return_X_y=True)
    truth, train = np.where(digits < 6, digits, -1)[1::2], np.flatnonzero(digits[::2] < 6) * 2
    y = digits[train]
    y[row] = 9
    predicted = EmbeddingRecognizer().fit(X[train], y).predict(X[1::2])
    assert np.mean(predicted[truth < 0] == -1) > 0.9
    assert np.mean(predicted[truth >= 0] == 9) < 0.02


def test_one_class():
    detector = EmbeddingRecognizer().fit(*of_classes(TRAIN, [3]))
    assert 0.02 < rate(detector) < 0.1
    assert rate(detector, range(4, 10)) > 0.8
    assert detector.predict_proba(TEST.features).shape == (3000, 2)


@pytest.mark.parametrize("classes", [1, 2, 10])
def test_classes_of_one_row(classes):
    with pytest.warns(libmr.FitWarning, match="rate is a guess"):
        detector = EmbeddingRecognizer().fit(TRAIN.features[:classes], TRAIN.y[:classes])
    near = TRAIN.features[:classes] + 0.1 * TEST.features[:classes]
    assert_array_equal(detector.predict(near), TRAIN.y[:classes])
    assert (detector.predict(100 * near) == -1).all()
    detector.partial_fit(TRAIN.features, TRAIN.y)
    assert quality(detector) == pytest.approx(quality(fitted(KINDS[1], TRAIN)), abs=0.005)


@pytest.mark.parametrize(
    "data",
    [
        datasets.load_iris(return_X_y=True),
        datasets.load_wine(return_X_y=True),
        datasets.make_circles(400, noise=0.05, factor=0.5, random_state=0),
        datasets.make_blobs(
            400, centers=[[0, 0], [7, 0], [0, 7], [-7, 0], [0, -7]], random_state=0
        ),
    ],
    ids=["iris", "columns in many units", "rings", "a class at the origin"],
)
def test_classifies_data_of_few_columns(data):
    X, y = data
    detector = EmbeddingRecognizer().fit(X[::2], y[::2])
    assert np.mean(detector.predict(X[1::2], reject=False) == y[1::2]) > 0.9
    assert np.mean(detector.predict(X + 20 * X.std(axis=0)) == -1) > 0.95


def test_probabilities_are_as_sure_as_they_are_right():
    train, test = (network(2000, 10, 6, seed) for seed in (0, 1))
    proba = EmbeddingRecognizer().fit(train.features, train.y).predict_proba(test.features)[:, :-1]
    accuracy = np.mean(proba.argmax(axis=1) == test.y)
    assert accuracy < 0.99
    assert np.mean(proba.max(axis=1) / proba.sum(axis=1)) == pytest.approx(accuracy, abs=0.02)


STEPS = {
    "by class": [np.flatnonzero(TRAIN.y == c) for c in (7, 2, 9, 0, 1, 3, 4, 5, 6, 8)],
    "in batches": np.array_split(np.arange(2000), 7),
    "in a trickle": [np.arange(1910), *np.split(np.arange(1910, 2000), 9)],
}


@pytest.mark.parametrize("max_rows", [20000, 600])
@pytest.mark.parametrize("steps", STEPS)
def test_steps_end_where_one_fit_does(steps, max_rows):
    detector, whole = (
        EmbeddingRecognizer(max_rows=max_rows),
        fitted(KINDS[1], TRAIN, max_rows=max_rows),
    )
    for rows in STEPS[steps]:
        detector = reloaded(detector.partial_fit(TRAIN.features[rows], TRAIN.y[rows]))
    assert quality(detector) == pytest.approx(quality(whole), abs=0.005)
    assert rate(detector) == pytest.approx(0.05, abs=0.02)
    assert detector.n_stored_rows_ == whole.n_stored_rows_
    assert detector._fitted.state["counts"].tolist() == [200] * 10
    given = np.concatenate(STEPS[steps])
    why = detector.explain(TRAIN.features[given], k=1)
    stored = why.distances[:, 0] < 0.01
    assert stored.sum() == detector.n_stored_rows_
    assert_array_equal(why.neighbors[stored, 0], np.flatnonzero(stored))


def test_a_small_batch_needs_no_new_fit(monkeypatch):
    detector = EmbeddingRecognizer(max_rows=1800).fit(*of_classes(TRAIN, range(1, 10)))
    monkeypatch.setattr("libmr._recognizer.base.fit_sample", None)
    features, y = of_classes(TRAIN, [0])
    detector.partial_fit(features[:20], y[:20]).partial_fit(HELD_OUT.features[:40], HELD_OUT.y[:40])
    assert np.mean(detector.predict(features[20:]) == 0) > 0.85
    assert rate(detector) == pytest.approx(0.05, abs=0.02)


def test_rows_given_again_and_unknown_rows_change_nothing_but_the_indices():
    detector = fitted(KINDS[1], TRAIN)
    before = detector.score_samples(TEST.features)
    detector.partial_fit(TRAIN.features, TRAIN.y).partial_fit(UNKNOWN.features, UNKNOWN.y)
    assert_array_equal(detector.score_samples(TEST.features), before)
    detector.partial_fit(KNOWN.features[:1], KNOWN.y[:1])
    assert detector.explain(KNOWN.features[:1]).neighbors[0, 0] == 4300


def test_text_labels_grow_and_shrink():
    names = np.array(["m", "n", "a much longer name", *"bcdefgh"])
    detector = EmbeddingRecognizer(unknown_label="other")
    for classes in ([0, 1], [2], [3, 4]):
        features, y = of_classes(TRAIN, classes)
        detector.partial_fit(features, names[y].tolist())
    assert detector.forget("n").forget({"b"}).classes_.tolist() == ["a much longer name", "c", "m"]
    for label, answer in [(2, names[2]), (0, "m"), (1, "other")]:
        assert np.mean(detector.predict(of_classes(KNOWN, [label])[0]) == answer) > 0.7


@pytest.mark.parametrize("max_rows", [20000, 600])
def test_a_forgotten_class_is_gone_from_the_file(max_rows):
    detector = fitted(KINDS[1], TRAIN, max_rows=max_rows).calibrate(HELD_OUT.features)
    state = reloaded(detector.forget([2, 5]))._fitted.state
    assert not np.isin(TRAIN.y[state["indices"]], [2, 5]).any()
    rows = np.vstack([state["rows"], state["calibration_rows"]])
    directions = Whitening.of(state).to_points(rows)[:, :-1]
    gone = of_classes(TRAIN, [2, 5])[0]
    assert (directions @ (gone / np.linalg.norm(gone, axis=1, keepdims=True)).T).max() < 0.95
    assert all(len(state[name]) == 8 for name in ("means", "counts", "calibrated"))
    never = EmbeddingRecognizer(max_rows=detector.n_stored_rows_)
    never.fit(*of_classes(TRAIN, detector.classes_))
    scores = [d.score_samples(TEST.features) for d in (detector, never)]
    assert np.corrcoef(scores)[0, 1] > 0.995


@pytest.mark.parametrize("kind", KINDS)
def test_examples_help_on_their_kind_and_add_up(kind):
    def caught(detector):
        rejected = detector.predict(*inputs(kind, TEST)) == -1
        return np.array(
            [rejected[(TEST.y < 0) & (np.arange(3000) % 10 % 3 == k)].mean() for k in range(3)]
        )

    def examples(which):
        return inputs(kind, UNKNOWN._make(array[which == UNKNOWN_KINDS] for array in UNKNOWN))

    detector = fitted(kind, TRAIN)
    missed = 1 - caught(detector)
    after_one = 1 - caught(detector.learn_unknown(*examples(0)))
    assert after_one[0] < missed[0] / 2
    assert (after_one[1:] < missed[1:] + 0.1).all()
    detector = reloaded(detector).learn_unknown(*examples(1))
    assert (1 - caught(detector)[:2] < missed[:2] / 2).all()
    assert detector.w_scores(*examples(0)).shape[1] == len(type(detector).evidence_names) + 1
    X, features = inputs(kind, TRAIN)
    assert detector.fit(X, TRAIN.y, features).evidence_names == type(detector).evidence_names


def test_examples_are_capped_and_each_call_keeps_its_share(monkeypatch):
    monkeypatch.setattr("libmr._recognizer.changes.MOST_EXAMPLES", 90)
    detector = fitted(KINDS[1], TRAIN).learn_unknown(UNKNOWN.features[:200])
    state = detector.learn_unknown(UNKNOWN.features[200:] * 1e3)._fitted.state
    is_long = Whitening.of(state).to_points(state["examples"])[:, -1] > 2
    assert (len(is_long), is_long.sum()) == (90, 30)


def test_an_unknown_that_gets_a_name_is_no_longer_rejected():
    detector = EmbeddingRecognizer().fit(*of_classes(TRAIN, range(8)))
    detector.learn_unknown(of_classes(HELD_OUT, [8, 9])[0])
    assert rate(detector, [8]) > 0.9
    detector.partial_fit(*of_classes(TRAIN, [8]))
    assert rate(detector, [8]) < 0.12
    assert rate(detector, [9]) > 0.9


CHANGES = {
    "new classes": lambda d: d.partial_fit(*of_classes(TRAIN, [6, 7, 8, 9])),
    "a small new class": lambda d: d.partial_fit(*(a[:50] for a in of_classes(TRAIN, [9]))),
    "more rows": lambda d: d.partial_fit(*of_classes(TEST, range(6))),
    "some calibration rows": lambda d: d.partial_fit(
        *(a[:400] for a in of_classes(HELD_OUT, range(6)))
    ),
    "all calibration rows": lambda d: d.partial_fit(*of_classes(HELD_OUT, range(6))),
    "forget": lambda d: d.forget([0, 4]),
    "examples": lambda d: d.learn_unknown(UNKNOWN.features),
}


def set_by_hand(detector):
    detector.threshold_ = np.quantile(
        detector.score_samples(of_classes(HELD_OUT, range(6))[0]), 0.2
    )


REQUESTS = {
    "reject": lambda d: d.set_params(reject=0.2).fit(*of_classes(TRAIN, range(6))),
    "set_params": lambda d: d.set_params(reject=0.2).partial_fit(TRAIN.features[:1], [0]),
    "calibrate": lambda d: d.calibrate(of_classes(HELD_OUT, range(6))[0], reject=0.2),
    "per_class": lambda d: d.calibrate(of_classes(HELD_OUT, range(6))[0], None, 0.2, None, True),
    "confidence": lambda d: d.calibrate(of_classes(HELD_OUT, range(6))[0], None, 0.22, 0.95),
    "threshold_": set_by_hand,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("asked", REQUESTS)
def test_a_change_keeps_the_rate_last_asked_for(asked, change):
    detector = EmbeddingRecognizer().fit(*of_classes(TRAIN, range(6)))
    REQUESTS[asked](detector)
    for stored in (reloaded(detector), pickle.loads(pickle.dumps(detector))):
        assert CHANGES[change](stored) is stored
        assert rate(reloaded(stored)) == pytest.approx(0.2, abs=0.035)
    if asked == "per_class":
        assert stored.threshold_.shape == stored.classes_.shape
        assert max(rate(stored, [c]) for c in stored.classes_) < 0.33
    if asked == "confidence":
        assert stored.rejection_rate_ < 0.21


@pytest.mark.parametrize("kind", KINDS)
def test_the_rate_holds_on_calibration_rows_that_have_drifted(kind):
    noise = np.random.default_rng(0).normal(0, 0.5, HELD_OUT.features.shape)
    drifted = HELD_OUT._replace(features=HELD_OUT.features + noise)
    detector = reloaded(fitted(kind, TRAIN).calibrate(*inputs(kind, drifted), reject=0.1))
    detector.learn_unknown(*inputs(kind, UNKNOWN))
    assert np.mean(detector.predict(*inputs(kind, drifted)) == -1) == pytest.approx(0.1, abs=0.003)
    assert rate(detector) < 0.03


BROKEN = TRAIN.features.copy()
BROKEN[1500, 3] = np.nan
FAILURES = [
    (lambda d: d.partial_fit(BROKEN, TRAIN.y + 5), "row 1500 of X holds NaN"),
    (lambda d: d.learn_unknown(BROKEN), "row 1500 of X holds NaN"),
    (lambda d: d.calibrate(BROKEN), "row 1500 of X holds NaN"),
    (lambda d: d.calibrate(KNOWN.features[:5]), "needs 19 rows"),
    (lambda d: d.partial_fit(TRAIN.logits, TRAIN.y), "10 features, but"),
    (lambda d: d.partial_fit(KNOWN.features, TRAIN.y), "2000 labels for 6000 rows"),
    (lambda d: d.partial_fit(KNOWN.features[:2], ["a", "b"]), "one holds text"),
    (lambda d: d.partial_fit(KNOWN.features[:1], np.array([2**63], "u8")), "does not fit"),
    (lambda d: d.forget([3, 77]), "cannot forget 77"),
    (lambda d: d.forget(range(10)), "every class"),
    (lambda d: d.set_params(reject=2).partial_fit(KNOWN.features, KNOWN.y), "reject must"),
]


@pytest.mark.parametrize(("change", "message"), FAILURES)
def test_a_change_that_fails_leaves_the_model_whole(change, message):
    detector = fitted(KINDS[1], TRAIN).calibrate(HELD_OUT.features)
    before = pickle.dumps(detector)
    with pytest.raises(ValueError, match=message):
        change(detector)
    assert pickle.dumps(detector.set_params(reject=0.05)) == before


def test_an_interrupt_at_the_last_step_leaves_the_model_whole(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    detector = fitted(KINDS[1], TRAIN).calibrate(HELD_OUT.features)
    before = pickle.dumps(detector)
    monkeypatch.setattr("libmr._recognizer.recalibration.recalibrate", interrupt)
    for change in ("more rows", "forget", "examples"):
        with pytest.raises(KeyboardInterrupt):
            CHANGES[change](detector)
    assert pickle.dumps(detector) == before


def test_a_change_leaves_a_copy_alone():
    detector = fitted(KINDS[1], TRAIN)
    before = detector.score_samples(TEST.features)
    for change in CHANGES.values():
        change(copy.copy(detector))
    assert_array_equal(detector.score_samples(TEST.features), before)


def test_a_subclass_with_its_own_scores_is_not_given_our_threshold():
    class Doubled(EmbeddingRecognizer):
        def score_samples(self, X, features=None):
            return 2 * super().score_samples(X)

    detector = Doubled().fit(TRAIN.features, TRAIN.y).calibrate(HELD_OUT.features)
    with pytest.raises(ValueError, match="scores of its own"):
        detector.forget(0)


@pytest.mark.parametrize("kind", KINDS)
def test_dask_and_memory_maps_give_the_same_model(kind, tmp_path):
    data = network(9000, dtype="f4", **SHAPE)
    np.save(tmp_path / "features.npy", data.features)
    forms = [
        data._replace(features=np.load(tmp_path / "features.npy", mmap_mode="r")),
        data._make(da.from_array(array, chunks=(700, *array.shape[1:])) for array in data),
    ]
    if kind == "MetaRecognizer":
        alone = [libmr.MetaRecognizer(500).fit(d.logits, d.y) for d in (data, forms[1])]
        assert_array_equal(*(detector.score_samples(TEST.logits) for detector in alone))
    expected = fitted(kind, data, max_rows=500).score_samples(*inputs(kind, TEST))
    for form in forms:
        found = fitted(kind, form, max_rows=500).score_samples(*inputs(kind, TEST))
        assert_array_equal(found, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_distorted_entry_is_refused_or_harmless(kind):
    """The C kernel trusts what a file's checks let through."""
    train, test = network(200), inputs(kind, network(40, seed=1))
    detector = fitted(kind, train, max_rows=120).calibrate(*test)
    state = detector.learn_unknown(*inputs(kind, network(20, seed=2, unknown=1.0))).__getstate__()
    arrays, rng, outcomes = state["_fitted"], np.random.default_rng(0), []
    for name in [name for name in arrays if name.startswith("state.")] * 8:
        damaged = arrays | {name: np.asarray(distort(rng, arrays[name]))}
        try:
            with np.errstate(all="ignore"):
                detector.__setstate__(state | {"_fitted": damaged})
                answers = detector.predict(*test)
        except ValueError:
            outcomes.append("refused")
            continue
        assert set(answers) <= {-1, *range(5)}
        outcomes.append("harmless")
    assert min(map(outcomes.count, ("refused", "harmless"))) > 40


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_has_scored_can_be_shipped_to_a_worker(kind):
    detector, rows = fitted(kind), inputs(kind, network(20, seed=1))
    scores = detector.score_samples(*rows)
    detector._model = pickle.loads(pickle.dumps(detector._model))
    assert_array_equal(detector.score_samples(*rows), scores)


def test_empty_changes_change_nothing():
    detector = fitted(KINDS[1], TRAIN)
    before = pickle.dumps(detector)
    detector.partial_fit(np.empty((0, 32)), []).learn_unknown(np.empty((0, 32))).forget([])
    assert pickle.dumps(detector) == before


def test_a_change_that_leaves_too_few_rows_for_the_guarantee_says_so():
    detector = EmbeddingRecognizer().fit(TRAIN.features[:30], TRAIN.y[:30])
    detector.calibrate(HELD_OUT.features[:300], reject=0.01, confidence=0.95)
    with pytest.raises(libmr.FitError, match="first calibrate on more rows"):
        detector.forget([0, 1, 2])
    assert len(detector.classes_) == 10


def test_the_benchmark_runs(tmp_path):
    train, test = network(200), network(400, seed=1, unknown=0.6)
    arrays = {"test_source": (test.y < 0) * (1 + np.arange(400) % 2)}
    for split, data in (("train", train), ("test", test)):
        arrays |= {f"{split}_{n}": a for n, a in zip(("logits", "labels", "features"), data)}
    np.savez(tmp_path / "network.npz", **arrays)
    script = Path(__file__).parents[1] / "benchmarks" / "recognizers.py"
    command = [sys.executable, script, tmp_path / "network.npz"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Embedding: a class of 5 rows rejected" in output
    assert "nan" not in output
