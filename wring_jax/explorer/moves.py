"""The shares that an edit moves most. A gap can hide them: it stays the same when another group takes the lead."""

from typing import NamedTuple

from wring_jax.explorer.search import Comparison
from wring_jax.formatting import points


class Move(NamedTuple):
    concept: str
    group: str
    before: float
    after: float


def largest_moves(comparison: Comparison) -> list[Move]:
    """The largest move of any share and, if that is of the debiased concept, the largest of another's."""
    moves = [
        Move(name, *row)
        for name, shares in comparison.shares.items()
        for row in shares.table[["before", "after"]].dropna().itertuples()
        if points(row.before) != points(row.after)
    ]
    # Of two groups, each moves as far as the other, and the one that rises is named.
    moves.sort(key=lambda move: (round(abs(move.after - move.before), 9), move.after > move.before), reverse=True)
    others = [move for move in moves if move.concept != comparison.concept]
    return list(dict.fromkeys(moves[:1] + others[:1]))
