import json
import os
import shutil
from fnmatch import fnmatch

import huggingface_hub
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from tests.encoders.tiny import CONTEXT, write_tiny_checkpoint
from wring_jax.encoders import checkpoint
from wring_jax.encoders.checkpoint import find_checkpoint, weights_digest
from wring_jax.encoders.loading import load_encoder
from wring_jax.errors import InputError, WringWarning

FC1 = "text_model.encoder.layers.0.mlp.fc1.weight"
IMAGE = Image.effect_mandelbrot((40, 50), (-2, -1, 1, 1), 20).convert("RGB")


@pytest.fixture
def folder(tmp_path):
    return write_tiny_checkpoint(tmp_path / "model")


def edit_weights(folder, edit):
    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tensors: tensors.pop(FC1), "lacks encoder.layers.0.mlp.fc1"),
        (lambda tensors: tensors.update({FC1.replace(".0.", ".1."): tensors[FC1]}), "no place for encoder.layers.1"),
        (lambda tensors: tensors.update({"adapter.bias": tensors[FC1]}), "no place for adapter"),
        (lambda tensors: tensors.update({FC1: tensors[FC1][:3]}), "wrong shape in encoder.layers.0.mlp.fc1"),
        (lambda tensors: tensors.update({FC1: tensors[FC1] * np.nan}), "gave NaN"),
    ],
)
def test_weights_load_strictly(folder, edit, message):
    edit_weights(folder, edit)
    with pytest.raises(InputError, match=message):
        load_encoder(folder).texts(["a"])


def test_only_the_needed_tower_loads_and_old_position_ids_are_ignored(folder):
    edit_weights(folder, lambda tensors: tensors.pop(FC1))
    edit_weights(folder, lambda tensors: tensors.update({"vision_model.embeddings.position_ids": np.arange(17)}))
    assert load_encoder(folder).images([IMAGE]).shape == (1, 16)


@pytest.mark.parametrize(
    ("removed", "written", "message"),
    [
        ("model.safetensors", {"pytorch_model.bin": "pickle"}, "never read: convert it"),
        ("model.safetensors", {"flax_model.msgpack": "version https://git-lfs"}, "cannot be read as weights"),
        (
            "model.safetensors",
            {"model.safetensors.index.json": '{"weight_map": {"a": "b"}}'},
            "lacks some of the files",
        ),
        (None, {"model.safetensors": "version https://git-lfs"}, "cannot be read as weights"),
        ("vocab.json", {}, "has no tokenizer.json"),
        (None, {"vocab.json": "<html>"}, "CLIPTokenizer cannot read"),
        ("preprocessor_config.json", {}, "has no preprocessor_config.json"),
        ("config.json", {}, "config.json is missing"),
        (None, {"config.json": '{"model_type": "bert"}'}, "is a 'bert' model"),
        ("config.json", {"open_clip_config.json": "{}"}, "open_clip's format"),
        (None, {"config.json": '{"architecture": "vit"}', "open_clip_config.json": "{}"}, "open_clip's format"),
        ("model.safetensors", {"open_clip_model.safetensors": ""}, "open_clip's format"),
    ],
)
def test_a_broken_folder_is_refused(folder, removed, written, message):
    if removed:
        (folder / removed).unlink()
    for name, text in written.items():
        (folder / name).write_text(text)
    with pytest.raises(InputError, match=message):
        load_encoder(folder).texts(["a"])


@pytest.mark.parametrize("family", ["clip", "siglip"])
def test_an_overlong_text_keeps_its_end_token_and_warns(tmp_path, family):
    encoder = load_encoder(write_tiny_checkpoint(tmp_path, family=family))
    fitting = "a" * (CONTEXT - 2)
    tokens, notes = encoder.tokens([fitting, fitting + "a" * 50])
    assert notes[0] == ""
    assert tokens[1, -1] == tokens[0, -1] != tokens[0, -2]
    with pytest.warns(WringWarning, match=f"1 text is longer than the model's {CONTEXT} tokens"):
        encoder.texts([fitting, fitting + "a" * 50])


@pytest.mark.parametrize("end_token", [2, 49407])
def test_clip_pools_at_the_tokenizers_end_token_whatever_is_added(folder, tmp_path, end_token):
    """Renaming a token changes nothing, so the unchanged model gives the right value."""
    added = shutil.copytree(folder, tmp_path / "added")
    vocabulary, config = (json.loads((added / name).read_text()) for name in ("vocab.json", "config.json"))
    (added / "added_tokens.json").write_text(json.dumps({"<new>": len(vocabulary)}))
    config["text_config"] |= {"eos_token_id": end_token, "vocab_size": len(vocabulary) + 1}
    (added / "config.json").write_text(json.dumps(config))
    name = "text_model.embeddings.token_embedding.weight"
    edit_weights(
        added, lambda tensors: tensors.update({name: tensors[name][[*range(len(vocabulary)), vocabulary["x</w>"]]]})
    )
    expected = load_encoder(folder).texts(["x a cook", "a judge"])
    np.testing.assert_allclose(load_encoder(added).texts(["<new> a cook", "a judge"]), expected, atol=1e-6)


def test_text_that_siglip_reduces_to_nothing_warns(tmp_path):
    with pytest.warns(WringWarning, match=r"1 text is empty .*: '\.\.\.'"):
        load_encoder(write_tiny_checkpoint(tmp_path, family="siglip")).texts(["a", "..."])


def test_a_row_does_not_depend_on_its_batch(folder):
    encoder, texts = load_encoder(folder), [f"text {number}" for number in range(11)]
    np.testing.assert_allclose(encoder.texts(texts), [encoder.texts([text])[0] for text in texts], atol=1e-5)
    assert encoder.texts([]).shape == encoder.images([]).shape == (0, 16)


@pytest.mark.parametrize("family", ["clip", "siglip"])
def test_bfloat16_is_close_to_float32(tmp_path, family):
    folder = write_tiny_checkpoint(tmp_path, family=family)
    exact, rough = (load_encoder(folder, dtype=dtype) for dtype in ("float32", "bfloat16"))
    for ours, expected in [(rough.texts(["a"]), exact.texts(["a"])), (rough.images([IMAGE]), exact.images([IMAGE]))]:
        assert ours.dtype == np.float32
        assert 1e-4 < np.linalg.norm(ours - expected) / np.linalg.norm(expected) < 8 * 2**-8
    with pytest.raises(InputError, match="no dtype 'int8'"):
        load_encoder(folder, dtype="int8")


def test_a_revision_follows_content_and_not_place(folder, tmp_path):
    first = find_checkpoint(folder).revision
    assert find_checkpoint(shutil.copytree(folder, tmp_path / "copy")).revision == first
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": 40, "crop_size": 32}))
    second = find_checkpoint(folder).revision
    assert second != first
    assert weights_digest(second) == weights_digest(first)
    assert weights_digest(find_checkpoint(write_tiny_checkpoint(folder, seed=1)).revision) != weights_digest(first)


def test_a_remembered_digest_is_dropped_when_a_large_file_changes_in_place(folder, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SETTLED_NANOSECONDS", 0)
    weights = folder / "model.safetensors"
    weights.write_bytes(b"a" * 2**24)
    first, before = find_checkpoint(folder).revision, weights.stat()
    with monkeypatch.context() as patch:
        hashed, digest = [], checkpoint.file_digest
        patch.setattr(checkpoint, "file_digest", lambda path: hashed.append(path) or digest(path))
        assert find_checkpoint(folder).revision == first
        assert weights not in hashed
    weights.write_bytes(b"b" * 2**24)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert find_checkpoint(folder).revision != first


def serve(repository, tmp_path, monkeypatch):
    """Stand in for the Hub, and return the folder that downloads go to."""
    snapshot = tmp_path / ("c0ffee" * 6)

    def download(name, revision, allow_patterns):
        for path in repository.rglob("*.*"):
            if any(fnmatch(inner := path.relative_to(repository).as_posix(), pattern) for pattern in allow_patterns):
                (snapshot / inner).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, snapshot / inner)
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return snapshot


def test_a_model_that_its_small_files_rule_out_costs_no_weights(folder, tmp_path, monkeypatch):
    (folder / "vocab.json").unlink()
    snapshot = serve(folder, tmp_path, monkeypatch)
    with pytest.raises(InputError, match=r"has no tokenizer\.json"):
        find_checkpoint("someone/clip")
    assert (snapshot / "config.json").exists() and not (snapshot / "model.safetensors").exists()


def test_clip_as_sentence_transformers_keeps_it(folder, tmp_path, monkeypatch):
    shutil.copytree(folder, tmp_path / "repository/0_CLIPModel")
    (tmp_path / "repository/modules.json").write_text('[{"idx": 0, "path": "0_CLIPModel"}]')
    serve(tmp_path / "repository", tmp_path, monkeypatch)
    for name in ("someone/clip-ViT", tmp_path / "repository"):
        assert (find_checkpoint(name).family, find_checkpoint(name).content) == (
            "clip",
            find_checkpoint(folder).content,
        )
    np.testing.assert_array_equal(load_encoder("someone/clip-ViT").texts(["a"]), load_encoder(folder).texts(["a"]))


def test_siglip2_lower_cases_although_its_files_name_gemmas_tokenizer(tmp_path):
    from transformers import GemmaTokenizer

    folder = write_tiny_checkpoint(tmp_path, family="siglip")
    (folder / "spiece.model").unlink()
    vocabulary = {
        token: number for number, token in enumerate(["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "a", "A"])
    }
    GemmaTokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    assert load_encoder(folder).tokens(["A", "a"])[0][:, 0].tolist() == [5, 5]


@pytest.mark.parametrize(
    ("offered", "expected"),
    [
        (["flax_model.msgpack"], "flax_model.msgpack"),
        (["flax_model.msgpack", "model.safetensors", "open_clip_pytorch_model.safetensors"], "model.safetensors"),
    ],
)
def test_a_download_takes_one_weight_file_and_no_pickle(folder, tmp_path, monkeypatch, offered, expected):
    (folder / "model.safetensors").unlink()
    settings = {path.name for path in folder.iterdir()}
    for name in [*offered, "pytorch_model.bin"]:
        (folder / name).write_text(name)
    snapshot = serve(folder, tmp_path, monkeypatch)
    found = find_checkpoint("someone/clip")
    assert {path.name for path in snapshot.iterdir()} == settings | {expected}
    assert (found.name, found.revision.partition("+")[0]) == ("someone/clip", snapshot.name)


@pytest.mark.parametrize("name", ["someone/clip", "./no/such/folder"])
def test_a_model_that_cannot_be_had_points_to_a_local_folder(monkeypatch, name):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"could not be downloaded.*local folder"):
        load_encoder(name)


@pytest.mark.parametrize("router", ["", "1_Router"])
def test_a_revision_covers_the_parts_inside_a_router(tmp_path, router):
    parts = {"query_0_Dense": "Dense", "document_0_Dense": "Dense"}
    for part in parts:
        (tmp_path / router / part).mkdir(parents=True)
        for name in ("model.safetensors", "config.json"):
            (tmp_path / router / part / name).write_text("first")
    (tmp_path / router / "router_config.json").write_text(json.dumps({"types": parts}))
    (tmp_path / "modules.json").write_text(json.dumps([{"path": router}]))
    (tmp_path / "model.safetensors").write_text("shared")

    def revision_after_writing(path):
        path.parent.mkdir(exist_ok=True)
        path.write_text("second")
        return find_checkpoint(tmp_path).revision

    first = find_checkpoint(tmp_path).revision
    assert revision_after_writing(tmp_path / "checkpoint-500/model.safetensors") == first
    settings = revision_after_writing(tmp_path / router / "query_0_Dense/config.json")
    assert settings != first and weights_digest(settings) == weights_digest(first)
    weights = revision_after_writing(tmp_path / router / "document_0_Dense/model.safetensors")
    assert weights_digest(weights) != weights_digest(first)
