"""Every row's score for a few texts, before and after each method. Classification and score histograms read these."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from wring_jax.audit.core import HostStates, Problem, edit, edited_scores
from wring_jax.audit.inputs.concepts import DebiasSpec, embed_rewrites, unit_rows
from wring_jax.audit.inputs.prepare import Inputs
from wring_jax.audit.splits import Split
from wring_jax.audit.sweep import fit_on_host, single_threaded_lapack
from wring_jax.data.concepts import Concept
from wring_jax.methods.base import Method
from wring_jax.ranking.batching import map_in_chunks


def _score_block(problem: Problem, splits: Split, host_states: HostStates, nearest: bool) -> tuple[Array, Array]:
    def of_replicate(place: Array) -> tuple[Array, Array]:
        builder, states = problem.evidence_builder(splits[place]), jax.tree.map(lambda leaf: leaf[place], host_states)
        edits = edit(problem, builder, 0, builder.summaries(problem.methods[0], problem.depths[-1]), states)
        scores = edited_scores(problem, 0, edits)
        return jax.lax.argmax(scores, 0, jnp.int32) if nearest else scores, edits.flags[0]

    with jax.default_matmul_precision("highest"):
        return map_in_chunks(of_replicate, len(splits.number), width=1)


class Scorer:
    """`texts` has the sentences whose mean is each query, if known. With a `task`, the queries are its classes."""

    def __init__(
        self,
        inputs: Inputs,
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

        self.inputs, self.spec = inputs, spec
        self.problem = inputs.problem(spec, methods, queries, rewrites, (top_k,), task)
        self.methods = dict(zip(methods, self.problem.methods, strict=True))

    @cached_property
    def _baseline(self) -> Float[np.ndarray, "queries rows"]:
        return np.asarray(self.inputs.scores(self.problem.queries))  # type: ignore[arg-type]

    def problem_of(self, name: str) -> Problem:
        """The problem with one of its methods alone or, for the baseline, none."""
        methods = () if name == "baseline" else (self.methods[name],)
        return replace(self.problem, methods=methods, strengths=(None,) * len(methods))

    def scores(
        self, name: str, splits: Split, nearest: bool = False
    ) -> tuple[np.ndarray, Int[np.ndarray, "replicates queries"]]:
        """For each replicate, the scores under a method or, with `nearest`, each row's best query; and the flags."""
        if name == "baseline":
            values, count = self._baseline.argmax(axis=0) if nearest else self._baseline, len(splits.number)
            return np.broadcast_to(values, (count, *values.shape)), np.zeros((count, len(self._baseline)), np.int32)
        problem = self.problem_of(name)
        with single_threaded_lapack():
            states = fit_on_host(self.inputs, problem, splits)
            return jax.device_get(self.inputs.run(_score_block, problem, splits, states, nearest=nearest))
