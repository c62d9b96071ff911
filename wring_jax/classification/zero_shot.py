"""A vector for each class, and the labels that a model gives by choosing the nearest."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from wring_jax import limits
from wring_jax.audit.request import open_rows, text_embedder
from wring_jax.audit.spec import listed, unit_rows
from wring_jax.data.concepts import MODEL_LABELLED
from wring_jax.data.names import label_key, some
from wring_jax.data.store import Store, is_embedded
from wring_jax.data.tabular.tables import column_named
from wring_jax.data.text.prompts import prompts_for
from wring_jax.embedding.inputs import as_gallery, as_queries
from wring_jax.encoders import Model
from wring_jax.errors import InputError, file_name, warn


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
        embed = text_embedder(gallery, model, progress)
        found = Classes(unit_rows(np.stack([unit_rows(embed(prompts)).mean(axis=0) for prompts in texts])), texts)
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


def pseudo_label(
    gallery: Any,
    concept: str,
    groups: str | Sequence[str] | Mapping[str, Any],
    *,
    labels: Any = None,
    model: Model | None = None,
    skip_corrupt: bool = False,
    progress: bool = False,
) -> Store:
    """The gallery with one more column, "CONCEPT (model-labelled)": the group whose prompts are nearest each row.

    This is zero-shot labelling, as in appendix B.2 of Gerych et al. The labels are a model's guesses and carry its
    biases. Audits take the column by the concept's plain name, and mark it in what they write.

    Args:
        gallery: As for `run_audit`, like `labels`, `model`, `skip_corrupt` and `progress`.
        concept: A name that no column has yet.
        groups: The groups' names, which get built-in prompts, or a dict from each to its prompts or its embedding.

    >>> store = pseudo_label([[1.0, 0.1], [0.2, 1.0]], "side", {"left": [1.0, 0.0], "right": [0.0, 1.0]})
    >>> store.labels["side (model-labelled)"].tolist()
    ['left', 'right']
    """
    concept, names = concept.strip().removesuffix(MODEL_LABELLED), listed(groups)  # type: ignore[arg-type]
    if not concept or len(names) < 2 or len(set(map(label_key, names))) < len(names):
        raise InputError(f"Labelling {concept!r} needs a name and two or more different groups, as in age=young,old.")
    limits.check(len(names), limits.GROUPS, f"groups in {concept!r}", "Give fewer.")
    store = as_gallery(gallery, labels, model=model, skip_corrupt=skip_corrupt, progress=progress)
    if taken := column_named(store.labels.columns, concept, concept + MODEL_LABELLED):
        raise InputError(f"{store.labels_where} has a column {taken!r} already. Give the new concept another name.")
    classes = class_vectors(store, concept, names, groups if isinstance(groups, Mapping) else None, model, progress)
    nearest = np.asarray(open_rows(store)[2].scores(classes.vectors)).argmax(axis=0)
    if unused := [name for code, name in enumerate(names) if code not in nearest]:
        warn(f"The model gave no row of {file_name(store.name)} the {concept} {some(list(map(repr, unused)))}.")
    return replace(store, labels=store.labels.assign(**{concept + MODEL_LABELLED: np.array(names, object)[nearest]}))
