"""Registers scripts with a DevTools target.

A script is guaranteed to run first only if it is registered, or installed as a content script, before the
navigation starts. Every document of the target parses a registered script regardless of its URL. So scripts
with `may_start_late`, which can be many and large, are injected after `frameNavigated` instead.
"""

from collections.abc import Sequence

import msgspec
from msgspec import Raw

from hostactors_bridge.devtools.connection import DevToolsStruct, Session
from hostactors_bridge.injection import ScriptBuilder, encode_literal
from hostactors_bridge.link import Script


class _AddScriptResult(DevToolsStruct):
    identifier: str


class _Registration:
    def __init__(self, session: Session, source: str, *, immediately: bool) -> None:
        self._session = session
        self._identifier = ""
        self._is_active = True
        session.send_command(
            "Page.addScriptToEvaluateOnNewDocument",
            self._store_identifier,
            source=source,
            runImmediately=immediately,
        )

    def unregister_script(self) -> None:
        self._is_active = False
        if self._identifier:
            self._session.send_command(
                "Page.removeScriptToEvaluateOnNewDocument", identifier=self._identifier
            )

    def _store_identifier(self, result: Raw | None) -> None:
        if result is not None:
            self._identifier = msgspec.json.decode(result, type=_AddScriptResult).identifier
            if not self._is_active:
                self.unregister_script()


class ScriptRegistrations:
    """The registered scripts of one target, in execution order."""

    def __init__(self, session: Session, script_builder: ScriptBuilder) -> None:
        self._session = session
        self._script_builder = script_builder
        self._sdk: _Registration | None = None
        self._gate: _Registration | None = None
        self._allowed_scripts: Sequence[Script] = []
        self._scripts: list[tuple[Script, _Registration]] = []

    def install_sdk(self, *, immediately: bool) -> None:
        self._sdk = self._sdk or _Registration(
            self._session, self._script_builder.build_sdk(), immediately=immediately
        )

    def set_scripts(self, scripts: Sequence[Script], *, immediately: bool) -> None:
        unchanged_count = 0
        for (registered_script, _), script in zip(self._scripts, scripts, strict=False):
            if registered_script.key != script.key:
                break
            unchanged_count += 1
        for _, registration in self._scripts[unchanged_count:]:
            registration.unregister_script()
        self._scripts[unchanged_count:] = [
            (script, self._register_script(script, immediately)) for script in scripts[unchanged_count:]
        ]

    def set_allowed_content_scripts(self, scripts: Sequence[Script], *, immediately: bool) -> None:
        """Register a gate that allows only the content scripts in `scripts` to run."""
        if scripts != self._allowed_scripts:
            previous_gate, self._gate, self._allowed_scripts = self._gate, None, scripts
            if scripts:
                self._gate = _Registration(
                    self._session, self._script_builder.build_gate(scripts), immediately=immediately
                )
            if previous_gate:
                previous_gate.unregister_script()

    def inject_scripts(self, scripts: Sequence[Script], origin: str) -> None:
        """Run `scripts` in each frame of `origin` that they match and are not yet running in."""
        # The target may have navigated to another site, which can tamper with everything except `location`.
        origin_check = f"location.origin==={encode_literal(origin)}&&"
        programs = (
            [self._script_builder.build_sdk(), *map(self._script_builder.build_offer, scripts)]
            if scripts
            else []
        )
        for program in filter(None, programs):
            _Registration(self._session, origin_check + program, immediately=True).unregister_script()

    def _register_script(self, script: Script, immediately: bool) -> _Registration:
        return _Registration(self._session, self._script_builder.build_offer(script), immediately=immediately)
