"""The methods, strengths and depths that a user asks for, named and checked."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from wring_jax import limits
from wring_jax.audit.evidence import with_directions
from wring_jax.audit.replicates import check_whole
from wring_jax.audit.spec import listed
from wring_jax.data.store import is_embedded
from wring_jax.errors import InputError
from wring_jax.methods import registry
from wring_jax.methods.base import Directions, Method
from wring_jax.methods.custom import is_custom

# Names, `Method`s, functions and debiasers; in a dict under names of your own, also queries that are already edited.
Methods = Any
YARDSTICKS = ("baseline", "oracle")

_USUAL_TOP_K = 1000
_FRONTIER = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)


class Named(NamedTuple):
    """An entry of a list of methods that brings its own name."""

    name: str
    method: Any


def is_debiaser(spec: Any) -> bool:
    return hasattr(spec, "_as_finished")


def _is_finished(spec: Any) -> bool:
    return is_debiaser(spec) or isinstance(spec, os.PathLike) or not (isinstance(spec, str | Method) or callable(spec))


def _specs(methods: Methods) -> list[Any]:
    return (
        listed(methods) if isinstance(methods, str) else list(methods) if isinstance(methods, Sequence) else [methods]
    )


def _plain(spec: Any) -> str | None:
    return spec.strip().lower() if isinstance(spec, str) else None


def names_oracle(methods: Methods) -> bool:
    return not isinstance(methods, Mapping) and "oracle" in map(_plain, _specs(methods))


def checked_directions(directions: Directions) -> Directions:
    if directions not in get_args(Directions):
        raise InputError(f"directions is {directions!r}. Choose from: {', '.join(get_args(Directions))}.")
    return directions


def named_methods(methods: Methods, directions: Directions) -> dict[str, Any]:
    """Each `Method`, debiaser or set of edited queries under the name that results give it, without the yardsticks."""
    checked_directions(directions)
    if isinstance(methods, Mapping):
        if taken := set(YARDSTICKS) & set(methods):
            raise InputError(f"{taken.pop()!r} is a yardstick's name. Give the method another.")
        specs = [(str(name), spec) for name, spec in methods.items()]
    else:
        iterable = methods if isinstance(methods, set | frozenset) or hasattr(methods, "__next__") else _specs(methods)
        specs = [spec if isinstance(spec, Named) else ("", spec) for spec in iterable if _plain(spec) not in YARDSTICKS]
    chosen: dict[str, Any] = {}
    for given_name, spec in specs:
        if not _is_finished(spec):
            spec = registry.get(spec)
        elif not (is_debiaser(spec) or is_embedded(spec)):
            raise InputError(f"A {type(spec).__name__} is no method, function, debiaser or array of edited queries.")
        name = first = given_name or (
            registry.describe(spec) if isinstance(spec, Method) else "debiaser" if is_debiaser(spec) else "edited"
        )
        # Two of the library's methods with one description are the same, and any others may differ.
        if not given_name and isinstance(spec, Method) and not is_custom(spec) and type(chosen.get(name)) is type(spec):
            continue
        number = 1
        while name in chosen or name in YARDSTICKS:
            name = f"{first}-{(number := number + 1)}"
        chosen[name] = with_directions(spec, directions) if isinstance(spec, Method) else spec
    return chosen


def strengths_of(strength: float, frontier: bool | Sequence[float] = False) -> tuple[float, ...]:
    swept = _FRONTIER if frontier is True else () if frontier is False else frontier
    if wrong := [value for value in (strength, *swept) if not 0 <= value <= 1]:
        raise InputError(f"A strength is {wrong[0]}. Give values from 0 to 1.")
    limits.check(len(swept), 101, "strengths", "Sweep fewer.")
    return tuple(sorted({float(strength), *map(float, swept)}))


def listed_depths(top_k: int | str | Sequence[int] | None) -> tuple[int, ...]:
    """The values of k in rising order, from a number, a list or a text such as "10,100". None gives none."""
    if isinstance(top_k, str):
        parts = listed(top_k)
        if not parts or not all(part.isdecimal() for part in parts):
            raise InputError(f"top_k is {top_k!r}. Give whole numbers with commas between them, such as 10,100,1000.")
        if any(part.startswith("0") and len(part) > 1 for part in parts):
            raise InputError(f"top_k is {top_k!r}. A comma separates depths, so write a thousand as 1000.")
        top_k = list(map(int, parts))
    depths: Any = () if top_k is None else top_k if np.iterable(top_k) and len(top_k) else [top_k]
    for depth in depths:
        check_whole("top_k", depth, 1)
    return tuple(sorted(set(map(int, depths))))


def settle_depths(top_k: int | str | Sequence[int] | None, searched: int, where: str) -> tuple[int, ...]:
    """By default 1,000, or a tenth of the searched rows if that is fewer."""
    depths = listed_depths(top_k) or (max(min(_USUAL_TOP_K, searched // 10), 1),)
    if depths[-1] > searched:
        raise InputError(f"--top-k is {depths[-1]:,}, and {where} has only {searched:,} rows to search. Lower --top-k.")
    return depths
