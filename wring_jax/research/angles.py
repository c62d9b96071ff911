"""`concept_angles`: how far the groups of one concept lie along those of another."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from wring_jax.audit.inputs.concepts import DebiasSpec, unit_rows
from wring_jax.audit.inputs.labelled import Labelled, read
from wring_jax.audit.inputs.settings import Names, Settings
from wring_jax.data.names import listed
from wring_jax.encoders import Model
from wring_jax.errors import InputError, one_of

_KINDS = ["mean", "centred", "text"]


def concept_angles(
    gallery: Any,
    first: str,
    second: str,
    *,
    directions: Names = ("mean", "centred"),
    labels: Any = None,
    prompts: Any = None,
    model: Model | None = None,
) -> pd.DataFrame:
    """The `cosine` and `angle`, in degrees, between each group of `first` and each of `second`.

    Table 1 of Gerych et al. gives the largest cosine. The other arguments are those of `run_audit`.

    Args:
        gallery: The labelled rows.
        first: A concept.
        second: Another.
        directions: What stands for a group, or several: "mean" is the mean of its unit rows, "centred" is that less
            the mean of its concept's groups, and "text" comes from prompts, which the model embeds.
        labels: The gallery's labels, if it has none.
        prompts: Your own prompts.
        model: The model that embeds them.

    >>> from wring_jax import load_demo
    >>> concept_angles(load_demo()[0], "colour", "shape").columns.tolist()
    ['directions', 'first', 'second', 'cosine', 'angle']
    """
    kinds = [one_of(kind, _KINDS, "a kind of `directions`") for kind in listed(directions) or [""]]
    labelled = read(
        gallery, Settings(debias=[first, second], labels=labels, prompts=prompts, model=model, split="none")
    )
    if [len(spec.concepts) for spec in labelled.specs] != [1, 1]:
        raise InputError(f"{first!r} and {second!r} are not two concepts. Name a different column for each.")
    return angles_between(labelled, labelled.specs[0], labelled.specs[1], kinds)


def angles_between(labelled: Labelled, first: DebiasSpec, second: DebiasSpec, kinds: Sequence[str]) -> pd.DataFrame:
    rows = product(kinds, first.concepts[0].groups, second.concepts[0].groups)
    pairs = zip(_directions(labelled, first, kinds), _directions(labelled, second, kinds), strict=True)
    cosines = np.clip([unit_rows(ours) @ unit_rows(theirs).T for ours, theirs in pairs], -1, 1).ravel().astype(float)
    table = pd.DataFrame(rows, columns=["directions", "first", "second"])
    return table.assign(cosine=cosines, angle=np.degrees(np.arccos(cosines)))


def _directions(labelled: Labelled, spec: DebiasSpec, kinds: Sequence[str]) -> list[Float[np.ndarray, "groups dim"]]:
    means = labelled.means(spec.concepts[0])
    from_images = {"mean": means, "centred": means - means.mean(axis=0)}
    return [spec.text_directions if kind == "text" else from_images[kind] for kind in kinds]
