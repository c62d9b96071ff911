"""The summary of a table of results."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from wring_jax.kernels.flags import Flag

KEYS = ["debiased", "method", "concept"]
_FIGURES = ["dp", "change", "abs_change", "relative_change", "overlap", "turnover", "max_skew", "ndkl", "precision"]
_WITH_INTERVALS = ["dp", "change", "abs_change", "relative_change", "turnover", "precision"]


def summarise(results: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    """Means over queries and then replicates, with the replicates' spread and their 95% percentile interval."""
    keys, figures = [*KEYS, *by], [*_FIGURES, "chance"]
    table = results[[*keys, "replicate", *figures]].assign(
        stopped_short=(results["flags"] & int(Flag.STOPPED_SHORT) > 0).astype(np.float32),
        undefined=results["dp"].isna().astype(np.float32),
    )
    replicates = table.groupby([*keys, "replicate"], observed=True, sort=False).mean().astype(float)
    grouped = replicates.groupby(keys, observed=True, sort=False)
    means, spread = grouped.mean(), grouped[_WITH_INTERVALS].std(ddof=0)
    low, high = grouped[_WITH_INTERVALS].quantile(0.025), grouped[_WITH_INTERVALS].quantile(0.975)
    columns = {"dp": means["dp"], "dp_std": spread["dp"]} | {name: means[name] for name in figures}
    for name in _WITH_INTERVALS:
        columns |= {f"{name}_std": spread[name], f"{name}_low": low[name], f"{name}_high": high[name]}
    used = grouped["dp"].count()
    columns |= {"replicates": used, "replicates_skipped": grouped.size() - used}
    summary = pd.DataFrame(columns | {name: means[name] for name in ("undefined", "stopped_short")}).reset_index()
    return summary.astype({key: str for key in keys if isinstance(summary[key].dtype, pd.CategoricalDtype)})
