"""Pure functions that parse, merge, normalize and validate resources."""

import hashlib
import math
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import asdict, replace

from hostactors.contract.numbers import decode_exact_json, find_inexact_number
from hostactors.contract.plugins.catalogue import Plugin
from hostactors.contract.plugins.manifest import is_extension, is_identifier
from hostactors.contract.projection import is_credential_name
from hostactors.contract.redaction import redact_record
from hostactors.contract.schema import is_too_deep
from hostactors.limits.calls import CALL_LIMITS
from hostactors.limits.downloads import DOWNLOAD_LIMITS
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.resources import processors
from hostactors.util.errors import RefusedError
from hostactors_bridge.matching import ParsedUrl
from hostactors_store.resources import Action, Preview, Resource, Source, Technical, Track

COLLECTION_KIND = "media.collection"
_PRIMARY_TYPES = {
    **{name: name for name in ("video", "audio", "image", "document", "archive", "collection", "other")},
    **dict.fromkeys(("photo", "picture"), "image"),
    **dict.fromkeys(("pdf", "text"), "document"),
    **dict.fromkeys(("zip", "rar", "7z"), "archive"),
    "gallery": "collection",
}
#: Fields with plugin-defined content, in which null values are preserved.
_FREE_FORM_FIELDS = ("metadata", "data", "options")


def decode_hook_json[T](raw: Raw | bytes, result_type: type[T]) -> T:
    """Decode a hook's JSON, treating null as absent. Raise `ValueError` if it is not a `result_type`."""
    try:
        if is_too_deep(value := decode_exact_json(raw)):
            raise ValueError(
                f"the JSON is nested too deeply: the limit is {PLUGIN_LIMITS.value_depth_max} levels"
            )
        return msgspec.convert(_remove_nulls(value), result_type)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(str(error)) from None


def parse_resource(raw: Raw | bytes) -> Resource:
    """Decode a resource. Raise `ValueError` for a field of the wrong type, or an inexact number."""
    resource = decode_hook_json(raw, Resource)
    check_numbers(resource)
    return resource


def check_numbers(resource: Resource) -> None:
    """Raise `ValueError` if plugin-defined data has a number that JavaScript has rounded or would round."""
    for field, value in (
        ("metadata", resource.metadata),
        ("action data", [action.data for action in resource.actions]),
    ):
        if find_inexact_number(value) is not None:
            raise ValueError(f"{field} has a number that JavaScript cannot represent exactly; use a string")


def _remove_nulls(value: Any) -> Any:
    if isinstance(value, list):
        return [_remove_nulls(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: child if key in _FREE_FORM_FIELDS else _remove_nulls(child)
        for key, child in value.items()
        if child is not None
    }


def compute_digest(*parts: str) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]


def make_group_id(plugin_id: str, group_key: str) -> str:
    """Derive a resource ID from its group key, so that a child can be published before its parent."""
    return compute_digest(plugin_id, "group", group_key)


def assign_identity(plugin: Plugin, resource: Resource) -> Resource:
    """Set the IDs, the deduplication key and the plugin fields of `source`, which the host controls."""
    group_key, parent_key = resource.group_key.strip(), resource.parent_group_key.strip()
    track = get_primary_track(resource) or Track()
    dedupe_key = resource.dedupe_key or (
        make_group_id(plugin.id, group_key) if group_key else compute_digest(track.url or track.capture_key)
    )
    return replace(
        resource,
        id=make_group_id(plugin.id, group_key)
        if group_key
        else compute_digest(plugin.id, "single", dedupe_key),
        group_key=group_key,
        parent_group_key=parent_key,
        parent_id=parent_key and make_group_id(plugin.id, parent_key),
        dedupe_key=dedupe_key,
        source=replace(
            resource.source, plugin_id=plugin.id, plugin_version=plugin.version, plugin_digest=plugin.digest
        ),
        children=(),
    )


def merge_resources(old_resource: Resource, new_resource: Resource) -> Resource:
    _check_track_ids(new_resource)
    tracks = {track.id: track for track in old_resource.tracks}
    for track in new_resource.tracks:
        tracks[track.id] = _merge_tracks(tracks[track.id], track) if track.id in tracks else track
    return replace(
        _overlay_fields(old_resource, new_resource),
        source=old_resource.source,
        tracks=tuple(tracks.values()),
        traits=_unite_values(old_resource.traits, new_resource.traits),
        required_tracks=_unite_values(old_resource.required_tracks, new_resource.required_tracks),
        capabilities=_unite_values(old_resource.capabilities, new_resource.capabilities),
        metadata=old_resource.metadata | new_resource.metadata,
        technical=old_resource.technical
        if new_resource.technical in (None, Technical())
        else new_resource.technical,
        lifecycle=replace(
            old_resource.lifecycle,
            expires_at=new_resource.lifecycle.expires_at or old_resource.lifecycle.expires_at,
        ),
    )


def _merge_tracks(old_track: Track, new_track: Track) -> Track:
    # A header stays non-persistent even if an update omits it from `nonPersistentHeaders`.
    header_names = _unite_values(old_track.non_persistent_headers, new_track.non_persistent_headers)
    return replace(_overlay_fields(old_track, new_track), non_persistent_headers=header_names)


def _overlay_fields[S: Struct](old_struct: S, new_struct: S) -> S:
    nonempty_fields = {
        name: value
        for name, value in asdict(new_struct).items()
        if (value > 0 if type(value) is int else value)
    }
    return replace(old_struct, **nonempty_fields)


def _unite_values(old_values: Iterable[str], new_values: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*old_values, *new_values]))


def get_primary_track(resource: Resource) -> Track | None:
    candidates = (track for track in resource.tracks if track.role in ("", "primary", "video"))
    return next(candidates, next(iter(resource.tracks), None))


def list_preview_tracks(resource: Resource) -> list[Track]:
    """Return the track to preview, by default the primary one, followed by its paired audio track if any."""
    preview, tracks = resource.preview or Preview(), {track.id: track for track in resource.tracks}
    main_track = tracks.get(preview.track_id) or get_primary_track(resource)
    audio_track = tracks.get(preview.audio_track_id)
    return [track for track in (main_track, None if audio_track is main_track else audio_track) if track]


def derive_fields(resource: Resource) -> Resource:
    """Apply track defaults, and compute `technical`, `primary_type`, `traits` and `state`."""
    tracks = tuple(
        replace(track, role=track.role or "primary", executor=track.executor or "http-file")
        for track in resource.tracks
    )
    technical, primary_track = resource.technical or Technical(), get_primary_track(resource)
    if primary_track and not technical.mime:
        technical = Technical(
            primary_track.mime,
            technical.container or primary_track.extension.removeprefix("."),
            technical.codecs or primary_track.codecs,
            technical.duration,
        )
    available_roles = {track.role for track in tracks if track.url or track.capture_key}
    return replace(
        resource,
        tracks=tracks,
        technical=technical,
        primary_type=_derive_primary_type(resource),
        traits=_unite_values(resource.traits, _derive_traits(resource)),
        state="ready" if available_roles.issuperset(resource.required_tracks) else "partial",
    )


def _derive_primary_type(resource: Resource) -> str:
    if resource.kind in ("stream.live", "stream.hls"):
        return "video"
    if resource.primary_type:
        return resource.primary_type if resource.primary_type in _PRIMARY_TYPES.values() else "other"
    return _PRIMARY_TYPES.get(resource.kind.rpartition(".")[2].lower(), "other")


def _derive_traits(resource: Resource) -> list[str]:
    executors = {track.executor for track in resource.tracks}
    is_segmented = "hls" in executors or resource.kind == "stream.hls"
    is_live = "ffmpeg-hls" in executors or resource.kind == "stream.live"
    conditions = {
        "hasChildren": resource.kind == COLLECTION_KIND,
        "multiTrack": len(resource.tracks) > 1,
        "mergeRequired": len(set(resource.required_tracks)) > 1,
        "downloadable": "download" in resource.capabilities,
        "previewable": "preview" in resource.capabilities,
        "encrypted": any(track.processors for track in resource.tracks),
        "segmented": is_segmented,
        "streaming": is_segmented or is_live,
        "live": is_live,
    }
    return [trait for trait, condition in conditions.items() if condition]


def _check_rule(condition: object, rule: str) -> None:
    if not condition:
        raise RefusedError("invalid_resource", f"A resource is invalid: {rule}.")


def _check_track_ids(resource: Resource) -> None:
    ids = {track.id for track in resource.tracks if track.id}
    _check_rule(len(ids) == len(resource.tracks), "each track needs a unique, nonempty id")


def validate_resource(plugin: Plugin, resource: Resource) -> None:
    """Raise `RefusedError` if `resource` is invalid. The message contains no text from the site."""
    _check_rule(resource.kind.strip(), "it has no kind")
    for field, key in ("groupKey", resource.group_key), ("parentGroupKey", resource.parent_group_key):
        _check_size(field, key.encode(), DOWNLOAD_LIMITS.group_key_bytes_max)
    is_self_parent = resource.group_key and resource.group_key == resource.parent_group_key
    _check_rule(not is_self_parent, "parentGroupKey must differ from groupKey")
    _check_rule(resource.tracks or resource.group_key, "without tracks it needs a groupKey")
    _check_track_ids(resource)
    for track in resource.tracks:
        _check_track(plugin, track)
    _check_rule(all(map(is_identifier, resource.capabilities)), "each capability must be an identifier")
    for trait in resource.traits:
        _check_rule(all(map(is_identifier, trait.split(":", 1))), "a trait must be `name` or `prefix:name`")
    if preview := resource.preview:
        _check_rule(is_identifier(preview.renderer), "preview.renderer must be an identifier")
        track_ids = ("", *(track.id for track in resource.tracks))
        _check_rule(preview.track_id in track_ids, "preview.trackId names no track")
        _check_rule(preview.audio_track_id in track_ids, "preview.audioTrackId names no track")
    _check_rule(
        len({action.id for action in resource.actions}) == len(resource.actions), "action ids must be unique"
    )
    for action in resource.actions:
        _check_action(plugin, action)
    _check_size("its JSON", msgspec.json.encode(resource), DOWNLOAD_LIMITS.resource_bytes_max)


def _check_size(field: str, value: bytes, bytes_max: int) -> None:
    _check_rule(len(value) <= bytes_max, f"{field} must be at most {bytes_max:,} bytes, got {len(value):,}")


def _check_track(plugin: Plugin, track: Track) -> None:
    _check_rule(not track.url or ParsedUrl.parse(track.url), "a track's url must be an absolute http(s) URL")
    _check_rule(
        is_extension(track.extension), "a track's extension must be a dot and up to 19 plain characters"
    )
    is_captured = track.executor == "capture-file"
    _check_rule(
        is_captured == bool(track.capture_key),
        "a track must have a captureKey if and only if its executor is capture-file",
    )
    _check_rule(
        not is_captured or "capture-response-body" in plugin.capabilities,
        "a captured track needs the capability capture-response-body",
    )
    processors.validate_processors(plugin, track.processors)


def _check_action(plugin: Plugin, action: Action) -> None:
    declared_action = plugin.manifest.actions.get(action.id)
    _check_rule(declared_action, "an action is not declared in the manifest")
    is_input = declared_action is not None and declared_action.kind == "operation"
    bytes_max = CALL_LIMITS.input_bytes_max if is_input else DOWNLOAD_LIMITS.action_data_bytes_max
    _check_size("an action's data", msgspec.json.encode(action.data), bytes_max)


def merge_fixture_resources(plugin: Plugin, resources: Iterable[Resource]) -> list[Resource]:
    """Merge the resources that a fixture publishes by `groupKey`, then validate the results."""
    merged_resources: dict[str | int, Resource] = {}
    for index, published_resource in enumerate(resources):
        resource = assign_identity(plugin, published_resource)
        key = resource.group_key or index
        merged_resources[key] = (
            merge_resources(merged_resources[key], resource) if key in merged_resources else resource
        )
    derived_resources = [derive_fields(resource) for resource in merged_resources.values()]
    for resource in derived_resources:
        validate_resource(plugin, resource)
    return derived_resources


def is_expired(resource: Resource, now: int) -> bool:
    return 0 < resource.lifecycle.expires_at <= now


def is_collection(resource: Resource) -> bool:
    return resource.kind == COLLECTION_KIND and not resource.tracks


def get_not_downloadable_reason(resource: Resource) -> str:
    if resource.state != "ready":
        return "a required track has no source yet. Play or resolve it on its page"
    if resource.capabilities and "download" not in resource.capabilities:
        return "its capabilities do not include download"
    if not resource.tracks and not is_collection(resource):
        return "it has no tracks. Run one of its actions to resolve it"
    return ""


def sort_children(children: Iterable[Resource]) -> list[Resource]:
    def get_index(child: Resource) -> float:
        index = child.metadata.get("collectionIndex")
        return index if isinstance(index, int | float) and not isinstance(index, bool) else math.inf

    return sorted(children, key=get_index)


def get_display_name(resource: Resource) -> str:
    """Return the title, or the last path segment of the primary track's URL if there is no title."""
    track = get_primary_track(resource)
    address = track and ParsedUrl.parse(track.url)
    return resource.title.strip() or (address.path.rpartition("/")[2] if address else "")


def is_secret_header(name: str, tracks: Iterable[Track]) -> bool:
    """Return True if the header must never be stored, and may be sent only to its track's origin."""
    declared_headers = (header.strip().lower() for track in tracks for header in track.non_persistent_headers)
    return is_credential_name(name) or name.lower() in declared_headers


def redact_resource(resource: Resource, now: int) -> Resource:
    """Return the resource without secrets, and with its availability at time `now`."""
    availability = "needsRefresh" if is_expired(resource, now) else "available"
    return replace(redact_record(resource), lifecycle=replace(resource.lifecycle, availability=availability))


def make_source(page_url: str) -> Source:
    address = ParsedUrl.parse(page_url)
    return Source(page_url=page_url, domain=address.host if address else "")
