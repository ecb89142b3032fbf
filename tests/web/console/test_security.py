"""The console's authentication, origin isolation and content security policy."""

import os
import socket

import httpx2
import pytest

from hostactors.auth.credentials import Credentials
from hostactors.commands.registry import Role
from hostactors.limits.console import CONSOLE_LIMITS
from hostactors.util import clock
from hostactors.util.data_directory import DataDirectory
from hostactors.util.errors import RefusedError
from hostactors.web.console.peer_credentials import is_current_user_connection
from tests.support.chromium import PageError
from tests.support.file_server import File
from tests.web.console.harness import wait_for_devtools_event


@pytest.fixture
def credentials(tmp_path):
    return Credentials(DataDirectory(tmp_path))


@pytest.fixture
def http_client(harness):
    with httpx2.Client(base_url=harness.host.session["url"], trust_env=False) as client:
        yield client


def test_unlock_code_is_not_a_token_and_is_redeemed_once(credentials):
    code = credentials.issue_code()
    assert credentials.authenticate_token(code) is None
    assert credentials.authenticate_token(credentials.redeem_code(code)).role is Role.CONSOLE
    for invalid_code in (code, "", credentials.automation_token):
        with pytest.raises(RefusedError, match="hostactors console"):
            credentials.redeem_code(invalid_code)


def test_unlock_code_expires(credentials, monkeypatch):
    code, expiry_ms = credentials.issue_code(), clock.now_ms() + 1000 * CONSOLE_LIMITS.link_seconds
    monkeypatch.setattr(clock, "now_ms", lambda: expiry_ms)
    with pytest.raises(RefusedError, match="expired"):
        credentials.redeem_code(code)


def test_oldest_console_token_is_evicted_and_persistent_tokens_remain_valid(credentials):
    tokens = [
        credentials.redeem_code(credentials.issue_code()) for _ in range(CONSOLE_LIMITS.sessions_max + 1)
    ]
    assert [bool(credentials.authenticate_token(token)) for token in tokens] == [False] + [
        True
    ] * CONSOLE_LIMITS.sessions_max
    assert credentials.authenticate_token(credentials.automation_token).role is Role.AUTOMATION


def test_printed_link_works_once_and_locking_revokes_its_token(harness):
    link = harness.host.run("console", "--print").stdout.strip()
    first_console = harness.open_console(link)
    first_console.assert_text_visible("Connected tabs")
    assert first_console.tab.evaluate_js("location.hash + document.cookie") == "#/"
    token = first_console.tab.evaluate_js("localStorage.token")
    second_console = harness.open_console(link.partition("#")[0])
    second_console.assert_text_visible("Connected tabs")

    first_console.open_route("settings")
    first_console.click_control("Lock the console")
    for tab in (first_console, second_console):
        tab.assert_text_visible("The console is locked.")
    assert harness.host.send_command("get_status", token=token)["errorCode"] == "unauthorized"
    third_console = harness.open_console(link)
    third_console.assert_text_visible("The link has already been used")
    for tab in (first_console, second_console, third_console):
        tab.assert_healthy()
    assert link.partition("=")[2] not in harness.host.log


def test_default_browser_receives_a_separate_link(harness, http_client, tmp_path, monkeypatch):
    browser_script, output_path = tmp_path / "browser", tmp_path / "link.txt"
    browser_script.write_text(f'#!/bin/sh\necho "$1" > {output_path}\n')
    browser_script.chmod(0o755)
    monkeypatch.setitem(harness.host.env, "BROWSER", str(browser_script))
    links = {harness.host.run("console").stdout, output_path.read_text()}
    codes = [link.strip().partition("#code=")[2] for link in links]
    assert [http_client.post("/console/unlock", content=code).json()["code"] for code in codes] == [1, 1]


def test_exposed_code_is_rejected_for_another_user_and_remains_valid(credentials):
    code = credentials.issue_code(is_exposed=True)
    with pytest.raises(RefusedError, match="printed"):
        credentials.redeem_code(code, is_same_user=False)
    assert (
        credentials.authenticate_token(credentials.redeem_code(code, is_same_user=True)).role is Role.CONSOLE
    )


def test_connection_matches_the_current_user_only_while_its_socket_is_open(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        with socket.create_connection(("127.0.0.1", port)) as client:
            address, user = client.getsockname(), os.geteuid()
            assert is_current_user_connection(address, port)
            with monkeypatch.context() as patch:
                patch.setattr(os, "geteuid", lambda: user + 1)
                assert not is_current_user_connection(address, port)
        assert not is_current_user_connection(address, port)


def test_automation_token_gets_no_link_and_no_console_command(harness, http_client):
    headers = {"Authorization": f"Bearer {harness.host.session['token']}"}
    for prefix in ("", "/console"):
        for name in ("create_console_link", "decide_approval", "set_automation", "list_plugins"):
            reply = http_client.post(f"{prefix}/api/{name}", headers=headers)
            assert reply.json()["errorCode"] == "forbidden"


def test_only_static_files_are_served(http_client):
    def get_status_code(path):
        return http_client.get(f"/console/{path}").status_code

    assert get_status_code("app.js") == 200
    assert {get_status_code(path) for path in ("%2e%2e/routes.py", "core", "%00", "missing.js")} == {404}


def test_another_local_site_gets_no_credential_and_cannot_frame_the_page(harness, console):
    address = console.tab.evaluate_js("location.origin + location.pathname")
    page = f'<iframe src="{address}" onload="window.framed = true"></iframe>'
    framing_url = harness.site.add("/framing-page", File(page.encode(), "text/html"))
    tab = harness.browser.open_tab(framing_url.replace("127.0.0.1", "localhost"))
    tab.wait_for("window.framed")
    assert tab.evaluate_js("localStorage.token ?? document.cookie") == ""
    [request] = harness.site.requests("/framing-page")
    assert "Cookie" not in request.headers
    frames = tab.call_command("Page.getFrameTree")["frameTree"]["childFrames"]
    assert [frame["frame"].get("unreachableUrl") for frame in frames] == [address]
    tab.close()


def test_page_scripts_are_not_injected_into_the_console(harness, site_tab):
    console = harness.open_console(harness.create_link("127.0.0.1"))
    console.assert_text_visible("Connected tabs")
    assert site_tab.evaluate_js("window.galleryHasRun")
    assert not console.tab.evaluate_js("window.galleryHasRun")


def test_content_security_policy_blocks_markup_inline_scripts_and_other_origins(harness):
    console = harness.open_console()
    for script in (
        "document.body.innerHTML = '<b>'",
        "document.createElement('script').text = 'window.owned = 1'",
        "trustedTypes.createPolicy('any', {})",
        f"fetch('{harness.site.url}/leak', {{mode: 'no-cors'}})",
    ):
        with pytest.raises(PageError):
            console.tab.evaluate_js(script)
    assert harness.site.requests("/leak") == []
    # This proves that `assert_healthy` would detect a violation in the other tests.
    wait_for_devtools_event(lambda: console.errors)
