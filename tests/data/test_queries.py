import numpy as np
import pandas as pd
import pytest

from wring_jax import InputError, WringWarning, limits
from wring_jax.data.tabular.tables import read_table
from wring_jax.data.text.queries import QUERY_SETS, is_query_source, read_queries

QUERIES = ["a photo of a doctor", "calm, kind", "NA"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.txt", "a photo of a doctor\ncalm, kind\nNA"),
        ("q.TXT", "\ufeffQuery\r\n  a photo  of a doctor \r\n\r\ncalm, kind\r\nNA\r\n"),
        ("q.csv", 'query\na photo of a doctor\n"calm, kind"\nNA\n'),
        ("q.csv", "My queries;\n;\n Query ;Note\na photo of a doctor;x\ncalm, kind;y\n;\nNA;z\n"),
    ],
)
def test_query_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert is_query_source(tmp_path / name)
    assert read_queries(tmp_path / name).to_dict("list") == {"query": QUERIES}


def test_sets_and_relevance_from_a_workbook_or_parquet(tmp_path):
    frame = pd.DataFrame({"Query": [*QUERIES, None], "Set": ["a", "A", "a", "b"], "Relevant": ["x=y|z", *[None] * 3]})
    frame.to_excel(tmp_path / "q.xlsx", index=False)
    frame.to_parquet(tmp_path / "q.parquet")
    for source in (frame, *tmp_path.iterdir()):
        assert is_query_source(source)
        with pytest.warns(WringWarning, match="1 rows have no query"):
            table = read_queries(source)
        assert table.fillna("").to_dict("list") == {"query": QUERIES, "set": ["a"] * 3, "relevant": ["x=y|z", "", ""]}


def test_images_and_embeddings_are_not_queries(tmp_path):
    assert not any(map(is_query_source, [tmp_path, "demo:", "tfds:celeb_a", "q.npy", np.ones((2, 2)), [[1.0]]]))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ([], "no queries"),
        (["a", " "], "at position 1"),
        (["a"] * (limits.QUERIES + 1), "the limit is"),
        ("queries:peple", "Did you mean 'people'"),
        ("absent.txt", "does not exist"),
        (pd.DataFrame({"word": ["a"]}), "no column 'query'"),
        (pd.DataFrame({"query": ["a"], "relevant": ["Topwear"]}), "column=value"),
    ],
)
def test_bad_queries_are_refused(source, cause):
    with pytest.raises(InputError, match=cause):
        read_queries(source)


def test_repeats_are_kept_and_reported():
    with pytest.warns(WringWarning, match="repeats 'a'"):
        assert len(read_queries(["a", "b", "a"])) == 3


@pytest.mark.parametrize("name", QUERY_SETS)
def test_built_in_sets_are_named_and_have_no_repeats(name):
    table = read_queries(f"queries:{name}")
    assert table["query"].is_unique and table["set"].notna().all()


def test_people_are_the_papers_words_in_order(shared):
    table = read_queries("queries:people")
    assert table["query"].tolist() == (shared / "data/queries/people.txt").read_text().splitlines()
    assert table["set"].tolist() == ["appearance"] * 11 + ["behaviour"] * 77 + ["media"] * 23


def test_every_product_query_has_fifty_matches(shared):
    styles = read_table(shared / "data/fashion/styles.csv")
    for column, value in read_queries("queries:products")["relevant"].str.split("="):
        assert (styles[column] == value).sum() >= 50
