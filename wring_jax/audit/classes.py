"""A vector for each class or group that a model is to tell apart."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from wring_jax import limits
from wring_jax.audit.spec import listed, unit_rows
from wring_jax.data.names import label_key, some
from wring_jax.data.store import Store, is_embedded
from wring_jax.data.text.prompts import prompts_for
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
    gallery: Store, concept: str, names: Sequence[str], given: Any, model: Model | None, progress: bool
) -> Classes:
    """`given` is prompts (a table or a dict), embeddings (a dict or any usual form), or None for built-in prompts."""
    if isinstance(given, Mapping) and given and all(map(_numbers, given.values())):
        given = pd.DataFrame({"id": list(map(str, given)), "embedding": list(map(np.asarray, given.values()))})
    if given is not None and not isinstance(given, Mapping) and is_embedded(given):
        found = Classes(unit_rows(_in_order(as_queries(given, gallery, model=model), concept, names)), None)
    else:
        texts = [list(prompts) for prompts in prompts_for(concept, names, given).by_group]
        embedded = (as_queries(prompts, gallery, model=model, progress=progress).embeddings for prompts in texts)
        found = Classes(unit_rows(np.stack([unit_rows(rows).mean(axis=0) for rows in embedded])), texts)
    if len(np.unique(found.vectors, axis=0)) < len(names):
        raise InputError(f"Two classes of {concept!r} have the same embedding. Give each class prompts of its own.")
    return found


def _numbers(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "fiu"


def _in_order(store: Store, concept: str, names: Sequence[str]) -> Float[np.ndarray, "classes dim"]:
    if len(store) != len(names):
        raise InputError(
            f"{store.name} has {len(store):,} embeddings, and {concept!r} has {len(names)} classes: "
            f"{some(list(names), 20)}. Give one for each."
        )
    rows = {label_key(str(name)): row for row, name in enumerate(store.ids)}
    if all(label_key(name) in rows for name in names):
        return np.asarray(store.embeddings)[[rows[label_key(name)] for name in names]]
    order = some(list(names), 20)
    warn(f"{file_name(store.name)} does not name the classes, so its rows are taken in this order: {order}.")
    return np.asarray(store.embeddings)
