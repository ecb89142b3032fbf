"""The `bot jobs` commands."""

from typing import Annotated, Literal

import typer

from hostactors.cli.app import JsonFlag, bot_app, create_group, get_terminal
from hostactors.cli.remote_terminal import RemoteTerminal
from hostactors.limits.calls import CALL_LIMITS
from hostactors.limits.jobs import JOB_LIMITS
from hostactors.media_jobs.views import JobDetails

jobs_app = create_group("Manage the Bots' video downloads and transcriptions.")
bot_app.add_typer(jobs_app, name="jobs")

JobId = Annotated[str, typer.Argument(metavar="ID")]

_EXIT_CODES = {"completed": 0, "failed": 1, "cancelled": 1, "delivery_unknown": 4}


@jobs_app.command("list")
async def list_jobs(
    ctx: typer.Context,
    bot: Annotated[str | None, typer.Option(metavar="NAME", help="List only this Bot's jobs.")] = None,
    limit: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=JOB_LIMITS.page_size_max, help="The number of jobs to list."),
    ] = 20,
    offset: Annotated[int, typer.Option(metavar="N", min=0, help="The number of newer jobs to skip.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """List jobs, newest first."""
    terminal = get_terminal(ctx)
    page = await terminal.run_command("list_jobs", bot=bot, limit=limit, offset=offset)
    if as_json:
        await terminal.print_json(page)
    elif not page.total:
        await terminal.print_stderr("There are no jobs. The tools of hanori.bilibili start them.")
    else:
        rows = [(job.id, job.kind, job.status, job.error or "", job.bot, job.title) for job in page.items]
        await terminal.print_table(("id", "kind", "status", "error", "bot", "title"), rows)
        if offset + limit < page.total:
            await terminal.print_stderr(
                f"{page.total} jobs in total. Add `--offset {offset + limit}` for the next page."
            )


@jobs_app.command("show")
async def show_job(
    ctx: typer.Context,
    job_id: JobId,
    wait: Annotated[
        bool,
        typer.Option("--wait", help="Wait until it finishes. Exit 0 if completed, 4 if unknown, else 1."),
    ] = False,
    as_json: JsonFlag = False,
) -> int:
    """Show a job's status."""
    terminal = get_terminal(ctx)
    job: JobDetails = await terminal.run_command("get_job", id=job_id)
    while wait and job.status not in _EXIT_CODES:
        job = await terminal.run_command("get_job", id=job_id, waitSeconds=CALL_LIMITS.wait_seconds_max)
    await _print_job(terminal, job, as_json)
    return _EXIT_CODES[job.status] if wait else 0


@jobs_app.command("cancel")
async def cancel_job(ctx: typer.Context, job_id: JobId, as_json: JsonFlag = False) -> int:
    """Cancel a job. Exit 1 if it is already sending or finished."""
    terminal = get_terminal(ctx)
    job: JobDetails = await terminal.run_command("cancel_job", id=job_id)
    await _print_job(terminal, job, as_json)
    if job.status != "cancelled":
        await terminal.print_stderr(f"Cannot cancel the job: its status is {job.status}.")
    return 0 if job.status == "cancelled" else 1


@jobs_app.command("save")
async def save_job_file(
    ctx: typer.Context,
    job_id: JobId,
    subtitle_format: Annotated[
        Literal["srt", "vtt"],
        typer.Option("--format", case_sensitive=False, help="The format of a transcript."),
    ] = "srt",
    yes: Annotated[bool, typer.Option("--yes", help="Confirm the export of a transcript.")] = False,
) -> None:
    """Save a job's video or transcript in the download directory, and print its path."""
    terminal = get_terminal(ctx)
    job: JobDetails = await terminal.run_command("get_job", id=job_id)
    if job.kind == "transcription" and job.can_save and not yes:
        await terminal.require_confirmation(
            "Export this transcript, which may be subject to copyright?", "confirmation_required"
        )
    result = await terminal.run_command("save_job_file", id=job_id, format=subtitle_format, confirmed=True)
    await terminal.print_stdout(result["path"])


async def _print_job(terminal: RemoteTerminal, job: JobDetails, as_json: bool) -> None:
    if as_json:
        await terminal.print_json(job)
        return
    await terminal.print_stdout(f"{job.status}: {' '.join(job.title.split())} ({job.source_url})")
    if job.message:
        await terminal.print_stdout(job.message)
    if job.message_id:
        await terminal.print_stdout(f"Sent to Telegram as message {job.message_id}.")
    if job.can_save:
        await terminal.print_stdout(
            f"The cached file will expire. Save it with `hostactors bot jobs save {job.id}`."
        )
