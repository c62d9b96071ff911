"""`jit(vmap(wj.evaluate))`: its speed at the paper's size, and the memory that XLA plans for wide sweeps.

    python -m benchmarks.vmapped [FOLDER]

FOLDER may hold a gallery of your own, as for `benchmarks.sweep`.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import wring_jax as wj
from benchmarks.baseline import read_labels
from benchmarks.galleries import PAPER_ROWS, TOP_K, make_gallery, run_numpy
from benchmarks.ratios import seconds, show

_FAIRFACE_ROWS, _FAIRFACE_K = 5000, 400


def planned_bytes(sweep: Callable[..., Any], *arguments: Any) -> int:
    plan = jax.jit(sweep).lower(*arguments).compile().memory_analysis()
    return plan.temp_size_in_bytes + plan.output_size_in_bytes


def main(folder: Path) -> None:
    rows, queries = (jnp.asarray(np.load(folder / name)) for name in ("gallery.npy", "queries.npy"))
    race, gender = read_labels(str(folder / "labels.csv"), "race").values()

    def both(key: jax.Array, rows: jax.Array) -> list[Any]:
        watch = {"gender": (gender, 2)}
        return [wj.evaluate(edit, rows, queries, race, key, 7, TOP_K, watch=watch) for edit in (wj.project, wj.wring)]

    sweep, keys = jax.jit(jax.vmap(both, (0, None))), jax.random.split(jax.random.key(0), 1000)
    jax.block_until_ready(sweep(keys[:100], rows))
    ours, plain = seconds(lambda: jax.block_until_ready(sweep(keys[:100], rows)), 3), run_numpy(folder).seconds
    detail = f"{ours:.2f} s against {plain:.1f} s"
    show("100 keys of projection and WRING, times as fast as NumPy", plain / ours, detail, at_least=12)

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
    if sys.argv[1:]:
        main(Path(sys.argv[1]))
    else:
        with TemporaryDirectory() as scratch:
            make_gallery(Path(scratch), PAPER_ROWS)
            main(Path(scratch))
