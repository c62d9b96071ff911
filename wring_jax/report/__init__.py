"""Tables, figures and pages from result records."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Names load on first use, so that nobody waits for matplotlib who draws nothing.
_HOMES = {
    "latex_table": "latex",
    "plot_frontier": "plots",
    "plot_queries": "plots",
    "plot_scan": "plots",
    "plot_tradeoff": "plots",
    "print_summary": "terminal",
    "save_audit": "page",
}

__all__ = ["latex_table", "plot_frontier", "plot_queries", "plot_scan", "plot_tradeoff", "print_summary", "save_audit"]

if TYPE_CHECKING:
    from wring_jax.report.latex import latex_table
    from wring_jax.report.page import save_audit
    from wring_jax.report.plots import plot_frontier, plot_queries, plot_scan, plot_tradeoff
    from wring_jax.report.terminal import print_summary


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
