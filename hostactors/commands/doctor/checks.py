"""The report of `doctor`. A link is one precondition of a call, and depends on those before it."""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct

LinkName = Literal[
    "host", "versions", "browser", "route", "plugin", "tab", "readiness", "login", "automation", "programs"
]
LINKS: tuple[LinkName, ...] = get_args(LinkName)


class Check(Struct, frozen=True):
    link: LinkName
    status: Literal["ok", "broken", "skipped"]
    #: What the check found. For a broken link, the cause and the fix.
    message: str = ""


class Report(Struct, frozen=True):
    #: The first link that is broken.
    broken: LinkName | None
    checks: list[Check]


def build_report(checks: Iterable[Check]) -> Report:
    """Order `checks` by link, and mark each link that has none as skipped."""
    checks_by_link = {check.link: check for check in checks}
    ordered_checks = [checks_by_link.get(link, Check(link, "skipped")) for link in LINKS]
    return Report(
        next((check.link for check in ordered_checks if check.status == "broken"), None), ordered_checks
    )
