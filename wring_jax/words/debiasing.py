"""Fit a method on seed words, and apply it to a whole vocabulary at once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from wring_jax import limits
from wring_jax.errors import InputError
from wring_jax.files import refuse_existing
from wring_jax.kernels import hard, nullspace
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.flags import explain
from wring_jax.kernels.oscar import oscar
from wring_jax.kernels.subspace import concept_subspace, remove
from wring_jax.kernels.vectors import unit
from wring_jax.methods import registry
from wring_jax.methods.evidence import Evidence
from wring_jax.theory.float64 import float64_on_cpu
from wring_jax.words import repeats
from wring_jax.words.classifiers import count_normals, normals
from wring_jax.words.concepts import Concept, Seeds, find_seeds, known_name, nonzero_vectors
from wring_jax.words.io.token_table import read_token_table
from wring_jax.words.io.vectors import Words, WordVectors, as_pairs, as_vectors, as_words
from wring_jax.words.padding import pad, stack_sets
from wring_jax.words.subspaces import check_apart, fit_directions, orthonormal_rows, without_zero_rows

METHODS = ("projection", "hard", "inlp", "oscar", "wring", "wring-nearest")
_ABBREVIATIONS = {"lp": "projection", "linear-projection": "projection", "hd": "hard"}

group_subspace = jax.jit(concept_subspace, static_argnames="sizes")


@partial(jax.jit, static_argnames=("method", "normalize"))
def _edit(x: Float[Array, "words dim"], state: Any, method: str, normalize: bool) -> Float[Array, "words dim"]:
    x = unit(x) if normalize else x
    if method == "oscar":
        return oscar(x, state)
    if method == "hard":
        basis, kept = state
        return jnp.where(kept[:, None], x, hard.neutralise(x, basis))
    if method == "inlp":
        return remove(x, state)
    return cast(Edited, registry.get(method).edit({}, x, state)).vectors


@dataclass(frozen=True, eq=False)
class WordEdit:
    """A fitted method. Call it on word vectors to get the debiased ones.

    Attributes:
        method: The method's name.
        directions: The orthonormal rows that are removed; for OSCaR its two unit directions; for WRING the groups'.
        normalize: Whether rows are scaled to unit length first.
        gaps: For INLP, the distance between the groups' means before each round and after the last, from 1 down.
        sizes: For WRING, the number of directions in each concept.
        keep: For hard debiasing, the words that are not neutralised.
        equalize: For hard debiasing, the pairs that are equalised.
    """

    method: str
    directions: Float[np.ndarray, "directions dim"]
    normalize: bool
    gaps: tuple[float, ...] = ()
    sizes: tuple[int, ...] = ()
    keep: tuple[str, ...] = ()
    equalize: tuple[tuple[str, str], ...] = ()
    _marks: Sequence[repeats.Mark] = field(default=(), repr=False, kw_only=True)

    def __call__(self, vectors: Any) -> WordVectors:
        vectors = as_vectors(vectors)
        for mark in self._marks if self.method == "oscar" else ():  # any other edit does nothing the second time
            repeats.check_unmarked(vectors, mark)
        repeats.pass_on(vectors, edited := self._apply(vectors), self._marks)
        return edited

    def _apply(self, vectors: WordVectors) -> WordVectors:
        if (dim := vectors.matrix.shape[1]) != self.directions.shape[1]:
            raise InputError(f"{vectors.name}: {dim} dimensions, against the edit's {self.directions.shape[1]}. Refit.")
        state: Any = self.directions.astype(np.float32)
        if self.method == "hard":
            return vectors.with_matrix(self._hard(vectors, state))
        if self.method == "inlp":
            state = pad(state)  # the number of rounds varies with the seeds
        elif self.method != "oscar":
            state = Evidence(sizes=self.sizes or (len(state),), directions=state)
        return vectors.with_matrix(_edit(vectors.matrix, state, self.method, self.normalize))

    def _hard(self, vectors: WordVectors, basis: np.ndarray) -> Float[np.ndarray, "words dim"]:
        kept = np.zeros(len(vectors), bool)
        if self.keep:
            kept[vectors.rows(self.keep, "the keep list")] = True
        edited = np.array(_edit(vectors.matrix, (basis, kept), "hard", True))
        if self.equalize:
            rows = vectors.pair_rows(self.equalize)
            pairs = nonzero_vectors(vectors, rows.ravel()).reshape(len(rows), 2, -1)
            edited[rows] = hard.equalise(pairs / np.linalg.norm(pairs, axis=2, keepdims=True), self.directions)
        return edited


def method_name(method: str) -> str:
    return _ABBREVIATIONS.get(method.strip().lower()) or known_name(method, METHODS, "word method")


def seeds_for(vectors: WordVectors, method: str, concept: Concept, normalize: bool, drop_missing: bool) -> Seeds:
    """Look the seeds up, with the subspace that the method prefers unless the concept names one."""
    paired = [len(group) for group in concept.groups] == [len(concept.groups[0])] * 2
    default = "paired-pca" if method == "hard" and paired else "two-means"
    if method == "inlp":
        if len(concept.groups) < 2:
            raise InputError("INLP trains a classifier, which needs two groups of seed words. Give a second.")
        if concept.subspace not in (None, "classifier"):
            raise InputError(
                f"INLP finds its directions with a classifier, not by {concept.subspace}. Name no subspace."
            )
        concept = replace(concept, subspace="classifier")
    return find_seeds(vectors, concept, default, normalize, drop_missing)


def _joint_basis(concepts: list[Seeds]) -> np.ndarray:
    """One orthonormal basis for all concepts. Removing oblique directions in turn brings earlier ones back."""
    rows = np.concatenate([fit_directions(seeds).basis for seeds in concepts])
    return without_zero_rows(orthonormal_rows(rows)) if len(concepts) > 1 else rows


def _fit_inlp(concepts: list[Seeds], rounds: int, normalize: bool) -> WordEdit:
    if rounds < 1:
        raise InputError(f"rounds is {rounds}. Pass 1 or more.")
    limits.check(rounds, limits.DIMENSIONS, "rounds of INLP", "Each round removes a dimension: ask for fewer.")
    basis, gaps = np.zeros((0, concepts[0].means.shape[1])), []
    for seeds in concepts:
        check_apart(seeds)
        rows, members = stack_sets(seeds.vectors)
        loss = seeds.concept.classifier
        classify, each = partial(normals, loss=loss, c=seeds.concept.c), count_normals(members.shape[1], loss)
        with jax.disable_jit():  # scikit-learn needs concrete arrays
            removed = nullspace.inlp(rows - rows @ basis.T @ basis, jnp.asarray(members), classify, rounds, each=each)
        basis = np.concatenate([basis, without_zero_rows(removed.basis)])
        gaps += np.asarray(removed.gaps)[: int(removed.rounds) + 1].tolist()
    if len(basis) >= basis.shape[1]:
        raise InputError(f"INLP removed all {basis.shape[1]} dimensions. Ask for fewer rounds.")
    return WordEdit("inlp", basis, normalize, tuple(gaps))


def _fit_oscar(concepts: list[Seeds]) -> np.ndarray:
    directions = np.concatenate([fit_directions(seeds).basis for seeds in concepts])
    if len(directions) != 2:
        raise InputError("OSCaR takes one direction and one other. For more, apply it again to its own result.")
    if len(without_zero_rows(orthonormal_rows(directions.astype(np.float32)))) < 2:
        raise InputError("OSCaR's two directions are parallel, so they span no plane. Choose other seed words.")
    return directions


def _group_directions(seeds: Seeds) -> np.ndarray:
    """The groups' means or, from another subspace, the points on either side of the seeds' centre along each axis."""
    if seeds.subspace == "two-means":
        check_apart(seeds)
        return seeds.means
    axes = fit_directions(seeds).basis
    centre = seeds.means.mean(axis=0)
    centre = centre - centre @ axes.T @ axes
    reach = np.sqrt(np.mean((np.concatenate(seeds.vectors) @ axes.T) ** 2))
    return centre + reach * np.concatenate([axes, -axes])


def _fit_wring(concepts: list[Seeds], method: str, normalize: bool) -> WordEdit:
    groups = [_group_directions(seeds) for seeds in concepts]
    directions, sizes = np.concatenate(groups), tuple(map(len, groups))
    if flags := int(group_subspace(directions.astype(np.float32), sizes).flags):
        raise InputError(f"WRING cannot use these seeds: {explain(flags)}. Choose other seed words.")
    return WordEdit(method, directions, normalize, sizes=sizes)


def _equalize_pairs(vectors: WordVectors, pairs: list[tuple[str, str]], drop_missing: bool) -> list[tuple[str, str]]:
    rows = vectors.pair_rows(pairs, "the pairs to equalise", drop_missing) if pairs else np.zeros((0, 2), int)
    pairs = [(vectors.words[a], vectors.words[b]) for a, b in rows]
    if twice := [word for word, count in Counter(word for pair in pairs for word in pair).items() if count > 1]:
        raise InputError(f"{twice[0]!r} occurs twice in the pairs to equalise. Give each word one partner.")
    return pairs


def fit(
    vectors: Any,
    method: str,
    *concepts: Concept,
    other: Concept | Words | None = None,
    keep: Words | None = None,
    equalize: Iterable[Sequence[str]] = (),
    rounds: int = 35,
    normalize: bool = True,
    drop_missing: bool = False,
) -> WordEdit:
    """Fit a method that removes one concept, or several together.

    Args:
        vectors: `WordVectors`, gensim's KeyedVectors, a dict, or a pair of words and an array.
        method: "projection" (x − Px), "hard", "inlp", "oscar", "wring" or "wring-nearest". "lp" and "hd" also work.
        concepts: What to remove.
        other: OSCaR's second concept, which turns until it is orthogonal to the first. Plain words are fitted by PCA.
        keep: The words that hard debiasing does not neutralise. The default is the seeds.
        equalize: The pairs that hard debiasing equalises.
        rounds: The most rounds of INLP. It stops sooner once the groups' means coincide.
        normalize: Scale every row to unit length, before fitting and before editing.
        drop_missing: Leave out unknown words, with a warning, in place of an error.

    >>> fit({"he": [3, 4], "she": [-3, 4]}, "projection", Concept("he", "she")).directions.tolist()
    [[1.0, 0.0]]
    """
    vectors, method, equalize = as_vectors(vectors), method_name(method), as_pairs(equalize)
    if not concepts or not all(isinstance(concept, Concept) for concept in concepts):
        raise InputError("A method needs a concept to remove. Pass one or more, such as Concept('he', 'she').")
    if method != "hard" and (keep or equalize):
        raise InputError(f"{method} edits every word. Leave out `keep` and `equalize`, or use the method hard.")
    if method != "oscar" and other:
        raise InputError(f"{method} takes no other concept. Leave out `other`, or use the method oscar.")
    if method == "hard" and not normalize:
        raise InputError("Hard debiasing is defined on rows of unit length. Leave `normalize` on, or use projection.")
    if method == "oscar":
        if not other:
            raise InputError("OSCaR needs a second concept, such as occupations. Give its words with `other`.")
        concepts = (*concepts, other if isinstance(other, Concept) else Concept(other))
    seeds = [seeds_for(vectors, method, concept, normalize, drop_missing) for concept in concepts]
    with float64_on_cpu():
        if method == "inlp":
            edit = _fit_inlp(seeds, rounds, normalize)
        elif method.startswith("wring"):
            edit = _fit_wring(seeds, method, normalize)
        else:
            edit = WordEdit(method, _fit_oscar(seeds) if method == "oscar" else _joint_basis(seeds), normalize)
    removed, turned = (seeds[:-1], seeds[-1]) if method == "oscar" else (seeds, None)
    edit = replace(edit, _marks=[repeats.Mark.of(vectors, concept, turned) for concept in removed])
    if method == "hard":
        if keep is None:
            kept = np.concatenate([rows for concept in seeds for rows in concept.rows])
        else:
            kept = vectors.rows(words, "the keep list", drop_missing) if (words := as_words(keep)) else np.zeros(0, int)
        pairs = _equalize_pairs(vectors, equalize, drop_missing)
        pair_rows = vectors.pair_rows(pairs) if pairs else np.zeros((0, 2), int)
        edit = replace(edit, keep=tuple(vectors.words[row] for row in kept), equalize=tuple(pairs))
    for concept, mark in zip(removed, edit._marks, strict=True):
        if method != "hard" or not repeats.only_equalises(vectors, concept, edit.directions, kept, pair_rows):
            repeats.check_unmarked(vectors, mark)
            repeats.check_unbalanced(vectors, concept)
    return edit


def debias(vectors: Any, method: str, *concepts: Concept, **options: Any) -> WordVectors:
    """Fit a method and apply it to every word. The options are those of `fit`.

    >>> vectors = {"he": [1, 0, 0], "she": [0, 1, 0], "nurse": [0, 3, 4]}
    >>> debias(vectors, "projection", Concept("he", "she"))["nurse"].astype(float).round(3).tolist()
    [0.3, 0.3, 0.8]
    """
    vectors = as_vectors(vectors)
    return fit(vectors, method, *concepts, **options)(vectors)


def debias_model(
    model: str | Path, method: str, *concepts: Concept, out: str | Path, overwrite: bool = False, **options: Any
) -> WordEdit:
    """Edit a Hugging Face model's token table, and save a checkpoint that transformers loads (Dev et al. 2020).

    The edit is fitted on the rows of whole words, not rescaled, and applied to every token. An output layer that is
    tied to the table changes with it; nothing else does, so later layers can rebuild the direction. Hard debiasing
    works on unit rows, and each row then gets its old length back. The options are those of `fit`.
    """
    out, hard = Path(out), method_name(method) == "hard"
    refuse_existing([out / "config.json"], overwrite)
    table = read_token_table(model)
    refuse_existing([out / path for path in table.copy_files()], overwrite)
    edit = fit(before := repeats.recall(table.whole_words()), method, *concepts, normalize=hard, **options)
    tokens = table.every_token()
    edited = edit(tokens).matrix
    edited = edited * np.linalg.norm(tokens.matrix, axis=1, keepdims=True) if hard else edited
    table.save_model(edited, out)
    saved = replace(table, matrix=edited.astype(table.matrix.dtype)).whole_words()
    repeats.pass_on(before, saved, edit._marks)
    repeats.remember(saved)
    return edit
