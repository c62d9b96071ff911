"""The scores of a batch of replicates, in three forms. Each scores some rows exactly, and bounds any row cheaply.

A list is one query under one edit. `bounds` are no less than a row's score plus `shifts` in any replicate. The shifts
take off the mean row's score, which changes no order and brings the replicates' scores together.
"""

from functools import reduce
from math import gcd
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from wring_jax.kernels.batching import Widths, by_device, in_memory, map_in_batches
from wring_jax.kernels.covariance import leading_axes
from wring_jax.kernels.subspace import combine, coordinates, orthonormalise
from wring_jax.kernels.vectors import dot, matmul, norm, take, unit
from wring_jax.ranking.gallery import Gallery
from wring_jax.ranking.order import scramble

# Past this many directions, a low-rank edit is ranked no faster than any other.
MOST_RANK = 24
# How far, relative to its length, float32 rounding can take an edit out of its span.
_ROUNDING = 2e-6
# A CPU bounds at most this many replicates at once.
FEW = 10
_AXES, _SAMPLE, _PARTS = 63, 2048, 16


class Fixed(NamedTuple):
    """Scores that are the same in every replicate."""

    scores: Float[Array, "rows lists"]

    @property
    def shifts(self) -> Float[Array, "lists 1"]:
        return jnp.zeros_like(self.scores[0])[:, None]

    def of(self, number: Int[Array, ""], index: Int[Array, " some"]) -> Float[Array, "some 1"]:
        return self.scores.at[index, number].get(mode="promise_in_bounds")[:, None]

    def bounds(self, index: Int[Array, " some"]) -> Float[Array, "some lists"]:
        return take(self.scores, index)


class LowRank(NamedTuple):
    """Edits that rank the rows as `query + steps @ basis` does. A score then costs one product for each direction.

    Attributes:
        base: The unedited queries' scores. List i is of query i modulo their number.
        thin: The stored rows' products with each replicate's basis. Scaling them all would take another pass.
        moves: The steps again, and then the shifts with room for rounding.
        is_inside: Whether an edit keeps to the span. If not, its scores here mean nothing.
    """

    base: Float[Array, "rows queries"]
    thin: Float[Array, "rows rank replicates"]
    scales: Float[Array, " rows"]
    steps: Float[Array, "lists rank replicates"]
    moves: Float[Array, "replicates rank+1 padded"]
    shifts: Float[Array, "lists replicates"]
    is_inside: Bool[Array, "lists replicates"]

    def of(self, number: Int[Array, ""], index: Int[Array, " some"]) -> Float[Array, "some replicates"]:
        steps, base = self.steps[number], Fixed(self.base).of(number % self.base.shape[1], index)

        def of_part(index: Array, base: Array) -> Array:
            thin, scales = in_memory((take(jax.lax.collapse(self.thin, 1), index), take(self.scales, index)))
            thin = thin.reshape(-1, *steps.shape)
            return base + scales[:, None] * sum(thin[:, axis] * steps[axis][None] for axis in range(len(steps)))

        def in_parts() -> Array:
            """What a CPU gathers then stays in its cache."""
            count = gcd(len(index), _PARTS)
            parts = index.reshape(count, -1), base.reshape(count, -1, 1)
            return jax.lax.map(lambda part: of_part(*part), parts).reshape(len(index), -1)

        return by_device(in_parts, lambda: of_part(index, base))

    def bounds(self, index: Int[Array, " some"]) -> Float[Array, "some lists"]:
        thin, lists = (take(self.thin, index) * take(self.scales, index)[:, None, None]).T, len(self.steps)

        # Written out, so that a CPU keeps the sum in registers. A matrix product this thin is half as fast.
        def move(own: Float[Array, "rank some"], moves: Float[Array, "rank+1 padded"]) -> Array:
            return sum((own[axis][:, None] * moves[axis][None] for axis in range(len(own))), moves[-1:])

        def add(largest: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
            for each in map(move, *in_memory(pair)):
                largest = jnp.where(each > largest, each, largest)
            return largest, None

        def two_at_a_time() -> Array:
            lowest = jnp.full((len(index), self.moves.shape[2]), -jnp.inf, thin.dtype)
            return jax.lax.scan(add, lowest, (_in_parts(thin, 2), _in_parts(self.moves, 2)))[0]

        largest = by_device(two_at_a_time, lambda: jax.vmap(move)(thin, self.moves).max(axis=0))
        return jnp.tile(take(self.base, index), (1, lists // self.base.shape[1])) + largest[:, :lists]


def _in_parts(values: Float[Array, "replicates *rest"], width: int) -> Float[Array, "parts width *rest"]:
    """The last part is filled up with the last replicate."""
    filler = [values[-1:]] * (-len(values) % width)
    return jnp.concatenate([values, *filler]).reshape(-1, width, *values.shape[1:])


def _for_products(moves: Float[Array, "replicates lists n"]) -> Float[Array, "replicates n padded"]:
    """The lists last, and in whole registers."""
    return jnp.pad(moves.mT, ((0, 0), (0, 0), (0, -moves.shape[1] % 8)))


def _sample(gallery: Gallery) -> Float[Array, "sample dim"]:
    return gallery.unit(jnp.asarray(scramble(len(gallery.rows))[:_SAMPLE]))


def low_rank(
    gallery: Gallery,
    queries: Float[Array, "queries dim"],
    base: Float[Array, "rows queries"],
    vectors: Float[Array, "replicates lists dim"],
    directions: Float[Array, "replicates rank dim"],
) -> LowRank:
    """Try to write the edited unit queries as steps in the span of `directions`. An edit may also rescale its query."""
    bases = jnp.nan_to_num(orthonormalise(unit(directions)))
    queries = jnp.tile(queries, (vectors.shape[1] // len(queries), 1))

    def in_span(place: Array) -> tuple[Array, Array]:
        edited, basis = vectors[place], bases[place]
        old, new = coordinates(queries, basis), coordinates(edited, basis)
        old_rest, new_rest = queries - combine(old, basis), edited - combine(new, basis)
        scale = dot(new_rest, old_rest) / dot(old_rest, old_rest)
        # Where little of a query lies outside the span, the scale can be huge, and the steps then cancel all of the
        # query but its rounding. So the scale's share of that rounding counts as error too.
        error = norm(new_rest - scale[:, None] * old_rest) + scale * jnp.finfo(scale.dtype).eps
        is_moved = jnp.any(edited != queries, axis=-1)
        is_inside = (scale > 0) & (error <= _ROUNDING)
        return jnp.where((is_moved & is_inside)[:, None], new / scale[:, None] - old, 0), is_inside | ~is_moved

    steps, is_inside = map_in_batches(in_span, len(bases), Widths.of(16 * queries.size))
    columns = bases.swapaxes(0, 1).reshape(-1, bases.shape[2])
    thin = matmul(gallery.rows, columns.T).reshape(len(base), -1, len(bases))
    shifts = -dot(matmul(bases, _sample(gallery).mean(axis=0))[:, None], steps)
    moves = jnp.concatenate([steps, (shifts + _ROUNDING * (1 + jnp.abs(steps).sum(axis=2)))[..., None]], axis=2)
    return LowRank(base, thin, gallery.scales, steps.transpose(1, 2, 0), _for_products(moves), shifts.T, is_inside.T)


class Dense(NamedTuple):
    """Edits with no span in common.

    One list's edits v lie near their centre c. Write δ = v − c, and split a row less the mean row μ into a head, on the
    gallery's leading axes, and a tail. Then v·x − δ·μ = c·x + δ_head·head + δ_tail·tail, and the last term is at most
    ‖δ_tail‖ ‖tail‖.

    Attributes:
        sketches: Each row's head, and then the length of its tail.
        moves: The same of each δ.
    """

    gallery: Gallery
    vectors: Float[Array, "replicates lists dim"]
    centre_scores: Float[Array, "rows lists"]
    sketches: Float[Array, "rows axes"]
    moves: Float[Array, "replicates axes padded"]
    shifts: Float[Array, "lists replicates"]

    def of(self, number: Int[Array, ""], index: Int[Array, " some"]) -> Float[Array, "some replicates"]:
        rows, scales = self.gallery
        return matmul(take(rows, index), self.vectors[:, number].T) * take(scales, index)[:, None]

    def bounds(self, index: Int[Array, " some"]) -> Float[Array, "some lists"]:
        sketches, replicates = take(self.sketches, index), len(self.moves)

        def add(largest: Array, moves: Array) -> tuple[Array, None]:
            products = matmul(jnp.broadcast_to(sketches, (len(moves), *sketches.shape)), moves)
            return reduce(jnp.maximum, products if len(moves) <= FEW else [products.max(axis=0)], largest), None

        # A CPU takes a few replicates at a time, whose products then stay in its cache.
        def in_parts_of(width: int) -> Array:
            lowest = jnp.full((len(index), self.moves.shape[2]), -jnp.inf, sketches.dtype)
            return jax.lax.scan(add, lowest, _in_parts(self.moves, width))[0]

        largest = Widths(min(FEW, replicates), replicates).choose(in_parts_of)
        return take(self.centre_scores, index) + largest[:, : len(self.shifts)]


def dense(gallery: Gallery, vectors: Float[Array, "replicates lists dim"]) -> Dense:
    dim = vectors.shape[2]
    # More than float32's error in the few dot products of unit vectors that a bound adds up.
    rounding = (dim + 8) * float(jnp.finfo(vectors.dtype).eps)

    def sketch(heads: Array, squares: Array, slack: Array | float) -> Array:
        tails = jnp.sqrt(jnp.maximum(squares - dot(heads, heads), 0) + 8 * rounding * slack)
        return jnp.concatenate([heads, tails[..., None]], axis=-1)

    sample = _sample(gallery)
    mean = sample.mean(axis=0)
    spread = matmul((sample - mean[None]).T, sample - mean[None]) / len(sample)
    axes = leading_axes(lambda axes: matmul(axes, spread), mean, min(_AXES, dim // 4 + 1))
    products = gallery.scores(jnp.concatenate([axes, mean[None]]))
    squares = 1 - 2 * products[:, -1] + dot(mean, mean)
    sketches = sketch(products[:, :-1] - matmul(axes, mean)[None], squares, 1)
    centres = vectors.mean(axis=0)
    offsets = vectors - centres[None]
    moves = sketch(matmul(offsets, axes.T), dot(offsets, offsets), dot(offsets, offsets))
    return Dense(
        gallery, vectors, gallery.scores(centres) + rounding, sketches, _for_products(moves), -matmul(offsets, mean).T
    )


Scores = Fixed | LowRank | Dense
