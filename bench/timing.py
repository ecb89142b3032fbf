"""Paired timing. Each round times both subjects back to back, which cancels drift in machine speed."""

import math
import statistics
import sys
import time
from typing import NamedTuple


class Comparison(NamedTuple):
    """Durations in ms, one per round. Results are the median over rounds, with a 95% confidence interval."""

    first_durations: list[float]
    second_durations: list[float]

    def format_ratio(self):
        return self._format_statistic(lambda first, second: second / first, "{:.2f} times ({:.2f} to {:.2f})")

    def format_difference(self):
        return self._format_statistic(lambda first, second: second - first, "{:+.2f} ms ({:+.2f} to {:+.2f})")

    def _format_statistic(self, compute_statistic, template):
        values = sorted(map(compute_statistic, self.first_durations, self.second_durations, strict=True))
        tail_count = max(0, int(len(values) / 2 - 0.98 * math.sqrt(len(values))))
        statistic = template.format(statistics.median(values), values[tail_count], values[-1 - tail_count])
        return (
            f"p50 {statistics.median(self.first_durations):.2f} ms, then "
            f"{statistics.median(self.second_durations):.2f}: {statistic}"
        )


def compare_paired(action, first, second, rounds):
    """Return a `Comparison` of `action(first)` and `action(second)`, which return their durations in ms.

    The subjects alternate strictly, so that neither benefits from warmer caches. An extra 10% of rounds are
    warm-up.
    """
    warmup_count = max(1, rounds // 10)
    times = [(action(first), action(second)) for _ in range(warmup_count + rounds)]
    return Comparison(*map(list, zip(*times[warmup_count:], strict=True)))


def time_action(action):
    started_at = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - started_at)


def run_parts(**parts):
    """Run the parts that the command line names, or all of them."""
    if unknown_parts := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"Unknown part {min(unknown_parts)!r}. Choose from: {', '.join(parts)}.")
    for name in sys.argv[1:] or parts:
        parts[name]()
