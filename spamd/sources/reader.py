"""Read the sources given on the command line as a stream of items.

Every path is listed before the first is read, so a missing path fails immediately. Skipped input
is counted by reason, and a path that yields no items is an error.
"""

import contextlib
import functools
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from spamd.config.learning import MailboxNames
from spamd.errors import UserError
from spamd.model.settings import ModelSettings
from spamd.sources import directories, formats, mbox
from spamd.sources.account_reader import AccountReader
from spamd.sources.accounts import Account, AccountFinder
from spamd.sources.files import FileReader, StoredMessage
from spamd.sources.forwards import unwrap_forwards
from spamd.sources.item import SourceItem, TableOptions
from spamd.sources.labelling import UNREVIEWED_REASON, Labeller
from spamd.sources.recency import AccountLimits
from spamd.sources.report import Location, ReadReport
from spamd.sources.roles import Role, RoleNames
from spamd.storage.class_names import normalize_class_name
lazy from spamd.sources import imap, tables
lazy from spamd.storage.imap_positions import ImapPosition

_IMAP_URL = re.compile(r"imaps?://", re.IGNORECASE)
_TABLE_SUFFIX = re.compile(
    r"\.(?:csv|tsv|tab|jsonl|ndjson|xlsx?|ods)(?:\.(?:gz|bz2|xz|zst|lz4))?$", re.IGNORECASE
)
_TABLE_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:[\w-]+\t.+\n){3}")

type ProgressCallback = Callable[[int, int], None]
# An alias is evaluated lazily. In a field's annotation, the class would import SQLAlchemy.
type ImapPositions = Mapping[str, ImapPosition]


@dataclass
class ReaderOptions:
    model: ModelSettings = field(default_factory=ModelSettings)  # for its unwanted classes
    mailbox_names: MailboxNames = field(default_factory=MailboxNames)
    reads_child_mailboxes: bool = False  # in `read_messages`
    limits: AccountLimits = field(default_factory=AccountLimits)
    get_password: Callable[[str], str] | None = None  # called with each IMAP URL, in order
    ca_file: Path | None = None
    known_positions: ImapPositions = field(default_factory=dict)


class _Source(NamedTuple):
    argument: str
    paths: Iterable[str]  # for the progress total
    items: Iterator[SourceItem]  # reads nothing until it is iterated
    listing_skips: Counter[str]


class SourceReader:
    def __init__(
        self,
        table_options: TableOptions | None = None,
        on_progress: ProgressCallback | None = None,
        options: ReaderOptions | None = None,
    ) -> None:
        """`on_progress` is called with the amount of input that has been read, and the total."""
        self.options = options or ReaderOptions()
        self.report = ReadReport()
        self._table_options = table_options or TableOptions()
        self._on_progress = on_progress
        self._bytes_read = self._total_bytes = 0
        self._role_names = RoleNames(self.options.mailbox_names)
        self._files = FileReader(self.report, self._role_names, self._advance_progress)
        self._labeller = Labeller(self.report, self.options.model.is_unwanted)
        self._imap_readers: list[imap.ImapReader] = []

    def read_messages(self, paths: Sequence[str], label: str = "") -> Iterator[SourceItem]:
        """Read each path, or standard input for `-`. If `label` is set, every item has it."""
        sources = []
        for argument in paths:
            labelled_path = (label, argument) if label else _parse_argument(argument)
            with self._list_source(argument) as skips:
                listing = self._list_paths(argument, [labelled_path], bool(label), False)
            sources.append(_Source(argument, *listing, skips))
        items = self._read_sources(sources)
        return unwrap_forwards(items) if label else items

    def read_labelled(self, arguments: Sequence[str]) -> Iterator[SourceItem]:
        """Read each of: CLASS=PATH, class directories, accounts, an IMAP URL or a table."""
        sources = []
        for argument in arguments:
            with self._list_source(argument) as skips:
                listing = self._list_labelled(argument)
            sources.append(_Source(argument, *listing, skips))
        return unwrap_forwards(self._read_sources(sources))

    def set_sent_handler(self, handler: Callable[[bytes, str], object]) -> None:
        """Have `read_labelled` pass each recent message of a Sent mailbox, and its account."""
        self._labeller.on_sent_message = handler

    def list_imap_positions(self) -> Iterator[ImapPosition]:
        """Yield the positions that reading has reached by the time of the iteration."""
        for imap_reader in self._imap_readers:
            yield from imap_reader.positions

    @contextlib.contextmanager
    def _list_source(self, argument: str) -> Iterator[Counter[str]]:
        """Yield a counter that receives the skips of the block when it ends."""
        self.report.location = Location("", argument)
        previous_counts, skips = self.report.skip_counts.copy(), Counter[str]()
        yield skips
        skips.update(self.report.skip_counts - previous_counts)

    def _list_labelled(self, argument: str) -> tuple[Iterable[str], Iterator[SourceItem]]:
        if _IMAP_URL.match(argument):
            return [], self._open_imap(argument)
        label, path = _parse_argument(argument)
        if label or not path or not Path(path).is_dir():
            return self._list_paths(argument, [(label, path)], True, True)
        if accounts := self._create_finder().find_accounts(path):
            return self._list_accounts(path, accounts)
        labelled_paths = directories.find_class_directories(path, self.report)
        return self._list_paths(argument, labelled_paths, True, True)

    def _create_finder(self) -> AccountFinder:
        class_names = {"ham", "spam", *map(str.lower, self.options.model.unwanted)}
        return AccountFinder(self._role_names, class_names)

    def _open_imap(self, argument: str) -> Iterator[SourceItem]:
        url, options = imap.ImapUrl.parse(argument), self.options
        if not options.get_password:
            raise UserError(f"{url}: no password is available")
        password = options.get_password(str(url))
        reader = imap.ImapReader(url, password, options.ca_file, self.report, self._on_progress)
        self._imap_readers.append(reader)
        if any(options.limits):
            self.report.notes.append(f"{url}: taking {options.limits.describe_limits()}")
        return reader.read_items(
            self._role_names, self._labeller, options.limits, options.known_positions
        )

    def _list_accounts(
        self, root: str, accounts: list[Account]
    ) -> tuple[Iterable[str], Iterator[SourceItem]]:
        limits = self.options.limits
        if len(accounts) > 1:
            limits = limits.apply_tree_defaults(len(accounts))
        if len(accounts) > 1 or any(limits):
            note = f"{root}: accounts: {len(accounts):,}; taking {limits.describe_limits()}"
            self.report.notes.append(note)
        reader = AccountReader(limits, self.report, self._files, self._labeller)
        for account in accounts:
            if self._on_progress and len(accounts) > 1:
                self._on_progress(0, 1)  # the total is not known yet
            reader.add_account(account)
        return reader.list_expected_paths(), reader.read_items()

    def _list_paths(
        self, argument: str, labelled_paths: list[tuple[str, str]], labelled: bool, is_train: bool
    ) -> tuple[Iterable[str], Iterator[SourceItem]]:
        """`is_train` is False for corrections, which apply whether or not a message was read."""
        label, path = labelled_paths[0]
        if not path:  # an unset shell variable must not select the working directory
            raise UserError(f"{argument!r} has an empty path: expected CLASS=PATH, with no spaces")
        if _IMAP_URL.match(path):
            raise UserError("an IMAP URL is a source of `train` and `evaluate`, without CLASS=")
        is_junk = functools.cache(self._is_junk_mailbox) if is_train else lambda *_: False
        if not Path(path).is_dir():
            if path != "-":
                Path(path).stat()  # raises if the file is missing
            return [path], self._read_single_file(path, label, labelled, is_junk(path, label))
        children: list[str] | None = None if self.options.reads_child_mailboxes else []
        files = [
            (label, file_path)
            for label, directory in labelled_paths
            for file_path in directories.walk_files(directory, self.report, children)
        ]
        for name in children or ():
            self.report.count_skip(f"child mailbox {name} (pass its own path)")

        def read_files() -> Iterator[SourceItem]:
            for label, path in files:
                if _TABLE_SUFFIX.search(path):
                    self.report.count_skip("table inside a directory (pass its own path)")
                    continue
                yield from self._build_items(
                    self._files.read_file(path),
                    label,
                    labelled,
                    is_train and is_junk(directories.get_mailbox_path(path), label),
                )

        return (path for _, path in files), read_files()

    def _is_junk_mailbox(self, path: str, label: str) -> bool:
        """A Maildir++ child that is given an unwanted class is Junk, whatever its name."""
        if not self.options.model.is_unwanted(label) or path.endswith(".eml"):
            return False
        is_child = path.rstrip("/").rpartition("/")[2].startswith(".")
        return is_child or self._create_finder().infer_path_role(path) is Role.JUNK

    def _read_sources(self, sources: list[_Source]) -> Iterator[SourceItem]:
        if self._on_progress:
            paths = (path for source in sources for path in source.paths)
            self._total_bytes += sum(map(_get_file_size, paths))
        while sources:  # a listing can be large, so release each after its use
            argument, _, items, listing_skips = sources.pop(0)
            self.report.location = Location("", argument)
            previous_counts = self.report.skip_counts.copy()
            if first_item := next(items, None):
                yield first_item
                yield from items
                continue
            reasons = self.report.skip_counts - previous_counts or listing_skips
            if not (_IMAP_URL.match(argument) or UNREVIEWED_REASON in reasons):
                name = "standard input" if argument == "-" else argument
                detail = f" (skipped: {', '.join(reasons)})" if reasons else ""
                raise UserError(f"{name} holds no messages{detail}")
        if self._bytes_read < self._total_bytes:  # some files were skipped
            self._advance_progress(self._total_bytes - self._bytes_read)

    def _read_single_file(
        self, path: str, label: str, labelled: bool, is_junk: bool
    ) -> Iterator[SourceItem]:
        """Only a file that an argument names directly can be a table."""
        options = self._table_options
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
            prefix, chunks = self._files.open_chunks(path, file)
            is_table = bool(_TABLE_SUFFIX.search(path)) or options != TableOptions()
            if not is_table:
                formats.check_not_archive(path, prefix)
            if labelled and not label and not (path != "-" and formats.is_takeout(prefix)):
                if mbox.is_mbox(prefix) or mbox.is_mbox(prefix.replace(b"\r", b"\n")):
                    raise UserError(f"{path} is an mbox; specify its class, as in spam={path}")
                if path.endswith(".emlx"):
                    raise UserError(f"{path} is a message; specify its class, as in spam={path}")
                is_table = True
            if is_table or _TABLE_START.match(prefix):
                yield from tables.read_table(
                    path, chunks, options, label, labelled, self.report.skip_counts
                )
            else:
                messages = self._files.read_chunks(path, prefix, chunks)
                yield from self._build_items(messages, label, labelled, is_junk)

    def _build_items(
        self, messages: Iterator[StoredMessage], label: str, labelled: bool, is_junk: bool
    ) -> Iterator[SourceItem]:
        if labelled:
            return self._labeller.label_messages(messages, label, is_junk=is_junk)
        return (SourceItem(message.name, message.content, label) for message in messages)

    def _advance_progress(self, byte_count: int) -> None:
        if self._on_progress:
            self._bytes_read += byte_count
            self._on_progress(self._bytes_read, self._total_bytes)


def _parse_argument(argument: str) -> tuple[str, str]:
    """Split `[CLASS=]PATH` into (label or "", path)."""
    label, separator, path = argument.partition("=")
    if not separator or "/" in label or os.path.lexists(argument):
        return "", argument
    # Not every shell expands a tilde after "=". Path.expanduser would also normalize the path.
    return normalize_class_name(label), os.path.expanduser(path)  # noqa: PTH111


def _get_file_size(path: str) -> int:
    try:
        return 0 if path == "-" else Path(path).stat().st_size
    except FileNotFoundError:  # a Maildir in use renames its files
        return 0
