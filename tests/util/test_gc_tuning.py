import gc
import weakref

import trio.testing

from hostactors.util import gc_tuning


class Connection:
    def __init__(self):
        self.cycle = self


async def test_old_cycle_is_collected_after_middle_generation_collection():
    with gc_tuning.tune_garbage_collector():
        connection = Connection()
        gc.collect()
        reference = weakref.ref(connection)
        del connection
        gc.collect(1)
        assert reference() is not None
        await trio.testing.wait_all_tasks_blocked()
        assert reference() is None
