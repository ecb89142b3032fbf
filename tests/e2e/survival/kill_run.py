"""Kills the host at random times during keyed writes, and compares its outcomes with the site's counts."""

import itertools
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import httpx2

from tests.e2e.survival.site import make_request

TAB_COUNT = 2
_WRITERS_PER_TAB = 2
_KILL_DELAY_SECONDS_MAX = 0.15
_OUTCOME_FIELDS = ("executionId", "state", "certainty", "errorCode")


@dataclass
class Write:
    request: dict
    #: The host's latest response, or None if it was killed before it responded.
    execution: dict | None = None

    @property
    def token(self):
        return self.request["input"]["token"]


class KillRun:
    def __init__(self, host, site, rng):
        self._host, self._site, self._rng = host, site, rng
        self._numbers = itertools.count()
        self._writes = []
        self.event_counts = Counter()

    def kill_and_verify(self):
        """Kill the host during writes, restart it and verify them. `TAB_COUNT` tabs must be open."""
        host, first_write_index = self._host, len(self._writes)
        pages, write_finished = host.wait_for_pages(TAB_COUNT), threading.Event()
        with ThreadPoolExecutor(TAB_COUNT * _WRITERS_PER_TAB) as pool:
            writers = [
                pool.submit(self._write_until_killed, page, write_finished)
                for page in pages * _WRITERS_PER_TAB
            ]
            write_finished.wait()
            time.sleep(self._rng.uniform(0, _KILL_DELAY_SECONDS_MAX))
            host.kill()
        for writer in writers:
            writer.result()

        host.start()
        host.wait_for_pages(TAB_COUNT)
        for write in self._writes[first_write_index:]:
            self._resend_write(write)
        self.event_counts["kills"] += 1
        self.verify_writes()

    def verify_writes(self):
        """Verify all writes, since a request can arrive long after its kill. Return the outcome counts."""
        counts, outcomes = Counter(self._site.writes), Counter()
        for write in self._writes:
            execution, count = write.execution, counts[write.token]
            assert count <= 1, f"{write.token} was written {count} times"
            assert not (count and execution["certainty"] == "not_started"), f"false not_started: {execution}"
            assert count or execution["state"] != "succeeded", f"false success: {execution}"
            outcomes[f"{execution['state']}, {execution['certainty']}, written {count} times"] += 1
        return outcomes

    def _write_until_killed(self, page, write_finished):
        try:
            with suppress(httpx2.TransportError):
                while True:
                    token = f"write {next(self._numbers)}"
                    write = Write(make_request("write", page, token, idempotencyKey=token))
                    self._writes.append(write)
                    write.execution = self._host.run_command("invoke_plugin_operation", **write.request)
                    execution_id = write.execution["executionId"]
                    write.execution = self._host.run_command(
                        "get_plugin_execution", id=execution_id, waitSeconds=50
                    )
                    write_finished.set()
        finally:
            write_finished.set()

    def _resend_write(self, write):
        """Resend `write` with the same idempotency key, and check that its outcome is consistent."""
        execution_before = write.execution
        if execution_before is None:
            self.event_counts["requests without a response at the kill"] += 1
        else:
            lookup = self._host.send_command("get_plugin_execution", id=execution_before["executionId"])
            assert lookup["code"] == 1, f"an acknowledged execution was lost: {execution_before}"
        execution_after = write.execution = self._host.run_command(
            "invoke_plugin_operation", **write.request, waitSeconds=50
        )
        assert execution_after["state"] not in ("queued", "running"), execution_after
        if execution_before is not None:
            immutable_fields = (
                _OUTCOME_FIELDS[:1] if execution_before["state"] in ("queued", "running") else _OUTCOME_FIELDS
            )
            assert all(
                execution_before.get(name) == execution_after.get(name) for name in immutable_fields
            ), (execution_before, execution_after)
