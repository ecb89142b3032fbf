import itertools
import os
from pathlib import Path

import msgspec
import pytest
import trio

from hostactors.downloads.cookies import Page
from hostactors.downloads.engine.http_client import USER_AGENT
from hostactors.downloads.status_messages import append_next_step
from hostactors.util.errors import RefusedError
from tests.downloads.engine.helpers import compute_sha256, make_random_bytes
from tests.downloads.harness import (
    block_forever,
    encode_resources,
    make_captured_resource,
    make_collection,
    make_resource,
    make_test_plugin,
    open_harness,
)
from tests.support import media
from tests.support.file_server import File, respond_in_sequence, respond_with_status, serve_files
from tests.support.wasm_modules import invert_bytes

BODY = make_random_bytes(200_000)


async def start_blocked_download(harness, server):
    """Start a download that blocks once its journal records half of the file."""
    route = File(BODY, stall_offset=100_000)
    task = await harness.start_download(make_resource("big", server.add("/f", route)))
    task = await harness.wait_for_task(task.id, lambda task: task.downloaded == 100_000)
    while not any(b"[100000," in path.read_bytes() for path in Path(task.temp_path).glob("*.journal")):  # noqa: ASYNC110
        await trio.sleep(0.01)
    server.seen.clear()
    return task, route


async def test_completed_task_has_path_size_and_hash_and_no_temporary_files(harness, server):
    task = await harness.download_resource(
        make_resource("../a", server.add("/f", BODY), headers={"X-Token": "hush"})
    )
    assert (task.state, task.size, task.downloaded, task.sha256) == (
        "completed",
        len(BODY),
        len(BODY),
        compute_sha256(BODY),
    )
    assert Path(task.output_path).read_bytes() == BODY and harness.list_files() == ["a.bin"]
    assert server.seen[0].headers["X-Token"] == "hush" and b"hush" not in msgspec.json.encode(task)
    await harness.download_resource(make_resource("again", server.url + "/f", title="a"))
    assert harness.list_files() == ["a (2).bin", "a.bin"]


async def test_resource_without_a_title_or_extension_is_named_by_its_url(harness, server):
    await harness.download_resource(
        make_resource("g", server.add("/my%20notes.pdf", BODY), title="", extension="")
    )
    assert harness.list_files() == ["my notes.pdf"]


async def test_server_file_name_is_used_only_if_the_resource_has_no_title(harness, server):
    url = server.add("/get", File(BODY, headers={"Content-Disposition": "attachment; filename=server.zip"}))
    for title in ("", "plugin"):
        await harness.download_resource(make_resource(f"key {title}", url, title=title, extension=""))
    assert harness.list_files() == ["plugin.zip", "server.zip"]


async def test_max_connections_applies_across_concurrent_downloads(harness, server):
    def serve_file(request):
        request_keys.append(request.path)
        client_ports.add(request.client_address[1])
        File(BODY)(request)

    async def create_plan(resource):
        url, options = resource["tracks"][0]["url"], {"maxConnections": 2}
        return {"inputs": [{"id": "file", "executor": "http-file", "url": url, "options": options}]}

    request_keys, client_ports = [], set()
    harness.hook_functions["createDownloadPlan"] = create_plan
    for task in [
        await harness.start_download(make_resource(key, server.add(f"/{key}", serve_file))) for key in "abc"
    ]:
        assert (await harness.wait_for_task(task.id)).sha256 == compute_sha256(BODY)
    assert len(list(itertools.groupby(request_keys))) == 3, "the downloads overlapped"
    # Each download may replace its first connection, whose open-ended range it abandons.
    assert len(client_ports) <= 3 * (2 + 1)


async def test_observed_cookies_are_sent_only_to_their_origin(harness, server):
    with serve_files() as other_origin:
        resources = encode_resources(
            *(
                make_resource(file_server.url, file_server.add("/files/f", b"x"))
                for file_server in (server, other_origin)
            )
        )
        page = Page(f"{server.url}/api/list", headers={"Cookie": ["a=1", "b=2"]})
        for resource in await harness.resource_service.publish_resources(harness.plugin, page, resources):
            await harness.wait_for_task((await harness.resource_service.start_download(resource)).id)
    assert [file_server.seen[0].headers["Cookie"] for file_server in (server, other_origin)] == [
        "a=1; b=2",
        None,
    ]


@pytest.mark.parametrize(
    ("user_agent", "track_headers", "expected"),
    [
        ("Browser/1", {}, "Browser/1"),
        ("Browser/1", {"user-agent": "App/2"}, "App/2"),
        ("Browser/1\r\nX-Evil: 1", {}, USER_AGENT),
        ("x" * 10_000, {}, USER_AGENT),
        ("", {}, USER_AGENT),
    ],
    ids=["the browser's", "the plugin's", "two lines", "too long", "none"],
)
async def test_browser_user_agent_is_sent_if_valid(harness, server, user_agent, track_headers, expected):
    resources = encode_resources(make_resource("g", server.add("/f", b"x"), headers=track_headers))
    page = Page(f"{server.url}/api/list", headers={"User-Agent": [user_agent]})
    [resource] = await harness.resource_service.publish_resources(harness.plugin, page, resources)
    await harness.wait_for_task((await harness.resource_service.start_download(resource)).id)
    assert server.seen[0].headers.get_all("User-Agent") == [expected]


async def test_pause_retains_downloaded_bytes(harness, server):
    task, route = await start_blocked_download(harness, server)
    paused_task = await harness.resource_service.tasks.pause_task(task.id)
    assert (paused_task.state, paused_task.resumable) == (
        "paused",
        True,
    ) and "big.bin" not in harness.list_files()
    assert await harness.resource_service.start_download((await harness.list_resources())[0]) == paused_task
    route.release()
    await harness.resource_service.restart_download(task.id)
    completed_task = await harness.wait_for_task(task.id)
    assert (completed_task.sha256, completed_task.attempts, completed_task.resumes) == (
        compute_sha256(BODY),
        1,
        1,
    )
    assert min(server.list_range_starts("/f")) == 100_000


async def test_concurrent_requests_share_one_task_and_cancel_deletes_its_data(harness, server):
    [resource] = await harness.publish_resources(
        make_resource("g", server.add("/f", File(BODY, stall_offset=1000)))
    )
    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(harness.resource_service.start_download, resource)
    [task] = await harness.resource_service.tasks.list_tasks(0, 10)
    await harness.wait_for_task(task.id, lambda task: task.downloaded)
    await harness.resource_service.tasks.cancel_task(task.id)
    assert (
        await harness.resource_service.tasks.get_task(task.id)
    ).state == "cancelled" and harness.list_files() == []


async def test_host_shutdown_interrupts_downloads_until_resumed(tmp_path, server):
    async with open_harness(tmp_path) as harness:
        task, route = await start_blocked_download(harness, server)
    route.release()
    async with open_harness(tmp_path) as harness:
        assert (await harness.resource_service.tasks.get_task(task.id)).state == "interrupted"
        assert (
            await harness.resource_service.start_download((await harness.list_resources())[0])
        ).id == task.id
        assert (await harness.wait_for_task(task.id)).sha256 == compute_sha256(BODY)
    assert min(server.list_range_starts("/f")) == 100_000


async def test_failure_names_the_next_step_and_a_retry_resumes(harness, server):
    failed_task = await harness.download_resource(
        make_resource("g", server.add("/f", File(BODY, disconnect_offset=150_000)))
    )
    assert (failed_task.state, failed_task.error_code, failed_task.output_path) == (
        "failed",
        "incomplete",
        "",
    )
    assert (
        f"`hostactors download {failed_task.resource_id}`" in failed_task.next_steps["shell"]
        and "g.bin" not in harness.list_files()
    )
    server.add("/f", BODY)
    server.seen.clear()
    await harness.resource_service.restart_download(failed_task.id)
    completed_task = await harness.wait_for_task(failed_task.id)
    assert (completed_task.sha256, completed_task.attempts, completed_task.error) == (
        compute_sha256(BODY),
        2,
        "",
    )
    assert min(server.list_range_starts("/f")) == 150_000
    for request in (harness.resource_service.restart_download, harness.resource_service.tasks.pause_task):
        with pytest.raises(RefusedError, match="complete"):
            await request(completed_task.id)


async def test_playlist_failure_on_resume_retains_downloaded_segments(harness, server):
    playlist = b"#EXTM3U\n#EXTINF:1,\n1\n#EXTINF:1,\n2\n#EXT-X-ENDLIST"
    url = server.add("/list", respond_in_sequence(File(playlist), respond_with_status(403), File(playlist)))
    server.add("/1", b"\0ab")
    server.add("/2", respond_in_sequence(respond_with_status(403), File(b"\0cd")))
    task = await harness.download_resource(make_resource("g", url, executor="hls"))
    for _ in range(2):
        assert (task.error_code, task.downloaded, task.resumable) == ("login_required", 3, True)
        task = await harness.wait_for_task((await harness.resource_service.restart_download(task.id)).id)
    assert task.sha256 == compute_sha256(b"\0ab\0cd") and len(server.requests("/1")) == 1


async def test_failure_without_resumable_data_leaves_no_files(harness, server):
    task = await harness.download_resource(
        make_resource("g", server.add("/f", File(b"<html>Log in", "text/html")))
    )
    assert (
        task.error_code == "login_required"
        and "hostactors open http://127.0.0.1/page" in task.next_steps["shell"]
    )
    for interface, expected in ("mcp", "call retry_download"), ("console", "click Retry"):
        presented_task = append_next_step(task, interface)
        assert presented_task.error.startswith(task.error) and expected in presented_task.error
        assert "hostactors" not in presented_task.error and not presented_task.next_steps
    assert harness.list_files() == []


async def test_tasks_wait_for_a_slot_and_a_full_queue_refuses(tmp_path):
    async with open_harness(tmp_path, running_max=1, queued_max=2) as harness:
        harness.hook_functions["createDownloadPlan"] = block_forever
        first_task, second_task = [await harness.start_download(make_resource(key)) for key in "ab"]
        with pytest.raises(RefusedError, match="queue is at its limit"):
            await harness.start_download(make_resource("c"))
        assert (await harness.resource_service.tasks.get_task(second_task.id)).state == "pending"
        await harness.resource_service.tasks.cancel_task(first_task.id)
        await harness.wait_for_task(second_task.id, lambda task: task.state == "resolving")


async def test_only_the_latest_finished_tasks_are_retained(tmp_path):
    async with open_harness(tmp_path, finished_max=2) as harness:
        tasks = [await harness.download_resource(make_captured_resource(key, "missing")) for key in "abcd"]
        assert [task.id for task in await harness.resource_service.tasks.list_tasks(0, 10)] == [
            tasks[3].id,
            tasks[2].id,
        ]
        assert tasks[0].error_code == "capture_missing"


async def test_disabled_plugin_downloads_nothing(harness):
    [resource] = await harness.publish_resources(make_resource("g"))
    harness.plugin = make_test_plugin(enabled=False)
    with pytest.raises(RefusedError, match="plugin enable"):
        await harness.resource_service.start_download(resource)


async def test_expired_resource_is_refreshed_and_keeps_its_identity(harness, server):
    async def refresh_resource(resource):
        return {"resource": make_resource("another", server.add("/fresh", b"fresh"), title=resource["title"])}

    harness.hook_functions["refreshResource"] = refresh_resource
    await harness.publish_resources(make_resource("g", resource={"lifecycle": {"expiresAt": 1}}))
    [stale_resource] = await harness.list_resources()
    task = await harness.wait_for_task((await harness.resource_service.start_download(stale_resource)).id)
    [fresh_resource] = await harness.list_resources()
    assert (task.sha256, fresh_resource.id, fresh_resource.group_key) == (
        compute_sha256(b"fresh"),
        stale_resource.id,
        "g",
    )
    assert (stale_resource.lifecycle.availability, fresh_resource.lifecycle.availability) == (
        "needsRefresh",
        "available",
    )


@pytest.mark.parametrize(
    ("hook_result", "code"),
    [
        (None, "expired"),
        ({"status": "recaptureRequired"}, "expired"),
        ({"status": "authenticationRequired"}, "login_required"),
        ({"resource": make_resource("g", "nowhere")}, "invalid_resource"),
    ],
)
async def test_resource_that_is_not_refreshed_fails_its_task(harness, server, hook_result, code):
    async def refresh_resource(resource):
        return hook_result

    harness.hook_functions["refreshResource"] = refresh_resource
    task = await harness.download_resource(
        make_resource("g", server.add("/f", b"x"), resource={"lifecycle": {"expiresAt": 1}})
    )
    assert task.error_code == code and not server.seen


async def test_secret_headers_are_refreshed_after_a_restart(tmp_path, server):
    async def refresh_resource(resource):
        return {"resource": make_resource("g", url, headers={"Authorization": "new"})}

    url = server.add("/f", b"x")
    async with open_harness(tmp_path) as harness:
        [resource] = await harness.publish_resources(
            make_resource("g", url, headers={"Authorization": "old"})
        )
    async with open_harness(tmp_path) as harness:
        harness.hook_functions["refreshResource"] = refresh_resource
        await harness.wait_for_task((await harness.resource_service.start_download(resource)).id)
    assert server.seen[0].headers["Authorization"] == "new"


async def test_collection_uses_one_directory_and_a_retry_fetches_only_failed_items(harness, server):
    children = [
        make_resource("1", server.add("/1", b"one"), title="same", parent="../Album"),
        make_resource(
            "2",
            server.add("/2", respond_in_sequence(respond_with_status(404), File(b"two"))),
            title="same",
            parent="../Album",
        ),
        make_resource("3", server.add("/3", b"three"), parent="../Album"),
        make_resource("partial", parent="../Album", resource={"requiredTracks": ["audio"]}),
        make_resource("link", parent="../Album", resource={"capabilities": ["open"]}),
    ]
    task = await harness.download_resource(make_collection("../Album"), *children)
    assert [item.state for item in task.items] == ["completed", "failed", "completed"]
    assert task.state == "failed" and task.error.startswith("1 of 3 files failed")
    await harness.resource_service.restart_download(task.id)
    task = await harness.wait_for_task(task.id)
    assert (task.state, task.size, task.items[1].sha256) == ("completed", 11, compute_sha256(b"two"))
    assert harness.list_files() == ["Album", "Album/3.bin", "Album/same (2).bin", "Album/same.bin"]
    assert len(server.seen) == 4


async def test_collection_resumes_a_partial_item(harness, server):
    url = server.add("/f", File(BODY, disconnect_offset=150_000))
    task = await harness.download_resource(make_collection("Album"), make_resource("1", url, parent="Album"))
    server.add("/f", BODY)
    server.seen.clear()
    task = await harness.wait_for_task((await harness.resource_service.restart_download(task.id)).id)
    assert (task.size, task.items[0].sha256) == (len(BODY), compute_sha256(BODY))
    assert min(server.list_range_starts("/f")) == 150_000


def set_plan(harness, inputs, *pipeline, **output):
    async def create_plan(resource):
        return {"inputs": inputs, "pipeline": pipeline, "output": {"input": "out"} | output}

    harness.hook_functions["createDownloadPlan"] = create_plan


async def test_plan_runs_input_processors_then_steps_then_output_processors(harness, server):
    key = await harness.resource_service.captures.save_bytes("test.site", b"tail")
    uppercase_processor = {"type": "xor-prefix", "options": {"key": "IA=="}}
    inputs = [
        {
            "id": "a",
            "executor": "http-file",
            "url": server.add("/f", b"head"),
            "processors": [uppercase_processor],
        },
        {"id": "b", "executor": "capture-file", "captureKey": key, "processors": [uppercase_processor]},
    ]
    invert_processor = {"type": "plugin-wasm", "options": {"processor": "invert"}}
    set_plan(
        harness,
        inputs,
        {"id": "out", "executor": "builtin.concat", "inputs": ["a", "b"]},
        processors=[invert_processor],
    )
    task = await harness.download_resource(make_resource("g"))
    assert Path(task.output_path).read_bytes() == invert_bytes(b"HeadTail") + b"{}"


@pytest.mark.parametrize(
    ("executor", "options", "streams"),
    [
        ("builtin.media.remux", {}, ["audio", "video"]),
        ("builtin.media.extract_audio", {"extension": ".m4a"}, ["audio"]),
        (
            "plugin.ffmpeg",
            {"args": ["-i", "{{input.0}}", "-an", "-vf", "scale=iw/2:-2", "{{output}}"]},
            ["video"],
        ),
    ],
)
async def test_media_steps_run_on_real_ffmpeg(harness, server, tmp_path, executor, options, streams):
    url = server.add("/f", (media.remux_sample(tmp_path / "media", "f.ts") / "f.ts").read_bytes())
    step = {"id": "out", "executor": executor, "inputs": ["a"], "options": options}
    set_plan(harness, [{"id": "a", "executor": "http-file", "url": url}], step)
    task = await harness.download_resource(make_resource("g"))
    assert harness.list_files() == ["g" + options.get("extension", ".mp4")]
    assert media.probe_media(task.output_path) == (streams, media.SAMPLE_SECONDS)


async def start_recording(harness, server, tmp_path):
    """Start a recording, and wait until it has all listed segments."""
    server.add_directory("/s", media.write_hls(tmp_path / "hls"))
    playlist = server.routes["/s/index.m3u8"]
    playlist.body = playlist.body.replace(b"#EXT-X-ENDLIST", b"").replace(b"TYPE:VOD", b"TYPE:EVENT")
    task = await harness.start_download(
        make_resource("show", f"{server.url}/s/index.m3u8", executor="ffmpeg-hls", extension=".m3u8")
    )
    await harness.wait_for_task(task.id, lambda task: task.recording and task.downloaded)
    while len(server.requests("/s/index.m3u8")) < 3:  # noqa: ASYNC110
        await trio.sleep(0.01)
    return task


async def test_cancelling_a_recording_saves_it(harness, server, tmp_path):
    task = await start_recording(harness, server, tmp_path)
    with pytest.raises(RefusedError, match="cannot be paused"):
        await harness.resource_service.tasks.pause_task(task.id)
    await harness.resource_service.tasks.cancel_task(task.id)
    assert media.probe_media((await harness.wait_for_task(task.id)).output_path) == (["audio", "video"], 3)
    assert harness.list_files() == ["show.mp4"]


async def test_interrupted_recording_survives_a_failure_to_finalize_it(server, tmp_path, monkeypatch):
    async with open_harness(tmp_path) as harness:
        task = await start_recording(harness, server, tmp_path)
    async with open_harness(tmp_path) as harness:
        with monkeypatch.context() as without_ffmpeg:
            without_ffmpeg.setenv("PATH", str(tmp_path))
            await harness.resource_service.tasks.cancel_task(task.id)
            assert (await harness.wait_for_task(task.id)).error_code == "ffmpeg_missing"
        server.routes.clear()
        await harness.resource_service.restart_download(task.id)
        assert media.probe_media((await harness.wait_for_task(task.id)).output_path) == (
            ["audio", "video"],
            3,
        )


@pytest.mark.parametrize("directory", ["relative", "/dev/null/x", "/a\0b"])
async def test_download_directory_must_be_absolute_and_writable(harness, directory):
    with pytest.raises(RefusedError) as error:
        await harness.resource_service.set_download_directory(directory)
    assert (
        error.value.code == "invalid_settings"
        and harness.resource_service.download_directory == harness.downloads
    )


async def test_download_directory_defaults_to_the_platform_directory(harness, tmp_path, monkeypatch):
    for name in ("HOSTACTORS_DOWNLOADS", "XDG_CONFIG_HOME", "XDG_DOWNLOAD_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    await harness.resource_service.set_download_directory(' "~/My files" ')
    assert harness.resource_service.download_directory == tmp_path / "My files" and os.path.isdir(
        tmp_path / "My files"
    )
    await harness.resource_service.set_download_directory("")
    assert harness.resource_service.download_directory == tmp_path / "Downloads"
