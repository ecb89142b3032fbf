import pytest

from tests.support.sessions import SessionHarness


@pytest.fixture
def stopped_harness(tmp_path):
    return SessionHarness(tmp_path, None, 0)


@pytest.fixture
async def harness(stopped_harness, caplog):
    async with stopped_harness.run_host():
        yield stopped_harness
    assert not [record for record in caplog.get_records("call") if record.exc_info]
