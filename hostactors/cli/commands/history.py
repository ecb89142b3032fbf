"""The `history`, `show` and `cancel` commands."""

from datetime import datetime
from typing import Annotated, Any

import typer

from hostactors.cli.app import JsonFlag, app, get_terminal
from hostactors.cli.call_runner import print_page_error
from hostactors.cli.remote_terminal import RemoteTerminal
from hostactors.cli.results import Printer
from hostactors.cli.text import format_cell
from hostactors.contract.error_messages import explain_execution
from hostactors.contract.views import HistoryPage
from hostactors.limits.calls import CALL_LIMITS
from hostactors.util.errors import RefusedError
from hostactors_store.records import Execution, State

ExecutionId = Annotated[str, typer.Argument(metavar="ID", help="An execution or a batch.")]

_CANCEL_WAIT_SECONDS = 5


@app.command("history")
async def list_history(
    ctx: typer.Context,
    plugin: Annotated[str | None, typer.Option(metavar="ID", help="Only this plugin.")] = None,
    state: Annotated[
        State | None, typer.Option(metavar="S", case_sensitive=False, help="Only this state, such as failed.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=100, help="The number to list.")] = 20,
    offset: Annotated[
        int,
        typer.Option(metavar="N", min=0, max=CALL_LIMITS.history_records_max, help="The number to skip."),
    ] = 0,
    as_json: JsonFlag = False,
) -> None:
    """List executions, newest first."""
    terminal = get_terminal(ctx)
    page: HistoryPage = await terminal.run_command(
        "list_plugin_executions",
        pluginId=plugin,
        state=state,
        limit=limit,
        offset=offset,
    )
    if as_json:
        await terminal.print_json(page)
    elif page.total and not page.items:
        await terminal.print_stderr(f"There are only {page.total} executions. Use a lower --offset.")
    elif not page.items and (plugin or state):
        await terminal.print_stderr("No execution matches. `hostactors history` lists them all.")
    elif not page.items:
        await terminal.print_stderr("No executions. `hostactors ops` lists what you can call.")
    else:
        await _print_executions(terminal, page.items)
        if page.has_more:
            await terminal.print_stderr(f"{page.total} in total. Add `--offset {offset + limit}` for more.")


@app.command("show")
async def show_execution(ctx: typer.Context, id: ExecutionId, as_json: JsonFlag = False) -> None:
    """Show the state and result of an execution or a batch."""
    terminal = get_terminal(ctx)
    record = await _run_on_execution_or_batch(terminal, "get", id)
    if as_json:
        await terminal.print_json(record)
    elif not isinstance(record, Execution):
        await _print_executions(terminal, record.items)
    else:
        fields = {
            "call": f"{record.plugin_id} {record.operation_id}",
            "state": record.state,
            "certainty": record.certainty,
            "created": _format_time(record.created_at),
            "input": record.input_summary,
            "batch": record.batch_id,
            "resources": " ".join(record.resource_ids),
            "downloads": " ".join(record.download_task_ids),
            "artifacts": " ".join(record.artifact_ids),
            "result": "persisted fields only" if record.result_projection else record.result_status,
        }
        await terminal.print_stdout(
            "\n".join(f"{name}: {format_cell(value)}" for name, value in fields.items() if value) + "\n"
        )
        if record.result is None:
            await terminal.print_stdout(explain_execution(record))
            await print_page_error(terminal, record)
        else:
            printer = Printer(terminal, "table", as_json=False)
            await printer.add_execution(record)
            await printer.flush()


@app.command("cancel")
async def cancel_execution(ctx: typer.Context, id: ExecutionId, as_json: JsonFlag = False) -> None:
    """Request cancellation of an execution or a batch. Its effects are not undone."""
    terminal = get_terminal(ctx)
    await _run_on_execution_or_batch(terminal, "cancel", id)
    record = await _run_on_execution_or_batch(terminal, "get", id, waitSeconds=_CANCEL_WAIT_SECONDS)
    if as_json:
        await terminal.print_json(record)
    elif not isinstance(record, Execution):
        await _print_executions(terminal, record.items)
    else:
        await terminal.print_stdout(
            explain_execution(record)
            if record.finished
            else "Cancellation was requested, and the page has not confirmed it."
        )


async def _run_on_execution_or_batch(
    terminal: RemoteTerminal, verb: str, record_id: str, **arguments: object
) -> Any:
    for noun in ("execution", "batch"):
        try:
            return await terminal.run_command(
                f"{verb}_plugin_{noun}", id=record_id.strip().lower(), **arguments
            )
        except RefusedError as error:
            if error.code != "not_found":
                raise
    raise RefusedError("not_found", f"There is no execution or batch {record_id}. See `hostactors history`.")


async def _print_executions(terminal: RemoteTerminal, executions: list[Execution]) -> None:
    rows = [
        (
            execution.execution_id,
            _format_time(execution.created_at),
            f"{execution.plugin_id} {execution.operation_id}",
            execution.state,
            execution.certainty,
            execution.reason or execution.error_code or execution.waiting_for,
        )
        for execution in executions
    ]
    await terminal.print_table(("execution", "time", "call", "state", "certainty", "reason"), rows)


def _format_time(unix_ms: int) -> str:
    return f"{datetime.fromtimestamp(unix_ms / 1000):%Y-%m-%d %H:%M:%S}"
