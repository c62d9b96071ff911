"""Programs that run once, on little data. Without LLVM's optimiser they compile in a third of the time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from wring_jax.programs import _QUICK, with_auto_axes

OPTIONS = _QUICK | {"xla_backend_optimization_level": 0}


@partial(jax.jit, static_argnums=(0, 1), compiler_options=OPTIONS)
def _once(function: Callable[..., Any], static: tuple[Any, ...], *arguments: Any) -> Any:
    return with_auto_axes(function, *arguments, **dict(static))


def run_unoptimised(function: Callable[..., Any], /, *arguments: Any, **static: Any) -> Any:
    """`jax.jit(function)(*arguments, **static)`, outside any jit."""
    return _once(function, tuple(static.items()), *arguments)
