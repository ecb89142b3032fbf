"""Secret settings are encrypted on disk and omitted from scripts."""

import html
import re

import httpx2

from tests.page_plugins.importers.adapters import write_opentabs_plugin
from tests.support.bridge import PROXY_BYPASS_FLAG
from tests.support.chromium import start_blocking_chromium
from tests.support.file_server import File, serve_files
from tests.support.hosts import running_host
from tests.support.plugins import make_manifest, make_operation, write_plugin
from tests.support.ports import reserve_port
from tests.support.waiting import wait_until


def find_files_containing(directory, text):
    return [path for path in directory.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def test_sensitive_setting_is_encrypted_and_recovers_with_its_key_file(tmp_path):
    schema = {"properties": {"pin": {"type": "integer", "x-sensitive": True}, "color": {"type": "string"}}}
    document = make_manifest(settingsSchema=schema, operations={"read": make_operation()})

    def get_state():
        detail = host.run_command("get_plugin", pluginId="test.site")
        reply = host.send_command(
            "invoke_plugin_operation", pluginId="test.site", operationId="read", input={}
        )
        return detail["settings"], detail["configuredSecrets"], reply["errorCode"]

    with running_host(tmp_path / "home") as host:
        host.install_plugin(write_plugin(tmp_path / "plugin", document))
        host.run("plugin", "config", "site", "pin=918273645546", "color=red")
        assert find_files_containing(host.home, "918273645546") == []
    key_path = (host.home / "secrets.key").rename(tmp_path / "backup.key")
    with running_host(host.home) as host:
        host.run("plugin", "config", "site", "color=blue")
        assert get_state() == ({"color": "blue"}, [], "secret_unreadable")
    key_path.rename(host.home / "secrets.key")
    with running_host(host.home) as host:
        assert get_state() == ({"color": "blue"}, ["pin"], "page_unavailable")


def test_proxy_serves_no_secret_setting_of_an_imported_plugin(tmp_path):
    port = reserve_port()
    source = write_opentabs_plugin(
        tmp_path / "notes",
        {"get": "return {};"},
        urlPatterns=["*://127.0.0.1/*"],
        configSchema={"apiKey": {"type": "string"}, "webhook": {"type": "string"}},
    )
    with serve_files() as site, running_host(tmp_path / "home", "--headless", "--proxy", port) as host:
        page_url = site.add("/", File(b"<!doctype html><title>Notes</title>", "text/html"))
        host.install_plugin(source)
        assert (
            "SECRET1" not in host.run("plugin", "config", "notes", "apiKey=SECRET1", "webhook=SECRET2").stdout
        )
        wait_until(lambda: host.run_command("route_status")["proxy"]["state"] == "listening")
        with httpx2.Client(proxy=f"http://127.0.0.1:{port}", trust_env=False) as client:
            page = client.get(page_url, headers={"Accept": "text/html,application/xhtml+xml"}).text
            paths = re.findall(r'src="(/[^"]+)"', page)
            scripts = "".join(client.get(site.url + html.unescape(path)).text for path in paths)
        assert "pluginSettings" in scripts and not re.search(r"SECRET\d", scripts)
        assert "opentabs.notes has secret settings" in str(host.run_command("route_status")["proxy"])
        assert (
            find_files_containing(host.home, "SECRET1") == find_files_containing(host.home, "SECRET2") == []
        )

        flags = (f"--proxy-server=127.0.0.1:{port}", f"{PROXY_BYPASS_FLAG};<-loopback>")
        listener = "console.error = (name, error) => { window.errorCode = error.code; };"
        with start_blocking_chromium(tmp_path, *flags) as browser:
            tab = browser.open_tab("about:blank")
            tab.call_command("Page.addScriptToEvaluateOnNewDocument", source=listener)
            tab.navigate_to(page_url)
            assert wait_until(lambda: tab.evaluate_js("window.errorCode")) == "forbidden"
            assert tab.evaluate_js("window.__openTabs") is None
