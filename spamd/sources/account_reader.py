"""Read the samples of accounts on disk, within the limits for each account."""

import heapq
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from spamd.sources import directories, recency
from spamd.sources.accounts import Account, Mailbox
from spamd.sources.decompression import DecompressionError
from spamd.sources.files import FileReader
from spamd.sources.item import SourceItem
from spamd.sources.labelling import MAX_SENT_AGE_DAYS, MAX_SENT_COUNT, Labeller
from spamd.sources.recency import AccountLimits, Candidate
from spamd.sources.report import Location, ReadReport
from spamd.sources.roles import CLASS_BY_ROLE, Role

OVER_CAP_REASON = "over the cap for each account (--max-per-account)"


class _Group(NamedTuple):
    """The files of one class in one account."""

    label: str  # "" for Google Takeout
    account: Account
    candidates: list[Candidate]


class AccountReader:
    def __init__(
        self, limits: AccountLimits, report: ReadReport, files: FileReader, labeller: Labeller
    ) -> None:
        self._limits, self._report, self._files, self._labeller = limits, report, files, labeller
        self._groups: list[_Group] = []
        self._sent_mailboxes: list[tuple[str, Mailbox]] = []  # with their users

    def add_account(self, account: Account) -> None:
        """List the files of `account`, without opening any."""
        candidates_by_label: dict[str, list[Candidate]] = {}
        for mailbox in account.mailboxes:
            self._set_location(account, mailbox)
            if mailbox.role not in CLASS_BY_ROLE and mailbox.role is not Role.TAKEOUT:
                self._report.count_skipped_mailbox(mailbox.role)
                if mailbox.role is Role.SENT and account.user:
                    self._sent_mailboxes.append((account.user, mailbox))
                continue
            candidates = candidates_by_label.setdefault(CLASS_BY_ROLE.get(mailbox.role, ""), [])
            candidates += _list_files(mailbox, self._report)
        for label, candidates in candidates_by_label.items():
            if self._limits.max_count:
                newest = recency.select_newest(candidates, self._limits.max_count)
                self._skip_files(account, set(candidates).difference(newest), OVER_CAP_REASON)
                candidates = newest
            self._groups.append(_Group(label, account, candidates))

    def list_expected_paths(self) -> Iterator[str]:
        """Yield the files that will be read if each holds one sample."""
        for group in self._groups:
            yield from (path for _, path, _ in group.candidates[: self._limits.max_count or None])

    def read_items(self) -> Iterator[SourceItem]:
        self._read_sent_mailboxes()
        min_timestamp = recency.compute_min_timestamp(
            (candidate for group in self._groups for candidate in group.candidates),
            self._limits.max_age_days,
        )
        # Spam sorts last, so a message that was copied to Junk is finally labelled spam.
        groups, self._groups = sorted(self._groups, key=attrgetter("label")), []
        for group in groups:
            account, max_count = group.account, self._limits.max_count
            expired = {x for x in group.candidates if x.timestamp < min_timestamp}
            self._skip_files(account, expired, "older than the age limit (--max-age)")
            candidates = [x for x in group.candidates if x not in expired]
            item_count = 0
            for index, candidate in enumerate(candidates):
                if max_count and item_count >= max_count:
                    self._skip_files(account, set(candidates[index:]), OVER_CAP_REASON)
                    break
                self._set_location(account, candidate.mailbox)
                try:
                    excess = 0
                    if max_count and _is_mbox(candidate):  # its newest messages are last
                        total = self._count_samples(group, candidate)
                        excess = max(item_count + total - max_count, 0)
                        self._report.count_skip(OVER_CAP_REASON, excess)
                    items = _read_file(group, candidate, self._files, self._labeller)
                    for item in islice(items, excess, None):
                        item_count += 1
                        yield item
                except DecompressionError as error:
                    if _is_mbox(candidate):
                        raise
                    self._report.count_skip(str(error))  # one message must not stop a whole site

    def _read_sent_mailboxes(self) -> None:
        if not (on_sent_message := self._labeller.on_sent_message):
            return
        report = ReadReport()  # discarded, since none of these messages is a sample
        files = FileReader(report, self._files.role_names)
        min_timestamp = time.time() - MAX_SENT_AGE_DAYS * 24 * 3600
        for user, mailbox in self._sent_mailboxes:
            for timestamp, path, _ in heapq.nlargest(MAX_SENT_COUNT, _list_files(mailbox, report)):
                with suppress(DecompressionError):
                    for message in files.read_file(path) if timestamp >= min_timestamp else ():
                        if isinstance(message.content, bytes):
                            on_sent_message(message.content, user)

    def _count_samples(self, group: _Group, candidate: Candidate) -> int:
        report = ReadReport()  # discarded, so that no skip is counted twice
        files = FileReader(report, self._files.role_names)
        labeller = Labeller(report, self._labeller.is_unwanted)
        return sum(1 for _ in _read_file(group, candidate, files, labeller))

    def _skip_files(self, account: Account, candidates: set[Candidate], reason: str) -> None:
        for mailbox, count in sorted(Counter(x.mailbox for x in candidates).items()):
            self._set_location(account, mailbox)
            self._report.count_skip(reason, count)

    def _set_location(self, account: Account, mailbox: Mailbox) -> None:
        self._report.location = Location(account.user or account.path, mailbox.name)


def _list_files(mailbox: Mailbox, report: ReadReport) -> list[Candidate]:
    is_directory = Path(mailbox.path).is_dir()
    paths = directories.walk_files(mailbox.path, report, []) if is_directory else [mailbox.path]
    return recency.list_candidates((path, mailbox) for path in paths)


def _read_file(
    group: _Group, candidate: Candidate, files: FileReader, labeller: Labeller
) -> Iterator[SourceItem]:
    is_junk = candidate.mailbox.role is Role.JUNK
    messages = files.read_file(candidate.path)
    return labeller.label_messages(
        messages, group.label, is_junk=is_junk, account=group.account.user
    )


def _is_mbox(candidate: Candidate) -> bool:
    return candidate.path in (candidate.mailbox.path, f"{candidate.mailbox.path}/mbox")
