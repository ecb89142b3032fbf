import json
import threading

import pytest
import trio
import trio.testing

from hostactors.commands.registry import Caller, Role
from tests.support.sessions import FIELDS, assert_refused, gather_results

QR_URL = "https://example.org/scan?key=1"
AUTHORIZED = {"status": "authorized", "secrets": {"token": "session-cookie"}, "account": {"name": "Ada"}}


async def install_login_plugin(harness, *polls, qr_url=QR_URL, **options):
    """Install a login plugin. `polls` are its results across attempts, as JSON or JavaScript source."""
    steps = ", ".join(
        f"async () => ({poll if isinstance(poll, str) else json.dumps(poll)})" for poll in polls
    )
    hooks = f"""polls: [{steps}], startLogin(signal) {{
      return {{
        qrUrl: {json.dumps(qr_url)},
        poll: (signal) => (signal.onabort = () => emit("poll aborted"), this.polls.shift()()),
        dispose: () => emit(signal.aborted ? "disposed" : "disposed too early"),
      }};
    }}"""
    await harness.install_plugin(enabled=False, hooks=hooks, login={"type": "qr"}, **options)


async def start_login(harness, **caller):
    return (await harness("start_login", **await harness.get_revisions(), **caller))["id"]


async def poll_login(harness, login_id):
    return await harness("poll_login", loginId=login_id)


async def get_secret_keys(harness):
    return (await harness.get_state())["configuration"]["configuredSecrets"]


async def test_login_saves_secrets_without_returning_them_or_enabling_plugin(harness, set_limits):
    set_limits(login_poll_interval_seconds=0)
    await install_login_plugin(harness, {"status": "waiting"}, {"status": "scanned"}, AUTHORIZED)
    await harness.save_configuration(values={"count": 5})
    login_id = await start_login(harness)
    waiting_poll, scanned_poll, connected_poll = [await poll_login(harness, login_id) for _ in range(3)]
    assert waiting_poll == {
        "id": login_id,
        "status": "waiting",
        "expiresAt": waiting_poll["expiresAt"],
        "qrUrl": QR_URL,
    }
    assert scanned_poll == waiting_poll | {"status": "scanned"}
    assert connected_poll.keys() == {"id", "status", "expiresAt", "account", "botState"}
    assert (connected_poll["status"], connected_poll["account"]) == ("connected", {"name": "Ada"})
    assert "session-cookie" not in str(connected_poll)
    state = connected_poll["botState"]
    assert state == await harness.get_state()
    assert (state["enabled"], state["revision"], state["configuration"]["values"]["count"]) == (False, 2, 5)
    await harness.events.wait_until("disposed")
    await harness.save_configuration(enabled=True)
    assert await (await harness.open_session()).run_code(
        "return context.configuration.token === 'session-' + 'cookie'"
    )


async def test_login_requires_manifest_declaration_and_hook(harness):
    await harness.install_plugin()
    with assert_refused("login_unavailable"):
        await start_login(harness)
    await harness.update_plugin(login={"type": "qr"})
    with assert_refused("needs_review"):
        await start_login(harness)
    await harness.save_configuration(values={})
    with assert_refused("invalid_plugin", "startLogin"):
        await start_login(harness)


@pytest.mark.parametrize(
    "url",
    [
        "javascript:alert(1)",
        "https://user@example.org",
        "https://example.org/a b",
        "https://a\\b",
        f"http://a/{'x' * 4088}",
    ],
    ids=lambda url: url[:24],
)
async def test_invalid_qr_url_is_refused(harness, url):
    await install_login_plugin(harness, qr_url=url)
    with assert_refused("invalid_plugin", "qrUrl"):
        await start_login(harness)
    await harness.events.wait_until("disposed")


async def test_qr_code_is_rendered_locally(harness):
    await install_login_plugin(harness)
    rows = (await harness("get_login_qr", loginId=await start_login(harness)))["rows"]
    assert {len(row) for row in rows} == {len(rows)}
    assert (set(rows[3]), rows[4][:12], rows[5][:12]) == ({"0"}, "000011111110", "000010000010")


async def test_poll_error_or_malformed_result_fails_login_and_saves_nothing(harness):
    config = [*FIELDS, *(FIELDS[2] | {"key": f"s{index}"} for index in range(4))]
    secrets = [
        {},
        {"other": "x"},
        {"greeting": "x"},
        {"token": " "},
        {"token": "a\n"},
        {"token": "x" * 16385},
    ]
    secrets += [{"token": 1}, {"token": "x"} | {f"s{index}": "x" * 16384 for index in range(4)}]
    polls = [
        "Promise.reject(new Error('private'))",
        "undefined",
        {"status": "private"},
        {"status": "authorized"},
    ]
    polls += [AUTHORIZED | {"secrets": case} for case in secrets]
    polls += [
        AUTHORIZED | {"account": {"name": name}} for name in (" ", "x" * 129, "a\x1b", "session-cookie")
    ]
    await install_login_plugin(harness, *polls, config=config)
    for case in polls:
        state = await poll_login(harness, await start_login(harness))
        assert (state["status"], "qrUrl" in state) == ("failed", False), case
        assert "private" not in str(state)
    assert await get_secret_keys(harness) == []


async def test_login_signal_spans_attempt_and_poll_signals_are_separate(harness, set_limits):
    set_limits(login_poll_interval_seconds=0)
    hooks = """startLogin(signal) {
      const seen = new Set([signal]);
      signal.onabort = () => emit(`ended with ${seen.size} signals`);
      const poll = (pollSignal) => (seen.add(pollSignal), { status: signal.aborted ? "expired" : "waiting" });
      return { qrUrl: "https://example.org/", poll };
    }"""
    await harness.install_plugin(enabled=False, hooks=hooks, login={"type": "qr"})
    login_id = await start_login(harness)
    assert [(await poll_login(harness, login_id))["status"] for _ in range(2)] == ["waiting", "waiting"]
    await harness("cancel_login", loginId=login_id)
    await harness.events.wait_until("ended with 3 signals")


async def test_login_requires_current_revision_and_manifest_hash(harness):
    await install_login_plugin(harness)
    current_revisions = await harness.get_revisions()
    with assert_refused("manifest_changed"):
        await harness("start_login", **current_revisions | {"manifestHash": "0"})
    with assert_refused("stale_revision"):
        await harness("start_login", **current_revisions | {"expectedRevision": 1})


async def test_login_is_private_to_its_owner_and_replaced_by_next_login(harness, set_limits):
    await install_login_plugin(harness)
    other_caller = Caller(Role.CONSOLE, session="another admin")
    first_login_id, other_login_id = (
        await start_login(harness),
        await start_login(harness, caller=other_caller),
    )
    for command in ("poll_login", "cancel_login", "get_login_qr"):
        with assert_refused("not_found"):
            await harness(command, loginId=other_login_id)
    set_limits(logins_max=2)
    await start_login(harness)
    assert (await poll_login(harness, first_login_id))["status"] == "cancelled"
    assert (await harness("get_login_qr", caller=other_caller, loginId=other_login_id))["rows"]
    with assert_refused("session_limit"):
        await start_login(harness, caller=Caller(Role.ADMIN, session="a third"))


async def test_concurrent_or_early_poll_returns_current_state(harness, set_limits):
    set_limits(login_poll_interval_seconds=600)
    await install_login_plugin(harness, "(await waitFor('go'), { status: 'scanned' })", AUTHORIZED)
    login_id = await start_login(harness)

    async def poll_concurrently():
        await harness.events.wait_until("waiting for go")
        state = await poll_login(harness, login_id)
        harness.events.emit("go")
        return state

    states = [
        *await gather_results(poll_login(harness, login_id), poll_concurrently()),
        await poll_login(harness, login_id),
    ]
    assert [state["status"] for state in states] == ["scanned", "waiting", "scanned"]


async def test_login_expires_and_poll_times_out(harness, set_limits):
    await install_login_plugin(harness, {"status": "expired"}, "waitFor('never')")
    assert (await poll_login(harness, await start_login(harness)))["status"] == "expired"
    login_id = await start_login(harness)
    set_limits(login_step_timeout_seconds=0.1)
    assert (await poll_login(harness, login_id))["error"]["code"] == "plugin_timeout"
    set_limits(login_step_timeout_seconds=15, login_timeout_seconds=1)
    login_id = await start_login(harness)
    await harness.host.logins.get_login(login_id, "the admin").lifetime.wait_ended()
    assert (await poll_login(harness, login_id))["status"] == "expired"


@pytest.mark.parametrize(
    ("change", "status"), [("cancel", "cancelled"), ("save", "conflict"), ("update", "conflict")]
)
async def test_change_before_saving_ends_login_and_discards_late_secrets(harness, change, status):
    await install_login_plugin(harness, f"(await waitFor('go'), {json.dumps(AUTHORIZED)})")
    login_id = await start_login(harness)

    async def make_change():
        await harness.events.wait_until("waiting for go")
        match change:
            case "cancel":
                await harness("cancel_login", loginId=login_id)
            case "save":
                await harness.save_configuration(values={"count": 1})
            case "update":
                await harness.update_plugin(login={"type": "qr"})
        await harness.events.wait_until("poll aborted")
        harness.events.emit("go")

    state, _ = await gather_results(poll_login(harness, login_id), make_change())
    assert state["status"] == status
    await harness.events.wait_until("disposed")
    assert await get_secret_keys(harness) == []


async def test_host_shutdown_cancels_login(stopped_harness):
    async with stopped_harness.run_host() as harness:
        await install_login_plugin(harness)
        login_id = await start_login(harness)
        login = harness.host.logins.get_login(login_id, "the admin")
    assert (login.state.status, harness.events.received) == ("cancelled", ["disposed"])
    async with stopped_harness.run_host() as harness:
        with assert_refused("not_found"):
            await poll_login(harness, login_id)


@pytest.mark.parametrize("delay", ["within timeout", "beyond timeout"])
async def test_login_save_is_not_cancellable_and_reports_save_unknown_on_timeout(harness, set_limits, delay):
    await install_login_plugin(harness, AUTHORIZED)
    login_id, released_event = await start_login(harness), threading.Event()
    set_limits(login_step_timeout_seconds=1 if delay == "beyond timeout" else 60)
    harness.host.store.write_nowait(lambda db: released_event.wait())

    async def cancel_during_save():
        await harness.events.wait_until("disposed")
        state = await harness("cancel_login", loginId=login_id)
        if delay == "within timeout":
            released_event.set()
        return state

    try:
        last_poll, cancel_result = await gather_results(poll_login(harness, login_id), cancel_during_save())
    finally:
        released_event.set()
    if delay == "within timeout":
        assert (cancel_result["status"], last_poll["status"]) == ("saving", "connected")
    else:
        assert (last_poll["status"], "Reload" in last_poll["error"]["message"]) == ("save_unknown", True)
        await harness.host.store.read(lambda db: None)
        await trio.testing.wait_all_tasks_blocked()
    assert await get_secret_keys(harness) == ["token"]


async def test_concurrent_save_makes_login_conflict(harness):
    await install_login_plugin(harness, AUTHORIZED)
    login_id, released_event = await start_login(harness), threading.Event()
    harness.host.store.write_nowait(lambda db: released_event.wait())

    async def poll_after_save_starts():
        await trio.testing.wait_all_tasks_blocked()
        return await poll_login(harness, login_id)

    async def release_store():
        await harness.events.wait_until("disposed")
        released_event.set()

    _, state, _ = await gather_results(
        harness.save_configuration(values={"count": 1}), poll_after_save_starts(), release_store()
    )
    assert (state["status"], await get_secret_keys(harness)) == ("conflict", [])


async def test_storage_error_during_login_save_reports_save_unknown(harness):
    await install_login_plugin(harness, AUTHORIZED)
    login_id = await start_login(harness)
    await harness.host.store.read(lambda db: db.pragma("query_only", True))
    assert (await poll_login(harness, login_id))["status"] == "save_unknown"
    assert await get_secret_keys(harness) == []
