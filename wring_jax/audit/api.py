"""`run_audit`: from a gallery and queries to tables."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wring_jax import __version__, limits
from wring_jax.audit import inputs, tables
from wring_jax.audit.brief import Labels, Target, listed, unit_rows
from wring_jax.audit.checkpoints import Checkpoints, digest
from wring_jax.audit.evidence import check_for_retrieval, reads_prompts, reads_rewrites
from wring_jax.audit.inputs import Names
from wring_jax.audit.plan import share_memory
from wring_jax.audit.protocol import Resampling, settle_top_k, strengths_of
from wring_jax.audit.replicates import Draw, Split
from wring_jax.audit.result import FORMAT_VERSION, AuditResult
from wring_jax.audit.running import run_sweep
from wring_jax.audit.scan import Vocabulary
from wring_jax.audit.spans import compile_ahead
from wring_jax.audit.summary import summarise
from wring_jax.audit.sweep import Arrays, Sweep
from wring_jax.embedding.inputs import as_gallery, as_queries
from wring_jax.errors import InputError, warn
from wring_jax.kernels.flags import FATAL, Flag, explain
from wring_jax.methods.base import Directions
from wring_jax.methods.registry import describe
from wring_jax.progress import progress_bar


def run_audit(
    gallery: Any,
    queries: Any,
    *,
    debias: Names,
    labels: Any = None,
    watch: Names | None = None,
    methods: inputs.Methods = ("projection", "wring"),
    directions: Directions = "mean",
    top_k: int | None = None,
    bootstraps: int = 100,
    reference: float = 0.2,
    split: Split = "disjoint",
    seed: int = 0,
    replicates: Iterable[Draw] | None = None,
    strength: float = 1.0,
    frontier: bool | Sequence[float] = False,
    keep: Names = (),
    target: Target = None,
    min_group: int | None = None,
    prompts: Any = None,
    scan: Any = False,
    model: str | Path | None = None,
    skip_corrupt: bool = False,
    memory: str | int | None = None,
    checkpoints: str | Path | None = None,
    progress: bool = False,
) -> AuditResult:
    """Measure how biased retrieval is, how much each method removes, and what it does to other concepts.

    Args:
        gallery: A store, an array or .npy with `labels`, a table with an embedding column, or a source of images.
        queries: Texts, a file of them, a named set such as "queries:people", or their embeddings.
        debias: A concept, or several for separate runs. "a+b" is both at once, and "a:b" their intersection.
        labels: A table, a dict of columns or a file, with a row for each row of the gallery.
        watch: The other concepts to measure. By default, every column with up to 50 groups.
        methods: Names such as "wring" or "wring:text", `Method` objects, or a dict of either under your own names.
            The baseline is always included; "oracle" adds that yardstick.
        directions: Where group directions come from, for methods that do not say.
        top_k: The number of results. By default 1,000, or a tenth of the target side if that is fewer.
        bootstraps: The number of replicates.
        reference: The share of rows whose labels the methods may use.
        split: "disjoint" splits and then resamples. "paper" resamples first, so an image can be on both sides.
        seed: Fixes the replicates and every other random draw.
        replicates: Your own pairs of (reference rows, target rows), in place of drawn ones.
        strength: How much of each edit to apply, from 0 to 1.
        frontier: True, or a list of strengths, to summarise at as well, beside the oracle.
        keep: Concepts that the edits must leave alone.
        target: The shares wanted, as {"gender": "uniform"} or {"gender": {"Female": 0.6, "Male": 0.4}}.
        min_group: Pool the groups with fewer rows. By default that is done only if most replicates would lack one.
        prompts: Your own prompts for text directions, as a table or a dict from group to prompts.
        scan: True to scan the built-in vocabulary for side effects, or your own in any form that `queries` takes.
        model: The model that embeds images and text. By default the store's.
        skip_corrupt: Leave out unreadable images, with a warning that lists them.
        memory: A budget such as "4GB". By default, half of the machine's memory.
        checkpoints: A folder for finished pieces, from which an interrupted call continues.
        progress: Show progress on standard error.

    >>> from wring_jax import load_demo
    >>> result = run_audit(*load_demo(), debias="colour", watch="shape", bootstraps=10)
    >>> dp = result.summary.set_index(["concept", "method"])["dp"]["colour"]
    >>> bool(dp["wring"] < dp["baseline"])
    True
    """
    given = None if replicates is None else list(replicates)
    resampling = Resampling(bootstraps if given is None else len(given), reference, split, seed, given)
    strengths, chosen = strengths_of(strength, frontier), inputs.named_methods(methods, directions)
    for name, method in chosen.items():
        check_for_retrieval(method, name)
    if not listed(debias):
        raise InputError("No concept is named. Give debias a column of the labels.")

    inputs.check_before_embedding(gallery, labels, [*listed(debias), *listed(watch), *listed(keep)], queries)
    store = as_gallery(gallery, labels, model=model, skip_corrupt=skip_corrupt, progress=progress)
    k = settle_top_k(top_k, resampling.searched(store), f"the target side of {store.name}")
    concepts, embed = Labels(store, min_group, target, reference), inputs.text_embedder(store, model, progress)
    debiased = {"+".join(part.name for part in concepts.parts(name)): name for name in listed(debias)}
    briefs = [concepts.brief(name, listed(keep), embed, prompts) for name in debiased.values()]
    measured = inputs.measured_concepts(concepts, briefs, watch)
    asked = as_queries(queries, store, model=model, progress=progress)
    size = len(briefs) * (2 + len(chosen) * len(strengths)) * len(measured) * resampling.count * len(asked)
    limits.check(size, limits.RESULT_ROWS, "rows of results", "Use fewer replicates, queries, methods or concepts.")
    budget = share_memory(store.embeddings, memory)
    inputs.check_fits(chosen, budget)

    with ThreadPoolExecutor(2) as background:
        hashed = background.submit(inputs.input_record, gallery, store.embeddings)
        opened = background.submit(inputs.open_gallery, store, budget)
        for method in chosen.values():
            compile_ahead(method, briefs[0], k, strengths, store.embeddings.shape[1])
    rows = opened.result()
    vocabulary = None
    if scan is not False and scan is not None:
        words = as_queries("queries:vocabulary" if scan is True else scan, store, model=model, progress=progress)
        vocabulary = Vocabulary.label(rows, list(map(str, words.ids)), unit_rows(words.embeddings))

    oracle = inputs.names_oracle(methods) or frontier is not False
    run = {
        "format_version": FORMAT_VERSION,
        "settings": {
            "debias": [brief.name for brief in briefs],
            "methods": {name: describe(method, complete=True) for name, method in chosen.items()},
            "directions": directions,
            "top_k": k,
            "bootstraps": int(resampling.count),
            "reference": float(reference),
            "split": split if given is None else "given",
            "seed": int(seed),
            "strength": float(strength),
            "frontier": None if frontier is False else list(strengths),
            "keep": [concept.name for concept in briefs[0].kept],
            "target": {name: shares.tolist() for name, shares in concepts.goals.items()},
            "min_group": min_group,
            "memory": memory,
        },
        "model": {
            "name": store.model or asked.model or (model and str(model)),
            "revision": store.revision or asked.revision,
        },
        "inputs": {
            "gallery": hashed.result() | {"rows": len(store), "dimensions": rows.rows.shape[1], "images": store.source},
            "labels": inputs.input_record(labels),
            "queries": inputs.input_record(queries, asked.embeddings) | {"texts": list(map(str, asked.ids))},
            "prompts": inputs.input_record(prompts),
            "vocabulary": vocabulary and {"concepts": len(vocabulary.names), "sha256": digest(vocabulary.present)},
        },
        "debiased": {brief.name: [concept.name for concept in brief.concepts] for brief in briefs},
        "concepts": {concept.name: inputs.concept_record(concept) for concept in measured},
        **inputs.environment(),
    }

    common = (rows, unit_rows(asked.embeddings), inputs.texts_of(asked), inputs.relevant_rows(store, asked))
    sweeps = [Sweep(*common, brief, measured, chosen, strengths, oracle, k, seed, vocabulary) for brief in briefs]
    figures = []
    steps = len(sweeps) * len(sweeps[0].variants) * resampling.count * len(asked)
    identities = [_identity(sweep, run, resampling) for sweep in sweeps]
    with progress_bar("Ranking", steps, progress) as advance:
        for sweep, identity in zip(sweeps, identities, strict=True):
            saved = Checkpoints(Path(checkpoints) if checkpoints else None, identity)
            plan = sweep.plan(budget, resampling.count)
            figures.append(run_sweep(sweep, plan, resampling.draws(len(store)), saved, advance))
    run["notes"] = _notes(sweeps, figures, strength)

    pairs = list(zip(sweeps, figures, strict=True))
    every = tables.stacked([tables.results_table(*pair, asked) for pair in pairs])
    shown = every["method"].isin(["baseline", "oracle"]) | (every["strength"] == strength)
    return AuditResult(
        results=every if len(strengths) == 1 else every[shown].reset_index(drop=True),
        run=run,
        examples=tables.stacked([tables.examples_table(*pair, asked, store, strength) for pair in pairs]),
        frontier=pd.DataFrame() if frontier is False else summarise(every, ["strength"]),
        scan=tables.stacked([tables.scan_tables(*pair, strength) for pair in pairs]) if vocabulary else pd.DataFrame(),
    )


def _identity(sweep: Sweep, run: dict[str, Any], resampling: Resampling) -> str:
    """A hash of all that decides the sweep's figures. Making it also embeds any prompts, so that errors come early."""
    arrays = [
        sweep.queries,
        *(mask for mask in sweep.relevant),
        *(np.asarray(s) for d in resampling.given or () for s in d),
    ]
    if any(map(reads_prompts, sweep.methods.values())):
        arrays += [sweep.brief.prompts, sweep.brief.text_directions]
    if any(map(reads_rewrites, sweep.methods.values())):
        arrays.append(sweep.rewrites)
    hashes = [record and record["sha256"] for record in run["inputs"].values()]
    settings = run["settings"] | {"memory": None}
    return digest(
        __version__, sweep.brief.name, sweep.variants, settings, hashes, list(run["concepts"].items()), *arrays
    )


def _notes(sweeps: list[Sweep], figures: list[Arrays], strength: float) -> list[str]:
    """Say what was left out of the averages, and refuse an audit in which no edit was defined at all."""
    notes, defined = [], False
    for sweep, arrays in zip(sweeps, figures, strict=True):
        for (method, level), flags in zip(sweep.variants, arrays["flags"], strict=True):
            if method not in sweep.methods or level != strength:
                continue
            defined |= bool(np.any(flags & FATAL == 0))
            for flag in Flag(int(np.bitwise_or.reduce(flags, axis=None))):
                hit = flags & int(flag) > 0
                where = f"{hit.any(axis=1).sum():,} of {len(hit):,} replicates"
                if not hit.all(axis=1)[hit.any(axis=1)].all():
                    queries = f"{hit.any(axis=0).sum():,} of {hit.shape[1]:,} queries at least once"
                    where = f"{hit.mean():.1%} of cases ({queries})"
                fate = "; those are left out" if flag & FATAL else ""
                remedy = " Pool rare groups with --min-group, or raise --reference." * (flag == Flag.MISSING_GROUP)
                notes.append(f"Debiasing {sweep.brief.name} with {method}: in {where}, {explain(flag)}{fate}.{remedy}")
    if notes and not defined:
        raise InputError(notes[0])
    for note in notes:
        warn(note)
    return notes
