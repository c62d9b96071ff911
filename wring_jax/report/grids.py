"""A study's figures: grids of panels like Figures 3 to 16 of Gerych et al."""

import io
import textwrap
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from wring_jax import limits
from wring_jax.report.figures import save_png_and_pdf
from wring_jax.report.plots import draw_markers, shortened, use_fallback_fonts
from wring_jax.report.style import BLACK, BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION, Look, looks

_MOST_ROWS = 48
_MARKERS = {"mean": "o", "nearest": "s", "text": "^", "query-text": "D"}
_CHANGES = {"abs_change": "Change in other concepts (points)", "relative_change": "Change in other concepts (%)"}


def _panels(table: pd.DataFrame, keys: Sequence[str]) -> list[tuple[str, pd.DataFrame]]:
    """The table's parts, each named by its keys. A model or data set that all share is left to the note."""
    named = [key for key in keys if key not in ("model", "dataset") or table[key].nunique() > 1]
    if not named:
        return [("", table)]
    parts = table.groupby(named, observed=True, sort=False)
    limits.check(parts.ngroups, _MOST_ROWS, "parts in one figure", "Narrow it with `where`.")
    words = ["debiasing " if key == "debiased" else "" for key in named]
    return [(", ".join(map("{}{}".format, words, values)), part) for values, part in parts]


def _grid(rows: int, columns: int, width: float, height: float, note: str, beside: float = 0) -> tuple[Figure, Any]:
    """Panels of a fixed size in inches, with room for a note below and a legend beside."""
    total = max(columns * width, 5) + beside
    lines = textwrap.wrap(note, int(total * 15))
    below, above = 0.15 + 0.14 * len(lines), 0.3
    figure = Figure(figsize=(total, rows * height + below + above), dpi=110)
    figure.text(0.1 / total, 0.1 / figure.get_figheight(), "\n".join(lines), fontsize=8, color="0.3", parse_math=False)

    def axes(row: int, column: int, margins: tuple[float, float, float, float]) -> Any:
        """`margins` are left, bottom, right and top."""
        x, y = column * width + margins[0], below + (rows - 1 - row) * height + margins[1]
        box = x, y, width - margins[0] - margins[2], height - margins[1] - margins[3]
        ax = figure.add_axes(
            tuple(inches / side for inches, side in zip(box, [*figure.get_size_inches()] * 2, strict=True))
        )
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=8)
        return ax

    return figure, axes


def _title(ax: Any, text: str, most: int) -> None:
    ax.set_title(shortened(text, most), loc="left", y=1.0, fontsize=9, parse_math=False)


def _legend(figure: Figure, handles: dict[str, Any]) -> None:
    place = (1, 1 - 0.4 / figure.get_figheight())
    names = [shortened(name, 26) for name in handles]
    legend = figure.legend(handles.values(), names, loc="upper right", bbox_to_anchor=place, frameon=False, fontsize=8)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _looks(methods: list[str]) -> dict[str, Look]:
    """Variants of one method share its colour, and their directions give the marker."""
    parts = {name: name.partition(":") for name in methods}
    usual = looks(list(dict.fromkeys(family for family, _, _ in parts.values())))
    styles = {name: usual[family] for name, (family, _, _) in parts.items()}
    for name, (family, _, settings) in parts.items():
        if sum(other[0] == family for other in parts.values()) > 1:
            styles[name] = Look(usual[family].color, _MARKERS.get(settings, usual[family].marker))
    return styles if len(set(styles.values())) == len(methods) else looks(methods)


def tradeoff_figure(data: pd.DataFrame, by: Sequence[str], measure: str, note: str) -> Figure:
    """Remaining bias against side effect, with bars of one standard deviation (Figures 3 and 5)."""
    panels, handles = _panels(data, [key for key in by if key != "method"]), {}
    styles, columns = _looks(list(data["method"].unique())), 2 if len(panels) == 4 else min(len(panels), 3)
    height = max(3.1, 0.2 * len(styles) + 0.4)
    figure, axes = _grid(-(-len(panels) // columns), columns, 5 if columns == 1 else 3.6, height, note, beside=2)
    for place, (title, part) in enumerate(panels):
        ax = axes(*divmod(place, columns), (0.7, 0.55, 0.1, 0.3))
        for row in part.dropna(subset=["dp", measure]).to_dict("records"):
            x, y, dx, dy = (100 * row[name] for name in ("dp", measure, "dp_std", f"{measure}_std"))
            look = styles[row["method"]]
            ax.plot(
                [x - dx, x + dx, None, x, x], [y, y, None, max(y - dy, 0), y + dy], color=look.color, lw=1, alpha=0.6
            )
            handles[row["method"]] = draw_markers(ax, x, y, row["method"], look)
        chance = ax.axvline(100 * part["chance"].mean(), color=GREY, ls="--", lw=1)
        ax.set_xlim(left=0)
        ax.grid(color="0.92")
        ax.locator_params(nbins=5)
        ax.set_xlabel("DP of the debiased concept (points)", fontsize=9)
        ax.set_ylabel(_CHANGES[measure], fontsize=9)
        _title(ax, title, 46)
    _legend(figure, handles | {"chance": chance})
    return figure


def scores_figure(histograms: pd.DataFrame, note: str) -> Figure:
    """A row for each query and a column for each method, with a histogram for each group (Figures 6 to 16)."""
    apart = ["concept"] if any(histograms["concept"].astype(str) != histograms["debiased"].astype(str)) else []
    panels = _panels(histograms, ["model", "dataset", "query", "debiased", *apart])
    methods, groups = list(histograms["method"].unique()), histograms["group"].unique()
    colours = cycle((VERMILION, BLUE, GREEN, ORANGE, PURPLE, SKY, BLACK))
    styles = {
        group: {"color": c, "ls": ls} for group, c, ls in zip(groups, colours, cycle(("-", "--", ":")), strict=False)
    }
    figure, axes = _grid(len(panels), len(methods), 2.6, 1.9, note, beside=1.3)
    handles = {}
    for row, (title, part) in enumerate(panels):
        for column, method in enumerate(methods):
            ax = axes(row, column, (0.25, 0.45, 0.1, 0.45))
            for group, bins in part[part["method"] == method].dropna().groupby("group", observed=True, sort=False):
                edges = [*bins["score_from"], bins["score_to"].iloc[-1]]
                handles[str(group)] = ax.stairs(bins["density"], edges, lw=1.3, **styles[group])
            ax.set_yticks([])
            ax.locator_params("x", nbins=4)
            ax.set_xlabel("cosine with the query" if row == len(panels) - 1 else "", fontsize=8)
            _title(ax, method, 30)
            if column == 0:
                ax.text(
                    0, 1.25, shortened(title, 120), transform=ax.transAxes, fontsize=9, weight="bold", parse_math=False
                )
    _legend(figure, handles)
    return figure


def examples_figure(examples: pd.DataFrame, note: str) -> Figure:
    """A strip of results for each query and method, each image above its group (Figure 4)."""
    panels = _panels(examples, ["model", "dataset", "query", "debiased", "method"])
    count = int(examples["rank"].max())
    figure, axes = _grid(len(panels), 1, max(count, 5) + 0.2, 1.5, note)
    for row, (title, part) in enumerate(panels):
        ax = axes(row, 0, (0.1, 0, 0.1, 0.25))
        for rank, group, picture in zip(part["rank"], part["group"], part["picture"], strict=True):
            if isinstance(picture, bytes):
                image = Image.open(io.BytesIO(picture))
                x, y = (0.47 * side / max(image.size) for side in image.size)
                ax.imshow(image, extent=(rank - x, rank + x, 0.5 - y, 0.5 + y))
            ax.text(rank, -0.02, shortened(group, 16), ha="center", va="top", fontsize=7, parse_math=False)
        ax.set(xlim=(0.5, max(count, 5) + 0.5), ylim=(-0.25, 1))
        ax.set_axis_off()
        _title(ax, title, 140)
    return figure


def save_figure(figure: Figure, title: str, stem: Path) -> None:
    """Add the title, and write PNG and PDF."""
    x, y = 0.1 / figure.get_figwidth(), 1 - 0.1 / figure.get_figheight()
    figure.text(x, y, shortened(title, int(figure.get_figwidth() * 12)), va="top", fontsize=11, parse_math=False)
    use_fallback_fonts(figure)
    save_png_and_pdf(figure, stem)
