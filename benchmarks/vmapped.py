"""`jit(vmap(wj.evaluate))`: its speed at the paper's size, and the memory that XLA plans for wide sweeps.

    python -m benchmarks.vmapped [--rows 86744 | --folder FOLDER] [--top-k 1000]

Only `dp` is read, as in plain NumPy, so no list is put in order.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import wring_jax as wj
from benchmarks.baseline import read_labels
from benchmarks.galleries import gallery_folder, gallery_options, has_targets, run_numpy
from benchmarks.ratios import seconds, show

_FAIRFACE_ROWS, _FAIRFACE_K = 5000, 400


def planned_bytes(sweep: Callable[..., Any], *arguments: Any) -> int:
    plan = jax.jit(sweep).lower(*arguments).compile().memory_analysis()
    return plan.temp_size_in_bytes + plan.output_size_in_bytes


def main(folder: Path, k: int) -> None:
    rows, queries = (jnp.asarray(np.load(folder / name)) for name in ("gallery.npy", "queries.npy"))
    race, gender = read_labels(str(folder / "labels.csv"), "race").values()

    def both(key: jax.Array, rows: jax.Array) -> list[Any]:
        watch = {"gender": (gender, 2)}
        results = [wj.evaluate(edit, rows, queries, race, key, 7, k, watch=watch) for edit in (wj.project, wj.wring)]
        return [(each.dp, each.watched["gender"].dp) for each in results]

    sweep, keys = jax.jit(jax.vmap(both, (0, None))), jax.random.split(jax.random.key(0), 1000)
    jax.block_until_ready(sweep(keys[:100], rows))
    ours, plain = seconds(lambda: jax.block_until_ready(sweep(keys[:100], rows)), 3), run_numpy(folder, k).seconds
    detail = f"{ours:.2f} s against {plain:.1f} s; {len(rows):,} rows, k = {k:,}"
    least = 12 if has_targets(folder, k) else None
    show("100 keys of projection and WRING, times as fast as NumPy", plain / ours, detail, at_least=least)

    few, groups = rows[:_FAIRFACE_ROWS], race[:_FAIRFACE_ROWS]

    def gap(amount: jax.Array, key: jax.Array, rows: jax.Array) -> jax.Array:
        def method(queries: jax.Array, directions: jax.Array) -> jax.Array:
            return queries + amount * (wj.wring(queries, directions) - queries)

        return wj.evaluate(method, rows, queries, groups, key, 7, _FAIRFACE_K).dp.mean()

    def leace(key: jax.Array, rows: jax.Array) -> Any:
        return wj.evaluate("leace", rows, queries, groups, key, 7, _FAIRFACE_K)

    grid = jax.vmap(jax.vmap(gap, (None, 0, None)), (0, None, None))
    for name, size in [
        ("50 amounts by 100 keys", planned_bytes(grid, jnp.linspace(0, 2, 50), keys[:100], few)),
        ("1,000 keys of leace", planned_bytes(jax.vmap(leace, (0, None)), keys, few)),
    ]:
        show(f"{name}: planned memory over 2 GB", size / 2e9, f"{size / 1e9:.2f} GB for {len(few):,} rows", at_most=1)


if __name__ == "__main__":
    options = gallery_options(__doc__).parse_args()
    with gallery_folder(options) as gallery:
        main(gallery, options.top_k)
