"""What went into a result: hashes of its inputs and of the code, and the versions that ran. Checkpoints rest on it."""

import os
import platform
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from wring_jax import __version__, devices
from wring_jax.audit.core import Problem
from wring_jax.audit.inputs.prepare import Inputs
from wring_jax.data.concepts import Concept
from wring_jax.embedding.inputs import model_record, text_model_record
from wring_jax.errors import InputError
from wring_jax.files import arrays_digest, atomic_write, digest, file_digest
from wring_jax.methods import custom, pytree, registry
from wring_jax.methods.base import Method
from wring_jax.methods.needs import reads_rewrites

Arrays = dict[str, np.ndarray]


@cache
def code_digest() -> str:
    """A hash of the library's source, but for the parts that only show results."""
    root = Path(__file__).parents[1]
    sources = (path for path in root.rglob("*.*") if path.suffix in (".py", ".h", ".cc"))
    files = [path for path in sources if path.relative_to(root).parts[0] not in ("report", "explorer", "cli")]
    return digest(*map(file_digest, sorted(files)))


def method_digest(method: Method) -> str | None:
    """A hash of all that a traced method computes, or None if that cannot be known."""
    parts = [method, *(fitted.method for fitted in getattr(method, "rerankers", ()))]
    programs = [custom.identity_of(part) for part in parts if custom.is_custom(part)]
    if None in programs:
        return None
    traits = [getattr(method, name) for name in ("edits_images", "keeps_concepts", "fit_needs", "edit_needs")]
    descriptions = [registry.describe(part, complete=True) for part in parts]
    return digest(descriptions, programs, traits, *map(pytree.on_host, jax.tree.leaves(method)))


def input_record(source: Any, embeddings: np.ndarray | None = None) -> dict[str, Any]:
    """An input's name and SHA-256: the file's if it is one, or else that of its embeddings."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    if name and os.path.isfile(name):  # noqa: PTH113  pathlib raises on a long query
        return {"name": name, "sha256": file_digest(Path(name))}
    return {"name": name, "sha256": None if embeddings is None else digest(embeddings)}


def concept_record(concept: Concept) -> dict[str, Any]:
    return {
        "groups": dict(zip(concept.groups, concept.sizes.tolist(), strict=True)),
        "unlabelled": int(np.sum(concept.codes < 0)),
        "model_labelled": bool(concept.model_labelled),
        "sha256": digest(concept.codes),
    }


def environment() -> dict[str, Any]:
    packages = {name: version(name) for name in ("jax", "jaxlib", "numpy", "pandas")}
    return {
        "versions": {"wring_jax": __version__, "python": platform.python_version(), **packages},
        "devices": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
    }


def run_record(inputs: Inputs, methods: Mapping[str, Method], embedded_text: bool) -> dict[str, Any]:
    """What audits and classifications both record. `embedded_text` is whether any text besides prompts was embedded."""
    settings, store, splitter = inputs.settings, inputs.store, inputs.splitter
    prompts = {name: texts for spec in inputs.specs for name, texts in spec.embedded_prompts.items()}
    embedded_text = embedded_text or bool(prompts) or any(guess.prompts for guess in inputs.guesses.each)
    embedded_text = embedded_text or any(map(reads_rewrites, methods.values()))
    drawn = [np.asarray(side) for draw in splitter.given or () for side in draw]
    return {
        "settings": {
            "debias": [spec.name for spec in inputs.specs],
            "methods": {name: registry.describe(method, complete=True) for name, method in methods.items()},
            "bootstraps": int(splitter.count),
            "reference": float(splitter.holdout_share or splitter.reference),
            "split": splitter.split,
            "seed": int(splitter.seed),
            "cluster": settings.cluster,
            "reference_set": None if inputs.reference_set is None else inputs.reference_set.name,
            "min_group": settings.min_group if settings.min_group is None else int(settings.min_group),
        },
        "matched": store.matched,
        "model": model_record(store, inputs.model),
        "text_model": text_model_record(store, inputs.model) if embedded_text else None,
        "prompts": prompts,
        "pseudo_labels": inputs.guesses.record(store),
        "debiased": {spec.name: [concept.name for concept in spec.concepts] for spec in inputs.specs},
        "concepts": {concept.name: concept_record(concept) for concept in inputs.measured},
        "clusters": None if inputs.clusters is None else len(np.unique(inputs.clusters[: len(store)])),
        # Results with the same hash have the same replicates, and so can be compared in pairs.
        "replicates_sha256": digest(splitter.rows, splitter.clusters, *drawn),
        **environment(),
    }


def identity_of(inputs: Inputs, run: Mapping[str, Any], problems: Sequence[Problem], *more: Any) -> str | None:
    """A hash of all that decides the result, or None if some of the user's code has none.

    Paths and budgets may differ between hosts and between tries. What hosts derive, such as embedded text, may round
    differently, so they must agree only on the rest.
    """
    settings = {
        key: value for key, value in run["settings"].items() if key not in ("memory", "engine", "reference_set")
    }
    gallery, queries = run["inputs"]["gallery"]["sha256"], run["inputs"].get("queries", {}).get("texts")
    asked = settings, list(settings["methods"]), inputs.settings.variants, run["concepts"], run.get("task"), queries
    agreed = digest(code_digest(), inputs.clusters, run["replicates_sha256"], gallery, list(run["concepts"]), *asked)
    if len(np.unique(devices.from_each_host(np.frombuffer(agreed.encode(), np.uint8)), axis=0)) > 1:
        raise InputError("The hosts have different inputs, settings or versions. Give each the same files and flags.")
    methods = [method_digest(method) for problem in problems for method in problem.methods]
    if None in methods or inputs.settings.metrics:
        return None
    # A file's hash does not say which of its columns was read.
    sample = inputs.host_rows.read(np.linspace(0, inputs.shape[0] - 1, 64, dtype=int))
    reference_set = None if inputs.reference_set is None else inputs.reference_set.embeddings
    arrays = jax.tree.leaves([replace(problem, gallery=None, methods=()) for problem in problems])  # type: ignore[arg-type]
    return digest(agreed, sample, reference_set, *more, *arrays, *methods)


class Checkpoints:
    """Finished pieces of work, kept under the hash of all that decides them so that an interrupted run continues.

    Without a folder or a hash, none is kept.
    """

    def __init__(self, folder: str | Path | None, identity: str | None) -> None:
        self._folder = Path(folder) / identity[:32] if folder and identity else None

    def get(self, name: str, make: Callable[[], Arrays]) -> Arrays:
        """The saved piece. One that is missing or damaged is made again."""
        if self._folder is None:
            return make()
        path = self._folder / f"{name}.npz"
        # Damage can surface as almost any error of the zip reader or of NumPy's header parser.
        with suppress(Exception), np.load(path, allow_pickle=False) as file:
            piece: dict[str, Any] = dict(file)
            if piece.pop("sha256") == arrays_digest(name, piece):
                return piece
        piece = make()
        with atomic_write(path) as scratch:
            np.savez(scratch, allow_pickle=False, sha256=arrays_digest(name, piece), **piece)
        return piece

    def clear(self) -> None:
        """Remove these pieces alone, since another audit may be using the folder."""
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
            with suppress(OSError):
                self._folder.parent.rmdir()
