"""The server, and the page that holds the three views and keeps their states in its address."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlencode

from bokeh.document import Document
from bokeh.models import CustomJS
from bokeh.server.server import BaseServer
from tornado.httpserver import HTTPServer
from tornado.ioloop import IOLoop
from tornado.netutil import bind_sockets

from wring_jax.errors import InputError
from wring_jax.explorer.access import Guarded, kept_token
from wring_jax.explorer.controls import ASSETS, box, button, fragments, panel
from wring_jax.explorer.geometry import GeometryState, GeometryView
from wring_jax.explorer.images import ImagesView, initial_state
from wring_jax.explorer.sources import ExplorerData
from wring_jax.explorer.view import State, View
from wring_jax.explorer.words import WordsView
from wring_jax.explorer.words_state import WordsState

HOST = "127.0.0.1"
_TEMPLATE = (ASSETS / "page.html.j2").read_text(encoding="utf-8")


class Page:
    """The address reads `?view=Words&words.method=hard&top_k=60`. A view is built when it is first opened."""

    def __init__(self, data: ExplorerData, document: Document) -> None:
        self._document, self._settings, self._shown = document, data.settings, data.first_view
        self._view_classes: dict[str, Callable[..., View]] = {
            "Images": partial(ImagesView, data.collection, data.image_settings),
            "Words": partial(WordsView, data.word_runner),
            "Geometry": GeometryView,
        }
        self._initial: dict[str, State] = {
            "Images": initial_state(data.collection),
            "Words": WordsState().with_example("1", data.word_runner.vectors),
            "Geometry": GeometryState(),
        }
        self._restored: dict[str, State] = {}
        self._views: dict[str, View] = {}
        arguments = document.session_context.request.arguments
        address = {key: values[-1].decode(errors="replace") for key, values in arguments.items()}
        notes = fragments.address_notes(self._restore(address), address, self._settings)

        # Plain buttons, which the keyboard can reach.
        self._tabs = {name: button(name, partial(self._show, name)) for name in self._view_classes}
        header = box("row", panel("title", "<h1>wring explore</h1>"), *self._tabs.values())
        self._layout: Any = box("page", header, panel("address", notes.strip()))
        set_address = CustomJS(args={"page": self._layout}, code="history.replaceState(null, '', '?' + page.tags[0])")
        self._layout.js_on_change("tags", set_address)
        document.js_on_event("document_ready", set_address)
        document.js_on_event("connection_lost", CustomJS(code="reloadOnceServed()"))
        self._show(self._shown)
        document.title, document.template = "wring explore", _TEMPLATE
        document.add_root(self._layout)

    def _restore(self, address: dict[str, str]) -> list[str]:
        """Take the view and the states from the address, and return the parts that could not be used."""
        view = address.get("view", self._shown)
        self._shown, unusable = (view, []) if view in self._view_classes else (self._shown, ["view"])
        for name, state in self._initial.items():
            prefix = f"{name.lower()}."
            if fields := {key.removeprefix(prefix): text for key, text in address.items() if key.startswith(prefix)}:
                self._restored[name], refused = state.from_address(fields)
                unusable += [prefix + key for key in refused]
        return unusable

    def _show(self, chosen: str) -> None:
        self._shown = chosen
        if chosen not in self._views:
            state = (self._initial | self._restored)[chosen]
            self._views[chosen] = self._view_classes[chosen](self._document, state, self._write_address)
            self._layout.children = [*self._layout.children, self._views[chosen].layout]
        for name, view in self._views.items():
            view.layout.visible = name == chosen
            self._tabs[name].button_type = "primary" if name == chosen else "default"
        self._write_address()

    def _write_address(self) -> None:
        states = self._restored | {name: view.state for name, view in self._views.items()}
        fields = {
            f"{name.lower()}.{key}": text
            for name, state in states.items()
            for key, text in state.to_address(self._initial[name]).items()
        }
        self._layout.tags = [urlencode({"view": self._shown} | fields | self._settings, safe=",:")]


def serve(data: ExplorerData, port: int, announce: Callable[[str, str], object]) -> None:
    """Serve this machine alone until interrupted, on any free port if `port` is 0.

    `announce` gets the address, and one that leads there once, to start a browser with.
    """
    token = kept_token()
    try:
        sockets = bind_sockets(port, HOST)
    except OSError as error:
        raise InputError(f"Port {port} cannot be used ({error.strerror}). Choose another with --port.") from None
    port = sockets[0].getsockname()[1]

    async def run() -> None:
        origins = [f"{HOST}:{port}", f"localhost:{port}"]
        application = Guarded(lambda document: Page(data, document), token, extra_websocket_origins=origins)
        http = HTTPServer(application)
        http.add_sockets(sockets)
        BaseServer(IOLoop.current(), application, http).start()
        announce(f"http://{HOST}:{port}/{token}/", f"http://{HOST}:{port}/{application.ticket}/")
        await asyncio.Event().wait()

    asyncio.run(run())
