import json
from contextlib import suppress

import pytest
import trio
from trio_websocket import ConnectionClosed, serve_websocket

from hostactors_bridge.extension.pairing import OTHER_VERSION, UNKNOWN_KEY
from tests.support.bridge import ExtensionHarness, run_extension_handshake
from tests.support.ports import reserve_port
from tests.support.waiting import wait_until_async

on_extension = pytest.mark.parametrize("harness", ["extension"], indirect=True)


@on_extension
def test_call_succeeds_when_the_page_cannot_access_loopback(harness, page, site):
    loopback_url = site.url("/direct", host="127.0.0.1", scheme="http")
    fetch_expression = f"fetch('{loopback_url}', {{mode: 'no-cors', signal: AbortSignal.timeout(1000)}})"
    assert page.run_js(f"return {fetch_expression}.then(() => 'reached', () => 'refused')") == "refused"
    page.make_ready()
    assert page.run_call().outcome == "succeeded"
    assert (page.identity.route, page.identity.profile) == ("extension", "default")


@on_extension
def test_page_reconnects_after_the_service_worker_terminates(harness, page):
    page.make_ready()
    harness.browser.call_command(
        "Target.closeTarget", targetId=harness.browser.get_extension_worker()["targetId"]
    )
    assert page.wait_closed() == [] and not page.session_ended
    resumed_page = harness.wait_for_page(page.tab)
    resumed_page.reply_to_state()
    assert resumed_page.run_call().outcome == "succeeded"


@on_extension
def test_handshake_requires_a_valid_proof_for_a_known_key_and_port(harness):
    key = harness.create_pairing_code("spare").split("-")[1]

    def get_handshake_result(key, **options):
        return trio.run(lambda: run_extension_handshake(harness.port, key, **options))[0]

    assert get_handshake_result("unknown") == UNKNOWN_KEY
    assert get_handshake_result(key, purpose="host") == UNKNOWN_KEY
    assert get_handshake_result(key, signed_port=harness.port + 1) == UNKNOWN_KEY
    assert get_handshake_result(key, version=2) == OTHER_VERSION
    assert get_handshake_result(key) == {"type": "welcome", "profile": "spare"}
    assert get_handshake_result(key) == UNKNOWN_KEY, "a pairing code is single-use"
    harness.route.revoke_profile("spare")


async def test_second_profile_pairs_survives_a_browser_restart_and_is_revoked(tmp_path, site):
    async with ExtensionHarness.start_harness(tmp_path, site) as harness:
        default_page = await harness.open_page()

        def get_work_state():
            return next(
                (
                    browser_status.state
                    for browser_status in harness.route.get_status()
                    if browser_status.label == "work"
                ),
                None,
            )

        async with harness.start_browser(tmp_path / "work") as browser:
            assert "not a pairing code" in await browser.pair_extension("hello", allow=False)
            assert "used or has expired" in await browser.pair_extension(
                f"{harness.port}-{'0' * 32}", allow=False
            )
            assert await rejects_unauthenticated_server(browser)
            assert (
                await browser.pair_extension(f" {harness.create_pairing_code('work').upper()}\n", allow=False)
                == ""
            )
            await wait_until_async(lambda: get_work_state() == "blocked")
            early_tab = await browser.open_tab(site.url())
            await browser.allow_user_scripts()
            assert (await harness.wait_for_page(early_tab)).identity.profile == "work"
        await wait_until_async(lambda: get_work_state() == "disconnected")

        async with harness.start_browser(tmp_path / "work") as browser:
            page = await harness.wait_for_page(await browser.open_tab(site.url()))
            assert page.identity.profile == "work"
            await harness.route.revoke_profile("work")
            await page.wait_closed()
            await wait_for_revocation(browser)
        assert [pairing.profile for pairing in harness.saved_pairings if not pairing.revoked] == ["default"]
        await default_page.make_ready()
        assert (await default_page.run_call()).outcome == "succeeded"


async def test_only_an_authenticated_host_revokes_and_revocation_reaches_an_offline_browser(tmp_path, site):
    async def close_with_unknown_key(request):
        await (await request.accept()).aclose(UNKNOWN_KEY)

    async with ExtensionHarness.start_harness(tmp_path, site) as harness:
        await harness.stop_host()
        await harness.nursery.start(
            serve_websocket, close_with_unknown_key, "127.0.0.1", harness.port + 1, None
        )
        popup = await harness.browser.open_extension_popup()
        await popup.wait_for("document.body.dataset.state === 'refused'")
        assert await (await harness.browser.open_tab(site.url())).evaluate_js("before") == ["probe"]

        await harness.route.revoke_profile("default")
        await harness.start_host()
        await wait_for_revocation(harness.browser)


async def wait_for_revocation(browser):
    popup = await browser.open_extension_popup()
    await popup.wait_for("chrome.userScripts.getScripts().then((scripts) => !scripts.length)")
    await popup.wait_for("document.body.dataset.state === 'revoked'")


async def rejects_unauthenticated_server(browser):
    """Return whether a server without the key receives nothing after the extension's first message."""
    received_messages = []

    async def serve_invalid_proof(request):
        socket = await request.accept()
        with suppress(ConnectionClosed):
            received_messages.append(await socket.get_message())
            await socket.send_message(json.dumps({"nonce": "n", "proof": "guess"}))
            received_messages.append(await socket.get_message())

    async with trio.open_nursery() as nursery:
        server = await nursery.start(serve_websocket, serve_invalid_proof, "127.0.0.1", reserve_port(), None)
        error_message = await browser.pair_extension(f"{server.port}-{'1' * 32}", allow=False)
        nursery.cancel_scope.cancel()
    return (
        "No host accepted" in error_message
        and len(received_messages) == 1
        and "1" * 32 not in received_messages[0]
    )
