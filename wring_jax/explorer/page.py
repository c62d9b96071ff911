"""The page that holds the three views, and keeps their states in its address."""

from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlencode

from bokeh.document import Document
from bokeh.models import CustomJS

from wring_jax.explorer.controls import box, button, fragments, panel
from wring_jax.explorer.geometry import GeometryState, GeometryView
from wring_jax.explorer.images import ImagesView, first_state
from wring_jax.explorer.sources import Sources
from wring_jax.explorer.state import State
from wring_jax.explorer.view import View
from wring_jax.explorer.words import WordsView
from wring_jax.explorer.words_state import WordsState

_TEMPLATE = """{% block preamble %}
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
{% endblock %}"""
_SET_ADDRESS = "history.replaceState(null, '', '?' + cb_obj.tags[0])"


class Page:
    """The address reads `?view=Words&words.method=hard`. A view is built when it is first opened."""

    def __init__(self, sources: Sources, document: Document) -> None:
        self._document = document
        self._makers: dict[str, Callable[..., View]] = {
            "Images": partial(ImagesView, sources.collection),
            "Words": partial(WordsView, sources.vocabulary),
            "Geometry": GeometryView,
        }
        self._first: dict[str, State] = {
            "Images": first_state(sources.collection),
            "Words": WordsState().with_example("1", sources.vocabulary.vectors),
            "Geometry": GeometryState(),
        }
        self._restored: dict[str, State] = {}
        self._views: dict[str, View] = {}
        self._shown = sources.first_view
        arguments = document.session_context.request.arguments
        unusable = self._restore({key: values[-1].decode(errors="replace") for key, values in arguments.items()})

        # Plain buttons, which the keyboard can reach.
        self._tabs = {name: button(name, partial(self._show, name)) for name in self._makers}
        header = box("row", panel("title", "<h1>wring explore</h1>"), *self._tabs.values())
        note = f"These parts of the address cannot be used, and were ignored: {', '.join(unusable)}."
        self._layout: Any = box("page", header, panel("address", fragments.message(note, True) if unusable else ""))
        self._layout.js_on_change("tags", CustomJS(code=_SET_ADDRESS))
        self._show(self._shown)
        document.title, document.template = "wring explore", _TEMPLATE
        document.add_root(self._layout)

    def _restore(self, address: dict[str, str]) -> list[str]:
        """Take the view and the states from the address, and return the parts that could not be used."""
        view = address.get("view", self._shown)
        self._shown, unusable = (view, []) if view in self._makers else (self._shown, ["view"])
        for name, state in self._first.items():
            prefix = f"{name.lower()}."
            own = {key.removeprefix(prefix): text for key, text in address.items() if key.startswith(prefix)}
            if own:
                self._restored[name], refused = state.restored(own)
                unusable += [prefix + key for key in refused]
        return unusable

    def _show(self, chosen: str) -> None:
        self._shown = chosen
        if chosen not in self._views:
            state = (self._first | self._restored)[chosen]
            self._views[chosen] = self._makers[chosen](self._document, state, self._write_address)
            self._layout.children = [*self._layout.children, self._views[chosen].layout]
        for name, view in self._views.items():
            view.layout.visible = name == chosen
            self._tabs[name].button_type = "primary" if name == chosen else "default"
        self._write_address()

    def _write_address(self) -> None:
        states = self._restored | {name: view.state for name, view in self._views.items()}
        parts = {
            f"{name.lower()}.{key}": text
            for name, state in states.items()
            for key, text in state.to_address(self._first[name]).items()
        }
        self._layout.tags = [urlencode({"view": self._shown} | parts, safe=",:")]
