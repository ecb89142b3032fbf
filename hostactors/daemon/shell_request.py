"""The first message of a shell command's connection, sent by `hostactors.ipc.terminal`."""

from msgspec import Struct


class ShellRequest(Struct, tag_field="mode", tag="shell", frozen=True):
    token: str
    version: str
    argv: list[str]
    #: The bytes of the path, which need not be text.
    cwd: list[int]
    #: Which of standard input, output and error are terminals.
    terminals: frozenset[int]
    columns: int
    color: bool
    desktop_environment: dict[str, str] = {}
