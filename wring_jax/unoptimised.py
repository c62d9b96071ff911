"""Programs that run once, on little data. Without LLVM's optimiser they compile in a quarter of the time."""

from collections.abc import Callable
from typing import Any

import jax

from wring_jax.programs import _QUICK, with_auto_axes

OPTIONS = _QUICK | {"xla_backend_optimization_level": 0}

_call = jax.jit(with_auto_axes, static_argnums=0, compiler_options=OPTIONS)


def run_once(function: Callable[..., Any], /, *arguments: Any) -> Any:
    """`jax.jit(function)(*arguments)`, outside any jit."""
    return _call(function, *arguments)
