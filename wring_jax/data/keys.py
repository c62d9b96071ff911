"""Which columns could identify rows, the one spelling of a key, and which column names known rows or files."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from wring_jax.data.names import column_key, label_key, some
from wring_jax.data.tabular.defects import TEXT
from wring_jax.data.tabular.tables import column_named
from wring_jax.errors import InputError

ID_COLUMNS = ("file", "filename", "path", "filepath", "image", "imagepath", "imagefile", "imagename", "imageid", "id")
FEW = 10  # in a table of up to this many rows, a column of groups can be all different too
NONE, SEVERAL = -1, -2
SPLITS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2}

_SAMPLE = 200
_EXTENSION = r"\.[a-z][a-z0-9]{1,4}$"
_ENDS_IN_EXTENSION = re.compile(_EXTENSION)
# A name's leading zeros, commas between thousands, what stands between a date and its time, and midnight.
_PADDING = re.compile(rf"^0+(?=\d+($|{_EXTENSION}))|(?<=\d),(?=\d{{3}}(,|$))|(?<=\d{{4}}-\d\d-\d\d)[ t](00:00:00$)?")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_WHOLE_NUMBER = r" *-?[0-9]+(\.0+)? *"
_PLAIN_PATH = re.compile(r"[a-z0-9_/-]+\.[a-z]+")

_Path = tuple[str, ...]


def normalised(cell: object) -> _Path:
    """What two spellings of one key share: any folders, and then its name.

    >>> normalised("./Photos/007.JPG"), normalised(1000.0) == normalised("1,000")
    (('photos', '7.jpg'), True)
    """
    if isinstance(cell, bytes):
        cell = cell.decode() if is_text_as_bytes(cell) else cell.hex()
    if _PLAIN_PATH.fullmatch(plain := str(cell).lower()):  # most are, and need no tidying
        *folders, name = plain.split("/")
    else:
        *folders, name = posixpath.normpath(label_key(str(cell)).replace("\\", "/")).split("/")
        name = name.replace("-", "") if _UUID.fullmatch(name) else label_key(name)
    return (*(folder for folder in folders if folder not in ("", "..")), _PADDING.sub("", name))


def common_codes(first: pd.Series, second: pd.Series) -> list[np.ndarray]:
    """For each of two columns, numbers that are equal where the cells are the same key. An empty cell has NONE."""
    both = pd.concat([first.astype(object), second.astype(object)])
    codes, cells = pd.factorize(both.map(lambda cell: cell if isinstance(cell, bytes) else str(cell), "ignore"))
    keys = np.array(["/".join(normalised(cell)) for cell in cells], object)
    return np.split(np.append(pd.factorize(keys)[0], NONE)[codes], [len(first)])


def is_id_name(name: object) -> bool:
    return column_key(name) in ID_COLUMNS


def is_index_name(name: object) -> bool:
    """Whether this is what pandas, a CSV or a Parquet file calls an index that had no name."""
    return re.fullmatch(r"index(\(\d+\))?|indexlevel\d|level0|column1|unnamed:0", column_key(name)) is not None


def is_text_as_bytes(cell: object) -> bool:
    return isinstance(cell, bytes) and (text := cell.decode(errors="replace")).isprintable() and "\ufffd" not in text


def id_column_of(table: pd.DataFrame, *first: str) -> str | None:
    """The column that gives a table's rows their ids: one with a usual name, or else one of paths or a text index."""
    usable = {name: cells for name in table if (cells := KeyColumn.of(table[name]))}
    if (usual := column_named(usable, *first, *ID_COLUMNS)) is not None:
        return usual
    texts = {name: cells for name, cells in usable.items() if cells.distinct and not cells.are_numbers}
    return next((name for name, cells in texts.items() if cells.are_paths or is_index_name(name)), None)


class KeyColumn:
    """A column of text or whole numbers that might identify rows. `root` is the folder that paths start from."""

    def __init__(self, values: Any, root: str = "") -> None:
        self._values, self._root = pd.Series(values).reset_index(drop=True), root

    @classmethod
    def of(cls, column: pd.Series) -> "KeyColumn | None":
        """Wrap a column. Returns None for binary data, lists, truth values and fractions, which are never keys."""
        first = column.iloc[:_SAMPLE].dropna()
        first = (first if len(first) else column.dropna().iloc[:_SAMPLE]).tolist()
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

    @cached_property
    def are_measurements(self) -> bool:
        return not self.are_numbers and bool(self.sample.str.fullmatch(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?").all())

    @cached_property
    def are_rounded(self) -> bool:
        """Whether these look like long ids that lost their last digits in a float, or in a spreadsheet."""
        if not (self.are_numbers or self.are_measurements):
            return False
        numbers = pd.to_numeric(self.sample, errors="coerce").astype(float).abs()
        if self._values.dtype == np.float32:
            return bool(numbers.max() > 2**24)
        if self.sample[numbers > 1e10].str.contains("e", case=False).any():
            return True
        long = [int(text.partition(".")[0]) for text in self.sample[(numbers > 2**53) & (numbers < 1e40)]]
        return bool(long) and all(number == float(number) or number % 100 == 0 for number in long)

    @cached_property
    def are_paths(self) -> bool:
        return bool(self.sample.str.contains(_EXTENSION, case=False).mean() > 0.9)

    @cached_property
    def could_identify(self) -> bool:
        """Whether the values alone suggest a key."""
        return self.distinct and not self.are_measurements and (self._values.count() > FEW or self.are_paths)

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The cells as numbers, if all are whole numbers and no two are equal."""
        if not (self.are_numbers and self.distinct):
            return None
        if self.text.hasnans or not self.text.str.fullmatch(_WHOLE_NUMBER).all():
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

    @cached_property
    def _factorized(self) -> tuple[np.ndarray, pd.Index]:
        return pd.factorize(self.text)

    @property
    def codes(self) -> Int[np.ndarray, " rows"]:
        """For each row, its position in `names`, or NONE."""
        return self._factorized[0]

    @property
    def names(self) -> pd.Index:
        return self._factorized[1]

    @cached_property
    def _paths(self) -> "_PathIndex":
        return _PathIndex([normalised(f"{self._root}/{name}") for name in self.names.tolist()])

    def find_exactly(self, wanted: "KeyColumn") -> Int[np.ndarray, " wanted"]:
        asked, known = (pa.array(side, pa.large_string()) for side in (wanted.text, self.names))
        return np.array(pc.index_in(asked, known).fill_null(NONE), np.int64)

    def find(self, wanted: "KeyColumn", trusted: bool) -> tuple[Int[np.ndarray, " wanted"], str]:
        """For each of `wanted`, its position in `names`, NONE or SEVERAL; and what had to be ignored to find it."""
        positions = self.find_exactly(wanted)
        missed = np.flatnonzero((positions == NONE) & wanted.text.notna().to_numpy())
        if not len(missed):
            return positions, ""
        tried = [normalised(name) for name in wanted.text.iloc[missed[:: max(1, len(missed) // _SAMPLE)]]]
        if len(missed) > 50 * _SAMPLE and all(self._paths.find(path[-1:]) == NONE for path in tried):
            return positions, ""
        paths = list(map(normalised, wanted.text.iloc[missed].tolist()))
        positions[missed] = list(map(self._paths.find, paths))
        if (positions == NONE).all() and (moved := self._paths.find_moved(paths, trusted)):
            positions[missed], ignored = moved
            return positions, ignored
        return positions, ""


def _stem(name: str) -> str:
    return _ENDS_IN_EXTENSION.sub("", name)


def _shared_folder(paths: Sequence[_Path]) -> _Path:
    folders = {path[:-1] for path in paths}
    pairs = zip(min(folders), max(folders), strict=False)
    return tuple(first for first, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


class _PathIndex:
    """Finds a path that ends with the one given, or that it ends with. Either may lack the extension."""

    def __init__(self, paths: Sequence[_Path]) -> None:
        self._paths = paths
        self._endings: dict[bool, dict[str, list[int]]] = {}

    def _ending_in(self, folder: str | None, name: str) -> list[int]:
        """The paths of files called `name`, with any extension, in `folder`: "" for none, None for any."""
        anywhere = folder is None
        if anywhere not in self._endings:
            index = self._endings[anywhere] = defaultdict(list)
            for position, path in enumerate(self._paths):
                index[_stem(path[-1]) + ("" if anywhere else "/" + "".join(path[-2:-1]))].append(position)
        return self._endings[anywhere].get(name if anywhere else f"{name}/{folder}", [])

    def find(self, path: _Path) -> int:
        """Of several, the one that shares most folders, and of copies at several depths, the shallowest."""
        name, stem, folders = path[-1], _stem(path[-1]), (path[-2], "") if len(path) > 1 else (None,)
        alike = [at for folder in folders for key in {name, stem} for at in self._ending_in(folder, key)]
        named = [at for at in alike if self._paths[at][-1] == name]
        named = named or [at for at in alike if self._paths[at][-1] == stem or _stem(self._paths[at][-1]) == name]
        fits = {}
        for at in named:
            shared = min(len(path), len(known := self._paths[at]))
            if path[-shared:-1] == known[-shared:-1]:
                fits[at] = (shared, -len(known))
        most = max(fits.values(), default=None)
        best = [at for at, fit in fits.items() if fit == most]
        return best[0] if len(best) == 1 else SEVERAL if best else NONE

    def find_moved(self, paths: Sequence[_Path], trusted: bool) -> tuple[list[int], str] | None:
        """Match below the folder that each side's paths share, if the two could be one folder in two places.

        Names alone prove little: train/1.jpg is not val/1.jpg.
        """
        known_folder, wanted_folder = _shared_folder(self._paths), _shared_folder(paths)
        if not known_folder or not wanted_folder:
            return None
        splits = [{SPLITS[part] for part in folder if part in SPLITS} for folder in (known_folder, wanted_folder)]
        if all(splits) and splits[0] != splits[1]:
            return None
        below = _PathIndex([path[len(known_folder) :] for path in self._paths])
        positions = [below.find(path[len(wanted_folder) :]) for path in paths]
        all_paired = sorted(positions) == list(range(len(self._paths)))
        if not (all_paired or trusted or known_folder[-1] == wanted_folder[-1]):
            return None
        return positions, f", taking the folder {'/'.join(wanted_folder[-2:])}/ for {'/'.join(known_folder[-2:])}/"


class Match(NamedTuple):
    """`positions` has, for each cell of the table's `column`, its position in `known.names`, NONE or SEVERAL."""

    column: str
    cells: KeyColumn
    target: str
    known: KeyColumn
    positions: Int[np.ndarray, " table"]
    ignored: str

    @property
    def by_number(self) -> bool:
        return self.cells.are_numbers or self.known.are_numbers

    @property
    def coverage(self) -> int:
        return int(
            np.count_nonzero(np.bincount(self.positions[self.positions >= 0])) + np.sum(self.positions == SEVERAL)
        )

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


def _same_name(column: str, target: str) -> bool:
    return column_key(column) == column_key(target) or (is_index_name(column) and is_index_name(target))


def key_columns(table: pd.DataFrame) -> dict[str, KeyColumn]:
    """The columns that could be keys. An index that merely counts the rows as they stand is none."""
    columns = {name: cells for name in table if (cells := KeyColumn.of(table[name]))}
    return {
        name: cells
        for name, cells in columns.items()
        if (is_id_name(name) or cells.distinct or cells.are_paths)
        and not (is_index_name(name) and cells.counts(len(table)) and cells.ascending)
    }


def find_key(
    columns: Mapping[str, KeyColumn], targets: Mapping[str, KeyColumn], where: str, trusted: bool
) -> Match | None:
    """The one of `columns` that names the rows of one of `targets`. `trusted` says that the user chose the column."""
    pairs = [(*column, *target) for column in columns.items() for target in targets.items()]
    exact = [Match(*pair, pair[3].find_exactly(pair[1]), "") for pair in pairs]
    # Comparing paths is slow, and a name that is spelt exactly, in every row of either side, cannot be bettered.
    whole = [
        each.coverage for each in exact if each.coverage == min(len(each.cells), len(each.known)) and not each.by_number
    ]
    matches = [
        Match(*match[:4], *match.known.find(match.cells, trusted)) if match.coverage >= max(whole, default=0) else match
        for match in exact
    ]
    matches = [match for match in matches if match.coverage and (trusted or _is_no_accident(match))]
    most = max((match.coverage for match in matches), default=0)
    matches = [match for match in matches if 2 * match.coverage >= most]
    # Numbers can agree by accident, and a column that has a namesake is meant for that one.
    matches = [match for match in matches if not match.by_number] or matches
    matches = [match for match in matches if _same_name(match.column, match.target)] or matches
    best = max(matches, key=lambda match: (match.coverage, is_id_name(match.column)), default=None)
    for rival in matches:
        if best and not _agree(best, rival):
            first, second = (each.column + f"={each.target}" * (best.target != rival.target) for each in (best, rival))
            raise InputError(
                f"{where}: {first!r} and {second!r} could each be the key, and they disagree. Choose with `id_column`."
            )
    return best


def _is_no_accident(match: Match) -> bool:
    """Whether a match can be trusted: numbers under another heading may be ages, and not 1.jpg and 2.jpg."""
    if not match.by_number or _same_name(match.column, match.target):
        return True
    if is_id_name(match.column) and is_id_name(match.target):
        return True
    rows = len(match.cells)
    return match.coverage == rows == len(match.known) > FEW and not (
        match.cells.counts(rows) or match.known.counts(rows)
    )


def _agree(first: Match, second: Match) -> bool:
    first_rows, second_rows = first.table_rows, second.table_rows
    return bool(((first_rows == second_rows) | (first_rows < 0) | (second_rows < 0)).all())
