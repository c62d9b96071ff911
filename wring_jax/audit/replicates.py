"""How the rows are split into a reference side and a target side, again and again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np
from jaxtyping import Bool, Int

from wring_jax import devices, limits
from wring_jax.audit.clusters import Clusters
from wring_jax.audit.evidence import Block
from wring_jax.errors import InputError
from wring_jax.ranking.lists import MOST_COPIES

Split = Literal["holdout", "none", "disjoint", "paper"]
Draw = tuple[Int[np.ndarray, " reference"], Int[np.ndarray, " target"]]
# How often each side has each row.
Sides = tuple[Int[np.ndarray, " rows"], Int[np.ndarray, " rows"]]


def check_whole(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or value < least:
        raise InputError(f"{name} is {value!r}. Give a whole number of at least {least}.")


def draws(units: int, reference: float, split: Split, seed: int) -> Iterator[Draw]:
    """The bootstraps `disjoint` and `paper`, without end. One host generator makes them, whatever the devices."""
    generator, cut = np.random.default_rng(seed), round(reference * units)
    while True:
        if split == "paper":
            drawn = generator.integers(units, size=units)
            yield drawn[:cut], drawn[cut:]
        else:
            order = generator.permutation(units)
            yield order[generator.integers(cut, size=cut)], order[generator.integers(cut, units, size=units - cut)]


@dataclass(frozen=True)
class Resampling:
    """How replicates are drawn, or the replicates themselves.

    Attributes:
        rows: The gallery's rows. Under the split `none`, `reference_set` more rows follow them.
        clusters: The units that stay on one side, if they are not single rows.
        guessed: Whether methods learn only from a model's guesses. Under `none`, the gallery is then both sides.
    """

    count: int
    reference: float
    split: Split
    seed: int
    given: Sequence[Draw] | None = None
    rows: int = 0
    reference_set: int = 0
    clusters: Clusters | None = None
    guessed: bool = False

    def __post_init__(self) -> None:
        check_whole("bootstraps", self.count, 1)
        check_whole("seed", self.seed, 0)
        limits.check(self.count, limits.REPLICATES, "replicates", "Lower --bootstraps.")
        if not 0 < self.reference < 1:
            raise InputError(f"reference is {self.reference}. Give a share between 0 and 1, such as 0.2.")
        if self.split not in get_args(Split):
            raise InputError(f"split is {self.split!r}. Choose from: {', '.join(get_args(Split))}.")
        if self.split == "none" and self.given is None:
            object.__setattr__(self, "count", 1)

    @property
    def name(self) -> str:
        return self.split if self.given is None else "given"

    @property
    def chance_of_reference(self) -> float:
        """The chance that a row's label is learned from. Drawing with replacement misses 1/e of a side."""
        return {"holdout": self.reference, "none": 1.0}.get(self.name, self.reference * (1 - np.exp(-1)))

    @property
    def _cut(self) -> int:
        return round(self.reference * self.rows)

    def searched(self, where: str) -> int:
        """The size of the smallest target side. `where` names the gallery."""
        if self.given is not None:
            for number, side in ((n, np.asarray(side)) for n, draw in enumerate(self.given) for side in draw):
                listed = side.ndim == 1 and side.dtype.kind in "iu" and len(side) and len(self.given[number]) == 2
                if not (listed and 0 <= side.min() <= side.max() < self.rows):
                    raise InputError(
                        f"Replicate {number} must be two lists of row numbers of {where}, from 0 to {self.rows - 1:,}."
                    )
            return min(len(target) for _, target in self.given)
        if self.split == "none":
            return self.rows
        if not 0 < self._cut < self.rows:
            raise InputError(f"{where} has {self.rows} rows, too few to split {self.reference:g}. Add rows.")
        if self.clusters is None:
            return self.rows - self._cut
        sizes = np.bincount(self.clusters)
        if not 0 < round(self.reference * len(sizes)) < len(sizes) or sizes.min() > self._cut:
            raise InputError(
                f"{where} has {len(sizes):,} clusters, counting exact copies of a row as one: too few to split "
                f"{self.reference:g}. Raise --reference, or name a --cluster with more values."
            )
        if self.split == "holdout":
            return self.rows - self._cut
        return min(int(target.sum()) for _, target in islice(self._sides(), self.count))

    def _held_out(self, number: int) -> Bool[np.ndarray, " rows"]:
        """The reference side: rows, or whole clusters up to as many rows."""
        if self.split == "none":
            return np.arange(self.rows + self.reference_set) >= self.rows
        generator = np.random.default_rng([self.seed, number])
        if self.clusters is None:
            chosen = np.zeros(self.rows, bool)
            chosen[generator.choice(self.rows, self._cut, replace=False, shuffle=False)] = True
            return chosen
        sizes = np.bincount(self.clusters)
        order = generator.permutation(np.flatnonzero(sizes <= self._cut))
        chosen = np.zeros(len(sizes), bool)
        chosen[order[np.cumsum(sizes[order]) <= self._cut]] = True
        return chosen[self.clusters]

    def _sides(self) -> Iterator[Sides]:
        if self.name in ("holdout", "none"):
            for number in count():
                chosen = self._held_out(number)
                yield chosen | (self.guessed and self.name == "none"), ~chosen
        clusters = None if self.given else self.clusters
        units = self.rows if clusters is None else int(clusters.max()) + 1
        for draw in self.given or draws(units, self.reference, self.split, self.seed):
            reference, target = (np.bincount(side, minlength=units) for side in draw)
            yield (reference, target) if clusters is None else (reference[clusters], target[clusters])

    def blocks(self) -> Callable[[range, int], Block]:
        """A function from rising ranges of replicates to their block, padded to a width by repeating the last."""
        source = enumerate(self._sides())

        def block(numbers: range, width: int) -> Block:
            sides = [np.empty((width, self.rows + self.reference_set), np.uint8) for _ in range(2)]
            wanted = (pair for pair in source if pair[0] >= numbers.start)
            for column, (number, draw) in enumerate(islice(wanted, len(numbers))):
                for side, counts in zip(sides, draw, strict=True):
                    if counts.max() > MOST_COPIES:
                        raise InputError(
                            f"Replicate {number} draws a row {counts.max()} times: the limit is {MOST_COPIES}."
                        )
                    side[column : None if column == len(numbers) - 1 else column + 1] = counts
            # A few lengths, so that few shapes are compiled.
            most, step = int(max(map(np.count_nonzero, sides[0]))), -(-self._cut // 4) or 1
            length = most if self.name == "none" else self._cut if self.name == "holdout" else most + -most % step
            padded = np.minimum(numbers.start + np.arange(width), numbers[-1]).astype(np.uint32)
            return Block(padded, _by_row(sides.pop(0)), _by_row(sides.pop(0)), length)

        return block


def _by_row(side: np.ndarray) -> np.ndarray:
    turned = devices.shareable(side.shape[::-1], np.uint8)
    for start in range(0, len(turned), 512):  # in strips that fit the processor's cache
        turned[start : start + 512] = side[:, start : start + 512].T
    return turned
