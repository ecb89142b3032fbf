"""Tests the HTTP client for external services against loopback servers."""

import socket
import threading

import pytest
import trio

from hostactors.builtin_plugins.bilibili import api
from hostactors.downloads.engine.http_client import get_ssl_context
from hostactors.downloads.engine.targets import Target
from hostactors.media_jobs import http_client
from hostactors.media_jobs.errors import NotDeliveredError
from hostactors.util.errors import RefusedError
from tests.support.certificates import create_server_context
from tests.support.file_server import serve_files


def parse_url(url):
    return Target.parse(url, public_only=False)


async def test_service_name_that_resolves_to_a_local_address_is_not_contacted():
    with serve_files() as server:
        for host in (f"localhost:{server.server_port}", f"127.0.0.1:{server.server_port}"):
            with pytest.raises(NotDeliveredError, match="local address"):
                await api.fetch_url(f"https://{host}/", [host])
        assert server.seen == []


async def test_https_needs_a_trusted_certificate_for_the_name(tmp_path, monkeypatch):
    tls = create_server_context(tmp_path, "DNS:localhost")
    monkeypatch.setattr(
        "hostactors.downloads.engine.http_client.get_ssl_context", get_ssl_context.__wrapped__
    )
    with serve_files(tls=tls) as server:
        by_address = server.add("/f", b"secure")
        by_name = by_address.replace("127.0.0.1", "localhost")
        with pytest.raises(NotDeliveredError, match="certificate"):
            await http_client.send_request(parse_url(by_name), 30)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        with pytest.raises(NotDeliveredError, match="certificate"):
            await http_client.send_request(parse_url(by_address), 30)
        assert (await http_client.send_request(parse_url(by_name), 30)).body == b"secure"


async def test_connection_failure_raises_not_delivered():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with pytest.raises(NotDeliveredError):
            await http_client.send_request(
                parse_url(f"http://127.0.0.1:{not_listening.getsockname()[1]}/"), 30
            )


async def test_timeout_closes_the_connection_and_leaves_delivery_unknown():
    def never_respond(request):
        request.rfile.read()
        disconnected_event.set()

    disconnected_event = threading.Event()
    with serve_files() as server:
        with pytest.raises(RefusedError) as error:
            await http_client.send_request(parse_url(server.add("/", never_respond)), 1)
        assert (type(error.value), error.value.code) == (RefusedError, "timeout")
        await trio.to_thread.run_sync(disconnected_event.wait)
