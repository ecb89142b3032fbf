"""The requests that `RemoteTerminal` sends to its client."""

import json

import trio

from hostactors.cli.remote_terminal import RemoteTerminal, ShellRequest
from hostactors.commands.registry import Caller, Role
from hostactors_bridge.streams import LineStream


async def test_progress_bar_shows_the_latest_update():
    host_stream, client_stream = (LineStream(trio.SocketStream(end)) for end in trio.socket.socketpair())
    terminal = RemoteTerminal(
        host_stream, ShellRequest("", "", [], [], frozenset({2}), columns=80, color=False), None
    )
    terminal.caller = Caller(Role.AUTOMATION)
    async with terminal.show_progress() as update_bar:
        for progress in (0, 0, 40):
            await update_bar(progress, 100, "running")
    await terminal.send_exit_code(0)
    requests = [json.loads(await client_stream.receive_line(1000)) for _ in range(3)]
    assert [str(text)[-11:] for _, text in requests] == [" 0% running", "40% running", "\r\x1b[K"]
