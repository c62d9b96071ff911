"""A debiaser as an audit sees it: the queries as it serves them, and why the audit may misjudge it."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from wring_jax.audit.inputs.concepts import unit_rows
from wring_jax.audit.inputs.copies import row_hashes
from wring_jax.audit.inputs.labelled import Labelled
from wring_jax.data.concepts import columns_of
from wring_jax.data.names import some
from wring_jax.data.store import Store
from wring_jax.deploy.contents import Contents
from wring_jax.deploy.queries import Options, explained
from wring_jax.deploy.serving import placeholder_gallery, short_name, surveyed
from wring_jax.embedding.inputs import as_queries
from wring_jax.errors import InputError, warn
from wring_jax.formatting import joined
from wring_jax.kernels.edits import Edited
from wring_jax.methods.precomputed import Served
from wring_jax.methods.survey import reranks


def served_vectors(debiaser: Contents, queries: Float[Array, "queries dim"], strength: Any) -> Served:
    edited = debiaser.edit(queries[:, None], strength)
    if not reranks(debiaser.method):
        return Served(edited)
    return Served(edited, (debiaser.seeded(len(queries), queries.dtype).fitted(),), jnp.zeros(len(queries), jnp.int32))


def served(debiaser: Contents, queries: Store, gallery: Store, strengths: Sequence[float], model: Any) -> Served:
    as_queries(placeholder_gallery(debiaser.record), gallery)  # refuses another model's gallery
    if debiaser.record["phrases"]:
        model = model or gallery.model  # a file may lack the path to a local model
    each = [explained(debiaser, queries, Options(strength=strength, model=model)) for strength in strengths]
    is_spared = each[0].debiased == ""
    if spared := [repr(each[0].name(row)) for row in np.flatnonzero(is_spared).tolist()]:
        warn(f"The debiaser leaves {len(spared):,} queries that name a group: {some(spared)}.")
    parts: Any = (np.stack(part, axis=1) for part in ([unit_rows(e.vectors) for e in each], [e.flags for e in each]))
    if not reranks(debiaser.method):
        return Served(Edited(*parts))
    reranked_by, debiased = pd.factorize(np.where(is_spared, None, each[0].debiased))  # type: ignore[call-overload]
    rerankers = tuple((debiaser.only_for(name) or debiaser).seeded(len(queries)).fitted() for name in debiased)
    return Served(Edited(*parts), rerankers, reranked_by.astype(np.int32))


def caveats(debiaser: Contents, labelled: Labelled, depths: Sequence[int]) -> Iterator[str]:
    if share := _share_fitted_on(debiaser, labelled):
        if labelled.settings.split_name != "none":
            raise InputError(
                f"The debiaser was fitted on rows of {labelled.store.name}, so no split of it holds them out. To "
                "measure it on this very gallery, give `split` none. To learn how it does on new rows, audit it "
                f"on other rows, or name {short_name(debiaser.method)} in `methods`, which fits it in each replicate."
            )
        yield f"is measured on rows that it was fitted on ({share:.0%} of those are in the gallery)."
    if (k := debiaser.record["top_k"]) not in depths and "top_k" in surveyed(debiaser.seeded(1), 1).reads:
        yield f"was fitted for the top {k:,}, which this audit does not measure. Add that depth to `top_k`."
    fitted, audited = debiaser.record["concepts"], [c.name for spec in labelled.specs for c in spec.concepts]
    if not columns_of(*fitted) & columns_of(*audited):
        yield f"was fitted for {joined(list(fitted))}, and `debias` names {joined(audited)}. Check the file."


def _share_fitted_on(debiaser: Contents, labelled: Labelled) -> float:
    if debiaser.fitted_rows is not None:
        if not len(hashes := np.unique(debiaser.fitted_rows)):  # it learned from no labels
            return 0.0
        ours = row_hashes(np.asarray(labelled.rows.rows), np.arange(len(labelled.store)))
        if share := float(np.isin(hashes, ours).mean()):
            return share
    # A file of version 1 has no hashes, and rows that were rescaled have others. Both still give the same means.
    (name, groups), *_ = debiaser.record["concepts"].items()
    for concept in labelled.concepts_to_measure():
        if concept.name == name and len(concept.groups) == len(groups):
            return float(np.allclose(labelled.means(concept), debiaser.evidence.means[: len(groups)], atol=1e-5))
    return 0.0
