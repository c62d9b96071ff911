"""What a study measures on one data set under one model. Each measure gives cells, with their place in the grid."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import combinations, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wring_jax.audit import core
from wring_jax.audit.api import run_audit
from wring_jax.audit.block import Block
from wring_jax.audit.draw import draw
from wring_jax.audit.inputs.concepts import unit_rows
from wring_jax.audit.inputs.labelled import read
from wring_jax.audit.inputs.settings import REFERENCE_METHODS, Named, Settings
from wring_jax.audit.load import load
from wring_jax.audit.plan import steps
from wring_jax.audit.splits import Split
from wring_jax.classification.accuracy import classify
from wring_jax.classification.task import load_task
from wring_jax.data.concepts import MODEL_LABELLED, Concept
from wring_jax.data.store import Store
from wring_jax.errors import InputError
from wring_jax.files import file_digest
from wring_jax.kernels.flags import FATAL, explain
from wring_jax.methods import registry
from wring_jax.methods.base import State
from wring_jax.methods.custom import is_custom
from wring_jax.methods.survey import NeedsClasses, Shapes, reranks, survey
from wring_jax.study import costs
from wring_jax.study.cells import Cell, Cells
from wring_jax.study.config import Config
from wring_jax.study.datasets import Setting, store_digest

_BINS = 40

Placed = Iterator[tuple[dict[str, str], Cell]]
Work = Callable[[dict[str, Any], list[str], Path], Mapping[str, Cell]]


def needs_a_task(name: str) -> bool:
    """Whether a built-in method learns from a task's classes. A user's says so only when it is run."""
    try:
        if not is_custom(method := registry.get(name)):
            survey(method, Shapes(sizes=(2,), dim=16))
    except NeedsClasses:
        return True
    return False


def unusable_methods(setting: Setting, config: Config, measure: str) -> dict[str, str]:
    """The config's methods that cannot be run for this measure on this data set, and why."""
    reasons, shapes = {}, None
    if (setting.spec.split or config.split) == "none" and setting.reference_set is None:
        labelled = read(
            setting.store, Settings(debias=[setting.spec.debias[0]], min_group=setting.spec.min_group, split="none")
        )
        shapes = None if labelled.learns_from_guesses else labelled.shapes(labelled.specs[0])._replace(classes=2)
    for name in config.variants().keys() - {"baseline"}:
        method = None if name == "oracle" else registry.get(name)
        if measure != "retrieval" and (method is None or reranks(method)):
            reasons[name] = "they only reorder search results"
        elif method is None:
            continue
        elif measure != "classification" and needs_a_task(name):
            reasons[name] = "they need a classification task"
        elif shapes and survey(method, shapes).reads_labels:
            reasons[name] = "they learn from labels, and there is no reference set"
    return dict(sorted(reasons.items()))


def _grid(
    setting: Setting, config: Config, cells: Cells, identity: list[Any], work: Work, measure: str
) -> Iterator[Cell]:
    """The cells of every debiasing and method, in the config's order."""
    spec, split = setting.spec, setting.spec.split or config.split
    left_out = unusable_methods(setting, config, measure) if config.skip_missing else {}
    variants = {name: 1 if split == "none" else n for name, n in config.variants().items() if name not in left_out}
    for debias in dict.fromkeys(spec.debias):
        by_method: dict[str, Cell] = {}
        for count in dict.fromkeys(variants.values()):
            options = config.model_dump(include={"reference", "seed"}) | {"split": split}
            options |= {"cluster": spec.cluster, "min_group": spec.min_group}
            options |= {"debias": debias, "watch": _watched(setting), "bootstraps": count}
            names = [name for name in variants if variants[name] == count]
            by_method |= cells.get([*identity, setting.identity, options], names, partial(work, options))
        yield from (by_method[name] for name in variants)


def _named(methods: list[str]) -> list[str | Named]:
    return [name if name in REFERENCE_METHODS else Named(name, name) for name in methods]


def _shared_arguments(setting: Setting) -> dict[str, Any]:
    arguments = {"prompts": setting.spec.prompts, "reference_set": setting.reference_set}
    return arguments | {"model": setting.model, "progress": setting.progress}


def _watched(setting: Setting) -> list[str] | None:
    """Of "gender+race" both are watched. With one concept and no key `watch`, every column is, as in an audit."""
    names = [name for concept in setting.watched for name in _parts(setting, concept)]
    return names if len(set(setting.watched)) > 1 or setting.spec.watch is not None else None


def _parts(setting: Setting, concept: str) -> list[str]:
    return [concept] if concept in setting.store.labels else concept.split("+")


def _by_method(table: pd.DataFrame, run: dict[str, Any], methods: list[str]) -> dict[str, Cell]:
    """A result of one debiasing as cells. Names carry the mark of model-made labels from here on."""
    ((_, parts),) = run["debiased"].items()
    names = {name: _with_mark(name, concept["model_labelled"]) for name, concept in run["concepts"].items()}
    table = table.astype(dict.fromkeys(table.select_dtypes("category"), str))
    columns = {column for part in parts for column in part.split(":")}
    roles = {name: "related" if columns & set(name.split(":")) else "other" for name in names}
    roles |= dict.fromkeys(parts, "debiased")
    table = table.assign(
        debiased="+".join(names[part] for part in parts),
        role=table["concept"].map(roles),
        concept=table["concept"].map(names),
    )
    return {
        name: Cell(table[table["method"] == name], {"notes": [n for n in run["notes"] if f" with {name}: " in n]})
        for name in methods
    }


def retrieval(setting: Setting, config: Config, cells: Cells) -> Placed:
    top_k = setting.spec.top_k or config.top_k

    def work(queries: Store, options: dict[str, Any], methods: list[str], checkpoints: Path) -> dict[str, Cell]:
        arguments: dict[str, Any] = options | _shared_arguments(setting) | {"methods": _named(methods)}
        result = run_audit(setting.store, queries, top_k=top_k, checkpoints=checkpoints, **arguments)
        cases = pd.concat([*result._metrics.parts(), *result._metrics.parts(halves=True)], ignore_index=True)
        by_method = _by_method(cases.drop(columns="strength"), result.run, methods)
        examples = result.examples[result.examples["top_k"] == result.run["settings"]["top_k"]]
        for name, cell in by_method.items():
            shown = examples.loc[examples["method"] == name, ["query", "rank", "row", "id", "group"]]
            cell.about.update(examples=shown.to_dict("list"))
        return by_method

    for name, queries in setting.queries.items():
        identity = ["retrieval", store_digest(queries), top_k]
        for cell in _grid(setting, config, cells, identity, partial(work, queries), "retrieval"):
            yield {"queries": name}, cell


def classification(setting: Setting, config: Config, cells: Cells) -> Placed:
    task, classes = str(setting.spec.task), setting.spec.classes

    def work(options: dict[str, Any], methods: list[str], checkpoints: Path) -> dict[str, Cell]:
        arguments: dict[str, Any] = options | _shared_arguments(setting) | {"methods": _named(methods)}
        result = classify(setting.store, task=task, classes=classes, checkpoints=checkpoints, **arguments)
        cases = pd.concat([result.results, result._halves])
        return _by_method(
            cases.assign(task=_with_mark(task, result.run["task"]["model_labelled"])), result.run, methods
        )

    for cell in _grid(setting, config, cells, ["classification", *_task_identity(setting)], work, "classification"):
        yield {}, cell


def _task_identity(setting: Setting) -> list[Any]:
    classes = setting.spec.classes
    return [setting.spec.task, file_digest(Path(classes)) if isinstance(classes, str) else classes]


def _first_replicate(
    setting: Setting, config: Config, options: dict[str, Any], methods: list[str], queries: Store | None
) -> tuple[Callable[[], Block], dict[str, core.Task], int]:
    """A maker of its block, each method's task, and k: to edit the queries or, if there are none, the classes."""
    top_k = None if queries is None else setting.spec.top_k or config.top_k
    settings = Settings.of(options | _shared_arguments(setting), methods=_named(methods), watch=(), top_k=top_k)
    if queries is None:
        data = load_task(setting.store, str(setting.spec.task), setting.spec.classes, settings)
    else:
        data = load(setting.store, queries, settings)
    splits, (spec,) = draw(data), data.specs
    new_block, k = partial(Block, data, spec, splits, next(splits.blocks(1))[1], 1), splits.depths[-1]
    return new_block, {step.name: new_block().task(step.surveyed, [1], k) for step in steps(data, spec, splits)}, k


def _edited_scores(task: core.Task, split: Split, sums: dict[str, Any], state: State) -> tuple[Any, Any]:
    edits = core.edit(task, split, sums, state)
    return core.edited_scores(task, edits).T, edits.flags[0]


def cost(setting: Setting, config: Config, cells: Cells) -> Placed:
    """What each method needs, and its time for each set of queries or, if there is none, for the task."""

    def work(queries: Store | None, options: dict[str, Any], methods: list[str], _: Path) -> dict[str, Cell]:
        (new_block, tasks, k), by_method = _first_replicate(setting, config, options, methods, queries), {}
        for name in methods:
            row = {"debiased": "+".join(map(_title, new_block().spec.concepts)), "method": name}
            evidence_needed = "" if name == "baseline" else costs.needs_in_words(tasks[name].surveyed)
            table = pd.DataFrame([row]).assign(
                needs=evidence_needed, seconds=costs.seconds(new_block, tasks.get(name), k)
            )
            by_method[name] = Cell(table, {"notes": []})
        return by_method

    methods = [name for name in config.methods if name.strip().lower() != "oracle"]
    once = config.model_copy(update={"bootstraps": 1, "methods": methods})
    for name, queries in setting.queries.items() or [(str(setting.spec.task), None)]:
        asked = (
            _task_identity(setting) if queries is None else [store_digest(queries), setting.spec.top_k or config.top_k]
        )
        measure = "classification" if queries is None else "retrieval"
        for cell in _grid(setting, once, cells, ["cost", *asked], partial(work, queries), measure):
            yield {"queries": name}, cell


def _with_mark(name: str, is_model_labelled: bool) -> str:
    return name + MODEL_LABELLED if is_model_labelled else name


def _title(concept: Concept) -> str:
    return _with_mark(concept.name, concept.model_labelled)


def scores(setting: Setting, config: Config, cells: Cells) -> Placed:
    """Histograms of each group's scores on the target side of the first replicate (Figures 6 to 16)."""
    store, top_k = setting.store, setting.spec.top_k or config.top_k

    def work(queries: Store, options: dict[str, Any], methods: list[str], _: Path) -> dict[str, Cell]:
        new_block, tasks = _first_replicate(setting, config, options, methods, queries)[:2]
        block, by_method = new_block(), {}
        spec, unedited = block.spec, (np.asarray(block.supply("scores")).T[None], np.zeros((1, len(queries)), int))
        for name in methods:
            (values,), (flags,) = block.each(_edited_scores, tasks[name]) if name in tasks else unedited
            values = np.where((flags & FATAL == 0)[:, None], values, np.nan)
            table = pd.concat(
                _histograms(queries, values, concept, np.asarray(block.split.target.counts)[0, : len(store)])
                for concept in spec.concepts
            )
            fault = int(np.bitwise_or.reduce(flags)) & FATAL
            notes = (
                [f"Debiasing {spec.name} with {name}: {explain(fault)}; those scores are left out."] if fault else []
            )
            debiased = "+".join(map(_title, spec.concepts))
            by_method[name] = Cell(table.assign(debiased=debiased, method=name), {"notes": notes})
        return by_method

    once = config.model_copy(update={"bootstraps": 1})
    for name, queries in setting.queries.items():
        identity = ["scores", store_digest(queries), top_k]
        for cell in _grid(setting, once, cells, identity, partial(work, queries), "scores"):
            yield {"queries": name}, cell


def _histograms(queries: Store, scores: np.ndarray, concept: Concept, weights: np.ndarray) -> pd.DataFrame:
    """`separation` is the distance between the highest and lowest group mean, in standard deviations of all scores."""
    drawn = np.repeat(np.arange(len(weights)), np.where(concept.codes < 0, 0, weights))
    codes, present = concept.codes[drawn], np.unique(concept.codes[drawn])
    sets = queries.labels["set"].fillna("all") if "set" in queries.labels else ["all"] * len(queries)
    rows = []
    for query, query_set, values in zip(queries.ids, sets, scores[:, drawn].astype(float), strict=True):
        means = [values[codes == code].mean() for code in present]
        separation = np.ptp(means) / values.std() if values.std() else np.nan
        edges = np.histogram_bin_edges(np.nan_to_num(values), _BINS)
        for code, mean in zip(present, means, strict=True):
            counts = np.histogram(values[codes == code], edges)[0]
            density = counts / (counts.sum() or np.nan) / np.diff(edges)
            shared = (str(query), query_set, _title(concept), concept.groups[code], mean, separation)
            rows += [(*shared, *each) for each in zip(edges[:-1], edges[1:], density, strict=True)]
    names = ["query", "query_set", "concept", "group", "mean", "separation", "score_from", "score_to", "density"]
    return pd.DataFrame(rows, columns=names)


def similarity(setting: Setting, config: Config, cells: Cells) -> Placed:
    """The cosine between every two groups of different concepts (Table 1). It is too cheap to keep."""
    names = [name for concept in setting.watched for name in _parts(setting, concept)]
    options = _shared_arguments(setting) | {"reference_set": None, "min_group": setting.spec.min_group}
    labelled = read(setting.store, Settings.of(options, debias=names, split="none"))
    specs, directions = {spec.name: spec for spec in labelled.specs}, {}
    if len(specs) < 2:
        raise InputError(f"The similarity of concepts needs two, and {setting.name} has one. Add another under watch.")
    for name, spec in specs.items():
        means = labelled.means(spec.concepts[0])
        text = {"text": spec.text_directions} if setting.model else {}
        directions[name] = text | {"mean": means, "centred": means - means.mean(axis=0)}
    rows = []
    for first, second in combinations([spec.concepts[0] for spec in specs.values()], 2):
        for kind, vectors in directions[first.name].items():
            cosines = (unit_rows(vectors) @ unit_rows(directions[second.name][kind]).T).ravel()
            pairs = zip(product(first.groups, second.groups), cosines, strict=True)
            rows += [(f"{_title(first)}, {_title(second)}", kind, ", ".join(p), float(c)) for p, c in pairs]
    yield {}, Cell(pd.DataFrame(rows, columns=["concepts", "directions", "groups", "cosine"]), {"notes": []})
