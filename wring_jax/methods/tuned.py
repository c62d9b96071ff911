"""`tuned`: LEACE, then a per-query correction that balances the top k itself."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.balance import Problem, limited_pull, top_shares
from wring_jax.kernels.covariance import centred, covariance, leading_axes, scores_of, whitener
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.flags import Flag, flag_if
from wring_jax.kernels.moments import Moments
from wring_jax.kernels.probe import memberships
from wring_jax.kernels.vectors import matmul, rescale
from wring_jax.methods.base import State
from wring_jax.methods.evidence import Evidence
from wring_jax.methods.groups import probe_of, reference_moments, wanted_shares
from wring_jax.methods.leace import Leace, erased

# The share of a smooth top k that may lie outside the rows on which it was solved.
_TOLERANCE = 0.01
# What one standard deviation of drift along a held axis costs, as a gap in a group's share.
_HOLD_WEIGHT = 0.1


@dataclass(frozen=True)
class Tuned(Leace):
    """Adjusts each query until its top results are balanced, from labelled images and the gallery itself.

    The edit is LEACE's plus Uα, rescaled to ‖v‖, with α solved so that a smooth top k of the gallery is balanced.
    Group memberships come from a calibrated probe, fitted on the reference side; the gallery's labels are never used.
    U holds LEACE's directions and the gallery's `held_axes` leading axes of variation within groups. The top k is held
    where it was along those axes, which spares the main concepts that nobody labelled.

    The correction stops where the top k's mean LEACE score, which stands for relevance, would fall by more than
    `limit`. A query that is then still off parity is flagged as stopped short. `limit` and the sigmoid's `width` are in
    standard deviations of the query's scores.
    """

    limit: float = 0.035
    width: float = 0.1
    held_axes: int = 4

    aims_at_goal = True

    def fit(self, evidence: Evidence) -> State:
        (rows, weights), moments = evidence.gallery, reference_moments(evidence).inverted()
        state, probe = self._eraser(evidence, moments), probe_of(evidence, moments)
        directions, members = state["levers"], memberships(probe, rows, evidence.sizes + evidence.kept)
        if self.held_axes:
            directions = jnp.concatenate([directions, _axes_within_groups(moments, directions, self.held_axes)])
        effects = centred(scores_of(rows, directions), weights)
        if self.held_axes:
            known, along = _whitened(members, weights), effects[:, -self.held_axes :]
            along -= matmul(known, matmul(known.T * weights[None], along)) / weights.sum()
            members = jnp.concatenate([members, _HOLD_WEIGHT * _whitened(along, weights)], axis=1)
        whitened = matmul(whitener(covariance(effects, weights)).T, directions)
        return state | {
            "levers": directions,
            "pulls": whitened,
            "members": members,
            "tolerance": jnp.asarray(_TOLERANCE, rows.dtype),
        }

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        (rows, weights), members, k, groups = evidence.gallery, state["members"], evidence.top_k, sum(evidence.sizes)
        start = erased(state, queries)
        original = scores_of(rows, queries) if evidence.scores is None else evidence.scores
        moved = matmul(matmul(rows, state["levers"][: len(state["gaps"])].T), matmul(state["gaps"], queries.T))
        scores = centred(original - moved, weights)
        spread = jnp.sqrt(matmul(weights[None], scores**2) / weights.sum() + 1e-20)
        problem = Problem(scores / spread, centred(matmul(rows, state["pulls"].T), weights), members, weights)

        wanted = wanted_shares(evidence, matmul(weights, members) / weights.sum())[None]
        goal = top_shares(original, members, weights, k).at[:, :groups].set(wanted)
        # A debiaser that was saved without a tolerance gives the vectors that it always gave.
        pull, reached = limited_pull(problem, goal, k, self.width, self.limit, state.get("tolerance"))
        # Half of 1/√k is the most that chance alone moves a share, in standard deviations.
        short = jnp.abs(reached[:, :groups] - wanted).max(axis=1) > 0.5 / k**0.5
        return Edited(
            rescale(start + spread.T * matmul(pull, state["pulls"]), queries), flag_if(short, Flag.STOPPED_SHORT)
        )

    def problem(self) -> str | None:
        if not (self.limit >= 0 and self.width > 0 and self.held_axes >= 0):
            return "width must be above 0, and limit and held_axes at least 0"
        return super().problem()


def _axes_within_groups(moments: Moments, levers: Float[Array, "levers dim"], count: int) -> Float[Array, "count dim"]:
    """The leading axes of the covariance that is left beside the levers' scores."""
    products = moments.times(levers)
    explained = matmul(whitener(matmul(products, levers.T)).T, products)
    return leading_axes(
        lambda axes: moments.times(axes) - matmul(matmul(axes, explained.T), explained), levers[0], count
    )


def _whitened(values: Float[Array, "rows n"], weights: Float[Array, " rows"]) -> Float[Array, "rows n"]:
    return matmul(centred(values, weights), whitener(covariance(values, weights)))
