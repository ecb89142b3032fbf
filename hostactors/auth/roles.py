"""The caller's identity, and the role that its credential grants."""

import enum
from collections.abc import Awaitable, Callable
from typing import Literal

from msgspec import Struct

from hostactors.util.next_steps import Interface


class Role(enum.IntEnum):
    """The permission level of a credential. Each role includes the permissions of the lower ones."""

    AUTOMATION = 1
    ADMIN = 2
    CONSOLE = 3


class Caller(Struct, frozen=True):
    role: Role
    #: Identifies one console session, MCP connection or shell command.
    session: str = ""
    #: Receives progress during a long wait: the completed amount, the total if known, and a message.
    on_progress: Callable[[float, float | None, str], Awaitable[None]] | None = None
    #: Receives the ID of each submitted execution, so that abandoning the wait can cancel it.
    on_submitted: Callable[[str], None] | None = None
    #: True for an MCP client, whose replies are kept short.
    is_agent: bool = False
    #: The environment variables that locate a shell's display and keyring. Empty for other callers.
    desktop_environment: dict[str, str] = {}

    @property
    def interface(self) -> Interface:
        return "mcp" if self.is_agent else "console" if self.role is Role.CONSOLE else "shell"

    @property
    def source(self) -> Literal["desktop", "automation"]:
        return "desktop" if self.role is Role.CONSOLE else "automation"
