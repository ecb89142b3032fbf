"""One scenario: random actions, an idle period, and a check of the final state."""

import itertools
import logging
import random
from contextlib import contextmanager, suppress
from functools import partial

import msgspec
import trio
from trio._core import _run as trio_run
from trio.testing import MockClock

from hostactors.actors.ports import MappedResult
from hostactors.contract.requests import PageCall, ToolCall, ToolFailedError
from hostactors.limits.calls import CallLimits, PoolLimits
from hostactors.util.errors import RefusedError
from hostactors_store import StorageUnavailableError
from hostactors_store.database import open_database
from tests.simulation.oracle import BrokenInvariantError, Oracle
from tests.simulation.tabs import Tab
from tests.support.actors import HOUR, ActorHost, get_plugin

_PLUGINS = ("test.one", "test.two")
_OPERATIONS = (
    "read",
    "read",
    "write",
    "write",
    "uncancellable",
    "reloading",
    "reloading",
    "short-timeout",
    "persisted",
)
#: Small, so that a dozen calls reach every limit.
_DEFAULT_LIMITS = CallLimits(pages=PoolLimits(7, 5, 3, 3, 2, 1), workers=PoolLimits(5, 4, 3, 3, 2, 1))
_SMALL_HISTORY_LIMITS = msgspec.structs.replace(_DEFAULT_LIMITS, history_records_max=4, results_max=2)
_LOW_CONCURRENCY_LIMITS = CallLimits(pages=PoolLimits(7, 5, 3, 2, 1, 1), workers=PoolLimits(5, 4, 3, 2, 1, 1))
#: Few distinct values, so that events often tie and the order of tasks decides.
_LATENCIES = (0, 0, 0, 0, 0.001, 0.001, 0.002)
_PAUSES = (0, 0, 0, 0.001, 0.001, 0.002, 0.003, 0.3, 0.3, 2, 10, 40)
_IDLE_SECONDS = 2000
_ACTION_WEIGHTS = {
    "submit_call": 24,
    "submit_batch": 5,
    "repeat_key": 9,
    "retry_call": 5,
    "submit_tool_call": 4,
    "cancel_executions": 7,
    "read_execution": 4,
    "open_tab": 3,
    "close_tab": 2,
    "navigate_in_place": 3,
    "disconnect_tab": 3,
    "freeze_tab": 2,
    "repeat_report": 2,
    "break_disk": 2,
    "repair_disk": 3,
    "restart_host": 3,
    "change_plugin": 1,
    "switch_automation": 1,
    "decide_approvals": 2,
    "free_lease": 1,
    "clean_history": 1,
    "move_wall_clock": 1,
}


class Scenario:
    def __init__(self, seed, nursery, db, coverage):
        self.random, self.nursery = random.Random(seed), nursery
        limits = self.random.choice((_DEFAULT_LIMITS, _LOW_CONCURRENCY_LIMITS, _SMALL_HISTORY_LIMITS))
        self.host = ActorHost(nursery, db, map(get_plugin, _PLUGINS), limits)
        self.host.ports.hook = self._run_hook
        self.oracle = Oracle(self.host, coverage)
        self.tabs = []
        self._numbers = itertools.count(1)
        self._keyed, self._tools = [], []
        self._host_started = trio.Event()

    async def run(self):
        rng = self.random
        await self._start_host()
        await trio.sleep(0.01)
        task_count = _count_tasks(self.host.tasks.parent_task)
        for _ in range(rng.randint(1, 4)):
            await self.open_tab()
        await trio.sleep(0.01)

        # Each scenario has its own mix, with some actions omitted, so that rare ones coincide.
        weights = [weight * rng.choice((0, 1, 1, 3)) for weight in _ACTION_WEIGHTS.values()]
        weights[0] = _ACTION_WEIGHTS["submit_call"]
        for action in rng.choices(list(_ACTION_WEIGHTS), weights, k=rng.randint(4, 20)):
            await getattr(self, action)()
            await trio.sleep(rng.choice(_PAUSES))

        await self.repair_disk()
        await trio.sleep(_IDLE_SECONDS)
        # Each open tab has a page actor and its link's reader.
        self.oracle.check_idle_state(
            leaked_task_count=_count_tasks(self.host.tasks.parent_task) - task_count - 2 * len(self.tabs)
        )
        self.host.disk.before_commit = self.host.disk.after_commit = None
        for execution_id in self.oracle.acknowledged:
            await self._fetch_execution(execution_id, must_have_ended=True)
        await self.host.kill()

    async def simulate_latency(self):
        if seconds := self.random.choice(_LATENCIES):
            await trio.sleep(seconds)

    async def wait_for_host(self):
        while not self._host_started.is_set():
            await self._host_started.wait()

    def on_grant(self, tab, execution_id):
        self.oracle.check_grant(execution_id)
        leased = {
            other_tab: [invocation for invocation in other_tab.runs.values() if not invocation.lease_released]
            for other_tab in self.tabs
        }
        reachable = [
            other_tab.plugin_id
            for other_tab, runs in leased.items()
            for invocation in runs
            if invocation.granted_on and invocation.granted_on.is_open
        ]
        target_count = sum(invocation.granted_on is not None for invocation in leased[tab])
        self.oracle.check_running_limits(reachable, target_count, self.host.limits.pages)

    # Callers. Each is a task that ends with the host, as its connection would.

    async def submit_call(self):
        self._submit([self._make_request()], batched=False)

    async def submit_batch(self):
        self._submit([self._make_request() for _ in range(self.random.randint(1, 4))], batched=True)

    async def repeat_key(self):
        if self._keyed:
            self.host.tasks.start_soon(self.random.choice(self._keyed[-3:]))

    async def retry_call(self):
        if not self.oracle.retryable:
            self._submit([self._make_request(operation_id="read")], batched=False)
            return
        earlier_call = self.random.choice(self.oracle.retryable[-2:])
        for _ in range(self.random.randint(1, 2)):
            request = self._make_request(
                earlier_call.plugin_id, operation_id="read", retry_of=earlier_call.execution_id
            )
            self._submit([request], batched=False)

    async def submit_tool_call(self):
        token, rng = f"tool {next(self._numbers)}", self.random
        plugin_id, bot, key = rng.choice(("tool.one", "tool.two")), rng.choice("abc"), self._make_key()

        async def run_tool():
            execution = next(
                handle
                for handle in self.host.history.active.values()
                if token.encode() + b'"' in handle.input_json
            )
            self.oracle.check_grant(execution.id)
            self.oracle.check_start(execution.id, token, 0)
            self._tools.append(worker_key := (plugin_id, bot))
            try:
                plugin_ids = [running_plugin_id for running_plugin_id, _ in self._tools]
                self.oracle.check_running_limits(
                    plugin_ids, self._tools.count(worker_key), self.host.limits.workers
                )
                await trio.sleep(rng.choice((0, 0.002, 2, 40)))
            finally:
                self._tools.remove(worker_key)
            if rng.random() < 0.2:
                raise ToolFailedError("plugin_failed", stopped=rng.random() < 0.5)
            return msgspec.json.encode({"title": token})

        async def submit(*, resubmit):
            call = ToolCall(plugin_id, "1", "tool", bot, token, is_mutating, 30, run_tool, key)
            return [await self.host.executions.submit_tool_call("automation", call, resubmit=resubmit)]

        is_mutating = rng.random() < 0.5
        self._start_caller(submit, [token], keyed=bool(key))

    async def cancel_executions(self):
        if execution_ids := list(self.oracle.acknowledged)[-4:]:
            chosen_ids = self.random.sample(execution_ids, self.random.randint(1, len(execution_ids)))
            self._start_request(self.host.executions.cancel_executions, chosen_ids)

    async def read_execution(self):
        if execution_ids := list(self.oracle.acknowledged):
            self.host.tasks.start_soon(self._fetch_execution, self.random.choice(execution_ids))

    def _make_request(self, plugin_id=None, **fields):
        tabs = [tab for tab in self.tabs if plugin_id in (None, tab.plugin_id)]
        tab = self.random.choice(tabs) if tabs else None
        return PageCall(
            plugin_id=tab.plugin_id if tab else _PLUGINS[0],
            page_session_id=tab.identity.session_id if tab and self.random.random() < 0.9 else "",
            input={"q": f"call {next(self._numbers)}"},
            **{"operation_id": self.random.choice(_OPERATIONS)} | fields,
        )

    def _make_key(self):
        return f"key {next(self._numbers)}" if self.random.random() < 0.5 else ""

    def _submit(self, requests, *, batched):
        key = self._make_key()

        async def submit(*, resubmit):
            service = self.host.executions
            if batched:
                return await self.host.history.get_batch(
                    await service.submit_batch("automation", requests, key, resubmit=resubmit)
                )
            return [
                await service.submit_call(
                    "automation", msgspec.structs.replace(requests[0], idempotency_key=key), resubmit=resubmit
                )
            ]

        self._start_caller(submit, [request.input["q"] for request in requests], keyed=bool(key))

    def _start_caller(self, submit, tokens, *, keyed):
        caller = partial(self._run_caller, submit, tokens, keyed)
        if keyed:
            self._keyed.append(caller)
        self.host.tasks.start_soon(caller)

    async def _run_caller(self, submit, tokens, keyed):
        disk, executions = self.host.disk, []
        if resubmit := keyed and self.random.random() < 0.5:
            self.oracle.resubmitted.update(tokens)
        try:
            # Some clients disconnect during their admission.
            with trio.move_on_after(self.random.choice((0.001, *[_IDLE_SECONDS] * 9))):
                executions = await submit(resubmit=resubmit)
        except (RefusedError, StorageUnavailableError) as error:
            if not disk.is_killed:
                self.oracle.check_refusal(
                    getattr(error, "code", "storage_unavailable"), () if keyed else tokens
                )
        if disk.is_killed:
            return
        for execution in executions:
            self.oracle.check_admission(execution, tokens[execution.index], keyed=keyed)
        for execution in executions:
            with suppress(RefusedError, StorageUnavailableError):
                ended_execution = await self.host.executions.wait_for_execution(
                    execution.execution_id, _IDLE_SECONDS
                )
                if not disk.is_killed:
                    self.oracle.check_record(ended_execution)

    async def _fetch_execution(self, execution_id, *, must_have_ended=False):
        had_ended = must_have_ended or self.oracle.has_ended(execution_id)
        with suppress(StorageUnavailableError):
            self.oracle.check_fetch(
                execution_id, await self.host.history.get_execution(execution_id), had_ended=had_ended
            )

    def _start_request(self, request, *arguments):
        async def run():
            with suppress(RefusedError, StorageUnavailableError):
                await request(*arguments)

        self.host.tasks.start_soon(run)

    # Tabs.

    async def open_tab(self):
        if len(self.tabs) < 6:
            Tab(self, self.random.choice((_PLUGINS[0], *_PLUGINS)))

    def _pick_tabs(self):
        """Return at most one tab, preferring one with an invocation."""
        tabs = [tab for tab in self.tabs if tab.runs] or self.tabs
        return [self.random.choice(tabs)] if tabs else []

    async def close_tab(self):
        for tab in self._pick_tabs():
            tab.close(detected=self.random.random() < 0.7)
            if self.random.random() < 0.7:
                Tab(self, tab.plugin_id, tab.context)

    async def navigate_in_place(self):
        for tab in self._pick_tabs():
            tab.navigate_in_place()

    async def disconnect_tab(self):
        for tab in self._pick_tabs():
            tab.lose_link(with_frames=self.random.random() < 0.5)

    async def freeze_tab(self):
        """Freeze a tab, and submit calls to the plugin's tabs that compete for slots when it resumes."""
        if self.tabs:
            tab = self.random.choice(self.tabs)
            tab.freeze(self.random.choice((0.3, 1, 1, 35, 100)))
            for _ in range(self.random.randint(0, 3)):
                self._submit([self._make_request(tab.plugin_id)], batched=False)

    async def repeat_report(self):
        for tab in self._pick_tabs():
            tab.repeat_report()

    async def _run_hook(self, execution_id, data):
        sample = self.random.random()
        await self.simulate_latency()
        if sample < 0.1:
            await trio.sleep(3 if sample < 0.08 else 12)
        if sample > 0.95:
            raise RefusedError("hook_failed", "The hook threw.")
        return MappedResult(data)

    # The disk, the process and the clock.

    async def break_disk(self):
        """Inject a disk fault that fails either each SQL statement or only the commit."""
        if self.random.random() < 0.5:
            self.host.refuse_writes()
        else:
            self.host.db.set_commit_hook(lambda: self.random.random() < 0.7)

    async def repair_disk(self):
        _allow_writes(self.host.db)

    async def restart_host(self):
        self._host_started = trio.Event()
        if self.random.random() < 0.25:
            await self.host.executions.stop()
        for tab in self.tabs:
            tab.mark_leases_released()
            tab.lose_link(with_frames=self.random.random() < 0.3)
        await self.host.kill()
        await self.repair_disk()
        await self._start_host()

    async def _start_host(self):
        await self.host.start()
        self.host.disk.before_commit = self.host.disk.after_commit = self.simulate_latency
        self._host_started.set()

    async def move_wall_clock(self):
        """Shift the wall clock within an idempotency key's 24-hour lifetime, so that no key expires."""
        self.host.skew_seconds = self.random.choice((-3, 1, 3, 18)) * HOUR

    # The user.

    async def change_plugin(self):
        plugin_id = self.random.choice(_PLUGINS)
        old_plugin = self.host.catalogue.plugins[plugin_id]
        self.host.install_plugins(
            next(
                new_plugin
                for revision in (1, 2)
                if (new_plugin := get_plugin(plugin_id, revision=revision)) is not old_plugin
            )
        )
        Tab(self, plugin_id)

    async def switch_automation(self):
        mode = self.random.choice(("off", "ask", "ask", None))
        self._start_request(self.host.executions.set_automation, self.random.choice(_PLUGINS), "", mode)

    async def decide_approvals(self):
        for execution_id, execution in list(self.host.history.active.items()):
            if execution.record.waiting_for == "approval":
                if is_approved := self.random.random() < 0.7:
                    self.oracle.approved.add(execution_id)
                with suppress(RefusedError):
                    self.host.executions.decide_approval(execution_id, approved=is_approved)

    async def free_lease(self):
        for tab in self._pick_tabs():
            with suppress(RefusedError):
                self.host.executions.release_stale_lease(tab.identity.session_id)
                tab.mark_leases_released()

    async def clean_history(self):
        self._start_request(
            partial(self.host.history.retention.clean_history, results_only=self.random.random() < 0.3)
        )


def _count_tasks(task):
    return 1 + sum(_count_tasks(child) for nursery in task.child_nurseries for child in nursery.child_tasks)


def _allow_writes(db):
    db.pragma("query_only", False)
    db.set_commit_hook(None)


class _CrashCollector(logging.Handler):
    """Collects the crashes, including invariant violations, that actor supervisors log instead of raising."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.errors = []

    def emit(self, record):
        self.errors.append(record.exc_info[1])


@contextmanager
def open_simulator(coverage):
    """Yield a function that runs a seed, and raises if that breaks an invariant."""
    db, crashes = open_database(None), _CrashCollector()
    loggers = [logging.getLogger(name) for name in ("hostactors", "hostactors_store")]

    async def main(seed):
        async with trio.open_nursery() as nursery:
            await Scenario(seed, nursery, db, coverage).run()
            nursery.cancel_scope.cancel()

    def run_seed(seed):
        # Emptying one database is cheaper than making a new one, and keeps its prepared statements.
        _allow_writes(db)
        for table in ("executions", "remnants", "idempotency_keys", "tallies", "settings"):
            db.execute(f"DELETE FROM {table}")
        crashes.errors.clear()
        trio_run._r.seed(seed)
        try:
            trio.run(main, seed, clock=MockClock(autojump_threshold=0))
        except Exception as error:
            crashes.errors.append(error)
        if crashes.errors:
            first_error = crashes.errors[0]
            while isinstance(first_error, ExceptionGroup):
                first_error = first_error.exceptions[0]
            invariant = first_error if isinstance(first_error, BrokenInvariantError) else "no actor crashes"
            raise BrokenInvariantError(f"seed {seed} breaks: {invariant}") from first_error

    # Trio shuffles the tasks that are ready. With this switch, its seed alone decides their order.
    previous_setting, trio_run._ALLOW_DETERMINISTIC_SCHEDULING = (
        trio_run._ALLOW_DETERMINISTIC_SCHEDULING,
        True,
    )
    for logger in loggers:
        logger.addHandler(crashes)
    try:
        yield run_seed
    finally:
        trio_run._ALLOW_DETERMINISTIC_SCHEDULING = previous_setting
        for logger in loggers:
            logger.removeHandler(crashes)
        db.close()
