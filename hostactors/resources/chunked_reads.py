"""Reads long listings in several store jobs, so that they do not block the store's single thread."""

import functools
from collections.abc import Callable, Iterator, Sequence

from apsw import Connection

from hostactors.limits.downloads import DOWNLOAD_LIMITS
from hostactors_store import Store


def split_chunks[T](values: Sequence[T]) -> Iterator[Sequence[T]]:
    size = DOWNLOAD_LIMITS.records_per_store_job_max
    return (values[start : start + size] for start in range(0, len(values), size))


async def read_records[T](
    store: Store, ids: Sequence[str], load_record: Callable[[Connection, str], T | None]
) -> list[T]:
    """Return the records in the order of `ids`, omitting those that no longer exist."""

    def load_chunk(chunk: Sequence[str], db: Connection) -> list[T]:
        return [record for record_id in chunk if (record := load_record(db, record_id)) is not None]

    records: list[T] = []
    for chunk in split_chunks(ids):
        records += await store.read(functools.partial(load_chunk, chunk))
    return records
