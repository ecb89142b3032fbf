"""Replays recorded traffic, a page message and an operation result through a page plugin's hooks."""

from collections.abc import Callable
from urllib.parse import urlsplit

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from hostactors.authoring.fixtures import Message, Observation, OperationResult, PageFixture, assert_matches
from hostactors.authoring.ignored_fields import check_published_resource
from hostactors.commands.services import Services
from hostactors.contract.plugins.catalogue import Plugin
from hostactors.contract.plugins.package import Package
from hostactors.contract.schema import FieldError, require
from hostactors.downloads import plans
from hostactors.downloads.cookies import Page
from hostactors.page_plugins.hooks.api import PageContext
from hostactors.page_plugins.hooks.results import ObservationResult, PageReply
from hostactors.page_plugins.observations import TrafficMatch
from hostactors.resources import resources
from hostactors_bridge.traffic import Headers, Request, Response, canonicalize_header_name
from hostactors_store.plugins import Preferences
from hostactors_store.resources import Resource

_PLACEHOLDER_ID = "0" * 32


class PageReplay:
    def __init__(self, services: Services, package: Package, fixture: PageFixture) -> None:
        self._hooks = services.plugins.hooks
        self._resource_service = services.resource_service
        self._fixture = fixture
        self._plugin = Plugin.from_package(package, Preferences(settings=fixture.settings))
        self._published: list[Raw] = []

    async def run(self, print_output: Callable[[str], None]) -> None:
        journal = self._hooks.journal
        journal.enable_logging(self._plugin.id)
        try:
            await self._replay_inputs()
        finally:
            for line in journal.list_entries(self._plugin.id):
                print_output(f"{line.source}: {line.text}")
            published_resources = [msgspec.json.decode(resource_json) for resource_json in self._published]
            for warning in dict.fromkeys(check_published_resource(published_resources)):
                print_output(f"warning: {warning}")

    async def _replay_inputs(self) -> None:
        fixture, expected = self._fixture, self._fixture.expected
        observations = {f"observations[{index}]": value for index, value in enumerate(fixture.observations)}
        if fixture.observation:
            observations = {"observation": fixture.observation, **observations}
        has_input = observations or fixture.message is not None or fixture.result
        require(has_input, "", "needs an observation, observations, a message or a result")

        observation_result, reply = ObservationResult(), PageReply()
        for field, observation in observations.items():
            observation_result = await self._replay_observation(field, observation)
        if fixture.message is not None:
            message_reply = await self._hooks.handle_page_message(
                self._plugin, fixture.message, self._create_context()
            )
            reply = message_reply or PageReply()
            self._published += reply.resources
        if fixture.result:
            reply = await self._replay_result(fixture.result)

        published_resources = resources.merge_fixture_resources(
            self._plugin, map(resources.parse_resource, self._published)
        )
        await self._check_resources(published_resources)
        if expected.decision:
            assert_matches("expected.decision", expected.decision, observation_result.decision)
        patched_body = (observation_result.patch and observation_result.patch.body) or ""
        require(
            expected.patch_body_contains in patched_body,
            "expected.patchBodyContains",
            "is not in a patch's body",
        )
        for name, expected_value, actual in (
            ("ok", expected.ok, bool(reply.ok)),
            ("data", expected.data, msgspec.json.decode(reply.data)),
            ("autoDownload", expected.auto_download, bool(reply.auto_download)),
        ):
            if expected_value is not None:
                assert_matches(f"expected.{name}", expected_value, actual)

    async def _replay_observation(self, field: str, observation: Observation) -> ObservationResult:
        recorded_request, recorded_response, response = observation.request, observation.response, None
        request = Request(
            recorded_request.method,
            recorded_request.url,
            _convert_headers(recorded_request),
            recorded_request.body.encode(),
            recorded_request.truncated,
        )
        if observation.stage == "response":
            if recorded_response is None:
                raise FieldError(f"{field}.response", 'is required at the stage "response"')
            headers = _convert_headers(recorded_response) | (
                {"Content-Type": [recorded_response.content_type]} if recorded_response.content_type else {}
            )
            response = Response(
                recorded_response.status_code,
                headers,
                recorded_response.body.encode(),
                recorded_response.truncated,
            )
        match = TrafficMatch.find_match(self._plugin, request, response)
        if match is None:
            raise FieldError(field, "does not match the manifest's domains, capabilities and match rules")
        address = replace(match.address, path=recorded_request.path or match.address.path)
        match = replace(match, address=address, authority=recorded_request.host or match.authority)
        settings = self._plugin.settings | observation.settings
        observation_result = await match.run_observer(
            self._hooks, request, response, settings=settings, body_bytes_max=None
        )
        self._published += observation_result.resources
        return observation_result

    async def _replay_result(self, result: OperationResult) -> PageReply:
        plugin, context = self._plugin, self._create_context()
        operation = plugin.operations.get(result.operation_id)
        if operation is None:
            raise FieldError("result.operationId", f"must be one of {', '.join(plugin.operations)}")
        if error_message := operation.check_output(result.data):
            raise FieldError("result", f"does not match outputSchema: {error_message}")
        data = Raw(msgspec.json.encode(result.data))
        reply = await self._hooks.map_operation_result(plugin, operation.id, _PLACEHOLDER_ID, data, context)
        reply = reply or PageReply(ok=True, data=data)
        if not reply.ok:
            require(self._fixture.expected.ok is False, "result", f"onPageMessage refused it: {reply.error}")
            return reply
        if error_message := operation.check_output(msgspec.json.decode(reply.data)):
            raise FieldError(
                "result", f"the result of onPageMessage does not match outputSchema: {error_message}"
            )
        may_download = not reply.auto_download or "download" in operation.definition.effects
        require(may_download, "result", 'autoDownload needs the effect "download"')
        if reply.resources:
            await self._resource_service.publish_result(
                plugin,
                Page(context.page_url),
                reply.resources,
                execution_id=_PLACEHOLDER_ID,
                definition=operation.definition,
                auto_download=False,
            )
        self._published += reply.resources
        return reply

    def _create_context(self) -> PageContext:
        host = next(iter(self._plugin.domains), "*").replace("*", "www")
        url = self._fixture.page_url or f"https://{host}/"
        script_id = next((script.id for script in self._plugin.manifest.page_scripts if script.bridge), "")
        return PageContext(_PLACEHOLDER_ID, script_id, url, "{0.scheme}://{0.netloc}".format(urlsplit(url)))

    async def _check_resources(self, published_resources: list[Resource]) -> None:
        expected, plugin = self._fixture.expected, self._plugin
        may_publish = not published_resources or "emit-resource" in plugin.capabilities
        require(may_publish, "", 'the plugin publishes resources without the capability "emit-resource"')
        if expected.resource_count is not None:
            assert_matches("expected.resourceCount", expected.resource_count, len(published_resources))
        urls = {track.url for resource in published_resources for track in resource.tracks}
        for url in expected.resource_urls:
            require(url in urls, "expected.resourceUrls", f"no track has {url}")
        if expected.processor_types is not None:
            types = []
            if published_resources:
                plan_json = await self._hooks.call_download_hook(
                    plugin, "createDownloadPlan", {"resource": published_resources[0], "options": {}}
                )
                plan = plans.parse_plan(plugin, published_resources[0], plan_json)
                chains = [plan.output.processors, *(source.processors for source in plan.inputs)]
                types = [processor.type for chain in chains for processor in chain]
            assert_matches("expected.processorTypes", expected.processor_types, types)


def _convert_headers(message: Message) -> Headers:
    return {
        canonicalize_header_name(name): [values] if isinstance(values, str) else values
        for name, values in message.headers.items()
    }
