"""A finished fix in an audit: a debiaser, or queries that are already edited."""

from typing import Any

import numpy as np

from wring_jax.audit.choosing import is_debiaser
from wring_jax.audit.request import Opened, Request, texts_of
from wring_jax.audit.spec import unit_rows
from wring_jax.data.store import Store
from wring_jax.embedding.inputs import as_queries
from wring_jax.errors import InputError, warn
from wring_jax.kernels.edits import Edited
from wring_jax.methods.base import Method
from wring_jax.methods.finished import Finished


def finished_method(name: str, fix: Any, queries: Store, request: Request, opened: Opened, model: Any) -> Method:
    """The fix as a method. A debiaser treats the queries as it would in service."""
    if request.specs[0].kept:
        warn(f"{name} is already made, so --keep does not change it. To keep a concept, fit it with --keep.")
    if is_debiaser(fix):
        if share := fix._share_fitted_on(opened, len(request.store), request.measured):
            warn(
                f"{name} was fitted on rows that it is measured on ({share:.0%} of its rows are in the gallery), which "
                "flatters it. Audit it on other rows, or audit its method, which is then fitted in each replicate."
            )
        return fix._finished_for(queries, request.store, model)
    edited = as_queries(fix, request.store, model=model)
    if len(edited) != len(queries):
        raise InputError(
            f"{name} has {len(edited):,} edited queries for {len(queries):,}. Give one for each, in order."
        )
    vectors, ours, theirs = unit_rows(edited.embeddings), texts_of(queries), texts_of(edited)
    if ours and theirs and ours != theirs:
        rows = {text: row for row, text in enumerate(theirs)}
        if len(rows) < len(theirs) or rows.keys() != set(ours):
            raise InputError(f"{name} names other queries than those audited. Give the same texts, or a bare array.")
        vectors = vectors[[rows[text] for text in ours]]
    return Finished(Edited(vectors, np.zeros(len(vectors), np.int32)))  # type: ignore[arg-type]
