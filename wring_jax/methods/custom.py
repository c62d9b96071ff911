"""Users' own methods: a plain function as a `Method`, the evidence that one reads, and a hash of what it computes."""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, get_args

import jax
import jax.numpy as jnp
from jax.extend.core import Literal, jaxpr_as_fun
from jaxtyping import Array, Float

from wring_jax.errors import InputError
from wring_jax.kernels.edits import Edited
from wring_jax.methods import pytree
from wring_jax.methods.base import Evidence, Method, Need, State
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


@jax.tree_util.register_pytree_node_class
class _Recording(Evidence):
    """Evidence that reports the name of each field that is read."""

    @classmethod
    def of(cls, evidence: Evidence, report: Callable[[str], None]) -> "_Recording":
        recording = cls(**vars(evidence))
        vars(recording)["_report"] = report
        return recording

    def __getattribute__(self, name: str) -> Any:
        if report := super().__getattribute__("__dict__").get("_report"):
            report(name)
        return super().__getattribute__(name)

    def tree_flatten(self) -> tuple[list[Evidence], Any]:
        fields = dict(vars(self))
        report = fields.pop("_report", None)
        return [Evidence(**fields)], report

    @classmethod
    def tree_unflatten(cls, report: Any, parts: list[Evidence]) -> "_Recording":
        return cls.of(parts[0], report)


def _call_every_hook(method: Method, state: State, queries: Array, evidence: Evidence) -> list[Any]:
    """The result of each function of a fitted method that an audit calls."""
    edited = checked(type(method).__name__, method.edit(state, queries, evidence), queries)
    uses = [
        edited,
        method.weaken(queries, edited.vectors, evidence, queries[0, 0]),
        method.edit_directions(state, evidence),
        method.edit_images(state, queries),
        method.as_query(state, queries),
        method.anchors(queries, evidence),
    ]
    if pool := method.candidates(vars(evidence)["top_k"]):
        rows = jnp.resize(queries, (pool, queries.shape[1]))
        uses.append(method.rerank(state, queries[0], rows[:, 0], method.row_features(state, rows), evidence))
    return uses


def _needs_read(read: set[str], declared: tuple[Need, ...], method: Method) -> tuple[Need, ...]:
    # To copy the evidence is to read every field, which says nothing of what is used.
    if read >= {"prompts", "words", "rewrites", "class_prompts"} and (method.fit_needs or method.edit_needs):
        read = {"means", "top_k"}
    return tuple(need for need in get_args(Need) if need in declared or need in read - {"moments"})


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


def _with_identity(method: Method, program: Any) -> Method:
    """The method with a hash of its traced program, so that compiled code is used again only if that is the same."""
    return pytree.with_attributes(method, **{pytree.IDENTITY: _program_hash(program) or object()})


def identity_of(method: Method) -> str | None:
    """A hash of all that a traced method computes, but for its array settings; None if it has none."""
    identity = vars(method).get(pytree.IDENTITY)
    return identity if isinstance(identity, str) and not method.fits_on_host else None


def _with_static_numbers(method: Method) -> Method:
    """A copy whose plain floats are no leaves, so that Python may branch on them."""
    settings = pytree.attributes(method)
    arrays = [name for name in pytree.leaf_names(method) if any(map(pytree.is_array, jax.tree.leaves(settings[name])))]
    return pytree.with_attributes(method, tuple(arrays))


def _cannot_be_compiled(method: Method, error: Exception) -> InputError:
    return InputError(
        f"{name_of(method)} cannot be compiled: {str(error).splitlines()[0]} Write its edit with jax.numpy."
    )


def traced(method: Method, queries: Array, evidence: Evidence) -> Method:
    """Find which evidence a user's method reads, and what it computes, by tracing it once. Nothing is run.

    `evidence` has the shape of every field. A method whose `fit` cannot be traced is marked to fit on the host.
    """
    if not is_custom(method):
        return method
    method, is_fitted = _with_static_numbers(method), False
    fit_reads: set[str] = set()
    edit_reads: set[str] = set()

    def fit_and_use(method: Method, queries: Array, evidence: Evidence) -> list[Any]:
        nonlocal is_fitted
        state = method.fit(_Recording.of(evidence, fit_reads.add))
        is_fitted = True
        return _call_every_hook(method, state, queries, _Recording.of(evidence, edit_reads.add))

    program = None
    try:
        if not method.fits_on_host:
            program = jax.make_jaxpr(fit_and_use)(method, queries, evidence)
    except jax.errors.JAXTypeError as error:
        if is_fitted:
            raise _cannot_be_compiled(method, error) from error
    if program is None:
        # Nothing is known of what it reads, so unless it declares its needs, it gets all but text.
        declares_needs = method.fits_on_host and (method.fit_needs or method.edit_needs)
        fit_reads = {"means", "top_k"} if declares_needs else {"means", "top_k", "directions", "reference", "gallery"}
        edit_reads = set() if declares_needs else {"directions"}
    method = pytree.with_attributes(
        method,
        fit_needs=_needs_read(fit_reads, method.fit_needs, method),
        edit_needs=_needs_read(edit_reads, method.edit_needs, method),
    )
    if program is None:
        return pytree.with_attributes(method, fits_on_host=True, **{pytree.IDENTITY: object()})
    return _with_identity(method, program)


def traced_when_fitted(method: Method, state: State, queries: Array, evidence: Evidence) -> Method:
    """As `traced`, for a method that has its state: it finds what the edit reads, even after a fit on the host."""
    if not is_custom(method):
        return method
    method = _with_static_numbers(method)
    reads: set[str] = set()

    def use(method: Method, state: State, queries: Array, evidence: Evidence) -> list[Any]:
        return _call_every_hook(method, state, queries, _Recording.of(evidence, reads.add))

    try:
        program = jax.make_jaxpr(use)(method, state, queries, evidence)
    except jax.errors.JAXTypeError as error:
        raise _cannot_be_compiled(method, error) from error
    reads = {name for name in reads if vars(evidence).get(name) is not None}
    return _with_identity(
        pytree.with_attributes(method, edit_needs=_needs_read(reads, method.edit_needs, method)), program
    )
