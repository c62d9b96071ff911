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
from wring_jax.explorer.controls import box, fragments, panel, write
from wring_jax.explorer.jobs import Job
from wring_jax.explorer.stage import Mark, Stage
from wring_jax.explorer.state import State
from wring_jax.explorer.view import View
from wring_jax.report.style import BLACK, BLUE, GREY, VERMILION

_STEPS = 20
_OMEGAS = np.arange(-_STEPS, _STEPS + 1) / _STEPS
_HEIGHT = 330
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
    def __init__(self, document: Document, state: GeometryState, moved: Callable[[], object]) -> None:
        super().__init__(document, state, moved)
        omega = self.field("omega", Slider(title="ω", start=-1, end=1, step=1 / _STEPS, value=state.omega))
        omega.explain(_OMEGA)
        angle = Slider(title="Angle between C and D (degrees)", start=0, end=180, step=2, value=state.angle)
        tilts = [("both", "d₁ and d₂"), ("first", "d₁ alone")]
        signs = [("paper", "w, as in the paper"), ("nearest", "the nearer of w and −w")]
        fields = [
            omega,
            self.field("angle", angle),
            self.field("tilt", Select(title="What the angle turns", options=tilts)),
            self.field("sign", Select(title="WRING turns onto", options=signs)),
        ]
        self._stage = Stage("plane", _HEIGHT, milliseconds=0)
        self._stage.plot.title = "The plane of concept C"
        self._arc = ColumnDataSource({"x": [], "y": []})
        self._stage.plot.line("x", "y", color=BLUE, line_dash="dashed", source=self._arc, level="underlay")
        self._curves, self._now = (ColumnDataSource({"omega": [], "projection": [], "WRING": []}) for _ in range(2))
        self._equations = panel("equations")
        self.arrange(
            [*(field.layout for field in fields), panel("about", fragments.aside(_ABOUT))],
            [box("halves", self._stage.plot, self._curve_plot()), self._equations],
        )

    def _curve_plot(self) -> figure:
        plot = figure(title="The side effect on concept D", sizing_mode="stretch_width", frame_height=_HEIGHT, tools="")
        plot.toolbar_location, plot.grid.grid_line_color = None, "#f0f0f0"
        plot.xaxis.axis_label, plot.yaxis.axis_label = "ω", "Change in bias between d₁ and d₂"
        for name, color, marker in (("projection", VERMILION, "square"), ("WRING", BLUE, "circle")):
            plot.line("omega", name, color=color, line_width=2, source=self._curves, legend_label=name)
            plot.scatter("omega", name, color=color, marker=marker, size=11, source=self._now, legend_label=name)
        plot.legend.update(
            orientation="horizontal", border_line_color=None, location="center", margin=0, padding=0, spacing=20
        )
        plot.add_layout(plot.legend[0], "below")
        return plot

    def compute(self, state: GeometryState, job: Job) -> Any:
        """The model at every ω."""
        return jax.device_get(theory.five_d(_OMEGAS, np.radians(state.angle), state.tilt))

    def draw(self, state: GeometryState, models: Any) -> None:
        sign, place = state.sign, round((state.omega + 1) * _STEPS)
        method = "wring" if sign == "paper" else "wring-nearest"
        model = jax.tree.map(lambda leaf: leaf[place], models)
        curves = {"omega": _OMEGAS, "projection": models.change["projection"], "WRING": models.change[method]}
        self._curves.data, self._now.data = curves, {name: [float(curve[place])] for name, curve in curves.items()}

        # C's plane is the first two coordinates.
        start, projected, turned = model.query[:2], model.edited["projection"][:2], model.edited[method][:2]
        marks = [
            Mark("Pq", start, BLACK, "arrow"),
            Mark("WRING", turned, BLUE, "arrow"),
            Mark("projection", projected, VERMILION, "square"),
            *(
                Mark(name, tip[:2], GREY, "diamond")
                for name, tip in zip(("c₁", "c₂", "w"), (*model.c, model.w), strict=True)
            ),
        ]
        self._stage.show(marks, within=np.array([[-1.5, -1.5], [1.5, 1.5]]))
        here, there = complex(*start), complex(*turned)
        arc = here * np.exp(1j * np.linspace(0, np.angle(there * here.conjugate()), 40))
        self._arc.data = {"x": arc.real, "y": arc.imag}
        degrees = np.degrees(model.rotation[sign].angle)
        write(self._equations, fragments.equations(model.projection_terms, model.wring_terms[sign], degrees))
