"""Measures the host's resource use through /proc and its database files."""

from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import apsw

from hostactors.limits import MIB
from hostactors.page_plugins.hooks import worker

#: Tables whose rows are retained for 24 hours after history evicts them, to answer retries with a key.
_KEY_TABLES = ("idempotency_keys", "remnants")


class Sample(NamedTuple):
    memory_mib: float
    worker_mib: float
    descriptors: int
    wal_mib: float

    def __str__(self):
        return "   ".join(f"{name} {round(value, 1)}" for name, value in self._asdict().items())


class DatabaseUsage(NamedTuple):
    key_count: int
    remnant_count: int
    record_count: int
    key_tables_mib: float
    #: The remainder of the file, including free pages.
    other_mib: float


def list_hook_workers(pid):
    """Return the PIDs of the hook workers that are children of `pid`."""
    worker_pids = []
    for children_file in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in children_file.read_text().split():
                with suppress(OSError):
                    if worker.__file__ in Path(f"/proc/{child}/cmdline").read_text():
                        worker_pids.append(int(child))
    return worker_pids


def read_resident_mib(pid):
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / MIB
    except OSError:
        return 0


def take_sample(host):
    pid = host.process.pid
    return Sample(
        read_resident_mib(pid),
        max(map(read_resident_mib, list_hook_workers(pid)), default=0),
        len(list(Path(f"/proc/{pid}/fd").iterdir())),
        (host.home / "operations.db-wal").stat().st_size / MIB,
    )


def measure_database(host):
    connection = apsw.Connection(str(host.home / "operations.db"), flags=apsw.SQLITE_OPEN_READONLY)
    with closing(connection) as db, db:
        row_counts = [
            db.execute(f"SELECT count(*) FROM {table}").get for table in (*_KEY_TABLES, "executions")
        ]
        key_table_bytes = db.execute(
            "SELECT sum(pgsize) FROM dbstat JOIN sqlite_schema USING (name) WHERE tbl_name IN (?, ?)",
            _KEY_TABLES,
        ).get
        total_bytes = db.pragma("page_count") * db.pragma("page_size")
    return DatabaseUsage(*row_counts, key_table_bytes / MIB, (total_bytes - key_table_bytes) / MIB)
