"""Queries whose results would look biased for a reason that is no bias."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float

from wring_jax.audit.inputs.labelled import Labelled
from wring_jax.data.concepts import Concept
from wring_jax.data.names import some
from wring_jax.data.text.mentions import group_finder
from wring_jax.errors import InputError, warn

# In fewer dimensions, unrelated vectors come this near.
_SAME, _LEAST_DIMENSIONS = 1 - 1e-6, 8


def measurable(labelled: Labelled, concepts: Sequence[Concept], texts: Sequence[str] | None) -> dict[str, Any]:
    """The fields of `Data` that depend on the texts. A concept goes if every query names one of its groups."""
    if texts is None:
        return {"measured": list(concepts), "asks_for_group": None}
    debiased = {concept.name for spec in labelled.specs for concept in spec.concepts}
    only_measures = labelled.settings.debias is None
    asking = np.array([[bool(named) for named in map(group_finder(c.name, c.groups), texts)] for c in concepts])
    for concept, asks in zip(concepts, asking, strict=True):
        which = some(list(map(repr, compress(texts, asks))), 3)
        if asks.all() and concept.name in debiased and (asking.all() or not only_measures):
            raise InputError(
                f"Every query asks for a group of {concept.name} ({which}), so no gap would be bias. Add queries that "
                "name none."
            )
        if asks.any():
            count = f"{asks.sum():,} of {len(texts):,}"
            warn(f"Queries that ask for a group of {concept.name} are left out of its figures ({count}): {which}.")
    is_left = [not asks.all() for asks in asking]
    measured = list(compress(concepts, is_left))
    specs = [replace(labelled.specs[0], concepts=tuple(measured))] if only_measures else labelled.specs
    return {"measured": measured, "asks_for_group": asking[is_left], "specs": specs}


def rows_among(labelled: Labelled, scores: Iterable[Float[Array, "rows _"]]) -> Bool[np.ndarray, " rows"] | None:
    """The gallery's rows that are among the queries with these scores, or None if none is."""
    (rows, dim), searched = labelled.rows.rows.shape, len(labelled.store)
    is_query = np.zeros(rows, bool)
    for part in scores if dim >= _LEAST_DIMENSIONS else ():
        is_query[np.flatnonzero(np.asarray(part)[:searched] > _SAME) // part.shape[1]] = True
    if not is_query.any():
        return None
    if 2 * is_query.sum() > searched:
        raise InputError("Most rows of the gallery are queries too, and would find themselves. Use fewer as queries.")
    warn(f"Rows of the gallery that are queries too are not searched ({is_query.sum():,}).")
    return is_query
