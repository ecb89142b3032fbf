"""Commands that list and call session plugin tools, in a session or as single calls."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, field
from msgspec.structs import asdict

from hostactors.commands.handlers.bots import BotArguments, BotPluginArguments
from hostactors.commands.registry import Caller, Role, command
from hostactors.contract.arguments import Arguments, Name
from hostactors.contract.numbers import SAFE_INTEGER_MAX
from hostactors.contract.requests import Token
from hostactors.contract.tools import SessionTools, SkippedPlugin, ToolFormat, ToolOutcome
from hostactors.session_plugins.bots import BotRegistry
from hostactors.session_plugins.runtime import ChatUser
from hostactors.session_plugins.session import Session
from hostactors.session_plugins.sessions import SessionManager, make_local_user
from hostactors.session_plugins.tool_formats import format_tool
from hostactors.session_plugins.tools import OfferedTool
from hostactors_store.records import Execution

#: JavaScript rounds larger integers, so two chat or user IDs could compare equal.
SafeInteger = Annotated[int, Meta(ge=-SAFE_INTEGER_MAX, le=SAFE_INTEGER_MAX)]


class ActorArguments(Arguments, frozen=True, kw_only=True):
    chat_id: SafeInteger
    thread_id: SafeInteger | UnsetType = UNSET
    user_id: SafeInteger | UnsetType = UNSET
    is_admin: bool = False
    is_private: bool = False
    read_only: bool = False


class OpenSession(BotArguments, frozen=True, kw_only=True):
    actor: ActorArguments
    format: ToolFormat = "mcp"


class SessionArguments(Arguments, frozen=True, kw_only=True):
    session_id: Name


class ListSessionTools(SessionArguments, frozen=True, kw_only=True):
    format: ToolFormat = "mcp"


class CallSessionTool(SessionArguments, frozen=True, kw_only=True):
    #: `name` and `arguments` come from a model, so invalid values produce an error outcome, not a refusal.
    name: str
    arguments: Any = field(default_factory=dict)
    idempotency_key: Token = ""
    resubmit_if_not_started: bool = False


class ListBotTools(BotArguments, frozen=True, kw_only=True):
    plugin_id: Name = ""


class InvokeBotTool(BotPluginArguments, frozen=True, kw_only=True):
    tool: Name
    input: dict[str, Any]
    idempotency_key: Token = ""
    resubmit_if_not_started: bool = False


class BotTools(Struct, frozen=True):
    tools: list[OfferedTool]
    skipped: list[SkippedPlugin]


def _make_session_tools(session_id: str, session: Session, format: ToolFormat) -> SessionTools:
    return SessionTools(
        session_id, [format_tool(tool, format) for tool in session.list_tools()], session.list_skipped()
    )


@command(Role.AUTOMATION, "writes")
async def open_session(
    bots: BotRegistry, sessions: SessionManager, caller: Caller, arguments: OpenSession
) -> SessionTools:
    """Open a session of a Bot's plugins for one reply, and list the tools that this actor may use."""
    actor = ChatUser(bots.get_bot(arguments.bot).id, **asdict(arguments.actor))
    session = await sessions.open_session(actor, caller.source)
    return _make_session_tools(sessions.register_session(session), session, arguments.format)


@command(Role.AUTOMATION, "reads")
async def list_session_tools(sessions: SessionManager, arguments: ListSessionTools) -> SessionTools:
    """List a session's tools in a model API's format. This also resets its idle timeout."""
    with sessions.use_session(arguments.session_id) as session:
        return _make_session_tools(arguments.session_id, session, arguments.format)


@command(Role.AUTOMATION, "writes")
async def call_session_tool(sessions: SessionManager, arguments: CallSessionTool) -> ToolOutcome:
    """Call a tool with a model's arguments, and wait for the outcome to return to the model."""
    with sessions.use_session(arguments.session_id) as session:
        return await session.call_tool(
            arguments.name,
            arguments.arguments,
            key=arguments.idempotency_key,
            resubmit=arguments.resubmit_if_not_started,
        )


@command(Role.AUTOMATION, "writes")
async def close_session(sessions: SessionManager, arguments: SessionArguments) -> None:
    """Close a session and cancel its running calls. This is idempotent."""
    sessions.close_session(arguments.session_id)


@command(Role.AUTOMATION, "reads")
async def list_bot_tools(
    bots: BotRegistry, sessions: SessionManager, caller: Caller, arguments: ListBotTools
) -> BotTools:
    """List the tools that a Bot's plugins, or one of them, offer to an admin."""
    bot = bots.get_bot(arguments.bot)
    selected_instance = bots.get_instance(bot.id, arguments.plugin_id) if arguments.plugin_id else None
    session = await sessions.open_session(make_local_user(bot), caller.source, selected_instance)
    try:
        return BotTools(session.list_single_call_tools(), session.list_skipped())
    finally:
        session.close()


@command(Role.AUTOMATION, "writes")
async def invoke_bot_tool(
    bots: BotRegistry, sessions: SessionManager, caller: Caller, arguments: InvokeBotTool
) -> Execution:
    """Start one call of a session plugin's tool, as an admin, in a temporary session."""
    instance = bots.get_instance(arguments.bot, arguments.plugin_id)
    return await sessions.invoke_tool(
        instance,
        caller.source,
        arguments.tool,
        arguments.input,
        arguments.idempotency_key,
        resubmit=arguments.resubmit_if_not_started,
    )
