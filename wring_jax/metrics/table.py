"""The metrics of an audit. An entry of `METRICS` is all that a new one needs.

It then has a column in the results and the summary, an interval, and a place in `compare`, LaTeX and the gate.
"""

import math
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wring_jax.errors import InputError
from wring_jax.formatting import points
from wring_jax.metrics.retrieval import Parity

# Under this, a float32 difference of two shares is rounding.
_ZERO = 2e-7
# The names that results, summaries, comparisons and the gate give to other things.
_OTHER_COLUMNS = (
    *("debiased", "method", "strength", "top_k", "concept", "replicate", "query", "query_index", "query_set", "flags"),
    *("chance", "p_value", "replicates", "replicates_skipped", "undefined", "stopped_short", "labels", "present"),
    *("dp_count", "present_count", "side_effect", "precision_loss", "model", "metric", "against"),
)
_SUFFIXES = ("_std", "_low", "_high", "_p_value")


class Lists(NamedTuple):
    """What a metric may read of some top-k lists, for one concept.

    Attributes:
        groups: Each result's group, best first, or -1 for no label and past the k-th place.
        expected: The shares wanted, and then zeros if another concept has more groups.
        parity: The lists' shares, and their distances from those wanted.
        baseline: The same for the unedited queries.
        overlap: The share of the unedited query's results that a list has too.
        precision: The share of a list that truly matches its query, or NaN.
        recall: The share of the matching rows that are searched which a list has, or NaN.
    """

    groups: Int[Array, "lists k"]
    expected: Float[Array, " groups"]
    parity: Parity
    baseline: Parity
    overlap: Float[Array, " lists"]
    precision: Float[Array, " lists"]
    recall: Float[Array, " lists"]


class Metric(NamedTuple):
    """A metric, and how to show it.

    Attributes:
        function: It gives a number for each list.
        unit: A "share" is shown in points, and a "ratio" in percent.
        bounds: Intervals are clipped to these.
        of_an_edit: Whether it sets a list against the baseline's, and so says nothing of the baseline.
    """

    function: Callable[[Lists], Float[Array, " lists"]] | None
    title: str
    unit: Literal["share", "ratio", "nats", "number"] = "number"
    bounds: tuple[float, float] = (-math.inf, math.inf)
    higher_is_better: bool = False
    of_an_edit: bool = False

    def text(self, value: float, signed: bool = False) -> str:
        if self.unit in ("share", "ratio") or math.isnan(value):
            return points(value, signed=signed)
        return f"{value:{'+' if signed else ''}z.3f}"


def _gap(parity: Parity) -> Array:
    return jnp.where(parity.dp < _ZERO, 0, parity.dp)


def _change(lists: Lists) -> Array:
    return _gap(lists.parity) - _gap(lists.baseline)


def _relative_change(lists: Lists) -> Array:
    before = _gap(lists.baseline)
    return jnp.abs(_change(lists)) / jnp.where(before == 0, jnp.nan, before)


_SHARE, _POSITIVE = (0, 1), (0, math.inf)

METRICS = {
    "dp": Metric(lambda lists: _gap(lists.parity), "DP", "share", _SHARE),
    "change": Metric(_change, "signed change", "share", of_an_edit=True),
    "abs_change": Metric(lambda lists: jnp.abs(_change(lists)), "absolute change", "share", _SHARE, of_an_edit=True),
    "relative_change": Metric(_relative_change, "relative change (%)", "ratio", _POSITIVE, of_an_edit=True),
    "overlap": Metric(lambda lists: lists.overlap, "overlap", "share", _SHARE, higher_is_better=True, of_an_edit=True),
    "turnover": Metric(lambda lists: jnp.maximum(1 - lists.overlap, 0), "turnover", "share", _SHARE, of_an_edit=True),
    "max_skew": Metric(lambda lists: lists.parity.max_skew, "MaxSkew", "nats", _POSITIVE),
    "ndkl": Metric(lambda lists: lists.parity.ndkl, "NDKL", "nats", _POSITIVE),
    "kl": Metric(lambda lists: lists.parity.kl, "KL", "nats", _POSITIVE),
    "precision": Metric(lambda lists: lists.precision, "precision", "share", _SHARE, higher_is_better=True),
    "recall": Metric(lambda lists: lists.recall, "recall", "share", _SHARE, higher_is_better=True),
}

# These come from counts of correct rows, and not from lists.
CLASSIFICATION_METRICS = {
    "accuracy": Metric(None, "accuracy", "share", _SHARE, higher_is_better=True),
    "worst_group": Metric(None, "worst group", "share", _SHARE, higher_is_better=True),
    "gap": Metric(None, "gap", "share", _SHARE),
    "worst_group_change": Metric(None, "change in worst group", "share", higher_is_better=True),
}


def metric_named(name: str) -> Metric:
    """The entry of a built-in metric, or a plain one for a user's."""
    return METRICS.get(name) or CLASSIFICATION_METRICS.get(name) or Metric(None, name)


def is_column(name: str) -> bool:
    return name in {*METRICS, *CLASSIFICATION_METRICS, *_OTHER_COLUMNS} or name.endswith(_SUFFIXES)


def check_user_metric(name: str, function: Callable[..., Array]) -> None:
    """Refuse a metric whose name is taken, or that does not trace to one number for a list."""
    if not isinstance(name, str) or not name or is_column(name):
        raise InputError(f"The metric {name!r} takes the name of a built-in column. Give it another name.")
    lists, queries = (jax.ShapeDtypeStruct(shape, jnp.int32) for shape in ((2, 10), (2,)))
    jax.eval_shape(
        partial(of_each_list, name, function), jax.ShapeDtypeStruct((3,), jnp.float32), queries, lists, lists
    )


def of_each_list(
    name: str,
    function: Callable[..., Array],
    expected: Float[Array, " groups"],
    queries: Int[Array, " lists"],
    groups: Int[Array, "lists k"],
    rows: Int[Array, "lists k"],
) -> Float[Array, " lists"]:
    """A user's metric of each list. It gets `(groups, expected)` or, if it names `rows` or `query`, what it names."""

    def of_list(query: Array, groups: Array, rows: Array) -> Array:
        given, names = (
            {"groups": groups, "expected": expected, "rows": rows, "query": query},
            signature(function).parameters,
        )
        if "rows" in names or "query" in names:
            return jnp.asarray(function(**{name: given[name] for name in names if name in given}))
        return jnp.asarray(function(groups, expected))

    try:
        values = jax.vmap(of_list)(queries, groups, rows)
    except Exception as error:  # it is the user's code, and may raise anything
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"The metric {name!r} cannot be traced ({type(error).__name__}: {cause}). "
            "Write it with jax.numpy, as f(groups, expected) or f(rows, query), and make what it indexes a JAX array."
        ) from error
    if values.ndim != 1:
        raise InputError(f"The metric {name!r} gives the shape {values.shape[1:]} for a list. Return one number.")
    return values.astype(expected.dtype)
