"""Where the small float64 solves of the word methods run."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


@contextmanager
def float64_on_cpu() -> Iterator[None]:
    """TPUs may lack float64. Only if JAX_PLATFORMS leaves the CPU out does the work stay on the default device."""
    platforms = jax.config.values["jax_platforms"] or "cpu"
    with jax.default_device("cpu" if "cpu" in platforms else None), jax.enable_x64():
        yield
