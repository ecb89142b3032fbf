"""The HTTP API's authentication, authorization and error responses."""

import subprocess
import sys

import httpx2
import pytest

from hostactors.commands import handlers as commands  # noqa: F401
from hostactors.commands.registry import COMMANDS, Role


def post_request(host, path, content=b"{}", **headers):
    headers = {"Authorization": f"Bearer {host.session['token']}"} | headers
    response = httpx2.post(host.session["url"] + path, content=content, headers=headers, trust_env=False)
    return response.status_code, response.json().get("errorCode")


@pytest.mark.parametrize("path", ["/api/get_status", "/mcp"])
def test_invalid_host_origin_or_token_is_rejected(shop_host, path):
    assert post_request(shop_host, path, Host="rebound.test") == (403, "forbidden")
    for origin in ("https://site.test", "http://127.0.0.1:1", "null"):
        assert post_request(shop_host, path, Origin=origin) == (403, "forbidden")
    for token in ("", "Bearer", "Bearer wrong"):
        assert post_request(shop_host, path, Authorization=token) == (401, "unauthorized")


def test_host_starts_without_importing_the_web_stack_or_the_mcp_sdk():
    program = "import sys, hostactors.daemon.serve; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "hostactors_bridge.server.listener" in modules
    assert not modules & {"hypercorn", "quart", "werkzeug", "mcp", "trio_websocket"}


def test_command_rejects_a_credential_below_its_role(shop_host):
    for name, command in COMMANDS.items():
        if command.role > Role.AUTOMATION:
            assert (
                shop_host.send_command(name, token=shop_host.session["token"])["errorCode"] == "forbidden"
            ), name
        if command.role > Role.ADMIN:
            assert shop_host.send_command(name)["errorCode"] == "forbidden", name
    assert {COMMANDS[name].role for name in ("clean_history", "set_retention", "set_automation")} == {
        Role.CONSOLE
    }


def test_invalid_request_returns_an_error_envelope(shop_host):
    assert post_request(shop_host, "/api/get_status") == (200, None)
    assert post_request(shop_host, "/api/nothing") == (404, "not_found")
    for body in (b"{", b"[]", b"\xff", b'{"input": {"a": ' + b"[" * 100_000):
        assert post_request(shop_host, "/api/invoke_plugin_operation", body) == (400, "invalid_arguments")
    assert post_request(shop_host, "/api/get_status", b" " * (2 * 1024 * 1024 + 1)) == (
        413,
        "input_too_large",
    )
