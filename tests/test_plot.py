"""The pictures of libmr.plot."""

import io
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from samples import network

import libmr
from libmr import plot

TEST = network(400, seed=1, unknown=0.4)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_oscr_adds_to_its_axes():
    ax = plot.oscr([0, 0, -1, -1], [0, 0, 0, 0], [4, 2, 3, 1], label="one")
    assert plot.oscr([0, -1], [0, 0], [2, 1], ax, label="two") is ax
    assert_allclose(
        ax.lines[0].get_xydata(), [[0, 0], [0, 0.5], [0.5, 1], [1, 1]], rtol=0, atol=1e-9
    )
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


@pytest.mark.parametrize(
    ("name", "shown"), [("_child0", "_child0"), ("$a$", "$a$"), ("a\x01\uffff", r"a\x01\uffff")]
)
def test_names_reach_the_legend_and_a_valid_svg(name, shown):
    curve = plot.oscr([0, -1], [0, 0], [2, 1], label=name)
    plot.oscr([0, -1], [0, 0], [1, 2], curve)  # has no name, and so no entry
    scatter = plot.features_2d([[0, 1]], [name])
    for ax in (curve, scatter):
        assert [text.get_text() for text in ax.get_legend().get_texts()] == [shown]
        svg = io.BytesIO()
        with pyplot.rc_context({"svg.fonttype": "none"}):
            ax.figure.savefig(svg, format="svg")
        assert shown in ElementTree.fromstring(svg.getvalue()).itertext()


def test_a_chosen_unknown_label_is_the_only_one():
    ax = plot.features_2d(np.eye(3, 2), [-9, 0, 99], unknown_label=99)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["-9", "0", "unknown"]
    ax = plot.score_histogram([-9, 0, 99], [1, 1, 0], bins=2, unknown_label=99)
    assert [patch.get_data().values.tolist() for patch in ax.patches] == [[0, 1], [1, 0]]
