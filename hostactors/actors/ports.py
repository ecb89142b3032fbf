"""The interface through which the actors reach plugin hooks and resources."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec import Raw, Struct

from hostactors.actors.messages import PageState
from hostactors.contract.plugins.catalogue import Operation, Plugin
from hostactors_bridge.protocol import Capture


class MappedResult(Struct, frozen=True):
    data: Raw
    #: Validates, publishes and links the hook's resources. It is called only after `data` is validated.
    publish: Callable[[], Awaitable[None]] | None = None


class PagePorts(Protocol):
    """The hook and resource interface. Its coroutines are cancellable, and raise `RefusedError`."""

    async def map_result(
        self, operation: Operation, page: PageState, execution_id: str, data: Raw
    ) -> MappedResult:
        """Run the plugin's `operation-result` hook, if it has one."""

    async def handle_message(self, plugin: Plugin, page: PageState, message: Raw) -> bytes:
        """Return the JSON that `pageApi.send` resolves with."""

    async def handle_capture(self, plugin: Plugin, page: PageState, frame: Capture) -> object:
        """Return the data of the reply to a `pageApi.capture` request."""

    def end_session(self, session_id: str) -> None: ...

    async def get_action_input(
        self, plugin_id: str, operation_id: str, resource_id: str, action_id: str
    ) -> bytes:
        """Return the stored input of a resource's action, as JSON."""
