import json
import shlex
from pathlib import Path

import pytest

from hostactors.downloads import ffmpeg_rules, plans
from hostactors.downloads.engine.spec import Wasm
from hostactors.resources import resources
from hostactors.util.errors import RefusedError
from tests.downloads.harness import (
    encode_resources,
    make_download_manifest,
    make_minimal_plugin,
    make_resource,
    make_test_plugin,
)
from tests.support.plugins import make_plugin

PLUGIN = make_test_plugin()
INPUT = {"id": "a", "executor": "http-file", "url": "http://127.0.0.1/f", "extension": ".ts"}


def parse_resource(resource_fields, plugin=PLUGIN):
    return resources.merge_fixture_resources(
        plugin, map(resources.parse_resource, encode_resources(resource_fields))
    )[0]


def parse_plan(plan, resource=None, plugin=PLUGIN):
    return plans.parse_plan(
        plugin, parse_resource(resource or make_resource("g"), plugin), json.dumps(plan).encode()
    )


def build_spec(plan, resource=None, plugin=PLUGIN, origin="https://site.test"):
    published_resource = parse_resource(resource or make_resource("g"), plugin)
    return plans.build_transfer_spec(
        plugin, parse_plan(plan, resource, plugin), published_resource, origin, "", Path
    )


def make_step_plan(executor, inputs=("a",), **options):
    step = {"id": "s", "executor": executor, "inputs": inputs, "options": options}
    return {"inputs": [INPUT], "pipeline": [step], "output": {"input": "s"}}


def test_default_plan_needs_exactly_one_track_with_a_source():
    tracks = [{"id": "not an identifier", "url": INPUT["url"], "extension": ".a"}, {"id": "empty"}]
    plan = parse_plan(None, make_resource("g", resource={"tracks": tracks}))
    assert (plan.inputs[0].url, plan.output.extension) == (INPUT["url"], ".a")
    with pytest.raises(RefusedError, match="exactly one"):
        parse_plan(None, make_resource("g", resource={"tracks": [*tracks, {"id": "b", "url": INPUT["url"]}]}))


def test_single_input_is_the_default_output():
    output = parse_plan({"inputs": [INPUT], "pipeline": None}).output
    assert (output.input, output.extension) == ("a", ".ts")


@pytest.mark.parametrize(
    ("plan", "rule"),
    [
        ({}, "no inputs"),
        ({"inputs": 7}, "malformed"),
        ({"inputs": [INPUT, INPUT]}, "unique identifier"),
        ({"inputs": [INPUT | {"id": "../a"}]}, "unique identifier"),
        ({"inputs": [INPUT | {"executor": ""}]}, "executor"),
        ({"inputs": [INPUT | {"url": "file:///x"}]}, "absolute"),
        ({"inputs": [INPUT | {"executor": "capture-file"}]}, "captureKey"),
        ({"inputs": [INPUT | {"headers": {"A": "1\r\nB: 2"}}]}, "invalid header"),
        ({"inputs": [INPUT | {"options": {"maxConnections": 0}}]}, "maxConnections"),
        ({"inputs": [INPUT | {"options": {"maxConnections": "2"}}]}, "maxConnections"),
        ({"inputs": [INPUT | {"options": {"suggestedFileName": 1}}]}, "suggestedFileName"),
        ({"inputs": [INPUT, INPUT | {"id": "b"}]}, "output.input"),
        ({"inputs": [INPUT], "output": {"extension": "./../x"}}, "output.extension"),
        ({"inputs": [INPUT], "output": {"processors": [{"type": "other"}]}}, "neither"),
        (make_step_plan("builtin.concat") | {"output": {}}, "output.input"),
        (make_step_plan("builtin.concat", ["s"]), "earlier"),
        (make_step_plan("builtin.concat", []), "earlier"),
        (make_step_plan("http-file"), "executor"),
        (make_step_plan("builtin.media.remux", extension="/x"), "extension"),
        (make_step_plan("builtin.media.extract_audio", ["a", "a"]), "one input"),
        (make_step_plan("plugin.ffmpeg", args=[1]), "list of strings"),
        (make_step_plan("plugin.ffmpeg", args=["-i", "/x", "{{output}}"]), "value of -i"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_plan_is_refused_with_its_rule(plan, rule):
    with pytest.raises(RefusedError, match=rule):
        parse_plan(plan)


@pytest.mark.parametrize(
    ("plan", "capability"),
    [
        (make_step_plan("builtin.media.mux"), "media.basic"),
        (make_step_plan("plugin.ffmpeg", args=["-i", "{{input.0}}", "{{output}}"]), "media.ffmpeg"),
        ({"inputs": [INPUT | {"executor": "ffmpeg-hls"}]}, "media.ffmpeg.network"),
        ({"inputs": [{"id": "a", "executor": "capture-file", "captureKey": "k"}]}, "capture-response-body"),
    ],
)
def test_each_executor_needs_its_capability(plan, capability):
    assert parse_plan(plan)
    with pytest.raises(RefusedError, match=capability):
        parse_plan(plan, plugin=make_minimal_plugin("emit-resource"))


@pytest.mark.parametrize(
    "arguments",
    [
        "-c copy -map 0:v:0 -map 0:a? -movflags +faststart -f mp4 -y",
        "-vf scale=iw/2:-2,fps=30000/1001 -preset fast -b:a 192k -ss 00:00:01.5",
        "-filter_complex '[0:v]crop=(iw-2)/2:ih[a];[a][a]concat=n=2:v=1[v]' -map [v]",
        "-metadata 'title=A movie: wait... AC/DC' -bsf:a aac_adtstoasc",
    ],
)
def test_ordinary_ffmpeg_arguments_pass(arguments):
    assert not ffmpeg_rules.find_violation(["-i", "{{input.0}}", *shlex.split(arguments), "{{output}}"], 1)


@pytest.mark.parametrize(
    "arguments",
    [
        *(
            "/tmp/second.mp4",
            "../second.mp4",
            "a/../../b",
            "~/x",
            "file:x",
            "tcp:host:1",
            "http://host/",
            "pipe:1",
        ),
        *(
            "-i other.mp4",
            "-i {{input.1}}",
            "{{input.0}}",
            "{{output}}",
            "-report",
            "-attach x",
            "-progress x",
        ),
        *("-dump_attachment:t x", "-filter_script:v x", "-filter_complex_script x", "-/vf x", "-fpre x"),
        *("-protocol_whitelist all", "-f lavfi -i {{input.0}}", "-f tee a.mp4", "-f concat -i {{input.0}}"),
        *(
            "-vf subtitles=/x",
            "-vf \"drawtext=textfile='/x'\"",
            r"-vf 'drawtext=textfile=\/x'",
            "-vf movie=x",
        ),
        *(
            "-vf 'null, zmq'",
            r"-vf 'subtitles=tcp\:host\:1'",
            "-vf subtitles=.\\\\./x",
            "-x264-params stats=/x",
        ),
        "-y " * 254,
    ],
    ids=lambda arguments: arguments[:30],
)
def test_ffmpeg_arguments_that_escape_the_work_directory_are_rejected(arguments):
    assert ffmpeg_rules.find_violation(["-i", "{{input.0}}", *shlex.split(arguments), "{{output}}"], 1)


def test_unused_inputs_are_not_fetched():
    spec = build_spec({"inputs": [INPUT, INPUT | {"id": "b"}], "output": {"input": "b"}})
    assert [source.id for source in spec.sources] == ["b"]


def test_module_gets_its_options_sorted_and_without_its_own_name():
    options = {"z": {"b": 1, "a": "é"}, "processor": "invert", "a": None}
    [wasm] = (
        build_spec(None, make_resource("g", processors=[{"type": "plugin-wasm", "options": options}]))
        .sources[0]
        .transforms
    )
    assert wasm == Wasm(PLUGIN.read("p.wasm"), '{"a":null,"z":{"a":"é","b":1}}'.encode())


def test_secret_headers_become_credentials_and_the_page_is_the_referer():
    resource_fields = make_resource(
        "g", headers={"X-Sign": "1", "cookie": "2", "Accept": "3"}, nonPersistentHeaders=["x-SIGN"]
    )
    [source] = build_spec(None, resource_fields).sources
    assert source.credentials == {"X-Sign": "1", "cookie": "2"}
    assert source.headers == {"Referer": "https://site.test/", "Accept": "3"}


@pytest.mark.parametrize(
    ("domain", "origin", "url", "public_only"),
    [
        ("site.test", "https://site.test", "http://127.0.0.1/f", True),
        ("*", "https://site.test", "http://127.0.0.1/f", True),
        ("*", "https://site.test", "http://site.test/f", False),
        ("*", "http://localhost:8000", "http://127.0.0.1/f", False),
        ("*.site.test", "https://www.site.test", "http://files.site.test/f", False),
    ],
)
def test_public_page_reaches_only_the_local_hosts_that_its_plugin_names(domain, origin, url, public_only):
    manifest = make_download_manifest(["emit-resource"], pageScripts=[], operations={}, actions={})
    manifest["permissions"]["domains"] = [domain]
    assert (
        build_spec(None, make_resource("g", url), make_plugin(manifest), origin).sources[0].public_only
        is public_only
    )
