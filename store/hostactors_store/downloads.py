"""Download plan and task records, and their queries. The field names are those of the plugin API."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec
from apsw import Connection
from msgspec import field
from msgspec.structs import replace

from hostactors_store.resources import Processor, Record, Resource

#: A task waits as `pending`, then passes through the next three states to `completed`. `paused`,
#: `interrupted` (the host stopped) and `failed` retain partial data and can become `pending` again.
State = Literal[
    "pending",
    "resolving",
    "downloading",
    "processing",
    "pausing",
    "paused",
    "completed",
    "failed",
    "cancelled",
    "interrupted",
]
ACTIVE: tuple[State, ...] = ("pending", "resolving", "downloading", "processing", "pausing")


class PlanInput(Record, frozen=True):
    id: str = ""
    executor: str = ""
    url: str = ""
    capture_key: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    extension: str = ""
    processors: tuple[Processor, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)


class PlanStep(Record, frozen=True):
    id: str = ""
    executor: str = ""
    inputs: tuple[str, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)


class PlanOutput(Record, frozen=True):
    input: str = ""
    extension: str = ""
    mime: str = ""
    processors: tuple[Processor, ...] = ()


class Plan(Record, frozen=True):
    inputs: tuple[PlanInput, ...] = ()
    pipeline: tuple[PlanStep, ...] = ()
    output: PlanOutput = PlanOutput()


class Item(Record, frozen=True):
    """One file of a collection."""

    resource: Resource
    plan: Plan
    state: State
    output_path: str = ""
    size: int | None = None
    sha256: str = ""
    error: str = ""
    error_code: str = ""


class Task(Record, frozen=True, kw_only=True):
    """A download. Its `resource` and `plan` are redacted: they have no headers and no URL tokens."""

    id: str
    resource_id: str
    parent_id: str = ""
    resource: Resource
    plugin_id: str
    plugin_version: str = ""
    plugin_digest: str = ""
    plan: Plan
    items: tuple[Item, ...] = ()
    state: State
    resumable: bool = False
    recording: bool = False
    step: str = ""
    attempts: int
    resumes: int = 0
    downloaded: int = 0
    total: int = 0
    created_at: int
    updated_at: int
    started_at: int | None = None
    finished_at: int | None = None
    save_directory: str
    #: The exact name in `save_directory`, if the user chose one.
    output_name: str = ""
    temp_path: str = ""
    output_path: str = ""
    size: int | None = None
    sha256: str = ""
    error: str = ""
    error_code: str = ""
    #: The instruction to append to `error`, by interface. Callers never receive this field.
    next_steps: dict[str, str] = field(default_factory=dict)
    operation_link_error: str = ""


_decode_task = msgspec.json.Decoder(Task).decode
_decode_item = msgspec.json.Decoder(Item).decode


def save_task(db: Connection, task: Task, item_indexes: Iterable[int] = ()) -> None:
    """Write `task`, and those of its items that `item_indexes` selects."""
    db.execute(
        "INSERT INTO downloads (id, plugin_id, resource_id, state, finished_at, record)"
        " VALUES (?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (id) DO UPDATE"
        " SET state = excluded.state, finished_at = excluded.finished_at, record = excluded.record",
        (
            task.id,
            task.plugin_id,
            task.resource_id,
            task.state,
            task.finished_at,
            msgspec.json.encode(replace(task, items=())),
        ),
    )
    db.executemany(
        "REPLACE INTO download_items VALUES (?, ?, ?)",
        [(task.id, index, msgspec.json.encode(task.items[index])) for index in item_indexes],
    )


def record_link_error(db: Connection, task_id: str, message: str) -> None:
    if task := load_task(db, task_id):
        save_task(db, replace(task, operation_link_error=message))


def load_task(db: Connection, task_id: str) -> Task | None:
    return next(iter(_select_tasks(db, "WHERE id = ?", task_id)), None)


def list_newest_ids(db: Connection, offset: int, limit: int, hidden_plugin_ids: Sequence[str]) -> list[str]:
    is_visible = f"plugin_id NOT IN ({', '.join('?' * len(hidden_plugin_ids))})"
    rows = db.execute(
        f"SELECT id FROM downloads WHERE {is_visible} ORDER BY sequence DESC LIMIT ? OFFSET ?",
        (*hidden_plugin_ids, limit, offset),
    )
    return [task_id for (task_id,) in rows]


def find_latest_task(db: Connection, resource_id: str) -> Task | None:
    return next(
        iter(_select_tasks(db, "WHERE resource_id = ? ORDER BY sequence DESC LIMIT 1", resource_id)), None
    )


def list_unfinished_tasks(db: Connection) -> list[Task]:
    return _select_tasks(db, "WHERE finished_at IS NULL")


def list_excess_tasks(db: Connection, count_max: int) -> list[Task]:
    """Return the finished tasks that are older than the newest `count_max`."""
    return _select_tasks(
        db, "WHERE finished_at IS NOT NULL ORDER BY finished_at DESC LIMIT -1 OFFSET ?", count_max
    )


def delete_task(db: Connection, task_id: str) -> None:
    db.execute("DELETE FROM downloads WHERE id = ?", (task_id,))


def _select_tasks(db: Connection, clause: str, *values: str | int) -> list[Task]:
    rows = db.execute(f"SELECT record FROM downloads {clause}", values)
    return [_load_items(db, _decode_task(record)) for (record,) in rows]


def _load_items(db: Connection, task: Task) -> Task:
    rows = db.execute("SELECT record FROM download_items WHERE task_id = ? ORDER BY position", (task.id,))
    return replace(task, items=tuple(_decode_item(record) for (record,) in rows))
