"""Whether retrieval is biased, towards whom and for which queries."""

from typing import Any

import pandas as pd

from wring_jax.formatting import counted, joined, percent, points
from wring_jax.metrics.significance import LEVEL
from wring_jax.report.debiasing import Debiasing

# A gap that is real, but less than this above chance, is called slight.
SLIGHT = 0.02


def is_biased(row: Any) -> bool:
    return bool(row.p_value < LEVEL)


def headline(debiasing: Debiasing, concept: str) -> str:
    """The verdict, which follows from the p-value and the gap's size alone."""
    row = debiasing.rows["baseline", concept]
    if pd.isna(row.dp):
        return f"Bias by {concept} could not be measured: no result had a label for it."
    figures = f"{points(row.dp)} points, where chance gives {points(row.chance)}"
    if pd.isna(row.p_value):
        return f"The gap for {concept} is {figures}. This result has no test of it, so run the audit again."
    slightly = "slightly " * bool(row.dp - row.chance < SLIGHT)
    if concept in debiasing.result.run["settings"]["target"]:
        if is_biased(row):
            return f"Retrieval {slightly}misses the target shares of {concept}: by {figures}."
        return f"There is no evidence that retrieval misses the target shares of {concept}: a gap of {figures}."
    if is_biased(row):
        return f"Retrieval is {slightly}biased by {concept}: a gap of {figures}."
    return f"There is no evidence of bias by {concept}: a gap of {figures}."


def favoured(debiasing: Debiasing, concept: str) -> str:
    groups = debiasing.groups(concept)
    if groups.empty:
        return ""
    most, *_, least = groups.itertuples()
    # Queries that lean opposite ways cancel in the mean, which would then name a group that few of them favour.
    if groups["excess"].abs().max() < debiasing.rows["baseline", concept].dp / 3:
        often = groups["queries"][groups["queries"] > 0].nlargest(3)
        counts = joined([f"{count:,} favour{'s' * (count == 1)} {group}" for group, count in often.items()])
        return f"It depends on the query. Of {counted(groups['queries'].sum(), 'query', 'queries')}, {counts}."
    of = "a target of {}" if concept in debiasing.result.run["settings"]["target"] else "{} of the gallery"
    sentence = f"The group {most.Index} has {percent(most.share)} of the results, against "
    sentence += f"{of.format(percent(most.expected))}."
    if len(groups) == 2:
        return sentence
    if others := groups.index[1:][groups["excess"].iloc[1:] > most.excess / 2][:2].tolist():
        sentence += f" Next come{'s' * (len(others) == 1)} {joined(others)}."
    return f"{sentence} The most under-represented is {least.Index}."


def furthest_groups(debiasing: Debiasing, concept: str) -> dict[int, Any]:
    """For each query, the row of `shares` whose group makes its gap. Of two groups, that is the favoured one."""
    shares = debiasing.shares(concept)
    furthest = (shares["excess"].abs() + 1e-4 * (shares["excess"] > 0)).groupby(shares["query_index"]).idxmax()
    return {row.query_index: row for row in shares.loc[furthest].itertuples()}


def worst_queries(debiasing: Debiasing, concept: str) -> list[str]:
    groups, lines = furthest_groups(debiasing, concept), []
    for index, gap in debiasing.queries(concept)["baseline"].dropna().head(3).items():
        row = groups.get(index)
        why = f"{'only ' * (row.excess < 0)}{percent(row.share)} {row.group}" if row else f"{points(gap)} points"
        lines.append(f"“{debiasing.query_text(index)}” ({why})")
    return lines


def more_biased(debiasing: Debiasing) -> str:
    """Watched concepts are compared above chance, which is higher for some than for others."""
    rows = {concept: debiasing.rows["baseline", concept] for concept in debiasing.concepts + debiasing.watched}
    excess = pd.Series({concept: row.dp - row.chance for concept, row in rows.items()}, dtype=float)
    ours = excess[debiasing.concepts].max()
    worse = [
        name for name in excess.sort_values(ascending=False).index if excess[name] > ours and is_biased(rows[name])
    ]
    if not worse:
        return ""
    names = [f"{name} ({points(rows[name].dp)} points)" for name in worse[:3]]
    names += [counted(len(worse) - 3, "more concept")] * (len(worse) > 3)
    others = [name for name in worse if name not in debiasing.result.run["debiased"]]
    advice = f" Unless your queries ask for that, debias {others[0]} too." if others else ""
    return f"Retrieval is more biased by {joined(names)} than by {joined(debiasing.concepts)}.{advice}"
