"""Derive a file's name and extension from a response, with the precedence that Chromium uses."""

import email.errors
import email.header
import email.message
import email.utils
import mimetypes
import re
from contextlib import suppress
from urllib.parse import unquote, unquote_to_bytes

from hostactors.downloads.engine.session import Response
from hostactors.downloads.engine.targets import Target

#: These name the program that generates a response, not the format of its body.
SCRIPT_EXTENSIONS = (".php", ".asp", ".aspx", ".ashx", ".jsp", ".cgi", ".do", ".action", ".cfm", ".pl")
_GENERIC_TYPES = ("", "application/octet-stream", "binary/octet-stream")
_EXTENSION = re.compile(r"(?<=.)(\.tar)?\.(?=\d*[a-z])[a-z0-9_+-]{1,15}\Z", re.I | re.A)


def split_extension(file_name: str) -> tuple[str, str]:
    """Return the stem and the extension. `.tar.gz` is one extension, and a numeric suffix is none."""
    match = _EXTENSION.search(file_name)
    return (file_name[: match.start()], match[0]) if match else (file_name, "")


def guess_mime(file_name: str) -> str:
    """Return the media type for the last extension of `file_name`, or an empty string."""
    mime, compression = mimetypes.guess_file_type(f"file{split_extension(file_name)[1].lower()}")
    return f"application/x-{compression}" if compression else mime or ""


def get_url_file_name(target: Target) -> str:
    return unquote(target.path_without_query.rpartition("/")[2])


def parse_disposition_file_name(response: Response) -> str:
    """Return the file name in Content-Disposition (RFC 6266), or an empty string."""
    message = email.message.Message()
    message["Content-Disposition"] = response.get_raw_header("Content-Disposition").decode("latin-1")
    try:
        parameters = message.get_params([], "Content-Disposition")
    except TypeError, ValueError:
        return ""
    values = [value for name, value in parameters if name.lower() == "filename"]
    for value in values:
        if isinstance(value, tuple) and value[2]:
            return email.utils.collapse_rfc2231_value(value).strip()
    return next((_decode_legacy_file_name(value) for value in values if isinstance(value, str)), "")


def derive_file_name(response: Response, suggested_name: str) -> tuple[str, str]:
    """Return the stem, which may be empty, and the extension that a browser would save `response` under."""
    if name := parse_disposition_file_name(response):
        return split_extension(name)
    stem, extension = split_extension(suggested_name or get_url_file_name(response.target))
    if "\N{REPLACEMENT CHARACTER}" in stem:
        # The path is not UTF-8. Only the page knows its encoding, so the resource's title is used.
        stem = ""
    if response.mime not in _GENERIC_TYPES and (
        not extension or (not suggested_name and _contradicts_mime(extension, response.mime))
    ):
        extension = mimetypes.guess_extension(response.mime, strict=False) or extension
    return stem, extension


def select_extension(server_extension: str, declared_mime: str) -> str:
    """Return the extension for a file that the plugin names, but gives no extension."""
    if server_extension and server_extension.lower() not in SCRIPT_EXTENSIONS:
        return server_extension
    return mimetypes.guess_extension(declared_mime.partition(";")[0].strip(), strict=False) or ""


def _contradicts_mime(extension: str, mime: str) -> bool:
    if extension.lower() in SCRIPT_EXTENSIONS:
        return mime != "text/plain"
    # Image CDNs transcode without changing the URL.
    extension_mime = guess_mime(f"file{extension}")
    return mime.startswith("image/") and extension_mime.startswith("image/") and extension_mime != mime


def _decode_legacy_file_name(value: str) -> str:
    """Decode what browsers accept in a plain `filename`: RFC 2047, percent-encoding, UTF-8 or Latin-1."""
    if value.startswith("=?"):
        with suppress(email.errors.MessageError, LookupError, UnicodeError):
            return str(email.header.make_header(email.header.decode_header(value))).strip()
    try:
        return unquote_to_bytes(value.encode("latin-1")).decode().strip()
    except UnicodeError:
        return value.strip()
