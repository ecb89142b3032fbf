import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostactors.session_plugins.connection import ToolConnection
from hostactors.session_plugins.references import ReadRequest, ReferenceStore
from hostactors.session_plugins.tools import qualify_name
from tests.support.sessions import PROBE

# The `echo` provider returns its request. The `eval` provider evaluates its query as JavaScript.
SESSION = """{ searchProviders: [
  provider("echo"),
  provider("eval", { search: ({ query }) => eval(`(${query})`) }),
  provider("single", { pagination: "single_page", allowEmptyQuery: true, maxQueryLength: 3 }),
  provider("filtered", { filters: {
    kind: { type: "string", description: "Kind", required: true, values: ["a", "b"] },
    note: { type: "string", description: "Note", maxLength: 2 },
    year: { type: "number", description: "Year" },
  } }),
  provider("left", { scope: "both" }),
  provider("right", { scope: "both" }),
] }"""
HELPERS = """helpers: Object.assign(globalThis, {
  item: (more) => ({ id: "i", title: "t", summary: "s", ...more }),
  page: (...items) => ({ status: "ok", items, hasMore: false }),
  long: (length) => "x".repeat(length),
  many: (length, make) => Array.from({ length }, (_, n) => make(n)),
})"""


@pytest.fixture
async def session(harness):
    await harness.install_plugin(session=SESSION, hooks=HELPERS)
    return await harness.open_session()


async def search_with_result(session, expression, **request):
    return await session.search(scope="eval", query=expression, **request)


async def read_reference(session, item, **request):
    return await session.call_tool("read_reference", {"reference": item["reference"], **request})


async def test_malformed_provider_invalidates_plugin_session(harness):
    cases = {
        "Array.from({ length: 16 }, (_, n) => provider(`p${n}`))": True,
        "Array.from({ length: 17 }, (_, n) => provider(`p${n}`))": False,
        "[provider('a'), provider('a')]": False,
        "[provider('a', { scope: 'A' })]": False,
        "[provider('a', { description: '' })]": False,
        "[provider('a', { pagination: 'cursor' })]": False,
        "[provider('a', { filters: { f: { type: 'date', description: 'F' } } })]": False,
        "[provider('a', { search: null })]": False,
    }
    await harness.install_plugin(session=f"{{ searchProviders: [{', '.join(cases)}][context.actor.chatId] }}")
    assert {
        case: not (await harness.open_session(chatId=case_index)).skipped
        for case_index, case in enumerate(cases)
    } == cases


async def test_search_tool_lists_providers_by_qualified_id(session):
    assert session.names == ["search", "read_reference"]
    listed_providers = [json.loads(line) for line in session.tools[0]["description"].splitlines()[1:]]
    assert len(listed_providers) == 6
    assert (listed_providers[4]["id"], listed_providers[4]["scope"]) == (qualify_name(PROBE, "left"), "both")
    assert listed_providers[3]["filters"]["kind"]["values"] == ["a", "b"]
    for tool in session.tools:
        jsonschema.Draft202012Validator.check_schema(tool["inputSchema"])


async def test_provider_receives_trimmed_request_with_defaults(session):
    [item] = (await session.search(scope="echo", query="  words ", page=2.0))["items"]
    assert json.loads(item["summary"]) == {"scope": "echo", "query": "words", "page": 2, "limit": 10}


async def test_invalid_search_request_does_not_call_provider(harness, session):
    echo_query, filtered_query = {"scope": "echo", "query": "q"}, {"scope": "filtered", "query": "q"}
    for request in [
        {},
        echo_query | {"other": 1},
        echo_query | {"scope": "x" * 101},
        echo_query | {"provider": ""},
        echo_query | {"query": "😀" * 101},
        *(echo_query | {"page": page} for page in (0, 10001, 1.5, True, "1")),
        *(echo_query | {"limit": limit} for limit in (0, 21)),
        echo_query | {"scope": "absent", "filters": {"f": "x" * 501}},
        echo_query | {"query": " "},
        {"scope": "single", "query": "four"},
        {"scope": "single", "page": 2},
        echo_query | {"filters": {"kind": "a"}},
        filtered_query,
        filtered_query | {"filters": {"kind": "c"}},
        *(
            filtered_query | {"filters": {"kind": "a"} | extra_filters}
            for extra_filters in ({"note": "abc"}, {"year": True}, {"year": []})
        ),
    ]:
        output = await session.search(**request)
        assert output.keys() == {"status", "items", "page", "limit", "hasMore", "message"}
        assert (output["status"], output["items"], output["hasMore"]) == ("invalid_request", [], False), (
            request
        )
    assert (await harness("list_plugin_executions"))["items"] == []
    assert (await session.search(**filtered_query, filters={"kind": "a", "note": "ab", "year": 2.5}))[
        "status"
    ] == "ok"


async def test_scope_must_match_exactly_one_provider(session):
    left_name, right_name = qualify_name(PROBE, "left"), qualify_name(PROBE, "right")
    assert (await session.search(scope="absent", query="q"))["status"] == "unavailable"
    assert (await session.search(scope="echo", provider=left_name, query="q"))["status"] == "unavailable"
    ambiguous_result = await session.search(scope="both", query="q")
    assert (ambiguous_result["status"], ambiguous_result["availableProviders"]) == (
        "invalid_request",
        [left_name, right_name],
    )
    assert (await session.search(scope="both", provider=right_name, query="q"))["items"][0][
        "provider"
    ] == right_name


async def test_search_statuses_are_preserved_with_host_messages(harness, session):
    assert (await search_with_result(session, "{ ...page(item()), status: 'empty' }"))["status"] == "ok"
    assert (await search_with_result(session, "page()"))["status"] == "empty"
    for status in ("unavailable", "forbidden", "rate_limited", "upstream_error", "invalid_request"):
        query = f"{{ ...page(item()), status: '{status}', hasMore: true, message: 'private' }}"
        outcome = await session.call_tool_raw("search", {"scope": "eval", "query": query, "page": 3})
        output = json.loads(outcome["content"])
        assert (output["status"], output["items"], output["page"], output["hasMore"]) == (
            status,
            [],
            3,
            False,
        )
        execution = await harness("get_plugin_execution", id=outcome["executionId"])
        assert (outcome["isError"], execution["state"], execution["errorCode"]) == (True, "failed", status)
        assert "private" not in output["message"]


async def test_provider_exception_timeout_or_malformed_result_is_upstream_error(session, set_limits):
    for query in (
        "missing()",
        "null",
        "{ ...page(), status: 'fine' }",
        "page({ id: 1 })",
        "{ status: 'ok' }",
    ):
        assert (await search_with_result(session, query))["status"] == "upstream_error", query
    set_limits(call_timeout_seconds=0.1)
    output = await search_with_result(session, "waitFor('never')", limit=3)
    assert (output["status"], output["limit"]) == ("upstream_error", 3)


async def test_oversized_page_is_truncated_and_has_more_requires_native_pagination(session):
    truncated_result = await search_with_result(session, "page(...many(5000, item))", limit=2)
    assert (len(truncated_result["items"]), truncated_result["truncated"], truncated_result["hasMore"]) == (
        2,
        True,
        False,
    )
    assert (await session.search(scope="echo", query="q"))["hasMore"] is True
    assert (await session.search(scope="single"))["hasMore"] is False


async def test_item_fields_are_truncated_at_character_boundaries(session):
    query = (
        "page(item({ id: long(999), title: 'x' + '😀'.repeat(999), summary: long(999), url: long(9999) }))"
    )
    [item] = (await search_with_result(session, query))["items"]
    assert [len(item[key]) for key in ("id", "summary", "url")] == [200, 800, 2000]
    assert (item["title"], item["source"]) == ("x" + "😀" * 149, "eval")
    extra_fields_code = "Object.fromEntries(many(30, (n) => [`k${n}`, null]))"
    query = (
        f"page(item({{ fields: {{ a: long(999), b: many(30, () => long(999)), ...{extra_fields_code} }} }}))"
    )
    fields = (await search_with_result(session, query))["items"][0]["fields"]
    assert (len(fields), fields["a"], fields["b"], fields["k0"]) == (20, "x" * 500, ["x" * 200] * 20, None)


async def test_secret_is_masked_before_truncation(harness):
    await harness.install_plugin(session=SESSION, hooks=HELPERS)
    await harness.save_configuration(secrets={"token": "hunter2-hunter2"})
    session = await harness.open_session()
    secret = "context.configuration.token"
    [item] = (
        await search_with_result(session, f"page(item({{ title: long(292) + {secret}, content: {secret} }}))")
    )["items"]
    assert item["title"].endswith("x[secret]")
    assert (await read_reference(session, item))["content"] == "[secret]"


async def test_reference_content_is_paginated(harness, session):
    output = await search_with_result(session, "page(item({ content: 'ab'.repeat(1e6) }), item())")
    assert "abab" not in json.dumps(output)
    long_item, short_item = output["items"]
    assert await read_reference(session, long_item, offset=1, limit=3) == {
        "status": "ok",
        "reference": long_item["reference"],
        "content": "bab",
        "offset": 1,
        "nextOffset": 4,
        "hasMore": True,
        "truncated": True,
        "source": "eval",
        "provider": qualify_name(PROBE, "eval"),
        "id": "i",
    }
    last_chunk = await read_reference(session, long_item, offset=28000)
    assert (len(last_chunk["content"]), last_chunk["hasMore"], "nextOffset" in last_chunk) == (
        4000,
        False,
        False,
    )
    assert (await read_reference(session, short_item))["content"] == "s"
    for request in ({"offset": 2}, {"offset": -1}, {"limit": 4001}, {"other": 1}):
        output = await read_reference(session, short_item, **request)
        assert (output["status"], output["content"]) == ("invalid_request", "")
    operations = {entry["operationId"] for entry in (await harness("list_plugin_executions"))["items"]}
    assert operations == {"search", "read_reference"}


async def test_reference_is_forbidden_in_other_session_and_after_change(harness, session):
    [item] = (await search_with_result(session, "page(item())"))["items"]
    assert (await read_reference(await harness.open_session(), item))["status"] == "forbidden"
    assert (await read_reference(session, item))["status"] == "ok"
    await harness.save_configuration(enabled=False)
    assert (await read_reference(session, item))["status"] == "forbidden"


@pytest.mark.parametrize(
    ("content", "retained_count"),
    [("x", 100), ("x" * 32000, 20), ("😀" * 8000, 40)],
    ids=["count", "size", "units"],
)
def test_oldest_references_are_evicted_first(content, retained_count):
    references = ReferenceStore()
    added_references = [references.add_content(content, source="s", provider="p", id="i") for _ in range(120)]
    assert [
        reference for reference in added_references if references.get_entry(reference)
    ] == added_references[-retained_count:]


@settings(derandomize=True, deadline=None)
@given(st.text("a中😀"), st.integers(1, 5))
def test_next_offset_pages_concatenate_to_content(content, limit):
    references = ReferenceStore()
    entry = references.get_entry(references.add_content(content, source="s", provider="p", id="i"))
    pages = [entry.read_page(ReadRequest("r", 0, limit))]
    while pages[-1]["hasMore"]:
        pages.append(entry.read_page(ReadRequest("r", pages[-1]["nextOffset"], limit)))
    assert "".join(page["content"] for page in pages) == content


async def test_malformed_request_error_names_parameter(session):
    assert "`scope`" in (await session.search(query="q"))["message"]
    assert "echo, eval" in (await session.search(scope="absent", query="q"))["message"]
    assert (
        "$.offset" in (await session.call_tool("read_reference", {"reference": "r", "offset": -1}))["message"]
    )


async def test_search_automation_switch_disables_providers(harness, session):
    [listed_tool] = (await harness("list_bot_tools"))["tools"]
    await harness.host.executions.set_automation(PROBE, listed_tool["name"], "off")
    async with ToolConnection(harness.host.sessions, "default") as connection:
        search, _ = await connection.list_tools()
        outcome = await connection.call("search", {"scope": "echo", "query": "q"})
    assert "echo" not in search["description"]
    assert (json.loads(outcome.content)["status"], outcome.execution_id) == ("unavailable", None)


async def test_storage_error_gives_unavailable_search_status(harness, session):
    await harness.host.store.read(lambda db: db.pragma("query_only", True))
    output = await session.search(scope="echo", query="q", limit=3)
    assert (output["status"], output["items"], output["limit"]) == ("unavailable", [], 3)
    assert "Free space" in output["message"]
