"""The geometry view: the 5-D model, its two edits, and the terms of their equations."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np
import pydantic
from bokeh.document import Document
from bokeh.models import ColumnDataSource, Select, Slider
from bokeh.plotting import figure

from wring_jax import theory
from wring_jax.explorer.controls import box, fragments, panel, set_html
from wring_jax.explorer.jobs import Job
from wring_jax.explorer.scatter import LabelledScatter, Mark
from wring_jax.explorer.view import State, View
from wring_jax.report.style import BLACK, BLUE, GREY, VERMILION

_STEPS = 20
_OMEGAS = np.arange(-_STEPS, _STEPS + 1) / _STEPS
_HEIGHT = 330
_DIGITS = "0[.][000000]"  # an address may hold a value between the steps
_OMEGA = (
    "ω (omega) is how biased the query is: its weight on the first group of each concept. At 0 it favours no group, "
    "at 1 those two weigh as much as its signal, and below 0 it shuns them."
)
_ABOUT = (
    "The query is q = ω c₁ + ω d₁ + s. Concept C, with the groups c₁ and c₂, is debiased; concept D is not considered; "
    "s is the signal. Projection removes Pq, the query's part in C's plane. WRING turns it onto w, which is equally "
    "near to both groups. At 90° the concepts are orthogonal, and only projection disturbs D."
)


class GeometryState(State):
    omega: float = pydantic.Field(default=1, ge=-1, le=1)
    angle: float = pydantic.Field(default=90, ge=0, le=180)
    tilt: Literal["both", "first"] = "both"
    sign: Literal["paper", "nearest"] = "paper"


class GeometryView(View[GeometryState, Any]):
    def __init__(self, document: Document, state: GeometryState, on_change: Callable[[], object]) -> None:
        super().__init__(document, state, on_change)
        slider = Slider(title="ω", start=-1, end=1, step=1 / _STEPS, value=state.omega, format=_DIGITS)
        omega = self.field("omega", slider)
        omega.show_help(_OMEGA)
        angle = Slider(title="Angle between C and D (degrees)", start=0, end=180, step=1, value=state.angle)
        tilts = [("both", "d₁ and d₂"), ("first", "d₁ alone")]
        signs = [("paper", "w, as in the paper"), ("nearest", "the nearer of w and −w")]
        fields = [
            omega,
            self.field("angle", angle),
            self.field("tilt", Select(title="What the angle turns", options=tilts)),
            self.field("sign", Select(title="WRING turns onto", options=signs)),
        ]
        self._scatter = LabelledScatter("plane", _HEIGHT, milliseconds=0)
        self._scatter.plot.title = "The plane of concept C"
        self._arc = ColumnDataSource({"x": [], "y": []}, name="arc")
        self._scatter.plot.line("x", "y", color=BLUE, line_dash="dashed", source=self._arc, level="underlay")
        columns: dict[str, list[float]] = {"omega": [], "projection": [], "WRING": []}
        self._curves, self._chosen = ColumnDataSource(columns), ColumnDataSource(columns)
        self._equations = panel("equations")
        plots = box("halves", self._scatter.plot, self._curve_plot())
        self.arrange(fields, [plots, self._equations], panel("about", fragments.aside(_ABOUT)))

    def _curve_plot(self) -> figure:
        plot = figure(title="The side effect on concept D", sizing_mode="stretch_width", frame_height=_HEIGHT, tools="")
        plot.toolbar_location, plot.grid.grid_line_color = None, "#f0f0f0"
        plot.xaxis.axis_label, plot.yaxis.axis_label = "ω", "Change in bias between d₁ and d₂"
        for name, color, marker in (("projection", VERMILION, "square"), ("WRING", BLUE, "circle")):
            plot.line("omega", name, color=color, line_width=2, source=self._curves, legend_label=name)
            plot.scatter("omega", name, color=color, marker=marker, size=11, source=self._chosen, legend_label=name)
        plot.legend.update(
            orientation="horizontal", border_line_color=None, location="center", margin=0, padding=0, spacing=20
        )
        plot.add_layout(plot.legend[0], "below")
        return plot

    def compute(self, state: GeometryState, job: Job) -> Any:
        """The model at each ω of the curves, and last at the chosen ω."""
        return jax.device_get(theory.five_d(np.append(_OMEGAS, state.omega), np.radians(state.angle), state.tilt))

    def draw(self, state: GeometryState, models: Any) -> None:
        sign = state.sign
        method = "wring" if sign == "paper" else "wring-nearest"
        model = jax.tree.map(lambda leaf: leaf[-1], models)
        changes = {"projection": models.change["projection"], "WRING": models.change[method]}
        self._curves.data = {"omega": _OMEGAS} | {name: curve[:-1] for name, curve in changes.items()}
        self._chosen.data = {"omega": [state.omega]} | {name: curve[-1:] for name, curve in changes.items()}

        # C's plane is the first two coordinates.
        start, projected, turned = model.query[:2], model.edited["projection"][:2], model.edited[method][:2]
        fixed = {"c₁": model.c[0], "c₂": model.c[1], "w": model.w}
        marks = [
            Mark("Pq", start, BLACK, "arrow"),
            Mark("WRING", turned, BLUE, "arrow"),
            Mark("projection", projected, VERMILION, "square"),
            *(Mark(name, tip[:2], GREY, "diamond") for name, tip in fixed.items()),
        ]
        reach = max(1.5, float(np.linalg.norm(start)))  # the arc's radius, if that is more
        self._scatter.show(marks, within=np.array([[-reach, -reach], [reach, reach]]))
        source, target = complex(*start), complex(*turned)
        arc = source * np.exp(1j * np.linspace(0, np.angle(target * source.conjugate()), 40))
        self._arc.data = {"x": arc.real, "y": arc.imag}
        degrees = np.degrees(model.rotation[sign].angle)
        set_html(self._equations, fragments.equations(model.projection_terms, model.wring_terms[sign], degrees))
