"""From the lists of every variant in one replicate to each metric of the results table."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wring_jax.audit.core import Labels, measure
from wring_jax.audit.scan import concept_changes
from wring_jax.kernels.flags import FATAL
from wring_jax.metrics.retrieval import Parity, codes_of
from wring_jax.metrics.table import Lists, of_each_list
from wring_jax.ranking.gallery import Side
from wring_jax.ranking.select import Depth, Top

Functions = tuple[tuple[str, Callable[..., Array]], ...]


def tabulate(
    labels: Labels,
    k: Depth,
    target: Side,
    lists: Sequence[Int[Array, "_ queries _"]],
    flags: Int[Array, "variants queries"],
    width: int,
    are_longer: bool,
    metrics: Functions,
) -> dict[str, Array]:
    """Each metric by variant, concept and query; the groups' `shares` and `expected` shares; and any `scan`.

    `lists` has those of each method, after the baseline's. Some may have more than k rows, if they `are_longer`.
    """
    lists = [each[..., :width] for each in lists]
    if are_longer:
        lists = [jnp.where(jnp.arange(width, dtype=jnp.int32)[None, None] < k, each, -1) for each in lists]
    parity, expected, *of_lists = measure(labels, k, target, [Top(each, each) for each in lists], lists[0][0])
    rows = jnp.concatenate(lists)

    def of_concept(codes: Array, expected: Array, parity: Parity) -> dict[str, Array]:
        baseline = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf[:1], leaf.shape), parity)
        each = codes_of(codes, rows).astype(jnp.int32), parity, baseline, *of_lists
        groups, *rest = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), each)
        return {name: function(Lists(groups, expected, *rest)).reshape(flags.shape) for name, function in metrics}

    is_usable = flags & FATAL == 0
    values = jax.vmap(of_concept, out_axes=1)(jnp.concatenate(labels.codes), expected, parity)
    table = {name: jnp.where(is_usable[:, None], each, jnp.nan) for name, each in values.items()}
    table |= {"shares": jnp.where(is_usable[:, None, None], parity.shares.transpose(1, 0, 3, 2), jnp.nan)}
    if labels.vocabulary is not None:
        table["scan"] = concept_changes(labels.vocabulary, rows, is_usable) / jnp.float32(k)
    return table | {"expected": expected}


def tabulate_own(
    codes: Int[Array, " rows"],
    queries: Int[Array, " queries"],
    expected: Float[Array, " groups"],
    lists: Sequence[Int[Array, "_ queries _"]],
    k: int,
    metrics: Functions,
) -> dict[str, Float[Array, "variants queries"]]:
    """A user's metrics for one concept. They see lists of just k rows."""
    rows = jnp.concatenate([each[..., :k] for each in lists])
    groups = codes_of(codes, rows).astype(jnp.int32)
    return {
        name: jax.vmap(partial(of_each_list, name, function, expected, queries))(groups, rows)
        for name, function in metrics
    }
