"""Starts and ends page actors. This is the routes' `PageHost`."""

from collections.abc import Sequence

from hostactors.actors.access import AccessPolicy
from hostactors.actors.messages import AttachLink, EndSession
from hostactors.actors.page import PageActor
from hostactors.actors.ports import PagePorts
from hostactors.actors.scheduler import SchedulerActor
from hostactors.limits.calls import CallLimits
from hostactors.util.supervisor import Supervisor
from hostactors_bridge.link import Identity, Link, Script


class PageRegistry:
    def __init__(
        self, access: AccessPolicy, scheduler: SchedulerActor, ports: PagePorts, limits: CallLimits
    ) -> None:
        self._access = access
        self._scheduler = scheduler
        self._ports = ports
        self._limits = limits
        self._supervisor = Supervisor()
        #: By session ID, oldest first.
        self._actors: dict[str, PageActor] = {}

    async def run(self) -> None:
        await self._supervisor.run()

    def get_scripts(self) -> Sequence[Script]:
        return self._access.catalogue.scripts

    def accept_link(self, link: Link) -> None:
        identity = link.identity
        actor = self._actors.get(identity.session_id) or self._start_actor(identity)
        is_accepted = (
            actor is not None
            and _get_script_key(identity) == _get_script_key(actor.state.identity)
            and actor.mailbox.post(AttachLink(link))
        )
        if not is_accepted:
            link.close()

    def end_session(self, session_id: str) -> None:
        if actor := self._actors.pop(session_id, None):
            actor.mailbox.post(EndSession())

    def end_outdated_sessions(self) -> None:
        """End the sessions of each plugin that the current catalogue has changed, disabled or removed."""
        for session_id, actor in list(self._actors.items()):
            plugin = self._access.catalogue.plugins.get(actor.state.plugin.id)
            if plugin is None or plugin.generation != actor.state.plugin.generation:
                self.end_session(session_id)

    def _start_actor(self, identity: Identity) -> PageActor | None:
        plugin = self._access.catalogue.plugins.get(identity.plugin_id)
        if plugin is None or plugin.generation != identity.generation or not self._ensure_capacity(plugin.id):
            return None
        actor = PageActor(plugin, identity, self._scheduler.mailbox, self._ports, self._limits)
        self._actors[identity.session_id] = actor
        self._supervisor.start_task(self._run_actor, actor)
        return actor

    def _ensure_capacity(self, plugin_id: str) -> bool:
        """At the plugin's session limit, evict an idle session. Return False if there is none."""
        pages = [actor.state for actor in self._actors.values() if actor.state.plugin.id == plugin_id]
        if len(pages) < self._limits.sessions_per_plugin_max:
            return True
        idle_pages = [page for page in pages if not self._scheduler.has_active_executions(page)]
        if idle_pages:
            self.end_session(min(idle_pages, key=lambda page: page.connected).session_id)
        return bool(idle_pages)

    async def _run_actor(self, actor: PageActor) -> None:
        try:
            await actor.run()
        finally:
            if self._actors.get(actor.state.session_id) is actor:
                del self._actors[actor.state.session_id]


def _get_script_key(identity: Identity) -> tuple[str, str, str]:
    return identity.plugin_id, identity.script_id, identity.origin
