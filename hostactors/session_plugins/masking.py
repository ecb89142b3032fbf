"""Masking of configured secrets in a plugin's results and output.

This prevents accidental leaks, such as an echoed header or URL. It does not stop a malicious plugin.
"""

import base64
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus, unquote

import msgspec

MASK = "[secret]"
# Shorter secrets occur in ordinary text by chance, so they are masked only as a whole value.
_CHARS_MIN = 4
_PART_CHARS_MIN = 16
_BASE64_CHARS_MIN = 8
# The characters that `encodeURIComponent`, `encodeURI` and `URL.search` do not escape.
_URL_SAFE_CHARACTERS = ("!'()*", "!#$&'()*+,/:;=?@", "!$%&()*+,/:;=?@[\\]^`{|}")


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = {secret for secret in secrets if secret.strip()}
        variants = {
            variant
            for secret in self._secrets
            if len(secret.strip()) >= _CHARS_MIN
            for variant in _generate_variants(secret.strip())
        }
        self._variants = sorted(variants, key=len, reverse=True)
        self._json_variants = {_escape_json(variant) for variant in variants}
        self._json_variants |= {f'"{_escape_json(secret)}"' for secret in self._secrets}
        self.chars_max = max(map(len, variants), default=0)

    def may_contain_secret(self, json: str) -> bool:
        """Return False if `json` needs no masking. `JSON.stringify` and msgspec use the same escapes."""
        return any(variant in json for variant in self._json_variants)

    def mask_text(self, text: str) -> str:
        if text in self._secrets:
            return MASK
        matches = [variant for variant in self._variants if variant in text]
        return re.sub("|".join(map(re.escape, matches)), MASK, text) if matches else text

    def mask_value(self, value: Any) -> Any:
        """Mask secrets in decoded JSON, including object keys and integers."""
        if not self._secrets:
            return value
        if isinstance(value, str):
            return self.mask_text(value)
        if isinstance(value, list):
            return [self.mask_value(item) for item in value]
        if isinstance(value, dict):
            return {self.mask_text(key): self.mask_value(item) for key, item in value.items()}
        return MASK if type(value) is int and str(value) in self._variants else value


def _generate_variants(secret: str) -> Iterator[str]:
    yield secret
    yield _escape_json(secret)
    yield from _generate_base64_variants(secret.encode())
    # A single cookie of a header, or a single line of a key file, is also a secret.
    parts = [part.strip() for part in re.split(r"[;\r\n]", secret)]
    parts += [part.partition("=")[2] for part in parts]
    for part in (secret, *(part for part in parts if len(part) >= _PART_CHARS_MIN)):
        yield part
        yield from (quote(part, safe=safe_characters) for safe_characters in _URL_SAFE_CHARACTERS)
        yield quote_plus(part, safe="*").replace("~", "%7E")  # URLSearchParams
        if len(decoded_part := unquote(part)) >= _CHARS_MIN:
            yield decoded_part


def _generate_base64_variants(secret: bytes) -> Iterator[str]:
    """Yield the Base64 of `secret` alone, and at its three alignments inside longer text."""
    yield base64.b64encode(secret).decode().rstrip("=")
    for start in range(3):
        end = len(secret) - (len(secret) - start) % 3
        if len(middle := base64.b64encode(secret[start:end]).decode()) >= _BASE64_CHARS_MIN:
            yield middle


def _escape_json(text: str) -> str:
    return msgspec.json.encode(text).decode()[1:-1]
