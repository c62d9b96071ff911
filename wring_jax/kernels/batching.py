"""How wide a batch is on each device, and how functions of one replicate behave under `vmap`.

Such a function is one call on the whole batch, or a loop over parts of it. Neither has a reverse derivative, so both
stop the gradient.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.extend.core import jaxpr_as_fun

from wring_jax.programs import known_platform


def by_device(on_a_cpu: Callable[[], Any], elsewhere: Callable[[], Any]) -> Any:
    """One of the two. Inside a user's program the device is not known yet, and both are traced."""
    if (platform := known_platform.get()) is None:
        return jax.lax.platform_dependent(cpu=on_a_cpu, default=elsewhere)
    return on_a_cpu() if platform == "cpu" else elsewhere()


class Widths(NamedTuple):
    """How many cases to work on at once. A CPU wants them to fit its cache, and an accelerator wants few steps."""

    cpu: int
    accelerator: int

    @classmethod
    def of(cls, numbers: int) -> "Widths":
        """For cases that each work on this many numbers."""
        return cls(max(5 * 2**17 // numbers, 1), max(2**28 // numbers, 1))

    def choose(self, function: Callable[[int], Any]) -> Any:
        """`function(width)`, with the width of the device that the program is compiled for."""
        if self.cpu == self.accelerator:
            return function(self.cpu)
        return by_device(*(partial(function, width) for width in self))


def in_memory(values: Any) -> Any:
    """The same arrays, which XLA must work out before it goes on.

    On a CPU it would otherwise fuse arithmetic with a gather beside it, and do both one number at a time. It fuses
    across its own barrier, but not across a loop, even one that takes no step.
    """
    steps = jax.lax.optimization_barrier(np.int32(0))
    return jax.lax.fori_loop(np.int32(0), steps, _doubled, values)


def _doubled(_: Any, values: Any) -> Any:
    return jax.tree.map(lambda array: array + array, values)


def _any(flags: Any) -> bool:
    return any(jax.tree.leaves(flags))


def _item(index: jax.Array, batched: Any, arguments: Any) -> Any:
    return jax.tree.map(lambda is_batched, leaf: leaf[index] if is_batched else leaf, batched, arguments)


def _all_batched(results: Any) -> tuple[Any, Any]:
    return results, jax.tree.map(lambda _: True, results)


def batched_call(function: Callable[[Any, Any], Any], shared: Any, each: Any) -> Any:
    """`function(shared, each)` for one replicate, where `function` is written for a batch of them.

    It gets each array of `each` with a first axis, of length 1 if all replicates have the same. Any nesting of `vmap`
    only lengthens that axis. A `vmap` over `shared` is a loop.
    """
    call = custom_vmap(function)

    @call.def_vmap
    def _(size: int, batched: Any, shared: Any, each: Any) -> tuple[Any, Any]:
        if _any(batched[0]):
            index = jnp.arange(size, dtype=jnp.int32)
            return _all_batched(jax.lax.map(lambda i: call(*_item(i, batched, [shared, each])), index))
        lengths = jax.tree.map(lambda is_batched, leaf: leaf.shape[is_batched], batched[1], each)
        inner = max(jax.tree.leaves(lengths))

        def folded(is_batched: bool, leaf: jax.Array) -> jax.Array:
            if not is_batched and len(leaf) == 1:
                return leaf
            shape = leaf.shape[1 + is_batched :]
            return jnp.broadcast_to(leaf, (size, inner, *shape)).reshape(size * inner, *shape)

        results = call(shared, jax.tree.map(folded, batched[1], each))
        return _all_batched(jax.tree.map(lambda leaf: leaf.reshape(size, inner, *leaf.shape[1:]), results))

    shared, each = jax.lax.stop_gradient((shared, each))
    return jax.tree.map(lambda leaf: leaf[0], call(shared, jax.tree.map(lambda leaf: leaf[None], each)))


def map_in_batches(function: Callable[[jax.Array], Any], size: int, widths: Widths) -> Any:
    """`function(i)` for each i under `size`, vmapped over a few at a time."""
    function = jax.jit(function)  # traced once, for every device

    def in_batches_of(width: int) -> Any:
        if size == 1:
            return jax.tree.map(lambda leaf: leaf[None], function(jnp.int32(0)))
        if width == 1:
            return jax.lax.map(function, jnp.arange(size, dtype=jnp.int32))
        if width == size:
            return jax.vmap(function)(jnp.arange(size, dtype=jnp.int32))
        batches = -(-size // width)
        index = jnp.minimum(jnp.arange(size + -size % batches, dtype=jnp.int32), size - 1).reshape(batches, -1)
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:size], jax.lax.map(jax.vmap(function), index))

    return Widths(*(min(width, size) for width in widths)).choose(in_batches_of)


def _unchanged(shared: Any) -> Any:
    return shared


def _chunked(function: Callable[[Any, Any], Any], widths: Widths, prepare: Callable[[Any], Any]) -> Any:
    call = custom_vmap(lambda shared, each: function(prepare(shared), each))

    @call.def_vmap
    def _(size: int, batched: Any, shared: Any, each: Any) -> tuple[Any, Any]:
        def one_at_a_time(shared: Any, each: Any) -> Any:
            return map_in_batches(lambda index: call(*_item(index, batched, [shared, each])), size, Widths(1, 1))

        def in_chunks(prepared: Any, each: Any) -> Any:
            return map_in_batches(lambda index: function(prepared, _item(index, batched[1], each)), size, widths)

        if _any(batched[0]):
            return _all_batched(_chunked(one_at_a_time, Widths(1, 1), _unchanged)(shared, each))
        left_for_an_outer_vmap = Widths(*(max(width // size, 1) for width in widths))
        return _all_batched(_chunked(in_chunks, left_for_an_outer_vmap, prepare)(shared, each))

    return call


def chunked_call(
    function: Callable[[Any], Any], widths: Widths, shared: Any = None, prepare: Callable[[Any], Any] = _unchanged
) -> Any:
    """`function(prepare(shared))`, which under any nesting of `vmap` works on only a few cases at once.

    `function` may close over what is vmapped, and `prepare` runs once for all of those cases. A `vmap` over `shared`
    itself, which holds the large arrays, takes one case at a time.
    """
    program, shapes = jax.make_jaxpr(function, return_shape=True)(jax.eval_shape(prepare, shared))

    def run(prepared: Any, closed_over: list[Any]) -> list[Any]:
        return jaxpr_as_fun(program.replace(consts=closed_over))(*jax.tree.leaves(prepared))

    results = _chunked(run, widths, prepare)(*jax.lax.stop_gradient((shared, list(program.consts))))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
