"""Checks the call log and the measurements against the host's invariants."""

import itertools
import math
import statistics
from dataclasses import dataclass, field

from bench.soak.metrics import DatabaseUsage, Sample
from hostactors.limits import MIB
from hostactors.limits.calls import CALL_LIMITS
from hostactors.limits.plugins import PLUGIN_LIMITS

_LIMITS = {
    "handlers": CALL_LIMITS.pages.running_max,
    "handlers of a plugin": CALL_LIMITS.pages.running_per_plugin_max,
    "handlers of a page": CALL_LIMITS.pages.running_per_target_max,
    "active calls": CALL_LIMITS.pages.active_max,
    "sessions of a plugin": CALL_LIMITS.sessions_per_plugin_max,
    "hook workers": PLUGIN_LIMITS.workers_max,
    # Old records are evicted only when a call finishes.
    "records": CALL_LIMITS.history_records_max + CALL_LIMITS.pages.active_max,
}
#: A stable metric grows by at most this fraction, plus its noise margin, from the midpoint to the end.
_GROWTH_MAX = 0.03
_NOISE_MARGINS = {"descriptors": 16, "wal_mib": 2}
#: One key or one execution remnant, including indexes and partly filled database pages.
_BYTES_PER_KEYED_CALL_MAX = 1024
_STARVATION_SECONDS = 60


@dataclass
class Measurements:
    plugin_ids: list[str]
    started_at: float = 0
    ends_at: float = 0
    host_cores: float = 0
    samples: list[Sample] = field(default_factory=list)
    midpoint_database: DatabaseUsage | None = None
    final_database: DatabaseUsage | None = None

    @property
    def flooded_plugin_id(self):
        return self.plugin_ids[0]

    def compare_windows(self):
        """Yield `(metric, midpoint, end)`. Sampled values are medians of a fifth of the run."""
        window_size = max(1, len(self.samples) // 5)
        for name, series in zip(Sample._fields, zip(*self.samples, strict=True), strict=True):
            yield (
                name,
                statistics.median(series[2 * window_size : 3 * window_size]),
                statistics.median(series[-window_size:]),
            )
        yield (
            "database_mib, excluding key tables",
            self.midpoint_database.other_mib,
            self.final_database.other_mib,
        )


def check_invariants(call_log, measurements):
    """Return the violations by invariant. The value is None if the run was too short to check it."""
    calls = call_log.calls
    false_successes = [call for call in calls if call.state == "succeeded" and not call.run_count]
    unfinished_calls = [call for call in calls if call.execution_id and not call.finished]
    refused_after_admission = [call for call in calls if call.refused and call.execution_id]
    not_started = [
        call for call in calls if call.refused or (call.finished and call.certainty == "not_started")
    ]
    is_history_full = measurements.midpoint_database.record_count >= CALL_LIMITS.history_records_max
    return {
        "No acknowledged call is lost": [
            *call_log.violations["lost_call"],
            *false_successes,
            *unfinished_calls,
            *refused_after_admission,
        ],
        "No call runs twice": [
            *call_log.violations["duplicate_run"],
            *(call for call in calls if call.run_count > 1),
        ],
        "No refused or not_started call runs": [call for call in not_started if call.run_count],
        "No unexpected error code": call_log.violations["unexpected_error"],
        "No limit is exceeded": [name for name, limit in _LIMITS.items() if call_log.peaks[name] > limit],
        "No plugin starves": list(_find_starvation(call_log, measurements)),
        "Key storage is bounded": list(_check_key_storage(call_log, measurements.final_database)),
        "Resource use is stable": list(_find_growth(measurements)) if is_history_full else None,
    }


def _find_starvation(call_log, measurements):
    flooded_wait_ms = statistics.median(
        _list_queue_waits(call_log, [measurements.flooded_plugin_id]) or [math.inf]
    )
    for plugin_id in measurements.plugin_ids:
        times = [
            measurements.started_at,
            *(time for time, _ in call_log.successes[plugin_id]),
            measurements.ends_at,
        ]
        max_gap_seconds = max(
            next_time - previous_time for previous_time, next_time in itertools.pairwise(times)
        )
        if not call_log.successes[plugin_id] or max_gap_seconds > _STARVATION_SECONDS:
            yield f"no call of {plugin_id} succeeded for {max_gap_seconds:.0f} s"
        elif (
            plugin_id != measurements.flooded_plugin_id
            and statistics.median(_list_queue_waits(call_log, [plugin_id])) > flooded_wait_ms / 2
        ):
            yield f"{plugin_id} has a median queue wait above half of the flooded plugin's"


def _check_key_storage(call_log, final_database):
    keyed_call_count = sum(call.has_key and bool(call.execution_id) for call in call_log.calls)
    if final_database.key_count != call_log.accepted_key_count:
        yield f"{final_database.key_count} keys are stored, and {call_log.accepted_key_count} were accepted"
    if final_database.remnant_count > keyed_call_count:
        yield f"{final_database.remnant_count} remnants are stored for {keyed_call_count} calls with a key"
    if final_database.key_tables_mib > 0.1 + _BYTES_PER_KEYED_CALL_MAX * keyed_call_count / MIB:
        yield f"{keyed_call_count} calls with a key use {final_database.key_tables_mib:.1f} MiB"


def _find_growth(measurements):
    for name, midpoint_value, end in measurements.compare_windows():
        if end > midpoint_value * (1 + _GROWTH_MAX) + _NOISE_MARGINS.get(name, 0):
            yield f"{name} grew from {midpoint_value:.1f} to {end:.1f}"


def _list_queue_waits(call_log, plugin_ids):
    return sorted(latency for plugin_id in plugin_ids for _, latency in call_log.successes[plugin_id])


def summarize_run(call_log, measurements):
    yield "Executions", call_log.outcome_counts.total()
    for outcome, count in call_log.outcome_counts.most_common():
        yield f"  {outcome}", count
    for event, count in sorted(call_log.event_counts.items()):
        yield event.capitalize(), count
    for name, peak in sorted(call_log.peaks.items()):
        yield f"Peak {name}", f"{peak} of {_LIMITS[name]}" if name in _LIMITS else peak
    for label, plugin_ids in (
        ("the flooded plugin", [measurements.flooded_plugin_id]),
        ("others", measurements.plugin_ids[1:]),
    ):
        if waits := _list_queue_waits(call_log, plugin_ids):
            yield (
                f"Queued, {label}",
                f"p50 {waits[len(waits) // 2]} ms   p99 {waits[len(waits) * 99 // 100]} ms",
            )
    yield (
        "Longest wait outside the flood",
        f"{max(_list_queue_waits(call_log, measurements.plugin_ids[1:]), default=0)} ms",
    )
    yield (
        "Fewest successes of a plugin",
        min(len(call_log.successes[plugin_id]) for plugin_id in measurements.plugin_ids),
    )
    for name, midpoint_value, end in measurements.compare_windows():
        yield f"{name}, middle and end", f"{midpoint_value:.1f}   {end:.1f}"
    yield "wal_mib, peak", f"{max(sample.wal_mib for sample in measurements.samples):.1f}"
    usage = measurements.final_database
    yield (
        "Key storage",
        f"{usage.key_count} keys and {usage.remnant_count} remnants in {usage.key_tables_mib:.1f} MiB",
    )
    yield "Host CPU", f"{measurements.host_cores:.2f} cores"
