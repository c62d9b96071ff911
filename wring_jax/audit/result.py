"""An audit's result, and its folder. docs/formats/results.md describes the files."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from wring_jax.audit.evaluation import Replicate
from wring_jax.audit.load import Data
from wring_jax.audit.reopening import Reopened, check_gallery, recorded_data
from wring_jax.audit.summary import KEYS, QUERY_KEYS, Metrics, summarise, with_p_values
from wring_jax.data.store import Store, load_store
from wring_jax.data.tabular.tables import write_csv
from wring_jax.errors import InputError, choices, one_of
from wring_jax.files import atomic_folder, check_version, file_digest, refuse_existing, shareable
from wring_jax.metrics.significance import Design
from wring_jax.metrics.table import METRICS

FORMAT_VERSION = 3
FILES = ("summary.csv", "results.parquet", "run.json")
_TABLES = ("examples", "frontier", "scan", "shares", "shuffles")
_QUERIES = "queries.parquet"
_SERIES = ["debiased", "method", "strength", "top_k", "concept"]
_HEADLINE = ["debiased", "method", "concept", "top_k", "dp", "dp_low", "dp_high", "chance", "p_value", "change"]
_HEADLINE += ["abs_change", "overlap"]


def metric_names(run: dict[str, Any]) -> list[str]:
    """The built-in metrics, and then the user's."""
    return [*METRICS, *run["settings"].get("metrics", ())]


def with_labels(summary: pd.DataFrame, run: dict[str, Any]) -> pd.DataFrame:
    """Add the column that says whether each row's groups are given or model-labelled."""
    kinds = {name: "model-labelled" if each["model_labelled"] else "given" for name, each in run["concepts"].items()}
    return summary.assign(labels=summary["concept"].map(kinds))


def _as_metrics(table: pd.DataFrame, run: dict[str, Any]) -> Metrics:
    """A table of results as arrays. A metric that it lacks, as an older result may, is NaN."""
    return Metrics.from_table(table, [key for key in _SERIES if key in table], [*metric_names(run), "chance"])


class _MadeWhenRead:
    """The long table of results. It is kept as `Metrics`, from which a large audit is summarised and saved."""

    def __get__(self, result: Any, owner: Any = None) -> pd.DataFrame:
        if result is None:
            raise AttributeError("results")  # so the field has no default
        if isinstance(cases := result._cases, Metrics):
            vars(result)["_cases"] = pd.concat(cases.parts(), ignore_index=True)
        return result._cases

    def __set__(self, result: Any, cases: pd.DataFrame | Metrics) -> None:
        vars(result)["_cases"] = cases
        if isinstance(cases, Metrics):
            vars(result)["_metrics"] = cases


@dataclass(frozen=True, eq=False, repr=False)
class AuditResult:
    """The tables of an audit. Every metric is a fraction; docs/audit.md defines the columns.

    Attributes:
        results: A row for each debiasing, method, depth, concept, replicate and query.
        run: The settings, versions, model and input hashes.
        examples: The first results of each query and method, in the first replicate.
        frontier: The summary at each strength. Empty unless asked for.
        scan: The label-free scan for side effects. Empty unless asked for.
        shares: Each group's share of each query's results, beside its expected share.
        shuffles: The gaps under shuffled labels, from which the p-values come.
    """

    results: _MadeWhenRead = _MadeWhenRead()
    run: dict[str, Any]  # type: ignore[misc]
    examples: pd.DataFrame  # type: ignore[misc]
    frontier: pd.DataFrame  # type: ignore[misc]
    scan: pd.DataFrame  # type: ignore[misc]
    shares: pd.DataFrame = field(default_factory=pd.DataFrame)
    shuffles: pd.DataFrame = field(default_factory=pd.DataFrame)
    _queries: Store | None = None
    _data: Data | None = None

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each debiasing, method, depth and concept."""
        return self.by()

    def __getstate__(self) -> dict[str, Any]:
        """A result that is sent to another process leaves its gallery and methods behind, as a saved one does."""
        return vars(self) | {"_data": None}

    @cached_property
    def _metrics(self) -> Metrics:
        return _as_metrics(self.results, self.run)

    def by(self, *columns: str) -> pd.DataFrame:
        """The summary, split further by `"query_set"` or `"query"`.

        For single queries, the intervals and p-values allow for the number of queries.
        """
        for column in columns:
            if column not in QUERY_KEYS:
                raise InputError(f"A summary cannot be split by {column!r}. {choices(column, QUERY_KEYS)}")
        metrics, shuffles = self._metrics, self.shuffles
        family = len(self.run["inputs"]["queries"]["texts"]) if {"query", "query_index"} & set(columns) else 1
        design, by = Design.of(self.run["settings"]), list(dict.fromkeys(columns))
        summary = summarise(metrics, design, [*KEYS, "top_k"], by, family)
        if len(shuffles) and "strength" in metrics.series:  # those of a frontier have other strengths too
            shuffles = shuffles.merge(metrics.series[["method", "strength"]].drop_duplicates())
        return with_labels(with_p_values(summary, shuffles), self.run)

    def replicate(
        self, number: int, method: str, gallery: Any = None, *, debiased: str | None = None, top_k: int | None = None
    ) -> Replicate:
        """Run one replicate again, and give what `wj.replicate` gives, in NumPy.

        Args:
            number: The replicate, from 0.
            method: Its name in the summary.
            gallery: For a loaded result, the store that was audited, with its labels. Its hash is checked.
            debiased: Which of the debiasings. By default the first.
            top_k: Which of the depths. By default the greatest.
        """
        return self._reopened(method, gallery, *self._debiasing(debiased, top_k)).replicate(number)

    def explain(
        self,
        query: str | int,
        method: str,
        gallery: Any = None,
        *,
        concept: str | None = None,
        debiased: str | None = None,
        top_k: int | None = None,
    ) -> pd.DataFrame:
        """Why a method changed the shares of one query's results: a row for each group, averaged over the replicates.

        `before`, `after` and `change` are the group's share, beside the `expected` one. `mean_shift` and
        `spread_change` are the changes in the mean and standard deviation of its scores, in standard deviations of all
        scores. Normal scores with the new moments would give `normal_share`, which is `predicted_change` above what the
        old ones would give. The rest of the change is `unexplained`: chance, the tails' shape, or a reranking.

        `query` is a text or a position, and `concept` is by default the debiased one. The rest is as in `replicate`.
        """
        debiased, top_k = self._debiasing(debiased, top_k)
        reopened = self._reopened(method, gallery, debiased, top_k)
        return reopened.explain(query, concept or self.run["debiased"][debiased][0])

    def _debiasing(self, debiased: str | None, top_k: int | None) -> tuple[str, int]:
        """One of the debiasings and one of the depths: by default the first, and the greatest."""
        depths = [str(depth) for depth in reversed(self.run["settings"]["depths"])]
        depth = one_of(None if top_k is None else str(top_k), depths, "a top_k of this audit")
        return one_of(debiased, list(self.run["debiased"]), "a debiasing of this audit"), int(depth)

    def _reopened(self, method: str, gallery: Any, debiased: str, top_k: int) -> Reopened:
        method = one_of(method, list(self.run["settings"]["methods"]), "a method that this audit ran")
        if self._queries is None:
            raise InputError("An earlier version saved this result without its queries. Run the audit again.")
        if gallery is None and self._data is None:
            raise InputError("A loaded result has no gallery. Give the store that was audited as `gallery`.")
        store: Any = None if gallery is None else check_gallery(self.run, gallery)
        data = self._data or recorded_data(self.run, store, self._queries, method)
        return Reopened.of(data, self._metrics, method, debiased, top_k)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the tables and run.json, whole or not at all. `wj.report.save_audit` adds the page and figures."""
        self._save(Path(folder), overwrite, lambda _: None)

    def _save(self, folder: Path, overwrite: bool, add_files: Callable[[Path], None]) -> None:
        refuse_existing([folder / name for name in FILES], overwrite)
        replaced, metrics = _listed_files(folder), self._metrics
        with atomic_folder(folder, last="run.json") as scratch:
            write_csv(self.summary, scratch / "summary.csv")
            if metrics.queries["query_set"].nunique() > 1:
                write_csv(self.by("query_set"), scratch / "by_query_set.csv")
            cases = vars(self)["_cases"]
            _write_parquet(cases.parts() if isinstance(cases, Metrics) else [cases], scratch / "results.parquet")
            if metrics.replicates.min() < 0:
                _write_parquet(metrics.parts(halves=True), scratch / "halves.parquet")
            for name in _TABLES:
                if not (table := getattr(self, name)).empty:
                    _write_parquet([table], scratch / f"{name}.parquet")
                    if name in ("frontier", "scan"):
                        write_csv(table, scratch / f"{name}.csv")
            if self._queries is not None:
                names_of = {"model": self._queries.model, "source": self._queries.source}
                replace(self._queries, **_without_paths(names_of)).save(scratch / _QUERIES)
            add_files(scratch)
            names = sorted(path.name for path in scratch.iterdir())
            refuse_existing([folder / name for name in names], overwrite)
            hashes = {name: file_digest(scratch / name) for name in names if name.endswith(".parquet")}
            record = json.dumps(
                _without_paths(self.run) | {"files": names, "files_sha256": hashes}, indent=2, ensure_ascii=False
            )
            (scratch / "run.json").write_text(record + "\n", encoding="utf-8")
        for name in replaced - set(names):
            (folder / name).unlink(missing_ok=True)

    def __repr__(self) -> str:
        return self.summary[_HEADLINE].to_string(index=False, float_format="{:.4f}".format)

    def _repr_html_(self) -> str:
        return self.summary[_HEADLINE].to_html(index=False, float_format="{:.4f}".format)


def _without_paths(record: Any) -> Any:
    """A folder of results is shared, so it does not say where its inputs lie. Lists hold the user's texts."""
    if isinstance(record, dict):
        return {key: _without_paths(value) for key, value in record.items()}
    return shareable(record) if isinstance(record, str) else record


def _write_parquet(parts: Iterable[pd.DataFrame], path: Path) -> None:
    tables = (pa.Table.from_pandas(part, preserve_index=False) for part in parts)
    first = next(tables)
    stamp = {b"wring_jax": json.dumps({"format": "results", "version": FORMAT_VERSION})}
    texts = [column.name for column in first.schema if not pa.types.is_floating(column.type)]
    with parquet.ParquetWriter(
        path, first.schema.with_metadata(first.schema.metadata | stamp), use_dictionary=texts
    ) as file:
        for table in chain([first], tables):
            file.write_table(table)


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
    files, hashes, tables = run.pop("files"), run.pop("files_sha256", {}), {}
    if hashes and {name for name in files if str(name).endswith(".parquet")} != hashes.keys():
        raise InputError(f"{Path(folder) / 'run.json'} is damaged: its two lists of files differ. Copy it again.")
    for name in ("results", "halves", *_TABLES):
        path = Path(folder) / f"{name}.parquet"
        try:
            if path.name in hashes and file_digest(path) != hashes[path.name]:
                raise OSError("it is damaged, since its checksum does not match")
            tables[name] = pd.read_parquet(path) if path.name in files else pd.DataFrame()
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{path} cannot be read ({error}). Copy the whole folder again.") from None
    if run["format_version"] == 1:
        _from_version_1(run, tables)
    run["format_version"], run["settings"]["interval"] = FORMAT_VERSION, Design.of(run["settings"]).interval
    cases = [table for table in (tables.pop("results"), tables.pop("halves")) if len(table)]
    queries = load_store(Path(folder) / _QUERIES) if _QUERIES in files else None
    return AuditResult(_as_metrics(pd.concat(cases, ignore_index=True), run), run, **tables, _queries=queries)


def _from_version_1(run: dict[str, Any], tables: dict[str, pd.DataFrame]) -> None:
    """Version 1 had one depth, and no clusters."""
    settings = run["settings"]
    run["settings"] = settings | {"depths": [settings["top_k"]], "cluster": None}
    for table in (table for table in tables.values() if len(table)):
        table.insert(table.columns.get_loc("method") + 1, "top_k", np.int32(settings["top_k"]))
