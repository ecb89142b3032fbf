from functools import partial

import pytest
import trio
from msgspec.structs import asdict, force_setattr

from hostactors.limits.sessions import SESSION_LIMITS
from tests.support.sessions import EventChannel, SessionHarness


@pytest.fixture
async def stopped_harness(tmp_path, nursery, caplog):
    events = EventChannel()
    [listener] = await nursery.start(partial(trio.serve_tcp, events.serve_connection, 0, host="127.0.0.1"))
    yield SessionHarness(tmp_path, events, listener.socket.getsockname()[1])
    assert not [record for record in caplog.get_records("call") if record.exc_info]


@pytest.fixture
async def harness(stopped_harness):
    async with stopped_harness.run_host():
        yield stopped_harness


@pytest.fixture
def set_limits():
    """A function that overrides session limits for the duration of the test."""
    original_limits = asdict(SESSION_LIMITS)

    def set_values(**values):
        for name, value in values.items():
            force_setattr(SESSION_LIMITS, name, value)

    yield set_values
    set_values(**original_limits)
