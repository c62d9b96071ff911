"""Selective feature imputation (Jung et al. 2024)."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from wring_jax.kernels.edits import Edited
from wring_jax.kernels.vectors import norm, unit
from wring_jax.methods.base import Method, State
from wring_jax.methods.evidence import Evidence
from wring_jax.methods.forest import fit_forest, forest_summary, seed_of


@dataclass(frozen=True)
class SFID(Method):
    """Overwrites the image coordinates that a random forest finds most telling of the group.

    They take their mean over held-out reference rows whose top class probability is under `confidence`. Several
    concepts are taken as their intersections. At most half of the coordinates are overwritten.

    With `text`, a second forest learns the groups' prompts, and the queries' most telling coordinates take the
    prompts' mean, in which every group counts alike.
    """

    coordinates: int = 50
    trees: int = 100
    confidence: float = 0.7
    text: bool = False

    authors = "text=true"
    edits_images = True

    def fit(self, evidence: Evidence) -> State:
        prompts = evidence.prompts if self.text else None  # first, so that a checkpoint's key covers them
        importances, neutral, flags = forest_summary(evidence, self.trees, self.confidence)
        state = {"chosen": self._most_important(importances), "values": jnp.asarray(neutral), "flags": flags}
        if prompts is not None:
            count, groups, dim = prompts.shape
            rows = np.asarray(prompts).reshape(-1, dim)
            forest = fit_forest(rows, np.tile(np.arange(groups), count), None, self.trees, seed_of(evidence))
            state["text_chosen"] = self._most_important(forest.feature_importances_)
            state["text_values"] = jnp.asarray(rows.mean(axis=0))
        return state

    def _most_important(self, importances: Float[np.ndarray, " dim"]) -> Bool[Array, " dim"]:
        ranks = np.argsort(-importances, kind="stable").argsort()
        return jnp.asarray(ranks < min(self.coordinates, len(ranks) // 2))

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        if self.text:
            queries = (
                jnp.where(state["text_chosen"][None], state["text_values"][None], unit(queries))
                * norm(queries)[:, None]
            )
        return Edited(queries, jnp.broadcast_to(state["flags"], queries.shape[:1]))

    def edit_images(self, state: State, images: Float[Array, "rows dim"]) -> Float[Array, "rows dim"]:
        return jnp.where(state["chosen"][None], state["values"][None], images)

    def as_query(self, state: State, queries: Float[Array, "queries dim"]) -> Float[Array, "queries dim"]:
        # The imputed coordinates add the same amount to every image's score.
        return jnp.where(state["chosen"][None], 0, queries)

    def problem(self) -> str | None:
        return "coordinates and trees must be at least 1" if min(self.coordinates, self.trees) < 1 else None
