"""`classify`: zero-shot accuracy by group, before and after debiasing."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from wring_jax import __version__, devices, limits
from wring_jax.audit import inputs
from wring_jax.audit.brief import Labels, listed
from wring_jax.audit.checkpoints import Checkpoints, digest
from wring_jax.audit.classification import FORMAT_VERSION, Classification
from wring_jax.audit.inputs import Names, concept_record, measured_concepts
from wring_jax.audit.plan import share_memory
from wring_jax.audit.protocol import Resampling, settle_top_k
from wring_jax.audit.replicates import Block, Split, next_block
from wring_jax.audit.scoring import Scorer
from wring_jax.audit.zero_shot import class_vectors
from wring_jax.data.concepts import Concept
from wring_jax.embedding.inputs import as_gallery
from wring_jax.errors import InputError, warn
from wring_jax.kernels.flags import FATAL, explain
from wring_jax.methods.base import Directions, Method
from wring_jax.methods.registry import describe
from wring_jax.metrics.classification import group_accuracy
from wring_jax.progress import progress_bar

_BLOCK = 10


def classify(
    gallery: Any,
    *,
    task: str,
    debias: Names,
    labels: Any = None,
    classes: Any = None,
    watch: Names | None = None,
    methods: inputs.Methods = ("projection", "wring"),
    directions: Directions = "mean",
    bootstraps: int = 100,
    reference: float = 0.2,
    split: Split = "disjoint",
    seed: int = 0,
    min_group: int | None = None,
    prompts: Any = None,
    model: str | Path | None = None,
    skip_corrupt: bool = False,
    checkpoints: str | Path | None = None,
    progress: bool = False,
) -> Classification:
    """Measure zero-shot accuracy, worst-group accuracy and their gap, as in Table 2 of Gerych et al.

    Each image takes the class whose prompts are nearest by cosine. In each replicate, methods learn from the reference
    side and edit the classes' prompts or the images, and accuracy is measured on the target side.

    Args:
        task: The column that holds each row's true class.
        classes: Prompts for the classes, as a dict or a table with the columns `group` and `prompt`; or their
            embeddings, as a dict, a store or an array. By default, prompts are made from the classes' names.

    The other arguments are those of `run_audit`.

    >>> from wring_jax import load_demo
    >>> gallery, _ = load_demo()
    >>> means = pd.DataFrame(gallery.embeddings).groupby(gallery.labels["shape"]).mean()
    >>> classes = dict(zip(means.index, means.to_numpy()))
    >>> result = classify(gallery, task="shape", classes=classes, debias="colour", watch=[], bootstraps=2)
    >>> result.summary["method"].tolist()
    ['baseline', 'projection', 'wring']
    """
    resampling = Resampling(bootstraps, reference, split, seed, None)
    chosen = inputs.named_methods(methods, directions)
    if inputs.names_oracle(methods):
        raise InputError("The oracle re-ranks search results, so it cannot classify. Leave it out of the methods.")
    if not listed(debias):
        raise InputError("No concept is named. Give debias a column of the labels.")

    store = as_gallery(gallery, labels, model=model, skip_corrupt=skip_corrupt, progress=progress)
    top_k = settle_top_k(None, resampling.searched(store), store.name)
    concepts, embed = Labels(store, min_group, reference=reference), inputs.text_embedder(store, model, progress)
    truth = Labels(store, 0).concept(task)
    briefs = list({(brief := concepts.brief(name, (), embed, prompts)).name: brief for name in listed(debias)}.values())
    if any(np.array_equal(concept.codes, truth.codes) for brief in briefs for concept in brief.concepts):
        raise InputError(f"{truth.name} is both the task and debiased. Debias another concept.")
    measured = [c for c in measured_concepts(concepts, briefs, watch) if not np.array_equal(c.codes, truth.codes)]
    cells = len(truth.groups) * sum(len(concept.groups) for concept in measured)
    size = len(briefs) * (1 + len(chosen)) * bootstraps * cells
    limits.check(size, limits.RESULT_ROWS, "rows of results", "Use fewer replicates, methods or concepts.")
    found = class_vectors(store, truth.name, truth.groups, classes, model, progress)
    budget = share_memory(store.embeddings, None)
    inputs.check_fits(chosen, budget)
    rows = inputs.open_gallery(store, budget)

    run: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "task": {"name": truth.name, **concept_record(truth), "prompts": found.texts},
        "settings": {
            "debias": [brief.name for brief in briefs],
            "methods": {name: describe(method, complete=True) for name, method in chosen.items()},
            "bootstraps": int(bootstraps),
            "reference": float(reference),
            "split": split,
            "seed": int(seed),
            "min_group": min_group,
        },
        "model": {"name": store.model or (model and str(model)), "revision": store.revision},
        "inputs": {"gallery": inputs.input_record(gallery, store.embeddings), "classes": digest(found.vectors)},
        "debiased": {brief.name: [concept.name for concept in brief.concepts] for brief in briefs},
        "concepts": {concept.name: concept_record(concept) for concept in measured},
    }
    scorers = [Scorer(rows, brief, found.vectors, found.texts, top_k, seed, truth) for brief in briefs]
    texts = [array for scorer in scorers for method in chosen.values() for array in scorer.text_evidence(method)]
    saved = Checkpoints(
        Path(checkpoints) if checkpoints else None, digest(__version__, run, list(run["concepts"]), *texts)
    )

    variants: dict[str, Method | None] = {"baseline": None, **chosen}
    pieces: dict[tuple[str, str], list[dict[str, np.ndarray]]] = {}
    draws, width = resampling.draws(len(store)), devices.padded(min(_BLOCK, bootstraps))
    with progress_bar("Classifying", len(scorers) * len(variants) * bootstraps, progress) as advance:
        for start in range(0, bootstraps, width):
            block = next_block(draws, range(start, min(start + width, bootstraps)), len(store), width)
            for scorer in scorers:
                for name, method in variants.items():
                    key = f"{digest(scorer.brief.name, name)[:16]}-{start}-{width}"
                    if (piece := saved.load(key)) is None:
                        saved.save(key, piece := _count(scorer, method, block, truth, measured))
                    pieces.setdefault((scorer.brief.name, name), []).append(piece)
                    advance(len(block.numbers))
    counts = {key: jax.tree.map(lambda *parts: np.concatenate(parts), *each) for key, each in pieces.items()}
    run |= {"notes": _notes(counts), **inputs.environment()}
    return Classification(*_tables(counts, truth, measured), run)


def _count(
    scorer: Scorer, method: Method | None, block: Block, truth: Concept, measured: Sequence[Concept]
) -> dict[str, np.ndarray]:
    """For each replicate, its flags, and for each concept the correct and total target rows of every cell."""
    unedited = [(scorer.baseline, np.zeros(1, np.int32))] * len(block.numbers)
    cells = [
        np.where((c.codes < 0) | (truth.codes < 0), 0, truth.codes * len(c.groups) + c.codes + 1) for c in measured
    ]
    piece: dict[str, list[Any]] = {"flags": [], **{str(index): [] for index in range(len(measured))}}
    for column, (scores, flags) in enumerate(unedited if method is None else scorer.edited(method, block)):
        weights, right = block.target[:, column], scores.argmax(axis=0) == truth.codes
        piece["flags"].append(np.bitwise_or.reduce(flags))
        for index, (concept, cell) in enumerate(zip(measured, cells, strict=True)):
            size = len(truth.groups) * len(concept.groups) + 1
            piece[str(index)].append([np.bincount(cell, counted, size)[1:] for counted in (weights * right, weights)])
    return {name: np.array(values) for name, values in piece.items()}


Counts = Mapping[tuple[str, str], Mapping[str, np.ndarray]]


def _tables(counts: Counts, truth: Concept, measured: Sequence[Concept]) -> tuple[pd.DataFrame, pd.DataFrame]:
    results, groups = [], []
    for (debiased, method), piece in counts.items():
        usable = piece["flags"] & FATAL == 0
        for index, concept in enumerate(measured):
            correct, rows = piece[str(index)].swapaxes(0, 1)
            keys = {"debiased": debiased, "method": method, "concept": concept.name}
            figures = {k: np.where(usable, v, np.nan) for k, v in group_accuracy(correct, rows)._asdict().items()}
            results.append(pd.DataFrame({**keys, "replicate": range(len(usable)), **figures, "flags": piece["flags"]}))
            names = pd.MultiIndex.from_product([truth.groups, concept.groups], names=["class", "group"])
            each = pd.DataFrame(correct[usable] / np.where(rows == 0, np.nan, rows)[usable], columns=names)
            cells = pd.DataFrame({"accuracy": each.mean(), "accuracy_std": each.std(ddof=0), "rows": rows.mean(axis=0)})
            groups.append(cells[cells["rows"] > 0].reset_index().assign(**keys)[[*keys, *names.names, *cells]])
    return pd.concat(results, ignore_index=True), pd.concat(groups, ignore_index=True)


def _notes(counts: Counts) -> list[str]:
    notes, defined = [], False
    for (debiased, method), piece in counts.items():
        flags = piece["flags"] & FATAL
        defined |= method != "baseline" and not flags.all()
        if flags.any():
            notes.append(
                f"Debiasing {debiased} with {method}: in {np.count_nonzero(flags):,} of {len(flags):,} replicates, "
                f"{explain(int(np.bitwise_or.reduce(flags)))}; those are left out."
            )
    if notes and not defined:
        raise InputError(f"{notes[0]} Try another method, or raise --reference.")
    for note in notes:
        warn(note)
    return notes
