"""Finds and replaces keyring-encrypted values in a browser profile's databases, JSON and session files.

Every table and JSON string is searched, since the set of encrypted fields varies with the browser's version.
"""

import base64
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import apsw

from hostactors.browsers.os_crypt import KEYRING_PREFIX, is_keyring_encrypted
from hostactors.util.data_directory import write_private_file

_SESSIONS_DIRECTORY_NAME = "Sessions_Encrypted"
_SESSION_HEADER_BYTES = 8
_RECORD_SIZE_BYTES = 4
#: Other directories hold caches and sites' own storage, which the browser does not encrypt.
_STORE_PATTERNS = ("Local State", "*/*", "*/Network/*", f"*/{_SESSIONS_DIRECTORY_NAME}/*")
_JSON_NAMES = ("Local State", "Preferences", "Secure Preferences")
_JSON_VALUE = re.compile(rb'(?<=")%b[A-Za-z0-9+/]+=*(?=")' % base64.b64encode(KEYRING_PREFIX))
_SQLITE_MAGIC = b"SQLite format 3\0"
#: The browser of a host that was killed needs a moment to exit and release its databases.
_BUSY_TIMEOUT_MS = 5000


def find_encrypted_values(profile: Path) -> dict[Path, set[bytes]]:
    """Return the `v11` values in `profile`, by file."""
    paths = (path for pattern in _STORE_PATTERNS for path in profile.glob(pattern) if path.is_file())
    return {
        path: values for path in paths if (values := set(filter(is_keyring_encrypted, _read_values(path))))
    }


def replace_values(path: Path, replacements: Mapping[bytes, bytes]) -> None:
    """Replace each value in the file `path` that is a key of `replacements`, atomically and durably."""
    if path.name in _JSON_NAMES:
        base64_replacements = {
            base64.b64encode(old_value): base64.b64encode(new_value)
            for old_value, new_value in replacements.items()
        }
        write_private_file(
            str(path),
            _JSON_VALUE.sub(lambda match: base64_replacements.get(match[0], match[0]), path.read_bytes()),
        )
    elif path.parent.name == _SESSIONS_DIRECTORY_NAME:
        parts = _split_session_file(path.read_bytes())
        write_private_file(str(path), b"".join(replacements.get(part, part) for part in parts))
    else:
        _replace_database_values(path, replacements)


def _replace_database_values(path: Path, replacements: Mapping[bytes, bytes]) -> None:
    def replace_value(*arguments: Any) -> bytes:
        return replacements.get(value := bytes(arguments[0]), value)

    with closing(_open_database(path)) as db, db:
        db.create_scalar_function("replace_value", replace_value, 1)
        for table, column, condition in _list_columns(db):
            if db.execute(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1").get:
                db.execute(f"UPDATE {table} SET {column} = replace_value({column}) WHERE {condition}")


def _read_values(path: Path) -> Iterator[bytes]:
    if path.name in _JSON_NAMES:
        yield from (
            base64.b64decode(text) for text in _JSON_VALUE.findall(path.read_bytes()) if len(text) % 4 == 0
        )
        return
    if path.parent.name == _SESSIONS_DIRECTORY_NAME:
        yield from _split_session_file(path.read_bytes())
        return
    with path.open("rb") as file:
        if file.read(len(_SQLITE_MAGIC)) != _SQLITE_MAGIC:
            return
    # The browser discards a corrupt database, so one must not block the launch.
    with suppress(apsw.CorruptError, apsw.NotADBError), closing(_open_database(path)) as db:
        for table, column, condition in _list_columns(db):
            yield from (value for (value,) in db.execute(f"SELECT {column} FROM {table} WHERE {condition}"))


def _split_session_file(content: bytes) -> Iterator[bytes]:
    """Yield the header, then the size field and the payload of each record."""
    reader = io.BytesIO(content)
    yield reader.read(_SESSION_HEADER_BYTES)
    while size_field := reader.read(_RECORD_SIZE_BYTES):
        yield size_field
        yield reader.read(int.from_bytes(size_field, "little"))


def _open_database(path: Path) -> apsw.Connection:
    # Writable even for a search, so that SQLite can recover the journal that a crash left.
    db = apsw.Connection(str(path), apsw.SQLITE_OPEN_READWRITE)
    db.set_busy_timeout(_BUSY_TIMEOUT_MS)
    return db


def _list_columns(db: apsw.Connection) -> Iterator[tuple[str, str, str]]:
    """Yield each quoted table and column name, with an SQL condition that selects its `v11` values."""
    query = """
        SELECT format('"%w"', tables.name), format('"%w"', columns.name)
        FROM pragma_table_list AS tables, pragma_table_info(tables.name) AS columns
        WHERE tables.schema = 'main' AND tables.type = 'table'
    """
    for table, column in list(db.execute(query)):
        yield (
            table,
            column,
            f"typeof({column}) = 'blob' AND substr({column}, 1, 3) = x'{KEYRING_PREFIX.hex()}'",
        )
