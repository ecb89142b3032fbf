"""Built-in plugins are subject to the same rules as Node plugins."""

import json

import pytest

from hostactors.session_plugins.builtins import BuiltinSessionPlugin
from hostactors.session_plugins.runtime import Tool
from hostactors.session_plugins.tools import qualify_name
from tests.support.sessions import assert_refused, make_manifest

PLUGIN_ID = "hanori.netease"


class FakeRuntime:
    """A fake that implements both `Runtime` and `PluginSession`."""

    providers = ()
    is_alive = True
    tools = tuple(Tool(name, "Greets.", {"type": "object"}, "read_only", name) for name in ("all", "admin"))

    def __init__(self, instance):
        self.instance = instance

    async def create_session(self, context):
        self.context = context
        return self

    async def execute(self, tool, arguments):
        return self.context.configuration[arguments["key"]]

    async def check(self, context):
        return None

    async def load(self): ...

    async def dispose(self): ...

    async def aclose(self): ...


@pytest.fixture
def harness(stopped_harness, monkeypatch):
    (stopped_harness.directory / "hanori.plugin.json").write_text(json.dumps(make_manifest(PLUGIN_ID)))
    builtins = [BuiltinSessionPlugin(stopped_harness.directory, FakeRuntime)]
    monkeypatch.setattr("hostactors.daemon.host.list_builtin_session_plugins", lambda _: builtins)
    monkeypatch.setenv("HOSTACTORS_NODE", "/no/node")
    return stopped_harness


async def test_builtin_plugin_installs_by_id_and_runs_without_node(harness):
    async with harness.run_host():
        with assert_refused("not_found"):
            await harness.get_state(PLUGIN_ID)
        await harness.approve_review(await harness("review_plugin_install", source=PLUGIN_ID))
        await harness.save_configuration(PLUGIN_ID, enabled=True, secrets={"token": "a secret"})
    async with harness.run_host():
        session = await harness.open_session(isAdmin=False)
        assert session.names == ["all"]
        results = [
            await session.call_tool(qualify_name(PLUGIN_ID, "all"), {"key": key})
            for key in ("greeting", "token", "absent")
        ]
        assert (results[:2], results[2]["error"]) == (["Hello", "[secret]"], "plugin_failed")
        assert "KeyError" in await harness.get_output(PLUGIN_ID)
        assert (await harness("check_bot_plugin", pluginId=PLUGIN_ID))["success"]


async def test_instance_lifetime_survives_session_close_and_ends_on_configuration_change(harness):
    async with harness.run_host():
        await harness.approve_review(await harness("review_plugin_install", source=PLUGIN_ID))
        await harness.save_configuration(PLUGIN_ID, enabled=True)
        instance = harness.host.bots.get_instance("default", PLUGIN_ID)
        with instance.lifetime.open_scope():
            await (await harness.open_session()).close()
        with assert_refused("plugin_stopped"), instance.lifetime.open_scope():
            await harness.save_configuration(PLUGIN_ID, enabled=False)
        new_instance = harness.host.bots.get_instance("default", PLUGIN_ID)
        assert (instance.revisions, new_instance.revisions) == ((1, 1), (1, 2))
        with assert_refused("plugin_disabled"):
            new_instance.get_configuration()
