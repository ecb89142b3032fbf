"""A site with a login, and a plugin that publishes the resources that a test passes to it."""

import json

from tests.downloads.harness import EFFECTS, make_download_manifest
from tests.support.file_server import File
from tests.support.plugins import make_object_schema, make_operation, write_plugin
from tests.support.wasm_modules import compile_module

SECRET = "secret-session-value"
TEXT = {"type": "string"}

# A test passes a download plan in the resource's metadata.
PAGE = """
for (const name of ["resolve", "list"]) pageApi.operations.handle(name, async ({input}) => ({data: input}));
globalThis.pageApi = pageApi;
await pageApi.operations.setState({ready: true});
"""
HOOKS = """
function onPageMessage(message) {
  return {ok: true, ...(message.data ? JSON.parse(message.data.json ?? "{}") : message)};
}
function onObservation({response}) { return JSON.parse(response.body); }
function createDownloadPlan({resource}) { return resource.metadata?.plan ?? null; }
"""


def install_plugin(host, directory):
    operations = {
        "resolve": make_operation(
            effects=EFFECTS,
            inputSchema=make_object_schema(json=TEXT),
            outputSchema=make_object_schema(json=TEXT),
        ),
        "list": make_operation(
            inputSchema=make_object_schema(id=TEXT), outputSchema=make_object_schema(id=TEXT)
        ),
    }
    manifest = make_download_manifest(operations=operations, match=[{"stage": "response", "path": "/api/*"}])
    manifest["permissions"]["capabilities"].append("read-response-body")
    source = write_plugin(directory / "plugin", manifest, main=HOOKS, page=PAGE)
    (source / "p.wasm").write_bytes(compile_module())
    host.install_plugin(source)


def log_in(request):
    page = b"<!doctype html><head></head>"
    request.send_response(200)
    request.send_header("Set-Cookie", f"session={SECRET}; HttpOnly; Path=/")
    request.send_header("Set-Cookie", "elsewhere=1; Path=/elsewhere")
    request.send_header("Content-Type", "text/html")
    request.send_header("Content-Length", len(page))
    request.end_headers()
    request.send(page)


def require_login(route):
    """Require the session cookie and, like some real sites, the browser's User-Agent."""

    def check_session(request):
        from_browser = "Chrome/" in request.headers["User-Agent"]
        logged_in = from_browser and request.headers.get("Cookie") == f"session={SECRET}"
        (route if logged_in else File(b"<!doctype html><h1>Log in</h1>", "text/html"))(request)

    return check_session


def encode_reply(*resources, **fields):
    return json.dumps({"resources": resources, **fields})


def publish_by_operation(host, *resources):
    """Publish resources through a plugin operation, and return the ID of the first resource."""
    call = {"pluginId": "test.site", "operationId": "resolve", "input": {"json": encode_reply(*resources)}}
    return host.run_command("invoke_plugin_operation", **call, waitSeconds=50)["resourceIds"][0]


def publish_by_message(host, resource):
    assert host.tab.evaluate_js(f"pageApi.send({encode_reply(resource)})") == {"ok": True}
    return _find_resource_id(host, resource)


def publish_by_observation(host, resource):
    url = host.site.add("/api/files", File(encode_reply(resource).encode(), "application/json"))
    assert host.tab.evaluate_js(f"fetch('{url}').then((response) => response.ok)")
    return _find_resource_id(host, resource)


def _find_resource_id(host, resource):
    resources = host.run_command("list_resources")["items"]
    return next(
        listed_resource["id"]
        for listed_resource in resources
        if listed_resource["groupKey"] == resource["groupKey"]
    )


def download_and_wait(host, resource_id):
    return host.run_command("create_download", resourceId=resource_id, waitSeconds=50)
