"""`hostactors cli …`: the registry's commands for scripts, with JSON arguments and JSON output."""

import inspect
import re
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Annotated, Any

import trio
import typer

import hostactors.commands.handlers  # noqa: F401
from hostactors.cli.app import cli_app, create_group, get_terminal
from hostactors.cli.inputs import parse_object, parse_timeout
from hostactors.commands.registry import COMMANDS, Command
from hostactors.commands.schemas import build_argument_schema
from hostactors.contract.error_messages import get_key_mode
from hostactors.contract.field_selection import add_unmatched_fields_warning
from hostactors.contract.outcome import CommandLog, decide_outcome
from hostactors.ipc.terminal import EXIT_NO_HOST
from hostactors.util.errors import RefusedError
from hostactors_store.records import Execution

_TIMEOUT_SECONDS_DEFAULT = 15
_UNKNOWN_OUTCOME_HINT = (
    "It may have had an effect: look in the history, or repeat it only with the same idempotencyKey."
)
_FLAG_TYPES = {"string": str, "integer": int, "number": float}


async def _run_json_command(
    ctx: typer.Context,
    args: Annotated[str, typer.Option(metavar="JSON", help="The arguments, as one object.")] = "{}",
    timeout: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The request timeout. Default 15s, at most 5m."),
    ] = None,
    session_file: Annotated[str | None, typer.Option(metavar="FILE", help="The host's session file.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Ignored: the output is always JSON.")] = True,
    *,
    command: Command,
    **flags: object,
) -> None:
    terminal = get_terminal(ctx)
    arguments = parse_object(args, "--args") | {
        name: value for name, value in flags.items() if value is not None
    }
    wait_seconds = arguments.get("waitSeconds")
    timeout_seconds = (
        parse_timeout(timeout)
        if timeout
        else _TIMEOUT_SECONDS_DEFAULT + (wait_seconds if isinstance(wait_seconds, int | float) else 0)
    )
    has_effects = command.effect != "reads"
    if has_effects:
        await terminal.set_fallback(_UNKNOWN_OUTCOME_HINT, EXIT_NO_HOST, may_have_effect=True)
    # After Ctrl-C a query exits 130. A request with effects has an unknown outcome, as after a timeout.
    interrupt_scope = terminal.cancel_on_interrupt() if has_effects else nullcontext()
    with interrupt_scope, trio.move_on_after(max(timeout_seconds, 0)):
        data = await terminal.dispatch_command(command.name, arguments)
        message = add_unmatched_fields_warning(_get_message(data, arguments), data)
        await terminal.print_json({"code": 1, "message": message, "data": data}, indent=False)
        return
    message = (
        "Interrupted." if terminal.is_interrupted else f"The request timed out after {timeout_seconds:g} s."
    )
    if has_effects:
        raise RefusedError("outcome_unknown", f"{message} {_UNKNOWN_OUTCOME_HINT}")
    raise RefusedError("unavailable", f"{message} Repeating it is safe.")


def _get_message(data: object, arguments: Mapping[str, object]) -> str:
    """Return the envelope's message: "ok", or a notice if a key returned an execution that never started."""
    key_mode = get_key_mode(arguments)
    if (
        key_mode != "none"
        and isinstance(data, Execution)
        and data.finished
        and data.certainty == "not_started"
    ):
        return decide_outcome(CommandLog([data], key_mode=key_mode)).message
    return "ok"


def _create_callback(command: Command) -> Any:
    """Return a typer callback for `command`, with an option for each scalar argument."""

    def run_command(**options: Any) -> Any:
        return _run_json_command(command=command, **options)

    parameters = [
        parameter
        for parameter in inspect.signature(_run_json_command).parameters.values()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]
    for name, schema in build_argument_schema(command.arguments).get("properties", {}).items():
        if flag_type := _FLAG_TYPES.get(schema["type"]):
            option = typer.Option(
                "--" + re.sub("[A-Z]", r"-\g<0>", name).lower(), help=f"The argument {name}."
            )
            annotation = Annotated[flag_type | None, option]  # type: ignore[valid-type]
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _register_commands(parent: typer.Typer) -> None:
    groups: dict[str, typer.Typer] = {}
    for command in COMMANDS.values():
        if command.cli:
            group_name, subcommand_name = command.cli.split()
            if group_name not in groups:
                groups[group_name] = create_group(f"Commands about {group_name}.")
                parent.add_typer(groups[group_name], name=group_name)
            groups[group_name].command(subcommand_name, help=command.description)(_create_callback(command))


_register_commands(cli_app)
