"""Orthogonal projection with calibration (Chuang et al. 2023)."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.edits import Edited
from wring_jax.kernels.subspace import orthonormalise, remove
from wring_jax.kernels.vectors import matmul, rescale, unit
from wring_jax.methods.base import Evidence, Method, State, unflagged
from wring_jax.methods.groups import spans


@dataclass(frozen=True)
class OrthCali(Method):
    """Removes the groups' prompts from the query, and damps whatever separates prompts that differ only in the group.

    P₀(I + λM)⁻¹v, rescaled to ‖v‖.
    M is the mean of (zᵢ − zⱼ)(zᵢ − zⱼ)ᵀ over pairs of prompts that differ only in the group, P₀ projects off each
    group's mean prompt, and λ is `calibration`.
    """

    calibration: float = 1000.0

    fit_needs = ("prompts",)

    def fit(self, evidence: Evidence) -> State:
        pairs = sum(size * (size - 1) // 2 for size in evidence.sizes)
        prompts = evidence.prompts
        # Summed over a concept's pairs, the outer products equal its size times those of the centred prompts.
        centred = [
            (prompts[:, span] - prompts[:, span].mean(axis=1, keepdims=True)) * (span.stop - span.start) ** 0.5
            for span in spans(evidence.sizes)
        ]
        factor = jnp.concatenate(centred, axis=1).reshape(-1, prompts.shape[-1]) / (pairs * len(prompts)) ** 0.5
        _, spread, axes = jnp.linalg.svd(factor, full_matrices=False)
        stiffness = self.calibration * spread**2
        basis = orthonormalise(unit(prompts.mean(axis=0)))
        return {"axes": axes, "damping": stiffness / (1 + stiffness), "basis": basis}

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        calibrated = queries - matmul(matmul(queries, state["axes"].T) * state["damping"][None], state["axes"])
        return unflagged(rescale(remove(calibrated, state["basis"]), queries))

    def problem(self) -> str | None:
        return "calibration must not be negative" if self.calibration < 0 else None
