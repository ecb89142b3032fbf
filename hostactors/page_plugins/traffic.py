"""Passes matching traffic to each plugin in priority order, and applies the results that it is permitted.

The browser waits for the hooks, which preserves the order of a page's requests for plugins that correlate
them. A plugin that fails or returns an invalid result is skipped, and the traffic continues unchanged.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Raw
from msgspec.structs import replace

from hostactors.contract.plugins.catalogue import Catalogue, Plugin, make_url_rules
from hostactors.contract.plugins.manifest import Stage
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.page_plugins.hooks.results import HookResponse, ObservationResult
from hostactors.page_plugins.hooks.runner import HookError, HookRunner
from hostactors.page_plugins.observations import TrafficMatch, is_truncated, list_stage_rules
from hostactors.resources.captures import CaptureStore
from hostactors.util.errors import RefusedError
from hostactors_bridge.traffic import (
    BodyLimits,
    Request,
    Response,
    ResponsePatch,
    SyntheticResponse,
    TrafficFilter,
    canonicalize_header_name,
)
from hostactors_store import StorageUnavailableError

_STAGES: tuple[Stage, ...] = ("request", "response")
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[^\0\r\n]*")
_STATUSES = range(200, 600)
_STATUSES_WITH_CONTENT = (200, 206)


class ResourcePublisher(Protocol):
    @property
    def captures(self) -> CaptureStore: ...

    async def publish_observed(self, plugin: Plugin, request: Request, resources: Sequence[Raw], /) -> None:
        """Publish the valid `resources` that `plugin` derived from `request` or its response."""


class TrafficObserver:
    """The page plugins' implementation of the bridge's observer protocol."""

    def __init__(
        self, catalogue: Callable[[], Catalogue], hooks: HookRunner, publisher: ResourcePublisher
    ) -> None:
        self._publisher = publisher
        self._catalogue = catalogue
        self._hooks = hooks
        self._filtered_catalogue: Catalogue | None = None
        self._observing_plugins: list[Plugin] = []
        self._filters: tuple[TrafficFilter, ...] = ()

    def get_filters(self) -> Sequence[TrafficFilter]:
        catalogue = self._catalogue()
        if catalogue is not self._filtered_catalogue:
            self._filtered_catalogue = catalogue
            self._observing_plugins = [
                plugin for plugin in catalogue.plugins.values() if plugin.observes_traffic
            ]
            filters = tuple(
                TrafficFilter(stage, plugin.domains, rule)
                for plugin in self._observing_plugins
                for stage in _STAGES
                for rule in dict.fromkeys(make_url_rules(list_stage_rules(plugin, stage)))
            )
            if filters != self._filters:
                self._filters = filters
        return self._filters

    def get_body_limits(self, request: Request, response: Response | None) -> BodyLimits | None:
        matches = self._find_matches(request, response)
        if not matches:
            return None
        limits = [(match, match.plugin.manifest.permissions.body_bytes_max) for match in matches]
        return BodyLimits(
            request_bytes_max=max(limit if match.reads_request else 0 for match, limit in limits),
            response_bytes_max=max(limit if match.reads_response else 0 for match, limit in limits),
        )

    async def observe_request(self, request: Request) -> SyntheticResponse | None:
        for match in self._find_matches(request, None):
            result = await self._run_observer(match, request, None)
            synthetic_response = result.synthetic_response
            if synthetic_response and self._validate_response(
                match.plugin, synthetic_response, "syntheticResponse", PLUGIN_LIMITS.synthetic_bytes_max
            ):
                return SyntheticResponse(
                    synthetic_response.status_code or 200,
                    _canonicalize_headers(synthetic_response),
                    (synthetic_response.body or "").encode(),
                )
            if result.decision == "stop":
                break
        return None

    async def observe_response(self, request: Request, response: Response) -> ResponsePatch | None:
        merged_patch, patched_response = ResponsePatch(), response
        captures: list[tuple[str, str]] = []
        for match in self._find_matches(request, response):
            plugin, bytes_max = match.plugin, match.plugin.manifest.permissions.body_bytes_max
            result = await self._run_observer(match, request, patched_response)
            if "capture-response-body" in plugin.capabilities and response.status in _STATUSES_WITH_CONTENT:
                requested_captures = (result.captures or [])[: PLUGIN_LIMITS.observed_captures_max]
                captures += [
                    (plugin.id, capture.key)
                    for capture in requested_captures
                    if capture.mode in (None, "", "range-file")
                ]
            if result.patch and self._validate_response(plugin, result.patch, "patch", bytes_max):
                if match.reads_response and is_truncated(patched_response, bytes_max):
                    self._log_ignored_field(
                        plugin, "patch", "the response is longer than permissions.bodyLimit"
                    )
                else:
                    merged_patch = _merge_patch(merged_patch, result.patch)
                    patched_response = _apply_patch(response, merged_patch)
            if result.decision == "stop":
                break
        if captures:
            merged_patch = replace(
                merged_patch, capture=functools.partial(self._save_captures, captures, request, response)
            )
        return None if merged_patch == ResponsePatch() else merged_patch

    def _find_matches(self, request: Request, response: Response | None) -> list[TrafficMatch]:
        self.get_filters()
        matches = (TrafficMatch.find_match(plugin, request, response) for plugin in self._observing_plugins)
        return [match for match in matches if match is not None and self._can_observe(match.plugin)]

    def _can_observe(self, plugin: Plugin) -> bool:
        if plugin.manifest.runtime == "declarative":
            return True
        return self._hooks.may_define(plugin, "onObservation") and not self._hooks.is_paused(plugin)

    async def _run_observer(
        self, match: TrafficMatch, request: Request, response: Response | None
    ) -> ObservationResult:
        plugin = match.plugin
        bytes_max = plugin.manifest.permissions.body_bytes_max
        try:
            result = await match.run_observer(
                self._hooks, request, response, settings=plugin.settings, body_bytes_max=bytes_max
            )
        except HookError:
            return ObservationResult()
        if self._catalogue().plugins.get(plugin.id) is not plugin:
            return ObservationResult()  # The plugin was changed or disabled while its hook ran.
        if result.resources:
            try:
                await self._publisher.publish_observed(plugin, request, result.resources)
            except (RefusedError, StorageUnavailableError) as error:
                self._log_ignored_field(plugin, "resources", str(error))
        return result

    def _validate_response(
        self, plugin: Plugin, patch: HookResponse, field_name: str, body_bytes_max: int
    ) -> bool:
        capability = "modify-response" if field_name == "patch" else "intercept-request"
        headers = (patch.headers or {}).items()
        if capability not in plugin.capabilities:
            self._log_ignored_field(plugin, field_name, f"it requires the capability {capability}")
        elif patch.status_code and patch.status_code not in _STATUSES:
            self._log_ignored_field(plugin, field_name, "statusCode must be from 200 to 599")
        elif not all(
            _HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(text) for name, text in headers
        ):
            self._log_ignored_field(plugin, field_name, "a header has characters that HTTP does not allow")
        elif len((patch.body or "").encode()) > body_bytes_max:
            self._log_ignored_field(plugin, field_name, f"its body is over {body_bytes_max} bytes")
        else:
            return True
        return False

    async def _save_captures(
        self, captures: Sequence[tuple[str, str]], request: Request, response: Response, body: bytes
    ) -> None:
        for plugin_id, key in captures:
            try:
                await self._publisher.captures.write_range(
                    plugin_id,
                    key,
                    url=request.url,
                    request_headers=request.headers,
                    response_headers=response.headers,
                    status=response.status,
                    body=body,
                )
            except RefusedError as error:
                self._hooks.journal.add_entry(plugin_id, "hook", f"a capture was ignored: {error}")

    def _log_ignored_field(self, plugin: Plugin, field_name: str, reason: str) -> None:
        self._hooks.journal.add_entry(plugin.id, "hook", f"{field_name} was ignored: {reason}")


def _canonicalize_headers(patch: HookResponse) -> dict[str, str]:
    return {canonicalize_header_name(name): value for name, value in (patch.headers or {}).items()}


def _merge_patch(merged_patch: ResponsePatch, patch: HookResponse) -> ResponsePatch:
    return ResponsePatch(
        status=patch.status_code or merged_patch.status,
        headers=merged_patch.headers | _canonicalize_headers(patch),
        body=merged_patch.body if patch.body is None else patch.body.encode(),
    )


def _apply_patch(response: Response, merged_patch: ResponsePatch) -> Response:
    """Return `response` as later plugins observe it, with `merged_patch` applied."""
    headers = response.headers | {name: [value] for name, value in merged_patch.headers.items()}
    response = replace(response, status=merged_patch.status or response.status, headers=headers)
    return (
        response if merged_patch.body is None else replace(response, body=merged_patch.body, truncated=False)
    )
