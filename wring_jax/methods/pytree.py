"""Methods as pytrees: float and array settings are leaves, and all others are static."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

Instance = TypeVar("Instance")

# JAX may put any object in a leaf's place, so a rebuilt method remembers which settings are leaves.
_LEAVES = "_leaf_names"
# Set on a user's method that has been traced. It stands for the method's functions when two methods are compared.
IDENTITY = "_identity"


@dataclasses.dataclass(frozen=True)
class Uncompared:
    """A value that plays no part in comparisons and hashes."""

    value: Any = dataclasses.field(compare=False)


def is_array(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray)


def on_host(array: Any) -> np.ndarray:
    """An array, or the bits of a random key, in NumPy."""
    is_key = isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array)


def plain_number(value: Any) -> Any:
    """A NumPy or JAX scalar as Python's number, with the fewest digits that give it back. All else is unchanged."""
    if not isinstance(value, np.generic | np.ndarray | jax.Array) or isinstance(value, jax.core.Tracer) or value.ndim:
        return value
    if jax.dtypes.issubdtype(value.dtype, np.floating):
        return float(str(np.asarray(value)[()]))
    return value if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key) else value.item()


def with_plain_numbers(method: Instance, keep_weights: bool = False) -> Instance:
    """The method with Python's numbers as its scalar settings. With `keep_weights`, arrays of floats stay arrays."""

    def plain(value: Any) -> Any:
        if type(value) in (tuple, list):
            parts = type(value)(map(plain, value))
            return value if all(map(operator.is_, parts, value)) else parts
        is_weight = is_array(value) and jax.dtypes.issubdtype(value.dtype, np.floating)
        return value if keep_weights and is_weight else plain_number(value)

    changes = {name: new for name, old in attributes(method).items() if (new := plain(old)) is not old}
    return with_attributes(method, **changes) if changes else method


def attributes(method: Any) -> dict[str, Any]:
    """The dataclass fields, and whatever `__init__` or `__post_init__` added."""
    fields = {field.name: getattr(method, field.name) for field in dataclasses.fields(method)}
    return fields | {name: value for name, value in vars(method).items() if name != _LEAVES}


def with_attributes(method: Instance, leaves: tuple[str, ...] | None = None, /, **changes: Any) -> Instance:
    """A copy, made without `__init__`, whose leaves are the named settings or by default the same as before."""
    names = vars(method).get(_LEAVES) if leaves is None else leaves
    return build(type(method), attributes(method) | changes, names)


def build(cls: Any, values: dict[str, Any], leaves: tuple[str, ...] | None = None) -> Any:
    method = object.__new__(cls)
    for name, value in (values | {_LEAVES: leaves}).items():
        if not isinstance(getattr(cls, name, None), property):
            object.__setattr__(method, name, value)
    return method


def leaf_names(method: Any) -> tuple[str, ...]:
    if (names := vars(method).get(_LEAVES)) is not None:
        return names
    floats = {f.name for f in dataclasses.fields(method) if isinstance(f.default, float) or f.type in (float, "float")}
    # Such a default stands for a simpler computation, and not for a number to be varied.
    static = {f.name: f.default for f in dataclasses.fields(method) if f.metadata.get("static at default")}

    def is_leaf(name: str, value: Any) -> bool:
        leaves = [] if isinstance(value, float) and value == static.get(name) else jax.tree.leaves(value)
        numeric = all(is_array(leaf) or isinstance(leaf, float | np.floating) for leaf in leaves)
        return bool(leaves) and (numeric or name in floats)

    return tuple(name for name, value in attributes(method).items() if is_leaf(name, value))


def _flatten(method: Any) -> tuple[list[Any], Any]:
    names, values = leaf_names(method), attributes(method)
    leaves = [values.pop(name) for name in names]
    if IDENTITY in values:
        values = {name: Uncompared(value) if callable(value) else value for name, value in values.items()}
    return leaves, (names, tuple(sorted(values.items())))


def _skipped_when_traced(check: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(check)
    def post_init(self: Any, *arguments: Any) -> None:
        try:
            check(self, *arguments)
        except jax.errors.JAXTypeError:  # a range check cannot be made on a value that is being traced
            if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(vars(self))):
                raise

    return post_init


def register(cls: Any) -> None:
    def unflatten(fixed: Any, leaves: Any) -> Any:
        names, settings = fixed
        values = {name: value.value if isinstance(value, Uncompared) else value for name, value in settings}
        return build(cls, dict(zip(names, leaves, strict=True)) | values, names)

    jax.tree_util.register_pytree_node(cls, _flatten, unflatten)
    if "__post_init__" in vars(cls):
        cls.__post_init__ = _skipped_when_traced(cls.__post_init__)
