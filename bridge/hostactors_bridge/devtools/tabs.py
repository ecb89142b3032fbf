"""Tracks the frames of each tab, and creates and ends their documents.

A tab has one target for its top frame and one for each out-of-process frame. Targets start paused and are
resumed after their scripts are registered.

When a top frame navigates, DevTools detaches from the old document before it is known whether that enters the
back/forward cache. So a document is *ended* only if it was reloaded, replaced by the same URL, closed or
crashed, or if its frame was removed. Any other is *disconnected* and may be restored.
"""

from collections.abc import Iterator, Sequence

import msgspec
import trio
from msgspec import Raw

from hostactors_bridge.devtools import interception
from hostactors_bridge.devtools.connection import DevToolsStruct, Session
from hostactors_bridge.devtools.content_scripts import ContentScripts
from hostactors_bridge.devtools.scripts import ScriptRegistrations
from hostactors_bridge.devtools.transport import FrameTransport
from hostactors_bridge.documents import BackForwardCache, Document, DocumentLocation, LinkRegistry
from hostactors_bridge.inspection import Inspector
from hostactors_bridge.link import Script
from hostactors_bridge.matching import ParsedUrl, get_origin, is_allowed_on_origin, select_scripts


class _TargetInfo(DevToolsStruct):
    target_id: str
    browser_context_id: str = ""


class _TargetAttachedEvent(DevToolsStruct):
    session_id: str
    target_info: _TargetInfo
    waiting_for_debugger: bool


class _TargetDetachedEvent(DevToolsStruct):
    session_id: str


class _Frame(DevToolsStruct):
    id: str
    loader_id: str
    url: str
    security_origin: str
    domain_and_registry: str = ""
    parent_id: str = ""

    @property
    def site(self) -> str:
        address = ParsedUrl.parse(self.security_origin)
        scheme = self.security_origin.partition(":")[0]
        return f"{scheme}://{self.domain_and_registry or address.host}" if address else ""


class _FrameTree(DevToolsStruct):
    frame: _Frame
    child_frames: tuple[_FrameTree, ...] = ()

    def walk_frames(self) -> Iterator[_Frame]:
        yield self.frame
        for child in self.child_frames:
            yield from child.walk_frames()


class _FrameTreeResult(DevToolsStruct):
    frame_tree: _FrameTree


class _NavigationStartedEvent(DevToolsStruct):
    frame_id: str
    navigation_type: str


class _FrameNavigatedEvent(DevToolsStruct):
    frame: _Frame
    type: str


class _FrameDetachedEvent(DevToolsStruct):
    frame_id: str


class _DialogEvent(DevToolsStruct):
    type: str


class TabRegistry:
    """The registry of one browser's tabs and their DevTools targets."""

    def __init__(
        self,
        browser: Session,
        link_registry: LinkRegistry,
        inspector: Inspector,
        content_scripts: ContentScripts,
        nursery: trio.Nursery,
        *,
        is_unattended: bool,
    ) -> None:
        """With `is_unattended`, dialogs are dismissed automatically, since they would block their page."""
        self.browser = browser
        self.link_registry = link_registry
        self.inspector = inspector
        self.content_scripts = content_scripts
        self.nursery = nursery
        self.is_unattended = is_unattended
        self.targets: dict[str, Target] = {}
        self.refresh_targets()

    def refresh_targets(self) -> None:
        """Apply the host's current scripts and traffic filters to every target."""
        self.scripts = self.link_registry.host.get_scripts()
        self.patterns = interception.build_fetch_patterns(self.inspector.get_filters())
        self.content_scripts.request_refresh()
        for target in self.targets.values():
            target.sync_scripts()

    async def check_content_scripts(self) -> None:
        if await self.content_scripts.detect_removal():
            self.refresh_targets()

    def enable_auto_attach(self, session: Session, parent: Target | None = None) -> None:
        """Attach to the browser's existing and future tabs, or to the frames of `parent`."""

        def on_attached(event: _TargetAttachedEvent) -> None:
            child = Session(session.connection, event.session_id)
            target_id = event.target_info.target_id
            tab = parent.tab if parent else Tab(self, target_id, event.target_info.browser_context_id)
            self.targets[child.id] = Target(child, target_id, tab, parent, is_new=event.waiting_for_debugger)

        session.add_listener("Target.attachedToTarget", _TargetAttachedEvent, on_attached)
        session.add_listener(
            "Target.detachedFromTarget",
            _TargetDetachedEvent,
            lambda event: self.remove_target(event.session_id),
        )
        session.send_command(
            "Target.setAutoAttach",
            autoAttach=True,
            waitForDebuggerOnStart=True,
            flatten=True,
            filter=[{"type": "iframe" if parent else "page"}],
        )

    def remove_target(self, session_id: str) -> None:
        if target := self.targets.pop(session_id, None):
            for child in [candidate for candidate in target.tab.targets if candidate.parent is target]:
                self.remove_target(child.session.id)
            target.close()

    def get_top_targets(self) -> list[Target]:
        return [target for target in self.targets.values() if target.parent is None]


class _FrameDocument(msgspec.Struct):
    """A frame's current document."""

    frame: _Frame
    target: Target
    document: Document | None


class Tab:
    def __init__(self, tabs: TabRegistry, top_id: str, profile: str) -> None:
        self.tabs = tabs
        self.profile = profile
        self.top_id = top_id
        self.targets: list[Target] = []
        self.frames: dict[str, _FrameDocument] = {}
        self.may_be_cached = False
        #: For a tab that the host opened: the requested URL and the URL after redirects.
        self.opened_urls = ("", "")
        self.cache = BackForwardCache(tabs.link_registry.limits)

    def add_frame(self, frame: _Frame, target: Target) -> None:
        top = frame.id == self.top_id
        if top and self.url == frame.url:
            self.may_be_cached = False
        self.remove_frame(frame.id)
        if top:
            self.may_be_cached = False
        document = None
        if any(
            script.bridge and is_allowed_on_origin(script, frame.security_origin, top=top)
            for script in self.tabs.scripts
        ):
            location = DocumentLocation(frame.security_origin, top, "devtools")
            link_registry = self.tabs.link_registry
            transport = FrameTransport(
                target.session, frame.id, location, link_registry, lambda: self._get_site(frame)
            )
            document = transport.document
        self.frames[frame.id] = _FrameDocument(frame, target, document)

    def remove_frame(self, frame_id: str) -> None:
        entry = self.frames.pop(frame_id, None)
        for child_id in [
            frame_document.frame.id
            for frame_document in self.frames.values()
            if frame_document.frame.parent_id == frame_id
        ]:
            self.remove_frame(child_id)
        if entry is None or entry.document is None:
            return
        if self.may_be_cached:
            self.cache.add_document(entry.document)
        else:
            entry.document.end_sessions()

    @property
    def url(self) -> str:
        top = self.frames.get(self.top_id)
        return top.frame.url if top else ""

    @property
    def session_ids(self) -> list[str]:
        documents = (entry.document for entry in self.frames.values() if entry.document)
        return [session_id for document in documents for session_id in document.session_ids]

    @property
    def has_missing_session(self) -> bool:
        """True if a matching script has no link, because it is new or its session was ended."""
        links = self.tabs.link_registry.links
        linked_keys = {links[session_id].script_key for session_id in self.session_ids}
        scripts = select_scripts(self.tabs.scripts, self.url, top=True)
        return any(script.bridge and script.key not in linked_keys for script in scripts)

    def matches_scripts(self, scripts: Sequence[Script]) -> bool:
        frames = (entry.frame for entry in self.frames.values())
        return any(select_scripts(scripts, frame.url, top=frame.id == self.top_id) for frame in frames)

    def _get_site(self, frame: _Frame) -> str:
        """Return the site of `frame`, or an empty string if an ancestor frame is cross-site."""
        if not frame.parent_id:
            return frame.site
        parent = self.frames.get(frame.parent_id)
        return frame.site if parent and self._get_site(parent.frame) == frame.site else ""


class Target:
    def __init__(
        self, session: Session, target_id: str, tab: Tab, parent: Target | None, *, is_new: bool
    ) -> None:
        self.session = session
        self.id = target_id
        self.tab = tab
        self.parent = parent
        self._tabs = tab.tabs
        self._registrations = ScriptRegistrations(session, tab.tabs.link_registry.script_builder)
        self._content_scripts: Sequence[Script] = ()
        self._patterns: list[dict[str, str]] = []
        tab.targets.append(self)

        session.add_listener(
            "Page.frameStartedNavigating", _NavigationStartedEvent, self._on_navigation_started
        )
        session.add_listener("Page.frameNavigated", _FrameNavigatedEvent, self._on_navigated)
        session.add_listener(
            "Page.frameDetached", _FrameDetachedEvent, lambda event: self._remove_owned_frame(event.frame_id)
        )
        session.add_listener("Inspector.targetCrashed", DevToolsStruct, lambda _: self._end_documents())
        session.add_listener("Fetch.requestPaused", interception.RequestPausedEvent, self._on_request_paused)
        if self._tabs.is_unattended:
            session.add_listener("Page.javascriptDialogOpening", _DialogEvent, self._on_dialog)
        session.send_command("Page.enable")
        # A new popup reuses its initial window. An existing page gets only its matching scripts, later.
        self.sync_scripts(immediately=is_new)
        self._tabs.enable_auto_attach(session, self)
        session.send_command("Page.getFrameTree", self._register_existing_frames)
        session.send_command("Runtime.runIfWaitingForDebugger")

    def sync_scripts(self, *, immediately: bool = False) -> None:
        scripts = self._tabs.scripts
        if scripts:
            self._registrations.install_sdk(immediately=immediately)
        applicable_scripts = (script for script in scripts if self.parent is None or script.frames == "all")
        early_scripts = [script for script in applicable_scripts if not script.may_start_late]
        registered_scripts, self._content_scripts = self._tabs.content_scripts.partition_scripts(
            early_scripts, self.tab.profile
        )
        self._registrations.set_allowed_content_scripts(self._content_scripts, immediately=immediately)
        self._registrations.set_scripts(registered_scripts, immediately=immediately)
        if self._patterns != self._tabs.patterns:
            self._patterns = self._tabs.patterns
            if self._patterns:
                self.session.send_command("Fetch.enable", patterns=self._patterns)
            else:
                self.session.send_command("Fetch.disable")

    def close(self) -> None:
        self.tab.targets.remove(self)
        self._end_documents()
        self.session.close()

    def _end_documents(self) -> None:
        if self.parent is None:
            self.tab.may_be_cached = False
            self.tab.cache.evict_all()
        self._remove_owned_frame(self.id)

    def _remove_owned_frame(self, frame_id: str) -> None:
        # A frame that changed process may be reported by its new target before it is detached from this one.
        entry = self.tab.frames.get(frame_id)
        if entry and entry.target is self:
            self.tab.remove_frame(frame_id)

    def _on_navigation_started(self, event: _NavigationStartedEvent) -> None:
        navigation_type = event.navigation_type.lower()
        if event.frame_id == self.tab.top_id and not navigation_type.endswith("samedocument"):
            self.tab.may_be_cached = not navigation_type.startswith("reload")

    def _on_request_paused(self, event: interception.RequestPausedEvent) -> None:
        self._tabs.nursery.start_soon(
            interception.handle_paused_request, self.session, event, self._tabs.inspector
        )

    def _on_navigated(self, event: _FrameNavigatedEvent) -> None:
        if event.type == "BackForwardCacheRestore":
            self.tab.add_frame(event.frame, self)
            self.session.send_command("Page.getFrameTree", self._register_existing_frames)
        else:
            self._initialize_frame(
                event.frame, [script for script in self._tabs.scripts if script.may_start_late]
            )
            if select_scripts(self._content_scripts, event.frame.url, top=self.parent is None):
                self._tabs.nursery.start_soon(self._tabs.check_content_scripts)

    def _register_existing_frames(self, result: Raw | None) -> None:
        """Register the documents that predate this target or were restored with the top frame."""
        for frame in (
            msgspec.json.decode(result, type=_FrameTreeResult).frame_tree.walk_frames() if result else ()
        ):
            entry = self.tab.frames.get(frame.id)
            if entry is None or entry.frame.loader_id != frame.loader_id:
                self._initialize_frame(frame, self._tabs.scripts)

    def _initialize_frame(self, frame: _Frame, pending_scripts: Sequence[Script]) -> None:
        scripts = select_scripts(pending_scripts, frame.url, top=frame.id == self.tab.top_id)
        self._registrations.inject_scripts(scripts, get_origin(frame.url))
        self.tab.add_frame(frame, self)

    def _on_dialog(self, dialog: _DialogEvent) -> None:
        self.session.send_command("Page.handleJavaScriptDialog", accept=dialog.type == "beforeunload")
