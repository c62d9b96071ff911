"""The figures of an audit: files to keep, and narrow panels for its page.

Margins are fixed, because a layout pass would double the time that they take.
"""

import re
import warnings
from collections.abc import Callable
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from wring_jax.audit.result import AuditResult
from wring_jax.errors import warn
from wring_jax.report.debiasing import Debiasing
from wring_jax.report.plots import add_legend, plot_frontier, plot_scan, plot_tradeoff
from wring_jax.report.style import DPI

# Inches: a panel's axes, the room below and above them, and the legend's width.
_WIDTH, _HEIGHT, _BELOW, _ABOVE, _LEGEND = 3.7, 3.0, 0.6, 0.45, 2.6
MOST_SCANS = 12
_MISSING_GLYPH = "Glyph |Matplotlib currently does not support"
_NO_FONT = (
    "No font on this machine has all the characters of your names, so the PNG and PDF figures show boxes for some. "
    "Install one, such as Noto Sans CJK, and clear matplotlib's font cache."
)

Panel = Callable[..., Axes]


def write_figures(result: AuditResult, folder: Path) -> dict[str, list[bytes]]:
    """Write tradeoff, frontier and scan, if the audit has them, as PNG and PDF. Return the page's panels as SVG."""
    debiasings = Debiasing.each(result)
    cases = [(each, concept) for each in debiasings for concept in each.concepts]
    panels: dict[str, list[Panel]] = {}
    if debiasings[0].variants != ["baseline"]:
        panels["tradeoff"] = [partial(plot_tradeoff, result, d.name, concept=c) for d, c in cases]
    if not result.frontier.empty:
        costs: list[Any] = ["turnover", "precision"] if debiasings[0].relevance else ["turnover"]
        panels["frontier"] = [
            partial(plot_frontier, result, d.name, concept=c, against=cost) for d, c in cases for cost in costs
        ]
    scans = [partial(plot_scan, result, d.name, method=name, count=8) for d in debiasings for name in d.methods]
    for name, plots in panels.items():
        save_png_and_pdf(_panel_grid(plots), folder / name)
    if scans and not result.scan.empty:
        figure = _panel_grid([*scans[:MOST_SCANS]], named_rows=True)
        if len(scans) > MOST_SCANS:
            note = f"The first {MOST_SCANS} of {len(scans)} scans. report.html and scan.csv have them all."
            figure.text(0.005, 1 - 0.05 / figure.get_figheight(), note, va="top", fontsize=9)
        save_png_and_pdf(figure, folder / "scan")
    return {name: [_panel_svg(plot) for plot in plots] for name, plots in panels.items()}


def _panel_svg(plot: Panel) -> bytes:
    """A panel that is legible on a phone. Its text stays text, so the browser's fonts draw it."""
    figure, width = Figure(), 0.7 + _WIDTH
    ax = plot(ax=figure.add_axes((0, 0, 1, 1)))
    legend: Any = ax.get_legend()
    names = [text.get_text() for text in legend.get_texts()]
    columns = max(int(width / (0.7 + 0.085 * _longest_line(names))), 1)
    lines = sum(name.count("\n") + 1 for name in names)
    below = _BELOW + 0.15 + 0.22 * (-(-lines // columns) + (lines > len(names)))
    figure.set_size_inches(width, height := below + _HEIGHT + 0.35)
    ax.set_position((0.62 / width, below / height, _WIDTH / width, _HEIGHT / height))
    anchor = {"bbox_to_anchor": (0, (below - _BELOW + 0.05) / height), "bbox_transform": figure.transFigure}
    add_legend(ax, legend.legend_handles, names, ncols=columns, columnspacing=1, handletextpad=0.4, **anchor)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "wring"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", _MISSING_GLYPH)
        figure.savefig(svg := BytesIO(), format="svg", metadata={"Date": None})
    return svg.getvalue()


def _longest_line(texts: list[str]) -> int:
    return max(len(line) for text in texts for line in text.split("\n"))


def _panel_grid(plots: list[Panel], named_rows: bool = False) -> Figure:
    columns = min(len(plots), 2)
    rows, left = -(-len(plots) // columns), 0.9
    figure = Figure(dpi=DPI)
    axes = [plot(ax=figure.add_axes((0, 0, 1, 1))) for plot in plots]
    if named_rows:
        left = 0.7 + 0.078 * max([4, *(len(label.get_text()) for ax in axes for label in ax.get_yticklabels())])
    legends = [legend for ax in axes if (legend := ax.get_legend())]
    fullest = max(legends[:columns][::-1], key=lambda legend: len(legend.get_texts()))
    names = [text.get_text() for text in fullest.get_texts()]
    height = max(_HEIGHT, 0.22 * sum(name.count("\n") + 1 for name in names))
    beside = min(_LEGEND, 0.8 + 0.085 * _longest_line(names))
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


def save_png_and_pdf(figure: Figure, stem: Path) -> None:
    """Write both files, with one warning for all missing characters. The same figure gives the same bytes."""
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings(record=True, action="always") as caught:
        canvas.draw()
        pixels = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba())
        pixels.convert("RGB").save(stem.with_suffix(".png"), dpi=(figure.dpi, figure.dpi), compress_level=3)
        figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})
    messages = [str(warning.message) for warning in caught]
    for message in dict.fromkeys(_NO_FONT if re.match(_MISSING_GLYPH, text) else text for text in messages):
        warn(message)
