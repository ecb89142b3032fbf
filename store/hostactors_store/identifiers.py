"""Finds records by a prefix of their ID."""

from typing import Literal, NamedTuple

from apsw import Connection

from hostactors_store.records import Source

type RecordKind = Literal["execution", "batch", "download", "job"]

_QUERIES_BY_KIND: dict[RecordKind, str] = {
    "execution": "SELECT id, plugin_id, operation_id, source FROM executions",
    "batch": "SELECT batch_id AS id, plugin_id, operation_id, source FROM executions",
    "download": "SELECT id, plugin_id, '', 'automation' FROM downloads",
    "job": "SELECT id, plugin_id, '', 'automation' FROM jobs",
}


class PrefixMatch(NamedTuple):
    """A record's ID, and the fields that determine access to the record."""

    id: str
    plugin_id: str
    operation_id: str
    source: Source


def find_by_prefix(db: Connection, kind: RecordKind, prefix: str) -> list[PrefixMatch]:
    """Return the records of `kind` whose hexadecimal ID starts with `prefix`. A batch has one per item."""
    query = f"SELECT * FROM ({_QUERIES_BY_KIND[kind]}) WHERE id >= ?1 AND id < ?1 || 'g'"
    return [PrefixMatch(*row) for row in db.execute(query, (prefix,))]
