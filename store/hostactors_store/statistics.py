"""Execution statistics in time buckets, for the console's chart."""

from statistics import median

import msgspec
from apsw import Connection
from msgspec import Struct


class Totals(Struct, rename="camel", frozen=True):
    calls: int
    #: Failed, timed out or interrupted. Cancelled calls are not counted.
    failures: int
    #: The median time from dispatch to completion of successful calls, or None if there are none.
    median_ms: float | None


class Series(Struct, frozen=True):
    whole: Totals
    buckets: list[Totals]


class _Timestamps(Struct, rename="camel"):
    updated_at: int
    started_at: int = 0


_decode_timestamps = msgspec.json.Decoder(_Timestamps).decode


def compute_series(
    db: Connection, since: int, bucket_ms: int, bucket_count: int, plugin_id: str = "", operation_id: str = ""
) -> Series:
    """Aggregate the executions created from `since` into buckets. An empty ID disables that filter."""
    calls, failures = [0] * bucket_count, [0] * bucket_count
    durations: list[list[int]] = [[] for _ in range(bucket_count)]
    rows = db.execute(
        """SELECT (created_at - ?1) / ?2, state, body FROM executions
        WHERE created_at >= ?1 AND created_at < ?1 + ?2 * ?3
            AND ?4 IN ('', plugin_id) AND ?5 IN ('', operation_id)""",
        (since, bucket_ms, bucket_count, plugin_id, operation_id),
    )
    for bucket, state, body in rows:
        calls[bucket] += 1
        if state == "succeeded":
            timestamps = _decode_timestamps(body)
            durations[bucket].append(timestamps.updated_at - (timestamps.started_at or timestamps.updated_at))
        elif state in ("failed", "timed_out", "interrupted"):
            failures[bucket] += 1
    overall_totals = _compute_totals(
        sum(calls), sum(failures), [duration for bucket in durations for duration in bucket]
    )
    return Series(overall_totals, list(map(_compute_totals, calls, failures, durations, strict=True)))


def _compute_totals(calls: int, failures: int, durations: list[int]) -> Totals:
    return Totals(calls, failures, median(durations) if durations else None)
