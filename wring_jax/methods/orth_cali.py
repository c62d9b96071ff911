"""Orthogonal projection with calibration (Chuang et al. 2023)."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.batching import Widths, map_in_batches
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.subspace import orthonormalise, remove
from wring_jax.kernels.vectors import matmul, rescale, take, unit
from wring_jax.methods.base import Method, State, unflagged
from wring_jax.methods.evidence import Evidence
from wring_jax.methods.groups import spans


@dataclass(frozen=True)
class OrthCali(Method):
    """Removes the groups' prompts from the query, and damps whatever separates prompts that differ only in the group.

    P₀(I + λM)⁻¹v, rescaled to ‖v‖.
    M is the mean of (zᵢ − zⱼ)(zᵢ − zⱼ)ᵀ over pairs of prompts that differ only in the group, P₀ projects off each
    group's mean prompt, and λ is `calibration`.

    `pairs` is "generic" for the groups' prompts, "query" for each query's own rewrites, or "classes" for the rewrites
    of all a task's classes. The authors use the second for retrieval and the third for classification.
    """

    calibration: float = 1000.0
    pairs: str = "generic"

    authors = "pairs=query"

    def fit(self, evidence: Evidence) -> State:
        state = {"basis": orthonormalise(unit(evidence.prompts.mean(axis=0)))}
        if self.pairs == "query":
            return state
        return state | self._damping(evidence.prompts if self.pairs == "generic" else evidence.rewrites, evidence.sizes)

    def _damping(self, prompts: Float[Array, "prompts groups dim"], sizes: tuple[int, ...]) -> State:
        """M's axes, and the share of each that (I + λM)⁻¹ takes away."""
        pairs = sum(size * (size - 1) // 2 for size in sizes)
        # Summed over a concept's pairs, the outer products equal its size times those of the centred prompts.
        centred = [
            (prompts[:, span] - prompts[:, span].mean(axis=1, keepdims=True)) * (span.stop - span.start) ** 0.5
            for span in spans(sizes)
        ]
        factor = jnp.concatenate(centred, axis=1).reshape(-1, prompts.shape[-1]) / (pairs * len(prompts)) ** 0.5
        _, spread, axes = jnp.linalg.svd(factor, full_matrices=False)
        stiffness = self.calibration * spread**2
        return {"axes": axes, "damping": stiffness / (1 + stiffness)}

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        def damped_by_rewrites(query: Array) -> Array:
            damping = self._damping(take(jnp.asarray(evidence.rewrites), query)[None], evidence.sizes)
            return _damped(damping, take(jnp.asarray(queries), query)[None])[0]

        if self.pairs == "query":
            calibrated = map_in_batches(damped_by_rewrites, len(queries), Widths(1, len(queries)))
        else:
            calibrated = _damped(state, queries)
        return unflagged(rescale(remove(calibrated, state["basis"]), queries))

    def problem(self) -> str | None:
        if self.pairs not in ("generic", "query", "classes"):
            return "pairs must be generic, query or classes"
        return "calibration must not be negative" if self.calibration < 0 else None


def _damped(state: State, queries: Float[Array, "queries dim"]) -> Float[Array, "queries dim"]:
    return queries - matmul(matmul(queries, state["axes"].T) * state["damping"][None], state["axes"])
