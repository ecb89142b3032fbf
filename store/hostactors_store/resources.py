"""Resource records and their queries. The field names are those of the plugin API."""

from collections.abc import Collection
from typing import Any

import msgspec
from apsw import Connection
from msgspec import Struct


class Record(Struct, rename="camel", omit_defaults=True, frozen=True):
    pass


class Processor(Record, frozen=True):
    type: str = ""
    options: dict[str, Any] = {}


class Track(Record, frozen=True):
    id: str = ""
    role: str = ""
    executor: str = ""
    #: Hooks expect the key even if it is empty. A factory exempts it from `omit_defaults`.
    url: str = msgspec.field(default_factory=str)
    capture_key: str = ""
    mime: str = ""
    extension: str = ""
    size: int = 0
    quality: str = ""
    width: int = 0
    height: int = 0
    bitrate: int = 0
    codecs: str = ""
    headers: dict[str, str] = {}
    non_persistent_headers: tuple[str, ...] = ()
    processors: tuple[Processor, ...] = ()


class Preview(Record, frozen=True):
    renderer: str = ""
    mode: str = ""
    mime: str = ""
    codecs: str = ""
    track_id: str = ""
    #: A separate audio track to play with `track_id`.
    audio_track_id: str = ""


class Action(Record, frozen=True):
    id: str = ""
    label: str = ""
    data: dict[str, Any] = {}


class Technical(Record, frozen=True):
    mime: str = ""
    container: str = ""
    codecs: str = ""
    duration: int = 0


class Lifecycle(Record, frozen=True):
    schema_version: int = 0
    discovered_at: int = 0
    updated_at: int = 0
    expires_at: int = 0
    last_resolved_at: int = 0
    availability: str = ""
    unavailable_reason: str = ""


class Source(Record, frozen=True):
    plugin_id: str = ""
    plugin_version: str = ""
    plugin_digest: str = ""
    page_url: str = ""
    domain: str = ""


class Resource(Record, frozen=True):
    id: str = ""
    group_key: str = ""
    parent_group_key: str = ""
    parent_id: str = ""
    dedupe_key: str = ""
    kind: str = ""
    primary_type: str = ""
    traits: tuple[str, ...] = ()
    title: str = ""
    cover_url: str = ""
    tracks: tuple[Track, ...] = ()
    required_tracks: tuple[str, ...] = ()
    state: str = ""
    capabilities: tuple[str, ...] = ()
    preview: Preview | None = None
    metadata: dict[str, Any] = {}
    actions: tuple[Action, ...] = ()
    technical: Technical | None = None
    lifecycle: Lifecycle = Lifecycle()
    source: Source = Source()
    #: Populated only in listings.
    children: tuple[Resource, ...] = ()


class Origin(Struct, frozen=True):
    """The page that last published a resource. Unlike `Resource.source`, a plugin cannot set it."""

    #: Its scheme, host and port.
    url: str
    profile: str = ""


class Entry(Struct, frozen=True):
    resource: Resource
    origin: Origin
    #: Whether the resource was given secret headers, which are not stored with it.
    withheld: bool = False
    #: The complete resource, encrypted. If this is set, `resource` is a redacted copy.
    ciphertext: bytes = b""


_decode_entry = msgspec.json.Decoder(Entry).decode

_VISIBLE_CONDITION = "plugin_id NOT IN (SELECT value FROM json_each(:hidden))"
_ROOT_CONDITION = "(parent_id IS NULL OR parent_id NOT IN (SELECT id FROM resources))"
# An unfinished download needs its resource and that resource's children to create a plan on resume.
_UNUSED_CONDITION = """NOT EXISTS (
    SELECT 1 FROM downloads WHERE finished_at IS NULL AND resource_id IN (resources.id, parent_id)
)"""


def load_entry(db: Connection, resource_id: str) -> Entry | None:
    record = db.execute("SELECT record FROM resources WHERE id = ?", (resource_id,)).get
    return None if record is None else _decode_entry(record)


def list_ids(db: Connection) -> list[str]:
    return [resource_id for (resource_id,) in db.execute("SELECT id FROM resources")]


def list_child_ids(db: Connection, parent_ids: Collection[str]) -> list[str]:
    """Return the IDs of the direct children of `parent_ids`, oldest first."""
    rows = db.execute(
        "SELECT id FROM resources WHERE parent_id IN (SELECT value FROM json_each(?)) ORDER BY sequence",
        (_encode_json_array(parent_ids),),
    )
    return [resource_id for (resource_id,) in rows]


def list_root_ids(db: Connection, offset: int, limit: int, hidden_plugin_ids: Collection[str]) -> list[str]:
    """Return one page of the IDs of resources without a parent, newest first."""
    rows = db.execute(
        f"SELECT id FROM resources WHERE {_ROOT_CONDITION} AND {_VISIBLE_CONDITION}"
        " ORDER BY sequence DESC LIMIT :limit OFFSET :offset",
        {"hidden": _encode_json_array(hidden_plugin_ids), "limit": limit, "offset": offset},
    )
    return [resource_id for (resource_id,) in rows]


def count_resources(db: Connection, hidden_plugin_ids: Collection[str]) -> tuple[int, int]:
    """Return the number of root resources and the total number of resources."""
    counts: tuple[int, int] = db.execute(
        f"SELECT count(*) FILTER (WHERE {_ROOT_CONDITION}), count(*) FROM resources"
        f" WHERE {_VISIBLE_CONDITION}",
        {"hidden": _encode_json_array(hidden_plugin_ids)},
    ).get
    return counts


def save_entry(db: Connection, entry: Entry) -> None:
    resource = entry.resource
    db.execute(
        "INSERT INTO resources (id, plugin_id, parent_id, updated_at, record) VALUES (?, ?, ?, ?, ?)"
        " ON CONFLICT (id) DO UPDATE"
        " SET parent_id = excluded.parent_id, updated_at = excluded.updated_at, record = excluded.record",
        (
            resource.id,
            resource.source.plugin_id,
            resource.parent_id or None,
            resource.lifecycle.updated_at,
            msgspec.json.encode(entry),
        ),
    )


def evict_resources(db: Connection, count_max: int) -> list[str]:
    """Delete the least recently updated unused resources above `count_max`, and return their IDs."""
    excess_count = db.execute("SELECT count(*) FROM resources").get - count_max
    if excess_count <= 0:
        return []
    rows = db.execute(
        "DELETE FROM resources WHERE sequence IN"
        f" (SELECT sequence FROM resources WHERE {_UNUSED_CONDITION} ORDER BY updated_at LIMIT ?)"
        " RETURNING id",
        (excess_count,),
    )
    return [resource_id for (resource_id,) in rows]


def delete_resources(db: Connection, resource_ids: Collection[str]) -> list[str]:
    """Delete the resources and their descendants, except those in use by a download. Return the IDs."""
    rows = db.execute(
        "WITH RECURSIVE subtree (id) AS ("
        "  SELECT value FROM json_each(?)"
        "  UNION SELECT resources.id FROM resources JOIN subtree ON parent_id = subtree.id"
        f") DELETE FROM resources WHERE id IN subtree AND {_UNUSED_CONDITION} RETURNING id",
        (_encode_json_array(resource_ids),),
    )
    return [resource_id for (resource_id,) in rows]


def _encode_json_array(values: Collection[str]) -> str:
    return msgspec.json.encode(list(values)).decode()
