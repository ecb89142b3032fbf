"""Garbage collector settings for the host process.

Hypercorn and the MCP SDK leave a reference cycle for each closed connection, and a long-lived connection's
cycle is in the oldest generation. CPython collects that generation only after it has grown by a quarter,
which on a busy host takes half an hour and several MiB. Here a full collection follows each collection of
the middle generation. Allocations trigger both, so an idle host never collects.
"""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import trio

_ALLOCATIONS_PER_COLLECTION = 10_000
_MIDDLE_GENERATION = 1


@contextmanager
def tune_garbage_collector() -> Iterator[None]:
    """Apply the settings within the block, and freeze the objects that exist on entry."""
    token, thresholds = trio.lowlevel.current_trio_token(), gc.get_threshold()

    def schedule_full_collection(phase: str, info: Mapping[str, int]) -> None:
        if phase == "stop" and info["generation"] == _MIDDLE_GENERATION:
            token.run_sync_soon(gc.collect, idempotent=True)

    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    gc.callbacks.append(schedule_full_collection)
    try:
        yield
    finally:
        gc.callbacks.remove(schedule_full_collection)
        gc.set_threshold(*thresholds)
        gc.unfreeze()
