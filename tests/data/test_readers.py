"""Embeddings as other tools write them."""

import json
import tracemalloc
from collections import OrderedDict

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from safetensors.numpy import save_file

from tests.data.pictures import lay_out, picture
from wring_jax import InputError, limits, load_store
from wring_jax.data import readers
from wring_jax.data.embedded import is_embedded
from wring_jax.data.images.sources import open_images
from wring_jax.data.tabular.tables import read_table
from wring_jax.data.text.queries import read_queries

X = np.arange(24 * 12, dtype="f4").reshape(24, 12) % 61 + 0.5  # exact in every float type
FILES = [f"{row}.jpg" for row in range(24)]


def assert_holds(source, expected=X, **options):
    assert is_embedded(source)
    store = load_store(source, **options)
    np.testing.assert_array_equal(store.embeddings, expected)
    return store


def both_ways(columns, folder):
    (frame := pd.DataFrame(columns)).to_parquet(folder / "t.parquet")
    return frame, folder / "t.parquet"


@pytest.mark.parametrize("name", ["image_emb", "clip", "Embedding"])
def test_the_only_column_of_vectors_is_used_beside_boxes_and_tokens(tmp_path, name):
    for source in both_ways({"box": list(X[:, :4]), "input_ids": X.astype(int).tolist(), name: list(X)}, tmp_path):
        assert_holds(source)


@pytest.mark.parametrize("names", [("img_embedding", "text_embedding"), ("embedding", "siglip")])
def test_several_columns_of_vectors_need_a_choice(tmp_path, monkeypatch, names):
    monkeypatch.setattr(readers, "IN_MEMORY_BYTES", 8)  # the cache must keep the two apart
    columns = dict(zip(names, [X, -X], strict=True))
    save_file(columns, tmp_path / "t.safetensors")
    tables = both_ways({name: list(rows) for name, rows in columns.items()}, tmp_path)
    for source in (*tables, columns, tmp_path / "t.safetensors"):
        with pytest.raises(InputError, match=f"{names[0]}', '{names[1]}'.*`embedding_column`"):
            load_store(source)
        for name, rows in columns.items():
            assert assert_holds(source, rows, embedding_column=name.upper()).labels.columns.empty
        with pytest.raises(InputError, match="no column 'other'"):
            load_store(source, embedding_column="other")


def test_hub_class_names_and_image_paths_are_read_and_bytes_are_never_ids(tmp_path):
    features = {"info": {"features": {"gender": {"names": ["Male", "Female"], "_type": "ClassLabel"}}}}
    columns = {"id": [b"\xff" + bytes([row]) for row in range(24)], "gender": [0, 1, -1] * 8, "e": X.tolist()}
    for image, ids in [(picture(1) * 9, "0"), (picture(1), "0"), ({"bytes": picture(1), "path": "a.png"}, "a.png")]:
        images = [image | {"path": f"{'a' * row}a.png"} if isinstance(image, dict) else image for row in range(24)]
        table = pa.table(columns | {"image": images}, metadata={"huggingface": json.dumps(features)})
        parquet.write_table(table, tmp_path / "t.parquet")
        store = assert_holds(tmp_path / "t.parquet")
        assert (store.ids[0], store.labels.fillna("").to_dict("list")) == (ids, {"gender": ["Male", "Female", ""] * 8})
    assert assert_holds(pd.DataFrame(columns | {"image": [picture(1)] * 24})).ids[1] == "1"


@pytest.mark.parametrize("dtype", [np.float16, np.float32, ml_dtypes.bfloat16])
def test_safetensors(tmp_path, dtype):
    save_file({"x": X.astype(dtype), "label": np.arange(24) % 2}, path := tmp_path / "t.safetensors")
    assert assert_holds(path).labels["label"].tolist() == [0, 1] * 12
    save_file({"a.jpg": X[0].astype(dtype), "b.jpg": X[1].astype(dtype)}, path)
    assert assert_holds(path, X[:2]).ids.tolist() == ["a.jpg", "b.jpg"]
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(InputError, match=r"t\.safetensors is not a readable"):
        load_store(path)


def test_dicts_and_model_outputs_give_their_vectors_or_are_refused():
    for named in ({"a cat": X[0], "a dog": X[1].tolist()}, {"a cat": X[:1], "a dog": X[1:2]}):
        assert assert_holds(named, X[:2]).ids.tolist() == ["a cat", "a dog"]
    assert assert_holds({"file": FILES, "features": X}).ids.tolist() == FILES
    assert_holds(OrderedDict(text_embeds=X[:1], last_hidden_state=X[None]), X[:1])
    pooled = OrderedDict(last_hidden_state=X[None], pooler_output=X[:1])
    for source in (pooled, {"pooler_output": X}, {"pooler_output": X[:1]}, pd.DataFrame({"pooler_output": list(X)})):
        with pytest.raises(InputError, match="only a pooler_output"):
            load_store(source)
    assert_holds(pooled, X[:1], embedding_column="pooler_output")
    tokens = np.ones((1, 12), int)
    for refused in ({"input_ids": tokens, "attention_mask": tokens}, {"jobs": ["a cook"]}, {"hidden": X[None]}, {}):
        with pytest.raises(InputError):
            load_store(refused)


def clip_retrieval(folder, kinds=("img",)):
    for number in range(12):
        rows = slice(2 * number, 2 * number + 2)
        for kind, sign in zip(kinds, (1, -1), strict=False):
            (folder / f"{kind}_emb").mkdir(exist_ok=True)
            np.save(folder / f"{kind}_emb/{kind}_emb_{number}.npy", sign * X[rows].astype("f2"))
        (folder / "metadata").mkdir(exist_ok=True)
        pd.DataFrame({"image_path": FILES[rows]}).to_parquet(folder / f"metadata/metadata_{number}.parquet")
    return folder


def test_clip_retrievals_shards_are_one_gallery_in_numeric_order(tmp_path, monkeypatch):
    assert assert_holds(clip_retrieval(tmp_path)).ids.tolist() == FILES
    with pytest.raises(InputError, match=r"'img_emb', 'text_emb'.*`embedding_column`"):
        load_store(clip_retrieval(tmp_path, ("img", "text")))
    monkeypatch.setattr(readers, "IN_MEMORY_BYTES", 8)
    assert isinstance(assert_holds(tmp_path, -X, embedding_column="text_emb").embeddings, np.memmap)
    assert assert_holds(tmp_path / "img_emb").ids.tolist() == FILES


def test_shards_that_do_not_fit_are_reported(tmp_path):
    (clip_retrieval(tmp_path) / "img_emb/img_emb_11.npy").unlink()
    with pytest.raises(InputError, match=r"no shard of embeddings for metadata_11\.parquet"):
        load_store(tmp_path)
    clip_retrieval(tmp_path)
    for rows, cause in [(X[:3], "has 2 rows, and img_emb_0.npy has 3"), (X[:2, :5], "differ in their width")]:
        np.save(tmp_path / "img_emb/img_emb_0.npy", rows)
        with pytest.raises(InputError, match=cause):
            load_store(tmp_path)


def test_the_hubs_shards_and_splits(tmp_path):
    lay_out(tmp_path, {"README.md": "A card", "data/card.png": 1})
    for name, rows in {
        "test-00000-of-00001": X[:4],
        "train-00000-of-00002": X[4:9],
        "train-00001-of-00002": X[9:],
    }.items():
        pd.DataFrame({"clip": list(rows)}).to_parquet(last := tmp_path / f"data/{name}.parquet")
    assert assert_holds(tmp_path).labels["split"].tolist() == ["test"] * 4 + ["train"] * 20
    last.unlink()
    with pytest.raises(InputError, match="1 of the 2 shards of 'train'"):
        load_store(tmp_path)


@pytest.mark.parametrize(
    ("name", "numbers", "missing"),
    [
        ("emb_{}", (0, 1, 3), 2),
        ("emb_{}", (2, 3, 4), 1),
        ("img_emb_{}", (1, 2, 3), 0),
        ("part-{:05}-c000", (1, 2, 3), 0),
        ("emb_{}", (1, 2, 3), None),
        ("rows_{}", (0, 8, 16), None),
        ("rows_{}", (8, 16, 24), None),
        ("photos_{}", (2019, 2020, 2021), None),
    ],
)
def test_a_gap_among_numbered_shards_is_refused(tmp_path, name, numbers, missing):
    for number, rows in zip(numbers, np.split(X, 3), strict=True):
        np.save(tmp_path / name.format(number), rows)
    if missing is None:
        assert_holds(tmp_path)
    else:
        with pytest.raises(InputError, match=f"lacks shard {missing}:"):
            load_store(tmp_path)


def test_files_that_are_named_after_their_image_are_no_shards(tmp_path):
    for number in (3, 17):
        np.save(tmp_path / str(number), X[number])
    assert assert_holds(tmp_path, X[[3, 17]]).ids.tolist() == ["3", "17"]


def test_shards_one_folder_further_down(tmp_path):
    for split, rows in {"train": X[:20], "validation": X[20:]}.items():
        (folder := tmp_path / "hub/default" / split).mkdir(parents=True)
        pd.DataFrame({"clip": list(rows)}).to_parquet(folder / "0000.parquet")
    for source in (tmp_path / "hub", folder.parent):
        assert assert_holds(source).labels["split"].tolist() == ["train"] * 20 + ["validation"] * 4
    (folder := tmp_path / "retrieval/embeddings").mkdir(parents=True)
    assert assert_holds(clip_retrieval(folder).parent).ids.tolist() == FILES


def test_vectors_written_as_text_are_refused_and_their_text_is_not_embedded(tmp_path):
    table = pd.DataFrame({"text": ["a cat", "a dog"], "embedding": np.hstack([X, -X / 7])[:2].tolist()})
    table.to_csv(tmp_path / "t.csv")
    table.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="vectors written as text"):
            read_queries(path)


@pytest.mark.parametrize(("name", "cause"), [("t.csv.gz", "is compressed"), ("t.json", "is JSON")])
def test_other_kinds_of_table_are_named(tmp_path, name, cause):
    table = pd.DataFrame({"file": FILES})
    (table.to_json if "json" in name else table.to_csv)(tmp_path / name)
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path / name)


def test_embeddings_beside_images_leave_it_a_folder_of_images(tmp_path):
    np.save(tmp_path / "old.npy", X)
    assert not is_embedded(lay_out(tmp_path, {"deep/er/est/a.png": 1}))


def test_too_many_rows_are_refused_before_they_are_read(tmp_path, monkeypatch):
    large = np.ones((4000, 256), np.int8)  # 4 MB as floats
    np.save(tmp_path / "t.npy", large)
    save_file({"embedding": large}, tmp_path / "t.safetensors")
    frame, table = both_ways({"embedding": list(large)}, tmp_path)
    shards = lay_out(tmp_path / "shards", {"README.md": ""})
    for number in range(2):
        np.save(shards / f"part{number}.npy", large[:2000].astype("f2"))
    lay_out(tmp_path, {"t.csv": "g\n" + ("a" * 1000 + "\n") * 4000, "t.jsonl": '{"g": 1}\n' * 4000})
    monkeypatch.setattr(limits, "GALLERY_ROWS", 3000)
    reads = [(load_store, source) for source in (large, list(large), frame, table, shards, *tmp_path.glob("t.[ns]*"))]
    for read, source in [*reads, *((read_table, path) for path in (table, *tmp_path.glob("t.[cj]*")))]:
        tracemalloc.start()
        with pytest.raises(InputError, match="the limit is 3,000"):
            read(source)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 3_000_000
    monkeypatch.setattr(limits, "GALLERY_ROWS", 1)
    with pytest.raises(InputError, match="the limit is 1"):
        open_images(lay_out(tmp_path / "images", {"a.png": 1, "b.png": 2}))
