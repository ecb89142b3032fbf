import logging

import pytest
import trio
from trio.testing import MockClock

from tests.support.actors import open_harness


def run_with_mock_clock(test, *, clock, instruments):
    return trio.run(test, clock=MockClock(autojump_threshold=0), instruments=instruments)


def pytest_itemcollected(item):
    if "harness" in item.fixturenames:
        item.add_marker(pytest.mark.trio(run=run_with_mock_clock))


@pytest.fixture
async def harness(caplog):
    async with open_harness() as harness:
        yield harness
    assert [record.exc_text for record in caplog.get_records("call") if record.levelno >= logging.ERROR] == []


@pytest.fixture
async def page(harness):
    return await harness.open_page()
