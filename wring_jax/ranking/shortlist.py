"""The top k of edits that have no span in common, without scoring most rows in full.

One query's edits v, over the replicates, lie near their centre c. Write δ = v − c, and split a row less the mean row μ
into a head, on the gallery's leading axes, and a tail. Then

    v·x − v·μ = c·(x − μ) + δ_head·head + δ_tail·tail,   and   δ_tail·tail ≤ ‖δ_tail‖ ‖tail‖.

Only the rows with the highest bounds are scored. If every replicate's k-th score is above the bounds of all the rest,
the lists are exact. If not, that query is scored in full.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from wring_jax.kernels.covariance import leading_axes
from wring_jax.kernels.vectors import dot, matmul, take

_AXES, _SAMPLE = 63, 2048
_LEAST_REPLICATES, _LEAST_DIMENSIONS = 16, 256


def _length(k: int) -> int:
    return 9 * k + 200


def pays(replicates: int, shape: tuple[int, ...], k: int) -> bool:
    return replicates >= _LEAST_REPLICATES and shape[1] >= _LEAST_DIMENSIONS and shape[0] >= max(4 * _length(k), 16_384)


def _sketch(
    heads: Float[Array, "rows axes"], squares: Float[Array, " rows"], slack: float
) -> Float[Array, "rows axes+1"]:
    """The heads, and then a number no less than the length of each tail."""
    tails = jnp.sqrt(jnp.maximum(squares - dot(heads, heads), 0) + slack * squares)
    return jnp.concatenate([heads, tails[:, None]], axis=1)


def top_of_shortlists(
    vectors: Float[Array, "replicates lists dim"],
    rows: Float[Array, "rows dim"],
    counts: UInt8[Array, "replicates rows"],
    k: int,
    select: Callable[[Array, Array, int], Any],
    sort: Callable[[Array], Array],
) -> Any:
    """The scores and rows of each replicate's lists, for unit vectors. `select` takes a top k of scores."""
    # More than float32's error in the few dot products of unit vectors that a bound adds up.
    rounding = (rows.shape[1] + 8) * float(jnp.finfo(rows.dtype).eps)
    sample = rows[:: -(-len(rows) // _SAMPLE)]
    mean = sample.mean(axis=0)
    axes = leading_axes(matmul((sample - mean[None]).T, sample - mean[None]) / len(sample), _AXES)
    heads = matmul(rows, axes.T) - matmul(axes, mean)[None]
    sketches = _sketch(heads, dot(rows - mean[None], rows - mean[None]), 8 * rounding)
    centres = vectors.mean(axis=0)
    every_row = jnp.ones((1, len(rows)), jnp.uint8)

    def of_list(each: tuple[Array, Array]) -> Any:
        edits, centre_scores = each
        offsets = edits - edits.mean(axis=0, keepdims=True)
        moves = _sketch(matmul(offsets, axes.T), dot(offsets, offsets), 8 * rounding)
        bounds = centre_scores + matmul(sketches, moves.T).max(axis=1)
        highest = select(bounds[None, None], every_row, _length(k))
        # In the gallery's order, so that ties still go to the lower row.
        index = sort(highest.rows[0, 0])
        top = select(matmul(edits, take(rows, index).T)[:, None], counts[:, index], k)
        is_exact = jnp.all(top.scores[:, 0, -1] - dot(offsets, mean) > highest.scores[0, 0, -1] + rounding)
        return jax.lax.cond(
            is_exact,
            lambda: top._replace(rows=take(index, top.rows)),
            lambda: select(matmul(edits, rows.T)[:, None], counts, k),
        )

    top = jax.lax.map(of_list, (vectors.swapaxes(0, 1), matmul(centres, rows.T)))
    return jax.tree.map(lambda leaf: leaf[:, :, 0].swapaxes(0, 1), top)
