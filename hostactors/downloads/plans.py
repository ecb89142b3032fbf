"""Validate a plugin's download plan, and translate it into a `TransferSpec` for the engine."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from hostactors.contract.plugins.catalogue import Plugin
from hostactors.contract.plugins.manifest import is_extension, is_identifier
from hostactors.downloads import ffmpeg_rules
from hostactors.downloads.engine import ffmpeg
from hostactors.downloads.engine.spec import (
    Hls,
    HttpFile,
    LocalFile,
    Recording,
    Source,
    Step,
    TransferSpec,
    Transform,
    Wasm,
    XorPrefix,
)
from hostactors.downloads.engine.targets import is_local_address, is_localhost_name
from hostactors.limits.downloads import DOWNLOAD_LIMITS
from hostactors.resources import processors, resources
from hostactors.util.errors import RefusedError
from hostactors_bridge.matching import ParsedUrl, matches_any_pattern
from hostactors_store.downloads import Plan, PlanInput, PlanOutput, PlanStep
from hostactors_store.resources import Processor, Resource, Track

#: For each executor, the capabilities of which a plugin needs at least one.
_INPUT_EXECUTORS = {
    "http-file": (),
    "hls": (),
    "capture-file": ("capture-response-body",),
    "ffmpeg-hls": ("media.ffmpeg.network",),
}
_STEP_EXECUTORS = {
    "builtin.concat": (),
    "builtin.media.mux": ("media.basic", "media.ffmpeg"),
    "builtin.media.remux": ("media.basic", "media.ffmpeg"),
    "builtin.media.extract_audio": ("media.basic", "media.ffmpeg"),
    "plugin.ffmpeg": ("media.ffmpeg",),
}
_HEADER_NAME = re.compile(r":?[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_FORBIDDEN_HEADER_CHARACTER = re.compile(r"[\r\n\0]")


def parse_plan(plugin: Plugin, resource: Resource, plan_json: bytes, tracks: Sequence[Track] = ()) -> Plan:
    """Validate the result of `createDownloadPlan` and apply its defaults.

    Args:
        plan_json: The hook's result. Null selects the default plan.
        tracks: The selection of a preview: one track, or a video and an audio track.

    Raises:
        RefusedError: The plan is malformed, or needs a capability that `plugin` lacks.
    """
    try:
        plan = None if plan_json == b"null" else resources.decode_hook_json(plan_json, Plan)
    except ValueError as error:
        raise RefusedError("invalid_plan", f"The plugin's download plan is malformed: {error}.") from None
    if plan is None and not tracks:
        tracks = [track for track in resource.tracks if _get_source(track)]
        _check_rule(
            len(tracks) == 1, "without a createDownloadPlan hook, exactly one track must have a source"
        )
    if plan is None or _ignores_selection(plan, resource, tracks):
        return _make_default_plan(plugin, tracks, plan.inputs if plan else ())
    if len(plan.inputs) == 1:
        plan_input, output = plan.inputs[0], plan.output
        output_id = output.input or ("" if plan.pipeline else plan_input.id)
        extension = output.extension or plan_input.extension
        plan = replace(plan, output=replace(output, input=output_id, extension=extension))
    _validate_plan(plugin, plan)
    return plan


def _get_source(part: Track | PlanInput) -> str:
    return part.capture_key or part.url


def _ignores_selection(plan: Plan, resource: Resource, tracks: Sequence[Track]) -> bool:
    """Return True if `plan` omits one of `tracks`. That is unknown if the hook has changed their URLs."""
    sources = set(map(_get_source, plan.inputs))
    is_unchanged = sources.issubset(map(_get_source, resource.tracks))
    return is_unchanged and not sources.issuperset(map(_get_source, tracks))


def _make_default_plan(plugin: Plugin, tracks: Sequence[Track], hook_inputs: Sequence[PlanInput]) -> Plan:
    """Fetch one track, or mux a video and an audio track. A track's entry in `hook_inputs` is preferred."""
    inputs_by_source = {_get_source(plan_input): plan_input for plan_input in hook_inputs}

    def make_input(track: Track, input_id: str) -> PlanInput:
        default_input = msgspec.convert(track, PlanInput, from_attributes=True)
        return replace(inputs_by_source.get(_get_source(track), default_input), id=input_id)

    first_track = tracks[0]
    input_ids = (
        [first_track.id if is_identifier(first_track.id) else "track"]
        if len(tracks) == 1
        else ["video", "audio"]
    )
    inputs = tuple(map(make_input, tracks, input_ids, strict=True))
    plan = Plan(inputs, output=PlanOutput(input_ids[0], first_track.extension, first_track.mime))
    _validate_plan(plugin, plan)
    if len(tracks) == 1:
        return plan
    container = "webm" if all("webm" in f"{track.mime} {track.extension}" for track in tracks) else "mp4"
    step = PlanStep("mux", "builtin.media.mux", tuple(input_ids), {"extension": f".{container}"})
    return Plan(inputs, (step,), PlanOutput(step.id, f".{container}", f"video/{container}"))


def get_connection_limit(plan: Plan) -> int | None:
    """Return the lowest `maxConnections` among the inputs of `plan`, or None if none sets it."""
    return min(
        filter(None, (plan_input.options.get("maxConnections") for plan_input in plan.inputs)), default=None
    )


def uses_server_file_name(plan: Plan, resource: Resource) -> bool:
    return not resource.title.strip() or any(
        plan_input.options.get("useServerFileName") is True for plan_input in plan.inputs
    )


def build_transfer_spec(
    plugin: Plugin,
    plan: Plan,
    resource: Resource,
    page_origin: str,
    user_agent: str,
    get_capture_path: Callable[[str], Path],
) -> TransferSpec:
    """Translate `plan`. `user_agent` is that of the publishing page. Blocks to read WASM modules."""
    page_headers = {"Referer": page_origin and f"{page_origin}/", "User-Agent": user_agent}
    default_headers = {name: value for name, value in page_headers.items() if value}
    required_ids = {plan.output.input}
    for step in reversed(plan.pipeline):
        if step.id in required_ids:
            required_ids.update(step.inputs)
    # The output of a stream is not a playlist. The engine derives its extension from the segments.
    is_stream = any(plan_input.executor in ("hls", "ffmpeg-hls") for plan_input in plan.inputs)
    extension = "" if is_stream and plan.output.extension.lower() == ".m3u8" else plan.output.extension

    def build_source(plan_input: PlanInput) -> Source:
        fields: dict[str, Any] = {
            "id": plan_input.id,
            "extension": (extension if plan_input.id == plan.output.input else "") or plan_input.extension,
            "transforms": load_transforms(plugin, plan_input.processors),
        }
        if plan_input.executor == "capture-file":
            return LocalFile(path=str(get_capture_path(plan_input.capture_key)), **fields)
        fields["public_only"] = _must_be_public(plugin, plan_input.url, page_origin)
        return _build_remote_source(plan_input, resource, default_headers, fields)

    return TransferSpec(
        sources=tuple(
            build_source(plan_input) for plan_input in plan.inputs if plan_input.id in required_ids
        ),
        steps=tuple(_build_step(step) for step in plan.pipeline if step.id in required_ids),
        output=plan.output.input,
        transforms=load_transforms(plugin, plan.output.processors),
        extension=extension,
        ffmpeg_version_min=tuple(map(int, re.findall(r"\d+", plugin.manifest.requires.ffmpeg))),
    )


def load_transforms(plugin: Plugin, chain: Sequence[Processor]) -> tuple[Transform, ...]:
    """Translate validated processors into the engine's transforms. Blocks to read WASM modules."""
    return tuple(
        XorPrefix(processors.decode_key(processor))
        if processor.type == "xor-prefix"
        else Wasm(
            plugin.read(processors.get_module_path(plugin, processor)), processors.encode_options(processor)
        )
        for processor in chain
    )


def _check_rule(condition: object, message: str) -> None:
    if not condition:
        raise RefusedError("invalid_plan", f"The plugin's download plan is invalid: {message}.")


def _validate_plan(plugin: Plugin, plan: Plan) -> None:
    parts: tuple[PlanInput | PlanStep, ...] = (*plan.inputs, *plan.pipeline)
    _check_rule(plan.inputs, "it has no inputs")
    parts_max = DOWNLOAD_LIMITS.plan_parts_max
    _check_rule(len(parts) <= parts_max, f"it may have {parts_max} inputs and steps, got {len(parts)}")
    seen_ids: set[str] = set()
    for part in parts:
        _check_rule(is_identifier(part.id) and part.id not in seen_ids, "each id must be a unique identifier")
        executors = _INPUT_EXECUTORS if isinstance(part, PlanInput) else _STEP_EXECUTORS
        _check_rule(
            part.executor in executors, f"the executor of {part.id} must be one of {', '.join(executors)}"
        )
        if capabilities := executors[part.executor]:
            has_capability = plugin.capabilities & set(capabilities)
            _check_rule(has_capability, f"{part.executor} needs the capability {capabilities[0]}")
        if isinstance(part, PlanInput):
            _validate_input(plugin, part)
        else:
            has_valid_inputs = part.inputs and seen_ids.issuperset(part.inputs)
            _check_rule(has_valid_inputs, f"the inputs of {part.id} must be earlier inputs or steps")
            _build_step(part)
        seen_ids.add(part.id)
    _check_rule(plan.output.input in seen_ids, "output.input must be the id of an input or a step")
    _check_rule(is_extension(plan.output.extension), "output.extension is not a valid extension")
    processors.validate_processors(plugin, plan.output.processors)


def _validate_input(plugin: Plugin, plan_input: PlanInput) -> None:
    input_id, options = plan_input.id, plan_input.options
    if plan_input.executor == "capture-file":
        _check_rule(plan_input.capture_key.strip(), f"{input_id} has no captureKey")
    else:
        _check_rule(ParsedUrl.parse(plan_input.url), f"the url of {input_id} must be an absolute http(s) URL")
        _check_rule(
            not plan_input.capture_key, f"the captureKey of {input_id} needs the executor capture-file"
        )
    _check_rule(is_extension(plan_input.extension), f"the extension of {input_id} is not a valid extension")
    for name, value in plan_input.headers.items():
        is_valid = _HEADER_NAME.fullmatch(name) and not _FORBIDDEN_HEADER_CHARACTER.search(value)
        _check_rule(is_valid, f"{input_id} has an invalid header")
    connections_max = options.get("maxConnections", 1)
    is_positive_integer = type(connections_max) is int and connections_max > 0
    _check_rule(is_positive_integer, f"maxConnections of {input_id} must be a positive integer")
    is_string = isinstance(options.get("suggestedFileName", ""), str)
    _check_rule(is_string, f"suggestedFileName of {input_id} must be a string")
    processors.validate_processors(plugin, plan_input.processors)


def _build_step(step: PlanStep) -> Step:
    if step.executor == "builtin.concat":
        return Step(id=step.id, inputs=step.inputs)
    extension = step.options.get("extension") or ".mp4"
    _check_rule(isinstance(extension, str) and is_extension(extension), f"{step.id} has an invalid extension")
    if step.executor == "plugin.ffmpeg":
        arguments = step.options.get("args", ())
        is_string_list = isinstance(arguments, list) and all(isinstance(value, str) for value in arguments)
        _check_rule(is_string_list, f"the args of {step.id} must be a list of strings")
        violation = ffmpeg_rules.find_violation(arguments, len(step.inputs))
        _check_rule(not violation, f"in {step.id}, {violation}")
    elif step.executor == "builtin.media.extract_audio":
        _check_rule(len(step.inputs) == 1, f"{step.id} must have exactly one input")
        arguments = ffmpeg.build_copy_arguments(1, extension, ("-vn",))
    else:
        arguments = ffmpeg.build_copy_arguments(len(step.inputs), extension)
    return Step(id=step.id, inputs=step.inputs, extension=extension, arguments=tuple(arguments))


def _build_remote_source(
    plan_input: PlanInput, resource: Resource, default_headers: dict[str, str], fields: dict[str, Any]
) -> Source:
    headers, options = plan_input.headers, plan_input.options
    credentials = {
        name: headers[name] for name in headers if resources.is_secret_header(name, resource.tracks)
    }
    plain_headers = {name: value for name, value in headers.items() if name not in credentials}
    fields |= {"url": plan_input.url, "headers": default_headers | plain_headers, "credentials": credentials}
    if plan_input.executor == "hls":
        bandwidth_max = (
            -1 if options.get("variant") == "lowest" else _parse_positive(options.get("maxBandwidth"))
        )
        require_end_list = options.get("requireEndList") is not False
        return Hls(bandwidth_max=bandwidth_max, require_end_list=require_end_list, **fields)
    if plan_input.executor == "ffmpeg-hls":
        seconds_max = _parse_positive(options.get("maxDurationSeconds"))
        return Recording(reconnect=options.get("reconnect") is True, seconds_max=seconds_max, **fields)
    track = next((track for track in resource.tracks if track.url == plan_input.url), Track())
    return HttpFile(
        mime=track.mime,
        size=track.size,
        suggested_file_name=options.get("suggestedFileName", ""),
        allow_html=options.get("allowHtml") is True,
        **fields,
    )


def _parse_positive(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 < value < math.inf else None


def _must_be_public(plugin: Plugin, url: str, page_origin: str) -> bool:
    """Return True if a public page supplied `url`, and neither its host nor the plugin's domains cover it."""
    address, page = ParsedUrl.parse(url), ParsedUrl.parse(page_origin)
    if address is None or page is None:
        return True
    named_domains = (domain for domain in plugin.domains if domain != "*")
    return not (
        address.host == page.host
        or matches_any_pattern(named_domains, address.host)
        or _is_local_host(page.host)
    )


def _is_local_host(host: str) -> bool:
    try:
        return is_local_address(host)
    except ValueError:
        return is_localhost_name(host)
