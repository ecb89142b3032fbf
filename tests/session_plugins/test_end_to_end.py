"""Session plugins in a host subprocess, called through the CLI, the Python client and the MCP SDK."""

import json
import re
import subprocess
import sys

import pytest
import trio
from dulwich import porcelain

from hostactors.client import AsyncClient, AsyncToolSession, ToolSession
from hostactors.session_plugins.node.program import find_node
from hostactors.session_plugins.tools import qualify_name
from tests.support.hosts import running_host
from tests.support.plugins import make_manifest as page_manifest
from tests.support.plugins import make_operation, write_plugin
from tests.support.sessions import EXAMPLE, FIELDS, PROBE, is_running, write_probe
from tests.support.waiting import wait_until

SECRET = "end-to-end secret"
READ_TOKEN_ARGUMENT = "code=return [...context.configuration.token].reverse().join('')"
LOGIN_HOOK = """startLogin: () => ({
  qrUrl: "https://example.org/scan",
  poll: () => ({ status: "authorized", secrets: { token: "scanned secret" }, account: { name: "Ada" } }),
})"""
EXTRA_FIELDS = [
    {"key": "loud", "label": "Loud", "type": "boolean"},
    {"key": "tone", "label": "Tone", "type": "select", "options": [{"value": "dry", "label": "Dry"}]},
]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sessions")
    with running_host(directory / "home") as host:
        host.install_plugin(EXAMPLE)
        host.install_plugin(
            write_probe(
                directory / "probe", hooks=LOGIN_HOOK, login={"type": "qr"}, config=FIELDS + EXTRA_FIELDS
            )
        )
        yield host


@pytest.fixture
def bot(host, request):
    """The CLI options that select a new Bot created for this test."""
    name = request.node.name[:64]
    host.run("bot", "add", name)
    return "--bot", name


def get_call_result(host, *argv):
    return host.run_json("call", *argv)["result"]["data"]


def commit_all(directory):
    porcelain.add(directory)
    author = b"Tests <tests@example.org>"
    return porcelain.commit(directory, message=b"A version", author=author, committer=author).decode()


async def test_example_plugin_passes_smoke_test():
    completed_process = subprocess.run(
        [(await find_node()).path, "--test"], cwd=EXAMPLE, capture_output=True, text=True
    )
    assert completed_process.returncode == 0, completed_process.stdout
    assert "pass 4" in completed_process.stdout


def test_bots_manual_examples_run(host):
    manual_text = (EXAMPLE.parents[1] / "docs" / "bots.md").read_text()
    commands = re.search(r"```sh\n(.*?)```", manual_text, re.DOTALL)[1].splitlines()[1:]
    outputs = [host.run(*command.split()[1:]).stdout for command in commands]
    assert "convert" in outputs[-2]
    assert json.loads(outputs[-1]) == {"value": 42.2, "unit": "km"}
    program = re.search(r"```python\n(.*?)```", manual_text, re.DOTALL)[1]
    stdout = subprocess.check_output([sys.executable, "-c", program], env=host.env, text=True)
    assert program.rstrip().endswith(f"# {stdout.strip()}")


def test_call_command_prints_next_step_and_sets_exit_code(host, bot):
    disabled_process = host.run("call", "probe", "run", *bot, check=False)
    assert (
        disabled_process.returncode,
        f"plugin enable test.probe --bot {bot[1]}" in disabled_process.stderr,
    ) == (1, True)
    host.run("plugin", "enable", "probe", *bot)
    host.run("plugin", "enable", "units", *bot)
    for tool, exit_code in (("run", 1), ("write", 4)):
        failed_process = host.run(
            "call", "probe", tool, "code=throw Error('private' + 'words')", *bot, check=False
        )
        assert (failed_process.returncode, "plugin_failed" in failed_process.stderr) == (exit_code, True)
        assert "privatewords" not in failed_process.stderr + host.log
    assert "privatewords" in host.run("plugin", "output", "probe", *bot).stdout
    assert (
        host.run("call", "units", "convert", "value=1", "from=m", "to=yard", *bot, check=False).returncode
        == 2
    )
    search_result = get_call_result(host, "units", "search", "scope=units", "query=metre", "limit=1", *bot)
    assert ([item["id"] for item in search_result["items"]], search_result["hasMore"]) == (["m"], True)
    assert host.run("call", "units", "search", "scope=other", *bot, check=False).returncode == 2
    assert "check passed" in host.run("plugin", "test", "units", *bot).stdout
    assert "no connection or login was tested" in host.run("plugin", "test", "probe", *bot).stdout


def test_config_command_parses_values_and_reads_secret_from_stdin(host, bot):
    def run_config(*arguments, **options):
        return host.run("plugin", "config", "probe", *arguments, *bot, **options)

    def get_configuration():
        return host.run_command("get_bot_plugin", bot=bot[1], pluginId=PROBE)["configuration"]

    run_config("Count= 3", "loud=Yes", "tone=DRY", "greeting=007")
    assert get_configuration()["values"] == {"greeting": "007", "count": 3, "loud": True, "tone": "dry"}
    assert "count must be a whole number, at least 1" in run_config("count=many", check=False).stderr
    assert "halves" not in run_config("token=two", "halves", check=False).stderr
    host.run("plugin", "enable", "probe", *bot)
    for arguments, stdin_text in [(["token"], "from a pipe\n"), (["--input", "-"], '{"token": "from JSON"}')]:
        stdout = run_config(*arguments, input=stdin_text).stdout
        assert ("(saved)" in stdout, "from" in stdout) == (True, False)
        assert get_call_result(host, "probe", "run", READ_TOKEN_ARGUMENT, *bot)[::-1] in stdin_text
    run_config("--unset", "token", "--unset", "greeting")
    assert (get_configuration()["configuredSecrets"], get_configuration()["values"]["greeting"]) == (
        [],
        "Hello",
    )


def test_login_command_prints_qr_code_and_saves_secret(host, bot):
    stdout = host.run("plugin", "login", "probe", *bot).stdout
    assert "█▀▀▀▀▀█" in stdout
    assert "Logged in as Ada. The plugin is still disabled" in stdout
    host.run("plugin", "enable", "probe", *bot)
    assert get_call_result(host, "probe", "run", READ_TOKEN_ARGUMENT, *bot) == "scanned secret"[::-1]


def test_telegram_token_is_saved_and_not_listed(host, bot):
    assert "BotFather" in host.run("bot", "token", bot[1], input="nonsense", check=False).stderr
    host.run("bot", "token", bot[1], input="123:abc\r\n")
    [listed_bot] = (entry for entry in host.run_json("bot", "list") if entry["name"] == bot[1])
    assert (listed_bot["hasTelegramToken"], "123:abc" in str(listed_bot)) == (True, False)
    host.run("bot", "remove", bot[1])
    assert bot[1] not in host.run("bot", "list").stdout


async def test_async_client_closes_session_on_cancellation(host, bot):
    host.run("plugin", "enable", "probe", *bot)
    async with AsyncClient(host.home) as client:
        with trio.CancelScope() as scope:
            async with AsyncToolSession(client, bot[1], chat_id=5, thread_id=6, format="openai") as session:
                [tool] = session.tools
                code = "shared.signal = context.signal; return context.actor.threadId"
                assert (
                    await session.call(tool["function"]["name"], json.dumps({"code": code}))
                ).content == "6"
                scope.cancel()
                await trio.sleep_forever()
    assert get_call_result(host, "probe", "run", "code=return shared.signal.aborted", *bot) is True


async def test_mcp_connection_restarts_only_changed_plugins(host, bot):
    host.run("plugin", "enable", "probe", *bot)
    async with host.connect_mcp(*bot) as mcp:

        async def call_tool(name, **arguments):
            return json.loads((await mcp.call_tool(name, arguments)).content[0].text)

        async def increment_counter():
            code = "return [state.calls = (state.calls ?? 0) + 1, context.configuration.greeting]"
            return await call_tool(qualify_name(PROBE, "run"), code=code)

        tool_names = [tool.name for tool in (await mcp.list_tools()).tools]
        assert tool_names == [qualify_name(PROBE, "run"), "search", "read_reference"]
        assert [await increment_counter(), await increment_counter()] == [[1, "Hello"], [2, "Hello"]]

        host.run("plugin", "enable", "units", *bot)
        [item] = (await call_tool("search", scope="units", query="mile"))["items"]
        assert await increment_counter() == [3, "Hello"]
        host.run("plugin", "config", "probe", "greeting=Hi", *bot)
        assert await increment_counter() == [1, "Hi"]
        assert "1 mi = 5280 ft" in (await call_tool("read_reference", reference=item["reference"]))["content"]

        assert (await mcp.call_tool(qualify_name(PROBE, "run"), {"code": "process.exit()"})).is_error
        assert await increment_counter() == [1, "Hi"]


async def test_tool_list_change_is_sent_only_through_a_subscription_since_2026_07_28(host, bot):
    messages = []

    async def record_message(message):
        messages.append(message)

    async with host.connect_mcp(*bot, message_handler=record_message) as mcp:
        host.run("plugin", "enable", "probe", *bot)
        await mcp.list_tools()
        assert messages == []
        async with mcp.listen(tools_list_changed=True) as subscription:
            host.run("plugin", "enable", "units", *bot)
            assert type(await anext(subscription)).__name__ == "ToolsListChanged"


async def test_tool_list_change_is_sent_to_a_legacy_client(host, bot):
    send_channel, receive_channel = trio.open_memory_channel(10)
    async with host.connect_mcp(*bot, mode="legacy", message_handler=send_channel.send) as mcp:
        await mcp.list_tools()
        host.run("plugin", "enable", "probe", *bot)
        assert (await receive_channel.receive()).method == "notifications/tools/list_changed"


async def test_mcp_flags_set_actor_permissions(host, bot):
    host.run("plugin", "enable", "probe", *bot)
    for flags, expected in ((["--admin"], True), (["--admin", "--read-only"], False)):
        async with host.connect_mcp(*bot, *flags) as mcp:
            assert (
                qualify_name(PROBE, "write") in [tool.name for tool in (await mcp.list_tools()).tools]
            ) == expected


async def test_malformed_schema_does_not_break_mcp_tool_list(host, bot, tmp_path):
    malformed_schema = "{ type: 'object', required: true, properties: [], $schema: 7 }"
    host.install_plugin(
        write_probe(
            tmp_path, "test.odd", session=f"{{ tools: [tool('t', {{ inputSchema: {malformed_schema} }})] }}"
        )
    )
    host.run("plugin", "enable", "odd", *bot)
    async with host.connect_mcp(*bot, mode="legacy") as mcp:
        assert (await mcp.list_tools()).tools[0].name == qualify_name("test.odd", "t")


def test_git_update_receives_secrets_only_after_approval(host, bot, tmp_path):
    def commit_version(label, **changes):
        session = (
            f"{{ tools: [tool('t', {{ execute: () => ['{label}', context.configuration.token.length] }})] }}"
        )
        return commit_all(write_probe(tmp_path, "test.git", session=session, **changes))

    porcelain.init(tmp_path).close()
    host.run("plugin", "install", tmp_path, "--commit", commit_version("first"), "--yes")
    host.run("plugin", "config", "git", "token", *bot, input=SECRET)
    host.run("plugin", "enable", "git", *bot)

    update_argv = ["plugin", "update", "git", "--commit", commit_version("second")]
    unapproved_process = host.run(*update_argv, check=False)
    assert unapproved_process.returncode != 0
    assert (
        f"receive the secrets that are saved for the Bot {bot[1]}"
        in unapproved_process.stdout + unapproved_process.stderr
    )
    assert get_call_result(host, "git", "t", *bot) == ["first", len(SECRET)]
    host.run(*update_argv, "--yes")
    assert get_call_result(host, "git", "t", *bot) == ["second", len(SECRET)]

    host.run("plugin", "update", "git", "--commit", commit_version("third", author="Others"), "--yes")
    assert "plugin enable test.git" in host.run("call", "git", "t", *bot, check=False).stderr
    assert "--yes" in host.run("plugin", "enable", "git", *bot, check=False).stderr
    host.run("plugin", "enable", "git", *bot, "--yes")
    assert get_call_result(host, "git", "t", *bot) == ["third", len(SECRET)]
    assert not any(SECRET.encode() in path.read_bytes() for path in host.home.rglob("*") if path.is_file())


def test_host_kill_terminates_worker_and_marks_mutation_unknown(host, bot):
    host.run("plugin", "enable", "probe", *bot)
    with ToolSession(host.client, bot[1], chat_id=1) as session:
        pid = int(session.call(qualify_name(PROBE, "run"), {"code": "return process.pid"}).content)
    probe, code = {"bot": bot[1], "pluginId": PROBE}, "console.log('looping'); while (true);"
    started_execution = host.run_command("invoke_bot_tool", **probe, tool="write", input={"code": code})
    wait_until(lambda: "looping" in host.run_command("get_plugin_output", **probe)["output"])
    host.kill()
    try:
        wait_until(lambda: not is_running(pid), "the worker's end")
    finally:
        host.start()
    execution = host.run_command("get_plugin_execution", id=started_execution["executionId"])
    assert (execution["state"], execution["certainty"]) == ("interrupted", "unknown")


def test_missing_node_affects_only_session_plugins(tmp_path):
    with running_host(tmp_path / "home", env={"HOSTACTORS_NODE": str(tmp_path / "no-node")}) as host:
        host.install_plugin(EXAMPLE)
        host.install_plugin(
            write_plugin(tmp_path / "page", page_manifest("test.page", operations={"read": make_operation()}))
        )
        host.run("plugin", "enable", "units")
        assert "Node 26 or newer" in host.run("call", "units", "convert", check=False).stderr
        assert "test.page" in host.run("ops").stdout
