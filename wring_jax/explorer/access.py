"""Who may open the explorer: whoever has the token with which all of its addresses begin.

It is in the path and not in a cookie, since a browser sends a cookie to every port of a host, whoever listens there.
"""

import os
import re
import secrets
from contextlib import suppress
from tempfile import NamedTemporaryFile
from typing import Any

from bokeh.server.tornado import BokehTornado
from tornado.httputil import HTTPServerRequest
from tornado.web import RedirectHandler, RequestHandler

from wring_jax.files import cache_folder

_REFUSAL = (
    "This address lacks the explorer's token. Open the one that wring explore printed. To follow a link that was made "
    "elsewhere, add its part from the question mark on.\n"
)


def kept_token() -> str:
    """The user's token. One that is missing, damaged or readable by others is replaced."""
    path = cache_folder("explorer") / "token"
    with suppress(OSError, UnicodeDecodeError):
        is_private = os.name == "nt" or not path.stat().st_mode & 0o077  # Windows has no such bits
        if is_private and re.fullmatch("[0-9a-f]{32}", token := path.read_text("ascii")):
            return token
    with NamedTemporaryFile("w", dir=path.parent, delete=False) as file:  # readable by its owner alone
        file.write(token := secrets.token_hex(16))
    os.replace(file.name, path)  # noqa: PTH105
    return token


class _Refusal(RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.set_header("Content-Type", "text/plain")
        self.finish(_REFUSAL)


class Guarded(BokehTornado):
    """Bokeh's page, files and websocket, under /TOKEN/ alone.

    /`ticket`/ leads there once. A browser is started with that, since other users can read its command line.
    """

    def __init__(self, page: Any, token: str, **options: Any) -> None:
        super().__init__({"/": page}, prefix=f"/{token}", **options)
        self._token, self.ticket = token, secrets.token_hex(16)

    def find_handler(self, request: HTTPServerRequest, **options: Any) -> Any:
        given = request.path.removeprefix("/").partition("/")[0].encode()
        if secrets.compare_digest(given, self._token.encode()):
            return super().find_handler(request, **options)
        if secrets.compare_digest(given, self.ticket.encode()):
            self.ticket = secrets.token_hex(16)
            return self.get_handler_delegate(request, RedirectHandler, {"url": f"/{self._token}/", "permanent": False})
        return self.get_handler_delegate(request, _Refusal)
