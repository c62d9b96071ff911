"""Where the checks of the theory, and the small solves of the word methods, run."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


@contextmanager
def float64_on_cpu() -> Iterator[None]:
    """Compute in float64 on the CPU, as TPUs may lack it. If JAX_PLATFORMS omits the CPU, the default device does."""
    platforms = jax.config.values["jax_platforms"] or "cpu"
    with jax.default_device("cpu" if "cpu" in platforms else None), jax.enable_x64():
        yield
