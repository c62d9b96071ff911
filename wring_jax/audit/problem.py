"""The arguments of the pure calls, such as `evaluate`: checked, and made into what the core takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from wring_jax import limits
from wring_jax.audit.core import Labels, Task
from wring_jax.audit.evidence import SUPPLIED, Sources, Sums, directly
from wring_jax.audit.inputs.settings import check_strength, settle_depths
from wring_jax.audit.splits import Split
from wring_jax.data.concepts import Concept
from wring_jax.errors import InputError
from wring_jax.kernels.batching import Widths, chunked_call
from wring_jax.kernels.vectors import as_vectors, dot, scaled_norm, unit
from wring_jax.methods import registry
from wring_jax.methods.base import Directions, Method, unflagged
from wring_jax.methods.custom import name_of
from wring_jax.methods.precomputed import Fix, Precomputed
from wring_jax.methods.survey import DIRECTIONS, TEXT, Shapes, Surveyed, survey, with_directions
from wring_jax.metrics.scores import check_depth, checked_groups, in_range
from wring_jax.ranking.gallery import Gallery, Side
from wring_jax.ranking.threshold import ABSENT, WORD, top_mask


def _as_method(method: Any, queries: Any, directions: Directions, strength: Any) -> Method:
    if isinstance(method, Fix):
        return method._serve_vectors(jnp.asarray(queries), strength)
    if method is None or isinstance(method, jax.Array | np.ndarray):
        return Precomputed(unflagged(jnp.asarray(queries if method is None else method, queries.dtype)))
    return with_directions(registry.get(method), directions)


def _checked_text(evidence: Mapping[str, Any], shapes: Shapes) -> dict[str, Float[Array, "..."]]:
    """The embedded text, at unit length but for directions."""
    groups, dim = int(shapes.sizes[0]), shapes.dim
    wanted: dict[str, tuple[int | str, ...]] = {
        "rewrites": (shapes.queries, groups, dim),
        "prompts": ("prompts", groups, dim),
        "words": ("words", dim),
        "text_directions": (groups, dim),
        "classes": (shapes.classes or "classes", dim),
        "class_prompts": ("prompts", shapes.classes or "classes", dim),
    }
    if not isinstance(evidence, Mapping) or evidence.keys() - wanted.keys():
        raise InputError(f"evidence must be a dict with some of: {', '.join(wanted)}.")
    text = {name: jnp.asarray(getattr(each, "embeddings", each), shapes.dtype) for name, each in evidence.items()}
    for name, vectors in text.items():
        sizes = zip(wanted[name], vectors.shape, strict=False)
        if vectors.ndim != len(wanted[name]) or any(isinstance(size, int) and size != own for size, own in sizes):
            raise InputError(
                f"evidence[{name!r}] has shape {vectors.shape}. Give ({', '.join(map(str, wanted[name]))})."
            )
    return {name: vectors if name == "text_directions" else unit(vectors) for name, vectors in text.items()}


def _one_key(key: Any) -> PRNGKeyArray:
    if getattr(key, "dtype", None) == np.uint32 and key.ndim == 1:
        key = jax.random.wrap_key_data(key)
    if not isinstance(key, jax.Array) or not jnp.issubdtype(key.dtype, jax.dtypes.prng_key) or key.ndim:
        raise InputError("key must be one random key, such as jax.random.key(0). Sweep several with jax.vmap.")
    return key


def problem_of(
    method: Any,
    gallery: Any,
    queries: Any,
    groups: Any,
    key: PRNGKeyArray,
    num_groups: int,
    top_k: int | None,
    watch: Mapping[str, tuple[Any, int]] | None,
    reference: float,
    target: Any,
    directions: Directions,
    strength: Any,
    evidence: Mapping[str, Any] | None,
    task: Any = None,
) -> "Problem":
    """With a `task`, each row's class, the queries are the classes, and `top_k` is None."""
    rows, queries = as_vectors(**{"gallery": gallery, "queries" if task is None else "classes": queries})
    if rows.ndim != 2 or queries.shape[1:] != rows.shape[1:]:
        raise InputError(f"gallery has shape {rows.shape} and queries {queries.shape}. Pass (rows, dim) for each.")
    if not isinstance(directions, str) or directions not in DIRECTIONS:
        raise InputError(f"directions must be one of {', '.join(DIRECTIONS)}. Give vectors as `evidence`.")
    if isinstance(reference, jax.core.Tracer):
        raise InputError("reference sets the shapes of a replicate, so it cannot be traced. Loop over its values.")
    if not isinstance(np.asarray(reference).tolist(), Real) or not (
        0 <= reference < 1 or (reference in range(2, len(rows)))
    ):
        raise InputError(f"reference is {reference}. Give a share from 0 to under 1, such as 0.2, or a number of rows.")
    searched = len(rows) - round(reference * len(rows) if reference < 1 else reference)
    top_k = settle_depths(None, searched, "gallery")[0] if task is not None else top_k
    check_depth(top_k, searched)  # type: ignore[arg-type]
    goal = None if target is None else as_vectors(target=target)[0].astype(rows.dtype)
    if goal is not None and goal.shape != (num_groups,):
        raise InputError(f"target has shape {goal.shape}. Give a share for each of {num_groups} groups.")
    if isinstance(strength, Real | str):
        check_strength(strength)  # type: ignore[arg-type]
    strength = None if strength is None else jnp.asarray(strength, rows.dtype)
    if strength is not None and strength.ndim:
        raise InputError(f"strength has shape {strength.shape}. Give one number, and sweep several with jax.vmap.")
    if not isinstance(watch or {}, Mapping) or any(
        np.iterable(pair) and len(pair) != 2 for pair in (watch or {}).values()
    ):
        raise InputError("watch must be a dict from each name to its (groups, num_groups).")
    concepts = [(groups, num_groups, goal), *((*concept, None) for concept in (watch or {}).values())]
    measured = tuple(Concept.unnamed(checked_groups(codes, len(rows), n), n, shares) for codes, n, shares in concepts)
    limits.check(max(len(concept.groups) for concept in measured), limits.GROUPS, "groups", "Pool the rare ones.")
    classes = 0 if task is None else len(queries)
    truth = Concept.unnamed(checked_groups(task, len(rows), classes, "task"), classes, None) if classes else None

    chosen, dim = _as_method(method, queries, directions, strength), rows.shape[1]
    shapes = Shapes((num_groups,), dim, (), len(rows), 0, len(queries), top_k, classes, rows.dtype)  # type: ignore[arg-type]
    surveyed, text = survey(chosen, shapes), _checked_text({} if evidence is None else evidence, shapes)
    if surveyed.on_host:
        raise InputError(f"{name_of(chosen)} is fitted on the host, so only run_audit and classify can run it.")
    if missing := sorted(surveyed.reads & TEXT - text.keys()):
        raise InputError(f"{name_of(chosen)} needs text. Give its {missing[0]} in `evidence`, as text_evidence does.")
    if searched == len(rows) and surveyed.reads_labels:
        raise InputError(f"{name_of(chosen)} learns from labels, and reference leaves it no rows. Raise it.")
    if strength is None and isinstance(method, Fix):
        strength = jnp.asarray(method._strength, rows.dtype)
    return Problem(surveyed, rows, queries, measured, _one_key(key), strength, text, truth, int(shapes.top_k), searched)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """The arguments, checked. The rows and queries keep their lengths. The first concept is the debiased one."""

    surveyed: Surveyed
    rows: Float[Array, "rows dim"]
    queries: Float[Array, "queries dim"]
    measured: tuple[Concept, ...]
    key: PRNGKeyArray
    strength: Float[Array, ""] | None
    text: dict[str, Float[Array, "..."]]
    task: Concept | None
    top_k: int = field(metadata={"static": True})
    searched: int = field(metadata={"static": True})

    @property
    def shared(self) -> tuple[Any, ...]:
        """The large arrays, which are seldom vmapped."""
        return self.rows, self.queries, [concept.codes for concept in self.measured]


def prepared_from(shared: tuple[Any, ...]) -> tuple[Any, ...]:
    """What all keys share: the gallery, what is supplied to methods, the codes, and whether every row is sound."""
    # A gallery that the caller closes over is a constant, on which XLA would do slow arithmetic while compiling.
    rows, queries, codes = jax.lax.optimization_barrier(shared)
    squares, queries = dot(rows, rows), unit(queries)
    # `scaled_norm` allows for squares that overflow, which costs another pass over the gallery.
    is_usual = jnp.all((squares > 1e-20) & (squares < 1e30))
    lengths = jax.lax.cond(is_usual, lambda: jnp.sqrt(squares), lambda: scaled_norm(rows))
    gallery = Gallery(rows, 1 / lengths)
    supplied = {"queries": queries, "gallery": gallery.unit(), "scores": gallery.scores(queries)}
    return gallery, supplied, codes, jnp.all((lengths > 0) & (lengths < jnp.inf))


def _draw(key: PRNGKeyArray, rows: int, searched: int) -> Split:
    """The reference side is the rows with the highest random numbers, which takes a threshold and no permutation."""

    def is_reference(_: Any) -> Bool[Array, " rows"]:
        draws = (jax.random.bits(key, (rows,), jnp.uint32) >> 1).astype(jnp.int32)
        padded = jnp.pad(draws, (0, -rows % WORD), constant_values=ABSENT)
        return top_mask(padded[:, None], rows - searched)[:rows, 0]

    # A CPU takes a few keys at a time, since the generator's many passes then stay in its cache.
    counts = chunked_call(is_reference, Widths.of(4 * rows)) if searched < rows else jnp.zeros(rows, bool)
    counts = counts.astype(jnp.uint8)
    return Split(jnp.uint32(0), Side(counts, rows - searched), Side(1 - counts, searched))


def one_replicate(problem: Problem, prepared: tuple[Any, ...]) -> tuple[Task, Split, dict[str, Any], Labels, Array]:
    """What the core takes for the split that the key draws, and whether the values are sound."""
    (gallery, supplied, codes, is_sound), (split_key, method_key) = prepared, jax.random.split(problem.key)
    concepts = [replace(concept, codes=own) for concept, own in zip(problem.measured, codes, strict=True)]
    goals = [jnp.full(len(c.groups), jnp.nan, gallery.rows.dtype) if c.goal is None else c.goal for c in concepts]
    for concept in concepts:
        is_sound &= in_range(concept.codes, len(concept.groups))
    if (goal := concepts[0].goal) is not None:
        is_sound &= (jnp.abs(goal.sum() - 1) < 0.011) & jnp.all(goal >= 0)

    surveyed, k, split = problem.surveyed, problem.top_k, _draw(split_key, len(gallery.rows), problem.searched)
    queries = supplied["queries"]
    sources = Sources(gallery=gallery, debiased=(concepts[0],), task=problem.task, key=method_key, queries=queries)
    supplied = supplied | {"classes": problem.task and queries} | problem.text
    if problem.task is not None:
        is_sound &= in_range(problem.task.codes, len(queries))
    read = {name: supplied.get(name) for name in surveyed.supplied & SUPPLIED | {"scores"}}
    task = Task(surveyed, sources, read, None if problem.strength is None else problem.strength[None], k, k)
    sums = Sums(sources, split, supplied.get, directly).read_by(surveyed)
    narrow = [c.codes[None].astype(np.min_scalar_type(-len(c.groups))) for c in concepts]
    return task, split, sums, Labels(narrow, [jnp.asarray(goal)[None] for goal in goals]), is_sound
