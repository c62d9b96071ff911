"""Selective feature imputation (Jung et al. 2024)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from wring_jax.kernels.edits import Edited
from wring_jax.kernels.flags import Flag, flag_if
from wring_jax.methods.base import Evidence, Method, State
from wring_jax.methods.groups import spans

_HELD_OUT = 0.25


@dataclass(frozen=True)
class SFID(Method):
    """Overwrites the image coordinates that a random forest finds most telling of the group.

    They take their mean over held-out reference rows whose top class probability is under `confidence`. Several
    concepts are taken as their intersections. At most half of the coordinates are overwritten.
    """

    coordinates: int = 50
    trees: int = 100
    confidence: float = 0.7

    fit_needs = ("reference",)
    edits_images = True
    fits_on_host = True

    def fit(self, evidence: Evidence) -> State:
        from sklearn.ensemble import RandomForestClassifier

        rows, weights, members = map(np.asarray, evidence.reference)
        members = members[:, : sum(evidence.sizes)]
        usable = np.all([members[:, span].any(axis=1) for span in spans(evidence.sizes)], axis=0) & (weights > 0)
        groups = np.unique(members, axis=0, return_inverse=True)[1].reshape(-1)
        seed = int(jax.random.bits(evidence.key, dtype=jnp.uint32))
        order = np.random.default_rng(seed).permutation(np.flatnonzero(usable))
        held_out, train = np.split(order, [int(_HELD_OUT * len(order))])

        chosen, unsure = np.zeros(rows.shape[1], bool), held_out[:0]
        if len(held_out):
            forest = RandomForestClassifier(self.trees, random_state=seed, n_jobs=-1)
            forest.fit(rows[train], groups[train], sample_weight=weights[train])
            ranked = np.argsort(-forest.feature_importances_, kind="stable")
            chosen[ranked[: min(self.coordinates, len(ranked) // 2)]] = True
            unsure = held_out[forest.predict_proba(rows[held_out]).max(axis=1) < self.confidence]
        values = weights[unsure] @ rows[unsure] / max(weights[unsure].sum(), 1)
        flags = flag_if(len(unsure) == 0, Flag.NO_UNSURE_ROWS)
        return {"chosen": jnp.asarray(chosen), "values": jnp.asarray(values), "flags": flags}

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        return Edited(queries, jnp.broadcast_to(state["flags"], queries.shape[:1]))

    def edit_images(self, state: State, images: Float[Array, "rows dim"]) -> Float[Array, "rows dim"]:
        return jnp.where(state["chosen"][None], state["values"][None], images)

    def as_query(self, state: State, queries: Float[Array, "queries dim"]) -> Float[Array, "queries dim"]:
        # The imputed coordinates add the same amount to every image's score.
        return jnp.where(state["chosen"][None], 0, queries)

    def problem(self) -> str | None:
        return "coordinates and trees must be at least 1" if min(self.coordinates, self.trees) < 1 else None
