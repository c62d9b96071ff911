"""The labels that a model gives by choosing the nearest group."""

from collections.abc import Mapping, Sequence
from typing import Any

from wring_jax.audit.inputs.classes import checked_groups
from wring_jax.audit.inputs.pseudo_labels import PseudoLabels, guess_groups
from wring_jax.data.concepts import MODEL_LABELLED
from wring_jax.data.embedded import check_rows
from wring_jax.data.store import Store
from wring_jax.data.tabular.tables import column_named
from wring_jax.embedding.inputs import as_gallery
from wring_jax.encoders import Model
from wring_jax.errors import InputError


def pseudo_label(
    gallery: Any,
    concept: str,
    groups: str | Sequence[str] | Mapping[str, Any],
    *,
    plain: bool = False,
    labels: Any = None,
    model: Model | None = None,
    skip_corrupt: bool = False,
    progress: bool = False,
) -> Store:
    """The gallery with one more column, "CONCEPT (model-labelled)": the group whose prompts are nearest each row.

    These are the guesses of an audit's `pseudo_label`, and carry the model's biases. Audits take the column by the
    concept's plain name, and mark it in what they write.

    Args:
        gallery: As for `run_audit`, like `labels`, `model`, `skip_corrupt` and `progress`.
        concept: A name that no column has yet.
        groups: The groups' names, which get built-in prompts, or a dict from each to its prompts or its embedding.
        plain: Take the nearest prompts with no allowance for those that are near every row, as Gerych et al. do.

    >>> store = pseudo_label([[1.0, 0.1], [0.2, 1.0]], "side", {"left": [1.0, 0.0], "right": [0.0, 1.0]})
    >>> store.labels["side (model-labelled)"].tolist()
    ['left', 'right']
    """
    concept = concept.strip().removesuffix(MODEL_LABELLED)
    names = checked_groups(concept, groups)
    store = as_gallery(gallery, labels, model=model, skip_corrupt=skip_corrupt, progress=progress)
    if taken := column_named(store.labels.columns, concept, concept + MODEL_LABELLED):
        raise InputError(f"{store.labels_where} has a column {taken!r} already. Give the new concept another name.")
    check_rows(store)
    guess = guess_groups(
        store, concept, names, groups if isinstance(groups, Mapping) else None, model, progress, plain=plain
    )
    return PseudoLabels((guess,)).beside_labels(store)
