"""Which columns could identify rows, the one spelling of a key, and which column names known rows or files."""

import os
import posixpath
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from wring_jax.data.names import column_key, some
from wring_jax.data.tabular.defects import TEXT
from wring_jax.data.tabular.tables import column_named
from wring_jax.errors import InputError

ID_COLUMNS = ("file", "filename", "path", "filepath", "image", "imagepath", "imagefile", "imagename", "imageid", "id")
FEW = 10  # in a table of up to this many rows, a column of groups can be all different too
NONE, SEVERAL = -1, -2
SPLITS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2}

_SAMPLE = 200
_EXTENSION = r"\.[a-z][a-z0-9]{1,4}$"
_WHOLE_NUMBER = r" *-?[0-9]+(\.0+)? *"
_SPELLINGS = {
    r"\s+": " ",
    r"\\": "/",
    r"(^|/)(\.*/| )+": r"\1",
    r"[. /]+$": "",
    r"((^|/)-?\d+)\.0+$": r"\1",
    r",(\d{3})\b": r"\1",
    rf"(^|/)0+(\d+($|{_EXTENSION}))": r"\1\2",
    r"(\d{4}-\d\d-\d\d)[ t](00:00:00$)?": r"\1",  # midnight
    r"(\w{8})-(\w{4})-(\w{4})-(\w{4})-(\w{12})$": r"\1\2\3\4\5",  # a UUID
}


def normalised(keys: pd.Series) -> pd.Series:
    """What two spellings of one key share.

    >>> normalised(pd.Series(["./Photos/007.JPG", "1000.0", "1,000"], dtype=TEXT)).tolist()
    ['photos/7.jpg', '1000', '1000']
    """
    keys = keys.str.normalize("NFKC").str.casefold().str.replace("−", "-")
    for pattern, replacement in _SPELLINGS.items():
        keys = keys.str.replace(pattern, replacement, regex=True)
    return keys


def common_codes(first: pd.Series, second: pd.Series) -> list[np.ndarray]:
    """For each of two columns, numbers that are equal where the cells are the same key. An empty cell has NONE."""
    both = KeyColumn(pd.concat([first.astype(object), second.astype(object)]).map(_cell_text, "ignore"))
    return np.split(np.append(pd.factorize(both.paths)[0], NONE)[both.codes], [len(first)])


def _cell_text(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode() if is_text_as_bytes(cell) else cell.hex()
    return str(cell)


def is_id_name(name: object) -> bool:
    return column_key(name) in ID_COLUMNS


def is_index_name(name: object) -> bool:
    """Whether this is what pandas, a CSV or a Parquet file calls an index that had no name."""
    return re.fullmatch(r"index(\(\d+\))?|indexlevel\d|level0|column1|unnamed:0", column_key(name)) is not None


def is_text_as_bytes(cell: object) -> bool:
    return isinstance(cell, bytes) and (text := cell.decode(errors="replace")).isprintable() and "\ufffd" not in text


class KeyColumn:
    """A column of text or whole numbers that might identify rows. `root` is the folder that paths start from."""

    def __init__(self, values: Any, root: str = "") -> None:
        self._values, self._root = pd.Series(values).reset_index(drop=True), root

    @classmethod
    def of(cls, column: pd.Series) -> "KeyColumn | None":
        """Wrap a column. Returns None for binary data, lists, truth values and fractions, which are never keys."""
        first = column.dropna().iloc[:_SAMPLE].tolist()
        if any(isinstance(cell, bytes) for cell in first):  # some programs write text so
            return cls(column) if all(map(is_text_as_bytes, column.dropna())) else None
        kinds = (str, os.PathLike, UUID, int, np.integer)
        named = (isinstance(cell, kinds) or (isinstance(cell, float) and cell.is_integer()) for cell in first)
        return cls(column) if first and all(named) and not isinstance(first[0], bool) else None

    def __len__(self) -> int:
        return len(self._values)

    @cached_property
    def text(self) -> pd.Series:
        text = self._values.astype(TEXT)
        return text.mask(text == "")

    @cached_property
    def names(self) -> pd.Series:
        return self.text.dropna().drop_duplicates(ignore_index=True)

    @cached_property
    def codes(self) -> Int[np.ndarray, " rows"]:
        """For each row, its position in `names`, or NONE."""
        return _positions(self.text, self.names)

    @cached_property
    def paths(self) -> pd.Series:
        return normalised(f"{self._root}/" + self.names)

    @cached_property
    def sample(self) -> pd.Series:
        present = self._values.dropna()
        return present.iloc[:: max(1, len(present) // _SAMPLE)].astype(TEXT)

    @cached_property
    def distinct(self) -> bool:
        """Whether over 90% of the values differ. A key with a few repeats then gets an error of its own."""
        return all(part.nunique() > 0.9 * part.count() for part in (self.sample, self._values))

    @cached_property
    def are_numbers(self) -> bool:
        return bool(self.sample.str.fullmatch(_WHOLE_NUMBER).all())

    @property
    def are_paths(self) -> bool:
        return bool(self.sample.str.contains(_EXTENSION, case=False).mean() > 0.9)

    @property
    def could_identify(self) -> bool:
        """Whether the values alone suggest a key."""
        are_measurements = not self.are_numbers and self.sample.str.fullmatch(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?").all()
        return self.distinct and not are_measurements and (self._values.count() > FEW or self.are_paths)

    @property
    def are_rounded(self) -> bool:
        """Whether these look like long ids that lost their last digits in a float, or in a spreadsheet."""
        if self._values.dtype == np.float32:
            return bool(self._values.abs().max() > 2**24)
        long = [int(digits) for digits in self.sample.str.extract(r"^-?(\d{16,40})(?:\.0+)?$")[0].dropna()]
        if long and all(number > 2**53 and (number == float(number) or number % 100 == 0) for number in long):
            return True
        return bool(self.sample.str.fullmatch(r"-?\d[.,]\d+[eE]\+?[1-9]\d").any())

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The cells as numbers, if all are whole numbers and no two are equal."""
        if not (self.are_numbers and self.distinct and self.text.str.fullmatch(_WHOLE_NUMBER, na=False).all()):
            return None
        numbers = pc.cast(pa.array(self.text.str.strip()), pa.float64()).to_numpy()
        return numbers if pd.Index(numbers).is_unique else None

    def counts(self, rows: int) -> bool:
        """Whether these are all the numbers of `rows` rows, from 0 or from 1, in any order."""
        numbers = self.numbers
        return numbers is not None and len(numbers) == rows and numbers.min() in (0, 1) and np.ptp(numbers) == rows - 1

    @property
    def ascending(self) -> bool:
        return self.numbers is not None and bool((np.diff(self.numbers) > 0).all())


def key_columns(table: pd.DataFrame) -> dict[str, KeyColumn]:
    """The columns that could be keys. An index that merely counts the rows as they stand is none."""
    return {
        name: cells
        for name in table
        if (cells := KeyColumn.of(table[name]))
        and (is_id_name(name) or cells.distinct or cells.are_paths)
        and not (is_index_name(name) and cells.counts(len(table)) and cells.ascending)
    }


def id_column_of(table: pd.DataFrame, *first: str) -> str | None:
    """The column that gives a table's rows their ids: one with a usual name, or else one of paths or a text index."""
    usable = {name: cells for name in table if (cells := KeyColumn.of(table[name]))}
    texts = (name for name, cells in usable.items() if cells.distinct and not cells.are_numbers)
    unusual = (name for name in texts if usable[name].are_paths or is_index_name(name))
    return column_named(usable, *first, *ID_COLUMNS) or next(unusual, None)


class Match(NamedTuple):
    """`positions` has, for each cell of the table's `column`, its position in `known.names`, NONE or SEVERAL."""

    column: str
    cells: KeyColumn
    target: str
    known: KeyColumn
    positions: Int[np.ndarray, " table"]
    ignored: str = ""

    @property
    def by_number(self) -> bool:
        return self.cells.are_numbers or self.known.are_numbers

    @property
    def of_namesakes(self) -> bool:
        names = self.column, self.target
        return column_key(self.column) == column_key(self.target) or all(map(is_index_name, names))

    @property
    def coverage(self) -> int:
        found = self.positions
        return int(np.count_nonzero(np.bincount(found[found >= 0])) + np.sum(found == SEVERAL))

    @property
    def is_whole(self) -> bool:
        return self.coverage >= min(len(self.cells), len(self.known))

    @property
    def is_no_accident(self) -> bool:
        """Numbers under another heading may be ages, and not 1.jpg and 2.jpg."""
        if not self.by_number or self.of_namesakes or (is_id_name(self.column) and is_id_name(self.target)):
            return True
        rows = len(self.cells)
        are_row_numbers = self.cells.counts(rows) or self.known.counts(rows)
        return self.coverage == rows == len(self.known) > FEW and not are_row_numbers

    @property
    def table_rows(self) -> Int[np.ndarray, " known"]:
        """For each known row, the row of the table that names it, or NONE."""
        rows = np.full(len(self.known.names) + 1, NONE)
        rows[self.positions[self.positions >= 0]] = np.flatnonzero(self.positions >= 0)
        return rows[self.known.codes]

    def refuse_unclear(self, where: str, things: str) -> None:
        if (unclear := self.positions == SEVERAL).any():
            names = some(self.cells.text[unclear].tolist())
            raise InputError(f"{where}: several {things} answer to {names}. Give each one's folder and extension.")


def find_key(
    columns: Mapping[str, KeyColumn], targets: Mapping[str, KeyColumn], where: str, trusted: bool
) -> Match | None:
    """The one of `columns` that names the rows of one of `targets`. `trusted` says that the user chose the column."""
    matches = [
        Match(column, cells, target, known, _positions(cells.text, known.names))
        for column, cells in columns.items()
        for target, known in targets.items()
    ]
    # Comparing paths is slow, and names that are spelt exactly, in every row of either side, cannot be bettered.
    whole = max((match.coverage for match in matches if match.is_whole and not match.by_number), default=0)
    matches = [_in_any_spelling(match, trusted) if match.coverage >= whole else match for match in matches]
    matches = [match for match in matches if match.coverage and (trusted or match.is_no_accident)]
    if not matches:
        return None
    most = max(match.coverage for match in matches)
    matches = [match for match in matches if 2 * match.coverage >= most]
    # Numbers can agree by accident, and a column that has a namesake is meant for that one.
    matches = [match for match in matches if not match.by_number] or matches
    matches = [match for match in matches if match.of_namesakes] or matches
    best = max(matches, key=lambda match: (match.coverage, is_id_name(match.column)))
    for rival in matches:
        ours, theirs = best.table_rows, rival.table_rows
        if ((ours != theirs) & (ours >= 0) & (theirs >= 0)).any():
            first, second = (each.column + f"={each.target}" * (best.target != rival.target) for each in (best, rival))
            raise InputError(
                f"{where}: {first!r} and {second!r} could each be the key, and they disagree. Choose with `id_column`."
            )
    return best


def _in_any_spelling(match: Match, trusted: bool) -> Match:
    """The match, with the cells that are not spelt exactly as the known names."""
    cells, missed = match.cells, match.positions == NONE
    if not missed.any():
        return match
    wanted, known = cells.paths, match.known.paths
    found, ignored = _by_ends(wanted, known), ""
    # Perhaps one folder has been in two places. Names alone prove little: train/1.jpg is not val/1.jpg.
    if missed.all() and (found == NONE).all() and len(wanted) and len(known):
        theirs, ours = _shared_folders(wanted), _shared_folders(known)
        splits = [{SPLITS[part] for part in folder if part in SPLITS} for folder in (theirs, ours)]
        if theirs and ours and not (all(splits) and splits[0] != splits[1]):
            moved = _by_ends(_below(wanted, len(theirs)), _below(known, len(ours)))
            if trusted or theirs[-1] == ours[-1] or np.array_equal(np.sort(moved), known.index):
                found, ignored = moved, f", taking the folder {'/'.join(theirs[-2:])}/ for {'/'.join(ours[-2:])}/"
    positions = np.where(missed, np.append(found, NONE)[cells.codes], match.positions)
    return match._replace(positions=positions, ignored=ignored)


def _by_ends(wanted: pd.Series, known: pd.Series) -> Int[np.ndarray, " wanted"]:
    """For each path, the known one that ends with it or that it ends with. Either may lack the extension.

    Of several, the one that shares most folders, and of copies at several depths, the shallowest.
    """
    found = np.full(len(wanted), NONE)
    bare_wanted, bare_known = (side.str.replace(_EXTENSION, "", regex=True) for side in (wanted, known))
    for theirs, ours in ((wanted, known), (wanted, bare_known), (bare_wanted, known)):
        theirs, by_depth = theirs[found == NONE], dict(list(ours.groupby(ours.str.count("/"))))
        for depth, asked in theirs.groupby(theirs.str.count("/")):
            for deeper in sorted((each - depth for each in by_depth), key=lambda more: (more < 0, abs(more))):
                asked, offered = asked[found[asked.index] == NONE], _below(by_depth[depth + deeper], deeper)
                rows = np.append(np.where(offered.duplicated(keep=False), SEVERAL, offered.index), NONE)
                found[asked.index] = rows[_positions(_below(asked, -deeper), offered)]
    return found


def _shared_folders(paths: pd.Series) -> tuple[str, ...]:
    return PurePosixPath(posixpath.commonpath([posixpath.dirname(end) for end in (paths.min(), paths.max())])).parts


def _below(paths: pd.Series, folders: int) -> pd.Series:
    """The paths, less so many of their first folders."""
    return paths.str.replace(f"^([^/]*/){{{folders}}}", "", regex=True) if folders > 0 else paths


def _positions(wanted: pd.Series, known: pd.Series) -> Int[np.ndarray, " wanted"]:
    sides = (pa.array(side, pa.large_string()) for side in (wanted, known))
    return np.array(pc.index_in(*sides).fill_null(NONE), np.int64)
