"""Accuracy on average and in the worst cell, where a cell is one class within one group."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.vectors import as_floats


class Accuracy(NamedTuple):
    accuracy: Float[Array, "*batch"]
    worst_group: Float[Array, "*batch"]
    gap: Float[Array, "*batch"]


def group_accuracy(correct: Float[Array, "*batch cells"], rows: Float[Array, "*batch cells"]) -> Accuracy:
    """From each cell's correct and total rows: the accuracy over all rows, the lowest cell's, and their difference.

    These are the measures of Table 2 in Gerych et al. An empty cell is passed over, and no rows at all give NaN.

    >>> [float(figure) for figure in group_accuracy([5, 1, 0], [6, 2, 0])]
    [0.75, 0.5, 0.25]
    """
    correct, rows = as_floats(correct, rows)
    average, worst = correct.sum(axis=-1) / rows.sum(axis=-1), jnp.nanmin(correct / rows, axis=-1)
    return Accuracy(average, worst, average - worst)
