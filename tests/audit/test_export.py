"""Exports give the vectors that `apply` gives, and run where JAX is absent."""

import json
import subprocess
import sys
from functools import cache

import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load_file

import wring_jax as wj
from benchmarks.baseline import normalised
from tests.encoders.tiny import write_tiny_checkpoint
from wring_jax.deploy.export import graph

TEXTS = ["a doctor", "happy dog", "zebra"]
SERVICE = """
import json, sys
sys.modules.update(dict.fromkeys(["jax", "jaxlib", "flax", "wring_jax", "tensorflow"]))  # so importing them fails
import numpy as np, onnxruntime, torch, transformers

queries = np.load("queries.npy")
found = {"matrix": queries @ np.load("matrix.npy")}
for method in ("wring", "projection", "leace", "quantile"):
    found[method] = onnxruntime.InferenceSession(f"{method}.onnx").run(None, {"queries": queries})[0]
for family in ("clip", "siglip"):
    tokenizer = transformers.AutoTokenizer.from_pretrained(family)
    tokens = tokenizer(json.loads(sys.argv[1]), padding="max_length", max_length=32, return_tensors="pt")
    with torch.inference_mode():
        model = transformers.AutoModel.from_pretrained(family)
        found[family] = model.get_text_features(tokens["input_ids"]).pooler_output.numpy()
np.savez("found.npz", **found)
"""


@pytest.fixture(scope="module")
def fitted(data):
    @cache
    def fit(method, debias="kind", **options):
        return wj.fit(data.images, labels=data.labels, debias=debias, method=method, top_k=100, **options)

    return fit


def least_cosine(ours, theirs):
    return np.vecdot(normalised(ours), normalised(theirs)).min()


def session(path_or_content):
    loaded = onnxruntime.InferenceSession(path_or_content)
    return lambda queries: loaded.run(None, {"queries": queries})[0]


@pytest.mark.slow
def test_every_format_matches_apply_in_a_process_without_jax(fitted, data, wring, tmp_path):
    pytest.importorskip("torch")
    np.save(tmp_path / "queries.npy", data.queries)
    expected = {"matrix": fitted("leace").apply(data.queries)}
    for method in ("wring", "projection", "leace", "quantile"):
        fitted(method).export(tmp_path / f"{method}.onnx", "onnx", edit_named=True)
        expected[method] = fitted(method).apply(data.queries)
        assert least_cosine(expected[method], data.queries) < 0.99
    fitted("leace").save(fix := tmp_path / "fix")
    assert wring("export", fix, "--edit-named", "--format", "matrix", "-o", tmp_path / "matrix.npy").status == 0
    for family in ("clip", "siglip"):
        model = write_tiny_checkpoint(tmp_path / f"plain-{family}", family=family, dim=32)
        ran = wring("export", fix, "--edit-named", "--format", "checkpoint", "--model", model, "-o", tmp_path / family)
        assert (ran.status, "edits every query" in ran.out) == (0, True), ran.err
        plain = wj.embed(TEXTS, model=model).embeddings
        expected[family] = fitted("leace").apply(plain)
        assert least_cosine(expected[family], plain) < 0.999
        before, after = (load_file(folder / "model.safetensors") for folder in (model, tmp_path / family))
        changed = [name for name in before if not np.array_equal(before[name], after[name])]
        assert all(name.startswith(("text_projection.", "text_model.head.")) for name in changed)

    served = subprocess.run([sys.executable, "-c", SERVICE, json.dumps(TEXTS)], cwd=tmp_path, capture_output=True)
    assert served.returncode == 0, served.stderr.decode()
    with np.load(tmp_path / "found.npz") as found:
        assert [name for name in expected if not least_cosine(found[name], expected[name]) > 0.9999] == []
        np.testing.assert_allclose(found["quantile"], expected["quantile"], atol=1e-4)


def test_onnx_takes_any_batch_and_keeps_the_strength(fitted, data, tmp_path):
    (debiaser := fitted("wring", strength=0.5)).export(tmp_path / "half.onnx", "onnx", edit_named=True)
    run, expected = session(tmp_path / "half.onnx"), debiaser.apply(data.queries)
    for count in (1, 3, 6):
        np.testing.assert_allclose(run(data.queries[:count]), expected[:count], atol=1e-4)
    assert run(data.queries[:0]).shape == (0, 32)
    assert np.isnan(run(np.stack([data.queries[0], np.zeros(32, np.float32)]))).all(axis=1).tolist() == [False, True]


def test_projections_matrix_is_the_projector(fitted, data, tmp_path):
    fitted("projection").export(tmp_path / "m.npy", "matrix", edit_named=True)
    means = np.stack([normalised(data.images)[data.codes[1] == group].mean(axis=0) for group in range(3)])
    matrix = np.load(tmp_path / "m.npy")
    np.testing.assert_allclose(matrix * 29 / np.trace(matrix), np.eye(32) - np.linalg.pinv(means) @ means, atol=1e-3)


MATRIX = np.random.default_rng(0).normal(size=(3, 4, 5)).astype(np.float32)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.arctan2(x, x[1:2]) + jnp.arctan2(-1.0, x) + (1 + x**2) ** -2,
        lambda x: jnp.einsum("abc,b,ac->b", MATRIX, x, jnp.tanh(x @ MATRIX)),
        lambda x: jnp.concatenate([x[::2], jnp.stack([x.max(), jnp.float32(2)])]) * x.argmin(),
        lambda x: jnp.where((x != 0).all() & (x > 1).any() | ~jnp.isfinite(x), x.reshape(2, 2).T.ravel(), 0.5),
    ],
)
def test_the_translation_computes_what_jax_does(function):
    rows = np.random.default_rng(1).normal(size=(20, 4)).astype(np.float32)
    run = session(graph.to_onnx(function, 4, ("queries", "out")).SerializeToString())
    np.testing.assert_allclose(run(rows), [function(jnp.asarray(row)) for row in rows], atol=1e-5)


@pytest.mark.parametrize(
    ("method", "options", "words"),
    [
        ("wring", ["--format", "matrix"], "not a linear edit, so no matrix stands for it. Use the format onnx"),
        ("quantile", ["--format", "checkpoint"], "or fit leace or projection"),
        ("tuned", ["--format", "onnx"], "searches the gallery for each query. Fit quantile"),
        ("rerank", ["--format", "matrix"], "edits no query. Fit leace"),
        ("leace", ["--format", "onxx"], "Did you mean 'onnx'"),
        ("leace", ["--format", "checkpoint"], "named no model"),
        ("leace", ["--format", "onnx", "--model", "some/model"], "holds no model"),
    ],
)
def test_a_refusal_names_a_remedy_and_writes_nothing(fitted, wring, tmp_path, method, options, words):
    fitted(method).save(tmp_path / "fix", include_gallery=True)
    ran = wring("export", tmp_path / "fix", "--edit-named", *options, "-o", tmp_path / "out")
    assert (ran.status, words in ran.err) == (2, True), ran.err
    assert [path.name for path in tmp_path.iterdir()] == ["fix"]


@pytest.mark.parametrize(
    ("concept", "groups", "words", "is_named"),
    [
        ("gender", ["Female", "Male"], None, True),
        ("sex", [0, 1], None, True),
        ("race", ["Black", "White"], None, True),
        ("age", ["20-29", "60-69"], None, True),
        ("baseColour", ["Gold", "Navy Blue"], None, True),
        ("Eyeglasses", [-1, 1], None, True),
        ("batch", ["a", "b"], {"a": "first"}, True),
        ("batch", ["a", "b"], None, False),
        ("site", [7, 12], None, False),
    ],
)
def test_an_export_that_would_undo_a_named_group_must_be_asked_for(data, tmp_path, concept, groups, words, is_named):
    labels = {concept: np.array(groups)[data.codes[0]]}
    debiaser = wj.fit(data.images, labels=labels, debias=concept, method="projection", words=words)
    if is_named:
        with pytest.raises(wj.InputError, match=r"names a group.*`edit_named`"):
            debiaser.export(tmp_path / "m.npy", "matrix")
    debiaser.export(tmp_path / "m.npy", "matrix", edit_named=is_named)
    means = np.stack([normalised(data.images)[data.codes[0] == group].mean(axis=0) for group in range(2)])
    np.testing.assert_allclose(means @ np.load(tmp_path / "m.npy"), 0, atol=1e-3)


def test_no_file_holds_the_path_to_a_local_model(data, tmp_path):
    model = write_tiny_checkpoint(tmp_path / "private" / "tiny", dim=32)
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"_name_or_path": str(model)}))
    (out := tmp_path / "out").mkdir()
    debiaser = wj.fit(data.images, labels=data.labels, debias="tone+kind", method="projection", model=model)
    debiaser.save(out / "fix")
    for kind in ("onnx", "checkpoint"):
        debiaser.export(out / kind, kind, edit_named=True)
    assert [path.name for path in out.rglob("*") if path.is_file() and b"private" in path.read_bytes()] == []

    opened = wj.load_debiaser(out / "fix")
    for needs_it in (lambda: opened.apply(["zebra"]), lambda: opened.export(out / "c", "checkpoint", edit_named=True)):
        with pytest.raises(wj.InputError, match=r"folder tiny, which is not here.*`model`"):
            needs_it()
    np.testing.assert_allclose(opened.apply(["zebra"], model=model), debiaser.apply(["zebra"]), atol=1e-6)


def test_a_wrong_or_missing_translation_is_never_written(fitted, tmp_path, monkeypatch):
    monkeypatch.setitem(graph._ELEMENTWISE, "sub", "Add")
    with pytest.raises(wj.InputError, match="gives other vectors"):
        fitted("projection").export(tmp_path / "out", "onnx", edit_named=True)
    monkeypatch.delitem(graph._ELEMENTWISE, "sub")
    with pytest.raises(wj.InputError, match="uses the operation sub"):
        fitted("projection").export(tmp_path / "out", "onnx", edit_named=True)
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten_unasked_and_the_model_never(fitted, tmp_path):
    debiaser, model = fitted("leace"), write_tiny_checkpoint(tmp_path / "model", dim=32)
    (path := tmp_path / "m.npy").write_text("mine")
    with pytest.raises(wj.InputError, match="exists already"):
        debiaser.export(path, "matrix", edit_named=True)
    debiaser.export(path, "matrix", edit_named=True, overwrite=True)
    assert np.load(path).shape == (32, 32)
    with pytest.raises(wj.InputError, match="holds the model itself"):
        debiaser.export(model, "checkpoint", edit_named=True, model=model, overwrite=True)
    with pytest.raises(wj.InputError, match="no text projection to 32 dimensions"):
        debiaser.export(
            tmp_path / "out", "checkpoint", edit_named=True, model=write_tiny_checkpoint(tmp_path / "narrow")
        )
    assert not (tmp_path / "out").exists()
