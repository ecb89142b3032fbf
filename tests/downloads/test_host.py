"""End-to-end downloads with Chromium, a host process and real hooks."""

import base64
import json
import signal
from pathlib import Path

import httpx2
import pytest

from tests.downloads.engine.helpers import compute_sha256, make_random_bytes
from tests.downloads.harness import make_captured_resource, make_collection, make_resource
from tests.downloads.site import (
    SECRET,
    download_and_wait,
    encode_reply,
    install_plugin,
    log_in,
    publish_by_message,
    publish_by_observation,
    publish_by_operation,
    require_login,
)
from tests.support import media
from tests.support.chromium import start_blocking_chromium
from tests.support.file_server import File, respond_with_redirect, respond_with_status
from tests.support.hosts import running_host
from tests.support.waiting import wait_until
from tests.support.wasm_modules import invert_bytes

BODY = make_random_bytes(3_000_000)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with start_blocking_chromium(tmp_path_factory.mktemp("browser")) as chromium:
        yield chromium


@pytest.fixture(scope="module")
def shared_host(tmp_path_factory, browser):
    directory = tmp_path_factory.mktemp("host")
    with running_host(directory / "home", "--cdp", browser.cdp_url) as host:
        install_plugin(host, directory)
        yield host


@pytest.fixture
def host(shared_host, browser, server):
    """The shared host, with one tab that is logged in to `server`."""
    shared_host.site = server
    shared_host.tab = browser.open_tab(server.add("/", log_in))
    shared_host.wait_for_pages()
    yield shared_host
    for tab in browser.list_tabs(server.url):
        tab.close()
    shared_host.wait_for_pages(0)


def test_call_prints_path_size_and_hash_of_an_authenticated_download(host, server):
    url = server.add("/private", require_login(File(BODY)))
    stdout = host.run(
        "call", "site", "resolve", f"json={encode_reply(make_resource('report', url), autoDownload=True)}"
    ).stdout
    path = host.downloads / "report.bin"
    assert path.read_bytes() == BODY
    assert str(path) in stdout and str(len(BODY)) in stdout and compute_sha256(BODY) in stdout
    assert not any(
        SECRET.encode() in file_path.read_bytes() for file_path in host.home.rglob("*") if file_path.is_file()
    )


def test_call_exits_4_if_its_download_fails_after_the_operation_succeeded(host, server):
    resource = make_resource("missing", server.add("/missing", respond_with_status(404)))
    reply = encode_reply(resource, autoDownload=True)
    completed_process = host.run("call", "site", "resolve", f"json={reply}", check=False)
    assert completed_process.returncode == 4
    assert "The download failed" in completed_process.stderr and "404" in completed_process.stderr
    assert "do not repeat it" in completed_process.stderr


async def test_agent_resolves_downloads_and_reads_a_text_file(host, server):
    url = server.add("/notes", require_login(File("漢字".encode())))
    arguments = {
        "json": encode_reply(make_resource("notes", url, mime="text/plain", headers={"X-Key": "hush"}))
    }
    async with host.connect_mcp() as agent:

        async def call_tool(name, **arguments):
            result = await agent.call_tool(name, arguments)
            assert not result.is_error and "X-Key" not in result.content[0].text.replace(
                json.dumps(arguments)[1:-1], ""
            )
            return result.structured_content["data"]

        call = {"pluginId": "test.site", "operationId": "resolve", "input": arguments, "fields": ["none"]}
        execution = await call_tool("invoke_plugin_operation", **call, waitSeconds=50)
        assert [(await call_tool("list_resources"))["items"][0]["id"]] == execution["resourceIds"]
        task = await call_tool("create_download", resourceId=execution["resourceIds"][0], waitSeconds=50)
        assert (task["size"], task["sha256"]) == (6, compute_sha256(Path(task["outputPath"]).read_bytes()))
        assert (
            (await call_tool("list_downloads"))[0]
            == await call_tool("get_download", id=task["id"][:8])
            == task
        )
        linked_execution = await call_tool(
            "get_plugin_execution", id=execution["executionId"], fields=["none"]
        )
        [artifact_id] = linked_execution["artifactIds"]
        assert (await call_tool("get_artifact", id=artifact_id))["output"] == task["outputPath"]
        assert (await call_tool("read_text_artifact", id=artifact_id, limit=4))["text"] == "漢"

        server.routes.pop("/notes")
        failed_result = await agent.call_tool(
            "create_download", {"resourceId": task["resourceId"], "waitSeconds": 50}
        )
        assert failed_result.is_error and "resolve it again" in failed_result.structured_content["message"]


def test_cookies_are_not_sent_after_a_redirect_to_another_site(host, server, other_server):
    url = server.add("/away", require_login(respond_with_redirect(other_server.add("/f", b"mirror"))))
    assert download_and_wait(host, publish_by_operation(host, make_resource("mirrored", url)))[
        "sha256"
    ] == compute_sha256(b"mirror")
    assert [seen_request.headers["Cookie"] for seen_request in other_server.seen] == [None]


@pytest.mark.parametrize("publish", [publish_by_operation, publish_by_message, publish_by_observation])
def test_cached_cookies_are_used_after_the_tab_closes(host, server, publish):
    stored_url = server.add("/files/late", require_login(File(b"late")))
    resource_id = publish(
        host,
        make_resource(
            publish.__name__, server.add("/get/late", require_login(respond_with_redirect(stored_url)))
        ),
    )
    host.tab.close()
    host.wait_for_pages(0)
    assert download_and_wait(host, resource_id)["sha256"] == compute_sha256(b"late")


def test_after_a_logout_the_login_page_is_not_saved_and_the_next_step_is_named(host, server):
    resource_id = publish_by_operation(
        host, make_resource("denied", server.add("/denied", require_login(File(b"x"))))
    )
    host.tab.call_command("Network.clearBrowserCookies")
    outcome = host.run("download", resource_id, check=False)
    assert outcome.returncode == 1 and f"hostactors open {server.url}/" in outcome.stderr
    assert not list(host.downloads.glob("denied*"))


def start_blocked_download(host, server, name):
    route = File(BODY, stall_offset=2_000_000)
    resource_id = publish_by_operation(
        host, make_resource(name, server.add(f"/{name}", require_login(route)))
    )
    command = host.spawn_cli("download", resource_id)

    def has_journal():
        return any(b"[2000000," in path.read_bytes() for path in host.downloads.glob(".*/*.journal"))

    wait_until(has_journal, "the journal")
    server.seen.clear()
    return route, resource_id, command


def test_kill_9_during_a_download_resumes_to_the_right_hash(host, server):
    route, resource_id, command = start_blocked_download(host, server, "killed")
    host.kill()
    command.communicate()
    assert not list(host.downloads.glob("killed*"))
    route.release()
    host.start()
    [task] = (task for task in host.run_command("list_downloads") if task["resourceId"] == resource_id)
    assert (task["state"], task["resumable"]) == ("interrupted", True)
    host.tab.reload_page()
    host.wait_for_pages()
    outcome = host.run_json("download", resource_id)
    assert (outcome["id"], outcome["sha256"]) == (task["id"], compute_sha256(BODY))
    assert (
        Path(outcome["outputPath"]).read_bytes() == BODY
        and min(server.list_range_starts("/killed")) == 2_000_000
    )


def test_sigint_pauses_a_download_and_the_same_command_resumes_it(host, server):
    route, resource_id, command = start_blocked_download(host, server, "paused")
    command.send_signal(signal.SIGINT)
    assert f"is paused. To continue, run `hostactors download {resource_id}`" in command.communicate()[1]
    route.release()
    assert compute_sha256(BODY) in host.run("download", f" {resource_id.upper()} ").stdout


def test_output_option_selects_the_path_and_never_overwrites(host, server, tmp_path):
    resource_id = publish_by_operation(host, make_resource("chosen", server.add("/chosen", BODY)))
    host.run("download", resource_id, "--output", ".exact name", cwd=tmp_path)
    host.run("download", resource_id, "--output", ".", cwd=tmp_path)
    (tmp_path / "existing").write_bytes(b"existing")
    process = host.run("download", resource_id, "--output", "existing", cwd=tmp_path, check=False)
    assert process.returncode == 1 and "already exists" in process.stderr
    arguments = {"resourceId": resource_id, "path": str(tmp_path / "automation")}
    assert (
        host.send_command("create_download_at", token=host.session["token"], **arguments)["errorCode"]
        == "forbidden"
    )
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert files == {".exact name": BODY, "chosen.bin": BODY, "existing": b"existing"}


def test_split_streams_and_encrypted_hls_have_video_and_audio(host, server, tmp_path):
    server.add_directory("/hls", media.write_hls(tmp_path / "hls", key_info="key"))
    server.add("/hls/key", require_login(File(media.HLS_KEY)))
    for name, option in (("v", "-an"), ("a", "-vn")):
        server.add(
            f"/{name}", (media.remux_sample(tmp_path / name, option, "part.mp4") / "part.mp4").read_bytes()
        )
    plan = {
        "inputs": [{"id": name, "executor": "http-file", "url": f"{server.url}/{name}"} for name in "va"],
        "pipeline": [{"id": "film", "executor": "builtin.media.mux", "inputs": ["v", "a"]}],
        "output": {"input": "film", "extension": ".mp4"},
    }
    split_resource = make_resource(
        "split", f"{server.url}/v", parent="Films", resource={"metadata": {"plan": plan}}
    )
    stream = make_resource(
        "stream", f"{server.url}/hls/index.m3u8", parent="Films", executor="hls", extension=".m3u8"
    )
    stdout = host.run(
        "download", publish_by_operation(host, make_collection("Films"), split_resource, stream)
    ).stdout
    for path in (host.downloads / "Films" / name for name in ("split.mp4", "stream.ts")):
        assert (
            media.probe_media(path) == (["audio", "video"], media.SAMPLE_SECONDS)
            and compute_sha256(path.read_bytes()) in stdout
        )


def test_page_captures_bytes_and_a_message_downloads_them(host):
    message = encode_reply(
        make_captured_resource("canvas", "drawn", "image/png", extension=".png"), autoDownload=True
    )
    reply = host.tab.evaluate_js(f"""(async () => {{
      await pageApi.capture.start("drawn");
      for (const byte of [1, 2]) await pageApi.capture.write("drawn", new Uint8Array(1500000).fill(byte));
      await pageApi.capture.complete("drawn");
      return pageApi.send({message});
    }})()""")
    assert reply == {"ok": True}
    task = host.run_command("get_download", id=host.run_command("list_downloads")[0]["id"], waitSeconds=50)
    assert task["sha256"] == compute_sha256(b"\1" * 1_500_000 + b"\2" * 1_500_000)


def test_caller_cannot_override_an_actions_saved_input(host):
    resource_id = publish_by_operation(
        host, make_collection("button", actions=[{"id": "more", "data": {"id": "saved"}}])
    )
    call = {"pluginId": "test.site", "operationId": "list", "resourceId": resource_id, "waitSeconds": 50}
    execution = host.run_command("invoke_plugin_operation", **call, actionId="more", input={"id": "mine"})
    assert execution["result"]["data"] == {"id": "saved"}
    assert (
        host.send_command("invoke_plugin_operation", **call, actionId="other", input={})["errorCode"]
        == "invalid_resource"
    )


def test_process_file_is_for_admins_and_takes_a_local_or_an_uploaded_file(host, tmp_path):
    resource_id = publish_by_operation(
        host, make_collection("locked", actions=[{"id": "decrypt", "data": {"options": {"k": 1}}}])
    )
    (tmp_path / "a.ENC").write_bytes(b"secret")
    expected = invert_bytes(b"secret") + b'{"k":1}'
    host.run("plugin", "process-file", resource_id, "decrypt", "a.ENC", cwd=tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "a.ENC": b"secret",
        "a.decrypted.ENC": expected,
    }

    request_arguments = {"resourceId": resource_id, "actionId": "decrypt"}
    for part, is_first in ((b"sec", True), (b"ret", False)):
        host.run_command(
            "upload_file",
            uploadId="u",
            data=base64.b64encode(part).decode(),
            first=is_first,
            last=not is_first,
        )
    assert host.run_command("process_file", **request_arguments, uploadId="u", path="../b.enc")[
        "sha256"
    ] == compute_sha256(expected)
    assert (host.downloads / "b.decrypted.enc").read_bytes() == expected

    (tmp_path / "c.txt").touch()
    assert (
        "end in .enc"
        in host.send_command("process_file", **request_arguments, path=str(tmp_path / "c.txt"))["message"]
    )
    refused_envelope = host.send_command(
        "process_file", token=host.session["token"], **request_arguments, path=str(tmp_path / "a.ENC")
    )
    assert refused_envelope["errorCode"] == "forbidden"


def test_json_commands_and_the_listing_show_tasks_and_resources(host, server):
    untitled_resource = make_resource("untitled", f"{server.url}/notes.txt", title="")
    resource_id = publish_by_operation(
        host,
        make_resource("\x1b[31mred", server.add("/gone", respond_with_status(404)), size=2048),
        untitled_resource,
    )
    listing = host.run("resources").stdout
    assert f"{resource_id}\tred\tother\t2.0 KiB\ttest.site" in listing and "\tnotes.txt\t" in listing
    task = host.run_json("cli", "downloads", "create", "--resource-id", resource_id)["data"]
    assert host.run_command("get_download", id=task["id"], waitSeconds=50)["errorCode"] == "gone"
    assert host.run_json("cli", "downloads", "retry", "--id", task["id"])["data"]["attempts"] == 2
    assert "hostactors resources" in host.run("download", "nothing", check=False).stderr


def test_disabled_automation_hides_resources_tasks_and_artifacts(host, server):
    resource = make_resource("hidden", server.add("/hidden", b"\0picture"), mime="image/png")
    execution = host.run_json("call", "site", "resolve", f"json={encode_reply(resource, autoDownload=True)}")
    [resource_id], [task_id] = execution["resourceIds"], execution["downloadTaskIds"]
    page, _, code = host.run_command("create_console_link").partition("#code=")
    console = {"token": httpx2.post(f"{page}unlock", content=code, trust_env=False).json()["data"]}
    host.run_command("set_automation", **console, pluginId="test.site", mode="off")
    try:
        assert (
            host.run_command("list_resources")["recordCount"] == 0
            and host.run_command("list_downloads") == []
        )
        errors = [
            host.send_command("create_download", resourceId=resource_id),
            host.send_command("cancel_download", id=task_id),
            host.send_command("get_artifact", id=execution["artifactIds"][0]),
        ]
        assert [error["errorCode"] for error in errors] == ["not_found"] * 3
        assert (
            base64.b64decode(host.run_command("read_preview", **console, downloadId=task_id)["data"])
            == b"\0picture"
        )
    finally:
        host.run_command("set_automation", **console, pluginId="test.site", mode="default")
    host.run_command("remove_download", **console, id=task_id)
    assert host.run_command("remove_resources", **console, ids=[resource_id]) == 1
    assert (
        host.send_command("get_download", id=task_id)["code"] == 0
        and (host.downloads / "hidden.bin").exists()
    )
