"""`classify`: zero-shot accuracy by group, before and after debiasing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from wring_jax import limits
from wring_jax.audit import choosing, provenance
from wring_jax.audit.checkpoints import Checkpoints
from wring_jax.audit.classes import class_vectors
from wring_jax.audit.evidence import Block
from wring_jax.audit.replicates import Resampling, Split
from wring_jax.audit.request import Names, identity_of, read_request, report_undefined
from wring_jax.audit.spec import Labels
from wring_jax.classification.results import FORMAT_VERSION, Classification
from wring_jax.classification.scoring import Scorer
from wring_jax.data.concepts import Concept
from wring_jax.encoders import Model
from wring_jax.errors import InputError, collect_warnings
from wring_jax.kernels.flags import FATAL, explain
from wring_jax.methods.base import Directions, Method
from wring_jax.metrics.classification import group_accuracy
from wring_jax.progress import progress_bar

_BLOCK = 10


def classify(
    gallery: Any,
    *,
    task: str,
    debias: Names,
    labels: Any = None,
    id_column: str | None = None,
    embedding_column: str | None = None,
    text_column: str | None = None,
    classes: Any = None,
    watch: Names | None = None,
    methods: choosing.Methods = ("projection", "wring"),
    directions: Directions = "mean",
    bootstraps: int = 100,
    reference: float = 0.2,
    split: Split = "holdout",
    cluster: str | None = None,
    reference_set: Any = None,
    seed: int = 0,
    min_group: int | None = None,
    prompts: Any = None,
    model: Model | None = None,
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
    with collect_warnings() as notes:
        resampling = Resampling(bootstraps, reference, split, seed)
        chosen = choosing.named_methods(methods, directions)
        rerankers = [name for name, each in chosen.items() if not isinstance(each, Method) or each.candidates(1)]
        if unfit := [*["The oracle"] * choosing.names_oracle(methods), *rerankers]:
            raise InputError(f"{unfit[0]} works on search results, so it cannot classify. Leave it out of the methods.")
        request = read_request(
            gallery,
            labels,
            resampling,
            debias=debias,
            watch=watch,
            cluster=cluster,
            reference_set=reference_set,
            min_group=min_group,
            prompts=prompts,
            model=model,
            queries=classes,
            skip_corrupt=skip_corrupt,
            id_column=id_column,
            embedding_column=embedding_column,
            text_column=text_column,
            progress=progress,
        )
        store, specs, count = request.store, request.specs, resampling.count
        (top_k,) = choosing.settle_depths(None, request.resampling.searched(store.name), store.name)
        truth = Labels(store, 0).concept(task)
        if any(np.array_equal(concept.codes, truth.codes) for spec in specs for concept in spec.concepts):
            raise InputError(f"{truth.name} is both the task and debiased. Debias another concept.")
        measured = [concept for concept in request.measured if not np.array_equal(concept.codes, truth.codes)]
        request = replace(request, measured=measured)
        size = len(specs) * (1 + len(chosen)) * count * len(truth.groups) * sum(len(c.groups) for c in measured)
        limits.check(size, limits.RESULT_ROWS, "rows of results", "Use fewer replicates, methods or concepts.")
        found = class_vectors(store, truth.name, truth.groups, classes, request.model, progress)
        opened = request.open(None, None)
        scorers = [Scorer(request, opened.engine, spec, chosen, *found, top_k, truth) for spec in specs]

        run = {"format_version": FORMAT_VERSION, **request.record(chosen, opened, found.texts is not None)}
        run["task"] = {"name": truth.name, **provenance.concept_record(truth), "prompts": found.texts}
        run["settings"]["min_group"] = min_group
        run["inputs"] = {
            "gallery": provenance.input_record(gallery, store.embeddings),
            "classes": provenance.digest(found.vectors),
        }
        hashes = [
            provenance.method_digest(method, scorer.sources, len(truth.groups), request.shape) if checkpoints else None
            for scorer in scorers
            for method in scorer.methods.values()
        ]
        derived = [run, list(run["concepts"]), list(chosen), *jax.tree.leaves([scorer.sources for scorer in scorers])]
        run["identity"] = identity_of(opened, [], derived, hashes)

        saved, next_block = Checkpoints(checkpoints, run["identity"]), opened.resampling.blocks()
        pieces: dict[tuple[str, str], list[dict[str, np.ndarray]]] = {}
        with progress_bar("Classifying", len(scorers) * (1 + len(chosen)) * count, progress) as advance:
            for start in range(0, count, _BLOCK):
                numbers = range(start, min(start + _BLOCK, count))
                block = cache(partial(next_block, numbers, min(_BLOCK, count)))
                for number, (scorer, name) in enumerate(product(scorers, ["baseline", *chosen])):
                    make = partial(_count, scorer, name, block, len(numbers), truth, measured)
                    pieces.setdefault((scorer.spec.name, name), []).append(saved.get(f"{number}-{start}", make))
                    advance(len(numbers))
        counts = {key: jax.tree.map(lambda *parts: np.concatenate(parts), *each) for key, each in pieces.items()}
        report_undefined(*_undefined(counts))
    return Classification(*_tables(counts, truth, measured), run | {"notes": notes})


def _count(
    scorer: Scorer,
    method: str,
    block: Callable[[], Block],
    replicates: int,
    truth: Concept,
    measured: Sequence[Concept],
) -> dict[str, np.ndarray]:
    """For each replicate, its flags, and for each concept the correct and total target rows of every cell."""
    rows = len(truth.codes)
    cells = [
        np.where((c.codes < 0) | (truth.codes < 0), 0, truth.codes * len(c.groups) + c.codes + 1) for c in measured
    ]
    piece: dict[str, list[Any]] = {"flags": [], **{str(index): [] for index in range(len(measured))}}
    for column, (scores, flags) in enumerate(islice(scorer.scored(method, block()), replicates)):
        weights, right = block().target[:rows, column], scores[:, :rows].argmax(axis=0) == truth.codes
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
            metrics = {k: np.where(usable, v, np.nan) for k, v in group_accuracy(correct, rows)._asdict().items()}
            results.append(pd.DataFrame({**keys, "replicate": range(len(usable)), **metrics, "flags": piece["flags"]}))
            names = pd.MultiIndex.from_product([truth.groups, concept.groups], names=["class", "group"])
            each = pd.DataFrame(correct[usable] / np.where(rows == 0, np.nan, rows)[usable], columns=names)
            cells = pd.DataFrame({"accuracy": each.mean(), "accuracy_std": each.std(ddof=0), "rows": rows.mean(axis=0)})
            groups.append(cells[cells["rows"] > 0].reset_index().assign(**keys)[[*keys, *names.names, *cells]])
    return pd.concat(results, ignore_index=True), pd.concat(groups, ignore_index=True)


def _undefined(counts: Counts) -> tuple[list[str], bool]:
    notes, defined = [], False
    for (debiased, method), piece in counts.items():
        flags = piece["flags"] & FATAL
        defined |= method != "baseline" and not flags.all()
        if flags.any():
            notes.append(
                f"Debiasing {debiased} with {method}: in {np.count_nonzero(flags):,} of {len(flags):,} replicates, "
                f"{explain(int(np.bitwise_or.reduce(flags)))}; those are left out. "
                "Try another method, or raise --reference."
            )
    return notes, defined
