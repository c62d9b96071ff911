"""Which method to use and why, and how the methods compare, in sentences that claim no more than the replicates."""

from typing import Any, NamedTuple

import pandas as pd

from wring_jax.audit.scan import LEAST_REPLICATES
from wring_jax.formatting import joined, percent, points
from wring_jax.metrics.significance import LEVEL
from wring_jax.report.debiasing import Debiasing
from wring_jax.report.verdict import is_biased

# Methods that remove this much of what the best removes count as equal, and their side effects decide.
NEARLY = 0.9
# A method must remove this much of the gap to be recommended.
WORTH = 0.1


class Recommendation(NamedTuple):
    method: str | None
    reason: str

    def __str__(self) -> str:
        return f"{self.method}. {self.reason}" if self.method else self.reason


def recommend(debiasing: Debiasing) -> Recommendation:
    before = [debiasing.rows["baseline", concept] for concept in debiasing.concepts]
    if all(pd.isna(row.p_value) for row in before):
        return Recommendation(None, "None, since the gap was not tested.")
    if not any(map(is_biased, before)):
        return Recommendation(None, "No fix, since there is no evidence of bias to remove.")
    if not debiasing.methods:
        return Recommendation(None, "No method was run. Name some with --methods.")
    gaps = debiasing.replicates("dp", debiasing.concepts)
    changes = {name: debiasing.estimate(gaps[name] - gaps["baseline"]) for name in debiasing.methods}
    removed = {
        name: -float(change.mean)
        for name, change in changes.items()
        if -change.mean > WORTH * gaps["baseline"].mean() and debiasing.rows[name, before[0].concept].undefined < 0.5
    }
    if not removed:
        return Recommendation(None, "None of these methods, since none lowers the gap by much. Try others.")
    clear = {name: amount for name, amount in removed.items() if changes[name].high < 0}
    doubted = bool(clear) and max(clear.values()) < max(removed.values())
    removed = clear or removed
    best = max(removed, key=removed.__getitem__)
    equals = [name for name in removed if removed[name] >= NEARLY * removed[best]]
    chosen = str(debiasing.side_effects[equals].mean().fillna(1).idxmin())
    cost = "side effects" if debiasing.watched else "turnover"
    if chosen != best:
        why = f"It removes nearly as much bias as {best}, with less {cost.removesuffix('s')}."
    elif len(debiasing.methods) == 1:
        why = "It is the only method tried, and it lowers the gap."
    else:
        why = f"It removes the most bias of the methods {'whose gain is beyond the noise' if doubted else 'tried'}."
    if not clear:
        why += " The choice is tentative, since this audit cannot tell the gain from noise."
    return Recommendation(chosen, f"{why} {_effect(debiasing, chosen)}")


def _effect(debiasing: Debiasing, method: str) -> str:
    def left(row: Any) -> str:
        which = f" for {row.concept}" * (len(debiasing.concepts) > 1)
        return (
            f"{points(row.dp)} points{which} ({'still above chance' if is_biased(row) else 'which chance could give'})"
        )

    rows = [debiasing.rows[method, concept] for concept in debiasing.concepts]
    text = f"It leaves a gap of {joined([left(row) for row in rows])}, and replaces {percent(rows[0].turnover)}"
    if debiasing.has_precision:
        before = debiasing.rows["baseline", debiasing.concepts[0]].precision
        return f"{text} of the results. Precision goes from {percent(before)} to {percent(rows[0].precision)}."
    return f"{text} of the results{', so check that they are still relevant' * bool(rows[0].turnover > 0.5)}."


def comparisons(debiasing: Debiasing) -> list[str]:
    """The two methods that leave the least bias, and the paper's pair. Each sentence names what it compares."""
    gaps = debiasing.replicates("dp", debiasing.concepts)[debiasing.methods].dropna(axis=1, how="all")
    order = list(gaps.mean().sort_values(kind="stable").index)
    pairs = dict.fromkeys([tuple(order[:2]), tuple(name for name in order if name in ("projection", "wring"))])
    figures = {"gap": gaps, "side effect" if debiasing.watched else "turnover": debiasing.side_effects}
    sentences = [
        _compare(debiasing, what, table[list(pair)].dropna())
        for pair in pairs
        if len(pair) == 2
        for what, table in figures.items()
    ]
    if len(debiasing.watched) > 1 and order:  # an average can hide one concept that moves a long way
        moves = pd.Series({name: debiasing.rows[name, debiasing.watched[0]].abs_change for name in order}).dropna()
        if len(moves):
            size = f"{points(moves.max())} points with {moves.idxmax()}"
            sentences.append(f"The largest side effect is on {debiasing.watched[0]}: {size}.")
    if undefined := [name for name in debiasing.methods if name not in order]:
        sentences.append(f"No figure could be given for {joined(undefined)}: see the notes.")
    return list(dict.fromkeys(sentences))


def _compare(debiasing: Debiasing, what: str, pair: pd.DataFrame) -> str:
    if len(pair) < LEAST_REPLICATES:
        return "There are too few replicates to tell whether the methods differ."
    smaller, larger = pair.mean().sort_values(kind="stable").index
    sizes = f"{points(pair[smaller].mean())} against {points(pair[larger].mean())} points"
    if debiasing.estimate(pair[larger] - pair[smaller]).p_value < LEVEL:
        return f"The {what} of {smaller} is smaller than that of {larger}, beyond the noise: {sizes}."
    return f"The {what}s of {smaller} and {larger} differ by no more than the noise: {sizes}."
