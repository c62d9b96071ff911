"""How the rows are split into a reference side and a target side, again and again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Int

from wring_jax.errors import InputError
from wring_jax.kernels.probe import Probe
from wring_jax.ranking.gallery import MOST_COPIES, Side

SplitName = Literal["holdout", "none", "paper"]
Draw = tuple[Int[np.ndarray, " reference"], Int[np.ndarray, " target"]]
# Each row's cluster, numbered from 0 in the order of first appearance.
Clusters = Int[np.ndarray, " rows"]
# How often each side has each row.
Sides = tuple[Int[np.ndarray, " rows"], Int[np.ndarray, " rows"]]
# For each concept, its rows' groups in one replicate; or None for the usual ones.
Codes = tuple[Int[Array, " rows"] | None, ...]

# Replicate i of half h has the number FIRST_OF_HALVES + 1 + MOST_IN_A_HALF · h + i, past any audit's own.
FIRST_OF_HALVES, MOST_IN_A_HALF = 2**20, 8
_MOST_HALVINGS = 8


class Corrected(NamedTuple):
    """Guesses that a replicate's true labels have corrected.

    Attributes:
        side: The rows whose groups methods learn from, in place of the reference side.
    """

    side: Side
    codes: Codes
    guess: Probe


class Split(NamedTuple):
    """One replicate. A block of replicates has a first axis more.

    Attributes:
        number: It seeds the methods' own randomness.
        training: The queries that methods may learn from, and that are not measured.
    """

    number: Int[Array, ""]
    reference: Side
    target: Side
    training: Int[Array, " training"] | None = None
    corrected: Corrected | None = None

    @property
    def taught(self) -> tuple[Side, Codes]:
        """The side that methods learn from, and the codes that this replicate gives any concepts."""
        return (self.reference, ()) if self.corrected is None else self.corrected[:2]


@dataclass(frozen=True, kw_only=True)
class Splits:
    """Some replicates, which are drawn a block at a time.

    Attributes:
        sides: It starts to draw them anew.
        reference_rows: No reference side has more distinct rows.
        searched: No target side has fewer rows.
        holdout_share: The reference side's share of the rows, if every replicate is a holdout: no row is drawn twice.
        depths: The values of k to search them to.
        training: From a replicate's number to the queries that it gives to the methods.
        halves_of: The replicates to whose intervals these give the width. Nothing else is asked of these.
    """

    numbers: Int[np.ndarray, " replicates"]
    sides: Callable[[], Iterable[Sides]]
    reference_rows: int
    searched: int
    holdout_share: float | None = None
    has_repeats: bool = False
    depths: tuple[int, ...] = ()
    training: Callable[[int], Int[np.ndarray, " training"]] | None = None
    halves_of: "Splits | None" = None

    def __len__(self) -> int:
        return len(self.numbers)

    def blocks(self, length: int) -> Iterator[tuple[range, Split]]:
        """The places of each block's replicates, and their splits. The last block repeats its last, to fill up."""
        sides = iter(self.sides())
        for start in range(0, len(self), length):
            places = range(start, min(start + length, len(self)))
            padded = np.minimum(np.arange(length), len(places) - 1)
            counts: Any = [np.array(side, np.uint8)[padded] for side in zip(*islice(sides, len(places)), strict=True)]
            numbers: Any = self.numbers[start + padded].astype(np.uint32)
            training: Any = self.training and np.array(list(map(self.training, numbers.tolist())), np.int32)
            reference = Side(counts[0], self.reference_rows, self.has_repeats)
            yield places, Split(numbers, reference, Side(counts[1], self.searched, self.has_repeats), training)


def _held_out(seed: list[int], rows: int, share: float, clusters: Clusters | None) -> Bool[np.ndarray, " rows"]:
    """A reference side: this share of the rows, or whole clusters up to as many rows."""
    generator, cut = np.random.default_rng(seed), round(share * rows)
    if clusters is None:
        chosen = np.zeros(rows, bool)
        chosen[generator.choice(rows, cut, replace=False, shuffle=False)] = True
        return chosen
    sizes = np.bincount(clusters)
    order = generator.permutation(np.flatnonzero((sizes > 0) & (sizes <= cut)))
    chosen = np.zeros(len(sizes), bool)
    chosen[order[np.cumsum(sizes[order]) <= cut]] = True
    return chosen[clusters]


def holdouts(rows: int, count: int, share: float = 0.2, seed: int = 0, clusters: Clusters | None = None) -> Splits:
    def sides() -> Iterator[Sides]:
        for number in range(count):
            chosen = _held_out([seed, number], rows, share, clusters)
            yield chosen, ~chosen

    cut = round(share * rows)
    return Splits(numbers=np.arange(count), sides=sides, reference_rows=cut, searched=rows - cut, holdout_share=share)


def holdouts_in_halves(
    rows: int, count: int, share: float = 0.2, seed: int = 0, clusters: Clusters | None = None
) -> Splits:
    """Holdouts within halves of the rows, for an audit of `count` replicates. Halves 2j and 2j + 1 are disjoint.

    A half's own noise widens the interval, so few halvings with many replicates in each do better than the reverse.
    An audit of 10, 100 or 1,000 replicates gets 32, 80 or 128.
    """
    units, halves = np.arange(rows) if clusters is None else clusters, []
    for halving in range(int(np.clip(count, 4, _MOST_HALVINGS))):
        order = np.random.default_rng([seed, FIRST_OF_HALVES, halving]).permutation(units.max() + 1)
        halves += [(order % 2 == side)[units] for side in (0, 1)]
    in_each = int(np.clip(np.ceil(count**0.5 / 2), 2, MOST_IN_A_HALF))
    numbers = FIRST_OF_HALVES + 1 + MOST_IN_A_HALF * np.arange(len(halves))[:, None] + np.arange(in_each)

    def sides() -> Iterator[Sides]:
        for half, own_numbers in zip(halves, numbers, strict=True):
            for number in own_numbers:
                chosen = np.zeros(rows, bool)
                chosen[half] = _held_out(
                    [seed, number], int(half.sum()), share, None if clusters is None else clusters[half]
                )
                yield chosen, half & ~chosen

    sizes = [int(half.sum()) for half in halves]
    return Splits(
        numbers=numbers.ravel(),
        sides=sides,
        reference_rows=max(round(share * max(sizes)), 1),
        searched=min(size - round(share * size) for size in sizes),
    )


def _counted(count: int, sides: Callable[[], Iterable[Sides]]) -> Splits:
    """Replicates whose sizes are known only by drawing them."""
    sizes = np.array(
        [
            [np.count_nonzero(ours), ours.sum(), theirs.sum(), ours.max(), theirs.max(), (ours + theirs).max()]
            for ours, theirs in sides()
        ]
    )
    distinct, reference, target, *_, overlap = sizes.T
    if (copies := sizes[:, 3:5].max(axis=1)).max() > MOST_COPIES:
        raise InputError(f"Replicate {copies.argmax()} draws a row {copies.max()} times: the limit is {MOST_COPIES}.")
    return Splits(
        numbers=np.arange(count),
        sides=sides,
        reference_rows=int(distinct.max()),
        searched=int(target.min()),
        holdout_share=None if overlap.max() > 1 else float(np.mean(reference / (reference + target))),
        has_repeats=bool(copies.max() > 1),
    )


def _as_sides(draw: Draw, units: int) -> Sides:
    return np.bincount(draw[0], minlength=units), np.bincount(draw[1], minlength=units)


def resamples(rows: int, count: int, share: float = 0.2, seed: int = 0, clusters: Clusters | None = None) -> Splits:
    """The paper's bootstrap: rows or clusters are drawn with replacement, and then split."""
    of_rows = np.arange(rows) if clusters is None else clusters
    units = int(of_rows.max()) + 1

    def sides() -> Iterator[Sides]:
        generator, cut = np.random.default_rng(seed), round(share * units)
        for _ in range(count):
            drawn = generator.integers(units, size=units)
            reference, target = _as_sides((drawn[:cut], drawn[cut:]), units)
            yield reference[of_rows], target[of_rows]

    return _counted(count, sides)


def given(rows: int, draws: Sequence[Draw], where: str) -> Splits:
    """A user's own replicates. `where` names the gallery."""
    for number, draw in enumerate(draws):
        for side in map(np.asarray, draw):
            is_list = len(draw) == 2 and side.ndim == 1 and side.dtype.kind in "iu" and len(side)
            if not (is_list and 0 <= side.min() <= side.max() < rows):
                raise InputError(
                    f"Replicate {number} must be two lists of row numbers of {where}, from 0 to {rows - 1:,}."
                )
    return _counted(len(draws), lambda: map(partial(_as_sides, units=rows), draws))


def whole(is_reference: Bool[np.ndarray, " rows"], is_searched: Bool[np.ndarray, " rows"]) -> Splits:
    """One replicate, with these sides."""
    sides, sizes = [(is_reference, is_searched)], [int(side.sum()) for side in (is_reference, is_searched)]
    return Splits(numbers=np.arange(1), sides=lambda: sides, reference_rows=sizes[0], searched=sizes[1])
