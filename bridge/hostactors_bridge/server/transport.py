"""The transport of a page that has its own WebSocket or event stream."""

from collections.abc import Callable, Sequence

from hostactors_bridge.link import Cookie
from hostactors_bridge.matching import get_origin


def encode_delivery(line: str, *, credit: bool) -> str:
    return ("1" if credit else "0") + line


class DirectTransport:
    def __init__(self, send: Callable[[str], None], origin: str, cookie_header: str) -> None:
        self._send = send
        self._origin = origin
        self._cookie_header = cookie_header

    def send_line(self, line: str, *, credit: bool) -> None:
        self._send(encode_delivery(line, credit=credit))

    async def get_cookies(self, url: str) -> Sequence[Cookie]:
        """Return the cookies of the page's connection request. They apply only to the page's own origin."""
        if get_origin(url) != self._origin:
            return ()
        cookie_pairs = (pair.strip().partition("=") for pair in self._cookie_header.split(";"))
        return [Cookie(name, value) for name, has_value, value in cookie_pairs if has_value]
