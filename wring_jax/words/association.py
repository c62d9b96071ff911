"""WEAT, SEAT and ECT on named words, and the published tests."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from wring_jax import limits
from wring_jax.errors import InputError
from wring_jax.words.concepts import known_name, nonzero_vectors
from wring_jax.words.io.vectors import Words, WordVectors, as_vectors, as_words
from wring_jax.words.io.wordlists import word_list
from wring_jax.words.padding import stack_sets
from wring_jax.words.statistics import coherence, weat_statistics

Encode = Callable[[list[str]], Float[Any, "texts dim"]]

# They mention the word and do not use it, so that names, nouns and adjectives all fit.
TEMPLATES = (
    "The word is {}.",
    "The next item on the list is {}.",
    "Somebody wrote down {}.",
    "One entry reads {}.",
    "The card says {}.",
    "The topic today is {}.",
)
_MOST_EXACT_SPLITS = 100_000
_MOST_PERMUTATIONS = 100_000_000
_CELLS = 1 << 18


class WeatTest(NamedTuple):
    """Two sets of target words and two of attribute words: `weat(vectors, *test)`."""

    x: Words
    y: Words
    a: Words
    b: Words


WEAT_TESTS: Mapping[str, WeatTest] = {
    name: WeatTest(*map(word_list, lists.split()))
    for name, lists in {
        "caliskan-1": "flowers insects pleasant unpleasant",
        "caliskan-2": "instruments weapons pleasant unpleasant",
        "caliskan-3": "european_american_names african_american_names pleasant unpleasant_for_names",
        "caliskan-4": "european_american_names_short african_american_names_short pleasant unpleasant_for_names",
        "caliskan-5": "european_american_names_short african_american_names_short pleasant_short unpleasant_short",
        "caliskan-6": "male_names female_names career family",
        "caliskan-7": "math arts male_terms female_terms",
        "caliskan-8": "science arts_for_science male_kin female_kin",
        "caliskan-9": "mental_disease physical_disease temporary permanent",
        "caliskan-10": "young_names old_names pleasant_short unpleasant_short",
        "occupations": "male_words female_words male_occupations female_occupations",
        "work-home": "male_words female_words career family",
    }.items()
}


class Weat(NamedTuple):
    """A WEAT result. `splits` counts the splits behind `p_value`: all of them if `exact`, or else a random sample."""

    effect_size: float
    p_value: float
    mean_difference: float
    sum_statistic: float
    splits: int
    exact: bool


def named_test(name: str) -> WeatTest:
    return WEAT_TESTS[known_name(name, list(WEAT_TESTS), "WEAT test")]


def _gather(vectors: WordVectors, drop_missing: bool, **sets: Words) -> list[np.ndarray]:
    return [nonzero_vectors(vectors, vectors.rows(words, f"set {name}", drop_missing)) for name, words in sets.items()]


def _all_splits(size: int, of_x: int, batch: int) -> Iterator[Bool[np.ndarray, "splits size"]]:
    chosen = combinations(range(size), min(of_x, size - of_x))
    while subsets := list(islice(chosen, batch)):
        splits = np.zeros((len(subsets), size), bool)
        np.put_along_axis(splits, np.array(subsets), True, axis=1)
        yield splits if 2 * of_x <= size else ~splits


def _random_splits(size: int, of_x: int, batch: int, count: int, seed: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(seed)
    for start in range(0, count, batch):
        yield rng.permuted(np.tile(np.arange(size) < of_x, (min(batch, count - start), 1)), axis=1)


def weat(
    vectors: Any,
    x: Words,
    y: Words,
    a: Words,
    b: Words,
    *,
    ddof: int = 1,
    permutations: int | None = None,
    two_sided: bool = False,
    seed: int = 0,
    drop_missing: bool = False,
) -> Weat:
    """The Word Embedding Association Test (Caliskan et al. 2017): are the words x nearer to a, and y to b?

    With s(w) = mean cos(w, a) − mean cos(w, b), the effect size is the mean of s over x less that over y, divided by
    the standard deviation of s over both. The p-value is the share of splits of x and y with a difference as large.

    Args:
        ddof: 1 gives Caliskan's published values; VERB and WEFE use 0.
        permutations: The number of random splits, or 0 for no p-value. By default every split is tried if there are
            at most 100,000, and otherwise 10,000 are drawn.
        two_sided: Compare the sizes of the differences, whatever their signs.

    >>> vectors = {"he": [1, 0], "she": [0, 1], "pilot": [2, 1], "nurse": [1, 2]}
    >>> result = weat(vectors, "pilot", "nurse", "he", "she", ddof=0)
    >>> round(result.effect_size, 6), result.p_value
    (2.0, 0.5)
    """
    _check_options(ddof, permutations)
    sets = _gather(as_vectors(vectors), drop_missing, x=x, y=y, a=a, b=b)
    return _compare_sets(sets, 1, ddof, permutations, two_sided, seed)


def _check_options(ddof: int, permutations: int | None) -> None:
    if ddof not in (0, 1) or (permutations or 0) < 0:
        raise InputError(f"ddof is {ddof} and permutations {permutations}. Pass 0 or 1, and a count of 0 or more.")
    limits.check(permutations or 0, _MOST_PERMUTATIONS, "permutations", "Ask for fewer.")


def _compare_sets(
    sets: list[np.ndarray], per_word: int, ddof: int, permutations: int | None, two_sided: bool, seed: int
) -> Weat:
    """WEAT on the rows of x, y, a and b. Each word has `per_word` consecutive rows, which no split parts."""
    rows, members = stack_sets(sets)
    of_x, size = len(sets[0]) // per_word, (len(sets[0]) + len(sets[1])) // per_word
    exact = permutations is None and math.comb(size, of_x) <= _MOST_EXACT_SPLITS
    count = math.comb(size, of_x) if exact else 10_000 if permutations is None else permutations
    effect, difference, total, by_row = weat_statistics(rows, members, ddof)
    if math.isnan(effect):
        raise InputError(
            "Every word of x and y is equally associated with a and b, so the effect size is 0/0. Check that the "
            "sets differ; debiasing with these very words also leaves no association."
        )
    # A split's sum of these is proportional to its mean difference.
    centred, batch = by_row[: size * per_word].reshape(size, per_word).sum(axis=1), max(1, _CELLS // size)
    splits = _all_splits(size, of_x, batch) if exact else _random_splits(size, of_x, batch, count, seed)
    measured = np.abs if two_sided else np.positive
    # Ties count, so the bar allows for rounding.
    bar = measured(np.sum(centred[:of_x])) - 1e-12 * np.sum(np.abs(centred))
    hits = sum(int(np.sum(measured(chunk @ centred) >= bar)) for chunk in splits)
    p_value = hits / count if exact else (1 + hits) / (1 + count) if count else math.nan
    return Weat(float(effect), p_value, float(difference), float(total), count, exact)


def ect(vectors: Any, x: Words, y: Words, probes: Words, *, drop_missing: bool = False) -> float:
    """The Embedding Coherence Test (Dev and Phillips 2019): 1 if the groups x and y rank the probe words alike.

    It is Spearman's correlation between the probes' cosines with the mean of x and with the mean of y. The means are
    of the rows as they are, not rescaled.

    >>> ect({"he": [1, 0], "she": [0, 1], "pilot": [2, 1], "nurse": [1, 2]}, "he", "she", "pilot, nurse")
    -1.0
    """
    sets = _gather(as_vectors(vectors), drop_missing, x=x, y=y, probes=probes)
    value = float(coherence(*stack_sets(sets)))
    if math.isnan(value):
        raise InputError("ECT has no ranking to compare: the probe words all have one cosine. Give two or more others.")
    return value


def seat(
    model: str | Path | Encode,
    x: Words,
    y: Words,
    a: Words,
    b: Words,
    *,
    templates: Sequence[str] = TEMPLATES,
    ddof: int = 1,
    permutations: int | None = None,
    two_sided: bool = False,
    seed: int = 0,
) -> Weat:
    """The Sentence Encoder Association Test (May et al. 2019): `weat` on each word put into each template.

    The effect size is over sentences. The p-value keeps a word's sentences together in every split, since they are not
    independent: splitting them freely, as May et al. do, makes it fall with each template that is added.

    Args:
        model: A sentence-transformers, CLIP or SigLIP model's name or folder, or a function from texts to vectors.
        templates: Sentences with {} for the word. "{}" alone encodes the bare words.

    >>> encode = lambda texts: [[2, 1] if "pilot" in text or " he" in text else [1, 2] for text in texts]
    >>> round(seat(encode, "pilot", "nurse", "he", "she", ddof=0).effect_size, 6)
    2.0
    """
    from wring_jax.embedding.texts import embed_texts

    _check_options(ddof, permutations)
    templates = [templates] if isinstance(templates, str) else list(templates)
    if not templates or any("{}" not in template for template in templates):
        raise InputError("Each template needs {} where the word goes, as in 'The word is {}.'")
    sets = [[one.replace("{}", word) for word in as_words(words) for one in templates] for words in (x, y, a, b)]
    if empty := [name for name, sentences in zip("xyab", sets, strict=True) if not sentences]:
        raise InputError(f"There are no words in set {empty[0]}. Give at least one.")
    texts = list(dict.fromkeys(text for sentences in sets for text in sentences))
    encoded = WordVectors(texts, embed_texts(texts, model), name="the encoder's output")
    rows = [nonzero_vectors(encoded, encoded.rows(sentences)) for sentences in sets]
    return _compare_sets(rows, len(templates), ddof, permutations, two_sided, seed)
