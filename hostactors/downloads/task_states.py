"""The state machine of a download task. It is pure: `DownloadManager` supplies the time and does the I/O."""

from typing import Literal

from msgspec.structs import replace

from hostactors_store.downloads import ACTIVE, State, Task

#: The first three are progress reports of the transfer, named after the phase that it has entered.
type Event = Literal[
    "resolving",
    "downloading",
    "processing",
    "request_pause",
    "pause",
    "interrupt",
    "cancel",
    "complete",
    "fail",
    "resume",
    "retry",
]

_TRANSFERRING: tuple[State, ...] = ("pending", "resolving", "downloading", "processing")

#: For each event: the states in which it is valid, and the next state.
TRANSITIONS: dict[Event, tuple[tuple[State, ...], State]] = {
    "resolving": (("pending",), "resolving"),
    "downloading": (_TRANSFERRING, "downloading"),
    "processing": (_TRANSFERRING, "processing"),
    "request_pause": (_TRANSFERRING, "pausing"),
    "pause": (ACTIVE, "paused"),
    "interrupt": (ACTIVE, "interrupted"),
    "cancel": ((*ACTIVE, "paused", "interrupted", "failed"), "cancelled"),
    "complete": (ACTIVE, "completed"),
    "fail": (ACTIVE, "failed"),
    "resume": (("paused", "interrupted"), "pending"),
    "retry": (("failed", "cancelled"), "pending"),
}


def can_apply(task: Task, event: Event) -> bool:
    return task.state in TRANSITIONS[event][0]


def apply_event(task: Task, event: Event, now: int) -> Task:
    """Return `task` after `event`. An event that is invalid in `task.state` changes nothing.

    An empty `temp_path` in the result means that the task's work directory can be deleted.
    """
    if not can_apply(task, event):
        return task
    task = replace(task, state=TRANSITIONS[event][1], updated_at=now)
    match event:
        case "pause" | "interrupt":
            return replace(task, step="")
        case "cancel":
            return _finish(task)
        case "complete":
            # A capture is not fetched, so its `downloaded` is 0.
            byte_count = task.downloaded or task.size or 0
            return replace(_finish(task), downloaded=byte_count, total=byte_count)
        case "fail":
            has_reusable_data = task.items or (task.downloaded and (task.resumable or task.recording))
            return _finish(task, task.temp_path if has_reusable_data else "")
        case "resume" | "retry":
            return replace(
                task,
                attempts=task.attempts + (event == "retry"),
                resumes=task.resumes + (event == "resume"),
                downloaded=task.downloaded if task.temp_path else 0,
                finished_at=None,
                error="",
                error_code="",
                next_steps={},
                operation_link_error="",
            )
    return task


def _finish(task: Task, temp_path: str = "") -> Task:
    return replace(task, step="", finished_at=task.updated_at, temp_path=temp_path, resumable=bool(temp_path))
