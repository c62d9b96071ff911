"""Compiled programs. Only the latest are kept, so that a long-lived process stays bounded."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
from jax.sharding import PartitionSpec, auto_axes, get_abstract_mesh, use_abstract_mesh

# An audit takes about ten. JAX itself would keep thousands, and each holds megabytes.
_KEPT = 96


def with_auto_axes(function: Callable[..., Any], /, *arguments: Any, **static: Any) -> Any:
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


def run_compiled(function: Callable[..., Any], /, *arguments: Any, **static: Any) -> Any:
    """`jax.jit(function)(*arguments, **static)`."""
    leaves, structure = jax.tree.flatten(arguments)
    return _jitted(function, tuple(static.items()), (structure, tuple(map(jax.typeof, leaves))))(*arguments)
