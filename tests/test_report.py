"""compare and the plots."""

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from samples import DETECTORS, fitted, inputs, network

import libmr
from libmr import compare, metrics, plot

TRAIN, TEST = network(), network(400, seed=1, unknown=0.4)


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


def test_oscr_adds_to_its_axes():
    ax = plot.oscr([0, 0, -1, -1], [0, 0, 0, 0], [4, 2, 3, 1], label="one")
    assert plot.oscr([0, -1], [0, 0], [2, 1], ax, label="two") is ax
    assert_allclose(ax.lines[0].get_xydata(), [[0, 0], [0, 0.5], [0.5, 1], [1, 1]], atol=1e-9)
    assert len(ax.get_legend().get_texts()) == 2


def test_histograms_hold_every_row():
    ax = plot.score_histogram([0, 0, 0, -1, -1], [1, 2, np.inf, 0, -np.inf])
    assert_allclose([patch.get_data().values.sum() for patch in ax.patches], 1)


@pytest.mark.parametrize("classes", [5, 30])
def test_the_scatter_holds_every_row(classes):
    data = network(300, classes, width=2, unknown=0.2)
    ax = plot.features_2d(data.features, data.y)
    assert sum(len(points.get_offsets()) for points in ax.collections) == 300
    with pytest.raises(ValueError, match=r"\(n, 2\)"):
        plot.features_2d(TEST.features, TEST.y)


@pytest.mark.parametrize("drop", [0, 3])
def test_tail_fit_shows_the_tail(drop):
    values = np.random.default_rng(0).normal(size=500)
    ax = plot.tail_fit(values, libmr.fit_low(values, 40, drop=drop))
    assert_allclose(np.sort(ax.lines[1].get_ydata()), np.sort(values)[drop : drop + 40])
    with pytest.raises(ValueError, match="came from"):
        plot.tail_fit(values + 1, libmr.fit_low(values, 40))
