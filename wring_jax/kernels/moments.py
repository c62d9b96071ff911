"""The mean and covariance of some rows, and products with the covariance and with its shrunk inverse."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.covariance import inverse, shrunk
from wring_jax.kernels.vectors import matmul


class Moments(NamedTuple):
    """With fewer rows than dimensions, products go by way of the rows, and under jit `covariance` is never made.

    Attributes:
        shrinkage: How far to shrink the covariance towards a multiple of I before inverting it.
        root: If the rows are few, a matrix with rootᵀ root = `covariance`.
        inverse: What `inverted` keeps.
    """

    mean: Float[Array, " dim"]
    covariance: Float[Array, "dim dim"]
    shrinkage: Float[Array, ""]
    root: Float[Array, "rows dim"] | Any = None
    inverse: Float[Array, "n n"] | Any = None

    def times(self, vectors: Float[Array, "vectors dim"]) -> Float[Array, "vectors dim"]:
        """The vectors times the covariance."""
        if self.root is None:
            return matmul(vectors, self.covariance)
        return matmul(matmul(vectors, self.root.T), self.root)

    def inverted(self) -> "Moments":
        """With the inverse that `solved` needs, for all that will call it."""
        if self.inverse is not None:
            return self
        if self.root is None:
            return self._replace(inverse=inverse(shrunk(self.covariance, self.shrinkage)))
        ridge = self._ridge * jnp.eye(len(self.root), dtype=self.root.dtype)
        return self._replace(inverse=inverse((1 - self.shrinkage) * matmul(self.root, self.root.T) + ridge))

    def solved(self, vectors: Float[Array, "vectors dim"]) -> Float[Array, "vectors dim"]:
        """The vectors times the inverse of the shrunk covariance. For few rows, by Woodbury's identity."""
        inverted = self.inverted().inverse
        if self.root is None:
            return matmul(vectors, inverted)
        inside = matmul(matmul(matmul(vectors, self.root.T), inverted), self.root)
        return (vectors - (1 - self.shrinkage) * inside) / self._ridge

    @property
    def _ridge(self) -> Float[Array, ""]:
        return self.shrinkage * jnp.sum(self.root**2) / len(self.mean)
