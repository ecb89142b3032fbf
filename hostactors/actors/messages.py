"""The messages that each actor receives, and the snapshots of pages and executions that they carry."""

from collections.abc import Sequence

import trio
from msgspec import Struct
from msgspec.structs import replace

from hostactors.actors.cursors import Cursor
from hostactors.actors.mailbox import Mailbox
from hostactors.contract.events import Event
from hostactors.contract.plugins.catalogue import Operation, Plugin
from hostactors.contract.requests import PageCall, ToolCall
from hostactors.contract.state_machine import ExecutionState
from hostactors.util.errors import RefusedError
from hostactors_bridge import protocol
from hostactors_bridge.link import Identity, Link
from hostactors_store import Future
from hostactors_store.records import Execution, Links


class PageState(Struct, frozen=True):
    """A snapshot of a page session, with the address of its actor."""

    mailbox: Mailbox[PageMessage]
    plugin: Plugin
    identity: Identity
    #: Changes with the URL, context, login or readiness, which invalidates all earlier executions.
    revision: str
    url: str
    #: The most recent link, which may be closed. It is for cookie requests; frames go through `mailbox`.
    link: Link | None = None
    title: str = ""
    connected: bool = False
    ready: bool = False
    login: protocol.Login = "unknown"
    context: str = ""
    handlers: frozenset[str] = frozenset()
    #: The reload ticket with which the page offers to resume an execution.
    ticket: str = ""

    @property
    def session_id(self) -> str:
        return self.identity.session_id

    @property
    def content_key(self) -> tuple[str, protocol.Login, str]:
        """The fields that identify the page's content and account."""
        return self.url, self.login, self.context

    async def send_frame(self, frame: protocol.HostFrame) -> bool:
        """Send `frame` through the page actor. Return False if it will certainly not be delivered."""
        sent = Future[bool]()
        return self.mailbox.post(SendFrame(frame, sent)) and await sent.wait()


class ExecutionHandle:
    """A validated call, the address of its actor, and the snapshots that the actor publishes."""

    def __init__(
        self,
        request: PageCall | ToolCall,
        operation: Operation | None,
        input_json: bytes,
        record: Execution,
        state: ExecutionState,
    ) -> None:
        self.id = record.execution_id
        self.request = request
        #: None for a tool.
        self.operation = operation
        self.input_json = input_json
        #: The scheduler limits the pending events that a page can cause. Any other sender waits for a reply,
        #: or sends once for each action of the user.
        self.mailbox = Mailbox[ExecutionMessage]()
        #: What callers see. It has no terminal state that is not stored.
        self.record = record
        self.state = state
        self.finished = trio.Event()
        self._links = Links()
        self._watchers = trio.lowlevel.ParkingLot()

    def publish(self, record: Execution, links: Links | None = None) -> None:
        """Replace `record`, with the most recent `links`, and wake the tasks in `wait_for_change`."""
        self._links = links = links or self._links
        self.record = replace(
            record,
            resource_ids=links.resource_ids,
            download_task_ids=links.download_task_ids,
            artifact_ids=links.artifact_ids if record.result_status == "available" else (),
        )
        if self._watchers:
            self._watchers.unpark_all()

    async def wait_for_change(self) -> None:
        await self._watchers.park()


# To a batch actor.


class Assignment(Struct, frozen=True):
    """The scheduler's decision for one call."""

    #: None for a tool.
    page: PageState | None
    #: The events that precede the first stored record.
    initial_events: Sequence[Event]


class Reserved(Struct, frozen=True):
    assignments: Sequence[Assignment]


class ReservationFailed(Struct, frozen=True):
    error: Exception


class ExecutionExited(Struct, frozen=True):
    execution_id: str


BatchMessage = Reserved | ReservationFailed | ExecutionExited


# To an execution actor, besides the state machine's events.


class ResumeOnPage(Struct, frozen=True):
    """The lease has moved to `page`, which presented the execution's reload ticket."""

    page: PageState


class FlushBarrier(Struct, frozen=True):
    """A barrier that sets `reached` once all earlier messages are handled and their effects stored."""

    reached: trio.Event


ExecutionMessage = Event | ResumeOnPage | FlushBarrier


# To a page actor, besides frames in both directions.


class AttachLink(Struct, frozen=True):
    link: Link


class LinkClosed(Struct, frozen=True):
    link: Link
    session_ended: bool


class SendFrame(Struct, frozen=True):
    """A frame whose sender needs to know whether the link accepted it."""

    frame: protocol.HostFrame
    sent: Future[bool]


class EndSession(Struct, frozen=True):
    pass


PageMessage = AttachLink | LinkClosed | SendFrame | EndSession | protocol.PageFrame | protocol.HostFrame


# To the scheduler actor.

ExecutionFrame = protocol.Claim | protocol.Progress | protocol.Report | protocol.Reload


class ReserveItem(Struct, frozen=True):
    execution: ExecutionHandle
    #: The request's cursor, if it has one that is known.
    cursor: Cursor | None
    #: Raised after page selection, because the contract reports page errors first.
    deferred_error: RefusedError | None


class Reserve(Struct, frozen=True):
    """Admit all `items` or none. The reply is `Reserved` or `ReservationFailed`."""

    items: Sequence[ReserveItem]
    reply_to: Mailbox[BatchMessage]


class PageUpdated(Struct, frozen=True):
    page: PageState


class PageEnded(Struct, frozen=True):
    page: PageState


class FrameReceived(Struct, frozen=True):
    page: PageState
    frame: ExecutionFrame


class AccessChanged(Struct, frozen=True):
    """The catalogue or an automation switch changed."""


class DelayEnded(Struct, frozen=True):
    site: str


class Shutdown(Struct, frozen=True):
    """Interrupt all executions and admit no more. `reply` receives the interrupted executions."""

    reply: Future[list[ExecutionHandle]]


class ReservationMessage(Struct, frozen=True):
    """The base of messages about one execution. They are ignored after its `Release`."""

    execution_id: str


class Approve(ReservationMessage, frozen=True):
    pass


class ReleaseUnclaimedSlot(ReservationMessage, frozen=True):
    pass


class OpenCheckpoint(ReservationMessage, frozen=True):
    ticket: str


class MarkLeaseStale(ReservationMessage, frozen=True):
    """The execution has ended, but its page has not confirmed that the handler stopped."""


class Release(ReservationMessage, frozen=True):
    blocking_reason: str
    retry_after_seconds: float


SchedulerMessage = (
    Reserve
    | PageUpdated
    | PageEnded
    | FrameReceived
    | AccessChanged
    | DelayEnded
    | Shutdown
    | ReservationMessage
)
