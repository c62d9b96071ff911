"""Before any block runs: what each method reads, at which depths it must edit, and how the work is cut up."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from wring_jax.audit.block import Block, reference_size
from wring_jax.audit.inputs.concepts import DebiasSpec
from wring_jax.audit.load import Data
from wring_jax.audit.loop import Cut
from wring_jax.audit.splits import Splits
from wring_jax.errors import InputError
from wring_jax.methods.custom import is_custom
from wring_jax.methods.evidence import noting
from wring_jax.methods.survey import Surveyed, survey, survey_fitted, with_sources
from wring_jax.ranking.select import is_small

# The halves' replicates come in sixteens, so they fill small blocks.
_SMALL_BLOCK, _LONGEST_BLOCK, _MOST_AT_ONCE = 16, 50, 4
# A block holds about eight numbers for each row and replicate.
_ROWS_TIMES_REPLICATES = 7_000_000


class Step(NamedTuple):
    """A method, and the depths that one edit serves. Unless it reads k, a shorter list is the start of the longest."""

    name: str
    surveyed: Surveyed
    depths: tuple[int, ...]


def steps(data: Data, spec: DebiasSpec, splits: Splits) -> list[Step]:
    planned = []
    for name in data.methods:
        deepest = survey_at(data, spec, splits, name, splits.depths[-1])
        if "top_k" not in deepest.reads:
            planned.append(Step(name, deepest, splits.depths))
            continue
        planned += [Step(name, survey_at(data, spec, splits, name, k), (k,)) for k in splits.depths[:-1]]
        planned.append(Step(name, deepest, splits.depths[-1:]))
    return planned


def survey_at(data: Data, spec: DebiasSpec, splits: Splits, name: str, k: int) -> Surveyed:
    method = data.methods[name]
    shapes = data.shapes(spec)._replace(queries=len(data.vectors[data.query_groups[0]]), top_k=k)
    shapes = shapes._replace(classes=0 if data.task is None else len(data.task.groups))
    if not is_custom(method):  # with its real shapes, JAX need not trace its parts again
        shapes = shapes._replace(reference=reference_size(method, splits.reference_rows))
    surveyed = _with_labels_at_hand(name, survey(method, shapes), splits)
    if not (surveyed.on_host and is_custom(method)):
        return surveyed

    # What a user's NumPy reads is known only by running it. One that reads the classes is told more, so it runs again.
    block = Block(data, spec, splits, next(splits.blocks(1))[1], 1, data.query_groups[0])
    for _ in range(2):
        read: set[str] = set()
        with jax.default_matmul_precision("highest"):
            state = surveyed.method.fit(noting(block.evidence(surveyed, 0, k), read))
        known, surveyed = surveyed.reads, replace(surveyed, reads=with_sources(method, read, shapes.kept))
        if "classes" not in read - known:
            break
    fitted = survey_fitted(method, state, shapes.evidence(method), shapes.floats(shapes.queries, shapes.dim))
    return _with_labels_at_hand(name, Surveyed(fitted.method, surveyed.reads | fitted.reads, on_host=True), splits)


def _with_labels_at_hand(name: str, surveyed: Surveyed, splits: Splits) -> Surveyed:
    if surveyed.reads_labels and not splits.reference_rows:
        raise InputError(
            f"{name} learns from labels, and with `split` none the whole gallery is searched, so none are left for "
            "it. Name other labelled rows with `reference_set`, or use wring:text."
        )
    return surveyed


def cut_for(data: Data, splits: Splits, plans: Sequence[Sequence[Step]]) -> Cut:
    """A block's length goes by the gallery, and not by the number of replicates, so that another compiles nothing."""
    rows, queries, devices = len(data.rows.scales), data.query_groups[0].stop, jax.device_count()
    length = int(np.clip(_ROWS_TIMES_REPLICATES // rows, 1, _LONGEST_BLOCK))
    if is_small(_SMALL_BLOCK, queries, rows):
        length = _SMALL_BLOCK
    surveyed = [step.surveyed for plan in plans for step in plan]
    factors, on_host = any(each.reads_rows for each in surveyed), any(each.on_host for each in surveyed)
    if devices > 1 or len(splits) == 1:
        return Cut(min(length, -(-len(splits) // devices)), jax.local_device_count(), factors)
    # XLA leaves small steps to one core, so a CPU takes several blocks at once if there is room. A user's code that
    # runs on the host may not be safe in threads.
    is_shared = jax.default_backend() == "cpu" and length > _SMALL_BLOCK and not on_host
    return Cut(length, min(os.cpu_count() or 1, _MOST_AT_ONCE) if is_shared else 1, factors)
