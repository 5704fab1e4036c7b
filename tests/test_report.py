"""compare and its report."""

import io
import pickle
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from samples import DETECTORS, fitted, inputs, network
from scipy.special import softmax

import libmr
from libmr import compare, metrics

TRAIN, TEST = network(), network(400, seed=1, unknown=0.4)
SOURCES = np.where(np.arange(400) % 3, "near", "far")
BEST, MAX_LOGIT = TEST.logits.argmax(axis=1), TEST.logits.max(axis=1)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_each_detector_gets_its_own_inputs():
    detectors = {kind: fitted(kind) for kind in DETECTORS if kind != "MaxSoftmax"}
    report = compare(detectors, *TEST)
    assert list(report.results) == ["MaxSoftmax", *detectors]
    for kind in DETECTORS:
        detector, test = fitted(kind), inputs(kind, TEST)
        outputs = TEST.y, detector.predict(*test, reject=False), detector.score_samples(*test)
        assert report[kind]["OSCR area"] == metrics.oscr_area(*outputs)
        assert report[kind]["CCR at 1% FPR"] == metrics.ccr_at_fpr(*outputs, 0.01)
        assert report[kind]["AUPR"] == metrics.aupr(TEST.y, outputs[2])
        assert report[kind]["FPR at 95% TPR"] == metrics.fpr_at_tpr(TEST.y, outputs[2])
        assert f"{100 * report[kind]['AUROC']:.2f}" in str(report)


def test_string_labels_and_own_methods():
    names = np.array([*"abcde", "other"])
    detector = fitted("OpenMax", TRAIN._replace(y=names[TRAIN.y]), unknown_label="other")
    own = names[TEST.logits.argmax(axis=1)], TEST.y >= 0
    report = compare({"OpenMax": detector, "oracle": own}, TEST.logits, names[TEST.y])
    assert report["OpenMax"] == compare({"o": fitted("OpenMax")}, *TEST)["o"]
    assert report["oracle"]["AUROC"] == 1


def test_refusals():
    with pytest.raises(ValueError, match="fitted on features"):
        compare({"evm": fitted("EVM")}, TEST.logits, TEST.y)
    with pytest.raises(ValueError, match="is 7, which is not one"):
        compare({}, TEST.logits, np.where(TEST.y < 0, 7, TEST.y))
    with pytest.raises(libmr.NotFittedError):
        compare({"new": libmr.OpenMax()}, *TEST)


def test_names_stay_text():
    names = ["<script>", r"$\nope$", "_private", "two\nlines\x1b[2J"]
    report = compare(dict.fromkeys(names, fitted("OpenMax")), *TEST)
    assert "<script>" not in report._repr_html_()
    assert len(str(report).splitlines()) == 6
    assert "\x1b" not in str(report)
    ax = compare(dict.fromkeys(names[:3], fitted("OpenMax")), *TEST).plot()
    assert [text.get_text() for text in ax.get_legend().get_texts()][1:] == names[:3]
    ax.figure.canvas.draw()


def test_a_subclass_is_asked_for_its_own_scores():
    class Contrary(libmr.OpenMax):
        def score_samples(self, X, features=None):
            return -super().score_samples(X, features)

    report = compare({"c": Contrary().fit(TRAIN.logits, TRAIN.y), "o": fitted("OpenMax")}, *TEST)
    assert report["c"]["AUROC"] == pytest.approx(1 - report["o"]["AUROC"])


def test_the_baseline_reads_probabilities_and_masked_classes():
    masked = np.where(np.eye(5, dtype=bool)[(BEST + 1) % 5], -np.inf, TEST.logits)
    top = softmax(masked, axis=1).max(axis=1)
    for outputs in (masked, masked.clip(-1e4), softmax(masked, axis=1)):
        report = compare({"literal": (BEST, top)}, outputs, TEST.y)
        assert report["MaxSoftmax"] == pytest.approx(report["literal"])


def test_a_users_detector_with_no_threshold():
    class Length(libmr.Detector):
        needs = ("features",)

        def score_rows(self, xp, state, rows):
            return xp.sum(rows.features**2, axis=1)

    detector = Length().fit(TRAIN.features, TRAIN.y)
    own = detector.predict(TEST.features, reject=False), (TEST.features**2).sum(axis=1)
    report = compare({"detector": detector, "own": own}, *TEST)
    assert report["detector"] == report["own"]
    assert report.by_class()["detector"] == report.by_class()["own"]


def test_lists_of_batches():
    detectors = {"meta": fitted("MetaRecognizer")}
    *batches, sources = (np.array_split(column, 3) for column in (*TEST, SOURCES))
    found = compare(detectors, *batches, sources=sources)
    assert str(found) == str(compare(detectors, *TEST, sources=SOURCES))


def test_crops():
    crops = np.stack([TEST.logits, TEST.logits[::-1] / 3], axis=1)
    detector = libmr.MaxSoftmax().fit(np.stack([TRAIN.logits] * 2, axis=1), TRAIN.y)
    assert compare({}, crops, TEST.y)["MaxSoftmax"] == compare({"m": detector}, crops, TEST.y)["m"]


@pytest.mark.parametrize(
    "names",
    [["cat", "dog", "bird"], ["b", "a", *"cdefghijkl"], [str(code) for code in range(12)]],
    ids=["rotated", "one swap", "digits"],
)
def test_text_labels_out_of_column_order(names):
    data = network(600, len(names), unknown=0.3)
    with pytest.raises(ValueError, match="not in the order of the columns"):
        compare({}, data.logits, np.array([*names, "-1"])[data.y])
    labels = np.array([*names, "-1"])[data.y]
    with pytest.raises(ValueError, match="not in the order of the columns"):
        compare({"evm": libmr.EVM().fit(data.features, labels)}, data.logits, labels, data.features)
    in_order = compare({}, data.logits, np.array([*sorted(names), "-1"])[data.y])
    assert in_order.results == compare({}, data.logits, data.y).results


def test_a_weak_class_is_not_taken_for_a_wrong_order():
    logits = TEST.logits - [50, 0, 0, 0, 0]
    named = compare({}, logits, np.array([*"abcde", "-1"])[TEST.y])
    assert named.results == compare({}, logits, TEST.y).results


@pytest.mark.parametrize("names", [[-9, 0, 4, 5, 6, 99], [1, 2, 3, 4, 5, 0], [*"abcde", "other"]])
def test_a_chosen_unknown_label_is_the_only_one(names):
    expected = compare({"o": fitted("OpenMax")}, *TEST).results
    labels, label = np.array(names)[TEST.y], names[-1]
    assert (
        compare({}, TEST.logits, labels, unknown_label=label)["MaxSoftmax"]
        == (expected["MaxSoftmax"])
    )
    detector = fitted("OpenMax", TRAIN._replace(y=np.array(names)[TRAIN.y]), unknown_label=label)
    assert compare({"o": detector}, TEST.logits, labels).results == expected


def test_the_tests_unknown_label_need_not_be_the_detectors():
    detectors = {"o": fitted("OpenMax")}
    expected = compare(detectors, *TEST)
    for label in (7, "other"):
        labels = [label if code < 0 else code for code in TEST.y.tolist()]
        report = compare(detectors, TEST.logits, labels, unknown_label=label)
        assert (report.results, report.by_class()) == (expected.results, expected.by_class())
    assert compare(detectors, TEST.logits, np.where(TEST.y < 0, -100, TEST.y))["o"] == expected["o"]
    with pytest.raises(ValueError, match="is -1, which is not one"):
        compare(detectors, *TEST, unknown_label=7)
    with pytest.raises(ValueError, match="unknown_label=4 is one of the known classes"):
        compare(detectors, *TEST, unknown_label=4)


@pytest.mark.parametrize("names", [[0, 1, 2, 3, 4, -1], [*"abcde", "-1"]])
@pytest.mark.parametrize("with_logits", [False, True])
def test_a_predicted_class_with_no_test_rows(names, with_logits):
    rows, names = TEST.y != 2, np.array(names)
    labels, own = names[TEST.y[rows]], (names[BEST[rows]], MAX_LOGIT[rows])
    report = compare({"own": own}, TEST.logits[rows] if with_logits else None, labels)
    assert names[2] in own[0]
    assert report["own"]["OSCR area"] == metrics.oscr_area(labels, *own)
    assert list(report.by_class()["own"]) == names[[0, 1, 3, 4]].tolist()


def test_each_source_meets_all_known_rows():
    detectors = {"o": fitted("OpenMax")}
    sources = [None if code >= 0 else source for code, source in zip(TEST.y, SOURCES)]
    report = compare(detectors, *TEST, sources=sources)
    assert report.results == compare(detectors, *TEST).results
    assert list(report.by_source) == ["far", "near"]
    for source, part in report.by_source.items():
        rows = (TEST.y >= 0) | (source == SOURCES)
        assert part.results == compare(detectors, TEST.logits[rows], TEST.y[rows]).results
        assert f"unknown: {source}\n{part}" in str(report)
        assert report.to_frame().loc[source].T.to_dict() == part.results


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (["a"] * 5, "one for each of 400 rows"),
        (["all"] * 400, "rename it"),
        ([None] * 400, "missing"),
    ],
)
def test_bad_sources(sources, message):
    with pytest.raises(ValueError, match=message):
        compare({}, *TEST, sources=sources)


def test_rates_by_class():
    detector = fitted("MaxSoftmax", threshold=0.9)
    report = compare({"m": detector, "own": (BEST, MAX_LOGIT)}, *TEST)

    def rates(rejected):
        return {code: rejected[TEST.y == code].mean() for code in range(5)}

    def lowest(scores, share):
        known = np.sort(scores[TEST.y >= 0])
        return scores < known[int(share * len(known))]

    assert report.by_class() == {
        "m": rates(detector.predict(TEST.logits) == -1),
        "own": rates(lowest(MAX_LOGIT, 0.05)),
    }
    assert report.by_class(0.75)["m"] == rates(lowest(detector.score_samples(TEST.logits), 0.25))


def test_the_frame_holds_figures_and_intervals():
    report = compare({("k", 5): (BEST, MAX_LOGIT)}, *TEST, intervals=True)
    row = report.to_frame().iloc[1]
    assert row.name == ("k", 5)
    assert row[list(report["k", 5])].to_dict() == report["k", 5]
    assert (row["AUPR low"], row["AUPR high"]) == report.intervals["k", 5]["AUPR"]


def test_latex():
    names = {
        r"\input{a}_b": r"\textbackslash{}input\{a\}\_b",
        "[1] 5% & $x^2$": r"{[}1] 5\% \& \$x\textasciicircum{}2\$",
        "*a--b\n#~": r"{*}a-{}-b\textbackslash{}n\#\textasciitilde{}",
    }
    methods = dict.fromkeys(names, (BEST, -MAX_LOGIT)) | {"oracle": (BEST, TEST.y >= 0)}
    report = compare(methods, None, TEST.y, sources=["a&b"] * 400, fprs=[])
    lines = report.to_latex().splitlines()
    assert lines[2] == r"detector & accuracy & OSCR area & AUROC & AUPR & FPR at 95\% TPR \\"
    assert [line.split(" & ")[0] for line in lines[5:8]] == list(names.values())
    assert f" & {100 * report[next(iter(names))]['AUROC']:.2f} & " in lines[5]
    assert lines[8].endswith(r"\textbf{100.00} & \textbf{100.00} & \textbf{0.00} \\")
    assert r"\multicolumn{6}{l}{\textit{unknown: a\&b}} \\" in lines


@pytest.mark.parametrize(("figure", "sign"), [("AUROC", -1), ("FPR at 95% TPR", 1)])
def test_the_ranking_of_twenty_methods(figure, sign):
    noise = np.random.default_rng(0).normal(size=(20, 400))
    methods = {f"$_{i}\x01": (BEST, MAX_LOGIT + noise[i]) for i in range(20)}
    report = compare(methods, None, TEST.y, sources=SOURCES, intervals=True)
    ax = report.plot_ranking(figure)
    ranked = sorted(methods, key=lambda name: sign * report[name][figure])
    ticks = ax.get_yticklabels()
    assert [tick.get_text() for tick in ticks] == [repr(name)[1:-1] for name in ranked]
    for line, part in zip(ax.lines, [report, *report.by_source.values()], strict=True):
        assert_allclose(line.get_xdata(), [100 * part[name][figure] for name in ranked])
    svg = io.BytesIO()
    ax.figure.savefig(svg, format="svg")
    assert ElementTree.fromstring(svg.getvalue()).tag.endswith("svg")
    ax.figure.canvas.draw()
    boxes = [tick.get_window_extent() for tick in ticks]
    assert all(upper.y0 > lower.y1 for upper, lower in pairwise(boxes))
    assert len({(line.get_color(), line.get_linestyle()) for line in report.plot().lines}) == 20


def test_progress(capsys):
    compare({}, *TEST, intervals=True)
    assert not capsys.readouterr().err
    compare({}, *TEST, intervals=True, progress=True)
    assert "compare: intervals: 100%" in capsys.readouterr().err


def test_pickles():
    report = compare({}, *TEST, sources=SOURCES, intervals=True)
    assert str(pickle.loads(pickle.dumps(report))) == str(report)
    # Version 1.0 stored these two attributes alone.
    old = libmr.Report.__new__(libmr.report.Report)
    vars(old).update(results={"a": {"AUROC": 0.5}}, curves={})
    assert str(old).split() == ["detector", "AUROC", "a", "50.00"]
