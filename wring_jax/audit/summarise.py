"""The last step of an audit: from the arrays of every case to its result."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from wring_jax.audit import summary
from wring_jax.audit.draw import too_short_to_halve
from wring_jax.audit.inputs.settings import REFERENCE_METHODS
from wring_jax.audit.load import Data
from wring_jax.audit.record import audit_record
from wring_jax.audit.result import FORMAT_VERSION, AuditResult
from wring_jax.audit.run import Cases
from wring_jax.audit.shuffles import Null
from wring_jax.audit.splits import Splits
from wring_jax.audit.summary import KEYS, Metrics, report_fallbacks, with_p_values
from wring_jax.audit.tables import Tables
from wring_jax.errors import InputError, warn
from wring_jax.kernels.flags import FATAL, LEFT_OUT, Flag, explain
from wring_jax.metrics.significance import Design


def summarise(
    data: Data,
    splits: Splits,
    cases: Cases,
    halves: Splits | None,
    of_halves: Cases | None,
    null: Null,
    notes: list[str],
) -> AuditResult:
    """`notes` is the list in which the audit's warnings are being collected."""
    tables = Tables(data, splits, cases, halves, of_halves)
    (shown, every), shuffles = tables.metrics(null), tables.shuffles(null)
    run = {"format_version": FORMAT_VERSION, **audit_record(data, splits, halves), "notes": notes}
    run["without_halves"] = [] if halves is None else report_fallbacks(every, "dp", too_short_to_halve(data, splits))
    undefined, is_any_defined = undefined_notes(shown)
    if undefined and not is_any_defined:
        raise InputError(undefined[0])
    for note in undefined:
        warn(note)
    return AuditResult(
        results=shown,
        run=run,
        examples=tables.examples(),
        frontier=pd.DataFrame() if data.settings.frontier is False else summary_by_strength(every, run, shuffles),
        scan=tables.scan(Design.of(run["settings"])),
        shares=tables.shares(),
        shuffles=shuffles,
        _queries=data.queries,
        _data=replace(data),  # a copy holds nothing on a device
    )


def summary_by_strength(metrics: Metrics, run: dict[str, Any], shuffles: pd.DataFrame) -> pd.DataFrame:
    return with_p_values(summary.summarise(metrics, Design.of(run["settings"]), [*KEYS, "top_k", "strength"]), shuffles)


def undefined_notes(metrics: Metrics) -> tuple[list[str], bool]:
    """A sentence on each flag that an edit raised, and whether any edit was defined at all."""
    notes, is_any_defined = [], False
    edits = metrics.series[~metrics.series["method"].isin(REFERENCE_METHODS)]
    for (debiased, method), series in edits.groupby(["debiased", "method"], observed=True, sort=False):
        # A query that is left out of one concept's figures has its edit's flags under another.
        each = np.array([metrics.read("flags", place, metrics.replicates >= 0) for place in series.index])
        is_any_defined |= bool(np.any(each & FATAL == 0))
        flags = np.bitwise_or.reduce(each)
        for flag in Flag(int(np.bitwise_or.reduce(flags, axis=None))) & ~LEFT_OUT:
            is_hit = flags & int(flag) > 0
            where = f"{is_hit.any(axis=1).sum():,} of {len(is_hit):,} replicates"
            if not is_hit.all(axis=1)[is_hit.any(axis=1)].all():
                queries = f"{is_hit.any(axis=0).sum():,} of {is_hit.shape[1]:,} queries at least once"
                where = f"{is_hit.mean():.1%} of cases ({queries})"
            note = f"Debiasing {debiased} with {method}: in {where}, {explain(flag)}"
            note += "; those are left out." if flag & FATAL else "."
            if flag == Flag.MISSING_GROUP:
                note += " Pool rare groups with `min_group`, or raise `reference`."
            notes.append(note)
    return notes, is_any_defined
