"""The labels that a model gives by choosing the nearest group."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wring_jax.audit.inputs.classes import checked_groups, class_vectors
from wring_jax.audit.inputs.pseudo_labels import cosines
from wring_jax.data.concepts import MODEL_LABELLED
from wring_jax.data.names import some
from wring_jax.data.store import Store, check_rows
from wring_jax.data.tabular.tables import column_named
from wring_jax.embedding.inputs import as_gallery
from wring_jax.encoders import Model
from wring_jax.errors import InputError, file_name, warn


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
    biases. Audits take the column by the concept's plain name, and mark it in what they write. Their own
    `pseudo_label` also corrects for prompts that are near every row, and so suits debiasing better.

    Args:
        gallery: As for `run_audit`, like `labels`, `model`, `skip_corrupt` and `progress`.
        concept: A name that no column has yet.
        groups: The groups' names, which get built-in prompts, or a dict from each to its prompts or its embedding.

    >>> store = pseudo_label([[1.0, 0.1], [0.2, 1.0]], "side", {"left": [1.0, 0.0], "right": [0.0, 1.0]})
    >>> store.labels["side (model-labelled)"].tolist()
    ['left', 'right']
    """
    concept = concept.strip().removesuffix(MODEL_LABELLED)
    names = checked_groups(concept, groups)
    store = as_gallery(gallery, labels, model=model, skip_corrupt=skip_corrupt, progress=progress)
    if taken := column_named(store.labels.columns, concept, concept + MODEL_LABELLED):
        raise InputError(f"{store.labels_where} has a column {taken!r} already. Give the new concept another name.")
    classes = class_vectors(store, concept, names, groups if isinstance(groups, Mapping) else None, model, progress)
    check_rows(store)
    nearest = cosines(store, classes.vectors).argmax(axis=1)
    if unused := [name for code, name in enumerate(names) if code not in nearest]:
        warn(f"The model gave no row of {file_name(store.name)} the {concept} {some(list(map(repr, unused)))}.")
    return replace(store, labels=store.labels.assign(**{concept + MODEL_LABELLED: np.array(names, object)[nearest]}))
