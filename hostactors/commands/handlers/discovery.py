"""Commands that list operations and page sessions."""

from collections.abc import Iterator
from typing import Annotated

import msgspec
from msgspec import Meta

from hostactors.actors import selection
from hostactors.actors.access import AccessPolicy
from hostactors.actors.page_directory import PageDirectory
from hostactors.actors.scheduler import SchedulerActor
from hostactors.commands.handlers.sessions import ListBotTools, list_bot_tools
from hostactors.commands.registry import Arguments, Caller, Listing, Name, Role, command
from hostactors.contract.plugins.catalogue import Operation
from hostactors.contract.redaction import redact_tab_url
from hostactors.contract.views import OperationInfo, PageSession, Target
from hostactors.installations.registry import InstallationRegistry
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.page_plugins import search
from hostactors.session_plugins.bots import BotRegistry
from hostactors.session_plugins.instance import DEFAULT_BOT
from hostactors.session_plugins.sessions import SessionManager
from hostactors.util.errors import RefusedError

_SUMMARY_COUNT_DEFAULT = 10
#: Up to this many operations, an MCP client gets full definitions.
_FULL_DEFINITIONS_MAX = PLUGIN_LIMITS.operations_max
_LISTED_PLUGINS_MAX = 200


class ListOperations(Arguments, frozen=True, kw_only=True):
    plugin_id: Name = ""
    query: Name = ""
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1)] = 0


class OneOperation(Arguments, frozen=True, kw_only=True):
    plugin_id: Name
    operation_id: Name


class PluginName(Arguments, frozen=True, kw_only=True):
    plugin: Name


class ResolveOperation(PluginName, frozen=True, kw_only=True):
    operation: Name
    bot: Name = ""


@command(Role.AUTOMATION, "reads", tool=True, cli="operations list")
async def list_plugin_operations(
    access: AccessPolicy, pages: PageDirectory, caller: Caller, arguments: ListOperations
) -> Listing[OperationInfo]:
    """Find operations to invoke.

    Give query (a site or a task, in a few words) for the 10 best matches in brief.
    """
    found_operations, hidden_count = _search_operations(access, caller, arguments)
    brief = bool(arguments.query) or (caller.is_agent and len(found_operations) > _FULL_DEFINITIONS_MAX)
    limit = arguments.limit or (_SUMMARY_COUNT_DEFAULT if brief else len(found_operations))
    page = found_operations[arguments.offset : arguments.offset + limit]
    listing = Listing(_describe_operation(access, pages, operation, brief=brief) for operation in page)
    listing.note = " ".join(_build_listing_notes(arguments, found_operations, len(page), hidden_count))
    return listing


@command(Role.AUTOMATION, "reads", tool=True, cli="operations get")
async def get_plugin_operation(
    access: AccessPolicy, pages: PageDirectory, caller: Caller, arguments: OneOperation
) -> OperationInfo:
    """Get an operation's full definition: schemas, examples and effects."""
    try:
        operation = access.require_operation(caller.source, arguments.plugin_id, arguments.operation_id)
    except RefusedError as error:
        raise RefusedError("not_found", error.message) from None
    return _describe_operation(access, pages, operation, brief=False)


@command(Role.AUTOMATION, "reads", tool=True, cli="operations sessions")
async def list_page_sessions(
    access: AccessPolicy, pages: PageDirectory, scheduler: SchedulerActor, caller: Caller
) -> list[PageSession]:
    """List the browser tabs that plugins run in, with their login, readiness and operations."""
    sessions = []
    for page in pages.list_pages():
        operation_ids = [
            operation.id
            for operation in page.plugin.operations.values()
            if operation.id in page.handlers
            and operation.definition.page_script == page.identity.script_id
            and _is_visible(access, caller, operation)
        ]
        if operation_ids or caller.source == "desktop":
            sessions.append(
                PageSession(
                    plugin_id=page.identity.plugin_id,
                    script_id=page.identity.script_id,
                    page_session_id=page.session_id,
                    title=page.title,
                    page_url=redact_tab_url(page.url),
                    connected=page.connected,
                    ready=page.ready,
                    login=page.login,
                    revision=page.revision,
                    operations=operation_ids,
                    profile=page.identity.profile,
                    held_by=scheduler.find_stale_lease(page.session_id) or "",
                )
            )
    return sessions


@command(Role.AUTOMATION, "reads")
async def resolve_plugin_id(installations: InstallationRegistry, arguments: PluginName) -> str:
    """Expand a short plugin ID. An unknown name is returned unchanged, as history may still contain it."""
    return installations.expand_id(arguments.plugin)


@command(Role.AUTOMATION, "reads")
async def resolve_operation(
    access: AccessPolicy,
    bots: BotRegistry,
    installations: InstallationRegistry,
    sessions: SessionManager,
    caller: Caller,
    arguments: ResolveOperation,
) -> Target:
    """Resolve a plugin name and an operation name to a page operation or a session tool."""
    try:
        plugin = installations.resolve_plugin(arguments.plugin)
    except RefusedError as error:
        raise RefusedError(error.code.replace("not_found", "operation_unavailable"), error.message) from None
    if plugin.kind == "session":
        bot = arguments.bot or DEFAULT_BOT
        tools = (
            await list_bot_tools(bots, sessions, caller, ListBotTools(bot=bot, plugin_id=plugin.id))
        ).tools
        tool = sessions.select_tool(
            tools, bots.get_instance(bot, plugin.id), caller.source, arguments.operation
        )
        return Target(plugin.id, tool.name, bot, tool.input_schema, tool.effect == "read_only")
    if arguments.bot:
        raise RefusedError("invalid_arguments", f"{plugin.id} runs in a tab, not for a Bot. Drop --bot.")
    operation = access.require_operation(caller.source, plugin.id, arguments.operation)
    return Target(plugin.id, operation.id, "", operation.input.document, operation.definition.only_reads)


def _search_operations(
    access: AccessPolicy, caller: Caller, arguments: ListOperations
) -> tuple[list[Operation], int]:
    """Return the visible matches by rank, and the number of matches whose automation is off."""
    catalogue = access.catalogue
    if arguments.query:
        ranking = search.rank_operations(catalogue, arguments.query)
    else:
        ranking = [search.Match(0, operation) for operation in catalogue.list_operations()]
    matches = [match for match in ranking if arguments.plugin_id in ("", match.operation.plugin.id)]
    visible_matches = (match for match in matches if _is_visible(access, caller, match.operation))
    hidden_count = sum(
        not _is_visible(access, caller, operation) for operation in search.select_best_matches(matches)
    )
    return search.select_best_matches(visible_matches), hidden_count


def _build_listing_notes(
    arguments: ListOperations, found_operations: list[Operation], shown_count: int, hidden_count: int
) -> Iterator[str]:
    end = arguments.offset + shown_count
    if not found_operations and not hidden_count:
        yield "Nothing matches. Try other words, or give no arguments to see which plugins there are."
    elif found_operations and not shown_count:
        yield f"There are only {len(found_operations)}. Give a lower offset."
    elif end < len(found_operations):
        yield f"This is {arguments.offset + 1} to {end} of {len(found_operations)}."
        yield f"For more call again with offset {end}, or narrow it with query or pluginId."
        if not (arguments.query or arguments.plugin_id or arguments.offset):
            ids = list(dict.fromkeys(operation.plugin.id for operation in found_operations))
            overflow_suffix = f" and {len(ids) - _LISTED_PLUGINS_MAX} others" * (
                len(ids) > _LISTED_PLUGINS_MAX
            )
            yield f"The plugins are {', '.join(ids[:_LISTED_PLUGINS_MAX])}{overflow_suffix}."
    if hidden_count:
        yield f"Not listed: {hidden_count} whose automation is off."
        yield "Only the user can allow those, in the hostactors console."


def _is_visible(access: AccessPolicy, caller: Caller, operation: Operation) -> bool:
    return access.is_visible_to(caller.source, operation.plugin.id, operation.id, caller.source)


def _describe_operation(
    access: AccessPolicy, pages: PageDirectory, operation: Operation, *, brief: bool
) -> OperationInfo:
    plugin, definition = operation.plugin, operation.definition
    mode = access.get_mode("automation", plugin.id, operation.id, default=False)
    candidates = selection.filter_by_script(operation, pages.list_pages(plugin.id))
    summary = {
        "name": definition.name,
        "description": definition.description,
        "category": definition.category,
        "effects": definition.effects,
        "requiresLogin": definition.requires_login,
        "inputSchema": definition.input_schema,
    }
    return OperationInfo(
        plugin_id=plugin.id,
        plugin_version=plugin.version,
        operation_id=operation.id,
        definition=msgspec.Raw(
            msgspec.json.format(msgspec.json.encode(summary if brief else definition), indent=-1)
        ),
        automation_enabled=mode != "off",
        available=any(selection.get_unavailable_reason(operation, page) is None for page in candidates),
        needs_approval=mode == "ask",
    )
