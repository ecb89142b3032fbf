"""The messages between the host and a worker. Each is one line of JSON."""

from typing import Literal

from msgspec import Struct

from hostactors.limits.downloads import DOWNLOAD_LIMITS, TransferLimits


class _Tagged(Struct, tag=True, frozen=True, kw_only=True):
    pass


class XorPrefix(_Tagged, frozen=True):
    key: bytes


class Wasm(_Tagged, frozen=True):
    module: bytes
    options: bytes


Transform = XorPrefix | Wasm


class _Source(_Tagged, frozen=True, kw_only=True):
    id: str
    extension: str = ""
    transforms: tuple[Transform, ...] = ()


class LocalFile(_Source, frozen=True, kw_only=True):
    """A file on disk, which is opened read-only."""

    path: str


class RemoteSource(_Source, frozen=True, kw_only=True):
    url: str
    headers: dict[str, str] = {}
    #: Headers that are sent only to the origin of `url`.
    credentials: dict[str, str] = {}
    #: Reject local addresses from the first request, instead of after the first public response.
    public_only: bool = False


class HttpFile(RemoteSource, frozen=True, kw_only=True):
    #: The expected media type, if known. It distinguishes the file from an error page.
    mime: str = ""
    #: The expected size, if known. It reveals truncation of a body that has no framing.
    size: int = 0
    #: The file name to use if Content-Disposition has none, like a link's `download` attribute.
    suggested_file_name: str = ""
    #: Accept an HTML response if no other type is expected and it is not a login page.
    allow_html: bool = False


class Hls(RemoteSource, frozen=True, kw_only=True):
    #: Select the highest variant within this bandwidth, else the lowest. None selects the highest.
    bandwidth_max: float | None = None
    #: If False, a live playlist yields the segments that it currently lists.
    require_end_list: bool = True


class Recording(RemoteSource, frozen=True, kw_only=True):
    """A live playlist, or an unbounded body such as FLV."""

    reconnect: bool = False
    seconds_max: float | None = None


Source = LocalFile | HttpFile | Hls | Recording


class Step(Struct, frozen=True, kw_only=True):
    id: str
    inputs: tuple[str, ...]
    extension: str = ""
    #: ffmpeg arguments, with `{{input.N}}` and `{{output}}` placeholders. Empty concatenates the inputs.
    arguments: tuple[str, ...] = ()


class TransferSpec(Struct, frozen=True, kw_only=True):
    sources: tuple[Source, ...]
    steps: tuple[Step, ...] = ()
    #: The ID of the source or step that becomes the result, after `transforms`.
    output: str
    transforms: tuple[Transform, ...] = ()
    extension: str = ""

    #: Patterns of the hosts that may be requested, including by redirects and playlist entries.
    hosts: tuple[str, ...] = ("*",)
    #: The limit on the sum of all downloaded bytes, and on the size of the result.
    bytes_max: int | None = None
    ffmpeg_version_min: tuple[int, ...] = ()
    #: Finalize what earlier runs recorded, without making any request.
    stop_recording: bool = False
    limits: TransferLimits = DOWNLOAD_LIMITS.transfer


class Progress(_Tagged, frozen=True):
    phase: Literal["downloading", "processing"]
    #: The ID of the running step.
    step: str
    downloaded_bytes: int
    total_bytes: int | None
    #: Whether a new run in the same work directory would reuse the downloaded bytes.
    resumable: bool


class CookieRequest(_Tagged, frozen=True):
    """A request for the Cookie header of `url`. The reply is null outside the plugin's domains."""

    url: str


class TransferResult(_Tagged, frozen=True):
    """A complete file in the work directory, synced to disk."""

    path: str
    size: int
    sha256: str
    extension: str
    #: The name that a browser would give the file, or empty. It is untrusted and not sanitized.
    server_file_name: str = ""


class TransferFailure(_Tagged, frozen=True):
    code: str
    message: str


WorkerMessage = Progress | CookieRequest | TransferResult | TransferFailure
