"""The page's building blocks: escaped HTML, boxes that explorer.css arranges, and controls with messages."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
from bokeh.models import Button, Column, Div
from rich.console import Console
from rich.text import Text

from wring_jax.explorer.jobs import Message
from wring_jax.explorer.moves import largest_moves
from wring_jax.formatting import percent, points
from wring_jax.report import style

ASSETS = Path(__file__).parent / "assets"

_CSS = (ASSETS / "explorer.css").read_text(encoding="utf-8")


def _wrapped(text: str, cells: int) -> list[str]:
    """Lines of at most this width, in which an East Asian character counts twice."""
    return [line.plain.rstrip() for line in Text(text).wrap(Console(), cells)]


def _cut(text: object, cells: int) -> str:
    (line := Text(str(text))).truncate(cells, overflow="ellipsis")
    return line.plain


_GLOBALS = {"style": style, "points": points, "percent": percent, "largest_moves": largest_moves}
_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(ASSETS), autoescape=True, undefined=jinja2.StrictUndefined
)
_environment.filters |= {"wrapped": _wrapped, "cut": _cut}
# Every piece of HTML comes from these macros, so what the user types stays text.
fragments: Any = _environment.get_template("fragments.html.j2").make_module(_GLOBALS)


def _styled(*classes: str) -> dict[str, Any]:
    return {"stylesheets": [_CSS], "css_classes": list(classes), "margin": 0, "sizing_mode": "stretch_width"}


def box(classes: str, *children: Any) -> Column:
    return Column(children=list(children), **_styled(*classes.split()))


def panel(name: str, html: str = "") -> Div:
    return Div(text=html, visible=bool(html), disable_math=True, **_styled(name))


def set_html(div: Div, html: str) -> None:
    div.update(text=str(html), visible=bool(html))


def button(label: str, action: Callable[[], object], **options: Any) -> Button:
    widget = Button(label=label, margin=0, **options)
    widget.on_click(lambda _: action())
    return widget


class Field:
    """A control, and under it a line that explains its value and a message about it."""

    def __init__(self, name: str, widget: Any) -> None:
        self.widget = widget
        widget.update(margin=0, sizing_mode="stretch_width")
        self.attribute = next((each for each in ("value", "active") if each in widget.properties()), None)
        self._help, self.message = panel("meaning"), panel("message")
        self.layout = box(f"field {name}", widget, self._help, self.message)

    def show_help(self, text: str) -> None:
        set_html(self._help, text and fragments.aside(text))

    def show_message(self, message: Message | None, working: bool = False) -> None:
        set_html(self.message, fragments.message(*message, working) if message else "")
