"""End-to-end tests of the routes and `doctor`, through the CLI of a real host."""

import json
import shlex
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import trio

from hostactors_bridge.extension.pairing import OTHER_VERSION, UNKNOWN_KEY
from tests.support.bridge import PROXY_BYPASS_FLAG, get_proxy_flags, run_extension_handshake
from tests.support.chromium import OFFLINE_FLAGS, start_blocking_chromium
from tests.support.hosts import HostProcess, running_host
from tests.support.plugins import make_manifest, make_object_schema, make_operation, write_plugin
from tests.support.ports import reserve_port
from tests.support.sessions import is_running
from tests.support.waiting import wait_until

PAGE_SCRIPT = """window.api = pageApi;
pageApi.operations.handle("where", () => ({data: {url: location.href}}));
const query = new URLSearchParams(location.search);
const login = query.get("login") ?? "authenticated";
if (!query.has("stuck")) pageApi.operations.setState({ready: true, login});
"""


def install_plugin(host, directory, *, automation=True, host_name="site.test", **fields):
    where_operation = make_operation(
        outputSchema=make_object_schema(url={"type": "string"}), requiresLogin=True, automation=automation
    )
    document = make_manifest(operations={"where": where_operation}, host=host_name, **fields)
    host.install_plugin(write_plugin(directory / document["id"], document, page=PAGE_SCRIPT))


def get_failed_check(host, *plugin):
    """Return the name and the message of the check that `doctor` reports as failed."""
    process = host.run("doctor", *plugin, "--json", check=False)
    report = json.loads(process.stdout)
    assert process.returncode == (1 if report["broken"] else 0)
    messages = {check["link"]: check["message"] for check in report["checks"]}
    return report["broken"], messages.get(report["broken"], "")


def assert_broken(host, link, expected_message, *plugin):
    failure = get_failed_check(host, *plugin)
    assert failure[0] == link and expected_message in failure[1], failure


def test_doctor_reports_each_failed_check(tmp_path, site):
    host = HostProcess(tmp_path / "home", env={"HOSTACTORS_BROWSER": "/no/browser"})
    assert_broken(host, "host", "hostactors serve")
    assert not host.home.exists(), "doctor must not create the data directory"

    with running_host(host.home, env=host.env) as host:
        assert_broken(host, "browser", "HOSTACTORS_BROWSER")
        newer_client = (
            "import hostactors; hostactors.__version__ = '99.0'; from hostactors.__main__ import main; main()"
        )
        assert "Broken: versions. The host is version" in run_python(host, newer_client, "doctor")
        port, code = host.run_json("extension", "--profile", "old")["code"].split("-")
        _, key = trio.run(run_extension_handshake, port, code)
        assert trio.run(partial(run_extension_handshake, port, key, version=0))[0] == OTHER_VERSION
        assert_broken(host, "versions", "press Reload")

        for _ in ("while it is paired", "when it has only a code"):
            code = host.run_json("extension", "--profile", "old")["code"].partition("-")[2]
            host.run("extension", "--revoke", "old")
            assert trio.run(run_extension_handshake, port, code)[0] == UNKNOWN_KEY, (
                "revoking also invalidates an unused code"
            )

    with (
        start_blocking_chromium(tmp_path, "--ignore-certificate-errors") as browser,
        running_host(host.home, "--cdp", browser.cdp_url, env={"PATH": str(tmp_path)}) as host,
    ):
        assert_broken(host, "plugin", "hostactors plugin", "test.site")
        install_plugin(host, tmp_path)
        host.run("plugin", "disable", "test.site")
        assert_broken(host, "plugin", "hostactors plugin enable test.site", "site")
        host.run("plugin", "enable", "test.site")
        assert_broken(host, "tab", "hostactors open")

        tab = browser.open_tab(site.url(stuck=1))
        host.wait_for_pages(ready=False)
        assert_broken(host, "readiness", "reload")
        tab.navigate_to(site.url(login="required"))
        host.wait_for_pages(login="required")
        assert_broken(host, "login", f"{site.url()[:-1]}. Log in")
        tab.navigate_to(site.url())
        host.wait_for_pages(login="authenticated")
        assert host.run("doctor").stdout.endswith("All checks passed.\n")

        install_plugin(host, tmp_path, id="test.hidden", automation=False, capabilities=["media.basic"])
        tab.reload_page()
        wait_until(lambda: get_failed_check(host)[0] == "automation")
        assert_broken(host, "automation", "hostactors console")
        tab.close()
        install_plugin(host, tmp_path, id="test.other", host_name="other.test")
        browser.open_tab(site.url(host="other.test"))
        host.wait_for_pages(pluginId="test.other")
        assert_broken(host, "programs", "install ffmpeg")
        assert get_failed_check(host, "test.other") == (None, "")


def run_python(host, program, *argv):
    return subprocess.run(
        [sys.executable, "-c", program, *argv], env=host.env, capture_output=True, text=True
    ).stdout


def list_descendants(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for task in tasks for child in task.read_text().split()]
    return [descendant for child in children for descendant in (child, *list_descendants(child))]


def test_open_and_call_work_through_the_proxy_and_sigkill_leaves_no_child_process(tmp_path, site):
    port = reserve_port()
    env = {
        "HOSTACTORS_BROWSER_FLAGS": shlex.join(OFFLINE_FLAGS),
        "HOSTACTORS_PROXY_FLAGS": shlex.join(get_proxy_flags(site)),
    }
    with running_host(tmp_path / "home", "--headless", "--proxy", port, env=env) as host:
        install_plugin(host, tmp_path)
        assert "test.site is ready" in host.run("open", site.url(scheme="http")).stdout
        host.run("plugin", "sites", "test.site", "--add", "big.test")
        for _ in range(2):
            assert "test.site is ready" in host.run("open", site.url(scheme="http")[:-1]).stdout
        assert host.run_command("route_status")["devtools"]["tabs"] == 1
        assert site.url(scheme="http") in host.run("call", "site", "where").stdout
        assert "no plugin offers" in host.run("open", site.url(host="plain.test", scheme="http")).stdout
        assert host.run("open", "file:///etc/hosts", check=False).returncode == 2

        wait_until(lambda: host.run_command("route_status")["proxy"]["state"] == "listening")
        flags = ("--ignore-certificate-errors", f"--proxy-server=127.0.0.1:{port}", PROXY_BYPASS_FLAG)
        with start_blocking_chromium(tmp_path, *flags) as browser:
            tab = browser.open_tab(site.url("/proxied"))
            (page,) = host.wait_for_pages(pageUrl=site.url("/proxied"))
            assert "/proxied" in host.run("call", "site", "where", "--page", page["pageSessionId"]).stdout
            install_plugin(host, tmp_path, id="test.other", host_name="other.test")
            tab.navigate_to(
                site.url(host="other.test", headers={"Content-Security-Policy": "script-src 'none'"})
            )
            assert_broken(host, "route", "Content Security Policy")

        children = list_descendants(host.process.pid)
        commands = b"".join(Path(f"/proc/{pid}/cmdline").read_bytes() for pid in children)
        assert b"mitmdump" in commands and b"--remote-debugging-pipe" in commands
        host.kill()
        wait_until(lambda: not any(map(is_running, children)), "every child to end")


@pytest.mark.parametrize(
    ("options", "env", "expected_message"),
    [
        (["--cdp", "9222"], {}, "such as http://127.0.0.1:9222"),
        (["--proxy", "TAKEN"], {}, "hostactors serve --proxy PORT"),
        (["--proxy", "TAKEN"], {"HOSTACTORS_MITMDUMP": "/no/mitmdump"}, "pipx install mitmproxy"),
    ],
)
def test_serve_rejects_an_invalid_route_configuration(tmp_path, options, env, expected_message):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = [listener.getsockname()[1] if option == "TAKEN" else option for option in options]
        process = HostProcess(tmp_path / "home", env=env).run("serve", *options, check=False)
    assert process.returncode != 0 and expected_message in process.stderr


def test_paired_profile_is_selected_by_label_and_survives_a_host_restart(tmp_path, site):
    with running_host(tmp_path / "home") as host:
        install_plugin(host, tmp_path)
        assert "contains other files" in host.run("extension", "--to", tmp_path, check=False).stderr
        pairing_offer = host.run_json("extension", "--profile", "work")
        flags = ("--ignore-certificate-errors", f"--load-extension={pairing_offer['folder']}")
        with start_blocking_chromium(tmp_path, *flags) as browser:
            assert browser.pair_extension(pairing_offer["code"], allow=False) == ""
            wait_until(lambda: "blocked" in host.run("routes").stdout)
            assert_broken(host, "route", "Allow User Scripts")
            browser.allow_user_scripts()
            browser.open_tab(site.url())
            host.wait_for_pages(profile="work")
            assert host.run("call", "site", "where", "--profile", "home", check=False).returncode == 1

            host.kill()
            host.start()
            host.wait_for_pages(profile="work")
            assert site.url() in host.run("call", "site", "where", "--profile", "work").stdout

            install_plugin(host, tmp_path, id="test.watcher", capabilities=["observe-response"])
            wait_until(
                lambda: host.run_command("route_status")["extension"]["profiles"][0]["state"] == "connected"
            )
            browser.open_tab(site.url())
            host.wait_for_pages(pluginId="test.watcher")
            assert_broken(host, "route", "observes traffic, which the extension does not support")

            token = host.run_command("get_page_socket", origin="https://site.test")["url"].partition(
                "token="
            )[2]
            assert host.send_command("get_status", token=token)["errorCode"] == "unauthorized"
        wait_until(lambda: "disconnected" in host.run("routes").stdout)
        assert_broken(host, "browser", "work is not connected")
        host.run("extension", "--revoke", "work")
        assert "unpaired" in host.run("routes").stdout
        assert pairing_offer["code"].partition("-")[2] not in host.log
