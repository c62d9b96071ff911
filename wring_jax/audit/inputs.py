"""The steps that every workflow on a gallery begins with: opening it, naming methods, and recording what went in."""

import os
import platform
import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

import jax
import numpy as np
from jaxtyping import Bool

from wring_jax import __version__, limits
from wring_jax.audit.brief import Brief, Labels, TextEmbedder, listed
from wring_jax.audit.checkpoints import digest
from wring_jax.audit.evidence import needs, with_directions
from wring_jax.audit.gallery import Gallery
from wring_jax.audit.plan import Memory
from wring_jax.data.concepts import Concept
from wring_jax.data.images.sources import open_images
from wring_jax.data.names import label_key
from wring_jax.data.store import Store, check_rows, is_embedded, load_store
from wring_jax.data.tabular.tables import find_column
from wring_jax.data.text.queries import is_query_source, read_queries
from wring_jax.embedding.inputs import as_queries
from wring_jax.errors import InputError, WringWarning
from wring_jax.files import file_digest
from wring_jax.methods import registry
from wring_jax.methods.base import Directions, Method

Names = str | Sequence[str]
Methods = str | Sequence[str | Method] | Mapping[str, str | Method]


def check_before_embedding(gallery: Any, labels: Any, concepts: Sequence[str], queries: Any = None) -> None:
    """Embedding images can take hours, so a misspelt concept or a bad query file must be found first."""
    if is_embedded(gallery) or is_query_source(gallery):
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", WringWarning)  # the real reading gives them
        images = open_images(gallery, labels)
        known = Labels(Store(images.ids, np.ones((len(images), 1), np.float32), images.labels, name=images.name), 0)
        for name in concepts:
            known.parts(name)
        if queries is not None:
            (load_store if is_embedded(queries) else read_queries)(queries)


def open_gallery(store: Store, memory: Memory) -> Gallery:
    limits.check(len(store), limits.GALLERY_ROWS, f"rows in {store.name}", "Audit a sample of them.")
    gallery = Gallery(store.embeddings, memory.head, memory.streamed)
    if len(gallery.unusable):
        check_rows(store)
        raise InputError(f"{store.name}: row {gallery.unusable[0]} is too long or short for float32. Rescale the rows.")
    return gallery


def text_embedder(gallery: Store, model: str | Path | None, progress: bool) -> TextEmbedder:
    return lambda texts: np.asarray(as_queries(texts, gallery, model=model, progress=progress).embeddings)


def texts_of(queries: Store) -> list[str] | None:
    """The queries' words, unless they came as bare vectors."""
    texts = [str(text) for text in queries.ids]
    return None if texts == [f"query {row + 1}" for row in range(len(texts))] else texts


def named_methods(methods: Methods, directions: Directions) -> dict[str, Method]:
    """Each method under the name that results give it. The yardsticks are left out."""
    if directions not in get_args(Directions):
        raise InputError(f"directions is {directions!r}. Choose from: {', '.join(get_args(Directions))}.")
    if isinstance(methods, Mapping):
        if taken := {"baseline", "oracle"} & set(methods):
            raise InputError(f"{taken.pop()!r} is a yardstick's name. Give the method another.")
        chosen = {name: registry.get(spec) for name, spec in methods.items()}
    else:
        specs = [spec for spec in _specs(methods) if _plain(spec) not in ("baseline", "oracle")]
        chosen = {registry.describe(method): method for method in map(registry.get, specs)}
    return {name: with_directions(method, directions) for name, method in chosen.items()}


def names_oracle(methods: Methods) -> bool:
    return not isinstance(methods, Mapping) and "oracle" in map(_plain, _specs(methods))


def _specs(methods: str | Method | Sequence[str | Method]) -> Sequence[str | Method]:
    return listed(methods) if isinstance(methods, str) else [methods] if isinstance(methods, Method) else methods


def _plain(spec: str | Method) -> str | None:
    return spec.strip().lower() if isinstance(spec, str) else None


def check_fits(methods: Mapping[str, Method], memory: Memory) -> None:
    for name, method in methods.items():
        if memory.streamed and ("gallery" in needs(method) or method.edits_images):
            raise InputError(f"{name} holds the whole gallery in memory, and the budget is too small. Raise --memory.")


def relevant_rows(gallery: Store, queries: Store) -> list[Bool[np.ndarray, " rows"] | None]:
    """For each query with a rule such as `subCategory=Bags|Wallets`, the rows that truly match it."""
    if "relevant" not in queries.labels:
        return [None] * len(queries)
    masks: dict[str, np.ndarray | None] = {"": None}
    rules = [str(rule).strip() for rule in queries.labels["relevant"].fillna("")]
    for rule in set(rules) - {""}:
        name, equals, values = rule.partition("=")
        if not equals:
            raise InputError(f"{queries.name}: relevant is {rule!r}. Write a column and its values: type=Bags|Wallets.")
        codes, found = gallery.labels[find_column(gallery.labels, name.strip(), gallery.name)].factorize()
        wanted = {label_key(value) for value in values.split("|")}
        masks[rule] = mask = np.array([*(label_key(str(value)) in wanted for value in found), False])[codes]
        if not mask.any():
            raise InputError(f"{queries.name}: no row of {gallery.name} has {rule}. Mend or remove that rule.")
    return [masks[rule] for rule in rules]


def input_record(source: Any, embeddings: np.ndarray | None = None) -> dict[str, Any]:
    """An input's name and SHA-256: the file's if it is one, or else that of its embeddings."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    if name and Path(name).is_file():
        return {"name": name, "sha256": file_digest(Path(name))}
    return {"name": name, "sha256": None if embeddings is None else digest(embeddings)}


def environment() -> dict[str, Any]:
    packages = {name: version(name) for name in ("jax", "jaxlib", "numpy", "pandas")}
    return {
        "versions": {"wring_jax": __version__, "python": platform.python_version(), **packages},
        "devices": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
    }


def measured_concepts(concepts: Labels, briefs: list[Brief], watch: Names | None) -> list[Concept]:
    """The debiased concepts, their intersections, and those that are kept, watched or given a target."""
    found = [concept for brief in briefs for concept in brief.concepts]
    crossed = [concepts.if_concept(brief.name.replace("+", ":")) for brief in briefs if len(brief.concepts) > 1]
    found += [*filter(None, crossed), *briefs[0].kept]
    found += concepts.watchable() if watch is None else map(concepts.concept, listed(watch))
    found += map(concepts.concept, concepts.goals)
    return list({concept.name: concept for concept in found}.values())


def concept_record(concept: Concept) -> dict[str, Any]:
    return {
        "groups": dict(zip(concept.groups, concept.sizes.tolist(), strict=True)),
        "unlabelled": int(np.sum(concept.codes < 0)),
        "model_labelled": bool(concept.model_labelled),
        "sha256": digest(concept.codes),
    }
