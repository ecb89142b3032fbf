"""An ID prefix resolves only to a unique record that is visible to the caller."""

import itertools

import pytest

from hostactors.commands.registry import Role
from hostactors_store.identifiers import find_by_prefix
from tests.support.actors import PLUGIN, get_error_code, open_harness


@pytest.fixture
async def harness(monkeypatch):
    counter = itertools.count(0x10)
    monkeypatch.setattr("secrets.token_hex", lambda size: f"abcd{next(counter):02x}".ljust(2 * size, "0"))
    async with open_harness() as harness:
        yield harness


async def test_ambiguous_prefix_is_rejected_unless_the_other_match_is_hidden(harness):
    page = await harness.open_page()
    first_id, second_id = await page.complete_call(), await page.complete_call("write")
    assert (await harness.get_execution(second_id[:6])).execution_id == second_id
    assert await get_error_code(harness.get_execution("abcd")) == "invalid_arguments"
    assert await get_error_code(harness.get_execution("abc")) == "not_found"

    await harness.run_command(
        "set_automation", Role.CONSOLE, pluginId=PLUGIN, operationId="write", mode="off"
    )
    assert (await harness.get_execution("abcd")).execution_id == first_id
    assert await get_error_code(harness.get_execution(second_id[:6])) == "not_found"


@pytest.mark.parametrize("kind", ["execution", "batch", "download", "job"])
async def test_prefix_lookup_uses_an_index(harness, kind):
    statements = []
    harness.db.exec_trace = lambda cursor, sql, bindings: statements.append((sql, bindings)) or True
    assert find_by_prefix(harness.db, kind, "abcd") == []
    sql, bindings = statements[0]
    [(*_, plan)] = harness.db.execute(f"EXPLAIN QUERY PLAN {sql}", bindings)
    assert plan.startswith("SEARCH")
