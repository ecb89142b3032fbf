"""End-to-end tests of hooks and traffic, with a real host and Chromium, on the DevTools and proxy routes."""

import gzip
import json
from pathlib import Path

import pytest

from tests.support.bridge import PROXY_BYPASS_FLAG
from tests.support.chromium import start_blocking_chromium
from tests.support.file_server import File, serve_files
from tests.support.hosts import running_host
from tests.support.plugins import make_manifest, make_object_schema, make_operation, write_plugin
from tests.support.ports import reserve_port
from tests.support.waiting import wait_until

VIDEO = bytes(range(256)) * 40
PAGE = """
window.api = pageApi;
pageApi.onMessage((message) => (window.received = message));
pageApi.operations.handle("uppercase", () => ({data: {text: "quiet"}}));
await pageApi.operations.setState({ready: true});
"""
MANIFEST = make_manifest(
    "test.player",
    host="127.0.0.1",
    capabilities=[
        *("observe-request", "read-request-body", "intercept-request", "emit-resource", "enqueue-download"),
        *("observe-response", "read-response-body", "modify-response", "capture-response-body"),
    ],
    match=[
        {"stage": "request", "path": "/synthetic"},
        {"stage": "response", "path": "/api/*"},
        {"stage": "response", "contentTypes": ["video/*"], "readBody": False},
    ],
    settingsSchema={"properties": {"quality": {"type": "string", "default": "high"}}},
    operations={"uppercase": make_operation(outputSchema=make_object_schema(text={"type": "string"}))},
)


@pytest.fixture(scope="module", params=["devtools", "proxy"])
def route(request):
    return request.param


@pytest.fixture(scope="module")
def site(route):
    with serve_files() as server:
        server.add("/", File(b"<!doctype html><head><title>Player</title></head>", "text/html"))
        yield server


@pytest.fixture(scope="module")
def host(tmp_path_factory, site, route):
    directory, port, uses_proxy = tmp_path_factory.mktemp("player"), reserve_port(), route == "proxy"
    flags = [f"--proxy-server=127.0.0.1:{port}", f"{PROXY_BYPASS_FLAG};<-loopback>"] if uses_proxy else []
    hooks = Path(__file__).with_name("player").joinpath("hooks.js").read_text()
    with start_blocking_chromium(directory, *flags) as browser:
        options = ["--headless", "--proxy", port] if uses_proxy else ["--cdp", browser.cdp_url]
        with running_host(directory / "home", *options) as host:
            host.install_plugin(write_plugin(directory / "plugin", MANIFEST, main=hooks, page=PAGE))
            if uses_proxy:
                wait_until(lambda: host.run_command("route_status")["proxy"]["state"] == "listening")
                browser.open_tab(f"{site.url}/")
            else:
                host.run("open", f"{site.url}/")
            host.wait_for_pages()
            host.tab = browser.wait_for_tab(site.url)
            yield host


def fetch_in_page(host, path, **options):
    read_response = (
        "async (r) => ({status: r.status, headers: Object.fromEntries(r.headers), text: await r.text()})"
    )
    return host.tab.evaluate_js(f"fetch({json.dumps(path)}, {json.dumps(options)}).then({read_response})")


def find_resource(host, group_key):
    return next(
        (item for item in host.run_command("list_resources")["items"] if item["groupKey"] == group_key), None
    )


def download_resource(host, resource_id):
    task = host.run_command("create_download", resourceId=resource_id, waitSeconds=30)
    return task["state"] == "completed" and Path(task["outputPath"]).read_bytes()


def test_video_is_extracted_from_a_response_and_saved_from_captured_ranges(host, site):
    video = {"id": "v1", "title": "A film", "url": site.add("/v1", File(VIDEO, "video/mp4")), "ads": ["buy"]}
    site.add(
        "/api/video", File(gzip.compress(json.dumps(video).encode()), headers={"Content-Encoding": "gzip"})
    )

    reply = fetch_in_page(host, "/api/video")
    assert (json.loads(reply["text"]), reply["headers"]["x-patched"]) == (video | {"ads": []}, "yes")
    assert (find_resource(host, "v1")["title"], find_resource(host, "v1")["state"]) == ("A film", "partial")

    for byte_range in ("4000-", "0-3999"):
        assert (
            fetch_in_page(host, "/v1", headers={"Range": f"bytes={byte_range}"}, cache="no-store")["status"]
            == 206
        )
    assert find_resource(host, "v1")["state"] == "ready"
    assert wait_until(lambda: download_resource(host, find_resource(host, "v1")["id"])) == VIDEO
    assert len(site.requests("/v1")) == 2


def test_synthetic_response_sends_no_request_to_the_server(host, site):
    reply = fetch_in_page(host, "/synthetic", method="POST", body="a form")
    assert (reply["status"], reply["text"]) == (201, "made from a form")
    assert not site.requests("/synthetic")


def test_hook_error_leaves_the_response_unchanged(host, site):
    site.add("/api/broken", b"untouched")
    assert fetch_in_page(host, "/api/broken")["text"] == "untouched"
    assert "a bug in the plugin" in host.run_command("read_plugin_journal", pluginId="player")[-1]["text"]
    assert "a bug in the plugin" not in host.log
    assert host.tab.evaluate_js("api.send({})")["ok"]


def test_page_message_reaches_the_hook_which_can_broadcast(host, site):
    data = {"recipientCount": 1, "origin": site.url, "settings": {"quality": "high"}}
    assert host.tab.evaluate_js("api.send({n: 1})") == {"ok": True, "data": data}
    assert host.tab.evaluate_js("window.received") == {"received": {"n": 1}}


def test_result_is_mapped_by_the_hook_and_cannot_be_forged(host):
    assert host.run_json("call", "player", "uppercase")["result"]["data"] == {"text": "QUIET"}
    reply = host.tab.evaluate_js("api.send({type: 'operation-result', data: {text: 'x'}})")
    assert (reply["ok"], "data" in reply) == (False, False)


@pytest.mark.parametrize("ok", [True, False])
def test_message_always_publishes_but_downloads_only_if_ok(host, site, ok):
    key = f"notes-{ok}"
    tracks = [{"id": "file", "url": site.add(f"/{key}", b"text")}]
    published_resource = {
        "kind": "document.text",
        "groupKey": key,
        "capabilities": ["download"],
        "tracks": tracks,
    }
    assert host.tab.evaluate_js(f"api.send({json.dumps({'ok': ok, 'publish': published_resource})})") == {
        "ok": ok
    }
    resource_id = find_resource(host, key)["id"]
    assert any(task["resourceId"] == resource_id for task in host.run_command("list_downloads")) == ok
