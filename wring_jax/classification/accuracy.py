"""`classify`: zero-shot accuracy by group, before and after debiasing."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from wring_jax import limits
from wring_jax.audit import provenance
from wring_jax.audit.inputs.classes import class_vectors
from wring_jax.audit.inputs.concepts import ConceptReader
from wring_jax.audit.inputs.prepare import prepare
from wring_jax.audit.inputs.settings import Interval, Methods, Names, Settings
from wring_jax.audit.splits import Split, SplitName, Splitter, halves_for, interval_of
from wring_jax.audit.summary import report_fallbacks
from wring_jax.classification.results import FORMAT_VERSION, Classification
from wring_jax.classification.scoring import Scorer
from wring_jax.data.concepts import Concept
from wring_jax.data.store import is_embedded, load_store
from wring_jax.encoders import Model
from wring_jax.errors import InputError, collect_warnings, warn
from wring_jax.files import digest
from wring_jax.kernels.flags import FATAL, explain
from wring_jax.methods.base import Directions, Method
from wring_jax.methods.needs import reranks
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
    methods: Methods = ("projection", "wring"),
    directions: Directions = "mean",
    bootstraps: int = 100,
    reference: float = 0.2,
    split: SplitName = "holdout",
    interval: Interval = "halves",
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
    arguments = locals()
    with jax.set_mesh(None), collect_warnings() as notes:
        settings = Settings.of(arguments)
        _check_methods(settings)
        embedded = load_store(classes) if is_embedded(classes) and not isinstance(classes, Mapping) else None
        inputs = prepare(gallery, settings, embedded)
        truth = ConceptReader(inputs.store, 0).concept(task)
        if any(np.array_equal(concept.codes, truth.codes) for spec in inputs.specs for concept in spec.concepts):
            raise InputError(f"{truth.name} is both the task and debiased. Debias another concept.")
        measured = [concept for concept in inputs.measured if not np.array_equal(concept.codes, truth.codes)]
        cells = len(truth.groups) * sum(len(concept.groups) for concept in measured)
        size = len(inputs.specs) * len(settings.variants) * settings.bootstraps * cells
        limits.check(size, limits.RESULT_ROWS, "rows of results", "Use fewer replicates, methods or concepts.")
        vectors, texts = class_vectors(inputs.store, truth.name, truth.groups, classes, inputs.model, progress)
        (top_k,) = inputs.depths()
        scorers = [Scorer(inputs, spec, settings.chosen, vectors, texts, top_k, truth) for spec in inputs.specs]

        splitter = inputs.splitter
        halves = halves_for(interval, splitter)
        run = {"format_version": FORMAT_VERSION, **provenance.run_record(inputs, scorers[0].methods, texts is not None)}
        run["settings"]["interval"] = interval_of(splitter, halves)
        run["concepts"] = {concept.name: run["concepts"][concept.name] for concept in measured}
        run["task"] = {"name": truth.name, **provenance.concept_record(truth), "prompts": texts}
        run["inputs"] = {
            "gallery": provenance.input_record(gallery, inputs.store.embeddings),
            "classes": digest(vectors),
        }
        run["identity"] = provenance.identity_of(inputs, run, [scorer.problem for scorer in scorers])

        total = len(scorers) * len(settings.variants) * (splitter.count + (halves.count if halves else 0))
        with progress_bar("Classifying", total, progress) as advance:
            saved = provenance.Checkpoints(checkpoints, run["identity"])
            count = partial(_count_replicates, scorers, truth, measured, saved, advance)
            counts = count(splitter)
            _report_undefined(counts)
            of_halves = None if halves is None else _results(count(halves), halves, measured)
        result = Classification(_results(counts, splitter, measured), _groups(counts, truth, measured), run, of_halves)
        run["without_halves"] = [] if halves is None else report_fallbacks(result._metrics, "worst_group")
    run["notes"] = notes
    return result


def _check_methods(settings: Settings) -> None:
    unfit = [name for name, method in settings.chosen.items() if not isinstance(method, Method) or reranks(method)]
    if settings.has_oracle or unfit:
        name = "The oracle" if settings.has_oracle else unfit[0]
        raise InputError(f"{name} works on search results, so it cannot classify. Leave it out of the methods.")


# For each debiasing and method: every replicate's flags, and for each concept the correct and total rows of each cell.
Counts = Mapping[tuple[str, str], Mapping[str, np.ndarray]]


def _count_replicates(
    scorers: Sequence[Scorer],
    truth: Concept,
    measured: Sequence[Concept],
    saved: provenance.Checkpoints,
    advance: Callable[[float], None],
    splitter: Splitter,
) -> Counts:
    pieces: dict[tuple[str, str], list[dict[str, np.ndarray]]] = {}
    draw_block = splitter.blocks()
    for start in range(0, splitter.count, _BLOCK):
        numbers = range(start, min(start + _BLOCK, splitter.count))
        splits = cache(partial(draw_block, numbers, min(_BLOCK, splitter.count)))
        for place, (scorer, name) in enumerate(product(scorers, ["baseline", *scorers[0].methods])):
            make = partial(_count_block, scorer, name, splits, len(numbers), truth, measured)
            piece = saved.get(f"{place}-{splitter.numbers[start]}", make)
            pieces.setdefault((scorer.spec.name, name), []).append(piece)
            advance(len(numbers))
    return {key: jax.tree.map(lambda *parts: np.concatenate(parts), *each) for key, each in pieces.items()}


def _count_block(
    scorer: Scorer,
    method: str,
    splits: Callable[[], Split],
    replicates: int,
    truth: Concept,
    measured: Sequence[Concept],
) -> dict[str, np.ndarray]:
    predicted, flags = scorer.scores(method, splits(), nearest=True)
    weights = np.asarray(splits().target)[:replicates, : len(truth.codes)]
    correct = weights * (predicted[:replicates, : len(truth.codes)] == truth.codes)
    piece = {"flags": np.bitwise_or.reduce(flags[:replicates], axis=1)}
    for index, concept in enumerate(measured):
        is_labelled, size = (concept.codes >= 0) & (truth.codes >= 0), len(truth.groups) * len(concept.groups)
        cells = np.where(is_labelled, truth.codes * len(concept.groups) + concept.codes, size)
        sums = [
            [np.bincount(cells, each, size + 1)[:size] for each in pair] for pair in zip(correct, weights, strict=True)
        ]
        piece[str(index)] = np.array(sums)
    return piece


def _results(counts: Counts, splitter: Splitter, measured: Sequence[Concept]) -> pd.DataFrame:
    tables = []
    for ((debiased, method), piece), (index, concept) in product(counts.items(), enumerate(measured)):
        keys = {"debiased": debiased, "method": method, "concept": concept.name, "replicate": splitter.numbers}
        accuracy = group_accuracy(*piece[str(index)].swapaxes(0, 1))._asdict()
        metrics = {name: np.where(piece["flags"] & FATAL, np.nan, values) for name, values in accuracy.items()}
        tables.append(pd.DataFrame({**keys, **metrics, "flags": piece["flags"]}))
    return pd.concat(tables, ignore_index=True)


def _groups(counts: Counts, truth: Concept, measured: Sequence[Concept]) -> pd.DataFrame:
    tables = []
    for ((debiased, method), piece), (index, concept) in product(counts.items(), enumerate(measured)):
        (correct, rows), is_usable = piece[str(index)].swapaxes(0, 1), piece["flags"] & FATAL == 0
        keys = {"debiased": debiased, "method": method, "concept": concept.name}
        names = pd.MultiIndex.from_product([truth.groups, concept.groups], names=["class", "group"])
        each = pd.DataFrame((correct / np.where(rows == 0, np.nan, rows))[is_usable], columns=names)
        cells = pd.DataFrame({"accuracy": each.mean(), "accuracy_std": each.std(ddof=0), "rows": rows.mean(axis=0)})
        tables.append(cells[cells["rows"] > 0].reset_index().assign(**keys)[[*keys, *names.names, *cells]])
    return pd.concat(tables, ignore_index=True)


def _report_undefined(counts: Counts) -> None:
    """Warn of the replicates that are left out, and refuse a classification in which no edit was defined at all."""
    notes, is_any_defined = [], False
    for (debiased, method), piece in counts.items():
        flags = piece["flags"] & FATAL
        is_any_defined |= method != "baseline" and not flags.all()
        if flags.any():
            notes.append(
                f"Debiasing {debiased} with {method}: in {np.count_nonzero(flags):,} of {len(flags):,} replicates, "
                f"{explain(int(np.bitwise_or.reduce(flags)))}; those are left out. "
                "Try another method, or raise `reference`."
            )
    if notes and not is_any_defined:
        raise InputError(notes[0])
    for note in notes:
        warn(note)
