"""References from artifact IDs to captures and download tasks."""

from collections.abc import Callable, Iterable

import msgspec
from apsw import Connection
from msgspec import Struct


class Reference(Struct, frozen=True, omit_defaults=True):
    id: str
    execution_id: str
    plugin_id: str
    resource_id: str
    mime: str
    created_at: int
    task_id: str = ""
    #: A digest of the capture key, which may be a signed URL.
    capture_id: str = ""
    capture_expires_at: int = 0


def save_references(db: Connection, references: Iterable[Reference], *, delete_before: int) -> None:
    db.execute("DELETE FROM artifacts WHERE created_at < ?", (delete_before,))
    for reference in references:
        db.execute(
            "REPLACE INTO artifacts VALUES (?, ?, ?)",
            (reference.id, reference.created_at, msgspec.json.encode(reference)),
        )


def migrate_capture_keys(db: Connection, make_capture_id: Callable[[str, str], str]) -> None:
    """Replace each `capture_key` of format 1 with `make_capture_id(plugin_id, capture_key)`."""
    for (record,) in list(db.execute("SELECT record FROM artifacts")):
        fields = msgspec.json.decode(record)
        if key := fields.pop("capture_key", None):
            reference = Reference(**fields, capture_id=make_capture_id(fields["plugin_id"], key))
            save_references(db, [reference], delete_before=0)


def load_reference(db: Connection, artifact_id: str) -> Reference | None:
    record = db.execute("SELECT record FROM artifacts WHERE id = ?", (artifact_id,)).get
    return None if record is None else msgspec.json.decode(record, type=Reference)
