"""`plugin dev`: reinstalls a plugin when its directory changes, and prints its logs."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import trio

from hostactors.authoring.lint import read_single_package
from hostactors.cli import bot_configuration
from hostactors.cli.remote_terminal import RemoteTerminal
from hostactors.cli.reviews import confirm_and_apply_review
from hostactors.installations.file_tree import DEVELOPMENT_DIRECTORIES
from hostactors.installer.review import Review
from hostactors.limits.calls import CALL_LIMITS
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.page_plugins.journal import JournalEntry
from hostactors.util.errors import RefusedError

_POLL_INTERVAL_SECONDS = 0.25
_SOURCE_LABELS = {"log": "log", "hook": "hook", "page": "the page says"}


async def watch_plugin(terminal: RemoteTerminal, directory: Path, bot: str | None, *, yes: bool) -> None:
    """Install the plugin in `directory` and reload it on each change, until interrupted."""
    loaded_snapshot = await trio.to_thread.run_sync(_take_snapshot, directory)
    package = await read_single_package(directory)
    session = _DevSession(terminal, directory, package.id, bot, is_page=package.kind == "page", yes=yes)
    await session.load_plugin(is_edit=False)
    async with trio.open_nursery() as nursery:
        await nursery.start(session.print_journal if package.kind == "page" else session.print_output)
        await terminal.print_stdout(f"Watching {directory}. Ctrl-C stops, and leaves {package.id} installed.")
        # Polling a small directory with `stat` is cheap, and needs no dependency.
        while True:
            await trio.sleep(_POLL_INTERVAL_SECONDS)
            if (snapshot := await trio.to_thread.run_sync(_take_snapshot, directory)) != loaded_snapshot:
                loaded_snapshot = snapshot
                try:
                    await session.load_plugin(is_edit=True)
                except RefusedError as error:
                    await terminal.print_stdout(f"Not loaded: {error.message}")


class _DevSession:
    def __init__(
        self,
        terminal: RemoteTerminal,
        directory: Path,
        plugin_id: str,
        bot: str | None,
        *,
        is_page: bool,
        yes: bool,
    ) -> None:
        self._terminal = terminal
        self._source = str(directory)
        self._plugin_id = plugin_id
        self._bot = bot
        self._is_page = is_page
        self._yes = yes

    async def load_plugin(self, *, is_edit: bool) -> None:
        terminal = self._terminal
        if any(
            plugin.plugin_id == self._plugin_id and plugin.installed
            for plugin in await terminal.run_command("list_plugins")
        ):
            review: Review = await terminal.run_command(
                "review_plugin_update", pluginId=self._plugin_id, source=self._source
            )
        else:
            review = await terminal.run_command("review_plugin_install", source=self._source)
        if not review.items:
            return
        (item,) = review.items
        # An edit needs approval only if it adds permissions.
        if is_edit and not item.gained:
            await terminal.run_command("apply_plugin_review", reviewId=review.review_id, trustHostAccess=True)
            for note in item.notes:
                await self._print_labelled("warning", note)
        else:
            await confirm_and_apply_review(terminal, review, yes=self._yes)
        if self._is_page:
            tab_count = await terminal.run_command("reload_plugin_tabs", pluginId=self._plugin_id)
            reload_message = (
                f"Reloading {tab_count} tab{'s' * (tab_count > 1)}."
                if tab_count
                else "Open or reload its site."
            )
            await terminal.print_stdout(f"Loaded {self._plugin_id}. {reload_message}")
            return
        try:
            await bot_configuration.set_plugin_enabled(terminal, self._plugin_id, self._bot, True, yes=True)
        except RefusedError as error:
            await terminal.print_stdout(error.message)
        await terminal.print_stdout(f"Loaded {self._plugin_id}.")

    async def print_journal(self, task_status: trio.TaskStatus[None]) -> None:
        entries: list[JournalEntry] = await self._terminal.run_command(
            "read_plugin_journal", pluginId=self._plugin_id
        )
        last_entry_number = entries[-1].number if entries else 0
        task_status.started()
        while True:
            entries = await self._terminal.run_command(
                "read_plugin_journal",
                pluginId=self._plugin_id,
                after=last_entry_number,
                waitSeconds=CALL_LIMITS.wait_seconds_max,
            )
            for entry in entries:
                last_entry_number = entry.number
                await self._print_labelled(_SOURCE_LABELS[entry.source], entry.text)

    async def print_output(self, task_status: trio.TaskStatus[None]) -> None:
        printed_output = ""
        task_status.started()
        while True:
            reply = await self._terminal.run_command(
                "get_plugin_output", bot=self._bot, pluginId=self._plugin_id
            )
            output: str = reply["output"]
            if new_output := _get_new_output(printed_output, output).rstrip():
                await self._print_labelled("output", new_output)
            printed_output = output
            await trio.sleep(_POLL_INTERVAL_SECONDS)

    async def _print_labelled(self, label: str, text: str) -> None:
        await self._terminal.print_stdout("\n".join(f"{label}: {line}" for line in text.splitlines() or [""]))


def _get_new_output(printed_output: str, output: str) -> str:
    """Return the part of `output` after `printed_output`. A full output buffer drops its oldest text."""
    if output.startswith(printed_output):
        return output[len(printed_output) :]
    return output.rpartition(printed_output[-200:])[2]


def _take_snapshot(directory: Path) -> set[tuple[str, int, int]]:
    return set(islice(_iter_file_stats(directory), PLUGIN_LIMITS.source.entries_max))


def _iter_file_stats(directory: Path) -> Iterator[tuple[str, int, int]]:
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = [name for name in subdirectories if name not in DEVELOPMENT_DIRECTORIES]
        for name in names:
            # An editor may have deleted its temporary file since the listing.
            with suppress(OSError):
                status = os.stat(path := os.path.join(parent, name))
                yield path, status.st_mtime_ns, status.st_size
