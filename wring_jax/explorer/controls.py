"""The page's building blocks: escaped HTML, and controls that have a place for a message."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
from bokeh.layouts import column
from bokeh.models import Button, Div

from wring_jax.errors import InputError, WringWarning
from wring_jax.report import style

ASSETS = Path(__file__).parent / "assets"
SIDEBAR = 290

_CSS = (ASSETS / "explorer.css").read_text(encoding="utf-8")
_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(ASSETS), autoescape=True, undefined=jinja2.StrictUndefined
)
# Every piece of HTML comes from these macros, so what the user types stays text.
fragments: Any = _environment.get_template("fragments.html.j2").make_module({"style": style})


def panel(name: str, width: int, text: str = "", **options: Any) -> Div:
    return Div(text=text, width=width, disable_math=True, stylesheets=[_CSS], css_classes=[name], **options)


def button(label: str, action: Callable[[], object], **options: Any) -> Button:
    widget = Button(label=label, **options)
    widget.on_click(lambda _: action())
    return widget


class Refused(Exception):
    """A step failed, and a control already says why."""


class Field:
    """A control, and under it the message about its value."""

    def __init__(self, name: str, widget: Any, width: int = SIDEBAR) -> None:
        self.widget, widget.width, widget.margin = widget, width, (10, 5, 0, 5)
        self._message = panel("message", width, margin=(0, 5), visible=False)
        self.layout = column(widget, self._message, css_classes=[name])

    @property
    def value(self) -> Any:
        return self.widget.value

    def on_change(self, action: Callable[[], object], attribute: str = "value") -> None:
        self.widget.on_change(attribute, lambda attr, old, new: action())

    def say(self, text: str = "", problem: bool = False) -> None:
        self._message.text = str(fragments.message(text, problem)) if text else ""
        self._message.visible = bool(text)

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Show the block's warnings beside this control, or else its error, and then raise `Refused`."""
        try:
            with warnings.catch_warnings(record=True, action="always", category=WringWarning) as caught:
                yield
        except InputError as error:
            self.say(str(error).replace(", or pass --drop-missing", ""), problem=True)
            raise Refused from error
        self.say(" ".join(dict.fromkeys(str(each.message) for each in caught if each.category is WringWarning)))
