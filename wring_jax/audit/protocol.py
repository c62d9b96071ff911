"""The audit's numerical settings, checked against the gallery."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, get_args

import numpy as np

from wring_jax import limits
from wring_jax.audit.replicates import Draw, Split, draws
from wring_jax.data.store import Store
from wring_jax.errors import InputError

_USUAL_TOP_K = 1000
_FRONTIER = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)


def check_whole(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or value < least:
        raise InputError(f"{name} is {value!r}. Give a whole number of at least {least}.")


def strengths_of(strength: float, frontier: bool | Sequence[float] = False) -> tuple[float, ...]:
    swept = _FRONTIER if frontier is True else () if frontier is False else frontier
    if wrong := [value for value in (strength, *swept) if not 0 <= value <= 1]:
        raise InputError(f"A strength is {wrong[0]}. Give values from 0 to 1.")
    limits.check(len(swept), 101, "strengths", "Sweep fewer.")
    return tuple(sorted({float(strength), *map(float, swept)}))


def settle_top_k(top_k: int | None, searched: int, where: str) -> int:
    """By default 1,000, or a tenth of the searched rows if that is fewer."""
    if top_k is None:
        return max(min(_USUAL_TOP_K, searched // 10), 1)
    check_whole("top_k", top_k, 1)
    if top_k > searched:
        raise InputError(f"--top-k is {top_k:,}, and {where} has only {searched:,} rows to search. Lower --top-k.")
    return int(top_k)


@dataclass(frozen=True)
class Resampling:
    """How replicates are drawn, or the replicates themselves."""

    count: int
    reference: float
    split: Split
    seed: int
    given: Sequence[Draw] | None

    def __post_init__(self) -> None:
        check_whole("bootstraps", self.count, 1)
        check_whole("seed", self.seed, 0)
        limits.check(self.count, limits.REPLICATES, "replicates", "Lower --bootstraps.")
        if not 0 < self.reference < 1:
            raise InputError(f"reference is {self.reference}. Give a share between 0 and 1, such as 0.2.")
        if self.split not in get_args(Split):
            raise InputError(f"split is {self.split!r}. Choose disjoint or paper.")

    def searched(self, store: Store) -> int:
        """The size of the smallest target side."""
        if self.given is None:
            cut = round(self.reference * len(store))
            if not 0 < cut < len(store):
                raise InputError(f"{store.name} has {len(store)} rows, too few to split {self.reference:g}. Add rows.")
            return len(store) - cut
        for side in (np.asarray(side) for draw in self.given for side in draw):
            if (
                side.ndim != 1
                or side.dtype.kind not in "iu"
                or not len(side)
                or not 0 <= side.min() <= side.max() < len(store)
            ):
                raise InputError(f"Each replicate must be two lists of row numbers of {store.name}, counted from 0.")
        return min(len(target) for _, target in self.given)

    def draws(self, rows: int) -> Iterator[Draw]:
        return iter(self.given) if self.given else draws(rows, self.count, self.reference, self.split, self.seed)
