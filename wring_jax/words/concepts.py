"""A concept, given by seed words, and their rows in a vocabulary."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from wring_jax import limits
from wring_jax.errors import InputError, choices
from wring_jax.words.classifiers import LOSSES
from wring_jax.words.io.vectors import Words, WordVectors, as_words
from wring_jax.words.io.wordlists import word_list

SUBSPACES = ("two-means", "pca", "paired-pca", "classifier")
ALREADY_DEBIASED = (
    "the vectors are already debiased with these seed words, and a second edit would only damage them. "
    "Start from the original vectors, or choose other seed words."
)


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
