"""Where the browser page is served."""

from __future__ import annotations

from ipaddress import ip_address
from typing import NamedTuple

from so106_core.errors import Refusal

DEFAULT_ADDRESS = "127.0.0.1:8080"
NO_PAGE = "none"


class Address(NamedTuple):
    host: str
    port: int  # 0 takes any that is free.

    @property
    def url(self) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    """Whether a name or an IP address can only mean this machine."""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def parse_address(text: str) -> Address | None:
    """Read IP:PORT, or return None for `none`."""
    if text == NO_PAGE:
        return None
    host, _, port = text.strip().rpartition(":")
    try:
        host = str(ip_address("127.0.0.1" if host == "localhost" else host.strip("[]")))
        if 0 <= int(port) < 65536:
            return Address(host, int(port))
    except ValueError:
        pass
    raise Refusal(
        f"the page's address must be IP:PORT, such as {DEFAULT_ADDRESS}, or {NO_PAGE}, "
        f"not {text[:60]!r}"
    )
