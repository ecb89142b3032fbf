import json

import msgspec
import pytest

from hostactors.contract.plugins.manifest import Extractor
from hostactors.page_plugins.extractors import extract_resources
from hostactors.resources import resources
from hostactors.util.errors import RefusedError
from hostactors_store.resources import Technical
from tests.downloads.harness import (
    encode_resources,
    make_captured_resource,
    make_collection,
    make_minimal_plugin,
    make_resource,
    make_test_plugin,
)

PLUGIN = make_test_plugin()
URL = "http://127.0.0.1/f"


def replay_resources(*resource_fields, plugin=PLUGIN):
    return resources.merge_fixture_resources(
        plugin, map(resources.parse_resource, encode_resources(*resource_fields))
    )


def replay_resource(**fields):
    return replay_resources(make_resource("g", resource=fields))[0]


@pytest.mark.parametrize(
    ("resource", "rule"),
    [
        (make_resource("g", resource={"kind": " "}), "no kind"),
        (make_resource("g" * 513), "groupKey must be at most 512 bytes, got 513"),
        (make_resource("g", parent="g"), "must differ"),
        ({"kind": "file"}, "needs a groupKey"),
        (make_resource("g", id=""), "unique, nonempty id"),
        (make_resource("g", resource={"tracks": [{"id": "a"}, {"id": "a"}]}), "unique, nonempty id"),
        (make_resource("g", "/relative"), "absolute"),
        (make_resource("g", "file:///x"), "absolute"),
        (make_resource("g", extension="./x"), "extension"),
        (make_resource("g", extension="mp4"), "extension"),
        (make_resource("g", captureKey="k"), "if and only if"),
        (make_resource("g", executor="capture-file"), "if and only if"),
        (make_resource("g", processors=[{"type": "rot13"}]), "neither"),
        (make_resource("g", processors=[{"type": "xor-prefix", "options": {"key": "!"}}]), "base64"),
        (
            make_resource("g", processors=[{"type": "plugin-wasm", "options": {"processor": "other"}}]),
            "not declared",
        ),
        (make_resource("g", resource={"capabilities": ["a b"]}), "capability"),
        (make_resource("g", resource={"traits": ["a:b:c"]}), "trait"),
        (make_resource("g", resource={"preview": {"renderer": "video", "trackId": "x"}}), "names no track"),
        (
            make_resource("g", resource={"preview": {"renderer": "video", "audioTrackId": "x"}}),
            "audioTrackId",
        ),
        (make_resource("g", resource={"actions": [{"id": "other"}]}), "not declared"),
        (make_resource("g", resource={"actions": [{"id": "more"}] * 2}), "must be unique"),
        (
            make_resource("g", resource={"actions": [{"id": "more", "data": {"id": "x" * 32768}}]}),
            "data must be at most 32,768 bytes",
        ),
        (make_resource("g", title="x" * 2**20), "at most 1,048,576 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_resource_is_refused_with_its_rule(resource, rule):
    with pytest.raises(RefusedError, match=rule):
        replay_resources(resource)


@pytest.mark.parametrize(
    "resource",
    [
        make_captured_resource("g", "k"),
        make_resource("g", processors=[{"type": "xor-prefix", "options": {"key": "AA=="}}]),
    ],
)
def test_captures_and_processors_need_their_capability(resource):
    assert replay_resources(resource)
    with pytest.raises(RefusedError, match="capability"):
        replay_resources(resource, plugin=make_minimal_plugin("emit-resource"))


@pytest.mark.parametrize(
    "invalid_fields", [make_resource("g", size=1.5), {"technical": {"duration": 0.5}}, {"title": 7}, [], None]
)
def test_field_of_the_wrong_type_is_rejected(invalid_fields):
    with pytest.raises(ValueError, match="Expected"):
        resources.parse_resource(json.dumps(invalid_fields).encode())


@pytest.mark.parametrize("literal", ["9007199254740993", "0.12345678901234567890123", "[[-1e20]]"])
@pytest.mark.parametrize("template", ['{"metadata": {"id": %s}}', '{"actions": [{"data": {"id": %s}}]}'])
def test_inexact_number_is_rejected(template, literal):
    with pytest.raises(ValueError, match="cannot represent exactly"):
        resources.parse_resource((template % literal).encode())


def test_exact_numbers_are_preserved():
    metadata = {"id": 2**53 - 1, "ratio": 0.1, "distance": 1e300}
    assert replay_resource(metadata=metadata).metadata == metadata


def test_extractor_preserves_the_digits_of_inexact_numbers():
    template = {"url": {"path": "url"}, "metadata": {"ids": {"path": "ids"}}}
    extractor = msgspec.convert({"stage": "response", "format": "json", "resource": template}, Extractor)
    body = '{"url": "http://127.0.0.1/f", "ids": [9007199254740993, 0.12345678901234567890123, 7]}'
    [resource] = map(resources.parse_resource, extract_resources([extractor], body))
    assert resource.metadata == {"ids": ["9007199254740993", "0.12345678901234567890123", 7]}


def test_nulls_are_absent_except_in_the_plugins_own_data_and_unknown_fields_are_ignored():
    resource = replay_resource(title=None, preview=None, novel=1, metadata={"author": None})
    assert (resource.title, resource.preview, resource.metadata) == ("", None, {"author": None})


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"kind": "media.photo"}, "image"),
        ({"kind": "site.7z"}, "archive"),
        ({"kind": "gallery"}, "collection"),
        ({"kind": "site.text"}, "document"),
        ({"kind": "novel"}, "other"),
        ({"kind": "media.video", "primaryType": "audio"}, "audio"),
        ({"kind": "media.video", "primaryType": "photo"}, "other"),
        ({"kind": "stream.hls", "primaryType": "audio"}, "video"),
    ],
)
def test_primary_type_follows_the_kind_unless_it_is_given(fields, expected):
    assert replay_resource(**fields).primary_type == expected


def test_traits_and_technical_facts_are_derived():
    tracks = [
        {"id": "a", "role": "audio", "url": URL, "mime": "audio/mp4", "executor": "hls"},
        {"id": "v", "role": "video", "url": URL, "mime": "video/mp4", "extension": ".mp4", "codecs": "avc1"},
    ]
    resource = replay_resource(
        tracks=tracks, requiredTracks=["video", "audio"], traits=["site:x"], technical={"duration": 9}
    )
    assert resource.traits == (
        "site:x",
        "multiTrack",
        "mergeRequired",
        "downloadable",
        "segmented",
        "streaming",
    )
    assert resource.technical == Technical("video/mp4", "mp4", "avc1", 9)
    assert replay_resources(make_collection("c"))[0].traits == ("hasChildren",)


def test_resource_is_partial_until_every_required_role_has_a_source():
    video = make_resource("g", role="video", resource={"requiredTracks": ["video", "audio"]})
    assert replay_resources(video)[0].state == "partial"
    assert replay_resources(video, make_resource("g", "", id="a", role="audio"))[0].state == "partial"
    assert replay_resources(video, make_resource("g", id="a", role="audio"))[0].state == "ready"


def test_merge_retains_fields_that_are_empty_in_the_update():
    first_resource = make_resource(
        "g", role="video", size=5, width=2, headers={"A": "1", "B": "1"}, nonPersistentHeaders=["A"]
    )
    first_resource |= {
        "metadata": {"a": {"x": 1}, "b": 1},
        "actions": [{"id": "more"}],
        "lifecycle": {"expiresAt": 7},
    }
    updated_resource = make_resource(
        "g", "", title="", size=-1, width=3, headers={"A": "2"}, nonPersistentHeaders=["C"]
    )
    updated_resource |= {"metadata": {"a": {"y": 2}}, "capabilities": ["open"], "coverUrl": URL}
    [merged_resource] = replay_resources(first_resource, updated_resource)
    [track] = merged_resource.tracks
    assert (track.url, track.role, track.size, track.width, track.headers) == (URL, "video", 5, 3, {"A": "2"})
    assert track.non_persistent_headers == ("A", "C")
    assert (merged_resource.title, merged_resource.cover_url, merged_resource.metadata) == (
        "g",
        URL,
        {"a": {"y": 2}, "b": 1},
    )
    assert (
        merged_resource.capabilities,
        len(merged_resource.actions),
        merged_resource.lifecycle.expires_at,
    ) == (
        ("download", "open"),
        1,
        7,
    )


def test_replay_checks_after_merging_and_keeps_ungrouped_repeats():
    early_resource = make_resource("g", resource={"preview": {"renderer": "audio", "trackId": "late"}})
    assert (
        len(
            replay_resources(
                early_resource, make_resource("g", id="late"), make_resource(None), make_resource(None)
            )
        )
        == 3
    )


def test_plugin_cannot_choose_ids_or_impersonate_another_plugin():
    resource = replay_resource(id="mine", parentId="mine", source={"pluginId": "other", "pageUrl": URL})
    assert (resource.id, resource.parent_id) == (resources.make_group_id(PLUGIN.id, "g"), "")
    assert (resource.source.plugin_id, resource.source.page_url) == (PLUGIN.id, URL)
    assert resource.id != resources.make_group_id("other", "g")
