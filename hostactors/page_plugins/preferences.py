"""Validates the user's changes to a page plugin's sites and settings. No function modifies its arguments."""

import ipaddress
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

import msgspec

from hostactors.contract.plugins.catalogue import Plugin
from hostactors.contract.plugins.validation import check_setting
from hostactors.contract.schema import FieldError, check_portable
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import NextStep

_HOST = re.compile(r"(\*\.(?=.+\..))?[a-z0-9_-]+(\.[a-z0-9_-]+)*")


def parse_site(text: str) -> str:
    """Return the normalized host of `text`, a host or a URL, without its port or path."""
    text = text.strip()
    try:
        return ipaddress.ip_address(text).compressed
    except ValueError:
        pass
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
        host = (parts.hostname or "").removesuffix(".").encode("idna").decode()
        if parts.scheme in ("http", "https") and (_HOST.fullmatch(host) or ipaddress.ip_address(host)):
            return host
    except ValueError:
        pass
    raise RefusedError(
        "invalid_arguments", "A site must be a host such as wiki.example.com, or *.example.com."
    )


def merge_sites(plugin: Plugin, added_sites: Iterable[str], removed_sites: Iterable[str]) -> tuple[str, ...]:
    sites = dict.fromkeys([*plugin.sites, *map(parse_site, added_sites)])
    for site in dict.fromkeys(map(parse_site, removed_sites)):
        if site not in sites:
            next_step = NextStep(f"`hostactors plugin sites {plugin.id}` lists them.", console="See Plugins.")
            raise RefusedError("not_found", f"{site} is not a site that you added to {plugin.id}.", next_step)
        del sites[site]
    if len(sites) > PLUGIN_LIMITS.sites_max:
        raise RefusedError(
            "limit_exceeded",
            f"{plugin.id} would have {len(sites)} added sites; the limit is {PLUGIN_LIMITS.sites_max}. "
            "Remove some, or replace several with a pattern such as *.example.com.",
        )
    return tuple(sites)


def merge_settings(
    plugin: Plugin, saved_settings: Mapping[str, Any], values: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `saved_settings` updated with the validated `values`. A value of None restores the default."""
    declared_settings = plugin.manifest.settings_schema.properties
    settings = dict(saved_settings)
    for key, value in values.items():
        if key not in declared_settings:
            hint = f"It has {', '.join(declared_settings)}." if declared_settings else "It has none."
            raise RefusedError("invalid_configuration", f"{plugin.id} has no setting {key[:80]}. {hint}")
        if value is None:
            settings.pop(key, None)
            continue
        if problem := check_portable(value, key):
            raise RefusedError("invalid_configuration", f"{problem}.")
        try:
            check_setting(declared_settings[key], value, key)
        except FieldError as error:
            raise RefusedError("invalid_configuration", f"{error}.") from None
        settings[key] = value
    if (size := len(msgspec.json.encode(settings))) > PLUGIN_LIMITS.settings_bytes_max:
        message = (
            f"The settings have {size} bytes; the limit is "
            f"{PLUGIN_LIMITS.settings_bytes_max}. Shorten a value."
        )
        raise RefusedError("invalid_configuration", message)
    return settings
