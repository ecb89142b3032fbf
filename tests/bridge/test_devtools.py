import os
import signal
from contextlib import asynccontextmanager

import pytest
import trio

from hostactors_bridge.devtools.route import DevToolsRoute
from hostactors_bridge.documents import LinkRegistry
from hostactors_bridge.errors import RouteError
from hostactors_bridge.inspection import Inspector
from hostactors_bridge.limits import Limits, PageLimits
from hostactors_bridge.link import Source
from hostactors_bridge.protocol import Progress
from tests.support.bridge import CHANNEL, LARGE_SCRIPT, LIMITS, BridgeHarness, make_script
from tests.support.chromium import OFFLINE_FLAGS, Chromium
from tests.support.ports import reserve_port
from tests.support.waiting import wait_until_async

on_devtools = pytest.mark.parametrize("harness", ["devtools"], indirect=True)
STRICT_POLICY = "default-src 'none'; require-trusted-types-for 'script'"


@pytest.mark.parametrize("harness", ["devtools", "extension"], indirect=True)
def test_plugin_runs_under_a_strict_content_security_policy(harness, site):
    page = harness.open_page(site.url(headers={"Content-Security-Policy": STRICT_POLICY}))
    page.make_ready()
    assert page.run_call().outcome == "succeeded"
    assert page.run_js("return window.before") is None


@on_devtools
def test_late_script_source_is_read_only_for_a_matching_site(harness, site):
    reads = []
    source = Source(lambda: reads.append(1) or "")
    unmatched_script = make_script("unmatched", "plain.test", source=source, may_start_late=True)
    harness.set_scripts(
        make_script("early", "big.test", source=""),
        make_script("late", "big.test", may_start_late=True),
        unmatched_script,
    )
    page = harness.open_page(site.url(status=302, headers={"Location": site.url(host="big.test")}))
    assert page.run_js("return ran") == ["early", "late"]
    page.tab.reload_page()
    assert harness.wait_for_page(page.tab).run_js("return ran") == ["early", "late"]
    assert reads == []


@on_devtools
def test_late_script_is_not_exposed_to_another_origin_in_the_same_process(harness, site):
    harness.set_scripts(make_script(host="www.site.test", frames="all", may_start_late=True))
    tab = harness.browser.open_tab(site.url())
    tab.evaluate_js(f"""window.offers = 0; Array.prototype.some = () => true;
      performance.dispatchEvent = () => !++offers;
      document.body.innerHTML = '<iframe src="{site.url(host="www.site.test")}">'""")
    assert harness.wait_for_next_page(tab).identity.origin == site.url(host="www.site.test")[:-1]
    assert tab.evaluate_js("offers") == 0


@on_devtools
def test_tampered_blank_frame_or_popup_does_not_receive_another_sites_script(harness, site):
    harness.set_scripts(make_script(), make_script("private", "other.test", frames="all"))
    page = harness.open_page()
    page.run_js("""
      document.body.innerHTML = '<iframe src="/frame"></iframe>';
      frames[0].Array.prototype.some = () => true;
      window.open("/tampered").Array.prototype.some = () => true;""")
    assert harness.browser.wait_for_tab("/tampered").wait_for("window.before") == ["probe"]
    assert page.tab.wait_for("frames[0].before && JSON.stringify(frames[0].before)") == "[]"


@on_devtools
def test_scripts_are_injected_into_a_tab_opened_before_the_host_started(harness, site):
    harness.stop_host()
    tab = harness.browser.open_tab(site.url())
    harness.start_host()
    assert harness.wait_for_page(tab).run_js("return [before, ran]") == [[], ["probe"]]


@on_devtools
def test_call_does_not_activate_its_tab(harness, page):
    page.make_ready("() => ({data: document.visibilityState})")
    harness.open_page()
    page.tab.wait_for("document.hidden")
    assert [bytes(page.run_call().data) for _ in range(2)] == [b'"hidden"'] * 2


@on_devtools
def test_sandboxed_document_gets_no_session(harness, site):
    tab = harness.browser.open_tab(site.url(headers={"Content-Security-Policy": "sandbox allow-scripts"}))
    assert tab.evaluate_js("api.probe()") is False
    assert harness.accepted_links == []


@asynccontextmanager
async def run_route(directory, site, limits=LIMITS, **options):
    harness = BridgeHarness(directory, site)
    harness._scripts = (make_script(), LARGE_SCRIPT)
    link_registry, inspector = LinkRegistry(harness, CHANNEL, limits), Inspector(None, limits)
    harness.route = DevToolsRoute(
        link_registry, inspector, directory / "profile", flags=OFFLINE_FLAGS, **options
    )
    async with trio.open_nursery() as nursery:
        nursery.start_soon(harness.route.run)
        yield harness
        nursery.cancel_scope.cancel()


async def test_browser_launches_on_demand_and_relaunches_with_its_profile(tmp_path, site):
    url = site.url(scheme="http", headers={"Set-Cookie": "login=1; Max-Age=600"})
    async with run_route(tmp_path, site, headless=True) as harness:
        assert harness.route.get_status().state == "idle" and not (tmp_path / "profile").exists()
        tab = await harness.route.open_url(url)
        page = await harness.wait_for_next_page(None)
        assert harness.route.get_status().tabs == 1
        assert len((await tab.tabs.browser.call_command("Extensions.getExtensions"))["extensions"]) == 1
        assert not (tmp_path / "profile/DevToolsActivePort").exists()

        async with run_route(tmp_path, site, headless=True) as second_harness:
            with pytest.raises(RouteError, match="another browser has the profile"):
                await second_harness.route.open_url(url)
        with pytest.raises(RouteError, match="ERR_NAME_NOT_RESOLVED"):
            await harness.route.open_url("http://nowhere.invalid/")

        tab.tabs.browser.send_command("Browser.close")
        await harness.wait_ended(page)
        await wait_until_async(lambda: harness.route.get_status().state == "idle")
        tab = await harness.route.open_url(site.url(scheme="http"))
        page = await harness.wait_for_next_page(None)
        assert [cookie.name for cookie in await page.get_cookies(url)] == ["login"]

        processes = (await tab.tabs.browser.call_command("SystemInfo.getProcessInfo"))["processInfo"]
        os.kill(
            next(process_info["id"] for process_info in processes if process_info["type"] == "browser"),
            signal.SIGKILL,
        )
        await harness.wait_ended(page)


@pytest.mark.parametrize(
    ("program", "expected_message"), [("/no/browser", "HOSTACTORS_BROWSER is"), ("false", "did not start")]
)
async def test_browser_launch_failure_reports_the_cause(
    tmp_path, site, monkeypatch, program, expected_message
):
    monkeypatch.setenv("HOSTACTORS_BROWSER", program)
    async with run_route(tmp_path, site) as harness:
        with pytest.raises(RouteError, match=expected_message):
            await harness.route.open_url(site.url())
        assert expected_message in harness.route.get_status().problem


async def test_route_reattaches_after_a_browser_restart(tmp_path, site):
    port = reserve_port()
    limits = Limits(PageLimits(heartbeat_interval_ms=50, stall_timeout_ms=50), reconnect_seconds_max=0.2)
    # The path belongs to an earlier run of the browser.
    stale_url = f"ws://127.0.0.1:{port}/devtools/browser/secret"
    async with run_route(tmp_path, site, limits, cdp_url=stale_url) as harness:
        with pytest.raises(RouteError, match=f"Cannot connect to a browser at ws://127.0.0.1:{port}. Start"):
            await harness.route.open_url(site.url())
        async with Chromium.start(tmp_path, port=port):
            await wait_until_async(lambda: harness.route.get_status().state == "connected")
        await wait_until_async(lambda: harness.route.get_status().state == "failed")
        async with Chromium.start(tmp_path, port=port) as harness.browser:
            page = await harness.open_page(site.url(scheme="http"))
            await page.make_ready("(ctx) => new Promise(() => (window.signal = ctx.signal))")
            await page.start_call()
            # A handler sends heartbeats by itself, and is aborted when the host stops reading them.
            assert [type(await page.receive_frame()) for _ in range(2)] == [Progress, Progress]
            await page.tab.wait_for("signal.aborted")
