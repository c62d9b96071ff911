"""Methods by name, and settings from text such as `wring:text` or `leace:shrinkage=0.5`."""

import dataclasses
import math
from typing import Any, get_args

from wring_jax.errors import InputError, choices
from wring_jax.methods.base import Directions, Method
from wring_jax.methods.bend_vlm import BendVLM
from wring_jax.methods.fairerclip import FairerCLIP
from wring_jax.methods.inlp import INLP
from wring_jax.methods.leace import Leace
from wring_jax.methods.orth_cali import OrthCali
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


def get(spec: str | Method) -> Method:
    """The method that `spec` describes: a name, then any settings, each after a colon.

    The setting `authors` stands for those that follow the recipe of a method's authors, where our defaults do not.

    >>> get("wring:nearest:neighbours=10")
    Wring(directions='nearest', neighbours=10)
    """
    method = spec if isinstance(spec, Method) else _parse(spec)
    if getattr(method, "directions", None) not in (None, *get_args(Directions)):
        raise InputError(f"Method {spec}: unknown directions. Choose from: {', '.join(get_args(Directions))}.")
    if problem := method.problem():
        raise InputError(f"Method {spec}: {problem}.")
    return method


def describe(method: Method, *, complete: bool = False) -> str:
    """The text that `get` turns into this method, with the settings that differ from the defaults, or with all."""
    name = next((name for name, kind in _REGISTRY.items() if type(method) is kind), type(method).__name__.lower())
    settings = [(setting, getattr(method, setting.name)) for setting in dataclasses.fields(method)]
    shown = [
        str(value) if setting.name == "directions" else f"{setting.name}={value}"
        for setting, value in settings
        if value is not None and (complete or value != setting.default)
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


def _parse(spec: str) -> Method:
    name, *parts = (part.strip() for part in spec.lower().split(":"))
    name = name if name in _REGISTRY else name.replace("_", "-")
    if name not in _REGISTRY:
        raise InputError(f"There is no method {name!r}. {choices(name, _REGISTRY)}")
    defaults = {setting.name: setting.default for setting in dataclasses.fields(_REGISTRY[name])}
    settings = {}
    recipe = getattr(_REGISTRY[name], "authors", "authors")
    for part in (recipe if part == "authors" else part for part in parts):
        if part == "authors":
            raise InputError(f"Method {name} has no separate recipe of its authors. Leave out ':authors'.")
        key, text = (piece.strip() for piece in (part.split("=", 1) if "=" in part else ("directions", part)))
        if key not in defaults:
            raise InputError(f"Method {name} has no setting {key!r}. {choices(key, defaults) if defaults else ''}")
        try:
            settings[key] = _convert(text, defaults[key])
        except (ValueError, KeyError):
            raise InputError(f"Method {name}: {key} cannot be {text!r}. Give a value like {defaults[key]}.") from None
    return _REGISTRY[name](**settings)


def _convert(text: str, default: Any) -> Any:
    if isinstance(default, bool):
        return {"true": True, "false": False}[text]
    if isinstance(default, int | float):
        if not math.isfinite(value := type(default)(text)):
            raise ValueError(text)
        return value
    return text
