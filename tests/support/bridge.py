"""Harnesses that run Chromium on each route. The test acts as the host and exchanges single frames."""

import json
import secrets
import zlib
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
import trio
from trio_websocket import ConnectionClosed, open_websocket_url

from hostactors_bridge.devtools.route import DevToolsRoute
from hostactors_bridge.documents import LinkRegistry
from hostactors_bridge.extension.pairing import Pairing, PairingRegistry
from hostactors_bridge.extension.route import ExtensionRoute, write_extension
from hostactors_bridge.inspection import Inspector
from hostactors_bridge.limits import Limits, PageLimits
from hostactors_bridge.link import LinkClosedError, Script, Source, UrlRule
from hostactors_bridge.protocol import Claim, Grant, Handlers, Invoke, Reply, Report, Send, State
from hostactors_bridge.proxy.route import ProxyRoute
from hostactors_bridge.server.listener import BridgeServer
from hostactors_bridge.server.pages import PageEndpoints
from tests.support.chromium import Chromium
from tests.support.ports import reserve_port
from tests.support.waiting import WAIT_TIMEOUT_SECONDS, wait_until_async

#: The heartbeat interval is long, so that a test receives only the heartbeats that it requests.
LIMITS = Limits(PageLimits(heartbeat_interval_ms=600_000), content_script_overlap_seconds=0.2)
CHANNEL = "c0ffee"
#: Represents the host's own origin.
CONSOLE_HOST = "console.test"
#: Excludes the browser's own requests from the proxy.
PROXY_BYPASS_FLAG = "--proxy-bypass-list=*.com;*.org;*.net;*.google;*.goog"


def make_script(name="probe", host="site.test", *, source="window.api = pageApi;", path="", **fields):
    generation = zlib.crc32(repr((name, host, source, path, fields)).encode())
    if isinstance(source, str):
        source = Source.from_text(f"(window.ran ??= []).push('{name}'); {source}")
    fields = {"generation": generation, "domains": (host,), "rules": (UrlRule(host, path),)} | fields
    return Script(name, "1.0.0", "page", source=source, **fields)


#: Large enough to exceed `registered_chars_max`, which makes the DevTools route use content scripts.
LARGE_SCRIPT = make_script("large", "plain.test", source='\n/** @type {import("./types").Padding} */' * 5_000)


def encode_raw(value):
    return msgspec.Raw(msgspec.json.encode(value))


def decode_data(report):
    return msgspec.json.decode(report.data)


class Page:
    """The host's side of one session, and the tab that contains it."""

    def __init__(self, tab, link):
        self.tab = tab
        self.link = link
        self.identity = link.identity
        self.handlers = frozenset()

    def send_frame(self, frame):
        return self.link.send_nowait(frame)

    def send_many(self, frame, count):
        return sum(self.send_frame(frame) for _ in range(count))

    async def send_with_retry(self, frame, count):
        for _ in range(count):
            await wait_until_async(lambda: self.send_frame(frame))

    async def get_cookies(self, url):
        return await self.link.get_cookies(url)

    async def receive_frame(self, frame_type=object):
        """Return the next frame, which must be a `frame_type`. A `Handlers` frame only updates `handlers`."""
        with trio.fail_after(WAIT_TIMEOUT_SECONDS):
            while isinstance(frame := await self.link.receive_frame(), Handlers):
                self.handlers = frame.operations
        assert isinstance(frame, frame_type), frame
        return frame

    async def wait_closed(self):
        """Wait until the link closes, and return the frames received before that."""
        frames = []
        try:
            while True:
                frames.append(await self.receive_frame())
        except LinkClosedError as closed:
            self.session_ended = closed.session_ended
        return frames

    async def run_js(self, code):
        """Run `code` as the body of an async function, in which `api` is the plugin's `pageApi`."""
        return await self.tab.evaluate_js(f"(async () => {{ {code} }})()")

    async def wait_welcomed(self):
        """Wait until the page has processed `Welcome`. It queues its requests until then."""
        await self.run_js("api.send('welcomed')")
        self.send_frame(Reply((await self.receive_frame(Send)).id))

    async def reply_to_state(self, revision="r1"):
        state = await self.receive_frame(State)
        self.send_frame(Reply(state.id, encode_raw({"revision": revision})))
        return state

    async def make_ready(self, handler="() => ({data: null})"):
        await self.run_js(f"api.operations.handle('op', {handler}); api.operations.setState({{ready: true}})")
        return await self.reply_to_state()

    def send_invoke(self, input=None, revision="r1", operation="op", execution_id="", **fields):
        execution_id = execution_id or secrets.token_hex(16)
        assert self.send_frame(
            Invoke(execution_id, revision, operation, encode_raw(input or {}), 20, **fields)
        )
        return execution_id

    async def start_call(self, input=None, **fields):
        execution_id = self.send_invoke(input, **fields)
        assert (await self.receive_frame(Claim)).execution_id == execution_id
        self.send_frame(Grant(execution_id))
        return execution_id

    async def run_call(self, input=None, **fields):
        await self.start_call(input, **fields)
        return await self.receive_frame(Report)


class BridgeHarness:
    """Implements `PageHost` and `Observer` for one route."""

    def __init__(self, directory, site, limits=LIMITS):
        self.directory = directory
        self.site = site
        self.limits = limits
        self.browser = self.route = self.observer = None
        self.accepted_links = []
        self.ended_session_ids = set()
        self._scripts = (make_script(),)
        self._host_task = None

    def get_scripts(self):
        return self._scripts

    def accept_link(self, link):
        self.accepted_links.append(link)

    def end_session(self, session_id):
        self.ended_session_ids.add(session_id)

    def get_filters(self):
        return self.observer.get_filters() if self.observer else ()

    def __getattr__(self, name):
        if name in ("get_body_limits", "observe_request", "observe_response"):
            return getattr(self.observer, name)
        raise AttributeError(name)

    async def set_scripts(self, *scripts, observer=None):
        self._scripts, self.observer = scripts, observer
        self.route.on_scripts_changed()
        await self.wait_synced()

    async def reset_state(self):
        for tab in await self.browser.list_tabs(".test"):
            await tab.close()
        await self.set_scripts(make_script())
        self.accepted_links.clear()

    async def open_page(self, url=None):
        tab = await self.browser.open_tab(url or self.site.url())
        return await self.wait_for_page(tab)

    async def wait_for_page(self, tab, api="api"):
        """Wait for the next unclaimed link of the session whose `pageApi` is the expression `api`."""
        session_id = await tab.wait_for(f"{api}.pageSessionId")
        link = await wait_until_async(
            lambda: next(
                (link for link in self.accepted_links if link.identity.session_id == session_id), None
            )
        )
        self.accepted_links.remove(link)
        return Page(tab, link)

    async def wait_for_next_page(self, tab):
        return Page(tab, (await wait_until_async(lambda: self.accepted_links)).pop(0))

    async def wait_until(self, predicate):
        await wait_until_async(predicate)

    async def wait_ended(self, page):
        await page.wait_closed()
        await wait_until_async(
            lambda: page.session_ended or page.identity.session_id in self.ended_session_ids
        )

    async def start_host(self):
        own_origins = [self.site.url(host=CONSOLE_HOST)[:-1]] if self.site else []
        self.link_registry = LinkRegistry(self, CHANNEL, self.limits, own_origins)
        self.inspector = Inspector(self, self.limits, own_origins)
        self._host_task = await self.nursery.start(self._run_host)

    async def stop_host(self):
        scope, stopped_event = self._host_task
        scope.cancel()
        await stopped_event.wait()

    async def _run_host(self, task_status):
        stopped_event = trio.Event()
        with trio.CancelScope() as scope:
            async with trio.open_nursery() as nursery:
                await self.start_route(nursery)
                task_status.started((scope, stopped_event))
        stopped_event.set()

    @classmethod
    @asynccontextmanager
    async def start_harness(cls, *arguments):
        harness = cls(*arguments)
        async with trio.open_nursery() as harness.nursery:
            async with harness.connect_browser():
                yield harness
            harness.nursery.cancel_scope.cancel()


class DevToolsHarness(BridgeHarness):
    name = "devtools"

    @asynccontextmanager
    async def connect_browser(self):
        async with Chromium.start(self.directory, "--ignore-certificate-errors") as self.browser:
            await self.start_host()
            yield

    async def start_route(self, nursery):
        self.route = DevToolsRoute(
            self.link_registry, self.inspector, self.directory, cdp_url=self.browser.cdp_url
        )
        nursery.start_soon(self.route.run)
        await wait_until_async(lambda: self.route.get_status().state == "connected")

    async def wait_synced(self):
        await self.route._tabs.browser.call_command("Browser.getVersion")


class ServerHarness(BridgeHarness):
    port = 0

    def start_server(self, nursery):
        self.server = BridgeServer(self.limits)
        self.port = self.port or reserve_port()
        self.server.bind_port(self.port)
        self.endpoints = PageEndpoints(self.server, self.link_registry, b"key")
        nursery.start_soon(self.server.run)


class ExtensionHarness(ServerHarness):
    name = "extension"
    saved_pairings = ()

    @asynccontextmanager
    async def connect_browser(self):
        await self.start_host()
        write_extension(self.directory / "extension")
        async with self.start_browser(self.directory) as self.browser:
            await self.browser.pair_extension(self.create_pairing_code("default"))
            await self.wait_synced()
            yield

    def start_browser(self, directory):
        # Chromium then treats the site as public, which blocks its requests to loopback.
        address_space_flag = f"--ip-address-space-overrides=127.0.0.1:{self.site.ports['https']}=public"
        extension_flag = f"--load-extension={self.directory / 'extension'}"
        return Chromium.start(directory, "--ignore-certificate-errors", address_space_flag, extension_flag)

    def create_pairing_code(self, label):
        return f"{self.port}-{self.route.pairings.create_code(label)}"

    async def start_route(self, nursery):
        async def save_pairings(pairings):
            self.saved_pairings = pairings

        self.start_server(nursery)
        self.route = ExtensionRoute(
            self.server, self.link_registry, PairingRegistry(self.saved_pairings, save_pairings, self.limits)
        )

    async def wait_synced(self):
        await wait_until_async(
            lambda: {profile.state for profile in self.route.get_status()} == {"connected"}
        )


async def run_extension_handshake(port, key, *, version=1, purpose="extension", signed_port=None):
    """Run the extension's handshake. Return the welcome message or close code, and the derived key."""
    origin = [(b"Origin", b"chrome-extension://any")]
    async with open_websocket_url(f"ws://127.0.0.1:{port}/v1/extension", extra_headers=origin) as websocket:
        pairing = Pairing("", key)
        await websocket.send_message(json.dumps({"version": version, "id": pairing.id, "nonce": "n"}))
        with suppress(ConnectionClosed):
            transcript = f"{signed_port or port} n {json.loads(await websocket.get_message())['nonce']}"
            await websocket.send_message(pairing.compute_signature(purpose, transcript))
            return json.loads(await websocket.get_message()), pairing.compute_signature("key", transcript)
        return websocket.closed.code, None


class ProxyHarness(ServerHarness):
    name = "proxy-websocket"

    @asynccontextmanager
    async def connect_browser(self):
        self.proxy_port = reserve_port()
        await self.start_host()
        flags = (
            "--ignore-certificate-errors",
            f"--proxy-server=127.0.0.1:{self.proxy_port}",
            PROXY_BYPASS_FLAG,
        )
        async with Chromium.start(self.directory, *flags) as self.browser:
            yield

    async def start_route(self, nursery):
        self.start_server(nursery)
        self.route = ProxyRoute(
            self.endpoints,
            self.link_registry,
            self.inspector,
            self.directory / "proxy",
            self.proxy_port,
            flags=get_proxy_flags(self.site),
            websocket=self.name == "proxy-websocket",
        )
        nursery.start_soon(self.route.run)
        await wait_until_async(lambda: self.route.get_status().state == "listening")

    async def wait_synced(self):
        pass


class ProxySseHarness(ProxyHarness):
    name = "proxy-sse"


def get_proxy_flags(site):
    resolver = str(Path(__file__).with_name("loopback_resolver.py"))
    return ["--scripts", resolver, "--set", f"ssl_verify_upstream_trusted_ca={site.certificate}"]


HARNESS_CLASSES = {
    harness.name: harness for harness in (DevToolsHarness, ExtensionHarness, ProxyHarness, ProxySseHarness)
}
