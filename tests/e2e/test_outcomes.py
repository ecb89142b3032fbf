"""Tests each combination of interface, failure and effect against a site that counts writes.

Following the reported next step must never write twice, and incomplete work is never reported as success.
"""

import itertools
import json
import random
import signal
from collections import Counter
from dataclasses import dataclass

import pytest
import trio

from hostactors.client import CallFailedError, OutcomeUnknownError, RefusedError

SEED = 14
STEP_COUNT = 3
SHELL_FAILURES = ["interrupt", "close_output"]
FAILURES = ["none", "reject", "throw", "change_context", "kill_host", *SHELL_FAILURES]


@dataclass
class Report:
    """The outcome that an interface reports to its caller."""

    status: str
    message: str = ""
    delivered_steps: list[int] | None = None
    #: The idempotency key that the interface reports for a retry.
    key: str | None = None


class Scenario:
    """The site's behavior: counts the steps that ran, and injects `failure` once, at `failing_step`."""

    def __init__(self, host, operation, failure, failing_step):
        self.host, self.operation, self.failure, self.failing_step = host, operation, failure, failing_step
        self.run_counts = Counter()
        self.process = None

    def run_step(self, step):
        failure = "none"
        if step == self.failing_step:
            failure, self.failure = self.failure, "none"
        self.run_counts[step] += failure != "reject"
        match failure:
            case "kill_host":
                self.host.kill()
            case "interrupt":
                self.process.send_signal(signal.SIGINT)
                assert "Press Ctrl-C again" in self.process.stderr.readline()
            case "close_output":
                self.process.stdout.close()
        return failure


def run_shell(scenario, key, *options):
    options += ("--key", key) if key else ()
    with scenario.host.spawn_cli("call", "shop", scenario.operation, *options) as process:
        scenario.process = process
        exit_code = process.wait()
        lines = [] if process.stdout.closed else process.stdout.readlines()
        status = {0: "succeeded", 1: "safe", 141: "safe", 4: "unsafe"}[exit_code]
        return Report(status, process.stderr.read(), [json.loads(line)["count"] for line in lines])


def run_shell_pages(scenario, key):
    return run_shell(scenario, key, "--pages", 10)


def run_mcp(scenario, key):
    async def call_tool():
        arguments = {"pluginId": "test.shop", "operationId": scenario.operation, "input": {}}
        arguments |= {"waitSeconds": 30} | ({"idempotencyKey": key} if key else {})
        async with scenario.host.connect_mcp() as client:
            return await client.call_tool("invoke_plugin_operation", arguments)

    result = trio.run(call_tool)
    envelope = result.structured_content
    if not result.is_error:
        return Report("succeeded", "", [envelope["data"]["result"]["data"]["count"]])
    if envelope.get("errorCode") == "outcome_unknown":
        return Report("unknown", envelope["message"], key=key)
    return Report("safe" if "is safe" in envelope["message"] else "unsafe", envelope["message"])


def run_python_call(scenario, key):
    try:
        execution = scenario.host.client.call("test.shop", scenario.operation, key=key)
    except CallFailedError as error:
        return Report("safe" if error.safe_to_repeat else "unsafe", str(error))
    return Report("succeeded", "", [execution.data["count"]])


def run_python_batch(scenario, key):
    call = {"pluginId": "test.shop", "operationId": scenario.operation}
    items = [call | {"input": {"count": step}} for step in range(STEP_COUNT)]
    executions = scenario.host.client.batch(items, key=key).items
    if all(execution.state == "succeeded" for execution in executions):
        return Report("succeeded", "", [execution.data["count"] for execution in executions])
    return Report("unsafe" if any(execution.may_have_effect for execution in executions) else "safe")


def get_report(run_interface, scenario, key):
    try:
        return run_interface(scenario, key)
    except OutcomeUnknownError as error:
        return Report("unknown", str(error), key=error.key)
    except RefusedError as error:
        return Report("safe", str(error))


def list_cases():
    generator = random.Random(SEED)
    interfaces = {
        run_shell: 1,
        run_shell_pages: STEP_COUNT,
        run_mcp: 1,
        run_python_call: 1,
        run_python_batch: STEP_COUNT,
    }
    for (run_interface, step_count), failure, operation in itertools.product(
        interfaces.items(), FAILURES, ["stepRead", "stepWrite"]
    ):
        if failure in SHELL_FAILURES and run_interface not in (run_shell, run_shell_pages):
            continue
        if failure == "change_context" and step_count == 1:
            continue
        # Restarting the host is slow, so reads test it on one interface only.
        if (failure, operation) == ("kill_host", "stepRead") and run_interface is not run_shell_pages:
            continue
        # Never the last of several steps, so that the failure always leaves work undone.
        failing_step = generator.randrange(max(step_count - 1, 1))
        has_key = generator.random() < 0.5
        name = f"{run_interface.__name__}-{failure}-{operation}"
        key = name if has_key else None
        yield pytest.param(run_interface, step_count, failure, failing_step, operation, key, id=name)


@pytest.mark.parametrize(
    ("run_interface", "step_count", "failure", "failing_step", "operation", "key"), list(list_cases())
)
def test_reported_next_step_never_writes_twice_and_success_is_complete(
    shop, site, run_interface, step_count, failure, failing_step, operation, key
):
    scenario = Scenario(shop, operation, failure, failing_step)
    site.run_step = scenario.run_step
    report = get_report(run_interface, scenario, key)
    is_write, all_steps = operation == "stepWrite", list(range(step_count))

    if failure == "none":
        assert report.status == "succeeded", report
    if report.status == "succeeded":
        assert report.delivered_steps == all_steps
        assert scenario.run_counts == Counter(all_steps)
    elif report.status == "safe":
        assert not (is_write and scenario.run_counts.total()), report
    else:
        assert is_write or report.status == "unknown", report
        assert "again is safe" not in report.message
    if failure == "interrupt":
        assert max(scenario.run_counts) == failing_step

    if report.status == "safe" and failure == "reject":
        assert ("new key" in report.message) == bool(key and report.message)
        assert get_report(run_interface, scenario, key and f"{key}-2").status == "succeeded"
    elif is_write and (repeat_key := report.key or key):
        if failure == "kill_host":
            shop.run("ops")  # Starts a host, which the test's Python client never does.
        replay = get_report(run_interface, scenario, repeat_key)
        assert replay.status != "safe", replay
        assert replay.status != "succeeded" or replay.delivered_steps == all_steps
    assert not is_write or max(scenario.run_counts.values()) <= 1
