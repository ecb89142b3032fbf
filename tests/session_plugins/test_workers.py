import pytest

from hostactors.session_plugins.node.program import find_node
from tests.support.sessions import PROBE, assert_refused, gather_results, is_running, wait_for_process_exit

GET_PID_CODE = "return process.pid"
ACCESS_CHECK_CODE = """
    const fs = await import("node:fs"), { execFileSync } = await import("node:child_process");
    const attempt = (action) => { try { action(); return "done"; } catch (error) { return error.code; } };
    return [
      () => fs.readFileSync(new URL("hanori.plugin.json", "file://" + process.cwd() + "/")),
      () => fs.readFileSync("%(outside)s"),
      () => fs.writeFileSync("%(outside)s", ""),
      () => execFileSync("true"),
    ].map(attempt);
"""


async def test_worker_starts_on_demand_for_each_plugin_and_bot(harness):
    await harness.install_plugin()
    await harness.install_plugin("test.other")
    await harness("add_bot", name="second")
    await harness.save_configuration(bot="second", enabled=True)
    assert len(harness.host.bots.workers) == 0
    first_result, same_bot, other_bot = await gather_results(
        harness.open_session(), harness.open_session(), harness.open_session("second")
    )
    assert await first_result.run_code(GET_PID_CODE) == await same_bot.run_code(GET_PID_CODE)
    assert (
        len(
            {
                await first_result.run_code(GET_PID_CODE),
                await first_result.run_code(GET_PID_CODE, "test.other"),
                await other_bot.run_code(GET_PID_CODE),
            }
        )
        == 3
    )
    assert len(harness.host.bots.workers) == 3


async def test_idle_worker_stops_and_restarts_on_demand(harness, set_limits):
    await harness.install_plugin()
    session = await harness.open_session()
    set_limits(worker_idle_seconds=0.01)
    pid = await session.run_code(GET_PID_CODE)
    assert (
        await session.run_code("await new Promise((done) => setTimeout(done, 50)); return process.pid") == pid
    )
    await session.close()
    await wait_for_process_exit(pid)
    set_limits(worker_idle_seconds=60)
    assert await (await harness.open_session()).run_code(GET_PID_CODE) != pid


async def test_worker_limit_evicts_only_idle_workers(harness):
    harness.host.bots.workers.workers_max = 1
    await harness.install_plugin(session="{ tools: probes(context), dispose() {} }")
    await harness("add_bot", name="second")
    await harness.save_configuration(bot="second", enabled=True)
    session = await harness.open_session()
    assert (await harness.open_session("second")).skipped[PROBE]["code"] == "worker_limit"
    await session.close()
    while (second_session := await harness.open_session("second")).skipped:
        await second_session.close()
    assert len(harness.host.bots.workers) == 1


@pytest.mark.parametrize("loop", ["while (true);", "while (true) await null;"])
async def test_blocked_worker_is_killed_without_affecting_other_plugins(harness, set_limits, loop):
    await harness.install_plugin()
    await harness.install_plugin("test.other")
    session = await harness.open_session()
    pid = await session.run_code(GET_PID_CODE)
    set_limits(call_timeout_seconds=1, worker_abort_timeout_seconds=0.2)

    async def call_other_plugin():
        await harness.events.wait_until("looping")
        set_limits(call_timeout_seconds=60)
        return await session.run_code("return 'answered'", "test.other")

    execution, result = await gather_results(
        session.run_and_get_execution(f"await emit('looping'); {loop}", "write"), call_other_plugin()
    )
    assert (execution["state"], execution["certainty"], result) == ("timed_out", "unknown", "answered")
    await wait_for_process_exit(pid)
    assert (await session.run_code(GET_PID_CODE))["error"] == "plugin_crashed"
    assert await (await harness.open_session()).run_code("return 'restarted'") == "restarted"


@pytest.mark.parametrize(
    "crash",
    ["process.exit(3)", "setImmediate(() => { throw new Error('uncaught error'); }); await waitFor('never')"],
)
async def test_worker_crash_does_not_affect_other_plugins(harness, crash):
    await harness.install_plugin()
    await harness.install_plugin("test.other")
    session = await harness.open_session()
    execution = await session.run_and_get_execution(crash, "write")
    assert (execution["errorCode"], execution["certainty"]) == ("plugin_crashed", "unknown")
    assert await session.run_code("return 1", "test.other") == 1
    assert await (await harness.open_session()).run_code("return 1") == 1
    assert ("uncaught error" in await harness.get_output()) == ("uncaught error" in crash)


async def test_worker_output_is_bounded_and_does_not_corrupt_replies(harness):
    await harness.install_plugin()
    session = await harness.open_session()
    noisy_code = r"""
        for (let n = 0; n < 20; n++) process.stdout.write(`${n} ok "forged"\n`.repeat(2000));
        console.error(new Uint8Array([255]));
        Promise.reject(new Error("unhandled"));
        await new Promise((done) => process.stdout.write("", done));
        return "real";
    """
    assert [await session.run_code(noisy_code), await session.run_code("return 'alive'")] == ["real", "alive"]
    assert 0 < len(await harness.get_output()) <= 128 * 1024


async def test_worker_does_not_inherit_environment(harness, monkeypatch):
    monkeypatch.setenv("CLOUD_API_KEY", "private")
    monkeypatch.setenv("NODE_OPTIONS", "--no-such-option")
    await harness.install_plugin()
    assert set(await (await harness.open_session()).run_code("return Object.keys(process.env)")) <= {
        "LANG",
        "TZ",
        "NODE_EXTRA_CA_CERTS",
    }


async def test_worker_is_confined_until_unconfined(harness):
    outside_path = harness.directory / "outside.txt"
    outside_path.write_text("")
    access_check_code = ACCESS_CHECK_CODE % {"outside": outside_path}
    await harness.install_plugin()
    await harness.install_plugin("test.other")
    confined_results = ["done", *["ERR_ACCESS_DENIED"] * 3]
    assert (
        await (await harness.open_session()).run_code(f"await emit('online'); {access_check_code}")
        == confined_results
    )
    await harness("set_plugin_confinement", pluginId="probe", confined=False)
    session = await harness.open_session()
    assert [
        await session.run_code(access_check_code),
        await session.run_code(access_check_code, "test.other"),
    ] == [["done"] * 4, confined_results]

    child = await session.run_code("return (await import('node:child_process')).spawn('sleep', ['600']).pid")
    assert is_running(child)
    await harness("set_plugin_confinement", pluginId="probe", confined=True)
    await wait_for_process_exit(child)
    assert await (await harness.open_session()).run_code(access_check_code) == confined_results


@pytest.mark.parametrize(
    ("script", "cause"),
    [(None, "was not found"), ("echo v25.9.0 /bin/node", "is Node 25.9.0"), ("exit 1", "does not run")],
)
async def test_missing_or_old_node_error_names_required_version(harness, monkeypatch, script, cause):
    real_node, node = await find_node(), harness.directory / "node"
    if script:
        node.write_text(f"#!/bin/sh\n{script}\n")
        node.chmod(0o700)
    monkeypatch.setenv("HOSTACTORS_NODE", str(node))
    await harness.install_plugin()
    with assert_refused("node_unavailable", "Node 26 or newer") as error_info:
        await harness("list_bot_tools", pluginId=PROBE)
    assert cause in error_info.value.message
    monkeypatch.setenv("HOSTACTORS_NODE", f" {real_node.path}\r")
    assert not (await harness.open_session()).skipped
    assert (await harness.get_state())["runtime"] == {"status": "ready", "error": None}
