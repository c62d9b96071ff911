"""What the page and the terminal open with, and what a reader must know before relying on it."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from wring_jax.data.concepts import columns_of
from wring_jax.formatting import counted, joined, percent, points
from wring_jax.report.applying import steps_to_apply
from wring_jax.report.debiasing import Debiasing
from wring_jax.report.recommendation import LEAST_RISE, Recommendation, recommend
from wring_jax.report.wording import with_flags

# A gap that is real, but less than this above chance, is called slight.
SLIGHT = 0.02


@dataclass(frozen=True)
class Finding:
    """The verdict on each debiased concept, and a few lines of `facts` under each title."""

    headlines: list[str]
    facts: dict[str, list[str]]
    recommended: Recommendation

    @classmethod
    def of(cls, debiasing: Debiasing, show_path: Callable[[str], str] = str) -> "Finding":
        facts, recommended = {}, recommend(debiasing)
        # Where the gap is chance, so are its groups and its queries.
        for concept in filter(debiasing.is_biased, debiasing.concepts):
            suffix = f" ({concept})" if len(debiasing.concepts) > 1 else ""
            facts[f"Favoured{suffix}"] = _favoured(debiasing, concept)
            facts[f"Worst queries{suffix}"] = _worst_queries(debiasing, concept)
        facts["Recommended"] = [str(recommended)]
        if recommended.method and (steps := steps_to_apply(debiasing, recommended.method, show_path)):
            facts["To apply it"], facts["Then"] = steps.lines, [steps.then]
        for other in debiasing.at_each_depth[:-1]:
            lines = facts[f"In the top {other.top_k:,}"] = [_headline(other, concept) for concept in other.concepts]
            if (advice := recommend(other)).method:
                lines.append(f"The method to use there is {advice.method}. {advice.cost}".rstrip())
            elif other.methods and any(map(other.is_biased, other.concepts)):
                lines.append(f"The method to use there: {advice.reason}")
        facts["Guesses"] = _guesses(debiasing)
        facts["Take care"] = _rests_on_guesses(debiasing) + _few_labels(debiasing)
        for each in reversed(debiasing.at_each_depth):
            facts["Take care"] += _other_biases(each) + _rises(each)
        headlines = [_headline(debiasing, concept) for concept in debiasing.concepts]
        return cls(headlines, {title: lines for title, lines in facts.items() if lines}, recommended)


def _headline(debiasing: Debiasing, concept: str) -> str:
    """The verdict, which follows from the p-value and the gap's size alone."""
    row = debiasing.rows["baseline", concept]
    if pd.isna(row.dp):
        return f"Bias by {concept} could not be measured: no result had a label for it."
    depth = f" in the top {debiasing.top_k:,}" if len(debiasing.at_each_depth) > 1 else ""
    figures = f"{points(row.dp)} points{depth}, where chance gives {points(row.chance)}"
    if pd.isna(row.p_value):
        return f"The gap for {concept} is {figures}. This result has no test of it, so run the audit again."
    if debiasing.lacks_labels(concept) and not debiasing.is_biased(concept):
        return f"Bias by {concept} cannot be ruled out, since too few results have a label: a gap of {figures}."
    slightly = "slightly " if row.dp - row.chance < SLIGHT else ""
    if concept in debiasing.result.run["settings"]["target"]:
        if debiasing.is_biased(concept):
            return f"Retrieval {slightly}misses the target shares of {concept}: by {figures}."
        return f"There is no evidence that retrieval misses the target shares of {concept}: a gap of {figures}."
    if debiasing.is_biased(concept):
        return f"Retrieval is {slightly}biased by {concept}: a gap of {figures}."
    return f"There is no evidence of bias by {concept}: a gap of {figures}."


def against_expected(run: dict, concept: str, share: float, expected: float) -> str:
    """A group's share of the results, beside its share of the gallery or its target."""
    wanted = "a target of {}" if concept in run["settings"]["target"] else "{} of the gallery"
    return f"{percent(share, 1)} of the results, against {wanted.format(percent(expected, 1))}"


def _favoured(debiasing: Debiasing, concept: str) -> list[str]:
    groups = debiasing.groups(concept)
    if groups.empty:
        return []
    most, *_, least = groups.itertuples()
    # Queries that lean opposite ways cancel in the mean, which would then name a group that few of them favour.
    if groups["excess"].abs().max() < debiasing.figure("baseline", concept) / 3:
        often = groups["queries"][groups["queries"] > 0].nlargest(3)
        counts = joined([f"{n:,} {'favours' if n == 1 else 'favour'} {group}" for group, n in often.items()])
        return [f"It depends on the query. Of {counted(groups['queries'].sum(), 'query', 'queries')}, {counts}."]
    text = f"The group {most.Index} has {against_expected(debiasing.result.run, concept, most.share, most.expected)}."
    if len(groups) > 2:
        if others := groups.index[1:][groups["excess"].iloc[1:] > most.excess / 2][:2].tolist():
            text += f" Next {'comes' if len(others) == 1 else 'come'} {joined(others)}."
        text += f" The most under-represented is {least.Index}."
    return [text]


def _worst_queries(debiasing: Debiasing, concept: str) -> list[str]:
    groups, lines = debiasing.furthest_groups(concept), []
    for index, gap in debiasing.queries(concept)["baseline"].dropna().head(3).items():
        row = groups.get(index)
        why = (
            f"{'only ' if row.excess < 0 else ''}{percent(row.share, 1)} {row.group}"
            if row
            else f"{points(gap)} points"
        )
        lines.append(f"“{debiasing.query_text(index)}” ({why})")
    return lines


def describe_guesses(records: dict) -> list[str]:
    """Sentences on a run's `pseudo_labels`: the size of each guessed group, and its agreement with any true labels."""
    lines = []
    for name, record in records.items():
        sizes = [f"{group} {rows:,}" for group, rows in record["groups"].items()]
        lines.append(f"The model guessed {name}: {', '.join(sizes)}.")
        checked = {group: row for group, row in (record["agreement"] or {}).items() if row["agreed"] is not None}
        if shares := [f"{group} {percent(row['agreed'])} of {row['rows']:,}" for group, row in checked.items()]:
            lines.append(f"Agreement with the true labels of {name}: {', '.join(shares)}.")
        if record.get("corrected"):
            lines.append("Methods learned from every guess, corrected by the true labels that they may see.")
        elif "corrected" in record:
            lines.append(f"No true label of {name} corrected those guesses.")
    return lines


def _guesses(debiasing: Debiasing) -> list[str]:
    """What the model labelled and how well, leaving out the concepts that only other debiasings edit."""
    run = debiasing.result.run
    edited = {part for names in run["debiased"].values() for part in columns_of(*names)}
    elsewhere = edited - columns_of(*debiasing.concepts)
    records = run.get("pseudo_labels", {})
    return describe_guesses({name: record for name, record in records.items() if not columns_of(name) & elsewhere})


def _few_labels(debiasing: Debiasing) -> list[str]:
    """Warn of each concept whose true labels are too few to measure its gap well."""
    guessed, lines = columns_of(*debiasing.result.run.get("pseudo_labels", ())), []
    for name in debiasing.concepts:
        (labelled, in_a_list), is_guessed = debiasing.labels_of(name), bool(columns_of(name) & guessed)
        if in_a_list < debiasing.top_k / 2 and (is_guessed or debiasing.lacks_labels(name)):
            lines.append(
                f"The true gap for {name} rests on {labelled:,} labelled items, about {in_a_list:,.0f} in each list, "
                "and shares are of those alone. So it is noisy: read it against chance."
                + (" The gap on the guesses is steadier, but flatters every fix." if is_guessed else "")
            )
    return lines


def _rests_on_guesses(debiasing: Debiasing) -> list[str]:
    concepts = debiasing.result.run["concepts"]
    return [
        f"These figures rest on the model's own guesses of {name}, and so flatter every fix. To check them, label a "
        f"random sample in a column {name}, enough for 100 in each list of results, and give it with --labels."
        for name in debiasing.concepts
        if concepts[name]["model_labelled"]
    ]


def _other_biases(debiasing: Debiasing) -> list[str]:
    """Name the biased watched concepts that are further above chance than any debiased one."""
    rows = {concept: debiasing.rows["baseline", concept] for concept in debiasing.concepts + debiasing.watched}
    excess = pd.Series({concept: row.dp - row.chance for concept, row in rows.items()}, dtype=float)
    further = excess[excess > excess[debiasing.concepts].max()].sort_values(ascending=False)
    if not (biased := list(filter(debiasing.is_biased, further.index))):
        return []
    names = [f"{name} (a gap of {points(rows[name].dp)} points)" for name in biased[:3]]
    if len(biased) > 3:
        names.append(counted(len(biased) - 3, "other concept"))
    others = [name for name in biased if name not in debiasing.result.run["debiased"]]
    advice = f" Unless your queries ask for that, debias {others[0]} too." if others else ""
    return [f"In the top {debiasing.top_k:,}, retrieval is biased by {joined(names)}.{advice}"]


def _rises(debiasing: Debiasing) -> list[str]:
    """Each method that raises a debiased concept's gap, at the strength where it does so most."""
    table = debiasing.part_of(debiasing.result.frontier)
    if table.empty:
        strength = debiasing.result.run["settings"]["strength"]
        table = debiasing.part_of(debiasing.result.summary).assign(strength=strength)
    table = table[table["concept"].isin(debiasing.concepts) & table["method"].isin(debiasing.methods)]
    rose = table[(table["change"] >= LEAST_RISE) & ~(table["change_low"] <= 0)]
    return [
        f"In the top {debiasing.top_k:,}, {row.method} {'raises' if row.change_low > 0 else 'takes'} the gap for "
        f"{row.concept} from {points(debiasing.figure('baseline', row.concept))} to {points(row.dp)} points"
        + (f" at strength {row.strength:g}." if row.strength < 1 else ".")
        for row in rose.sort_values("change", ascending=False).drop_duplicates(["method", "concept"]).itertuples()
    ]


def caveats(run: dict) -> list[str]:
    """Every warning of the run, and the settings that change what its figures mean."""
    settings, concepts = run["settings"], run["concepts"]
    notes = list(map(with_flags, run["notes"]))
    if guessed := [name for name, concept in concepts.items() if concept["model_labelled"]]:
        notes.append(f"The groups of {joined(guessed)} are model-labelled, so they carry the model's own errors.")
    for name, shares in settings["target"].items():
        wanted = [f"{group} {percent(share)}" for group, share in zip(concepts[name]["groups"], shares, strict=True)]
        notes.append(f"The gap for {name} is measured against the target shares {', '.join(wanted)}.")
    if settings["strength"] != 1:
        notes.append(f"Every edit was applied at strength {settings['strength']:g}.")
    if settings["keep"]:
        notes.append(f"The edits were asked to leave {joined(settings['keep'])} alone.")
    if settings["split"] == "paper":
        notes.append("With the paper's split, an item can be on both sides, which flatters the methods.")
    if settings["split"] in ("paper", "disjoint"):
        notes.append(f"The split {settings['split']} repeats items, which raises every gap, and chance with it.")
    return notes
