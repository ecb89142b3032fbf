"""Tests the page SDK against the operations contract, in Chromium, on every route."""

import pytest

from hostactors_bridge.link import LinkClosedError
from hostactors_bridge.protocol import (
    Abort,
    Capture,
    Claim,
    Grant,
    Invoke,
    Message,
    Ping,
    Progress,
    Reload,
    Reply,
    Report,
    Send,
    State,
)
from tests.support.bridge import decode_data, encode_raw, make_script

ABORTABLE_HANDLER = """(ctx) => new Promise((resolve) => {
  window.started = (window.started ?? 0) + 1;
  ctx.signal.addEventListener("abort", () => { window.aborted = true; resolve({data: "late"}); });
})"""
RELOADING_SCRIPT = """window.api = pageApi;
window.pendingAtStart = pageApi.operations.hasPendingReload();
pageApi.operations.handle("op", (ctx) => ctx.reloadCount ? {data: ctx.input} : ctx.reload());"""


def test_script_runs_first_as_a_strict_async_function_with_a_frozen_api(harness, site):
    source = """window.api = pageApi; var local = 1;
      window.facts = [this === window, (function () { return this; })() === undefined];
      await null; facts.push("awaited"); return;"""
    harness.set_scripts(
        make_script("broken", source="this is no JavaScript"),
        make_script("throws", source="x.y"),
        make_script(source=source),
    )
    page = harness.open_page(site.url(gzip=1))
    page.wait_welcomed()
    assert page.run_js("return [before, facts, typeof local]") == [
        ["throws", "probe"],
        [True, True, "awaited"],
        "undefined",
    ]
    assert page.run_js("return [api, api.operations, api.capture].every(Object.isFrozen)")
    assert page.run_js("return [api.pluginId, api.pluginVersion, api.scriptId, await api.probe()]") == [
        "probe",
        "1.0.0",
        "page",
        True,
    ]
    assert (page.identity.origin + "/", page.identity.url) == (site.url(), site.url(gzip=1))


def test_script_runs_only_in_matching_documents(harness, site):
    harness.set_scripts(
        make_script("top"),
        make_script("framed", frames="all"),
        make_script("by-path", path="/WIKI/中*"),
        make_script("elsewhere", "other.test"),
        make_script("escapes", "other.test", source="}, window.escaped = true, function () {"),
    )
    tab = harness.browser.open_tab(site.url("/wiki/中文", body='<iframe src="/inner"></iframe>'))
    assert tab.evaluate_js("[before, frames[0].before]") == [["top", "framed", "by-path"], ["framed"]]
    assert tab.evaluate_js("window.escaped") is None


def test_cross_site_frame_has_its_own_identity(harness, site):
    harness.set_scripts(make_script(frames="all"))
    tab = harness.browser.open_tab(
        site.url(host="other.test", body=f'<iframe src="{site.url("/inner")}"></iframe>')
    )
    page = harness.wait_for_next_page(tab)
    assert page.identity.url == site.url("/inner")
    tab.evaluate_js("document.querySelector('iframe').remove()")
    harness.wait_ended(page)


def test_scripts_run_first_in_a_popup(harness, page, site):
    page.run_js(f"window.open('{site.url('/popup')}')")
    popup = harness.wait_for_page(harness.browser.wait_for_tab("/popup"))
    assert popup.tab.wait_for("window.before") == ["probe"]
    assert popup.identity.url == site.url("/popup")


def test_changed_scripts_take_effect_at_the_next_load(harness, page):
    harness.set_scripts(make_script("newer"))
    assert page.run_js("return ran") == ["probe"]
    page.tab.reload_page()
    assert page.run_js("return before") == ["newer"]
    harness.set_scripts(make_script("first"), make_script("newer"), make_script("last"))
    harness.set_scripts(make_script("first", generation=2), make_script("newer"), make_script("last"))
    page.tab.reload_page()
    assert page.run_js("return before") == ["first", "newer", "last"]


def test_script_without_bridge_has_no_session(harness, site):
    harness.set_scripts(make_script(bridge=False))
    tab = harness.browser.open_tab(site.url())
    assert tab.evaluate_js("api.pageSessionId") == ""
    calls = "[api.send(1), api.capture.start('k'), api.operations.setState({})]"
    assert (
        tab.evaluate_js(f"Promise.all({calls}.map((call) => call.catch((e) => e.code)))") == ["no_bridge"] * 3
    )
    assert not harness.accepted_links


def test_handler_starts_only_after_grant_and_receives_the_full_context(page):
    page.make_ready("""(ctx) => {
      window.started = true;
      return {data: {...ctx, signal: ctx.signal.aborted}, count: 2, hasMore: true, nextCursor: "n"};
    }""")
    assert page.handlers == {"op"}
    execution_id = page.send_invoke({"q": "汉字\n"}, cursor="c")
    assert page.receive_frame() == Claim(execution_id, "r1")
    assert page.run_js("return window.started") is None
    page.send_frame(Grant(execution_id))
    report = page.receive_frame(Report)
    assert decode_data(report) == {
        "executionId": execution_id,
        "input": {"q": "汉字\n"},
        "cursor": "c",
        "limit": 20,
        "reloadCount": 0,
        "signal": False,
    }
    assert (report.outcome, report.count, report.has_more, report.next_cursor) == ("succeeded", 2, True, "n")


def test_operation_has_one_handler_until_it_is_unregistered(page):
    page.make_ready()
    error_names = page.run_js("""
      const attempt = (...args) => { try { api.operations.handle(...args); } catch (e) { return e.name; } };
      api.operations.handle("gone", () => ({}))();
      return [attempt("op", () => ({})), attempt("other", 1)];""")
    assert error_names == ["Error", "TypeError"]
    page.send_invoke(operation="gone")
    assert page.receive_frame(Report).outcome == "failed"
    assert page.handlers == {"op"}


def test_every_handler_result_or_exception_produces_a_report(page):
    page.make_ready("(ctx) => cases[ctx.input.name]()")
    page.run_js("""
      const cycle = {}; cycle.self = cycle;
      window.cases = {
        typed() { throw Object.assign(new Error("slow down"), {code: "rate_limited"}); },
        detailed() { throw {noEffect: true, retryAfterSeconds: 2.5, siteMessage: "Title is empty"}; },
        mistyped() { throw {noEffect: "no", retryAfterSeconds: NaN, siteMessage: {}}; },
        untyped() { throw Object.assign(new Error("x".repeat(1e7)), {code: "ENOENT"}); },
        hostile() { throw {get code() { throw 1; }}; },
        nothing() {},
        cycle: () => ({data: cycle}),
        bigint: () => ({data: 1n}),
        map: () => ({data: [new Map([[1, 2]])]}),
        overflow: () => ({data: {total: 1 / 0}}),
        nan: () => ({data: {prices: [0 / 0]}}),
        huge: () => ({data: "x".repeat(5e6)}),
        deep: () => ({data: Array(5000).fill().reduce((inner) => [inner], [])}),
        count: () => ({count: "3"}),
        infinite: () => ({count: Infinity}),
        cursor: () => ({hasMore: true, nextCursor: {}}),
        cut: () => ({data: {["😀".slice(1)]: "a😀".slice(0, 2),
          when: new Date(0), gone: undefined, no: [undefined]}}),
      };""")

    def run_case(name):
        return page.run_call({"name": name})

    typed_result = run_case("typed")
    assert (typed_result.outcome, typed_result.reason, typed_result.message) == (
        "failed",
        "rate_limited",
        "slow down",
    )
    for name, expected in {"detailed": (True, 2.5, "Title is empty"), "mistyped": (False, 0, "")}.items():
        report = run_case(name)
        assert (report.no_effect, report.retry_after_seconds, report.site_message) == expected
    for name in ("untyped", "hostile", "nothing"):
        report = run_case(name)
        assert (report.outcome, report.reason) == ("failed", None), name
    assert all(
        run_case(name).unsendable for name in ("cycle", "bigint", "map", "overflow", "nan", "huge", "deep")
    )
    assert [run_case(name).too_deep for name in ("deep", "bigint")] == [True, False]
    assert run_case("huge").data_bytes > 2 * 2**20
    assert all(run_case(name).count < 0 for name in ("count", "infinite", "cursor"))
    assert decode_data(run_case("cut")) == {
        "\ufffd": "a\ufffd",
        "when": "1970-01-01T00:00:00.000Z",
        "no": [None],
    }


def test_sdk_works_after_a_site_replaces_built_ins(page):
    page.make_ready("(ctx) => ({data: {items: [ctx.input]}})")
    page.run_js("""
      const broken = () => { throw new Error("replaced"); };
      JSON.parse = JSON.stringify = Array.prototype.toJSON = Object.prototype.toJSON = broken;
      fetch = WebSocket = EventSource = CustomEvent = AbortController = setTimeout = broken;
      EventTarget.prototype.dispatchEvent = broken;
      document.open(); document.write("anew"); document.close();""")
    assert decode_data(page.run_call({"a": [1]})) == {"items": [{"a": [1]}]}


@pytest.mark.parametrize("harness", ["devtools"], indirect=True)
def test_sdk_works_when_injected_after_a_site_redefined_globals(harness, site):
    site_script = """<script>
      Array.from = (items) => Array.prototype.slice.call(items);
      Array.prototype.toJSON = Date.prototype.toJSON = () => '"replaced"';
      function Text() {}
      var URL = "/api/", navigation = ["home"];</script>"""
    harness.stop_host()
    tab = harness.browser.open_tab(site.url(head=site_script))
    harness.start_host()
    page = harness.wait_for_page(tab)
    page.make_ready("() => ({data: {posts: [{date: new Date(0)}]}})")
    assert decode_data(page.run_call()) == {"posts": [{"date": "1970-01-01T00:00:00.000Z"}]}


def test_progress_is_reported_and_ping_triggers_a_heartbeat(page):
    page.make_ready("""async (ctx) => {
      window.refused = await Promise.all([-1, 101, NaN, "5"].map((n) => ctx.report(n).catch((e) => e.name)));
      for (let step = 0; step < 1000; step++) await ctx.report(25 + step / 2000);
      await new Promise(() => {});
    }""")
    execution_id = page.start_call()
    assert page.receive_frame() == Progress(execution_id, "r1", 25)
    assert page.run_js("return refused") == ["RangeError"] * 4
    page.send_frame(Ping())
    assert page.receive_frame() == Progress(execution_id, "r1", 25.4995)


def test_every_abort_produces_a_cancelled_report(page):
    page.make_ready(ABORTABLE_HANDLER)
    page.send_frame(Abort("unknown", "r0"))
    assert page.receive_frame() == Report("unknown", "r0", "cancelled")

    unclaimed_invoke = page.send_invoke()
    page.receive_frame(Claim)
    page.send_frame(Abort(unclaimed_invoke, "r1"))
    page.send_frame(Grant(unclaimed_invoke))
    assert page.receive_frame() == Report(unclaimed_invoke, "r1", "cancelled")

    running_call = page.start_call()
    page.tab.wait_for("window.started")
    page.send_frame(Abort(running_call, "r1"))
    assert page.receive_frame() == Report(running_call, "r1", "cancelled")
    assert page.run_js("return started") == 1


def test_state_has_defaults_and_identical_states_share_one_request(page, site):
    page.run_js("""
      document.title = "😀".repeat(200);
      history.pushState(null, "", "/moved");
      window.both = Promise.all([api.operations.setState({ready: 1}), api.operations.setState({})]);
      api.send("after");""")
    state = page.reply_to_state("r7")
    assert state == State(state.id, site.url("/moved"), "😀" * 128, False, "unknown", "")
    page.receive_frame(Send)
    assert page.run_js("return both") == [{"revision": "r7"}] * 2


def test_state_request_is_attempted_three_times_only_on_unavailable(page):
    for error, attempts in (("unavailable", 3), ("invalid_report", 1)):
        page.run_js("window.outcome = api.operations.setState({ready: true}).catch((e) => e.code)")
        for _ in range(attempts):
            page.send_frame(Reply(page.receive_frame(State).id, error=error))
        assert page.run_js("return outcome") == error


def test_newer_state_aborts_the_pending_request(page):
    page.run_js("""window.outcomes = Promise.all(["a", "b"].map(
      (context) => api.operations.setState({context}).catch((e) => e.code)))""")
    assert [page.reply_to_state(revision).context for revision in ("r1", "r2")] == ["a", "b"]
    assert page.run_js("return outcomes") == ["aborted", {"revision": "r2"}]


def test_invocation_before_the_state_reply_is_deferred_and_cancellable(page):
    page.make_ready()
    page.run_js("api.operations.setState({ready: true, context: 'next'})")
    state = page.receive_frame(State)
    cancelled_call, current_call, stale_call = (
        page.send_invoke(revision="r2"),
        page.send_invoke(revision="r2"),
        page.send_invoke(),
    )
    page.send_frame(Abort(cancelled_call, "r2"))
    assert page.receive_frame() == Report(cancelled_call, "r2", "cancelled")
    page.send_frame(Reply(state.id, encode_raw({"revision": "r2"})))
    assert [page.receive_frame(), page.receive_frame()] == [
        Claim(current_call, "r2"),
        Report(stale_call, "r1", "cancelled"),
    ]


def test_report_carries_the_revision_of_the_invocation(page):
    page.make_ready(ABORTABLE_HANDLER)
    execution_id = page.start_call()
    page.tab.wait_for("window.started")
    page.run_js("api.operations.setState({ready: true, context: 'next'})")
    page.reply_to_state("r2")
    assert page.receive_frame() == Report(execution_id, "r1", "cancelled")


def test_reload_persists_the_ticket_but_not_the_input(harness):
    harness.set_scripts(make_script(source=RELOADING_SCRIPT))
    page = harness.open_page()
    page.run_js("api.operations.setState({ready: true})")
    assert page.reply_to_state().ticket == ""
    execution_id = page.start_call({"q": "canary"})
    page.send_frame(Reply(page.receive_frame(Reload).id, encode_raw({"ticket": "t1"})))
    assert page.wait_closed() == []
    harness.wait_ended(page)

    reloaded_page = harness.wait_for_next_page(page.tab)
    assert reloaded_page.identity.session_id != page.identity.session_id
    assert reloaded_page.run_js("return pendingAtStart")
    assert "canary" not in reloaded_page.run_js("return JSON.stringify(sessionStorage)")
    reloaded_page.run_js("api.operations.setState({ready: false})")
    assert reloaded_page.reply_to_state().ticket == ""
    reloaded_page.run_js("api.operations.setState({ready: true})")
    assert reloaded_page.reply_to_state().ticket == "t1"
    report = reloaded_page.run_call({"q": "canary"}, execution_id=execution_id, reload_count=1)
    assert decode_data(report) == {"q": "canary"}
    assert reloaded_page.run_js("return [api.operations.hasPendingReload(), sessionStorage.length]") == [
        False,
        0,
    ]


def test_rejected_or_unawaited_reload_does_not_reload_the_page(page):
    page.make_ready("(ctx) => ctx.input.abandon ? (ctx.reload(), {}) : ctx.reload()")
    page.start_call()
    page.send_frame(Reply(page.receive_frame(Reload).id, error="execution_unavailable"))
    assert page.receive_frame(Report).outcome == "failed"
    page.start_call({"abandon": True})
    page.send_frame(Reply(page.receive_frame(Reload).id, encode_raw({"ticket": "t1"})))
    assert page.receive_frame(Report).outcome == "failed"
    page.run_js("api.operations.setState({ready: true})")
    assert page.reply_to_state().ticket == ""


def test_back_forward_cache_aborts_handlers_and_resumes_the_session_without_replay(harness, page, site):
    page.make_ready(ABORTABLE_HANDLER)
    execution_id = page.start_call()
    page.tab.wait_for("window.started")
    page.tab.navigate_to(site.url(host="other.test"))
    assert page.wait_closed() == []
    page.tab.navigate_back()
    restored_page = harness.wait_for_page(page.tab)
    assert restored_page.identity == page.identity
    assert not page.session_ended and page.identity.session_id not in harness.ended_session_ids
    assert restored_page.receive_frame() == Report(execution_id, "r1", "cancelled")
    assert restored_page.reply_to_state().ready
    assert restored_page.run_js("return [started, aborted]") == [1, True]
    assert restored_page.handlers == {"op"}


@pytest.mark.parametrize("method_name", ["close", "reload_page"])
def test_unloaded_document_ends_its_session(harness, page, method_name):
    getattr(page.tab, method_name)()
    harness.wait_ended(page)
    assert not page.send_frame(Ping())


def test_crashed_tab_closes_its_link_and_reconnects_after_navigation(harness, site):
    harness.set_scripts(make_script(host="other.test"))
    page = harness.open_page(site.url(host="other.test"))
    page.tab.crash_renderer()
    # A proxy sees only that the connection broke.
    page.wait_closed() if harness.name.startswith("proxy") else harness.wait_ended(page)
    page.tab.navigate_to(site.url(host="other.test"))
    assert harness.wait_for_page(page.tab).run_js("return before") == ["probe"]


def test_frozen_page_sends_no_claim_and_does_not_block_other_pages(harness, page):
    page.make_ready(ABORTABLE_HANDLER)
    other_page = harness.open_page()
    other_page.make_ready()
    page.tab.freeze_page()
    page.send_frame(Invoke("e1", "r1", "op", encode_raw({}), 20))
    assert other_page.run_call().outcome == "succeeded"
    assert not page.link.unread_frames
    page.send_frame(Abort("e1", "r1"))
    page.tab.resume_page()
    try:
        frame = page.receive_frame()
        assert (page.receive_frame() if isinstance(frame, Claim) else frame) == Report(
            "e1", "r1", "cancelled"
        )
    except LinkClosedError:
        # Chromium closes the WebSockets of a page that it freezes.
        resumed_page = harness.wait_for_page(page.tab)
        if (frame := resumed_page.receive_frame()) == Report("e1", "r1", "cancelled"):
            frame = resumed_page.receive_frame()  # The abort got through just before that.
        assert frame.ready
    assert page.run_js("return window.started") is None


def test_messages_are_bidirectional_and_size_limited(page):
    page.run_js("""
      window.received = [];
      api.onMessage(() => { throw new Error("one listener"); });
      api.onMessage((message) => received.push("unsubscribed"))();
      api.onMessage((message) => received.push(message));
      window.reply = api.send({a: 1});""")
    send_frame = page.receive_frame(Send)
    assert send_frame.message == encode_raw({"a": 1})
    page.send_frame(Message(encode_raw({"b": "\u2028"})))
    page.send_frame(Reply(send_frame.id, encode_raw({"ok": False, "error": "no"})))
    assert page.run_js("return [await reply, received]") == [{"ok": False, "error": "no"}, [{"b": "\u2028"}]]
    assert page.run_js("return api.send('汉'.repeat(22000)).catch((e) => e.code)") == "message_too_large"


def test_capture_writes_preserve_order_and_content(page):
    page.run_js("""
      const bytes = Uint8Array.from({length: 500_000}, (_, index) => index % 251);
      window.done = Promise.all([
        api.capture.start("k"), api.capture.write("k", bytes),
        api.capture.write("k", new DataView(bytes.buffer, 7, 2)),
        api.capture.write("k", new ArrayBuffer(0)).catch((e) => e.name), api.capture.complete("k")]);
      bytes.fill(0);""")
    written_bytes = b""
    while True:
        frame = page.receive_frame(Capture)
        written_bytes += frame.data
        page.send_frame(Reply(frame.id, encode_raw({"bytes": len(written_bytes)})))
        if frame.action == "complete":
            break
    assert written_bytes == bytes(index % 251 for index in range(500_000)) + bytes([7, 8])
    totals = [{"ok": True, "data": {"bytes": total}} for total in (500_000, 500_002)]
    assert page.run_js("return done") == [{"ok": True}, *totals, "RangeError", {"ok": True}]


def test_closed_session_aborts_its_handler_and_does_not_reconnect(page):
    page.make_ready(ABORTABLE_HANDLER)
    page.start_call()
    page.tab.wait_for("window.started")
    page.link.close()
    page.tab.wait_for("window.aborted")
    assert page.run_js("return api.operations.setState({ready: true}).catch((e) => e.code)") == "closed"


def test_page_reconnects_after_a_host_restart_without_rerunning_the_handler(harness, page):
    page.make_ready(ABORTABLE_HANDLER)
    execution_id = page.start_call()
    page.tab.wait_for("window.started")
    harness.stop_host()
    harness.start_host()
    resumed_page = harness.wait_for_page(page.tab)
    frames = {type(frame): frame for frame in (resumed_page.receive_frame(), resumed_page.receive_frame())}
    assert frames[Report] == Report(execution_id, "r1", "cancelled") and frames[State].ready
    assert resumed_page.run_js("return [ran, started]") == [["probe"], 1]
