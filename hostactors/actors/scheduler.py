"""The scheduler actor: assigns calls to pages, and owns the slots, queues, leases and reload checkpoints.

Every page state change and every frame about an execution passes through its mailbox, which gives them one
order. It allocates free slots after each message, so it needs no polling.
"""

import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import trio

from hostactors.actors import messages as m
from hostactors.actors import selection
from hostactors.actors.access import AccessPolicy
from hostactors.actors.changes import ChangeNotifier
from hostactors.actors.cursors import Cursors, make_cursor_error
from hostactors.actors.mailbox import Mailbox
from hostactors.actors.page_directory import PageDirectory
from hostactors.contract import events
from hostactors.contract.requests import PageCall
from hostactors.contract.slot_allocator import Reservation, SlotAllocator
from hostactors.limits.calls import CallLimits
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import NextStep
from hostactors_bridge import protocol
from hostactors_store.records import Cause

log = logging.getLogger(__name__)

#: While an execution waits for the disk, its page's events are dropped above these mailbox lengths. The
#: next heartbeat repeats a dropped progress value, and only a page that floods reaches the second limit.
_PENDING_PROGRESS_MAX = 16
_PENDING_EVENTS_MAX = 256

_FREE_PAGE = NextStep(
    "Wait for it, reload the tab, or free it in `hostactors console`.",
    "Wait for it, or ask the user to reload the tab.",
    "Wait for it, reload the tab, or free it.",
)


@dataclass(slots=True, eq=False, kw_only=True)
class _Reservation(Reservation):
    execution: m.ExecutionHandle
    allocator: SlotAllocator[_Reservation]
    #: The page as it was when assigned, or None for a tool.
    page: m.PageState | None
    #: The execution has ended, but its handler may still be running.
    lease_is_stale: bool = False


def add_item_index(index: int, error: RefusedError) -> RefusedError:
    """Return the error for a batch whose item at `index` was refused with `error`."""
    return RefusedError(error.code, f"items[{index}]: {error.cause}", error.next_step)


class SchedulerActor:
    def __init__(
        self,
        pages: PageDirectory,
        access: AccessPolicy,
        changes: ChangeNotifier,
        limits: CallLimits,
        now_ms: Callable[[], int],
    ) -> None:
        #: Holds one round of messages at most, because `run` waits for nothing else.
        self.mailbox = Mailbox[m.SchedulerMessage]()
        self.pages = pages
        self.cursors = Cursors(limits, now_ms)
        self._access = access
        self._changes = changes
        self._limits = limits
        self._page_slots = SlotAllocator[_Reservation](limits.pages)
        self._worker_slots = SlotAllocator[_Reservation](limits.workers)
        self._reload_tickets: dict[_Reservation, str] = {}
        self._is_stopping = False

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                try:
                    self._handle_message(await self.mailbox.receive(), nursery)
                    self._dispatch_executions()
                except Exception:
                    log.exception("the scheduler failed to handle a message")

    # Read-only queries, for any task.

    def find_stale_lease(self, session_id: str) -> str | None:
        """Return the ID of the ended execution that still holds the page's lease."""
        reservations = self._page_slots.list_reservations(session_id)
        return next((reservation.id for reservation in reservations if reservation.lease_is_stale), None)

    def has_active_executions(self, page: m.PageState) -> bool:
        """Return whether the page session has active executions.

        A stale lease counts only on a connected page, so a disconnected tab cannot displace it.
        """
        reservations = self._page_slots.list_reservations(page.session_id)
        return any(page.connected or not reservation.lease_is_stale for reservation in reservations)

    def is_idle(self) -> bool:
        return not self._reload_tickets and self._page_slots.is_empty() and self._worker_slots.is_empty()

    # Messages.

    def _handle_message(self, message: m.SchedulerMessage, nursery: trio.Nursery) -> None:
        match message:
            case m.FrameReceived(page, frame):
                self._forward_frame(page, frame)
            case m.ReservationMessage(execution_id):
                if reservation := self._find_reservation(execution_id):
                    self._update_reservation(reservation, message, nursery)
            case m.Reserve(items, reply_to):
                try:
                    reply_to.post(m.Reserved(self._reserve_items(items)))
                except Exception as error:
                    reply_to.post(m.ReservationFailed(error))
            case m.PageUpdated(page):
                self._update_page(page)
            case m.PageEnded(page):
                self._remove_page(page)
            case m.AccessChanged():
                for reservation in self._iterate_reservations():
                    self._apply_access_policy(reservation)
            case m.DelayEnded(site):
                for allocator in (self._page_slots, self._worker_slots):
                    if site in allocator.delay_counts:
                        allocator.end_delay(site)
                        _notify_delay(allocator, site)
            case m.Shutdown(reply):
                self._is_stopping = True
                executions = [reservation.execution for reservation in self._iterate_reservations()]
                for execution in executions:
                    execution.mailbox.post(events.Revoked("host_stopped"))
                reply.set_result(executions)

    def _update_reservation(
        self, reservation: _Reservation, message: m.ReservationMessage, nursery: trio.Nursery
    ) -> None:
        allocator = reservation.allocator
        match message:
            case m.Release(_, blocking_reason, retry_after_seconds):
                self._reload_tickets.pop(reservation, None)
                allocator.release(reservation)
                if blocking_reason:
                    event = events.PageChanged("earlier_call_blocked", blocking_reason)
                    self._notify_page_executions(reservation.target_id, event)
                if retry_after_seconds:
                    allocator.begin_delay(reservation.site)
                    _notify_delay(allocator, reservation.site)
                    nursery.start_soon(self._wait_for_delay, reservation.site, retry_after_seconds)
                if reservation.lease_is_stale:
                    self._changes.notify("pages")
            case m.MarkLeaseStale():
                self._reload_tickets.pop(reservation, None)
                reservation.lease_is_stale = True
                self._changes.notify("pages")
            case m.Approve() if reservation.approval == "pending":
                reservation.execution.mailbox.post(events.Approved())
                allocator.approve(reservation)
            case m.ReleaseUnclaimedSlot():
                allocator.release_unclaimed_slot(reservation)
            case m.OpenCheckpoint(_, ticket):
                self._reload_tickets[reservation] = ticket

    async def _wait_for_delay(self, site: str, seconds: float) -> None:
        await trio.sleep(min(seconds, self._limits.site_delay_seconds_max))
        self.mailbox.post(m.DelayEnded(site))

    def _apply_access_policy(self, reservation: _Reservation) -> None:
        execution, catalogue = reservation.execution, self._access.catalogue
        record, operation = execution.record, execution.operation
        mode = self._access.get_mode(record.source, record.plugin_id, record.operation_id)
        plugin = catalogue.plugins.get(record.plugin_id)
        cause: Cause = ""
        if operation and plugin is None:
            cause = "plugin_disabled" if record.plugin_id in catalogue.installed else "plugin_removed"
        elif operation and plugin and plugin.generation != operation.plugin.generation:
            cause = "plugin_changed"
        elif mode == "off":
            cause = "automation_disabled"
        if cause:
            execution.mailbox.post(events.Revoked("page_or_plugin_changed", cause))
        elif mode == "ask" and reservation.allocator.require_approval(reservation):
            execution.mailbox.post(events.ApprovalRequired())

    def _find_reservation(self, execution_id: str) -> _Reservation | None:
        reservation = self._page_slots.reservations.get(execution_id)
        return reservation or self._worker_slots.reservations.get(execution_id)

    def _iterate_reservations(self) -> Iterator[_Reservation]:
        yield from self._page_slots.reservations.values()
        yield from self._worker_slots.reservations.values()

    # Admission and dispatch.

    def _reserve_items(self, items: Collection[m.ReserveItem]) -> list[m.Assignment]:
        if self._is_stopping:
            raise RefusedError("service_stopping", "The host is stopping. Repeat the call to restart it.")
        reservations = []
        for item in items:
            try:
                reservations.append(self._create_reservation(item))
            except RefusedError as error:
                record = item.execution.record
                raise add_item_index(record.index, error) if record.batch_id else error from None
        if scope := reservations[0].allocator.reserve(reservations):
            message = (
                f"This {scope} has reached its limit of unfinished calls. Wait for some, or cancel some."
            )
            raise RefusedError("queue_full", message)
        self._dispatch_executions(excluded_reservations=reservations)
        return [
            m.Assignment(reservation.page, _list_initial_events(reservation)) for reservation in reservations
        ]

    def _create_reservation(self, item: m.ReserveItem) -> _Reservation:
        execution, record = item.execution, item.execution.record
        # The mode may have changed since the request was validated.
        mode = self._access.require_access(record.source, record.plugin_id, record.operation_id)
        if execution.operation:
            page = self._select_page(item)
            allocator, target_id, site = self._page_slots, page.session_id, page.identity.origin
        else:
            page, allocator = None, self._worker_slots
            target_id = site = f"{record.plugin_id} {record.bot}"
        return _Reservation(
            execution.id,
            record.plugin_id,
            target_id,
            site,
            "pending" if mode == "ask" else "not_required",
            execution=execution,
            allocator=allocator,
            page=page,
        )

    def _select_page(self, item: m.ReserveItem) -> m.PageState:
        request, operation, cursor = item.execution.request, item.execution.operation, item.cursor
        assert operation and isinstance(request, PageCall)
        session_id = request.page_session_id or (cursor.session_id if cursor else "")
        pages = self.pages.list_pages(request.plugin_id)
        page = selection.select_page(operation, pages, session_id, request.profile)
        if holder_id := self.find_stale_lease(page.session_id):
            message = f"The tab has not confirmed that execution {holder_id} stopped."
            raise RefusedError("page_busy_unknown", message, _FREE_PAGE)
        if item.deferred_error:
            raise item.deferred_error
        if cursor and (cursor.session_id, cursor.revision) != (page.session_id, page.revision):
            raise make_cursor_error(read_only=item.execution.record.read_only)
        return page

    def _dispatch_executions(self, excluded_reservations: Collection[_Reservation] = ()) -> None:
        for reservation, ticket in list(self._reload_tickets.items()):
            self._resume_checkpoint(reservation, ticket)
        for allocator in (self._page_slots, self._worker_slots):
            for reservation in allocator.allocate_slots():
                if reservation not in excluded_reservations:
                    event = events.Claimed() if reservation.claimed else events.Dispatched()
                    reservation.execution.mailbox.post(event)

    def _resume_checkpoint(self, reservation: _Reservation, ticket: str) -> None:
        """Move the lease to the first page that has `ticket` and matches the page that reloaded."""
        operation, old_page = reservation.execution.operation, reservation.page
        assert operation and old_page
        for page in selection.filter_by_script(operation, self.pages.list_pages(reservation.plugin_id)):
            if (
                page.ticket == ticket
                and page.session_id != old_page.session_id
                and page.content_key == old_page.content_key
                and page.identity.profile == old_page.identity.profile
                and selection.get_unavailable_reason(operation, page) is None
                and self._page_slots.move_lease(reservation, page.session_id)
            ):
                del self._reload_tickets[reservation]
                reservation.page = page
                reservation.execution.mailbox.post(m.ResumeOnPage(page))
                return

    # Pages.

    def _forward_frame(self, page: m.PageState, frame: m.ExecutionFrame) -> None:
        reservation = self._page_slots.reservations.get(frame.execution_id)
        if not (
            reservation
            and reservation.page
            and (reservation.target_id, reservation.page.revision) == (page.session_id, frame.revision)
        ):
            if isinstance(frame, protocol.Reload):
                page.mailbox.post(protocol.Reply(frame.id, error="execution_unavailable"))
            elif not isinstance(frame, protocol.Report):
                page.mailbox.post(protocol.Abort(frame.execution_id, frame.revision))
            return
        match frame:
            case protocol.Claim():
                if self._page_slots.claim(reservation):
                    reservation.execution.mailbox.post(events.Claimed())
            case protocol.Report():
                _post_page_event(reservation, events.Reported(frame))
            case protocol.Progress(progress=progress):
                percentage = progress if progress is not None and 0 <= progress <= 100 else None
                _post_page_event(reservation, events.Progressed(percentage), _PENDING_PROGRESS_MAX)
            case protocol.Reload():
                _post_page_event(reservation, events.ReloadRequested(frame.id))

    def _update_page(self, page: m.PageState) -> None:
        previous_page = self.pages.find_page(page.identity.plugin_id, page.session_id) or page
        self.pages.set_page(page)
        if page.revision != previous_page.revision:
            self.cursors.remove_page(page.session_id)
            reason = "login_required" if page.login == "required" else ""
            event = events.PageChanged(_get_change_cause(previous_page, page), reason)
            for reservation in self._page_slots.list_reservations(page.session_id):
                # A page that unloads for its reload may report that it is no longer ready.
                if reservation not in self._reload_tickets or page.content_key != previous_page.content_key:
                    _post_page_event(reservation, event)
        if page.connected and not previous_page.connected:
            self._notify_page_executions(page.session_id, events.PageReconnected())
        if previous_page.connected and not page.connected:
            self._notify_page_executions(page.session_id, events.PageDisconnected(permanent=False))
            self._page_slots.suspend_target(page.session_id)
        self._changes.notify("pages")

    def _remove_page(self, page: m.PageState) -> None:
        """Remove the ended `page`, matched by mailbox because a newer actor may have its session ID."""
        current_page = self.pages.find_page(page.identity.plugin_id, page.session_id)
        if current_page and current_page.mailbox is page.mailbox:
            self.pages.remove_page(page)
            self.cursors.remove_page(page.session_id)
            self._page_slots.suspend_target(page.session_id)
            self._changes.notify("pages")
        for reservation in self._page_slots.list_reservations(page.session_id):
            if reservation.page and reservation.page.mailbox is page.mailbox:
                reservation.execution.mailbox.post(events.PageDisconnected(permanent=True))

    def _notify_page_executions(self, session_id: str, event: events.Event) -> None:
        for reservation in self._page_slots.list_reservations(session_id):
            _post_page_event(reservation, event)


def _post_page_event(
    reservation: _Reservation, event: events.Event, pending_max: int = _PENDING_EVENTS_MAX
) -> None:
    if reservation.execution.mailbox.pending_count < pending_max:
        reservation.execution.mailbox.post(event)


def _notify_delay(allocator: SlotAllocator[_Reservation], site: str) -> None:
    for reservation in allocator.reservations.values():
        if reservation.site == site:
            reservation.execution.mailbox.post(events.DelayChanged(site in allocator.delay_counts))


def _list_initial_events(reservation: _Reservation) -> list[events.Event]:
    if reservation.leased:
        return [events.Dispatched()]
    delay = events.DelayChanged(reservation.site in reservation.allocator.delay_counts)
    return [delay, events.ApprovalRequired()] if reservation.approval == "pending" else [delay]


def _get_change_cause(previous_page: m.PageState, current_page: m.PageState) -> Cause:
    if current_page.login != previous_page.login:
        return "login_changed"
    if current_page.url != previous_page.url:
        return "url_changed"
    return "context_changed" if current_page.context != previous_page.context else "readiness_changed"
