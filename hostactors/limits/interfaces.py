"""Limits on MCP clients."""

from msgspec import Struct


class InterfaceLimits(Struct, frozen=True):
    #: When there are more idle MCP sessions over HTTP, the least recently used one is closed.
    idle_sessions_max: int = 64


INTERFACE_LIMITS = InterfaceLimits()
