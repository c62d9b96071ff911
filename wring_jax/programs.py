"""Compiled programs. Only the latest few are kept, since each holds tens of megabytes."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax

from wring_jax.errors import InputError

_KEPT = 12


@lru_cache(_KEPT)
def _jitted(function: Callable[..., Any], options: tuple[Any, ...], signature: Any) -> Any:
    # JAX keeps a program for as long as its function lives, so each signature gets a function of its own.
    return jax.jit(partial(function, **dict(options)))


def run_compiled(function: Callable[..., Any], *arguments: Any, most_bytes: int | None = None, **static: Any) -> Any:
    """`jax.jit(function)(*arguments, **static)`. It is refused if it plans over `most_bytes` of working memory."""
    leaves, structure = jax.tree.flatten(arguments)
    program = _jitted(function, tuple(static.items()), (structure, tuple(map(jax.typeof, leaves))))
    if most_bytes is not None:
        plan = program.lower(*arguments).compile().memory_analysis()
        needed = plan.temp_size_in_bytes + plan.output_size_in_bytes
        if needed > most_bytes:
            raise InputError(
                f"The methods need {needed / 1e9:.2f} GB to work in, and the budget leaves {most_bytes / 1e9:.2f} GB. "
                "Raise `memory`, or use fewer groups or dimensions."
            )
    return program(*arguments)
