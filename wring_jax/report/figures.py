"""The figure files of an audit. Margins are fixed, because a layout pass would double the time that they take."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from wring_jax.report.debiasing import Debiasing
from wring_jax.report.plots import plot_frontier, plot_scan, plot_tradeoff
from wring_jax.report.style import DPI

if TYPE_CHECKING:
    from wring_jax.audit.results import AuditResult

# Inches: a panel's axes, the room below and above them, and the legend's width.
_WIDTH, _HEIGHT, _BELOW, _ABOVE, _LEGEND = 3.7, 3.0, 0.6, 0.45, 2.3
_MOST_SCANS = 12

Panel = Callable[..., Axes]


def write_figures(result: "AuditResult", folder: Path) -> list[str]:
    """Write tradeoff, and frontier and scan if the audit has them, as PNG and PDF. Return any warnings."""
    debiasings = Debiasing.each(result)
    cases = [(each, concept) for each in debiasings for concept in each.concepts]
    panels: dict[str, list[Panel]] = {"tradeoff": [partial(plot_tradeoff, result, d.name, concept=c) for d, c in cases]}
    if not result.frontier.empty:
        costs: list[Any] = ["turnover", "precision"] if debiasings[0].has_precision else ["turnover"]
        panels["frontier"] = [
            partial(plot_frontier, result, d.name, concept=c, against=cost) for d, c in cases for cost in costs
        ]
    if not result.scan.empty:
        scans = [partial(plot_scan, result, d.name, method=name, count=8) for d in debiasings for name in d.methods]
        panels["scan"] = [*scans[:_MOST_SCANS]]
    with warnings.catch_warnings(record=True, action="always") as caught:
        for name, plots in panels.items():
            if plots:
                _save(_figure(plots, named_rows=name == "scan"), folder / name)
    return list(dict.fromkeys(reworded(str(warning.message)) for warning in caught))


def reworded(message: str) -> str:
    """One message for a font's gaps, where matplotlib gives one for each character."""
    if message.startswith("Glyph "):
        return "The figures' font lacks some characters of your names. The page's tables show them all."
    return message


def _figure(plots: list[Panel], named_rows: bool) -> Figure:
    columns = min(len(plots), 2)
    rows, left = -(-len(plots) // columns), 0.9
    figure = Figure(dpi=DPI)
    axes = [plot(ax=figure.add_axes((0, 0, 1, 1))) for plot in plots]
    if named_rows:
        left = 0.7 + 0.078 * max([4, *(len(label.get_text()) for ax in axes for label in ax.get_yticklabels())])
    legends = [legend for ax in axes if (legend := ax.get_legend())]
    fullest = max(legends[:columns][::-1], key=lambda legend: len(legend.get_texts()))
    height = max(_HEIGHT, 0.22 * len(fullest.get_texts()))
    beside = min(_LEGEND, 0.8 + 0.085 * max(len(text.get_text()) for text in fullest.get_texts()))
    size = columns * (left + _WIDTH) + beside, rows * (_BELOW + height + _ABOVE)
    figure.set_size_inches(size)
    for place, ax in enumerate(axes):
        row, column = divmod(place, columns)
        x, y = left + column * (left + _WIDTH), _BELOW + (rows - 1 - row) * (_BELOW + height + _ABOVE)
        ax.set_position((x / size[0], y / size[1], _WIDTH / size[0], height / size[1]))
        # Placed labels spare matplotlib from measuring every tick label twice.
        ax.xaxis.set_label_coords(0.5, -0.32 / height)
        ax.yaxis.set_label_coords((0.4 - left) / _WIDTH, 0.5)
    for legend in legends:
        if legend is not fullest:
            legend.remove()
    fullest.set_bbox_to_anchor((1 - beside / size[0], 1 - _ABOVE / size[1]), figure.transFigure)
    return figure


def _save(figure: Figure, stem: Path) -> None:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba())
    pixels.convert("RGB").save(stem.with_suffix(".png"), dpi=(DPI, DPI), compress_level=3)
    figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})
