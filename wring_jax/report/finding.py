"""What the page and the terminal open with, and what a reader must know before relying on it."""

from dataclasses import dataclass

import pandas as pd

from wring_jax.audit.guessing import described
from wring_jax.formatting import joined, percent, points
from wring_jax.report import verdict
from wring_jax.report.debiasing import Debiasing, parts_of
from wring_jax.report.recommendation import Recommendation, recommend

# With no interval to go by, a gap must rise by this much to be reported.
_RISE = 0.01


@dataclass(frozen=True)
class Finding:
    """`facts` has a few lines under each title."""

    headlines: list[str]
    facts: dict[str, list[str]]
    recommended: Recommendation

    @classmethod
    def of(cls, debiasing: Debiasing) -> "Finding":
        facts, recommended = {}, recommend(debiasing)
        for concept in debiasing.concepts:
            # Where the gap is chance, so are its groups and its queries.
            if verdict.is_biased(debiasing.rows["baseline", concept]):
                which = f" ({concept})" * (len(debiasing.concepts) > 1)
                facts[f"Favoured{which}"] = [verdict.favoured(debiasing, concept)]
                facts[f"Worst queries{which}"] = verdict.worst_queries(debiasing, concept)
        facts["Recommended"] = [str(recommended)]
        for other in debiasing.at_each_depth:
            if other != debiasing:
                advice = recommend(other).method
                facts[f"In the top {other.top_k:,}"] = [
                    " ".join(verdict.headline(other, concept) for concept in other.concepts)
                    + f" The method to use there is {advice}." * bool(advice)
                ]
        facts["Guesses"] = _guesses(debiasing)
        facts["Take care"] = [
            *_guessed(debiasing),
            *_few_labels(debiasing),
            verdict.more_biased(debiasing),
            *_rises(debiasing),
        ]
        facts = {title: kept for title, lines in facts.items() if (kept := list(filter(None, lines)))}
        return cls([verdict.headline(debiasing, concept) for concept in debiasing.concepts], facts, recommended)


def _guesses(debiasing: Debiasing) -> list[str]:
    """What the model labelled and how well, but for the concepts that another debiasing's finding tells of."""
    run = debiasing.result.run
    others = {name for names in run["debiased"].values() for name in names} - {*debiasing.concepts}
    told = set().union(*map(parts_of, others)).difference(*map(parts_of, debiasing.concepts))
    return list(
        described({name: own for name, own in run.get("pseudo_labels", {}).items() if not parts_of(name) & told})
    )


def _few_labels(debiasing: Debiasing) -> list[str]:
    """A small sample checks the guesses well, and the gap badly."""
    run, lines = debiasing.result.run, []
    guessed = set().union(*map(parts_of, run.get("pseudo_labels", ())))
    for name in debiasing.concepts:
        labelled, unlabelled = sum(run["concepts"][name]["groups"].values()), run["concepts"][name]["unlabelled"]
        if parts_of(name) & guessed and labelled < unlabelled:
            lines.append(
                f"The true gap for {name} rests on {labelled:,} labelled items, about "
                f"{debiasing.top_k * labelled / (labelled + unlabelled):,.0f} in each list, so it is noisy: read it "
                "against chance. The gap on the guesses is steadier, but flatters every fix."
            )
    return lines


def _guessed(debiasing: Debiasing) -> list[str]:
    concepts = debiasing.result.run["concepts"]
    return [
        f"These figures rest on the model's own guesses of {name}, and so flatter every fix. To check them, label a "
        f"random sample of a few hundred items in a column {name}, and give it with --labels."
        for name in debiasing.concepts
        if concepts[name]["model_labelled"]
    ]


def _rises(debiasing: Debiasing) -> list[str]:
    """Each method that raises the bias, at the strength where it does so most."""
    strength = debiasing.result.run["settings"]["strength"]
    table = debiasing.part_of(debiasing.result.frontier)
    if table.empty:
        table = debiasing.part_of(debiasing.result.summary).assign(strength=strength)
    table = table[table["concept"].isin(debiasing.concepts) & table["method"].isin(debiasing.methods)]
    rose = table[(table["change_low"] > 0) | (pd.isna(table["change_low"]) & (table["change"] > _RISE))]
    return [
        f"{row.method} raises the gap for {row.concept} from {points(row.dp - row.change)} to {points(row.dp)} points"
        + (f" at strength {row.strength:g}, so a part of its edit is worse than none." if row.strength < 1 else ".")
        for row in rose.sort_values("change", ascending=False).drop_duplicates(["method", "concept"]).itertuples()
    ]


def caveats(run: dict) -> list[str]:
    """Every warning of the run, and the settings that change what its figures mean."""
    settings, concepts = run["settings"], run["concepts"]
    notes = list(run["notes"])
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
