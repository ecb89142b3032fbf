import json

import pytest
import trio

from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.session_plugins.tools import qualify_name
from tests.e2e.limits.harness import make_nested_json
from tests.support.sessions import PROBE, gather_results

SIZED_SCHEMA_TOOL = "tool('t', {{ inputSchema: {{ type: 'object', title: 'x'.repeat({} - 28) }} }})"
SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer"}},
    "required": ["n"],
    "additionalProperties": False,
}


async def check_tool_lists(harness, cases):
    """Map each tool list in `cases` to whether a session accepts it. `chatId` selects the list."""
    await harness.install_plugin(session=f"{{ tools: [{', '.join(cases)}][context.actor.chatId] }}")
    return {case: not (await harness.open_session(chatId=index)).skipped for index, case in enumerate(cases)}


async def test_malformed_tool_invalidates_plugin_session(harness):
    cases = {
        "[tool('a'.repeat(40), { description: '😀'.repeat(1000) })]": True,
        "[tool('a'.repeat(41))]": False,
        "[tool('Upper')]": False,
        "[tool('a\\n')]": False,
        "[tool('a'), tool('a', { access: 'admin' })]": False,
        "[tool('a', { description: ' ' })]": False,
        "[tool('a', { description: '😀'.repeat(1001) })]": False,
        "[tool('a', { inputSchema: { type: 'array' } })]": False,
        "[tool('a', { effect: 'write' })]": False,
        "[tool('a', { access: undefined })]": False,
        "[tool('a', { execute: 1 })]": False,
        "[null]": False,
        "{}": False,
    }
    assert await check_tool_lists(harness, cases) == cases


async def test_tool_names_are_qualified_and_descriptions_prefixed(harness):
    await harness.install_plugin("example.hello", session="{ tools: [tool('greet')] }")
    await harness.install_plugin(
        "example.other", session="{ tools: [tool('greet', { execute: () => 'other' })] }"
    )
    session = await harness.open_session()
    assert session.tools[0]["name"] == "plg_1b3df771ef8a_greet"
    assert session.tools[0]["description"] == "[example.hello] A probe."
    assert [await session.call_tool(tool["name"], {}) for tool in session.tools] == ["greet", "other"]
    assert (await session.call_tool("greet", {}))["error"] == "unknown_tool"


async def test_inaccessible_tool_is_neither_listed_nor_callable(harness):
    await harness.install_plugin(
        session="""{ tools: [
          tool("read"), tool("peek", { access: "admin" }), tool("post", { effect: "mutating" }),
          tool("wipe", { effect: "mutating", access: "admin" }),
        ] }"""
    )
    for admin, read_only, expected in [
        (True, False, ["read", "peek", "post", "wipe"]),
        (True, True, ["read", "peek"]),
        (False, False, ["read", "post"]),
        (False, True, ["read"]),
    ]:
        session = await harness.open_session(isAdmin=admin, readOnly=read_only)
        assert session.names == expected
        for name in ("read", "peek", "post", "wipe"):
            assert (await session.call_tool(qualify_name(PROBE, name), {}) == name) == (name in expected)


async def test_tool_count_and_schema_size_are_limited(harness):
    cases = {
        "Array.from({ length: 32 }, (_, n) => tool(`t${n}`))": True,
        "Array.from({ length: 33 }, (_, n) => tool(`t${n}`))": False,
        f"[{SIZED_SCHEMA_TOOL.format(16384)}]": True,
        f"[{SIZED_SCHEMA_TOOL.format(16385)}]": False,
    }
    assert await check_tool_lists(harness, cases) == cases


async def test_arguments_must_be_object_of_at_most_32000_units(harness):
    await harness.install_plugin(
        session="{ tools: [tool('t', { execute: (input) => JSON.stringify(input).length })] }"
    )
    session, name = await harness.open_session(), qualify_name(PROBE, "t")
    assert await session.call_tool(name, {"a": "😀" * 15996}) == 32000
    assert await session.call_tool(name, '{"a": "\u2028\\n"}') == 11
    for arguments in ({"a": "😀" * 15996 + "x"}, [], None, "{broken", "[" * 5000):
        outcome = await session.call_tool_raw(name, arguments)
        assert json.loads(outcome["content"])["error"] == "invalid_arguments"
        assert (outcome["isError"], outcome["certainty"], outcome["executionId"]) == (
            True,
            "not_started",
            None,
        )


async def test_oversized_or_unserializable_result_is_error(harness):
    await harness.install_plugin()
    session = await harness.open_session()
    assert await session.run_code("return '中'.repeat(63998)") == "中" * 63998
    assert await session.run_code("return null") is None
    for code, error in {
        "return '😀'.repeat(31999) + 'x'": "result_too_large",
        "return 'x'.repeat(2e7)": "result_too_large",
        "return undefined": "invalid_result",
        "return 1n": "invalid_result",
        "return {id: 1234567890123456789}": "invalid_result",
        "return [1 / 0]": "invalid_result",
        "return new Set([1])": "invalid_result",
        "state.self = state; return state": "invalid_result",
        "return JSON.parse('['.repeat(2000) + ']'.repeat(2000))": "invalid_result",
    }.items():
        assert (await session.run_code(code))["error"] == error, code


async def test_lone_surrogates_in_result_are_replaced(harness):
    await harness.install_plugin()
    code = r"return ['😀'.slice(0, 1), '😀'.slice(1), '\\ud83d', '😀']"
    assert await (await harness.open_session()).run_code(code) == ["\ufffd", "\ufffd", r"\ud83d", "😀"]


async def test_input_schema_is_enforced_without_quoting_values(harness):
    await harness.install_plugin(session=f"{{ tools: [tool('t', {{ inputSchema: {json.dumps(SCHEMA)} }})] }}")
    session, name = await harness.open_session(), qualify_name(PROBE, "t")
    assert await session.call_tool(name, {"n": 1}) == "t"
    for arguments, expected_text in [
        ({}, "n is required"),
        ({"n": "private"}, "input.n"),
        ({"n": 1, "m": 1}, "input.m"),
        ({"n": 2**53 + 1}, "input.n is a number that JavaScript cannot hold"),
        ('{"n": 1.0000000000000001}', "input.n is a number that JavaScript cannot hold"),
    ]:
        output = await session.call_tool(name, arguments)
        assert output["error"] == "invalid_arguments"
        assert expected_text in output["message"]
        assert "private" not in output["message"]


async def test_deeply_nested_arguments_are_refused_before_schema_validation(harness):
    tree_schema = {"anyOf": [{"allOf": [{"oneOf": [{"items": {"$ref": "#/$defs/tree"}, "type": "array"}]}]}]}
    schema = {
        "type": "object",
        "additionalProperties": {"$ref": "#/$defs/tree"},
        "$defs": {"tree": tree_schema},
    }
    await harness.install_plugin(session=f"{{ tools: [tool('t', {{ inputSchema: {json.dumps(schema)} }})] }}")
    session = await harness.open_session()

    async def call_with_depth(depth):
        return await session.call_tool(qualify_name(PROBE, "t"), f'{{"a": {make_nested_json(depth - 1)}}}')

    assert await call_with_depth(PLUGIN_LIMITS.value_depth_max) == "t"
    for depth in (PLUGIN_LIMITS.value_depth_max + 1, 15_000):
        assert "nested over 200 deep" in (await call_with_depth(depth))["message"]


@pytest.mark.parametrize("schema", ["{ required: true }", "{ $ref: `http://127.0.0.1:PORT/schema` }"])
async def test_invalid_or_remote_schema_is_not_enforced_or_fetched(harness, schema):
    schema = schema.replace("PORT", str(harness.port))
    await harness.install_plugin(
        session=f"{{ tools: [tool('t', {{ inputSchema: {{ type: 'object', ...{schema} }} }})] }}"
    )
    assert await (await harness.open_session()).call_tool(qualify_name(PROBE, "t"), {}) == "t"
    await trio.lowlevel.checkpoint()
    assert harness.events.received == []


async def test_session_calls_run_concurrently(harness):
    await harness.install_plugin()
    session = await harness.open_session()
    first_result = session.run_code("await emit('a'); await waitFor('b'); return 1")
    assert await gather_results(
        first_result, session.run_code("await emit('b'); await waitFor('a'); return 2")
    ) == [
        1,
        2,
    ]


async def test_large_arguments_are_delivered_to_busy_worker(harness):
    await harness.install_plugin()
    session = await harness.open_session()
    busy_loop_code = "for (const end = Date.now() + 20; Date.now() < end; );"
    calls = (
        session.run_code(f"{busy_loop_code} return [{index}, '{'中' * 31000}'.length]") for index in range(8)
    )
    assert await gather_results(*calls) == [[index, 31000] for index in range(8)]


async def test_tools_are_listed_in_each_model_api_format(harness):
    await harness.install_plugin(session="{ tools: [tool('t')] }")
    common_fields = {"name": qualify_name(PROBE, "t"), "description": "[test.probe] A probe."}
    schema = {"type": "object", "properties": {}}
    for tool_format, expected in {
        "mcp": {**common_fields, "inputSchema": schema, "annotations": {"readOnlyHint": True}},
        "anthropic": {**common_fields, "input_schema": schema},
        "openai": {"type": "function", "function": {**common_fields, "parameters": schema}},
        "openai_responses": {"type": "function", **common_fields, "parameters": schema, "strict": False},
    }.items():
        assert (await harness.open_session(format=tool_format)).tools == [expected]


async def test_unsupported_schema_keyword_moves_to_description_and_is_enforced(harness):
    one_of = {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
    schema = {"type": "object", "properties": {"a": {}, "b": {}}}
    await harness.install_plugin(
        session=f"{{ tools: [tool('t', {{ inputSchema: {json.dumps(schema | one_of)} }})] }}"
    )
    session = await harness.open_session(format="anthropic")
    [tool] = session.tools
    assert tool["input_schema"] == schema
    assert json.loads(tool["description"].partition("must also match: ")[2]) == one_of
    assert await session.call_tool(tool["name"], {"a": 1}) == "t"
    assert (await session.call_tool(tool["name"], {"a": 1, "b": 2}))["error"] == "invalid_arguments"
