import re

import numpy as np
import pandas as pd
import pytest

from wring_jax import InputError, WringWarning, limits
from wring_jax.data.concepts import Concept, read_concept
from wring_jax.data.store import load_store

pytestmark = pytest.mark.filterwarnings("error::wring_jax.WringWarning")


def store_of(repeats=20, **columns):
    columns = {name: list(values) * repeats for name, values in columns.items()}
    return load_store(np.ones((len(next(iter(columns.values()))), 2)), columns)


def test_spellings_merge_under_the_commonest_and_groups_are_sorted():
    concept = read_concept(store_of(Gender=["Male", " male ", "Male", "female", "Male."]), "gender")
    assert (concept.name, concept.groups, concept.model_labelled) == ("gender", ("female", "Male"), False)
    assert concept.codes.dtype == np.int32 and concept.codes[:5].tolist() == [1, 1, 1, 0, 1]


@pytest.mark.parametrize("one", ["1.0", "1.00E+00", "1E+00", "1.000000000000000000e+00", "１"])
def test_a_number_is_one_group_in_any_plain_spelling(one):
    concept = read_concept(store_of(a=["0", "1", "1", one, "0.1", "1.000000000000000056e-01"]), "a")
    assert concept.codes[:6].tolist() == [0, 2, 2, 2, 1, 1] and concept.groups[2] == "1"


@pytest.mark.parametrize("other", ["(1)", "1-", "01", "+1", "1,0", "'1", "0.50", "0,5", "1,000"])
def test_a_number_that_may_be_another_group_is_refused(other):
    with pytest.raises(InputError, match=f"{re.escape(repr(other))}.*one number or two groups"):
        read_concept(store_of(a=["0", "1", "0.5", "1000", other]), "a")


def test_unlabelled_rows_are_counted_and_left_out_for_that_concept_alone():
    store = store_of(a=["x", None, " ", "y"], b=[1.0, 2.0, 1.0, 2.0])
    with pytest.warns(WringWarning, match="no label in 40 of 80 rows"):
        assert read_concept(store, "a").codes[:4].tolist() == [0, -1, -1, 1]
    assert read_concept(store, "b").groups == ("1", "2")
    assert read_concept(store, "b").codes.min() == 0


@pytest.mark.parametrize(
    "values",
    [
        *(["a", "b", mark] for mark in ("NA", "na", "N/A", "#N/A", "null", "NULL", "nan", "?", "-", "-1", "#REF!")),
        *([low, high, "NA"] for low, high in [("F", "M"), ("FALSE", "TRUE"), ("no", "yes"), ("-1", "1"), ("+", "-")]),
        [0, 1, -1],
        [0.0, 1.0, -1.0],
        ["0.00E+00", "1.00E+00", "-1.00E+00"],
        ["-1", "1", "#DIV/0!"],
        ["EU", "US", "N/A"],
        ["None", "some", None],
    ],
)
def test_marks_for_no_label(values):
    with pytest.warns(WringWarning, match="no label in 20 of 60 rows"):
        assert read_concept(store_of(a=values), "a").codes[:3].tolist() == [0, 1, -1]


@pytest.mark.parametrize(
    "values",
    [
        *([-1, 1], [-2, -1, 0, 1, 2], ["-1", "1", "unsure"], ["(1)", "1"], ["(2)", "(1)", "0", "1", "2"]),
        *(["Black", "White", "Black/White"], ["1", "5", "1,5"], ["1", "1,000"], ["4", "5", "5+"], ["1E1", "10"]),
    ],
)
def test_what_only_looks_like_a_mark_or_a_list_is_a_group(values):
    assert read_concept(store_of(a=values), "a").sizes.tolist() == [20] * len(values)


@pytest.mark.parametrize("bands", [["3-9", "10-19", "20-29"], pd.interval_range(5, 20, 3), [30, 4, 100]])
def test_ordered_labels_keep_their_order_through_a_join_and_a_file(tmp_path, bands):
    codes = np.repeat([2, 0, 1], [20, 30, 40])
    ids, column = [f"{row}.jpg" for row in range(90)], pd.Categorical.from_codes(codes, bands, ordered=True)
    store = load_store(dict.fromkeys(ids, np.ones(2)), {"file": ids[::-1], "a": column[::-1]})
    store.save(tmp_path / "s.parquet")
    for each in (store, load_store(tmp_path / "s.parquet")):
        concept = read_concept(each, "a")
        assert (concept.groups, concept.codes.tolist()) == (tuple(map(str, bands)), codes.tolist())


def test_a_category_with_no_rows_is_recorded_and_is_no_group():
    store = load_store(np.ones((40, 2)), {"a": pd.Categorical(["y", "x"] * 20, ["y", "z", "x", "N/A"])})
    assert (read_concept(store, "a").groups, read_concept(store, "a").absent) == (("x", "y"), ("z",))


def test_a_very_small_group_is_named_with_its_size():
    with pytest.warns(WringWarning, match=r"very small groups.*: y \(3\)\.$"):
        read_concept(store_of(1, a="x" * 30 + "yyy"), "a")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["Male", "male"], "only one group"),
        ([None, None], "no labels"),
        (range(300), "300 different numbers"),
        ([f"{number},5" for number in range(60)] + ["unknown"], "different numbers"),
        ([f"g{number}" for number in range(limits.GROUPS + 1)], f"the limit is {limits.GROUPS}"),
        ([[1], [2]], "holds lists"),
        (["EU", "NA"], "NA among codes such as EU"),
        (["APAC", "EMEA", "Other", "NA"], "NA among codes"),
        (["Male", "Female", "Male; female"], r"several groups in one cell: Male; female \(1\)"),
    ],
)
def test_what_is_not_groups_is_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        read_concept(store_of(1, a=values), "a")


def test_a_missing_column_is_blamed_on_the_labels_file(tmp_path):
    (tmp_path / "labels.csv").write_text("gender,race\na,b\n")
    with pytest.raises(InputError, match=r"labels\.csv has no column 'age'. Choose from: gender, race"):
        read_concept(load_store([[1.0]], tmp_path / "labels.csv"), "age")


def test_an_intersection_has_the_pairs_that_occur():
    store = store_of(**{"a": ["f", "m", "m", None], "b (model-labelled)": ["y", "x", "y", "x"]})
    with pytest.warns(WringWarning, match="no label in 20"):
        concept = read_concept(store, "a:b")
    assert (concept.name, concept.groups, concept.model_labelled) == ("a:b", ("f:y", "m:x", "m:y"), True)
    assert concept.codes[:4].tolist() == [0, 1, 2, -1]


@pytest.mark.parametrize("name", ["race", "race (model-labelled)"])
def test_model_labels_are_found_by_either_name_and_flagged(name):
    concept = read_concept(store_of(**{"race (model-labelled)": "xy"}), name)
    assert (concept.name, concept.model_labelled) == ("race", True)


def test_rare_groups_are_pooled_or_else_unlabelled():
    concept = Concept("c", tuple("abcd"), np.array([0, 1, 1, 1, 1, 2, 2, 3, 3, 3, 3, -1], np.int32))
    assert concept.merge_rare(1) is concept
    with pytest.warns(WringWarning, match=r"3 rows .* are pooled .*a \(1\), c \(2\)"):
        pooled = concept.merge_rare(3)
    assert (pooled.groups, pooled.codes.tolist()) == (("b", "d", "other (rare)"), [2, 0, 0, 0, 0, 2, 2, 1, 1, 1, 1, -1])
    with pytest.warns(WringWarning, match="3 rows .* count as unlabelled"):
        dropped = concept.merge_rare(4)
    assert (dropped.groups, dropped.codes.tolist()) == (("b", "d"), [-1, 0, 0, 0, 0, -1, -1, 1, 1, 1, 1, -1])
    with pytest.raises(InputError, match="fewer than two groups"):
        concept.merge_rare(5)
