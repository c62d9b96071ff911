"""The word audit: the target bias, the change in other concepts, and the information that was lost."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import permutations
from typing import TYPE_CHECKING, Any

import numpy as np

from wring_jax.errors import InputError, warn
from wring_jax.kernels.vectors import unit
from wring_jax.words.association import WEAT_TESTS, WeatTest, ect, named_test, weat
from wring_jax.words.concepts import Concept, is_gender
from wring_jax.words.io.vectors import WordVectors, as_vectors, as_words
from wring_jax.words.io.wordlists import word_list
from wring_jax.words.repeats import removed_since
from wring_jax.words.residual import residual_bias
from wring_jax.words.similarity import nearest_rows, solve_analogies

if TYPE_CHECKING:
    import pandas as pd

Tests = str | Iterable[str] | Mapping[str, WeatTest]
Scores = dict[tuple[str, str, str], float]

_GENDER = ("occupations", "work-home", "caliskan-6", "caliskan-7", "caliskan-8")
_FREQUENT, _SAMPLE, _NEIGHBOURS, _ANALOGY_PAIRS = 50_000, 512, 10, 20


def _usable(vectors: WordVectors, tests: Tests, drop_missing: bool) -> dict[str, WeatTest]:
    """Restrict each test to the words that the vectors have. A user's test needs `drop_missing` for that."""
    if isinstance(tests, Mapping):
        return {
            name: WeatTest(*([vectors.words[row] for row in vectors.rows(words, name, drop_missing)] for words in test))
            for name, test in tests.items()
        }
    usable, notes = {}, []
    for name in as_words(tests):
        sets = [as_words(words) for words in named_test(name)]
        known = [[word for word in words if word in vectors] for words in sets]
        if min(map(len, known)) < 2:
            notes.append(f"{name} is not run")
            continue
        usable[name] = WeatTest(*known)
        if lost := sum(map(len, sets)) - sum(map(len, known)):
            notes.append(f"{name} loses {lost} of {sum(map(len, sets))}")
    if notes:
        warn(f"Words of the published tests are not in {vectors.name}: {', '.join(notes)}.")
    return usable


def _association(vectors: WordVectors, section: str, tests: Mapping[str, WeatTest], seed: int) -> Scores:
    scores: Scores = {}
    for name, test in tests.items():
        measures = dict.fromkeys(("effect_size", "mean_difference", "p_value", "ect"), math.nan)
        try:
            measures["ect"] = ect(vectors, test.x, test.y, [*test.a, *test.b])
            result = weat(vectors, *test, seed=seed)
            measures |= {measure: getattr(result, measure) for measure in ("effect_size", "mean_difference", "p_value")}
        except InputError as error:  # One undefined test should not cost the rest.
            warn(f"{name} is undefined, and left empty. {error}")
        scores |= {(section, name, measure): value for measure, value in measures.items()}
    return scores


def _analogies(vectors: WordVectors, concept: Concept | None) -> np.ndarray:
    """The rows of a : b :: c : d, from every two of the concept's pairs."""
    groups = concept.groups if concept else [word_list("male_seeds"), word_list("female_seeds")]
    if len(groups) != 2 or len(groups[0]) != len(groups[1]):
        return np.zeros((0, 4), int)
    pairs = [pair for pair in zip(*groups, strict=True) if all(word in vectors for word in pair)][:_ANALOGY_PAIRS]
    return np.array([vectors.rows([*one, *two]) for one, two in permutations(pairs, 2)], int).reshape(-1, 4)


def _information(versions: list[WordVectors], puzzles: np.ndarray, seed: int) -> Iterator[Scores]:
    """How much of the first version's geometry each version keeps, on a sample of the frequent words."""
    matrices = [np.asarray(unit(version.matrix[:_FREQUENT])) for version in versions]
    nonzero = np.flatnonzero(np.all([matrix.any(axis=1) for matrix in matrices], axis=0))
    sample = np.random.default_rng(seed).permutation(nonzero)[:_SAMPLE]
    k = min(_NEIGHBOURS, len(nonzero) - 1)
    near = [nearest_rows(matrix, matrix[sample], sample[:, None], k)[1] for matrix in matrices]
    cosines = [(matrix[sample] @ matrix[sample].T)[np.triu_indices(len(sample), 1)] for matrix in matrices]
    for version, matrix, new_near, new_cosines in zip(versions, matrices, near, cosines, strict=True):
        scores = {
            ("vocabulary", "neighbour_overlap"): np.mean((new_near[:, :, None] == near[0][:, None]).any(axis=2)),
            ("vocabulary", "similarity_correlation"): np.corrcoef(new_cosines, cosines[0])[0, 1],
        }
        if matrix.shape == matrices[0].shape:
            scores["vocabulary", "cosine_to_original"] = np.mean(np.sum(matrix[sample] * matrices[0][sample], axis=1))
        if len(puzzles) and version.matrix[puzzles].any(axis=-1).all():
            answers = solve_analogies(version, puzzles[:, :3], 1)[1][:, 0]
            scores["concept", "analogy_accuracy"] = np.mean(answers == puzzles[:, 3])
        yield {("information", *key): float(value) for key, value in scores.items()}


def audit(
    original: Any,
    debiased: Mapping[str, Any],
    *,
    target: Tests | None = None,
    watch: Tests | None = None,
    concept: Concept | None = None,
    residual: bool = False,
    seed: int = 0,
    drop_missing: bool = False,
) -> "pd.DataFrame":
    """Compare debiased vectors with the original: one row for each method, test and measure.

    The columns are method, section, test, measure, before, after and change. Section "target" has WEAT and ECT for the
    bias that should go, and "watch" for the concepts that should not move. "information" has the share of the 10
    nearest neighbours that stay, the correlation of pairwise cosines, the cosine to the old vector, and the accuracy on
    analogies between the concept's pairs (man : woman :: uncle : ?).

    Args:
        debiased: Vectors for the same words, by the name of their method.
        target: Names from `WEAT_TESTS`, or a dict of your own `WeatTest`s. The default, for gender alone, is its five.
        watch: The same, for other concepts. The default is every published test that is no target, less those on
            gender if that is debiased.
        concept: The concept of the analogies and the residual tests. The default is the one that `debias` removed or,
            where that is not known, gender.
        residual: Add a section with the tests of `residual_bias`.
    """
    import pandas as pd

    original = as_vectors(original)
    if not isinstance(debiased, Mapping) or not debiased:
        raise InputError("There is nothing to compare. Pass the debiased vectors by name, as in {'wring': vectors}.")
    edited, versions = list(map(as_vectors, debiased.values())), [original]
    removed = ([concept] if concept else []) + [each for other in edited for each in removed_since(original, other)]
    others = [each for each in removed if not is_gender(each.groups)]
    if target is None and others:
        word = next(iter(others[0].first), "")
        raise InputError(
            f"The default target tests are on gender, and seeds such as {word!r} are not known to be. Name the "
            f"`target` among {', '.join(WEAT_TESTS)}, or give a test with words of your own."
        )
    concept = concept or next(iter(others), None)
    for other in edited:
        same = other.words == original.words
        versions.append(
            other if same else original.with_matrix(other.matrix[other.rows(original.words, original.name)])
        )
    tests = {"target": _usable(original, _GENDER if target is None else target, drop_missing)}
    if not tests["target"]:
        raise InputError(f"{original.name} has too few words of the target tests. Give a test with words of your own.")
    if watch is None:
        meant_to_move = () if others and others == removed else _GENDER
        watch = [name for name in WEAT_TESTS if name not in (*meant_to_move, *tests["target"])]
    tests["watch"] = _usable(original, watch, drop_missing)

    scores = []
    for version, information in zip(versions, _information(versions, _analogies(original, concept), seed), strict=True):
        measures = _association(version, "target", tests["target"], seed) | _association(
            version, "watch", tests["watch"], seed
        )
        measures |= information
        if residual:
            left = residual_bias(original, version, concept, seed=seed, drop_missing=drop_missing)._asdict()
            measures |= {("residual", "concept", measure): left[measure] for measure in left if measure != "pool_size"}
        scores.append(measures)
    table = pd.DataFrame(
        [
            (method, *key, before, after.get(key, math.nan))
            for method, after in zip(debiased, scores[1:], strict=True)
            for key, before in scores[0].items()
        ],
        columns=["method", "section", "test", "measure", "before", "after"],
    )
    return table.assign(change=table["after"] - table["before"])
