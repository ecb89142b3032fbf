"""Decides which operations a caller may run and see, from the manifests and the user's switches."""

from typing import Literal, Self

import trio
from apsw import Connection
from msgspec import Struct

from hostactors.contract.plugins.catalogue import Catalogue, Operation
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import ALLOW_AUTOMATION, ENABLE_PLUGIN, SEE_OPERATIONS
from hostactors_store import Store, settings
from hostactors_store.records import Source

Mode = Literal["off", "on", "ask"]


class Switches(Struct, omit_defaults=True, frozen=True):
    """The user's automation overrides for one plugin."""

    plugin: Mode | None = None
    operations: dict[str, Mode] = {}


class AccessPolicy:
    """The automation policy. Change it through `ExecutionService`, which updates active executions."""

    def __init__(self, store: Store, catalogue: Catalogue, switches: dict[str, Switches]) -> None:
        self.catalogue = catalogue
        #: By plugin ID.
        self.switches = switches
        self._store = store
        self._write_lock = trio.Lock()

    @classmethod
    async def load(cls, store: Store, catalogue: Catalogue) -> Self:
        return cls(store, catalogue, await store.read(_load_switches))

    def get_mode(self, source: Source, plugin_id: str, operation_id: str, *, default: bool = True) -> Mode:
        """Return the automation mode that applies to calls from `source`.

        `off` for the plugin overrides everything; otherwise the most specific setting applies. `default`
        replaces the manifest's `automation` for a tool, and for an operation that no longer exists.
        """
        switches = self.switches.get(plugin_id)
        if source == "desktop":
            return "on"
        if switches and switches.plugin == "off":
            return "off"
        if switches and (mode := switches.operations.get(operation_id) or switches.plugin):
            return mode
        plugin = self.catalogue.installed.get(plugin_id)
        definition = plugin and plugin.manifest.operations.get(operation_id)
        return "on" if (definition.automation if definition else default) else "off"

    def is_visible_to(self, viewer: Source, plugin_id: str, operation_id: str, source: Source) -> bool:
        """Return whether `viewer` may see the operation's executions that `source` submitted.

        A program can still read the outcome of its own calls after their plugin has been removed.
        """
        return self.get_mode(viewer, plugin_id, operation_id, default=source == "automation") != "off"

    def require_access(self, source: Source, plugin_id: str, operation_id: str) -> Mode:
        """Return `on` or `ask`, or raise `automation_disabled`."""
        mode = self.get_mode(source, plugin_id, operation_id)
        if mode == "off":
            message = f"Automation is off for {plugin_id} {operation_id}."
            raise RefusedError("automation_disabled", message, ALLOW_AUTOMATION)
        return mode

    def require_operation(self, source: Source, plugin_id: str, operation_id: str) -> Operation:
        """Return the operation, or raise `operation_unavailable` or `automation_disabled`."""
        operation = self.catalogue.get_operation(plugin_id, operation_id)
        if operation is None:
            if plugin_id in self.catalogue.installed and plugin_id not in self.catalogue.plugins:
                message, next_step = f"{plugin_id} is disabled.", ENABLE_PLUGIN.format(plugin_id=plugin_id)
            else:
                message, next_step = f"{plugin_id} has no operation {operation_id}.", SEE_OPERATIONS
            raise RefusedError("operation_unavailable", message, next_step)
        self.require_access(source, plugin_id, operation_id)
        return operation

    async def set_switch(self, plugin_id: str, operation_id: str, mode: Mode | None) -> None:
        """Store an override: the plugin's if `operation_id` is empty. A `mode` of None removes it."""

        def save_switch(db: Connection) -> Switches:
            stored_switches = _load_switches(db)
            previous_switches = stored_switches.get(plugin_id, Switches())
            operations = {
                name: value for name, value in previous_switches.operations.items() if name != operation_id
            }
            if operation_id and mode:
                operations[operation_id] = mode
            stored_switches[plugin_id] = Switches(
                previous_switches.plugin if operation_id else mode, operations
            )
            settings.save_setting(db, "automation", stored_switches)
            return stored_switches[plugin_id]

        async with self._write_lock:
            self.switches[plugin_id] = await self._store.write(save_switch)

    def delete_plugin_state(self, db: Connection, plugin_id: str) -> None:
        """Delete the plugin's stored switches, in the installer's transaction."""
        stored_switches = _load_switches(db)
        if stored_switches.pop(plugin_id, None):
            settings.save_setting(db, "automation", stored_switches)

    def discard_plugin_state(self, plugin_id: str) -> None:
        """Discard the plugin's cached switches, after the installer's commit."""
        self.switches.pop(plugin_id, None)


def _load_switches(db: Connection) -> dict[str, Switches]:
    return settings.load_setting(db, "automation", dict[str, Switches]) or {}
