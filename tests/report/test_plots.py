from dataclasses import replace
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import wring_jax as wj
from tests.report.conftest import CONCEPT, MARKUP, MATHS
from wring_jax.report.plots import use_fallback_fonts
from wring_jax.report.style import looks


@pytest.fixture
def ax():
    return Figure().subplots()


def marks(ax, name):
    return next(line for line in ax.lines if line.get_label() == name).get_xydata() / 100


def test_tradeoff_places_each_method_and_chance(result, ax):
    summary = result.summary.query("top_k == 10").set_index(["method", "concept"])
    assert wj.report.plot_tradeoff(result, watch="size", top_k=10, ax=ax) is ax
    expected = [summary.dp["wring", CONCEPT], summary.abs_change["wring", "size"]]
    np.testing.assert_allclose(marks(ax, "wring"), [expected], rtol=1e-5)
    assert ax.lines[-1].get_xdata()[0] == pytest.approx(100 * summary.chance["baseline", CONCEPT])
    assert f"_{MATHS}" in [text.get_text() for text in ax.get_legend().get_texts()]


def test_tradeoff_shows_each_methods_largest_side_effect_by_default(result, ax):
    rows = result.summary.query("top_k == 50 and method == 'wring' and concept != @CONCEPT")
    assert marks(wj.report.plot_tradeoff(result, ax=ax), "wring")[0, 1] == pytest.approx(rows["abs_change"].max())


@pytest.mark.parametrize("cost", ["turnover", "precision"])
def test_frontier_follows_the_strengths_and_marks_the_oracle(result, ax, cost):
    rows = result.frontier.query("concept == @CONCEPT and top_k == 50").set_index("method")[[cost, "dp"]]
    wj.report.plot_frontier(result, against=cost, ax=ax)
    np.testing.assert_allclose(marks(ax, "oracle"), rows.loc[["oracle"]])
    (curve,) = [line for line in ax.lines if line.get_marker() == "o" and line.get_linestyle() == "-"]
    np.testing.assert_allclose(curve.get_xydata() / 100, rows.loc["wring"])
    assert {text.get_text() for text in ax.texts} == {"0.5", "1"}


def test_no_label_of_the_frontier_lies_on_a_curve(result, ax):
    ax.figure.set_size_inches(4.8, 3.9)  # which makes the axes as large as the report's
    wj.report.plot_frontier(result, ax=ax).figure.draw_without_rendering()
    curves = [line.get_transform().transform_path(line.get_path()) for line in ax.lines if line.get_marker() in "os"]
    assert ax.texts and curves
    for label in ax.texts:
        assert not any(curve.intersects_bbox(label.get_window_extent(), filled=False) for curve in curves)


def test_queries_are_listed_by_bias_as_text(result, ax):
    wj.report.plot_queries(result, count=2, ax=ax).figure.draw_without_rendering()
    expected = (
        result.by("query").query("method == 'baseline' and top_k == 50 and concept == @CONCEPT").nlargest(2, "dp")
    )
    np.testing.assert_allclose(marks(ax, "baseline")[:, 0], expected.dp, rtol=1e-5)
    assert [label.get_text().replace(r"\$", "$") for label in ax.get_yticklabels()] == [MARKUP, MATHS]


def test_scan_fills_only_the_significant_concepts(result, ax):
    result = replace(result, scan=result.scan.assign(significant=result.scan["concept"] == MATHS))
    rows = result.scan.query("method == 'wring' and top_k == 50")
    filled, hollow = wj.report.plot_scan(result, method="wring", ax=ax).lines[1:]
    assert 0 < rows.significant.sum() < len(rows)
    np.testing.assert_allclose(filled.get_xdata(), 100 * rows.change[rows.significant])
    np.testing.assert_allclose(hollow.get_xdata(), 100 * rows.change[~rows.significant])


def test_no_two_methods_share_a_marker():
    names = ["baseline", "oracle", "wring", "leace", *(f"leace:shrinkage={number}" for number in range(20))]
    assert len({look.marker for look in looks(names).values()}) == len(names)


@pytest.mark.filterwarnings("error")
def test_a_character_that_the_usual_font_lacks_comes_from_another(ax):
    ax.set_title("\N{MATHEMATICAL SCRIPT CAPITAL A}")  # in a font that comes with matplotlib, unlike Chinese
    with pytest.warns(UserWarning, match="Glyph"):
        ax.figure.savefig(BytesIO())
    use_fallback_fonts(ax)
    ax.figure.savefig(BytesIO())


def test_what_the_audit_lacks_is_named(result, ax):
    plain = replace(result, frontier=pd.DataFrame(), scan=pd.DataFrame())
    with pytest.raises(wj.InputError, match="frontier=True"):
        wj.report.plot_frontier(plain, ax=ax)
    with pytest.raises(wj.InputError, match="scan=True"):
        wj.report.plot_scan(plain, ax=ax)
    with pytest.raises(wj.InputError, match="Did you mean 'size'"):
        wj.report.plot_tradeoff(plain, watch="sizes", ax=ax)
