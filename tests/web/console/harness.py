"""A host, a test site and Chromium, and a page object for one tab of the console.

Every wait is driven by an event: a DOM mutation, a render, a DevTools event or the host's long poll.
"""

import base64
import html
import json
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx2

from hostactors_bridge.devtools.connection import DevToolsError
from tests.support.chromium import start_blocking_chromium
from tests.support.console_plugins import GALLERY, MARKUP
from tests.support.file_server import File, serve_files
from tests.support.hosts import running_host
from tests.support.waiting import WAIT_TIMEOUT_SECONDS

_DRIVER_SOURCE = Path(__file__).with_name("driver.js").read_text()
_KEY_CODES = {"Tab": 9, "Enter": 13, "Delete": 46, "k": 75}
#: Notified after each DevTools event that a `ConsolePage` records.
_event_condition = threading.Condition()


def wait_for_devtools_event(predicate):
    """Return the first true result of `predicate`, which is evaluated after each recorded event."""
    with _event_condition:
        result = _event_condition.wait_for(predicate, WAIT_TIMEOUT_SECONDS)
    assert result, f"no matching DevTools event within {WAIT_TIMEOUT_SECONDS} s"
    return result


def format_call(function_name, *arguments):
    """Return the JavaScript expression that calls a function of `driver.js`."""
    return f"{function_name}({', '.join(map(json.dumps, arguments))})"


class ConsolePage:
    """One console tab, driven by real mouse and key events. `within` is explained in `driver.js`."""

    def __init__(self, browser, url):
        self.tab = browser.attach_tab(
            browser.call_command("Target.createTarget", url="about:blank")["targetId"]
        )
        self.errors = []
        self.request_urls = []
        self.pending_requests = {}
        self._paused_responses = []
        self._unload_prompts = []
        self._load_count = 0
        self._loader_id = None
        self._subscribe_to_events()
        self.tab.call_command("Page.addScriptToEvaluateOnNewDocument", source=f"{{{_DRIVER_SOURCE}}}")
        self.tab.call_command("Emulation.setFocusEmulationEnabled", enabled=True)
        self.resize_viewport(1280, 800)
        with self.expect_page_load():
            self.tab.call_command("Page.navigate", url=url)

    def _subscribe_to_events(self):
        handlers = {
            "Runtime.exceptionThrown": self.errors.append,
            "Runtime.consoleAPICalled": self.errors.append,
            "Log.entryAdded": self._record_log_entry,
            "Network.requestWillBeSent": self._record_request,
            "Network.loadingFinished": self._record_request_end,
            "Network.loadingFailed": self._record_request_end,
            "Fetch.requestPaused": self._paused_responses.append,
            "Page.javascriptDialogOpening": self._unload_prompts.append,
            "Page.loadEventFired": self._record_load,
        }
        for event_name, handler in handlers.items():

            def handle_event(event, handler=handler):
                with _event_condition:
                    handler(event)
                    _event_condition.notify_all()

            self.tab.session.add_listener(event_name, dict, handle_event)
        for domain in ("Runtime", "Log", "Network"):
            self.tab.call_command(f"{domain}.enable")

    def _record_request(self, event):
        url = event["request"]["url"]
        self.request_urls.append(url)
        # Chromium reports no end for the requests of a document that has been unloaded.
        if event.get("type") == "Document":
            self.pending_requests.clear()
            self._loader_id = event["loaderId"]
        elif "/api/" in url and event["loaderId"] == self._loader_id:
            self.pending_requests[event["requestId"]] = url

    def _record_request_end(self, event):
        self.pending_requests.pop(event["requestId"], None)

    def _record_load(self, event):
        self._load_count += self._loader_id is not None

    def _record_log_entry(self, event):
        if event["entry"]["level"] in ("warning", "error"):
            self.errors.append(event["entry"])

    def wait_until(self, expression):
        """Return the first truthy value of the JavaScript `expression`. An exception counts as false."""
        # Chromium throttles the timers, and therefore the renders, of a background tab.
        self.tab.call_command("Page.bringToFront")
        result = self.tab.evaluate_js(f"waitUntil(() => {expression}, {1000 * WAIT_TIMEOUT_SECONDS})")
        assert result is not None, f"timed out waiting for {expression}\n{self.get_text()}\n{self.errors}"
        return result

    @contextmanager
    def expect_page_load(self):
        load_count = self._load_count
        yield
        wait_for_devtools_event(lambda: self._load_count > load_count)
        self.wait_until("Boolean(document.querySelector('main'))")

    def reload_page(self, *, expect_prompt=False):
        with self.expect_page_load():
            self.tab.evaluate_js("void setTimeout(() => location.reload())")
            if expect_prompt:
                wait_for_devtools_event(lambda: self._unload_prompts)
                assert self._unload_prompts.pop()["type"] == "beforeunload"
                self.tab.call_command("Page.handleJavaScriptDialog", accept=True)

    def open_route(self, route):
        """Mount the view for `route`, even if it is the current one."""
        for fragment, has_section in (("#/nowhere", "false"), (f"#/{route}", "true")):
            self.tab.evaluate_js(f"location.hash = {json.dumps(fragment)}")
            self.wait_until(f"Boolean(document.querySelector('[aria-current]')) === {has_section}")

    def resize_viewport(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.tab.call_command("Emulation.setDeviceMetricsOverride", **size)

    def get_text(self, within=""):
        return self.tab.evaluate_js(format_call("getText", within))

    def assert_text_visible(self, text, within=""):
        self.wait_until(f"{format_call('getText', within)}.includes({json.dumps(text)})")

    def assert_text_absent(self, text, within=""):
        self.wait_until(f"!{format_call('getText', within)}.includes({json.dumps(text)})")

    def get_property(self, label, name="value", within=""):
        return self.wait_until(f"[{format_call('findControl', label, within)}.{name}]")[0]

    def assert_property(self, label, name, expected, within=""):
        self.wait_until(f"{format_call('findControl', label, within)}.{name} === {json.dumps(expected)}")

    def click_control(self, label, within=""):
        """Click once the control is enabled, and return the point. Retry if the layout has shifted."""
        while True:
            point = self.wait_until(format_call("prepareClick", label, within))
            # Moving the pointer away first makes this a new gesture, not the second half of a double click.
            self.tab.call_command("Input.dispatchMouseEvent", type="mouseMoved", x=0, y=0)
            self.click_point(point)
            try:
                if not self.tab.evaluate_js("window.wasClickBlocked"):
                    return point
            except DevToolsError:
                # The click has reloaded the page.
                return point

    def click_point(self, point, click_count=1):
        for event_type in ("mousePressed", "mouseReleased"):
            self.tab.call_command(
                "Input.dispatchMouseEvent", type=event_type, button="left", clickCount=click_count, **point
            )

    def wait_until_idle(self):
        """Wait until no action is pending, and the view displays the host's current state."""
        self.wait_until("!document.querySelector('[aria-busy]')")
        self.tab.evaluate_js("import('./core/queries.js').then((queries) => queries.waitForQueries())")

    def fill_field(self, label, text, within=""):
        control = format_call("findControl", label, within)
        self.wait_until(f"((input) => (input.focus(), input.select(), true))({control})")
        if text:
            self.tab.call_command("Input.insertText", text=text)
        else:
            self.press_key("Delete")

    def select_option(self, label, option_text, within=""):
        self.wait_until(format_call("selectOption", label, option_text, within))

    def attach_file(self, label, path):
        self.get_property(label)
        result = self.tab.call_command("Runtime.evaluate", expression=format_call("findControl", label, ""))
        self.tab.call_command(
            "DOM.setFileInputFiles", files=[str(path)], objectId=result["result"]["objectId"]
        )

    def press_key(self, key, *, control=False, is_repeat=False):
        if key == "Enter":
            # A form ignores submissions while the previous one is pending.
            self.wait_until("!document.activeElement.closest('[aria-busy]')")
        event = {"key": key, "windowsVirtualKeyCode": _KEY_CODES[key], "modifiers": 2 * control}
        text = "\r" if key == "Enter" else ""
        self.tab.call_command(
            "Input.dispatchKeyEvent", type="keyDown", text=text, autoRepeat=is_repeat, **event
        )
        self.tab.call_command("Input.dispatchKeyEvent", type="keyUp", **event)

    def close_dialog(self):
        dialog_count = self.tab.evaluate_js("document.querySelectorAll('dialog').length")
        self.click_control("Close")
        self.wait_until(f"document.querySelectorAll('dialog').length < {dialog_count}")

    @contextmanager
    def drop_connection(self, command, stage="Response"):
        """Fail the `command` that the block sends: after the host ran it, or before if `stage` is Request."""
        request_id = yield from self._pause_request(command, stage)
        self.tab.call_command("Fetch.failRequest", requestId=request_id, errorReason="ConnectionReset")
        self.tab.call_command("Fetch.disable")
        wait_for_devtools_event(lambda: self.errors)
        assert "ERR_CONNECTION_RESET" in self.errors.pop()["text"]

    @contextmanager
    def replace_in_response(self, command, old_text, new_text):
        """Replace `old_text` in the response to the `command` that the block sends."""
        request_id = yield from self._pause_request(command, "Response")
        response = self.tab.call_command("Fetch.getResponseBody", requestId=request_id)
        body = base64.b64decode(response["body"]).replace(old_text.encode(), new_text.encode())
        encoded_body = base64.b64encode(body).decode()
        self.tab.call_command(
            "Fetch.fulfillRequest", requestId=request_id, responseCode=200, body=encoded_body
        )
        self.tab.call_command("Fetch.disable")

    def _pause_request(self, command, stage):
        self.tab.call_command(
            "Fetch.enable", patterns=[{"urlPattern": f"*/api/{command}", "requestStage": stage}]
        )
        yield
        return wait_for_devtools_event(lambda: self._paused_responses).pop()["requestId"]

    def assert_healthy(self):
        """Assert that the page logged no error, ran no injected markup and contacted no other origin."""
        assert self.errors == []
        assert (
            self.tab.evaluate_js("window.owned || document.querySelector('img[src=x], body script')") is None
        )
        assert self.tab.evaluate_js("findUnlabelledControls()") == []
        allowed_prefixes = (f"{self.tab.evaluate_js('location.origin')}/", "blob:", "data:")
        assert [url for url in self.request_urls if not url.startswith(allowed_prefixes)] == []


class ConsoleHarness:
    def __init__(self, host, browser, site, http_client):
        self.host = host
        self.browser = browser
        self.site = site
        self._http_client = http_client
        self._pages = []
        self._token = None

    def create_link(self, hostname="localhost"):
        """Return an unlock link. `localhost` and `127.0.0.1` are separate origins."""
        return self.host.run_command("create_console_link").replace("127.0.0.1", hostname)

    def open_console(self, url=None):
        """Open `url`, or a new unlock link, in a new tab."""
        self._pages.append(ConsolePage(self.browser, url or self.create_link()))
        return self._pages[-1]

    def run_command(self, command, **arguments):
        """Send `command` with the console role, and return its data."""
        base_url = f"{self.host.session['url']}/console"
        if self._token is None:
            code = self.create_link().partition("#code=")[2]
            self._token = self._http_client.post(f"{base_url}/unlock", content=code).json()["data"]
        headers = {"Authorization": f"Bearer {self._token}"}
        envelope = self._http_client.post(f"{base_url}/api/{command}", json=arguments, headers=headers).json()
        assert envelope["code"] == 1, envelope
        return envelope["data"]

    def wait_for_host(self, predicate):
        """Return the first true result of `predicate`, which is evaluated after each change on the host."""
        versions = self.run_command("wait_for_changes")
        while not (result := predicate()):
            versions = self.run_command("wait_for_changes", seen=versions)
        return result

    def wait_for_session_count(self, expected_count):
        self.wait_for_host(lambda: len(self.list_ready_sessions()) == expected_count)

    def list_ready_sessions(self):
        return [
            page
            for page in self.host.run_command("list_page_sessions")
            if page["ready"] and page["connected"]
        ]

    def list_executions(self):
        """Return the history, oldest first."""
        return self.run_command("list_plugin_executions")["items"][::-1]

    def add_page(self, name):
        markup = html.escape(MARKUP)
        page = f'<!doctype html><title>{name} {markup}</title><meta name=markup content="{markup}">'
        return self.site.add(f"/{name}", File(page.encode(), "text/html; charset=utf-8"))

    def open_site_tab(self, name="first", query=""):
        session_count = len(self.list_ready_sessions())
        tab = self.browser.open_tab(self.add_page(name) + query)
        self.wait_for_session_count(session_count + 1)
        return tab

    def invoke_operation(self, operation_id, *, wait_seconds=30, **values):
        """Call a Gallery operation as an automation client."""
        request = {"pluginId": GALLERY, "operationId": operation_id, "input": values}
        return self.host.run_command("invoke_plugin_operation", **request, waitSeconds=wait_seconds)

    def reset_state(self):
        """Close all tabs, and delete the history, the resources, the Bots and the automation modes."""
        while self._pages:
            tab = self._pages.pop().tab
            tab.evaluate_js("localStorage.clear()")
            tab.close()
        # The host retains only its newest tokens.
        self._token = None
        for tab in self.browser.list_tabs(f":{httpx2.URL(self.site.url).port}/"):
            tab.close()
        self.wait_for_host(lambda: not self.host.run_command("list_page_sessions"))
        self.wait_for_host(lambda: not self.run_command("list_unfinished_executions"))
        self.run_command("clean_history", what="history")
        for task in self.run_command("list_downloads"):
            self.run_command("remove_download", id=task["id"])
        for resource in self.run_command("list_resources")["items"]:
            self.run_command("remove_resources", ids=[resource["id"]])
        for bot in self.run_command("list_bots"):
            if bot["name"] != "default":
                self.run_command("remove_bot", bot=bot["name"])
        for plugin_id, switches in self.run_command("get_automation").items():
            for target_fields in [{}, *({"operationId": name} for name in switches.get("operations", ()))]:
                self.run_command("set_automation", pluginId=plugin_id, mode="default", **target_fields)

    def install_plugin(self, directory):
        review = self.host.run_command("review_plugin_install", source=str(directory))
        self.host.run_command("apply_plugin_review", reviewId=review["reviewId"], trustHostAccess=True)

    def configure_bot(self, bot, plugin_id, **configuration):
        """Add `bot` if it does not exist, and enable `plugin_id` for it with `values` and `secrets`."""
        if all(existing_bot["name"] != bot for existing_bot in self.host.run_command("list_bots")):
            self.host.run_command("add_bot", name=bot)
        state = self.host.run_command("get_bot_plugin", bot=bot, pluginId=plugin_id)
        revisions = {"expectedRevision": state["revision"], "manifestHash": state["manifestHash"]}
        self.host.run_command(
            "save_bot_plugin",
            bot=bot,
            pluginId=plugin_id,
            configuration={"values": {}, "secrets": {}} | configuration,
            enabled=True,
            **revisions,
        )


@contextmanager
def start_harness(directory, env=None):
    with (
        serve_files() as site,
        start_blocking_chromium(directory, "--lang=en-US") as browser,
        running_host(directory / "home", "--cdp", browser.cdp_url, env=env) as host,
        httpx2.Client(trust_env=False, timeout=WAIT_TIMEOUT_SECONDS) as http_client,
    ):
        yield ConsoleHarness(host, browser, site, http_client)
