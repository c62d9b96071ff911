"""Tables from figures whose answers are known, and text that stays text."""

import html
import re

import markdown
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from wring_jax.metrics.significance import Design
from wring_jax.report import grids
from wring_jax.report.typesetting import Table, as_latex, as_markdown
from wring_jax.study import tables

HOSTILE = "[a] *b* _c_ | <script>x</script> &amp; $\\alpha^2$ 50% #1 {d} ~e `f` \\input{g}\nh"
BOOTSTRAP = Design("bootstrap", 0.2)


def bootstrap_p_value(values):
    return BOOTSTRAP.estimate(values).p_value


def test_the_p_value_is_a_t_test_with_the_bootstraps_error():
    values = np.random.default_rng(0).normal(2, 1, 20)
    statistic = stats.ttest_1samp(values, 0).statistic / np.sqrt(20)
    assert bootstrap_p_value(np.append(values, np.nan)) == pytest.approx(2 * stats.t.sf(statistic, 19))
    assert bootstrap_p_value(np.zeros(5)) == 1
    assert np.isnan(bootstrap_p_value(np.ones(1)))


def test_with_no_true_difference_about_one_in_twenty_is_marked():
    random = np.random.default_rng(0)
    samples = random.normal(size=(1000, 100))
    means = np.take_along_axis(samples[:, None], random.integers(100, size=(1000, 30, 100)), axis=2).mean(axis=2)
    assert 0.03 < np.mean([bootstrap_p_value(row) < 0.05 for row in means]) < 0.07


@pytest.fixture
def results():
    """DP starts at 0.2. On the other concept, `a` adds 0.05, and `b` adds or takes 0.01 by turns."""
    changes = {"baseline": lambda sign: (0, 0), "a": lambda sign: (-0.1, 0.05), "b": lambda sign: (-0.1, 0.01 * sign)}
    rows = [
        {"method": method, "replicate": replicate, "concept": concept, "role": role, "dp": 0.2 + change}
        | {"change": change, "abs_change": abs(change), "relative_change": abs(change) / 0.2}
        for method, changed in changes.items()
        for replicate in range(10)
        for concept, role, change in zip("xy", ("debiased", "other"), changed((-1) ** replicate), strict=True)
    ]
    return pd.DataFrame(rows).assign(model="m", dataset="d", queries="q", debiased="x", top_k=10, chance=0.02)


def test_each_mark_tests_the_figure_beside_it(results):
    assert tables.significance(results, [], BOOTSTRAP).shown.loc["x", "y"].to_dict() == {
        "absolute change: a": "5.00 ± 0.00",
        "absolute change: b": "1.00 ± 0.00†",
        "signed change: a": "5.00 ± 0.00*",
        "signed change: b": "0.00 ± 1.00",
        "DP: baseline": "20.00 ± 0.00",
        "DP: a": "10.00 ± 0.00*",
        "DP: b": "10.00 ± 0.00*",
    }


def test_signed_changes_cancel_and_absolute_ones_do_not(results):
    signed, tradeoff = tables.signed(results, [], BOOTSTRAP).shown, tables.tradeoff(results, [], BOOTSTRAP).shown
    assert signed["signed change (%)"].tolist() == ["0.00 ± 0.00", "25.00 ± 0.00", "0.00 ± 5.00"]
    assert tradeoff["relative change (%)"].tolist() == ["0.00 ± 0.00", "25.00 ± 0.00", "5.00 ± 0.00"]
    assert tradeoff["DP"].tolist() == ["20.00 ± 0.00", "10.00 ± 0.00", "10.00 ± 0.00"]


@pytest.fixture
def hostile():
    shown = pd.DataFrame({HOSTILE: [HOSTILE]}, pd.Index([HOSTILE], name="query"))
    return Table(shown, shown, HOSTILE)


def test_markdown_renders_text_as_it_was_typed(hostile):
    page = markdown.markdown(as_markdown(hostile), extensions=["tables"])
    cells = re.findall(r"<(?:p|th|td)(?: style[^>]*)?>(.*)</(?:p|th|td)>", page)
    assert not any("<" in cell for cell in cells)
    plain = HOSTILE.replace("\n", " ")
    assert list(map(html.unescape, cells)) == [plain, "query", plain, plain, plain]


def test_latex_has_no_command_or_special_character_of_the_users(hostile):
    cell = (
        r"{[}a{]} {*}b{*} \_c\_ \textbar{} \textless{}script\textgreater{}x\textless{}/script\textgreater{} \&amp; "
        r"\$\textbackslash{}alpha\textasciicircum{}2\$ 50\% \#1 \{d\} \textasciitilde{}e "
        r"\textasciigrave{}f\textasciigrave{} \textbackslash{}input\{g\} h"
    )
    lines = as_latex(hostile).splitlines()
    assert {rf"\caption{{{cell}}}", rf"query & {cell} \\", rf"{cell} & {cell} \\"} <= set(lines)


def test_figures_do_not_read_dollars_as_mathematics(results, tmp_path):
    text = r"$\nonsense{$"
    named = results.assign(debiased=text, method=results["method"] + text, query=text, group=text)
    figures = [
        grids.tradeoff_figure(tables.tradeoff(named, ["debiased"], BOOTSTRAP).data, ["debiased"], "abs_change", text),
        grids.scores_figure(named.head(1).assign(score_from=0, score_to=1, density=1), text),
        grids.examples_figure(named.head(1).assign(rank=1, picture=None), text),
    ]
    for number, figure in enumerate(figures):
        grids.save_figure(figure, text, tmp_path / str(number))
    assert len(list(tmp_path.iterdir())) == 6
