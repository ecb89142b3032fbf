"""Wall-clock time, for records and retention.

Deadlines use trio's monotonic clock instead, so neither a laptop's sleep nor a corrected system clock
can time a call out.
"""

import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000
