"""Limit the total inflated size of one worker's open compressed requests."""

import contextlib
from collections.abc import Callable, Iterator

# Ordinary mail stays within these, so it is accepted even when the budget is exhausted.
_FREE_RATIO, _FREE_BYTES = 10, 512 * 1024


class BudgetExceededError(Exception):
    """The open requests together exceed the budget."""


class InflationBudget:
    def __init__(self) -> None:
        self._used_bytes = 0

    @contextlib.contextmanager
    def track_request(self, limit: int) -> Iterator[Callable[[int, int], None]]:
        """Yield a function that takes the request's received and inflated sizes so far."""
        charged_bytes = 0

        def charge(received_size: int, inflated_size: int) -> None:
            nonlocal charged_bytes
            excess = inflated_size - _FREE_RATIO * received_size - _FREE_BYTES
            if excess > charged_bytes:
                if self._used_bytes + excess - charged_bytes > limit:
                    raise BudgetExceededError
                self._used_bytes += excess - charged_bytes
                charged_bytes = excess

        try:
            yield charge
        finally:
            self._used_bytes -= charged_bytes
