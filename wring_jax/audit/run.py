"""The third step of an audit: edit, select and measure in every replicate."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from wring_jax.audit.block import Block, for_all
from wring_jax.audit.load import Data
from wring_jax.audit.loop import Arrays, in_blocks
from wring_jax.audit.plan import Step, cut_for, steps
from wring_jax.audit.record import checkpoint_for
from wring_jax.audit.splits import Split, Splits
from wring_jax.audit.tabulate import tabulate, tabulate_own
from wring_jax.kernels.flags import FATAL, Flag
from wring_jax.metrics.table import METRICS

# The lists of the first few replicates are kept, for the shuffles and the examples.
KEPT_LISTS = 4

# Arrays with the axes replicate, debiasing, variant and depth; then those below; and last the query.
#   Each metric: concept.
#   "flags": no more.
#   "lists": place. Only the kept replicates have these.
#   "share_sums" and "share_counts": concept and group. These are summed over each block's replicates.
#   "scan": word. It is summed over each group of queries.
# "expected" has the axes replicate, concept and group.
Cases = Arrays


def run(data: Data, splits: Splits) -> Cases:
    plans = [steps(data, spec, splits) for spec in data.specs]
    cut, checkpoint, groups = cut_for(data, splits, plans), checkpoint_for(data, splits, plans), data.query_groups

    def of_queries(queries: slice) -> Cases:
        def work(places: range, split: Split) -> Arrays:
            kept = 0 if splits.halves_of else max(KEPT_LISTS - places.start, 0)
            blocks = (Block(data, spec, splits, split, len(places), queries) for spec in data.specs)
            return _joined([_run_block(*each, splits, kept) for each in zip(blocks, plans, strict=True)], np.stack, 1)

        title = "Ranking halves" if splits.halves_of else "Ranking"
        title += f", queries {queries.start + 1:,} to {queries.stop:,}" if len(groups) > 1 else ""
        saved = checkpoint and checkpoint.with_name(f"{checkpoint.name}-{queries.start}")
        return in_blocks(work, splits, cut, saved, title if data.settings.progress else None)

    return _joined(list(map(of_queries, groups)), np.concatenate, -1)


def _joined(parts: list[Arrays], join: Any, axis: int) -> Arrays:
    names = [name for name in parts[0] if name != "expected"]
    return {name: join([part.pop(name) for part in parts], axis) for name in names} | parts[0]


def _run_block(block: Block, plan: Sequence[Step], splits: Splits, kept: int) -> Arrays:
    settings, deepest = block.data.settings, splits.depths[-1]
    tasks = {
        (step.name, step.depths): block.task(step.surveyed, settings.strengths_of(step.name), step.depths[-1])
        for step in plan
    }
    # The longest step is started first, and runs while Python traces the others.
    ranked, baseline = block.rank(tasks), block.baseline(deepest)
    unflagged, tables = np.zeros(baseline.shape[:3], np.int32), []
    for k in splits.depths:
        variants = [(baseline, unflagged), *(ranked[name, depths] for name, depths in tasks if k in depths)]
        variants += [(block.oracle(k), unflagged)] if settings.has_oracle else []
        lists, flags = [each[0] for each in variants], np.concatenate([each[1] for each in variants], axis=1)
        table = _measured(block, lists, flags, k, splits)
        first = np.concatenate([np.asarray(each)[: min(kept, block.count), ..., :k] for each in lists], axis=1)
        table["lists"] = np.pad(first.swapaxes(2, 3), ((0, 0), (0, 0), (0, deepest - k), (0, 0)), constant_values=-1)
        tables.append(table)
    return _joined(tables, np.stack, 2)


def _measured(block: Block, lists: list[Any], flags: np.ndarray, k: int, splits: Splits) -> Arrays:
    data, training = block.data, block.split.training
    if training is not None:
        is_training = (np.asarray(training)[..., None] == np.arange(len(data.vectors))[block.queries]).any(axis=1)
        flags = np.where(is_training[:, None], np.int32(Flag.TRAINING_QUERY), flags)
    labels, metrics = (
        data.labels(block.queries, block.is_small),
        tuple((name, metric.function) for name, metric in METRICS.items()),
    )
    each = block.target, lists, flags
    table = jax.device_get(
        for_all(
            tabulate,
            (labels, np.int32(k)),
            each,
            width=block.widths[k],
            are_longer=k < splits.depths[-1],
            metrics=metrics,
        )
    )

    # Halves would say too little of a count, or of a list's first places. Without them, an interval is conservative.
    users, numbers = data.settings.metrics or {}, np.arange(len(data.vectors), dtype=np.int32)[block.queries]
    own = {name: np.full_like(table["dp"], np.nan) for name in users}
    for place, concept in enumerate(data.measured if own and not splits.halves_of else ()):
        codes, expected = data.as_measured(concept).codes, table["expected"][:, place, : len(concept.groups)]
        found = for_all(tabulate_own, (codes, numbers), (expected, lists), k=k, metrics=tuple(users.items()))
        for name, values in found.items():
            own[name][:, :, place] = np.where(flags & FATAL == 0, values, np.nan)

    table = {name: values[: block.count] for name, values in (table | own | {"flags": flags}).items()}
    is_defined = ~np.isnan(shares := table.pop("shares"))
    table["share_sums"] = shares.sum(axis=0, dtype=float, where=is_defined, keepdims=True)
    table["share_counts"] = is_defined.sum(axis=0, keepdims=True)
    return table | ({"scan": table["scan"][..., None]} if "scan" in table else {})
