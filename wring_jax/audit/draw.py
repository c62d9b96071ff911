"""The second step of an audit: the replicates that its settings ask for, and those that give the intervals' width."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from wring_jax.audit.load import Data
from wring_jax.audit.splits import Clusters, Sides, Splits, given, holdouts, holdouts_in_halves, resamples, whole
from wring_jax.errors import InputError, warn
from wring_jax.formatting import joined
from wring_jax.methods.precomputed import Fix

_LEAST_UNITS_TO_HALVE = 40


def draw(data: Data) -> Splits:
    settings, rows = data.settings, len(data.store)
    if settings.replicates is not None:
        splits = given(rows, list(settings.replicates), data.store.name)
    elif settings.split == "none":
        is_searched = np.arange(len(data.rows.scales)) < rows
        splits = whole(_outside_the_gallery(data) | data.learns_from_guesses, is_searched)
    else:
        # The paper's bootstrap draws single rows unless a column is named.
        clusters = data.clusters if settings.split == "holdout" or settings.cluster is not None else None
        _check_divisible(data, clusters)
        kind = holdouts if settings.split == "holdout" else resamples
        splits = kind(rows, settings.bootstraps, data.reference, settings.seed, clusters)
    splits = _without_the_queries(data, splits)
    depths = settings.depths_within(splits.searched, f"the target side of {data.store.name}")
    for name, fix in settings.chosen.items():
        for caveat in fix._caveats(data, depths) if isinstance(fix, Fix) else ():
            warn(f"{name} {caveat}")
    return replace(splits, depths=depths, training=_training_queries(data))


def _outside_the_gallery(data: Data) -> Bool[np.ndarray, " rows"]:
    """The rows of the reference set, but for copies of the gallery's: a method would be tested on what it learned."""
    rows, is_outside = len(data.store), np.arange(len(data.rows.scales)) >= len(data.store)
    if data.clusters is not None and (shared := np.isin(data.clusters[rows:], data.clusters[:rows])).any():
        if shared.all():
            raise InputError("Every row of the reference set is in the gallery too. Give one of other images.")
        warn(f"{shared.sum():,} rows of the reference set are in the gallery too, so no method learns from them.")
        is_outside[rows:] = ~shared
    return is_outside


def _without_the_queries(data: Data, splits: Splits) -> Splits:
    """A query that is a row of the gallery would find itself first, so that row is not searched."""
    if (is_query := data.is_query) is None:
        return splits

    def sides() -> Iterator[Sides]:
        return ((reference, target * ~is_query) for reference, target in splits.sides())

    return replace(splits, sides=sides, searched=min(int(target.sum()) for _, target in sides()))


def _check_divisible(data: Data, clusters: Clusters | None) -> None:
    rows, share, name = len(data.store), data.reference, data.store.name
    if not 0 < round(share * rows) < rows:
        raise InputError(f"{name} has {rows} rows, too few to split {share:g}. Add rows.")
    if clusters is not None:
        sizes = np.bincount(clusters)
        if not 0 < round(share * len(sizes)) < len(sizes) or sizes.min() > round(share * rows):
            raise InputError(
                f"{name} has {len(sizes):,} clusters, counting exact copies of a row as one: too few to split "
                f"{share:g}. Raise `reference`, or name a `cluster` with more values."
            )


def _training_queries(data: Data) -> Callable[[int], np.ndarray] | None:
    if (share := data.settings.train_queries) is None:
        return None
    queries, seed = len(data.vectors), data.settings.seed
    if not 0 < (size := round(share * queries)) < queries:
        raise InputError(f"{queries:,} queries are too few to split {share:g} by `train_queries`. Add some.")
    return lambda number: np.sort(np.random.default_rng([seed, number, 2]).permutation(queries)[:size])


def warn_of_no_halves(cause: str, whose: str = "") -> None:
    warn(f"{cause}, so the intervals{whose} are the conservative ones, which after an edit are several times too wide.")


def too_short_to_halve(data: Data, splits: Splits) -> list[int]:
    """Half of a list that holds only a cluster or two varies less than the whole."""
    least = 2 if data.clusters is None else 4 * np.bincount(data.clusters)[data.clusters].mean()
    return [k for k in splits.depths if k < least and data.task is None]


def draw_halves(data: Data, splits: Splits) -> Splits | None:
    """Holdouts within halves of the rows, searched to half of each depth; or None if they cannot be had."""
    settings, rows, clusters = data.settings, len(data.store), data.clusters
    if settings.split_name != "holdout" or len(splits) < 2:
        return None
    units, too_few = rows, "There are too few rows to audit halves of them"
    if clusters is not None:
        units, too_few = int(clusters.max()) + 1, too_few.replace("rows", "clusters")
    if units < _LEAST_UNITS_TO_HALVE or data.reference * units < 4:
        warn_of_no_halves(too_few)
        return None
    halves = _without_the_queries(data, holdouts_in_halves(rows, len(splits), data.reference, settings.seed, clusters))
    if halves.searched < splits.depths[-1] // 2:
        warn_of_no_halves(f"{too_few} at this `top_k`")
        return None
    if too_short := too_short_to_halve(data, splits):
        warn_of_no_halves(f"A `top_k` of {joined(list(map(str, too_short)))} is too short to halve", " at that depth")
    if len(too_short) == len(splits.depths):
        return None
    return replace(
        halves, depths=tuple(max(k // 2, 1) for k in splits.depths), training=splits.training, halves_of=splits
    )
