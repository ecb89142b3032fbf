"""A site that counts its writes, and a host with a plugin for it."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.chromium import start_blocking_chromium
from tests.support.hosts import running_host
from tests.support.plugins import make_manifest, make_object_schema, make_operation, write_plugin

PLUGIN_ID = "test.counter"

_TEXT, _PERSISTED_TEXT = {"type": "string"}, {"type": "string", "x-persist": True}
_TOKEN_FIELDS = {
    "inputSchema": make_object_schema(token=_TEXT),
    "outputSchema": make_object_schema(token=_PERSISTED_TEXT),
    "persistResult": True,
}
_MIXED_SCHEMA = make_object_schema(
    token=_TEXT,
    persisted=_PERSISTED_TEXT,
    plain=_TEXT,
    apiKey=_PERSISTED_TEXT,
    marked=make_object_schema(child=_TEXT) | {"x-persist": True},
    sensitive=make_object_schema(child=_PERSISTED_TEXT) | {"x-sensitive": True},
)
_OPERATIONS = {
    "write": make_operation(**_TOKEN_FIELDS, effects=["page"]),
    "hang": make_operation(**_TOKEN_FIELDS, effects=["page"], cancellable=True),
    "reload": make_operation(**_TOKEN_FIELDS, effects=["read", "page"], allowReload=True),
    "echo": make_operation(inputSchema=_MIXED_SCHEMA, outputSchema=_MIXED_SCHEMA, persistResult=True),
}
_HOOKS = "function onPageMessage(message) { return {ok: true, data: message.data}; }"


class CounterSite(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.writes = []


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><title>Counter</title>")

    def do_POST(self):
        self.server.writes.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def make_request(operation_id, page, token, **fields):
    target_fields = {
        "pluginId": PLUGIN_ID,
        "operationId": operation_id,
        "pageSessionId": page["pageSessionId"],
    }
    return target_fields | {"input": {"token": token}} | fields


@contextmanager
def start_counter_site(directory):
    """Yield the host, the browser and the site. The browser is external, so it survives a host kill."""
    manifest = make_manifest(PLUGIN_ID, host="127.0.0.1", operations=_OPERATIONS)
    script = Path(__file__).with_name("page.js").read_text()
    with (
        CounterSite() as site,
        start_blocking_chromium(directory) as browser,
        running_host(directory / "home", "--cdp", browser.cdp_url) as host,
    ):
        threading.Thread(target=site.serve_forever, daemon=True).start()
        host.install_plugin(write_plugin(directory / "plugin", manifest, main=_HOOKS, page=script))
        try:
            yield host, browser, site
        finally:
            site.shutdown()
