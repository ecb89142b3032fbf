"""Converts scripts' hosts to extension site patterns: `*`, a host, or `*.DOMAIN`, which includes DOMAIN.

Two such patterns are either disjoint or nested. They may match a superset, which the SDK filters again.
"""

import re
from collections.abc import Iterable

from hostactors_bridge.link import Script
from hostactors_bridge.matching import format_url_host, get_host_patterns, matches_pattern


def get_site_patterns(scripts: Iterable[Script]) -> set[str]:
    """Return the site patterns of `scripts`, except malformed ones, which would fail registration."""
    sites = set()
    for script in scripts:
        for host in (host for rule in script.rules for host in get_host_patterns(script.domains, rule)):
            if "*" in host:
                _, has_suffix, suffix = host.rpartition("*")[2].partition(".")
                host = f"*.{suffix}" if has_suffix and re.search("[a-z]", suffix) else "*"
            if re.fullmatch(r"\*|(\*\.)?[\w.-]+|[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*", host, re.ASCII):
                sites.add(host)
    return sites


def format_match_patterns(sites: Iterable[str]) -> list[str]:
    return sorted(f"*://{format_url_host(site)}/*" for site in sites)


def get_covering_patterns(site: str) -> set[str]:
    """Return `site` and every pattern that matches a superset of it."""
    labels = site.removeprefix("*.").split(".")
    return {site, "*", *("*." + ".".join(labels[start_index:]) for start_index in range(len(labels)))}


def overlaps_any(site: str, other_sites: Iterable[str]) -> bool:
    return any(
        matches_pattern(site, other_site) or matches_pattern(other_site, site) for other_site in other_sites
    )
