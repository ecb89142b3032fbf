"""Fixtures for the interface tests: a host, a browser, and a site that counts writes."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.chromium import start_blocking_chromium
from tests.support.hosts import HostProcess, running_host
from tests.support.plugins import make_manifest, make_object_schema, make_operation, write_plugin

STRING_SCHEMA, INTEGER_SCHEMA = {"type": "string"}, {"type": "integer"}
ITEMS_SCHEMA = make_object_schema(
    items={
        "type": "array",
        "items": make_object_schema(id=INTEGER_SCHEMA | {"x-persist": True}, title=STRING_SCHEMA),
    }
)
ECHO_SCHEMA = make_object_schema(
    text=STRING_SCHEMA,
    count=INTEGER_SCHEMA,
    flag={"type": "boolean"},
    tags={"type": "array", "items": STRING_SCHEMA},
    box=make_object_schema(a=INTEGER_SCHEMA),
)
OPERATIONS = {
    "list": make_operation(
        name="List the stock",
        inputSchema=make_object_schema(total=INTEGER_SCHEMA, title=STRING_SCHEMA),
        outputSchema=ITEMS_SCHEMA,
    ),
    "echo": make_operation(
        inputSchema=ECHO_SCHEMA, outputSchema=ECHO_SCHEMA, examples=[{"text": "two words"}]
    ),
    "account": make_operation(requiresLogin=True),
    "hidden": make_operation(automation=False),
    "fail": make_operation(inputSchema=make_object_schema(code=STRING_SCHEMA), safeRetry=True),
    "stepRead": make_operation(
        inputSchema=make_object_schema(count=INTEGER_SCHEMA),
        outputSchema=make_object_schema(count=INTEGER_SCHEMA),
    ),
    "stepWrite": make_operation(
        inputSchema=make_object_schema(count=INTEGER_SCHEMA),
        outputSchema=make_object_schema(count=INTEGER_SCHEMA),
        effects=["page"],
    ),
    "cycle": make_operation(
        inputSchema=make_object_schema(count=INTEGER_SCHEMA),
        outputSchema=make_object_schema(count=INTEGER_SCHEMA),
    ),
    "write": make_operation(
        inputSchema=make_object_schema(hang={"type": "boolean"}), effects=["page"], cancellable=True
    ),
}


class ShopServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), ShopRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.write_semaphore = threading.Semaphore(0)

    def wait_for_write(self):
        assert self.write_semaphore.acquire(timeout=60)

    def consume_write(self):
        """Consume one recorded write without blocking. Return False if there is none."""
        return self.write_semaphore.acquire(blocking=False)


class ShopRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><title>Shop</title>")

    def do_POST(self):
        self.server.write_semaphore.release()
        self.do_GET()

    def do_PUT(self):
        failure = self.server.run_step(int(self.path.lstrip("/")))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(failure.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def shop_server():
    with ShopServer() as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield site
        site.shutdown()


@pytest.fixture
def site(shop_server):
    while shop_server.consume_write():
        pass
    return shop_server


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with start_blocking_chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture(scope="module")
def shop_source(tmp_path_factory):
    page_script = Path(__file__).with_name("shop.js").read_text()
    manifest = make_manifest("test.shop", host="127.0.0.1", operations=OPERATIONS)
    return write_plugin(tmp_path_factory.mktemp("shop"), manifest, page=page_script)


@pytest.fixture(scope="module")
def shop_host(tmp_path_factory, browser, shop_source):
    with running_host(tmp_path_factory.mktemp("host") / "home", "--cdp", browser.cdp_url) as host:
        host.install_plugin(shop_source)
        yield host


@pytest.fixture
def shop(shop_host, browser, site):
    """The shared host with one shop tab open. It is restarted if a test kills it."""
    host = shop_host
    host.tab = browser.open_tab(site.url)
    host.wait_for_pages()
    yield host
    if host.process.poll() is not None:
        host.stop()
        host.start()
    for tab in browser.list_tabs(site.url):
        tab.close()
    host.wait_for_pages(0)


@pytest.fixture
def no_host(tmp_path):
    host = HostProcess(tmp_path / "home")
    yield host
    host.stop()
