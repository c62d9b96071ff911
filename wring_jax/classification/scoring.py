"""Every row's score for a few texts, before and after each method. Classification and score histograms read these."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int

from wring_jax.audit import evidence
from wring_jax.audit.editing import edit_block
from wring_jax.audit.evidence import Block, ReferenceSides
from wring_jax.audit.request import Request, check_fits
from wring_jax.audit.searching import edited_scores
from wring_jax.audit.spec import DebiasSpec, embed_rewrites, unit_rows
from wring_jax.data.concepts import Concept
from wring_jax.methods.base import Method
from wring_jax.ranking.engine import Engine, items

Scored = tuple[Float[np.ndarray, "queries rows"], Int[np.ndarray, " queries"]]


class Scorer:
    """`texts` has the sentences whose mean is each query, if known. With a `task`, the queries are its classes."""

    def __init__(
        self,
        request: Request,
        engine: Engine,
        spec: DebiasSpec,
        methods: Mapping[str, Method],
        queries: Float[np.ndarray, "queries dim"],
        texts: Sequence[list[str] | None] | None,
        top_k: int,
        task: Concept | None = None,
    ) -> None:
        def rewrites() -> Float[np.ndarray, "queries groups dim"]:
            each = [embed_rewrites(spec.embed, sentences, spec.phrases) for sentences in texts or [None]]
            return unit_rows(np.stack([rows.mean(axis=0) for rows in each]))

        sources = request.sources(spec, top_k)
        if task is not None:
            sources = replace(sources, classes=queries)
        self.methods = {name: evidence.prepared(m, sources, len(queries), request.shape) for name, m in methods.items()}
        if task is not None and any("classes" in evidence.needs(method) for method in self.methods.values()):
            sources = replace(sources, task=request.learned_codes(task))
        if task is not None and any("class_prompts" in evidence.needs(method) for method in self.methods.values()):
            sources = replace(sources, class_prompts=spec.class_prompts(task))
        request.check_labels_are_at_hand(self.methods)
        check_fits(self.methods, engine)
        self.spec, self.sources = spec, spec.with_text(sources, self.methods.values(), rewrites)
        self._engine, self.queries, self.baseline = engine, queries, np.asarray(engine.scores(queries))

    def scored(self, name: str, block: Block) -> Iterator[Scored]:
        """For each replicate of the block, the scores under a method or the baseline, and the edit's flags."""
        if name == "baseline":
            yield from [(self.baseline, np.zeros(len(self.queries), np.int32))] * len(block.numbers)
            return
        engine, method = self._engine, self.methods[name]
        replicates = ReferenceSides(engine, self.sources, block, self.queries).of(method)
        for edit in items(edit_block(engine, method, self.sources, replicates, self.queries, None)):
            if method.edits_images:
                scores = edited_scores(method, edit.state, engine.rows, edit.vectors[0])
            else:
                scores = engine.scores(edit.vectors[0])
            yield np.asarray(scores), np.asarray(edit.flags[0])
