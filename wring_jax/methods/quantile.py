"""`quantile`: LEACE, then a per-query correction for the groups' different spreads of scores."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.covariance import between, scatter, scores_of, whitener
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.flags import Flag, flag_if
from wring_jax.kernels.probe import Probe, memberships, probabilities
from wring_jax.kernels.quantile import Model, Scores, equalise, model_of
from wring_jax.kernels.vectors import matmul, rescale
from wring_jax.methods.base import Method, State
from wring_jax.methods.evidence import Evidence, Searched, only
from wring_jax.methods.groups import probe_of, reference_moments, wanted_shares
from wring_jax.methods.leace import Leace, erased
from wring_jax.methods.sides import total
from wring_jax.programs import run_once


@dataclass(frozen=True)
class Quantile(Leace):
    """Balances the top results from each group's mean and spread of scores, without keeping the gallery.

    Each group's scores are taken as normal. From the LEACE edit, the query moves along LEACE's directions until one
    threshold admits the wanted share of every group. The groups' moments come from one pass over the gallery, weighted
    by a probe's memberships; the gallery's labels are never used.

    The move stops where the top k's mean LEACE score, which stands for relevance, would fall by more than `limit`
    standard deviations. A query that is then still off parity is flagged as stopped short.

    With `stored`, which a debiaser sets, the fit keeps each group's covariance. Otherwise the edit reads the gallery,
    which gives the same result sooner when the queries are few.
    """

    limit: float = 0.035
    stored: bool = False

    aims_at_goal = True

    def fit(self, evidence: Evidence) -> State:
        moments = reference_moments(evidence).inverted()
        state = self._eraser(evidence, moments) | probe_of(evidence, moments)._asdict()
        directions = state["levers"]
        spread = matmul(moments.times(directions), directions.T)
        whitening = whitener(spread)
        state["whitened_directions"] = matmul(whitening.T, directions)
        # The LEACE edit as a move along the whitened directions.
        state["erasure"] = -matmul(matmul(spread, whitening)[: len(state["gaps"])].T, state["gaps"])
        state["mean"] = moments.mean
        return _with_covariances(state, evidence) if self.stored else state

    def for_service(self, state: State, evidence: Evidence) -> tuple[Method, State]:
        if self.stored:
            return self, state
        evidence = only(evidence, ("gallery", "goal", "targeted", "top_k"))
        return replace(self, stored=True), run_once(_with_covariances, state, evidence)

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        model, scores = _from_covariances(state, queries) if self.stored else _from_gallery(state, queries, evidence)
        move, gaps, cut = equalise(model, scores, matmul(queries, state["erasure"].T), self.limit, evidence.sizes[0])
        # Half of 1/√k is the most that chance alone moves a share, in standard deviations.
        short = cut & (jnp.abs(gaps[:, : sum(evidence.sizes)]).max(axis=1) > 0.5 / evidence.top_k**0.5)
        edited = erased(state, queries) + matmul(move, state["whitened_directions"])
        return Edited(rescale(edited, queries), flag_if(short, Flag.STOPPED_SHORT))

    def problem(self) -> str | None:
        return "limit must be at least 0" if self.limit < 0 else super().problem()


class _Scored(NamedTuple):
    rows: Float[Array, "rows dim"]
    weights: Float[Array, " rows"]
    scores: Float[Array, "rows queries"] | None


def _score_sums(tile: _Scored, state: State, queries: Array, sizes: tuple[int, ...]) -> tuple[Array, ...]:
    """Within each group, the sums of [1, effects] times itself and times the scores, and of the squared scores."""
    directions, groups = state["whitened_directions"], sum(sizes)
    thin = scores_of(tile.rows, jnp.concatenate([state["slopes"], directions]))
    members = probabilities(thin[:, :groups] + state["intercepts"][None], sizes) * tile.weights[:, None]
    effects = thin[:, groups:] - matmul(directions, state["mean"])[None]
    scores = scores_of(tile.rows, queries) if tile.scores is None else tile.scores
    scores -= matmul(queries, state["mean"])[None]
    terms = jnp.concatenate([jnp.ones_like(effects[:, :1]), effects], axis=1)
    weighted = (members[:, :, None] * terms[:, None]).reshape(len(terms), -1).T
    shape = (members.shape[1], terms.shape[1], -1)
    return matmul(weighted, terms).reshape(shape), matmul(weighted, scores).reshape(shape), matmul(members.T, scores**2)


def _from_gallery(state: State, queries: Array, evidence: Evidence) -> tuple[Model, Scores]:
    gallery = _Scored(evidence.gallery.rows, evidence.gallery.weights, evidence.scores)
    sums = total(
        gallery,
        _score_sums,
        state,
        queries,
        width=sum(evidence.sizes + evidence.kept) ** 2,
        sizes=evidence.sizes + evidence.kept,
    )
    groups, scores = _moments(*sums)
    return _model(evidence, *groups), scores


@jax.jit
def _moments(term_sums: Array, mixed: Array, squares: Array) -> tuple[tuple[Array, Array, Array], Scores]:
    """From the sums: each group's size and the mean and covariance of its effects, then the moments of its scores."""
    counts = jnp.maximum(term_sums[:, 0, 0], 1e-6)
    term_sums, mixed, squares = (
        term_sums / counts[:, None, None],
        mixed / counts[:, None, None],
        squares / counts[:, None],
    )
    effects, mean = term_sums[:, 0, 1:], mixed[:, 0]
    covariance = (mixed[:, 1:] - effects[..., None] * mean[:, None]).transpose(2, 0, 1)
    spreads = term_sums[:, 1:, 1:] - effects[:, None] * effects[..., None]
    return (counts, effects, spreads), Scores(mean.T, (squares - mean**2).T, covariance)


def _row_sums(tile: Searched, state: State, sizes: tuple[int, ...]) -> tuple[Array, ...]:
    members = memberships(Probe(state["slopes"], state["intercepts"]), tile.rows, sizes) * tile.weights[:, None]
    deviations = tile.rows - state["mean"][None]
    return members.sum(axis=0), matmul(members.T, deviations), jax.lax.map(partial(scatter, deviations), members.T)


def _with_covariances(state: State, evidence: Evidence) -> State:
    counts, sums, scatters = total(evidence.gallery, _row_sums, state, sizes=evidence.sizes + evidence.kept)
    counts, directions = jnp.maximum(counts, 1e-6), state["whitened_directions"]
    means = sums / counts[:, None]
    covariances = scatters / counts[:, None, None] - means[:, None] * means[..., None]
    model = _model(evidence, counts, matmul(means, directions.T), jax.vmap(between, (None, 0))(directions, covariances))
    stored = {f"model_{name}": array for name, array in model._asdict().items()}
    return state | stored | {"group_means": means, "group_covariances": covariances}


def _from_covariances(state: State, queries: Array) -> tuple[Model, Scores]:
    groups, dim = state["group_means"].shape
    products = matmul(queries, state["group_covariances"].reshape(-1, dim).T).reshape(-1, groups, dim)
    variance, covariance = (
        jnp.sum(products * queries[:, None], axis=2),
        matmul(products, state["whitened_directions"].T),
    )
    model = Model(*(state[f"model_{name}"] for name in Model._fields))
    return model, Scores(matmul(queries, state["group_means"].T), variance, covariance)


def _model(evidence: Evidence, counts: Array, effect_means: Array, effect_covariances: Array) -> Model:
    size, sizes = evidence.gallery.weights.sum(), evidence.sizes + evidence.kept
    wanted = wanted_shares(evidence, counts / size)
    return model_of(counts / size, effect_means, effect_covariances, wanted, evidence.top_k / size, sizes)
