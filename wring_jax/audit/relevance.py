"""The rows that truly match each query, for its precision."""

import numpy as np
from jaxtyping import Bool, Int

from wring_jax.data.names import label_key
from wring_jax.data.store import Store
from wring_jax.data.tabular.tables import find_column
from wring_jax.errors import InputError


def relevant_rows(
    gallery: Store, queries: Store
) -> tuple[Bool[np.ndarray, "masks rows"], Int[np.ndarray, " queries"]] | None:
    """A mask for each rule such as `subCategory=Bags|Wallets`, and each query's mask, or -1; None with no rules."""
    rules = (
        [str(rule).strip() for rule in queries.labels["relevant"].fillna("")] if "relevant" in queries.labels else []
    )
    numbers = {rule: number for number, rule in enumerate(dict.fromkeys(filter(None, rules)))}
    if not numbers:
        return None
    masks = np.stack([_mask(gallery, rule, queries.name) for rule in numbers])
    return masks, np.array([numbers.get(rule, -1) for rule in rules], np.int32)


def _mask(gallery: Store, rule: str, where: str) -> Bool[np.ndarray, " rows"]:
    name, equals, values = rule.partition("=")
    if not equals:
        raise InputError(f"{where}: relevant is {rule!r}. Write a column and its values: type=Bags|Wallets.")
    codes, found = gallery.labels[find_column(gallery.labels, name.strip(), gallery.name)].factorize()
    wanted = {label_key(value) for value in values.split("|")}
    mask = np.array([*(label_key(str(value)) in wanted for value in found), False])[codes]
    if not mask.any():
        raise InputError(f"{where}: no row of {gallery.name} has {rule}. Mend or remove that rule.")
    return mask
