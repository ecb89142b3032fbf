"""The resource catalogue. Secret headers stay in memory; URL tokens and other headers are encrypted.

A publication reads, merges and writes in one store job, so concurrent publications cannot overwrite each
other's tracks. As a result, only the store's thread accesses the secret headers.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from apsw import Connection
from msgspec import Struct
from msgspec.structs import replace

from hostactors.actors.changes import ChangeNotifier
from hostactors.auth.vault import KEY_FILE_NAME, Vault
from hostactors.contract.plugins.catalogue import Plugin
from hostactors.limits.downloads import DownloadLimits
from hostactors.resources import chunked_reads, resources
from hostactors.resources.encryption import decrypt_entry, encrypt_entry
from hostactors.util.clock import now_ms
from hostactors.util.errors import RefusedError
from hostactors_store import Store
from hostactors_store import resources as stored
from hostactors_store.resources import Entry, Lifecycle, Origin, Resource, Track


class ResourcePage(Struct, rename="camel", frozen=True):
    items: list[Resource]
    total: int
    record_count: int
    next_offset: int


class Publication(Struct, frozen=True):
    plugin: Plugin
    origin: Origin
    resources: Sequence[Resource]
    #: If True, an invalid resource or a missing parent fails the publication. Otherwise it is skipped.
    strict: bool


class Catalogue:
    def __init__(self, store: Store, vault: Vault, changes: ChangeNotifier, limits: DownloadLimits) -> None:
        self._store = store
        self._vault = vault
        self._changes = changes
        self._limits = limits
        #: All headers of each track that has a secret header, by resource ID and track ID.
        self._secret_headers: dict[str, dict[str, dict[str, str]]] = {}

    async def get_entry(self, resource_id: str) -> Entry | None:
        """Return the complete resource, which is `withheld` if a restart has lost its secret headers.

        Raise `RefusedError` if it cannot be decrypted.
        """
        entry = await self._store.read(lambda db: self._load_entry(db, resource_id))
        if entry and entry.ciphertext:
            raise RefusedError(
                "secret_unreadable",
                f"The resource's URL cannot be decrypted, because {KEY_FILE_NAME} in the data directory is "
                "missing, damaged or was replaced. Restore that file, or resolve the resource again.",
            )
        return entry

    async def get_redacted(self, resource_id: str) -> Resource | None:
        """Return the redacted resource, which does not require the encryption key."""
        return await self._store.read(lambda db: _load_redacted(db, resource_id))

    async def list_children(self, resource_id: str) -> list[Resource]:
        """Return the redacted children, in collection order."""
        return await self._load_children([resource_id])

    async def list_page(
        self, offset: int, limit: int, hidden_plugin_ids: Collection[str] = ()
    ) -> ResourcePage:
        ids = await self._store.read(lambda db: stored.list_root_ids(db, offset, limit, hidden_plugin_ids))
        total, record_count = await self._store.read(lambda db: stored.count_resources(db, hidden_plugin_ids))
        items = await self._attach_descendants(
            await chunked_reads.read_records(self._store, ids, _load_redacted)
        )
        end = offset + len(ids)
        return ResourcePage(items, total, record_count, end if end < total else 0)

    async def get_tree(self, resource: Resource) -> Resource:
        """Return the redacted `resource` with `children` populated recursively."""
        [tree] = await self._attach_descendants([resources.redact_resource(resource, now_ms())])
        return tree

    async def _attach_descendants(self, parents: list[Resource], depth: int = 0) -> list[Resource]:
        if not parents or depth == self._limits.collection_depth_max:
            return parents
        children_by_parent = defaultdict[str, list[Resource]](list)
        for child in await self._attach_descendants(
            await self._load_children([parent.id for parent in parents]), depth + 1
        ):
            children_by_parent[child.parent_id].append(child)
        return [replace(parent, children=tuple(children_by_parent[parent.id])) for parent in parents]

    async def _load_children(self, parent_ids: Sequence[str]) -> list[Resource]:
        ids: list[str] = []
        for chunk in chunked_reads.split_chunks(parent_ids):
            ids += await self._store.read(functools.partial(stored.list_child_ids, parent_ids=chunk))
        return resources.sort_children(await chunked_reads.read_records(self._store, ids, _load_redacted))

    async def stage_resources(self, publication: Publication) -> list[Entry]:
        """Return the entries that `publish_resources` would store, without storing them."""
        return await self._store.read(lambda db: self._stage_entries(db, publication))

    async def publish_resources(
        self, publication: Publication, on_write: Callable[[Connection, list[Entry]], object] | None = None
    ) -> list[Entry]:
        """Merge and store the resources, and return their entries. `on_write` runs in the transaction."""

        def write_entries(db: Connection) -> list[Entry]:
            entries = self._stage_entries(db, publication)
            if on_write is not None:
                on_write(db, entries)
            self._save_entries(db, entries)
            return entries

        entries = await self._store.write(write_entries, sync=publication.strict)
        if entries:
            self._changes.notify("resources")
        return entries

    async def refresh_entry(self, plugin: Plugin, entry: Entry, refreshed_resource: Resource) -> Entry:
        """Replace the resource of `entry` with `refreshed_resource`, preserving its identity fields."""
        old_resource, now = entry.resource, now_ms()
        lifecycle = replace(
            old_resource.lifecycle,
            updated_at=now,
            last_resolved_at=now,
            expires_at=refreshed_resource.lifecycle.expires_at,
        )
        identity = ("id", "group_key", "parent_group_key", "parent_id", "dedupe_key", "source", "children")
        resource = resources.derive_fields(
            replace(
                refreshed_resource,
                lifecycle=lifecycle,
                **{name: getattr(old_resource, name) for name in identity},
            )
        )
        resources.validate_resource(plugin, resource)
        new_entry = Entry(resource, entry.origin)
        await self._store.write(lambda db: self._save_entries(db, [new_entry]), sync=False)
        self._changes.notify("resources")
        return new_entry

    async def remove_resources(self, resource_ids: Collection[str]) -> int:
        removed_ids = await self._store.write(
            lambda db: self._delete_secrets(stored.delete_resources(db, resource_ids))
        )
        self._changes.notify("resources")
        return removed_ids

    # On the store's thread.

    def _load_entry(self, db: Connection, resource_id: str) -> Entry | None:
        entry, secrets = stored.load_entry(db, resource_id), self._secret_headers.get(resource_id)
        entry = entry and decrypt_entry(self._vault, entry)
        if entry is None or entry.ciphertext or secrets is None:
            return entry
        tracks = tuple(
            replace(track, headers=secrets.get(track.id, track.headers)) for track in entry.resource.tracks
        )
        return Entry(replace(entry.resource, tracks=tracks), entry.origin)

    def _stage_entries(self, db: Connection, publication: Publication) -> list[Entry]:
        staged_entries: dict[str, Entry] = {}

        def find_entry(resource_id: str) -> Entry | None:
            return staged_entries.get(resource_id) or self._load_entry(db, resource_id)

        for published_resource in publication.resources:
            resource = resources.assign_identity(publication.plugin, published_resource)
            existing_entry = find_entry(resource.id)
            if existing_entry and existing_entry.ciphertext:
                existing_entry = None  # It cannot be decrypted, so it is replaced instead of merged.
            # A duplicate is skipped unless it restores secret headers that were lost in a restart.
            if existing_entry and not resource.group_key and not existing_entry.withheld:
                continue
            try:
                entry = self._merge_entry(publication, existing_entry, resource)
                self._check_ancestry(entry.resource, find_entry)
            except RefusedError:
                if publication.strict:
                    raise
            else:
                staged_entries[resource.id] = entry
        parents = (entry.resource.parent_id for entry in staged_entries.values())
        if publication.strict and not all(find_entry(parent) for parent in parents if parent):
            raise RefusedError(
                "invalid_resource", "A resource is invalid: its parentGroupKey matches no resource."
            )
        return list(staged_entries.values())

    @staticmethod
    def _merge_entry(publication: Publication, existing_entry: Entry | None, resource: Resource) -> Entry:
        now = now_ms()
        if existing_entry:
            resource = resources.merge_resources(existing_entry.resource, resource)
            lifecycle = replace(resource.lifecycle, updated_at=now)
        else:
            lifecycle = Lifecycle(1, now, now, resource.lifecycle.expires_at, availability="available")
        resource = resources.derive_fields(replace(resource, lifecycle=lifecycle))
        resources.validate_resource(publication.plugin, resource)
        return Entry(resource, publication.origin, withheld=bool(existing_entry and existing_entry.withheld))

    def _check_ancestry(self, resource: Resource, find_entry: Callable[[str], Entry | None]) -> None:
        parent_id, depth_max = resource.parent_id, self._limits.collection_depth_max
        for _ in range(depth_max):
            if parent_id == resource.id:
                break
            if not parent_id or (parent := find_entry(parent_id)) is None:
                return
            parent_id = parent.resource.parent_id
        raise RefusedError(
            "invalid_resource",
            f"A resource is invalid: its ancestors form a cycle, or exceed {depth_max} levels.",
        )

    def _save_entries(self, db: Connection, entries: Sequence[Entry]) -> None:
        for entry in entries:
            resource = entry.resource
            tracks = tuple(map(_remove_secret_headers, resource.tracks))
            secrets = {
                old_track.id: old_track.headers
                for old_track, new_track in zip(resource.tracks, tracks, strict=True)
                if old_track != new_track
            }
            withheld = bool(secrets) or entry.withheld
            persistent = Entry(replace(resource, tracks=tracks), entry.origin, withheld)
            stored.save_entry(db, encrypt_entry(self._vault, persistent))
            self._delete_secrets([resource.id])
            if secrets:
                self._secret_headers[resource.id] = secrets
        self._delete_secrets(stored.evict_resources(db, self._limits.resources_max))

    def _delete_secrets(self, resource_ids: Sequence[str]) -> int:
        for resource_id in resource_ids:
            self._secret_headers.pop(resource_id, None)
        return len(resource_ids)


def _load_redacted(db: Connection, resource_id: str) -> Resource | None:
    entry = stored.load_entry(db, resource_id)
    return None if entry is None else resources.redact_resource(entry.resource, now_ms())


def _remove_secret_headers(track: Track) -> Track:
    headers = {
        name: value for name, value in track.headers.items() if not resources.is_secret_header(name, [track])
    }
    return replace(track, headers=headers)
