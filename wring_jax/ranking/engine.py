"""What the audit's core asks of the code that holds the gallery.

A replicate is a column of counts: how often it drew each row. In a list, a row is repeated by its count, and ties go to
the lower row.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from wring_jax.metrics.retrieval import CountGroups
from wring_jax.progress import counted

EngineName = Literal["dense", "pruned"]
# Past this many directions, a low-rank edit is ranked no faster than any other.
MOST_RANK = 24
# Arrays are JAX's or NumPy's, as suits the engine.
Either = Any
Counts = UInt8[Either, "rows replicates"]
Lists = Int[Either, "queries replicates k"]


class LowRank(NamedTuple):
    """Edits that point along `queries + steps @ bases`, for several variants. Undefined ones are not `wanted`."""

    queries: Float[Either, "queries dim"]
    bases: Float[Either, "replicates rank dim"]
    steps: Float[Either, "replicates variants queries rank"]
    wanted: Bool[Either, "replicates variants queries"]

    def dense(self) -> Float[Either, "replicates variants*queries dim"]:
        """The edits as unit vectors, with the query itself where it has not moved."""
        xp = self.steps.__array_namespace__()
        vectors = self.queries[None, None] + xp.einsum("bvqr,brd->bvqd", self.steps, self.bases)
        lengths = xp.where(self.steps.any(axis=-1), xp.linalg.norm(vectors, axis=-1), 1)
        return (vectors / lengths[..., None]).reshape(len(vectors), -1, vectors.shape[-1])


class Cost(NamedTuple):
    """A replicate's bytes for each row and each query, and the number of devices that share a block."""

    row_bytes: int
    list_bytes: int
    devices: int


class Engine(Protocol):
    """Made from the gallery and a memory budget. Every operation serves a whole block of replicates."""

    @property
    def takes_low_rank(self) -> bool:
        """Whether edits are ranked faster as a `LowRank`."""

    @property
    def traceable(self) -> bool:
        """Whether the engine is a pytree that works under jit."""

    @property
    def streams(self) -> bool:
        """Whether the rows do not fit, and so are read again for every pass."""

    @property
    def count_groups(self) -> CountGroups:
        """The running count behind NDKL, in the form that suits the device."""

    @property
    def rows(self) -> Float[Array, "rows dim"] | Any:
        """The unit rows on the device or, if they do not fit, a `Gallery` from which to read them."""

    def cost(self, rows: int, k: int, groups: int, variants: int) -> Cost: ...

    def scores(self, vectors: Float[Either, "vectors dim"]) -> Float[Either, "vectors rows"]: ...

    def top_rows(
        self,
        queries: Float[Either, "replicates queries dim"] | LowRank,
        counts: Counts,
        k: int,
        series: Hashable = None,
    ) -> Lists:
        """Each replicate's best k rows for its own unit vectors. Calls of one `series` bring similar edits."""

    def top_scored(self, scores: Float[Either, "queries rows"], counts: Counts, k: int) -> Lists:
        """The same, where all replicates give the rows the same scores."""

    def group_sizes(
        self, codes: Int[Either, " rows"], groups: int, counts: Counts
    ) -> Int[Either, "replicates groups"]: ...

    def group_means(
        self, codes: Int[Either, " rows"], groups: int, counts: Counts
    ) -> Float[Either, "replicates groups dim"]:
        """Each group's mean unit row, or zero if it has none."""

    def covariances(self, counts: Counts) -> tuple[Float[Either, "replicates dim"], Either] | None:
        """Each replicate's mean unit row and covariance; or None, unless they come sooner together than one by one."""

    def nearest_means(
        self, scores: Float[Either, "queries rows"], codes: Int[Either, " rows"], groups: int, counts: Counts, k: int
    ) -> Float[Either, "replicates queries groups dim"]:
        """As `group_means`, of each group's k rows that score highest."""

    def map(self, work: Callable[..., Any], shared: tuple[Any, ...], mapped: Any) -> Any:
        """`work(*shared, item)`, compiled, for each item along the first axis of a pytree, with the results stacked."""


def concatenate(arrays: Sequence[Either], axis: int = 0) -> Either:
    """NumPy's arrays stay on the host, where joining them needs no compiling."""
    on_host = all(isinstance(array, np.ndarray) for array in arrays)
    return arrays[0] if len(arrays) == 1 else (np if on_host else jax.numpy).concatenate(arrays, axis)


def stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: concatenate([leaf[None] for leaf in leaves]), *trees)


def items(tree: Any) -> list[Any]:
    """The slices of a pytree along its first axis."""
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, item) for item in zip(*leaves, strict=True)]


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def one_at_a_time(work: Callable[[Any], Any], mapped: Any) -> Any:
    """`work` on each item along the first axis, for work that is too large to batch: a compiled loop if under jit."""
    if is_traced(mapped):
        return jax.lax.map(work, mapped)
    each = items(jax.device_get(mapped))
    return stack([jax.device_get(work(item)) for item in counted(each, len(each))])
