"""The least that a first audit in JAX could cost: three small programs, with no checks, intervals or tables.

    python -m benchmarks.unit

It prints the processor seconds of the first call, nearly all of which is compiling.
"""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

ROWS, DIM, QUERIES, TOP_K, REPLICATES, BLOCK, WIDTH = 600, 768, 24, 48, 60, 16, 64


def normalised(vectors: Array) -> Array:
    return vectors / jnp.linalg.norm(vectors, axis=-1, keepdims=True)


@partial(jax.jit, static_argnums=0)
def edited(rotates: bool, gallery: Array, queries: Array, groups: Array, is_reference: Array) -> Array:
    """WRING if it `rotates`, and otherwise projection, for each replicate of a block."""

    def of_replicate(weights: Array) -> Array:
        sums = (groups * weights[:, None]).T @ gallery
        axes, factor = jnp.linalg.qr((normalised(sums) if rotates else sums).T)
        coordinates = queries @ axes
        if not rotates:
            return queries - coordinates @ axes.T
        even = normalised(jnp.linalg.solve(factor.T, jnp.ones(len(sums))))
        return queries - (coordinates - even * jnp.linalg.norm(coordinates, axis=-1, keepdims=True)) @ axes.T

    return jax.vmap(of_replicate)(is_reference)


@jax.jit
def best_rows(gallery: Array, vectors: Array, is_searched: Array) -> Array:
    scores = jnp.einsum("rqd,nd->rqn", vectors, gallery)
    return jax.lax.top_k(jnp.where(is_searched[:, None] == 1, scores, -jnp.inf), WIDTH)[1]


@jax.jit
def figures(rows: Array, groups: Array, is_searched: Array, k: Array) -> tuple[Array, Array, Array]:
    """dp, KL and NDKL."""
    places = jnp.arange(WIDTH) + 1
    found = groups[rows].cumsum(axis=-2) / places[:, None]
    wanted = jnp.expand_dims(is_searched @ groups / is_searched.sum(axis=-1, keepdims=True), (1, 2))
    divergences = jnp.sum(jax.scipy.special.xlogy(found, found / wanted), axis=-1)
    discounts = jnp.where(places > k, 0, 1 / jnp.log2(1 + places))
    gaps = jnp.max(jnp.abs(found - wanted)[..., k - 1, :], axis=-1)
    return gaps, divergences[..., k - 1], jnp.average(divergences, axis=-1, weights=discounts)


def first_call() -> float:
    generator = np.random.default_rng(0)
    gallery, queries = (generator.standard_normal((count, DIM), np.float32) for count in (ROWS, QUERIES))
    groups, start = np.identity(2, np.float32)[generator.integers(2, size=ROWS)], time.process_time()
    for _ in range(-(-REPLICATES // BLOCK)):
        is_searched = np.float32(generator.random((BLOCK, ROWS)) >= 0.2)
        edits = [edited(rotates, gallery, queries, groups, 1 - is_searched) for rotates in (False, True)]
        for vectors in np.tile(queries, (BLOCK, 1, 1)), *edits:
            jax.device_get(figures(best_rows(gallery, vectors, is_searched), groups, is_searched, TOP_K))
    return time.process_time() - start


if __name__ == "__main__":
    print(first_call())
