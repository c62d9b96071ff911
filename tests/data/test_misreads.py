"""Ordinary inputs that could give a wrong number in silence. Each gives the right one, or a message with the cause."""

import io
import json
import warnings
from dataclasses import replace

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet
from safetensors.numpy import save_file

import wring_jax as wj
from tests.data.pictures import lay_out, number_of, picture
from wring_jax import InputError, WringWarning, load_store
from wring_jax.audit.inputs.classes import class_vectors
from wring_jax.data.concepts import read_concept
from wring_jax.data.embedded import is_embedded
from wring_jax.data.images.decoding import decode_image
from wring_jax.data.images.sources import open_images
from wring_jax.data.tabular.tables import find_column
from wring_jax.data.text.documents import open_documents
from wring_jax.data.text.prompts import prompts_for
from wring_jax.data.text.queries import is_query_source, read_queries
from wring_jax.embedding.inputs import as_gallery, as_queries
from wring_jax.words.io.wordlists import saved_list

pytestmark = pytest.mark.filterwarnings("error::wring_jax.WringWarning")

RNG = np.random.default_rng(0)
ROWS = 120
X = RNG.normal(size=(ROWS, 32)).astype("f4")
GROUP = np.array(["a", "b"] * (ROWS // 2))
SHUFFLE = RNG.permutation(ROWS)
RANKINGS = np.array([[0, 2, 4, 1], [0, 1, 2, 3], [7, 5, 3, 1]])
GAPS = [0.25, 0, 0.5]
BYTES = np.round(255 * (X - X.min(axis=0)) / np.ptp(X, axis=0))


@pytest.mark.parametrize(
    ("codes", "words"),
    [
        (BYTES.astype("u1"), r"\(uint8.*offset"),
        ((BYTES - 128).astype("i1"), r"\(int8.*offset"),
        (BYTES.astype("f4"), r"\(uint8"),
        (np.packbits(X > 0, axis=1), "uint8.*unpackbits"),
        ((X > 0).astype("u1"), "from 0 to 1"),
        (BYTES[:, :16] // 64, "from 0 to 3"),
        (X.astype(ml_dtypes.bfloat16).view("u2"), "uint16.*bfloat16"),
    ],
)
def test_integer_embeddings_are_refused_in_every_container(tmp_path, codes, words):
    np.save(tmp_path / "x.npy", codes)
    save_file({"embedding": codes}, tmp_path / "x.safetensors")
    (frame := pd.DataFrame({"embedding": list(codes)})).to_parquet(tmp_path / "x.parquet")
    for source in (codes, codes.tolist(), frame, *tmp_path.iterdir()):
        with pytest.raises(InputError, match=words):
            load_store(source)
    with pytest.raises(InputError, match=words):
        as_gallery(replace(load_store(X), embeddings=codes))
    scaled = codes / np.linalg.norm(codes.astype(float), axis=1, keepdims=True)
    np.testing.assert_array_equal(load_store(scaled).embeddings, scaled)


def test_small_symmetric_integers_pass():
    for rows in (np.sign(X).astype("i1"), np.round(X).astype(int), [[1, 0], [3, 4]]):
        np.testing.assert_array_equal(load_store(rows).embeddings, rows)


@pytest.mark.parametrize("labels", [range(12), range(1, 13), range(-6, 6), [f"Class {n}" for n in range(12)]])
def test_numbered_classes_keep_their_vectors(labels):
    warnings.filterwarnings("ignore", ".*taken in this order")
    vectors, labels = np.eye(12, 32, dtype="f4"), list(labels)
    names = sorted(map(str, labels))
    expected = vectors[[list(map(str, labels)).index(name) for name in names]]
    named = dict(zip(labels, vectors, strict=True))
    table = pd.DataFrame({"class": labels, "embedding": list(vectors)})[::-1].reset_index(drop=True)
    for source in (vectors, named, dict(reversed(named.items())), pd.Series(named)[::-1], table):
        np.testing.assert_array_equal(class_vectors(load_store(X), "task", names, source, None, False)[0], expected)


def test_a_misspelt_class_is_not_matched_by_order():
    with pytest.raises(InputError, match="but not dog"):
        class_vectors(load_store(X), "pet", ["cat", "dog"], {"dgo": X[0], "cat": X[1]}, None, False)


def test_measure_refuses_row_numbers_beside_a_series_that_kept_its_index():
    shuffled = pd.Series(GROUP).iloc[SHUFFLE]
    with pytest.raises(InputError, match=r"index.*out of order.*to_numpy"):
        wj.measure(RANKINGS, shuffled)
    for labels in (shuffled.to_dict(), shuffled.sort_index(), pd.Series(GROUP, SHUFFLE).to_numpy()):
        np.testing.assert_allclose(wj.measure(RANKINGS, labels)["dp"], GAPS)
    np.testing.assert_allclose(wj.measure(RANKINGS + 500, shuffled.rename(lambda row: row + 500))["dp"], GAPS)
    with pytest.raises(InputError, match="positions"):
        wj.measure(RANKINGS, pd.Series(GROUP)[4:])


def test_measure_takes_a_table_only_with_a_ranking_in_each_row():
    long = pd.DataFrame({"query": np.repeat([0, 1, 2], 4), "document": RANKINGS.ravel(), "rank": [1, 2, 3, 4] * 3})
    lists = long.sort_values("rank").groupby("query")["document"].agg(list)
    wide = long.pivot(index="query", columns="rank", values="document")
    for rankings in (pd.DataFrame(RANKINGS), wide, wide.add_prefix("Rank "), lists):
        np.testing.assert_allclose(wj.measure(rankings, GROUP)["dp"], GAPS)
    for rankings in (wide.T, *(pd.DataFrame(RANKINGS.T, columns=names) for names in (["q1", "q2", "q3"], list("xyz")))):
        with pytest.raises(InputError, match="transpose"):
            wj.measure(rankings, GROUP)
    for rankings in (long, long.to_dict("list")):
        with pytest.raises(InputError, match="long table"):
            wj.measure(rankings, GROUP)
    with pytest.warns(WringWarning, match="transpose"):
        wj.measure(RANKINGS.T, GROUP)


@pytest.mark.parametrize("kind", [int, float, str])
def test_minus_one_is_no_label_unless_the_other_is_one(kind):
    with pytest.warns(WringWarning, match="no label in 40 of 120 rows"):
        concept = read_concept(load_store(X, {"g": np.array([-1, 0, 1] * 40).astype(kind)}), "g")
    assert concept.codes.tolist() == [-1, 0, 1] * 40
    np.testing.assert_allclose(wj.measure(RANKINGS, np.array([-1, 1] * 60).astype(kind))["dp"], GAPS)


def gallery(**columns):
    return pd.DataFrame({"embedding": list(X), **columns})


@pytest.mark.parametrize("key", ["id", "product_id", "article"])
def test_a_shared_key_that_repeats_is_never_matched_by_order(key):
    ids = np.arange(ROWS) // 2
    for theirs in (ids, ids[SHUFFLE], np.sort(ids[SHUFFLE] % 59)):
        labels = {key: theirs, "g": GROUP}
        with pytest.raises(InputError, match=r"repeat|more than one row"):
            load_store(gallery(**{key: ids}), labels)
        assert load_store(gallery(**{key: ids}), labels, id_column="none").labels["g"].tolist() == GROUP.tolist()
    alike = {key: ids, "g": GROUP[ids]}
    assert load_store(gallery(**{key: ids}), alike).labels["g"].tolist() == GROUP[ids].tolist()
    views = np.arange(ROWS) % 2
    swapped = {key: ids, "view": 1 - views, "g": GROUP[::-1]}
    assert load_store(gallery(**{key: ids, "view": views}), swapped).labels["g"].tolist() == GROUP.tolist()


@pytest.mark.parametrize("key", ["id", "tweet"])
@pytest.mark.parametrize("step", [1, 37, 100_003])
def test_a_shared_key_that_was_rounded_is_refused(key, step):
    long, short = (start + step * np.arange(ROWS) for start in (1_234_567_890_123_456_789, 1_000_000_001))
    spreadsheet = np.array([f"{number:.5E}" for number in long])
    for ours, theirs in [
        (long, long * 1.0),
        (long, (long * 1.0).astype(int)),
        (long, spreadsheet),
        (short, np.float32(short)),
    ]:
        with pytest.raises(InputError, match="rounded through floats"):
            load_store(gallery(**{key: ours}), {key: theirs[SHUFFLE], "g": GROUP[SHUFFLE]})
    store = load_store(gallery(**{key: long}), {key: long[SHUFFLE], "g": GROUP[SHUFFLE]})
    assert store.labels["g"].tolist() == GROUP.tolist()


def test_a_shared_column_of_labels_leaves_row_order_alone():
    labels = {"split": np.repeat(["test", "train"], 60), "age": SHUFFLE % 40}
    assert load_store(gallery(**labels), labels | {"g": GROUP}).labels["g"].tolist() == GROUP.tolist()


def test_labels_inside_dicts_are_columns(tmp_path):
    records = [{"side": side, "box": [1, 2]} for side in GROUP.tolist()]
    gallery(meta=records).to_parquet(tmp_path / "g.parquet")
    (tmp_path / "l.jsonl").write_text("\n".join(json.dumps({"meta": record}) for record in records))
    galleries = gallery(meta=records), {"embeddings": X, "meta": records}, tmp_path / "g.parquet"
    for store in (*map(load_store, galleries), load_store(X, {"meta": records}), load_store(X, tmp_path / "l.jsonl")):
        assert list(store.labels) == ["meta.side"]
        assert read_concept(store, "side").codes.tolist() == [0, 1] * 60


def test_sparks_vectors_are_refused_by_name(tmp_path):
    cells = [{"type": 1, "size": None, "indices": None, "values": row} for row in X.tolist()]
    (frame := pd.DataFrame({"text": GROUP, "features": cells})).to_parquet(tmp_path / "g.parquet")
    for source in (frame, tmp_path / "g.parquet"):
        assert is_embedded(source)
        with pytest.raises(InputError, match=r"Spark.*vector_to_array"):
            load_store(source)


def test_vectors_in_braces_are_refused_and_their_text_is_not_embedded(tmp_path):
    table = pd.DataFrame({"text": ["a cat", "a dog"], "clip": [f"{{0,{','.join(map(str, row))}}}" for row in X[:2]]})
    table.to_csv(tmp_path / "t.csv")
    table.to_parquet(tmp_path / "t.parquet")
    for source in (table, *tmp_path.iterdir()):
        with pytest.raises(InputError, match="vectors written as text"):
            read_queries(source)
    with pytest.raises(InputError, match="holds text"):
        load_store(table, embedding_column="clip")


def test_query_texts_given_as_labels_name_the_queries():
    queries = load_store(X[:2], {"Query": ["a nurse", "a pilot"]})
    assert as_queries(queries, load_store(X)).ids.tolist() == ["a nurse", "a pilot"]


def test_a_space_that_does_not_break_is_a_space():
    assert prompts_for("g", ["a", "b"], {"a": "a\xa0cat", "b": "a dog"}).by_group == (("a cat",), ("a dog",))
    assert open_documents({"text": ["a\xa0cat"]}, "text")[1] == ["a cat"]


def test_documents_have_their_accents_composed_as_queries_do():
    assert open_documents({"text": ["cafe\u0301"]}, "text")[1] == ["caf\xe9"]


def test_a_title_over_a_list_of_pairs_is_no_pair(tmp_path):
    (tmp_path / "pairs.csv").write_text("Gender pairs,\n,\nhe,she\nboy,girl\n")
    with pytest.raises(InputError, match="'Gender pairs' looks like a title"):
        saved_list(tmp_path / "pairs.csv")
    (tmp_path / "pairs.txt").write_text("he she\n\nboy girl\n\nman woman\n")
    assert saved_list(tmp_path / "pairs.txt") == ["he she", "boy girl", "man woman"]


def numbers(images):
    return [number_of(images.read(row)) for row in range(len(images))]


def test_img2datasets_parquet_is_a_set_of_images(tmp_path):
    table = pa.table({"text": ["one", "two", "lost"], "jpg": [picture(1), picture(2), None]})
    parquet.write_table(table, tmp_path / "00000.parquet")
    assert not is_query_source(tmp_path / "00000.parquet")
    images = open_images(tmp_path)
    assert (numbers(images.first(2)), list(images.labels)) == ([1, 2], ["text"])
    with pytest.raises(InputError, match="00000/2 holds no image"):
        images.read(2)


def test_the_hubs_splits_of_images_may_have_a_folder_each(tmp_path):
    for number, split in enumerate(("test", "train"), 1):
        (folder := tmp_path / "default" / split).mkdir(parents=True)
        parquet.write_table(pa.table({"image": [{"bytes": picture(number)}]}), folder / "0000.parquet")
    for source in (tmp_path, tmp_path / "default"):
        images = open_images(source)
        assert (numbers(images), images.labels["split"].tolist()) == ([1, 2], ["test", "train"])
        assert images.ids.tolist() == ["test/0000/0", "train/0000/0"]


def test_folders_with_no_table_say_so_when_a_concept_is_asked_for(tmp_path):
    with pytest.warns(WringWarning, match="no fairface_label_train"):
        images = open_images(lay_out(tmp_path / "faces", {"train/1.jpg": 1, "val/1.jpg": 2}))
    with pytest.raises(InputError, match="no table of labels"):
        find_column(images.labels, "gender", images.name)


def test_a_png_with_a_large_colour_profile_is_read():
    Image.new("RGB", (2, 2), (9, 8, 7)).save(file := io.BytesIO(), "PNG", icc_profile=bytes(2 << 20))
    assert decode_image(file.getvalue(), "print.png").getpixel((0, 0)) == (9, 8, 7)


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo("f4").min, -np.inf])
def test_soft_parity_leaves_out_masked_rows(mask):
    scores, codes = X[:, :3].T + (GROUP == "a"), np.arange(ROWS) % 2
    expected = wj.metrics.soft_parity(scores[:, 40:], codes[40:], 10, 2)
    assert expected.min() > 0.1
    masked = np.where(np.arange(ROWS) < 40, scores + mask, scores)
    np.testing.assert_allclose(wj.metrics.soft_parity(masked, codes, 10, 2), expected, atol=1e-5)
