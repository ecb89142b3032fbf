"""The response objects other than executions."""

from typing import Any

from msgspec import Raw, Struct

from hostactors_bridge.protocol import Login
from hostactors_store.records import Execution, State


class View(Struct, rename="camel", omit_defaults=True, frozen=True):
    pass


class OperationInfo(View, frozen=True):
    """An operation's definition and current availability."""

    plugin_id: str
    plugin_version: str
    operation_id: str
    #: The manifest's entry.
    definition: Raw
    automation_enabled: bool
    #: Whether a page is eligible for a call now.
    available: bool
    #: Whether a call by a program waits for the user's approval.
    needs_approval: bool = False


class Target(View, frozen=True):
    """The operation or tool that the positional arguments of `hostactors call` resolve to."""

    plugin_id: str
    operation_id: str
    #: Empty for a page operation.
    bot: str
    input_schema: dict[str, Any]
    only_reads: bool


class PageSession(View, frozen=True):
    """One plugin script's connection from one tab."""

    plugin_id: str
    script_id: str
    page_session_id: str
    title: str
    page_url: str
    connected: bool
    ready: bool
    login: Login
    revision: str
    operations: list[str]
    profile: str = ""
    #: A finished execution whose handler has not confirmed that it stopped.
    held_by: str = ""


class Batch(View, frozen=True):
    """A page of a batch's executions, with counts by state for the whole batch."""

    batch_id: str
    items: list[Execution]
    counts: dict[State, int]
    total: int
    offset: int
    has_more: bool


class HistoryPage(View, frozen=True):
    """A page of executions, newest first."""

    items: list[Execution]
    total: int
    offset: int
    has_more: bool
