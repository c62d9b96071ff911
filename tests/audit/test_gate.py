"""Limits on an audit's figures."""

from dataclasses import replace

import numpy as np
import pytest

import wring_jax as wj
from tests.audit.planted import write
from wring_jax.report.gate import Gate


@pytest.fixture(scope="module")
def result(audit):
    return audit()


def figure(result, method, concept="tone", name="dp"):
    return result.summary.set_index(["method", "concept"]).loc[(method, concept), name]


def only(result, *methods, **renamed):
    rows = result.results[result.results["method"].isin(["baseline", *methods, *renamed])]
    return replace(result, results=rows.assign(method=rows["method"].astype(str).replace(renamed)))


def breaches(result, *above, rise=(), since=None):
    return [check.sentence for check in Gate.of(above, rise, since).checks(result) if not check.passed]


def test_it_judges_the_methods_and_the_baseline_only_alone(result):
    better, worse = sorted(["wring", "projection"], key=lambda method: figure(result, method))
    assert figure(result, worse) < 0.3 < figure(result, "baseline")
    assert breaches(result, "dp=0.3") == []
    assert breaches(result, f"dp={figure(result, better)}") == [
        f"{worse}: dp for tone in the top 100 is {figure(result, worse):.4f}; the limit is {figure(result, better):g}."
    ]
    assert [line.split(":")[0] for line in breaches(only(result), "dp=0.3")] == ["baseline"]


@pytest.mark.parametrize(
    ("name", "concept", "column"),
    [("side_effect", "kind", "abs_change"), ("Kind:dp", "kind", "dp"), ("ndkl", "tone", "ndkl")],
)
def test_other_figures_and_concepts(result, name, concept, column):
    own, value = only(result, "wring"), figure(result, "wring", concept, column)
    assert breaches(own, f"{name}={value + 1e-6}") == []
    (line,) = breaches(own, f"{name}={value - 1e-6}")
    assert f"for {concept} " in line


def test_a_loss_of_precision_and_a_figure_that_is_undefined(result):
    rows = only(result, "wring").results
    edited = rows["method"] == "wring"
    lossy = replace(result, results=rows.assign(precision=np.where(edited, 0.7, 0.8)))
    assert (len(breaches(lossy, "precision_loss=0.11")), len(breaches(lossy, "precision_loss=0.09"))) == (0, 1)
    (line,) = breaches(replace(result, results=rows.assign(dp=rows["dp"].mask(edited))), "dp=0.9")
    assert "could not be measured" in line


def test_a_rise_over_a_stored_run(result, tmp_path):
    old = only(result, wring="old")
    old.save(tmp_path)
    new = replace(old, results=old.results.assign(dp=old.results["dp"] + 0.02))
    assert breaches(old, rise=["dp=0"], since=tmp_path) == breaches(new, rise=["dp=0.021"], since=tmp_path) == []
    (line,) = breaches(only(new, old="new"), rise=["dp=0.019"], since=tmp_path)
    assert f"went from {figure(old, 'old'):.4f} with old to {figure(old, 'old') + 0.02:.4f}" in line
    with pytest.warns(wj.WringWarning, match="differs in its reference"):
        other = old.run | {"settings": old.run["settings"] | {"reference": 0.5}}
        breaches(replace(old, run=other), rise=["dp=0"], since=tmp_path)
    with pytest.raises(wj.InputError, match="no figure of projection"):
        breaches(result, rise=["dp=0"], since=tmp_path)


@pytest.mark.parametrize(
    ("limit", "methods", "words"),
    [
        ("size:dp=0.1", ["wring"], "was not measured"),
        ("precision_loss=0.1", ["wring"], "`relevant` rule"),
        ("side_effect=0.1", [], "measures a fix"),
    ],
)
def test_a_limit_that_judges_nothing_is_an_error(result, limit, methods, words):
    with pytest.raises(wj.InputError, match=words):
        breaches(only(result, *methods), limit)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *((["--fail-above", text], "as in dp=0.05") for text in ("", "0.05", "dp=nan", "dp=5%", "dp=0,05")),
        (["--fail-above", "dp=5"], "is a fraction"),
        (["--fail-above", "overlap=0.5"], "cannot limit 'overlap'"),
        (["--fail-rise", "dp=0.01"], "go together"),
        (["--fail-rise", "dp=0.01", "--since", "absent"], "folder of a finished audit"),
        (["--fail-rise", "dp=0.01", "--since", "out"], "would become the standard"),
    ],
)
def test_a_slip_is_refused_before_the_gallery_is_read(wring, tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    ran = wring("audit", "absent.npy", "--queries", "q.npy", "--debias", "tone", "-o", "out", *options)
    assert (ran.status, words in ran.err) == (2, True), ran.err


def test_the_command_writes_its_results_and_exits_with_3(wring, data, tmp_path):
    start = [*write(data, tmp_path), "--debias", "tone", "--top-k", 100, "--bootstraps", 8]
    ran = wring(*start, "--fail-above", "dp=0.3,turnover=0.01", "-o", tmp_path / "out")
    assert ran.status == 3, ran.err
    assert [line.split(" for ")[0] for line in ran.out.splitlines() if line.startswith("Breach")] == [
        "Breach: projection: turnover",
        "Breach: wring: turnover",
    ]
    assert len(wj.load_result(tmp_path / "out").summary) == 6
