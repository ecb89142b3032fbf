"""Installed plugins of both kinds, their versions, and the user's preferences for page plugins."""

from typing import Any, Literal

import msgspec
from apsw import Connection
from msgspec import Struct

PluginKind = Literal["page", "session"]
SourceKind = Literal["builtin", "git", "folder", "archive"]


class Version(Struct, frozen=True, kw_only=True):
    """An immutable snapshot of a plugin's manifest and files."""

    digest: str
    source: SourceKind
    #: The URL or path of the source repository, directory or archive.
    location: str
    commit: str = ""
    name: str
    version: str
    imported: bool = False
    permissions: tuple[str, ...] = ()
    manifest: bytes


class Installation(Struct, frozen=True, kw_only=True):
    id: str
    kind: PluginKind
    #: Starts at 1, and is incremented by every update, rollback, removal and reinstallation.
    revision: int
    installed: bool = True
    current: Version
    previous: Version | None = None


class Preferences(Struct, frozen=True, omit_defaults=True):
    revision: int = 0
    #: None means the manifest's default.
    enabled: bool | None = None
    sites: tuple[str, ...] = ()
    settings: dict[str, Any] = {}
    #: The encrypted settings, which `settings` omits.
    secrets: dict[str, bytes] = {}


_VERSION_COLUMNS = "digest, source, location, git_commit, name, version, imported, permissions, manifest"
_SELECT_USED_VERSION_IDS = (
    "SELECT current FROM plugin_installations UNION SELECT ifnull(previous, 0) FROM plugin_installations"
)


def _decode_version(row: tuple[Any, ...]) -> Version:
    digest, source, location, commit, name, version, imported, permissions, manifest = row
    return Version(
        digest=digest,
        source=source,
        location=location,
        commit=commit,
        name=name,
        version=version,
        imported=bool(imported),
        permissions=msgspec.json.decode(permissions, type=tuple[str, ...]),
        manifest=manifest,
    )


def load_installations(db: Connection) -> list[Installation]:
    """Load every installation, including those of removed plugins."""
    rows = db.execute(
        f"SELECT id, {_VERSION_COLUMNS} FROM plugin_versions WHERE id IN ({_SELECT_USED_VERSION_IDS})"
    )
    versions = {row[0]: _decode_version(row[1:]) for row in rows}
    return [
        Installation(
            id=plugin_id,
            kind=kind,
            revision=revision,
            installed=bool(is_installed),
            current=versions[current_version_id],
            previous=versions.get(previous_version_id),
        )
        for plugin_id, kind, revision, is_installed, current_version_id, previous_version_id in db.execute(
            "SELECT plugin_id, kind, revision, installed, current, previous FROM plugin_installations"
        )
    ]


def list_commit_locations(db: Connection, plugin_id: str, commit: str) -> list[str]:
    """Return every repository from which `commit` of `plugin_id` has been installed."""
    query = "SELECT location FROM plugin_versions WHERE plugin_id = ? AND git_commit = ?"
    return [location for (location,) in db.execute(query, (plugin_id, commit))]


def save_installation(db: Connection, installation: Installation) -> None:
    current_version_id = _save_version(db, installation.id, installation.current)
    previous_version_id = (
        _save_version(db, installation.id, installation.previous) if installation.previous else None
    )
    db.execute(
        "REPLACE INTO plugin_installations VALUES (?, ?, ?, ?, ?, ?)",
        (
            installation.id,
            installation.kind,
            installation.revision,
            installation.installed,
            current_version_id,
            previous_version_id,
        ),
    )


def _save_version(db: Connection, plugin_id: str, version: Version) -> int:
    row_id: int = db.execute(
        f"INSERT INTO plugin_versions (plugin_id, {_VERSION_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT DO UPDATE SET permissions = excluded.permissions RETURNING id",
        (
            plugin_id,
            version.digest,
            version.source,
            version.location,
            version.commit,
            version.name,
            version.version,
            version.imported,
            msgspec.json.encode(version.permissions),
            version.manifest,
        ),
    ).get
    return row_id


def prune_versions(db: Connection) -> set[str]:
    """Delete the unused versions, except those from Git, and return the remaining digests."""
    db.execute(
        f"DELETE FROM plugin_versions WHERE source != 'git' AND id NOT IN ({_SELECT_USED_VERSION_IDS})"
    )
    return {digest for (digest,) in db.execute("SELECT digest FROM plugin_versions")}


def load_preferences(db: Connection) -> dict[str, Preferences]:
    rows = db.execute("SELECT plugin_id, preferences FROM plugin_preferences")
    return {plugin_id: msgspec.json.decode(value, type=Preferences) for plugin_id, value in rows}


def save_preferences(db: Connection, plugin_id: str, preferences: Preferences) -> None:
    db.execute("REPLACE INTO plugin_preferences VALUES (?, ?)", (plugin_id, msgspec.json.encode(preferences)))


def delete_preferences(db: Connection, plugin_id: str) -> None:
    db.execute("DELETE FROM plugin_preferences WHERE plugin_id = ?", (plugin_id,))
