"""The inputs (events) and outputs (effects) of the execution state machine."""

from msgspec import Struct

from hostactors_bridge.protocol import Report
from hostactors_store.records import Cause


class Event(Struct, frozen=True):
    pass


class ApprovalRequired(Event, frozen=True):
    """The operation's automation mode is `ask`."""


class Approved(Event, frozen=True):
    """The user approved the execution."""


class Declined(Event, frozen=True):
    """The user declined the execution."""


class DelayChanged(Event, frozen=True):
    """A `retryAfterSeconds` delay for the execution's site began or ended."""

    delayed: bool


class Dispatched(Event, frozen=True):
    """The scheduler allocated a lease and a slot."""


class OfferUndelivered(Event, frozen=True):
    """The `Invoke` frame was certainly not delivered."""


class Claimed(Event, frozen=True):
    """The page sent a `Claim` frame and is waiting for `Grant`."""


class StartStored(Event, frozen=True):
    """The stored record has the certainty `unknown`."""


class StartNotStored(Event, frozen=True):
    """A disk fault prevented `StoreStart`."""


class Progressed(Event, frozen=True):
    """The handler is alive. `progress` is a percentage, or None for a heartbeat."""

    progress: float | None


class Reported(Event, frozen=True):
    """The handler has ended. Only a tool's executor sets the fields after `report`."""

    report: Report
    error_code: str = "page_execution_failed"
    #: False if the worker timed out, so that the tool may still be running.
    stopped: bool = True
    #: The host's message for a built-in tool that declined before it had any effect.
    decline_message: str = ""


class ResultMapped(Event, frozen=True):
    """The result passed validation and mapping, or failed with `error_code`."""

    error_code: str = ""


class ReloadRequested(Event, frozen=True):
    request_id: int


class Resumed(Event, frozen=True):
    """The lease moved to a reloaded page that presented the reload ticket."""


class CancelRequested(Event, frozen=True):
    pass


class PageChanged(Event, frozen=True):
    """The page has a new revision, or an earlier execution on it failed with a blocking `reason`."""

    cause: Cause
    reason: str = ""


class PageDisconnected(Event, frozen=True):
    """The page's link closed. Unless that is `permanent`, the handler may still be running."""

    permanent: bool


class PageReconnected(Event, frozen=True):
    pass


class Revoked(Event, frozen=True):
    """The plugin changed, its automation was switched off, or the host is stopping."""

    error_code: str
    cause: Cause = ""


class TimerExpired(Event, frozen=True):
    """The deadline from `get_next_deadline` has passed."""


class Effect(Struct, frozen=True):
    pass


class SendOffer(Effect, frozen=True):
    pass


class SendGrant(Effect, frozen=True):
    pass


class SendAbort(Effect, frozen=True):
    pass


class SendPing(Effect, frozen=True):
    pass


class AnswerReload(Effect, frozen=True):
    request_id: int
    allowed: bool


class ReleaseSlot(Effect, frozen=True):
    """Release the slot but not the lease, because the page has not claimed within `slot_release_seconds`."""


class StoreStart(Effect, frozen=True):
    """Store the certainty `unknown`. The response is `StartStored` or `StartNotStored`."""


class MapResult(Effect, frozen=True):
    """Validate and map `report`. The response is `ResultMapped`, unless `CancelMapping` comes first."""

    report: Report


class CancelMapping(Effect, frozen=True):
    pass


class StoreRecord(Effect, frozen=True):
    """Store the record. A terminal state is published only after that."""
