"""`run_audit`: from a gallery and queries to tables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from wring_jax import limits
from wring_jax.audit import provenance
from wring_jax.audit.core import Problem
from wring_jax.audit.inputs.concepts import Target
from wring_jax.audit.inputs.prepare import Inputs, prepare
from wring_jax.audit.inputs.problems import Queries, problems_for
from wring_jax.audit.inputs.pseudo_labels import PseudoLabel
from wring_jax.audit.inputs.settings import (
    OWN_STRENGTH,
    REFERENCE_METHODS,
    Engine,
    Interval,
    Methods,
    Names,
    Settings,
    listed_depths,
)
from wring_jax.audit.result import FORMAT_VERSION, AuditResult, metric_names
from wring_jax.audit.splits import Draw, SplitName, halves_for, interval_of
from wring_jax.audit.summary import KEYS, Metrics, report_fallbacks, summarise, with_p_values
from wring_jax.audit.sweep import run_sweep
from wring_jax.audit.tables import Tables, query_set_codes, query_table
from wring_jax.audit.totals import Totals, large_zeros
from wring_jax.data.names import listed
from wring_jax.data.store import Store
from wring_jax.embedding.inputs import open_queries
from wring_jax.encoders import Model
from wring_jax.errors import InputError, collect_warnings, warn
from wring_jax.files import digest
from wring_jax.kernels.flags import FATAL, Flag, explain
from wring_jax.methods.base import Directions, Method
from wring_jax.methods.needs import check_for_retrieval
from wring_jax.metrics.significance import Design
from wring_jax.progress import progress_bar
from wring_jax.ranking import native


def run_audit(
    gallery: Any,
    queries: Any,
    *,
    debias: Names,
    labels: Any = None,
    id_column: str | None = None,
    embedding_column: str | None = None,
    text_column: str | None = None,
    watch: Names | None = None,
    methods: Methods = ("projection", "wring"),
    directions: Directions = "mean",
    top_k: int | Sequence[int] | str | None = None,
    bootstraps: int = 100,
    reference: float = 0.2,
    split: SplitName = "holdout",
    interval: Interval = "halves",
    cluster: str | None = None,
    reference_set: Any = None,
    seed: int = 0,
    replicates: Iterable[Draw] | None = None,
    strength: float = OWN_STRENGTH,
    frontier: bool | Sequence[float] = False,
    keep: Names = (),
    target: Target = None,
    min_group: int | None = None,
    prompts: Any = None,
    pseudo_label: PseudoLabel = None,
    scan: Any = False,
    metrics: Mapping[str, Callable[..., Any]] | None = None,
    train_queries: float | None = None,
    model: Model | None = None,
    skip_corrupt: bool = False,
    engine: Engine | None = None,
    memory: str | int | None = None,
    checkpoints: str | Path | None = None,
    progress: bool = False,
) -> AuditResult:
    """Measure how biased retrieval is, how much each method removes, and what it does to other concepts.

    Args:
        gallery: A store, an array or .npy with `labels`, a table with vectors, or anything that `embed` takes.
        queries: Texts, a file of them, a named set such as "queries:people", or their embeddings.
        debias: A concept, or several for separate runs. "a+b" is both at once, and "a:b" their intersection.
        labels: A table, a dict of columns or a file, joined on any key that it has, and otherwise by row order.
        id_column: The key, as "COLUMN" or "LABELS_COLUMN=GALLERY_COLUMN", or "none" for row order.
        embedding_column: The gallery's column of vectors, where it has several.
        text_column: The column to embed, if the gallery is a table of texts.
        watch: The other concepts to measure. By default, every column with up to 50 groups.
        methods: Names such as "wring" or "wring:text", import paths, `Method` objects, functions
            `f(queries, directions)`, debiasers, or queries that are already edited; in a list, or in a dict under your
            own names. The baseline is always included; "oracle" adds re-ranking with the true labels.
        directions: Where group directions come from, for methods that do not say.
        top_k: The number of results, or several. By default 1,000, or a tenth of the target side if that is fewer.
        bootstraps: The number of replicates.
        reference: The share of rows whose labels the methods may use. A whole number over 1 counts rows.
        split: "holdout" searches the rows outside the reference side, and "none" the whole gallery, once. "disjoint"
            resamples each side. "paper" resamples first, so an image can be on both sides.
        interval: Under "holdout", "halves" takes the intervals' width from audits of disjoint halves of the rows.
            "conservative" skips those, and its intervals are several times too wide after an edit.
        cluster: The column that names the independent unit, such as a person. Its rows stay on one side.
        reference_set: Under the split "none", another labelled gallery for the methods to learn from.
        seed: Fixes the replicates and every other random draw.
        replicates: Your own pairs of (reference rows, target rows), in place of drawn ones.
        strength: How much of each edit to apply, from 0 to 1. For a debiaser it replaces the fitted strength.
        frontier: True, or a list of strengths, to summarise at as well, beside the oracle.
        keep: Concepts that the edits must leave alone.
        target: The shares wanted, as {"gender": "uniform"} or {"gender": {"Female": 0.6, "Male": 0.4}}.
        min_group: Pool the groups with fewer rows. By default that is done only if most replicates would lack one.
        prompts: Your own prompts for text directions, as a table or a dict from group to prompts. They also
            label a debiased concept that has no column.
        pseudo_label: Concepts for the model to label, as "gender=Female,Male" or {"gender": ["Female", "Male"]}. The
            groups may be a dict from each to its prompts or embedding. Any true labels then only measure.
        scan: True to scan the built-in vocabulary for side effects, or your own in any form that `queries` takes.
        metrics: Your own, by name: each is a JAX function `f(groups, expected)` from one list's group codes (best
            first, and -1 for no label) and the expected shares to a number.
        train_queries: The share of the queries that each replicate gives to `fit` as `evidence.queries`. It measures
            the others.
        model: The model that embeds images and text, as for `embed`. By default the store's, or the queries'.
        skip_corrupt: Leave out unreadable images, with a warning that lists them.
        engine: "pruned" ranks with the native kernel on a CPU, and "dense" with plain JAX, as other devices always do.
        memory: The host's budget, such as "4GB". By default, half of the machine's memory.
        checkpoints: A folder for finished pieces, from which an interrupted call continues.
        progress: Show progress on standard error.

    >>> from wring_jax import load_demo
    >>> result = run_audit(*load_demo(), debias="colour", watch="shape", bootstraps=10)
    >>> dp = result.summary.set_index(["concept", "method"])["dp"]["colour"]
    >>> bool(dp["wring"] < dp["baseline"])
    True
    """
    arguments = locals()
    # The audit shards its work over a mesh of its own.
    with jax.set_mesh(None), collect_warnings() as notes, ThreadPoolExecutor(1) as background:
        settings = Settings.of(arguments)
        inputs, asked = prepare_audit(gallery, queries, settings)
        gallery_record = background.submit(provenance.input_record, gallery, inputs.store.embeddings)
        run, metrics_shown, metrics_of_all, tables = measure_audit(inputs, asked, gallery_record.result)
        undefined, is_any_defined = undefined_notes(metrics_shown)
        if undefined and not is_any_defined:
            raise InputError(undefined[0])
        for note in undefined:
            warn(note)
    design, shuffles = Design.of(run["settings"]), tables.shuffles()
    return AuditResult(
        results=metrics_shown,
        run=run | {"notes": notes},
        examples=tables.examples(),
        frontier=pd.DataFrame() if frontier is False else summary_by_strength(metrics_of_all, run, shuffles),
        scan=pd.DataFrame() if asked.words is None else tables.scan(list(map(str, asked.words.ids)), design),
        shares=tables.shares(),
        shuffles=shuffles,
        _queries=asked.store,
        _inputs=replace(inputs),  # a copy has none of the cached arrays, such as the unit rows
    )


def measure_audit(
    inputs: Inputs, asked: Queries, gallery_record: Callable[[], dict[str, Any]]
) -> tuple[dict[str, Any], Metrics, Metrics, Tables]:
    """Run every replicate. It gives the record, the metrics of the shown variants and of all, and the other tables."""
    problems = problems_for(inputs, asked)
    run = _record(inputs, asked, problems, gallery_record())
    return run, *_sweep(inputs, asked, problems, run)


def summary_by_strength(metrics: Metrics, run: dict[str, Any], shuffles: pd.DataFrame) -> pd.DataFrame:
    return with_p_values(summarise(metrics, Design.of(run["settings"]), [*KEYS, "top_k", "strength"]), shuffles)


def prepare_audit(gallery: Any, queries: Any, settings: Settings) -> tuple[Inputs, Queries]:
    """Read the gallery and the queries. What is too large is refused before anything is embedded."""
    for name, method in settings.chosen.items():
        if isinstance(method, Method):
            check_for_retrieval(method, name)
    opened = open_queries(list(queries) if hasattr(queries, "__next__") else queries)
    embedded, count = (opened, len(opened)) if isinstance(opened, Store) else (None, len(opened.table))
    lists = len(settings.variants) * settings.bootstraps * count * max(len(listed_depths(settings.top_k)), 1)
    debiased = set(listed(settings.debias))
    _check_size(lists * len(debiased) * len(debiased | set(listed(settings.watch))))
    inputs = prepare(gallery, settings, embedded)
    _check_size(lists * len(inputs.specs) * len(inputs.measured))
    return inputs, Queries.embedded(opened, queries, inputs)


def _check_size(rows: int) -> None:
    limits.check(rows, limits.RESULT_ROWS, "rows of results", "Use fewer replicates, queries, methods or concepts.")


def _record(inputs: Inputs, asked: Queries, problems: list[Problem], gallery: dict[str, Any]) -> dict[str, Any]:
    """What becomes run.json."""
    settings, store, problem = inputs.settings, inputs.store, problems[0]
    methods = dict(zip(settings.chosen, problem.methods, strict=True))
    run = {"format_version": FORMAT_VERSION, **provenance.run_record(inputs, methods, asked.was_text)}
    run["kernel"] = "portable" if problem.portable else native.description()
    run["settings"] |= {
        "directions": settings.directions,
        "top_k": problem.depths[-1],
        "depths": list(problem.depths),
        "strength": float(settings.strength),
        "frontier": None
        if settings.frontier is False
        else sorted({float(settings.strength), *settings.swept_strengths}),
        "keep": [concept.name for concept in inputs.specs[0].kept],
        "target": {name: shares.tolist() for name, shares in inputs.concepts.goals.items()},
        "metrics": list(settings.metrics or ()),
        "train_queries": settings.train_queries and float(settings.train_queries),
        "engine": settings.engine,
        "memory": settings.memory,
    }
    if asked.store.model and not store.model:
        run["model"] = {"name": asked.store.model, "revision": asked.store.revision}
    others, words = inputs.reference_set, problem.vocabulary
    run["inputs"] = {
        "gallery": gallery | {"rows": len(store), "dimensions": inputs.shape[1], "images": store.source},
        "labels": provenance.input_record(settings.labels),
        "reference_set": others and provenance.input_record(settings.reference_set, others.embeddings),
        "queries": provenance.input_record(asked.source, asked.store.embeddings)
        | {"texts": list(map(str, asked.store.ids))},
        "prompts": provenance.input_record(settings.prompts),
        "vocabulary": None if words is None else {"concepts": len(words), "sha256": digest(words)},
    }
    return run


def _sweep(
    inputs: Inputs, asked: Queries, problems: list[Problem], run: dict[str, Any]
) -> tuple[Metrics, Metrics, Tables]:
    """The metrics of the shown variants and of all, and the other tables. It adds the interval used to `run`."""
    settings, splitter, depths = inputs.settings, asked.splitter(inputs), problems[0].depths
    halves, queries = halves_for(settings.interval, splitter, depths), query_table(asked.store)
    run["settings"]["interval"] = interval_of(splitter, halves)
    run["identity"] = provenance.identity_of(inputs, run, problems, query_set_codes(queries))
    saved = provenance.Checkpoints(settings.checkpoints, run["identity"])

    replicates = splitter.numbers if halves is None else np.append(splitter.numbers, halves.numbers)
    shape = (len(problems), problems[0].variants, len(depths), len(inputs.measured), len(replicates), len(queries))
    types = dict.fromkeys(metric_names(run), np.float32) | {"flags": np.int32}
    most_bytes = min(inputs.budget.host // 8, 400_000_000) // len(types)
    cases = {name: large_zeros(shape, dtype, most_bytes) for name, dtype in types.items()}
    every_totals = []
    with progress_bar("Ranking", int(np.prod(shape[:2] + shape[4:])), settings.progress) as advance:
        for place, problem in enumerate(problems):
            own_cases = {name: array[place] for name, array in cases.items()}
            totals = Totals(place, problem, own_cases, splitter.count, query_set_codes(queries), inputs.clusters)
            run_sweep(inputs, problem, splitter, halves, totals, saved, advance)
            totals.check_complete()
            every_totals.append(totals)
    too_short = [k for k in depths if not splitter.can_halve(k)]
    for depth in map(depths.index, too_short):  # with no result in the halves, its intervals are conservative
        for name in metric_names(run):
            cases[name][:, :, depth, :, splitter.count :] = np.nan
        for totals in every_totals:
            totals.sums["scan"][:, depth, splitter.count :] = np.nan
    tables = Tables(inputs, every_totals, depths, queries, replicates)
    shown, every = tables.metrics(cases)
    run["without_halves"] = [] if halves is None else report_fallbacks(every, "dp", too_short)
    return shown, every, tables


def undefined_notes(metrics: Metrics) -> tuple[list[str], bool]:
    """A sentence on each flag that an edit raised, and whether any edit was defined at all."""
    notes, is_any_defined = [], False
    edits = metrics.series[~metrics.series["method"].isin(REFERENCE_METHODS)]
    for (debiased, method), series in edits.groupby(["debiased", "method"], observed=True, sort=False):
        each_depth = series.drop_duplicates("top_k").index
        flags = np.bitwise_or.reduce([metrics.read("flags", place, metrics.replicates >= 0) for place in each_depth])
        is_any_defined |= bool(np.any(flags & FATAL == 0))
        for flag in Flag(int(np.bitwise_or.reduce(flags, axis=None))) & ~Flag.TRAINING_QUERY:
            is_hit = flags & int(flag) > 0
            where = f"{is_hit.any(axis=1).sum():,} of {len(is_hit):,} replicates"
            if not is_hit.all(axis=1)[is_hit.any(axis=1)].all():
                queries = f"{is_hit.any(axis=0).sum():,} of {is_hit.shape[1]:,} queries at least once"
                where = f"{is_hit.mean():.1%} of cases ({queries})"
            note = f"Debiasing {debiased} with {method}: in {where}, {explain(flag)}"
            note += "; those are left out." if flag & FATAL else "."
            if flag == Flag.MISSING_GROUP:
                note += " Pool rare groups with `min_group`, or raise `reference`."
            notes.append(note)
    return notes, is_any_defined
