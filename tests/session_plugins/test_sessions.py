"""Plugin loading, the session life cycle, and timeouts."""

import json
import uuid

import pytest
import trio
import trio.testing

from hostactors.actors.access import AccessPolicy
from hostactors.commands.registry import Caller, Role
from hostactors.session_plugins.connection import ToolConnection
from hostactors.session_plugins.tools import qualify_name
from tests.support.sessions import PROBE, assert_refused, gather_results, wait_for_process_exit

OBSERVED_SESSION = """(context.signal.addEventListener("abort", () => emit("aborted")), {
  tools: probes(context),
  dispose: () => emit(`disposed ${context.signal.aborted ? "after" : "before"} the abort`),
})"""
DISPOSED = "disposed after the abort"
BLOCKING_CODE = (
    "signal.onabort = () => emit('call aborted'); await waitFor('go'); emit('finished'); return 'late'"
)
CONSOLE = Caller(Role.CONSOLE)


async def test_hooks_are_called_as_methods_with_abort_signals(harness):
    await harness.install_plugin(
        session="""new (class {
          #mark = this.constructor.name || "session";
          tools = [new (class {
            #calls = 0;
            self = this;
            get name() { return "run"; }
            description = "A class."; inputSchema = { type: "object" }; effect = "read_only"; access = "all";
            execute(input, signal) {
              const real = [signal, context.signal].map((each) => each instanceof AbortSignal);
              return [++this.#calls, shared.owner, ...real];
            }
          })()];
          dispose() { return emit(`disposed ${this.#mark}`); }
        })(shared.owner = this.word)""",
        hooks="word: 'plugin'",
    )
    session = await harness.open_session()
    assert await session.run_code("") == [1, "plugin", True, True]
    await session.close()
    await harness.events.wait_until("disposed session")


@pytest.mark.parametrize(
    ("source", "expected_text"),
    [
        ("export default { apiVersion: 2, createSession() {} }", "apiVersion"),
        ("export default { apiVersion: 1 }", "createSession"),
        ("import 'left-pad'", "could not be imported"),
    ],
)
async def test_invalid_entry_module_is_skipped(harness, source, expected_text):
    directory = harness.write_plugin()
    (directory / "index.mjs").write_text(source)
    await harness.approve_review(await harness("review_plugin_install", source=str(directory)))
    await harness.save_configuration(enabled=True)
    skip_reason = (await harness.open_session()).skipped[PROBE]
    assert skip_reason["code"] == "invalid_plugin"
    assert expected_text in skip_reason["message"]
    assert (await harness.get_state())["runtime"]["status"] == "error"


async def test_sessions_have_separate_state(harness):
    await harness.install_plugin()
    first_session, second_session = await harness.open_session(), await harness.open_session()
    count = "return (state.calls = (state.calls ?? 0) + 1)"
    assert [
        await first_session.run_code(count),
        await first_session.run_code(count),
        await second_session.run_code(count),
    ] == [
        1,
        2,
        1,
    ]


async def test_failed_plugin_is_skipped_without_affecting_others(harness):
    await harness.install_plugin()
    await harness.install_plugin("test.throws", session="Promise.reject(new Error('private words'))")
    await harness.install_plugin(
        "test.invalid", session="{ tools: [tool('fine'), tool('Bad')], dispose: () => emit('disposed') }"
    )
    session = await harness.open_session()
    assert session.names == ["run", "write"]
    codes = {plugin_id: plugin["code"] for plugin_id, plugin in session.skipped.items()}
    assert codes == {"test.invalid": "invalid_plugin", "test.throws": "plugin_failed"}
    assert "private words" not in str(session.skipped)
    await harness.events.wait_until("disposed")


async def test_sessions_are_created_in_parallel_across_plugins(harness):
    await harness.install_plugin(
        "test.one", session="(await emit('one'), await waitFor('two'), { tools: [tool('one')] })"
    )
    await harness.install_plugin(
        "test.two", session="(await emit('two'), await waitFor('one'), { tools: [tool('two')] })"
    )
    assert (await harness.open_session()).names == ["one", "two"]


async def test_context_is_frozen_and_omits_unset_keys(harness):
    await harness.install_plugin()
    session = await harness.open_session(chatId=-100123, userId=5, isPrivate=True)
    actor, configuration, is_frozen = await session.run_code(
        "const { actor, configuration } = context;"
        "return [actor, configuration, [actor, configuration].every(Object.isFrozen)]"
    )
    assert uuid.UUID(actor.pop("botId"))
    assert actor == {"chatId": -100123, "userId": 5, "isAdmin": True, "isPrivate": True, "readOnly": False}
    assert (configuration, is_frozen) == ({"greeting": "Hello"}, True)


@pytest.mark.parametrize("change", ["close", "save", "disable", "update", "rollback", "remove"])
async def test_change_aborts_call_disposes_session_and_discards_late_result(harness, change):
    await harness.install_plugin(session=OBSERVED_SESSION)
    await harness.update_plugin(session=OBSERVED_SESSION, hooks="/* second */")
    session = await harness.open_session()

    async def make_change():
        await harness.events.wait_until("waiting for go")
        match change:
            case "close":
                await session.close()
            case "save":
                await harness.save_configuration(values={"count": 2})
            case "disable":
                await harness.save_configuration(enabled=False)
            case "update":
                await harness.update_plugin(hooks="/* third */")
            case "rollback":
                await harness.approve_review(await harness("review_plugin_rollback", pluginId=PROBE))
            case "remove":
                await harness("remove_plugin", pluginId=PROBE)
        await harness.events.wait_until("call aborted")
        harness.events.emit("go")

    execution, _ = await gather_results(
        session.run_and_get_execution(BLOCKING_CODE, tool="write"), make_change()
    )
    assert (execution["errorCode"], execution["certainty"]) == ("plugin_stopped", "unknown")
    assert "result" not in execution
    await harness.events.wait_until(DISPOSED)
    if change != "close":
        assert (await session.run_code("emit('ran')"))["error"] == "plugin_stopped"
        await session.close()
    assert harness.events.count_event(DISPOSED) == 1


async def test_change_to_one_plugin_does_not_restart_others(harness):
    await harness.install_plugin()
    await harness.install_plugin("test.other")
    session = await harness.open_session()
    pid = await session.run_code("return process.pid", "test.other")
    await harness.save_configuration(values={"count": 2})
    assert await session.run_code("return process.pid", "test.other") == pid


async def test_execution_cancel_aborts_call_but_not_session(harness):
    await harness.install_plugin()
    session = await harness.open_session()

    async def cancel_execution():
        await harness.events.wait_until("waiting for go")
        [execution_id] = harness.host.history.active
        await harness("cancel_plugin_execution", id=execution_id)

    execution, _ = await gather_results(session.run_and_get_execution(BLOCKING_CODE), cancel_execution())
    await harness.events.wait_until("call aborted")
    harness.events.emit("go")
    await harness.events.wait_until("finished")
    assert await session.run_code("return context.signal.aborted") is False
    assert await harness("get_plugin_execution", id=execution["executionId"]) == execution
    assert execution["state"] == "cancelled"


async def test_caller_cancellation_aborts_call(harness):
    await harness.install_plugin()
    session = await harness.open_session()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(session.run_code, BLOCKING_CODE)
        await harness.events.wait_until("waiting for go")
        nursery.cancel_scope.cancel()
    await harness.events.wait_until("call aborted")


@pytest.mark.parametrize("options", [{}, {"idempotencyKey": "k"}], ids=["keyless", "keyed"])
async def test_call_awaiting_approval_is_cancelled_on_session_close(harness, options):
    await harness.install_plugin()
    await harness.host.executions.set_automation(PROBE, "write", "ask")
    session = await harness.open_session()

    async def close_session():
        while not harness.host.history.active:
            await harness.host.changes.wait_for_change(harness.host.changes.get_counts("executions"))
        await session.close()

    outcome, _ = await gather_results(
        session.call_tool_raw(qualify_name(PROBE, "write"), {"code": ""}, **options), close_session()
    )
    assert (json.loads(outcome["content"])["error"], outcome["certainty"]) == ("cancelled", "not_started")


async def test_tool_error_details_are_returned_with_secrets_masked(harness):
    await harness.install_plugin()
    await harness.save_configuration(secrets={"token": "hunter2hunter2"})
    details = "{noEffect: true, retryAfterSeconds: 0.01, siteMessage: 'Bad ' + context.configuration.token}"
    execution = await (await harness.open_session()).run_and_get_execution(
        f"throw Object.assign(new Error(), {details})", "write"
    )
    assert (execution["errorCode"], execution["certainty"]) == ("plugin_failed", "confirmed")
    assert execution["retryAfterSeconds"] == 0.01
    assert execution["siteMessage"].startswith("Bad ")
    assert "hunter2" not in execution["siteMessage"]


async def test_resubmission_runs_interrupted_tool_call(harness):
    call = {"bot": "default", "pluginId": PROBE, "tool": "write", "input": {"code": "return 1"}}
    call["idempotencyKey"] = "k"
    await harness.install_plugin()
    await harness.host.executions.set_automation(PROBE, "write", "ask")
    first_id = (await harness("invoke_bot_tool", **call))["executionId"]
    await harness.host.executions.set_automation(PROBE, "write", "off")
    await harness.host.executions.set_automation(PROBE, "write", "on")
    assert (await harness("get_plugin_execution", id=first_id, waitSeconds=30))["state"] == "interrupted"
    assert (await harness("invoke_bot_tool", **call))["executionId"] == first_id
    second_id = (await harness("invoke_bot_tool", **call, resubmitIfNotStarted=True))["executionId"]
    assert (await harness("get_plugin_execution", id=second_id, waitSeconds=30))["state"] == "succeeded"


async def test_plugin_removal_deletes_automation_switches(harness):
    await harness.install_plugin()
    await harness.host.executions.set_automation(PROBE, "write", "on")
    await harness("remove_plugin", pluginId=PROBE)
    assert harness.host.access.switches == {}
    assert (await AccessPolicy.load(harness.host.store, harness.host.access.catalogue)).switches == {}


async def test_disabled_tool_is_neither_listed_nor_run(harness):
    await harness.install_plugin()
    await harness.host.executions.set_automation(PROBE, "write", "off")
    session = await harness.open_session()
    assert session.names == ["run"]
    assert (await session.run_code("return 1", tool="write"))["error"] == "automation_disabled"
    with assert_refused("automation_disabled"):
        await harness("invoke_bot_tool", pluginId=PROBE, tool="write", input={})
    with assert_refused("automation_disabled"):
        await harness("resolve_operation", plugin=PROBE, operation="write")


async def test_tool_call_does_not_time_out_before_600_seconds(harness, mock_clock):
    async def advance_clock():
        await harness.events.wait_until("started")
        for _ in range(58):  # In steps, so that each heartbeat is answered.
            mock_clock.jump(10)
            await trio.testing.wait_all_tasks_blocked()
        harness.events.emit("finish")

    mock_clock.rate = 1
    await harness.install_plugin()
    session = await harness.open_session()
    code = "await emit('started'); await waitFor('finish'); return 'finished'"
    assert (await gather_results(session.run_code(code), advance_clock()))[0] == "finished"


async def test_mutation_timeout_has_unknown_certainty(harness, set_limits):
    await harness.install_plugin()
    session = await harness.open_session()
    set_limits(call_timeout_seconds=0.2)
    outcome = await session.call_tool_raw(qualify_name(PROBE, "write"), {"code": BLOCKING_CODE})
    execution = await harness("get_plugin_execution", id=outcome["executionId"])
    assert (execution["state"], execution["certainty"]) == ("timed_out", "unknown")
    content = json.loads(outcome["content"])
    assert (outcome["isError"], outcome["certainty"], content["error"]) == (True, "unknown", "plugin_timeout")
    assert "may have had an effect" in content["message"]
    await harness.events.wait_until("call aborted")


async def test_session_created_after_timeout_is_disposed_once(harness, set_limits):
    await harness.install_plugin(session=f"[{OBSERVED_SESSION}, await waitFor('go')][0]")
    set_limits(create_timeout_seconds=0.2)
    assert (await harness.open_session()).skipped[PROBE]["code"] == "plugin_timeout"
    await harness.events.wait_until("aborted")
    harness.events.emit("go")
    await harness.events.wait_until(DISPOSED)
    set_limits(create_timeout_seconds=10)
    pid = await (await harness.open_session()).run_code("return process.pid")
    await harness.save_configuration(enabled=False)
    await wait_for_process_exit(pid)
    assert harness.events.count_event(DISPOSED) == 2


async def test_import_timeout_skips_plugin(harness, set_limits):
    await harness.install_plugin(hooks="x: await waitFor('never')")
    await harness.host.bots.workers.get_node()
    set_limits(load_timeout_seconds=0.3)
    assert (await harness.open_session()).skipped[PROBE]["code"] == "plugin_timeout"


async def test_dispose_timeout_stops_worker(harness, set_limits):
    await harness.install_plugin(session="{ tools: probes(context), dispose: () => waitFor('never') }")
    pid = await (await harness.open_session()).run_code("return process.pid")
    set_limits(dispose_timeout_seconds=0.1)
    await harness.save_configuration(enabled=False)
    await wait_for_process_exit(pid)


async def test_shutdown_aborts_and_disposes_open_sessions(stopped_harness):
    async with stopped_harness.run_host() as harness:
        await harness.install_plugin(session=OBSERVED_SESSION)
        pid = await (await harness.open_session()).run_code("return process.pid")
    assert harness.events.count_event(DISPOSED) == 1
    await wait_for_process_exit(pid)


async def test_check_hook_runs_as_read_only_admin_with_saved_configuration(harness, set_limits):
    await harness.install_plugin(
        hooks="""async check({ actor, configuration: { count } }) {
          if (count === 3) await waitFor("never");
          const { chatId, isAdmin, isPrivate, readOnly } = actor;
          return { success: count === 2 && chatId === 0 && isAdmin && isPrivate && readOnly };
        }"""
    )

    async def save_and_check(**changes):
        await harness.save_configuration(**changes)
        return await harness("check_bot_plugin", pluginId=PROBE)

    assert await save_and_check(values={"count": 1}) == {"success": False, "method": "check", "error": None}
    assert (await save_and_check(values={"count": 2}))["success"] is True
    check_result = await save_and_check(enabled=False)
    assert (check_result["success"], check_result["error"]["code"]) == (False, "plugin_disabled")
    set_limits(check_timeout_seconds=0.1)
    assert (await save_and_check(enabled=True, values={"count": 3}))["error"]["code"] == "plugin_timeout"


async def test_check_without_hook_creates_validates_and_disposes_session(harness):
    await harness.install_plugin(session=OBSERVED_SESSION)
    await harness.install_plugin("test.invalid", session="{ tools: [tool('twice'), tool('twice')] }")
    assert await harness("check_bot_plugin", pluginId=PROBE) == {
        "success": True,
        "method": "session",
        "error": None,
    }
    await harness.events.wait_until(DISPOSED)
    assert (await harness("check_bot_plugin", pluginId="invalid"))["success"] is False


async def test_plugin_context_excludes_jobs_and_telegram_token(harness):
    await harness.install_plugin()
    await harness("set_telegram_token", token="1:abc")
    keys = await (await harness.open_session()).run_code(
        "return [context, context.configuration].map(Object.keys)"
    )
    assert keys == [["actor", "configuration", "signal"], ["greeting"]]


async def test_exception_text_is_excluded_from_outcome_history_and_log(harness, caplog):
    await harness.install_plugin()
    outcome = await (await harness.open_session()).call_tool_raw(
        qualify_name(PROBE, "run"), {"code": "throw Error('private' + 'words')"}
    )
    execution = await harness("get_plugin_execution", caller=CONSOLE, id=outcome["executionId"])
    assert (execution["state"], execution["errorCode"], execution["bot"]) == (
        "failed",
        "plugin_failed",
        "default",
    )
    assert "privatewords" not in f"{outcome}{execution}{caplog.text}"
    assert "privatewords" in await harness.get_output()


async def test_idle_session_expires_only_between_calls(harness, set_limits):
    await harness.install_plugin(session=OBSERVED_SESSION)
    session = await harness.open_session()

    async def exceed_idle_timeout():
        await harness.events.wait_until("waiting for go")
        set_limits(session_idle_seconds=0)
        await harness("list_session_tools", sessionId=session.id)
        await trio.testing.wait_all_tasks_blocked()
        harness.events.emit("go")

    assert await gather_results(session.run_code(BLOCKING_CODE), exceed_idle_timeout()) == ["late", None]
    await harness.events.wait_until(DISPOSED)
    with assert_refused("not_found", "expired"):
        await session.run_code("return 1")


async def test_mcp_connection_reports_changes_and_retries_failed_plugin(harness):
    async with ToolConnection(harness.host.sessions, "default") as connection:
        fails_once = "(shared.tried ? { tools: [tool('t')] } : (shared.tried = true, null))"
        await gather_results(connection.wait_changed(), harness.install_plugin(session=fails_once))
        outcomes = [await connection.call(qualify_name(PROBE, "t"), {}) for _ in range(2)]
    assert json.loads(outcomes[0].content)["error"] == "invalid_plugin"
    assert outcomes[1].content == '"t"'


async def test_session_limit_refuses_until_session_closes(harness, set_limits):
    set_limits(sessions_max=2)
    first_session, _ = await harness.open_session(), await harness.open_session()
    with assert_refused("session_limit"):
        await harness.open_session()
    await first_session.close()
    await first_session.close()
    assert (await harness.open_session()).tools == []


async def test_idempotency_key_returns_first_execution_after_plugin_is_disabled(harness):
    await harness.install_plugin(session=OBSERVED_SESSION)
    request = {"pluginId": "probe", "tool": "write", "idempotencyKey": "k"}
    first_result = await harness("invoke_bot_tool", **request, input={"code": "await emit('ran'); return 1"})
    await harness.events.wait_until(DISPOSED)
    await harness.save_configuration(enabled=False)
    repeated_result = await harness(
        "invoke_bot_tool", **request, input={"code": "await emit('ran'); return 1"}
    )
    assert (repeated_result["executionId"], repeated_result["result"]) == (
        first_result["executionId"],
        {"data": 1},
    )
    assert harness.events.count_event("ran") == 1
    with assert_refused("idempotency_conflict"):
        await harness("invoke_bot_tool", **request, input={"code": "return 2"})


async def test_idempotency_key_is_scoped_to_chat_thread_and_user(harness):
    await harness.install_plugin()
    count = {"code": "return (shared.calls = (shared.calls ?? 0) + 1)"}

    async def call_as(**actor):
        session = await harness.open_session(**actor)
        return (await session.call_tool_raw(qualify_name(PROBE, "write"), count, idempotencyKey="message 1"))[
            "content"
        ]

    actors = [{}, {"chatId": 8}, {"userId": 5}, {"threadId": 5}, {}]
    assert [await call_as(**actor) for actor in actors] == ["1", "2", "3", "4", "1"]


async def test_repeated_call_returns_outcome_after_crash_or_disable(harness):
    await harness.install_plugin()
    session, call = await harness.open_session(), (qualify_name(PROBE, "write"), {"code": "process.exit()"})
    first_result = await session.call_tool_raw(*call, idempotencyKey="k")
    assert first_result["certainty"] == "unknown"
    assert await session.call_tool_raw(*call, idempotencyKey="k") == first_result
    await harness.save_configuration(enabled=False)
    later_session = await harness.open_session()
    assert await later_session.call_tool_raw(*call, idempotencyKey="k") == first_result
    assert (await later_session.call_tool_raw(*call, idempotencyKey="other"))["certainty"] == "not_started"


async def test_storage_error_is_returned_as_outcome_over_mcp(harness):
    await harness.install_plugin()
    async with ToolConnection(harness.host.sessions, "default") as connection:
        await harness.host.store.read(lambda db: db.pragma("query_only", True))
        outcome = await connection.call(qualify_name(PROBE, "run"), {"code": "emit('ran')"})
    assert (json.loads(outcome.content)["error"], outcome.certainty) == ("storage_unavailable", "not_started")
    assert harness.events.received == []
