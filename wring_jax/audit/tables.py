"""A sweep's arrays as tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from wring_jax.audit.scan import scan_table
from wring_jax.audit.sweep import Arrays, Sweep
from wring_jax.data.store import Store
from wring_jax.kernels.flags import FATAL

# Under this, a float32 difference of two shares is rounding.
_ZERO = 2e-7


def results_table(sweep: Sweep, arrays: Arrays, queries: Store) -> pd.DataFrame:
    """A row for each variant, concept, replicate and query. Undefined figures are NaN, and `flags` says why."""
    fairness = arrays["fairness"].transpose(4, 0, 3, 1, 2)
    shape, flags = fairness.shape[1:], arrays["flags"][:, None]

    def along(axis: int, values: Sequence[str]) -> pd.Categorical:
        codes, names = pd.factorize(np.asarray(values, object))
        return pd.Categorical.from_codes(spread(codes.astype(np.int32), axis), names)

    def spread(values: np.ndarray, axis: int) -> np.ndarray:
        return np.broadcast_to(values.reshape(-1, *[1] * (3 - axis)), shape).ravel()

    def defined(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.where(flags & FATAL, np.float32("nan"), values), shape).ravel()

    dp = np.where(fairness[0] < _ZERO, 0, fairness[0])
    change = dp - dp[:1]
    sets = queries.labels["set"].fillna("all") if "set" in queries.labels else ["all"] * shape[3]
    columns = {
        "debiased": along(0, [sweep.brief.name] * shape[0]),
        "method": along(0, [variant.method for variant in sweep.variants]),
        "strength": spread(np.array([variant.strength for variant in sweep.variants]), 0),
        "concept": along(1, [concept.name for concept in sweep.measured]),
        "replicate": spread(np.arange(shape[2], dtype=np.int32), 2),
        "query": along(3, list(queries.ids)),
        "query_index": spread(np.arange(shape[3], dtype=np.int32), 3),
        "query_set": along(3, list(sets)),
        "dp": defined(dp),
        "change": defined(change),
        "abs_change": defined(np.abs(change)),
        "relative_change": defined(np.abs(change) / np.where(dp[:1] == 0, np.float32("nan"), dp[:1])),
        "overlap": defined(arrays["overlap"][:, None]),
        "turnover": defined(1 - arrays["overlap"][:, None]),
        "max_skew": defined(fairness[1]),
        "ndkl": defined(fairness[2]),
        "precision": defined(arrays["precision"][:, None]),
        "chance": np.broadcast_to(arrays["chance"].T[None, :, :, None].astype(np.float32), shape).ravel(),
        "flags": np.broadcast_to(flags, shape).ravel(),
    }
    return pd.DataFrame(columns, copy=False)


def examples_table(sweep: Sweep, arrays: Arrays, queries: Store, gallery: Store, strength: float) -> pd.DataFrame:
    """The first distinct results of each query in the first replicate, with their group in the debiased concepts."""
    shown = np.array(
        [variant.method in ("baseline", "oracle") or variant.strength == strength for variant in sweep.variants]
    )
    usable = (arrays["flags"][:, 0] & FATAL == 0) & shown[:, None]
    variant, query, rank = np.nonzero((arrays["examples"] >= 0) & usable[..., None])
    rows = arrays["examples"][variant, query, rank]
    groups = [np.array([*concept.groups, "no label"], object)[concept.codes[rows]] for concept in sweep.brief.concepts]
    return pd.DataFrame(
        {
            "debiased": sweep.brief.name,
            "method": np.array([name for name, _ in sweep.variants], object)[variant],
            "query": np.asarray(queries.ids, object)[query],
            "query_index": query,
            "rank": rank + 1,
            "row": rows,
            "id": np.asarray(gallery.ids[rows], object),
            "group": [", ".join(names) for names in zip(*groups, strict=True)],
        }
    )


def scan_tables(sweep: Sweep, arrays: Arrays, strength: float) -> pd.DataFrame:
    assert sweep.vocabulary is not None
    usable = np.sum(arrays["flags"] & FATAL == 0, axis=2)

    def means(variant: int) -> Float[np.ndarray, "replicates concepts"]:
        return arrays["scan"][variant][usable[variant] > 0] / usable[variant][usable[variant] > 0, None]

    tables = {
        (sweep.brief.name, name): scan_table(sweep.vocabulary.names, means(0).mean(axis=0), means(variant))
        for variant, (name, level) in enumerate(sweep.variants)
        if variant and (level == strength or name == "oracle")
    }
    return pd.concat(tables, names=["debiased", "method"]).reset_index(level=[0, 1]) if tables else pd.DataFrame()


def stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """The tables one under another, with categorical columns kept so."""
    if len(tables) == 1:
        return tables[0].reset_index(drop=True)
    for name in tables[0].select_dtypes("category"):
        values = list(dict.fromkeys(value for table in tables for value in table[name].cat.categories))
        tables = [table.assign(**{name: table[name].cat.set_categories(values)}) for table in tables]
    return pd.concat(tables, ignore_index=True)
