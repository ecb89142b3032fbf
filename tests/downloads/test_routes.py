"""Authenticated downloads through the extension and proxy routes."""

from contextlib import contextmanager

import pytest

from tests.downloads.engine.helpers import compute_sha256
from tests.downloads.harness import make_resource
from tests.downloads.site import (
    download_and_wait,
    install_plugin,
    log_in,
    publish_by_operation,
    require_login,
)
from tests.support.bridge import PROXY_BYPASS_FLAG
from tests.support.chromium import start_blocking_chromium
from tests.support.file_server import File
from tests.support.hosts import running_host
from tests.support.ports import reserve_port
from tests.support.waiting import wait_until


@contextmanager
def open_extension_route(directory):
    with running_host(directory / "home") as host:
        install_plugin(host, directory)
        pairing_offer = host.run_json("extension", "--profile", "work")
        with start_blocking_chromium(directory, f"--load-extension={pairing_offer['folder']}") as browser:
            assert browser.pair_extension(pairing_offer["code"]) == ""
            wait_until(
                lambda: host.run_command("route_status")["extension"]["profiles"][0]["state"] == "connected"
            )
            yield host, browser


@contextmanager
def open_proxy_route(directory):
    port = reserve_port()
    flags = (f"--proxy-server=127.0.0.1:{port}", f"{PROXY_BYPASS_FLAG};<-loopback>")
    with running_host(directory / "home", "--headless", "--proxy", port) as host:
        install_plugin(host, directory)
        with start_blocking_chromium(directory, *flags) as browser:
            wait_until(lambda: host.run_command("route_status")["proxy"]["state"] == "listening")
            yield host, browser


@pytest.mark.parametrize("route", [open_extension_route, open_proxy_route])
def test_download_uses_the_cookies_of_the_tab(route, server, tmp_path):
    with route(tmp_path) as (host, browser):
        browser.open_tab(server.add("/", log_in))
        host.wait_for_pages()
        resource_id = publish_by_operation(
            host, make_resource("private", server.add("/files/f", require_login(File(b"mine"))))
        )
        assert download_and_wait(host, resource_id)["sha256"] == compute_sha256(b"mine")
