"""Parse and resolve request URLs, and classify addresses as local or public."""

import ipaddress
import re
from typing import Self
from urllib.parse import quote, urljoin, urlsplit

from msgspec import Struct
lazy import idna

from hostactors.util.errors import RefusedError

URL_SAFE_CHARACTERS = "!#$%&'()*+,/:;=?@[]^`{|}~"
_DEFAULT_PORTS = {"http": 80, "https": 443}
_NAT64_NETWORK = ipaddress.ip_network("64:ff9b::/96")


def is_local_address(text: str) -> bool:
    """Return False only for a global unicast address. An IPv4 address embedded in IPv6 is unwrapped."""
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        nat64_address = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64_NETWORK else None
        address = address.ipv4_mapped or address.sixtofour or nat64_address or address
    return not address.is_global or address.is_multicast


def is_localhost_name(host: str) -> bool:
    return host.removesuffix(".").rpartition(".")[2] == "localhost"


class Origin(Struct, frozen=True):
    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def is_trustworthy(self) -> bool:
        """True if the origin is potentially trustworthy: it uses HTTPS or a loopback host."""
        try:
            return self.scheme == "https" or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return is_localhost_name(self.host)


class Target(Struct, frozen=True):
    """A request URL, with the restrictions that it inherits from the responses that led to it."""

    origin: Origin
    #: The percent-encoded path and query.
    path: str
    #: Set after a response from a public host. Such a target is never connected to a local address.
    public_only: bool
    #: Set after a redirect by a third party, which must not choose where the user's cookies are sent.
    anonymous: bool = False
    #: The origins that redirected to this target, in order.
    redirect_origins: tuple[Origin, ...] = ()

    @classmethod
    def parse(cls, url: str, *, public_only: bool, base: str = "") -> Self:
        """Parse `url`, relative to `base` if given. Raise `RefusedError` unless it is an http(s) URL."""
        try:
            parts = urlsplit(_join_url(base, url) if base else url)
            default_port = _DEFAULT_PORTS[parts.scheme]
            origin = Origin(parts.scheme, _encode_host(parts.hostname or ""), parts.port or default_port)
            path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
            return cls(origin, quote(path, safe=URL_SAFE_CHARACTERS), public_only)
        except ValueError, KeyError:
            raise RefusedError("invalid_url", "A URL of the download is not a valid http(s) URL.") from None

    @property
    def url(self) -> str:
        """The URL rebuilt from its components, so that a browser parses the same host from it."""
        return self.origin.url + self.path

    @property
    def path_without_query(self) -> str:
        return self.path.partition("?")[0]

    def resolve_reference(self, reference: str) -> Target:
        return Target.parse(reference, public_only=self.public_only, base=self.url)


def _join_url(base: str, reference: str) -> str:
    parts = urlsplit(reference)
    if parts.path and not (parts.scheme or parts.netloc or parts.path.startswith("/")):
        # urljoin drops empty segments when it merges a relative path, but not from an absolute path.
        reference = f"/.{urlsplit(base).path.rpartition('/')[0]}/{reference.lstrip()}"
    return urljoin(base, reference)


def _encode_host(host: str) -> str:
    # The built-in codec validates label lengths, but implements IDNA 2003, which maps "ß" to "ss".
    ascii_host = (host.encode("idna") if host.isascii() else idna.encode(host, uts46=True)).decode()
    if not re.fullmatch(r"[\w.:-]+", ascii_host):
        raise ValueError("`host` has a character that is invalid in a host name")
    return ascii_host
