"""A concept, given by seed words, and the four ways to find its subspace."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from wring_jax import limits
from wring_jax.errors import InputError, choices
from wring_jax.kernels import directions
from wring_jax.kernels.subspace import orthonormalise
from wring_jax.kernels.vectors import unit
from wring_jax.theory.float64 import float64_on_cpu
from wring_jax.words.classifiers import LOSSES, normals
from wring_jax.words.io.vectors import Words, WordVectors, as_vectors, as_words
from wring_jax.words.io.wordlists import word_list
from wring_jax.words.padding import stack_sets

SUBSPACES = ("two-means", "pca", "paired-pca", "classifier")
# Under this share of the seeds' length, a difference is float32 rounding.
_NOISE = 1e-6
# INLP stops with the means this share of the seeds' spread apart, or less. Random groups of 15,000 words are at 0.016.
_CLOSED_GAP = 5e-3
ALREADY_DEBIASED = (
    "the vectors are already debiased with these seed words, and a second edit would only damage them. "
    "Start from the original vectors, or choose other seed words."
)

unit_rows = jax.jit(unit)
principal_axes = jax.jit(directions.pca)
orthonormal_rows = jax.jit(lambda rows: orthonormalise(unit(rows)))


def known_name(name: str, known: Sequence[str], what: str) -> str:
    tidy = name.strip().lower().replace("_", "-").replace(" ", "-")
    if tidy not in known:
        raise InputError(f"There is no {what} called {name!r}. {choices(tidy, known)}")
    return tidy


@dataclass(frozen=True)
class Concept:
    """Seed words, and how to find a subspace from them. A list of words may be one string with commas.

    Args:
        first: The first group's words. A direction between two groups points to them.
        second: The second group's words, in the same order for "paired-pca". "pca" pools all the groups.
        subspace: "two-means", "pca", "paired-pca" or "classifier". By default the method chooses.
        more: Further groups, for a concept that has more than two.
        components: How many axes "pca" and "paired-pca" keep.
        classifier: "svm" (hinge loss) or "logistic".
        c: The weight of the classifier's loss against ½‖w‖².

    >>> Concept("he, him", "she, her").groups
    [['he', 'him'], ['she', 'her']]
    """

    first: Words
    second: Words = ()
    subspace: str | None = None
    _: KW_ONLY
    more: Sequence[Words] = ()
    components: int = 1
    classifier: str = "svm"
    c: float = 1.0

    def __post_init__(self) -> None:
        tidy = {
            "first": tuple(as_words(self.first)),
            "second": tuple(as_words(self.second)),
            "more": tuple(map(tuple, map(as_words, [self.more] if isinstance(self.more, str) else self.more))),
            "subspace": self.subspace and known_name(self.subspace, SUBSPACES, "subspace"),
            "classifier": known_name(self.classifier, LOSSES, "classifier"),
        }
        for field, value in tidy.items():
            object.__setattr__(self, field, value)
        limits.check(len(self.groups), limits.GROUPS, "groups of seed words", "Merge some of them.")
        if self.components < 1 or not 0 < self.c < np.inf:
            raise InputError(f"components is {self.components} and c is {self.c}. Both must be positive.")

    @property
    def groups(self) -> list[list[str]]:
        return [list(group) for group in (self.first, self.second, *self.more)][
            : None if self.second or self.more else 1
        ]


def is_gender(groups: Sequence[Sequence[str]]) -> bool:
    """Whether seeds set the published male words against the female ones or, as one list, are mostly of both.

    >>> is_gender([["She", "her"], ["he", "him"]]), is_gender([["king", "queen"], ["man", "woman"]])
    (True, False)
    """
    sides: dict[str, int] = {}
    for place, (name, side) in enumerate((("male", 1), ("female", -1))):
        words = [pair[place] for pairs in ("gender_pairs", "equalize_pairs") for pair in word_list(pairs)]
        words += [word for kind in ("kin", "names", "seeds", "terms") for word in word_list(f"{name}_{kind}")]
        sides |= dict.fromkeys(map(str.lower, [*words, *word_list(f"definitional_{name}")]), side)
    signs = [np.array([sides.get(word.lower(), 0) for word in group]) for group in groups if group]
    if len(signs) == 1:
        return bool(min(np.mean(signs[0] > 0), np.mean(signs[0] < 0)) >= 0.25)
    leans = [group.mean() for group in signs]
    return bool(max(leans, default=0) >= 0.5 and min(leans) <= -0.5)


class Directions(NamedTuple):
    """Orthonormal rows and, from either PCA, the share of the variance along each."""

    basis: Float[np.ndarray, "directions dim"]
    explained_variance: Float[np.ndarray, " directions"] | None = None


class Seeds(NamedTuple):
    """A concept's rows in the vocabulary and their float64 vectors, group by group, and its chosen subspace.

    `stored` holds the same vectors before any scaling.
    """

    concept: Concept
    subspace: str
    rows: list[np.ndarray]
    vectors: list[np.ndarray]
    stored: list[np.ndarray]

    @property
    def means(self) -> Float[np.ndarray, "groups dim"]:
        return np.stack([group.mean(axis=0) for group in self.vectors])


def find_seeds(vectors: WordVectors, concept: Concept, default: str, normalize: bool, drop_missing: bool) -> Seeds:
    groups = concept.groups
    subspace = concept.subspace or (default if len(groups) > 1 else "pca")
    if subspace != "pca" and len(groups) < 2:
        raise InputError(f"The {subspace} subspace needs two groups of seed words. Give a second, or choose pca.")
    if concept.components > 1 and "pca" not in subspace:
        raise InputError(f"The {subspace} subspace has no components to choose. Use pca or paired-pca.")
    if subspace == "paired-pca":
        if len(groups) != 2 or len(groups[0]) != len(groups[1]):
            sizes = " and ".join(str(len(group)) for group in groups)
            raise InputError(f"paired-pca needs two lists of one length, not {sizes}. Match them, or choose two-means.")
        rows = list(vectors.pair_rows(zip(*groups, strict=True), "the seed pairs", drop_missing).T)
    else:
        rows = [vectors.rows(group, f"seed group {i}", drop_missing) for i, group in enumerate(groups, 1)]
    scaled = stored = [nonzero_vectors(vectors, group) for group in rows]
    if normalize:
        scaled = [group / np.linalg.norm(group, axis=1, keepdims=True) for group in scaled]
    return Seeds(concept, subspace, rows, scaled, stored)


def nonzero_vectors(vectors: WordVectors, rows: np.ndarray) -> Float[np.ndarray, "rows dim"]:
    matrix = vectors.matrix[rows].astype(np.float64)
    if not (nonzero := matrix.any(axis=1)).all():
        word = vectors.words[rows[nonzero.argmin()]]
        raise InputError(f"{vectors.name}: the vector of {word!r} is zero, so it has no direction. Leave the word out.")
    return matrix


def _noise(seeds: Seeds) -> float:
    return _NOISE * max(np.linalg.norm(group, axis=1).max() for group in seeds.vectors)


def check_apart(seeds: Seeds) -> None:
    """Refuse groups whose means are equal or parallel, as after debiasing, with the rows scaled or not."""
    for groups in (seeds.stored, seeds.vectors):
        rows, means = np.concatenate(groups), np.stack([group.mean(axis=0) for group in groups])
        length, spread = np.linalg.norm(rows, axis=1).max(), np.linalg.norm(rows.std(axis=0))
        lengths = np.linalg.norm(means, axis=1, keepdims=True)
        same = np.linalg.norm(means - means[0], axis=1).max() <= max(_NOISE * length, _CLOSED_GAP * spread)
        if same or (lengths.all() and np.ptp(means / lengths, axis=0).max() < 10 * _NOISE):
            raise InputError(
                f"The groups of seed words have the same mean direction. Unless the lists are alike, {ALREADY_DEBIASED}"
            )


def without_zero_rows(rows: Any) -> np.ndarray:
    rows = np.asarray(rows)
    return rows[rows.any(axis=1)]


def fit_directions(seeds: Seeds) -> Directions:
    concept = seeds.concept
    rows, members = stack_sets(seeds.vectors)
    if seeds.subspace != "pca":
        check_apart(seeds)
    with float64_on_cpu():
        if "pca" not in seeds.subspace:
            if seeds.subspace == "two-means":
                return Directions(without_zero_rows(orthonormal_rows(seeds.means[:1] - seeds.means[1:])))
            return Directions(
                without_zero_rows(orthonormal_rows(normals(rows, members, concept.classifier, concept.c)))
            )
        if seeds.subspace == "pca":
            axes, spread = map(np.asarray, principal_axes(rows, members.sum(axis=1)))
        else:
            axes, spread = map(np.asarray, directions.paired_pca(*seeds.vectors))
    rank = int(np.sum(np.sqrt(spread) > _noise(seeds)))
    if rank < concept.components:
        raise InputError(
            f"The seed words vary in {rank} directions, and {seeds.subspace} was asked for {concept.components}. "
            "Give more words that differ, or ask for fewer components."
        )
    return Directions(axes[: concept.components], spread[: concept.components] / spread.sum())


def subspace(vectors: Any, concept: Concept, *, normalize: bool = True, drop_missing: bool = False) -> Directions:
    """A concept's directions, by one of the four methods of Rathore et al.

    "two-means" (the default) is μ₁ − μ₂. "pca" takes the top axes of the centred seeds, "paired-pca" those of the
    pairs' differences, not centred, and "classifier" the normal of a linear SVM or a logistic regression.

    >>> subspace({"he": [3, 4], "she": [-3, 4]}, Concept("he", "she")).basis.tolist()
    [[1.0, 0.0]]
    """
    return fit_directions(find_seeds(as_vectors(vectors), concept, "two-means", normalize, drop_missing))
