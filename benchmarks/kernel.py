"""`wring` on 200,000 x 768 vectors, against the least that any edit must do: read them and write as many."""

import jax
import jax.numpy as jnp

import wring_jax as wj
from benchmarks.ratios import seconds, show

ROWS, DIM = 200_000, 768
ROUNDS = 7


def main() -> None:
    rows_key, directions_key = jax.random.split(jax.random.key(0))
    x = jnp.tile(jax.random.normal(rows_key, (ROWS // 100, DIM)), (100, 1))
    add_one = jax.jit(lambda x: x + 1)
    for groups in (2, 7):
        directions = jax.random.normal(directions_key, (groups, DIM))
        works = (lambda: add_one(x).block_until_ready(), lambda d=directions: wj.wring(x, d).block_until_ready())
        # Turn about, so that a change in the machine's load reaches both. The best round leaves out compilation.
        floor, edit = map(min, zip(*([seconds(work) for work in works] for _ in range(ROUNDS)), strict=True))
        detail = f"wring {edit * 1e3:.0f} ms, x + 1 {floor * 1e3:.0f} ms; {ROWS:,} x {DIM} float32"
        show(f"wring with {groups} groups, time over a compiled x + 1", edit / floor, detail, at_most=1.3)


if __name__ == "__main__":
    main()
