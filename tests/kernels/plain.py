"""The edits in float64 NumPy, by pseudo-inverse: a different route from the kernels' Gram-Schmidt."""

from functools import partial

import numpy as np

import wring_jax as wj

EDITS = {
    "projection": wj.project,
    "wring": wj.wring,
    "wring-nearest": partial(wj.wring, sign="nearest"),
    "difference": wj.difference,
}
# Most tests use these sizes, so that they share compiled code.
QUERIES, DIM = 6, 16


def draw(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def unit(x):
    x = np.asarray(x, np.float64)
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def cosines(v, directions):
    return np.vecdot(unit(v)[..., None, :], unit(directions))


def expected(v, directions):
    v, rows = np.asarray(v, np.float64), unit(directions)
    inverse = np.linalg.pinv(rows, rtol=1e-6)
    inside = (inverse @ (rows @ v[..., None]))[..., 0]
    w = unit(inverse.sum(-1))
    length, along = np.linalg.norm(inside, axis=-1, keepdims=True), np.vecdot(v, w)[..., None]
    kept = {"projection": 0, "wring": length, "wring-nearest": np.sign(along) * length, "difference": along}
    return {name: v - inside + amount * w for name, amount in kept.items()}


def assert_edits_match(v, directions, wanted, tolerance):
    for name, vectors in wanted.items():
        np.testing.assert_allclose(EDITS[name](v, directions), vectors, rtol=0, atol=tolerance, err_msg=name)
