"""The page's address, and whom its server lets in. Every connection goes to our own server."""

import socket
from contextlib import closing
from http.client import HTTPConnection
from unittest.mock import Mock

import pytest
import viser

from so106_bringup.nodes import Options
from so106_core.errors import So106Error
from so106_teleop.address import Address, parse_address
from so106_teleop.web_server import WebServer

UPGRADE = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Protocol": f"viser-v{viser.__version__}",
}


@pytest.fixture(scope="module")
def server():
    running = WebServer(Address("127.0.0.1", 0), "test")
    yield running
    running.stop()


def ask(server, headers):
    with closing(HTTPConnection(*server.address, timeout=30)) as connection:
        connection.request("GET", "/", headers=headers)
        return connection.getresponse()


def test_the_default_address_is_this_machine_alone():
    assert parse_address(Options().teleop_address) == ("127.0.0.1", 8080)
    assert parse_address("localhost:9000").url == "http://127.0.0.1:9000"
    assert parse_address("[::1]:9000").url == "http://[::1]:9000"
    assert parse_address("none") is None


@pytest.mark.parametrize("text", ["", "8080", ":8080", "127.0.0.1", "127.0.0.1:70000", "arm:80"])
def test_a_bad_address_is_refused_before_any_node_starts(text):
    with pytest.raises(So106Error, match="must be IP:PORT"):
        Options(teleop=True, teleop_address=text).check()


def test_only_our_own_page_gets_a_websocket(server):
    port = server.address.port
    for host, origin, status in (
        (f"127.0.0.1:{port}", f"http://127.0.0.1:{port}", 101),
        ("localhost:9000", "http://localhost:9000", 101),  # Through an SSH tunnel.
        (f"127.0.0.1:{port}", "http://other.invalid", 403),
        (f"127.0.0.1:{port}", "null", 403),
        (f"other.invalid:{port}", f"http://other.invalid:{port}", 403),
    ):
        assert ask(server, {**UPGRADE, "Host": host, "Origin": origin}).status == status


def test_the_page_cannot_be_framed(server):
    response = ask(server, {})
    assert (response.status, response.getheader("X-Frame-Options")) == (200, "DENY")


def test_no_public_tunnel_is_ever_opened(server, monkeypatch):
    tunnel = Mock(side_effect=AssertionError)
    monkeypatch.setattr("viser._viser.ViserTunnel", tunnel)
    assert server.request_share_url() is None
    tunnel.assert_not_called()


def test_a_second_arm_takes_the_next_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        second = WebServer(Address(*taken.getsockname()), "second")
        second.stop()
        assert second.address.port > taken.getsockname()[1]
