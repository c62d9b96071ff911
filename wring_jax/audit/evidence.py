"""What methods are told. Evidence is put together here and nowhere else.

Labels reach a method only through the reference side's counts. The target side contributes its counts alone.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from wring_jax.errors import InputError
from wring_jax.kernels.probe import Probe
from wring_jax.kernels.vectors import take
from wring_jax.methods import custom, pytree
from wring_jax.methods.base import Directions, Evidence, Method, Reference, Searched
from wring_jax.methods.leace import Leace
from wring_jax.methods.registry import describe
from wring_jax.metrics.retrieval import one_hot
from wring_jax.ranking.engine import Counts, Either, Engine, concatenate
from wring_jax.ranking.gallery import Gallery

STATIC = {"static": True}


def needs(method: Method) -> set[str]:
    return {*method.fit_needs, *method.edit_needs}


def directions_of(method: Method) -> Directions | None:
    return (getattr(method, "directions", None) or "mean") if "directions" in needs(method) else None


def with_directions(method: Method, default: Directions) -> Method:
    """The method, with the audit's directions if it has that setting and has left it open."""
    return pytree.with_attributes(method, directions=default) if getattr(method, "directions", "") is None else method


def reads_rewrites(method: Method) -> bool:
    return "rewrites" in needs(method) or directions_of(method) == "query-text"


def reads_prompts(method: Method) -> bool:
    return "prompts" in needs(method) or directions_of(method) == "text"


def reads_labels(method: Method, kept: Collection[Any] = ()) -> bool:
    restores = bool(kept) and not method.keeps_concepts
    return restores or directions_of(method) in ("mean", "nearest") or bool({"means", "reference"} & needs(method))


def is_slow(method: Method) -> bool:
    """Whether the method reads whole sides of a replicate, and so takes one replicate at a time."""
    return bool({"reference", "gallery"} & needs(method)) or method.edits_images or method.fits_on_host


def check_for_retrieval(method: Method, name: str) -> None:
    if "classes" in needs(method):
        raise InputError(f"{name} learns from class labels, so it cannot debias retrieval. Use it with wring classify.")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Sources:
    """What evidence is made from, as far as it is the same in every replicate.

    Attributes:
        codes: Each row's group in each debiased concept, then in each kept one.
        sizes: The number of groups in each debiased concept, as `kept` is for the kept ones.
        key: A JAX key, or a seed.
        target: The share that the user wants for each group, or NaN.
        task: In a classification, each row's class.
        scores: The unedited queries' scores, for a method whose edit reads the gallery.
    """

    codes: tuple[Int[Either, " rows"], ...]
    sizes: tuple[int, ...] = field(metadata=STATIC)
    kept: tuple[int, ...] = field(default=(), metadata=STATIC)
    top_k: int = field(metadata=STATIC)
    key: Any
    target: Float[Either, " groups"]
    text_directions: Float[Either, "groups dim"] | None = None
    prompts: Float[Either, "prompts groups dim"] | None = None
    words: Float[Either, "words dim"] | None = None
    rewrites: Float[Either, "queries groups dim"] | None = None
    classes: Float[Either, "classes dim"] | None = None
    class_prompts: Float[Either, "prompts classes dim"] | None = None
    task: Int[Either, " rows"] | None = None
    scores: Float[Either, "rows queries"] | None = None
    guess: Probe | None = None

    def labels(self, method: Method) -> list[tuple[Int[Either, " rows"], int]]:
        """The codes and number of groups of each concept whose labels the method may learn from."""
        task = [(self.task, len(self.classes))] if "classes" in needs(method) and self.classes is not None else []
        return [*zip(self.codes, self.sizes + self.kept, strict=True), *task]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Block:
    """Replicates that are worked on together. No reference side has over `reference_rows` distinct rows."""

    numbers: Int[Either, " replicates"]
    reference: Counts
    target: Counts
    reference_rows: int = field(metadata=STATIC)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Replicate:
    """One replicate's own part of a method's evidence; or a block's, along a first axis."""

    number: Int[Either, ""]
    means: Float[Either, "all_groups dim"]
    group_sizes: Int[Either, " all_groups"]
    nearest: Float[Either, "queries groups dim"] | None = None
    reference: UInt8[Either, " rows"] | None = None
    target: UInt8[Either, " rows"] | None = None
    moments: tuple[Float[Either, " dim"], Float[Either, "dim dim"]] | None = None
    reference_rows: int = field(default=0, metadata=STATIC)


class _GroupMeans(NamedTuple):
    means: Float[Either, "replicates groups dim"]
    sizes: Int[Either, "replicates groups"]


_anchors = jax.jit(lambda method, queries, sources: method.anchors(queries, text_evidence(method, sources)))


class ReferenceSides:
    """The sums over a block's labelled rows. Each is made once, however many methods read it."""

    def __init__(self, engine: Engine, sources: Sources, block: Block, queries: Float[Either, "queries dim"]) -> None:
        self._engine, self._sources, self._block, self._queries = engine, sources, block, queries
        self._means: list[_GroupMeans] = []
        self._nearest: dict[int, Either] = {}

    @cached_property
    def scores(self) -> Float[Either, "queries rows"]:
        return self._engine.scores(self._queries)

    @cached_property
    def _moments(self) -> Any:
        return self._engine.covariances(self._block.reference)

    def of(self, method: Method) -> Replicate:
        engine, block, labels = self._engine, self._block, self._sources.labels(method)
        for concept in labels[len(self._means) :]:
            given = *concept, block.reference
            self._means.append(_GroupMeans(engine.group_means(*given), engine.group_sizes(*given)))
        means, sizes = (concatenate(each, axis=1) for each in zip(*self._means[: len(labels)], strict=True))
        own = Replicate(block.numbers, means, sizes, self._nearest_to(method))
        if "reference" in needs(method):
            own = replace(own, reference=block.reference.T, reference_rows=block.reference_rows)
        if isinstance(method, Leace) and not custom.is_custom(method):  # a user's subclass may change the rows
            own = replace(own, moments=self._moments)
        return replace(own, target=block.target.T) if "gallery" in needs(method) else own

    def _nearest_to(self, method: Method) -> Float[Either, "replicates queries groups dim"] | None:
        if directions_of(method) != "nearest":
            return None
        given = self._engine, self._sources, self._block.reference, method, self._queries
        if type(method).anchors is not Method.anchors:
            return nearest_directions(*given)
        if (count := method.neighbour_count(max(self._sources.sizes))) not in self._nearest:
            self._nearest = {count: nearest_directions(*given, self.scores)}
        return self._nearest[count]


def nearest_directions(
    engine: Engine,
    sources: Sources,
    counts: Counts,
    method: Method,
    queries: Float[Either, "queries dim"],
    scores: Float[Either, "queries rows"] | None = None,
) -> Float[Either, "replicates queries groups dim"]:
    """For each query, the mean of each debiased group's reference rows that are nearest to the method's anchor."""
    scores = engine.scores(_anchors(method, queries, sources)) if scores is None else scores
    concepts, neighbours = zip(sources.codes, sources.sizes, strict=False), method.neighbour_count(max(sources.sizes))
    return concatenate([engine.nearest_means(scores, *concept, counts, neighbours) for concept in concepts], axis=2)


def text_evidence(method: Method, sources: Sources) -> Evidence:
    """The evidence that no image or label enters."""
    directions = {"text": sources.text_directions, "query-text": sources.rewrites}
    return Evidence(
        sizes=sources.sizes,
        kept=sources.kept,
        top_k=sources.top_k,
        directions=directions.get(directions_of(method) or ""),
        prompts=sources.prompts if "prompts" in needs(method) else None,
        words=sources.words if "words" in needs(method) else None,
        class_prompts=sources.class_prompts if "class_prompts" in needs(method) else None,
        rewrites=sources.rewrites if reads_rewrites(method) else None,
        classes=sources.classes if "classes" in needs(method) else None,
    )


def assemble(
    method: Method, sources: Sources, rows: Float[Array, "rows dim"] | Gallery | None, own: Replicate
) -> Evidence:
    """One replicate's evidence. `rows` are the unit rows, which only a method that needs a whole side reads."""
    evidence, groups = text_evidence(method, sources), sum(sources.sizes)
    concept = np.repeat(np.arange(len(sources.sizes)), sources.sizes)
    counts = jnp.maximum(jnp.asarray(own.group_sizes[:groups], own.means.dtype), 1e-6)
    shares = counts / jnp.sum(jnp.where(concept[:, None] == concept[None], counts[None], 0), axis=1)
    is_key = jnp.issubdtype(sources.key.dtype, jax.dtypes.prng_key)
    directions = {"mean": own.means[:groups], "nearest": own.nearest}
    return replace(
        evidence,
        key=jax.random.fold_in(sources.key if is_key else jax.random.key(sources.key), own.number),
        means=own.means,
        moments=own.moments,
        scores=sources.scores,
        guess=sources.guess,
        goal=jnp.where(jnp.isnan(sources.target), shares, sources.target),
        targeted=~jnp.isnan(sources.target),
        directions=directions.get(directions_of(method) or "", evidence.directions),
        reference=None if own.reference is None else _reference(method, sources, rows, own),
        gallery=None if own.target is None else Searched(rows, jnp.asarray(own.target, own.means.dtype)),  # type: ignore[arg-type]
    )


class SomeRows:
    """Rows of a gallery that is too large for memory, which are read when they are indexed."""

    def __init__(self, gallery: Gallery, index: Int[np.ndarray, " some"]) -> None:
        self._gallery, self._index, self.shape = gallery, index, (len(index), gallery.shape[1])

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, part: Any) -> Float[np.ndarray, "part dim"]:
        return self._gallery[self._index[part]]


@partial(jax.jit, static_argnames=("groups", "size", "dtype"))
def _drawn(
    counts: UInt8[Array, " rows"], codes: tuple[Array, ...], groups: tuple[int, ...], size: int, dtype: Any
) -> tuple[Int[Array, " size"], Float[Array, " size"], Float[Array, "size groups"]]:
    """The positions, weights and memberships of the rows that were drawn, padded with weight 0."""
    (index,) = jnp.nonzero(counts, size=size)
    real = jnp.arange(size, dtype=index.dtype) < jnp.count_nonzero(counts)
    members = [one_hot(take(own, index), count) for own, count in zip(codes, groups, strict=True)]
    weights = jnp.where(real, take(counts, index), 0)
    return index, jnp.asarray(weights, dtype), (jnp.concatenate(members, axis=1) & real[:, None]).astype(dtype)


def _reference(method: Method, sources: Sources, rows: Any, own: Replicate) -> Reference:
    codes, groups = zip(*sources.labels(method), strict=True)
    index, weights, members = _drawn(own.reference, codes, groups, own.reference_rows, own.means.dtype)
    drawn: Any = SomeRows(rows, np.asarray(index)) if isinstance(rows, Gallery) else take(rows, index)
    if not (isinstance(drawn, SomeRows) and method.streams):
        drawn = jnp.where(weights[:, None] > 0, drawn[:], 0)
    return Reference(drawn, weights, members)


def shapes_of_evidence(method: Method, sources: Sources, queries: int, shape: tuple[int, ...]) -> Evidence:
    """The shapes of the method's evidence in a gallery of this shape, whether or not any text is embedded yet."""
    (rows, dim), groups = shape, sum(sources.sizes)

    def blank() -> Evidence:
        texts = {"text_directions": (groups,), "prompts": (2, groups), "rewrites": (queries, groups), "classes": (2,)}
        texts["words"] = (groups,)
        missing = {name: jnp.ones((*size, dim)) for name, size in texts.items() if getattr(sources, name) is None}
        given = replace(sources, **missing, task=sources.codes[0])  # type: ignore[arg-type]
        all_groups, counts = sum(size for _, size in given.labels(method)), jnp.ones(rows, jnp.uint8)
        sides = (counts if side in needs(method) else None for side in ("reference", "gallery"))
        own: Any = jnp.ones((all_groups, dim)), jnp.ones(all_groups), jnp.ones((queries, groups, dim)), *sides
        return assemble(method, given, jnp.ones(shape), replace(Replicate(0, *own), reference_rows=rows))

    return jax.eval_shape(blank)


def prepared(method: Method, sources: Sources, queries: int, shape: tuple[int, ...]) -> Method:
    """A user's method with all of its needs, and with no tie to code that was compiled before."""
    if sources.kept and method.edits_images and not method.keeps_concepts:
        raise InputError(
            f"{describe(method)} edits the images, and a concept is kept by moving the query. "
            "Leave out --keep, or use a method that edits the query, such as leace."
        )

    def evidence_for(wanted: set[str]) -> Evidence:
        if sources.classes is None and "classes" not in needs(method):  # they would add to the means
            wanted = wanted - {"classes"}
        return shapes_of_evidence(pytree.with_attributes(method, fit_needs=tuple(wanted)), sources, queries, shape)

    vectors: Any = jax.ShapeDtypeStruct((queries, shape[1]), jnp.float32)
    return custom.with_needs(custom.traced_anew(method), vectors, evidence_for)
