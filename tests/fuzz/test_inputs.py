"""Parsers of user and site input either accept it or raise their documented error."""

import csv
import io
import json
import re
from contextlib import suppress
from types import SimpleNamespace

import msgspec
import pytest
import trio
from hypothesis import example, given
from hypothesis import strategies as st

from hostactors.builtin_plugins.bilibili import links
from hostactors.cli import text
from hostactors.cli.inputs import parse_object, parse_pairs
from hostactors.contract.numbers import find_inexact_number
from hostactors.downloads.engine import playlists
from hostactors.downloads.engine.targets import Target
from hostactors.installer.sources import Source
from hostactors.limits.downloads import DOWNLOAD_LIMITS
from hostactors.page_plugins.preferences import parse_site
from hostactors.resources import resources
from hostactors.util.errors import RefusedError
from hostactors_bridge.documents import Document, DocumentLocation, LinkRegistry
from hostactors_bridge.matching import get_origin
from hostactors_bridge.proxy.policy import ForbiddenError, get_injection_policy
from tests.e2e.limits.harness import ORIGIN, make_nested_json
from tests.fuzz.strategies import (
    TEXTS,
    UNENCODABLE_VALUES,
    VALUES,
    allow_refused_error,
    fuzz_settings,
    mutate_document,
    splice_sequence,
)
from tests.support.plugins import make_object_schema, make_plugin

PLUGIN = make_plugin()
INPUT_SCHEMA = make_object_schema(
    text={"type": "string"},
    count={"type": "integer"},
    share={"type": "number"},
    flag={"type": "boolean"},
    tags={"type": "array", "items": {"type": "string"}},
    more={"type": "object"},
    either={"anyOf": [{"type": "integer"}, {"type": ["array", "null"]}]},
    any={},
)
NAMES = st.sampled_from([*INPUT_SCHEMA["properties"], " TAGS ", "unknown", ""])
FRAGMENTS = TEXTS | st.sampled_from(list(":/@?#%[],;='\"\\"))


@fuzz_settings
@given(st.lists(st.tuples(NAMES, TEXTS | VALUES.map(json.dumps)).map("=".join) | TEXTS, max_size=4))
@example([f"more={make_nested_json(2000)}"])
@example([f"any={make_nested_json(2000)}"])
def test_pairs_are_parsed_or_refused(pairs):
    with allow_refused_error():
        msgspec.json.encode(parse_pairs(pairs, INPUT_SCHEMA))


@fuzz_settings
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "text": TEXTS,
            "count": st.integers(),
            "share": st.floats(allow_nan=False, allow_infinity=False),
            "flag": st.booleans(),
            "tags": st.lists(TEXTS, max_size=3),
        },
    )
)
def test_pairs_round_trip(values):
    pairs = [f"{name}={value if name == 'text' else json.dumps(value)}" for name, value in values.items()]
    if find_inexact_number(values) is None:
        assert parse_pairs(pairs, INPUT_SCHEMA) == values
    else:
        with pytest.raises(RefusedError, match="cannot hold exactly"):
            parse_pairs(pairs, INPUT_SCHEMA)


@fuzz_settings
@given(splice_sequence('{"a": [1, "b\\n", {"c": null}]}', FRAGMENTS))
def test_input_file_is_parsed_or_refused(source):
    with allow_refused_error():
        assert parse_object(source, "The input").keys() == json.loads(source).keys()


@fuzz_settings
@given(st.lists(VALUES, min_size=2, max_size=4))
def test_row_is_escaped_in_csv_and_tsv(row):
    (cells,) = csv.reader(io.StringIO(text.format_csv([row])))
    for value, format_cell in zip(row, cells, strict=True):
        assert not (isinstance(value, str) and format_cell.lstrip().startswith(tuple("=+-@")))
    line = text.format_tsv([row])
    assert (line.count("\n"), line.count("\t"), line.count("\x1b")) == (1, len(row) - 1, 0)


CALL = {"executionId": "e", "revision": "r"}
FRAMES = [
    {"type": "hello", "version": 1, "script": PLUGIN.scripts[0].key, "url": f"{ORIGIN}/"},
    {"type": "handlers", "operations": ["op"]},
    {"type": "state", "id": 1, "url": f"{ORIGIN}/", "ready": True, "login": "required", "ticket": ""},
    {"type": "progress", "progress": 1} | CALL,
    {"type": "report", "outcome": "failed", "data": {"a": [1]}, "count": 1, "reason": "challenge"} | CALL,
    {"type": "send", "id": 2, "message": {"a": 1}},
    {"type": "capture", "id": 3, "action": "write", "key": "k", "data": "AAAA"},
]


def encode_batch(frames):
    return "\n".join("a" * 32 + json.dumps(frame) for frame in frames)


@fuzz_settings
@given(
    mutate_document(FRAMES, VALUES | UNENCODABLE_VALUES).map(encode_batch)
    | splice_sequence(encode_batch(FRAMES), FRAGMENTS)
)
def test_bridge_frames_are_well_formed_and_cannot_change_origin(batch):
    accepted_links, deliveries = [], []
    host = SimpleNamespace(get_scripts=lambda: PLUGIN.scripts, accept_link=accepted_links.append)
    transport = SimpleNamespace(send_line=lambda line, credit: deliveries.append(line))

    async def feed_batch():
        document = Document(LinkRegistry(host, "channel"), DocumentLocation(ORIGIN, True, "proxy"), transport)
        document.offer_credit()
        document.receive_batch(batch)

    trio.run(feed_batch)
    assert len(accepted_links) <= 1 and not any("\n" in line for line in deliveries)
    for link in accepted_links:
        assert get_origin(link.identity.url) == link.identity.origin == ORIGIN
        json.loads(msgspec.json.encode([frame for frame, _ in link.unread_frames]), parse_int=str)


RESOURCE = {
    "kind": "media.video",
    "title": "T",
    "groupKey": "g",
    "traits": ["a:b"],
    "capabilities": ["download"],
    "requiredTracks": ["video"],
    "metadata": {"collectionIndex": 1},
    "lifecycle": {"expiresAt": 1},
    "preview": {"renderer": "video", "trackId": "v"},
    "tracks": [{"id": "v", "role": "video", "url": f"{ORIGIN}/v", "size": 1, "headers": {"A": "b"}}],
}


@fuzz_settings
@given(mutate_document([RESOURCE, RESOURCE], VALUES | UNENCODABLE_VALUES))
def test_resource_is_redacted_or_refused(documents):
    try:
        parsed_resources = [resources.parse_resource(json.dumps(document).encode()) for document in documents]
    except ValueError:
        return
    with allow_refused_error():
        for resource in resources.sort_children(resources.merge_fixture_resources(PLUGIN, parsed_resources)):
            assert not any(track.headers for track in resources.redact_resource(resource, 0).tracks)


MASTER = """#EXTM3U
#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="a",DEFAULT=YES,URI="a"
#EXT-X-STREAM-INF:BANDWIDTH=1,AUDIO="a",RESOLUTION=1x1
v
"""
MEDIA = """#EXTM3U
#EXT-X-TARGETDURATION:2
#EXT-X-MEDIA-SEQUENCE:1
#EXT-X-KEY:METHOD=AES-128,URI="k",IV=0x1
#EXT-X-MAP:URI="m",BYTERANGE="1@0"
#EXT-X-PROGRAM-DATE-TIME:2027-01-02T00:00:00Z
#EXTINF:1.5,
#EXT-X-BYTERANGE:1@2
s
#EXT-X-ENDLIST
"""
TAGS = FRAGMENTS | st.sampled_from(["inf", "nan", *(f"\n{line}\n" for line in (MASTER + MEDIA).splitlines())])


@fuzz_settings
@given(st.just(MASTER) | splice_sequence(MASTER, TAGS), splice_sequence(MEDIA, TAGS))
@example(MASTER.replace("1x1\n", ""), MEDIA)
def test_playlist_segments_inherit_public_only(master, media):
    start = Target.parse(f"{ORIGIN}/master", public_only=True)

    def read_body(target):
        return target, (master if target == start else media).encode()

    with allow_refused_error():
        session = SimpleNamespace(source_target=start, limits=DOWNLOAD_LIMITS.transfer, read_body=read_body)
        for playlist in playlists.load_renditions(session, None):
            assert all(segment.target.public_only for segment in playlist.segments)


@fuzz_settings
@given(
    splice_sequence("https://user@Sub.site.test:8443/a/b.git?c=d#e", FRAGMENTS)
    | splice_sequence("file://host/a", FRAGMENTS)
)
@example("file://[host/a")
@example("ftp://site.test:21/a")
def test_url_is_normalized_or_refused(url):
    with allow_refused_error():
        target = Target.parse(url, public_only=True)
        assert target.url.isascii() and not set(target.url) & set(" \r\n\0")
    with allow_refused_error():
        assert parse_site(parse_site(url)) == parse_site(url)
    with allow_refused_error():
        Source.parse(url, "0" * 40)


@fuzz_settings
@given(
    splice_sequence("https://www.bilibili.com/video/BV1xx411c7mD/?p=2&a=b#c", FRAGMENTS)
    | splice_sequence("av170001", FRAGMENTS)
)
def test_video_link_is_parsed_or_refused(link_text):
    with allow_refused_error():
        link = links.parse_link(link_text)
        assert re.fullmatch(r"BV\w{10}|av\d+", link.video_id, re.ASCII) and link.part_number >= 1


@fuzz_settings
@given(
    splice_sequence(
        "script-src 'nonce-a' 'strict-dynamic'; connect-src wss://*.test:443/ 'self', sandbox", FRAGMENTS
    )
)
def test_csp_yields_a_safe_nonce_or_forbids_injection(header):
    with suppress(ForbiddenError):
        policy = get_injection_policy([header], ORIGIN, needs_link=True)
        assert policy.transports and not set(policy.nonce) & set("\"'<> ")
