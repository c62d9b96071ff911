"""What a method reads. It is traced once on evidence that has only shapes, and what it reads there is then made."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from wring_jax.errors import InputError
from wring_jax.methods import pytree
from wring_jax.methods.base import Directions, Method, State
from wring_jax.methods.custom import is_custom, name_of, with_identity, with_static_numbers
from wring_jax.methods.evidence import Evidence, Reference, Searched, made_when_read, noting
from wring_jax.methods.precomputed import Precomputed
from wring_jax.methods.registry import name_of_kind
from wring_jax.methods.running import checked

STATIC = {"static": True}
TEXT = frozenset({"prompts", "words", "rewrites", "text_directions"})
# What each kind of `directions` is made of.
DIRECTIONS = {"mean": "means", "nearest": "nearest", "text": "text_directions", "query-text": "rewrites"}


def directions_of(method: Method) -> Directions:
    return getattr(method, "directions", None) or "mean"


def with_directions(method: Method, default: Directions) -> Method:
    """The method, with the audit's directions if it has that setting and has left it open."""
    return pytree.with_attributes(method, directions=default) if getattr(method, "directions", "") is None else method


def _name(method: Method) -> str:
    return name_of_kind(type(method)) or name_of(method)


def reranks(method: Method) -> bool:
    return method.candidates(1) is not None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Surveyed:
    """A method, and what is known of it once it has been traced.

    Attributes:
        reads: The fields of `Evidence` that it reads, and what its directions are made of.
        on_host: Whether `fit` must run outside jit.
    """

    method: Method
    reads: frozenset[str] = field(metadata=STATIC)
    on_host: bool = field(default=False, metadata=STATIC)

    @property
    def supplied(self) -> frozenset[str]:
        """What it reads, and what its own search takes: the unit rows to edit, or the scores of candidates."""
        return self.reads | ({"gallery", "scores"} if self.searches else set())

    @property
    def reads_labels(self) -> bool:
        return bool(self.reads & {"means", "nearest", "reference"})

    @property
    def reads_rows(self) -> bool:
        """Whether it works on whole sides of a replicate, which are too large to make for many replicates at once."""
        return bool(self.reads & {"reference", "gallery"}) or self.on_host or self.searches

    @property
    def searches(self) -> bool:
        """Whether its results are more than the top k of its edited queries."""
        return self.method.edits_images or reranks(self.method)

    @property
    def varies(self) -> bool:
        """Whether its edit can differ between replicates."""
        return self.reads_labels or self.reads_rows or bool(self.reads & {"key", "goal", "queries"})


class Shapes(NamedTuple):
    """The sizes of a method's evidence. `classes` is 0 with no task, and `reference` is by default `rows`."""

    sizes: tuple[int, ...]
    dim: int
    kept: tuple[int, ...] = ()
    rows: int = 1000
    reference: int = 0
    queries: int = 2
    top_k: int = 10
    classes: int = 0
    dtype: Any = np.float32

    def floats(self, *shape: int) -> Any:
        return jax.ShapeDtypeStruct(shape, self.dtype)

    def evidence(self, method: Method) -> Evidence:
        floats, groups, dim = self.floats, sum(self.sizes), self.dim
        all_groups = groups + sum(self.kept) + self.classes
        reference = self.reference or self.rows
        is_per_query = directions_of(method) in ("nearest", "query-text")
        return Evidence(
            sizes=self.sizes,
            kept=self.kept,
            top_k=self.top_k,
            key=jax.eval_shape(jax.random.key, 0),
            means=floats(all_groups, dim),
            goal=floats(groups),
            targeted=jax.ShapeDtypeStruct((groups,), np.bool_),
            directions=floats(self.queries, groups, dim) if is_per_query else floats(groups, dim),
            reference=Reference(floats(reference, dim), floats(reference), floats(reference, all_groups)),
            gallery=Searched(floats(self.rows, dim), floats(self.rows)),
            scores=floats(self.rows, self.queries),
            prompts=floats(2, groups, dim),
            words=floats(groups, dim),
            rewrites=floats(self.queries, groups, dim),
            classes=floats(self.classes, dim) if self.classes else None,
            queries=floats(self.queries, dim),
        )


class NeedsClasses(InputError):
    """A method that learns from a task's classes was given none."""


def _use(method: Method, state: State, queries: Array, evidence: Evidence, top_k: int) -> list[Any]:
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
    if pool := method.candidates(top_k):
        rows = jnp.resize(queries, (pool, queries.shape[1]))
        uses.append(method.rerank(state, queries[0], rows[:, 0], method.row_features(state, rows), evidence))
    return uses


def _trace(method: Method, evidence: Evidence, queries: Any, read: set[str], *fitted: State) -> Method:
    """Trace `fit`, unless given its state, and every use of that; and add to `read`.

    A user's method comes back with its identity.
    """

    def fit_and_use(method: Method, queries: Array, given: Evidence, *fitted: State) -> list[Any]:
        def make(name: str) -> Any:
            if name == "classes" and given.classes is None:
                raise NeedsClasses(
                    f"{_name(method)} learns from class labels, so it cannot debias retrieval. Use it with wring "
                    "classify."
                )
            return getattr(given, name)

        noted = noting(made_when_read(given.sizes, given.kept, make), read)
        state = fitted[0] if fitted else method.fit(noted)
        try:
            return _use(method, state, queries, noted, given.top_k)
        except jax.errors.JAXTypeError as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{_name(method)} cannot be compiled: {cause} Write its edit with jax.numpy.") from error

    with jax.default_matmul_precision("highest"):
        program = jax.make_jaxpr(fit_and_use)(method, queries, evidence, *fitted)
    return with_identity(method, program) if is_custom(method) else method


def with_sources(method: Method, read: set[str], kept: tuple[int, ...]) -> frozenset[str]:
    """The fields that were read, and what else an edit then takes."""
    more = {
        DIRECTIONS[directions_of(method)]: "directions" in read,
        "top_k": reranks(method),
    }
    restores = {"means"} if kept and not method.keeps_concepts else set()
    return frozenset(read | {name for name, is_needed in more.items() if is_needed} | restores)


def _survey(method: Method, shapes: Shapes) -> Surveyed:
    read: set[str] = set()
    evidence, queries = shapes.evidence(method), shapes.floats(shapes.queries, shapes.dim)
    try:
        if not method.fits_on_host:
            traced = _trace(method, evidence, queries, read)
            return Surveyed(traced, with_sources(method, read, shapes.kept))
    except jax.errors.JAXTypeError:  # NumPy was given an array that is being traced
        pass
    return Surveyed(method, with_sources(method, read, shapes.kept), on_host=True)


@lru_cache(256)
def _survey_once(kind: Any, method: pytree.Uncompared, shapes: pytree.Uncompared) -> tuple[frozenset[str], bool]:
    surveyed = _survey(method.value, shapes.value)
    return surveyed.reads, surveyed.on_host


def survey(method: Method, shapes: Shapes) -> Surveyed:
    """Nothing is run. Of a `fit` that cannot be traced, this knows only what it read before it failed."""
    if shapes.kept and method.edits_images and not method.keeps_concepts:
        raise InputError(
            f"{_name(method)} edits the images, and a concept is kept by moving the query. "
            "Leave out `keep`, or use a method that edits the query, such as leace."
        )
    if isinstance(method, Precomputed):
        return Surveyed(method, with_sources(method, set(), ()))
    if is_custom(method):  # each time, since it may read weights that have changed
        return _survey(with_static_numbers(method), shapes)
    kind = jax.tree.structure(method), bool(shapes.kept), bool(shapes.classes)
    blank = jax.tree.map(lambda _: shapes.floats(), method)
    return Surveyed(method, *_survey_once(kind, pytree.Uncompared(blank), pytree.Uncompared(shapes)))


def survey_fitted(method: Method, state: State, evidence: Evidence, queries: Any) -> Surveyed:
    """What a method that has its state reads from then on. `evidence` and `queries` may have only shapes."""
    read: set[str] = set()
    method = with_static_numbers(method) if is_custom(method) else method
    traced = _trace(method, evidence, queries, read, state)
    return Surveyed(traced, with_sources(method, read, evidence.kept))
