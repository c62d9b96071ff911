"""The C++ kernel as JAX functions. portable.py has the same functions, and defines their results."""

import ctypes
from functools import cache
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct
from jaxtyping import Array, Float, Int, UInt8, UInt32

from wring_jax.errors import file_name, warn

INSTRUCTION_SETS = ("plain", "avx2", "avx512")
CALLS = ("wring_top_k", "wring_argsort", "wring_count_groups", "wring_count_common")
_INSTALL_AGAIN = "repeat the pip install of wring_jax with --force-reinstall --no-deps --no-cache-dir"


@cache
def instruction_set() -> str | None:
    """Load the kernel, and name the instructions that it uses here. If it cannot run, warn once and return None."""
    spec = find_spec("wring_jax.ranking._kernel")
    if spec is None or spec.origin is None:
        cause, remedy = "it was not built", f"Install a C++ compiler, such as g++, and {_INSTALL_AGAIN}"
    else:
        try:
            return _load(spec.origin)
        except (OSError, AttributeError, RuntimeError) as error:
            cause = str(error).replace(spec.origin, file_name(spec.origin))
            remedy = f"To build it for this jaxlib, install setuptools and {_INSTALL_AGAIN} --no-build-isolation"
    if jax.default_backend() == "cpu":
        warn(f"The native top-k kernel cannot be used ({cause}), so ranking is several times slower. {remedy}.")
    return None


def _load(path: str) -> str:
    library = ctypes.CDLL(path)
    jax.devices("cpu")  # XLA then checks each call as it is registered, and not later
    for name in CALLS:
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)), platform="cpu")
    return INSTRUCTION_SETS[library.wring_instruction_set()]


def description() -> str:
    """How this process ranks, for the record."""
    is_native = jax.default_backend() == "cpu" and instruction_set() is not None
    return f"native ({instruction_set()})" if is_native else "portable"


def top_k(
    base: Float[Array, "#replicates queries rows"],
    thin: Float[Array, "replicates rank rows"],
    steps: Float[Array, "replicates lists rank"],
    counts: UInt8[Array, "#replicates rows"],
    k: int,
    highest_set: str = INSTRUCTION_SETS[-1],
) -> tuple[Float[Array, "replicates lists k"], Int[Array, "replicates lists k"]]:
    shape = (*steps.shape[:2], k)
    call = jax.ffi.ffi_call("wring_top_k", (ShapeDtypeStruct(shape, jnp.float32), ShapeDtypeStruct(shape, jnp.int32)))
    scores, rows = call(base, thin, steps, counts, highest_set=np.int32(INSTRUCTION_SETS.index(highest_set)))
    return scores, rows


def argsort(keys: UInt32[Array, "lists size"]) -> Int[Array, "lists size"]:
    return jax.ffi.ffi_call("wring_argsort", ShapeDtypeStruct(keys.shape, jnp.int32))(keys)


def count_groups(
    codes: Int[Array, " rows"], lists: Int[Array, "lists k"], groups: int
) -> tuple[Int[Array, "lists groups"], Float[Array, "lists groups"], Float[Array, " lists"]]:
    shape = (len(lists), groups)
    results = (
        ShapeDtypeStruct(shape, jnp.int32),
        ShapeDtypeStruct(shape, jnp.float32),
        ShapeDtypeStruct(shape[:1], jnp.float32),
    )
    counts, shares, entropy = jax.ffi.ffi_call("wring_count_groups", results)(codes.astype(jnp.int16), lists)
    return counts, shares, entropy


def count_common(
    lists: Int[Array, "replicates variants queries k"], others: Int[Array, "replicates queries k"], rows: int
) -> Int[Array, "replicates variants queries"]:
    call = jax.ffi.ffi_call("wring_count_common", ShapeDtypeStruct(lists.shape[:-1], jnp.int32))
    return call(lists, others, rows=np.int64(rows))
