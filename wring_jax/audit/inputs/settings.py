"""What a user asks for, checked once. An audit, a classification, a fit and a study all begin with `Settings`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from wring_jax import limits
from wring_jax.audit.inputs.concepts import Target
from wring_jax.audit.inputs.pseudo_labels import PseudoLabel
from wring_jax.audit.splits import Draw, SplitName
from wring_jax.data.embedded import is_embedded
from wring_jax.data.names import listed
from wring_jax.encoders import Model
from wring_jax.errors import InputError
from wring_jax.methods import registry
from wring_jax.methods.base import Directions, Method
from wring_jax.methods.custom import is_custom
from wring_jax.methods.precomputed import Fix
from wring_jax.methods.survey import reranks, with_directions
from wring_jax.metrics.table import check_user_metric

Names = str | Sequence[str]
# Names, `Method`s, functions and debiasers; in a dict under names of your own, also queries that are already edited.
Methods = Any
REFERENCE_METHODS = ("baseline", "oracle")

_USUAL_TOP_K = 1000
_FRONTIER = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)


class _CompiledAnew(partial):
    """A user's metric for one call. It may read values that have changed since an earlier call compiled it."""


class Named(NamedTuple):
    """An entry of a list of methods that brings its own name."""

    name: str
    method: Any


class Variant(NamedTuple):
    """A method at one strength. Those that are not `shown` are for the frontier alone."""

    method: str
    strength: float
    shown: bool = True


@dataclass(kw_only=True)
class Settings:
    """The options of `run_audit`, which describes them.

    Attributes:
        more_strengths: Strengths to measure besides, which unlike those of `frontier` do not bring the oracle.
        chosen: Each `Method`, debiaser or set of edited queries, under the name that results give it.
        has_oracle: Whether the oracle runs.
    """

    debias: Names | None
    labels: Any = None
    id_column: str | None = None
    embedding_column: str | None = None
    text_column: str | None = None
    watch: Names | None = None
    methods: Methods = ()
    directions: Directions = "mean"
    top_k: int | Sequence[int] | str | None = None
    bootstraps: int = 100
    reference: float = 0.2
    split: SplitName = "holdout"
    cluster: str | None = None
    reference_set: Any = None
    seed: int = 0
    replicates: Iterable[Draw] | None = None
    strength: float | None = None
    frontier: bool | Sequence[float] = False
    keep: Names = ()
    target: Target = None
    min_group: int | None = None
    prompts: Any = None
    pseudo_label: PseudoLabel = None
    scan: Any = False
    metrics: Mapping[str, Callable[..., Any]] | None = None
    train_queries: float | None = None
    model: Model | None = None
    skip_corrupt: bool = False
    checkpoints: str | Path | None = None
    progress: bool = False
    more_strengths: Sequence[float] = ()
    chosen: dict[str, Any] = field(init=False)
    has_oracle: bool = field(init=False)

    @classmethod
    def of(cls, arguments: Mapping[str, Any], **more: Any) -> "Settings":
        """The settings among a function's arguments."""
        return cls(**{name: value for name, value in arguments.items() if name in cls.__annotations__} | more)

    def __post_init__(self) -> None:
        entries = _entries(self.methods)
        only_measures = self.debias is None and all(_plain(spec) == "baseline" for _, spec in entries)
        if not (listed(self.debias) or (only_measures and self.frontier is False)):
            raise InputError("No concept is named. Give `debias` a column of the labels.")
        self._check_splits()
        if not isinstance(self.directions, str) or self.directions not in get_args(Directions):
            raise InputError(f"`directions` is {self.directions!r}. Choose from: {', '.join(get_args(Directions))}.")
        listed_depths(self.top_k)
        self.swept_strengths = _swept_strengths(self.frontier) + _swept_strengths(self.more_strengths)
        if self.strength is not None:
            check_strength(self.strength)
        if self.train_queries is not None and not (isinstance(self.train_queries, Real) and 0 < self.train_queries < 1):
            raise InputError(f"`train_queries` is {self.train_queries!r}. Give a share between 0 and 1, such as 0.5.")
        if not isinstance(self.metrics or {}, Mapping):
            raise InputError("`metrics` must be a dict from each name to a function f(groups, expected).")
        for name, function in (self.metrics or {}).items():
            check_user_metric(name, function)
        self.metrics = {
            name: function if isinstance(function, _CompiledAnew) else _CompiledAnew(function)
            for name, function in (self.metrics or {}).items()
        }
        self.chosen = _named_methods(entries, self.directions)
        self.has_oracle = self.frontier is not False or ("", "oracle") in [(n, _plain(spec)) for n, spec in entries]

    def _check_splits(self) -> None:
        if not isinstance(self.split, str) or self.split not in get_args(SplitName):
            raise InputError(f"`split` is {self.split!r}. Choose from: {', '.join(get_args(SplitName))}.")
        if self.replicates is not None:
            self.replicates = list(self.replicates)
            self.bootstraps = len(self.replicates)
        check_whole("bootstraps", self.bootstraps, 1)
        check_whole("seed", self.seed, 0)
        self.seed = int(self.seed)
        limits.check(self.bootstraps, limits.REPLICATES, "replicates", "Lower `bootstraps`.")
        if self.split_name == "none":
            self.bootstraps = 1
        _check_one_number("reference", self.reference)
        if not (0 < self.reference < 1 or (self.reference > 1 and float(self.reference).is_integer())):
            raise InputError(
                f"`reference` is {self.reference}. Give a share between 0 and 1, such as 0.2, or a number of rows."
            )
        if self.reference_set is not None and self.split_name != "none":
            raise InputError("A reference set takes the place of a split. Set `split` to none.")

    @property
    def split_name(self) -> Any:
        return self.split if self.replicates is None else "given"

    @property
    def reading(self) -> dict[str, Any]:
        """The options of `as_gallery`."""
        names = ("model", "id_column", "embedding_column", "text_column", "skip_corrupt", "progress")
        return {name: getattr(self, name) for name in names}

    def variants_of(self, name: str) -> list[Variant]:
        method = self.chosen[name]
        usual = method._strength if isinstance(method, Fix) else 1.0
        shown = usual if self.strength is None else float(self.strength)
        return [Variant(name, strength, strength == shown) for strength in sorted({shown, *self.swept_strengths})]

    def strengths_of(self, name: str) -> list[float]:
        return [variant.strength for variant in self.variants_of(name)]

    @property
    def variants(self) -> list[Variant]:
        variants = [Variant("baseline", 0.0), *(variant for name in self.chosen for variant in self.variants_of(name))]
        return [*variants, Variant("oracle", 1.0)] if self.has_oracle else variants

    def depths_within(self, searched: int, where: str) -> tuple[int, ...]:
        depths = settle_depths(self.top_k, searched, where)
        for name, method in self.chosen.items():
            if isinstance(method, Method) and reranks(method):
                limits.check(depths[-1], limits.RERANKED_DEPTH, f"results for {name} to reorder", "Lower `top_k`.")
        return depths


def check_whole(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or value < least:
        raise InputError(f"`{name}` is {value!r}. Give a whole number of at least {least}.")


def _check_one_number(name: str, value: Any) -> None:
    if isinstance(value, str) or value is None or np.ndim(value):
        raise InputError(f"`{name}` is {value!r}. Give one number; for several, use wj.sweep(over={{{name!r}: ...}}).")


def check_strength(strength: float) -> float:
    _check_one_number("strength", strength)
    if not 0 <= strength <= 1:
        raise InputError(f"A strength is {strength}. Give values from 0 to 1.")
    return float(strength)


def _swept_strengths(frontier: bool | Sequence[float]) -> tuple[float, ...]:
    strengths = _FRONTIER if frontier is True else () if frontier is False else frontier
    limits.check(len(strengths), 101, "strengths", "Sweep fewer.")
    return tuple(map(check_strength, strengths))


def listed_depths(top_k: int | str | Sequence[int] | None) -> tuple[int, ...]:
    """The values of k in rising order, from a number, a list or a text such as "10,100". None gives none."""
    if isinstance(top_k, str):
        parts = listed(top_k)
        if not parts or not all(part.isdecimal() for part in parts):
            raise InputError(f"`top_k` is {top_k!r}. Give whole numbers with commas between them, such as 10,100,1000.")
        if any(part.startswith("0") and len(part) > 1 for part in parts):
            raise InputError(f"`top_k` is {top_k!r}. A comma separates depths, so write a thousand as 1000.")
        top_k = list(map(int, parts))
    depths: Any = () if top_k is None else top_k if np.iterable(top_k) and len(top_k) else [top_k]
    for depth in depths:
        check_whole("top_k", depth, 1)
    return tuple(sorted(set(map(int, depths))))


def settle_depths(top_k: int | str | Sequence[int] | None, searched: int, where: str) -> tuple[int, ...]:
    """By default 1,000, or a tenth of the searched rows if that is fewer."""
    depths = listed_depths(top_k) or (max(min(_USUAL_TOP_K, searched // 10), 1),)
    if depths[-1] > searched:
        raise InputError(f"`top_k` is {depths[-1]:,}, and {where} has only {searched:,} rows to search. Lower `top_k`.")
    return depths


def _plain(spec: Any) -> str | None:
    return spec.strip().lower() if isinstance(spec, str) else None


def _entries(methods: Methods) -> list[Named]:
    """The methods in any of their forms, each with the user's name for it or with ""."""
    if isinstance(methods, Mapping):
        if taken := set(REFERENCE_METHODS) & set(methods):
            raise InputError(f"{taken.pop()!r} is the name of a reference method. Give yours another.")
        return [Named(str(name), spec) for name, spec in methods.items()]
    if isinstance(methods, str):
        methods = listed(methods)
    elif not (isinstance(methods, Sequence | set | frozenset) or hasattr(methods, "__next__")):
        methods = [methods]
    return [spec if isinstance(spec, Named) else Named("", spec) for spec in methods]


def _named_methods(entries: list[Named], directions: Directions) -> dict[str, Any]:
    chosen: dict[str, Any] = {}
    for users_name, spec in entries:
        if not users_name and _plain(spec) in REFERENCE_METHODS:
            continue
        if isinstance(spec, Fix):
            usual_name = "debiaser"
        elif not isinstance(spec, os.PathLike) and (isinstance(spec, str | Method) or callable(spec)):
            spec = registry.get(spec)
            usual_name = registry.describe(spec)
            # Two of the library's methods with one description are the same, and any others may differ.
            if not users_name and not is_custom(spec) and type(chosen.get(usual_name)) is type(spec):
                continue
            spec = with_directions(spec, directions)
        elif is_embedded(spec):
            usual_name = "edited"
        else:
            raise InputError(f"A {type(spec).__name__} is no method, function, debiaser or array of edited queries.")
        name, number = users_name or usual_name, 1
        while name in chosen or name in REFERENCE_METHODS:
            number += 1
            name = f"{users_name or usual_name}-{number}"
        chosen[name] = spec
    return chosen
