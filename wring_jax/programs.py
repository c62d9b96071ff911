"""Compiled programs. Only the latest are kept, so that a long-lived process stays bounded."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache, partial
from threading import Lock
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state
from jax.sharding import PartitionSpec, auto_axes, get_abstract_mesh, use_abstract_mesh

from wring_jax.frames import with_room_for_frames

# An audit takes about ten. JAX itself would keep thousands, and each holds megabytes.
_KEPT = 96
# By default XLA uses half of an AVX-512 register.
_WIDE: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
# On arrays of up to this many numbers a program takes far longer to compile than to run. These options halve that.
_SMALL, _SMALL_ONCE = 2**21, 2**25
_QUICK = _WIDE | {"xla_backend_optimization_level": 1, "xla_cpu_parallel_codegen_split_count": 1}
if jax.__version_info__ < (0, 11):  # later versions have only the one kind of emitter
    _QUICK["xla_cpu_use_fusion_emitters"] = False
# XLA splits a sum into a tree of kernels. Along an axis no longer than this, one kernel is as good to 1e-6.
_SHORT = 4096
COMPILER_OPTIONS = {
    "full": _WIDE | {"xla_cpu_experimental_ynn_fusion_type": ""},  # YNNPACK's large products take a third longer
    "quick": _QUICK,
    "short sums": _QUICK | {"xla_disable_hlo_passes": "tree_reduction_rewriter"},
    "unoptimised": _QUICK | {"xla_backend_optimization_level": 0},
}
# From the arguments' types, a key of those.
_Effort = Callable[[Sequence[Any]], str]

# While a program that the host has called is traced, the kind of device that it will run on.
known_platform: ContextVar[str | None] = ContextVar("known_platform", default=None)
_lookup = Lock()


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
def _jitted(function: Callable[..., Any], options: tuple[Any, ...], signature: Any, effort: _Effort | None) -> Any:
    """There is an `effort` if the host calls the program. `signature` is the arguments' structure and types."""

    # JAX keeps a program for as long as its function lives, so each signature gets a function of its own.
    @with_room_for_frames
    def program(*arguments: Any) -> Any:
        token = known_platform.set(jax.default_backend() if effort else known_platform.get())
        try:
            return with_auto_axes(function, *arguments, **dict(options))
        finally:
            known_platform.reset(token)

    program.__name__ = getattr(function, "__name__", program.__name__)  # for profiles and JAX's logs
    return jax.jit(program, compiler_options=COMPILER_OPTIONS[effort(signature[1])] if effort else None)


def _run(
    function: Callable[..., Any], arguments: tuple[Any, ...], static: dict[str, Any], effort: _Effort | None = None
) -> Any:
    leaves, structure = jax.tree.flatten(arguments)
    types = tuple(map(jax.typeof, leaves))
    with _lookup:  # or two threads that both miss would each trace and compile a program of their own
        program = _jitted(function, tuple(static.items()), (structure, types), effort)
    return program(*arguments)


def _effort_for(types: Sequence[Any], small: int = _SMALL) -> str:
    if sum(each.size for each in types) >= small:
        return "full"
    return "quick" if any(length > _SHORT for each in types for length in each.shape) else "short sums"


def _effort_for_once(types: Sequence[Any]) -> str:
    return _effort_for(types, _SMALL_ONCE)


def _no_effort(_: Sequence[Any]) -> str:
    return "unoptimised"


def run_compiled(function: Callable[..., Any], /, *arguments: Any, **static: Any) -> Any:
    """`jax.jit(function)(*arguments, **static)`."""
    return _run(function, arguments, static)


def run_from_host(function: Callable[..., Any], /, *arguments: Any, **static: Any) -> Any:
    """As `run_compiled`, outside any jit. It traces for one kind of device, and compiles small work sooner."""
    return _run(function, arguments, static, _effort_for)


def run_once(function: Callable[..., Any], /, *arguments: Any, **static: Any) -> Any:
    """For one replicate or one fit, which may be under a transformation. If not, compiling is most of its time."""
    here = get_opaque_trace_state()
    with jax.core.eval_context():
        is_outside = here == get_opaque_trace_state()
    return _run(function, arguments, static, _effort_for_once if is_outside else None)


def run_unoptimised(function: Callable[..., Any], /, *arguments: Any, **static: Any) -> Any:
    """Outside any jit, for a program that runs for milliseconds. It then compiles in a third of the time."""
    return _run(function, arguments, static, _no_effort)
