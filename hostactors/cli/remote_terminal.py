"""The host's proxy for the terminal of a shell command. `hostactors.ipc.terminal` is the client side."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import trio
from msgspec import Struct
from msgspec.structs import replace

from hostactors.cli import text
from hostactors.commands.registry import Caller
from hostactors.daemon.shell_request import ShellRequest
from hostactors.limits.calls import CALL_LIMITS
from hostactors.util.errors import RefusedError
from hostactors_bridge.streams import LineStream, LineTooLongError
lazy from hostactors.cli.tables import render_table

ShowProgress = Callable[[float, float | None, str], Awaitable[None]]

_BAR_WIDTH = 24
_CLEAR_LINE = "\r\x1b[K"


class _ClientMessage(Struct, frozen=True):
    text: str = ""
    error: str = ""
    opened: bool = False
    interrupt: bool = False


class RemoteTerminal:
    caller: Caller

    def __init__(
        self,
        lines: LineStream,
        request: ShellRequest,
        dispatch: Callable[[Caller, str, Mapping[str, Any]], Awaitable[Any]],
    ) -> None:
        self.cwd = Path(os.fsdecode(bytes(request.cwd)))
        #: Whether standard output and standard input, respectively, are terminals.
        self.is_terminal = 1 in request.terminals
        self.is_interactive = 0 in request.terminals
        #: Whether the user has pressed Ctrl-C during this command.
        self.is_interrupted = False
        self.client_version = request.version
        self.columns = request.columns or 80
        self._lines = lines
        self._request = request
        self._dispatch = dispatch
        self._send_channel, self._receive_channel = trio.open_memory_channel[_ClientMessage](1)
        #: The stack of `cancel_on_interrupt` scopes, with None for a `defer_interrupts` block.
        self._interrupt_scopes: list[trio.CancelScope | None] = []
        self._interrupt_deferred = False
        self._bar = ""

    async def run_command(self, command: str, /, **arguments: object) -> Any:
        """Run a registered command with this client's credential, omitting arguments that are None."""
        return await self.dispatch_command(
            command, {name: value for name, value in arguments.items() if value is not None}
        )

    async def dispatch_command(self, command: str, arguments: Mapping[str, object]) -> Any:
        return await self._dispatch(self.caller, command, arguments)

    async def print_stdout(self, line: str) -> None:
        """Print `line` without its control sequences."""
        await self.write_raw(text.strip_control_sequences(line) + "\n")

    async def print_stderr(self, line: str) -> None:
        await self.write_raw(text.strip_control_sequences(line) + "\n", stream="err")

    async def print_json(self, value: object, *, indent: bool = True) -> None:
        await self.write_raw(text.format_json(value, indent=indent and self.is_terminal) + "\n")

    async def print_table(self, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        """Print aligned columns on a terminal, and tab-separated values otherwise."""
        if not self.is_terminal:
            await self.write_raw(text.format_tsv([header, *rows]))
            return
        # Rendering a long table would block the event loop.
        await self.write_raw(
            await trio.to_thread.run_sync(
                lambda: render_table(header, rows, width=self.columns, color=self._request.color)
            )
        )

    async def write_raw(self, safe_text: str, *, stream: str = "out") -> None:
        """Send `safe_text` unchanged. The caller must sanitize site text with the `text` module."""
        await self._clear_bar()
        await self._send_request(stream, safe_text)

    async def read_file(self, path: str) -> str:
        """Return the text of the client's file `path`, or of its standard input for `-`."""
        response = await self._query_client("read", path, CALL_LIMITS.request_bytes_max)
        if response.error:
            name = "standard input" if path == "-" else path
            raise RefusedError("invalid_arguments", f"Cannot read {name}: {response.error}.")
        return response.text

    async def prompt_text(self, prompt: str, *, secret: bool = False) -> str:
        await self._clear_bar()
        return (await self._query_client("ask", text.strip_control_sequences(prompt), secret)).text

    async def prompt_secret(self, label: str) -> str:
        """Read a secret from the terminal without echo, or from standard input if there is no terminal."""
        value = await (
            self.prompt_text(f"{label}: ", secret=True) if self.is_interactive else self.read_file("-")
        )
        if not value.strip():
            raise RefusedError("invalid_arguments", f"{label} was left empty, so nothing was saved.")
        return value.strip()

    async def prompt_setting(self, name: str, label: str, *, secret: bool) -> str:
        """Prompt for the value of the setting `name`, which was given without `=VALUE`."""
        if secret:
            return await self.prompt_secret(label)
        if not self.is_interactive:
            raise RefusedError("invalid_arguments", f"{name} needs a value. Write {name}=VALUE.")
        return await self.prompt_text(f"{label}: ")

    async def require_confirmation(self, question: str, code: str = "cancelled") -> None:
        """Raise `RefusedError` unless the user confirms. Its code is `code` if there is no terminal."""
        if not self.is_interactive:
            raise RefusedError(code, f"{question} Add --yes to agree. Nothing was changed.")
        if (await self.prompt_text(f"{question} [y/N] ")).strip().lower() not in ("y", "yes"):
            raise RefusedError("cancelled", "The confirmation was declined. Nothing was changed.")

    async def open_browser(self, url: str) -> bool:
        """Open `url` in the client's browser. Return False if it has none."""
        return (await self._query_client("browse", url)).opened

    async def set_fallback(self, hint: str, exit_code: int, *, may_have_effect: bool) -> None:
        """Set the message and exit code that the client reports if this command cannot finish."""
        await self._send_request("fallback", hint, exit_code, may_have_effect)

    async def set_recovery_command(self, argv: Sequence[str]) -> None:
        """Set the command that the client runs if the host crashes.

        The client's acknowledgement also confirms that it has printed all earlier output.
        """
        await self._query_client("recover", argv)

    @asynccontextmanager
    async def show_progress(self) -> AsyncIterator[ShowProgress]:
        """Yield a function that updates the progress bar. Commands run in the block update it too."""

        async def update_bar(completed: float, total: float | None, label: str) -> None:
            # Updates are already coalesced. Throttling here could drop the last one.
            if 2 in self._request.terminals and (bar := _format_bar(completed, total, label)) != self._bar:
                self._bar = bar
                await self._send_request("err", _CLEAR_LINE + bar[: self.columns - 1])

        caller = self.caller
        if 2 in self._request.terminals:
            self.caller = replace(caller, on_progress=update_bar)
        try:
            yield update_bar
        finally:
            self.caller = caller

    @contextmanager
    def cancel_on_interrupt(self) -> Iterator[trio.CancelScope]:
        """Open a cancel scope. Ctrl-C cancels the innermost one."""
        with trio.CancelScope() as scope:
            if self._interrupt_deferred:
                self._interrupt_deferred = False
                scope.cancel()
            self._interrupt_scopes.append(scope)
            try:
                yield scope
            finally:
                self._interrupt_scopes.pop()

    @contextmanager
    def defer_interrupts(self) -> Iterator[None]:
        """Defer a Ctrl-C in this block until the next `cancel_on_interrupt` block."""
        self._interrupt_scopes.append(None)
        try:
            yield
        finally:
            self._interrupt_scopes.pop()

    async def receive_responses(self, command_scope: trio.CancelScope) -> None:
        """Receive the client's responses and interrupts. Cancel `command_scope` when it disconnects."""
        with suppress(trio.EndOfChannel, LineTooLongError, msgspec.MsgspecError):
            while True:
                # JSON escaping expands a byte to at most six characters.
                response = msgspec.json.decode(
                    await self._lines.receive_line(8 * CALL_LIMITS.request_bytes_max), type=_ClientMessage
                )
                if not response.interrupt:
                    await self._send_channel.send(response)
                else:
                    self._handle_interrupt()
        command_scope.cancel()

    def _handle_interrupt(self) -> None:
        self.is_interrupted = True
        if self._interrupt_scopes and (scope := self._interrupt_scopes[-1]):
            scope.cancel()
        else:
            self._interrupt_deferred = True

    async def send_exit_code(self, code: int | None) -> None:
        await self._clear_bar()
        await self._send_request("exit", code)

    async def _clear_bar(self) -> None:
        if self._bar:
            self._bar = ""
            await self._send_request("err", _CLEAR_LINE)

    async def _query_client(self, *request: object) -> _ClientMessage:
        await self._send_request(*request)
        return await self._receive_channel.receive()

    async def _send_request(self, *request: object) -> None:
        await self._lines.send_line(msgspec.json.encode(request))


def _format_bar(completed: float, total: float | None, label: str) -> str:
    label = " ".join(text.strip_control_sequences(label).split())
    if not total:
        return label
    fraction = min(completed / total, 1)
    filled_count = round(fraction * _BAR_WIDTH)
    return f"{'█' * filled_count}{'░' * (_BAR_WIDTH - filled_count)} {fraction:4.0%} {label}"
