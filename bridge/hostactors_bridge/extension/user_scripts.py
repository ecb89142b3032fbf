"""Builds `chrome.userScripts` registrations: one for each plugin, and one for the relay.

A registration's ID contains a hash of its content, so comparing IDs shows what changed. The browser runs
scripts in registration order, and those of one call in ID order. An ID therefore also depends on, and sorts
after, the IDs of earlier plugins with an overlapping site.
"""

import functools
import hashlib
import itertools
from collections.abc import Callable, Sequence

from hostactors_bridge.injection import ScriptBuilder
from hostactors_bridge.link import Script
from hostactors_bridge.match_patterns import format_match_patterns, get_site_patterns, overlaps_any

#: Builds a registration. It reads the sources, so it is called only if the browser lacks that ID.
RegistrationBuilder = Callable[[], dict[str, object]]


def build_registrations(
    scripts: Sequence[Script], script_builder: ScriptBuilder
) -> dict[str, RegistrationBuilder]:
    sdk, relay = script_builder.build_sdk(), script_builder.build_relay("extension")
    builders: dict[str, RegistrationBuilder] = {}
    latest_id_by_site: dict[str, str] = {}

    def add_registration(
        script_group: Sequence[Script], world: str, runtime_source: str, offered_scripts: Sequence[Script]
    ) -> None:
        sites = get_site_patterns(script_group)
        patterns = format_match_patterns(sites)
        all_frames = any(script.frames == "all" for script in script_group)
        preceding_ids = sorted(
            {latest_id_by_site[site] for site in latest_id_by_site if overlaps_any(site, sites)}
        )
        content = repr(
            (runtime_source, patterns, all_frames, [script.key for script in offered_scripts], preceding_ids)
        )
        rank = int(preceding_ids[-1].partition("-")[0]) + 1 if preceding_ids else 0
        script_id = f"{rank:04}-{hashlib.sha256(content.encode()).hexdigest()[:32]}"
        latest_id_by_site.update(dict.fromkeys(sites if offered_scripts else (), script_id))
        fields = {"id": script_id, "matches": patterns, "allFrames": all_frames, "world": world}
        if patterns:
            builders[script_id] = functools.partial(
                _build_registration, fields, runtime_source, offered_scripts, script_builder
            )

    add_registration([script for script in scripts if script.bridge], "USER_SCRIPT", relay, ())
    for _, script_group in itertools.groupby(scripts, lambda script: script.plugin_id):
        plugin_scripts = list(script_group)
        add_registration(plugin_scripts, "MAIN", sdk, plugin_scripts)
    return builders


def _build_registration(
    fields: dict[str, object],
    runtime_source: str,
    offered_scripts: Sequence[Script],
    script_builder: ScriptBuilder,
) -> dict[str, object]:
    programs = filter(None, [runtime_source, *map(script_builder.build_offer, offered_scripts)])
    return {**fields, "runAt": "document_start", "js": [{"code": program} for program in programs]}
