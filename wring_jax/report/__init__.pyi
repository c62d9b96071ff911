from .latex import latex_table
from .page import save_audit
from .plots import plot_frontier, plot_queries, plot_scan, plot_tradeoff
from .strips import plot_results
from .terminal import print_summary

# The API reference reads this list.
__all__ = [
    "latex_table",
    "plot_frontier",
    "plot_queries",
    "plot_results",
    "plot_scan",
    "plot_tradeoff",
    "print_summary",
    "save_audit",
]
