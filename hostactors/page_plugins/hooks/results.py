"""The return values of `onPageMessage` and `onObservation`. A null field counts as absent."""

from typing import Any

from msgspec import Raw, Struct, field

from hostactors_bridge.protocol import NULL


class HookResult(Struct, rename="camel"):
    raw_resources: list[Raw] | None = field(default=None, name="resources")
    diagnostics: list[Any] | None = None

    @property
    def resources(self) -> list[Raw]:
        """The resources that the hook returned, followed by those that it emitted."""
        return self.raw_resources or []


class PageReply(HookResult):
    ok: bool | None = False
    data: Raw = NULL
    error: str | None = None
    auto_download: bool | None = False
    #: The size of the hook's whole output in bytes of JSON. Set by the host.
    size: int = field(default=0, name="$size")


class HookResponse(Struct, rename="camel"):
    """A response `patch`, or a `syntheticResponse`."""

    status_code: int | None = None
    headers: dict[str, str] | None = None
    body: str | None = None


class RangeCapture(Struct):
    key: str = ""
    mode: str | None = None


class ObservationResult(HookResult):
    decision: str | None = None
    patch: HookResponse | None = None
    synthetic_response: HookResponse | None = None
    captures: list[RangeCapture] | None = None
