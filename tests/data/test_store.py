import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from wring_jax import InputError, limits
from wring_jax.data import readers, vectors
from wring_jax.data.embedded import check_rows, is_embedded, row_numbers
from wring_jax.data.store import Store, load_store

X = np.array([[1, 0.5], [-2, 0.25], [3, 4]], np.float32)
STORE = Store(
    np.array(["a.jpg", "b é.jpg", "c.jpg"]),
    X,
    pd.DataFrame({"gender": ["female", None, "male"], "year": [2011, 2012, 2013]}),
    model="maker/model",
    revision="abc",
    kind="images",
    source="photos",
)


def assert_is_the_store(store):
    assert store.ids.tolist() == ["a.jpg", "b é.jpg", "c.jpg"]
    np.testing.assert_array_equal(store.embeddings, X)
    assert store.labels.fillna("").to_dict("list") == {"gender": ["female", "", "male"], "year": [2011, 2012, 2013]}
    assert (store.model, store.revision, store.kind, store.source) == ("maker/model", "abc", "images", "photos")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_saved_store_comes_back_and_is_plain_parquet(tmp_path, dtype):
    replace(STORE, embeddings=X.astype(dtype)).save(tmp_path / "s.parquet")
    assert_is_the_store(load_store(tmp_path / "s.parquet"))
    assert list(pd.read_parquet(tmp_path / "s.parquet").columns) == ["id", "embedding", "gender", "year"]
    with pytest.raises(InputError, match="exists already"):
        STORE.save(tmp_path / "s.parquet")


def test_version_1_still_opens():
    assert_is_the_store(load_store(Path(__file__).parent / "store-v1.parquet"))


def test_a_newer_version_is_refused(tmp_path):
    table = pa.table({"embedding": X.tolist()}, metadata={"wring_jax": json.dumps({"version": 2})})
    parquet.write_table(table, tmp_path / "s.parquet")
    with pytest.raises(InputError, match=r"format version 2.*Upgrade"):
        load_store(tmp_path / "s.parquet")


def test_labels_of_any_name_or_mixed_type_are_saved(tmp_path):
    replace(STORE, labels=pd.DataFrame({"id": [1, 2, 3], "size": [1, "large", None]})).save(tmp_path / "s.parquet")
    store = load_store(tmp_path / "s.parquet")
    assert store.ids[0] == "a.jpg"
    assert store.labels.fillna("").to_dict("list") == {"id (label)": [1, 2, 3], "size": ["1", "large", ""]}


def test_a_large_store_is_unpacked_once_by_content_and_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "IN_MEMORY_BYTES", 8)
    monkeypatch.setattr(vectors, "_BATCH_ROWS", 2)
    STORE.save(tmp_path / "s.parquet")
    first = load_store(tmp_path / "s.parquet")
    assert_is_the_store(first)
    written = Path(first.embeddings.filename).stat().st_ino
    assert Path(load_store(tmp_path / "s.parquet").embeddings.filename).stat().st_ino == written
    replace(STORE, embeddings=-X).save(tmp_path / "s.parquet", overwrite=True)
    np.testing.assert_array_equal(load_store(tmp_path / "s.parquet").embeddings, -X)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_float_npy_is_mapped_as_it_is(tmp_path, dtype):
    np.save(tmp_path / "x.npy", X.astype(dtype))
    embeddings = load_store(tmp_path / "x.npy").embeddings
    assert isinstance(embeddings, np.memmap) and embeddings.dtype == dtype and not embeddings.flags.writeable


def test_embeddings_from_elsewhere(tmp_path):
    frame = pd.DataFrame({"Embedding": list(X.astype(np.float64)), "group": list("aba")}, index=[7, 8, 9])
    frame.reset_index(drop=True).to_parquet(tmp_path / "f.parquet")
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(X)
    parquet.write_table(pa.table({"embedding": tensors}), tmp_path / "t.parquet")
    for source in (X.tolist(), list(X), X.astype(">f4"), frame, frame["Embedding"], *tmp_path.glob("*.parquet")):
        assert is_embedded(source)
        np.testing.assert_array_equal(load_store(source).embeddings, X)
    assert load_store(frame).labels["group"].tolist() == list("aba")
    assert not any(
        map(
            is_embedded,
            [
                ["a cat"],
                np.array(["a cat"]),
                [Path("a.jpg")],
                pd.Series(["a cat"]).unique(),
                pd.Index(["a"]),
                "q.txt",
                frame[["group"]],
            ],
        )
    )


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(X, dtype=torch.bfloat16, requires_grad=True)
    for source in (tensor, list(tensor)):
        np.testing.assert_array_equal(load_store(source).embeddings, X)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ([[1.0, 2.0], [3.0]], "all of one length"),
        (np.ones((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (np.ones((0, 2)), r"shape \(0, 2\)"),
        (X * 1j, "real numbers"),
        (np.ones((1, limits.DIMENSIONS + 1)), "the limit is"),
        (pd.DataFrame({"a": [1]}), "no column 'embedding'"),
        ("absent.npy", "does not exist"),
    ],
)
def test_what_is_not_embeddings_is_refused(source, cause):
    with pytest.raises(InputError, match=cause):
        load_store(source)


def test_damaged_files_and_pickles_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    np.save(tmp_path / "short.npy", X)
    (tmp_path / "short.npy").write_bytes((tmp_path / "short.npy").read_bytes()[:-4])
    pd.DataFrame({"embedding": [[1.0, 2.0], [3.0]]}).to_parquet(tmp_path / "ragged.parquet")
    pd.DataFrame({"embedding": [[1.0, 2.0], None]}).to_parquet(tmp_path / "null.parquet")
    pd.DataFrame({"embedding": ["[1, 2]"]}).to_parquet(tmp_path / "text.parquet")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=path.name):
            load_store(path)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("g\na\nb\nc\n\n", ["a", "b", "c"]),
        ("g\na\n\nb\nc\n", ["a", "b", "c"]),
        ("g\na\n\nc\n\n", ["a", "", "c"]),
        ('g\na\nb\n""\n', ["a", "b", ""]),
        ("g,h\na,x\n\n,\nc,x\n", ["a", "", "c"]),
        ("g,h\na,x\n,\n,x\nc,x\n", ["a", "", "c"]),
    ],
)
@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
def test_an_empty_row_is_an_unlabelled_row_only_when_the_count_says_so(tmp_path, content, expected):
    (tmp_path / "l.csv").write_text(content)
    assert load_store(X, tmp_path / "l.csv").labels["g"].fillna("").tolist() == expected


@pytest.mark.parametrize("content", ["g\na\nb\n", "g\na\nb\nc\nd\n", "g\na\n\n\nb\n", "g,h\na,x\n\nb,x\n"])
def test_labels_that_do_not_fit_the_rows_are_refused(tmp_path, content):
    (tmp_path / "l.csv").write_text(content)
    with pytest.raises(InputError, match=r"l\.csv: \d rows of labels for the 3 rows"):
        load_store(X, tmp_path / "l.csv")


def test_damage_anywhere_in_a_store_is_refused_or_changes_nothing(tmp_path):
    rows = np.random.default_rng(0).normal(size=(40, 8)).astype("f4")
    replace(load_store(rows, {"g": list("ab") * 20}), model="maker/model").save(path := tmp_path / "s.parquet")
    whole = path.read_bytes()
    # A number, and in the footer the name of a column, must be noticed. Statistics, for one, need not be.
    vital = [whole.index(rows[5].tobytes()), whole.index(b"\x18\x01g") + 2]
    for place in [*vital, *range(0, len(whole), 23)]:
        for damage in (bytes(min(512, len(whole) - place)), bytes([whole[place] ^ 1])):
            path.write_bytes(whole[:place] + damage + whole[place + len(damage) :])
            try:
                store = load_store(path)
            except InputError as error:
                assert "s.parquet" in str(error)
                continue
            assert place not in vital
            assert (store.model, store.labels.to_dict("list")) == ("maker/model", {"g": list("ab") * 20})
            assert store.ids.tolist() == list(map(str, range(40))) and np.array_equal(store.embeddings, rows)


@pytest.mark.parametrize("read", [parquet.read_table, lambda path: parquet.ParquetFile(path).read()])
def test_a_store_that_another_program_rewrote_still_opens(tmp_path, read):
    STORE.save(path := tmp_path / "s.parquet")
    parquet.write_table(read(path)[1:], path)
    assert (load_store(path).ids.tolist(), load_store(path).model) == (["b é.jpg", "c.jpg"], "maker/model")


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e300, "infinity"), (0, "zeros")])
def test_rows_with_no_direction_are_named(value, cause):
    check_rows(STORE)
    bad = X.astype(np.float64)
    bad[1] = value
    store = replace(STORE, embeddings=bad, name="s.parquet")
    with pytest.raises(InputError, match=rf"s\.parquet: .*{cause}.* row 1 \(b é\.jpg\)"):
        check_rows(store)


@pytest.mark.parametrize("rows", [1, 10, 11, 1001])
def test_row_numbers(rows):
    assert row_numbers(rows).tolist() == [str(row) for row in range(rows)]
