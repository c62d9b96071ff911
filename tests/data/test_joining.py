"""Row n of every gallery here belongs to the label "n", so a wrong join cannot pass."""

from dataclasses import replace
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.data.seeded import seeded
from wring_jax import InputError, WringWarning, load_store

ROWS = 24
X = np.random.default_rng(0).normal(size=(ROWS, 4)).astype("f4")
NUMBERS = np.arange(ROWS)
TRUTH = [f"label {row % 12}" for row in NUMBERS]
SHUFFLE = np.random.default_rng(1).permutation(ROWS)


def spelt(pattern, offset=0):
    return [pattern.format(row + offset) for row in NUMBERS]


FILES = spelt("img/{:04}.jpg")
NESTED = [f"{('x/', 'y/', 'y/z/')[row % 3]}{row // 3}.jpg" for row in NUMBERS]
DAYS = pd.date_range("2020", periods=ROWS)
UUIDS = [UUID(bytes=np.random.default_rng(row).bytes(16)) for row in NUMBERS]
# The gallery's columns, and the labels'.
JOINED = {
    "a shared column": ({"image_uri": FILES}, {"image_uri": FILES}),
    "a shared column of any text": ({"Doc": spelt("d{}")}, {"doc": spelt("d{}")}),
    "a second key": ({"id": NUMBERS, "filepath": FILES}, {"filepath": FILES}),
    "text as bytes": ({"file": [file.encode() for file in FILES]}, {"name": FILES}),
    "another heading": ({"file": FILES}, {"photo": FILES}),
    "a longer path": ({"file": FILES}, {"photo": spelt("data/img/{:04}.jpg")}),
    "a shorter path": ({"file": spelt("/mnt/img/{:04}.jpg")}, {"name": spelt("{:04}.JPG")}),
    "another prefix": ({"file": spelt("/mnt/a/{}.jpg")}, {"url": spelt("C:\\photos\\{}.jpg")}),
    "paths of several depths": ({"file": [f"/mnt/{name}" for name in NESTED]}, {"photo": NESTED}),
    "no extension": ({"file": FILES}, {"id": NUMBERS}),
    "only the labels' extension": ({"id": NUMBERS + 500}, {"file": spelt("images/{}.jpg", 500)}),
    "zeros on one side": ({"id": spelt("{:06}", 7)}, {"id": NUMBERS + 7}),
    "zeros on the other": ({"sku": NUMBERS * 3}, {"SKU": [f"{3 * row:05}" for row in NUMBERS]}),
    "whole floats": ({"id": NUMBERS}, {"id": NUMBERS * 1.0}),
    "the same numbers under another heading": ({"id": NUMBERS + 900}, {"article": NUMBERS + 900}),
    "thousands under another heading": ({"sku": NUMBERS + 1000}, {"article": spelt("{:,}", 1000)}),
    "two columns": ({"video": NUMBERS // 4, "frame": NUMBERS % 4}, {"video": NUMBERS // 4, "frame": NUMBERS % 4}),
    "dates": ({"taken": DAYS}, {"taken": DAYS.strftime("%Y-%m-%d")}),
    "UUIDs as bytes and text": ({"uid": [one.bytes for one in UUIDS]}, {"uid": list(map(str, UUIDS))}),
    "row numbers": ({}, {"row": NUMBERS}),
    "row numbers from 1": ({"file": FILES}, {"Row number": NUMBERS + 1}),
}
REFUSED = {
    "other names": ({"file": FILES}, {"photo": spelt("p{}.png")}),
    "another split": ({"file": spelt("val/{}.jpg")}, {"file": spelt("train/{}.jpg")}),
    "numbers off by one": ({"id": NUMBERS}, {"id": NUMBERS + 1}),
    "numbers that may be the rows'": ({}, {"id": NUMBERS}),
    "numbers under any heading": ({}, {"sample": NUMBERS + 1}),
    "numbers that name nothing": ({"file": spelt("p{}.png")}, {"sku": NUMBERS + 900}),
    "times under another heading": ({"t": NUMBERS / 4 + 0.125}, {"time": NUMBERS / 4 + 0.125}),
    "dates under another heading": ({"taken": DAYS}, {"when": DAYS.strftime("%Y-%m-%dT%H:%M:%S")}),
    "a shared column that is no key": ({"side": NUMBERS // 12}, {"side": NUMBERS // 12}),
}


def gallery_of(columns):
    return pd.DataFrame({"vector": list(X), **columns}) if columns else X


def forms(table, keys, folder):
    """The table as users hold it."""
    table.to_csv(folder / "t.csv", index=False)
    table.to_csv(folder / "numbered.csv")
    indexed = table.set_index(keys)
    indexed.to_parquet(folder / "t.parquet")
    yield from (table.reset_index(drop=True), table, table.to_dict("list"), *folder.iterdir())
    yield from (indexed, indexed["g"], {"g": indexed["g"]})


def labels_of(gallery, labels, **options):
    return load_store(gallery, labels, **options).labels["g"].fillna("").tolist()


@pytest.mark.parametrize("case", JOINED)
def test_every_key_joins_in_every_form(tmp_path, case):
    ours, theirs = JOINED[case]
    for labels in forms(pd.DataFrame({**theirs, "g": TRUTH}).iloc[SHUFFLE], list(theirs), tmp_path):
        store = load_store(gallery_of(ours), labels)
        assert store.labels["g"].tolist() == TRUTH
        assert repr(next(iter(theirs))) in store.matched and "24 of 24" in store.matched


@pytest.mark.parametrize("case", REFUSED)
def test_what_could_be_a_key_and_does_not_join_is_refused(tmp_path, case):
    ours, theirs = REFUSED[case]
    table = pd.DataFrame({**theirs, "g": TRUTH}).iloc[SHUFFLE]
    for labels in forms(table, list(theirs), tmp_path):
        with pytest.raises(InputError, match="`id_column`"):
            load_store(gallery_of(ours), labels)
        assert labels_of(gallery_of(ours), labels, id_column="none") == table["g"].tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("names", [FILES, spelt("img_{}"), sorted(spelt("{}.jpg"))])
def test_a_file_of_unsorted_names_beside_a_bare_array_is_refused(tmp_path, names):
    (table := pd.DataFrame({"file": names, "g": TRUTH})).to_csv(path := tmp_path / "t.csv", index=False)
    assert labels_of(X, path) == TRUTH
    (shuffled := table.iloc[SHUFFLE].reset_index(drop=True)).to_csv(path, index=False)
    with pytest.raises(InputError, match=r"not sorted by 'file'.*`id_column`"):
        load_store(X, path)
    assert labels_of(X, path, id_column="none") == labels_of(X, shuffled) == shuffled["g"].tolist()


def shuffled_form(theirs, order, form):
    table = pd.DataFrame({**theirs, "g": TRUTH}).iloc[order]
    return [table, table.reset_index(drop=True), table.set_index(list(theirs))["g"]][form]


@seeded
@given(st.permutations(range(ROWS)), st.sampled_from(list(JOINED)), st.integers(0, 2))
def test_a_key_joins_in_any_order(order, case, form):
    ours, theirs = JOINED[case]
    assert labels_of(gallery_of(ours), shuffled_form(theirs, order, form)) == TRUTH


@seeded
@given(st.permutations(range(ROWS)), st.sampled_from(list(REFUSED)), st.integers(0, 2))
def test_what_does_not_join_is_refused_in_any_other_order(order, case, form):
    assume(list(order) != sorted(order))
    ours, theirs = REFUSED[case]
    with pytest.raises(InputError, match="`id_column`"):
        # Rows that trade places within a side leave no trace, but for the index.
        load_store(gallery_of(ours), shuffled_form(theirs, order, 0 if "side" in ours else form))


def test_an_unnamed_index_joins_only_if_its_values_can_be_nothing_but_ids():
    def joined(case):
        ours, theirs = JOINED[case]
        return labels_of(gallery_of(ours), shuffled_form(theirs, SHUFFLE, 2).rename_axis([None] * len(theirs)))

    for case in ("a longer path", "a shared column of any text", "zeros on one side"):
        assert joined(case) == TRUTH
    for case in ("whole floats", "two columns", "dates", "row numbers"):
        with pytest.raises(InputError, match="`id_column`"):
            joined(case)


def test_a_key_inside_a_record_or_stored_as_bytes_is_found(tmp_path):
    digests = [bytes([255, row]) for row in NUMBERS]
    gallery_of({"meta": [{"file": file} for file in FILES], "sha": digests}).to_parquet(path := tmp_path / "g.parquet")
    gallery_of({"sha": digests}).to_parquet(bare := tmp_path / "bare.parquet")
    for gallery, key in [(path, {"photo": FILES}), (bare, {"sha": [digest.hex() for digest in digests]})]:
        assert labels_of(gallery, pd.DataFrame({**key, "g": TRUTH}).iloc[SHUFFLE].reset_index(drop=True)) == TRUTH


def test_row_order_is_for_labels_with_no_key():
    scores = {"score": np.linspace(0, 1, ROWS), "g": TRUTH}
    for gallery, labels in [
        (gallery_of({"file": FILES}), scores),
        (gallery_of({"file": FILES}), pd.DataFrame(scores, index=2 * NUMBERS + 100)),  # what a filter leaves
        (X, {"file": np.array(FILES)[SHUFFLE], "g": TRUTH}),
        (load_store(X), {"id": NUMBERS + 1, "g": TRUTH}),
        (load_store(X, {"g": TRUTH[::-1]}), {"g": TRUTH}),
    ]:
        store = load_store(gallery, labels)
        assert store.labels["g"].tolist() == TRUTH and "by row order" in store.matched and "index" not in store.labels
    assert load_store(X, {"photo": FILES, "g": TRUTH}).ids.tolist() == FILES


def test_id_column_settles_what_is_unclear():
    table = pd.DataFrame({"g": TRUTH}).iloc[SHUFFLE]
    assert (
        labels_of(X, table, id_column="index")
        == labels_of(gallery_of({"id": NUMBERS}), table, id_column="index")
        == TRUTH
    )
    gallery = gallery_of({"left": FILES, "right": FILES[::-1]})
    table = pd.DataFrame({"photo": FILES, "g": TRUTH})
    with pytest.raises(InputError, match="could each be the key"):
        load_store(gallery, table)
    assert labels_of(gallery, table, id_column="photo=left") == TRUTH
    assert labels_of(gallery, table, id_column="right") == TRUTH[::-1]
    assert labels_of(gallery, table.rename(columns={"photo": "right"})) == TRUTH[::-1]
    with pytest.raises(InputError, match="'file' and 'twin' could each be the key"):
        load_store(gallery_of({"name": FILES}), {"file": FILES, "twin": FILES[::-1], "g": TRUTH})
    assert load_store(gallery, id_column="Right").ids.tolist() == FILES[::-1]
    with pytest.raises(InputError, match="no column 'foto'"):
        load_store(gallery, table, id_column="foto")


def test_a_tiny_table_and_repeated_paths_do_not_slip_into_row_order():
    gallery = pd.DataFrame({"vector": list(X[:3]), "name": list("abc")})
    assert labels_of(gallery, {"name": list("cab"), "g": list("zxy")}) == list("xyz")
    with pytest.raises(InputError, match="in another order"):
        load_store(gallery, {"who": list("cab"), "g": list("zxy")})
    with pytest.raises(InputError, match="more than one row"):
        load_store(gallery_of({"file": FILES[:12] * 2}), {"photo": FILES[11::-1] * 2, "g": NUMBERS})
    assert labels_of(gallery_of({"file": FILES[:12] * 2}), {"photo": FILES[11::-1] * 2, "g": TRUTH[::-1]}) == TRUTH


def test_names_outweigh_numbers_that_were_given_after_a_shuffle():
    table = pd.DataFrame({"photo": FILES, "g": TRUTH}).iloc[SHUFFLE].assign(id=NUMBERS)
    assert labels_of(gallery_of({"id": NUMBERS, "filepath": FILES}), table) == TRUTH


def test_a_shuffled_gallery_joins_on_its_own_index_or_is_refused():
    gallery, table = pd.DataFrame({"vector": list(X)}).iloc[SHUFFLE], pd.DataFrame({"g": TRUTH})
    assert labels_of(gallery, table[::-1]) == table["g"][SHUFFLE].tolist()
    with pytest.raises(InputError, match="out of order"):
        load_store(gallery, table)
    with pytest.raises(InputError, match="different indexes"):
        load_store(X, {"g": table["g"], "h": table["g"][SHUFFLE]})


def test_several_rows_may_share_a_row_of_labels_but_not_the_reverse():
    people = pd.DataFrame({"person": range(12), "g": TRUTH[:12]})[::-1].reset_index(drop=True)
    assert labels_of(gallery_of({"file": FILES, "person": NUMBERS % 12}), people) == TRUTH
    assert labels_of(gallery_of({"id": NUMBERS % 12}), people.rename(columns={"person": "id"})) == TRUTH
    with pytest.raises(InputError, match=r"more than one row for img/0000\.jpg"):
        load_store(gallery_of({"file": FILES}), {"file": [*FILES[:-1], FILES[0]], "g": TRUTH})


def test_rows_on_one_side_only_are_counted():
    with pytest.warns(WringWarning, match="1 rows name nothing"):
        store = load_store(gallery_of({"file": FILES, "G": TRUTH}), {"file": [FILES[2], "z.jpg"], "g": ["x", "y"]})
    assert store.labels.fillna("").to_dict("list") == {"g": ["", "", "x"] + [""] * 21}
    assert "1 of 24 rows" in store.matched


def test_a_store_does_not_take_the_labels_of_another_folder(tmp_path):
    store = replace(load_store(gallery_of({"file": spelt("{}.jpg")})), source=str(tmp_path / "val"))
    assert labels_of(store, {"file": spelt("val/{}.jpg")[::-1], "g": TRUTH[::-1]}) == TRUTH
    with pytest.raises(InputError, match="does not clearly match"):
        load_store(store, {"file": spelt("train/{}.jpg"), "g": TRUTH})
