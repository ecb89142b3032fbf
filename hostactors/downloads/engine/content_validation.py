"""Detect a login page or an error message that a server sends with status 200 instead of the file."""

import codecs
import itertools
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from hostactors.downloads.engine import file_names
from hostactors.downloads.engine.session import Response
from hostactors.downloads.engine.spec import HttpFile
from hostactors.downloads.engine.targets import Target
from hostactors.util.errors import RefusedError

_SNIFF_BYTES = 1024
_DOCUMENT_SNIFF_BYTES = 64 * 1024
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_TEXT_TYPE = re.compile(r"text/.*|.*(json|xml|script|yaml|urlencoded)")
#: Types whose files are never text. Legacy Office types are absent: many sites export HTML or CSV as .xls.
_BINARY_TYPE = re.compile(
    r"(image|audio|video|font)/(?!.*(xml|mpegurl|scpls|portable|x[bp]m|x(bit|pix)map|asf|realaudio)).*"
    r"|application/(.*(zip2?|compress(ed)?|rar|-tar|-xz|-br|zstd|diskimage|executable|msdownload|-archive|-package"
    r"|-rpm|-msi|msdos-program|iso9660-image|sqlite3|parquet)|.*(openxmlformats|opendocument).*|pdf|ogg|mp4|wasm)"
)
_BINARY_EXTENSIONS = (
    *(".7z", ".apk", ".deb", ".dll", ".dmg", ".exe", ".flv", ".gguf", ".h5", ".img", ".iso", ".jar"),
    *(".m4s", ".mobi", ".msi", ".npy", ".npz", ".onnx", ".parquet", ".rar", ".rpm", ".safetensors", ".whl"),
)
_LEGACY_OFFICE_TYPE = re.compile(r"application/(msword|vnd\.ms-(excel|powerpoint))")
#: A JSON object, an XML error, or one line without markup or field separators.
_ERROR_MESSAGE = re.compile(rb"""\s*(\{\s*"|(<\?xml[^>]*>\s*)?<error\b|[^<{,;\t\n]*\s*\Z)""", re.I)
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_HTML_START = re.compile(rb"\s*(<\?xml[^>]*>\s*)?<(!doctype\s+html|html[\s>])", re.I)
_JSON_OBJECT_START = re.compile(rb'\s*\{\s*"')
_JSON_ERROR_KEY = re.compile(r"err(ors?)?([_-]?(code|msg|message|no|description))?|message|msg|detail", re.I)
#: The expected type of a .bin file. Plans also use application/octet-stream for any unknown type.
_BIN_TYPE = "application/x-binary"
#: Types whose files may be text, but are not a JSON error object.
_DATA_TYPES = (_BIN_TYPE, "text/csv", "text/tab-separated-values")
_MARKUP_START = re.compile(rb"\s*<")
_JSON_OR_MARKUP_PREFIX = re.compile(rb"""\s*(<[?!a-z]|\{\s*["'}]|\[\s*["{\]])""", re.I)
#: Formats that have a binary type, but may start with text.
_TEXT_SIGNATURE = re.compile(rb"\s*(%PDF-|WEBVTT)")
_LOGIN_PATH = re.compile(r"\b(log[_-]?[io]n|sign[_-]?in|sso|oauth2?|auth(orize)?)\b", re.I)
_LOGIN_FORM = re.compile(rb"""<input[^>]{0,500}\btype=["']?password""", re.I)
_LOGIN_HEADING = re.compile(r"<(title|h1)[^>]{0,200}>\s*(log ?[io]n|sign ?in|登录)(?![a-z])".encode(), re.I)


def peek_body(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Read enough of a body to classify it. Return that prefix, and an iterator over the entire body."""
    prefix = b""
    for chunk in chunks:
        prefix += chunk
        is_document = _HTML_START.match(prefix) or _JSON_OBJECT_START.match(prefix)
        required_bytes = _DOCUMENT_SNIFF_BYTES if is_document else _SNIFF_BYTES
        if len(prefix) >= required_bytes or _CONTROL_BYTE.search(_to_utf8(prefix)):
            break
    return prefix, itertools.chain([prefix], chunks)


def is_playlist(prefix: bytes) -> bool:
    return _to_utf8(prefix).lstrip().startswith(b"#EXTM3U")


def reject_html(prefix: bytes, host: str) -> None:
    if _HTML_START.match(_to_utf8(prefix)):
        raise _make_login_error(host)


def reject_text(prefix: bytes, response: Response) -> None:
    """Raise `RefusedError` if the body is an HTML page or error text instead of binary data."""
    reject_html(prefix, response.host)
    text = _to_utf8(prefix)
    if _CONTROL_BYTE.search(text) or _TEXT_SIGNATURE.match(text):
        return
    if response.mime in _HTML_TYPES:
        raise _make_login_error(response.host)
    is_short_message = len(prefix) < _SNIFF_BYTES and text.decode(errors="ignore").encode() == text
    if is_short_message or _TEXT_TYPE.fullmatch(response.mime) or _JSON_OR_MARKUP_PREFIX.match(text):
        description = "a text message" if text else "an empty body"
        raise RefusedError("bad_response", f"{response.host} sent {description} instead of the binary file.")


def validate_file(source: HttpFile, source_target: Target, response: Response, prefix: bytes) -> None:
    """Raise `RefusedError` unless the body that starts with `prefix` can be the file of `source`."""
    text = _to_utf8(prefix)
    expected_mime = _get_expected_mime(source, source_target, response, text)
    is_labelled_html = response.mime in _HTML_TYPES
    is_attachment = response.headers.get("Content-Disposition", "").lower().startswith("attachment")
    was_redirected_to_login = bool(
        _LOGIN_PATH.search(response.target.path_without_query)
        and not _LOGIN_PATH.search(source_target.path_without_query)
    )
    # A transform may decode text, such as base64, into the expected type.
    if _BINARY_TYPE.fullmatch(expected_mime or response.mime) and not source.transforms:
        reject_text(prefix, response)
        return
    if _LEGACY_OFFICE_TYPE.fullmatch(expected_mime) and not source.transforms and _ERROR_MESSAGE.match(text):
        reject_text(prefix, response)
    if expected_mime in _DATA_TYPES and not source.transforms and _is_json_error(text):
        raise RefusedError("bad_response", f"{response.host} sent a JSON error message instead of the file.")
    if is_attachment:
        return
    if expected_mime in _HTML_TYPES:
        is_login_page = was_redirected_to_login
    elif expected_mime.endswith("xml"):
        is_login_page = bool(_HTML_START.match(text))
    elif _TEXT_TYPE.fullmatch(expected_mime):
        # Scripts that serve a file often leave the default Content-Type, so the label alone proves nothing.
        is_login_page = is_labelled_html and bool(_MARKUP_START.match(text))
    else:
        is_login_page = bool(_HTML_START.match(text)) or (is_labelled_html and not _CONTROL_BYTE.search(text))
        if is_login_page and source.allow_html and not expected_mime:
            is_login_page = was_redirected_to_login or _looks_like_login_page(text)
    if is_login_page:
        raise _make_login_error(response.host)


def _get_expected_mime(source: HttpFile, source_target: Target, response: Response, text: bytes) -> str:
    """Return the first type that the plan, the server's file name or the URL implies."""
    mime = source.mime.partition(";")[0].strip().lower()
    if mime and mime != "application/octet-stream":
        return mime
    name = (
        (source.extension and f"file{source.extension}")
        or file_names.parse_disposition_file_name(response)
        or source.suggested_file_name
        or file_names.get_url_file_name(source_target)
    ).lower()
    if name.endswith(".ts"):
        # Plain text may be TypeScript source, which servers label as an MPEG transport stream.
        return "video/mp2t" if _JSON_OR_MARKUP_PREFIX.match(text) else "text/typescript"
    if name.endswith(".bin"):
        return _BIN_TYPE
    if name.endswith(_BINARY_EXTENSIONS):
        # The system's table of types may lack these.
        return "application/x-archive"
    return mime if name.endswith(file_names.SCRIPT_EXTENSIONS) else file_names.guess_mime(name) or mime


def _is_json_error(text: bytes) -> bool:
    """Return whether `text` is one complete JSON object with a non-empty error field."""
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
    except ValueError, RecursionError:
        return False
    return any(value and _JSON_ERROR_KEY.fullmatch(key) for key, value in fields.items())


def _looks_like_login_page(html: bytes) -> bool:
    return bool(_LOGIN_FORM.search(html) or _LOGIN_HEADING.search(html))


def _to_utf8(prefix: bytes) -> bytes:
    """Remove a byte order mark, and transcode UTF-16 that has one."""
    if prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return prefix.decode("utf-16", "ignore").encode()
    return prefix.removeprefix(codecs.BOM_UTF8)


def _make_login_error(host: str) -> RefusedError:
    return RefusedError("login_required", f"{host} sent a login or error page instead of the file.")
