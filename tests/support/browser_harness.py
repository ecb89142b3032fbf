"""A host attached to a browser with one tab, and the operation calls that run in that tab."""

import json
from contextlib import contextmanager

from tests.support.chromium import start_blocking_chromium
from tests.support.hosts import running_host
from tests.support.waiting import wait_until


class BrowserHarness:
    def __init__(self, host, browser):
        self.host = host
        self.browser = browser
        self.tab = browser.open_tab("about:blank")

    def list_sessions(self, plugin_id):
        sessions = self.host.run_command("list_page_sessions")
        return [session for session in sessions if session["pluginId"] == plugin_id and session["connected"]]

    def load_url(self, url, plugin_id):
        """Load `url` in the tab, and return the plugin's new page session once it is ready."""
        previous_ids = {session["pageSessionId"] for session in self.list_sessions(plugin_id)}
        self.tab.navigate_to(url)

        def find_new_session():
            sessions = (session for session in self.list_sessions(plugin_id) if session["ready"])
            return next(
                (session for session in sessions if session["pageSessionId"] not in previous_ids), None
            )

        return wait_until(find_new_session, f"{plugin_id} at {url}")

    def call_operation(self, plugin_id, operation_id, *, limit=20, cursor=None, **inputs):
        """Call the operation through the HTTP API, and return the finished execution."""
        request = {"pluginId": plugin_id, "operationId": operation_id, "input": inputs, "limit": limit}
        request |= {"cursor": cursor} if cursor else {}
        return self.host.run_command("invoke_plugin_operation", **request, waitSeconds=50)

    def read_chunks(self, plugin_id, operation_id, *, cursor=None, **options):
        """Follow the cursor to the end, and return the data of each result."""
        chunks = []
        while cursor != "":
            execution = self.call_operation(plugin_id, operation_id, cursor=cursor, **options)
            assert execution["state"] == "succeeded", json.dumps(execution)
            chunks.append(execution["result"]["data"])
            cursor = execution["result"]["pagination"]["cursor"]
        return chunks

    def read_data(self, plugin_id, operation_id, **options):
        """Return the data of a result that has no further chunks."""
        [data] = self.read_chunks(plugin_id, operation_id, **options)
        return data

    def get_failure_reason(self, plugin_id, operation_id, **options):
        """Assert that the handler fails, and return its reason."""
        execution = self.call_operation(plugin_id, operation_id, **options)
        assert (execution["state"], execution["errorCode"]) == ("failed", "page_execution_failed")
        return execution.get("reason") or None


@contextmanager
def start_browser_harness(directory):
    with (
        start_blocking_chromium(directory) as browser,
        running_host(directory / "home", "--cdp", browser.cdp_url) as host,
    ):
        yield BrowserHarness(host, browser)
