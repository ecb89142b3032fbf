"""Traffic matching, capability checks on hook results, and extractors."""

import json

import pytest

from hostactors.page_plugins.extractors import select_values
from hostactors.page_plugins.observations import TrafficMatch
from hostactors.page_plugins.traffic import TrafficObserver
from hostactors_bridge.traffic import BodyLimits, Request, Response, ResponsePatch, SyntheticResponse
from tests.support.plugins import make_manifest, make_plugin, write_plugin

REQUEST = Request("POST", "https://site.test:8443/a%20b/list?page=2", {"Cookie": ["s=1"]}, b"sent")
RESPONSE = Response(200, {"Content-Type": ["application/json; charset=utf-8"]}, b"original")
READ = ["observe-response", "read-response-body"]
MODIFY = [*READ, "modify-response"]


def make_observer_manifest(capabilities, id="test.site", body_limit=0, **fields):
    permissions = {"domains": ["site.test"], "capabilities": capabilities, "bodyLimit": body_limit}
    return make_manifest(id, permissions=permissions, pageScripts=[], **fields)


def create_observer(services):
    plugins = services.plugins
    return TrafficObserver(lambda: plugins.catalogue, plugins.hooks, services.resource_service)


async def install_observer(harness, document, body=""):
    main = f"function onObservation(obs, api) {{ {body} }}"
    directory = write_plugin(harness.directory / document["id"], document, main=main)
    await harness.approve_review(await harness("review_plugin_install", source=str(directory)))
    return create_observer(harness.host)


@pytest.mark.parametrize(
    ("rule", "at_request", "at_response"),
    [
        ({}, True, True),
        ({"stage": "request"}, True, False),
        ({"host": "SITE.test", "path": "/a b/*", "url": "*:8443/*?page=*", "method": "post"}, True, True),
        ({"path": "/a b/list?page=2"}, False, False),
        ({"host": "*.site.test"}, False, False),
        ({"method": "GET"}, False, False),
        ({"contentTypes": ["text/*", "application/json*"]}, False, True),
        ({"contentTypes": ["application/json"]}, False, False),
    ],
)
def test_rule_matches_only_if_all_its_fields_match(rule, at_request, at_response):
    plugin = make_plugin(make_observer_manifest(["observe-request", "observe-response"], match=[rule]))
    assert [
        TrafficMatch.find_match(plugin, REQUEST, response) is not None for response in (None, RESPONSE)
    ] == [
        at_request,
        at_response,
    ]


def test_rule_is_limited_by_domains_and_capabilities():
    plugin = make_plugin(make_observer_manifest(["observe-response"], match=[{"host": "*"}]))
    assert TrafficMatch.find_match(plugin, Request("GET", "https://bank.test/", {}), RESPONSE) is None
    assert TrafficMatch.find_match(plugin, REQUEST, None) is None
    assert not TrafficMatch.find_match(plugin, REQUEST, RESPONSE).reads_response


async def test_filters_and_body_limits_cover_only_declared_rules(harness):
    traffic = create_observer(harness.host)
    assert traffic.get_filters() == ()
    rules = [{"path": "/a b/*", "readBody": False}, {"path": "/body"}]
    await install_observer(harness, make_observer_manifest(READ, body_limit=10, match=rules))
    filters = traffic.get_filters()
    assert [(traffic_filter.stage, traffic_filter.rule.path) for traffic_filter in filters] == [
        ("response", "/a b/*"),
        ("response", "/body"),
    ]
    assert traffic.get_body_limits(REQUEST, RESPONSE) == BodyLimits(0, 0)
    assert traffic.get_body_limits(Request("GET", "https://site.test/body", {}), RESPONSE) == BodyLimits(
        0, 10
    )
    assert traffic.get_body_limits(Request("GET", "https://site.test/other", {}), RESPONSE) is None
    await harness("set_plugin_enabled", pluginId="mediawiki", enabled=False)
    assert traffic.get_filters() is filters


async def test_observation_has_the_documented_fields_and_truncated_bodies(harness):
    capabilities = [*READ, "observe-request", "read-request-body"]
    traffic = await install_observer(
        harness,
        make_observer_manifest(capabilities, body_limit=4),
        "return {diagnostics: [JSON.stringify(obs)]}",
    )
    assert await traffic.observe_response(REQUEST, RESPONSE) is None
    (entry,) = await harness("read_plugin_journal", pluginId="site")
    request = {"method": "POST", "url": REQUEST.url, "host": "site.test:8443", "path": "/a b/list"}
    response = {"statusCode": 200, "headers": RESPONSE.headers, "contentType": RESPONSE.content_type}
    assert json.loads(entry["text"]) == {
        "stage": "response",
        "settings": {},
        "request": request | {"headers": REQUEST.headers, "body": "sent"},
        "response": response | {"body": "orig", "truncated": True},
    }


async def test_patches_are_chained_errors_are_skipped_and_stop_ends_the_chain(harness):
    hook_template = (
        "return {patch: {body: obs.response.body + ' %s', headers: {'x-by': '%s'}}, decision: '%s'}"
    )
    await install_observer(
        harness,
        make_observer_manifest(MODIFY, "test.last", priority=-1),
        hook_template % ("last", "last", "continue"),
    )
    await install_observer(
        harness, make_observer_manifest(MODIFY, "test.second"), hook_template % ("second", "second", "stop")
    )
    await install_observer(harness, make_observer_manifest(MODIFY, "test.broken", priority=1), "throw 1")
    traffic = await install_observer(
        harness,
        make_observer_manifest(MODIFY, "test.first", priority=2),
        hook_template % ("first", "first", ""),
    )
    expected = ResponsePatch(headers={"X-By": "second"}, body=b"original first second")
    assert await traffic.observe_response(REQUEST, RESPONSE) == expected


@pytest.mark.parametrize(
    ("document", "hook_result", "reason"),
    [
        (make_observer_manifest(READ), "patch: {body: ''}", "modify-response"),
        (make_observer_manifest(MODIFY, body_limit=4), "patch: {body: ''}", "bodyLimit"),
        (make_observer_manifest(MODIFY, body_limit=8), "patch: {body: '123456789'}", "over 8 bytes"),
        (make_observer_manifest(MODIFY), "patch: {headers: {a: 'b\\r\\nSet-Cookie: c'}}", "header"),
        (make_observer_manifest(MODIFY), "patch: {statusCode: 99}", "statusCode"),
        (make_observer_manifest(["observe-request"]), "syntheticResponse: {}", "intercept-request"),
        (
            make_observer_manifest(["observe-request", "intercept-request"]),
            "syntheticResponse: {body: 'x'.repeat(2 ** 20 + 1)}",
            "over",
        ),
    ],
)
async def test_disallowed_result_field_is_ignored_and_logged(harness, document, hook_result, reason):
    traffic = await install_observer(harness, document, f"return {{{hook_result}, captures: [{{key: 'k'}}]}}")
    assert await traffic.observe_request(REQUEST) is None
    assert await traffic.observe_response(REQUEST, RESPONSE) is None
    (entry,) = await harness("read_plugin_journal", pluginId="site")
    assert reason in entry["text"]


async def test_synthetic_response_status_defaults_to_200(harness):
    document = make_observer_manifest(["observe-request", "intercept-request"])
    traffic = await install_observer(harness, document, "return {syntheticResponse: {body: 'é'}}")
    assert await traffic.observe_request(REQUEST) == SyntheticResponse(200, {}, "é".encode())


async def test_paused_plugin_intercepts_no_traffic(harness):
    traffic = await install_observer(harness, make_observer_manifest(READ), "throw 1")
    for _ in range(3):
        assert traffic.get_body_limits(REQUEST, RESPONSE)
        await traffic.observe_response(REQUEST, RESPONSE)
    assert traffic.get_body_limits(REQUEST, RESPONSE) is None


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("$.a.0.b", [1]),
        ("a[*].b", [1, [2, 3]]),
        ("a[*].b[*]", [2, 3]),
        ("a.9", []),
        ("a.b", []),
    ],
)
def test_path_selects_from_objects_and_arrays(path, expected):
    assert select_values({"a": [{"b": 1}, {"b": [2, 3]}, 4]}, path) == expected


def test_empty_path_selects_the_root():
    assert select_values([1], "") == select_values([1], "$") == [[1]]
    assert select_values([1, 2], "$[*]") == [1, 2]


async def test_extractor_creates_a_resource_for_each_item_with_a_url(harness):
    template = {
        "url": {"path": "file.url"},
        "title": {"path": "$.name"},
        "size": {"path": "file.bytes"},
        "kind": {"value": "media.video"},
        "preview": {"value": "video"},
        "metadata": {"tags": {"path": "tags"}},
    }
    extractor = {"stage": "response", "format": "json", "root": "$.items[*]", "resource": template}
    traffic = await install_observer(
        harness,
        make_observer_manifest([*READ, "emit-resource"], runtime="declarative", extractors=[extractor]),
    )
    items = [
        {"name": 7, "tags": ["a"], "file": {"url": "https://cdn.test/1.mp4", "bytes": "12"}},
        {"name": "none"},
    ]
    for body in (b"<html>", json.dumps({"items": items}).encode()):
        await traffic.observe_response(REQUEST, Response(200, {}, body))
    (resource,) = (await harness("list_resources"))["items"]
    (track,) = resource["tracks"]
    assert (resource["title"], resource["metadata"], resource["requiredTracks"]) == (
        "7",
        {"tags": ["a"]},
        ["video"],
    )
    assert (track["id"], track["role"], track["size"]) == ("primary", "video", 12)
    assert (resource["preview"]["mode"], resource["state"]) == ("proxy", "ready")
    assert len(harness.host.plugins.hooks.pool) == 0
