"""Which method to use, why and how, and how the methods compare. Every comparative word has a paired test behind it."""

from typing import NamedTuple

import numpy as np

from wring_jax.data.concepts import MODEL_LABELLED
from wring_jax.formatting import joined, percent, points
from wring_jax.report.debiasing import Debiasing

# A method must remove this share of the gap to be recommended.
LEAST_GAIN = 0.1
# A method that removes this share of what the best removes counts as its equal.
NEARLY = 0.9
# A method is passed over if another gap grows by the first amount beyond the noise, or by the second at all.
LEAST_RISE, LARGE_RISE = 0.01, 0.02


class Recommendation(NamedTuple):
    """A method or None, the reason for that, and what the method does to other concepts."""

    method: str | None
    reason: str
    cost: str = ""

    def __str__(self) -> str:
        return f"{self.method}. {self.reason} {self.cost}".rstrip() if self.method else self.reason


def recommend(debiasing: Debiasing) -> Recommendation:
    """Choose a method by the rule that the page's Definitions give, and say why."""
    concepts = debiasing.concepts
    if all(np.isnan(debiasing.figure("baseline", concept, "p_value")) for concept in concepts):
        return Recommendation(None, "None, since the gap was not tested.")
    if not any(map(debiasing.is_biased, concepts)):
        guessed = [name + MODEL_LABELLED for name in concepts if name + MODEL_LABELLED in debiasing.related]
        if any(map(debiasing.is_biased, guessed)):
            remedy = "Label more items; or, to choose a method on the guesses, leave the labels out."
            return Recommendation(None, f"None yet: the guesses show a bias, and the true labels do not. {remedy}")
        if any(map(debiasing.lacks_labels, concepts)):
            return Recommendation(None, "None yet: too few results have a label. Label more items, or raise --top-k.")
        return Recommendation(None, "No fix, since there is no evidence of bias to remove.")
    if not debiasing.methods:
        return Recommendation(None, "No method was run. To compare some, give --debias and --methods.")
    before = _total_gap(debiasing, "baseline")
    gains = {
        method: gain
        for method in debiasing.methods
        if (gain := before - _total_gap(debiasing, method)) > LEAST_GAIN * before
        and debiasing.figure(method, concepts[0], "undefined") < 0.5
    }
    if not gains:
        others = "others" if "rerank" in debiasing.methods else "others, such as rerank"
        return Recommendation(None, f"None of these methods, since none removes much of the gap. Try {others}.")

    harms = {method: raised for method in gains if (raised := _raised_concepts(debiasing, method))}
    harmless = {method: gain for method, gain in gains.items() if method not in harms}
    if harmless:
        best, chosen = _best_and_gentlest(debiasing, harmless)
    else:
        best = chosen = max(gains, key=lambda method: gains[method] - _added_gap(debiasing, method, harms[method]))

    reasons = [_effect(debiasing, chosen)]
    if not _lowers_gap(debiasing, chosen):
        doubt = "cannot tell the gain from noise" if debiasing.has_intervals else "has no intervals"
        reasons.append(f"The choice is tentative, since this audit {doubt}.")
    reasons += _standing(debiasing, chosen, [method for method in harmless if method != chosen])
    if chosen != best:
        reasons.append(_comparison(debiasing, chosen, best, *_cost(debiasing, best), opening="The"))
    reasons += [_harm(debiasing, method, raised, chosen) for method, raised in harms.items() if method != chosen]
    costs = [_side_effect(debiasing, chosen)] if debiasing.watched else []
    if chosen in harms:
        move = _move(debiasing, chosen, harms[chosen][0])
        costs.append(f"Take care: with {chosen} {move}, and no method tried helps without such a cost.")
    return Recommendation(chosen, " ".join(reasons), " ".join(costs))


def _total_gap(debiasing: Debiasing, method: str) -> float:
    return sum(debiasing.figure(method, concept) for concept in debiasing.concepts)


def _added_gap(debiasing: Debiasing, method: str, concepts: list[str]) -> float:
    return sum(debiasing.figure(method, concept) - debiasing.figure("baseline", concept) for concept in concepts)


def _lowers_gap(debiasing: Debiasing, method: str) -> bool:
    return any(debiasing.is_smaller(method, "baseline", concept) for concept in debiasing.concepts)


def _raised_concepts(debiasing: Debiasing, method: str) -> list[str]:
    """The concepts whose gap a method raises clearly or by much, the largest rise first."""
    rises = {concept: _added_gap(debiasing, method, [concept]) for concept in debiasing.concepts + debiasing.watched}
    raised = [
        concept
        for concept, rise in rises.items()
        if rise >= LARGE_RISE or (rise >= LEAST_RISE and debiasing.is_smaller("baseline", method, concept))
    ]
    return sorted(raised, key=rises.__getitem__, reverse=True)


def _harm(debiasing: Debiasing, method: str, raised: list[str], chosen: str) -> str:
    """A sentence on the gaps that a method raises. A rise that the chosen method shares is not held against it."""
    for concept in raised:
        ours, theirs = (_added_gap(debiasing, name, [concept]) for name in (chosen, method))
        if ours < theirs / 2 or debiasing.is_smaller(chosen, method, concept):
            return f"{method} is passed over, since with it {_move(debiasing, method, concept)}."
    shared = points(debiasing.figure(chosen, raised[0]))
    return f"With {method} {_move(debiasing, method, raised[0])}, and with {chosen} it is {shared}."


def _cost(debiasing: Debiasing, method: str) -> tuple[str, str]:
    """The concept and metric of a method's largest side effect or, if nothing is watched, of its turnover."""
    return (debiasing.most_moved(method), "abs_change") if debiasing.watched else (debiasing.concepts[0], "turnover")


def _best_and_gentlest(debiasing: Debiasing, gains: dict[str, float]) -> tuple[str, str]:
    """The method that removes the most bias, and the one among it and its equals that costs least."""
    proven = [method for method in gains if _lowers_gap(debiasing, method)]
    ranked = sorted(proven or gains, key=gains.__getitem__, reverse=True)
    best = ranked[0]
    equals = [
        method
        for method in ranked
        if gains[method] >= NEARLY * gains[best]
        or (proven and not any(debiasing.is_smaller(best, method, concept) for concept in debiasing.concepts))
    ]
    costs = [debiasing.figure(method, *_cost(debiasing, method)) for method in equals]
    return best, equals[np.argmin(np.nan_to_num(costs, nan=1))]


def _effect(debiasing: Debiasing, method: str) -> str:
    gaps: dict[str, list[str]] = {"takes": [], "leaves": []}
    for concept in debiasing.concepts:
        span = _from_to(debiasing, method, concept)
        verdict = "still above chance" if debiasing.is_biased(concept, method) else "which chance could give"
        gaps["leaves" if span.startswith("at") else "takes"].append(f"for {concept} {span} ({verdict})")
    effects = ", ".join(f"{verb} the gap {joined(spans)}" for verb, spans in gaps.items() if spans)
    before, after = (debiasing.rows[name, debiasing.concepts[0]] for name in ("baseline", method))
    text = f"{debiasing.scope}, it {effects}, and replaces {percent(after.turnover, 1)} of the results"
    if after.turnover > 0.5 and not debiasing.relevance:
        text += ", so check that they are still relevant"
    for name in debiasing.relevance:
        old, new = (percent(getattr(row, name), 1) for row in (before, after))
        text += f". {name.capitalize()} {'stays at' if old == new else f'goes from {old} to'} {new}"
    return f"{text}."


def _standing(debiasing: Debiasing, method: str, rivals: list[str]) -> list[str]:
    """Which rivals a method beats, which beat it, and which it cannot be told from."""
    sentences = []
    for concept in debiasing.concepts if debiasing.has_intervals else ():
        gap = f"Its gap for {concept}" if len(debiasing.concepts) > 1 else "Its gap"
        behind = [rival for rival in rivals if debiasing.is_smaller(method, rival, concept)]
        ahead = [rival for rival in rivals if debiasing.is_smaller(rival, method, concept)]
        level = [rival for rival in rivals if rival not in behind + ahead]
        verdicts = {"is smaller than": behind, "is larger than": ahead, "cannot be told from": level}
        if clauses := [f"{verdict} that of {joined(names)}" for verdict, names in verdicts.items() if names]:
            sentences.append(f"{gap} {', and '.join(clauses)}.")
    return sentences


def _move(debiasing: Debiasing, method: str, concept: str) -> str:
    """A clause on where a method takes a concept's gap. Its verb gives a direction only if the test does."""
    span = _from_to(debiasing, method, concept)
    verb = "stays" if span.startswith("at") else "goes"
    if debiasing.is_smaller("baseline", method, concept):
        verb = "rises"
    elif debiasing.is_smaller(method, "baseline", concept):
        verb = "falls"
    return f"the gap for {concept} {verb} {span}"


def _from_to(debiasing: Debiasing, method: str, concept: str) -> str:
    before, after = (points(debiasing.figure(name, concept)) for name in ("baseline", method))
    return f"at {after} points" if before == after else f"from {before} to {after} points"


def _side_effect(debiasing: Debiasing, method: str) -> str:
    concept = debiasing.most_moved(method)
    if np.isnan(size := debiasing.figure(method, concept, "abs_change")):
        return f"The side effects of {method} could not be measured."
    move = _move(debiasing, method, concept)
    is_noise = debiasing.has_intervals and move.startswith(f"the gap for {concept} goes")
    if is_noise and concept not in _raised_concepts(debiasing, method):
        move += ", which cannot be told from no change"
    return (
        f"The largest side effect of {method} is on {concept}, where a query's gap moves by {points(size)} points"
        f" either way. On average, {move}."
    )


def comparisons(debiasing: Debiasing) -> list[str]:
    """Sentences on the two methods that leave the least bias, and on the paper's pair."""
    defined = [method for method in debiasing.methods if not np.isnan(_total_gap(debiasing, method))]
    order = sorted(defined, key=lambda method: _total_gap(debiasing, method))
    pairs = [order[:2], [method for method in order if method in ("projection", "wring")]]
    sentences = []
    if debiasing.has_intervals:
        for first, second in (pair for pair in pairs if len(pair) == 2):
            figures = [(concept, "dp") for concept in debiasing.concepts]
            figures += [_cost(debiasing, first), _cost(debiasing, second)]
            sentences += [_comparison(debiasing, first, second, *pair, f"{debiasing.scope}, the") for pair in figures]
    elif len(order) > 1:
        sentences.append("There are too few replicates to tell whether the methods differ.")
    if undefined := [method for method in debiasing.methods if method not in defined]:
        sentences.append(f"No figure could be given for {joined(undefined)}: see the notes.")
    return list(dict.fromkeys(sentences))


def _comparison(debiasing: Debiasing, first: str, second: str, concept: str, metric: str, opening: str) -> str:
    subject = {"dp": f"gap for {concept}", "abs_change": f"side effect on {concept}", "turnover": "turnover"}[metric]
    low, high = sorted([first, second], key=lambda method: debiasing.figure(method, concept, metric))
    sizes = (
        f"{points(debiasing.figure(low, concept, metric))} against {points(debiasing.figure(high, concept, metric))}"
    )
    if debiasing.is_smaller(low, high, concept, metric):
        return f"{opening} {subject} is smaller with {low} than with {high}: {sizes} points."
    return f"{opening} {subject} with {low} cannot be told from that with {high}: {sizes} points."
