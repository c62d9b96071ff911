"""Traced programs, kept between commands. JAX keeps compiled code, but must trace a program again to find it."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import jax
from jax import export

from wring_jax.audit.provenance import code_digest, environment
from wring_jax.files import atomic_write, digest
from wring_jax.ranking import native

_folder: ContextVar[Path | None] = ContextVar("trace_folder", default=None)


@contextmanager
def keeping_traces(folder: Path) -> Iterator[None]:
    """Keep the block's traces in a folder. It is for commands, where no other code can have changed the library's."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def call_traced(function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
    """`function(*arguments, **static)`, from its kept trace if there is one.

    It must run only the library's code, with no callback, and return plain tuples, lists and dicts.
    """
    folder = _folder.get()
    if folder is None or jax.device_count() > 1:
        return function(*arguments, **static)
    leaves, structure = jax.tree.flatten(arguments)
    shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, weak_type=jax.typeof(leaf).weak_type) for leaf in leaves]
    options = {name: value for name, value in jax.config.values.items() if "cache" not in name}
    program = function.__qualname__, static, str(structure), shapes
    path = folder / digest(code_digest(), environment(), native.description(), options, *program)
    with suppress(OSError):
        checksum, _, content = path.read_bytes().partition(b"\n")
        if checksum == hashlib.sha256(content).hexdigest().encode():
            return export.deserialize(bytearray(content)).call(*leaves)

    flat = jax.jit(lambda *leaves: function(*jax.tree.unflatten(structure, leaves), **static))
    # The hash covers the kernel's source, so its calls cannot have changed.
    allowed = [export.DisabledSafetyCheck.custom_call(name) for name in native.CALLS]
    content = bytes(export.export(flat, disabled_checks=allowed)(*shapes).serialize())
    with suppress(OSError), atomic_write(path) as scratch:
        scratch.write_bytes(hashlib.sha256(content).hexdigest().encode() + b"\n" + content)
    return export.deserialize(bytearray(content)).call(*leaves)
