"""Query parameters that Bilibili's risk control requires: the WBI signature and the player fingerprint."""

import hashlib
import random
import re
import secrets
from collections.abc import Mapping
from urllib.parse import quote, urlencode

import msgspec

Query = Mapping[str, str | int]

_KEY_URL = re.compile(r"https://i\d\.hdslb\.com/bfs/wbi/([0-9a-f]{32})\.png")
_KEY_INDEXES = (
    *(46, 47, 18, 2, 53, 8, 23, 32, 15, 50, 10, 31, 58, 3, 45, 35),
    *(27, 43, 5, 49, 33, 9, 42, 19, 29, 28, 14, 39, 12, 38, 41, 13),
)
#: Bilibili removes these characters from each value before it computes the signature.
_STRIPPED_CHARACTERS = str.maketrans("", "", "!'()*")
_WINDOW_WIDTH, _WINDOW_HEIGHT = 1920, 1080


def derive_key(img_url: str, sub_url: str) -> str | None:
    """Derive the signing key from the file names in two URLs. Return None if either URL is malformed."""
    img, sub = _KEY_URL.fullmatch(img_url), _KEY_URL.fullmatch(sub_url)
    return "".join((img[1] + sub[1])[index] for index in _KEY_INDEXES) if img and sub else None


def sign_query(query: Query, key: str, unix_seconds: int) -> str:
    """Return the encoded `query` with the timestamp `wts` and the signature `w_rid`."""
    parameters = {**query, "wts": unix_seconds}
    pairs = sorted((name, str(value).translate(_STRIPPED_CHARACTERS)) for name, value in parameters.items())
    text = urlencode(pairs, quote_via=quote)  # A space must be %20, not +.
    return f"{text}&w_rid={hashlib.md5((text + key).encode(), usedforsecurity=False).hexdigest()}"


def build_fingerprint() -> dict[str, str]:
    """Return the `dm_img_*` parameters of a player that is not scrolled and has had no pointer events."""
    # The player sends the window size and the scroll offset as linear combinations with a random salt.
    size_salt, offset_salt = random.randrange(114), random.randrange(514)
    width, height = _WINDOW_WIDTH, _WINDOW_HEIGHT
    interactions = {
        "ds": [],
        "wh": [2 * (width + height) + 3 * size_salt, 4 * width - height + size_salt, size_salt],
        "of": [offset_salt, 2 * offset_salt, offset_salt],
    }
    return {
        "dm_img_list": "[]",
        "dm_img_str": secrets.token_hex(23),
        "dm_cover_img_str": secrets.token_hex(47),
        "dm_img_inter": msgspec.json.encode(interactions).decode(),
    }
