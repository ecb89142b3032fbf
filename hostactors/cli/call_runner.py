"""Runs the pages of one `call` command, records their executions, and reports the overall outcome."""

import itertools
import logging
import secrets
import shlex
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import suppress

import trio
from msgspec.structs import replace

from hostactors.cli.commands.downloads import describe_incomplete_download, wait_for_downloads
from hostactors.cli.remote_terminal import RemoteTerminal
from hostactors.cli.results import Format, Printer
from hostactors.contract.outcome import CommandLog, decide_outcome
from hostactors.contract.views import Target
from hostactors.limits.calls import CALL_LIMITS
from hostactors.util.errors import RefusedError
from hostactors_store.records import Execution

logger = logging.getLogger(__name__)


class CallRunner:
    def __init__(
        self, terminal: RemoteTerminal, output_format: Format | None, *, as_json: bool, log: CommandLog
    ) -> None:
        self._terminal = terminal
        self._printer = Printer(terminal, output_format, as_json=as_json)
        self._as_json = as_json
        self._output_options = ["--json"] if as_json else ["--format", output_format] if output_format else []
        self._log = log
        #: How to continue at a page that failed without an effect, after earlier pages had theirs.
        self._resume_hint = ""

    async def run(self, steps: Awaitable[None]) -> int:
        """Await `steps`, which is `fetch_pages` or `recover`, and return the command's exit code."""
        try:
            with self._terminal.defer_interrupts():
                try:
                    await steps
                finally:
                    await self._printer.flush()
        except RefusedError as error:
            raise self._add_outcome(error) from None
        except trio.BrokenResourceError:
            raise
        except Exception:
            logger.exception("`hostactors call` failed")
            message = "The command failed with an internal error. See the host's log."
            raise self._add_outcome(RefusedError("operation_failed", message)) from None

        outcome = decide_outcome(self._log)
        if outcome.exit_code and (not self._as_json or self._terminal.is_terminal):
            (execution,) = self._log.executions
            message = f"{outcome.message} {self._resume_hint}".rstrip()
            await self._terminal.print_stderr(f"{message} Execution {execution.execution_id}.")
            await print_page_error(self._terminal, execution)
        return outcome.exit_code

    async def fetch_pages(
        self,
        target: Target,
        arguments: Mapping[str, object],
        key: str | None,
        cursor: str | None,
        page_count: int,
    ) -> None:
        if not target.only_reads:
            key = key or secrets.token_hex(16)
        page_keys = _generate_page_keys(key, is_continuation=bool(cursor))
        for index, page_key in zip(range(page_count), page_keys, strict=False):
            await self._prepare_recovery(target, page_key, is_paged=page_count > 1)
            if self._terminal.is_interrupted:
                hint = f" {self._format_resume_hint(cursor, page_key)}" if cursor else ""
                raise RefusedError("cancelled", f"Interrupted before page {index + 1} started.{hint}")
            execution = await self._submit_call(
                target, {**arguments, "idempotencyKey": page_key, "cursor": cursor}
            )
            execution = await self._complete_page(execution)
            if page_count > 1 and execution.state == "succeeded" and not execution.has_whole_result:
                message = (
                    f"Page {index + 1} succeeded earlier, and its result and cursor have expired. "
                    "`hostactors history` shows which later pages ran."
                )
                raise RefusedError("cursor_expired", message)
            if decide_outcome(self._log).exit_code:
                # An interruption changes the page's revision, which invalidates the cursor.
                can_resume = execution.state != "interrupted" and not execution.may_have_effect
                if cursor and can_resume and self._log.earlier_write_count:
                    resume_key = page_key if execution.can_resubmit else None
                    self._resume_hint = self._format_resume_hint(cursor, resume_key)
                return
            if not (cursor := execution.cursor):
                return
            if index + 1 < page_count:
                write_count = 0 if target.only_reads else index + 1
                self._log = replace(self._log, executions=(), earlier_write_count=write_count)
        if cursor and not self._as_json:
            await self._printer.flush()
            # Repeating a write with more pages would run its first pages again.
            pages_hint = " `--pages N` fetches several pages." if target.only_reads else ""
            await self._terminal.print_stderr(
                f"More results are available. {self._format_resume_hint(cursor, next(page_keys))}{pages_hint}"
            )

    async def recover_execution(self, scope: Mapping[str, object], *, is_paged: bool) -> None:
        """Report the execution that the key in `scope` started before a host crash. Submit nothing."""
        execution = await self._complete_page(
            await self._terminal.run_command("recover_plugin_execution", **scope)
        )
        if is_paged and execution.cursor:
            raise RefusedError(
                "incomplete", "The host process exited before the last page, so the output is incomplete."
            )

    def _format_resume_hint(self, cursor: str, page_key: str | None) -> str:
        """Return the hint for resuming at `cursor`. `page_key` is None if that key cannot rerun the page."""
        if self._log.key_mode == "none":
            return f"Continue with `--cursor {cursor}`."
        if page_key is None:
            return f"Continue with `--cursor {cursor}` and a new `--key`."
        return f"Continue with `--cursor {cursor} --key {shlex.quote(page_key)}`."

    async def _prepare_recovery(self, target: Target, key: str | None, *, is_paged: bool) -> None:
        await self._set_fallback(replace(self._log, has_unanswered_write=not target.only_reads))
        if target.only_reads:
            return
        argv = ["recover", *self._output_options, f"--earlier-write-count={self._log.earlier_write_count}"]
        argv += [f"--bot={target.bot}"] if target.bot else []
        argv += ["--paged"] if is_paged else []
        await self._terminal.set_recovery_command(
            [*argv, "--", target.plugin_id, target.operation_id, str(key)]
        )

    async def _set_fallback(self, log: CommandLog) -> None:
        outcome = decide_outcome(replace(log, error="The command ended early."))
        may_have_effect = outcome.status == "unsafe_to_repeat"
        await self._terminal.set_fallback(outcome.hint, outcome.exit_code, may_have_effect=may_have_effect)

    async def _submit_call(self, target: Target, arguments: Mapping[str, object]) -> Execution:
        if target.bot:
            command, names = "invoke_bot_tool", {"bot": target.bot, "tool": target.operation_id}
        else:
            command, names = "invoke_plugin_operation", {"operationId": target.operation_id}
        execution: Execution = await self._terminal.run_command(
            command, pluginId=target.plugin_id, resubmitIfNotStarted=True, **names, **arguments
        )
        return execution

    async def _complete_page(self, execution: Execution) -> Execution:
        """Wait for `execution` and its downloads, and print them."""
        self._log = replace(self._log, executions=[execution])
        execution = await _wait_or_cancel(self._terminal, execution)
        self._log = replace(self._log, executions=[execution])
        if not execution.read_only:
            await self._set_fallback(self._log)
        await self._printer.add_execution(execution)
        if execution.state == "succeeded" and execution.download_task_ids:
            await self._printer.flush()
            tasks = await wait_for_downloads(self._terminal, execution.download_task_ids, quiet=self._as_json)
            if unfinished_tasks := [task for task in tasks if task.state != "completed"]:
                # Unless the output is JSON, each download's outcome has been printed already.
                cause = describe_incomplete_download(unfinished_tasks[0]) if self._as_json else ""
                raise RefusedError("incomplete", cause or "A download did not complete.")
        elif execution.resource_ids and not self._as_json:
            await self._printer.flush()
            first_id, *other_ids = execution.resource_ids
            listing_hint = f" `hostactors resources` lists the other {len(other_ids)}." if other_ids else ""
            await self._terminal.print_stderr(
                f"Download it with `hostactors download {first_id}`.{listing_hint}"
            )
        return execution

    def _add_outcome(self, error: RefusedError) -> RefusedError:
        """Return `error` extended with the outcome of earlier executions. The code `incomplete` exits 4."""
        log = replace(self._log, error=error.cause, has_unanswered_write=error.code == "outcome_unknown")
        outcome = decide_outcome(log)
        if outcome.status == "unsafe_to_repeat":
            return RefusedError("incomplete", outcome.message)
        if log.executions or error.code in ("cancelled", "not_started"):
            return RefusedError(error.code, outcome.message)
        return error


def _generate_page_keys(key: str | None, *, is_continuation: bool) -> Iterator[str | None]:
    """Yield `K`, `K/1`, `K/2`, … for the key `K`.

    A continuation with the key `K/2` goes on with `K/3`, so each page has one key across commands.
    """
    yield key
    prefix, _, suffix = (key or "").rpartition("/")
    key, first_page_number = (
        (prefix, int(suffix)) if is_continuation and prefix and suffix.isdecimal() else (key, 0)
    )
    for page_number in itertools.count(first_page_number + 1):
        yield key and f"{key}/{page_number}"


async def print_page_error(terminal: RemoteTerminal, execution: Execution) -> None:
    """Print the error that a page's handler threw, if the shell has the admin token, as on a terminal."""
    if execution.error_code == "page_execution_failed":
        with suppress(RefusedError):
            if text := await terminal.run_command("get_raw_error", id=execution.execution_id):
                await terminal.print_stderr(f"The page's error (untrusted text): {' '.join(text.split())}")


async def _wait_or_cancel(terminal: RemoteTerminal, execution: Execution) -> Execution:
    async def wait_until_finished() -> Execution:
        latest_execution = execution
        while not latest_execution.finished:
            latest_execution = await terminal.run_command(
                "get_plugin_execution",
                id=latest_execution.execution_id,
                waitSeconds=CALL_LIMITS.wait_seconds_max,
            )
        return latest_execution

    if execution.waiting_for == "approval":
        await terminal.print_stderr("Waiting for approval in `hostactors console`.")
    async with terminal.show_progress():
        with terminal.cancel_on_interrupt():
            return await wait_until_finished()
        try:
            await terminal.run_command("cancel_plugin_execution", id=execution.execution_id)
            await terminal.print_stderr("Cancelling. Press Ctrl-C again to stop waiting.")
        except RefusedError as error:
            await terminal.print_stderr(f"{error} Press Ctrl-C again to stop waiting.")
        return await wait_until_finished()
