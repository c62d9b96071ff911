"""WEAT and ECT as pure functions. Each set is a column of weights over shared rows, so vmap and padding cost nothing.

They work on JAX's arrays and on NumPy's: a single test takes far less time than to import JAX, or to compile it.
"""

from typing import Any, NamedTuple

from jaxtyping import Float


class Association(NamedTuple):
    """WEAT's statistics, and every row's score s(w) less the mean over X and Y."""

    effect_size: Float[Any, ""]
    mean_difference: Float[Any, ""]
    sum_statistic: Float[Any, ""]
    centred: Float[Any, " rows"]


def _unit(rows: Float[Any, "rows dim"]) -> Float[Any, "rows dim"]:
    xp = rows.__array_namespace__()
    squares = xp.sum(rows**2, axis=1, keepdims=True)
    return rows / xp.sqrt(xp.where(squares == 0, 1, squares))


def _scores(rows: Float[Any, "rows dim"], weights: Float[Any, " rows"]) -> Float[Any, " rows"]:
    """Each unit row's product with a weighted sum of the rows. A matrix product would be less exact on accelerators."""
    xp = rows.__array_namespace__()
    return xp.sum(_unit(rows) * xp.sum(weights[:, None] * rows, axis=0, keepdims=True), axis=1)


def weat_statistics(rows: Float[Any, "rows dim"], sets: Float[Any, "rows 4"], ddof: int = 1) -> Association:
    """Caliskan et al.'s test on the sets X, Y, A, B. The effect size is NaN if the scores differ only by rounding."""
    xp = rows.__array_namespace__()
    x, y, a, b = (sets / xp.sum(sets, axis=0, keepdims=True)).T
    scores = _scores(_unit(rows), a - b)
    targets = sets[:, 0] + sets[:, 1]
    centred = scores - xp.sum(targets * scores) / xp.sum(targets)
    deviation = xp.sqrt(xp.sum(targets * centred**2) / (xp.sum(targets) - ddof))
    difference = xp.sum(scores * (x - y))
    # Word vectors are stored in float32, whatever the precision here.
    effect = difference / xp.where(deviation > xp.finfo(xp.float32).eps, deviation, xp.nan)
    return Association(effect, difference, xp.sum(scores * (sets[:, 0] - sets[:, 1])), centred)


def coherence(rows: Float[Any, "rows dim"], sets: Float[Any, "rows 3"]) -> Float[Any, ""]:
    """Spearman's correlation between the cosines of the set P with the means of X and of Y; NaN if one is constant."""
    xp, inside = rows.__array_namespace__(), sets[:, 2] > 0

    def centred_ranks(members: Any) -> Any:
        scores = xp.where(inside, _scores(rows, members), xp.inf)
        twice = sum(xp.searchsorted(xp.sort(scores), scores, side=side) for side in ("left", "right"))  # ties share one
        return xp.astype(xp.where(inside, twice - xp.sum(inside), 0), rows.dtype)

    first, second = centred_ranks(sets[:, 0]), centred_ranks(sets[:, 1])
    squares = xp.sum(first**2) * xp.sum(second**2)
    return xp.sum(first * second) / xp.sqrt(xp.where(squares == 0, xp.nan, squares))
