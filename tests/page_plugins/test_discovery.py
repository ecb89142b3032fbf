"""Search and pagination of thousands of operations through MCP."""

import json
from contextlib import asynccontextmanager

import pytest

from hostactors.browsers import RouteOptions
from hostactors.commands.dispatch import dispatch_command
from hostactors.commands.registry import Caller, Role
from hostactors.contract.plugins.catalogue import Catalogue
from hostactors.daemon.host import create_services, run_services
from hostactors.mcp_server.call_runner import ToolCallRunner
from hostactors.mcp_server.tools import HostTools
from hostactors.page_plugins import search
from hostactors.util.data_directory import DataDirectory
from hostactors_store import Store
from tests.support.plugins import make_manifest, make_operation, make_plugin, write_plugin


def make_site_plugin(plugin_id, *, automation=True, **descriptions):
    name = plugin_id.rpartition(".")[2]
    operations = {
        key: make_operation(name=key, description=text, automation=automation)
        for key, text in descriptions.items()
    }
    return make_plugin(make_manifest(plugin_id, name=name, host=f"{name}.test", operations=operations))


PLUGINS = [
    make_site_plugin(
        "a.forge",
        create_issue_link="Joins two.",
        list_issues="Those that you created, in a list.",
        create_issue="Opens one.",
    ),
    make_site_plugin(
        "a.chat", export="Writes out the text of a message that is in the inbox.", send_message="Posts it."
    ),
    make_site_plugin("a.x", timeline="The latest."),
    make_site_plugin("a.news", top_stories="今日新闻热榜"),
    make_site_plugin("b.news", fetch="Reads."),
    make_site_plugin("b.chat2", automation=False, send_message="Posts it.", send_file="Uploads it."),
]


@pytest.fixture(scope="module")
def many_plugins():
    descriptions = {f"task_{index}": "Works with a topic of the site. " * 8 for index in range(20)}
    return [make_site_plugin(f"many.site{index}", **descriptions) for index in range(100)]


@asynccontextmanager
async def run_host_with_plugins(plugins, directory):
    async with Store.open(None) as store:
        host = await create_services(DataDirectory(directory), store, RouteOptions(), "http://127.0.0.1:0")
        async with run_services(host):
            host.executions.set_catalogue(Catalogue(plugins))
            yield host


async def list_operations(host, **arguments):
    """Call `list_plugin_operations`. Return the message, the operation names and the reply's length."""
    result = await ToolCallRunner(host, HostTools(host, read_only=False)).call_tool(
        "list_plugin_operations", arguments, None
    )
    text = result["content"][0]["text"]
    reply = json.loads(text)
    names = [f"{operation['pluginId']} {operation['operationId']}" for operation in reply.get("data", ())]
    return reply["message"], names, len(text)


@pytest.mark.parametrize(
    ("query", "expected_id"),
    [
        ("create an issue on Forge", "create_issue"),
        ("a.forge create_issue_link", "create_issue_link"),
        ("sending a message in the chat", "send_message"),
        ("top story", "top_stories"),
        ("看看热榜", "top_stories"),
        ("https://x.test/export", "timeline"),
    ],
)
def test_best_match_ranks_first(query, expected_id):
    assert search.rank_operations(Catalogue(PLUGINS), query)[0].operation.id == expected_id


def test_short_term_matches_only_a_whole_word():
    assert [match.operation.id for match in search.rank_operations(Catalogue(PLUGINS), "x")] == ["timeline"]


def test_full_id_selects_only_that_plugin():
    assert [match.operation.id for match in search.rank_operations(Catalogue(PLUGINS), "b.news")] == ["fetch"]


async def test_tool_list_and_first_reply_stay_small_with_2000_operations(many_plugins, tmp_path):
    async with run_host_with_plugins(many_plugins[:1], tmp_path) as host:
        initial_tools = await HostTools(host, read_only=False).list_tools()
        message, names, _ = await list_operations(host)
        assert (message, len(names)) == ("ok", 20)

        host.executions.set_catalogue(Catalogue(many_plugins))
        assert await HostTools(host, read_only=False).list_tools() == initial_tools
        message, names, size = await list_operations(host)
        assert "1 to 10 of 2000" in message
        assert all(plugin.id in message for plugin in many_plugins)
        assert size < 10_000
        assert (await list_operations(host, query="site42 task 7"))[1][0] == "many.site42 task_7"

        all_operations = await dispatch_command(host, Caller(Role.AUTOMATION), "list_plugin_operations", {})
        assert len(all_operations) == 2000
        assert "outputSchema" in json.loads(bytes(all_operations[0].definition))


@pytest.mark.parametrize(
    ("arguments", "count"), [({"query": "task 7"}, 100), ({"limit": 150}, 2000), ({"limit": 50}, 2000)]
)
async def test_offset_pagination_returns_every_operation_once(many_plugins, tmp_path, arguments, count):
    listed_names, offset = [], "0"
    async with run_host_with_plugins(many_plugins, tmp_path) as host:
        while offset:
            message, names, size = await list_operations(host, **arguments, offset=int(offset))
            assert size <= host.limits.agent_reply_bytes_max
            listed_names += names
            offset = message.partition("with offset ")[2].partition(",")[0]
    assert len(listed_names) == len(set(listed_names)) == count


async def test_disabled_match_is_counted_and_does_not_hide_others(tmp_path):
    async with run_host_with_plugins(PLUGINS, tmp_path) as host:
        message, names, _ = await list_operations(host, query="chat2 send message")
    assert names[0] == "a.chat send_message"
    assert "2 whose automation is off" in message
    assert "chat2" not in message + "".join(names)


async def test_plugin_id_suffix_resolves_and_empty_reply_states_the_cause(tmp_path):
    async with run_host_with_plugins([], tmp_path) as host:
        for plugin_id in ("a.x", "a.news", "b.news"):
            document = make_manifest(plugin_id, operations={"timeline": make_operation()})
            source = str(write_plugin(tmp_path / plugin_id, document))
            review = await dispatch_command(
                host, Caller(Role.ADMIN), "review_plugin_install", {"source": source}
            )
            approval = {"reviewId": review.review_id, "trustHostAccess": True}
            await dispatch_command(host, Caller(Role.ADMIN), "apply_plugin_review", approval)
        assert (await list_operations(host, pluginId="x"))[1] == ["a.x timeline"]
        for arguments, expected_text in [
            ({"pluginId": "news"}, "a.news or b.news"),
            ({"pluginId": "absent"}, "Nothing matches"),
            ({"query": "zebra"}, "Nothing matches"),
            ({"pluginId": "x", "offset": 5}, "lower offset"),
        ]:
            message, names, _ = await list_operations(host, **arguments)
            assert (names, expected_text in message) == ([], True), message
