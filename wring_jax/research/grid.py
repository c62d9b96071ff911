"""`sweep`: audits over a grid of settings, on one reading of the gallery."""

import dataclasses
import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from wring_jax.audit.api import auditing, run_audit
from wring_jax.audit.comparison import SweptSeries
from wring_jax.audit.draw import draw, draw_halves
from wring_jax.audit.inputs.settings import REFERENCE_METHODS, Named, Settings
from wring_jax.audit.load import Data, load, reloaded
from wring_jax.audit.record import audit_record
from wring_jax.audit.result import with_labels
from wring_jax.audit.run import run
from wring_jax.audit.shuffles import shuffles
from wring_jax.audit.summarise import summary_by_strength, undefined_notes
from wring_jax.audit.tables import Tables
from wring_jax.errors import InputError, choices, warn
from wring_jax.methods.base import Directions, Method
from wring_jax.methods.pytree import plain_number
from wring_jax.metrics.significance import Design, defined_mean
from wring_jax.metrics.table import is_column
from wring_jax.progress import progress_bar

# One audit serves every value of these, and each value of the others needs its own.
_WITHIN_AN_AUDIT = ("strength", "top_k")
_BETWEEN_AUDITS = ("reference", "train_queries", "bootstraps", "seed", "min_group")


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """What `sweep` returns.

    Attributes:
        summary: An audit's summary with a column for each swept name. It is NaN for a method that lacks the setting.
        over: The values of each swept name.
        run: The record of the last audit.
    """

    summary: pd.DataFrame
    over: dict[str, list[Any]]
    run: dict[str, Any]
    _series: list[SweptSeries]

    def plot(self, debiased: str | None = None, **held: Any) -> Any:
        """The gap and the side effect against the first swept name, with 95% bands. It returns the two axes.

        Each other name is held at its last value, or at the one given, as in `plot(top_k=100)`.
        """
        from wring_jax.research.sweep_plot import plot_sweep

        return plot_sweep(self.summary, self.over, self.run, debiased, held)

    def __repr__(self) -> str:
        columns = [*self.over, "debiased", "method", "concept", "dp", "dp_low", "dp_high", "chance", "abs_change"]
        return self.summary[columns].round(4).to_string(index=False, max_rows=60)


class _Point(NamedTuple):
    """One audit of the grid, with the values of the options and of the methods' settings that set it apart."""

    settings: Settings
    options: dict[str, Any]
    method_settings: dict[str, Any]


def sweep(gallery: Any, queries: Any, *, over: Mapping[str, Iterable[Any]], **options: Any) -> Sweep:
    """Audit every combination of some settings. The result has a `summary`, and `plot()` draws it.

    The gallery is read once, and only means are kept, which `compare` can test. Each row is what `run_audit` gives for
    its settings, but that the default `top_k` is the same throughout.

    Args:
        gallery: As for `run_audit`, like `queries`.
        queries: The queries.
        over: The values of each name: "strength", "top_k", "reference", "train_queries", "bootstraps", "seed",
            "min_group", or else a setting of a method. A method that lacks the setting runs once.
        **options: Those of `run_audit`, but for `scan`. `progress` is on by default.

    >>> from wring_jax import load_demo
    >>> swept = sweep(*load_demo(), over={"strength": [0.5, 1]}, debias="colour", watch=[], bootstraps=10)
    >>> swept.summary.query("method == 'wring'")["strength"].tolist()
    [0.5, 1.0]
    """
    arguments = inspect.signature(run_audit).bind(gallery, queries, **{"progress": True} | options)
    arguments.apply_defaults()
    settings = Settings.of(arguments.arguments)
    over = _checked_grid(over, settings, options)
    if "strength" in over:
        settings = replace(settings, strength=over["strength"][0], more_strengths=over["strength"])
    settings = replace(settings, top_k=over.get("top_k", settings.top_k))
    points = list(_points(settings, over))

    with auditing():
        data = load(gallery, queries, replace(settings, **points[0].options))
        # This also refuses any split, depth or size that cannot be had, before the first audit runs.
        distinct = {tuple(point.options.values()): point.settings for point in points}.values()
        depths, summaries = min(draw(reloaded(data, each)).depths for each in distinct), []
        series: list[SweptSeries] = []
        with progress_bar("Audits", len(points), settings.progress) as advance:
            for point in points:
                data = reloaded(data, replace(point.settings, top_k=depths, progress=False))
                summary, record, kept = _summary_at(point, data)
                series += kept
                summaries.append(summary)
                advance(1)
    table = pd.concat(summaries, ignore_index=True)
    keys = list(dict.fromkeys([*over, *table.columns.intersection(["strength"]), "debiased", "method", "concept"]))
    # Audits that differ only in their methods have the same baseline.
    table = table[list(dict.fromkeys([*keys, *table]))].drop_duplicates([*keys, "top_k"], ignore_index=True)
    if "strength" not in over and settings.frontier is False:
        table = table.drop(columns="strength")
    table.attrs["swept"] = list(over)
    naming = [key for key in dict.fromkeys([*keys, "top_k"]) if key in table]
    series = [each._replace(names={key: each.names.get(key, np.nan) for key in naming}) for each in series]
    return Sweep(table, {name: list(map(plain_number, values)) for name, values in over.items()}, record, series)


def _settings_of(method: Any) -> list[str]:
    names = [setting.name for setting in dataclasses.fields(method)] if isinstance(method, Method) else []
    return [name for name in names if name not in (*_WITHIN_AN_AUDIT, *_BETWEEN_AUDITS)]


def _checked_grid(over: Any, settings: Settings, options: Mapping[str, Any]) -> dict[str, list[Any]]:
    if not isinstance(over, Mapping) or not over:
        raise InputError("`over` must be a dict from each name to its values, such as {'strength': [0.5, 1]}.")
    if settings.scan is not False and settings.scan is not None:
        raise InputError("A sweep keeps only summaries, so it has no place for `scan`. Scan with run_audit.")
    of_methods = dict.fromkeys(name for method in settings.chosen.values() for name in _settings_of(method))
    known, grid = [*_WITHIN_AN_AUDIT, *_BETWEEN_AUDITS, *of_methods], {}
    for name, values in over.items():
        if name not in known:
            raise InputError(f"{name!r} is no numeric option, and no method here has it. {choices(str(name), known)}")
        if name in options:
            raise InputError(f"{name!r} is both swept and set. Leave out one of the two.")
        if name in of_methods and (is_column(name) or name in (settings.metrics or ())):
            raise InputError(f"The setting {name!r} has the name of a column of the summary. Give it another name.")
        grid[name] = list(values) if np.iterable(values) and not isinstance(values, str) else []
        if not grid[name] or any(map(np.ndim, grid[name])):
            raise InputError(f"`over` has {values!r} for {name!r}. Give a list of single values.")
        if name not in of_methods:  # a user's method is compiled once only if its setting stays an array
            grid[name] = list(map(plain_number, grid[name]))
    return grid


def _combinations(over: Mapping[str, list[Any]], names: Iterable[str]) -> list[dict[str, Any]]:
    swept = {name: values for name, values in over.items() if name in names}
    return [dict(zip(swept, values, strict=True)) for values in product(*swept.values())]


def _with_values(method: Any, values: Mapping[str, Any]) -> Any:
    # A whole number in a float's place would be compiled anew.
    floats = {name: float(v) for name, v in values.items() if type(v) is int and type(getattr(method, name)) is float}
    return replace(method, **{**values, **floats}) if values else method


def _without(name: str, swept: tuple[str, ...]) -> str:
    """A method's name, less the settings whose values the sweep replaces."""
    kind, *parts = name.split(":")
    keys = ["directions" if part in get_args(Directions) else part.partition("=")[0].strip() for part in parts]
    return ":".join([kind, *(part for part, key in zip(parts, keys, strict=True) if key not in swept)])


def _points(settings: Settings, over: Mapping[str, list[Any]]) -> Iterator[_Point]:
    """Methods that have the same swept settings are audited together. Audits that share a program are adjacent."""
    together: dict[tuple[str, ...], list[str]] = {}
    methods: dict[str, Any] = {}
    for given, method in settings.chosen.items():
        swept = tuple(key for key in over if key in _settings_of(method))
        if (name := _without(given, swept)) in methods:
            raise InputError(f"Two methods are {name}, apart from settings that are swept. Leave out one of the two.")
        methods[name] = method
        together.setdefault(swept, []).append(name)
    oracle = ["oracle"] if settings.has_oracle else []
    for options, (swept, names) in product(_combinations(over, _BETWEEN_AUDITS), (together or {(): []}).items()):
        for values in _combinations(over, swept):
            named = [Named(name, _with_values(methods[name], values)) for name in names]
            yield _Point(replace(settings, methods=[*named, *oracle], **options), options, values)


def _summary_at(point: _Point, data: Data) -> tuple[pd.DataFrame, dict[str, Any], list[SweptSeries]]:
    splits = draw(data)
    halves, cases = draw_halves(data, splits), run(data, splits)
    tables = Tables(data, splits, cases, halves, None if halves is None else run(data, halves))
    null, record = shuffles(data, splits, cases), audit_record(data, splits, halves)
    metrics = tables.metrics(null)[1]
    values = {name: plain_number(value) for name, value in point.method_settings.items()}
    where = ", ".join(f"{name} {value}" for name, value in (point.options | values).items())
    for note in undefined_notes(metrics)[0]:
        warn(f"At {where}: {note}" if where else note)
    summary = with_labels(summary_by_strength(metrics, record, tables.shuffles(null)), record).assign(
        **point.options, **values
    )
    for name in ("strength", *values):
        summary[name] = summary[name].mask(summary["method"].isin(REFERENCE_METHODS))
    design, series = Design.of(record["settings"]), []
    measured = {name: cases for name, cases in metrics.values.items() if name not in ("chance", "flags")}
    for place, names in metrics.series.to_dict("index").items():
        lacks = ("strength", *values) if names["method"] in REFERENCE_METHODS else ()
        names = {key: value for key, value in (names | point.options | values).items() if key not in lacks}
        means = {name: defined_mean(cases[place]) for name, cases in measured.items()}
        series.append(SweptSeries(names, design, metrics.replicates, means))
    return summary, record, series
