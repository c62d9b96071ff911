"""A vector for each class or group that a model is to tell apart."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from wring_jax import limits
from wring_jax.audit.inputs.concepts import unit_rows
from wring_jax.data.embedded import is_embedded, is_numbered
from wring_jax.data.names import label_key, listed, natural_key, some
from wring_jax.data.store import Store, load_store
from wring_jax.data.text.prompts import described_groups, prompts_for
from wring_jax.embedding.inputs import as_queries
from wring_jax.encoders import Model
from wring_jax.errors import InputError, file_name, warn


def checked_groups(concept: str, groups: Any) -> list[str]:
    names = listed(groups)
    if not concept or len(names) < 2 or len(set(map(label_key, names))) < len(names):
        raise InputError(f"Labelling {concept!r} needs a name and two or more different groups, as in age=young,old.")
    limits.check(len(names), limits.GROUPS, f"groups in {concept!r}", "Give fewer.")
    return names


class Classes(NamedTuple):
    """A unit vector for each class, and the sentences whose mean it is, unless it came ready."""

    vectors: Float[np.ndarray, "classes dim"]
    texts: list[list[str]] | None


def class_vectors(
    gallery: Store, concept: str, names: Sequence[str], source: Any, model: Model | None, progress: bool
) -> Classes:
    """`source` is prompts (a table or a dict), embeddings (a dict or any usual form), or None for built-in prompts."""
    if store := _embedded(source, gallery, concept):
        classes = Classes(unit_rows(_in_order(as_queries(store, gallery, model=model), concept, names)), None)
    else:
        texts = [list(prompts) for prompts in prompts_for(concept, names, source).by_group]
        embedded = (as_queries(prompts, gallery, model=model, progress=progress).embeddings for prompts in texts)
        classes = Classes(unit_rows(np.stack([unit_rows(rows).mean(axis=0) for rows in embedded])), texts)
    if len(np.unique(classes.vectors, axis=0)) < len(names):
        raise InputError(f"Two classes of {concept!r} have the same embedding. Give each class prompts of its own.")
    return classes


def classes_with_no_rows(gallery: Store, concept: str, names: Sequence[str], source: Any) -> list[str]:
    """The other classes of a `source` that has all of `names`."""
    keys = set(map(label_key, names))
    if store := _embedded(source, gallery, concept):
        # Row numbers name the classes only if the labels too count from 0.
        listings = _columns(store)[is_numbered(store) and "0" not in keys :]
    else:
        described = [] if source is None else described_groups(source, concept)
        listings = [[name for name in described if label_key(name) in keys or label_key(name) != "neutral"]]
    for listing in listings:
        if keys <= (distinct := set(map(label_key, listing))) and len(distinct) == len(listing):
            return [name for name in listing if label_key(name) not in keys]
    return []


def _embedded(source: Any, gallery: Store, concept: str) -> Store | None:
    """The classes' embeddings, or None if `source` is prompts."""
    if isinstance(source, pd.Series) and is_embedded(source):
        source = source.to_dict()
    if isinstance(source, Mapping) and source and all(map(_is_numeric, source.values())):
        source = pd.DataFrame({"id": list(map(str, source)), "embedding": list(map(np.asarray, source.values()))})
    if isinstance(source, list | tuple | np.ndarray) and not is_embedded(source):
        raise InputError("A list of prompts does not say which class each is for. Give a dict from class to prompts.")
    if isinstance(source, Mapping) or not is_embedded(source):
        return None
    store = load_store(source)
    if not isinstance(source, str | os.PathLike | Store):
        store = replace(store, name=f"What is given for {concept!r}")
    if len(store) == gallery.embeddings.shape[1] != store.embeddings.shape[1]:
        raise InputError(f"{store.name} seems to have a column for each class, and not a row. Transpose it.")
    return store


def _columns(store: Store) -> list[list[str]]:
    """The ids, then each column: any may name the classes."""
    return [list(map(str, column)) for column in (store.ids, *(store.labels[name] for name in store.labels))]


def _is_numeric(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "fiu"


def _in_order(store: Store, concept: str, names: Sequence[str]) -> Float[np.ndarray, "classes dim"]:
    """The store's row for each class: the one that names it, or else by position if the classes are numbered."""
    if len(store) != len(names):
        raise InputError(
            f"{store.name} has {len(store):,} embeddings, and {concept!r} has {len(names)} classes: "
            f"{some(list(names), 20)}. Give one for each."
        )
    embeddings, keys = np.asarray(store.embeddings), list(map(label_key, names))
    for column in _columns(store):
        rows = {label_key(cell): row for row, cell in enumerate(column)}
        if rows.keys() == set(keys):
            return embeddings[[rows[key] for key in keys]]
    ids = set(map(label_key, store.ids))
    if ids & set(keys):
        unnamed = some([name for name, key in zip(names, keys, strict=True) if key not in ids], 20)
        raise InputError(
            f"{store.name} names some classes of {concept!r}, but not {unnamed}. Spell them as the labels."
        )
    if not (order := _by_number(names)):
        raise InputError(
            f"{store.name} does not name the classes, so their order is unknown. Give a dict from class "
            f"to vector, or a store whose ids are {some(list(names), 20)}."
        )
    if list(map(label_key, order)) != list(map(str, range(len(order)))):  # class n in row n leaves no doubt
        listing = some(order, 20)
        warn(f"{file_name(store.name)} does not name the classes, so its rows are taken in this order: {listing}.")
    return embeddings[[order.index(name) for name in names]]


def _by_number(names: Sequence[str]) -> list[str] | None:
    """Numbered classes in the order of their numbers."""
    with suppress(ValueError):
        return sorted(names, key=float)
    if len({re.sub(r"\d+", "", label_key(name), count=1) for name in names}) == 1:  # class 9, class 10
        return sorted(names, key=lambda name: natural_key(label_key(name)))
    return None
