"""Commands that unlock the web console, and the queries that only its live views use."""

from typing import Annotated, get_args

import msgspec
import trio
from apsw import Connection
from msgspec import Meta, Struct

from hostactors.actors import selection
from hostactors.actors.access import AccessPolicy
from hostactors.actors.changes import ChangeNotifier, Topic
from hostactors.actors.history import History
from hostactors.actors.page_directory import PageDirectory
from hostactors.auth.credentials import Credentials
from hostactors.commands.handlers.discovery import OneOperation
from hostactors.commands.registry import Arguments, Caller, Name, Role, command
from hostactors.contract.plugins.catalogue import Plugin
from hostactors.contract.plugins.manifest import (
    Action,
    Category,
    Effect,
    Locale,
    ManifestStruct,
    ResourceKind,
)
from hostactors.downloads.service import ResourceService
from hostactors.limits.console import CONSOLE_LIMITS
from hostactors.session_plugins.login import LoginManager
from hostactors_store import Store, downloads, identifiers, statistics
from hostactors_store.records import Execution

CONSOLE_PATH = "/console/"


class CreateLinkArguments(Arguments, frozen=True, kw_only=True):
    own_user_only: bool = False


class WaitForChangesArguments(Arguments, frozen=True, kw_only=True):
    seen: dict[Topic, int] = msgspec.field(default_factory=dict)
    pause_ms: Annotated[int, Meta(ge=0, le=CONSOLE_LIMITS.pause_ms_max)] = 0


class StatisticsArguments(Arguments, frozen=True, kw_only=True):
    since: Annotated[int, Meta(ge=0, le=2**53)]
    bucket_ms: Annotated[int, Meta(ge=1, le=2**32)]
    buckets: Annotated[int, Meta(ge=1, le=CONSOLE_LIMITS.chart_buckets_max)]
    plugin_id: Name = ""
    operation_id: Name = ""


class SearchIdsArguments(Arguments, frozen=True, kw_only=True):
    prefix: Annotated[str, Meta(pattern="^[0-9a-f]{6,32}$")]


class IdMatch(Struct, frozen=True):
    id: str
    kind: identifiers.RecordKind


class OperationEntry(ManifestStruct, frozen=True):
    id: str
    name: str
    description: str
    category: Category
    effects: tuple[Effect, ...]
    automation: bool
    safe_retry: bool
    cancellable: bool
    locales: dict[str, Locale]


class PluginEntry(Struct, rename="camel", frozen=True):
    id: str
    name: str
    description: str
    locales: dict[str, Locale]
    enabled: bool
    #: The host patterns that its scripts match, starting with those that the user added.
    hosts: list[str]
    operations: list[OperationEntry]
    actions: dict[str, Action]
    resource_kinds: tuple[ResourceKind, ...]


@command(Role.ADMIN, "writes")
async def create_console_link(credentials: Credentials, url: str, arguments: CreateLinkArguments) -> str:
    """Return a link that unlocks the web console once, within two minutes.

    With ownUserOnly, only a process of the host's user can redeem it.
    """
    # Browsers do not send the fragment, so the code reaches no log or proxy.
    return f"{url}{CONSOLE_PATH}#code={credentials.issue_code(is_exposed=arguments.own_user_only)}"


@command(Role.CONSOLE, "writes")
async def lock_console(credentials: Credentials, logins: LoginManager, caller: Caller) -> None:
    """Revoke the caller's token, and cancel its QR logins."""
    credentials.revoke_session(caller)
    logins.cancel_all(caller.session)


@command(Role.CONSOLE, "reads")
async def wait_for_changes(changes: ChangeNotifier, arguments: WaitForChangesArguments) -> dict[Topic, int]:
    """Return each topic's version when one differs from `seen`, or after a timeout of four minutes.

    The versions are first compared after pauseMs, which debounces a burst of changes.
    """
    versions = changes.get_counts(*get_args(Topic))
    if versions.keys() != arguments.seen.keys():
        return versions
    await trio.sleep(arguments.pause_ms / 1000)
    with trio.move_on_after(CONSOLE_LIMITS.watch_seconds):
        return await changes.wait_for_change(arguments.seen)
    return arguments.seen


@command(Role.CONSOLE, "reads")
async def list_unfinished_executions(history: History) -> list[Execution]:
    """List the queued and running executions, oldest first."""
    return [actor.record for actor in history.active.values() if not actor.record.finished]


@command(Role.CONSOLE, "reads")
async def list_active_downloads(resource_service: ResourceService, store: Store) -> list[downloads.Task]:
    """List the 8 oldest downloads that are queued or running."""
    stored_tasks = [
        task for task in await store.read(downloads.list_unfinished_tasks) if task.state in downloads.ACTIVE
    ]
    stored_tasks.sort(key=lambda task: task.created_at)
    # The stored record of a running task has outdated progress, so the in-memory task is preferred.
    return [
        await resource_service.tasks.find_task(task.id) or task
        for task in stored_tasks[: CONSOLE_LIMITS.active_downloads_max]
    ]


@command(Role.CONSOLE, "reads")
async def get_call_statistics(store: Store, arguments: StatisticsArguments) -> statistics.Series:
    """Return the call count, failure count and median latency for each time bucket, and for all buckets."""
    return await store.read(lambda db: statistics.compute_series(db, *msgspec.structs.astuple(arguments)))


@command(Role.CONSOLE, "reads")
async def search_history_ids(store: Store, arguments: SearchIdsArguments) -> list[IdMatch]:
    """List up to 8 execution and batch IDs in the history that start with `prefix`."""

    def read_matches(db: Connection) -> list[IdMatch]:
        return [
            IdMatch(match.id, kind)
            for kind in ("execution", "batch")
            for match in identifiers.find_by_prefix(db, kind, arguments.prefix)
        ]

    return list(dict.fromkeys(await store.read(read_matches)))[: CONSOLE_LIMITS.id_matches_max]


@command(Role.CONSOLE, "reads")
async def get_plugin_directory(access: AccessPolicy) -> list[PluginEntry]:
    """List every page plugin and its operations, with their localized names and without schemas."""
    return [_build_plugin_entry(plugin) for _, plugin in sorted(access.catalogue.installed.items())]


@command(Role.CONSOLE, "reads")
async def get_page_obstacles(
    access: AccessPolicy, pages: PageDirectory, caller: Caller, arguments: OneOperation
) -> dict[str, str | None]:
    """Return why each page session cannot run an operation, by pageSessionId. Null if it can."""
    operation = access.require_operation(caller.source, arguments.plugin_id, arguments.operation_id)
    candidates = selection.filter_by_script(operation, pages.list_pages(arguments.plugin_id))
    return {page.session_id: selection.get_unavailable_reason(operation, page) for page in candidates}


def _build_plugin_entry(plugin: Plugin) -> PluginEntry:
    manifest = plugin.manifest
    hosts = [*plugin.sites, *(rule.host for script in manifest.page_scripts for rule in script.match)]
    operations = [
        OperationEntry(
            id=name,
            name=operation.name,
            description=operation.description,
            category=operation.category,
            effects=operation.effects,
            automation=operation.automation,
            safe_retry=operation.safe_retry,
            cancellable=operation.cancellable,
            locales=operation.locales,
        )
        for name, operation in manifest.operations.items()
    ]
    return PluginEntry(
        id=plugin.id,
        name=manifest.name,
        description=manifest.description,
        locales=manifest.locales,
        enabled=plugin.enabled,
        hosts=[pattern for pattern in dict.fromkeys(hosts) if pattern.strip("*.")],
        operations=operations,
        actions=manifest.actions,
        resource_kinds=manifest.resource_kinds,
    )
