"""Named settings, each stored as a JSON value."""

import msgspec
from apsw import Connection


def load_setting[T](db: Connection, name: str, value_type: type[T]) -> T | None:
    value = db.execute("SELECT value FROM settings WHERE name = ?", (name,)).get
    return None if value is None else msgspec.json.decode(value, type=value_type)


def save_setting(db: Connection, name: str, value: object) -> None:
    db.execute("REPLACE INTO settings VALUES (?, ?)", (name, msgspec.json.encode(value)))
