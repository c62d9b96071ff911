"""What methods are told about a block of replicates.

Labels pass through one place, `ReferenceSide`, which multiplies them by the reference counts. The target side
contributes its counts alone.
"""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from wring_jax import devices
from wring_jax.audit.brief import Brief
from wring_jax.audit.gallery import Gallery
from wring_jax.audit.lists import Weights, best_first
from wring_jax.errors import InputError
from wring_jax.methods.base import Directions, Evidence, Method, Need, Reference


def needs(method: Method) -> set[Need]:
    return {*method.fit_needs, *method.edit_needs}


def directions_of(method: Method) -> Directions | None:
    return (getattr(method, "directions", None) or "mean") if "directions" in needs(method) else None


def with_directions(method: Method, default: Directions) -> Method:
    """The method, with the audit's directions if it has that setting and has left it open."""
    return dataclasses.replace(method, directions=default) if getattr(method, "directions", "") is None else method  # type: ignore[call-arg]


def reads_rewrites(method: Method) -> bool:
    return "rewrites" in needs(method) or directions_of(method) == "query-text"


def reads_prompts(method: Method) -> bool:
    return "prompts" in needs(method) or directions_of(method) == "text"


def is_slow(method: Method) -> bool:
    """Whether the method reads whole sides of a replicate, and so takes one replicate at a time."""
    return bool({"reference", "gallery"} & needs(method)) or method.edits_images or method.fits_on_host


def check_for_retrieval(method: Method, name: str) -> None:
    if "classes" in needs(method):
        raise InputError(f"{name} learns from class labels, so it cannot debias retrieval. Use it with wring classify.")


def common_evidence(brief: Brief, method: Method, top_k: int) -> Evidence:
    """The part that is the same for every replicate and query."""
    return Evidence(
        sizes=brief.sizes,
        kept=tuple(len(concept.groups) for concept in brief.kept),
        top_k=top_k,
        goal=brief.goal,
        targeted=~np.isnan(brief.goal),
        directions=brief.text_directions if directions_of(method) == "text" else None,
        prompts=brief.prompts if "prompts" in needs(method) else None,
    )


class ReferenceSide:
    """The labelled rows of a block's replicates: for each group, its rows and their reference counts."""

    def __init__(self, gallery: Gallery, members: Sequence[Int[np.ndarray, " _"]], counts: Weights) -> None:
        self.gallery, self._members, self._counts = gallery, members, counts

    @classmethod
    def of(cls, gallery: Gallery, brief: Brief, counts: Weights) -> "ReferenceSide":
        concepts = (*brief.concepts, *brief.kept)
        return cls(gallery, [np.flatnonzero(c.codes == g) for c in concepts for g in range(len(c.groups))], counts)

    @cached_property
    def means(self) -> Float[np.ndarray, "replicates groups dim"]:
        means = devices.in_threads(lambda rows: self.gallery.weighted_mean(rows, self._counts[rows]), self._members)
        return np.stack(means, axis=1)

    @cached_property
    def lacks_a_group(self) -> Bool[np.ndarray, " replicates"]:
        return np.any([self._counts[rows].max(axis=0, initial=0) == 0 for rows in self._members], axis=0)

    def nearest(
        self, scores: Float[np.ndarray, "queries rows"], groups: int, neighbours: int
    ) -> Float[np.ndarray, "replicates queries groups dim"]:
        """For each query, the mean of the rows that score highest in each of the first `groups` groups."""
        means = np.empty((self._counts.shape[1], len(scores), groups, self.gallery.rows.shape[1]), np.float32)

        def fill(query: int) -> None:
            for group, rows in enumerate(self._members[:groups]):
                taken = best_first(scores[query].take(rows), rows, self._counts, neighbours)
                means[:, query, group] = self.gallery.weighted_mean(*taken)

        devices.in_threads(fill, range(len(scores)))
        return means

    def rows(self, replicates: slice) -> Reference:
        """The rows that each replicate drew, padded with weight 0 to one of a few lengths."""
        counts = self._counts[:, replicates].T
        step = -(-int(counts[0].sum()) // 4)
        length = -(-np.count_nonzero(counts, axis=1).max() // step) * step
        shapes: Any = [(self.gallery.rows.shape[1],), (), (len(self._members),)]
        side = Reference(*(np.zeros((len(counts), length, *shape), np.float32) for shape in shapes))  # type: ignore[arg-type]
        for replicate, weights in enumerate(counts):
            drawn = np.flatnonzero(weights)
            side.rows[replicate, : len(drawn)] = self.gallery.unit_rows(drawn)
            side.weights[replicate, : len(drawn)] = weights[drawn]
            for group, rows in enumerate(self._members):
                side.members[replicate, np.searchsorted(drawn, rows[weights[rows] > 0]), group] = 1
        return side
