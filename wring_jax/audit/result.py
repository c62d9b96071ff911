"""An audit's result, and its folder. docs/formats/results.md describes the files."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from wring_jax.audit.summary import summarise
from wring_jax.data.tabular.tables import write_csv
from wring_jax.errors import InputError, choices
from wring_jax.files import atomic_folder, check_version, refuse_existing

FORMAT_VERSION = 1
FILES = ("summary.csv", "results.parquet", "run.json")
_TABLES = ("results", "examples", "frontier", "scan")
_HEADLINE = ["debiased", "method", "concept", "dp", "dp_low", "dp_high", "chance", "change", "abs_change", "overlap"]


@dataclass(frozen=True, eq=False, repr=False)
class AuditResult:
    """The tables of an audit. Every figure is a fraction; docs/audit.md defines the columns.

    Attributes:
        results: A row for each debiasing, method, concept, replicate and query.
        run: The settings, versions, model and input hashes.
        examples: The first results of each query and method, in the first replicate.
        frontier: The summary at each strength. Empty unless asked for.
        scan: The label-free scan for side effects. Empty unless asked for.
        summary: A row for each debiasing, method and concept.
    """

    results: pd.DataFrame
    run: dict[str, Any]
    examples: pd.DataFrame
    frontier: pd.DataFrame
    scan: pd.DataFrame
    summary: pd.DataFrame = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "summary", self.by())

    def by(self, *columns: str) -> pd.DataFrame:
        """The summary, split further by `"query_set"` or `"query"`."""
        for column in columns:
            if column not in (known := ("query_set", "query", "query_index")):
                raise InputError(f"A summary cannot be split by {column!r}. {choices(column, known)}")
        summary = summarise(self.results, columns)
        labelled = {name: concept["model_labelled"] for name, concept in self.run["concepts"].items()}
        return summary.assign(labels=summary["concept"].map(labelled).map({True: "model-labelled", False: "given"}))

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the tables and run.json, whole or not at all. `wj.report.save_audit` adds the page and figures."""
        self._save(Path(folder), overwrite, lambda _: None)

    def _save(self, folder: Path, overwrite: bool, add_files: Callable[[Path], None]) -> None:
        refuse_existing([folder / name for name in FILES], overwrite)
        replaced = _listed_files(folder)
        with atomic_folder(folder, last="run.json") as scratch:
            write_csv(self.summary, scratch / "summary.csv")
            if self.results["query_set"].nunique() > 1:
                write_csv(self.by("query_set"), scratch / "by_query_set.csv")
            for name in _TABLES:
                if not (table := getattr(self, name)).empty:
                    _write_parquet(table, scratch / f"{name}.parquet")
                    if name in ("frontier", "scan"):
                        write_csv(table, scratch / f"{name}.csv")
            add_files(scratch)
            names = sorted(path.name for path in scratch.iterdir())
            refuse_existing([folder / name for name in names], overwrite)
            record = json.dumps(self.run | {"files": names}, indent=2, ensure_ascii=False)
            (scratch / "run.json").write_text(record + "\n", encoding="utf-8")
        for name in replaced - set(names):
            (folder / name).unlink(missing_ok=True)

    def __repr__(self) -> str:
        return self.summary[_HEADLINE].to_string(index=False, float_format="{:.4f}".format)

    def _repr_html_(self) -> str:
        return self.summary[_HEADLINE].to_html(index=False, float_format="{:.4f}".format)


def _write_parquet(table: pd.DataFrame, path: Path) -> None:
    columns = pa.Table.from_pandas(table, preserve_index=False)
    stamp = {b"wring_jax": json.dumps({"format": "results", "version": FORMAT_VERSION})}
    texts = [name for name in table if not pd.api.types.is_float_dtype(table[name])]
    parquet.write_table(columns.replace_schema_metadata(columns.schema.metadata | stamp), path, use_dictionary=texts)


def _listed_files(folder: Path) -> set[str]:
    """The files of an earlier audit in this folder, which must not outlive it."""
    try:
        return {Path(name).name for name in _read_run(folder)["files"]}
    except InputError:
        return set()


def _read_run(folder: Path) -> dict[str, Any]:
    path = folder / "run.json"
    try:
        run = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path} cannot be read ({error}). Name the folder of a finished audit.") from None
    check_version(path, "result", run.get("format_version") if "files" in run else None, FORMAT_VERSION)
    return run


def load_result(folder: str | Path) -> AuditResult:
    """Open the folder that `wring audit` or `AuditResult.save` wrote."""
    run = _read_run(Path(folder))
    files, tables = run.pop("files"), {}
    for name in _TABLES:
        path = Path(folder) / f"{name}.parquet"
        try:
            tables[name] = pd.read_parquet(path) if path.name in files else pd.DataFrame()
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{path} cannot be read ({error}). Copy the whole folder again.") from None
    return AuditResult(run=run, **tables)
