"""`classify`: zero-shot accuracy by group, before and after debiasing."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from jaxtyping import Int

from wring_jax.audit.api import auditing
from wring_jax.audit.block import Block
from wring_jax.audit.draw import draw, draw_halves
from wring_jax.audit.inputs.hashes import concept_record
from wring_jax.audit.inputs.settings import Methods, Names, Settings
from wring_jax.audit.load import Data
from wring_jax.audit.loop import Arrays, in_blocks
from wring_jax.audit.plan import cut_for, steps
from wring_jax.audit.record import checkpoint_for, run_record
from wring_jax.audit.splits import Split, SplitName, Splits
from wring_jax.audit.summary import report_fallbacks, stored_numbers
from wring_jax.classification.evaluation import nearest_classes
from wring_jax.classification.results import FORMAT_VERSION, Classification
from wring_jax.classification.task import load_task
from wring_jax.data.concepts import Concept
from wring_jax.encoders import Model
from wring_jax.errors import InputError, warn
from wring_jax.kernels.flags import FATAL, explain
from wring_jax.methods.base import Directions
from wring_jax.metrics.classification import group_accuracy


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
    settings = Settings.of(locals())
    with auditing() as notes:
        data = load_task(gallery, task, classes, settings)
        splits, truth = draw(data), cast(Concept, data.task)
        halves = draw_halves(data, splits)
        counts = _count(data, splits)
        _report_undefined(counts)
        numbers, of_halves = stored_numbers(splits, halves), None
        if halves is not None:
            of_halves = _results(_count(data, halves), numbers[len(splits) :], data.measured)
        run = {"format_version": FORMAT_VERSION, **run_record(data, splits, halves), "notes": notes}
        run["task"] = {"name": truth.name, **concept_record(truth), "prompts": data.sentences}
        tables = _results(counts, splits.numbers, data.measured), _groups(counts, truth, data.measured)
        result = Classification(*tables, run, of_halves)
        run["without_halves"] = [] if halves is None else report_fallbacks(result._metrics, "worst_group")
    return result


# For each debiasing and method: every replicate's flags, and for each concept the correct and total rows of each cell.
Counts = Mapping[tuple[str, str], Mapping[str, np.ndarray]]


def _count(data: Data, splits: Splits) -> Counts:
    """The audit's loop, with another measure."""
    plans, unedited = (
        [steps(data, spec, splits) for spec in data.specs],
        np.argmax(np.asarray(data.scores(data.vectors)), 1),
    )

    def work(places: range, split: Split) -> Arrays:
        weights, pieces = np.asarray(split.target.counts)[: len(places)], []
        for spec, plan in zip(data.specs, plans, strict=True):
            block = Block(data, spec, splits, split, len(places))
            pieces.append(_correct(data, weights, unedited[None], np.zeros((len(places), 1), np.int32)))
            for step in plan:
                predicted, flags = block.each(nearest_classes, block.task(step.surveyed, [1], step.depths[-1]))
                pieces.append(_correct(data, weights, predicted[: len(places)], flags[: len(places)]))
        return {name: np.stack([piece[name] for piece in pieces], axis=1) for name in pieces[0]}

    title = "Classifying" if data.settings.progress else None
    counts = in_blocks(work, splits, cut_for(data, splits, plans), checkpoint_for(data, splits, plans), title)
    keys = product((spec.name for spec in data.specs), ["baseline", *data.methods])
    return {key: {name: each[:, place] for name, each in counts.items()} for place, key in enumerate(keys)}


def _correct(
    data: Data,
    weights: Int[np.ndarray, "replicates rows"],
    predicted: Int[np.ndarray, "#replicates rows"],
    flags: Int[np.ndarray, "replicates classes"],
) -> Arrays:
    truth, rows = cast(Concept, data.task), len(data.store)
    weights = weights[:, :rows]
    correct = weights * (predicted[:, :rows] == truth.codes)
    piece = {"flags": np.bitwise_or.reduce(flags, axis=1)}
    for index, concept in enumerate(data.measured):
        is_labelled, size = (concept.codes >= 0) & (truth.codes >= 0), len(truth.groups) * len(concept.groups)
        cells = np.where(is_labelled, truth.codes * len(concept.groups) + concept.codes, size)
        sums = [
            [np.bincount(cells, each, size + 1)[:size] for each in pair] for pair in zip(correct, weights, strict=True)
        ]
        piece[str(index)] = np.array(sums)
    return piece


def _results(counts: Counts, numbers: np.ndarray, measured: Sequence[Concept]) -> pd.DataFrame:
    tables = []
    for ((debiased, method), piece), (index, concept) in product(counts.items(), enumerate(measured)):
        keys = {"debiased": debiased, "method": method, "concept": concept.name, "replicate": numbers}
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
