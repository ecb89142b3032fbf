"""The life cycle of one execution, as a pure function: `apply_event(state, event, now) -> (state, effects)`.

A handler starts only on a grant, and a grant is sent only after the stored record says that the execution
may have run. So `certainty` is `not_started` until `SendGrant` and `unknown` afterwards, even if the grant is
lost, until a result or a failure without effect confirms the outcome.

The event that arrives first wins a tie. An event without a rule for the current phase changes nothing, so a
late report cannot overwrite a terminal state.

An execution can end for its caller while its handler still runs. `handler_running` tracks that, and the
execution holds its lease until a report or the end of the page session clears the flag.
"""

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from hostactors.contract import events as e
from hostactors.limits.calls import CallLimits
from hostactors_store.records import Cause, Certainty, State

#: Failure reasons that the next execution on the same page would also fail with.
_BLOCKING_REASONS = ("rate_limited", "challenge", "login_required")


class Phase(enum.Enum):
    AWAITING_APPROVAL = enum.auto()
    #: Waiting for a lease and a slot.
    QUEUED = enum.auto()
    #: `Invoke` was sent, and the page has not claimed it.
    OFFERED = enum.auto()
    #: Claimed; the start is being stored.
    STARTING = enum.auto()
    #: Granted; the handler is running.
    RUNNING = enum.auto()
    #: The handler requested its one reload, and the checkpoint is waiting for the new page.
    RELOADING = enum.auto()
    #: The handler has returned, and its result is being validated and mapped.
    MAPPING = enum.auto()
    ENDED = enum.auto()


AWAITING_APPROVAL, QUEUED, OFFERED, STARTING, RUNNING, RELOADING, MAPPING, ENDED = Phase
_BEFORE_MAPPING = (AWAITING_APPROVAL, QUEUED, OFFERED, STARTING, RUNNING, RELOADING)


class Policy(Struct, frozen=True):
    """The operation's declared properties, and the host's limits."""

    timeout_seconds: float
    cancellable: bool
    safe_retry: bool
    allow_reload: bool
    limits: CallLimits


class ExecutionState(Struct, frozen=True):
    policy: Policy
    phase: Phase
    phase_deadline: float
    deadline: float = math.inf
    #: When to release the slot of an unclaimed offer, or to ping a silent handler.
    next_check_at: float = math.inf
    #: The record's `state`.
    status: State = "queued"
    certainty: Certainty = "not_started"
    error_code: str = ""
    reason: str = ""
    cause: Cause = ""
    retry_after_seconds: float = 0
    delayed: bool = False
    progress: float = 0
    cancel_requested: bool = False
    cancel_confirmed: bool = False
    reload_count: int = 0
    handler_running: bool = False

    @property
    def accepts_cancel(self) -> bool:
        return self.phase is ENDED or self.certainty == "not_started" or self.policy.cancellable

    @property
    def is_settled(self) -> bool:
        """Whether the execution has ended and its handler has stopped, so that its lease can be released."""
        return self.phase is ENDED and not self.handler_running

    @property
    def waiting_for(self) -> str:
        if self.phase is AWAITING_APPROVAL:
            return "approval"
        return "retry_after" if self.phase is QUEUED and self.delayed else ""

    @property
    def blocking_reason(self) -> str:
        """The failure's `reason`, if it must interrupt the other executions on the page."""
        # With a requested delay, they wait instead.
        has_delay = self.reason == "rate_limited" and self.retry_after_seconds > 0
        is_blocking = self.status == "failed" and self.reason in _BLOCKING_REASONS and not has_delay
        return self.reason if is_blocking else ""


Transition = tuple[ExecutionState, Sequence[e.Effect]]
type _RuleFunction = Callable[[ExecutionState, Any, float], Transition]


class Rule(Struct, frozen=True):
    apply: _RuleFunction
    #: The other phases that `apply` can return.
    targets: tuple[Phase, ...]


RULES: dict[tuple[Phase, type[e.Event]], Rule] = {}


def create_state(policy: Policy, now: float) -> ExecutionState:
    return ExecutionState(policy, QUEUED, now + policy.limits.queue_seconds)


def get_next_deadline(state: ExecutionState) -> float:
    """Return the time at which `TimerExpired` must be applied."""
    if state.phase is ENDED:
        return math.inf
    return min(state.phase_deadline, state.deadline, state.next_check_at)


def apply_event(state: ExecutionState, event: e.Event, now: float) -> Transition:
    rule = RULES.get((state.phase, type(event)))
    if rule is None:
        return state, ()
    new_state, effects = rule.apply(state, event, now)
    assert new_state.phase is state.phase or new_state.phase in rule.targets
    return new_state, effects


def _rule[F: _RuleFunction](
    event_type: type[e.Event], *phases: Phase, to: tuple[Phase, ...] = ()
) -> Callable[[F], F]:
    def register(function: F) -> F:
        for phase in phases:
            assert (phase, event_type) not in RULES
            RULES[phase, event_type] = Rule(function, to)
        return function

    return register


def _enter_phase(
    state: ExecutionState, phase: Phase, ends_at: float, next_check_at: float = math.inf, **changes: Any
) -> ExecutionState:
    return replace(state, phase=phase, phase_deadline=ends_at, next_check_at=next_check_at, **changes)


def _end_execution(state: ExecutionState, status: State, error_code: str, **changes: Any) -> Transition:
    """Enter a terminal state, and stop the handler or the mapping."""
    ended_state = replace(state, phase=ENDED, status=status, error_code=error_code, **changes)
    if status == "failed" and state.policy.safe_retry and state.certainty == "unknown":
        ended_state = replace(ended_state, certainty="confirmed")
    if state.phase is MAPPING:
        return ended_state, (e.CancelMapping(), e.StoreRecord())
    if ended_state.handler_running or state.phase in (OFFERED, STARTING):
        return ended_state, (e.SendAbort(), e.StoreRecord())
    return ended_state, (e.StoreRecord(),)


def _send_offer(state: ExecutionState, now: float, **changes: Any) -> Transition:
    limits = state.policy.limits
    deadline, release_at = now + limits.claim_seconds, now + limits.slot_release_seconds
    return _enter_phase(state, OFFERED, deadline, release_at, **changes), (e.SendOffer(), e.StoreRecord())


def _reset_heartbeat(state: ExecutionState, now: float, **changes: Any) -> ExecutionState:
    limits = state.policy.limits
    deadline, ping_at = now + limits.heartbeat_seconds, now + limits.ping_interval_seconds
    return _enter_phase(state, RUNNING, deadline, ping_at, **changes)


# Queueing.


@_rule(e.ApprovalRequired, QUEUED, to=(AWAITING_APPROVAL,))
def _on_approval_required(state: ExecutionState, event: e.ApprovalRequired, now: float) -> Transition:
    return replace(state, phase=AWAITING_APPROVAL), (e.StoreRecord(),)


@_rule(e.Approved, AWAITING_APPROVAL, to=(QUEUED,))
def _on_approved(state: ExecutionState, event: e.Approved, now: float) -> Transition:
    return replace(state, phase=QUEUED), (e.StoreRecord(),)


@_rule(e.DelayChanged, AWAITING_APPROVAL, QUEUED)
def _on_delay_changed(state: ExecutionState, event: e.DelayChanged, now: float) -> Transition:
    return replace(state, delayed=event.delayed), (e.StoreRecord(),)


# Running.


@_rule(e.Dispatched, QUEUED, to=(OFFERED,))
def _on_dispatched(state: ExecutionState, event: e.Dispatched, now: float) -> Transition:
    return _send_offer(state, now, status="running", deadline=now + state.policy.timeout_seconds)


@_rule(e.Claimed, OFFERED, to=(STARTING,))
def _on_claimed(state: ExecutionState, event: e.Claimed, now: float) -> Transition:
    return _enter_phase(state, STARTING, state.phase_deadline), (e.StoreStart(),)


@_rule(e.StartStored, STARTING, to=(RUNNING, ENDED))
def _on_start_stored(state: ExecutionState, event: e.StartStored, now: float) -> Transition:
    if now >= get_next_deadline(state):
        # The write outlasted the deadline, so the handler would be aborted as soon as it started.
        return _end_execution(state, "timed_out", "execution_timeout")
    return _reset_heartbeat(state, now, certainty="unknown", handler_running=True), (e.SendGrant(),)


@_rule(e.Progressed, RUNNING, to=(ENDED,))
def _on_progressed(state: ExecutionState, event: e.Progressed, now: float) -> Transition:
    if now >= state.deadline:
        # Messages take priority over timers, so continuous progress frames would postpone the timeout.
        return _end_execution(state, "timed_out", "execution_timeout")
    progress = state.progress if event.progress is None else event.progress
    return _reset_heartbeat(state, now, progress=progress), ()


@_rule(e.Reported, RUNNING, to=(MAPPING, ENDED))
@_rule(e.Reported, RELOADING, to=(ENDED,))
def _on_reported(state: ExecutionState, event: e.Reported, now: float) -> Transition:
    report, limits = event.report, state.policy.limits
    state = replace(state, handler_running=False)
    if not event.stopped:
        return _end_execution(state, "timed_out", event.error_code)
    if state.cancel_requested:
        if report.outcome == "cancelled":
            return _end_execution(state, "cancelled", "", cancel_confirmed=True)
        return _end_execution(state, "cancelled", "cancel_unconfirmed")
    if state.phase is RELOADING or report.outcome == "failed":
        # `report.no_effect` describes one run of the handler, and not the run before a reload.
        no_effect = not state.reload_count and (report.no_effect or event.decline_message)
        return _end_execution(
            state,
            "failed",
            event.error_code,
            reason=report.reason or "",
            certainty="confirmed" if no_effect else state.certainty,
            retry_after_seconds=max(0, min(report.retry_after_seconds, limits.retry_after_seconds_max)),
        )
    if report.outcome == "cancelled":
        return _end_execution(state, "cancelled", event.error_code)
    return _enter_phase(state, MAPPING, now + limits.mapping_seconds), (e.MapResult(report),)


@_rule(e.ResultMapped, MAPPING, to=(ENDED,))
def _on_result_mapped(state: ExecutionState, event: e.ResultMapped, now: float) -> Transition:
    if event.error_code:
        return _end_execution(state, "failed", event.error_code)
    return replace(state, phase=ENDED, status="succeeded", certainty="confirmed", progress=100), (
        e.StoreRecord(),
    )


# Failures before the grant.


@_rule(e.Declined, AWAITING_APPROVAL, to=(ENDED,))
def _on_declined(state: ExecutionState, event: e.Declined, now: float) -> Transition:
    return _end_execution(state, "cancelled", "approval_refused")


@_rule(e.OfferUndelivered, OFFERED, to=(ENDED,))
def _on_offer_undelivered(state: ExecutionState, event: e.OfferUndelivered, now: float) -> Transition:
    return _end_execution(state, "failed", "page_delivery_failed")


@_rule(e.StartNotStored, STARTING, to=(ENDED,))
def _on_start_not_stored(state: ExecutionState, event: e.StartNotStored, now: float) -> Transition:
    return _end_execution(state, "failed", "storage_unavailable")


@_rule(e.Reported, OFFERED, STARTING, to=(ENDED,))
def _on_offer_rejected(state: ExecutionState, event: e.Reported, now: float) -> Transition:
    status: State = "cancelled" if event.report.outcome == "cancelled" else "failed"
    return _end_execution(state, status, event.error_code)


# Reloading.


@_rule(e.ReloadRequested, RUNNING, to=(RELOADING,))
def _on_reload_requested(state: ExecutionState, event: e.ReloadRequested, now: float) -> Transition:
    if not state.policy.allow_reload or state.reload_count or state.cancel_requested:
        return _reject_reload(state, event, now)
    reloading_state = _enter_phase(
        state, RELOADING, now + state.policy.limits.checkpoint_seconds, reload_count=1
    )
    return reloading_state, (e.AnswerReload(event.request_id, allowed=True), e.StoreRecord())


@_rule(e.ReloadRequested, OFFERED, STARTING, RELOADING, MAPPING, ENDED)
def _reject_reload(state: ExecutionState, event: e.ReloadRequested, now: float) -> Transition:
    return state, (e.AnswerReload(event.request_id, allowed=False),)


@_rule(e.PageDisconnected, RELOADING)
def _on_page_unloaded(state: ExecutionState, event: e.PageDisconnected, now: float) -> Transition:
    return replace(state, handler_running=state.handler_running and not event.permanent), ()


@_rule(e.Resumed, RELOADING, to=(OFFERED,))
def _on_resumed(state: ExecutionState, event: e.Resumed, now: float) -> Transition:
    return _send_offer(state, now, handler_running=False)


# Cancellation, interruption and timeouts. A result that is being mapped no longer depends on its page.


@_rule(e.CancelRequested, *_BEFORE_MAPPING, MAPPING, to=(ENDED,))
def _on_cancel_requested(state: ExecutionState, event: e.CancelRequested, now: float) -> Transition:
    if state.certainty == "not_started":
        return _end_execution(state, "cancelled", "", cancel_confirmed=True)
    if not state.accepts_cancel:
        return state, ()
    if state.phase is RUNNING:
        return replace(state, cancel_requested=True), (e.SendAbort(), e.StoreRecord())
    return _end_execution(state, "cancelled", "cancel_unconfirmed", cancel_requested=True)


@_rule(e.PageChanged, *_BEFORE_MAPPING, to=(ENDED,))
def _on_page_changed(state: ExecutionState, event: e.PageChanged, now: float) -> Transition:
    return _end_execution(
        state, "interrupted", "page_or_plugin_changed", cause=event.cause, reason=event.reason
    )


@_rule(e.PageDisconnected, AWAITING_APPROVAL, QUEUED, OFFERED, STARTING, RUNNING, to=(ENDED,))
def _on_page_disconnected(state: ExecutionState, event: e.PageDisconnected, now: float) -> Transition:
    return _end_execution(
        state,
        "interrupted",
        "page_or_plugin_changed",
        cause="page_closed" if event.permanent else "page_disconnected",
        handler_running=state.handler_running and not event.permanent,
    )


@_rule(e.Revoked, *_BEFORE_MAPPING, MAPPING, to=(ENDED,))
def _on_revoked(state: ExecutionState, event: e.Revoked, now: float) -> Transition:
    return _end_execution(state, "interrupted", event.error_code, cause=event.cause)


@_rule(e.TimerExpired, *_BEFORE_MAPPING, MAPPING, to=(ENDED,))
def _on_timer_expired(state: ExecutionState, event: e.TimerExpired, now: float) -> Transition:
    if now < get_next_deadline(state):
        return state, ()
    if now >= state.deadline:
        return _end_execution(state, "timed_out", "execution_timeout")
    if now >= state.phase_deadline:
        if state.phase is MAPPING:
            return _end_execution(state, "failed", "result_processing_failed")
        error_code = "queue_timeout" if state.status == "queued" else "execution_timeout"
        return _end_execution(state, "timed_out", error_code)
    if state.phase is OFFERED:
        return replace(state, next_check_at=math.inf), (e.ReleaseSlot(),)
    return replace(state, next_check_at=now + state.policy.limits.ping_interval_seconds), (e.SendPing(),)


# After the end, when only the lease remains.


@_rule(e.Reported, ENDED)
def _on_late_report(state: ExecutionState, event: e.Reported, now: float) -> Transition:
    if not state.handler_running:
        return state, ()
    is_cancel_confirmed = state.cancel_confirmed or event.report.outcome == "cancelled"
    return replace(state, handler_running=False, cancel_confirmed=is_cancel_confirmed), (e.StoreRecord(),)


@_rule(e.PageDisconnected, ENDED)
def _on_late_disconnect(state: ExecutionState, event: e.PageDisconnected, now: float) -> Transition:
    if not (state.handler_running and event.permanent):
        return state, ()
    return replace(state, handler_running=False), (e.StoreRecord(),)


@_rule(e.Claimed, ENDED)
@_rule(e.Progressed, ENDED)
@_rule(e.PageReconnected, ENDED)
def _on_late_activity(state: ExecutionState, event: e.Event, now: float) -> Transition:
    return state, (e.SendAbort(),)


@_rule(e.Resumed, ENDED)
def _on_late_resume(state: ExecutionState, event: e.Resumed, now: float) -> Transition:
    """Handle a late `Resumed`. The lease's new page never received an offer, so it runs no handler."""
    return replace(state, handler_running=False), (e.StoreRecord(),)
