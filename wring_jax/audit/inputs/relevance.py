"""Which rows truly match each query, by the rules of the queries' column `relevant`."""

import re
from collections import defaultdict
from functools import cache

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from wring_jax import limits
from wring_jax.data.names import column_key, label_key
from wring_jax.data.store import Store
from wring_jax.data.tabular.tables import column_named, find_column
from wring_jax.errors import InputError

_MOST_CELLS = 2_000_000_000


class _Column:
    """The rows that have each value. A cell may hold several: as a list, or with `;` or `|` between them."""

    def __init__(self, cells: pd.Series) -> None:
        cells = cells.reset_index(drop=True)
        cells = cells.explode() if cells.dtype == object else cells
        self.rows: dict[str, list[np.ndarray]] = defaultdict(list)
        # A comma may as well be part of a name.
        self.unclear: dict[str, str] = {}
        for value, rows in cells.groupby(cells.to_numpy(), sort=False).groups.items():
            keys = set(map(label_key, [str(value), *re.split("[;|]", str(value))]))
            for key in keys:
                self.rows[key].append(np.asarray(rows))
            parts = {label_key(part.strip("[]'\" ")) for part in re.split("[;|,]", str(value))}
            self.unclear |= dict.fromkeys(parts - keys, str(value))


def relevant_rows(
    gallery: Store, queries: Store
) -> tuple[Bool[np.ndarray, "masks rows"], Int[np.ndarray, " queries"]] | None:
    """A mask for each rule such as `type=Bags|Wallets` or `id=a.jpg`, and each query's mask, or -1; or None."""
    rules = (
        [str(rule).strip() for rule in queries.labels["relevant"].fillna("")] if "relevant" in queries.labels else []
    )
    numbers = {rule: number for number, rule in enumerate(dict.fromkeys(filter(None, rules)))}
    if not numbers:
        return None
    limits.check(len(numbers) * len(gallery), _MOST_CELLS, "rules times rows in `relevant`", "Give fewer rules.")

    @cache
    def column(name: str) -> _Column:
        if column_key(name) == "id" and not column_named(gallery.labels.columns, name):
            return _Column(pd.Series(gallery.ids))
        return _Column(gallery.labels[find_column(gallery.labels, name, gallery.name)])

    masks = np.zeros((len(numbers), len(gallery)), bool)
    for mask, rule in zip(masks, numbers, strict=True):
        name, equals, values = rule.partition("=")
        if not equals:
            raise InputError(f"{queries.name}: relevant is {rule!r}. Write a column and its values: type=Bags|Wallets.")
        found = column(name.strip())
        for key in map(label_key, values.split("|")):
            if key in found.unclear and column_key(name) != "id":
                raise InputError(
                    f"{queries.name}: relevant is {rule!r}, and {found.unclear[key]!r} may be one value or several. "
                    "Put ; between several."
                )
            for rows in found.rows.get(key, ()):
                mask[rows] = True
        if not mask.any():
            raise InputError(f"{queries.name}: no row of {gallery.name} has {rule}. Mend or remove that rule.")
    return masks, np.array([numbers.get(rule, -1) for rule in rules], np.int32)
