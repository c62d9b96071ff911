"""How the rows are split into a reference side and a target side, again and again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Array, Bool, Int, UInt8

from wring_jax import devices
from wring_jax.errors import InputError, warn
from wring_jax.formatting import joined

SplitName = Literal["holdout", "none", "disjoint", "paper"]
Draw = tuple[Int[np.ndarray, " reference"], Int[np.ndarray, " target"]]
# Each row's cluster, numbered from 0 in the order of first appearance.
Clusters = Int[np.ndarray, " rows"]
# How often each side has each row.
Sides = tuple[Int[np.ndarray, " rows"], Int[np.ndarray, " rows"]]

MOST_COPIES = 31
# The seeds of the halves begin here, past those of any audit's own replicates.
_FIRST_OF_HALVES = 2**20
_MOST_HALVINGS, _MOST_IN_A_HALF, _LEAST_UNITS_TO_HALVE = 8, 8, 40


def half_of(numbers: Int[np.ndarray, " replicates"]) -> Int[np.ndarray, " replicates"]:
    """The half that each replicate with a negative number was drawn in."""
    return (-1 - numbers) // _MOST_IN_A_HALF


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Split:
    """One replicate: how often each side has each row. A block of replicates has a first axis more.

    Attributes:
        number: It seeds the methods' own randomness.
        reference_rows: No reference side has more distinct rows.
        training: The queries that methods may learn from, and that are not measured.
        has_repeats: Whether a side may have a row more than once.
    """

    number: Int[Array, ""]
    reference: UInt8[Array, " rows"]
    target: UInt8[Array, " rows"]
    reference_rows: int = field(metadata={"static": True})
    training: Int[Array, " training"] | None = None
    has_repeats: bool = field(default=False, metadata={"static": True})

    def __getitem__(self, index: Any) -> "Split":
        return jax.tree.map(lambda leaf: leaf[index], self)


def bootstrap_draws(units: int, reference: float, split: str, seed: int) -> Iterator[Draw]:
    """The bootstraps `disjoint` and `paper`, without end. One host generator makes them, whatever the devices."""
    generator, cut = np.random.default_rng(seed), round(reference * units)
    while True:
        if split == "paper":
            drawn = generator.integers(units, size=units)
            yield drawn[:cut], drawn[cut:]
        else:
            order = generator.permutation(units)
            yield order[generator.integers(cut, size=cut)], order[generator.integers(cut, units, size=units - cut)]


def _held_out(
    generator: np.random.Generator, rows: int, clusters: Clusters | None, cut: int
) -> Bool[np.ndarray, " rows"]:
    """A reference side: `cut` rows, or whole clusters up to as many rows."""
    if clusters is None:
        chosen = np.zeros(rows, bool)
        chosen[generator.choice(rows, cut, replace=False, shuffle=False)] = True
        return chosen
    sizes = np.bincount(clusters)
    order = generator.permutation(np.flatnonzero((sizes > 0) & (sizes <= cut)))
    chosen = np.zeros(len(sizes), bool)
    chosen[order[np.cumsum(sizes[order]) <= cut]] = True
    return chosen[clusters]


@dataclass(frozen=True, kw_only=True)
class Splitter:
    """Draws the replicates of an audit.

    Attributes:
        rows: The gallery's rows. Under the split `none`, `reference_set` more rows follow them.
        reference: The share of the rows on the reference side.
        given: The user's own replicates.
        clusters: The units that stay on one side, if they are not single rows.
        learns_from_guesses: Whether no method sees a true label. Under `none`, the gallery is then both sides.
        training: How many of how many queries each replicate gives to the methods.
        largest_reference: Holdouts take the shapes that this share would give, so that several compile as one.
        in_each_half: If not 0, the replicates are holdouts within halves of the rows, this many in each half.
    """

    rows: int
    count: int
    split: SplitName | Literal["given"] = "holdout"
    reference: float = 0.2
    seed: int = 0
    given: Sequence[Draw] | None = None
    reference_set: int = 0
    clusters: Clusters | None = None
    learns_from_guesses: bool = False
    training: tuple[int, int] | None = None
    largest_reference: float = 0
    in_each_half: int = 0

    def _most_held_out(self, rows: int) -> int:
        return round(max(self.reference, self.largest_reference) * rows)

    @property
    def _cut(self) -> int:
        return round(self.reference * self.rows)

    def check(self, where: str) -> "Splitter":
        """Refuse replicates that cannot be drawn. `where` names the gallery."""
        for number, draw in enumerate(self.given or ()):
            for side in map(np.asarray, draw):
                is_list = len(draw) == 2 and side.ndim == 1 and side.dtype.kind in "iu" and len(side)
                if not (is_list and 0 <= side.min() <= side.max() < self.rows):
                    raise InputError(
                        f"Replicate {number} must be two lists of row numbers of {where}, from 0 to {self.rows - 1:,}."
                    )
        if self.split in ("given", "none"):
            return self
        if not 0 < self._cut < self.rows:
            raise InputError(f"{where} has {self.rows} rows, too few to split {self.reference:g}. Add rows.")
        if self.clusters is not None:
            sizes = np.bincount(self.clusters)
            if not 0 < round(self.reference * len(sizes)) < len(sizes) or sizes.min() > self._cut:
                raise InputError(
                    f"{where} has {len(sizes):,} clusters, counting exact copies of a row as one: too few to split "
                    f"{self.reference:g}. Raise `reference`, or name a `cluster` with more values."
                )
        return self

    @cached_property
    def searched(self) -> int:
        """No target side has fewer rows."""
        if self.given is not None:
            return min(len(target) for _, target in self.given)
        if self.split == "none":
            return self.rows
        if self.in_each_half:
            return min(size - self._most_held_out(size) for size in self._sizes_of_halves)
        if self.split == "holdout" or self.clusters is None:
            return self.rows - self._most_held_out(self.rows)
        return min(int(target.sum()) for _, target in islice(self._sides(), self.count))

    @cached_property
    def holdout_share(self) -> float | None:
        """The reference side's share of the rows, if every replicate is a holdout: no row is drawn twice."""
        if self.given is None:
            return self.reference if self.split == "holdout" else None
        drawn = [np.concatenate(draw) for draw in self.given]
        if any(len(np.unique(rows)) < len(rows) for rows in drawn):
            return None
        return float(np.mean([len(draw[0]) / len(rows) for draw, rows in zip(self.given, drawn, strict=True)]))

    def halves(self) -> "Splitter | None":
        """The replicates from which intervals take their width; None if there are too few units to halve.

        A half's own noise widens the interval, so few halvings with many replicates in each do better than the
        reverse. An audit of 10, 100 or 1,000 replicates gets 32, 80 or 128 more.
        """
        units = self.rows if self.clusters is None else int(self.clusters.max()) + 1
        if units < _LEAST_UNITS_TO_HALVE or self.reference * units < 4:
            return None
        halvings = int(np.clip(self.count, 4, _MOST_HALVINGS))
        in_each_half = int(np.clip(np.ceil(self.count**0.5 / 2), 2, _MOST_IN_A_HALF))
        return replace(self, count=2 * halvings * in_each_half, in_each_half=in_each_half)

    def can_halve(self, top_k: int) -> bool:
        """Whether a list is long enough. Half of one that holds only a cluster or two varies less than the whole."""
        return bool(top_k >= (2 if self.clusters is None else 4 * np.bincount(self.clusters)[self.clusters].mean()))

    @cached_property
    def numbers(self) -> Int[np.ndarray, " replicates"]:
        """What results call the replicates. One number stands for one split, whatever the count."""
        if not self.in_each_half:
            return np.arange(self.count)
        half, within = np.divmod(np.arange(self.count), self.in_each_half)
        return -1 - (half * _MOST_IN_A_HALF + within)

    @property
    def _seeds(self) -> Int[np.ndarray, " replicates"]:
        return _FIRST_OF_HALVES - self.numbers if self.in_each_half else self.numbers

    def _half(self, number: int) -> Int[np.ndarray, " half"]:
        """The rows of a half. Those numbered 2i and 2i + 1 are disjoint, and together have every row."""
        clusters = np.arange(self.rows) if self.clusters is None else self.clusters
        order = np.random.default_rng([self.seed, _FIRST_OF_HALVES, number // 2]).permutation(clusters.max() + 1)
        return np.flatnonzero((order % 2 == number % 2)[clusters])

    @cached_property
    def _sizes_of_halves(self) -> list[int]:
        if self.clusters is None:
            return [self.rows // 2, self.rows - self.rows // 2]
        return [len(self._half(number)) for number in range(self.count // self.in_each_half)]

    def _sides(self, start: int = 0) -> Iterator[Sides]:
        if self.split == "none":
            is_reference = np.arange(self.rows + self.reference_set) >= self.rows
            yield is_reference | self.learns_from_guesses, ~is_reference
        elif self.in_each_half:
            for number in range(start, self.count):
                if number == start or number % self.in_each_half == 0:
                    half = self._half(number // self.in_each_half)
                generator = np.random.default_rng([self.seed, self._seeds[number]])
                clusters = None if self.clusters is None else self.clusters[half]
                reference, target = np.zeros((2, self.rows), bool)
                reference[half] = _held_out(generator, len(half), clusters, round(self.reference * len(half)))
                target[half] = ~reference[half]
                yield reference, target
        elif self.split == "holdout":
            for number in range(start, self.count):
                chosen = _held_out(np.random.default_rng([self.seed, number]), self.rows, self.clusters, self._cut)
                yield chosen, ~chosen
        else:
            clusters = None if self.given else self.clusters
            units = self.rows if clusters is None else int(clusters.max()) + 1
            draws = self.given or bootstrap_draws(units, self.reference, self.split, self.seed)
            for draw in islice(draws, start, None):
                reference, target = (np.bincount(side, minlength=units) for side in draw)
                yield (reference, target) if clusters is None else (reference[clusters], target[clusters])

    def _reference_rows(self, references: UInt8[np.ndarray, "replicates rows"]) -> int:
        if self.in_each_half:
            return max(self._most_held_out(max(self._sizes_of_halves)), 1)
        if self.split == "holdout":
            return self._most_held_out(self.rows)
        # A few lengths, so that few shapes are compiled.
        most, step = int(max(map(np.count_nonzero, references))), -(-self._cut // 4) or 1
        return most if self.split == "none" else most + -most % step

    def _training_queries(
        self, numbers: Int[np.ndarray, " replicates"]
    ) -> Int[np.ndarray, "replicates training"] | None:
        if self.training is None:
            return None
        size, queries = self.training
        generators = (np.random.default_rng([self.seed, number, 2]) for number in numbers.tolist())
        return np.stack([np.sort(generator.permutation(queries)[:size]) for generator in generators]).astype(np.int32)

    def blocks(self) -> Callable[[range, int], Split]:
        """A function from rising ranges of replicates to their splits, padded to a width by repeating the last."""
        source, position = self._sides(), 0

        def block(numbers: range, width: int) -> Split:
            nonlocal source, position
            if numbers.start != position:
                source = self._sides(numbers.start)
            position = numbers.stop
            sides = [devices.shareable((width, self.rows + self.reference_set), np.uint8) for _ in range(2)]
            for place, (number, draw) in enumerate(zip(numbers, source, strict=False)):
                for side, counts in zip(sides, draw, strict=True):
                    if counts.max() > MOST_COPIES:
                        raise InputError(
                            f"Replicate {number} draws a row {counts.max()} times: the limit is {MOST_COPIES}."
                        )
                    side[place : None if number == numbers[-1] else place + 1] = counts
            padded = self._seeds[np.minimum(numbers.start + np.arange(width), numbers[-1])].astype(np.uint32)
            arrays: Any = padded, *sides, self._reference_rows(sides[0]), self._training_queries(padded)
            return replace(Split(*arrays), has_repeats=self.split != "none" and self.holdout_share is None)

        return block

    def one(self, number: int) -> Split:
        return self.blocks()(range(number, number + 1), 1)[0]


def warn_of_no_halves(cause: str, whose: str = "") -> None:
    warn(f"{cause}, so the intervals{whose} are the conservative ones, which after an edit are several times too wide.")


def halves_for(interval: str, splitter: Splitter, depths: Sequence[int] = ()) -> Splitter | None:
    """The replicates of the halves, if they are wanted and can be had. Each half is searched to half of each depth."""
    if interval != "halves" or splitter.split != "holdout" or splitter.count < 2:
        return None
    halves = splitter.halves()
    if halves is None or halves.searched < max(depths, default=0) // 2:
        units = "rows" if splitter.clusters is None else "clusters"
        warn_of_no_halves(f"There are too few {units} to audit halves of them" + (" at this `top_k`" if halves else ""))
        return None
    if too_short := [str(k) for k in depths if not splitter.can_halve(k)]:
        warn_of_no_halves(f"A `top_k` of {joined(too_short)} is too short to halve", " at that depth")
        return halves if len(too_short) < len(depths) else None
    return halves


def interval_of(splitter: Splitter, halves: Splitter | None) -> str:
    """The name of the interval that suits these replicates."""
    if splitter.count < 2:
        return "none"
    if halves is not None:
        return "halves"
    return "bootstrap" if splitter.holdout_share is None else "conservative"
