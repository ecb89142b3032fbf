"""Preserves session cookies and the URLs of open tabs across a browser restart."""

from contextlib import suppress
from typing import Any

from msgspec import Struct

from hostactors_bridge.devtools.connection import DevToolsError
from hostactors_bridge.devtools.tabs import TabRegistry
from hostactors_bridge.matching import ParsedUrl


class Snapshot(Struct, frozen=True):
    #: `Network.Cookie` objects, which `Storage.setCookies` also accepts.
    session_cookies: list[dict[str, Any]]
    urls: list[str]


async def capture_snapshot(tabs: TabRegistry) -> Snapshot:
    cookies = (await tabs.browser.call_command("Storage.getCookies"))["cookies"]
    targets = (await tabs.browser.call_command("Target.getTargets"))["targetInfos"]
    return Snapshot(
        [cookie for cookie in cookies if cookie["session"]],
        [target["url"] for target in targets if target["type"] == "page" and ParsedUrl.parse(target["url"])],
    )


async def restore_cookies(tabs: TabRegistry, snapshot: Snapshot) -> None:
    # One call per cookie, because one cookie that the browser rejects fails the whole call.
    for cookie in snapshot.session_cookies:
        with suppress(DevToolsError):
            await tabs.browser.call_command("Storage.setCookies", cookies=[cookie])
