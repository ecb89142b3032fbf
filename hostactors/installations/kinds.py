"""The interface between the installer and each kind of plugin."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

from apsw import Connection
from msgspec import Struct

from hostactors.contract.plugins.package import Package
from hostactors_store.plugins import Installation, PluginKind

ChangeType = Literal["install", "update", "rollback", "remove"]


class InstallationChange(Struct, frozen=True):
    step: ChangeType
    #: For an installation, None or the record of an earlier removal.
    before: Installation | None
    after: Installation


class KindHandler(Protocol):
    @property
    def name(self) -> PluginKind: ...

    def read_package(self, directory: Path) -> Package | None:
        """Read and validate the plugin in `directory`. Return None if it has no manifest of this kind.

        Called in a worker thread. Raise `RefusedError` if the plugin is invalid.
        """

    def list_concerns(self, change: InstallationChange) -> Sequence[str]:
        """Return the reasons, as sentences, why the proposed `change` needs the user's approval."""

    def record_change(self, db: Connection, change: InstallationChange) -> None:
        """Write this kind's rows for `change`. Called on the store's thread, in the same transaction."""

    def apply_changes(self, changes: Sequence[InstallationChange]) -> None:
        """Update in-memory state. Called after the commit, atomically with the update of the registry."""


class PluginStateOwner(Protocol):
    """A component with state by plugin ID that a later plugin with the same ID must not inherit."""

    def delete_plugin_state(self, db: Connection, plugin_id: str) -> None:
        """Delete the stored state, in the transaction that installs or removes the plugin."""

    def discard_plugin_state(self, plugin_id: str) -> None:
        """Discard the in-memory state, after that transaction has committed."""
