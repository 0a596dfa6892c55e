"""Select the recent files of each account, so that no account dominates the samples."""

import heapq
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from spamd.sources.accounts import Mailbox

DEFAULT_MAX_AGE_DAYS = 730

_TREE_MESSAGE_COUNT = 100_000  # the default cap divides these among the accounts and two classes
_MIN_DEFAULT_CAP, _MAX_DEFAULT_CAP = 5, 2000
_CANDIDATES_PER_MESSAGE = 20  # most of a Junk mailbox may turn out to be no label

_MAILDIR_TIME = re.compile(r"/(\d{9,10})\.[^/]+$")


class AccountLimits(NamedTuple):
    """None selects the default, and 0 disables a limit."""

    max_count: int | None = None  # messages of each class from one account
    max_age_days: int | None = None

    def apply_tree_defaults(self, account_count: int) -> AccountLimits:
        count_per_class = _TREE_MESSAGE_COUNT // (2 * account_count)
        default_cap = min(max(count_per_class, _MIN_DEFAULT_CAP), _MAX_DEFAULT_CAP)
        return AccountLimits(
            default_cap if self.max_count is None else self.max_count,
            DEFAULT_MAX_AGE_DAYS if self.max_age_days is None else self.max_age_days,
        )

    def describe_limits(self) -> str:
        count = f"the newest {self.max_count:,} messages of each class" if self.max_count else ""
        age = f", from the last {self.max_age_days:,} days of mail" if self.max_age_days else ""
        return f"{count or 'all messages'} from each account{age}"


class Candidate(NamedTuple):
    timestamp: float
    path: str
    mailbox: Mailbox


def list_candidates(files: Iterable[tuple[str, Mailbox]]) -> list[Candidate]:
    """A Maildir file's name holds its delivery time, which saves a system call for each file."""
    candidates = []
    for path, mailbox in files:
        try:
            match = _MAILDIR_TIME.search(path)
            timestamp = int(match[1]) if match else Path(path).stat().st_mtime
        except FileNotFoundError:
            timestamp = 0
        candidates.append(Candidate(timestamp, path, mailbox))
    return candidates


def select_newest(candidates: list[Candidate], max_count: int) -> list[Candidate]:
    """Return enough candidates to find `max_count` samples among them, newest first."""
    return heapq.nlargest(max_count * _CANDIDATES_PER_MESSAGE, candidates)


def compute_min_timestamp(candidates: Iterable[Candidate], max_age_days: int | None) -> float:
    """The age is relative to the newest candidate, so that an old backup can be read."""
    if not max_age_days:
        return float("-inf")
    newest = max((candidate.timestamp for candidate in candidates), default=0)
    return min(newest, time.time()) - max_age_days * 24 * 3600
