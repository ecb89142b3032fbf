"""An immutable snapshot of the page plugins, with the user's sites and settings applied.

Files are read and schemas compiled on first use, so start-up time does not depend on the number of plugins.
"""

import functools
import logging
import posixpath
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import msgspec

from hostactors.auth.vault import KEY_FILE_NAME
from hostactors.contract.plugins.manifest import (
    Capability,
    Manifest,
    OperationDefinition,
    PageRule,
    PageScript,
    Setting,
    TrafficRule,
)
from hostactors.contract.plugins.package import Package
from hostactors.contract.plugins.validation import check_setting
from hostactors.contract.projection import is_credential_name
from hostactors.contract.redaction import redact_url
from hostactors.contract.schema import FieldError, Schema, check_portable
from hostactors.util.errors import RefusedError
from hostactors.util.file_readers import FileReader, InMemoryFiles
from hostactors.util.next_steps import NextStep
from hostactors_bridge.link import Script, Source, UrlRule
from hostactors_bridge.matching import ParsedUrl, matches_any_pattern
from hostactors_store.plugins import Preferences

log = logging.getLogger(__name__)

#: The page message with which an imported adapter requests its settings.
SETTINGS_REQUEST = b'{"type":"host-settings"}'
#: A paired browser runs scripts while the host is stopped, so the request is repeated after a timeout.
_REQUEST_SETTINGS = (
    "let pluginSettings; while (!pluginSettings) "
    f"pluginSettings = await pageApi.send({SETTINGS_REQUEST.decode()})"
    '.catch((error) => { if (error.code !== "unavailable") throw error; });'
)
_NO_PREFERENCES = Preferences()
_SEE_PLUGINS = NextStep(
    "`hostactors plugin list` shows the plugins, and `hostactors plugin install SOURCE` adds one.",
    "See list_plugin_operations.",
    "See Plugins.",
)
decode_manifest = msgspec.json.Decoder(Manifest).decode


class Operation:
    def __init__(self, plugin: Plugin, operation_id: str, definition: OperationDefinition) -> None:
        self.plugin = plugin
        self.id = operation_id
        self.definition = definition
        self.input = Schema(definition.input_schema, "input")
        self.output = Schema(definition.output_schema, "data")
        self._page_rules = make_url_rules(plugin.expand_rules(definition.page_match))

    def check_input(self, value: object) -> str | None:
        """Return None if the decoded `value` is valid, else a message with the field but no value.

        Raises:
            RefusedError: The plugin's secret settings cannot be decrypted, so no input is accepted.
        """
        self.plugin.check_secrets()
        return self.input.check(value)

    def check_output(self, value: object) -> str | None:
        """Validate the output `value` as `check_input` does. An imported output schema is not enforced."""
        return check_portable(value, "data") if self.plugin.imported else self.output.check(value)

    def matches_page(self, url: str) -> bool:
        if not self._page_rules:
            return True
        address = ParsedUrl.parse(url)
        return address is not None and address.matches_scope(self.plugin.domains, self._page_rules)


class Plugin:
    """One immutable generation of a page plugin. Every change creates a new instance."""

    def __init__(
        self,
        manifest: Manifest,
        files: FileReader,
        *,
        digest: str,
        revision: int = 0,
        imported: bool = False,
        preferences: Preferences = _NO_PREFERENCES,
    ) -> None:
        self.manifest = manifest
        self.id = manifest.id
        self.version = manifest.version
        self.digest = digest
        #: An imported plugin may use full JSON Schema, and its results may exceed one reply.
        self.imported = imported
        #: A hash, not a counter, so it remains valid for a page across a restart of the host.
        self.generation = zlib.crc32(f"{digest} {revision} {preferences.revision}".encode())
        self.enabled = manifest.enabled if preferences.enabled is None else preferences.enabled
        self.sites = preferences.sites
        self.domains = (*manifest.permissions.domains, *self.sites)
        self.capabilities: frozenset[Capability] = frozenset(manifest.permissions.capabilities)
        self.has_hooks = manifest.runtime == "javascript" and bool(manifest.entry)
        self.observes_traffic = any(
            f"observe-{stage}" in self.capabilities
            and (not manifest.match or any(rule.stage in ("", stage) for rule in manifest.match))
            for stage in ("request", "response")
        )
        self._saved_settings = preferences.settings
        self._undecryptable_keys = [
            key for key in preferences.secrets if key in manifest.settings_schema.properties
        ]
        self._files = files

    @classmethod
    def from_package(cls, package: Package, preferences: Preferences = _NO_PREFERENCES) -> Self:
        manifest, files = decode_manifest(package.manifest), InMemoryFiles(package.files)
        return cls(
            manifest,
            files,
            digest=package.compute_digest(),
            imported=package.imported,
            preferences=preferences,
        )

    def read(self, path: str) -> bytes:
        """Return the content of the file at `path`, which the manifest references."""
        return self._files.read(posixpath.normpath(path))

    def read_text(self, path: str) -> str:
        """Return the script at `path`. An unreadable file yields a script that throws an error."""
        try:
            return self.read(path).decode("utf-8-sig")
        except OSError, UnicodeDecodeError:
            message = f"{path} of {self.id} is missing or damaged. Remove the plugin and install it again."
            log.error("%s", message)
            return f"throw new Error({msgspec.json.encode(message).decode()});"

    def allows_url(self, url: str) -> bool:
        """Return whether `url` is an http(s) URL on one of the plugin's domains."""
        address = ParsedUrl.parse(url)
        return address is not None and matches_any_pattern(self.domains, address.host)

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """The defaults, overridden by the saved values that are valid under the current schema."""
        settings = {}
        for key, setting in self.manifest.settings_schema.properties.items():
            if setting.default is not None:
                settings[key] = setting.default
            if (saved_value := self._saved_settings.get(key)) is not None:
                with suppress(FieldError):
                    check_setting(setting, saved_value, key)
                    settings[key] = saved_value
        return settings

    @functools.cached_property
    def sensitive_keys(self) -> tuple[str, ...]:
        """The keys whose values are never displayed. For an imported plugin, inferred from the names."""
        return tuple(
            key
            for key, setting in self.manifest.settings_schema.properties.items()
            if setting.sensitive or (self.imported and setting.type == "string" and is_credential_name(key))
        )

    def check_secrets(self) -> None:
        """Raise `RefusedError` if a saved setting cannot be decrypted, instead of running without it."""
        if keys := self._undecryptable_keys:
            raise RefusedError(
                "secret_unreadable",
                f"Cannot decrypt {', '.join(keys)} in the settings of {self.id}, because {KEY_FILE_NAME} in "
                "the data directory is missing, damaged or was replaced. Restore that file and restart the "
                "host, or save those settings again.",
            )

    @functools.cached_property
    def operations(self) -> Mapping[str, Operation]:
        return {name: Operation(self, name, entry) for name, entry in self.manifest.operations.items()}

    @functools.cached_property
    def traffic_rules(self) -> tuple[TrafficRule, ...]:
        return self.expand_rules(self.manifest.match)

    @functools.cached_property
    def scripts(self) -> tuple[Script, ...]:
        if not self.domains:
            return ()
        return tuple(
            Script(
                plugin_id=self.id,
                plugin_version=self.version,
                script_id=script.id,
                generation=self.generation,
                source=self._make_source(script),
                domains=self.domains,
                rules=make_url_rules(self.expand_rules(script.match)),
                frames=script.frames,
                bridge=script.bridge,
                # An imported adapter waits for the DOM anyway. Its pre-script has no bridge.
                may_start_late=self.imported and script.bridge,
                requests_secrets=self._requests_secrets,
            )
            for script in self.manifest.page_scripts
        )

    @functools.cached_property
    def _requests_secrets(self) -> bool:
        declared_settings = self.manifest.settings_schema.properties
        return self.imported and any(
            is_secret_setting(key, value, declared_settings[key], imported=True)
            for key, value in self.settings.items()
        )

    def _make_source(self, script: PageScript) -> Source:
        """Prefix an imported adapter with its settings. Scripts are written to disk, so omit secrets."""
        preamble = ""
        if self.imported and script.bridge:
            literal = f"const pluginSettings = {msgspec.json.encode(self.settings).decode()};"
            preamble = _REQUEST_SETTINGS if self._requests_secrets else literal
        return Source(lambda: preamble + self.read_text(script.entry))

    def expand_rules[RuleT: PageRule](self, rules: Sequence[RuleT]) -> tuple[RuleT, ...]:
        """Return `rules` plus a copy of each, with the same path, for every site that the user added."""
        site_rules = (
            msgspec.structs.replace(rule, host=site, url=_replace_host_with_wildcard(rule.url))
            for site in self.sites
            for rule in rules
        )
        return tuple(dict.fromkeys([*rules, *site_rules]))


def is_secret_setting(key: str, value: object, setting: Setting | None, *, imported: bool) -> bool:
    """Return whether `value` must be excluded from plain-text storage and from scripts.

    `setting` is None if this version of the plugin does not declare `key`. An imported format cannot mark
    a secret, so any free text in its settings counts as one, except a URL without tokens.
    """
    if setting is None or setting.sensitive:
        return True
    if not isinstance(value, str) or setting.enum:
        return False
    is_plain_url = value.startswith(("http://", "https://")) and redact_url(value) == value
    return is_credential_name(key) or (imported and not is_plain_url)


def _replace_host_with_wildcard(url_pattern: str) -> str:
    _, has_scheme, host_and_path = url_pattern.partition("://")
    if not has_scheme:
        return url_pattern
    _, has_path, path = host_and_path.partition("/")
    return f"*://*/{path}" if has_path else ""


def make_url_rules(rules: Iterable[PageRule]) -> tuple[UrlRule, ...]:
    return tuple(UrlRule(rule.host, rule.path, rule.url) for rule in rules)


class Catalogue:
    def __init__(self, plugins: Iterable[Plugin] = ()) -> None:
        ordered_plugins = sorted(plugins, key=lambda plugin: (-plugin.manifest.priority, plugin.id))
        #: By ID, in the order that their scripts and hooks run. `plugins` omits the disabled ones.
        self.installed: Mapping[str, Plugin] = {plugin.id: plugin for plugin in ordered_plugins}
        self.plugins: Mapping[str, Plugin] = {
            plugin.id: plugin for plugin in ordered_plugins if plugin.enabled
        }

    def get_operation(self, plugin_id: str, operation_id: str) -> Operation | None:
        plugin = self.plugins.get(plugin_id)
        return None if plugin is None else plugin.operations.get(operation_id)

    def list_operations(self) -> Iterator[Operation]:
        for plugin in self.plugins.values():
            yield from plugin.operations.values()

    @functools.cached_property
    def scripts(self) -> tuple[Script, ...]:
        return tuple(script for plugin in self.plugins.values() for script in plugin.scripts)


def resolve_id(name: str, ids: Iterable[str]) -> str:
    """Return the ID in `ids` that equals `name`, or the only one with `name` as a dotted suffix.

    Raises:
        RefusedError: `name` matches no ID (`not_found`), or several (`invalid_arguments`).
    """
    ids = list(ids)
    if name in ids:
        return name
    suffix = "." + name.strip().casefold()
    exact_matches = [plugin_id for plugin_id in ids if f".{plugin_id.casefold()}" == suffix]
    matches = exact_matches or [plugin_id for plugin_id in ids if plugin_id.casefold().endswith(suffix)]
    if len(matches) > 1:
        raise RefusedError("invalid_arguments", f"{name} could mean {' or '.join(matches)}. Use the full ID.")
    if not matches:
        raise RefusedError("not_found", f"No plugin is called {name}.", _SEE_PLUGINS)
    return matches[0]
