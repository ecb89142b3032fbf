"""Run a real host with 1,000 pages and 32 clients, and kill pages, clients and workers at random.

Print the metrics, and exit with status 1 if an invariant was violated. Requires Linux's /proc.
"""

import argparse
import sys

from bench.harness import print_result
from bench.soak.invariants import check_invariants, summarize_run
from bench.soak.runner import SoakConfig, run_soak
from hostactors.limits.calls import CALL_LIMITS


def main():
    parser = argparse.ArgumentParser(prog="./dev bench soak", description=__doc__)
    for name, value_type in SoakConfig.__annotations__.items():
        default = SoakConfig._field_defaults[name]
        parser.add_argument(f"--{name.replace('_', '-')}", type=value_type, default=default)
    config = SoakConfig(**vars(parser.parse_args()))
    pages_max = config.plugins * CALL_LIMITS.sessions_per_plugin_max
    if config.plugins < 2:
        parser.error(f"--plugins must be at least 2, got {config.plugins}")
    if not config.plugins <= config.pages <= pages_max:
        parser.error(f"--pages must be {config.plugins} to {pages_max}, got {config.pages}")
    if not 0.05 <= config.minutes <= 240:
        parser.error(f"--minutes must be 0.05 to 240, got {config.minutes:g}")
    call_log, measurements = run_soak(config)
    for label, value in summarize_run(call_log, measurements):
        print_result(label, value)
    results = check_invariants(call_log, measurements)
    for invariant, violations in results.items():
        print_result(
            invariant, "skipped: history is not full" if violations is None else violations[:5] or "passed"
        )
    return any(results.values())


if __name__ == "__main__":
    sys.exit(main())
