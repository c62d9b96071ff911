"""The few rows among which a list's top k lies in every replicate of a batch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from wring_jax.kernels.batching import Widths
from wring_jax.kernels.vectors import take
from wring_jax.ranking.gallery import Side
from wring_jax.ranking.order import scrambled_rows
from wring_jax.ranking.scores import FEW, Dense, Fixed, Scores
from wring_jax.ranking.threshold import ABSENT, WORD, keys_of, pack, positions, scores_from, threshold

# One row in this many sets the cut.
_SAMPLED = 8


class Shortlists(NamedTuple):
    """The first `lengths` of each list's `rows`, in the order of the scramble.

    Every other row that is searched has a bound under the list's `cut`. That is +inf if the rows did not fit, and -inf
    if there is no other.
    """

    rows: Int[Array, "lists room"]
    lengths: Int[Array, " lists"]
    cuts: Float[Array, " lists"]


def room_for(scores: Scores, side: Side, width: int) -> int:
    """How long to make the shortlists. One that is too short costs only time.

    Edits that were learned from fewer rows differ more, and so use more rows between them. The factors were measured
    on galleries with the statistics of SigLIP's embeddings of faces.
    """
    spread = 1.3 if isinstance(scores, Fixed) else 1 + 500 / side.size**0.5
    spread *= (3 if isinstance(scores, Dense) else 1) * (1.6 if side.has_repeats else 1)
    room = int(spread * width * side.counts.shape[-1] / side.size) + 400
    return room + -room % WORD


def shortlists(scores: Scores, is_searched: Bool[Array, " rows"], room: int) -> Shortlists:
    """The rows with the highest bounds. The cut comes from the start of the scramble, which is a random sample."""
    order, (lists, replicates) = scrambled_rows(len(is_searched), WORD), scores.shifts.shape
    is_counted = take(is_searched, order) & (jnp.arange(len(order), dtype=jnp.int32) < len(is_searched))
    words = len(order) // WORD

    @jax.jit  # traced once, for the sample and the rest
    def keys_at(tile: Int[Array, " some"]) -> Int[Array, "some lists"]:
        return jnp.where(tile[:, None] < 0, ABSENT, keys_of(scores.bounds(jnp.maximum(tile, 0))))

    def in_tiles_of(most: int) -> tuple[Int[Array, " lists"], UInt32[Array, "words lists"]]:
        """The cuts, and a bit for each row that reaches them."""
        sampled_tiles = -(-words // (_SAMPLED * most))
        width = -(-words // (_SAMPLED * sampled_tiles))
        index = jnp.pad(jnp.where(is_counted, order, -1), (0, WORD * (-words % width)), constant_values=-1)
        first, rest = jnp.split(index.reshape(-1, WORD * width), [sampled_tiles])
        sample, hits = jax.lax.map(keys_at, first).reshape(-1, lists), room * first.size / len(order)
        cuts, _ = threshold(sample, int(hits - 3 * hits**0.5))
        others = jax.lax.map(lambda tile: pack(keys_at(tile) >= cuts[None]), rest).reshape(-1, lists)
        return cuts, jnp.concatenate([pack(sample >= cuts[None]), others])[:words]

    on_a_cpu, elsewhere = (Widths.of(WORD * lists * held) for held in (min(replicates, FEW), replicates))
    cuts, bits = Widths(on_a_cpu.cpu, elsewhere.accelerator).choose(in_tiles_of)
    places, lengths = positions(bits, room)
    cuts = jnp.where(lengths == is_searched.sum(dtype=jnp.int32), -jnp.inf, scores_from(cuts))
    return Shortlists(take(order, places.T), lengths, jnp.where(lengths > room, jnp.inf, cuts))
