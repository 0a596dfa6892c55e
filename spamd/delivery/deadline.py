"""A timeout that is cheap to extend, which a connection does after every command."""

import asyncio
import math
from collections.abc import Callable


class Deadline:
    """Extending it only stores a time. The timer reschedules itself if it fires too early."""

    def __init__(self, on_timeout: Callable[[], None]) -> None:
        self._on_timeout: Callable[[], None] | None = on_timeout
        self._loop = asyncio.get_running_loop()
        self._expiry_time = math.inf
        self._timer_time = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def set(self, timeout_seconds: float) -> None:
        self._expiry_time = self._loop.time() + timeout_seconds
        if self._expiry_time < self._timer_time:
            self._start_timer()

    def clear(self) -> None:
        self._expiry_time = math.inf

    def cancel(self) -> None:
        """Disable the deadline permanently, and drop the reference to `on_timeout`."""
        self._stop_timer()
        self._on_timeout, self._timer_time = None, -math.inf

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_time = None, math.inf

    def _start_timer(self) -> None:
        self._stop_timer()
        self._timer_time = self._expiry_time
        self._timer = self._loop.call_at(self._expiry_time, self._check_expiry)

    def _check_expiry(self) -> None:
        is_expired = self._expiry_time <= self._timer_time
        self._stop_timer()
        if is_expired and self._on_timeout:
            self._on_timeout()
        elif self._expiry_time < math.inf:
            self._start_timer()
