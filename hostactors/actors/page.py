"""The page actor: one session of one script in one document.

A session can outlive its link. When the page enters the back/forward cache or the route disconnects, the
session waits `session_idle_seconds` for a new link. The actor owns the revision, and forwards its changes and
the page's reports to the scheduler in the order that they occurred.
"""

import math
import secrets
from collections.abc import Awaitable

import msgspec
import trio
from msgspec import Raw
from msgspec.structs import replace

from hostactors.actors import messages as m
from hostactors.actors.mailbox import Mailbox
from hostactors.actors.ports import PagePorts
from hostactors.contract.plugins.catalogue import Plugin
from hostactors.limits.calls import CallLimits
from hostactors.util.errors import RefusedError
from hostactors.util.supervisor import supervise
from hostactors_bridge import protocol
from hostactors_bridge.link import Identity, Link, LinkClosedError
from hostactors_bridge.protocol import Reply


class PageActor:
    def __init__(
        self,
        plugin: Plugin,
        identity: Identity,
        scheduler: Mailbox[m.SchedulerMessage],
        ports: PagePorts,
        limits: CallLimits,
    ) -> None:
        #: Holds one round of messages at most, because `run` waits for nothing else.
        self.mailbox = Mailbox[m.PageMessage]()
        self.state = m.PageState(self.mailbox, plugin, identity, secrets.token_hex(16), identity.url)
        self._scheduler = scheduler
        self._ports = ports
        self._limits = limits
        self._idle_deadline = math.inf
        self._reader_scope = trio.CancelScope()
        self._request_slots = trio.Semaphore(limits.requests_per_page_max)

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                while message := await self.mailbox.receive_before(self._idle_deadline):
                    if not self._handle_message(message, nursery):
                        break
                nursery.cancel_scope.cancel()
        finally:
            self._scheduler.post(m.PageEnded(self.state))
            self._ports.end_session(self.state.session_id)
            if self.state.link:
                self.state.link.close()
            for message in self.mailbox.close():
                if isinstance(message, m.AttachLink):
                    message.link.close()
                elif isinstance(message, m.SendFrame):
                    message.sent.set_result(False)

    def _handle_message(self, message: m.PageMessage, nursery: trio.Nursery) -> bool:
        """Handle `message`. Return False if the session has ended."""
        match message:
            case protocol.Claim() | protocol.Report() | protocol.Progress() | protocol.Reload():
                self._scheduler.post(m.FrameReceived(self.state, message))
            case m.SendFrame(frame, sent):
                sent.set_result(self._send_frame(frame))
            case _ if isinstance(message, protocol.HostFrame):
                self._send_frame(message)
            case protocol.State():
                self._apply_state_frame(message)
            case protocol.Handlers(operations):
                self._update_state(handlers=operations.intersection(self.state.plugin.operations))
            case protocol.Send():
                page = self.state
                nursery.start_soon(supervise, "page message", lambda: self._answer_message(page, message))
            case m.AttachLink(link):
                # The previous link may be lost although its reader has not noticed yet.
                self._detach_link()
                self._idle_deadline, self._reader_scope = math.inf, trio.CancelScope()
                self._update_state(link=link, connected=True)
                nursery.start_soon(self._read_frames, self.state, link, self._reader_scope)
            case m.LinkClosed(link, session_ended) if link is self.state.link:
                if session_ended:
                    return False
                self._detach_link()
            case m.EndSession():
                return False
        return True

    def _detach_link(self) -> None:
        self._reader_scope.cancel()
        self._idle_deadline = trio.current_time() + self._limits.session_idle_seconds
        self._update_state(connected=False)

    def _send_frame(self, frame: protocol.HostFrame) -> bool:
        return self.state.link is not None and self.state.link.send_nowait(frame)

    def _apply_state_frame(self, frame: protocol.State) -> None:
        state, limits = self.state, self._limits
        is_valid = (
            frame.url.startswith(f"{state.identity.origin}/")
            and len(frame.url.encode()) <= limits.url_bytes_max
            and len(frame.context) <= limits.context_chars_max
        )
        if not is_valid:
            # The page's real state is unknown, so it becomes unready.
            frame = protocol.State(frame.id, state.url, state.title)
        is_same = (frame.url, frame.login, frame.context) == state.content_key and frame.ready == state.ready
        self._update_state(
            revision=state.revision if is_same else secrets.token_hex(16),
            url=frame.url,
            title=frame.title[: limits.title_chars_max],
            ready=frame.ready,
            login=frame.login,
            context=frame.context,
            ticket=frame.ticket,
        )
        revision = Raw(msgspec.json.encode({"revision": self.state.revision}))
        self._send_frame(Reply(frame.id, revision) if is_valid else Reply(frame.id, error="invalid_report"))

    def _update_state(self, **changes: object) -> None:
        previous_state, self.state = self.state, replace(self.state, **changes)
        if self.state != previous_state:
            self._scheduler.post(m.PageUpdated(self.state))

    # Child tasks. They change no state, and post their results to the mailbox.

    async def _read_frames(self, page: m.PageState, link: Link, scope: trio.CancelScope) -> None:
        """Read the frames of `link`. Waiting for a capture or a request slot applies back-pressure."""
        with scope:
            try:
                while True:
                    frame = await link.receive_frame()
                    if isinstance(frame, protocol.Capture):
                        await self._post_reply(frame.id, self._serve_capture(page, frame))
                        continue
                    if isinstance(frame, protocol.Send):
                        await self._request_slots.acquire()
                    self.mailbox.post(frame)
            except LinkClosedError as error:
                self.mailbox.post(m.LinkClosed(link, error.session_ended))

    async def _serve_capture(self, page: m.PageState, frame: protocol.Capture) -> bytes:
        return msgspec.json.encode(await self._ports.handle_capture(page.plugin, page, frame))

    async def _answer_message(self, page: m.PageState, frame: protocol.Send) -> None:
        try:
            if len(frame.message) > self._limits.message_bytes_max:
                self.mailbox.post(Reply(frame.id, error="input_too_large"))
            else:
                await self._post_reply(frame.id, self._ports.handle_message(page.plugin, page, frame.message))
        finally:
            self._request_slots.release()

    async def _post_reply(self, request_id: int, response: Awaitable[bytes]) -> None:
        try:
            data = await response
        except RefusedError as error:
            self.mailbox.post(Reply(request_id, error=error.code))
            return
        is_within_limit = len(data) <= self._limits.message_bytes_max
        self.mailbox.post(
            Reply(request_id, Raw(data)) if is_within_limit else Reply(request_id, error="output_too_large")
        )
