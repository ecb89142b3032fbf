"""Tests plugin hooks in QuickJS worker processes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trio
from msgspec import Raw
from msgspec.structs import replace

from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.page_plugins.hooks.api import PageContext
from hostactors.page_plugins.hooks.correlations import Correlations, Reference
from hostactors.page_plugins.hooks.runner import HookError, HookRunner
from hostactors.resources.captures import CaptureStore
from tests.support.plugins import make_manifest, make_plugin
from tests.support.sessions import is_running
from tests.support.waiting import wait_until

CONTEXT = PageContext("s1", "page", "https://site.test/a", "https://site.test")
# Signals that it has started, then loops forever.
BUSY_LOOP = "api.page.send('s1', 0); while (true);"
RESOURCE = {"kind": "document.pdf", "groupKey": "g"}


class FakePages:
    def __init__(self, *contexts):
        self.contexts = contexts
        self.sent = []
        self.received = trio.Semaphore(0)

    def list_contexts(self, plugin_id):
        return self.contexts

    async def send(self, plugin_id, page_session_id, message):
        self.sent.append((page_session_id, json.loads(message)))
        self.received.release()
        return any(context.page_session_id == page_session_id for context in self.contexts)


def make_hook_plugin(body, id="test.site", prefix="", settings=None, **fields):
    main = f"{prefix}\nfunction onPageMessage(message, context, api) {{ {body} }}"
    return make_plugin(make_manifest(id, **fields), main=main, settings=settings or {})


async def get_reply_data(hooks, plugin, message=None):
    return json.loads(bytes((await hooks.handle_page_message(plugin, message, CONTEXT)).data))


async def evaluate_in_hook(hooks, expression, **options):
    return await get_reply_data(
        hooks, make_hook_plugin(f"return {{ok: true, data: {expression}}}", **options)
    )


async def get_hook_error(hooks, plugin, message=None):
    with pytest.raises(HookError) as exception_info:
        await hooks.handle_page_message(plugin, message, CONTEXT)
    return exception_info.value


def list_worker_pids(parent):
    listing = subprocess.run(
        ["ps", "-axww", "-o", "pid=,ppid=,stat=,command="], capture_output=True, text=True
    )
    rows = (entry.split(None, 3) for entry in listing.stdout.splitlines())
    return [int(row[0]) for row in rows if int(row[1]) == parent and "hooks/worker.py" in row[3]]


@pytest.fixture
def pages():
    return FakePages()


@pytest.fixture
def captures(tmp_path):
    return CaptureStore(tmp_path)


@pytest.fixture
async def hooks(pages, captures):
    async with HookRunner.open(pages=pages, captures=captures) as runner:
        yield runner


async def test_each_call_has_fresh_globals(hooks):
    body = "Array.prototype.mark = 1 + ([].mark ?? 0); return {ok: true, data: [++calls, [].mark]}"
    plugin = make_hook_plugin(body, prefix="var calls = 0;")
    assert [await get_reply_data(hooks, plugin) for _ in range(3)] == [[1, 1]] * 3
    assert len(hooks.pool) == 1


async def test_hook_runs_in_strict_mode_with_only_ecmascript_globals(hooks):
    names = [
        "console",
        "URL",
        "TextEncoder",
        "setTimeout",
        "fetch",
        "std",
        "os",
        "atob",
        "requestHost",
        "invoke",
    ]
    assert await evaluate_in_hook(hooks, f"{names}.filter((name) => name in globalThis)") == []
    assert "ReferenceError" in (await get_hook_error(hooks, make_hook_plugin("undeclared = 1"))).detail


async def test_hook_may_be_declared_with_const_in_a_file_with_a_bom(hooks):
    plugin = make_plugin(main="\ufeffconst onPageMessage = (m) => ({ok: true, data: m}); // no newline")
    assert await get_reply_data(hooks, plugin, {"a": "é\0😀"}) == {"a": "é\0😀"}


async def test_large_message_round_trips(hooks):
    message = ["字" * 1000] * 1000
    assert (
        await get_reply_data(hooks, make_hook_plugin("return {ok: true, data: message}"), message) == message
    )


async def test_lone_surrogate_is_replaced(hooks):
    assert await evaluate_in_hook(hooks, r"['a😀'.slice(0, 2), '\\ud83d']") == ["a\ufffd", r"\ud83d"]


async def test_context_contains_the_effective_settings(hooks):
    schema = {"properties": {"a": {"type": "integer", "default": 1}, "b": {"type": "integer", "default": 2}}}
    context = await evaluate_in_hook(
        hooks, "context", settingsSchema=schema, settings={"a": "outdated", "b": 3, "gone": 4}
    )
    assert context == {
        "pageSessionId": "s1",
        "scriptId": "page",
        "pageUrl": "https://site.test/a",
        "origin": "https://site.test",
        "settings": {"a": 1, "b": 3},
    }


async def test_plugin_without_hooks_starts_no_worker(hooks):
    assert (
        await hooks.handle_page_message(make_plugin(make_manifest(entry=""), origin="imported"), {}, CONTEXT)
        is None
    )
    assert len(hooks.pool) == 0


async def test_undefined_hook_is_cached(hooks):
    plugin = make_plugin(main="function onObservation() {}")
    assert await hooks.handle_page_message(plugin, {}, CONTEXT) is None
    async with hooks.pool.lease_worker() as worker:
        worker.cancel_scope.cancel()
    assert await hooks.handle_page_message(plugin, {}, CONTEXT) is None
    assert len(hooks.pool) == 0
    assert await hooks.call_download_hook(plugin, "createDownloadPlan", {}) == b"null"


async def test_plan_and_refresh_hooks_get_only_log_and_version(hooks):
    plugin = make_plugin(main="const refreshResource = (given, api) => [given, Object.keys(api).sort()]")
    assert json.loads(await hooks.call_download_hook(plugin, "refreshResource", 7)) == [
        7,
        ["log", "pluginVersion"],
    ]


async def test_emitted_resources_are_copied_and_follow_returned_ones(hooks):
    body = f"const r = {RESOURCE}; api.emit(r); r.title = 'b'; api.upsert(r);"
    body += "return {resources: [{kind: 'x'}]}"
    reply = await hooks.handle_page_message(make_hook_plugin(body), {}, CONTEXT)
    assert [json.loads(bytes(resource_json)) for resource_json in reply.resources] == [
        {"kind": "x"},
        RESOURCE,
        RESOURCE | {"title": "b"},
    ]


async def test_invalid_resource_is_dropped_if_emitted_and_fatal_if_returned(hooks):
    invalid_resource = {"kind": "x", "tracks": [{"id": "t", "size": 1.5}]}
    reply = await hooks.handle_page_message(
        make_hook_plugin(f"api.emit({invalid_resource}); api.emit({RESOURCE}); return {{}}"), {}, CONTEXT
    )
    assert len(reply.resources) == 1
    assert (
        "size"
        in (
            await get_hook_error(
                hooks, make_hook_plugin(f"return {{ok: true, resources: [{invalid_resource}]}}")
            )
        ).detail
    )


async def test_undefined_result_is_not_ok_and_discards_emitted_resources(hooks):
    reply = await hooks.handle_page_message(make_hook_plugin(f"api.emit({RESOURCE})"), {}, CONTEXT)
    assert (reply.ok, reply.resources) == (False, [])


async def test_async_hook_is_rejected(hooks):
    plugin = make_plugin(main="async function onPageMessage() { return {ok: true} }")
    assert "cannot be async" in (await get_hook_error(hooks, plugin)).detail


async def test_hook_exception_text_appears_only_in_the_journal(hooks, caplog):
    error = await get_hook_error(hooks, make_hook_plugin("throw new Error(message)"), "hunter2")
    assert "hunter2" not in error.message + caplog.text
    (entry,) = hooks.journal.list_entries("test.site")
    assert "hunter2" in entry.text
    assert "main.js:2" in entry.text


async def test_log_requires_the_setting_or_a_waiting_reader(hooks):
    schema = {"properties": {"enableLog": {"type": "boolean"}}}
    await evaluate_in_hook(hooks, "api.log('quiet')", settingsSchema=schema)
    await evaluate_in_hook(hooks, "api.log('set')", settingsSchema=schema, settings={"enableLog": True})
    await hooks.journal.wait_entries("test.site", 0, 0)
    await evaluate_in_hook(hooks, "api.log('followed')")
    assert [entry.text for entry in hooks.journal.list_entries("test.site")] == ["set", "followed"]


async def test_api_page_sends_to_sessions_that_match_the_filter(hooks, pages):
    pages.contexts = (CONTEXT, PageContext("s2", "page", "https://b.site.test/x", "https://b.site.test"))
    calls = """[
        api.page.send("s1", {n: 1}), api.page.send("none", 2), api.page.send("s1", "x".repeat(70000)),
        api.page.broadcast({host: "*.SITE.test"}, 3), api.page.broadcast({scriptId: "other"}, 4),
        api.page.sessions().length, api.page.sessions({pageUrl: "*/a"})]"""
    first_session = {
        "pageSessionId": "s1",
        "scriptId": "page",
        "pageUrl": CONTEXT.page_url,
        "origin": CONTEXT.origin,
    }
    assert await evaluate_in_hook(hooks, calls) == [True, False, False, 1, 0, 2, [first_session]]
    assert pages.sent == [("s1", {"n": 1}), ("none", 2), ("s2", 3)]


async def test_api_members_are_absent_without_their_capability(hooks):
    no_capabilities = {"permissions": {"domains": ["a.test"]}, "pageScripts": []}
    assert await evaluate_in_hook(hooks, "['page' in api, 'capture' in api]", **no_capabilities) == [
        False,
        False,
    ]


async def test_capture_save_stores_bytes_and_throws_over_its_limits(hooks, captures, tmp_path):
    options = {"capabilities": ["observe-response", "capture-response-body"]}
    values = "['é', new Uint8Array([9, 0, 255]).subarray(1), new Uint8ClampedArray([7]), new ArrayBuffer(1)]"
    save_results = await evaluate_in_hook(hooks, f"{values}.map(api.capture.save)", **options)
    assert [capture["size"] for capture in save_results] == [2, 2, 1, 1]
    contents = [
        captures.get_path("test.site", capture["captureKey"]).read_bytes() for capture in save_results
    ]
    assert contents == ["é".encode(), b"\0\xff", b"\7", b"\0"]

    try_save = (
        "(data) => { try { return api.capture.save(data).captureKey.length } catch { return 'threw' } }"
    )
    results = await evaluate_in_hook(hooks, f"['', 5, ...'123456789'].map({try_save})", **options)
    assert results == ["threw"] * 2 + [len("saved:") + 32] * 8 + ["threw"]


async def test_correlations_persist_between_calls_and_are_per_plugin(hooks):
    reference = {"groupKey": "g", "trackId": "t", "role": "video"}
    register_code = (
        f"api.correlate.register({reference | {'aliases': [' HTTPS://CDN.test/V.mp4#t', 'id:7']}})"
    )
    await evaluate_in_hook(
        hooks, f"[{register_code}, {register_code}, api.correlate.register({{aliases: ['bare']}})]"
    )
    find_code = "['https://cdn.test/V.mp4', 'id:7', 'https://cdn.test/v.mp4', 'bare'].map(api.correlate.find)"
    assert await evaluate_in_hook(hooks, find_code) == [[reference], [reference], None, None]
    assert await evaluate_in_hook(hooks, find_code, id="test.other") == [None] * 4


async def test_aliases_expire_when_idle_and_are_evicted_in_lru_order(mock_clock):
    correlations, reference = Correlations(replace(PLUGIN_LIMITS, aliases_max=3)), Reference("g", "t")
    correlations.register_aliases("p", reference, ["oldest", "used", "idle", "newest"])
    assert correlations.find_references("p", "oldest") is None
    mock_clock.jump(20 * 60)
    assert correlations.find_references("p", "used")
    mock_clock.jump(20 * 60)
    assert (correlations.find_references("p", "used"), correlations.find_references("p", "idle")) == (
        [reference],
        None,
    )


async def test_busy_loop_times_out_without_blocking_other_plugins(pages):
    async with (
        HookRunner.open(replace(PLUGIN_LIMITS, hook_seconds=1), pages=pages) as hooks,
        trio.open_nursery() as nursery,
    ):

        async def assert_hook_times_out():
            assert (
                await get_hook_error(hooks, make_hook_plugin(BUSY_LOOP, "test.stuck"))
            ).code == "hook_timeout"

        nursery.start_soon(assert_hook_times_out)
        await pages.received.acquire()
        assert await evaluate_in_hook(hooks, "1") == 1


async def test_cancellation_kills_the_worker_and_does_not_count_as_an_error(hooks, pages):
    plugin = make_hook_plugin(f"if (message) {{ {BUSY_LOOP} }} return {{ok: true, data: 1}}")
    for _ in range(PLUGIN_LIMITS.hook_errors_max):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(hooks.handle_page_message, plugin, True, CONTEXT)
            await pages.received.acquire()
            nursery.cancel_scope.cancel()
    await trio.to_thread.run_sync(wait_until, lambda: not list_worker_pids(os.getpid()))
    assert await get_reply_data(hooks, plugin) == 1


async def test_hook_concurrency_is_limited_to_four_per_plugin(hooks, pages):
    plugin = make_hook_plugin(BUSY_LOOP)
    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(hooks.handle_page_message, plugin, None, CONTEXT)
        for _ in range(4):
            await pages.received.acquire()
        assert await evaluate_in_hook(hooks, "1", id="test.other") == 1
        assert len(pages.sent) == 4
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize(
    "body",
    [
        "const f = () => f() + 1; f()",
        "const all = []; for (;;) all.push(new Array(1e6).fill(1))",
        "throw null",
    ],
)
async def test_stack_or_memory_exhaustion_fails_only_that_call(body):
    async with HookRunner.open(replace(PLUGIN_LIMITS, hook_memory_bytes_max=32 << 20)) as hooks:
        assert (await get_hook_error(hooks, make_hook_plugin(body))).code == "hook_failed"
        assert await evaluate_in_hook(hooks, "1") == 1


async def test_three_consecutive_errors_pause_a_plugin_for_30_seconds(mock_clock):
    async with HookRunner.open() as hooks:
        plugin = make_hook_plugin("if (message) throw 1; return {ok: true, data: 1}")
        for _ in range(2):
            assert [(await get_hook_error(hooks, plugin, True)).code for _ in range(2)] == ["hook_failed"] * 2
            assert await get_reply_data(hooks, plugin) == 1
        for _ in range(3):
            await get_hook_error(hooks, plugin, True)
        mock_clock.jump(29)
        assert (await get_hook_error(hooks, plugin)).code == "plugin_paused"
        assert await evaluate_in_hook(hooks, "2", id="test.other") == 2
        mock_clock.jump(1)
        assert await get_reply_data(hooks, plugin) == 1


async def test_idle_worker_exits_and_killed_worker_is_replaced(mock_clock):
    async with HookRunner.open() as hooks:
        await evaluate_in_hook(hooks, "1")
        mock_clock.jump(PLUGIN_LIMITS.worker_idle_seconds)
        await trio.to_thread.run_sync(wait_until, lambda: not list_worker_pids(os.getpid()))

        await evaluate_in_hook(hooks, "1")
        async with hooks.pool.lease_worker() as worker:
            (pid,) = list_worker_pids(os.getpid())
        os.kill(pid, signal.SIGKILL)
        await worker.exited.wait()
        assert len(hooks.pool) == 0
        assert await evaluate_in_hook(hooks, "2") == 2


async def test_syntax_check_timeout_names_the_cause():
    async with HookRunner.open(replace(PLUGIN_LIMITS, hook_queued_seconds=0)) as hooks:
        with pytest.raises(HookError, match="The syntax check failed: timed out"):
            await hooks.compile_script("1")


def test_busy_worker_exits_when_its_host_is_killed():
    program = f"""
import trio
from tests.page_plugins.test_hooks import *
class PrintingPages:
    async def send(self, *_): print(flush=True)
async def main():
    limits = replace(PLUGIN_LIMITS, hook_seconds=99, hook_queued_seconds=99)
    async with HookRunner.open(limits, pages=PrintingPages()) as hooks:
        await hooks.handle_page_message(make_hook_plugin({BUSY_LOOP!r}), None, CONTEXT)
trio.run(main)
"""
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", program], cwd=root, stdout=subprocess.PIPE) as host:
        try:
            host.stdout.readline()
            (pid,) = list_worker_pids(host.pid)
        finally:
            host.kill()
    wait_until(lambda: not is_running(pid), "the worker to die")


async def test_api_treats_null_as_absent_and_accepts_numeric_aliases():
    body = """api.correlate.register({groupKey: 'g', trackId: 't', aliases: [null, 7]});
        return {ok: true, data: [api.correlate.find(7).length, api.page.sessions({scriptId: null}).length]}"""
    async with HookRunner.open(pages=FakePages(CONTEXT)) as hooks:
        assert await get_reply_data(hooks, make_hook_plugin(body)) == [1, 1]


RESULT = '{"b":1,"__proto__":{"x":1},"items":[{"id":"a"}],"7":null}'


@pytest.mark.parametrize("result", [RESULT, "[1,2]", '"text"', "0"])
@pytest.mark.parametrize(
    "expression",
    [
        "data",
        "[data, data]",
        "({...data})",
        "Object.keys(data)",
        "[typeof data, Array.isArray(data), String(data), data instanceof Object]",
        "JSON.stringify(data)",
        "Object.hasOwn(data, 'b')",
        "(Object.assign(data, {b: 2, c: 3}), data)",
        "(delete data.b, data)",
        "(data.items?.push(4), data)",
        "(Object.freeze(data), data)",
    ],
)
async def test_lazily_parsed_result_behaves_like_an_eagerly_parsed_one(hooks, result, expression):
    plugin = make_hook_plugin(f"const {{data}} = message; return {{ok: true, data: {expression}}}")
    eager_result = await get_reply_data(hooks, plugin, b'{"data": %b}' % result.encode())
    reply = await hooks.map_operation_result(plugin, "op", "e1", Raw(result), CONTEXT)
    assert json.loads(bytes(reply.data)) == eager_result


async def test_unread_result_is_not_serialized_again(hooks):
    data = Raw(RESULT)
    reply = await hooks.map_operation_result(
        make_hook_plugin("return {ok: true, data: message.data}"), "op", "e1", data, CONTEXT
    )
    assert reply.ok and reply.data is data
