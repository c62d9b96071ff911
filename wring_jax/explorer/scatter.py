"""A plot of labelled points and arrows, which glide in the browser from one picture to the next."""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from bokeh.core.properties import value
from bokeh.models import ColumnDataSource, CustomJS, HoverTool, Range1d, Span
from bokeh.plotting import figure
from jaxtyping import Float

from wring_jax.explorer.controls import ASSETS

_GLIDE = (ASSETS / "glide.js").read_text(encoding="utf-8")
_NUMBERS = ("x", "y", "label_x", "label_y", "angle", "shaft")
_TEXTS = ("name", "label", "color", "marker")
# Pixels. The font is monospaced, so that a label's width is known without a browser.
FONT_SIZE, LETTER, LINE = 13, 7.9, 15
_MARK = 11
_TURNS = np.radians([0, 180, 45, 315, 135, 225, 90, 270, 22, 338, 158, 202])
_SIDES = np.stack([np.cos(_TURNS), np.sin(_TURNS)], axis=1)
_REACHES = 8 + 14 * np.arange(14)


class Mark(NamedTuple):
    """A point, or with the marker "arrow" an arrow from the origin."""

    name: str
    point: Float[np.ndarray, " 2"]
    color: str
    marker: str


class LabelledScatter:
    """As wide as its place on the page. `on_crowded` gets the number of labels that have no room."""

    def __init__(
        self, name: str, height: int, milliseconds: int, on_crowded: Callable[[int], object] = lambda count: None
    ) -> None:
        self._height, self._width, self._on_crowded = height, 0, on_crowded
        # Each mark's name, with the centre and half size of its marker and of its label, in the plot's units.
        self._targets: list[tuple[str, np.ndarray, np.ndarray | float]] = []
        self._picture: tuple[list[Mark], np.ndarray, bool] | None = None
        # The server puts the goal in the plot's tags, and the browser alone moves what is drawn.
        self._drawn = ColumnDataSource({key: [] for key in (*_NUMBERS, *_TEXTS)}, name=name, syncable=False)
        ranges = {axis: Range1d(-1, 1, syncable=False) for axis in ("x_range", "y_range")}
        self.plot = plot = figure(frame_height=height, sizing_mode="stretch_width", tools="", **ranges)
        plot.update(toolbar_location=None, min_border_left=45)
        plot.on_change("inner_width", self._resized)
        plot.css_classes, plot.grid.grid_line_color = [name], "#f0f0f0"
        for dimension in ("width", "height"):
            plot.add_layout(Span(location=0, dimension=dimension, line_color="#bbbbbb", level="underlay"))
        drawn = {"source": self._drawn}
        plot.segment("x", "y", "label_x", "label_y", color="#777777", **drawn)
        plot.segment(0, 0, "x", "y", color="color", line_width=2.5, line_alpha="shaft", **drawn)
        font = {"text_font": value("monospace"), "text_font_size": f"{FONT_SIZE}px", "text_color": "#1c1c1c"}
        backing = {"background_fill_color": "white", "background_fill_alpha": 0.85}
        plot.text("label_x", "label_y", "label", anchor="center", **font, **backing, **drawn)
        # Debiasing puts words on top of each other, so each marker shows those beneath it.
        outlined = {"color": "color", "fill_alpha": 0.25, "line_width": 1.5, "size": 10}
        marks = plot.scatter("x", "y", marker="marker", angle="angle", **outlined, **drawn)
        plot.add_tools(HoverTool(renderers=[marks], tooltips=[("", "@name")]))
        parts = {"drawn": self._drawn, "milliseconds": milliseconds}
        plot.js_on_change("tags", CustomJS(args=parts | ranges, code=_GLIDE))

    def show(self, marks: list[Mark], within: Float[np.ndarray, "points 2"], labelled: bool = True) -> None:
        """Draw `marks` in a view that holds `within`, at one scale on both axes."""
        self._picture = marks, within, labelled
        if self._width:
            self._draw(*self._picture)

    def name_at(self, x: float, y: float) -> str | None:
        """The name of the mark whose label or marker is nearest to a point. Arrows do not count."""
        outside = [(np.maximum(np.abs(centre - (x, y)) - half, 0), name) for name, centre, half in self._targets]
        return min(((np.hypot(*offset), name) for offset, name in outside), default=(0, None))[1]

    def _resized(self, attr: str, old: int, new: int) -> None:
        if new > 0:  # a hidden plot has no width
            self._width = new
            if self._picture:
                self._draw(*self._picture)

    def _draw(self, marks: list[Mark], within: Float[np.ndarray, "points 2"], labelled: bool) -> None:
        frame = self._width, self._height
        size, (low, high) = np.array(frame), (within.min(axis=0), within.max(axis=0))
        scale = max(np.max((high - low) / (size * (0.73, 0.84))), 1e-6)
        corner = (low + high - scale * size) / 2
        points = np.array([mark.point for mark in marks], float).reshape(-1, 2)
        names = [mark.name if len(mark.name) <= 24 else mark.name[:23] + "…" for mark in marks]
        arrows = np.array([mark.marker == "arrow" for mark in marks], bool)
        shafts = (points[arrows] * np.linspace(0, 1, 20)[:, None, None]).reshape(-1, 2)
        places = corner + scale * place_labels((points - corner) / scale, names, frame, (shafts - corner) / scale)
        fits = ~np.isnan(places[:, 0]) & labelled
        places = np.where(fits[:, None], places, points)
        self._targets = []
        for row in np.flatnonzero(~arrows):
            self._targets.append((marks[row].name, points[row], scale * _MARK / 2))
            if fits[row]:
                self._targets.append((marks[row].name, places[row], scale * _half_size(names[row])))
        angles = np.where(arrows, np.arctan2(points[:, 1], points[:, 0]) - np.pi / 2, 0)
        data = dict(zip(_NUMBERS, np.column_stack([points, places, angles, arrows]).T.tolist(), strict=True))
        data["name"], data["color"] = [mark.name for mark in marks], [mark.color for mark in marks]
        data["label"] = [name if fit else "" for name, fit in zip(names, fits, strict=True)]
        data["marker"] = ["triangle" if mark.marker == "arrow" else mark.marker for mark in marks]
        ends = np.column_stack([corner, corner + scale * size]).ravel().tolist()
        self.plot.tags = [json.dumps({"marks": data, "ends": ends})]
        self._on_crowded(int(np.sum(~fits)) if labelled else 0)


def _half_size(text: str) -> Float[np.ndarray, " 2"]:
    # A character outside Latin, Greek and Cyrillic may be twice as wide.
    return np.array([LETTER * sum(2 if letter > "\u10ff" else 1 for letter in text) + 4, LINE]) / 2


def place_labels(
    points: Float[np.ndarray, "points 2"],
    texts: list[str],
    frame: tuple[int, int],
    avoid: Float[np.ndarray, "others 2"],
) -> Float[np.ndarray, "points 2"]:
    """Each label's centre: the nearest place in the frame that is clear of all points and labels, or else NaN."""
    centres, halves = [*points, *avoid], [np.full(2, _MARK / 2)] * (len(points) + len(avoid))
    placed = np.full((len(points), 2), np.nan)
    for row, (point, text) in enumerate(zip(points, texts, strict=True)):
        half = _half_size(text)
        options = (point + _SIDES * _REACHES[:, None, None] + np.sign(_SIDES.round(6)) * half).reshape(-1, 2)
        clashes = (np.abs(options[:, None] - np.array(centres)) < half + np.array(halves)).all(axis=2).any(axis=1)
        free = ~clashes & ((options >= half) & (options <= frame - half)).all(axis=1)
        if free.any():
            placed[row] = options[free.argmax()]
            centres.append(placed[row])
            halves.append(half)
    return placed
