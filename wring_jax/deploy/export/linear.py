"""The matrix of an edit, read off the edit itself, so that any method serves."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

Edit = Callable[[Float[np.ndarray, "queries dim"]], Float[np.ndarray, "queries dim"]]


def matrix_of(edit: Edit, dim: int) -> Float[np.ndarray, "dim dim"]:
    """M such that `edit(v)` points along vM, if there is one. The caller must check that there is.

    An edit may rescale its result, so f(b) gives only the direction of bM. Its length comes from one more vector, a:
    if f(a + b) = αf(a) + βf(b), and M is scaled so that aM = f(a), then bM = f(b)·β/α. The b are a random basis,
    since an edit may leave nothing of a coordinate axis.
    """
    generator = np.random.default_rng(0)
    basis, anchor = np.linalg.qr(generator.normal(size=(dim, dim)))[0], generator.normal(size=(1, dim)) / dim**0.5
    of_anchor, of_basis, of_sums = np.split(edit(np.concatenate([anchor, basis, anchor + basis])), [1, dim + 1])
    aa, ab, bb = np.vecdot(of_anchor, of_anchor), np.vecdot(of_anchor, of_basis), np.vecdot(of_basis, of_basis)
    am, bm = np.vecdot(of_anchor, of_sums), np.vecdot(of_basis, of_sums)
    with np.errstate(divide="ignore", invalid="ignore"):
        lengths = (aa * bm - ab * am) / (bb * am - ab * bm)
    return basis.T @ (of_basis * lengths[:, None])
