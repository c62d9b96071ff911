"""What went into a result: its settings, its inputs' hashes, and the versions that ran. Checkpoints rest on it."""

import platform
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import pandas as pd

from wring_jax import __version__, devices
from wring_jax.audit.inputs.hashes import concept_record, input_record
from wring_jax.audit.load import Data
from wring_jax.audit.plan import Step
from wring_jax.audit.splits import Splits
from wring_jax.embedding.inputs import model_record, text_model_record
from wring_jax.errors import InputError
from wring_jax.files import digest, file_digest
from wring_jax.methods import custom, pytree, registry
from wring_jax.methods.survey import TEXT, Surveyed


@cache
def code_digest() -> str:
    """A hash of the library's source, but for the parts that only show results."""
    root = Path(__file__).parents[1]
    files = [
        path for path in root.rglob("*.py") if path.relative_to(root).parts[0] not in ("report", "explorer", "cli")
    ]
    return digest(*map(file_digest, sorted(files)))


def environment() -> dict[str, Any]:
    packages = {package.__name__: package.__version__ for package in (jax, jaxlib, np, pd)}
    return {
        "versions": {"wring_jax": __version__, "python": platform.python_version(), **packages},
        "devices": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
    }


def _interval(splits: Splits, halves: Splits | None) -> str:
    if len(splits) < 2:
        return "none"
    if halves is not None:
        return "halves"
    return "bootstrap" if splits.holdout_share is None else "conservative"


def _replicates_digest(data: Data) -> str:
    """Results with the same hash, split, share and seed have the same replicates, and so can be compared in pairs."""
    settings = data.settings
    drawn = [np.asarray(side) for draw in settings.replicates or () for side in draw]
    is_clustered = settings.split_name == "holdout" or settings.cluster is not None
    drawn += [] if data.is_query is None else [data.is_query]
    return digest(len(data.store), data.clusters if is_clustered else None, *drawn)


def _settings(data: Data) -> dict[str, Any]:
    settings = data.settings
    return {
        "debias": [spec.name for spec in data.specs],
        "methods": {name: registry.describe(method, complete=True) for name, method in data.methods.items()},
        "bootstraps": int(settings.bootstraps),
        "reference": float(data.reference),
        "split": settings.split_name,
        "seed": settings.seed,
        "cluster": settings.cluster,
        "min_group": settings.min_group if settings.min_group is None else int(settings.min_group),
    }


def _search_settings(data: Data) -> dict[str, Any]:
    settings = data.settings
    strength = 1.0 if settings.strength is None else float(settings.strength)
    return {
        "directions": settings.directions,
        "strength": strength,
        "frontier": None if settings.frontier is False else sorted({strength, *settings.swept_strengths}),
        "keep": [concept.name for concept in data.specs[0].kept],
        "target": {name: shares.tolist() for name, shares in data.concepts.goals.items()},
        "metrics": list(settings.metrics or ()),
        "train_queries": settings.train_queries and float(settings.train_queries),
    }


def run_record(data: Data, splits: Splits, halves: Splits | None) -> dict[str, Any]:
    """What audits and classifications both record, once they have run."""
    store, others = data.store, data.reference_set
    prompts = {name: texts for spec in data.specs for name, texts in spec.embedded_prompts.items()}
    embedded_text = data.embedded_text or data.has_rewrites or prompts or any(g.prompts for g in data.guesses.each)
    drawn = {"reference": float(splits.holdout_share or data.reference), "interval": _interval(splits, halves)}
    return {
        "settings": _settings(data) | drawn | {"reference_set": None if others is None else others.name},
        "matched": store.matched,
        "model": model_record(store, data.model),
        "text_model": text_model_record(store, data.model) if embedded_text else None,
        "prompts": prompts,
        "rewrites": {spec.name: spec.phrases for spec in data.specs} if data.has_rewrites else {},
        "pseudo_labels": data.guesses.record(store),
        "debiased": {spec.name: [concept.name for concept in spec.concepts] for spec in data.specs},
        "concepts": {concept.name: concept_record(concept) for concept in data.measured},
        "clusters": None if data.clusters is None else len(np.unique(data.clusters[: len(store)])),
        "replicates_sha256": _replicates_digest(data),
        **environment(),
        "inputs": dict(data.records.result()),
        "identity": data.content and _identity(data),
    }


def audit_record(data: Data, splits: Splits, halves: Splits | None) -> dict[str, Any]:
    """What becomes an audit's run.json."""
    run, settings, store, others = run_record(data, splits, halves), data.settings, data.store, data.reference_set
    run["settings"] |= {"top_k": splits.depths[-1], "depths": list(splits.depths)} | _search_settings(data)
    if data.queries.model and not store.model:
        run["model"] = {"name": data.queries.model, "revision": data.queries.revision}
    asking = () if data.asks_for_group is None else zip(data.measured, data.asks_for_group, strict=True)
    run["queries_left_out"] = {concept.name: int(asks.sum()) for concept, asks in asking if asks.any()}
    about, words = {"rows": len(store), "dimensions": data.vectors.shape[1], "images": store.source}, data.vocabulary
    run["inputs"] |= {
        "gallery": run["inputs"]["gallery"] | about,
        "labels": input_record(settings.labels),
        "reference_set": others and input_record(settings.reference_set, others.embeddings),
        "prompts": input_record(settings.prompts),
        "vocabulary": None if words is None else {"concepts": len(words), "sha256": digest(words)},
    }
    return run


def _identity(data: Data) -> str:
    """A hash of all that hosts must agree on. What they derive, such as embedded text, may round differently."""
    concepts = [[each.name, concept_record(each)] for each in (*data.measured, *filter(None, [data.task]))]
    names = None if data.queries is None else data.queries.ids.tolist()
    asked = _settings(data), _search_settings(data), data.settings.variants, data.settings.top_k, concepts, names
    return digest(code_digest(), data.content.result(), data.clusters, _replicates_digest(data), *asked)[:32]  # type: ignore[union-attr]


def _method_digest(surveyed: Surveyed) -> str | None:
    """A hash of all that a method computes, or None if that cannot be known."""
    method = surveyed.method
    parts = [method, *(fitted.method for fitted in getattr(method, "rerankers", ()))]
    programs = [custom.identity_of(part) for part in parts if custom.is_custom(part)]
    if None in programs or (programs and surveyed.on_host):
        return None
    traits = method.edits_images, method.keeps_concepts, sorted(surveyed.reads)
    descriptions = [registry.describe(part, complete=True) for part in parts]
    return digest(descriptions, programs, traits, *map(pytree.on_host, jax.tree.leaves(method)))


def checkpoint_for(data: Data, splits: Splits, plans: Sequence[Sequence[Step]]) -> Path | None:
    """How the files of these replicates begin: with a hash of all that decides them. Hosts must agree on most of it.

    There are none without a folder, or if some of the user's code has no hash.
    """
    if data.content is None:
        return None
    identity = _identity(data)
    if len(set(devices.exchange(identity.encode()))) > 1:
        raise InputError("The hosts have different inputs, settings or versions. Give each the same files and flags.")
    methods = [_method_digest(step.surveyed) for plan in plans for step in plan]
    if data.settings.checkpoints is None or None in methods or data.settings.metrics:
        return None
    arrays: list[Any] = [splits.numbers, data.vectors, data.relevant, data.vocabulary]
    for spec, plan in zip(data.specs, plans, strict=True):
        sources, read = data.sources(spec), set().union(*(step.surveyed.reads for step in plan))
        arrays += [sources.debiased, sources.kept, sources.task, sources.guess, sources.truth]
        arrays += [data.supply(spec, slice(None), name) for name in sorted(read & (TEXT | {"class_prompts"}))]
    return Path(data.settings.checkpoints) / identity / digest(splits.depths, methods, *jax.tree.leaves(arrays))[:32]
