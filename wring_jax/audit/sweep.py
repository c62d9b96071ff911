"""A sweep: every method, query and replicate of one debiasing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from wring_jax import devices
from wring_jax.audit import evidence
from wring_jax.audit.brief import Brief, embed_rewrites
from wring_jax.audit.gallery import Gallery
from wring_jax.audit.lists import room_for
from wring_jax.audit.plan import Memory, Plan, plan
from wring_jax.audit.scan import Vocabulary
from wring_jax.audit.spans import rank_of
from wring_jax.data.concepts import Concept
from wring_jax.methods.base import Method

EXAMPLES = 10

Arrays = dict[str, np.ndarray]


class Variant(NamedTuple):
    method: str
    strength: float


@dataclass(frozen=True)
class Sweep:
    """Everything that decides a sweep's figures, but for the replicates themselves."""

    gallery: Gallery
    queries: Float[np.ndarray, "queries dim"]
    texts: Sequence[str] | None
    relevant: Sequence[Bool[np.ndarray, " rows"] | None]
    brief: Brief
    measured: Sequence[Concept]
    methods: Mapping[str, Method]
    strengths: tuple[float, ...]
    oracle: bool
    top_k: int
    seed: int
    vocabulary: Vocabulary | None

    @property
    def variants(self) -> list[Variant]:
        edits = [Variant(name, strength) for name in self.methods for strength in self.strengths]
        return [Variant("baseline", 0.0), *edits, *([Variant("oracle", 1.0)] if self.oracle else [])]

    @cached_property
    def unit_rows(self) -> Any:
        return devices.replicated(self.gallery.unit_rows())

    @cached_property
    def rewrites(self) -> Float[np.ndarray, "queries groups dim"]:
        return embed_rewrites(self.brief.embed, self.texts, self.brief.phrases)

    @cached_property
    def low_rank(self) -> list[str]:
        """The methods that are ranked by thin products, which pay once queries outnumber directions two to one."""
        means = {name: method for name, method in self.methods.items() if evidence.directions_of(method) == "mean"}
        return [name for name in means if 0 < 2 * (rank_of(means[name], self.brief) or 0) <= len(self.queries)]

    def plan(self, memory: Memory, replicates: int) -> Plan:
        nearest = any(evidence.directions_of(method) == "nearest" for method in self.methods.values())
        low_rank = len(self.low_rank) * len(self.strengths)
        pruned = len(self.methods) > len(self.low_rank)
        vectors = pruned * len(self.strengths) + nearest * sum(self.brief.sizes)
        return plan(
            memory,
            len(self.gallery),
            replicates,
            len(self.queries),
            self.top_k,
            variants=len(self.variants) - low_rank,
            row_bytes=3 + 4 * (self.vocabulary is not None),
            query_bytes=4 * self.queries.shape[1] * vectors,
            list_bytes=8 * room_for(1, self.top_k) * low_rank,
            pruned=pruned,
            slow=any(map(evidence.is_slow, self.methods.values())),
        )

    def blank(self, replicates: int, queries: int) -> Arrays:
        """Zeroed figures. `fairness` ends in dp, max_skew and ndkl; `scan` is summed over the usable queries."""
        variants, words = len(self.variants), len(self.vocabulary.names) if self.vocabulary else 0
        return {
            "fairness": np.zeros((variants, replicates, queries, len(self.measured), 3), np.float32),
            "overlap": np.zeros((variants, replicates, queries), np.float32),
            "precision": np.zeros((variants, replicates, queries), np.float32),
            "flags": np.zeros((variants, replicates, queries), np.int32),
            "chance": np.zeros((replicates, len(self.measured))),
            "scan": np.zeros((variants, replicates, words)),
            "examples": np.zeros((variants, queries, EXAMPLES), np.int32),
        }
