"""Notifies any number of watchers of changes, at no cost while there is no watcher."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

import trio

Topic = Literal["plugins", "pages", "executions", "resources", "downloads", "bots", "jobs", "settings"]


class ChangeNotifier:
    """Counts changes by topic. A watcher compares counts, so a slow one misses no change."""

    def __init__(self) -> None:
        self._counts = Counter[Topic]()
        #: One event for each set of topics that a task is waiting for.
        self._events: dict[frozenset[Topic], trio.Event] = {}

    def notify(self, topic: Topic) -> None:
        self._counts[topic] += 1
        for topics in tuple(self._events):
            if topic in topics:
                self._events.pop(topics).set()

    def get_counts(self, *topics: Topic) -> dict[Topic, int]:
        return {topic: self._counts[topic] for topic in topics}

    async def wait_for_change(self, previous_counts: Mapping[Topic, int]) -> dict[Topic, int]:
        """Wait until a count differs from `previous_counts`, and return the counts of those topics."""
        await trio.lowlevel.checkpoint()
        while (counts := self.get_counts(*previous_counts)) == previous_counts:
            await self._events.setdefault(frozenset(previous_counts), trio.Event()).wait()
        return counts
