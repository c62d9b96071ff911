"""Value problems travel out of compiled code as bits, so that one bad case spares its batch."""

import enum

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int


class Flag(enum.IntFlag):
    """Why a case has no result or, for STOPPED_SHORT alone, an incomplete one. The values are stored in results."""

    ZERO_ROW = 1
    SINGLE_GROUP = 2
    NO_COMMON_AXIS = 4
    NOT_FINITE = 8
    MISSING_GROUP = 16
    NOTHING_LEFT = 32
    NO_UNSURE_ROWS = 64
    STOPPED_SHORT = 128
    SPANS_MEET = 256
    TRAINING_QUERY = 512
    ASKS_FOR_GROUP = 1024


FATAL = int(~Flag.STOPPED_SHORT)
# Cases that were never to be measured.
LEFT_OUT = int(Flag.TRAINING_QUERY | Flag.ASKS_FOR_GROUP)

_CAUSES = {
    Flag.ZERO_ROW: "a group's direction is zero",
    Flag.SINGLE_GROUP: "there is a single group, and at least two are needed",
    Flag.NO_COMMON_AXIS: "no vector in the directions' span has the same positive cosine with all (as for c and -c)",
    Flag.NOT_FINITE: "a vector holds NaN or infinity",
    Flag.MISSING_GROUP: "the reference side lacks a group",
    Flag.NOTHING_LEFT: "the edit leaves nothing of the query",
    Flag.NO_UNSURE_ROWS: "the forest is confident about every held-out image, so there is nothing to impute from",
    Flag.STOPPED_SHORT: "the edit stopped short of parity, or of the target, to keep the results relevant",
    Flag.SPANS_MEET: "the groups differ just as the classes do, so neither can be erased without the other",
    Flag.TRAINING_QUERY: "the method was fitted on this query",
    Flag.ASKS_FOR_GROUP: "the query asks for a group",
}


def flag_if(condition: Bool[ArrayLike, "..."], flag: Flag) -> Int[Array, "..."]:
    return jnp.where(condition, jnp.int32(flag), jnp.int32(0))


def explain(flags: int) -> str:
    return "; ".join(_CAUSES[flag] for flag in Flag(flags))
