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
from wring_jax.explorer.labels import FONT_SIZE, place_labels

_GLIDE = (ASSETS / "glide.js").read_text(encoding="utf-8")
_NUMBERS = ("x", "y", "label_x", "label_y", "angle", "shaft")
_TEXTS = ("name", "label", "color", "marker")


class Mark(NamedTuple):
    """A point, or with the marker "arrow" an arrow from the origin."""

    name: str
    point: Float[np.ndarray, " 2"]
    color: str
    marker: str


class Stage:
    """As wide as its place on the page. `unlabelled` hears how many labels have no room."""

    def __init__(
        self, name: str, height: int, milliseconds: int, unlabelled: Callable[[int], object] = lambda count: None
    ) -> None:
        self._height, self._width, self._unlabelled = height, 0, unlabelled
        self._picture: tuple[list[Mark], np.ndarray, bool] | None = None
        # The server puts the goal in the plot's tags, and the browser alone moves what is drawn.
        self._drawn = ColumnDataSource({key: [] for key in (*_NUMBERS, *_TEXTS)}, name=name, syncable=False)
        ranges = {axis: Range1d(-1, 1, syncable=False) for axis in ("x_range", "y_range")}
        self.plot = plot = figure(
            frame_height=height,
            sizing_mode="stretch_width",
            toolbar_location=None,
            tools="",
            min_border_left=45,
            **ranges,
        )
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
        marks = plot.scatter("x", "y", marker="marker", angle="angle", color="color", size=10, **drawn)
        plot.add_tools(HoverTool(renderers=[marks], tooltips=[("", "@name")]))
        parts = {"drawn": self._drawn, "milliseconds": milliseconds}
        plot.js_on_change("tags", CustomJS(args=parts | ranges, code=_GLIDE))

    def show(self, marks: list[Mark], within: Float[np.ndarray, "points 2"], labelled: bool = True) -> None:
        """Draw `marks` in a view that holds `within`, at one scale on both axes."""
        self._picture = marks, within, labelled
        if self._width:
            self._draw(*self._picture)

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
        angles = np.where(arrows, np.arctan2(points[:, 1], points[:, 0]) - np.pi / 2, 0)
        data = dict(zip(_NUMBERS, np.column_stack([points, places, angles, arrows]).T.tolist(), strict=True))
        data["name"], data["color"] = [mark.name for mark in marks], [mark.color for mark in marks]
        data["label"] = [name if fit else "" for name, fit in zip(names, fits, strict=True)]
        data["marker"] = ["triangle" if mark.marker == "arrow" else mark.marker for mark in marks]
        ends = np.column_stack([corner, corner + scale * size]).ravel().tolist()
        self.plot.tags = [json.dumps({"marks": data, "ends": ends})]
        self._unlabelled(int(np.sum(~fits)) if labelled else 0)
