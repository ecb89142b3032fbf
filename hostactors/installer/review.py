"""The review that the user approves before a plugin is installed, updated or rolled back."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from hostactors.installations.kinds import ChangeType, InstallationChange
from hostactors_store.plugins import PluginKind

_DIFFERENCES_MAX = 40


class ReviewItem(Struct, rename="camel", frozen=True, kw_only=True):
    plugin_id: str
    kind: PluginKind
    step: ChangeType
    name: str
    version: str
    #: Empty for an installation.
    from_version: str
    location: str
    commit: str
    imported: bool
    permissions: tuple[str, ...]
    gained: list[str]
    lost: list[str]
    #: The fields of the manifest that were `added`, `removed` or `changed`, such as "added operations.list".
    manifest_changes: list[str]
    #: Further reasons for approval, from `KindHandler.list_concerns`.
    concerns: list[str]
    notes: list[str]

    @property
    def needs_approval(self) -> bool:
        return self.step == "install" or bool(self.gained or self.manifest_changes or self.concerns)


class Review(Struct, rename="camel", frozen=True):
    review_id: str
    #: Empty if there is nothing to change.
    items: list[ReviewItem]
    needs_approval: bool
    #: The IDs in a collection that are already installed, and are not modified.
    skipped: list[str]


def make_review_item(change: InstallationChange, concerns: Sequence[str], notes: Sequence[str]) -> ReviewItem:
    new_version = change.after.current
    old_version = change.before.current if change.before and change.before.installed else None
    old_permissions = old_version.permissions if old_version else ()
    return ReviewItem(
        plugin_id=change.after.id,
        kind=change.after.kind,
        step=change.step,
        name=new_version.name,
        version=new_version.version,
        from_version=old_version.version if old_version else "",
        location=new_version.location,
        commit=new_version.commit,
        imported=new_version.imported,
        permissions=new_version.permissions,
        gained=[permission for permission in new_version.permissions if permission not in old_permissions],
        lost=[permission for permission in old_permissions if permission not in new_version.permissions],
        manifest_changes=_diff_manifests(old_version.manifest, new_version.manifest) if old_version else [],
        concerns=list(concerns),
        notes=list(notes),
    )


def _diff_manifests(old_manifest: bytes, new_manifest: bytes) -> list[str]:
    changes = _diff_objects(msgspec.json.decode(old_manifest), msgspec.json.decode(new_manifest), "", depth=2)
    if len(changes) > _DIFFERENCES_MAX:
        changes[_DIFFERENCES_MAX:] = [f"and {len(changes) - _DIFFERENCES_MAX} more"]
    return changes


def _diff_objects(
    old_object: dict[str, Any], new_object: dict[str, Any], prefix: str, depth: int
) -> list[str]:
    differences = []
    for key in old_object | new_object:
        old_value, new_value = old_object.get(key, {}), new_object.get(key, {})
        if depth > 1 and isinstance(old_value, dict) and isinstance(new_value, dict):
            differences += _diff_objects(old_value, new_value, f"{prefix}{key}.", depth - 1)
        elif key not in old_object or key not in new_object:
            differences.append(f"{'added' if key in new_object else 'removed'} {prefix}{key}")
        elif old_value != new_value:
            differences.append(f"changed {prefix}{key}")
    return differences
