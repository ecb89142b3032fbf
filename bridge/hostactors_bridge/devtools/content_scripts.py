"""Installs large script sets as an extension's content scripts, so that a document parses only its own.

Every document parses each script that DevTools registered with its tab. Registering scripts on demand would
require pausing navigations with the Fetch domain, which slows every request. Content scripts have neither
cost. So when the scripts that must run first exceed `Limits.registered_chars_max`, they are written to a
generated extension, which the browser unloads when it exits.

The content scripts only dispatch offers. A small gate script, registered with each tab, forwards the offers
of current scripts. So no script runs from an outdated extension, or from one whose host was killed.

A script that the extension lacks, or that a browser or profile rejects, stays registered with the tabs. That
is slower but equally reliable.
"""

import itertools
import logging
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import trio

from hostactors_bridge.devtools.connection import DevToolsError, DevToolsStruct, Session
from hostactors_bridge.documents import LinkRegistry
from hostactors_bridge.link import Script
from hostactors_bridge.match_patterns import (
    format_match_patterns,
    get_covering_patterns,
    get_site_patterns,
    overlaps_any,
)

log = logging.getLogger(__name__)

_MANIFEST = {
    "manifest_version": 3,
    "name": "hostactors plugins",
    "description": "Your plugins' page scripts, for as long as the hostactors host uses this browser.",
    "version": "1",
}
#: The browser loads a new extension's scripts asynchronously, and defers matching navigations until then.
#: This entry runs nowhere but defers all navigations, since any of them may redirect to a matching URL.
_DEFER_NAVIGATIONS_ENTRY = {"matches": ["*://*/*"], "exclude_matches": ["*://*/*"], "js": ["hold.js"]}
#: In a content script, `import()` resolves a relative URL against the extension instead of the page. The
#: pattern skips JSDoc lines, where it denotes a type.
_DYNAMIC_IMPORT_PATTERN = re.compile(r"^(?![ \t]*/?\*).*import\s*\(", re.MULTILINE)


class _Extension(DevToolsStruct):
    id: str
    path: str = ""
    enabled: bool = True


class _ExtensionList(DevToolsStruct):
    extensions: list[_Extension]


class _BrowserContexts(DevToolsStruct):
    default_browser_context_id: str


class _LoadedExtension(DevToolsStruct):
    id: str = ""
    #: The browser context of the extension. It does not run in other contexts, such as incognito windows.
    profile: str = ""
    keys: frozenset[str] = frozenset()


class ContentScripts:
    def __init__(self, browser: Session, link_registry: LinkRegistry, root_directory: Path) -> None:
        self._browser = browser
        self._link_registry = link_registry
        self._root_directory = root_directory.resolve()
        #: Versions alternate between two directories, so that both can be loaded during a replacement.
        self._version_directories = itertools.cycle([self._root_directory / "a", self._root_directory / "b"])
        #: The script keys of the latest load attempt, whether or not it succeeded.
        self._attempted_keys: list[str] = []
        self._loaded = _LoadedExtension()
        self._refresh_requested = trio.Event()

    def partition_scripts(self, scripts: Sequence[Script], profile: str) -> tuple[list[Script], list[Script]]:
        """Split `scripts` into those that a tab must register and those that the extension offers."""
        if profile != self._loaded.profile:
            return list(scripts), []
        registered_scripts: list[Script] = []
        offered_scripts: list[Script] = []
        sites: set[str] = set()
        # Registered scripts run first. To preserve the order, also register earlier ones with an overlapping
        # site.
        for script in reversed(scripts):
            script_sites = get_site_patterns([script])
            if script.key in self._loaded.keys and not any(
                overlaps_any(site, sites) for site in script_sites
            ):
                offered_scripts.append(script)
            else:
                registered_scripts.append(script)
                sites |= script_sites
        return registered_scripts[::-1], offered_scripts[::-1]

    def request_refresh(self) -> None:
        self._refresh_requested.set()

    async def run(self, on_change: Callable[[], None], task_status: trio.TaskStatus[None]) -> None:
        """Keep the extension up to date. Signal `task_status` after the first load attempt."""
        try:
            await self._uninstall_others("")
            self._loaded = await self._load_extension(self._select_content_scripts())
            task_status.started()
            while True:
                await self._refresh_requested.wait()
                self._refresh_requested = trio.Event()
                desired_scripts = self._select_content_scripts()
                if [script.key for script in desired_scripts] != self._attempted_keys:
                    await self._replace_extension(desired_scripts, on_change)
        finally:
            if self._loaded.id:
                self._browser.send_command("Extensions.uninstall", id=self._loaded.id)
            shutil.rmtree(self._root_directory, ignore_errors=True)

    async def detect_removal(self) -> bool:
        """Return True if the user has removed or disabled the extension, and mark it as unloaded."""
        loaded_extension = self._loaded
        if await self._is_enabled(loaded_extension.id) or loaded_extension is not self._loaded:
            return False
        self._loaded = _LoadedExtension()
        return True

    async def _replace_extension(self, scripts: list[Script], on_change: Callable[[], None]) -> None:
        loaded_extension = await self._load_extension(scripts)
        if loaded_extension.id:
            # A navigation in progress is not deferred, and still needs the previous scripts.
            await trio.sleep(self._link_registry.limits.content_script_overlap_seconds)
        self._loaded = loaded_extension
        on_change()
        await self._uninstall_others(loaded_extension.id)

    def _select_content_scripts(self) -> list[Script]:
        scripts = [script for script in self._link_registry.host.get_scripts() if not script.may_start_late]
        cumulative_lengths = itertools.accumulate(
            len(self._link_registry.script_builder.build_offer(script)) for script in scripts
        )
        exceeds_limit = any(
            total_length > self._link_registry.limits.registered_chars_max
            for total_length in cumulative_lengths
        )
        return [script for script in scripts if exceeds_limit and get_site_patterns([script])]

    async def _load_extension(self, scripts: list[Script]) -> _LoadedExtension:
        self._attempted_keys = [script.key for script in scripts]
        if not scripts:
            return _LoadedExtension()
        directory = next(self._version_directories)
        try:
            contexts: _BrowserContexts = await self._browser.call_command(
                "Target.getBrowserContexts", _BrowserContexts
            )
            included_scripts = await self._write_extension(directory, scripts)
            extension: _Extension = await self._browser.call_command(
                "Extensions.loadUnpacked", _Extension, path=str(directory)
            )
            if not await self._is_enabled(extension.id):
                raise DevToolsError(f"the extension {extension.id} is disabled after Extensions.loadUnpacked")
        except (DevToolsError, OSError, msgspec.ValidationError) as error:
            log.warning("cannot load the content script extension (%s); registering scripts with tabs", error)
            return _LoadedExtension()
        return _LoadedExtension(
            extension.id,
            contexts.default_browser_context_id,
            frozenset(script.key for script in included_scripts),
        )

    async def _write_extension(self, directory: Path, scripts: Sequence[Script]) -> list[Script]:
        """Write the extension to `directory`, and return the scripts that it includes."""
        shutil.rmtree(directory, ignore_errors=True)
        # A script may contain its plugin's settings.
        self._root_directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        await trio.Path(directory).mkdir(mode=0o700, parents=True)
        included_scripts: list[Script] = []
        for script in scripts:
            program = self._link_registry.script_builder.build_offer(script, gated=True)
            if not _DYNAMIC_IMPORT_PATTERN.search(program):
                await trio.Path(directory / f"{len(included_scripts)}.js").write_text(program, "utf-8")
                included_scripts.append(script)
        manifest = _MANIFEST | {
            "content_scripts": [_DEFER_NAVIGATIONS_ENTRY, *_build_manifest_entries(included_scripts)]
        }
        (directory / "hold.js").touch()
        (directory / "manifest.json").write_bytes(msgspec.json.encode(manifest))
        return included_scripts

    async def _is_enabled(self, extension_id: str) -> bool:
        return any(
            extension.id == extension_id and extension.enabled for extension in await self._list_extensions()
        )

    async def _list_extensions(self) -> list[_Extension]:
        """Return the browser's extensions that this host generated."""
        with suppress(DevToolsError):
            extension_list: _ExtensionList = await self._browser.call_command(
                "Extensions.getExtensions", _ExtensionList
            )
            return [
                extension
                for extension in extension_list.extensions
                if Path(extension.path).parent == self._root_directory
            ]
        return []

    async def _uninstall_others(self, retained_id: str) -> None:
        for extension in await self._list_extensions():
            if extension.id != retained_id:
                with suppress(DevToolsError):
                    await self._browser.call_command("Extensions.uninstall", id=extension.id)
                shutil.rmtree(extension.path, ignore_errors=True)


def _build_manifest_entries(scripts: Sequence[Script]) -> Iterator[dict[str, object]]:
    """Yield the manifest's `content_scripts` entries.

    The browser preserves order only within an entry, so all scripts of a document must be in one entry.
    """
    indexes_by_site = defaultdict[str, set[int]](set)
    for index, script in enumerate(scripts):
        for site in get_site_patterns([script]):
            indexes_by_site[site].add(index)
    covering_sites = {site: get_covering_patterns(site) & indexes_by_site.keys() for site in indexes_by_site}
    effective_indexes = {
        site: frozenset(
            index for covering_site in covering_sites[site] for index in indexes_by_site[covering_site]
        )
        for site in indexes_by_site
    }

    included_sites = defaultdict[frozenset[int], set[str]](set)
    excluded_sites = defaultdict[frozenset[int], set[str]](set)
    for site, indexes in effective_indexes.items():
        included_sites[indexes].add(site)
        for index_subset in {effective_indexes[covering_site] for covering_site in covering_sites[site]} - {
            indexes
        }:
            excluded_sites[index_subset].add(site)
    for indexes, sites in included_sites.items():
        yield {
            "js": [f"{index}.js" for index in sorted(indexes)],
            "matches": format_match_patterns(sites),
            "exclude_matches": format_match_patterns(excluded_sites[indexes]),
            "all_frames": any(scripts[index].frames == "all" for index in indexes),
            "run_at": "document_start",
            "world": "MAIN",
        }
