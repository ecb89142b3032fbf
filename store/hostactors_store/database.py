"""Opens the database and migrates its schema. An unusable file is never modified."""

import os
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import apsw

SCHEMA_VERSION = 2
_APPLICATION_ID = 0x68616374  # "hact"
_WAL_BYTES_MAX = 16 * 1024 * 1024

type DataMigration = Callable[[apsw.Connection], None]


class UnusableDatabaseError(Exception):
    """The file is not a usable database. Unlike `StorageUnavailableError`, this is not transient."""


def open_database(path: Path | None, migrate_data: DataMigration | None = None) -> apsw.Connection:
    """Open or create the database, and migrate it to `SCHEMA_VERSION`.

    Args:
        path: The database file, or None for an in-memory database.
        migrate_data: Called after the schema migration, outside any transaction.

    Raises:
        UnusableDatabaseError: The file is inaccessible, damaged, or of a newer format.
    """
    try:
        if path is not None:
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        db = apsw.Connection(str(path or ":memory:"))
        if path is not None:
            _validate_file(db, path)
            _reject_commits_once_unlinked(db, path)
        # On macOS, a plain fsync stops at the drive's cache. Other systems ignore this pragma.
        db.pragma("fullfsync", True)
        db.pragma("journal_mode", "wal")
        db.pragma("journal_size_limit", _WAL_BYTES_MAX)
        db.pragma("foreign_keys", True)
        db.pragma("temp_store", "memory")
        db.pragma("secure_delete", "fast")
        _migrate_schema(db)
        if migrate_data:
            migrate_data(db)
    except (apsw.CorruptError, apsw.NotADBError) as error:
        raise _make_damaged_error(path) from error
    except (apsw.Error, OSError) as error:
        raise UnusableDatabaseError(
            f"Cannot open {path}: {error}. Check that its directory is writable and the disk has free space."
        ) from error
    return db


def _validate_file(db: apsw.Connection, path: Path) -> None:
    """Raise `UnusableDatabaseError` if `path` is unusable, after closing `db` without a checkpoint."""
    db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
    try:
        version = db.pragma("user_version")
        is_empty = not db.execute("SELECT count(*) FROM sqlite_schema").get
        if not is_empty and db.pragma("application_id") != _APPLICATION_ID:
            raise _make_damaged_error(path)
        if version > SCHEMA_VERSION:
            raise UnusableDatabaseError(
                f"{path} was written by a newer hostactors (format {version}; this one reads up to "
                f"{SCHEMA_VERSION}) and was not modified. Upgrade hostactors, or set HOSTACTORS_HOME "
                "to another directory."
            )
        if db.pragma("quick_check", 1) != "ok":
            raise _make_damaged_error(path)
    except BaseException:
        db.close()
        raise
    db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0)


def _reject_commits_once_unlinked(db: apsw.Connection, path: Path) -> None:
    """Fail commits when `path` no longer names the open file. In WAL mode SQLite would accept them."""
    opened_stat = path.stat()

    def check_path() -> bool:
        with suppress(OSError):
            if os.path.samestat(opened_stat, path.stat()):
                return False
        raise apsw.IOError(f"{path} was deleted or replaced")

    db.set_commit_hook(check_path)


def _make_damaged_error(path: Path | None) -> UnusableDatabaseError:
    return UnusableDatabaseError(
        f"{path} is damaged or is not a hostactors database, and was not modified. Restore it from a "
        "backup, or move it and its -wal and -shm files away to start with an empty one."
    )


def _migrate_schema(db: apsw.Connection) -> None:
    for version in range(db.pragma("user_version") + 1, SCHEMA_VERSION + 1):
        scripts = files(__package__).joinpath("schema", str(version)).iterdir()
        with db:
            for script in sorted(scripts, key=lambda script: script.name):
                db.execute(script.read_text("utf-8")).fetchall()
            db.pragma("application_id", _APPLICATION_ID)
            db.pragma("user_version", version)
