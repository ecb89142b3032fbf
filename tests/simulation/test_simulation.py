from collections import Counter

from tests.simulation.scenario import open_simulator


def run_seeds(seeds):
    coverage = Counter()
    with open_simulator(coverage) as run_seed:
        for seed in seeds:
            run_seed(seed)
    return coverage


def test_random_scenarios_break_no_invariant_and_reach_the_hard_cases():
    assert set(run_seeds(range(500))) >= {
        "a call was resubmitted",
        "a key was repeated",
        "a record was evicted",
        "a reload was continued",
        "a retry was admitted",
        "cancelled unknown cancel_unconfirmed",
        "failed not_started storage_unavailable",
        "interrupted not_started host_restarted",
        "interrupted unknown host_restarted",
        "refused page_busy_unknown",
        "refused queue_full",
        "timed_out not_started execution_timeout",
    }


def test_a_seed_replays_exactly():
    assert run_seeds(range(20)) == run_seeds(range(20))


def test_seeds_that_once_broke_an_invariant_break_none():
    assert run_seeds([8575, 9035, 52603])
