"""Compiled programs. Only the latest few are kept, since each holds tens of megabytes."""

import ctypes
import platform
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
from jax.sharding import PartitionSpec, auto_axes, get_abstract_mesh, use_abstract_mesh

from wring_jax.errors import InputError

_KEPT = 16
# Matrix products and factorisations take scratch memory that XLA's plan leaves out.
_UNPLANNED = 1.25


def with_auto_axes(function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
    """Call `function` under jit. On a mesh with explicit axes, XLA chooses the shardings and results are replicated.

    Gathers, sorts and products of two sharded arrays have no one right sharding, so explicit axes refuse them.
    """
    meshes = [get_abstract_mesh(), *(jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(arguments))]
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return function(*arguments, **static)
    with use_abstract_mesh(mesh):
        return auto_axes(partial(function, **static), axes=mesh.explicit_axes, out_sharding=PartitionSpec())(*arguments)


@lru_cache(_KEPT)
def _jitted(function: Callable[..., Any], options: tuple[Any, ...], signature: Any) -> Any:
    # JAX keeps a program for as long as its function lives, so each signature gets a function of its own.
    def program(*arguments: Any) -> Any:
        return with_auto_axes(function, *arguments, **dict(options))

    program.__name__ = getattr(function, "__name__", program.__name__)  # for profiles and JAX's logs
    return jax.jit(program)


def _trim_heap() -> None:
    """glibc would keep the hundreds of megabytes that reading and compiling have freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def run_compiled(function: Callable[..., Any], *arguments: Any, most_bytes: int | None = None, **static: Any) -> Any:
    """`jax.jit(function)(*arguments, **static)`. It is refused if it plans over `most_bytes` of working memory."""
    leaves, structure = jax.tree.flatten(arguments)
    program = _jitted(function, tuple(static.items()), (structure, tuple(map(jax.typeof, leaves))))
    if most_bytes is not None:
        lowered = program.lower(*arguments)
        _trim_heap()
        plan = lowered.compile().memory_analysis()
        _trim_heap()
        needed = _UNPLANNED * (plan.temp_size_in_bytes + plan.output_size_in_bytes)
        if needed > most_bytes:
            raise InputError(
                f"The methods need {needed / 1e9:.2f} GB to work in, and the budget leaves {most_bytes / 1e9:.2f} GB. "
                "Raise `memory`, or use fewer groups or dimensions."
            )
    return program(*arguments)
