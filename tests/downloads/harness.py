"""A `ResourceService` on a real store and history, whose plugin hooks are Python functions."""

import json
import secrets
from contextlib import asynccontextmanager

import msgspec
import trio
from msgspec import Raw
from msgspec.structs import replace

from hostactors.actors.changes import ChangeNotifier
from hostactors.actors.history import History, Outcome
from hostactors.auth.vault import Vault
from hostactors.contract.plugins.catalogue import Catalogue
from hostactors.downloads.cookies import Page
from hostactors.downloads.service import ResourceService
from hostactors.limits.calls import CALL_LIMITS
from hostactors.limits.downloads import DOWNLOAD_LIMITS
from hostactors.resources.captures import CaptureStore
from hostactors.util.clock import now_ms
from hostactors_store import Store
from hostactors_store.downloads import ACTIVE
from hostactors_store.executions import Attempt
from hostactors_store.records import Execution, Result
from tests.downloads.engine.helpers import TEST_LIMITS
from tests.support.plugins import make_manifest, make_object_schema, make_operation, make_plugin
from tests.support.wasm_modules import compile_module

CAPABILITIES = (
    *("emit-resource", "enqueue-download", "process-download", "observe-response", "capture-response-body"),
    *("media.basic", "media.ffmpeg", "media.ffmpeg.network"),
)
PAGE = Page("http://127.0.0.1/page")
EFFECTS = ["read", "publish", "download"]


def make_download_manifest(capabilities=CAPABILITIES, **fields):
    operations = {
        "resolve": make_operation(effects=EFFECTS),
        "keep": make_operation(effects=EFFECTS, persistResult=True),
        "list": make_operation(
            effects=["read", "publish"], inputSchema=make_object_schema(id={"type": "string"})
        ),
        "read": make_operation(),
    }
    manifest_fields = {
        "actions": {"more": {"kind": "operation", "operation": "list"}},
        "operations": operations,
    }
    if "process-download" in capabilities:
        manifest_fields["processors"] = {"invert": {"runtime": "wasm", "entry": "p.wasm", "apiVersion": 1}}
        manifest_fields["actions"]["decrypt"] = {
            "kind": "process-file",
            "processor": "invert",
            "inputExtensions": [".enc"],
        }
    return make_manifest(host="127.0.0.1", capabilities=capabilities, **manifest_fields | fields)


def make_test_plugin(capabilities=CAPABILITIES, **fields):
    return make_plugin(make_download_manifest(capabilities, **fields), files={"p.wasm": compile_module()})


def make_resource(key, url="http://127.0.0.1/f", *, title=None, parent=None, resource=None, **track):
    """Return a resource with one track."""
    tracks = [{"id": "t", "url": url, "extension": ".bin"} | track]
    fields = {"groupKey": key, "parentGroupKey": parent, "title": key if title is None else title}
    return fields | {"kind": "file", "capabilities": ["download"], "tracks": tracks} | (resource or {})


def make_captured_resource(key, capture_key, mime="text/plain", **track):
    return make_resource(key, "", executor="capture-file", captureKey=capture_key, mime=mime, **track)


def make_collection(key, **fields):
    return {"groupKey": key, "kind": "media.collection", "title": key} | fields


def make_minimal_plugin(*capabilities):
    return make_test_plugin(capabilities, operations={}, actions={})


async def block_forever(resource):
    await trio.sleep_forever()


def encode_resources(*resources):
    return [Raw(json.dumps(resource).encode()) for resource in resources]


class DownloadHarness:
    """A resource service fixture that also implements the `Plugins` and `Hooks` protocols."""

    def __init__(self, directory):
        self.plugin = make_test_plugin()
        self.hooks = self
        self.hook_functions = {}
        self.skew_ms = 0
        self.downloads = directory / "downloads"

    @property
    def catalogue(self):
        return Catalogue([self.plugin])

    async def call_download_hook(self, plugin, name, argument):
        hook, self.hook_options = self.hook_functions.get(name), argument["options"]
        return msgspec.json.encode(hook and await hook(msgspec.to_builtins(argument)["resource"]))

    async def publish_resources(self, *resources, **options):
        return await self.resource_service.publish_resources(
            self.plugin, PAGE, encode_resources(*resources), **options
        )

    async def begin_execution(self, operation_id="resolve"):
        record = Execution(
            execution_id=secrets.token_hex(16),
            plugin_id=self.plugin.id,
            plugin_version="1.0.0",
            operation_id=operation_id,
            index=0,
            page_session_id="",
            revision="",
            source="automation",
            state="queued",
            certainty="not_started",
            result_status="never_persisted",
            **dict.fromkeys(["cancel_requested", "cancel_confirmed", "result_projection"], False),
            **dict.fromkeys(["created_at", "updated_at"], now_ms()),
            **dict.fromkeys(["resource_ids", "download_task_ids", "artifact_ids"], ()),
        )
        await self.history.insert_records([record], None, [Attempt()]).wait()
        return record

    async def submit_result(self, record, *resources, auto_download=False):
        await self.resource_service.publish_result(
            self.plugin,
            PAGE,
            encode_resources(*resources),
            execution_id=record.execution_id,
            definition=self.plugin.operations[record.operation_id].definition,
            auto_download=auto_download,
        )

    async def run_resolve(self, *resources, operation_id="resolve", **options):
        """Publish `resources` from an execution that succeeds, and return that execution."""
        record = await self.begin_execution(operation_id)
        await self.submit_result(record, *resources, **options)
        outcome = Outcome(Result(Raw(b"{}")), b"{}" if operation_id == "keep" else None)
        expires_at = self.history.retention.get_result_expiry(0, now_ms())
        finished_record = replace(
            record,
            state="succeeded",
            certainty="confirmed",
            result_status="available",
            result_expires_at=expires_at,
        )
        await self.history.save_record(finished_record, held=False, sync=False, outcome=outcome)
        return await self.history.get_execution(record.execution_id)

    async def list_resources(self):
        return (await self.resource_service.catalogue.list_page(0, 5000)).items

    async def wait_for_task(self, task_id, predicate=lambda task: task.state not in ACTIVE):
        task = await self.resource_service.tasks.get_task(task_id)
        while not predicate(task):
            assert task.state in ACTIVE, task
            task = await self.resource_service.tasks.wait_for_change(task)
        return task

    async def start_download(self, *resources):
        """Publish `resources`, and start downloading the first."""
        return await self.resource_service.start_download((await self.publish_resources(*resources))[0])

    async def download_resource(self, *resources):
        return await self.wait_for_task((await self.start_download(*resources)).id)

    def list_files(self):
        return sorted(str(path.relative_to(self.downloads)) for path in self.downloads.rglob("*"))


@asynccontextmanager
async def open_harness(directory, **limits):
    """Yield a `DownloadHarness` in `directory`. Reopening the same `directory` simulates a host restart."""
    harness, changes = DownloadHarness(directory), ChangeNotifier()
    async with Store.open(directory / "db") as harness.store:
        harness.history = await History.load(
            harness.store, changes, CALL_LIMITS, lambda: now_ms() + harness.skew_ms, lambda *error: None
        )
        download_limits = replace(DOWNLOAD_LIMITS, transfer=TEST_LIMITS, **limits)
        harness.resource_service = await ResourceService.load(
            harness.store,
            Vault(directory),
            directory,
            changes,
            harness,
            harness.history,
            CaptureStore(directory / "captures", download_limits),
            lambda *_: None,
            download_limits,
        )
        await harness.resource_service.set_download_directory(str(harness.downloads))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(harness.resource_service.run)
            yield harness
            nursery.cancel_scope.cancel()
