"""Deletes history by age, by capacity or on request. A `held` record is never deleted.

Each deleting function returns the IDs of the executions whose result or record it deleted, so that the caller
can discard their cached data.
"""

import msgspec
from apsw import Connection
from msgspec import Struct
from msgspec.structs import replace

from hostactors_store.executions import decode_execution
from hostactors_store.records import ResultStatus


class Bounds(Struct, frozen=True):
    records_max: int
    records_bytes_max: int
    record_ms: int
    results_max: int
    results_bytes_max: int
    result_ms: int
    key_ms: int


class Usage(Struct, rename="camel", frozen=True):
    records: int
    records_bytes: int
    results: int
    results_bytes: int


def get_usage(db: Connection) -> Usage:
    return Usage(*db.execute("SELECT * FROM usage").get)


def evict_oldest(db: Connection, bounds: Bounds, now: int) -> list[str]:
    """Delete the oldest results and records until the usage is within `bounds`."""
    deleted_ids: list[str] = []
    while True:
        usage = get_usage(db)
        if usage.results > bounds.results_max or usage.results_bytes > bounds.results_bytes_max:
            evicted_ids = _delete_results(db, "cleaned", "position = (SELECT min(position) FROM results)")
        elif usage.records > bounds.records_max or usage.records_bytes > bounds.records_bytes_max:
            oldest_row_clause = "seq = (SELECT seq FROM executions WHERE NOT held ORDER BY seq LIMIT 1)"
            evicted_ids = _delete_records(db, bounds, now, oldest_row_clause, tombstones_for_all=False)
        else:
            evicted_ids = []
        if not evicted_ids:
            return deleted_ids
        deleted_ids += evicted_ids


def delete_expired(db: Connection, bounds: Bounds, now: int) -> list[str]:
    shorten_query = "UPDATE results SET expires_at = saved_at + ?1 WHERE expires_at > saved_at + ?1"
    db.execute(shorten_query, (bounds.result_ms,))
    deleted_ids = _delete_results(db, "expired", "expires_at <= ?", now)
    deleted_ids += _delete_records(
        db, bounds, now, "created_at <= ?", now - bounds.record_ms, tombstones_for_all=False
    )
    db.execute("DELETE FROM remnants WHERE expires_at <= ?", (now,))
    db.execute("DELETE FROM idempotency_keys WHERE expires_at <= ?", (now,))
    db.execute("DELETE FROM tallies WHERE records = 0")
    return deleted_ids


def get_next_expiry(db: Connection, bounds: Bounds) -> int | None:
    expires_at: int | None = db.execute(
        """SELECT min(expires_at) FROM (
            SELECT min(expires_at) AS expires_at FROM results
            UNION ALL SELECT min(expires_at) FROM remnants
            UNION ALL SELECT min(expires_at) FROM idempotency_keys
            UNION ALL SELECT min(created_at) + ? FROM executions WHERE NOT held)""",
        (bounds.record_ms,),
    ).get
    return expires_at


def clean_results(db: Connection) -> list[str]:
    return _delete_results(db, "cleaned", "NOT held")


def clean_history(db: Connection, bounds: Bounds, now: int) -> list[str]:
    return _delete_records(db, bounds, now, "TRUE", tombstones_for_all=True)


def delete_unstored_results(db: Connection) -> list[str]:
    """Delete the rows of results that existed only in the previous host's memory."""
    return _delete_results(db, "never_persisted", "projection IS NULL")


def _delete_results(db: Connection, status: ResultStatus, where_clause: str, *values: int) -> list[str]:
    rows = db.execute(f"SELECT seq, id FROM results JOIN executions USING (seq) WHERE {where_clause}", values)
    deleted_ids = []
    for seq, execution_id in rows.fetchall():
        db.execute("UPDATE executions SET result_status = ? WHERE seq = ?", (status, seq))
        db.execute("DELETE FROM results WHERE seq = ?", (seq,))
        deleted_ids.append(str(execution_id))
    return deleted_ids


def _delete_records(
    db: Connection, bounds: Bounds, now: int, where_clause: str, *values: int, tombstones_for_all: bool
) -> list[str]:
    query = (
        f"DELETE FROM executions WHERE NOT held AND {where_clause} RETURNING id, created_at, promised, body"
    )
    deleted_ids = []
    for execution_id, created_at, is_referenced, body in list(db.execute(query, values)):
        deleted_ids.append(execution_id)
        if (is_referenced or tombstones_for_all) and created_at + bounds.key_ms > now:
            _insert_tombstone(db, body, created_at + bounds.key_ms)
    return deleted_ids


def _insert_tombstone(db: Connection, body: bytes, expires_at: int) -> None:
    """Insert a minimal record: the outcome, without the input, the page or the result."""
    tombstone = replace(
        decode_execution(body),
        result_status="cleaned",
        input_summary=None,
        page_session_id="",
        revision="",
        resource_id="",
        progress=0,
        result_expires_at=0,
    )
    row = (tombstone.execution_id, tombstone.batch_id or None, expires_at, msgspec.json.encode(tombstone))
    db.execute("INSERT INTO remnants VALUES (?, ?, ?, ?)", row)
