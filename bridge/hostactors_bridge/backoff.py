"""Exponential back-off for reconnect, restart and retry loops."""


class ExponentialBackoff:
    """A sequence of delays that doubles from `delay_seconds_min` up to `delay_seconds_max`."""

    def __init__(self, delay_seconds_min: float, delay_seconds_max: float) -> None:
        self._delay_seconds_min = delay_seconds_min
        self._delay_seconds_max = delay_seconds_max
        self._delay_seconds = delay_seconds_min

    def next_delay(self) -> float:
        """Return the number of seconds to wait before the next attempt."""
        delay_seconds = self._delay_seconds
        self._delay_seconds = min(2 * delay_seconds, self._delay_seconds_max)
        return delay_seconds

    def reset(self) -> None:
        """Reset the next delay to `delay_seconds_min`, after an attempt has succeeded."""
        self._delay_seconds = self._delay_seconds_min
