"""Writes and reads executions, with their keys, results and links. `retention` removes them."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from apsw import Connection
from msgspec import Raw, Struct
from msgspec.structs import replace

from hostactors_store.records import Execution, Links, Result, Source, State

_encode = msgspec.json.Encoder().encode
decode_execution = msgspec.json.Decoder(Execution).decode

_SELECT_QUERY_TEMPLATE = """
    SELECT body, result_status, expires_at, {projection},
        (SELECT json_group_array(json_array(kind, target))
         FROM (SELECT kind, target FROM links WHERE links.seq = executions.seq ORDER BY rowid))
    FROM executions LEFT JOIN results USING (seq)
"""
_FULL_RECORD_QUERY = _SELECT_QUERY_TEMPLATE.format(projection="projection")
_SUMMARY_QUERY = _SELECT_QUERY_TEMPLATE.format(projection="NULL")


class Key(Struct, frozen=True):
    digest: bytes
    fingerprint: bytes
    target_id: str
    expires_at: int
    account_fingerprint: bytes | None = None


class Attempt(Struct, frozen=True):
    """An execution's position in a chain of retries. The original call has `number` 0 and no `root`."""

    root: str = ""
    number: int = 0


class StoredResult(Struct, frozen=True):
    #: The size of the complete result, which is cached in memory while this row exists.
    byte_count: int
    projection: bytes | None


class ExecutionCount(Struct, frozen=True):
    """The number of executions with the same plugin, operation, source and state."""

    plugin_id: str
    operation_id: str
    source: Source
    state: State
    record_count: int


class TooManyLinksError(Exception):
    pass


def insert_executions(
    db: Connection, records: Sequence[Execution], key: Key | None, attempts: Sequence[Attempt]
) -> None:
    for record, attempt in zip(records, attempts, strict=True):
        db.execute(
            """INSERT INTO executions (id, batch_id, plugin_id, operation_id, source, state, created_at,
                held, promised, retry_root, retry_number, body)
            VALUES (?, ?, ?, ?, ?, ?, ?, TRUE, ?, ?, ?, ?)""",
            (
                record.execution_id,
                record.batch_id or None,
                record.plugin_id,
                record.operation_id,
                record.source,
                record.state,
                record.created_at,
                bool(key or record.batch_id),
                attempt.root or None,
                attempt.number,
                _encode(record),
            ),
        )
    if key is not None:
        db.execute("REPLACE INTO idempotency_keys VALUES (?, ?, ?, ?, ?)", msgspec.structs.astuple(key))


def update_execution(
    db: Connection, record: Execution, *, held: bool, result: StoredResult | None = None
) -> None:
    """Update the row of `record`, which must have no result and no links: those have their own tables."""
    seq = db.execute(
        """UPDATE executions SET state = ?, held = ?, body = ?,
            result_status = iif(?, 'available', result_status) WHERE id = ? RETURNING seq""",
        (record.state, held, _encode(record), result is not None, record.execution_id),
    ).get
    if result is not None:
        db.execute(
            "INSERT INTO results (seq, saved_at, expires_at, bytes, projection) VALUES (?, ?, ?, ?, ?)",
            (seq, record.updated_at, record.result_expires_at, result.byte_count, result.projection),
        )


def interrupt_unfinished(db: Connection, now: int) -> int:
    """Mark the previous host's unfinished executions as interrupted, with their stored certainty."""
    records = [decode_execution(body) for (body,) in db.execute("SELECT body FROM executions WHERE held")]
    for record in records:
        if not record.finished:
            record = replace(
                record, state="interrupted", error_code="host_restarted", waiting_for="", updated_at=now
            )
        update_execution(db, record, held=False)
    return len(records)


def find_key(db: Connection, digest: bytes, now: int) -> Key | None:
    query = "SELECT * FROM idempotency_keys WHERE digest = ? AND expires_at > ?"
    row = db.execute(query, (digest, now)).get
    return None if row is None else Key(*row)


def get_execution(db: Connection, execution_id: str) -> Execution | None:
    return next(iter(_find_records(db, "id", execution_id)), None)


def get_batch(db: Connection, batch_id: str) -> list[Execution]:
    """Return the batch's items in index order. A resubmitted item is represented by its last execution."""
    records = sorted(
        _find_records(db, "batch_id", batch_id),
        key=lambda record: (record.index, not record.can_resubmit, record.created_at),
    )
    return list({record.index: record for record in records}.values())


def _find_records(db: Connection, column: str, value: str) -> list[Execution]:
    full_records = [
        _decode_row(*row) for row in db.execute(f"{_FULL_RECORD_QUERY} WHERE {column} = ?", (value,))
    ]
    tombstone_rows = db.execute(f"SELECT body FROM remnants WHERE {column} = ?", (value,))
    return full_records + [decode_execution(body) for (body,) in tombstone_rows]


def get_next_attempt(db: Connection, execution_id: str) -> tuple[Attempt, Execution | None]:
    """Return the position of the execution's next retry, and the most recent retry in its chain."""
    root_id = (
        db.execute("SELECT retry_root FROM executions WHERE id = ?", (execution_id,)).get or execution_id
    )
    query = "SELECT retry_number, body FROM executions WHERE retry_root = ? ORDER BY seq DESC LIMIT 1"
    attempt_number, body = db.execute(query, (root_id,)).get or (0, None)
    return Attempt(root_id, attempt_number + 1), body and decode_execution(body)


def count_executions(db: Connection) -> list[ExecutionCount]:
    return [ExecutionCount(*row) for row in db.execute("SELECT * FROM tallies WHERE records > 0")]


def list_newest(
    db: Connection, groups: Collection[ExecutionCount] | None, offset: int, limit: int
) -> list[Execution]:
    """Return a page of records without results, filtered by `groups` unless it is None."""
    groups_json = (
        None if groups is None else _encode([msgspec.structs.astuple(group) for group in groups]).decode()
    )
    rows = db.execute(
        f"""{_SUMMARY_QUERY} WHERE seq IN (
            SELECT seq FROM executions WHERE ?1 IS NULL OR (plugin_id, operation_id, source, state) IN
                (SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3 FROM json_each(?1))
            ORDER BY seq DESC LIMIT ?2 OFFSET ?3
        ) ORDER BY seq DESC""",
        (groups_json, limit, offset),
    )
    return [_decode_row(*row) for row in rows]


def list_publishers(db: Connection, resource_id: str) -> list[Execution]:
    where_clause = "seq IN (SELECT seq FROM links WHERE kind = 'resource' AND target = ?)"
    return [_decode_row(*row) for row in db.execute(f"{_SUMMARY_QUERY} WHERE {where_clause}", (resource_id,))]


def add_links(db: Connection, execution_id: str, links: Links, now: int, links_max: int) -> Links | None:
    """Add `links` and return all links. Artifacts are linked only to a pending or available result."""
    row = db.execute(
        """SELECT seq, state IN ('queued', 'running') OR coalesce(expires_at > ?, FALSE)
        FROM executions LEFT JOIN results USING (seq) WHERE id = ?""",
        (now, execution_id),
    ).get
    if row is None:
        return None
    seq, accepts_artifacts = row
    targets_by_kind = {
        "resource": links.resource_ids,
        "task": links.download_task_ids,
        "artifact": links.artifact_ids if accepts_artifacts else (),
    }
    rows = [
        (seq, kind, target_id) for kind, target_ids in targets_by_kind.items() for target_id in target_ids
    ]
    db.executemany("INSERT OR IGNORE INTO links VALUES (?, ?, ?)", rows)
    merged_links = _group_links(
        db.execute("SELECT kind, target FROM links WHERE seq = ? ORDER BY rowid", (seq,))
    )
    if any(len(target_ids) > links_max for target_ids in msgspec.structs.astuple(merged_links)):
        raise TooManyLinksError
    return merged_links


def _group_links(link_pairs: Any) -> Links:
    targets: dict[str, list[str]] = {"resource": [], "task": [], "artifact": []}
    for kind, target_id in link_pairs:
        targets[kind].append(target_id)
    return Links(*map(tuple, targets.values()))


def _decode_row(
    body: Any, result_status: Any, expires_at: Any, projection: Any, link_pairs: Any
) -> Execution:
    record = decode_execution(body)
    links = _group_links(msgspec.json.decode(link_pairs))
    return replace(
        record,
        result_status=result_status,
        result_expires_at=expires_at or record.result_expires_at,
        result=None if projection is None else Result(Raw(projection)),
        result_projection=projection is not None,
        resource_ids=links.resource_ids,
        download_task_ids=links.download_task_ids,
        artifact_ids=links.artifact_ids if result_status == "available" else (),
    )
