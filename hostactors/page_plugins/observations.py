"""Matches a request or response against one plugin's rules, and builds the observation for its hook."""

from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import urlsplit

from msgspec import Struct

from hostactors.contract.plugins.catalogue import Plugin
from hostactors.contract.plugins.manifest import Capability, Stage, TrafficRule
from hostactors.page_plugins.extractors import extract_resources
from hostactors.page_plugins.hooks.results import ObservationResult
from hostactors.page_plugins.hooks.runner import HookRunner
from hostactors_bridge.link import UrlRule
from hostactors_bridge.matching import ParsedUrl, matches_any_pattern
from hostactors_bridge.traffic import Request, Response

_STAGE_CAPABILITIES: dict[Stage, Capability] = {"request": "observe-request", "response": "observe-response"}
_MATCH_ALL_RULES = (TrafficRule(),)


def list_stage_rules(plugin: Plugin, stage: Stage) -> list[TrafficRule]:
    """Return the rules that can match at `stage`, or none if the plugin lacks that stage's capability."""
    if _STAGE_CAPABILITIES[stage] not in plugin.capabilities:
        return []
    return [
        rule
        for rule in plugin.traffic_rules or _MATCH_ALL_RULES
        if rule.stage in ("", stage) and (stage == "response" or not rule.content_types)
    ]


class TrafficMatch(Struct, frozen=True):
    """A plugin whose rules match a request or response, and the bodies that it may read."""

    plugin: Plugin
    address: ParsedUrl
    reads_request: bool
    reads_response: bool
    #: The hook's `request.host`. Unlike `address.host`, it includes the URL's port.
    authority: str

    @classmethod
    def find_match(cls, plugin: Plugin, request: Request, response: Response | None) -> Self | None:
        """Return the match, or None if no rule of `plugin` matches. Bodies are not examined."""
        address = ParsedUrl.parse(request.url)
        if address is None or not matches_any_pattern(plugin.domains, address.host):
            return None
        content_type = response.content_type if response else ""
        rules = [
            rule
            for rule in list_stage_rules(plugin, "response" if response else "request")
            if address.matches_rule(UrlRule(rule.host, rule.path, rule.url))
            and rule.method.upper() in ("", request.method.upper())
            and (not rule.content_types or matches_any_pattern(rule.content_types, content_type))
        ]
        if not rules:
            return None
        reads_body, capabilities = any(rule.read_body for rule in rules), plugin.capabilities
        reads_response = reads_body and response is not None and "read-response-body" in capabilities
        authority = urlsplit(request.url).netloc.rpartition("@")[2]
        return cls(
            plugin, address, reads_body and "read-request-body" in capabilities, reads_response, authority
        )

    async def run_observer(
        self,
        hooks: HookRunner,
        request: Request,
        response: Response | None,
        *,
        settings: Mapping[str, Any],
        body_bytes_max: int | None,
    ) -> ObservationResult:
        """Run the plugin's hook or extractors. The caller checks capabilities and handles `HookError`."""
        stage = "response" if response else "request"
        observation: dict[str, Any] = {"stage": stage, "settings": settings}
        observation["request"] = {
            "method": request.method,
            "url": request.url,
            "host": self.authority,
            "path": self.address.path,
            "headers": request.headers,
            **(_make_body_fields(request, body_bytes_max) if self.reads_request else {}),
        }
        if response is not None:
            observation["response"] = {
                "statusCode": response.status,
                "headers": response.headers,
                "contentType": response.content_type,
                **(_make_body_fields(response, body_bytes_max) if self.reads_response else {}),
            }
        if self.plugin.manifest.runtime == "javascript":
            return await hooks.handle_observation(self.plugin, observation)
        extractors = [extractor for extractor in self.plugin.manifest.extractors if extractor.stage == stage]
        return ObservationResult(
            raw_resources=extract_resources(extractors, observation[stage].get("body", ""))
        )


def is_truncated(message: Request | Response, bytes_max: int | None) -> bool:
    return message.truncated or (bytes_max is not None and len(message.body or b"") > bytes_max)


def _make_body_fields(message: Request | Response, bytes_max: int | None) -> dict[str, object]:
    fields: dict[str, object] = {}
    if message.body:
        fields["body"] = message.body[:bytes_max].decode(errors="replace")
    if is_truncated(message, bytes_max):
        fields["truncated"] = True
    return fields
