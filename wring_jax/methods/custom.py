"""Users' own methods: a plain function as a `Method`, the evidence that one reads, and a hash of what it computes."""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.errors import InputError
from wring_jax.kernels.edits import Edited
from wring_jax.methods import pytree
from wring_jax.methods.base import Evidence, Method, Need, State
from wring_jax.methods.running import checked, run_edit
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


def traced_anew(method: Method) -> Method:
    """A copy that matches no compiled code, since a user's code may read weights that have changed.

    Its plain floats are no longer leaves, so Python may branch on them.
    """
    if not is_custom(method):
        return method
    settings = pytree.attributes(method)
    arrays = [name for name in pytree.leaf_names(method) if any(map(pytree.is_array, jax.tree.leaves(settings[name])))]
    return pytree.with_attributes(method, tuple(arrays), _call=object())


def _recording(evidence: Evidence, read: set[str]) -> Evidence:
    class Recording(Evidence):
        def __getattribute__(self, name: str) -> Any:
            read.add(name)
            return super().__getattribute__(name)

    fields = [field.name for field in dataclasses.fields(evidence)]
    static = [field.name for field in dataclasses.fields(evidence) if field.metadata.get("static")]
    jax.tree_util.register_dataclass(Recording, [name for name in fields if name not in static], static)
    return Recording(**vars(evidence))


def _every_use(method: Method, state: State, queries: Array, evidence: Evidence) -> Any:
    """All that an audit asks of a fitted method."""
    uses = [
        run_edit(method, state, queries, evidence, jnp.full(1, 0.5)),
        method.edit_directions(state, evidence),
        method.edit_images(state, queries),
        method.anchors(queries, evidence),
    ]
    if pool := method.candidates(vars(evidence)["top_k"]):
        rows = jnp.resize(queries, (pool, queries.shape[1]))
        uses.append(method.rerank(state, queries[0], rows[:, 0], method.row_features(state, rows), evidence))
    return uses


def _with(method: Method, fit: set[str], edit: set[str]) -> Method:
    fit_needs = tuple(need for need in get_args(Need) if need in {*fit, *method.fit_needs})
    edit_needs = tuple(need for need in get_args(Need) if need in {*edit, *method.edit_needs})
    return pytree.with_attributes(method, fit_needs=fit_needs, edit_needs=edit_needs)


def with_needs(method: Method, queries: Array, evidence_for: Callable[[set[str]], Evidence]) -> Method:
    """A user's method, with the evidence that it reads added to its needs. Nothing is computed.

    `evidence_for` gives the shapes of the evidence for some needs. A method that can be traced with what it has
    declared gets no more than that.
    """
    if not is_custom(method):
        return method

    def trace(needs: set[str]) -> Method:
        def run(queries: Array, evidence: Evidence) -> None:
            state = method.fit(_recording(evidence, fit))
            fitted.append(True)
            _every_use(method, state, queries, _recording(evidence, edit))

        fit: set[str] = set()
        edit: set[str] = set()
        jax.eval_shape(run, queries, evidence_for(needs))
        given = needs | {"means", "top_k"}
        return _with(method, fit & given, edit & given)

    declared: set[str] = {*method.fit_needs, *method.edit_needs}
    fitted: list[bool] = []
    if method.fits_on_host and declared:
        return _with(method, {"means", "top_k"}, set())
    for needs in () if method.fits_on_host else (declared, set(get_args(Need))):
        try:
            fitted.clear()
            return trace(needs)
        except jax.errors.JAXTypeError as error:
            if not fitted:
                break
            raise InputError(
                f"{name_of(method)} cannot be compiled: {str(error).splitlines()[0]} Write its edit with jax.numpy."
            ) from error
        except (AttributeError, TypeError, ValueError):  # as when evidence that was not declared is None
            if needs is not declared:
                raise
    on_host = _with(method, {"means", "top_k", "directions", "reference", "gallery"}, {"directions"})
    return pytree.with_attributes(on_host, fits_on_host=True)


def name_of(method: Method) -> str:
    function = method.function if isinstance(method, Function) else type(method)
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def program_digest(method: Method, queries: Array, evidence: Evidence) -> str | None:
    """A hash of the method's traced program and every array that it reads; None if it runs Python on the host."""
    if method.fits_on_host:
        return None
    program = jax.jit(lambda queries, evidence: _every_use(method, method.fit(evidence), queries, evidence))
    text = program.lower(queries, evidence).as_text()
    flags = [getattr(method, name, None) for name in ("edits_images", "keeps_concepts", "directions", "neighbours")]
    return None if "callback" in text else hashlib.sha256(f"{flags}{text}".encode()).hexdigest()
