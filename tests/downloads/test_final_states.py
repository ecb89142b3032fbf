"""A download's final state survives a full database disk, and no file is saved twice."""

import errno
import os
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import get_args

import apsw
import pytest
import trio
from msgspec.structs import replace

from hostactors.downloads.task_states import TRANSITIONS, apply_event
from hostactors_store import downloads
from hostactors_store.downloads import Plan, State, Task
from hostactors_store.resources import Resource
from tests.downloads.engine.helpers import compute_sha256, make_random_bytes
from tests.downloads.harness import make_collection, make_resource, open_harness
from tests.support.file_server import File

BODY = make_random_bytes(2000)


@contextmanager
def fail_task_writes():
    def raise_disk_full(*arguments):
        raise apsw.FullError("database or disk is full")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(downloads, "save_task", raise_disk_full)
        yield


async def start_blocked_download(harness, server):
    route = File(BODY, stall_offset=1000)
    task = await harness.start_download(make_resource("a", server.add("/f", route)))
    return await harness.wait_for_task(task.id, lambda task: task.downloaded), route


@pytest.mark.parametrize("state", ["completed", "cancelled", "paused"])
async def test_stopped_state_is_stored_once_the_disk_has_space(tmp_path, server, monkeypatch, state):
    def save_and_signal(db, task, *item_indexes):
        save_task(db, task, *item_indexes)
        if task.state == state:
            token.run_sync_soon(stored_event.set)

    save_task, stored_event, token = downloads.save_task, trio.Event(), trio.lowlevel.current_trio_token()
    monkeypatch.setattr(downloads, "save_task", save_and_signal)
    async with open_harness(tmp_path) as harness:
        task, route = await start_blocked_download(harness, server)
        with fail_task_writes():
            if state != "completed":
                manager = harness.resource_service.tasks
                await (manager.cancel_task if state == "cancelled" else manager.pause_task)(task.id)
            route.release()
            assert (await harness.wait_for_task(task.id)).state == state
        await stored_event.wait()
        assert (await harness.store.read(lambda db: downloads.load_task(db, task.id))).state == state


@pytest.mark.parametrize("has_hard_links", [True, False])
async def test_completion_that_was_never_stored_survives_a_restart(
    tmp_path, server, monkeypatch, has_hard_links
):
    def reject_link(*arguments):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", reject_link)
    with ExitStack() as disk_failure:
        async with open_harness(tmp_path) as harness:
            task, route = await start_blocked_download(harness, server)
            disk_failure.enter_context(fail_task_writes())
            route.release()
            await harness.wait_for_task(task.id)
    async with open_harness(tmp_path) as harness:
        task = await harness.resource_service.tasks.get_task(task.id)
        assert (task.state, task.sha256, Path(task.output_path).name) == (
            "completed",
            compute_sha256(BODY),
            "a.bin",
        )
        assert harness.list_files() == ["a.bin"]


async def test_collection_item_that_was_never_stored_is_not_fetched_again(tmp_path, server):
    route = File(BODY, stall_offset=1000)
    with ExitStack() as disk_failure:
        async with open_harness(tmp_path) as harness:
            task = await harness.start_download(
                make_collection("album"),
                make_resource("1", server.add("/1", b"one"), parent="album"),
                make_resource("2", server.add("/2", route), parent="album"),
            )
            await harness.wait_for_task(task.id, lambda task: task.downloaded > 3)
            disk_failure.enter_context(fail_task_writes())
            route.release()
            assert (await harness.wait_for_task(task.id)).error_code == "storage_unavailable"
    server.routes.clear()
    async with open_harness(tmp_path) as harness:
        await harness.resource_service.restart_download(task.id)
        assert (await harness.wait_for_task(task.id)).size == 3 + len(BODY)
        assert harness.list_files() == ["album", "album/1.bin", "album/2.bin"]


@pytest.mark.parametrize("state", get_args(State))
def test_transitions_match_the_database_constraint_and_completed_is_terminal(state):
    final_states = ("completed", "failed", "cancelled")
    identity = {
        "id": "t",
        "resource_id": "r",
        "resource": Resource(),
        "plugin_id": "p",
        "save_directory": "/",
    }
    task = Task(**identity, plan=Plan(), state=state, attempts=1, created_at=1, updated_at=1)
    task = replace(task, finished_at=1 if state in final_states else None)
    results = [apply_event(task, event, 2) for event in TRANSITIONS]
    assert all((result.finished_at is not None) == (result.state in final_states) for result in results)
    assert all(result == task for result in results) == (state == "completed")
