"""The `resources`, `download` and `plugin process-file` commands."""

import os
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from hostactors.cli.app import JsonFlag, app, get_terminal, plugin_app
from hostactors.cli.remote_terminal import RemoteTerminal
from hostactors.downloads.status_messages import format_retry_command, format_size
from hostactors.limits.calls import CALL_LIMITS
from hostactors.resources.resources import get_display_name
from hostactors_store.downloads import ACTIVE, Task
from hostactors_store.resources import Resource

ResourceId = Annotated[str, typer.Argument(metavar="RESOURCE_ID", help="From `hostactors resources`.")]


@app.command("resources")
async def list_resources(
    ctx: typer.Context,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="The number of resources to list.")] = 100,
    offset: Annotated[int, typer.Option(metavar="N", min=0, help="The number of resources to skip.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """List the files and media that plugins have found, newest first."""
    terminal = get_terminal(ctx)
    page = await terminal.run_command("list_resources", offset=offset, limit=limit)
    if as_json:
        await terminal.print_json(page)
    elif page.total and not page.items:
        await terminal.print_stderr(f"There are only {page.total} resources. Use a lower --offset.")
    elif not page.items:
        await terminal.print_stderr(
            "There are no resources. `hostactors ops resolve` lists operations that find some."
        )
    else:
        await terminal.print_table(
            ("id", "title", "type", "size", "plugin"), list(_iter_table_rows(page.items))
        )
        if page.next_offset:
            await terminal.print_stderr(f"For more, run `hostactors resources --offset {page.next_offset}`.")


def _iter_table_rows(resource_list: Sequence[Resource], indent: str = "") -> Iterator[tuple[str, ...]]:
    for resource in resource_list:
        size = (
            format_size(resource.tracks[0].size)
            if len(resource.tracks) == 1 and resource.tracks[0].size
            else ""
        )
        kind = resource.primary_type + (" (partial)" if resource.state == "partial" else "")
        yield resource.id, indent + get_display_name(resource), kind, size, resource.source.plugin_id
        yield from _iter_table_rows(resource.children, f"{indent}  ")


@app.command("download")
async def download_resource(
    ctx: typer.Context,
    resource_id: ResourceId,
    output: Annotated[
        str | None, typer.Option(metavar="PATH", help="A new file, or an existing directory, to save to.")
    ] = None,
    as_json: JsonFlag = False,
) -> int:
    """Download a resource, or continue its download. Prints the file's path, size and SHA-256."""
    terminal = get_terminal(ctx)
    if output is None:
        task: Task = await terminal.run_command("create_download", resourceId=resource_id)
    elif output in ("", "-"):
        raise typer.BadParameter("--output must be the path of a file or a directory.", param_hint="--output")
    else:
        # Unlike pathlib, os.path.join preserves the trailing slash that marks a directory.
        task = await terminal.run_command(
            "create_download_at", resourceId=resource_id, path=os.path.join(terminal.cwd, output)
        )
    if task.state == "paused":
        await terminal.run_command("resume_download", id=task.id)
    [task] = await wait_for_downloads(terminal, [task.id], quiet=as_json)
    if as_json:
        await terminal.print_json(task)
    return 0 if task.state == "completed" else 1


async def wait_for_downloads(
    terminal: RemoteTerminal, task_ids: Sequence[str], *, quiet: bool = False
) -> list[Task]:
    """Show progress until each task has stopped, then print its outcome unless `quiet`.

    Ctrl-C pauses the tasks, and stops a recording.
    """
    with terminal.cancel_on_interrupt() as wait_scope:
        for task_id in task_ids:
            await _wait_for_task(terminal, task_id)
    for task_id in task_ids if wait_scope.cancelled_caught else ():
        task: Task = await terminal.run_command("get_download", id=task_id)
        if task.state in ACTIVE:
            await terminal.run_command("cancel_download" if task.recording else "pause_download", id=task_id)
    tasks = [await _wait_for_task(terminal, task_id) for task_id in task_ids]
    for task in tasks if not quiet else ():
        await _print_outcome(terminal, task)
    return tasks


async def _wait_for_task(terminal: RemoteTerminal, task_id: str) -> Task:
    async with terminal.show_progress():
        while True:
            task: Task = await terminal.run_command(
                "get_download", id=task_id, waitSeconds=CALL_LIMITS.wait_seconds_max
            )
            if task.state not in ACTIVE:
                return task


async def _print_outcome(terminal: RemoteTerminal, task: Task) -> None:
    for file in task.items or (task,):
        if file.state == "completed":
            await _print_saved_file(terminal, file.output_path, file.size or 0, file.sha256)
    if task.state != "completed":
        await terminal.print_stderr(describe_incomplete_download(task))


def describe_incomplete_download(task: Task) -> str:
    if task.state == "failed":
        return f"The download failed. {task.error}"
    return f"The download is {task.state}. To continue, run {format_retry_command(task)}."


async def _print_saved_file(terminal: RemoteTerminal, path: str, size: int, sha256: str) -> None:
    rounded_size = f" ({format_size(size)})" if size >= 1024 else ""
    await terminal.print_stdout(f"Saved    {path}\nSize     {size} bytes{rounded_size}\nSHA-256  {sha256}")


@plugin_app.command("process-file")
async def process_file(
    ctx: typer.Context,
    resource_id: ResourceId,
    action: Annotated[str, typer.Argument(metavar="ACTION", help="One of the resource's actions.")],
    file: Annotated[str, typer.Argument(metavar="FILE")],
    as_json: JsonFlag = False,
) -> None:
    """Run a resource's process-file action on a local file. The result is saved beside it."""
    terminal = get_terminal(ctx)
    result = await terminal.run_command(
        "process_file", resourceId=resource_id, actionId=action, path=str(terminal.cwd / file)
    )
    await (
        terminal.print_json(result)
        if as_json
        else _print_saved_file(terminal, result.output_path, result.size, result.sha256)
    )
