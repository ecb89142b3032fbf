"""Text validation and truncation. Lengths are UTF-16 code units, as in JavaScript."""

from urllib.parse import urlsplit


def get_utf16_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


def truncate_utf16(text: str, chars_max: int) -> str:
    """Truncate `text` to at most `chars_max` code units without splitting a surrogate pair."""
    return text[:chars_max].encode("utf-16-le")[: 2 * chars_max].decode("utf-16-le", "ignore")


def require_text(name: str, text: str, chars_max: int) -> None:
    """Raise `ValueError` if `text` is blank or too long. In `__post_init__`, msgspec adds the field path."""
    if not text.strip() or get_utf16_length(text) > chars_max:
        raise ValueError(f"`{name}` must be non-blank text of at most {chars_max} characters")


def is_web_url(url: str, *schemes: str) -> bool:
    """Return whether `url` uses one of `schemes`, has no user info, and has an unambiguous host."""
    if "\\" in url or " " in url or not url.isprintable():
        return False
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in schemes and bool(parts.hostname) and "@" not in parts.netloc
