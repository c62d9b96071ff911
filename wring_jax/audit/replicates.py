"""Bootstrap replicates, as counts of how often each row was drawn."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Int, UInt8

from wring_jax import devices
from wring_jax.errors import InputError

# A drawn replicate passes this once in 10³⁵ rows.
MOST_COPIES = 31

Split = Literal["disjoint", "paper"]
Draw = tuple[Int[np.ndarray, " reference"], Int[np.ndarray, " target"]]


class Block(NamedTuple):
    """Consecutive replicates. Columns past `numbers` repeat the last, so that every block has one shape."""

    numbers: range
    reference: UInt8[np.ndarray, "rows replicates"]
    target: UInt8[np.ndarray, "rows replicates"]


def draws(rows: int, count: int, reference: float, split: Split, seed: int) -> Iterator[Draw]:
    """Row indices of each replicate's two sides. One host generator makes them, whatever the devices."""
    generator, cut = np.random.default_rng(seed), round(reference * rows)
    for _ in range(count):
        if split == "paper":
            drawn = generator.integers(rows, size=rows)
            yield drawn[:cut], drawn[cut:]
        else:
            order = generator.permutation(rows)
            yield order[generator.integers(cut, size=cut)], order[generator.integers(cut, rows, size=rows - cut)]


def next_block(source: Iterable[Draw], numbers: range, rows: int, width: int) -> Block:
    sides = [np.empty((width, rows), np.uint8), np.empty((width, rows), np.uint8)]
    for column, draw in enumerate(islice(source, len(numbers))):
        for side, indices in zip(sides, draw, strict=True):
            counts = np.bincount(indices, minlength=rows)
            if counts.max() > MOST_COPIES:
                raise InputError(
                    f"Replicate {numbers[column]} draws a row {counts.max()} times: the limit is {MOST_COPIES}."
                )
            side[column] = counts

    def by_row() -> np.ndarray:
        side = sides.pop(0)
        side[len(numbers) :] = side[len(numbers) - 1]
        turned = devices.shareable((rows, width), np.uint8)
        for start in range(0, rows, 512):  # in strips that fit the processor's cache
            turned[start : start + 512] = side[:, start : start + 512].T
        return turned

    return Block(numbers, by_row(), by_row())
