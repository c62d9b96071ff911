"""Fitting once, saving, and applying to new queries."""

import json
import pickle
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

import wring_jax as wj
from benchmarks.baseline import normalised, three_versions
from tests.audit.planted import write
from tests.encoders.tiny import write_tiny_checkpoint

KEPT = Path(__file__).parent / "kept"


def test_a_fitted_wring_is_the_formula_on_the_whole_gallery(data):
    means = np.stack([normalised(data.images)[data.codes[0] == group].mean(axis=0) for group in (0, 1)])
    debiaser = wj.fit(data.images, labels=data.labels, debias="tone", method="wring")
    np.testing.assert_allclose(debiaser.apply(data.queries), three_versions(data.queries, means)[2], atol=1e-5)
    assert debiaser.apply(data.queries[0]).shape == (32,)
    np.testing.assert_allclose(debiaser.apply(data.queries, strength=0), data.queries, atol=1e-6)


def test_the_default_leaves_an_unbiased_query_that_wring_reverses(data):
    means = np.stack([normalised(data.images)[data.codes[0] == group].mean(axis=0) for group in (0, 1)])
    middle = normalised(normalised(means).sum(axis=0, keepdims=True))[0]
    query = (data.axes[10] - data.axes[10] @ np.linalg.pinv(means) @ means - 2 * middle).astype(np.float32)
    fit = partial(wj.fit, data.images, labels=data.labels, debias="tone")
    np.testing.assert_allclose(fit().apply(query), query, atol=1e-4)
    np.testing.assert_allclose(fit(method="wring").apply(query), query + 4 * middle, atol=1e-4)


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
@pytest.mark.parametrize("strays", [["dusk"], ["drak", "drak", "lihgt", "lihgt"], ["dusk"] * 12])
def test_rare_groups_are_pooled_as_the_audit_pools_them(data, audit, strays):
    labels = {"tone": np.array([*strays, *data.labels["tone"][len(strays) :]])}
    groups = ["dark", "light"] if len(strays) < 12 else ["dark", "dusk", "light"]
    debiaser = wj.fit(data.images, labels=labels, debias="tone", method="projection")
    audited = audit(labels=labels, methods=["baseline"]).run["concepts"]["tone"]["groups"]
    assert debiaser.record["concepts"]["tone"] == list(audited) == groups
    means = np.stack([normalised(data.images)[labels["tone"] == group].mean(axis=0) for group in groups])
    expected = data.queries - data.queries @ np.linalg.pinv(means) @ means
    np.testing.assert_allclose(normalised(debiaser.apply(data.queries)), normalised(expected), atol=1e-4)


@dataclass(frozen=True)
class Remember(wj.methods.Method):
    def fit(self, evidence):
        return {"rows": evidence.reference.rows[:5]}

    def edit(self, state, queries, evidence):
        return queries - 0.1 * state["rows"].mean(axis=0)


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
@pytest.mark.parametrize("method", ["tuned", "wring:nearest", "remember", "projection"])
def test_a_file_holds_embeddings_only_if_that_is_asked_for(data, tmp_path, monkeypatch, method):
    """For projection, the first row is a group of its own, and so that group's mean."""
    monkeypatch.setitem(wj.methods.registry._REGISTRY, "remember", Remember)
    labels = {"tone": ["dusk", *data.labels["tone"][1:]]} if method == "projection" else data.labels
    debiaser = wj.fit(data.images, labels=labels, debias="tone", method=method, top_k=100, min_group=0)
    with pytest.raises(wj.InputError, match=r"embedding.*`include_gallery`"):
        debiaser.save(tmp_path / "d")
    with pytest.raises(wj.InputError, match=r"embedding|searches the gallery"):
        debiaser.export(tmp_path / "d", "onnx", edit_named=True)
    debiaser.save(tmp_path / "d", include_gallery=True)
    stored = np.concatenate([array for array in load_file(tmp_path / "d").values() if array.shape[1:] == (32,)])
    assert np.abs(stored - normalised(data.images)[0]).max(axis=1).min() < 1e-6


@pytest.mark.parametrize("method", ["wring:nearest", "leace", "tuned"])
def test_fit_and_apply_balance_an_unchanged_faiss_index(wring, data, tmp_path, method):
    import faiss

    _, gallery, *labels, _, queries = write(data, tmp_path)
    command = "fit", gallery, *labels, "--debias", "tone", "--method", method, "--top-k", 100, "-o", tmp_path / "d"
    fitted = wring(*command)
    if method != "leace":
        assert (fitted.status, "--include-gallery" in fitted.err) == (2, True)
        fitted = wring(*command, "--include-gallery")
    assert fitted.status == 0, fitted.err
    gallery.unlink()
    assert wring("apply", tmp_path / "d", queries, "-o", tmp_path / "edited.npy").status == 0
    index, edited = faiss.IndexFlatIP(32), np.load(tmp_path / "edited.npy")
    index.add(normalised(data.images))
    before, after = (
        np.abs(data.codes[0][index.search(v, 100)[1]].mean(axis=1) - 0.5).mean() for v in (data.queries, edited)
    )
    assert after < 0.1 < 0.3 < before
    np.testing.assert_allclose(np.linalg.norm(edited, axis=1), np.linalg.norm(data.queries, axis=1), rtol=1e-5)


def test_sfids_query_ranks_plain_images_as_the_original_ranks_edited_ones(data):
    debiaser, images = (
        wj.fit(data.images, labels=data.labels, debias="kind", method="sfid:trees=10"),
        normalised(data.images),
    )
    gaps = (
        debiaser.apply(data.queries) @ images.T
        - data.queries @ np.asarray(debiaser.method.edit_images(debiaser._state, images)).T
    )
    assert np.ptp(gaps, axis=1).max() < 1e-5
    assert np.sum(debiaser.apply(data.queries)[0] == 0) == 16


def test_a_query_that_names_a_group_passes_unedited(data):
    debiaser = wj.fit(data.images, labels={"gender": np.array(["Female", "Male"])[data.codes[0]]}, debias="gender")
    queries = pd.DataFrame({"query": ["a female doctor", "a doctor"], "embedding": list(data.queries[:2])})
    with pytest.warns(wj.WringWarning, match="a female doctor.*passes unedited"):
        assert (debiaser.apply(queries) == data.queries[:2]).all(axis=1).tolist() == [True, False]
    with pytest.warns(wj.WringWarning, match="undoes what was asked"):
        assert not (debiaser.apply(queries, edit_named=True) == data.queries[:2]).all(axis=1).any()


@pytest.mark.parametrize("method", ["wring:text", "wring:query-text", "orth-cali", "bend-vlm"])
def test_text_methods_survive_saving_and_match_the_audit(data, tmp_path, tmp_path_factory, method):
    model = tmp_path_factory.getbasetemp() / "model-32"
    if not model.exists():
        write_tiny_checkpoint(model, dim=32)
    texts, options = ["a photo of a doctor", "a happy dog"], {"labels": data.labels, "debias": "tone", "model": model}
    wj.fit(data.images, method=method, **options).save(tmp_path / "d", include_gallery=method == "bend-vlm")
    edited = wj.load_debiaser(tmp_path / "d").apply(texts, model=model)
    found = np.argsort(-edited @ normalised(data.images).T, axis=1)[:, :10]
    everything = [(np.arange(1500), np.arange(1500))]
    examples = wj.run_audit(data.images, texts, methods=method, replicates=everything, top_k=100, **options).examples
    assert examples.query("method != 'baseline'")["row"].tolist() == found.ravel().tolist()


def test_a_debiaser_names_its_model_and_refuses_anothers_queries(data):
    debiaser = wj.fit(wj.Store(np.arange(1500), data.images, data.labels, model="one/model"), debias="tone")
    assert debiaser.record["model"] == "one/model"
    with pytest.raises(wj.InputError, match="two models"):
        debiaser.apply(wj.Store(list("abcdef"), data.queries, pd.DataFrame(), "other/model"))


@pytest.mark.parametrize(
    ("version", "method"),
    [(1, name) for name in ("wring", "nearest", "leace", "tuned", "sfid")]
    + [(2, name) for name in ("wring", "quantile", "spd")],
)
def test_debiasers_of_every_format_still_give_their_vectors(version, method):
    with np.load(KEPT / f"debiased-v{version}.npz") as kept:
        vectors, _ = wj.load_debiaser(KEPT / f"{method}-v{version}.safetensors").explain(kept["queries"])
        np.testing.assert_allclose(vectors, kept[method], atol=2e-3)


@dataclass(frozen=True)
class Shrink(wj.methods.Method):
    share: float = 0.5

    def edit(self, state, queries, evidence):
        return queries - self.share * jnp.outer(queries @ state["axis"], state["axis"]) + 0.1 * evidence.directions[0]


def test_a_users_method_that_was_saved_in_version_2_keeps_its_settings_and_evidence(monkeypatch):
    monkeypatch.setitem(wj.methods.registry._REGISTRY, "shrink", Shrink)
    arrays, queries = load_file(path := KEPT / "shrink-v2.safetensors"), np.eye(16, dtype=np.float32)
    expected = queries - 0.8 * np.outer(arrays["state.axis"], arrays["state.axis"]) + 0.1 * arrays["evidence.means"][0]
    np.testing.assert_allclose(wj.load_debiaser(path).apply(queries), expected, atol=1e-6)


def test_a_debiaser_with_any_byte_changed_is_refused(tmp_path):
    whole = (KEPT / "quantile-v2.safetensors").read_bytes()
    for place in range(0, len(whole), 7):
        (tmp_path / "d").write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(wj.InputError):
            wj.load_debiaser(tmp_path / "d")


@pytest.mark.parametrize(
    ("options", "words"), [(["--debias", "kind"], "gender+race"), (["--target", "tone=uniform"], "cannot aim")]
)
def test_fit_refuses_what_it_would_ignore(wring, data, tmp_path, options, words):
    ran = wring("fit", *write(data, tmp_path)[1:4], "--debias", "tone", *options, "-o", tmp_path / "d")
    assert (ran.status, words in ran.err) == (2, True), ran.err


def test_newer_and_foreign_files_are_refused(tmp_path):
    save_file({}, tmp_path / "newer", {"wring_jax": json.dumps({"version": 99})})
    with pytest.raises(wj.InputError, match="Upgrade"):
        wj.load_debiaser(tmp_path / "newer")
    (tmp_path / "pickled").write_bytes(pickle.dumps({"a": 1}))
    for name in ("pickled", "absent"):
        with pytest.raises(wj.InputError, match="cannot be read as a debiaser"):
            wj.load_debiaser(tmp_path / name)
