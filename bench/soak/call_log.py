"""Records handler runs and client responses independently, so that they can be compared."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import trio

_ACTIVE_STATES = ("queued", "running")


@dataclass(slots=True)
class CallRecord:
    """One logical call, including all retries with its key. `number` identifies it in the page's input."""

    number: int
    plugin_id: str
    #: The call has an idempotency key, so the host must retain its outcome for 24 hours.
    has_key: bool
    run_count: int = 0
    refused: bool = False
    execution_id: str = ""
    state: str = ""
    certainty: str = ""
    created_at: int = 0

    @property
    def finished(self):
        return self.state not in ("", *_ACTIVE_STATES)


class CallLog:
    def __init__(self):
        self.calls = []
        self.accepted_key_count = 0
        self.event_counts = Counter()
        self.outcome_counts = Counter()
        self.peaks = Counter()
        #: Keyed by the type of violation.
        self.violations = defaultdict(list)
        #: Per plugin ID: `(finish time, queue wait in ms)` of each successful call.
        self.successes = defaultdict(list)
        self._running_counts = Counter()

    def create_call(self, plugin_id, *, has_key):
        self.calls.append(call := CallRecord(len(self.calls), plugin_id, has_key))
        return call

    def record_peak(self, name, value):
        self.peaks[name] = max(self.peaks[name], value)

    def record_handler_start(self, number):
        call = self.calls[number]
        call.run_count += 1
        self._running_counts[call.plugin_id] += 1
        self.record_peak("handlers", self._running_counts.total())
        self.record_peak("handlers of a plugin", self._running_counts[call.plugin_id])

    def record_handler_end(self, number):
        self._running_counts[self.calls[number].plugin_id] -= 1

    def record_execution(self, call, execution):
        """Record an `execution` that the host returned for `call`."""
        if call.execution_id not in ("", execution["executionId"]):
            self.violations["duplicate_run"].append(f"{call} has a second execution {execution}")
        outcome = execution["state"], execution["certainty"]
        if call.finished:
            if outcome[0] not in _ACTIVE_STATES and outcome != (call.state, call.certainty):
                self.violations["lost_call"].append(f"{call} changed to {execution}")
            return
        call.execution_id, call.created_at = execution["executionId"], execution["createdAt"]
        call.state, call.certainty = outcome
        if call.finished:
            self.outcome_counts[" ".join(filter(None, (*outcome, execution.get("errorCode"))))] += 1
        if call.state == "succeeded":
            self._record_success(call, execution)

    def _record_success(self, call, execution):
        self.successes[call.plugin_id].append((trio.current_time(), execution["startedAt"] - call.created_at))
        if "result" in execution:
            data = execution["result"]["data"]
            if (data["number"], data.get("mapped")) != (call.number, True):
                self.violations["lost_call"].append(f"{call} received another call's result: {data}")
