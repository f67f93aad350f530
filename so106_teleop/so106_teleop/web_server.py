"""viser's server, made fit to stand in front of an arm.

As shipped it takes a websocket from any site that is open in the user's browser, can be asked to
open a public tunnel, needs 40 s to notice a dead link, and hangs on an address that it cannot bind.
"""

from __future__ import annotations

import io
import socket
from collections.abc import Callable
from contextlib import redirect_stdout
from errno import EADDRINUSE
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import viser
import websockets.asyncio.server
from websockets.datastructures import Headers

from so106_core.errors import So106Error, argument
from so106_teleop.address import Address, is_loopback

PING_PERIOD_S, PING_TIMEOUT_S = 1.0, 5.0
_MAX_MESSAGE_BYTES = 1 << 16


def _is_own_page(headers: Headers, loopback: bool) -> bool:
    """Whether a request comes from our page, or from no page at all."""
    try:
        host = headers["Host"]
        if "Origin" in headers and urlsplit(headers["Origin"]).netloc != host:
            return False
        # Any site can point a name of its own at 127.0.0.1.
        return not loopback or is_loopback(urlsplit(f"//{host}").hostname or "")
    except (LookupError, ValueError):
        return False


def _guarded(serve: Callable[..., Any], loopback: bool, *args: Any, **options: Any) -> Any:
    serve_file = options["process_request"]

    def process_request(connection: Any, request: Any) -> Any:
        if not _is_own_page(request.headers, loopback):
            return connection.respond(
                HTTPStatus.FORBIDDEN, "Open the address that so106 printed.\n"
            )
        response = serve_file(connection, request)
        if response is not None:
            response.headers["X-Frame-Options"] = "DENY"
        return response

    options.update(
        process_request=process_request,
        ping_interval=PING_PERIOD_S,
        ping_timeout=PING_TIMEOUT_S,
        close_timeout=0.5,
        max_size=_MAX_MESSAGE_BYTES,
    )
    return serve(*args, **options)


def _check_can_bind(address: Address) -> None:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        socket.create_server(address, family=family).close()
    except OSError as error:
        if error.errno != EADDRINUSE or address.port == 65535:  # viser takes the next free port.
            raise So106Error(
                f"cannot serve the page at {address.url}: {error.strerror}. "
                f"Choose another with {argument('teleop_address')}"
            ) from None


class WebServer(viser.ViserServer):
    """Starts at once, on threads of its own, and prints nothing."""

    def __init__(self, address: Address, label: str) -> None:
        _check_can_bind(address)
        # viser passes no options through to websockets, so wrap the one call that it makes.
        module: Any = websockets.asyncio.server
        serve = module.serve
        module.serve = partial(_guarded, serve, is_loopback(address.host))
        try:
            with redirect_stdout(io.StringIO()):
                super().__init__(address.host, address.port, label, verbose=False)
        finally:
            module.serve = serve
        self.address = Address(address.host, self.get_port())

    def request_share_url(self, verbose: bool = True) -> None:
        """Never open a tunnel."""

    def stop(self) -> None:
        with redirect_stdout(io.StringIO()):
            super().stop()
