"""Tests the store actor with its database thread and an SQLite file."""

import threading

import apsw
import pytest
import trio

from hostactors_store import StorageUnavailableError, Store, UnusableDatabaseError, settings
from hostactors_store.database import SCHEMA_VERSION, open_database


@pytest.fixture
def path(tmp_path):
    return tmp_path / "operations.db"


def make_save_job(name, value=1):
    return lambda db: settings.save_setting(db, name, value)


def list_setting_names(db):
    return [name for (name,) in db.execute("SELECT name FROM settings ORDER BY name")]


def queue_group(store, *jobs):
    """Queue `jobs` without a checkpoint, so that the actor receives them as one group."""
    return [store.write_nowait(job) for job in jobs]


async def test_every_job_runs_on_one_thread_that_is_not_the_event_loop(path):
    async with Store.open(path) as store:
        threads = {
            await store.write(lambda db: threading.current_thread(), sync=sync) for sync in (True, False)
        }
        threads.add(await store.read(lambda db: threading.current_thread()))
    assert len(threads) == 1
    assert threading.current_thread() not in threads


async def test_unsynced_writes_checkpoint_the_write_ahead_log(path):
    async with Store.open(path) as store:
        for index in range(1500):
            await store.write(make_save_job("a", index), sync=False)
        assert path.with_name(f"{path.name}-wal").stat().st_size < 1100 * 4096


async def test_cancellation_does_not_drop_a_queued_write(path):
    with trio.CancelScope() as scope:
        async with Store.open(path) as store:
            scope.cancel()
            await store.write(make_save_job("a"))
    async with Store.open(path) as store:
        assert await store.read(list_setting_names) == ["a"]


async def test_a_write_completes_only_when_another_connection_can_see_it(path):
    async with Store.open(path) as store:
        await store.write(make_save_job("a"), sync=False)
        other_connection = apsw.Connection(str(path))
        assert list_setting_names(other_connection) == ["a"]
        other_connection.close()
    assert path.stat().st_mode & 0o777 == 0o600


async def test_queued_jobs_share_one_commit_and_a_job_that_raises_is_rolled_back_alone(path):
    async with Store.open(path) as store:
        _, failing_job, last_job = queue_group(
            store, make_save_job("a"), lambda db: (make_save_job("b")(db), 1 / 0), make_save_job("c")
        )
        await last_job.wait()
        with pytest.raises(ZeroDivisionError):
            await failing_job.wait()
        assert (await store.read(list_setting_names), store.statistics.commit_count) == (["a", "c"], 1)


async def test_a_full_disk_fails_its_whole_group_and_the_next_group_tries_again(path):
    async with Store.open(path) as store:
        await store.read(lambda db: db.pragma("max_page_count", db.pragma("page_count")))
        for future in queue_group(store, make_save_job("small"), make_save_job("big", "x" * 100_000)):
            with pytest.raises(StorageUnavailableError, match="full"):
                await future.wait()
        await store.write(lambda db: None)
        assert (await store.read(list_setting_names), "full" in store.statistics.fault) == ([], True)

        await store.read(lambda db: db.pragma("max_page_count", 2**30))
        await store.write(make_save_job("big", "x" * 100_000))
        assert (await store.read(list_setting_names), store.statistics.fault) == (["big"], None)


async def test_closing_commits_queued_writes(path):
    async with Store.open(path) as store:
        store.write_nowait(make_save_job("a"))
    async with Store.open(path) as store:
        assert await store.read(list_setting_names) == ["a"]


def write_text(path):
    path.write_bytes(b"These are someone's notes. " * 100)


def write_foreign(path):
    db = apsw.Connection(str(path))
    db.execute("CREATE TABLE recipes (name)")
    db.close()


def write_truncated(path):
    open_database(path).close()
    path.write_bytes(path.read_bytes()[:20_000])


def write_scrambled(path):
    open_database(path).close()
    content = path.read_bytes()
    path.write_bytes(content[:8192] + b"\xff" * 4096 + content[12288:])


def write_newer(path):
    """Simulate a killed host with a newer schema version that is only in the write-ahead log."""
    db = open_database(path)
    db.pragma("user_version", SCHEMA_VERSION + 1)
    db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
    db.close()


@pytest.mark.parametrize(
    ("write", "message_pattern"),
    [
        (write_text, "damaged.*backup"),
        (write_foreign, "not a hostactors database"),
        (write_truncated, "damaged.*backup"),
        (write_scrambled, "damaged.*backup"),
        (write_newer, "newer hostactors.*Upgrade"),
    ],
)
def test_a_damaged_or_newer_database_is_left_untouched_and_the_message_gives_the_next_step(
    path, write, message_pattern
):
    write(path)
    contents_before = {
        file: file.read_bytes() for file in path.parent.iterdir() if not file.name.endswith("-shm")
    }
    with pytest.raises(UnusableDatabaseError, match=message_pattern):
        open_database(path)
    assert {file: file.read_bytes() for file in contents_before} == contents_before


def test_a_database_that_cannot_be_created_names_its_directory(tmp_path):
    with pytest.raises(UnusableDatabaseError, match="directory is writable"):
        open_database(tmp_path / "missing" / "operations.db")


def test_the_database_itself_refuses_to_change_a_terminal_state():
    db = open_database(None)
    db.execute(
        """INSERT INTO executions (id, plugin_id, operation_id, source, state, created_at, held, promised,
            retry_number, body) VALUES ('e', 'p', 'o', 'automation', 'timed_out', 0, FALSE, FALSE, 0, x'')"""
    )
    with pytest.raises(apsw.ConstraintError, match="never changes"):
        db.execute("UPDATE executions SET state = 'succeeded'")


async def test_a_write_to_a_deleted_database_is_not_acknowledged(path):
    async with Store.open(path) as store:
        path.unlink()
        with pytest.raises(StorageUnavailableError, match="was deleted or replaced"):
            await store.write(make_save_job("lost"))


def test_the_database_requests_a_full_fsync(path):
    assert open_database(path).pragma("fullfsync") == 1
