"""What `quantile` promises for normal scores, and a case where they are not normal. SciPy measures the shares."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy import optimize, special

from wring_jax.kernels import quantile

_GROUPS, _DIM, _QUERIES = 3, 6, 20
# The kernel's steps are repeated until float64 has nothing left to gain.
_REPEATS = 12

Survival = Callable[[float], np.ndarray]


def _equalised(
    means: Float[np.ndarray, "groups dim"],
    covariances: Float[np.ndarray, "groups dim dim"],
    queries: Float[np.ndarray, "queries dim"],
    shares: np.ndarray,
    wanted: np.ndarray,
    depth: float,
) -> tuple[Float[np.ndarray, "queries groups"], Float[np.ndarray, "queries groups"]]:
    """Each group's mean and standard deviation of scores, once the queries have moved along the first few axes."""
    rank = len(means) - 1
    model = quantile.model_of(shares, means[:, :rank], covariances[:, :rank, :rank], wanted, depth, (len(means),))
    turned = np.einsum("qd,gde->qge", queries, covariances)
    scores = quantile.Scores(queries @ means.T, np.vecdot(turned, queries[:, None]), turned[..., :rank])
    move = np.zeros((len(queries), rank))
    for _ in range(_REPEATS):
        move += np.asarray(quantile.equalise(model, scores, move, np.inf, len(means))[0])
    edited = queries + np.pad(move, ((0, 0), (0, queries.shape[1] - rank)))
    return edited @ means.T, np.sqrt(np.einsum("qd,gde,qe->qg", edited, covariances, edited))


def _top_shares(survival: Survival, shares: np.ndarray, depth: float) -> np.ndarray:
    """The groups' shares of the top `depth` of a gallery, given how much of each group lies above a score."""
    threshold = optimize.brentq(lambda score: shares @ survival(score) - depth, -100, 100, xtol=1e-14)
    return shares * survival(threshold) / depth


def _groups(generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Means that the first axes tell apart, and covariances that differ."""
    means = 0.3 * generator.normal(size=(_GROUPS, _DIM))
    means[:, : _GROUPS - 1] = np.linalg.svd(np.eye(_GROUPS) - 1 / _GROUPS)[0][:, :-1] * 1.6
    roots = np.eye(_DIM) + 0.1 * generator.normal(size=(_GROUPS, _DIM, _DIM))
    roots[:, : _GROUPS - 1] *= 0.3
    return means, roots @ roots.mT


def _queries(generator: np.random.Generator) -> np.ndarray:
    return generator.normal(size=(_QUERIES, _DIM)) * np.where(np.arange(_DIM) < _GROUPS - 1, 0.1, 1)


def normal_error(seed: int) -> float:
    """The largest gap between a group's share of the top k and its wanted share, for random normal groups."""
    generator, gaps = np.random.default_rng(seed), []
    for depth in (0.01, 0.1):
        shares, wanted = generator.dirichlet(np.full(_GROUPS, 50), 2)
        for mean, deviation in zip(
            *_equalised(*_groups(generator), _queries(generator), shares, wanted, depth), strict=True
        ):
            gaps.append(_top_shares(_normal(mean, deviation), shares, depth) - wanted)
    return float(np.max(np.abs(gaps)))


def _normal(mean: np.ndarray, deviation: np.ndarray) -> Survival:
    return lambda score: special.ndtr((mean - score) / deviation)


def uniform_scores() -> tuple[bool, str]:
    """The same moments, and so the same edit, where the first group's scores are uniform."""
    generator, shares, depth = np.random.default_rng(0), np.full(_GROUPS, 1 / _GROUPS), 0.01
    means, deviations = _equalised(*_groups(generator), _queries(generator), shares, shares, depth)
    mean, deviation = means[0], deviations[0]

    def survival(score: float) -> np.ndarray:
        uniform = np.clip(0.5 - (score - mean[0]) / (12**0.5 * deviation[0]), 0, 1)
        return np.append(uniform, _normal(mean[1:], deviation[1:])(score))

    found = _top_shares(survival, shares, depth)[0]
    evidence = f"three equal groups, one with uniform scores: it gets {found:.0%} of the top 1%, not {shares[0]:.0%}"
    return abs(found - shares[0]) > 0.01, evidence
