"""The explorer's server."""

import asyncio
from collections.abc import Callable

from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from tornado.httpserver import HTTPServer
from tornado.ioloop import IOLoop
from tornado.netutil import bind_sockets

from wring_jax.errors import InputError
from wring_jax.explorer.page import Page
from wring_jax.explorer.sources import Sources

HOST = "127.0.0.1"


def serve(sources: Sources, port: int, announce: Callable[[str], object]) -> None:
    """Serve this machine alone until interrupted, on any free port if `port` is 0. `announce` hears the address."""
    try:
        sockets = bind_sockets(port, HOST)
    except OSError as error:
        raise InputError(f"Port {port} cannot be used ({error.strerror}). Choose another with --port.") from None
    port = sockets[0].getsockname()[1]

    async def run() -> None:
        origins = [f"{HOST}:{port}", f"localhost:{port}"]
        application = BokehTornado({"/": lambda document: Page(sources, document)}, extra_websocket_origins=origins)
        http = HTTPServer(application)
        http.add_sockets(sockets)
        BaseServer(IOLoop.current(), application, http).start()
        announce(f"http://{HOST}:{port}/")
        await asyncio.Event().wait()

    asyncio.run(run())
