"""Measures of bias, as pure functions of arrays. Undefined is NaN, never 0, which would read as fair."""

from wring_jax.metrics.scores import parity, soft_parity, soft_top_k

__all__ = ["parity", "soft_parity", "soft_top_k"]
