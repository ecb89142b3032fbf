from pathlib import Path

import pytest
import trio

from hostactors.downloads import artifacts
from hostactors.util.clock import now_ms
from hostactors.util.errors import RefusedError
from hostactors_store import StorageUnavailableError
from tests.downloads.engine.helpers import compute_sha256
from tests.downloads.harness import make_captured_resource, make_resource, open_harness
from tests.support.file_server import File

TEXT = "aé漢😀z"


async def get_error_code(request):
    with pytest.raises(RefusedError) as error:
        await request
    return error.value.code


async def create_text_artifact(harness, data=None, mime="text/plain", **options):
    key = await harness.resource_service.captures.save_bytes("test.site", data or TEXT.encode())
    [artifact_id] = (
        await harness.run_resolve(make_captured_resource(key, key, mime), **options)
    ).artifact_ids
    return artifact_id


async def read_text(harness, artifact_id, offset=0, limit=32768):
    return await harness.resource_service.artifacts.read_text(
        await harness.resource_service.artifacts.find_artifact(artifact_id), offset, limit
    )


async def get_status(harness, artifact_id):
    return (await harness.resource_service.artifacts.find_artifact(artifact_id)).artifact.status


@pytest.mark.parametrize("limit", [4, 5, 6, 11])
async def test_text_is_read_in_whole_characters_by_following_next_offset(harness, limit):
    artifact_id = await create_text_artifact(harness, mime="application/ld+json; charset=utf-8")
    parts = [await read_text(harness, artifact_id, 0, limit)]
    while parts[-1].truncated:
        parts.append(await read_text(harness, artifact_id, parts[-1].next_offset, limit))
    assert "".join(part.text for part in parts) == TEXT
    assert all(0 < len(part.text.encode()) <= limit and part.size == 11 for part in parts)
    assert (await read_text(harness, artifact_id, 11)).text == ""


@pytest.mark.parametrize(
    ("artifact_options", "request_arguments", "code"),
    [
        ({}, {"offset": 12}, "invalid_range"),
        ({}, {"limit": 3}, "invalid_range"),
        ({}, {"offset": 2}, "invalid_offset"),
        ({"mime": "image/png"}, {}, "not_text"),
        ({"data": b"a" * (2**20 + 1)}, {}, "text_too_large"),
        ({"data": b"a" * 40000 + b"\xff"}, {}, "invalid_utf8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_invalid_text_read_has_a_specific_error_code(
    harness, artifact_options, request_arguments, code
):
    assert (
        await get_error_code(
            read_text(harness, await create_text_artifact(harness, **artifact_options), **request_arguments)
        )
        == code
    )


async def test_capture_with_processors_makes_no_artifact(harness):
    uppercase_processor = {"type": "xor-prefix", "options": {"key": "IA=="}}
    assert (
        await harness.run_resolve(make_captured_resource("g", "k", processors=[uppercase_processor]))
    ).artifact_ids == ()


async def test_missing_capture_is_unavailable_until_it_expires(harness, monkeypatch):
    lost_artifact = await create_text_artifact(harness)
    (await harness.resource_service.artifacts.find_artifact(lost_artifact)).path.unlink()
    assert (
        await get_status(harness, lost_artifact) == "unavailable"
        and await get_error_code(read_text(harness, lost_artifact)) == "artifact_unavailable"
    )
    monkeypatch.setattr(artifacts, "now_ms", lambda: now_ms() + 25 * 3600 * 1000)
    assert await get_status(harness, lost_artifact) == "expired"


async def test_download_artifact_status_follows_its_task_and_file(harness, server):
    route = File(TEXT.encode(), stall_offset=1)
    execution = await harness.run_resolve(
        make_resource("g", server.add("/f", route), mime="text/plain"), auto_download=True
    )
    [artifact_id] = execution.artifact_ids
    assert await get_status(harness, artifact_id) == "pending"
    assert await get_error_code(read_text(harness, artifact_id)) == "artifact_unavailable"
    route.release()
    task = await harness.wait_for_task(*execution.download_task_ids)
    artifact = (await harness.resource_service.artifacts.find_artifact(artifact_id)).artifact
    assert (artifact.output, artifact.size, artifact.sha256) == (
        task.output_path,
        11,
        compute_sha256(route.body),
    )
    assert (await read_text(harness, artifact_id)).text == TEXT
    Path(task.output_path).rename(harness.downloads / "moved")
    assert await get_status(harness, artifact_id) == "unavailable"
    Path(task.output_path).symlink_to(harness.downloads / "moved")
    assert await get_error_code(read_text(harness, artifact_id)) == "artifact_unavailable"


@pytest.mark.parametrize("loss_kind", ["expiry", "cleaning"])
async def test_result_removal_permanently_revokes_artifacts_and_deletes_no_file(harness, server, loss_kind):
    execution = await harness.run_resolve(make_resource("g", server.add("/f", b"x")), auto_download=True)
    await harness.wait_for_task(*execution.download_task_ids)
    if loss_kind == "expiry":
        harness.skew_ms = 3 * 3600 * 1000
    else:
        await harness.history.retention.clean_history(results_only=True)
    assert (
        await get_error_code(harness.resource_service.artifacts.find_artifact(*execution.artifact_ids))
        == "not_found"
    )
    repeated_task = await harness.resource_service.start_download((await harness.list_resources())[0])
    updated_execution = await harness.history.get_execution(execution.execution_id)
    assert updated_execution.download_task_ids == (*execution.download_task_ids, repeated_task.id)
    assert updated_execution.artifact_ids == () and "g.bin" in harness.list_files()


async def test_only_revoked_artifacts_are_evicted_from_memory(tmp_path):
    async with open_harness(tmp_path, artifact_sweep_threshold=1) as harness:
        for _ in range(3):
            await create_text_artifact(harness)
        await harness.history.retention.clean_history(results_only=True)
        live_artifacts = [await create_text_artifact(harness) for _ in range(2)]
        assert [(await read_text(harness, live_artifact)).text for live_artifact in live_artifacts] == [
            TEXT,
            TEXT,
        ]
        assert len(harness.resource_service.artifacts._transient_references) == 2


async def test_only_a_persisted_results_artifacts_survive_a_restart(tmp_path):
    async with open_harness(tmp_path) as harness:
        kept_artifact, lost_artifact = [
            await create_text_artifact(harness, operation_id=name) for name in ("keep", "resolve")
        ]
    async with open_harness(tmp_path) as harness:
        assert (await read_text(harness, kept_artifact)).text == TEXT
        assert await get_error_code(read_text(harness, lost_artifact)) == "not_found"


async def test_later_download_is_linked_once_to_each_execution_that_published_it(harness, server):
    executions = [await harness.run_resolve(make_resource("g", f"{server.url}/missing")) for _ in range(2)]
    task = await harness.wait_for_task(
        (await harness.resource_service.start_download((await harness.list_resources())[0])).id
    )
    await harness.resource_service.restart_download(task.id)
    await harness.wait_for_task(task.id)
    for execution_before in executions:
        execution_after = await harness.history.get_execution(execution_before.execution_id)
        assert (execution_after.download_task_ids, execution_after.result_expires_at) == (
            (task.id,),
            execution_before.result_expires_at,
        )
        assert await get_status(harness, *execution_after.artifact_ids) == "unavailable"


async def test_link_failure_is_reported_and_the_download_continues(harness, server, monkeypatch):
    async def raise_storage_error(*_, **__):
        await trio.lowlevel.checkpoint()
        raise StorageUnavailableError("disk full")

    execution = await harness.run_resolve(make_resource("g", server.add("/f", b"x")))
    await harness.history.add_links(execution.execution_id, task_ids=[str(index) for index in range(100)])
    [resource] = await harness.list_resources()
    for code in ("association_limit", "storage_unavailable"):
        task = await harness.resource_service.start_download(resource)
        finished_task = await harness.wait_for_task(task.id)
        assert (task.operation_link_error, finished_task.operation_link_error, finished_task.state) == (
            code,
            code,
            "completed",
        )
        monkeypatch.setattr(harness.history, "add_links", raise_storage_error)
