"""Runs the soak: starts the host, pages and clients, injects faults, and samples metrics."""

import itertools
import os
import random
import resource
import signal
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import trio

from bench.harness import print_result, read_cpu_seconds
from bench.soak import metrics
from bench.soak.call_log import CallLog
from bench.soak.clients import SimulatedClient
from bench.soak.invariants import Measurements
from bench.soak.pages import (
    DISCONNECT_REASONS,
    SimulatedTab,
    open_stream_link,
    open_websocket_link,
    write_soak_plugin,
)
from hostactors.limits.calls import CALL_LIMITS
from tests.support import transports
from tests.support.hosts import running_host
from tests.support.waiting import wait_until

_TRANSPORTS = (
    transports.connect_mcp_stdio,
    transports.connect_http,
    transports.connect_mcp_http,
    transports.connect_shell,
)
#: A shell command starts a process and costs about ten other calls, so shell clients pause longer.
_SHELL_PAUSE_FACTOR = 6
#: Every nth client floods. It is coprime with the transport count, so flooders use every transport.
_FLOODER_INTERVAL = 7
_SAMPLE_COUNT_MAX = 120
#: The timeout for start-up, and for finishing the calls in flight.
_TIMEOUT_SECONDS = 240


class SoakConfig(NamedTuple):
    minutes: float = 20
    plugins: int = 40
    pages: int = 1000
    clients: int = 32
    #: The mean pause between a client's requests. With `minutes`, it bounds the number of calls.
    pause_seconds: float = 1
    #: The mean interval between page kills. It is 2 times this for clients, and 10 times for workers.
    kill_interval_seconds: float = 0.4
    seed: int = 1


class SoakRunner:
    def __init__(self, config, host):
        self.config = config
        self.host = host
        self.call_log = CallLog()
        self.measurements = Measurements([f"site{index}" for index in range(config.plugins)])
        self.rng = random.Random(config.seed)

    def set_up(self, directory):
        plugin_ids = self.measurements.plugin_ids
        for plugin_id in plugin_ids:
            self.host.install_plugin(write_soak_plugin(directory, plugin_id))
        self.tabs = [self._create_tab(*divmod(index, len(plugin_ids))) for index in range(self.config.pages)]
        self.clients = [self._create_client(index) for index in range(self.config.clients)]

    def _create_tab(self, page_index, plugin_index):
        plugin_id = self.measurements.plugin_ids[plugin_index]
        # Each origin gets three event streams, the most that the host leaves open. The last plugin's origins
        # get four, to exercise pausing and resuming.
        pages_per_origin = 8 if plugin_id == self.measurements.plugin_ids[-1] else 6
        origin = f"https://{plugin_id}.test:{8000 + page_index // pages_per_origin}"
        socket_info = self.host.run_command("get_page_socket", origin=origin)
        return SimulatedTab(
            self.call_log,
            plugin_id,
            origin,
            socket_info,
            (open_websocket_link, open_stream_link)[(page_index + plugin_index) % 2],
        )

    def _create_client(self, index):
        connect_transport, is_flooder = _TRANSPORTS[index % len(_TRANSPORTS)], index % _FLOODER_INTERVAL == 0
        tabs = [
            tab for tab in self.tabs if (tab.plugin_id == self.measurements.flooded_plugin_id) == is_flooder
        ]
        pause_seconds = self.config.pause_seconds * (
            _SHELL_PAUSE_FACTOR if connect_transport is transports.connect_shell else 1
        )
        rng = random.Random(self.rng.random())
        return SimulatedClient(
            self.call_log, rng, connect_transport, tabs, pause_seconds=pause_seconds, is_flooder=is_flooder
        )

    async def run(self):
        async with trio.open_nursery() as pages:
            with trio.fail_after(_TIMEOUT_SECONDS):
                for tab in self.tabs:
                    pages.start_soon(tab.run)
                    await tab.ready.wait()
            with trio.fail_after(60 * self.config.minutes + _TIMEOUT_SECONDS):
                await self._generate_load()
                await self._wait_until_idle()
            pages.cancel_scope.cancel()
        await self._verify_after_crash()

    async def _generate_load(self):
        measurements, pid = self.measurements, self.host.process.pid
        measurements.started_at = trio.current_time()
        measurements.ends_at = measurements.started_at + 60 * self.config.minutes
        cpu_before = read_cpu_seconds(pid)
        async with trio.open_nursery() as nursery:
            for client in self.clients:
                nursery.start_soon(client.run, self.host, measurements.ends_at)
            nursery.start_soon(self._sample_metrics)
            nursery.start_soon(self._repeat_action, self.config.kill_interval_seconds, self._kill_page)
            nursery.start_soon(self._repeat_action, 2 * self.config.kill_interval_seconds, self._kill_client)
            nursery.start_soon(self._repeat_action, 10 * self.config.kill_interval_seconds, self._kill_worker)
        measurements.host_cores = (read_cpu_seconds(pid) - cpu_before) / (
            trio.current_time() - measurements.started_at
        )

    async def _repeat_action(self, mean_interval_seconds, action):
        with trio.move_on_at(self.measurements.ends_at):
            while True:
                await trio.sleep(self.rng.uniform(0, 2 * mean_interval_seconds))
                await action()

    def _choose_target(self, candidates):
        """Return one of `candidates`. Choose a busy one half of the time, since few are busy."""
        busy_candidates = [candidate for candidate in candidates if candidate.is_busy]
        return self.rng.choice(busy_candidates if busy_candidates and self.rng.random() < 0.5 else candidates)

    async def _kill_page(self):
        # Most running handlers belong to the flooded plugin, so choose it only in proportion to its pages.
        targets_flooded_plugin = self.rng.random() < 1 / self.config.plugins
        tab = self._choose_target(
            [
                tab
                for tab in self.tabs
                if (tab.plugin_id == self.measurements.flooded_plugin_id) == targets_flooded_plugin
            ]
        )
        self.call_log.event_counts["pages killed in a handler"] += tab.is_busy
        tab.force_disconnect(self.rng.choice(DISCONNECT_REASONS))

    async def _kill_client(self):
        self._choose_target(self.clients).simulate_crash()

    async def _kill_worker(self):
        if workers := metrics.list_hook_workers(self.host.process.pid):
            self.call_log.record_peak("hook workers", len(workers))
            self.call_log.event_counts["workers killed"] += 1
            with suppress(ProcessLookupError):
                os.kill(self.rng.choice(workers), signal.SIGKILL)

    async def _sample_metrics(self):
        measurements, call_log = self.measurements, self.call_log
        count = min(_SAMPLE_COUNT_MAX, round(60 * self.config.minutes))
        async with transports.connect_http(self.host) as send_command:
            for index in range(1, count + 1):
                await trio.sleep_until(measurements.started_at + 60 * self.config.minutes * index / count)
                measurements.samples.append(metrics.take_sample(self.host))
                status = (await send_command("get_status", {}))["data"]
                call_log.record_peak("active calls", status["queued"] + status["running"])
                call_log.record_peak("connected pages", status["pages"])
                if index % 6 == 0 or index == count:
                    sessions = (await send_command("list_page_sessions", {}))["data"]
                    for _, plugin_sessions in itertools.groupby(
                        sessions, lambda session: session["pluginId"]
                    ):
                        call_log.record_peak("sessions of a plugin", len(list(plugin_sessions)))
                    print_result(
                        f"After {self.config.minutes * index / count:.1f} minutes", measurements.samples[-1]
                    )
                if index == count // 2:
                    measurements.midpoint_database = await trio.to_thread.run_sync(
                        metrics.measure_database, self.host
                    )

    async def _wait_until_idle(self):
        """Wait until no call is active, including the reads of crashed clients."""

        def is_idle():
            status = self.host.run_command("get_status")
            return not status["queued"] and not status["running"]

        await trio.to_thread.run_sync(wait_until, is_idle, "the last calls")
        self.measurements.final_database = metrics.measure_database(self.host)

    async def _verify_after_crash(self):
        self.host.kill()
        self.host.start()
        # History must retain its newest records. The margin covers calls that are admitted out of order.
        oldest_retained_number = (
            len(self.call_log.calls) - CALL_LIMITS.history_records_max + 2 * CALL_LIMITS.pages.active_max
        )
        async with transports.connect_mcp_stdio(self.host) as send_command:
            for call in self.call_log.calls:
                if call.execution_id and (call.has_key or call.number >= oldest_retained_number):
                    with trio.fail_after(_TIMEOUT_SECONDS):
                        envelope = await send_command("get_plugin_execution", {"id": call.execution_id})
                    self.call_log.event_counts["looked up after kill -9"] += 1
                    if envelope["code"]:
                        self.call_log.record_execution(call, envelope["data"])
                    else:
                        self.call_log.violations["lost_call"].append(
                            f"{call} is missing after the restart: {envelope}"
                        )


def run_soak(config):
    """Run the soak, and return its `CallLog` and `Measurements`."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with tempfile.TemporaryDirectory() as directory, running_host(Path(directory, "home")) as host:
        runner = SoakRunner(config, host)
        runner.set_up(Path(directory))
        trio.run(runner.run)
    return runner.call_log, runner.measurements
