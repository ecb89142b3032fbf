"""The oracle, which checks invariants by comparing simulated events with the host's responses."""

from collections import Counter

from hostactors_store import executions


class BrokenInvariantError(AssertionError):
    pass


def check_invariant(condition, invariant):
    if not condition:
        raise BrokenInvariantError(invariant)


class Oracle:
    """Checks the host's invariants. It identifies each call by an input token, one per idempotency key."""

    def __init__(self, host, coverage):
        self._host = host
        #: Counts the cases that the scenarios reach, so that a test can require the difficult ones.
        self.coverage = coverage
        self.acknowledged = {}
        self.keyed, self.approved, self.stale = set(), set(), set()
        #: The tokens that were sent with `resubmitIfNotStarted`, and those with a cancelled execution.
        self.resubmitted, self._cancelled = set(), {}
        self._needs_approval, self._refused, self._starts, self._ran = set(), set(), set(), set()
        self._outcomes, self._targets, self._roots = {}, {}, {}
        #: The safe reads that did not succeed.
        self.retryable = []

    # Responses to callers.

    def check_admission(self, execution, token, *, keyed):
        execution_id = execution.execution_id
        is_first = self._targets.setdefault(token, execution_id) == execution_id
        check_invariant(is_first or token in self.resubmitted, "a key leads to one execution")
        if not is_first:
            self.coverage["a call was resubmitted"] += 1
        if execution_id in self.acknowledged:
            self.coverage["a key was repeated"] += 1
        elif execution.retry_of:
            root = self._roots[execution_id] = self._roots.get(execution.retry_of, execution.retry_of)
            check_invariant(list(self._roots.values()).count(root) <= 2, "a call is retried at most twice")
            self.coverage["a retry was admitted"] += 1
        self.acknowledged[execution_id] = token
        if keyed:
            self.keyed.add(execution_id)
        if execution.waiting_for == "approval":
            self._needs_approval.add(execution_id)
        self._check_active_limits()
        self.check_record(execution)

    def check_refusal(self, code, tokens):
        self.coverage[f"refused {code}"] += 1
        self._refused.update(tokens)
        check_invariant(
            not any(token in self._refused for token, _ in self._starts), "a refused call never runs"
        )

    def check_record(self, execution):
        execution_id = execution.execution_id
        outcome = execution.state, execution.certainty, execution.error_code
        if not execution.finished:
            return
        if execution_id not in self._outcomes:
            self.coverage[" ".join(outcome).strip()] += 1
            if execution.operation_id == "read" and execution.state != "succeeded":
                self.retryable.append(execution)
            saved_state = self._host.db.execute(
                "SELECT state FROM executions WHERE id = ?", (execution_id,)
            ).get
            check_invariant(
                saved_state in (None, execution.state), "a terminal state is on disk before it is shown"
            )
        check_invariant(
            self._outcomes.setdefault(execution_id, outcome) == outcome, "a terminal state never changes"
        )
        self._check_certainty(execution_id)
        if execution.state == "cancelled" and execution_id in self.acknowledged:
            self._cancelled[self.acknowledged[execution_id]] = execution_id
        if execution.state == "succeeded":
            check_invariant(execution_id in self._ran, "only a call that ran succeeds")
            check_invariant(execution_id not in self.stale, "a report under an old revision commits nothing")
        if execution.result is not None and execution_id in self.acknowledged:
            check_invariant(
                execution.data["title"] == self.acknowledged[execution_id], "a result is its own call's"
            )

    def check_fetch(self, execution_id, execution, *, had_ended):
        if execution is None:
            may_be_evicted = self._host.limits.history_records_max < 100 and execution_id not in self.keyed
            check_invariant(may_be_evicted, "an acknowledged execution is never lost")
            self.coverage["a record was evicted"] += 1
            return
        check_invariant(execution.finished or not had_ended, "a terminal state never changes")
        has_result = execution.result is not None
        check_invariant(
            has_result == (execution.result_status == "available"), "resultStatus matches the result"
        )
        self.coverage[f"result {execution.result_status}"] += 1
        self.check_record(execution)

    def has_ended(self, execution_id):
        return execution_id in self._outcomes

    # Events in pages and workers.

    def check_grant(self, execution_id):
        on_disk = executions.get_execution(self._host.db, execution_id)
        check_invariant(on_disk and on_disk.certainty == "unknown", "a start is on disk before it is granted")

    def check_start(self, execution_id, token, reload_count):
        is_first_start = (token, reload_count) not in self._starts and reload_count <= 1
        check_invariant(is_first_start, "a key starts at most once, plus its one reload")
        check_invariant(token not in self._refused, "a refused call never runs")
        check_invariant(
            execution_id not in self._needs_approval or execution_id in self.approved,
            "a call that needs approval runs only after it",
        )
        check_invariant(
            self._cancelled.get(token, execution_id) == execution_id, "a cancelled call is not resubmitted"
        )
        self._starts.add((token, reload_count))
        self._ran.add(execution_id)
        self._check_certainty(execution_id)
        self.coverage["a reload was continued" if reload_count else "a handler ran"] += 1

    @staticmethod
    def check_running_limits(plugin_ids, target_count, pool):
        """Assert the concurrency limits. `plugin_ids` has one entry per granted handler with an open link."""
        check_invariant(
            target_count <= pool.running_per_target_max, "the running limit of a page or worker holds"
        )
        check_invariant(len(plugin_ids) <= pool.running_max, "the global running limit holds")
        plugin_count_max = max(map(plugin_ids.count, plugin_ids), default=0)
        check_invariant(
            plugin_count_max <= pool.running_per_plugin_max, "the running limit of a plugin holds"
        )

    def check_idle_state(self, *, leaked_task_count):
        host, db = self._host, self._host.db
        check_invariant(not host.history.active, "every execution ends and settles")
        check_invariant(host.scheduler.is_idle(), "no lease leaks")
        check_invariant(leaked_task_count == 0, "no task leaks")
        check_invariant(
            not db.execute("SELECT count(*) FROM executions WHERE held").get, "no record stays held"
        )
        totals = db.execute(
            """SELECT (SELECT count(*) FROM executions), (SELECT total(length(body)) FROM executions),
                (SELECT count(*) FROM results), (SELECT total(bytes) FROM results)"""
        ).get
        check_invariant(totals == db.execute("SELECT * FROM usage").get, "the running totals are correct")
        check_invariant(totals[2] <= host.limits.results_max, "the limit on results holds")

    def _check_certainty(self, execution_id):
        reported_not_started = (
            execution_id in self._outcomes and self._outcomes[execution_id][1] == "not_started"
        )
        check_invariant(
            not (reported_not_started and execution_id in self._ran),
            "not_started is never reported for a call that ran",
        )

    def _check_active_limits(self):
        pool = self._host.limits.pages
        executions = self._host.history.active.values()
        records = [
            tracked_execution.record
            for tracked_execution in executions
            if tracked_execution.operation and not tracked_execution.state.is_settled
        ]
        by_page = Counter(record.page_session_id for record in records)
        by_plugin = Counter(record.plugin_id for record in records)
        check_invariant(len(records) <= pool.active_max, "the global active limit holds")
        check_invariant(
            max(by_plugin.values(), default=0) <= pool.active_per_plugin_max, "a plugin's limit holds"
        )
        check_invariant(
            max(by_page.values(), default=0) <= pool.active_per_target_max, "a page's active limit holds"
        )
