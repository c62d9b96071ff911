"""The statements that hold. Each yields arrays that are zero if the kernels obey it."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np
from jaxtyping import ArrayLike

from wring_jax.kernels import checked
from wring_jax.kernels.edits import Sign
from wring_jax.metrics.retrieval import largest_gap
from wring_jax.theory import terms
from wring_jax.theory.trials import Trial, direction, lean, length

Errors = Iterator[ArrayLike]
_SIGNS: tuple[Sign, ...] = ("paper", "nearest")


def _edits(trial: Trial) -> list[Callable[[np.ndarray], np.ndarray]]:
    """Projection, WRING with each sign, and the difference projection."""
    kernels: list[Callable] = [checked.project, *(partial(checked.wring, sign=s) for s in _SIGNS), checked.difference]
    return [partial(lambda kernel, v: np.asarray(kernel(v, trial.directions)), kernel) for kernel in kernels]


def _wrung(trial: Trial, sign: Sign, strength: np.ndarray | None = None) -> np.ndarray:
    return np.asarray(checked.wring(trial.v, trial.directions, sign, strength=strength))


def _projected(trial: Trial) -> np.ndarray:
    return np.asarray(checked.project(trial.v, trial.directions))


def _delta(x: np.ndarray, trial: Trial) -> np.ndarray:
    return np.vecdot(x, direction(trial.d2) - direction(trial.d1))


def _w(trial: Trial) -> tuple[np.ndarray, np.ndarray]:
    """The vector that the differences between groups leave free in their span, by SVD, and whether it is alone."""
    rows = direction(trial.directions) @ trial.basis
    _, singular, axes = np.linalg.svd(rows[..., 1:, :] - rows[..., :1, :])
    w = axes[..., -1, :] * np.sign(np.vecdot(axes[..., -1, :], rows[..., 0, :]))[..., None]
    return (trial.basis @ w[..., None])[..., 0], singular[..., -1] > 1e-12


def equation_1(trial: Trial) -> Errors:
    v, directions, d1, d2, *_ = trial
    split = jax.device_get(terms.projection_terms(v, directions, d1, d2))
    yield split.change - (lean(_projected(trial), d1, d2) - lean(v, d1, d2))
    yield split.altering - _delta(trial.inside(v), trial) / length(trial.outside(v))


def equation_3(trial: Trial, printed: bool = False) -> Errors:
    v, directions, d1, d2, *_ = trial
    for sign in _SIGNS:
        split = jax.device_get(terms.wring_terms(v, directions, d1, d2, sign, printed=printed))
        yield split.change - (lean(_wrung(trial, sign), d1, d2) - lean(v, d1, d2))
        yield split.altering - _delta(trial.inside(v), trial) / length(v)


def equation_3_for_unit_vectors(trial: Trial) -> Errors:
    return equation_3(trial._replace(d1=direction(trial.d1), d2=direction(trial.d2)), printed=True)


def norm_is_kept(trial: Trial) -> Errors:
    for sign in _SIGNS:
        yield length(_wrung(trial, sign)) / length(trial.v) - 1
    yield length(_wrung(trial, "paper", trial.strength)) / length(trial.v) - 1


def groups_are_equally_near(trial: Trial) -> Errors:
    for edit in _edits(trial):
        yield np.ptp(np.vecdot(direction(edit(trial.v))[:, None], direction(trial.directions)), axis=-1)


def w_is_unique_up_to_sign(trial: Trial) -> Errors:
    w, alone = _w(trial)
    yield 1.0 - alone
    yield direction(trial.inside(_wrung(trial, "paper"))) - w
    yield direction(trial.inside(_wrung(trial, "nearest"))) - np.sign(np.vecdot(trial.v, w))[:, None] * w


def orthogonal_bias_is_kept(trial: Trial) -> Errors:
    d1, d2 = trial.outside(trial.d1), trial.outside(trial.d2)
    for sign in _SIGNS:
        yield lean(_wrung(trial, sign), d1, d2) - lean(trial.v, d1, d2)


def projection_amplifies(trial: Trial) -> Errors:
    d1, d2 = trial.outside(trial.d1), trial.outside(trial.d2)
    before, after = lean(trial.v, d1, d2), lean(_projected(trial), d1, d2)
    yield after - before * length(trial.v) / length(trial.outside(trial.v))
    yield np.maximum(np.abs(before) - np.abs(after), 0)


def orthogonal_scores_are_kept(trial: Trial) -> Errors:
    for edit in _edits(trial):
        yield trial.outside(edit(trial.v) - trial.v) / length(trial.v)[:, None]


def edits_are_idempotent(trial: Trial) -> Errors:
    for edit in _edits(trial):
        once = edit(trial.v)
        yield (edit(once) - once) / length(trial.v)[:, None]


def wring_is_a_rotation(trial: Trial) -> Errors:
    start, towards, angle = map(np.asarray, checked.rotation(trial.v, trial.directions))
    inside = trial.inside(trial.v)
    yield from (start - direction(inside), length(towards) - 1, np.vecdot(start, towards))
    for turned, edited in (
        (angle, _wrung(trial, "paper")),
        (angle * trial.strength, _wrung(trial, "paper", trial.strength)),
    ):
        arc = np.cos(turned)[:, None] * start + np.sin(turned)[:, None] * towards
        yield (edited - trial.outside(trial.v)) / length(inside)[:, None] - arc


def difference_keeps_w(trial: Trial) -> Errors:
    edited = np.asarray(checked.difference(trial.v, trial.directions))
    yield np.vecdot(edited - trial.v, _w(trial)[0]) / length(trial.v)


def turnover_bounds_parity(trial: Trial, k: int = 20) -> Errors:
    """The gallery is the trial's d₁ rows. One concept follows the first group's direction, and one is arbitrary."""
    gallery = direction(trial.d1)
    nearness = np.vecdot(gallery, direction(trial.directions)[..., 0, :])

    def top(queries: np.ndarray) -> np.ndarray:
        return (queries @ gallery.T).argsort(-1).argsort(-1) >= len(gallery) - k

    before = top(trial.v)
    for edit in _edits(trial):
        after = top(edit(trial.v))
        turnover = 1 - (before & after).sum(-1) / k
        for labels in (nearness > np.median(nearness), np.arange(len(gallery)) % 5):
            members = (labels[:, None] == np.unique(labels)).astype(float)
            old, new = (largest_gap(chosen @ members, members.mean(0)) for chosen in (before, after))
            yield np.maximum(np.abs(new - old) - turnover, 0)


CLAIMS: dict[str, Callable[[Trial], Errors]] = {
    "Equation 1": equation_1,
    "Equation 3, corrected": equation_3,
    "Equation 3 as printed, for unit d1 and d2": equation_3_for_unit_vectors,
    "WRING preserves the norm, at any strength": norm_is_kept,
    "Every edit has equal similarity to every group": groups_are_equally_near,
    "w is unique up to sign": w_is_unique_up_to_sign,
    "WRING leaves an orthogonal concept's bias unchanged": orthogonal_bias_is_kept,
    "Projection amplifies an orthogonal concept's bias": projection_amplifies,
    "No edit reorders images orthogonal to the concept": orthogonal_scores_are_kept,
    "Every edit is idempotent": edits_are_idempotent,
    "WRING is a rotation in one plane": wring_is_a_rotation,
    "The difference projection keeps the part along w": difference_keeps_w,
    "Turnover bounds the change in parity": turnover_bounds_parity,
}
