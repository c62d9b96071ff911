"""The tutorial's WEAT table on real GloVe, with WRING, concepts that nobody asked to change, and what was lost.

Command: python -m experiments.words.weat_table glove.6B.100d.txt   (from stanfordnlp/glove; the first 50,000 words)
Cost: under a CPU-minute.
Expected: the table in docs/words-results.md.
"""

import math
import sys

from wring_jax import words

SLIDES = {"occupations": "Occupations", "work-home": "Work and home"}
WATCHED = {"caliskan-1": "Flowers and insects", "caliskan-5": "Race", "caliskan-10": "Age"}


def debiased(glove: words.WordVectors) -> dict[str, words.WordVectors]:
    get = words.word_list
    pronouns, seeds = words.Concept("he", "she"), words.Concept(get("male_seeds"), get("female_seeds"))
    definitional = words.Concept(get("definitional_male"), get("definitional_female"))
    lists = {"keep": get("gender_specific"), "equalize": get("equalize_pairs"), "drop_missing": True}
    return {
        "LP": words.debias(glove, "projection", pronouns),
        "HD": words.debias(glove, "hard", definitional, **lists),
        "INLP": words.debias(glove, "inlp", seeds),
        "OSCaR": words.debias(glove, "oscar", words.Concept(get("gender_seeds")), other=get("occupation_seeds")),
        "WRING": words.debias(glove, "wring", pronouns),
        "WRING, nearest": words.debias(glove, "wring-nearest", pronouns),
    }


def row(*cells: str | float, digits: int = 3) -> None:
    print("|", *(f"{cell} |" if isinstance(cell, str) else f"{cell:.{digits}f} |" for cell in cells))


if __name__ == "__main__":
    glove = words.load(sys.argv[1], limit=50_000)
    versions = debiased(glove)
    table = words.audit(glove, versions, target=list(SLIDES), watch=list(WATCHED), residual=True)
    row("", "None", *versions)
    for (test, measure), found in table.groupby(["test", "measure"], sort=False):
        values = [found["before"].iloc[0], *found["after"]]
        if measure == "effect_size":  # the slides divide by the deviation with ddof 0
            size = sum(word in glove for one in words.WEAT_TESTS[test][:2] for word in one)
            values = [value * math.sqrt(size / (size - 1)) for value in values]
        row(f"{(SLIDES | WATCHED).get(test, test)}: {measure}", *values, digits=4 if "difference" in measure else 3)
