"""`run_config`: from a config to a folder of tables and figures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from wring_jax.audit.record import environment
from wring_jax.data.images.pictures import thumbnails
from wring_jax.data.names import listed
from wring_jax.encoders.checkpoint import checkpoint_at_hand
from wring_jax.errors import InputError, warn
from wring_jax.study import measuring
from wring_jax.study.cells import Cell, Cells
from wring_jax.study.config import Config, Output, load_config
from wring_jax.study.datasets import Setting, model_at, open_datasets, short_names
from wring_jax.study.folder import check_folder, publishing
from wring_jax.study.outputs import RECIPES, selected, write_output
from wring_jax.study.tables import main_replicates

_MEASURES = {
    "retrieval": measuring.retrieval,
    "classification": measuring.classification,
    "cost": measuring.cost,
    "similarity": measuring.similarity,
    "scores": measuring.scores,
}
_SAVED = ("retrieval", "classification")
_NAMES = ("model", "dataset", "queries", "query_set", "query", "debiased", "concept", "role", "method")


@dataclass(frozen=True, repr=False)
class Study:
    """Each output's table by name, where the files are, the cells computed and reused, and what was skipped."""

    tables: dict[str, pd.DataFrame]
    folder: Path
    computed: int
    reused: int
    skipped: Sequence[str] = ()

    def __repr__(self) -> str:
        cells = f"Cells: {self.computed} computed, {self.reused} reused."
        skipped = ["Skipped:", *(f"  {line}" for line in self.skipped)] if self.skipped else []
        return "\n".join([*skipped, f"Wrote {', '.join(self.tables)} to {self.folder}. {cells}"])


def run_config(
    config: str | Path,
    out: str | Path | None = None,
    *,
    models: str | Sequence[str] = (),
    data: str | Path | None = None,
    datasets: str | Sequence[str] = (),
    top_k: int | None = None,
    bootstraps: int | None = None,
    skip_corrupt: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> Study:
    """Run the grid that a TOML file describes, and write its tables as CSV, Markdown and LaTeX, and its figures.

    Embeddings and finished cells are kept in the cache by content, so a second run computes only what changed.

    Args:
        config: The file. docs/experiments.md describes its keys.
        out: The folder to write into. By default out/NAME, after the config.
        models: Models to run in place of the config's.
        data: The folder that holds the data sets, in place of the config's.
        datasets: Run only these of the config's data sets.
        top_k: The number of results, in place of the config's.
        bootstraps: The number of replicates, in place of the config's.
        skip_corrupt: Leave out unreadable images, with a warning that lists them.
        overwrite: Replace files in `out` that would change.
        progress: Show progress on standard error.

    >>> run_config("experiments/table-1.toml", datasets="fairface").tables["table-1"]  # doctest: +SKIP
    """
    path, named_models = Path(config), [models] if isinstance(models, str) else list(map(str, models))
    plan = load_config(path, named_models, listed(datasets), {"top_k": top_k, "bootstraps": bootstraps})
    folder = Path(out or Path("out") / path.stem)
    names = [f"{output.name}.{suffix}" for output in plan.outputs for suffix in ("csv", "md", "tex")]
    check_folder(folder, plan, names, overwrite)
    _check_methods(plan, path)
    if named_models and (
        pinned := [n for n, spec in plan.datasets.items() if spec.model and [spec.model] != named_models]
    ):
        raise InputError(
            f"{path}: the data set {pinned[0]} names its own model, so no other can replace it. Edit the config."
        )
    root = path.parent / Path(plan.data).expanduser() if data is None else Path(data)
    chosen = list(dict.fromkeys(named_models or [model_at(model, path.parent) for model in plan.models]))
    absent = [model for model in chosen[1:] if plan.skip_missing and not named_models and not checkpoint_at_hand(model)]
    opened, skipped = open_datasets(plan, [model for model in chosen if model not in absent], root, path.parent)
    skipped[:0] = [
        f"The model {model} is not downloaded. Name it in `models` (--model) to fetch it." for model in absent
    ]
    every = list(dict.fromkeys(model or "unnamed" for dataset in opened for model in dataset.models))
    labels = dict(zip(every, short_names(every), strict=True))

    cells, measured, used, notes = Cells(), defaultdict(list), [], []
    for setting in (each for dataset in opened for each in dataset.settings(skip_corrupt, progress)):
        where = {"model": labels[setting.model or "unnamed"], "dataset": setting.name}
        outputs = [output for output in plan.outputs if output.reads(setting.name, setting.spec)]
        wanted = {RECIPES[output.kind].rows for output in outputs}
        for measure in [name for name in _MEASURES if name in wanted or (name == "retrieval" and "examples" in wanted)]:
            skipped += _skipped_methods(setting, plan, measure)
            for place, cell in _MEASURES[measure](setting, plan, cells):
                measured[measure].append(_placed(cell.table, where | place))
                notes += [f"{where['model']}, {setting.name}: {note}" for note in cell.about["notes"]]
                if measure == "retrieval" and "examples" in wanted:
                    measured["examples"].append(_placed(_examples(cell), where | place))
        used.append((where, setting))
    rows = {name: pd.concat(parts, ignore_index=True) for name, parts in measured.items()}
    rows = {name: t.astype({column: "category" for column in _NAMES if column in t}) for name, t in rows.items()}

    described = [
        {**where, "revision": s.store.revision, "rows": len(s.store), "sha256": s.identity} for where, s in used
    ]
    skipped = list(dict.fromkeys(skipped))
    record = {
        "config": plan.model_dump(mode="json"),
        "replicates": plan.variants(),
        "inputs": described,
        "notes": notes,
        "skipped": skipped,
    }
    with publishing(folder, record | environment(), overwrite) as scratch:
        tables = {}
        for output in (output for output in plan.outputs if any(output.reads(s.name, s.spec) for _, s in used)):
            measures = rows[RECIPES[output.kind].rows]
            if output.kind == "examples":
                measures = _with_pictures(output, measures, used)
            tables[output.name] = write_output(output, measures, plan, scratch)
        for name in rows.keys() & _SAVED:
            main_replicates(rows[name]).to_parquet(scratch / f"{name}.parquet", index=False)
    return Study(tables, folder, cells.computed, cells.reused, skipped)


def _skipped_methods(setting: Setting, plan: Config, measure: str) -> list[str]:
    """A line for each reason why methods are left out."""
    names = defaultdict(list)
    if plan.skip_missing and measure not in ("cost", "similarity"):
        for name, reason in measuring.unusable_methods(setting, plan, measure).items():
            names[reason].append(name)
    return [f"On {setting.name}, {', '.join(each)}: {reason}." for reason, each in names.items()]


def _check_methods(plan: Config, path: Path) -> None:
    if plan.skip_missing:
        return
    kinds = {RECIPES[output.kind].rows for output in plan.outputs}
    if "cost" in kinds and any(dataset.can_give("summary") for dataset in plan.datasets.values()):
        kinds.add("retrieval")
    if "oracle" in plan.variants() and (wrong := kinds & {"classification", "scores"}):
        raise InputError(f"{path}: the oracle only re-ranks, so it gives no {wrong.pop()}. Put it in another config.")
    for name in (
        plan.variants().keys() - {"baseline", "oracle"} if kinds - {"classification", "similarity", "cost"} else ()
    ):
        if measuring.needs_a_task(name):
            raise InputError(f"{path}: {name} learns from class labels, so it cannot debias retrieval. Leave it out.")


def _placed(table: pd.DataFrame, place: dict[str, str]) -> pd.DataFrame:
    return table.assign(**place)[[*place, *table]]


def _examples(cell: Cell) -> pd.DataFrame:
    shown = pd.DataFrame(cell.about["examples"])
    names = cell.table[["debiased", "method", "query_set", "query"]].drop_duplicates("query")
    return names.merge(shown.astype({"query": names["query"].dtype, "rank": int, "row": int}), on="query")


def _with_pictures(output: Output, examples: pd.DataFrame, used: list[tuple[dict[str, Any], Setting]]) -> pd.DataFrame:
    shown = selected(output, examples).sort_values("query", kind="stable").assign(picture=None)
    for where, setting in used:
        is_here = (shown["model"] == where["model"]) & (shown["dataset"] == where["dataset"])
        pictures = thumbnails(setting.store, shown.loc[is_here, "row"], 128, setting.spec.images)
        shown.loc[is_here, "picture"] = pd.Series(pictures, shown.index[is_here], object)
        if None in pictures:
            warn(
                f"{output.name}: some images of {setting.name} cannot be found. Name their folder with the key images."
            )
    return shown
