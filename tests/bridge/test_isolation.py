"""A page that floods, stalls or sends malformed frames affects only itself, on every route."""

import json

import pytest

from hostactors_bridge.protocol import Message, Progress
from tests.support.bridge import CHANNEL, CONSOLE_HOST, LIMITS, encode_raw, make_script

DEFINE_SEND_LINE = (
    f"const sendLine = (detail) => performance.dispatchEvent(new CustomEvent('{CHANNEL}up', {{detail}}));"
)


@pytest.fixture
def control_page(harness):
    page = harness.open_page()
    page.make_ready()
    yield page
    assert page.run_call().outcome == "succeeded"


def test_protocol_violation_ends_only_the_sessions_of_that_page(harness, control_page):
    deeply_nested = """'{"type":"send","id":1,"message":' + "[".repeat(1e6) + "]".repeat(1e6) + "}" """
    for line in (deeply_nested, '"x".repeat(2e7)', r'"\ud800 no JSON"'):
        page = harness.open_page()
        page.run_js(f"{DEFINE_SEND_LINE} sendLine(api.pageSessionId + {line})")
        harness.wait_ended(page)


def test_flooding_page_is_throttled_and_full_backlog_rejects_messages(harness, page, control_page):
    page.run_js(f"""{DEFINE_SEND_LINE} for (let n = 0; n < 2000; n++)
      sendLine(api.pageSessionId + `{{"type": "progress", "executionId": "e${{n}}", "revision": ""}}`)""")
    assert control_page.run_call().outcome == "succeeded"
    assert len(page.link.unread_frames) <= LIMITS.unread_frames_max + 2 * LIMITS.page.batch_lines_max
    assert [page.receive_frame(Progress).execution_id for _ in range(2000)] == [
        f"e{index}" for index in range(2000)
    ]
    assert page.send_many(Message(encode_raw(1)), 10 * LIMITS.backlog_max) <= LIMITS.backlog_max


def test_receive_only_page_acknowledges_deliveries(page):
    page.run_js("window.receivedCount = 0; api.onMessage(() => receivedCount++)")
    page.send_with_retry(Message(encode_raw(1)), 3 * LIMITS.backlog_max)
    page.tab.wait_for(f"receivedCount === {3 * LIMITS.backlog_max}")


def test_no_script_runs_on_the_host_origin(harness, site):
    harness.set_scripts(make_script(host="*"))
    assert harness.browser.open_tab(site.url(host=CONSOLE_HOST)).evaluate_js("window.ran") is None
    assert harness.browser.open_tab(site.url()).evaluate_js("window.ran") == ["probe"]


def test_page_cannot_impersonate_another_origin_or_session(harness, site):
    own_script, other_script = make_script(), make_script("elsewhere", "other.test")
    harness.set_scripts(own_script, other_script)
    other_page, page = harness.open_page(site.url(host="other.test")), harness.open_page()
    other_page.make_ready()
    for session_id, key in (("a" * 32, other_script.key), (other_page.identity.session_id, own_script.key)):
        hello = json.dumps({"type": "hello", "version": 1, "script": key, "url": other_page.identity.url})
        page.run_js(f"{DEFINE_SEND_LINE} sendLine({json.dumps(session_id + hello)})")
    page.make_ready()
    assert harness.accepted_links == []
    assert other_page.run_call().outcome == "succeeded"
