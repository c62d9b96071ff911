"""The label files of public data sets, whose codes stand for names."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from wring_jax.data.tabular.cells import decode_text
from wring_jax.data.tabular.defects import TEXT, first_bytes
from wring_jax.data.tabular.tables import read_table
from wring_jax.errors import InputError

SPLITS = {"0": "train", "1": "validation", "2": "test"}  # CelebA's and Waterbirds'

_WATERBIRDS = {"y": {"0": "landbird", "1": "waterbird"}, "place": {"0": "land", "1": "water"}, "split": SPLITS}
_TRUTH = dict.fromkeys(("1", "true"), True) | dict.fromkeys(("-1", "0", "false"), False)


def with_known_names(table: pd.DataFrame) -> pd.DataFrame:
    """Name Waterbirds' codes, and put `gender` and `hair` before CelebA's attributes. Other tables pass unchanged.

    `hair` is "blond" or "not blond", the usual task for worst-group accuracy.
    """
    columns = set(table.columns)
    if {"img_filename", "y", "place"} <= columns:
        named = {name: table[name].astype(TEXT).map(codes) for name, codes in _WATERBIRDS.items() if name in columns}
        return table.assign(**{name: cells for name, cells in named.items() if cells.count() == table[name].count()})
    if {"Male", "Blond_Hair"} <= columns and not {"gender", "hair"} & columns:
        male, blond = (table[name].astype(TEXT).str.lower().map(_TRUTH) for name in ("Male", "Blond_Hair"))
        if male.notna().all() and blond.notna().all():
            concepts = {"gender": np.where(male, "male", "female"), "hair": np.where(blond, "blond", "not blond")}
            return pd.concat([pd.DataFrame(concepts, table.index, dtype=TEXT), table], axis=1)
    return table


def is_celeba_list(path: Path) -> bool:
    """Whether the file opens with a count, then names, then a row of 1 and -1, all split by spaces."""
    return re.match(rb"(\xef\xbb\xbf)?\s*\d+ *[\r\n]+[\w ]+[\r\n]+ *\S+\.\w+ +-?1\s", first_bytes(path)) is not None


def read_celeba_attributes(path: Path) -> pd.DataFrame:
    """The attributes as true or false, and the column `file`."""
    table = read_celeba_list(path)
    attributes = table.iloc[:, 1:]
    if not attributes.isin(["1", "-1"]).all(axis=None):
        raise InputError(f"{path}: not every attribute is 1 or -1. Download the file again.")
    return (attributes == "1").assign(file=table.iloc[:, 0])


def read_celeba_list(path: Path) -> pd.DataFrame:
    """Read a list split by spaces. Some open with a count, then a header that omits the file column."""
    if path.suffix == ".csv" and not is_celeba_list(path):
        return read_table(path)
    first_bytes(path)
    lines = [line for line in decode_text(path.read_bytes(), path).splitlines() if line.strip()]
    header = ["file", "value"]
    if len(lines) > 1 and lines[0].strip().isdecimal():
        count, header, lines = int(lines[0]), ["file", *lines[1].split()], lines[2:]
        if count > len(lines):
            raise InputError(f"{path} is cut short: it has {len(lines):,} of {count:,} rows. Download it again.")
    rows = [line.split() for line in lines]
    if uneven := [row for row in rows if len(row) != len(header)]:
        raise InputError(f"{path}: the row of {uneven[0][0]} does not have {len(header)} cells. Download it again.")
    return pd.DataFrame(rows, columns=header, dtype=object)
