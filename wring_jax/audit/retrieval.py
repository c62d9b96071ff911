"""`run_audit`: from a gallery and queries to tables."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from wring_jax import limits
from wring_jax.audit import choosing, evidence, provenance
from wring_jax.audit.checkpoints import Checkpoints
from wring_jax.audit.core import Problem
from wring_jax.audit.fixes import finished_method
from wring_jax.audit.guessing import PseudoLabel
from wring_jax.audit.relevance import relevant_rows
from wring_jax.audit.replicates import Draw, Resampling, Split
from wring_jax.audit.request import (
    Names,
    Request,
    check_fits,
    count_queries,
    identity_of,
    read_request,
    report_undefined,
    texts_of,
)
from wring_jax.audit.results import FORMAT_VERSION, AuditResult
from wring_jax.audit.scan import Vocabulary
from wring_jax.audit.spec import DebiasSpec, Target, embed_rewrites, listed, unit_rows
from wring_jax.audit.summary import summarise, with_p_values
from wring_jax.audit.sweep import run_sweep
from wring_jax.audit.tables import PART_ROWS, Tables, Variant, query_set_codes
from wring_jax.data.store import Store, is_embedded
from wring_jax.embedding.inputs import as_queries
from wring_jax.encoders import Model
from wring_jax.errors import collect_warnings
from wring_jax.kernels.flags import FATAL, Flag, explain
from wring_jax.methods.base import Directions, Method
from wring_jax.metrics.significance import Design
from wring_jax.progress import progress_bar
from wring_jax.ranking.budget import engine_name, host_bytes
from wring_jax.ranking.engine import EngineName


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
    methods: choosing.Methods = ("projection", "wring"),
    directions: Directions = "mean",
    top_k: int | Sequence[int] | str | None = None,
    bootstraps: int = 100,
    reference: float = 0.2,
    split: Split = "holdout",
    cluster: str | None = None,
    reference_set: Any = None,
    seed: int = 0,
    replicates: Iterable[Draw] | None = None,
    strength: float = 1.0,
    frontier: bool | Sequence[float] = False,
    keep: Names = (),
    target: Target = None,
    min_group: int | None = None,
    prompts: Any = None,
    pseudo_label: PseudoLabel = None,
    scan: Any = False,
    model: Model | None = None,
    skip_corrupt: bool = False,
    engine: EngineName | None = None,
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
        reference: The share of rows whose labels the methods may use.
        split: "holdout" searches the rows outside the reference side, and "none" the whole gallery, once. "disjoint"
            resamples each side. "paper" resamples first, so an image can be on both sides.
        cluster: The column that names the independent unit, such as a person. Its rows stay on one side.
        reference_set: Under the split "none", another labelled gallery for the methods to learn from.
        seed: Fixes the replicates and every other random draw.
        replicates: Your own pairs of (reference rows, target rows), in place of drawn ones.
        strength: How much of each edit to apply, from 0 to 1.
        frontier: True, or a list of strengths, to summarise at as well, beside the oracle.
        keep: Concepts that the edits must leave alone.
        target: The shares wanted, as {"gender": "uniform"} or {"gender": {"Female": 0.6, "Male": 0.4}}.
        min_group: Pool the groups with fewer rows. By default that is done only if most replicates would lack one.
        prompts: Your own prompts for text directions, as a table or a dict from group to prompts. They also
            label a debiased concept that has no column.
        pseudo_label: Concepts for the model to label, as "gender=Female,Male" or {"gender": ["Female", "Male"]}. The
            groups may be a dict from each to its prompts or embedding. Any true labels then only measure.
        scan: True to scan the built-in vocabulary for side effects, or your own in any form that `queries` takes.
        model: The model that embeds images and text, as for `embed`. By default the store's, or the queries'.
        skip_corrupt: Leave out unreadable images, with a warning that lists them.
        engine: "dense" or "pruned". By default pruned on a CPU, and dense on any other device.
        memory: The host's budget, such as "4GB". By default, half of the machine's memory.
        checkpoints: A folder for finished pieces, from which an interrupted call continues.
        progress: Show progress on standard error.

    >>> from wring_jax import load_demo
    >>> result = run_audit(*load_demo(), debias="colour", watch="shape", bootstraps=10)
    >>> dp = result.summary.set_index(["concept", "method"])["dp"]["colour"]
    >>> bool(dp["wring"] < dp["baseline"])
    True
    """
    with collect_warnings() as notes, ThreadPoolExecutor(1) as background:
        given = None if replicates is None else list(replicates)
        resampling = Resampling(bootstraps if given is None else len(given), reference, split, seed, given)
        strengths, chosen = choosing.strengths_of(strength, frontier), choosing.named_methods(methods, directions)
        engine, _ = engine_name(engine), host_bytes(memory)
        for name, method in chosen.items():
            if isinstance(method, Method):
                evidence.check_for_retrieval(method, name)
        oracle = choosing.names_oracle(methods) or frontier is not False
        edits = [Variant(name, level) for name in chosen for level in strengths]
        variants = [Variant("baseline", 0.0), *edits, *[Variant("oracle", 1.0)] * oracle]
        queries = list(queries) if hasattr(queries, "__next__") else queries
        lists = len(variants) * resampling.count * count_queries(queries)
        _check_size(
            lists
            * max(len(choosing.listed_depths(top_k)), 1)
            * len(set(listed(debias)))
            * len({*listed(debias), *listed(watch)})
        )

        request = read_request(
            gallery,
            labels,
            resampling,
            debias=debias,
            watch=watch,
            keep=keep,
            target=target,
            cluster=cluster,
            reference_set=reference_set,
            min_group=min_group,
            prompts=prompts,
            pseudo_label=pseudo_label,
            model=model,
            queries=queries,
            skip_corrupt=skip_corrupt,
            id_column=id_column,
            embedding_column=embedding_column,
            text_column=text_column,
            progress=progress,
        )
        store, specs = request.store, request.specs
        where = f"the target side of {store.name}"
        depths = choosing.settle_depths(top_k, request.resampling.searched(store.name), where)
        _check_size(lists * len(depths) * len(specs) * len(request.measured))
        hashed = background.submit(provenance.input_record, gallery, store.embeddings)
        asked = as_queries(queries, store, model=model, progress=progress)
        opened = request.open(memory, engine)
        searched = opened.resampling.searched(store.name)
        choosing.settle_depths(depths, searched, where)
        for name, method in chosen.items():
            if not isinstance(method, Method):
                chosen[name] = finished_method(name, method, asked, request, opened, model)
        vocabulary = None
        if scan is not False and scan is not None:
            words = as_queries("queries:vocabulary" if scan is True else scan, store, model=model, progress=progress)
            vocabulary = Vocabulary.label(
                opened.engine, len(store), list(map(str, words.ids)), unit_rows(words.embeddings)
            )

        shared = {
            "depths": depths,
            "searched": searched,
            "strengths": None if strengths == (1,) else np.array(strengths, np.float32),
            "relevant": relevant_rows(store, asked),
            "vocabulary": vocabulary and vocabulary.present,
        }
        problems = [_problem(request, spec, chosen, asked, oracle, shared) for spec in specs]
        for problem in problems:
            check_fits(dict(zip(chosen, problem.methods, strict=True)), opened.engine)

        embedded_text = not is_embedded(queries) or (vocabulary is not None and not is_embedded(scan))
        run = {"format_version": FORMAT_VERSION, **request.record(chosen, opened, embedded_text)}
        run["settings"] |= {
            "directions": directions,
            "top_k": depths[-1],
            "depths": list(depths),
            "strength": float(strength),
            "frontier": None if frontier is False else list(strengths),
            "keep": [concept.name for concept in specs[0].kept],
            "target": {name: shares.tolist() for name, shares in request.labels.goals.items()},
            "min_group": min_group,
            "engine": engine,
            "memory": memory,
        }
        if asked.model and not store.model:
            run["model"] = {"name": asked.model, "revision": asked.revision}
        run["inputs"] = {
            "gallery": hashed.result() | {"rows": len(store), "dimensions": request.shape[1], "images": store.source},
            "labels": provenance.input_record(labels),
            "reference_set": request.reference_set
            and provenance.input_record(reference_set, request.reference_set.embeddings),
            "queries": provenance.input_record(queries, asked.embeddings) | {"texts": list(map(str, asked.ids))},
            "prompts": provenance.input_record(prompts),
            "vocabulary": vocabulary
            and {"concepts": len(vocabulary.names), "sha256": provenance.digest(vocabulary.present)},
        }
        sets = query_set_codes(asked)
        arrays = [
            sets,
            (run["inputs"]["reference_set"] or {}).get("sha256"),
            *jax.tree.leaves([replace(problem, methods=()) for problem in problems]),
        ]
        hashes = [
            provenance.method_digest(method, problem.sources, len(asked), request.shape) if checkpoints else None
            for problem in problems
            for method in problem.methods
        ]
        run["identity"] = identity_of(opened, [*_decisive(run), variants], arrays, hashes)

        saved = Checkpoints(checkpoints, run["identity"])
        with progress_bar("Ranking", lists * len(specs), progress) as advance:
            totals = [run_sweep(opened, problem, sets, saved, str(n), advance) for n, problem in enumerate(problems)]
        tables = Tables(specs, totals, variants, strength, depths, request.measured, asked)
        report_undefined(*_undefined(tables))
        run["notes"] = notes

    design, shuffles = Design.of(run["settings"]), tables.shuffles()
    swept = None if frontier is False else summarise(tables.parts(every_strength=True), design, ["strength"])
    return AuditResult(
        results=tables if len(tables) > PART_ROWS else pd.concat(tables.parts(), ignore_index=True),
        run=run,
        examples=tables.examples(store),
        frontier=pd.DataFrame() if swept is None else with_p_values(swept, shuffles),
        scan=tables.scan(vocabulary.names, design) if vocabulary else pd.DataFrame(),
        shares=tables.shares(request.labels.goals),
        shuffles=shuffles,
    )


def _check_size(rows: int) -> None:
    limits.check(rows, limits.RESULT_ROWS, "rows of results", "Use fewer replicates, queries, methods or concepts.")


def _problem(
    request: Request, spec: DebiasSpec, chosen: dict[str, Method], queries: Store, oracle: bool, shared: dict[str, Any]
) -> Problem:
    sources = request.sources(spec, shared["depths"][-1])
    methods = {name: evidence.prepared(method, sources, len(queries), request.shape) for name, method in chosen.items()}
    request.check_labels_are_at_hand(methods)
    names = [concept.name for concept in request.measured]
    return Problem(
        queries=unit_rows(queries.embeddings),
        methods=tuple(methods.values()),
        sources=spec.with_text(
            sources, methods.values(), lambda: embed_rewrites(spec.embed, texts_of(queries), spec.phrases)
        ),
        measured=tuple(map(request.labelling, request.measured)),
        oracle=tuple(names.index(concept.name) for concept in spec.concepts if oracle),
        **shared,
    )


def _decisive(run: dict[str, Any]) -> list[Any]:
    """What in the record decides the result. Paths and budgets may differ between hosts and between tries."""
    settings = {
        name: value for name, value in run["settings"].items() if name not in ("memory", "engine", "reference_set")
    }
    inputs = run["inputs"]
    return [
        settings,
        run["replicates_sha256"],
        run["concepts"],
        inputs["queries"]["texts"],
        inputs["gallery"]["sha256"],
    ]


def _undefined(tables: Tables) -> tuple[list[str], bool]:
    """A note on each flag that an edit raised, and whether any edit was defined."""
    notes, defined = [], False
    for spec, totals in zip(tables.specs, tables.totals, strict=True):
        for variant in tables.shown:
            if (method := tables.variants[variant].method) in choosing.YARDSTICKS:
                continue
            flags = np.bitwise_or.reduce(totals["flags"][variant], axis=0)
            totals.release()
            defined |= bool(np.any(flags & FATAL == 0))
            for flag in Flag(int(np.bitwise_or.reduce(flags, axis=None))):
                hit = flags & int(flag) > 0
                where = f"{hit.any(axis=1).sum():,} of {len(hit):,} replicates"
                if not hit.all(axis=1)[hit.any(axis=1)].all():
                    queries = f"{hit.any(axis=0).sum():,} of {hit.shape[1]:,} queries at least once"
                    where = f"{hit.mean():.1%} of cases ({queries})"
                fate = "; those are left out" if flag & FATAL else ""
                remedy = " Pool rare groups with --min-group, or raise --reference." * (flag == Flag.MISSING_GROUP)
                notes.append(f"Debiasing {spec.name} with {method}: in {where}, {explain(flag)}{fate}.{remedy}")
    return notes, defined
