"""A debiasing method, step by step in two dimensions, after the VERB tool of Rathore et al."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from wring_jax.kernels.vectors import unit
from wring_jax.theory.float64 import float64_on_cpu
from wring_jax.words.concepts import Concept
from wring_jax.words.debiasing import WordEdit, fit, group_subspace
from wring_jax.words.io.vectors import Words, WordVectors, as_vectors, as_words
from wring_jax.words.padding import stack_sets
from wring_jax.words.subspaces import orthonormal_rows, principal_axes

Rows = Float[np.ndarray, "words dim"]
Points = Float[np.ndarray, "words 2"]
Arrows = dict[str, Float[np.ndarray, " dim"]]

_INLP_TOLERANCE = 1e-3  # the gap at which `nullspace.inlp` stops


@dataclass(frozen=True, eq=False)
class Frame:
    """One picture.

    Attributes:
        points: For each group of `Steps.words`, its words' positions, in that order.
        arrows: For each named direction, the tip of its arrow from the origin.
        caption: What happened since the frame before.
        camera_only: True if only the view changed, and False if the vectors moved under a fixed view.
    """

    points: dict[str, Float[np.ndarray, "words 2"]]
    arrows: dict[str, Float[np.ndarray, " 2"]]
    caption: str
    camera_only: bool


@dataclass(frozen=True, eq=False)
class Steps:
    """The frames of a method, and its result.

    Attributes:
        words: The words shown, each once, under "first", "second", "more", "other", "equalize" or "evaluation".
        frames: The pictures, in order.
        vectors: The whole debiased vocabulary, which the next run can start from.
        edit: The fitted method.
    """

    words: dict[str, tuple[str, ...]]
    frames: tuple[Frame, ...]
    vectors: WordVectors
    edit: WordEdit


class _Scene(NamedTuple):
    rows: Rows
    view: Float[np.ndarray, "2 dim"]
    arrows: Arrows
    caption: str
    camera_only: bool = True


def _widest(rows: Rows, like: Points | None = None) -> Float[np.ndarray, "2 dim"]:
    """The first two principal axes. Their signs are arbitrary, so each takes the one that agrees with `like`."""
    padded, members = stack_sets([rows])
    axes = np.asarray(principal_axes(padded, members[:, 0]).axes)[:2]
    axes = np.pad(axes, ((0, 2 - len(axes)), (0, 0)))
    if like is None:
        return axes
    agreement = np.sum((rows @ axes.T) * (like - like.mean(axis=0)), axis=0)
    return np.where(agreement[:, None] < 0, -axes, axes)


def _without(rows: Rows, basis: np.ndarray) -> Rows:
    return rows - rows @ basis.T @ basis


def _aligned(rows: Rows, basis: np.ndarray, start: Points) -> Float[np.ndarray, "2 dim"]:
    """The first direction across, and upwards the words' widest spread outside the subspace."""
    upwards = _widest(_without(rows, basis), like=start[:, ::-1])[:1]
    return np.stack([basis[0], _without(upwards, basis)[0]])


def _projection(edit: WordEdit, before: Rows, after: Rows, paired: np.ndarray, start: Points) -> Iterator[_Scene]:
    view, arrows = _aligned(before, edit.directions, start), {"concept": edit.directions[0]}
    yield _Scene(before, view, arrows, "The view turns, so that the concept's direction points to the right.")
    if edit.method == "projection":
        yield _Scene(after, view, arrows, "Every word loses its part along the direction, and lands on x = 0.", False)
        return
    caption = "Each word that is not kept or paired loses its part along the direction, and is rescaled to length 1."
    yield _Scene(np.where(paired[:, None], before, after), view, arrows, caption, False)
    caption = "The words of each pair become mirror images, equally near to every neutralised word."
    yield _Scene(after, view, arrows, caption if paired.any() else "No pairs were given, so none is equalised.", False)


def inlp_limit_note(edit: WordEdit) -> str:
    """A sentence for an INLP that ran out of rounds before the groups' means met, and otherwise nothing."""
    if not edit.gaps or edit.gaps[-1] <= _INLP_TOLERANCE:
        return ""
    rounds, gap = len(edit.gaps) - 1, edit.gaps[-1]
    return f"INLP stopped at its limit of rounds ({rounds}), with the means at {gap:.1%} of their first distance."


def _inlp(edit: WordEdit, rows: Rows, start: Points) -> Iterator[_Scene]:
    rounds = len(edit.gaps) - 1
    for number, normals in enumerate(np.array_split(edit.directions, rounds), 1):
        title, arrows = f"Round {number} of {rounds}: ", {"normal": normals[0]}
        widest, view = _widest(rows, start), _aligned(rows, normals, start)
        if number > 1:
            yield _Scene(rows, widest, {}, title + "the view returns to the widest spread of what is left.")
        yield _Scene(rows, widest, arrows, title + "a classifier learns to tell the groups apart. Its normal is shown.")
        yield _Scene(rows, view, arrows, title + "the view turns, so that the normal points to the right.")
        rows = _without(rows, normals)
        caption = (
            f"the normal is projected out. The groups' means keep {edit.gaps[number]:.1%} of their first distance."
        )
        yield _Scene(rows, view, arrows, title + caption, False)


def _oscar(edit: WordEdit, before: Rows, after: Rows) -> Iterator[_Scene]:
    view = np.asarray(orthonormal_rows(edit.directions))
    stays, turns = edit.directions
    angle = np.degrees(np.arccos(np.clip(stays @ turns, -1, 1)))
    caption = f"The view turns to the plane of the two directions, which are {angle:.0f}° apart."
    yield _Scene(before, view, {"concept": stays, "other": turns}, caption)
    caption = "The other direction turns to 90°. Words near it turn with it, and words near the concept barely move."
    yield _Scene(after, view, {"concept": stays, "other": view[1]}, caption, False)


def _wring(edit: WordEdit, before: Rows, after: Rows) -> Iterator[_Scene]:
    groups = edit.directions / np.linalg.norm(edit.directions, axis=1, keepdims=True)
    space = group_subspace(edit.directions.astype(np.float32), edit.sizes)
    w = np.asarray(space.axis, np.float64) @ np.asarray(space.basis, np.float64)
    view = np.asarray(orthonormal_rows(np.stack([groups[0] - groups[len(groups) // 2], w])))
    arrows = {f"group {number}": group for number, group in enumerate(groups, 1)} | {"w": w}
    caption = "The view turns to the plane of the groups' directions. Upwards is w, which is equally near to them all."
    yield _Scene(before, view, arrows, caption)
    goal = "w" if edit.method == "wring" else "the nearer of w and −w"
    caption = f"Each word's part in the groups' span turns onto {goal}, and keeps its length. The rest does not move."
    yield _Scene(after, view, arrows, caption, False)


def _scenes(edit: WordEdit, before: Rows, after: Rows, paired: np.ndarray) -> Iterator[_Scene]:
    view = _widest(before)
    start = before @ view.T
    yield _Scene(before, view, {}, "The words before debiasing, on their first two principal components.")
    if edit.method == "inlp":
        yield from _inlp(edit, before, start)
    elif edit.method == "oscar":
        yield from _oscar(edit, before, after)
    elif edit.method.startswith("wring"):
        yield from _wring(edit, before, after)
    else:
        yield from _projection(edit, before, after, paired, start)
    caption = f"The debiased words, on their own first two principal components. {inlp_limit_note(edit)}"
    yield _Scene(after, _widest(after, start), {}, caption.strip())


def _shown(vectors: WordVectors, lists: dict[str, list[str]]) -> dict[str, list[int]]:
    """The rows of each group. A word in two lists belongs to the first, and `fit` has reported the missing ones."""
    owner: dict[int, str] = {}
    for group, words in lists.items():
        if known := [word for word in words if word in vectors]:
            owner |= {row: group for row in vectors.rows(known).tolist() if row not in owner}
    return {group: [row for row in owner if owner[row] == group] for group in dict.fromkeys(owner.values())}


def still(vectors: WordVectors, words: list[str]) -> Frame:
    """Evaluation words as they are, on their first two principal components."""
    rows = np.asarray(unit(vectors.matrix[vectors.rows(words)]), np.float64)
    with float64_on_cpu():
        points = rows @ _widest(rows).T
    return Frame(
        {"evaluation": points}, {}, "No method is running. These are the vectors that the next run starts from.", True
    )


def steps(vectors: Any, method: str, concept: Concept, *, evaluation: Words = (), **options: Any) -> Steps:
    """Debias a vocabulary, and show how on the seeds and some evaluation words. The options are those of `fit`.

    Projection, OSCaR and WRING take 4 frames, hard debiasing 5, and INLP 4 a round and one more. The view is fixed
    whenever the words move, and its origin is the vectors' own.

    >>> vectors = {"he": [1, 0, 0], "she": [0, 1, 0], "nurse": [0, 3, 4]}
    >>> result = steps(vectors, "projection", Concept("he", "she"), evaluation="nurse")
    >>> [round(abs(float(frame.points["evaluation"][0, 0])), 3) for frame in result.frames[1:3]]
    [0.424, 0.0]
    """
    vectors = as_vectors(vectors)
    if evaluation := as_words(evaluation):
        vectors.rows(evaluation, "the evaluation set", options.get("drop_missing", False))
    edit = fit(vectors, method, concept, **options)
    debiased = edit(vectors)
    other = options["other"] if edit.method == "oscar" else ()
    pairs = [word for pair in edit.equalize for word in pair]
    shown = _shown(
        vectors,
        {
            "first": list(concept.first),
            "second": list(concept.second),
            "more": [word for group in concept.more for word in group],
            "other": [word for group in other.groups for word in group]
            if isinstance(other, Concept)
            else as_words(other),
            "equalize": pairs,
            "evaluation": list(evaluation),
        },
    )
    rows = np.concatenate(list(shown.values()))
    before, after = (source.matrix[rows].astype(np.float64) for source in (vectors, debiased))
    if edit.normalize:
        before /= np.maximum(np.linalg.norm(before, axis=1, keepdims=True), np.finfo(float).tiny)
    ends = np.cumsum([len(group) for group in shown.values()])[:-1]
    with float64_on_cpu():
        scenes = list(_scenes(edit, before, after, np.array([vectors.words[row] in pairs for row in rows])))
    frames = tuple(
        Frame(
            dict(zip(shown, np.split(scene.rows @ scene.view.T, ends), strict=True)),
            {name: scene.view @ arrow for name, arrow in scene.arrows.items()},
            scene.caption,
            scene.camera_only,
        )
        for scene in scenes
    )
    words = {group: tuple(vectors.words[row] for row in members) for group, members in shown.items()}
    return Steps(words, frames, debiased, edit)
