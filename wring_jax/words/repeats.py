"""Refusing to debias twice with the same seeds, which would remove a direction that is not the concept's.

Many edits leave a trace in the vectors, but not OSCaR or a pooled PCA, and a later edit can hide it. So a result also
carries a mark for each concept that was removed, which holds for as long as the marked rows stay as they are.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from wring_jax.errors import InputError
from wring_jax.files import cache_folder, digest
from wring_jax.words.concepts import ALREADY_DEBIASED, Concept, Seeds
from wring_jax.words.io.vectors import WordVectors

_SAMPLE = 2048
# Under this cosine, a word's part along a direction is rounding, also in a file of five decimals.
_ROUNDING = 1e-4
# Later edits rescale each seed by its own factor. No two of those differ by more than this.
_MOST_RESCALED = 20


class Mark(NamedTuple):
    """A concept's seeds, OSCaR's other words, and any word that moved where the seeds did not."""

    groups: list[list[str]]
    other: list[str]
    witnesses: list[str]

    @classmethod
    def of(cls, vectors: WordVectors, seeds: Seeds, other: Seeds | None = None) -> "Mark":
        others = sorted(vectors.words[row] for rows in other.rows for row in rows) if other else []
        return cls([[vectors.words[row] for row in rows] for rows in seeds.rows], others, [])

    @property
    def seeds(self) -> list[str]:
        return [word for group in self.groups for word in group]

    def repeats(self, earlier: "Mark") -> bool:
        """The same words may be split another way for another concept, and OSCaR may turn another one."""
        ours, theirs = ({frozenset(group) for group in mark.groups} for mark in (self, earlier))
        same = set(self.seeds) == set(earlier.seeds) and (ours == theirs or 1 in (len(ours), len(theirs)))
        return same and (self.other == earlier.other or not (self.other and earlier.other))

    def fingerprint(self, vectors: WordVectors) -> str | None:
        words = self.seeds + self.witnesses
        return digest(self, vectors.matrix[vectors.rows(words)]) if all(word in vectors for word in words) else None


def marks_of(vectors: WordVectors) -> list[Mark]:
    return [mark for fingerprint, mark in vectors._marks.items() if mark.fingerprint(vectors) == fingerprint]


def removed_since(original: WordVectors, debiased: WordVectors) -> list[Concept]:
    """The concepts that are known to have been removed from `debiased`, and not from `original`."""
    earlier = marks_of(original)
    groups = (mark.groups for mark in marks_of(debiased) if mark not in earlier)
    return [Concept(first, rest[0] if rest else (), more=rest[1:]) for first, *rest in groups]


def pass_on(before: WordVectors, after: WordVectors, new: Iterable[Mark]) -> None:
    """Give an edit's result the marks of what it was made from, and its own."""
    marks = marks_of(before)
    for mark in new:
        if all(word in before for word in mark.seeds):
            rows = np.append(before.rows(mark.seeds), np.arange(min(len(before), _SAMPLE)))
            moves = np.linalg.norm(_unit(after.matrix[rows]) - _unit(before.matrix[rows]), axis=1)
            # Without a word that moved, the mark could fit the original too.
            if moves[: len(mark.seeds)].max() > _ROUNDING:
                marks.append(mark)
            elif moves.max() > _ROUNDING:
                marks.append(mark._replace(witnesses=[before.words[rows[moves.argmax()]]]))
    after._marks = {str(mark.fingerprint(after)): mark for mark in marks}


def remember(vectors: WordVectors) -> None:
    """Keep the marks in the cache, since word-vector files have no room for them."""
    for mark in marks_of(vectors):
        (cache_folder("debiased") / f"{mark.fingerprint(vectors)}.json").write_text(json.dumps(mark), "ascii")


def recall(vectors: WordVectors) -> WordVectors:
    """Give vectors from a file the marks that were kept for their rows."""
    marks = {}
    for path in cache_folder("debiased").glob("*.json"):
        with suppress(OSError, ValueError, TypeError):
            if (mark := Mark(*json.loads(path.read_bytes()))).fingerprint(vectors) == path.stem:
                marks[path.stem] = mark
    vectors._marks = marks
    return vectors


def check_unmarked(vectors: WordVectors, mark: Mark) -> None:
    if any(map(mark.repeats, marks_of(vectors))):
        raise InputError(f"{vectors.name}: {ALREADY_DEBIASED}")


def check_unbalanced(vectors: WordVectors, seeds: Seeds) -> None:
    """Refuse two groups whose weighted sums are equal.

    Removing a direction that lies between the groups makes them so, and later projections change only the weights.
    """
    if len(seeds.rows) < 2 or np.intersect1d(seeds.rows[0], seeds.rows[1]).size:
        return
    first, second = (_unit(vectors.matrix[np.unique(rows)].astype(np.float64)) for rows in seeds.rows[:2])
    signed = np.concatenate([first, -second])
    least = 20 * _ROUNDING * len(signed) ** 0.5
    # With more seeds than this, such weights can exist by chance.
    if 2 * len(signed) > signed.shape[1] or np.linalg.svd(signed, compute_uv=False)[-1] * len(signed) ** 0.5 > least:
        return
    from scipy.optimize import lsq_linear

    weights = lsq_linear(signed.T, np.zeros(signed.shape[1]), (1, _MOST_RESCALED), "bvls").x
    if np.linalg.norm(weights @ signed) < least:
        raise InputError(f"{vectors.name}: {ALREADY_DEBIASED}")


def only_equalises(
    vectors: WordVectors,
    concept: Seeds,
    basis: Float[np.ndarray, "directions dim"],
    kept: np.ndarray,
    pairs: np.ndarray,
) -> bool:
    """Whether hard debiasing has only new pairs left to equalise. With nothing at all left to do, it is refused.

    It may leave its seeds apart, but no other word has a part along the old direction. That direction is sought in the
    span of the seeds: equalising some of them tilts the new one, `basis`, a little.
    """
    others = np.setdiff1d(np.arange(len(vectors)), np.concatenate([kept, pairs.ravel(), *concept.rows]))
    others = _unit(vectors.matrix[others[:: max(1, len(others) // _SAMPLE)]])
    # An earlier edit may have kept or equalised some of them.
    others = others[np.argsort(np.linalg.norm(others @ basis.T, axis=1))[: len(others) * 9 // 10]]
    seeds = np.concatenate(concept.vectors)
    _, sizes, span = np.linalg.svd(seeds - seeds.mean(axis=0), full_matrices=False)
    span = span[sizes > _ROUNDING * sizes[0]]
    if len(others) < len(span) + 10:  # so few words can be orthogonal to a direction by chance
        return False
    _, sizes, axes = np.linalg.svd(others @ span.T, full_matrices=False)
    empty = axes[sizes < _ROUNDING * len(others) ** 0.5] @ span
    apart = _unit(vectors.matrix[pairs[:, 0]]) - _unit(vectors.matrix[pairs[:, 1]])
    equalised = np.linalg.norm(apart - apart @ empty.T @ empty, axis=1) < 10 * _ROUNDING
    is_neutralised = bool(np.linalg.norm(basis @ empty.T) > 0.7)
    if is_neutralised and equalised.all():
        raise InputError(f"{vectors.name}: {ALREADY_DEBIASED}")
    return is_neutralised


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.finfo(np.float32).tiny)
