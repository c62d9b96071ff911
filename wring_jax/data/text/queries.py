"""Text queries: from a file, a list or one of the built-in sets."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from wring_jax import limits
from wring_jax.data.embedded import ARRAY_SUFFIXES, Embedded, is_embedded, is_numbered
from wring_jax.data.images.image_files import has_image_suffix, is_image_path
from wring_jax.data.images.layouts.hub import has_images
from wring_jax.data.labels import as_ids, read_labels
from wring_jax.data.names import column_key, label_key, some, tidy
from wring_jax.data.tabular.cells import decode_text
from wring_jax.data.tabular.defects import TEXT, first_bytes
from wring_jax.data.tabular.tables import TABLE_SUFFIXES, column_named
from wring_jax.data.text.grammar import fill
from wring_jax.data.vectors import open_npy
from wring_jax.errors import InputError, choices, file_name, warn

Kind = TypeVar("Kind", bound=Embedded)

QUERY_SETS = ("demo", "dogs", "fashion", "people", "products", "vocabulary")
QUERY_COLUMNS = ("query", "queries", "text", "prompt")

_PREFIX = "queries:"
# Twelve numbers in brackets or braces. A decimal point sets them apart from token ids.
_WRITTEN_VECTOR = re.compile(r"[\[{(](?=[^.]{0,60}\.\d)(\s*-?\d+(\.\d*)?(e[+-]?\d+)?[,\s]){12}", re.IGNORECASE)


def is_query_source(source: Any) -> bool:
    """Whether `source` is text for `read_queries`, rather than images or embeddings."""
    if isinstance(source, str) and source.startswith(_PREFIX):
        return True
    if is_embedded(source):
        return False
    if not isinstance(source, str | os.PathLike):
        return (isinstance(source, list | tuple) or hasattr(source, "shape")) and not is_image_list(source)
    path = Path(source)
    if path.is_dir() or path.suffix.lower() not in (".txt", *TABLE_SUFFIXES):
        return False
    return path.suffix.lower() != ".parquet" or not has_images(path)


def is_image_list(source: Any) -> bool:
    """Whether `source` is a list, or an array, of the paths of images."""
    listed = isinstance(source, list | tuple) or getattr(source, "ndim", None) == 1
    return listed and len(source) > 0 and all(map(is_image_path, source))


def refuse_image_paths(texts: list[str], where: str) -> None:
    """Refuse paths of images given as text. A few texts that only look like names, such as "logo.png", pass."""
    paths = [text for text in texts if is_image_path(text)]
    if 2 * len(paths) > len(texts) or any(map(os.path.isfile, paths)):
        raise InputError(
            f"{where} has paths of images where text is expected: {some(paths, 3)}. To embed the images, give their "
            "folder to `wring embed`, or a list of nothing but paths to wj.embed."
        )


def one_or_many(source: Any, words: int = 1) -> Any:
    """`[source]` if it is a query of at least `words` words, and not the name of a file or set. Otherwise `source`."""
    if not isinstance(source, str) or source.startswith(_PREFIX) or os.path.exists(source):  # noqa: PTH110
        return source
    first, _, others = source.strip().partition(" ")
    like_a_path = re.search(r"[/\\]" if others else r"[/\\]|\.\w", first) or has_image_suffix(source)
    like_a_path = like_a_path or source.lower().endswith((".txt", *TABLE_SUFFIXES, *ARRAY_SUFFIXES))
    return source if like_a_path or len(source.split()) < words else [source]


def never_a_phrase(source: Any) -> Any:
    """`source`, as a path if it could pass for a phrase, so that a mistyped folder is not embedded as text."""
    return source if one_or_many(source, words=2) is source else Path(source)


def has_only_numbers(queries: Embedded) -> bool:
    """Whether the ids are numbers and no texts, as those of any slice of bare rows are."""
    return queries.kind != "text" and bool(np.char.isdecimal(queries.ids).all())


def named_queries(queries: Kind) -> Kind:
    """Name bare rows by their column of texts, by the lines of FILE.txt beside FILE.npy, or else by number."""
    if queries.name == "the embeddings":
        queries = replace(queries, name="the queries")
    if not has_only_numbers(queries):
        return queries
    if (column := column_named(queries.labels, *QUERY_COLUMNS)) is not None:
        return replace(queries, ids=as_ids(queries.labels[column]))
    path = Path(queries.name)
    # Nothing but the file can have given these ids, so they are its rows, even in a slice.
    are_rows = path.suffix == ".npy" and queries.labels.columns.empty and not queries.labels_file
    if (are_rows or is_numbered(queries)) and path.is_file() and (beside := path.with_suffix(".txt")).is_file():
        texts, rows = read_queries(beside)["query"].tolist(), len(open_npy(path) if are_rows else queries)
        if len(texts) != rows:
            raise InputError(
                f"{beside} has {len(texts):,} queries, and names the {rows:,} rows of {queries.name}. Give it "
                "a line for each row; or, if it is not their text, rename it."
            )
        if (places := queries.ids.astype(float)).max() < rows:
            return replace(queries, ids=np.array(texts)[places.astype(int)])
    if is_numbered(queries):
        return replace(queries, ids=np.array([f"query {row + 1}" for row in range(len(queries))]))
    return queries


def read_queries(source: Any) -> pd.DataFrame:
    """A table with the column `query`, and `set` and `relevant` where the source has them.

    `source` is a text file with a query a line, a table, a list, or a built-in set written `queries:NAME`.

    >>> read_queries("queries:people").iloc[0].tolist()
    ['a photo of an attractive person', 'appearance']
    """
    where = str(source) if isinstance(source, str | os.PathLike) else "The list of queries"
    if isinstance(source, pd.DataFrame):
        where = "The table"
    if where.startswith(_PREFIX):
        table = _built_in(where.removeprefix(_PREFIX))
    elif isinstance(source, pd.DataFrame) or Path(where).suffix.lower() in TABLE_SUFFIXES:
        if not isinstance(source, pd.DataFrame):  # JSON's lists, and cells with no quotes, are lost in reading
            _refuse_written_vectors(first_bytes(Path(source), 1 << 16).decode(errors="replace"), where)
        table = read_labels(source)
        _refuse_written_vectors(
            " ".join(cell for cell in table.iloc[:5].to_numpy().flat if isinstance(cell, str)), where
        )
        table = _from_table(table, where)
    elif isinstance(source, str | os.PathLike):
        table = pd.DataFrame({"query": _lines(Path(source))})
    elif isinstance(source, Mapping):
        raise InputError("The queries are a dict. Give a list of texts, or a DataFrame with the column 'query'.")
    else:
        texts = list(source)
        if blank := [row for row, text in enumerate(texts) if not isinstance(text, str) or not text.strip()]:
            raise InputError(f"{where} has {texts[blank[0]]!r} at position {blank[0]}. Give each query as some text.")
        table = pd.DataFrame({"query": texts})
    if table.empty:
        raise InputError(f"{where} has no queries. Write one a line, such as: a photo of a doctor")
    limits.check(len(table), limits.QUERIES, f"queries in {where}", "Split them between several runs.")
    table = table.astype(TEXT).reset_index(drop=True)
    table["query"] = pd.array(list(map(tidy, table["query"])), TEXT)
    refuse_image_paths(table["query"].tolist(), where)
    if repeated := table["query"][table["query"].duplicated()].unique().tolist():
        warn(f"{file_name(where)} repeats {some(list(map(repr, repeated)))}. Each copy counts as a query.")
    return table


def _refuse_written_vectors(text: str, where: str) -> None:
    """Refuse vectors written as text, or the table's texts would be embedded again in their place."""
    if _WRITTEN_VECTOR.search(text):
        raise InputError(
            f"{where} has vectors written as text, which are not read. Save it as Parquet, with each vector as a "
            "list of numbers, or save the vectors with numpy.save."
        )


def _lines(path: Path) -> list[str]:
    first_bytes(path)
    lines = [line for line in re.split(r"[\r\n]+", decode_text(path.read_bytes(), path)) if line.strip()]
    return lines[1:] if lines and column_key(lines[0]) in ("query", "queries") else lines


def _from_table(table: pd.DataFrame, where: str) -> pd.DataFrame:
    if (column := column_named(table.columns, *QUERY_COLUMNS)) is None:
        raise InputError(
            f"{where} has no column 'query', only {some(list(map(repr, table.columns)))}. Add that header, or save "
            "the queries as .txt, one a line. If it is a table of texts to be searched, name their `text_column`. "
            "Embeddings need one column that holds each whole vector, or an array of their own."
        )
    columns = {"query": column} | {name: column_named(table.columns, name) for name in ("set", "relevant")}
    table = pd.DataFrame(
        {name: table[heading].astype(TEXT).str.strip() for name, heading in columns.items() if heading is not None}
    )
    table = table.mask(table == "")
    if blank := int(table["query"].isna().sum()):
        warn(f"{file_name(where)}: {blank:,} rows have no query, and are left out.")
    table = table.dropna(subset="query")
    if "relevant" in table:
        for rule in table["relevant"].dropna():
            if not re.fullmatch(r"[^=]+=.+", rule, re.DOTALL):
                raise InputError(
                    f"{where}: {rule!r} under 'relevant' is not a rule. Write column=value, or column=a|b."
                )
    if "set" in table:  # "Media" and "media" are one set
        spellings = {label_key(name): tidy(name) for name in table["set"].value_counts().index[::-1]}
        table["set"] = table["set"].map(lambda name: spellings[label_key(name)], na_action="ignore")
    return table


def _built_in(name: str) -> pd.DataFrame:
    if name not in QUERY_SETS:
        raise InputError(f"There is no built-in set of queries called {name!r}. {choices(name, QUERY_SETS)}")
    spec = tomllib.loads((files("wring_jax.data.text") / "query_sets" / f"{name}.toml").read_text("utf-8"))
    rows = [(word, title) for title, words in spec["sets"].items() for word in words]
    table = pd.DataFrame([(fill(spec["template"], word), title) for word, title in rows], columns=["query", "set"])
    return table.assign(relevant=[spec["relevant"][word] for word, _ in rows]) if "relevant" in spec else table
