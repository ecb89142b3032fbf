"""Commands that list, install and configure plugins. `bots` configures session plugins."""

from typing import Annotated, Any

from msgspec import Meta

from hostactors.browsers import Routes
from hostactors.commands.registry import Arguments, Name, Role, command
from hostactors.installations.registry import InstallationRegistry
from hostactors.installer.installer import Installer
from hostactors.installer.review import Review
from hostactors.limits.calls import CALL_LIMITS
from hostactors.page_plugins.journal import JournalEntry
from hostactors.page_plugins.manager import PagePluginManager
from hostactors.page_plugins.views import PluginDetail, PluginSummary, make_detail, make_summary

Location = Annotated[str, Meta(pattern=r"\S", max_length=4096)]


class PluginArguments(Arguments, frozen=True):
    plugin_id: Name


class RevisionArguments(PluginArguments, frozen=True):
    #: If omitted, the command applies to the current revision.
    expected_revision: Annotated[int, Meta(ge=1)] = 0


class InstallArguments(Arguments, frozen=True):
    source: Location
    commit: Name = ""


class UpdateArguments(RevisionArguments, frozen=True):
    source: Location = ""
    commit: Name = ""


class ReviewArguments(Arguments, frozen=True):
    review_id: Name


class ApprovalArguments(ReviewArguments, frozen=True):
    trust_host_access: bool = False


class EnableArguments(PluginArguments, frozen=True, kw_only=True):
    enabled: bool


class SitesArguments(PluginArguments, frozen=True):
    add: tuple[Location, ...] = ()
    remove: tuple[Location, ...] = ()


class SettingsArguments(PluginArguments, frozen=True, kw_only=True):
    values: dict[str, Any]


class JournalArguments(PluginArguments, frozen=True):
    after: Annotated[int, Meta(ge=0)] = 0
    wait_seconds: Annotated[int, Meta(ge=0, le=CALL_LIMITS.wait_seconds_max)] = 0


@command(Role.ADMIN, "reads")
async def list_plugins(
    installations: InstallationRegistry, plugins: PagePluginManager
) -> list[PluginSummary]:
    """List the installed plugins of both kinds, and the built-in ones that can be installed."""
    records = [
        *installations.get_installed().values(),
        *installations.list_installable_builtins(),
    ]
    return [
        make_summary(plugins, installation)
        for installation in sorted(records, key=lambda installation: installation.id)
    ]


@command(Role.ADMIN, "reads")
async def get_plugin(
    installations: InstallationRegistry, plugins: PagePluginManager, arguments: PluginArguments
) -> PluginDetail:
    """Describe one plugin with its manifest, its permissions and, for a page plugin, its settings."""
    return make_detail(plugins, installations.resolve_plugin(arguments.plugin_id))


@command(Role.ADMIN, "reads")
async def review_plugin_install(installer: Installer, arguments: InstallArguments) -> Review:
    """Fetch and validate a source, and return a review of its permissions. Changes nothing.

    The source is an absolute path, a Git URL with `commit`, or the ID of a built-in plugin.
    """
    return await installer.review_install(arguments.source, arguments.commit)


@command(Role.ADMIN, "reads")
async def review_plugin_update(installer: Installer, arguments: UpdateArguments) -> Review:
    """Return a review of an update to another commit or to the source's current files."""
    return await installer.review_update(
        arguments.plugin_id, arguments.source, arguments.commit, arguments.expected_revision or None
    )


@command(Role.ADMIN, "reads")
async def review_plugin_rollback(installer: Installer, arguments: RevisionArguments) -> Review:
    """Return a review of a rollback to the previous version. Changes nothing."""
    return installer.review_rollback(arguments.plugin_id, arguments.expected_revision or None)


@command(Role.ADMIN, "writes")
async def apply_plugin_review(
    installer: Installer, plugins: PagePluginManager, arguments: ApprovalArguments
) -> list[PluginSummary]:
    """Apply exactly the reviewed change. If the review has `needsApproval`, send `trustHostAccess`."""
    installations = await installer.apply_review(arguments.review_id, approved=arguments.trust_host_access)
    return [make_summary(plugins, installation) for installation in installations]


@command(Role.ADMIN, "writes")
async def discard_plugin_review(installer: Installer, arguments: ReviewArguments) -> None:
    """Discard a review that the user declined."""
    installer.discard_review(arguments.review_id)


@command(Role.ADMIN, "destroys")
async def remove_plugin(
    installer: Installer, plugins: PagePluginManager, arguments: RevisionArguments
) -> PluginSummary:
    """Uninstall a plugin and interrupt its calls. History, resources and downloads are retained."""
    removed_plugin = await installer.remove_plugin(arguments.plugin_id, arguments.expected_revision or None)
    return make_summary(plugins, removed_plugin)


@command(Role.ADMIN, "writes")
async def set_plugin_enabled(
    installations: InstallationRegistry, plugins: PagePluginManager, arguments: EnableArguments
) -> PluginSummary:
    """Enable or disable a page plugin."""
    plugin = await plugins.set_enabled(arguments.plugin_id, arguments.enabled)
    return make_summary(plugins, installations.resolve_plugin(plugin.id))


@command(Role.ADMIN, "writes")
async def change_plugin_sites(
    installations: InstallationRegistry, plugins: PagePluginManager, arguments: SitesArguments
) -> PluginSummary:
    """Add or remove hosts on which a page plugin runs, in addition to those in its manifest."""
    plugin = await plugins.change_sites(arguments.plugin_id, arguments.add, arguments.remove)
    return make_summary(plugins, installations.resolve_plugin(plugin.id))


@command(Role.ADMIN, "writes")
async def save_plugin_settings(
    installations: InstallationRegistry, plugins: PagePluginManager, arguments: SettingsArguments
) -> PluginDetail:
    """Save some of a page plugin's settings. A value of null restores the default."""
    plugin = await plugins.save_settings(arguments.plugin_id, arguments.values)
    return make_detail(plugins, installations.resolve_plugin(plugin.id))


@command(Role.ADMIN, "writes")
async def reload_plugin_tabs(plugins: PagePluginManager, routes: Routes, arguments: PluginArguments) -> int:
    """Reload the tabs that a page plugin runs in on the DevTools route, and return their count."""
    return routes.reload_plugin_tabs(plugins.resolve_plugin(arguments.plugin_id).id)


@command(Role.ADMIN, "reads")
async def read_plugin_journal(
    installations: InstallationRegistry, plugins: PagePluginManager, arguments: JournalArguments
) -> list[JournalEntry]:
    """Return a plugin's recent logs and raw errors, as untrusted text. Waiting also enables its logging."""
    plugin_id, journal = installations.resolve_plugin(arguments.plugin_id).id, plugins.journal
    if not arguments.wait_seconds:
        return journal.list_entries(plugin_id, arguments.after)
    return await journal.wait_entries(plugin_id, arguments.after, arguments.wait_seconds)
