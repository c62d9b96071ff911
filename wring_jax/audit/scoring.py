"""Every row's score for a few texts, before and after each method. Classification and score histograms read these."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from wring_jax import devices
from wring_jax.audit import evidence
from wring_jax.audit.brief import Brief, embed_rewrites, unit_rows
from wring_jax.audit.editing import edit_block
from wring_jax.audit.gallery import Gallery
from wring_jax.audit.replicates import Block
from wring_jax.data.concepts import Concept
from wring_jax.kernels.vectors import matmul
from wring_jax.methods.base import Method

Scored = tuple[Float[np.ndarray, "queries rows"], Int[np.ndarray, " queries"]]

_edited_scores = jax.jit(lambda method, state, images, vectors: matmul(vectors, method.edit_images(state, images).T))


@dataclass(frozen=True)
class Scorer:
    """`texts` has the sentences whose mean is each query, if known. With a `task`, the queries are its classes."""

    gallery: Gallery
    brief: Brief
    queries: Float[np.ndarray, "queries dim"]
    texts: list[list[str]] | None
    top_k: int
    seed: int
    task: Concept | None = None

    @cached_property
    def baseline(self) -> Float[np.ndarray, "queries rows"]:
        return self.gallery.scores(self.queries)

    @cached_property
    def rewrites(self) -> Float[np.ndarray, "queries groups dim"]:
        each = [embed_rewrites(self.brief.embed, texts, self.brief.phrases) for texts in self.texts or [None]]  # type: ignore[list-item]
        return unit_rows(np.stack([rows.mean(axis=0) for rows in each]))

    @cached_property
    def _unit_rows(self) -> Any:
        return devices.replicated(self.gallery.unit_rows())

    def text_evidence(self, method: Method) -> list[np.ndarray]:
        """The embedded text, other than the queries, that the method will read."""
        prompts = [self.brief.prompts, self.brief.text_directions] if evidence.reads_prompts(method) else []
        return [*prompts, *([self.rewrites] if evidence.reads_rewrites(method) else [])]

    def edited(self, method: Method, block: Block) -> Iterator[Scored]:
        """For each replicate of the block, the scores after the method's edit, and that edit's flags."""
        needs, brief = evidence.needs(method), self.brief
        common = replace(
            evidence.common_evidence(brief, method, self.top_k),
            key=np.uint32(self.seed % 2**32),
            rewrites=self.rewrites if evidence.reads_rewrites(method) else None,
            gallery=self._unit_rows if "gallery" in needs else None,
            classes=self.queries if "classes" in needs else None,
        )
        if self.task and "classes" in needs:
            brief = replace(brief, kept=(*brief.kept, self.task))  # puts the classes' columns last in `members`
        side = evidence.ReferenceSide.of(self.gallery, brief, block.reference)
        edits = edit_block(method, common, side, block, self.queries, (1.0,))
        for column in range(len(block.numbers)):
            vectors = edits.vectors[0, column]
            if method.edits_images:
                scores = np.asarray(_edited_scores(method, edits.states[column], self._unit_rows, vectors))
            else:
                scores = self.gallery.scores(vectors)
            yield scores, edits.flags[0, column]
