"""Counts of what a command read and skipped."""

from collections import Counter, defaultdict
from typing import NamedTuple

from spamd.sources.roles import EXCLUDED_ROLES, Role


class Location(NamedTuple):
    account: str  # "" outside an account
    mailbox: str


class ReadReport:
    """Each count is attributed to the current `location`."""

    def __init__(self) -> None:
        self.location = Location("", "")
        self.skip_counts: Counter[str] = Counter()
        self.skips_by_location: defaultdict[Location, Counter[str]] = defaultdict(Counter)
        self.notes: list[str] = []  # the limits that applied

    def count_skip(self, reason: str, count: int = 1) -> None:
        if count:
            self.skip_counts[reason] += count
            self.skips_by_location[self.location][reason] += count

    def count_skipped_mailbox(self, role: Role) -> None:
        name = self.location.mailbox
        if role in EXCLUDED_ROLES:
            self.count_skip(f"mailbox {name}, which is neither ham nor spam ({role})")
        else:
            hint = "use CLASS=PATH or learning.mailboxes"
            self.count_skip(f"mailbox {name}, whose class is unknown ({hint})")
