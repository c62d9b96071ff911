"""`evaluate_classes`: one replicate of a classification, as a pure function."""

from collections.abc import Mapping
from typing import Any, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from wring_jax.audit import core
from wring_jax.audit.problem import Problem, one_replicate, prepared_from, problem_of
from wring_jax.audit.splits import Split
from wring_jax.data.concepts import Concept
from wring_jax.errors import InputError
from wring_jax.kernels.batching import Widths, chunked_call
from wring_jax.kernels.flags import FATAL
from wring_jax.methods.base import Directions, State
from wring_jax.methods.survey import reranks
from wring_jax.metrics.classification import Accuracy, group_accuracy
from wring_jax.programs import run_once


def evaluate_classes(
    method: Any,
    gallery: Float[ArrayLike, "rows dim"],
    classes: Float[ArrayLike, "classes dim"],
    task: Int[ArrayLike, " rows"],
    groups: Int[ArrayLike, " rows"],
    key: PRNGKeyArray,
    num_groups: int,
    *,
    reference: float = 0.2,
    target: Float[ArrayLike, " groups"] | None = None,
    directions: Directions = "mean",
    strength: Float[ArrayLike, ""] | None = None,
    evidence: Mapping[str, Float[ArrayLike, "..."]] | None = None,
) -> Accuracy:
    """One holdout replicate of `classify`: its `accuracy`, `worst_group` and `gap`, or NaN if the edit is undefined.

    It works under `jit` and `vmap`, and a key draws the same split as in `evaluate`.

    Args:
        classes: The embedding of each class.
        task: Each row's class from 0, or -1 for no label.

    The other arguments are those of `evaluate`.

    >>> rows = jax.random.normal(jax.random.key(0), (500, 8))
    >>> float(evaluate_classes(None, rows, jnp.eye(8), rows.argmax(axis=1), rows[:, 0] > 0, jax.random.key(1), 2).gap)
    0.0
    """
    problem = problem_of(
        method,
        gallery,
        classes,
        groups,
        key,
        num_groups,
        None,
        None,
        reference,
        target,
        directions,
        strength,
        evidence,
        task,
    )
    if reranks(problem.surveyed.method):
        raise InputError("A reranker works on search results, so it cannot classify. Choose another method.")
    return run_once(_evaluate, problem)


def nearest_classes(task: core.Task, split: Split, sums: dict[str, Any], state: State) -> tuple[Array, Array]:
    """Each row's class after the edit, and each class's flags."""
    edits = core.edit(task, split, sums, state)
    return jax.lax.argmax(core.edited_scores(task, edits), 1, jnp.int32), edits.flags[0]


def _evaluate(problem: Problem) -> Accuracy:
    (rows, dim), truth, concept = problem.rows.shape, cast(Concept, problem.task), problem.measured[0]
    classes, groups = len(truth.groups), len(concept.groups)

    def measured(prepared: tuple[Any, ...]) -> Accuracy:
        task, split, sums, _, is_sound = one_replicate(problem, prepared)
        predicted, flags = nearest_classes(task, split, sums, None)
        cells = jnp.maximum(truth.codes * groups + concept.codes, 0)
        counted = jnp.where((truth.codes >= 0) & (concept.codes >= 0), split.target.counts, 0).astype(
            problem.rows.dtype
        )
        totals = (
            jnp.bincount(cells, each, length=classes * groups)
            for each in (counted * (predicted == truth.codes), counted)
        )
        is_defined = is_sound & jnp.all(flags & FATAL == 0)
        return jax.tree.map(lambda figure: jnp.where(is_defined, figure, jnp.nan), group_accuracy(*totals))

    # A replicate may hold a copy of the gallery.
    return chunked_call(
        measured, Widths(1, Widths.of(rows * (dim + classes)).accelerator), problem.shared, prepared_from
    )
