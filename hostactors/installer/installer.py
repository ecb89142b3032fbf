"""Installs, updates, rolls back and removes plugins of both kinds.

A change has two phases. The review fetches and validates the package, and retains its bytes in memory.
Applying the review writes those bytes, commits one transaction, and then updates the registry; it is refused
if the plugin's revision has changed since the review. A crash before the commit leaves an unreferenced
directory, which the next change deletes.
"""

import secrets
import shutil
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence

import trio
from apsw import Connection
from cachetools import TTLCache
from msgspec import Struct
from msgspec.structs import replace

from hostactors.actors.changes import ChangeNotifier
from hostactors.contract.plugins.catalogue import resolve_id
from hostactors.contract.plugins.manifest import is_identifier
from hostactors.contract.plugins.package import Package
from hostactors.installations.file_tree import store_tree
from hostactors.installations.kinds import InstallationChange, KindHandler, PluginStateOwner
from hostactors.installations.registry import InstallationRegistry
from hostactors.installer.review import Review, ReviewItem, make_review_item
from hostactors.installer.sources import Source, is_remote, read_source
from hostactors.limits.plugins import PLUGIN_LIMITS, PluginLimits
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import ENABLE_PLUGIN, NextStep
from hostactors_store import Store
from hostactors_store import plugins as records
from hostactors_store.plugins import Installation, Version

_UPDATE_PLUGIN = NextStep(
    "`hostactors plugin update {plugin_id}` changes its version.", console="Update it instead."
)
_DISABLE_PLUGIN = NextStep(
    "Run `hostactors plugin disable {plugin_id}` instead.", console="Disable it instead."
)
_REINSTALL_PLUGIN = NextStep(
    "To change its source, run `hostactors plugin remove {plugin_id}` and install it again.",
    console="To change its source, remove it and install it again.",
)
_REMOVE_PLUGIN = NextStep(
    "Remove one with `hostactors plugin remove ID`.", console="Remove one under Plugins."
)


class _ProposedChange(Struct, frozen=True):
    change: InstallationChange
    #: None if the files are already stored.
    package: Package | None = None
    notes: Sequence[str] = ()


class _PendingReview(Struct, frozen=True):
    proposals: Sequence[_ProposedChange]
    review: Review


class Installer:
    def __init__(
        self,
        store: Store,
        registry: InstallationRegistry,
        kinds: Iterable[KindHandler],
        state_owners: Sequence[PluginStateOwner],
        changes: ChangeNotifier,
        check_code: Callable[[Package], Awaitable[Sequence[str]]],
        limits: PluginLimits = PLUGIN_LIMITS,
    ) -> None:
        """Create the installer. `check_code` compiles a package, and returns warnings or raises."""
        self._store = store
        self._registry = registry
        self._kinds = {kind.name: kind for kind in kinds}
        self._state_owners = state_owners
        self._changes = changes
        self._check_code = check_code
        self._limits = limits
        self._pending_reviews = TTLCache[str, _PendingReview](
            limits.reviews_max, limits.review_seconds, trio.current_time
        )

    async def review_install(self, location: str, commit: str = "") -> Review:
        """Review an installation from `location`: an absolute path, a Git URL or a built-in plugin's ID."""
        if is_identifier(location) and not commit:
            return self._review_builtin_install(location)
        source = Source.parse(location, commit)
        packages = await self._read_packages(source)
        installed_plugins = self._registry.get_installed()
        skipped_ids = [package.id for package in packages if package.id in installed_plugins]
        if len(skipped_ids) == len(packages):
            next_step = _UPDATE_PLUGIN.format(plugin_id=skipped_ids[0])
            raise RefusedError(
                "already_installed", f"Already installed: {', '.join(skipped_ids)}.", next_step
            )
        proposals = []
        for package in packages:
            if package.id not in installed_plugins:
                old_installation = self._registry.records.get(package.id)
                version, notes = await self._validate_package(package, source)
                revision = old_installation.revision + 1 if old_installation else 1
                new_installation = Installation(
                    id=package.id, kind=package.kind, revision=revision, current=version
                )
                proposals.append(
                    _ProposedChange(
                        InstallationChange("install", old_installation, new_installation), package, notes
                    )
                )
        self._check_capacity(proposals)
        return self._create_review(proposals, skipped_ids)

    def _review_builtin_install(self, name: str) -> Review:
        try:
            old_installation = self._registry.records[resolve_id(name, self._registry.builtins)]
        except RefusedError:
            sources = [
                "a plugin's directory",
                "a ZIP file",
                "a Git URL",
                *(builtin.id for builtin in self._registry.list_installable_builtins()),
            ]
            raise RefusedError(
                "invalid_source", f"{name} does not exist. Specify {' or '.join(sources)}."
            ) from None
        if old_installation.installed:
            next_step = ENABLE_PLUGIN.format(plugin_id=old_installation.id)
            raise RefusedError("already_installed", f"Already installed: {old_installation.id}.", next_step)
        new_installation = replace(old_installation, revision=old_installation.revision + 1, installed=True)
        return self._create_review(
            [_ProposedChange(InstallationChange("install", old_installation, new_installation))]
        )

    async def review_update(
        self, name: str, location: str = "", commit: str = "", expected_revision: int | None = None
    ) -> Review:
        """Review an update of the plugin `name`. `location` defaults to the source of its current version."""
        old_installation = self._resolve_modifiable_plugin(name, expected_revision)
        current_version = old_installation.current
        if current_version.source == "git" and commit.strip() in ("", current_version.commit):
            next_step = NextStep(
                "Specify another commit with --commit SHA.", console="Specify another commit."
            )
            raise RefusedError(
                "invalid_installation", f"{old_installation.id} is at {current_version.commit}.", next_step
            )
        source = Source.parse(location or current_version.location, commit)
        if "git" in (current_version.source, source.kind) and source.location != current_version.location:
            message = f"{old_installation.id} was installed from {current_version.location}."
            raise RefusedError(
                "invalid_installation", message, _REINSTALL_PLUGIN.format(plugin_id=old_installation.id)
            )

        packages = await self._read_packages(source)
        package = next(
            (
                candidate
                for candidate in packages
                if (candidate.id, candidate.kind) == (old_installation.id, old_installation.kind)
            ),
            None,
        )
        if package is None:
            message = (
                f"{source.location} contains the {packages[0].kind} plugin {packages[0].id}, "
                f"not {old_installation.id}. An update cannot change the ID. Install that plugin separately."
            )
            raise RefusedError("invalid_installation", message)
        version, notes = await self._validate_package(package, source)
        if version == current_version:
            return self._create_review([])
        new_installation = replace(
            old_installation,
            revision=old_installation.revision + 1,
            current=version,
            previous=current_version,
        )
        return self._create_review(
            [
                _ProposedChange(
                    InstallationChange("update", old_installation, new_installation), package, notes
                )
            ]
        )

    def review_rollback(self, name: str, expected_revision: int | None = None) -> Review:
        old_installation = self._resolve_modifiable_plugin(name, expected_revision)
        if old_installation.previous is None:
            plugin_id = old_installation.id
            message = (
                f"{plugin_id} has not been updated since it was installed, so it has no earlier version."
            )
            raise RefusedError("rollback_unavailable", message)
        new_installation = replace(
            old_installation,
            revision=old_installation.revision + 1,
            current=old_installation.previous,
            previous=old_installation.current,
        )
        return self._create_review(
            [_ProposedChange(InstallationChange("rollback", old_installation, new_installation))]
        )

    async def apply_review(self, review_id: str, *, approved: bool) -> list[Installation]:
        """Commit a review's changes, and return the resulting installations.

        Raises:
            RefusedError: The review has expired, is stale, or needs approval and `approved` is false.
        """
        pending_review = self._pending_reviews.get(review_id)
        if pending_review is None:
            raise RefusedError("not_found", "reviewId has expired or was already used. Request a new review.")
        if pending_review.review.needs_approval and not approved:
            message = (
                "This change needs the user's approval. Show the review, then send trustHostAccess: true."
            )
            raise RefusedError("review_required", message)
        self.discard_review(review_id)
        await self._commit_changes(pending_review.proposals, pending_review.review.items)
        return [proposal.change.after for proposal in pending_review.proposals]

    def discard_review(self, review_id: str) -> None:
        self._pending_reviews.pop(review_id, None)

    async def remove_plugin(self, name: str, expected_revision: int | None = None) -> Installation:
        old_installation = self._resolve_modifiable_plugin(name, expected_revision, is_removal=True)
        new_installation = replace(
            old_installation, revision=old_installation.revision + 1, installed=False, previous=None
        )
        await self._commit_changes(
            [_ProposedChange(InstallationChange("remove", old_installation, new_installation))]
        )
        return new_installation

    def _resolve_modifiable_plugin(
        self, name: str, expected_revision: int | None, *, is_removal: bool = False
    ) -> Installation:
        installation = self._registry.resolve_plugin(name)
        builtin = self._registry.builtins.get(installation.id)
        if builtin and not is_removal:
            message = f"{builtin.id} is part of hostactors, and is updated with it."
            raise RefusedError("invalid_installation", message)
        if builtin and builtin.installed:
            message = f"{builtin.id} is part of hostactors, and cannot be removed."
            raise RefusedError("invalid_installation", message, _DISABLE_PLUGIN.format(plugin_id=builtin.id))
        if expected_revision not in (None, installation.revision):
            raise _make_stale_revision_error(installation.id)
        return installation

    async def _read_packages(self, source: Source) -> list[Package]:
        return await read_source(source, [kind.read_package for kind in self._kinds.values()], self._limits)

    async def _validate_package(self, package: Package, source: Source) -> tuple[Version, list[str]]:
        if package.id in self._registry.builtins:
            raise RefusedError(
                "invalid_artifact",
                f"The ID {package.id} is reserved for a built-in plugin. Choose another ID.",
            )
        notes = [*package.notes, *await self._check_code(package)]
        version = Version(
            digest=await trio.to_thread.run_sync(package.compute_digest),
            source=source.kind,
            location=source.location,
            commit=source.commit,
            name=package.name,
            version=package.version,
            imported=package.imported,
            permissions=package.permissions,
            manifest=package.manifest,
        )
        # A local clone is not a conflict: authors test a commit there before publishing it.
        if is_remote(source.location):
            locations = await self._store.read(
                lambda db: records.list_commit_locations(db, package.id, source.commit)
            )
            if other_locations := [
                location for location in locations if is_remote(location) and location != source.location
            ]:
                message = f"This commit of {package.id} belongs to {other_locations[0]}. Use that URL."
                raise RefusedError("artifact_conflict", message)
        return version, notes

    def _check_capacity(self, proposals: Sequence[_ProposedChange]) -> None:
        limits = {"page": self._limits.page_plugins_max, "session": self._limits.session_plugins_max}
        added_counts = Counter(
            proposal.change.after.kind for proposal in proposals if proposal.change.step == "install"
        )
        for kind, count in added_counts.items():
            installed_count = sum(
                record.current.source != "builtin" for record in self._registry.get_installed(kind).values()
            )
            if installed_count + count > limits[kind]:
                message = f"The limit is {limits[kind]} {kind} plugins, and {installed_count} are installed."
                raise RefusedError("plugin_limit", message, _REMOVE_PLUGIN)

    def _create_review(self, proposals: Sequence[_ProposedChange], skipped_ids: Sequence[str] = ()) -> Review:
        items = [
            make_review_item(proposal.change, self._list_concerns(proposal.change), proposal.notes)
            for proposal in proposals
        ]
        review = Review(
            secrets.token_hex(16), items, any(item.needs_approval for item in items), list(skipped_ids)
        )
        self._pending_reviews[review.review_id] = _PendingReview(proposals, review)
        return review

    def _list_concerns(self, change: InstallationChange) -> list[str]:
        return list(self._kinds[change.after.kind].list_concerns(change))

    async def _commit_changes(
        self, proposals: Sequence[_ProposedChange], reviewed_items: Sequence[ReviewItem] = ()
    ) -> None:
        changes = [proposal.change for proposal in proposals]
        async with self._registry.lock:
            for change in changes:
                if self._registry.records.get(change.after.id) is not change.before:
                    raise _make_stale_revision_error(change.after.id)
            self._check_capacity(proposals)
            await trio.to_thread.run_sync(self._store_files, proposals)
            # A secret that was saved since the review must not reach code that was approved without it.
            for change, item in zip(changes, reviewed_items, strict=False):
                if self._list_concerns(change) != item.concerns:
                    raise _make_stale_revision_error(item.plugin_id)
            # A committed change must reach the registry even if the caller is cancelled.
            with trio.CancelScope(shield=True):
                digests = await self._store.write(lambda db: self._record_changes(db, changes))
                self._registry.records |= {change.after.id: change.after for change in changes}
                for owner, plugin_id in self._list_stale_state(changes):
                    owner.discard_plugin_state(plugin_id)
                for kind in self._kinds.values():
                    if kind_changes := [change for change in changes if change.after.kind == kind.name]:
                        kind.apply_changes(kind_changes)
                self._changes.notify("plugins")
                await trio.to_thread.run_sync(self._delete_unused_directories, digests)

    def _store_files(self, proposals: Sequence[_ProposedChange]) -> None:
        try:
            for proposal in proposals:
                if proposal.package is not None:
                    store_tree(
                        proposal.package.files, self._registry.get_directory(proposal.change.after.current)
                    )
        except OSError as error:
            next_step = "Nothing was changed. Free space there or make it writable."
            raise RefusedError(
                "storage_failed", f"Cannot write to {self._registry.directory}: {error.strerror}. {next_step}"
            ) from None

    def _record_changes(self, db: Connection, changes: Sequence[InstallationChange]) -> set[str]:
        for change in changes:
            records.save_installation(db, change.after)
            self._kinds[change.after.kind].record_change(db, change)
        for owner, plugin_id in self._list_stale_state(changes):
            owner.delete_plugin_state(db, plugin_id)
        return records.prune_versions(db)

    def _list_stale_state(self, changes: Sequence[InstallationChange]) -> list[tuple[PluginStateOwner, str]]:
        # An installation counts too, because a database may hold the state of a plugin removed earlier.
        plugin_ids = [change.after.id for change in changes if change.step in ("install", "remove")]
        return [(owner, plugin_id) for owner in self._state_owners for plugin_id in plugin_ids]

    def _delete_unused_directories(self, digests: set[str]) -> None:
        for entry in self._registry.directory.glob("*"):
            if entry.name not in digests:
                shutil.rmtree(entry, ignore_errors=True)


def _make_stale_revision_error(plugin_id: str) -> RefusedError:
    return RefusedError(
        "stale_revision", f"{plugin_id} was modified concurrently. Check its current revision, and retry."
    )
