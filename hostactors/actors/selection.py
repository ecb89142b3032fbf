"""Selects the one page that may run a call, or reports why there is none. A call is never broadcast."""

import shlex
from collections.abc import Iterable

from hostactors.actors.messages import PageState
from hostactors.contract.plugins.catalogue import Operation, Plugin
from hostactors.contract.redaction import redact_tab_url
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import OPEN_TAB, SEE_PAGES, NextStep

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost")
#: The message and next step for each reason that a page is unavailable. The first that applies is reported.
_UNAVAILABLE_MESSAGES = {
    "login": ("{name} needs a login, and the tab at {origin} is not logged in. Log in there.", OPEN_TAB),
    "unready": ("The tab at {origin} is not ready for {name} yet. Wait, or reload it.", SEE_PAGES),
    "url_mismatch": (
        "{name} does not run on the page that the tab at {origin} shows.",
        NextStep(
            "Go to a page that it supports with `hostactors open URL`.",
            "Ask the user to open a page that it supports.",
            "Open a page that it supports.",
        ),
    ),
    "no_handler": ("The tab at {origin} has no handler for {name}. Reload it.", SEE_PAGES),
    "disconnected": ("The tab at {origin} has navigated away or lost its link.", OPEN_TAB),
}
_CHOOSE_PAGE = NextStep(
    "Choose one with `--page ID`; `hostactors pages` shows what each is.",
    "Choose one with pageSessionId; list_page_sessions shows what each is.",
    "Select one.",
)
_ADD_SITE = NextStep(
    "Add a site with `hostactors plugin sites {plugin_id} --add HOST`, then `hostactors open URL`.",
    "Ask the user to add a site to the plugin, and to open it.",
    "Add a site under Plugins, then open it.",
)


def get_unavailable_reason(operation: Operation, page: PageState) -> str | None:
    if not page.connected:
        return "disconnected"
    if not operation.matches_page(page.url):
        return "url_mismatch"
    if operation.id not in page.handlers and page.ready:
        return "no_handler"
    if operation.definition.requires_login and page.login == "required":
        return "login"
    if not page.ready:
        return "unready"
    if operation.definition.requires_login and page.login != "authenticated":
        return "login"
    return None


def filter_by_script(operation: Operation, pages: Iterable[PageState]) -> list[PageState]:
    generation, script_id = operation.plugin.generation, operation.definition.page_script
    return [
        page
        for page in pages
        if (page.identity.generation, page.identity.script_id) == (generation, script_id)
    ]


def select_page(operation: Operation, pages: Iterable[PageState], session_id: str, profile: str) -> PageState:
    """Return the only eligible page, or raise `page_unavailable` or `page_ambiguous`.

    An empty `session_id` or `profile` matches any page.
    """
    candidates = [
        page
        for page in filter_by_script(operation, pages)
        if session_id in ("", page.session_id) and profile in ("", page.identity.profile)
    ]
    reasons = [get_unavailable_reason(operation, page) for page in candidates]
    eligible_pages = [page for page, reason in zip(candidates, reasons, strict=True) if reason is None]
    if len(eligible_pages) == 1:
        return eligible_pages[0]

    name = f"{operation.plugin.id} {operation.id}"
    if eligible_pages:
        choices = ", ".join(page.session_id for page in eligible_pages[:5])
        message = f"{len(eligible_pages)} tabs can run {name} (pageSessionId): {choices}."
        raise RefusedError("page_ambiguous", message, _CHOOSE_PAGE)
    if candidates:
        reason = next(reason for reason in _UNAVAILABLE_MESSAGES if reason in reasons)
        page = candidates[reasons.index(reason)]
        template, next_step = _UNAVAILABLE_MESSAGES[reason]
        message = template.format(name=name, origin=page.identity.origin)
        # A URL with a token must not be shown, and its redacted form is not a URL to open.
        url = page.url if redact_tab_url(page.url) == page.url else page.identity.origin
        raise RefusedError("page_unavailable", message, next_step.format(url=shlex.quote(url)))
    if session_id or profile:
        selector = f"the ID {session_id}" if session_id else f"the profile {profile}"
        message = f"No tab with {selector} runs {name}; a reload gives a tab a new ID."
        raise RefusedError("page_unavailable", message, SEE_PAGES)
    raise _make_no_tab_error(operation.plugin)


def _make_no_tab_error(plugin: Plugin) -> RefusedError:
    hosts = [*plugin.sites, *(rule.host for script in plugin.manifest.page_scripts for rule in script.match)]
    hosts = [host for host in (*hosts, *plugin.domains) if host.strip("*.")]
    message = f"No open tab runs {plugin.id}."
    if not hosts:
        return RefusedError("page_unavailable", message, _ADD_SITE.format(plugin_id=plugin.id))
    message += " It needs a tab on its site, loaded after the plugin last changed."
    host = hosts[0].replace("*", "www")
    url = f"http://{host}:PORT" if host in _LOOPBACK_HOSTS else f"https://{host}"
    return RefusedError("page_unavailable", message, OPEN_TAB.format(url=url))
