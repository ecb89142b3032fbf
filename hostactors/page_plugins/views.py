"""The JSON representations of a plugin of either kind, for the shell and the console."""

from typing import Any

from msgspec import Raw, Struct

from hostactors.page_plugins.manager import PagePluginManager
from hostactors_store.plugins import Installation, PluginKind, SourceKind


class PageSummary(Struct, rename="camel", frozen=True):
    enabled: bool
    #: `domains` are declared in the manifest, and `sites` were added by the user.
    domains: tuple[str, ...]
    sites: tuple[str, ...]
    operation_count: int
    #: It requires the DevTools or proxy route. The extension cannot intercept traffic.
    observes_traffic: bool
    #: Its hooks are temporarily suspended after consecutive failures.
    paused: bool


class PluginSummary(Struct, rename="camel", frozen=True, kw_only=True):
    plugin_id: str
    kind: PluginKind
    name: str
    version: str
    installed: bool
    revision: int
    source: SourceKind
    location: str
    commit: str
    imported: bool
    #: The target of a rollback. Empty if there is none.
    previous_version: str
    previous_commit: str
    #: None for a session plugin, whose state is per Bot.
    page: PageSummary | None


class PluginDetail(Struct, rename="camel", frozen=True):
    summary: PluginSummary
    manifest: Raw
    permissions: tuple[str, ...]
    #: A page plugin's effective settings. Sensitive ones are listed by key in `configured_secrets`.
    settings: dict[str, Any]
    configured_secrets: list[str]


def make_summary(plugins: PagePluginManager, installation: Installation) -> PluginSummary:
    current_version, previous_version, page = installation.current, installation.previous, None
    if plugin := plugins.catalogue.installed.get(installation.id):
        page = PageSummary(
            enabled=plugin.enabled,
            domains=plugin.manifest.permissions.domains,
            sites=plugin.sites,
            operation_count=len(plugin.manifest.operations),
            observes_traffic=plugin.observes_traffic,
            paused=plugins.hooks.is_paused(plugin),
        )
    return PluginSummary(
        plugin_id=installation.id,
        kind=installation.kind,
        name=current_version.name,
        version=current_version.version,
        installed=installation.installed,
        revision=installation.revision,
        source=current_version.source,
        location="" if current_version.source == "builtin" else current_version.location,
        commit=current_version.commit,
        imported=current_version.imported,
        previous_version=previous_version.version if previous_version else "",
        previous_commit=previous_version.commit if previous_version else "",
        page=page,
    )


def make_detail(plugins: PagePluginManager, installation: Installation) -> PluginDetail:
    settings, secrets = {}, []
    if plugin := plugins.catalogue.installed.get(installation.id):
        settings = {key: value for key, value in plugin.settings.items() if key not in plugin.sensitive_keys}
        secrets = [key for key in plugin.settings if key in plugin.sensitive_keys]
    current_version = installation.current
    return PluginDetail(
        make_summary(plugins, installation),
        Raw(current_version.manifest),
        current_version.permissions,
        settings,
        secrets,
    )
