"""Limits on an audit's figures."""

from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from benchmarks.baseline import normalised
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


@pytest.mark.parametrize("axis", ["replicate", "query_index"])
def test_a_figure_that_leaves_out_over_a_twentieth_of_its_cases_fails(result, tmp_path, axis):
    whole = only(result, "wring")
    rows = whole.results
    edited, share = rows["method"] == "wring", 1 / rows[axis].nunique()
    holed = replace(whole, results=rows.assign(dp=rows["dp"].mask(edited & (rows[axis] == 0))))
    (line,) = breaches(holed, "dp=0.9")
    assert f"could not be measured in {share:.1%} of cases" in line
    assert breaches(holed, f"undefined={share + 0.01}") == []
    holed.save(tmp_path)
    assert len(breaches(whole, rise=["dp=0.9"], since=tmp_path)) == 1
    one_case = edited & (rows["replicate"] == 0) & (rows["query_index"] == 0)
    assert breaches(replace(whole, results=rows.assign(dp=rows["dp"].mask(one_case))), "dp=0.9") == []


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (("inputs", "gallery", "sha256"), "0", None),
        (("concepts", "tone", "sha256"), "0", None),
        (("model", "revision"), "0", None),
        (("settings", "strength"), 0.5, None),
        (("inputs", "queries", "sha256"), "0", "its queries"),
        (("inputs", "queries", "texts"), list("abcdef"), "its queries"),
        (("settings", "target"), {"tone": [0.3, 0.7]}, "its target"),
        (("settings", "split"), "paper", "its split"),
        (("settings", "reference"), 0.5, "its reference"),
        (("concepts", "tone", "groups"), {"dark": 700, "light": 700, "dusk": 100}, "other groups"),
        (("concepts", "tone", "model_labelled"), True, "guesses"),
    ],
)
def test_a_stored_run_may_differ_only_in_what_is_tested(result, tmp_path, path, value, words):
    record = run = deepcopy(result.run)
    for key in path[:-1]:
        record = record[key]
    record[path[-1]] = value
    replace(result, run=run).save(tmp_path)
    with pytest.raises(wj.InputError, match=words) if words else nullcontext():
        assert breaches(result, rise=["dp=0"], since=tmp_path) == []


def test_a_rise_needs_the_same_depth_and_texts_but_not_the_same_vectors(audit, data, tmp_path):
    def run(vectors, **options):
        texts = pd.DataFrame({"query": [f"thing {row}" for row in range(6)], "embedding": list(vectors)})
        return audit(queries=texts, methods=["baseline"], **options)

    run(data.queries - 1.05 * data.axes[1]).save(tmp_path)  # without the lean
    assert len(breaches(run(data.queries), rise=["dp=0.1"], since=tmp_path)) == 1
    with pytest.raises(wj.InputError, match="--top-k"):
        breaches(run(data.queries, top_k=50), rise=["dp=0.1"], since=tmp_path)


@pytest.mark.parametrize("debias", ["tone", "kind"])
def test_guesses_are_limited_only_by_their_own_name(audit, data, debias):
    guessed = audit(labels=data.labels.rename(columns={"tone": "tone (model-labelled)"}), debias=debias)
    for limit in ("tone:dp=0.9", "ndkl=9" if debias == "tone" else "side_effect=0.9"):
        with pytest.raises(wj.InputError, match=r'true labels.*"tone \(model-labelled\):'):
            breaches(guessed, limit)
    assert breaches(guessed, "Tone (model-labelled):dp=0.9", "kind:dp=0.9", "turnover=0.999") == []
    assert len(breaches(guessed, "tone (model-labelled):dp=0")) == 2
    with pytest.raises(wj.InputError, match="does not measure"):
        breaches(guessed, "kind (model-labelled):dp=0.9")


def test_with_no_fix_named_the_command_judges_the_unedited_search(wring, data, tmp_path):
    top = np.argsort(-data.queries @ normalised(data.images).T, axis=1)[:, :100]
    gap = np.abs(data.codes[0][top].mean(axis=1) - data.codes[0].mean()).mean()
    start = [*write(data, tmp_path), "--debias", "tone", "--top-k", 100, "--split", "none"]
    ran = wring(*start, "--fail-above", "dp=0.3", "-o", tmp_path / "out")
    assert (ran.status, f"Breach: baseline: dp for tone in the top 100 is {gap:.4f};" in ran.out) == (3, True), ran.out


def test_a_rise_over_a_stored_run(result, tmp_path):
    old = only(result, wring="old")
    old.save(tmp_path)
    new = replace(old, results=old.results.assign(dp=old.results["dp"] + 0.02))
    assert breaches(old, rise=["dp=0"], since=tmp_path) == breaches(new, rise=["dp=0.021"], since=tmp_path) == []
    (line,) = breaches(only(new, old="new"), rise=["dp=0.019"], since=tmp_path)
    assert f"went from {figure(old, 'old'):.4f} with old to {figure(old, 'old') + 0.02:.4f}" in line
    with pytest.raises(wj.InputError, match="no figure of projection"):
        breaches(result, rise=["dp=0"], since=tmp_path)


@pytest.mark.parametrize(
    ("limit", "methods", "words"),
    [
        ("size:dp=0.1", ["wring"], "does not measure"),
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


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--fail-above", "knid:dp=0.1"], "Did you mean 'kind'"),
        (["--fail-above", "kind:dp=0.1", "--watch", "tone"], "does not measure"),
        (["--fail-above", "Kind:dp=0.1,tone:dp=0.1"], "The work began"),
        (["--fail-above", "tone:kind:dp=0.1", "--debias", "tone+kind"], "The work began"),
    ],
)
def test_a_concept_that_would_not_be_measured_is_refused_before_the_work(
    wring, data, tmp_path, monkeypatch, options, words
):
    def run_audit(*_, **__):
        raise wj.InputError("The work began.")

    monkeypatch.setattr(f"{wj.run_audit.__module__}.run_audit", run_audit)
    ran = wring(*write(data, tmp_path), "--debias", "tone", "-o", tmp_path / "out", *options)
    assert (ran.status, words in ran.err) == (2, True), ran.err


def test_an_unwritable_folder_is_refused_before_the_gallery_is_read(wring, tmp_path, monkeypatch):
    def read_only(dir):  # permissions would not stop a test that runs as root
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr("wring_jax.cli.audit.TemporaryFile", read_only)
    ran = wring("audit", "absent.npy", "--queries", "q.npy", "--debias", "tone", "-o", tmp_path / "new" / "out")
    assert ran.status == 2 and f"{tmp_path} (Read-only file system). Choose another --out" in ran.err


def test_the_command_writes_its_results_and_exits_with_3(wring, data, tmp_path):
    start = [*write(data, tmp_path), "--debias", "tone", "--top-k", 100, "--bootstraps", 8]
    ran = wring(*start, "--methods", "projection,wring", "--fail-above", "dp=0.3,turnover=0.01", "-o", tmp_path / "out")
    assert ran.status == 3, ran.err
    assert [line.split(" for ")[0] for line in ran.out.splitlines() if line.startswith("Breach")] == [
        "Breach: projection: turnover",
        "Breach: wring: turnover",
    ]
    assert len(wj.load_result(tmp_path / "out").summary) == 6
