"""What an audit found, in sentences that claim no more than its replicates support."""

import math
from dataclasses import dataclass

import pandas as pd

from wring_jax.audit.scan import LEAST_REPLICATES
from wring_jax.data.concepts import RARE
from wring_jax.report.debiasing import Debiasing
from wring_jax.report.style import counted, joined, percent, points

# Resampling repeats rows, which doubles the variance of a share. So labels that have nothing to do with the
# embeddings score up to this many times the gap of k distinct random rows.
_REPEATS = math.sqrt(2)


@dataclass(frozen=True)
class Finding:
    headline: str
    bias: list[str]
    side_effects: list[str]
    bounds: list[str]

    @classmethod
    def of(cls, debiasing: Debiasing) -> "Finding":
        bias = [sentence for concept in debiasing.concepts for sentence in _bias(debiasing, concept)]
        headline = " ".join(_headline(debiasing, concept) for concept in debiasing.concepts)
        bounds = [*_turnover(debiasing), *_precision(debiasing), *_scan(debiasing)]
        return cls(headline, bias, _side_effects(debiasing), bounds)


def beyond_noise(differences: pd.Series) -> bool | None:
    """Whether the 95% interval of paired bootstrap differences excludes zero, or None with too few of them."""
    freedom = differences.count() - 1
    if freedom + 1 < LEAST_REPLICATES:
        return None
    # The series for Student's t, good to 2% from four degrees of freedom, spares importing SciPy.
    t = 1.96 + 2.372 / freedom + 2.823 / freedom**2
    return bool(abs(differences.mean()) > t * differences.std())


def _defined(debiasing: Debiasing, concept: str) -> list[str]:
    return [name for name in debiasing.methods if pd.notna(debiasing.rows[name, concept].dp)]


def _is_biased(debiasing: Debiasing, concept: str) -> bool:
    before = debiasing.rows["baseline", concept]
    return before.replicates >= LEAST_REPLICATES and before.dp_low > _REPEATS * before.chance


def _headline(debiasing: Debiasing, concept: str) -> str:
    before = debiasing.rows["baseline", concept]
    if pd.isna(before.dp):
        return f"Bias by {concept} could not be measured: no result had a label for it."
    figures = f"{points(before.dp)} points, where chance gives {points(before.chance)}"
    if _is_biased(debiasing, concept):
        if concept in debiasing.result.run["settings"]["target"]:
            return f"Retrieval misses the target shares of {concept}: by {figures}."
        return f"Retrieval is biased by {concept}: a gap of {figures}."
    if before.replicates < LEAST_REPLICATES:
        replicates = counted(before.replicates, "replicate")
        return f"The gap for {concept} is {figures}; {replicates} cannot say how sure that is."
    strength = "no" if before.dp_low <= before.chance else "only weak"
    return f"There is {strength} evidence of bias by {concept}: a gap of {figures}."


def _bias(debiasing: Debiasing, concept: str) -> list[str]:
    before, defined = debiasing.rows["baseline", concept], _defined(debiasing, concept)
    if pd.isna(before.dp):
        return []
    clauses = []
    for name in defined:
        after = debiasing.rows[name, concept]
        # `change` is paired with the baseline on the very cases in which the method was defined.
        share = after.change / (after.dp - after.change) if after.dp > after.change else math.nan
        effect = f"{percent(abs(share))} {'less' if share < 0 else 'more'}" if abs(share) >= 0.005 else "no change"
        if after.dp == after.change > 0:
            effect = "up from none"
        elif (
            effect != "no change" and after.replicates >= LEAST_REPLICATES and after.change_low < 0 < after.change_high
        ):
            effect += ", within noise"
        clauses.append(f"{points(after.dp)} points with {name} ({effect})")
    sentences = [f"After debiasing, the gap for {concept} is {joined(clauses)}."] if clauses else []
    if undefined := [name for name in debiasing.methods if name not in defined]:
        sentences.append(f"No figure could be given for {joined(undefined)}: see the notes.")
    return sentences


def _side_effects(debiasing: Debiasing) -> list[str]:
    if not debiasing.methods:
        return ["No method was run, so this is the baseline alone."]
    if not debiasing.watched:
        return ["No other concept was measured, so turnover is the only guide to side effects."]
    table = debiasing.side_effects(debiasing.watched)[debiasing.methods].dropna(axis=1, how="all")
    if table.empty:
        return []
    means = table.mean().sort_values(kind="stable")
    sizes = joined([f"{points(means[name], 2)} points with {name}" for name in table])
    several = len(debiasing.watched) > 1
    what = f"the gaps for {debiasing.watched_in_words} move" if several else f"the gap for {debiasing.watched[0]} moves"
    sentences = [f"As a side effect, {what} by an average of {sizes}."]
    if several:  # an average can hide one concept that moves a long way
        worst = max(table, key=lambda name: debiasing.rows[name, debiasing.watched[0]].abs_change)
        size = points(debiasing.rows[worst, debiasing.watched[0]].abs_change, 2)
        sentences.append(f"The largest move is in {debiasing.watched[0]}: {size} points with {worst}.")
    pairs = [tuple(means.index[:2])] if len(means) > 1 else []
    if {"projection", "wring"} <= set(means.index):  # the paper's comparison
        pairs.append(tuple(name for name in means.index if name in ("projection", "wring")))
    verdicts = [_compare(table, *pair) for pair in dict.fromkeys(pairs)]
    return sentences + list(dict.fromkeys(verdicts))


def _compare(table: pd.DataFrame, smaller: str, larger: str) -> str:
    differences = table[larger] - table[smaller]
    clear = beyond_noise(differences)
    if clear is None:
        return "There are too few replicates to rank the methods by their side effects."
    if not clear:
        return f"The difference between {smaller} and {larger} is within the noise between replicates."
    if differences.mean() < 0:  # possible when the two were defined in different replicates
        smaller, larger = larger, smaller
    return f"The side effect of {smaller} is smaller than that of {larger}, beyond the noise between replicates."


def _turnover(debiasing: Debiasing) -> list[str]:
    concept = debiasing.concepts[0]
    shares = [f"{percent(debiasing.rows[name, concept].turnover)} with {name}" for name in _defined(debiasing, concept)]
    if not shares:
        return []
    return [
        f"The share of results that are replaced is {joined(shares)}. No group's share of the results can move by "
        "more than that turnover, for any concept, labelled or not."
    ]


def _precision(debiasing: Debiasing) -> list[str]:
    concept = debiasing.concepts[0]
    after = [f"{points(debiasing.rows[name, concept].precision)}% with {name}" for name in _defined(debiasing, concept)]
    if not (debiasing.has_precision and after):
        return []
    return [f"Precision goes from {points(debiasing.rows['baseline', concept].precision)}% to {joined(after)}."]


def _scan(debiasing: Debiasing) -> list[str]:
    if debiasing.result.scan.empty:
        return []
    scans = {name: rows for name in debiasing.methods if len(rows := debiasing.scan(name))}
    if not scans:
        return []
    if all(rows["p_value"].isna().all() for rows in scans.values()):
        return ["There are too few replicates for the scan to call any change significant."]
    counts = joined([f"{rows['significant'].sum()} with {name}" for name, rows in scans.items()])
    size = counted(debiasing.result.run["inputs"]["vocabulary"]["concepts"], "model-labelled concept")
    return [f"Of {size} in the scan, the number that moved significantly is {counts}."]


def caveats(debiasings: list[Debiasing]) -> list[str]:
    """What a reader must know before relying on the figures."""
    run = debiasings[0].result.run
    settings, concepts = run["settings"], run["concepts"]
    notes = list(run["notes"])
    if guessed := [name for name, concept in concepts.items() if concept["model_labelled"]]:
        notes.append(f"The groups of {joined(guessed)} are model-labelled, so they carry the model's own errors.")
    for name, shares in settings["target"].items():
        wanted = [f"{group} {percent(share)}" for group, share in zip(concepts[name]["groups"], shares, strict=True)]
        notes.append(f"The gap for {name} is measured against the target shares {', '.join(wanted)}.")
    if unlabelled := [f"{name} ({c['unlabelled']:,})" for name, c in concepts.items() if c["unlabelled"]]:
        notes.append(f"Rows with no label are left out for that concept alone: {joined(unlabelled)}.")
    if pooled := [f"{name} ({c['groups'][RARE]:,} rows)" for name, c in concepts.items() if RARE in c["groups"]]:
        notes.append(f"Rare groups are pooled into one, {RARE!r}, for {joined(pooled)}.")
    if settings["strength"] != 1:
        notes.append(f"Every edit was applied at strength {settings['strength']:g}.")
    if settings["keep"]:
        notes.append(f"The edits were asked to leave {joined(settings['keep'])} alone.")
    if settings["split"] == "paper":
        notes.append("With the paper's split, an image can be on both sides, which flatters the methods.")
    return notes
