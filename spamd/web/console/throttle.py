"""Limit failed logins, by client address and by account name."""

import math
import threading
import time
from collections import deque
from typing import NamedTuple

from spamd.web.console.errors import PageError

WINDOW_SECONDS = 15 * 60
# The account's limit is higher, so that one client cannot lock its owner out.
MAX_ADDRESS_FAILURES, MAX_ACCOUNT_FAILURES, MAX_TOTAL_FAILURES = 5, 20, 1000


class Attempt(NamedTuple):
    time: float
    address: str
    account: str


class LoginThrottle:
    """An attempt counts as a failure from its start, so concurrent requests gain nothing."""

    def __init__(self) -> None:
        self._failures: deque[Attempt] = deque()
        self._lock = threading.Lock()

    def begin_attempt(self, address: str, account: str) -> Attempt:
        """Raise PageError if a limit is reached."""
        now = time.monotonic()
        with self._lock:
            while self._failures and self._failures[0].time <= now - WINDOW_SECONDS:
                self._failures.popleft()
            for failures, limit in (
                ([x for x in self._failures if x.address == address], MAX_ADDRESS_FAILURES),
                ([x for x in self._failures if x.account == account], MAX_ACCOUNT_FAILURES),
                (list(self._failures), MAX_TOTAL_FAILURES),
            ):
                if len(failures) >= limit:
                    minutes = math.ceil((failures[0].time + WINDOW_SECONDS - now) / 60)
                    raise PageError(429, f"Too many failed logins. Try again in {minutes} min.")
            self._failures.append(Attempt(now, address, account))
            return self._failures[-1]

    def record_success(self, attempt: Attempt) -> None:
        """Clear the failures of this address for this account, and no others."""
        with self._lock:
            self._failures = deque(x for x in self._failures if x[1:] != attempt[1:])
