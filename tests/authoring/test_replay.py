"""Tests the replay fixture format, and that each expectation can fail."""

import json

import pytest
import yaml

from hostactors.authoring import scaffold
from hostactors.authoring.replay import replay_fixture
from tests.support.plugins import make_manifest, make_object_schema, make_operation, write_plugin
from tests.support.sessions import assert_refused

HOOKS = """
function onObservation({request, response, settings}, api) {
  if (request.path === "/api") {
    const {id, url} = JSON.parse(response.body);
    api.correlate.register({groupKey: id, trackId: "v", aliases: [url]});
    api.emit({kind: "media.video", groupKey: id});
    return;
  }
  const [{groupKey}] = api.correlate.find(request.url);
  const processors = [{type: "xor-prefix", options: {key: "AQ=="}}];
  const resources = [{groupKey, tracks: [{id: "v", url: request.url, processors}]}];
  return {resources, decision: "stop", patch: {body: `${settings.word} ${response.body}`}};
}
function onPageMessage(message, context) {
  if (!message.operationId) return {ok: true, data: context.origin};
  const {url} = message.data;
  if (url === "wrong") return {ok: true, data: {url: 1}};
  return {ok: true, resources: [{kind: "document", groupKey: "d", tracks: [{id: "f", url}]}]};
}
"""
MANIFEST = make_manifest(
    capabilities=["observe-response", "read-response-body", "emit-resource", "process-download"],
    match=[{"path": "/api"}, {"contentTypes": ["video/*"], "readBody": False}],
    settingsSchema={"properties": {"word": {"default": "default"}}},
    operations={
        "save": make_operation(outputSchema=make_object_schema(url={"type": "string"}), effects=["publish"])
    },
)
VIDEO = "https://site.test/1.mp4"
OBSERVATIONS = [
    {
        "stage": "response",
        "request": {"url": "https://site.test/api", "host": "site.test", "headers": {"accept": ["*/*"]}},
        "response": {"statusCode": 200, "body": json.dumps({"id": "one", "url": VIDEO})},
    },
    {
        "stage": "response",
        "request": {"url": VIDEO},
        "response": {"contentType": "video/mp4", "body": "not to be read"},
        "settings": {"word": "overlaid"},
    },
]
EXPECTED = {
    "resourceCount": 1,
    "resourceUrls": [VIDEO],
    "processorTypes": ["xor-prefix"],
    "decision": "stop",
    "patchBodyContains": "overlaid undefined",
}


async def run_fixture(tmp_path, fixture, directory=None):
    output_lines, file = [], tmp_path / "fixture.yaml"
    file.write_text(yaml.safe_dump(fixture))
    try:
        await replay_fixture(
            directory or write_plugin(tmp_path / "plugin", MANIFEST, main=HOOKS), file, output_lines.append
        )
    finally:
        print(*output_lines)


def make_result_fixture(url):
    return {"result": {"operationId": "save", "data": {"url": url}}}


@pytest.mark.parametrize(
    "fixture",
    [
        {"observations": OBSERVATIONS, "expected": EXPECTED},
        {"observation": OBSERVATIONS[0], "expected": {"resourceCount": 1}},
        {
            "message": {},
            "pageUrl": "http://site.test:81/a",
            "expected": {"ok": True, "data": "http://site.test:81"},
        },
        make_result_fixture(VIDEO)
        | {"expected": {"data": {"url": VIDEO}, "resourceUrls": [VIDEO], "autoDownload": False}},
    ],
    ids=["observations", "observation", "message", "result"],
)
async def test_fixture_fails_for_each_wrong_expectation(tmp_path, fixture):
    await run_fixture(tmp_path, fixture)
    wrong_values = {
        "resourceCount": 0,
        "resourceUrls": ["https://site.test/2"],
        "processorTypes": [],
        "ok": False,
    }
    for name in fixture["expected"]:
        value = wrong_values.get(name, True if name == "autoDownload" else "other")
        with assert_refused("fixture_failed", f"expected.{name}"):
            await run_fixture(tmp_path, fixture | {"expected": {name: value}})


@pytest.mark.parametrize(
    ("recorded_fields", "expected_text"),
    [
        ({}, "[site.test:8080 /api]"),
        ({"host": "site.test", "path": "/recorded"}, "[site.test /recorded]"),
    ],
)
async def test_hooks_receive_the_request_port_and_an_empty_track_url(
    tmp_path, recorded_fields, expected_text
):
    hooks = """
    function onObservation({request}) {
      const resources = [{kind: "other", groupKey: "g", tracks: [{id: "a"}, {id: "b", url: request.url}]}];
      return {resources, patch: {body: `[${request.host} ${request.path}]`}};
    }
    function createDownloadPlan({resource}) {
      if (resource.tracks[0].url !== "") throw new Error("track.url is not an empty string");
      return null;
    }
    """
    request = {"url": "https://site.test:8080/api"} | recorded_fields
    fixture = {
        "observation": {"stage": "response", "request": request, "response": {}},
        "expected": {"patchBodyContains": expected_text, "processorTypes": []},
    }
    await run_fixture(tmp_path, fixture, write_plugin(tmp_path / "plugin", MANIFEST, main=hooks))


@pytest.mark.parametrize(
    ("fixture", "expected_text"),
    [
        ({}, "needs an observation"),
        ({"observation": OBSERVATIONS[0] | {"request": {"url": "https://other.test/api"}}}, "does not match"),
        ({"result": {"operationId": "other"}}, "must be one of save"),
        (make_result_fixture(5), "data.url"),
        (make_result_fixture("wrong"), "the result of onPageMessage"),
        (make_result_fixture("https://other.test/file"), "other.test"),
    ],
)
async def test_replay_applies_host_validation(tmp_path, fixture, expected_text):
    with assert_refused("fixture_failed", expected_text):
        await run_fixture(tmp_path, fixture)


async def test_hook_exception_is_printed(tmp_path, capsys):
    with assert_refused("fixture_failed", "threw"):
        await run_fixture(tmp_path, {"observation": OBSERVATIONS[1]})
    (frame,) = capsys.readouterr().out.splitlines()[1:]
    assert frame.startswith("    at onObservation (main.js:")


@pytest.mark.parametrize("fixture", [{"expected": {"resourcesCount": 5}}, {"expect": {"resourceCount": 5}}])
async def test_misspelled_expectation_is_refused(tmp_path, fixture):
    with assert_refused("invalid_fixture", "did you mean"):
        await run_fixture(tmp_path, make_result_fixture(VIDEO) | fixture)


@pytest.mark.parametrize(
    ("call", "expected_text"),
    [
        (
            {"input": {"text": "a b"}, "expected": {"words": 3}},
            "calls[0].expected.words: is 3, but the plugin gave 2",
        ),
        ({"input": {}}, "count_words failed"),
        ({"input": {"text": ""}, "fails": True}, "did not fail"),
    ],
)
async def test_session_plugin_call_must_match_its_expectation(tmp_path, call, expected_text):
    scaffold.create_plugin(tmp_path / "words", "session", None, None, "example.com")
    with assert_refused("fixture_failed", expected_text):
        await run_fixture(tmp_path, {"calls": [{"tool": "count_words"} | call]}, tmp_path / "words")
