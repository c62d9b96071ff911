"""Methods as researchers write them, and fixes that are finished."""

import sys
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from tests.audit.planted import planted, write
from wring_jax.audit import run
from wring_jax.methods import Method

AXIS = np.float32(planted().axes[1] - planted().axes[2]) / np.float32(2**0.5)


def less(queries, axis, share=1.0):
    return queries - share * jnp.outer(queries @ axis, axis)


def dp(result):
    return result.results.query("concept == 'tone'").groupby("method", observed=True, sort=False)["dp"].agg(list)


class OwnInit(Method):
    def __init__(self, share):
        self.share = share

    def edit(self, state, queries, evidence):
        return less(queries, AXIS, self.share) if self.share > 0 else queries


class Fitted(NamedTuple):
    axis: jax.Array
    rest: tuple


@dataclass(frozen=True)
class WithArray(Method):
    axis: np.ndarray

    def fit(self, evidence):
        return Fitted(self.axis, (evidence.reference.weights.sum(), evidence.goal))

    def edit(self, state, queries, evidence):
        return less(queries, state.axis, state.rest[1].sum())


class OnHost(Method):
    def fit(self, evidence):
        return np.asarray(evidence.reference.rows).any() * AXIS

    def edit(self, state, queries, evidence):
        return less(queries, state)


def test_every_way_of_writing_one_edit_gives_one_result(audit, data):
    forms = [
        OwnInit(0),
        OwnInit(1),
        WithArray(AXIS),
        WithArray(-AXIS),
        OnHost(),
        lambda queries, _: less(queries, AXIS),
    ]
    found = dp(audit(methods=[*forms, np.asarray(less(data.queries, AXIS))]))
    assert list(found.index) == [
        *("baseline", "owninit:share=0", "owninit:share=1", "witharray:axis=array[32]", "witharray:axis=array[32]-2"),
        *("onhost", "lambda", "edited"),
    ]
    np.testing.assert_array_equal(found.iloc[1], found["baseline"])
    np.testing.assert_array_equal(found.iloc[2:].tolist(), [found["edited"]] * 6)
    assert np.mean(found["edited"]) < 0.3 * np.mean(found["baseline"])


def test_settings_and_state_of_any_shape_survive_saving(data, tmp_path):
    wj.methods.register("with-array", WithArray)
    try:
        wj.fit(data.images, labels=data.labels, debias="tone", method=WithArray(AXIS)).save(tmp_path / "d")
        found = wj.load_debiaser(tmp_path / "d").apply(data.queries)
    finally:
        del wj.methods.registry._REGISTRY["with-array"]
    np.testing.assert_allclose(found, less(data.queries, AXIS), atol=1e-5)
    with pytest.raises(wj.InputError, match="register"):
        wj.load_debiaser(tmp_path / "d")


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda q, d: q[0], "returned shape .* one edited vector for each query"),
        (lambda q, d: None, "returned None"),
        (lambda q: q, "must take two"),
    ],
)
def test_a_faulty_function_is_named(audit, function, fault):
    with pytest.raises(wj.InputError, match=f"lambda {fault}"):
        audit(methods=[function])


@pytest.mark.parametrize("directions", ["mean", "nearest"])
def test_a_function_is_told_the_sizes_of_joint_concepts(directions):
    methods = {"function": wj.wring, "name": "wring"}
    options = {"debias": "background+expression", "directions": directions, "bootstraps": 2, "top_k": 40}
    results = wj.run_audit(*wj.load_demo(), methods=methods, **options).results
    function, name = (results.loc[results["method"] == method, "dp"].to_numpy() for method in methods)
    assert np.isfinite(function).all()
    np.testing.assert_array_equal(function, name)


def test_keeping_a_concept_cannot_change_a_finished_fix():
    gallery, queries = wj.load_demo()
    with pytest.warns(wj.WringWarning, match="fix is already made"):
        wj.run_audit(gallery, queries, debias="background", keep="shape", methods={"fix": queries}, bootstraps=2)


@pytest.mark.parametrize("kind", ["traced", "callback"])
def test_changed_weights_are_never_answered_from_a_cache(audit, tmp_path, monkeypatch, kind):
    weights, blocks, run_block = {"share": 0.0}, [], run._run_block
    monkeypatch.setattr(run, "_run_block", lambda *given: blocks.append(1) or run_block(*given))

    def method(queries, directions):
        if kind == "traced":
            return less(queries, AXIS, weights["share"])
        return less(
            queries, AXIS, jax.pure_callback(lambda: np.float32(weights["share"]), jax.ShapeDtypeStruct((), "f4"))
        )

    options = {"methods": {"own": method}, "checkpoints": tmp_path}
    before, _ = dp(audit(**options)), audit(**options)
    assert len(blocks) == (3 if kind == "traced" else 6)  # a block of the audit's own replicates, and two of halves
    weights["share"] = 1.0
    after = dp(audit(**options))
    assert before["own"] == before["baseline"]
    assert np.mean(after["own"]) < 0.3 * np.mean(after["baseline"])


@pytest.mark.slow
def test_a_config_and_the_command_name_a_method_by_its_import_path(wring, data, tmp_path, monkeypatch):
    (tmp_path / "my_edits.py").write_text(
        "import dataclasses, wring_jax as wj\nSCALE = 0\n"
        "@dataclasses.dataclass(frozen=True)\nclass Part(wj.methods.Method):\n    share: float = 0.5\n"
        "    def edit(self, state, q, evidence):\n"
        "        return q + SCALE * self.share * (wj.wring(q, evidence.directions) - q)\n"
    )
    command = write(data, tmp_path)
    (tmp_path / "study.toml").write_text(
        'methods = ["my_edits.Part:share=1"]\ntop_k = 100\nbootstraps = 8\n[datasets.planted]\nsource = "gallery.npy"\n'
        'labels = "labels.csv"\ndebias = "tone"\nqueries = "queries.npy"\n'
    )

    def study():
        table = wj.run_config(tmp_path / "study.toml", tmp_path / "study", overwrite=True).tables["summary"]
        return table.query("concept == 'tone'")["dp"].tolist()

    monkeypatch.delitem(sys.modules, "my_edits", raising=False)
    baseline, unchanged = study()
    sys.modules["my_edits"].SCALE = 1
    assert baseline == unchanged > 3 * study()[1]
    del sys.modules["my_edits"]
    monkeypatch.chdir(tmp_path)
    ran = wring(
        *command, "--debias", "tone", "--top-k", 100, "--bootstraps", 8, "--methods", "my_edits:Part", "-o", "out"
    )
    assert (ran.status, "my_edits:Part" in ran.out) == (0, True), ran.err


def test_a_debiaser_is_audited_as_it_is_served_and_its_own_rows_are_noticed(wring, audit, data, tmp_path):
    others = data.images[::-1] + np.float32(1e-3)
    elsewhere = wj.fit(others, labels=data.labels[::-1].reset_index(drop=True), debias="tone")
    result = audit(methods={"fix": elsewhere, "vectors": elsewhere.apply(data.queries)})
    assert dp(result)["fix"] == dp(result)["vectors"]
    assert not result.run["notes"]

    wj.fit(data.images[:750], labels=data.labels[:750], debias="tone", method="rerank", top_k=100).save(
        tmp_path / "page"
    )
    options = ["--debias", "tone", "--top-k", 100, "--bootstraps", 8, "--debiaser", tmp_path / "page", "-o", tmp_path]
    ran = wring(*write(data, tmp_path), *options)
    assert (ran.status, "--split none" in ran.err, "--methods" in ran.err) == (2, True, True), ran.err
    ran = wring(*write(data, tmp_path), *options, "--split", "none")
    assert (ran.status, "page is measured on rows that it was fitted on (100%" in ran.err) == (0, True), ran.err
    summary = pd.read_csv(tmp_path / "summary.csv").query("concept == 'tone'").set_index("method")
    assert list(summary.index) == ["baseline", "page"]
    assert summary["dp"]["page"] < summary["chance"]["page"]


def test_a_method_that_reads_k_is_seen_to_change_at_every_depth(audit):
    shares = {10: 0.0, 30: 1.0}

    class ByDepth(Method):
        def edit(self, state, queries, evidence):
            return less(queries, AXIS, shares[evidence.top_k])

    def overlap():
        return audit(methods={"own": ByDepth()}, top_k=[10, 30], split="paper").summary.query("top_k == 10")["overlap"]

    assert overlap().min() == 1
    shares[10] = 1.0
    assert overlap().min() < 0.9


class Copies(wj.methods.Leace):
    def fit(self, evidence):
        return jax.jit(super().fit)(replace(evidence, kept=()))


class HostReadsText(Method):
    def fit(self, evidence):
        return np.asarray(evidence.means).any() * np.asarray(evidence.words)[0]

    def edit(self, state, queries, evidence):
        return less(queries, state)


def test_text_is_embedded_only_if_it_is_read(audit):
    asked = []

    def model(texts):
        asked.extend(texts)
        return np.tile(AXIS, (len(texts), 1))

    found = dp(audit(methods={"own": Copies(), "leace": "leace", "axis": lambda q, _: less(q, AXIS)}, model=model))
    np.testing.assert_allclose(found["own"], found["leace"], atol=0.011)
    assert not asked
    assert dp(audit(methods={"own": HostReadsText()}, model=model))["own"] == found["axis"]
    assert len(asked) == 2
