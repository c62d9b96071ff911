"""Each method's effect on a bias that it was not asked to remove, for given cases and for random ones."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from wring_jax import limits
from wring_jax.errors import InputError, choices
from wring_jax.kernels import edits
from wring_jax.kernels.subspace import Subspace, concept_subspace
from wring_jax.kernels.vectors import as_vectors, bias, broadcastable
from wring_jax.methods.running import checked
from wring_jax.programs import run_compiled, run_unoptimised

Edit = Callable[..., Array]
# Names from `METHODS` and functions f(queries, directions): in a list, or in a dict under names of your own.
Methods = Mapping[str, str | Edit] | Sequence[str | Edit] | str | Edit
Chosen = tuple[tuple[str, str | Edit], ...]

_EDITS: dict[str, Callable[[Array, Subspace], edits.Edited]] = {
    "projection": edits.project,
    "wring": edits.wring,
    "wring-nearest": partial(edits.wring, sign="nearest"),
    "difference": edits.difference,
}
METHODS = ("projection", "wring", "wring-nearest", "difference")

# A block of this many small cases stays in the CPU's cache, and takes a third of the CPU time.
_BLOCK = 500
# How many numbers are drawn at a time, where cases are drawn in all their dimensions.
_DRAWN = 2**22


class SideEffects(NamedTuple):
    """The bias between d₁ and d₂ before any edit, and its signed change under each method."""

    before: Float[Array, "*batch"]
    change: dict[str, Float[Array, "*batch"]]


class Amplification(NamedTuple):
    """For each method, one figure a dimension, after any axes of ω.

    Attributes:
        rate: The share of cases whose bias grew in size.
        moved_more: The share of cases whose bias moved further than under projection.
        mean_change: The mean size of the change.
    """

    rate: dict[str, Float[np.ndarray, "*omega dims"]]
    moved_more: dict[str, Float[np.ndarray, "*omega dims"]]
    mean_change: dict[str, Float[np.ndarray, "*omega dims"]]


def chosen_methods(methods: Any) -> Chosen:
    if isinstance(methods, Mapping):
        chosen = [(str(name), edit) for name, edit in methods.items()]
    else:
        methods = [name.strip() for name in methods.split(",")] if isinstance(methods, str) else methods
        listed = methods if isinstance(methods, list | tuple) else [methods]
        chosen = [(edit if isinstance(edit, str) else getattr(edit, "__name__", "edit"), edit) for edit in listed]
    for _, edit in chosen:
        if not (edit in METHODS if isinstance(edit, str) else callable(edit)):
            remedy = choices(str(edit), METHODS)
            raise InputError(f"`methods` has {edit!r}. {remedy} Any other is a function f(queries, directions).")
    if not chosen or len(dict(chosen)) < len(chosen):
        raise InputError("`methods` must have one or more, under different names. Give a dict, such as {'mine': f}.")
    return tuple(chosen)


def _are_built_in(methods: Chosen) -> bool:
    return all(isinstance(edit, str) for _, edit in methods)


def compiled(
    function: Callable[..., Any], methods: Chosen, run: Callable[..., Any] = run_compiled, **static: Any
) -> Callable[..., Any]:
    """`function` for these methods. A user's are traced anew, since they may read values that have changed."""
    if _are_built_in(methods):
        return partial(run, function, methods=methods, **static)
    return jax.jit(partial(function, methods=methods, **static))


def edit_by_each(
    v: Float[Array, " dim"], directions: Float[Array, "groups dim"], methods: Chosen
) -> dict[str, Float[Array, " dim"]]:
    space = concept_subspace(directions)  # it is most of the work, so the methods share it

    def edited(name: str, edit: str | Edit) -> Array:
        if isinstance(edit, str):
            vector, flags = _EDITS[edit](v, space)
            return jnp.where(flags == 0, vector, jnp.nan)
        # It is called as an audit calls it, so that one function serves both.
        signature = inspect.signature(edit)
        sizes = {"sizes": (len(directions),)} if "sizes" in signature.parameters else {}
        try:
            signature.bind(v, directions, **sizes)
        except TypeError:
            raise InputError(f"`methods`: {name} must take two arguments: the queries and the directions.") from None
        try:
            return checked(f"`methods`: {name}", edit(v[None], directions, **sizes), v[None]).vectors[0]
        except jax.errors.JAXTypeError as error:
            raise InputError(f"`methods`: {name} cannot be compiled. Write it with jax.numpy.") from error

    return {name: edited(name, edit) for name, edit in methods}


def measure(v: Array, edited: dict[str, Array], d1: Array, d2: Array) -> SideEffects:
    before, *after = bias(jnp.stack([v, *edited.values()]), d1, d2)
    return SideEffects(before, {method: each - before for method, each in zip(edited, after, strict=True)})


def _sweep(v: Array, directions: Array, d1: Array, d2: Array, methods: Chosen) -> SideEffects:
    batch, dim = jnp.broadcast_shapes(v.shape[:-1], directions.shape[:-2], d1.shape[:-1], d2.shape[:-1]), v.shape[-1:]
    cases = [
        jnp.broadcast_to(x, batch + own).reshape(-1, *own)
        for x, own in ((v, dim), (directions, directions.shape[-2:]), (d1, dim), (d2, dim))
    ]

    def one(case: list[Array]) -> SideEffects:
        v, directions, d1, d2 = case
        return measure(v, edit_by_each(v, directions, methods), d1, d2)

    return jax.tree.map(lambda leaf: leaf.reshape(batch), jax.lax.map(one, cases, batch_size=_BLOCK))


def _sweep_each(
    queries: Float[Array, "*omega cases dim"], directions: Array, d1: Array, d2: Array, methods: Chosen
) -> SideEffects:
    """Several queries for each case, which then needs its subspace only once."""
    found = jax.vmap(lambda v: _sweep(v, directions, d1, d2, methods))(queries.reshape(-1, *queries.shape[-2:]))
    return jax.tree.map(lambda leaf: leaf.reshape(queries.shape[:-1]), found)


def side_effects(
    v: Float[ArrayLike, "*#batch dim"],
    directions: Float[ArrayLike, "*#batch groups dim"],
    d1: Float[ArrayLike, "*#batch dim"],
    d2: Float[ArrayLike, "*#batch dim"],
    *,
    methods: Methods = METHODS,
) -> SideEffects:
    """bias(edited v, d₁, d₂) − bias(v, d₁, d₂) for every method and case, as one compiled sweep.

    The leading axes broadcast. `methods` are as in `five_d`. A case whose directions a method cannot use is NaN for
    that method.

    >>> v, c1, c2, d1, d2 = np.random.default_rng(0).normal(size=(5, 500, 5))
    >>> side_effects(v, np.stack([c1, c2], axis=1), d1, d2).change["wring"].shape
    (500,)
    """
    v, directions, d1, d2 = cases = as_vectors(v=v, directions=directions, d1=d1, d2=d2)
    if (
        directions.ndim < 2
        or len({case.shape[-1:] for case in cases}) > 1
        or not broadcastable(v.shape[:-1], directions.shape[:-2], d1.shape[:-1], d2.shape[:-1])
    ):
        raise InputError(
            f"v, directions, d1 and d2 have shapes {[case.shape for case in cases]}. "
            "Pass (..., groups, dim) for the directions and (..., dim) for the rest, with leading axes that broadcast."
        )
    return compiled(_sweep, chosen_methods(methods))(*cases)


def check_groups(groups: Any) -> None:
    if not isinstance(groups, Integral) or int(groups) < 2:
        raise InputError(f"`groups` is {groups!r}. Give a whole number of at least 2.")
    limits.check(int(groups), limits.GROUPS, "`groups`", "Give fewer.")


def _gaussian_rows(rng: np.random.Generator, cases: int, rows: int, dim: int) -> Float[np.ndarray, "cases rows rows"]:
    """Standard normal rows in `dim` dimensions, written in a basis of their own span (Bartlett's decomposition).

    Lengths and angles have exactly the law that they have in `dim` dimensions, at a cost that does not depend on it.
    """
    freedom = np.maximum(dim - np.arange(rows), 0)
    below = np.tril(rng.standard_normal((cases, rows, rows)), -1) * (freedom > 0)
    return below + np.sqrt(rng.gamma(freedom / 2, 2, (cases, rows)))[..., None] * np.eye(rows)


def amplification(
    dims: Sequence[int],
    groups: int,
    *,
    omega: Float[ArrayLike, "*omega"] = 0.0,
    cases: int = 10_000,
    seed: int = 0,
    methods: Methods = METHODS,
) -> Amplification:
    """How often each method amplifies an unconsidered bias, by Monte Carlo.

    The directions cᵢ, d₁, d₂ and a signal s are independent and standard normal, and the query is ωc₁ + ωd₁ + s,
    as in the 5-D model. At ω = 0 it is unrelated to either concept. Several values of ω share their cases.
    `methods` are as in `five_d`.

    >>> amplification([1024], groups=2, omega=1, cases=500).rate["projection"].tolist()
    [1.0]
    """
    if not np.iterable(dims) or not all(isinstance(dim, Integral) for dim in dims):
        raise InputError(f"`dims` is {dims!r}. Give a list of whole numbers, such as [5, 768].")
    check_groups(groups)
    if not groups < min(dims, default=0) or cases < 1:
        raise InputError(
            f"Cannot draw {cases} cases of {groups} groups in {list(dims)} dimensions. "
            "Ask for at least one case, and more dimensions than groups."
        )
    chosen, lean = chosen_methods(methods), np.asarray(omega)[..., None, None]
    if lean.dtype.kind not in "iuf" or not lean.size:
        raise InputError(f"`omega` is {omega!r}. Give one or more numbers.")
    # Projection is the yardstick of `moved_more`, so it always runs. Numbers keep it apart from the user's names.
    listed = ["projection", *(edit for _, edit in chosen)]
    sweep = compiled(_sweep_each, tuple((str(place), edit) for place, edit in enumerate(listed)), run_unoptimised)
    rng, figures = np.random.default_rng(seed), []
    for dim in dims:
        # The short rows stand for long ones only under an edit that ignores the basis, which a user's may not.
        is_short, totals = _are_built_in(chosen), np.zeros(())
        step = cases if is_short else min(cases, max(_DRAWN // ((groups + 3 + lean.size) * dim), 1))
        for start in range(0, cases, step):
            rows = _gaussian_rows(rng, step, groups + 3, dim) if is_short else rng.normal(size=(step, groups + 3, dim))
            directions, d1, d2, signal = rows[:, :groups], rows[:, -3], rows[:, -2], rows[:, -1]
            before, change = jax.device_get(sweep(lean * (directions[:, 0] + d1) + signal, directions, d1, d2))
            changes = np.stack([change[str(place)] for place in range(len(listed))])
            sizes, rounding = np.abs(changes), 4 * np.finfo(changes.dtype).eps
            has_grown = np.abs(before + changes) > np.abs(before) + rounding
            each = np.array([has_grown, sizes > sizes[0] + rounding, sizes], float)
            totals = totals + each[:, 1:, ..., : cases - start].sum(axis=-1)
        figures.append(totals / cases)
    return Amplification(*(dict(zip(dict(chosen), figure, strict=True)) for figure in np.stack(figures, axis=-1)))
