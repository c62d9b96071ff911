"""The colour and marker of each method, in every figure and page."""

from collections.abc import Sequence
from itertools import chain, count, cycle
from typing import NamedTuple

DPI = 150

# Okabe and Ito's colours. Each method has a marker too, so that nothing rests on colour alone.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
GREY, BLACK = "#767676", "#000000"
PALETTE = (ORANGE, SKY, GREEN, PURPLE, BLUE, VERMILION)


class Look(NamedTuple):
    color: str
    marker: str


_USUAL = {
    "baseline": Look(GREY, "X"),
    "oracle": Look(BLACK, "*"),
    "wring": Look(BLUE, "o"),
    "projection": Look(VERMILION, "s"),
    "leace": Look(GREEN, "^"),
    "tuned": Look(PURPLE, "D"),
}


def looks(methods: Sequence[str]) -> dict[str, Look]:
    """The usual methods always look the same. The others take the colours that are left, and no two share a marker."""
    taken = {_USUAL[name].color for name in methods if name in _USUAL}
    # More shapes than these could not be told apart, so numbers follow.
    markers = chain("Pv<p>", (f"${number}$" for number in count(1)))
    spare = map(Look, cycle(sorted(PALETTE, key=taken.__contains__)), markers)
    return {name: _USUAL.get(name) or next(spare) for name in methods}
