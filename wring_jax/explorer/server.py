"""The page that holds the three views, and its server."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from bokeh.document import Document
from bokeh.layouts import column, row
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from tornado.httpserver import HTTPServer
from tornado.ioloop import IOLoop
from tornado.netutil import bind_sockets

from wring_jax.errors import InputError
from wring_jax.explorer.controls import button, panel
from wring_jax.explorer.geometry import GeometryView
from wring_jax.explorer.images import ImagesView
from wring_jax.explorer.sources import Sources
from wring_jax.explorer.words import WordsView

HOST = "127.0.0.1"


def build_page(sources: Sources, document: Document) -> None:
    """Each view is built when it is first opened, and keeps its state while another is shown."""
    makers: dict[str, Callable[[], Any]] = {
        "Images": lambda: ImagesView(sources.collection),
        "Words": lambda: WordsView(sources.vectors),
        "Geometry": GeometryView,
    }
    opened: dict[str, Any] = {}

    def show(chosen: str) -> None:
        if chosen not in opened:
            opened[chosen] = makers[chosen]().layout
            page.children = [header, *opened.values()]
        for name, layout in opened.items():
            layout.visible, tabs[name].button_type = name == chosen, "primary" if name == chosen else "default"

    # Plain buttons, which the keyboard can reach.
    tabs = {name: button(name, partial(show, name), width=110) for name in makers}
    header = row(panel("title", 305, "<h3>wring explore</h3>"), *tabs.values())
    page = column(header, margin=(4, 10))
    show(sources.first_view)
    document.title = "wring explore"
    document.add_root(page)


def serve(sources: Sources, port: int, announce: Callable[[str], object]) -> None:
    """Serve this machine alone until interrupted, on any free port if `port` is 0. `announce` hears the address."""
    try:
        sockets = bind_sockets(port, HOST)
    except OSError as error:
        raise InputError(f"Port {port} cannot be used ({error.strerror}). Choose another with --port.") from None
    port = sockets[0].getsockname()[1]

    async def run() -> None:
        origins = [f"{HOST}:{port}", f"localhost:{port}"]
        application = BokehTornado({"/": partial(build_page, sources)}, extra_websocket_origins=origins)
        http = HTTPServer(application)
        http.add_sockets(sockets)
        BaseServer(IOLoop.current(), application, http).start()
        announce(f"http://{HOST}:{port}/")
        await asyncio.Event().wait()

    asyncio.run(run())
