"""Count downloaded bytes per file, and enforce the size limit of a transfer."""

import threading

from hostactors.util.errors import RefusedError


class ByteBudget:
    """The limit on the bytes that all sources of a transfer download together."""

    def __init__(self, bytes_max: int | None = None) -> None:
        self._bytes_max = bytes_max
        self.counters: list[ProgressCounter] = []

    def check_size(self, size: int) -> None:
        if self._bytes_max is not None and size > self._bytes_max:
            raise RefusedError("too_large", f"The file exceeds the limit of {self._bytes_max:,} bytes.")

    def check_counters(self) -> None:
        if self._bytes_max is not None:
            self.check_size(sum(counter.total_bytes or counter.downloaded_bytes for counter in self.counters))


class ProgressCounter:
    """The progress of one file. Any thread may read it."""

    def __init__(self, budget: ByteBudget) -> None:
        self.downloaded_bytes = 0
        self.total_bytes: int | None = None
        #: Reported while `total_bytes` is unknown.
        self.estimated_bytes: int | None = None
        self.resumable = False
        self.budget = budget
        self._lock = threading.Lock()
        budget.counters.append(self)

    def add_bytes(self, byte_count: int) -> None:
        with self._lock:
            self.downloaded_bytes += byte_count
        self.budget.check_counters()
