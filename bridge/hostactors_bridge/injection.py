"""Builds the JavaScript that routes inject into pages, from the modules in `page/`.

A document receives the SDK, one offer for each script, and a relay. They are separate programs, so a syntax
error in one plugin does not affect the others. They define no globals and communicate through DOM events.
"""

import functools
import hashlib
import logging
import re
from collections.abc import Sequence
from importlib import resources

import msgspec

from hostactors_bridge.limits import PageLimits
from hostactors_bridge.link import Script
from hostactors_bridge.protocol import VERSION

log = logging.getLogger(__name__)

_SDK_MODULES = ("bus", "json", "matching", "link", "readiness", "ticket", "operations", "capture", "sdk")
#: Matches import statements, the `export` keyword and comment lines.
_MODULE_SYNTAX_PATTERN = re.compile(r"^import .*\n|^export |^ *(?://|/\*\*|\*).*\n", re.MULTILINE)


def encode_literal(value: object) -> str:
    return msgspec.json.encode(value).decode()


@functools.cache
def _concatenate_modules(*modules: str) -> str:
    directory = resources.files("hostactors_bridge") / "page"
    return "".join(
        _MODULE_SYNTAX_PATTERN.sub("", (directory / f"{name}.js").read_text("utf-8")) for name in modules
    )


class ScriptBuilder:
    def __init__(self, channel: str, limits: PageLimits, own_origins: Sequence[str]) -> None:
        self.channel = channel
        self._settings = encode_literal(
            {"channel": channel, "version": VERSION, "limits": limits, "ownOrigins": own_origins}
        )

    def build_sdk(self) -> str:
        return _build_program(_SDK_MODULES, "installSdk", self._settings)

    def build_relay(self, route: str, *arguments: object) -> str:
        """Return `page/relay-ROUTE.js` as an expression that calls its `connectRelay`."""
        modules = ("bus", "relay", "reconnect", f"relay-{route}")
        return _build_program(modules, "connectRelay", self._settings, *map(encode_literal, arguments))

    def build_gate(self, scripts: Sequence[Script]) -> str:
        """Return a program that forwards the gated offers of `scripts` to the SDK and drops all others."""
        keys = [script.key for script in scripts]
        return _build_program(("bus", "gate"), "openGate", encode_literal(self.channel), encode_literal(keys))

    def build_offer(self, script: Script, *, gated: bool = False) -> str:
        """Return a program that passes `script` to the SDK, or "" if its source is unreadable."""
        try:
            source = script.source.read()
        except Exception:
            log.exception("cannot read the source of page script %s; skipping it", script.key)
            return ""
        descriptor = {
            "key": script.key,
            "pluginId": script.plugin_id,
            "pluginVersion": script.plugin_version,
            "scriptId": script.script_id,
            "domains": script.domains,
            "rules": script.rules,
            "frames": script.frames,
            "bridge": script.bridge,
        }
        # Unbalanced brackets in the source could close its wrapper function and run code on any site. The
        # wrapper's brackets are derived from the source's hash, so escaping would require the source to
        # contain its own hash.
        brackets = ["()" if byte & 1 else "[]" for byte in hashlib.sha512(source.encode()).digest()]
        prefix = "".join(pair[0] for pair in brackets)
        suffix = "".join(pair[1] for pair in reversed(brackets))
        loader = f'run=>{prefix}run(async function(pageApi){{"use strict";\n{source}\n}}){suffix}'
        channel = f"{self.channel}gated" if gated else self.channel
        return _build_program(
            ("matching", "offer"), "offerScript", encode_literal(channel), encode_literal(descriptor), loader
        )


def _build_program(modules: tuple[str, ...], entry_point: str, *arguments: str) -> str:
    """Return a call of `entry_point`. `arguments` are evaluated outside the scope of `modules`."""
    source = _concatenate_modules(*modules)
    return f'(()=>{{"use strict";{source}return {entry_point}}})()({",".join(arguments)})'
