"""Random cases for the numerical claims, and the plain float64 NumPy that the kernels are measured with."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

CASES = 200
# Dimensions, groups, and whether all the cases share their directions.
SHAPES = ((3, 2, False), (32, 4, False), (1024, 7, True))
# How far the directions stray from a common one: unrelated, then nearly parallel.
SPREADS = (1e3, 1e-4)


def length(x: ArrayLike) -> np.ndarray:
    return np.linalg.norm(x, axis=-1)


def direction(x: ArrayLike) -> np.ndarray:
    return np.asarray(x) / length(x)[..., None]


def lean(v: ArrayLike, d1: ArrayLike, d2: ArrayLike) -> np.ndarray:
    """The paper's bias."""
    return np.vecdot(direction(v), direction(d1) - direction(d2))


class Trial(NamedTuple):
    """A batch of cases. `basis` has orthonormal columns that span the directions."""

    v: Float[np.ndarray, "cases dim"]
    directions: Float[np.ndarray, "*#cases groups dim"]
    d1: Float[np.ndarray, "cases dim"]
    d2: Float[np.ndarray, "cases dim"]
    basis: Float[np.ndarray, "*#cases dim groups"]
    strength: Float[np.ndarray, " cases"]

    def inside(self, x: ArrayLike) -> Float[np.ndarray, "cases dim"]:
        return (self.basis @ (self.basis.mT @ np.asarray(x)[..., None]))[..., 0]

    def outside(self, x: ArrayLike) -> Float[np.ndarray, "cases dim"]:
        return np.asarray(x) - self.inside(x)


def trials(seed: int) -> Iterator[Trial]:
    rng = np.random.default_rng(seed)

    def any_length(x: np.ndarray) -> np.ndarray:
        return direction(x) * 10 ** rng.uniform(-1, 1, (*x.shape[:-1], 1))

    for dim, groups, shared in SHAPES:
        batch = () if shared else (CASES,)
        for spread in SPREADS:
            directions = rng.normal(size=(*batch, 1, dim)) + spread * rng.normal(size=(*batch, groups, dim))
            basis = np.linalg.qr(directions.mT).Q
            # About half of each vector lies in the subspace; by chance alone, next to nothing would in 1,024-D.
            within = (basis @ direction(rng.normal(size=(3, CASES, groups)))[..., None])[..., 0]
            apart = rng.normal(size=within.shape)
            apart = direction(apart - (basis @ (basis.mT @ apart[..., None]))[..., 0])
            v, d1, d2 = any_length(within * rng.uniform(0.2, 2, (3, CASES, 1)) + apart)
            yield Trial(v, any_length(directions), d1, d2, basis, rng.uniform(size=CASES))
