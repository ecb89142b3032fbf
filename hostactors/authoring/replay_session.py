"""Calls a session plugin's tools as a bot would, through the command registry."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from hostactors.authoring.fixtures import SessionFixture, assert_matches
from hostactors.commands.dispatch import dispatch_command
from hostactors.commands.registry import Caller, Role
from hostactors.commands.services import Services
from hostactors.contract.schema import require
from hostactors.session_plugins.tools import qualify_name

_ACTOR = {"chatId": 1, "isAdmin": True, "isPrivate": True}


async def replay_calls(
    services: Services, directory: Path, fixture: SessionFixture, print_output: Callable[[str], None]
) -> None:
    async def run_command(command: str, **arguments: object) -> Any:
        return await dispatch_command(services, Caller(Role.ADMIN), command, arguments)

    require(fixture.calls, "calls", "must not be empty")
    review = await run_command("review_plugin_install", source=str(directory))
    (plugin,) = await run_command("apply_plugin_review", reviewId=review.review_id, trustHostAccess=True)
    state = await run_command("get_bot_plugin", pluginId=plugin.plugin_id)
    await run_command(
        "save_bot_plugin",
        pluginId=plugin.plugin_id,
        expectedRevision=state.revision,
        manifestHash=state.manifest_hash,
        configuration=fixture.configuration,
        enabled=True,
    )
    try:
        session = await run_command("open_session", actor=_ACTOR | fixture.actor)
        for skipped_plugin in session.skipped:
            require(False, "", skipped_plugin.message)
        tool_names = {tool["name"] for tool in session.tools}
        for index, step in enumerate(fixture.calls):
            field, qualified_name = f"calls[{index}]", qualify_name(plugin.plugin_id, step.tool)
            name = qualified_name if qualified_name in tool_names else step.tool
            outcome = await run_command(
                "call_session_tool", sessionId=session.session_id, name=name, arguments=step.input
            )
            verb = "failed" if outcome.is_error else "did not fail"
            require(outcome.is_error == step.fails, field, f"{step.tool} {verb}: {outcome.content}")
            if step.expected is not None:
                assert_matches(f"{field}.expected", step.expected, msgspec.json.decode(outcome.content))
    finally:
        if output := (await run_command("get_plugin_output", pluginId=plugin.plugin_id))["output"].rstrip():
            print_output(output)
