"""Methods by name, and settings from text such as `wring:text` or `leace:shrinkage=0.5`."""

import dataclasses
import inspect
import json
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, get_args

import jax

from wring_jax.errors import InputError, choices
from wring_jax.methods import pytree
from wring_jax.methods.base import Directions, Method
from wring_jax.methods.bend_vlm import BendVLM
from wring_jax.methods.custom import Function, is_custom, name_of
from wring_jax.methods.fairerclip import FairerCLIP
from wring_jax.methods.inlp import INLP
from wring_jax.methods.leace import Leace
from wring_jax.methods.orth_cali import OrthCali
from wring_jax.methods.prism_mini import PrismMini
from wring_jax.methods.quantile import Quantile
from wring_jax.methods.rerank import Rerank
from wring_jax.methods.roboshot import RoboShot
from wring_jax.methods.sfid import SFID
from wring_jax.methods.spd import SPD
from wring_jax.methods.splince import Splince
from wring_jax.methods.subspace import Difference, Projection, Wring, WringNearest
from wring_jax.methods.trade_off import TradeOff
from wring_jax.methods.tuned import Tuned

_REGISTRY: dict[str, type[Method]] = {
    "projection": Projection,
    "wring": Wring,
    "wring-nearest": WringNearest,
    "difference": Difference,
    "sfid": SFID,
    "orth-cali": OrthCali,
    "bend-vlm": BendVLM,
    "fairerclip": FairerCLIP,
    "leace": Leace,
    "quantile": Quantile,
    "tuned": Tuned,
    "rerank": Rerank,
    "inlp": INLP,
    "spd": SPD,
    "roboshot": RoboShot,
    "prism-mini": PrismMini,
    "trade-off": TradeOff,
    "splince": Splince,
}


def names() -> list[str]:
    """The names of the registered methods."""
    return list(_REGISTRY)


def register(name: str, method: type[Method]) -> None:
    """Make a `Method` subclass available by name. A class defined anew, as in a notebook, replaces its old self."""
    if not name or name != name.lower() or set(name) & set(":, ") or name in ("baseline", "oracle"):
        raise InputError(f"{name!r} cannot name a method. Use a new lower-case name without colons, commas or spaces.")
    if _REGISTRY.get(name, method).__qualname__ != method.__qualname__:
        raise InputError(f"A method called {name!r} exists already. Choose another name.")
    _REGISTRY[name] = method


def get(spec: str | Method | Callable[..., Any]) -> Method:
    """The method that `spec` describes: a name or an import path, then any settings, each after a colon.

    A function `f(queries, directions)` becomes a method too.

    The setting `authors` stands for those that follow the recipe of a method's authors, where our defaults do not.

    >>> get("wring:nearest:neighbours=10")
    Wring(directions='nearest', neighbours=10)
    """
    method = _parse(spec) if isinstance(spec, str) else _as_method(spec)
    method = pytree.with_plain_numbers(method, keep_weights=is_custom(method))
    name = spec if isinstance(spec, str) else name_of(method)
    if str(getattr(method, "directions", None)) not in ("None", *get_args(Directions)):
        raise InputError(f"Method {name}: unknown directions. Choose from: {', '.join(get_args(Directions))}.")
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(method))
    if not is_traced and (problem := method.problem()):
        raise InputError(f"Method {name}: {problem}.")
    return method


def name_of_kind(kind: type[Method]) -> str | None:
    return next((name for name, known in _REGISTRY.items() if known is kind), None)


def kind_named(name: str, where: object) -> type[Method]:
    if name not in _REGISTRY:
        raise InputError(f"{where} needs the method {name!r}. If it is your own, call wj.methods.register first.")
    return _REGISTRY[name]


def describe(method: Method, *, complete: bool = False) -> str:
    """The text that `get` turns into this method, with the settings that differ from the defaults, or with all."""
    name = name_of_kind(type(method)) or name_of(method).lower()
    name, defaults = getattr(method, "_imported", (name, _defaults(type(method))))
    settings = {key: _brief(value) for key, value in _settings(method).items() if value is not None}
    shown = [
        text if key == "directions" else f"{key}={text}"
        for key, text in settings.items()
        if complete or text != _brief(dict(defaults).get(key))
    ]
    return ":".join([name, *shown])


def summary(spec: str) -> str:
    """One plain sentence on what a method does: the first line of its docstring. It is empty for an unknown name.

    >>> summary("leace:shrinkage=0.5")
    'Gives every group the same mean score, with the least change to the scores.'
    """
    kind = _REGISTRY.get(spec.partition(":")[0])
    line = ((kind and kind.__doc__) or "").strip().partition("\n")[0]
    # A dataclass with no docstring is given its signature as one.
    return "" if kind and line.startswith(f"{kind.__name__}(") else line


@contextmanager
def importing_from(folder: str) -> Iterator[None]:
    """Let import paths name the modules of a folder, after those that are installed."""
    sys.path.append(folder)
    try:
        yield
    finally:
        sys.path.remove(folder)


def _settings(method: Method) -> dict[str, Any]:
    names = {field.name for field in dataclasses.fields(method)}
    names |= {name for name in vars(method) if not hasattr(Method, name) and not name.startswith("_")}
    return {name: value for name, value in pytree.attributes(method).items() if name in names - {"function"}}


def _defaults(kind: type[Method]) -> dict[str, Any]:
    return {setting.name: setting.default for setting in dataclasses.fields(kind)}


def _brief(value: Any) -> str:
    if pytree.is_array(value := pytree.plain_number(value)):
        return f"array{list(value.shape)}".replace(", ", "x")
    if isinstance(value, tuple) and len(text := "/".join(map(_brief, value))) < 40:
        return text
    return str(value) if isinstance(value, str | int | float | None) else type(value).__name__


def _as_method(definition: Any, settings: dict[str, Any] | None = None) -> Method:
    if isinstance(definition, type) and issubclass(definition, Method):
        try:
            return definition(**settings or {})
        except TypeError as error:
            raise InputError(f"Method {definition.__name__} cannot be made: {error}. Give its settings.") from error
    if not isinstance(definition, Method) and not callable(definition):
        kind = type(definition).__name__
        raise InputError(f"A {kind} is not a method. Give a name, a Method, or a function f(queries, directions).")
    method = definition if isinstance(definition, Method) else Function(function=definition)
    return pytree.with_attributes(method, **settings) if settings else method


def _imported(path: str) -> Any:
    module, _, name = path.replace(":", ".").rpartition(".")
    try:
        with importing_from(""):
            return getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"The method {path} cannot be imported: {error}. Write it as module.Name.") from error


def _parse(spec: str) -> Method:
    name, *parts = (part.strip() for part in spec.split(":"))
    known = name.lower() if name.lower() in _REGISTRY else name.lower().replace("_", "-")
    if known in _REGISTRY:
        return _as_method(_REGISTRY[known], _parse_settings(known, parts, _defaults(_REGISTRY[known])))
    if parts and parts[0].isidentifier() and parts[0] not in get_args(Directions):  # as in module:Name
        name = f"{name}:{parts.pop(0)}"
    if not re.fullmatch(r"\w+([.:]\w+)+", name):
        raise InputError(f"There is no method {known!r}. {choices(known, _REGISTRY)}")
    definition = _imported(name)
    if isinstance(definition, type) and issubclass(definition, Method):
        accepted = inspect.signature(definition).parameters.values()
        defaults = {each.name: each.default for each in accepted}
    else:
        defaults = _settings(_as_method(definition))
    method = _as_method(definition, _parse_settings(name, parts, defaults))
    # What `__init__` derives from the settings is no part of the name.
    usual = {key: _brief(value) for key, value in (_settings(method) | defaults).items()}
    return pytree.with_attributes(method, _imported=(name, tuple(usual.items()))) if is_custom(method) else method


def _parse_settings(name: str, parts: list[str], defaults: dict[str, Any]) -> dict[str, Any]:
    settings = {}
    recipe = getattr(_REGISTRY.get(name), "authors", "authors")
    for part in (recipe if part.lower() == "authors" else part for part in parts):
        if part == "authors":
            raise InputError(f"Method {name} has no separate recipe of its authors. Leave out ':authors'.")
        key, text = (piece.strip() for piece in (part.split("=", 1) if "=" in part else ("directions", part)))
        key = key if key in defaults else key.lower()
        if key not in defaults:
            raise InputError(f"Method {name} has no setting {key!r}. {choices(key, defaults) if defaults else ''}")
        try:
            settings[key] = _convert(text.lower(), defaults[key])
        except (ValueError, KeyError):
            raise InputError(f"Method {name}: {key} cannot be {text!r}. Give a value like {defaults[key]}.") from None
    return settings


def _convert(text: str, default: Any) -> Any:
    if default is dataclasses.MISSING or default is inspect.Parameter.empty:
        return json.loads(text) if re.fullmatch(r"true|false|-?\d+(\.\d+)?(e-?\d+)?", text) else text
    if isinstance(default, bool):
        return {"true": True, "false": False}[text]
    if isinstance(default, int | float):
        if not math.isfinite(value := type(default)(text)):
            raise ValueError(text)
        return value
    return text
