"""Labels as users hold them, and the slips that would otherwise give plausible answers."""

import enum

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import DETECTORS, fitted, inputs, network
from sklearn.linear_model import LogisticRegression

import libmr
from libmr import metrics

TRAIN, TEST = network(), network(200, seed=1, unknown=0.3)
NAMES = np.array([*"abcde", "unknown"])
ON_LOGITS = ["MaxSoftmax", "OpenMax", "MetaRecognizer"]


@pytest.mark.parametrize("kind", ON_LOGITS)
@pytest.mark.parametrize("names", ["bacde", "eabcd"])
def test_labels_out_of_column_order(kind, names):
    with pytest.raises(ValueError, match="class 'a' peak in column 1"):
        fitted(kind, TRAIN._replace(y=np.array(list(names))[TRAIN.y]))


@pytest.mark.parametrize("kind", ON_LOGITS)
@pytest.mark.parametrize("shares", [[0.2] * 5, [0.9, 0.04, 0.02, 0.02, 0.02]])
def test_labels_shuffled_against_the_rows(kind, shares):
    rng = np.random.default_rng(0)
    rows = 5 * np.arange(120).repeat(5) + rng.choice(5, 600, p=shares)
    data = TRAIN._make(array[rows] for array in TRAIN)
    with pytest.raises(ValueError, match="no better than chance"):
        fitted(kind, data._replace(y=rng.permutation(data.y)))


def test_a_weak_classifier_is_not_refused():
    data = network(5000, 100, 40)
    weak = data.logits + 12 * np.random.default_rng(0).normal(size=data.logits.shape)
    assert np.mean(weak.argmax(axis=1) == data.y) < 0.07
    assert len(libmr.MaxSoftmax().fit(weak, data.y).classes_) == 100


def test_numbers_as_text_are_out_of_column_order():
    data = network(600, 12)
    with pytest.raises(ValueError, match="pass column numbers as y"):
        libmr.MaxSoftmax().fit(data.logits, data.y.astype(str))


def test_a_single_row_is_told_to_add_an_axis():
    with pytest.raises(ValueError, match=r"add an axis, as in X\[None\]"):
        fitted("MetaRecognizer").predict(TEST.logits[0], TEST.features[0])


def test_the_hint_for_soft_targets_keeps_background_rows_unknown():
    y = np.where(TEST.y[:, None] < 0, 0.2, np.eye(5)[TEST.y])
    for form in (y, list(y)):
        with pytest.raises(ValueError, match="one-hot or soft, pass ") as caught:
            libmr.MaxSoftmax().fit(TEST.logits, form)
        assert_array_equal(eval(str(caught.value).split("pass ")[1]), TEST.y)


@pytest.mark.parametrize("kind", ["MaxSoftmax", "Energy", "OpenMax", "EVM"])
def test_a_rate_passed_in_the_place_of_features(kind):
    with pytest.raises(ValueError, match="pass options such as reject by name"):
        fitted(kind).calibrate(inputs(kind, TEST)[0], 0.2)


def test_a_classifier_passed_to_a_detector():
    with pytest.raises(TypeError, match="holds no classifier.*OpenSetClassifier"):
        libmr.MetaRecognizer(LogisticRegression()).fit(*TRAIN)


@pytest.mark.parametrize("library", ["pandas", "pyarrow", "polars"])
def test_reordered_columns(library):
    module = pytest.importorskip(library)
    make = module.table if library == "pyarrow" else module.DataFrame
    columns = list(zip(range(5) if library == "pandas" else "vwxyz", TRAIN.logits.T))
    detector = libmr.OpenMax().fit(make(dict(columns)), TRAIN.y)
    assert_array_equal(
        detector.predict(make(dict(columns))), fitted("OpenMax").predict(TRAIN.logits)
    )
    with pytest.raises(ValueError, match="column names of X"):
        detector.predict(make(dict(columns[::-1])))


def vector_columns(rows):
    yield pd.Series(list(rows))
    yield pd.DataFrame({"vector": list(rows)})
    arrow, polars = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
    yield from (arrow.array(rows.tolist()), arrow.chunked_array([rows.tolist()]))
    yield arrow.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    yield from (polars.Series(rows.tolist()), polars.Series(rows))


def test_features_as_a_column_of_vectors():
    expected = libmr.OpenMax().fit(*TRAIN).score_samples(TRAIN.logits, TRAIN.features)
    for column in vector_columns(TRAIN.features):
        detector = libmr.OpenMax().fit(TRAIN.logits, TRAIN.y, column)
        assert_array_equal(detector.score_samples(TRAIN.logits, column), expected)


@pytest.mark.parametrize("kind", ["OpenMax", "EVM", "MetaRecognizer"])
@pytest.mark.parametrize("size", [1, 100, 256])
def test_a_list_of_batches(kind, size):
    batches = TRAIN._make(np.split(array, range(size, 600, size)) for array in TRAIN)
    expected = fitted(kind).score_samples(*inputs(kind, TRAIN))
    assert_array_equal(fitted(kind, batches).score_samples(*inputs(kind, batches)), expected)


@pytest.mark.parametrize("kind", DETECTORS)
@pytest.mark.parametrize("form", [list, pd.Series])
def test_integer_classes_with_a_text_unknown_label(kind, form):
    data = network(600, 12, unknown=0.1)
    mixed = form(["unknown" if label < 0 else label for label in data.y.tolist()])
    detector = fitted(kind, data._replace(y=mixed), unknown_label="unknown")
    assert detector.classes_.tolist() == list(range(12))
    test = inputs(kind, data)
    assert_array_equal(detector.score_samples(*test), fitted(kind, data).score_samples(*test))


def test_enum_labels():
    texts = list(enum.Enum("Name", {name: name for name in "abcde"}, type=str))
    labels = [texts[code] for code in TRAIN.y]
    assert fitted("OpenMax", TRAIN._replace(y=labels)).classes_.tolist() == list("abcde")
    assert libmr.fit_high(TRAIN.logits[:, 0], groups=labels).groups.tolist() == list("abcde")
    with pytest.raises(TypeError, match=r"groups\[0\] is Interval.*use integers or strings"):
        libmr.fit_high(TRAIN.logits[:, 0], groups=pd.cut(TRAIN.y, 3))


@pytest.mark.parametrize("kind", DETECTORS)
def test_labels_passed_to_calibrate(kind):
    with pytest.raises(ValueError, match="only fit takes them"):
        fitted(kind).calibrate(inputs(kind, TEST)[0], TEST.y)


def test_reordered_feature_columns(tmp_path):
    frame = pd.DataFrame(TRAIN.features).add_prefix("f")
    libmr.MetaRecognizer().fit(TRAIN.logits, TRAIN.y, frame).save(tmp_path / "model")
    with pytest.raises(ValueError, match="column names of features"):
        libmr.load(tmp_path / "model").predict(TRAIN.logits, frame.iloc[:, ::-1])


def test_a_pandas_column_of_vectors():
    score = fitted("OpenMax").score_samples
    assert_array_equal(score(pd.Series(list(TEST.logits))), score(TEST.logits))


def test_metrics_take_a_detectors_unknown_label():
    detector = fitted("MaxSoftmax", threshold=0.9)
    best, answers = detector.predict(TEST.logits, reject=False), detector.predict(TEST.logits)
    for metric, codes, *scores in (
        (metrics.f_measure, answers),
        (metrics.oscr_area, best, detector.score_samples(TEST.logits)),
    ):
        named = metric(NAMES[TEST.y], NAMES[codes], *scores, unknown_label="unknown")
        assert named == metric(TEST.y, codes, *scores)
    with pytest.raises(ValueError, match="'unknown', which labels does not"):
        metrics.f_measure(["a", "b", "-1"], ["a", "b", "unknown"])


def test_compare_without_logits_or_without_detectors():
    evm = {"EVM": fitted("EVM")}
    expected = libmr.compare(evm, *TEST, fprs=0.1).results
    alone = libmr.compare(evm, None, TEST.y, TEST.features, fprs=0.1)
    assert alone.results == {"EVM": expected["EVM"]}
    with pytest.raises(ValueError, match="logits=None"):
        libmr.compare(evm, TEST.features, TEST.y)
    texts = np.where(TEST.y < 0, "-1", NAMES[TEST.y])
    assert libmr.compare({}, TEST.logits, texts, fprs=0.1)["MaxSoftmax"] == expected["MaxSoftmax"]


@pytest.mark.parametrize("crops", [1, 3])
def test_crops_keep_their_class_where_probabilities_underflow(crops):
    train, test = TRAIN.logits + 900, TEST.logits + 900
    plain = libmr.OpenMax(offset=0).fit(train, TRAIN.y)
    cropped = libmr.OpenMax(offset=0).fit(np.stack([train] * crops, 1), TRAIN.y)
    stacked = np.stack([test] * crops, 1)
    assert_array_equal(cropped.predict(stacked, reject=False), plain.predict(test, reject=False))
    assert_allclose(cropped.score_samples(stacked), plain.score_samples(test), rtol=0, atol=1e-6)


def test_a_share_takes_at_least_two_rows_of_a_class():
    assert libmr.OpenMax(0.001).fit(TRAIN.logits, TRAIN.y).weibull_.tailsize.tolist() == [2] * 5


def test_tensor_subclasses_and_nested_lists():
    torch = pytest.importorskip("torch")
    features = torch.nn.Parameter(torch.tensor([[3.0, 4.0]]))
    libmr.losses.objectosphere_loss(torch.zeros(1, 2), features, [-1], weight=1).backward()
    assert features.grad.tolist() == [[6, 8]]
    assert libmr.fit_high([list(features[0])], 2).small_score.tolist() == [3]


def test_jit_with_wide_or_float_labels():
    jax = pytest.importorskip("jax")
    loss = libmr.losses.entropic_open_set_loss
    with jax.enable_x64(True):
        logits, labels = jax.numpy.zeros((2, 3)), jax.numpy.array([1, -1])
        assert_allclose(jax.jit(lambda z: loss(z, labels))(logits), np.log(3))
        assert_allclose(jax.jit(loss)(logits, labels * 1.0), np.log(3))
