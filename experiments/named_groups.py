"""Does a query ask for a group? The errors of the word lists, and of a test in a text encoder's space.

Command: python -m experiments.named_groups [MODEL...]
Cost: about 4 CPU-minutes for the two default models.
Expected: the table in docs/named-groups.md. The queries are in named_groups.toml.
"""

import sys
import tomllib
from pathlib import Path

import numpy as np

from wring_jax.data.tabular.defects import FAIRFACE_AGES
from wring_jax.data.text.mentions import named_groups
from wring_jax.data.text.prompts import prompts_for
from wring_jax.embedding.texts import embed_texts

MODELS = ("google/siglip-base-patch16-224", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
CONCEPTS = {
    "gender": ["Female", "Male"],
    "race": ["Black", "East Asian", "Indian", "Latino_Hispanic", "Middle Eastern", "Southeast Asian", "White"],
    "age": list(FAIRFACE_AGES),
}
PROMPTS = 4


def labelled(half: str) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The queries, whether each asks for a group of each concept, and whether each is English."""
    sets = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())[half]
    rows = [
        (query, [concept in key.split() for concept in CONCEPTS], language == "english")
        for language, lists in sets.items()
        for key, queries in lists.items()
        for query in queries
    ]
    queries, asks, english = zip(*rows, strict=True)
    return list(queries), np.array(asks), np.array(english)


def by_words(queries: list[str]) -> np.ndarray:
    return np.array([[bool(named_groups(query, *concept)) for concept in CONCEPTS.items()] for query in queries])


def leanings(queries: list[str], model: str) -> np.ndarray:
    """For each concept, the query's cosine with its nearest group's prompts, less the mean over the groups."""

    def unit(texts: list[str]) -> np.ndarray:
        rows = embed_texts(texts, model)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    asked, columns = unit(queries), []
    for concept in CONCEPTS.items():
        groups = np.array([unit(list(own[:PROMPTS])).mean(axis=0) for own in prompts_for(*concept).by_group])
        cosines = asked @ groups.T / np.linalg.norm(groups, axis=1)
        columns.append(cosines.max(axis=1) - cosines.mean(axis=1))
    return np.stack(columns, axis=1)


def thresholds(scores: np.ndarray, asks: np.ndarray, already: np.ndarray) -> np.ndarray:
    """For each concept, the threshold with the fewest errors, beside the queries that are `already` flagged."""
    errors = (((scores > scores[:, None]) | already) != asks).sum(axis=1)
    return scores[errors.argmin(axis=0), np.arange(len(CONCEPTS))]


if __name__ == "__main__":
    (chosen, chosen_asks, _), (queries, asks, english) = labelled("choose"), labelled("report")
    found = {"Word lists": by_words(queries)}
    for model in sys.argv[1:] or MODELS:
        before, scores, name = leanings(chosen, model), leanings(queries, model), model.split("/")[-1]
        found[name] = scores > thresholds(before, chosen_asks, np.zeros_like(chosen_asks))
        found[f"Word lists or {name}"] = found["Word lists"] | (
            scores > thresholds(before, chosen_asks, by_words(chosen))
        )
    cells = {
        "Missed, English": asks & english[:, None],
        "Missed, other languages": asks & ~english[:, None],
        "Wrongly spared": ~asks,
    }
    print(f"{len(chosen)} queries to choose on, and {len(queries)} to report on, each for {len(CONCEPTS)} concepts:")
    print("| Test |", *(f"{name}, of {among.sum()} |" for name, among in cells.items()), "All errors |")
    for name, flagged in found.items():
        wrong = flagged != asks
        print(f"| {name} |", *(f"{wrong[among].sum()} |" for among in cells.values()), f"{wrong.sum()} |")
