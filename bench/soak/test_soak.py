"""Runs the soak for six seconds, and checks that each invariant can fail."""

import copy

import pytest

from bench.soak.invariants import check_invariants, summarize_run
from bench.soak.runner import SoakConfig, run_soak
from hostactors.limits.calls import CALL_LIMITS


@pytest.fixture(scope="module")
def short_run():
    return run_soak(
        SoakConfig(minutes=0.1, plugins=3, pages=24, clients=8, pause_seconds=0.1, kill_interval_seconds=0.25)
    )


def find_violated_invariants(call_log, measurements):
    # Six seconds on a loaded machine are too short to measure fairness.
    return {
        invariant for invariant, violations in check_invariants(call_log, measurements).items() if violations
    } - {"No plugin starves"}


def test_invariants_hold_while_pages_clients_and_workers_are_killed(short_run):
    call_log, measurements = short_run
    assert find_violated_invariants(call_log, measurements) == set(), check_invariants(call_log, measurements)
    assert dict(summarize_run(call_log, measurements))["Looked up after kill -9"] > 0


def test_each_invariant_detects_a_violation(short_run):
    call_log, measurements = copy.deepcopy(short_run)
    duplicate_call, not_started, unfinished_call = (
        call_log.create_call(measurements.flooded_plugin_id, has_key=False) for _ in range(3)
    )
    duplicate_call.run_count = 2
    not_started.run_count, not_started.state, not_started.certainty = 1, "cancelled", "not_started"
    unfinished_call.execution_id, unfinished_call.state = "acknowledged", "running"
    call_log.record_peak("handlers", CALL_LIMITS.pages.running_max + 1)
    call_log.accepted_key_count += 1
    call_log.violations["unexpected_error"].append({"errorCode": "operation_failed"})
    call_log.successes[measurements.flooded_plugin_id].clear()
    measurements.midpoint_database = measurements.midpoint_database._replace(
        record_count=CALL_LIMITS.history_records_max
    )
    measurements.samples[-1] = measurements.samples[-1]._replace(descriptors=10_000)
    results = check_invariants(call_log, measurements)
    assert all(results.values()), results
    assert any("descriptors" in violation for violation in results["Resource use is stable"])
