import copy
import json
import pickle
import struct
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import awkward_forms
from tail_oracles import fit_tail

import libmr
from libmr import MR, FitWarning, NotFittedError, load_from_binary, load_from_string

CASES = json.loads((Path(__file__).parent / "data" / "libmr_0_1_9.json").read_text())
FORMAT = "<6didiiidi"
DATA = np.random.default_rng(0).gamma(3, size=100)


def fit(method="fit_high", **options):
    mr = MR(**options)
    assert getattr(mr, method)(DATA, 20) is None
    return mr


def assert_scores_as_recorded(mr, case):
    probes, tail = case["probes"], np.sort(mr.sign * np.array(case["data"]))[::-1]
    drop = case["kwargs"].get("scores_to_drop", 0)
    reach = tail[drop] - tail[drop + case["tailsize"] - 1]
    for scores in ([mr.w_score(x) for x in probes], map(mr.cdf, probes), mr.w_score_vector(probes)):
        assert_allclose(list(scores), case["w_score"], rtol=0, atol=2e-5)
    for density in ([mr.pdf(x) for x in probes], mr.pdf_vector(probes)):
        expected = np.nan_to_num(np.array(case["pdf"], float))
        assert_allclose(density, expected, rtol=0, atol=1e-4 * expected.max())
    for p, expected in zip(case["inv_p"], case["inv"]):
        assert mr.inv(p) == pytest.approx(expected, rel=1e-4, abs=1e-4 * reach)


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_recorded_fits(case):
    mr = MR(**case["kwargs"])
    getattr(mr, case["method"])(case["data"], case["tailsize"])
    scale, shape, *rest = mr.get_params()
    assert scale == pytest.approx(case["params"][0], rel=1e-5)
    assert shape == pytest.approx(case["params"][1], rel=5e-5)
    assert rest == case["params"][2:]
    assert str(mr).split()[6:] == case["text"].split()[6:]
    assert_scores_as_recorded(mr, case)
    if "alpha" in case["kwargs"]:
        recorded = np.array(case["text"].split()[2:6], float)
        assert_allclose(mr.get_confidence(), recorded, rtol=1e-3)
        assert load_from_string(case["text"]).get_confidence() == tuple(recorded)


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_recorded_files(case):
    binary = bytes.fromhex(case["binary_hex"])
    models = [load_from_string(case["text"]), load_from_binary(binary)]
    models += [pickle.loads(bytes.fromhex(data)) for data in case["pickle_hex"].values()]
    for mr in models:
        assert (str(mr), mr.as_binary()) == (case["text"], binary)
        assert_scores_as_recorded(mr, case)
    assert pickle.dumps(models[0], 4).hex() == case["pickle_hex"]["4"]


def test_state():
    mr = MR(2.0, 7.0, translate_amount=3.0)
    assert (mr.is_valid, str(mr), repr(mr)) == (False, "", "<MR object: ''>")
    mr.fit_low(DATA, 0)
    assert (mr.is_valid, mr.tailsize, mr.sign) == (True, 7, -1)
    assert repr(mr) == f"<MR object: {str(mr)!r}>"
    assert mr.inv(1) == -np.inf
    assert mr.predict_match(mr.inv(0.9) - 1e-9, 0.9) is True
    assert mr.predict_match(mr.inv(0.9), 0.9) is False
    assert (mr.set_invalid(), mr.is_valid, mr.set_valid(), mr.is_valid) == (
        False,
        False,
        True,
        True,
    )
    mr.fit_high(DATA, 12.9)
    assert (mr.reset(), mr.is_valid, mr.tailsize, mr.translate_amount) == (None, False, 12, 3)
    for name, stays_valid in (
        ("tailsize", 0),
        ("translate_amount", 0),
        ("sign", 1),
        ("small_score", 1),
    ):
        mr = fit()
        setattr(mr, name, 1)
        assert (getattr(mr, name), mr.is_valid) == (1, stays_valid)


def test_it_is_not_a_sequence():
    models = np.apply_along_axis(lambda row: fit(), 1, np.zeros((3, 2)))
    assert [type(model) for model in models] == [MR] * 3


def test_every_form_of_data(tmp_path):
    clean = np.round(10 * DATA)
    expected = libmr.fit_high(clean, 20, translate=1)
    forms = dict(awkward_forms(clean, tmp_path))
    for form in [*forms.values(), clean[:, None], list(clean.astype("f4"))]:
        mr = MR()
        mr.fit_high(form, 20)
        scores = mr.w_score_vector(form)
        assert scores.dtype == np.float64
        assert_allclose(scores.ravel(), expected.w_score(clean), rtol=0, atol=1e-13)
    mr.fit_high(dict(enumerate(clean)).values(), 20)
    assert mr.to_weibull().shape == expected.shape
    assert mr.w_score_vector([]).shape == (0,)
    assert mr.w_score(np.array([60])) == mr.w_score(np.float32(60)) == mr.w_score(60)


@pytest.mark.parametrize(
    ("data", "size", "cause"),
    [([1.0] * 30, 20, "equal"), ([np.nan, *DATA], 20, "NaN"), (DATA, 1, "1 of the 2")],
)
def test_a_failed_fit(data, size, cause):
    mr = fit(scores_to_drop=2)
    with pytest.warns(FitWarning, match=cause):
        mr.fit_high(data, size)
    assert mr.is_valid is False
    for method in ("w_score", "cdf", "pdf", "inv", "predict_match"):
        with pytest.raises(NotFittedError):
            getattr(mr, method)(0)
    mr.fit_high(DATA, 20)
    assert str(mr) == str(fit(scores_to_drop=2))


@pytest.mark.parametrize("method", ["w_score_vector", "pdf_vector"])
def test_vector_calls_on_an_invalid_model_warn_and_give_zeros(method):
    failed, marked = fit(), fit()
    marked.set_invalid()
    with pytest.warns(FitWarning, match="equal"):
        failed.fit_low([2.0] * 10 + [3, 4, 5], 10)
    for mr in (MR(), failed, marked, copy.copy(failed)):
        for values in (DATA, [1, 2], DATA.astype("f4")[:, None], []):
            with pytest.warns(FitWarning, match="no valid fit"):
                scores = getattr(mr, method)(values)
            assert_array_equal(scores, np.zeros(np.shape(values)), strict=True)


@pytest.mark.parametrize(("method", "mask"), [("fit_low", np.inf), ("fit_high", -np.inf)])
def test_an_infinity_on_the_far_side_is_left_out(method, mask):
    mr = MR()
    for data in (np.append(DATA, mask), [mask, *DATA], np.append(DATA, np.full(1 << 20, mask))):
        getattr(mr, method)(data, 20)
        assert mr.get_params() == pytest.approx(fit(method).get_params(), rel=1e-12)
    with pytest.warns(FitWarning, match="inf at index 100"):
        getattr(mr, method)(np.append(DATA, -mask), 20)


@pytest.mark.parametrize("fit_type", [1, 2, 3, 4])
@pytest.mark.parametrize("positive", [True, False])
def test_fit_svm(fit_type, positive, tmp_path):
    labels, side = np.arange(100) % 3, 1 if positive else -1
    scores = side * (DATA + 6 * (labels == 2) - 6)
    mr = MR(scores_to_drop=1, translate_amount=10000)
    data = {"scores": scores.tolist(), "labels": labels.tolist()}
    assert mr.fit_svm(data, 90, 2, int(positive), fit_type, 12) is None

    own = labels[:90] == 2
    if fit_type <= 2:
        expected = fit_tail(scores[:90][~own], 12, side, 10000).cdf(scores)
    else:
        expected = 1 - fit_tail(scores[:90][own], 12, -side, 10000).cdf(scores)
    assert expected[labels == 2].mean() > 0.5 > expected[labels != 2].mean()
    mr.mr_save(tmp_path / "mr.txt")
    loaded = MR()
    loaded.mr_load(tmp_path / "mr.txt")
    for model in (mr, loaded, copy.copy(mr)):
        assert_allclose(model.w_score_vector(scores), expected, rtol=0, atol=1e-9)
        assert struct.unpack(FORMAT, model.as_binary())[8] == fit_type
    mr.fit_high(DATA, 20)
    assert str(mr) == str(fit(translate_amount=10000))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((101, 1, True, 1, 5), "inputDataSize"),
        ((100, "1", True, 1, 5), "the labels are int"),
        ((100, 1, True, 5, 5), "fit_type"),
        ((100, 1, True, 3, 51), "label of interest has 50"),
    ],
)
def test_fit_svm_refusals(arguments, message):
    mr = fit()
    with pytest.raises(ValueError, match=message):
        mr.fit_svm({"scores": DATA, "labels": np.arange(100) % 2}, *arguments)
    assert str(mr) == str(fit())


def test_text_files(tmp_path):
    path, mr = tmp_path / "mr.txt", MR()
    path.write_text(CASES[0]["text"])
    mr.mr_load(bytes(path))
    mr.mr_save(str(path))
    assert path.read_bytes().decode() == str(mr) == CASES[0]["text"]
    for garbled in (CASES[0]["text"][:60].encode(), b"\xff" * 10, b"1 " * 100_000):
        path.write_bytes(garbled)
        with pytest.raises(ValueError, match="stored MR model"):
            mr.mr_load(path)
    with pytest.raises(FileNotFoundError):
        mr.mr_load(tmp_path / "missing.txt")
    assert str(mr) == CASES[0]["text"]
    MR().mr_save(path)
    mr.mr_load(path)
    assert mr.is_valid is False


def test_a_refit_in_another_thread_never_gives_a_mixed_model():
    mr, tails = MR(), [DATA, 100 + 7 * DATA]
    x = np.linspace(0, 200, 50)

    def observe():
        return mr.get_params(), str(mr), mr.w_score_vector(x).tobytes(), mr.w_score(6.0)

    def refit_and_observe(tail):
        mr.fit_high(tail, 20)
        return observe()

    allowed = list(zip(*map(refit_and_observe, tails)))
    with ThreadPoolExecutor(4) as pool:
        for seen in pool.map(refit_and_observe, tails * 1500):
            assert all(part in choices for part, choices in zip(seen, allowed))


def test_failed_fits_leak_nothing():
    resource = pytest.importorskip("resource")
    constant = np.ones(1000)

    def fail(times):
        for _ in range(times):
            MR().fit_high(constant, 100)
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, sys.getallocatedblocks()

    with warnings.catch_warnings(action="ignore"):
        before, after = fail(100_000), fail(100_000)
    assert after[0] <= 1.02 * before[0]
    assert after[1] - before[1] < 100


@pytest.mark.parametrize(
    "call",
    [
        lambda: MR(translate_amount=0.5),
        lambda: MR(scores_to_drop=-1),
        lambda: MR(alpha=0),
        lambda: MR().fit_high(DATA, 101),
        lambda: MR(scores_to_drop=5).fit_high(DATA, 96),
        lambda: MR().fit_high(DATA.reshape(10, 10), 5),
        lambda: MR().set_params(-1, 1, 1, 1, 0),
        lambda: MR().set_params(1, 1, 2, 1, 0),
        lambda: fit().inv(2),
        lambda: fit().w_score("1"),
    ],
)
def test_refusals(call):
    with pytest.raises(ValueError, match=r"\w"):
        call()


def test_invalid_models_stay_invalid():
    marked = fit()
    marked.set_invalid()
    for mr in (MR(), marked):
        assert not copy.copy(mr).is_valid
        assert not load_from_string(str(mr)).is_valid
    unfitted = MR()
    unfitted.set_valid()
    with pytest.raises(NotFittedError):
        unfitted.w_score(1.0)


def test_copies_score_the_same():
    mr = fit(translate_amount=10000)
    rebuilt = MR()
    rebuilt.set_params(*mr.get_params())
    reworded = "\r\n\t".join(f"{float(word)!r}" for word in str(mr).split())
    for other in (copy.deepcopy(mr), rebuilt, load_from_string(reworded)):
        assert_array_equal(other.w_score_vector(DATA), mr.w_score_vector(DATA))


def test_alpha():
    expected = libmr.fit_high(DATA, 20, translate=1).confidence_interval(0.95)
    assert_allclose(fit().get_confidence(), expected)
    assert_allclose(fit(alpha=0.05).get_confidence(), expected)


@pytest.mark.parametrize("fit_type", [3, 4])
def test_svm_fit_types_score_the_complement(fit_type):
    fields = list(struct.unpack(FORMAT, fit().as_binary()))
    fields[8] = fit_type
    mr = load_from_binary(struct.pack(FORMAT, *fields))
    assert mr.w_score(5.0) == pytest.approx(1 - fit().w_score(5.0))
    assert_allclose(mr.w_score_vector(DATA), 1 - fit().w_score_vector(DATA), rtol=0, atol=1e-15)


def test_verbose_belongs_to_the_object(capsys):
    loud = fit(verbose=True)
    assert "shape=" in capsys.readouterr().out
    assert (loud.verbose, fit().verbose, capsys.readouterr().out) == (True, False, "")


@st.composite
def damaged(draw, original):
    start = draw(st.integers(0, len(original)))
    end = draw(st.integers(start, len(original)))
    patch = draw(st.binary(max_size=8) | st.binary(min_size=end - start, max_size=end - start))
    return original[:start] + patch + original[end:]


@settings(max_examples=600)
@given(damaged(bytes(fit().as_binary())), damaged(str(fit()).encode()), st.text())
def test_loaders_refuse_or_give_a_sound_model(binary, text, noise):
    attempts = [(load_from_binary, binary), (load_from_string, text.decode("latin-1"))]
    for load, data in [*attempts, (load_from_string, noise)]:
        try:
            mr = load(data)
        except ValueError:
            continue
        if mr.is_valid:
            scores = [*mr.w_score_vector([-1e3, 0, 5, 1e3]), mr.w_score(5.0)]
            assert all(0 <= score <= 1 for score in scores)
        assert load_from_string(str(mr)).is_valid == mr.is_valid
