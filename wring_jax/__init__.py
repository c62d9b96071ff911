"""Measure the bias of an embedding, remove it, and see what else moved."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `wring --help` does not wait for JAX.
_HOMES = {
    "InputError": "errors",
    "WringWarning": "errors",
    "bias": "kernels.vectors",
    "difference": "kernels.checked",
    "project": "kernels.checked",
    "wring": "kernels.checked",
}
_SUBPACKAGES = ("methods", "report", "theory", "words")

__all__ = ["InputError", "WringWarning", "bias", "difference", "project", "wring"]

if TYPE_CHECKING:
    from wring_jax.errors import InputError, WringWarning
    from wring_jax.kernels.checked import difference, project, wring
    from wring_jax.kernels.vectors import bias


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
