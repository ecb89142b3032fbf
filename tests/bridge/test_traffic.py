"""Tests traffic hooks on the two routes that can intercept traffic."""

import json

import pytest

from hostactors_bridge.devtools.interception import get_local_network_permissions
from hostactors_bridge.link import UrlRule
from hostactors_bridge.traffic import BodyLimits, ResponsePatch, SyntheticResponse, TrafficFilter
from tests.support.bridge import CONSOLE_HOST, make_script

on_intercepting_routes = pytest.mark.parametrize("harness", ["devtools", "proxy-websocket"], indirect=True)


class Observer:
    def __init__(self, stage, handler=lambda *_: None, *, path="/api/*", bytes_max=1000):
        self._filters = [TrafficFilter(stage, ("site.test", "127.0.0.1", CONSOLE_HOST), UrlRule("", path))]
        self._handler = handler
        self._bytes_max = bytes_max
        self.observed = []

    def get_filters(self):
        return self._filters

    def get_body_limits(self, request, response):
        return BodyLimits(self._bytes_max, self._bytes_max)

    async def observe_request(self, *observed):
        self.observed.append(observed)
        return self._handler(*observed)

    observe_response = observe_request


def fetch_in_page(page, url, **options):
    """Fetch `url` in the page, and return the status, the `x-note` header and the body."""
    return page.run_js(f"""const reply = await fetch({json.dumps(url)}, {json.dumps(options)});
      return [reply.status, reply.headers.get("x-note"), await reply.text()];""")


def open_observed_page(harness, observer):
    harness.set_scripts(make_script(), observer=observer)
    return harness.open_page()


@on_intercepting_routes
def test_observer_receives_the_request_body_and_can_return_a_synthetic_response(harness, site):
    synthetic_response = SyntheticResponse(201, {"x-note": "local"}, "汉".encode())
    observer = Observer("request", lambda request: synthetic_response if request.body == b"answer" else None)
    page = open_observed_page(harness, observer)
    assert fetch_in_page(page, site.url("/api/local", text="x"), method="POST", body="answer") == [
        201,
        "local",
        "汉",
    ]
    assert site.request_counts["/api/local"] == 0
    assert fetch_in_page(page, site.url("/API/far", text="x"), method="POST", body="pass") == [
        200,
        None,
        "xpass",
    ]
    assert fetch_in_page(page, site.url("/unwatched", text="x")) == [200, None, "x"]
    assert (
        harness.browser.open_tab(site.url("/api/own", host=CONSOLE_HOST)).evaluate_js("document.title")
        == "Fixture"
    )
    assert [request.url for (request,) in observer.observed] == [
        site.url(path, text="x") for path in ("/api/local", "/API/far")
    ]
    assert observer.observed[0][0].headers["Content-Type"] == ["text/plain;charset=UTF-8"]


@on_intercepting_routes
def test_compressed_response_is_decoded_and_can_be_patched(harness, site):
    observer = Observer(
        "response", lambda _, response: ResponsePatch(202, {"X-Note": "new"}, response.body * 2)
    )
    page = open_observed_page(harness, observer)
    url = site.url("/api/a", text="汉", gzip=1, headers={"x-note": "old"})
    assert fetch_in_page(page, url, method="POST", body="!") == [202, "new", "汉!汉!"]
    ((request, response),) = observer.observed
    assert (request.body, response.status, response.content_type) == (b"!", 200, "application/json")


@on_intercepting_routes
@pytest.mark.parametrize(("body", "text"), [(None, "kept"), (b"other", "other")])
def test_response_can_be_patched_without_reading_its_body(harness, site, body, text):
    observer = Observer(
        "response", lambda *_: ResponsePatch(headers={"X-Note": "new"}, body=body), bytes_max=0
    )
    page = open_observed_page(harness, observer)
    assert fetch_in_page(page, site.url("/api/a", text="kept", gzip=1)) == [200, "new", text]
    assert observer.observed[0][1].body is None


@on_intercepting_routes
def test_body_is_truncated_for_the_observer_but_not_for_the_page_or_capture(harness, site):
    captured_items = []

    async def capture_body(body):
        captured_items.append(body)

    observer = Observer("response", lambda *_: ResponsePatch(capture=capture_body), bytes_max=4)
    page = open_observed_page(harness, observer)
    url = site.url("/api/a", text="0123456789", status=206, headers={"Content-Range": "bytes 0-9/20"})
    assert fetch_in_page(page, url) == [206, None, "0123456789"]
    response = observer.observed[0][1]
    assert (response.body, response.truncated, captured_items) == (b"0123", True, [b"0123456789"])


@on_intercepting_routes
@pytest.mark.parametrize("stage", ["request", "response"])
def test_observer_exception_or_redirect_does_not_affect_the_request(harness, site, stage):
    observer = Observer(stage, lambda *_: 1 / 0)
    page = open_observed_page(harness, observer)
    redirect_url = site.url("/api/old", status=302, headers={"Location": site.url("/api/new", text="here")})
    assert fetch_in_page(page, redirect_url) == [200, None, "here"]
    assert len(observer.observed) == 2


@on_intercepting_routes
def test_scripts_run_first_in_a_patched_document(harness):
    page = open_observed_page(harness, Observer("response", patch_title, path="/"))
    assert page.run_js("return [document.title, before]") == ["Patched", ["probe"]]


@pytest.mark.parametrize("harness", ["devtools"], indirect=True)
def test_patched_loopback_document_can_load_from_another_loopback_origin(harness, site):
    observer = Observer("response", patch_title, path="/")
    harness.set_scripts(make_script(host="127.0.0.1"), observer=observer)
    script_url = site.url("/library.js", host="localhost", scheme="http", text="window.isLoaded = true")
    page = harness.open_page(
        site.url(host="127.0.0.1", scheme="http", head=f'<script src="{script_url}"></script>')
    )
    page.tab.wait_for("document.readyState === 'complete'")
    assert page.run_js("return [document.title, window.isLoaded]") == ["Patched", True]
    page.tab.close()


def test_only_an_ip_address_or_localhost_gets_local_network_permissions():
    for host in ("127.0.0.2", "[::1]", "localhost", "app.localhost"):
        assert "loopback-network" in get_local_network_permissions(f"http://{host}:8000/")
    assert get_local_network_permissions("https://192.168.1.2/") == ("local-network",)
    for host in ("site.test", "localhost.site.test", "127.0.0.1.site.test", "93.184.216.34"):
        assert get_local_network_permissions(f"https://{host}/") == ()


def patch_title(_, response):
    return ResponsePatch(body=response.body.replace(b"Fixture", b"Patched"))
