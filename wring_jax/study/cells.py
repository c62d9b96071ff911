"""Finished cells of a grid, kept in the user's cache under a hash of all that decides them, the code included."""

import json
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
from filelock import FileLock
from pyarrow import parquet

from wring_jax.audit.record import code_digest
from wring_jax.files import atomic_write, cache_folder, digest
from wring_jax.methods import registry
from wring_jax.methods.custom import is_custom


class Cell(NamedTuple):
    """One method's metrics, and anything else about them that JSON can hold."""

    table: pd.DataFrame
    about: dict[str, Any]


# Given the methods that are missing and a folder for checkpoints, it gives a cell for each.
Compute = Callable[[list[str], Path], Mapping[str, Cell]]


def _can_be_kept(name: str) -> bool:
    """A user's method may read files or globals, which no hash of a config covers."""
    return name in ("baseline", "oracle") or not is_custom(registry.get(name))


class Cells:
    """`computed` and `reused` count the cells asked for."""

    def __init__(self) -> None:
        self._folder = cache_folder("cells")
        self.computed = self.reused = 0

    def get(self, identity: Any, methods: list[str], compute: Compute) -> dict[str, Cell]:
        """A cell for each method. Those that are missing are computed together, since they share much of the work."""
        keys = {name: digest(code_digest(), identity, name)[:40] for name in methods}
        cells = {name: self._load(key) if _can_be_kept(name) else None for name, key in keys.items()}
        if missing := [name for name, cell in cells.items() if cell is None]:
            batch = self._folder / digest([keys[name] for name in missing])[:40]
            # A second run that wants the same cells waits here, and then finds them.
            with FileLock(batch.with_suffix(".lock")):
                cells |= {name: self._load(keys[name]) for name in missing if _can_be_kept(name)}
                if missing := [name for name in missing if cells[name] is None]:
                    made = compute(missing, batch)
                    cells |= {
                        name: self._save(keys[name] if _can_be_kept(name) else None, made[name]) for name in missing
                    }
                shutil.rmtree(batch, ignore_errors=True)
        self.computed += len(missing)
        self.reused += len(methods) - len(missing)
        return {name: cell for name, cell in cells.items() if cell is not None}

    def _load(self, key: str) -> Cell | None:
        with suppress(OSError, pa.ArrowException):  # absent or damaged, and so made again
            return _as_cell(parquet.read_table(self._folder / f"{key}.parquet", page_checksum_verification=True))
        return None

    def _save(self, key: str | None, cell: Cell) -> Cell:
        table = pa.Table.from_pandas(cell.table, preserve_index=False)
        table = table.replace_schema_metadata({b"about": json.dumps(cell.about)})
        if key is not None:
            with atomic_write(self._folder / f"{key}.parquet") as path:
                parquet.write_table(table, path, write_page_checksum=True)
        return _as_cell(table)


def _as_cell(table: pa.Table) -> Cell:
    return Cell(table.to_pandas(), json.loads(table.schema.metadata[b"about"]))
