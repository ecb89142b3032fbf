"""The `call` command, and the hidden `recover` command that continues it after a host crash."""

import sys
from typing import Annotated

import typer

from hostactors.cli.app import JsonFlag, app, get_terminal
from hostactors.cli.call_runner import CallRunner
from hostactors.cli.inputs import parse_object, parse_pairs
from hostactors.cli.results import Format
from hostactors.contract.outcome import CommandLog
from hostactors.contract.views import Target
from hostactors.limits.calls import CALL_LIMITS
from hostactors.util.errors import RefusedError

FormatOption = Annotated[
    Format | None,
    typer.Option(
        "--format",
        case_sensitive=False,
        help="Default: a table on a terminal, JSON lines in a pipe.",
    ),
]


@app.command("call")
async def call_operation(
    ctx: typer.Context,
    plugin: Annotated[str, typer.Argument(metavar="PLUGIN", help="Its ID, or a unique suffix of it.")],
    operation: Annotated[str, typer.Argument(metavar="OPERATION")],
    pairs: Annotated[list[str] | None, typer.Argument(metavar="name=value")] = None,
    input_file: Annotated[
        str | None, typer.Option("--input", metavar="FILE", help="The input as JSON; - is standard input.")
    ] = None,
    page: Annotated[
        str | None, typer.Option(metavar="ID", help="The page session, if several are eligible.")
    ] = None,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use only tabs of this browser profile.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=CALL_LIMITS.items_max, help="Items per page. Default: 20."),
    ] = None,
    cursor: Annotated[
        str | None, typer.Option(metavar="C", help="Continue from an earlier call's cursor.")
    ] = None,
    pages: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="Fetch up to this many pages. Default: 1, or all for Markdown."
        ),
    ] = None,
    key: Annotated[
        str | None, typer.Option(metavar="K", help="An idempotency key: the call runs at most once.")
    ] = None,
    bot: Annotated[
        str | None, typer.Option(metavar="NAME", help="The Bot, for a session plugin's tool.")
    ] = None,
    output_format: FormatOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the whole execution, even if it failed.")
    ] = False,
) -> int:
    """Run an operation and print its result.

    Exits 0 if it is complete, 1 if it failed and is safe to repeat, 2 for bad arguments, 3 if the host cannot
    be reached, and 4 if it is incomplete and may have had an effect. Ctrl-C cancels it.
    """
    terminal = get_terminal(ctx)
    target: Target = await terminal.run_command(
        "resolve_operation", plugin=plugin, operation=operation, bot=bot
    )
    input_value = parse_object(await terminal.read_file(input_file), "The input") if input_file else {}
    input_value |= parse_pairs(
        pairs or (),
        target.input_schema,
        f"`hostactors ops {target.plugin_id} {target.operation_id}` shows the input.",
    )
    if target.bot and (page or profile or limit or cursor):
        raise RefusedError(
            "invalid_arguments",
            "--page, --profile, --limit and --cursor do not apply to a tool. Remove them.",
        )

    pages = pages or (sys.maxsize if output_format == "markdown" and target.only_reads else 1)
    log = CommandLog(needs_result=pages > 1 or not as_json, key_mode="resubmit" if key else "none")
    runner = CallRunner(terminal, output_format, as_json=as_json, log=log)
    arguments = {"input": input_value, "pageSessionId": page, "profile": profile, "limit": limit}
    return await runner.run(runner.fetch_pages(target, arguments, key, cursor, pages))


@app.command("recover", hidden=True)
async def recover_call(
    ctx: typer.Context,
    plugin: str,
    operation: str,
    key: str,
    bot: str | None = None,
    earlier_write_count: int = 0,
    paged: bool = False,
    output_format: FormatOption = None,
    as_json: JsonFlag = False,
) -> int:
    """Resume a `call` after a host crash: look up its execution by `key`, without resubmitting it."""
    log = CommandLog(earlier_write_count=earlier_write_count, needs_result=paged or not as_json)
    runner = CallRunner(get_terminal(ctx), output_format, as_json=as_json, log=log)
    scope = {"pluginId": plugin, "operationId": operation, "bot": bot, "idempotencyKey": key}
    return await runner.run(runner.recover_execution(scope, is_paged=paged))
