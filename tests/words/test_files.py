import bz2
import gzip
import lzma
import os
import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from wring_jax import InputError, WringWarning, limits, words

WORDS = ("he", "naïve", "</s>", ".\xa0.\xa0.", "\x85", "#", "1990", '"', "nan")
MATRIX = np.random.default_rng(0).normal(size=(len(WORDS), 4)).astype(np.float32)
CLEAN = b"he 1 0.5\nshe -2 3e-1\n"
seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@pytest.fixture
def read(tmp_path):
    def load(content, name="vectors.txt", **options):
        (tmp_path / name).write_bytes(content)
        return words.load(tmp_path / name, **options)

    return load


@pytest.mark.parametrize(
    "name", ["v.txt", "v.vec", "v.bin", "v.txt.gz", "v.vec.gz", "v.bin.gz", "v.vec.bz2", "v.bin.xz"]
)
def test_gensim_reads_our_files_and_we_read_its(tmp_path, name):
    keyed = pytest.importorskip("gensim.models").KeyedVectors
    words.save((WORDS, MATRIX), tmp_path / name)
    theirs = keyed.load_word2vec_format(str(tmp_path / name), binary=".bin" in name, no_header=".txt" in name)
    assert tuple(theirs.index_to_key) == WORDS
    np.testing.assert_array_equal(theirs.vectors, MATRIX)

    back = tmp_path / ("unnamed.gz" if ".gz" in name else "unnamed")
    theirs.save_word2vec_format(str(back), binary=".bin" in name, write_header=".txt" not in name)
    assert words.load(back).words == WORDS
    np.testing.assert_array_equal(words.load(back).matrix, MATRIX)
    assert words.neighbours(theirs, "he", k=1)["he"][0].word == theirs.most_similar("he", topn=1)[0][0]


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN,
        b"\xef\xbb\xbf2 2\r\n" + CLEAN.replace(b"\n", b" \r\n"),
        b"\n" + CLEAN.replace(b"\n", b"\n\n"),
        b"2 2\n\n" + CLEAN[:-1],
        CLEAN.replace(b" ", b"\t"),
        b"  " + CLEAN.replace(b" ", b"   "),
        gzip.compress(CLEAN),
        bz2.compress(CLEAN),
        lzma.compress(CLEAN),
        b"word,x1,x2\n" + CLEAN.replace(b" ", b","),
        b'\xef\xbb\xbf"Word";"X1";"X2";\r\n;;;\r\n' + CLEAN.replace(b" ", b"; ").replace(b"\n", b";\r\n"),
        b"2 2\nhe " + np.float32([1, 0.5]).tobytes() + b"she " + np.float32([-2, 0.3]).tobytes(),
    ],
    ids=[
        "bom",
        "crlf",
        "empty-rows",
        "no-last-newline",
        "tabs",
        "spaces",
        "gzip",
        "bz2",
        "xz",
        "csv",
        "excel",
        "binary-unnamed",
    ],
)
def test_files_as_people_save_them(read, content):
    vectors = read(content)
    assert vectors.words == ("he", "she")
    np.testing.assert_array_equal(vectors.matrix, np.float32([[1, 0.5], [-2, 0.3]]))
    assert read(content, limit=1).words == ("he",)


def test_a_download_that_a_browser_unpacked_keeps_its_name(read):
    assert read(CLEAN, "vectors.txt.gz").words == ("he", "she")


def test_words_may_hold_spaces_or_be_one(read, tmp_path):
    vectors = read(b"a 1 2\nat name@domain.com 3 4\n. . . 5 6\n  7 8\n")
    assert vectors.words == ("a", "at name@domain.com", ". . .", " ")
    assert vectors[". . ."].tolist() == [5, 6]
    with pytest.raises(InputError, match=r"cannot hold the word 'at name"):
        words.save(vectors, tmp_path / "out.bin")
    words.save(vectors, tmp_path / "out.txt")
    assert words.load(tmp_path / "out.txt").words == vectors.words


def test_repeats_and_broken_characters_are_reported(read):
    with pytest.warns(WringWarning, match="1 later rows of repeated words, such as 'he'"):
        assert read(CLEAN + b"he 9 9\nit 4 4\n").matrix[:, 0].tolist() == [1, -2, 4]
    with pytest.warns(WringWarning, match="1 words are not valid UTF-8"):
        assert read(CLEAN + b"caf\xc3 1 1\n").words[-1] == "caf\ufffd"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (CLEAN + b"it 1\n", "line 3: it has 1 numbers where 2"),
        (CLEAN + b"it 1 2 3\n", "line 3: it has 3 numbers where 2"),
        (CLEAN + b"it 1,5 2\n", "line 3: '1,5' is not a number"),
        (CLEAN + b"it nan 2\n", "'it' holds NaN"),
        (CLEAN + b"it 1e50 2\n", "'it' holds NaN or infinity"),
        (CLEAN.replace(b"\n", b"\r"), "lone carriage return"),
        (b"My vectors\n" + CLEAN, "line 1: it is neither"),
        (b"3 2\n" + CLEAN, "promises 3 words, and it holds 2"),
        (b"1 2\n" + CLEAN, "promises 1 words, and it holds 2"),
        (b"999999999999 2\nhe " + bytes(9), "promises 999,999,999,999 words, and it holds 1"),
        (gzip.compress(CLEAN)[:-9], "cut short"),
        (bz2.compress(CLEAN)[:-9], "cut short"),
        (bz2.compress(CLEAN)[:12] + bytes(40), "damaged"),
        (lzma.compress(CLEAN)[:12] + bytes(range(40)), "damaged"),
        (b"word,x1,x2\n", "no words"),
        (b"word,x1,x2\nhe,1\n", "line 2: it has 1 numbers where 2"),
        (b"word,x1,x2\n,1,2\n", "line 2: it has no word"),
        (b"word,x1,x2\nhe,1,2\nshe,3,4\nTotal,4,6\n", "line 4: it is the total"),
        (b"word;x1;x2\nhe;1,5;2\n", "line 2.*'1,5'"),
        (b"word,x1,x2,count\nhe,1,2,3\n", "'count' is out of place"),
        (CLEAN.decode().encode("utf-16"), "UTF-16"),
        (b"<!DOCTYPE html>", "web page"),
        (b"\x80\x04\x95", "pickle"),
        (b"\xba\x16\x4f\x2f\x0c", "fastText model"),
        (b"5 %d\n" % (limits.DIMENSIONS + 1), "the limit is"),
        (b"he" + b" 1" * (limits.DIMENSIONS + 1), "the limit is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(read, content, cause):
    with pytest.raises(InputError, match=cause) as error:
        read(content)
    assert "vectors.txt" in str(error.value)


PIECES = [
    b"2 2\n",
    b"1 1\n",
    b"word,x1\n",
    b",",
    b"he",
    b" ",
    b"\n",
    b"\r",
    b"\t",
    b"1",
    b" -0.5",
    b"_",
    b"e9",
    b"\x1f\x8b",
    b"\x1c",
    b"\0",
]


@settings(seeded, max_examples=300)
@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=4), max_size=20), st.sampled_from(["v.txt", "v.bin"]))
def test_any_bytes_give_vectors_or_our_error(read, pieces, name):
    try:
        with warnings.catch_warnings(action="ignore", category=WringWarning):
            vectors = read(b"".join(pieces), name)
    except InputError:
        return
    assert len(set(vectors.words)) == len(vectors.matrix) > 0
    assert np.isfinite(vectors.matrix).all()


@settings(seeded, max_examples=60)
@given(
    st.lists(st.text(st.characters(codec="utf-8"), min_size=1, max_size=4), min_size=3, max_size=3, unique=True),
    arrays(np.float32, (3, 2), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)),
    st.sampled_from(["v.txt", "v.vec.gz", "v.bin"]),
)
def test_what_is_saved_comes_back_exactly(tmp_path, names, matrix, name):
    try:
        words.save((names, matrix), tmp_path / name, overwrite=True)
    except InputError:
        assert any(set(word) & set(" \t\n\r\x0b\x0c") for word in names)
        return
    assert list(words.load(tmp_path / name).words) == names
    np.testing.assert_array_equal(words.load(tmp_path / name).matrix, matrix)


def test_output_is_whole_or_absent_and_never_replaced_unasked(tmp_path, monkeypatch):
    path = tmp_path / "v.txt.gz"
    path.write_bytes(b"earlier work")
    with pytest.raises(InputError, match="exists already"):
        words.save((WORDS, MATRIX), path)

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        words.save((WORDS, MATRIX), path, overwrite=True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier work"]


def test_a_missing_word_is_named_with_near_matches(demo):
    with pytest.raises(InputError, match=r"'nurze' \(near matches: nurse"):
        demo.rows("he, nurze")
    with pytest.raises(InputError, match=r"'john' \(near matches: John"):
        words.WordVectors(["John"], [[1.0]])["john"]
    assert demo.rows("John") == demo.rows("john")
    with pytest.warns(WringWarning, match="Dropped 1 of 2.*'nurze'"):
        assert len(demo.pair_rows([("he", "she"), ("doctor", "nurze")], drop_missing=True)) == 1


@pytest.mark.parametrize("matrix", [[[1, 2]], [[1, 2], [3]], [1, 2], [["a"], ["b"]], np.zeros((2, 0))])
def test_an_array_must_have_a_row_of_numbers_for_each_word(matrix):
    with pytest.raises(InputError, match="row a word"):
        words.WordVectors(["he", "she"], matrix)


@pytest.mark.parametrize("form", ["/c/en/{}", "en_{}", "▁{}", "{}_NOUN", "{}|NOUN"])
def test_a_word_that_is_stored_with_a_tag_is_pointed_to(wring, tmp_path, form):
    names = ["/c/de/doctor", "witch_doctor", *map(form.format, ["doctors", "doctor"])]
    words.save((names, np.eye(4)), tmp_path / "v.txt")
    ran = wring("words", "neighbours", tmp_path / "v.txt", "doctor")
    hint = ran.err.partition("near matches: ")[2].partition(")")[0].split(", ")
    assert (ran.status, sorted(hint)) == (2, sorted([names[0], names[3]]))
    assert "en" not in form or hint[0] == names[3]


def test_the_explorers_export_comes_back_exactly(read):
    from wring_jax.explorer.downloads import vectors_csv

    names = [*WORDS, ",", "null", "=", "-", "-5", "'-5", "@home", "'s", "'", "new york", "word"]
    vectors = words.WordVectors(names, np.random.default_rng(0).normal(size=(len(names), 3)))
    back = read(vectors_csv(vectors, names).encode(), "debiased.csv")
    assert back.words == vectors.words
    np.testing.assert_array_equal(back.matrix, vectors.matrix)
