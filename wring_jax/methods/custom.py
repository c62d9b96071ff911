"""Users' own methods: a plain function as a `Method`, and a hash of what it computes."""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import jax
from jax.extend.core import Literal, jaxpr_as_fun
from jaxtyping import Array, Float

from wring_jax.errors import InputError
from wring_jax.kernels.edits import Edited
from wring_jax.methods import pytree
from wring_jax.methods.base import Method, State
from wring_jax.methods.evidence import Evidence
from wring_jax.methods.running import checked
from wring_jax.methods.subspace import SubspaceMethod


@dataclasses.dataclass(frozen=True)
class Function(SubspaceMethod):
    """`function(queries, directions)`. Where each query has directions of its own, it is called for one at a time."""

    function: Callable[..., Array] | Any = None

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        function, signature = self.function, inspect.signature(self.function)
        if "sizes" in signature.parameters:
            function = partial(function, sizes=evidence.sizes)
        try:
            signature.bind_partial(queries, evidence.directions)
        except TypeError as error:
            raise InputError(f"{name_of(self)} must take two arguments: the queries and the directions.") from error

        def edited(queries: Array, directions: Array) -> Edited:
            return checked(name_of(self), function(queries, directions), queries)

        if evidence.directions.ndim == 2:
            return edited(queries, evidence.directions)
        return jax.tree.map(lambda part: part[:, 0], jax.vmap(edited)(queries[:, None], evidence.directions))


def is_custom(method: Method) -> bool:
    """Whether the method runs code from outside the library, which may change between two calls."""
    return isinstance(method, Function) or not type(method).__module__.startswith("wring_jax.")


def name_of(method: Method) -> str:
    function = method.function if isinstance(method, Function) else type(method)
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def _constants(program: Any) -> Iterator[Any]:
    """The arrays that a traced program, or any within it, closes over."""
    yield from getattr(program, "consts", ())
    for step in program.eqns:
        for setting in jax.tree.leaves(step.params):
            if hasattr(setting, "eqns"):
                yield from _constants(setting)


def _steps(program: Any) -> tuple[Any, ...]:
    """A value that is equal for two traces only if they take the same steps. It is far quicker than lowering them."""
    numbers: dict[Any, int] = {}

    def named(atoms: Any) -> tuple[Any, ...]:
        return tuple(
            (atom.aval, pytree.on_host(atom.val).tobytes())
            if isinstance(atom, Literal)
            else (atom.aval, numbers.setdefault(atom, len(numbers)))
            for atom in atoms
        )

    inputs = named([*program.constvars, *program.invars])
    steps = [(step.primitive, *step.params.items(), named(step.invars), named(step.outvars)) for step in program.eqns]
    return inputs, *steps, named(program.outvars)


@lru_cache(16)
def _lowered_hash(steps: tuple[Any, ...], constants: str, program: pytree.Uncompared) -> str | None:
    staged = jax.jit(jaxpr_as_fun(program.value), keep_unused=True).trace(*program.value.in_avals)
    text = staged.lower(lowering_platforms=(jax.default_backend(),)).as_text()
    # JAX may leave large constants out of the text.
    return None if "callback" in text else hashlib.sha256((text + constants).encode()).hexdigest()


def _program_hash(program: Any) -> str | None:
    """None for a program that calls back into Python, or closes over a value that is being traced or can change."""
    digest = hashlib.sha256()
    for value in _constants(program):
        if isinstance(value, jax.core.Tracer | jax.Ref):
            return None
        digest.update(pytree.on_host(value).tobytes())
    return _lowered_hash(_steps(program), digest.hexdigest(), pytree.Uncompared(program))


def with_identity(method: Method, program: Any) -> Method:
    """The method with a hash of its traced program, so that compiled code is used again only if that is the same."""
    return pytree.with_attributes(method, **{pytree.IDENTITY: _program_hash(program) or object()})


def identity_of(method: Method) -> str | None:
    """A hash of all that a traced method computes, but for its array settings; None if it has none."""
    identity = vars(method).get(pytree.IDENTITY)
    return identity if isinstance(identity, str) else None


def with_static_numbers(method: Method) -> Method:
    """A copy whose plain floats are no leaves, so that Python may branch on them."""
    settings = pytree.attributes(method)
    arrays = [name for name in pytree.leaf_names(method) if any(map(pytree.is_array, jax.tree.leaves(settings[name])))]
    return pytree.with_attributes(method, tuple(arrays))
