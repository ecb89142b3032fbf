"""Removes tokens from URLs before they are stored in plain text, logged or listed.

Nothing in a URL identifies a parameter as a token. `redact_url` therefore removes the userinfo and every
query, path and fragment parameter except a few that identify a page. A token that is a path segment is not
detected. Every function is idempotent.
"""

import logging
import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from hostactors.contract.projection import is_credential_name

#: Replaces what was removed, so that a redacted URL is not mistaken for the original.
REDACTED = "REDACTED"

_USERINFO = re.compile(r"(?<=//)[^/?#]*@")
_PATH_PARAMETER = re.compile(r";[^/;=]*=[^/]*")
_PAGE_IDENTIFIER = re.compile(r"title=[^;=]*|v=[\w.-]{1,12}|(?:id|p|page|curid|oldid)=\d{1,10}")
_LIKELY_TOKEN = re.compile(
    r"(?:key|sig|sign|code|auth|sid|session|sessionid|jwt|ticket|state|otp|hmac|pass|pwd)(?:=|%3d)|[a-z\d]{32}",
    re.IGNORECASE,
)
_WORD = re.compile(r"""[^\s"<>`]+""")
_URL_SYNTAX = re.compile(r"://|[?#][\w.%-]+=")
_ABSOLUTE_URL = re.compile(r"\s*https?://", re.IGNORECASE)


def redact_url(url: str, is_public: Callable[[str], object] = _PAGE_IDENTIFIER.fullmatch) -> str:
    """Return `url` with only the `name=value` parameters that `is_public` accepts."""

    def filter_parameters(text: str) -> str:
        parameters = text.split("&")
        public_parameters = [parameter for parameter in parameters if not parameter or is_public(parameter)]
        return text if public_parameters == parameters else "&".join([*public_parameters, REDACTED])

    url_without_fragment, hash_sign, fragment = url.partition("#")
    base, question_mark, query = url_without_fragment.partition("?")
    base = _PATH_PARAMETER.sub(f";{REDACTED}", _USERINFO.sub("", base))
    return base + question_mark + filter_parameters(query) + hash_sign + filter_parameters(fragment)


def redact_tab_url(url: str) -> str:
    """Remove only likely tokens from an open tab's URL, whose other parameters distinguish it from others."""
    return redact_url(url, lambda text: not (is_credential_name(text) or _LIKELY_TOKEN.search(text)))


def redact_text(text: str) -> str:
    """Redact each absolute or relative URL in `text`."""
    if not _URL_SYNTAX.search(text):
        return text
    return _WORD.sub(_redact_word, text)


def _redact_word(match: re.Match[str]) -> str:
    url = match[0].rstrip("'),.")
    return redact_url(url) + match[0][len(url) :] if _URL_SYNTAX.search(url) else match[0]


def redact_record[R: Struct](record: R) -> R:
    """Return `record` without headers, credential-like strings or URL tokens, at any depth."""
    return msgspec.convert(_redact_value("", msgspec.to_builtins(record)), type(record))


def _redact_value(name: str, value: Any) -> Any:
    match value:
        case dict() if name == "headers":
            return {}
        case dict():
            return {redact_text(key): _redact_value(key, child) for key, child in value.items()}
        case list() | tuple():
            return [_redact_value(name, item) for item in value]
        case str() if value and is_credential_name(name):
            return REDACTED
        case str():
            # A URL field may contain spaces or quotes, at which `redact_text` would split it.
            return redact_text(redact_url(value) if _ABSOLUTE_URL.match(value) else value)
    return value


class RedactingFormatter(logging.Formatter):
    """Redacts the URLs in a log record, including those in its traceback."""

    def format(self, record: logging.LogRecord) -> str:
        return redact_text(super().format(record))
