"""Any input gives a result or our own error, and a well-formed table comes back as it was written."""

import csv
import io
from random import Random

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.data.pictures import lay_out, picture
from tests.data.seeded import seeded
from wring_jax import InputError
from wring_jax.data.concepts import read_concept
from wring_jax.data.embedded import check_rows
from wring_jax.data.images.decoding import decode_image
from wring_jax.data.images.sources import open_images
from wring_jax.data.store import load_store
from wring_jax.data.tabular.tables import read_table
from wring_jax.data.text.prompts import named_groups, prompts_for, rewrite
from wring_jax.data.text.queries import read_queries

pytestmark = pytest.mark.filterwarnings("ignore")

PIECES = [
    *',;\t|"\n\r \0#=:-',
    "\r\n",
    "\ufeff",
    "é",
    "1",
    "-1",
    "a",
    "file",
    "query",
    "group",
    "prompt",
    "sep=",
    "1.png",
]
scraps = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)
FRAME = pd.DataFrame({"id": ["a", "b"], "g": ["x", "y"]})


# For each reader: what its errors must name, the call, a text that it must read, and what that holds.
READERS = {
    "labels": (
        "a.csv",
        lambda at: read_concept(load_store(np.ones((2, 2)), at / "a.csv"), "a").groups,
        "a\n1\né",
        "1 é",
    ),
    "a table of queries": ("a.csv", lambda at: read_queries(at / "a.csv")["query"], 'query;a\n"é;1";a', "é;1"),
    "lines of queries": ("a.txt", lambda at: read_queries(at / "a.txt")["query"], "a,1\r\n#é", "a,1 #é"),
    "prompts": (
        "a.csv",
        lambda at: sum(prompts_for("g", ["a", "1"], at / "a.csv").by_group, ()),
        "group|prompt\n1|é\na|file",
        "file é",
    ),
    "images": ("a.csv", lambda at: open_images(at / "plain", at / "a.csv").ids, "file\ta\n1.png\té", "1.png"),
    "celeba": ("celeba", lambda at: open_images(at / "celeba").ids, "1\na\n1.png -1", "1.png"),
}


def holding(folder, text):
    images = {"plain/1.png": 1, "celeba/img_align_celeba/1.png": 1}
    return lay_out(folder, {"a.csv": text, "a.txt": text, "celeba/list_attr_celeba.txt": text} | images)


@pytest.mark.parametrize("reader", READERS)
def test_each_reader_reads_a_good_text(tmp_path, reader):
    _, read, text, held = READERS[reader]
    assert list(read(holding(tmp_path, text))) == held.split()


@seeded
@given(st.sampled_from([text for _, _, text, _ in READERS.values()] + [""]), scraps)
def test_any_text_in_any_reader_gives_what_it_holds_or_names_the_file(tmp_path, start, rest):
    holding(tmp_path, text := start + rest)
    for name, read, good, _ in READERS.values():
        try:
            found = list(read(tmp_path))
        except InputError as error:
            assert name in str(error) and text.rstrip("\r\n") != good
        else:
            assert found and all(word in text.replace('"', "") for word in " ".join(found).replace('"', "").split())


@seeded
@given(
    st.lists(st.text("ab ,;\t|#é1", min_size=1, max_size=8).filter(str.strip), min_size=1, max_size=5), st.booleans()
)
def test_written_queries_and_prompts_are_read_back(tmp_path, texts, windows):
    end, tidied = "\r\n" if windows else "\n", [" ".join(text.split()) for text in texts]
    pd.DataFrame({"group": "x", "prompt": texts}).to_csv(tmp_path / "t.csv", index=False, lineterminator=end)
    lay_out(tmp_path, {"t.txt": "\ufeff" * windows + end.join(texts)})
    for name in ("t.txt", "t.csv"):
        assert read_queries(tmp_path / name)["query"].tolist() == tidied
    assert prompts_for("g", ["x"], tmp_path / "t.csv").by_group == (tuple(tidied),)


@seeded
@given(
    st.lists(
        st.lists(st.text('ab ,;|"\né1', max_size=6).map(str.strip), min_size=3, max_size=3).filter(any), max_size=6
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "\ufeff", "A title\n\n"]),
)
def test_a_written_table_is_read_back(tmp_path, rows, separator, quoting, above):
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows([["x", "y", "z"], *rows])
    table = read_table(lay_out(tmp_path, {"t.csv": above + text.getvalue()}) / "t.csv")
    assert (list(table.columns), table.fillna("").to_numpy().tolist()) == (["x", "y", "z"], rows)


@pytest.mark.parametrize(
    ("name", "write", "read"),
    [
        ("a.npy", lambda path: np.save(path, np.ones((2, 2))), lambda path: check_rows(load_store(path))),
        ("a.parquet", lambda path: load_store(np.ones((2, 2)), FRAME).save(path), load_store),
        ("a.xlsx", lambda path: FRAME.to_excel(path, index=False), read_table),
        ("a.png", lambda path: path.write_bytes(picture(1)), lambda path: decode_image(path.read_bytes(), path.name)),
        ("a.jpg", lambda p: p.write_bytes(picture(1, "JPEG")), lambda path: decode_image(path.read_bytes(), path.name)),
    ],
    ids=["npy", "parquet", "xlsx", "png", "jpeg"],
)
def test_a_damaged_file_gives_a_result_or_our_error(tmp_path, name, write, read):
    write(path := tmp_path / name)
    read(path)
    whole, random, refusals = path.read_bytes(), Random(0), 0
    for _ in range(60):
        damaged = bytearray(whole[: random.choice([len(whole)] * 3 + [random.randrange(1, len(whole))])])
        damaged[random.randrange(len(damaged))] = random.randrange(256)
        path.write_bytes(damaged)
        try:
            read(path)
        except InputError as error:
            assert name in str(error)
            refusals += 1
    assert refusals


@seeded
@given(
    st.sampled_from(["gender", "race", "age", "hair", "background", "a:b", "x", "{}", ""]),
    st.lists(st.text("ab1-:(){}\\[*_ é", min_size=1, max_size=5), min_size=2, max_size=3, unique=True),
    st.text(max_size=12),
)
@pytest.mark.slow
def test_any_groups_get_prompts(concept, groups, query):
    groups = [f"{group} word" for group in groups]  # codes are refused
    assume(":" not in concept or not any(":" in group for group in groups))
    prompts = prompts_for(concept, groups)
    assert [len(own) for own in prompts.by_group] == [len(prompts.neutral)] * len(groups)
    assert set(named_groups(rewrite(query, prompts.phrases[0]), concept, groups)) <= set(groups)


def test_spaces_inside_a_cell_of_several_lines_are_kept(tmp_path):
    table = read_table(lay_out(tmp_path, {"t.csv": 'x,y\na,"b"" \nc" \n'}) / "t.csv")
    assert table["y"].tolist() == ['b" \nc']
