"""Each method's effect on a bias that it was not asked to remove, for given cases and for random ones."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from wring_jax.errors import InputError
from wring_jax.kernels.checked import difference, project, wring
from wring_jax.kernels.vectors import as_floats, bias

METHODS = ("projection", "wring", "wring-nearest", "difference")

# A block of this many small cases stays in the CPU's cache, and takes a third of the CPU time.
_BLOCK = 500


class SideEffects(NamedTuple):
    """The bias between d₁ and d₂ before any edit, and its signed change under each of `METHODS`."""

    before: Float[Array, "*batch"]
    change: dict[str, Float[Array, "*batch"]]


class Amplification(NamedTuple):
    """For each of `METHODS`, one figure a dimension.

    Attributes:
        rate: The share of cases whose bias grew in size.
        moved_more: The share of cases whose bias moved further than under projection.
        mean_change: The mean size of the change.
    """

    rate: dict[str, Float[np.ndarray, " dims"]]
    moved_more: dict[str, Float[np.ndarray, " dims"]]
    mean_change: dict[str, Float[np.ndarray, " dims"]]


def edit_by_each(v: Float[Array, " dim"], directions: Float[Array, "groups dim"]) -> dict[str, Float[Array, " dim"]]:
    edited = project(v, directions), wring(v, directions), wring(v, directions, "nearest"), difference(v, directions)
    return dict(zip(METHODS, edited, strict=True))


def measure(v: Array, edited: dict[str, Array], d1: Array, d2: Array) -> SideEffects:
    before = bias(v, d1, d2)
    return SideEffects(before, {method: bias(vector, d1, d2) - before for method, vector in edited.items()})


@jax.jit
def _sweep(*cases: Array) -> SideEffects:
    def one(case: tuple[Array, ...]) -> SideEffects:
        v, directions, d1, d2 = case
        return measure(v, edit_by_each(v, directions), d1, d2)

    return jax.lax.map(one, cases, batch_size=_BLOCK)


def side_effects(
    v: Float[ArrayLike, "cases dim"],
    directions: Float[ArrayLike, "cases groups dim"],
    d1: Float[ArrayLike, "cases dim"],
    d2: Float[ArrayLike, "cases dim"],
) -> SideEffects:
    """bias(edited v, d₁, d₂) − bias(v, d₁, d₂) for every method and case, as one compiled sweep.

    A case whose directions a method cannot use is NaN for that method.

    >>> v, c1, c2, d1, d2 = np.random.default_rng(0).normal(size=(5, 500, 5))
    >>> side_effects(v, np.stack([c1, c2], axis=1), d1, d2).change["wring"].shape
    (500,)
    """
    v, directions, d1, d2 = cases = as_floats(v, directions, d1, d2)
    if directions.ndim != 3 or not v.shape == d1.shape == d2.shape == directions.shape[::2]:
        raise InputError(
            f"v, directions, d1 and d2 have shapes {[case.shape for case in cases]}. "
            "Pass (cases, groups, dim) for the directions and (cases, dim) for the rest."
        )
    return _sweep(*cases)


def _gaussian_rows(rng: np.random.Generator, cases: int, rows: int, dim: int) -> Float[np.ndarray, "cases rows rows"]:
    """Standard normal rows in `dim` dimensions, written in a basis of their own span (Bartlett's decomposition).

    Lengths and angles have exactly the law that they have in `dim` dimensions, at a cost that does not depend on it.
    """
    freedom = np.maximum(dim - np.arange(rows), 0)
    below = np.tril(rng.standard_normal((cases, rows, rows)), -1) * (freedom > 0)
    return below + np.sqrt(rng.gamma(freedom / 2, 2, (cases, rows)))[..., None] * np.eye(rows)


def amplification(
    dims: Sequence[int], groups: int, *, omega: float = 0.0, cases: int = 10_000, seed: int = 0
) -> Amplification:
    """How often each method amplifies an unconsidered bias, by Monte Carlo.

    The directions cᵢ, d₁, d₂ and a signal s are independent and standard normal, and the query is ωc₁ + ωd₁ + s,
    as in the 5-D model. At ω = 0 it is unrelated to either concept.

    >>> amplification([1024], groups=2, omega=1, cases=500).rate["projection"].tolist()
    [1.0]
    """
    if not 2 <= groups < min(dims, default=0) or cases < 1:
        raise InputError(
            f"Cannot draw {cases} cases of {groups} groups in {list(dims)} dimensions. "
            "Ask for at least one case, at least two groups, and more dimensions than groups."
        )
    rng = np.random.default_rng(seed)
    figures = []
    for dim in dims:
        rows = _gaussian_rows(rng, cases, groups + 3, dim)
        directions, d1, d2, signal = rows[:, :groups], rows[:, -3], rows[:, -2], rows[:, -1]
        before, change = jax.device_get(side_effects(omega * (directions[:, 0] + d1) + signal, directions, d1, d2))
        changes = np.stack([change[method] for method in METHODS])
        sizes = np.abs(changes)
        figures.append(np.mean([np.abs(before + changes) > np.abs(before), sizes > sizes[0], sizes], axis=-1))
    return Amplification(*(dict(zip(METHODS, figure, strict=True)) for figure in np.stack(figures, axis=-1)))
