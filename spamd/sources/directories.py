"""List the message files of a directory or a mailbox, in sorted order."""

import os
import re
from collections.abc import Iterator
from operator import attrgetter
from pathlib import PurePath

from spamd.errors import UserError
from spamd.sources import formats
from spamd.sources.report import ReadReport
from spamd.storage.class_names import normalize_class_name

type Entries = list[os.DirEntry[str]]

MAILDIR_SUBDIRECTORIES = ("cur", "new", "tmp")

_INDEX_FILE = re.compile(
    r"dovecot[-.].*|courierimap.*|maildirfolder|maildirsize|subscriptions|thumbs\.db|desktop\.ini"
    r"|msgfilterrules\.dat|popstate\.dat|(?:filter|junk)log\.html|__macosx|lost\+found"
    r"|cyrus\.(?:header|index|cache|archivecache|squat|annotations|expunge|seen)(?:\.new)?"
    r"|table_of_contents|.*\.(?:msf|mozmsgs|plist|emlxpart)",
    re.IGNORECASE,
)
_TRASHED_FLAG = re.compile(r"[:;!]2,[A-S]*T")
_SEEN_FLAG = re.compile(r"[:;!]2,[A-R]*S[^/]*$")
_CYRUS_MESSAGE = re.compile(r"\d+\.")


def walk_files(
    directory: str,
    report: ReadReport,
    child_mailboxes: list[str] | None = None,
    ancestors: frozenset[str] = frozenset(),
) -> Iterator[str]:
    """Yield file paths recursively.

    If `child_mailboxes` is a list, the children of a mailbox are appended to it, and not read.
    """
    real_path = os.path.realpath(directory)
    if real_path in ancestors:  # a symlink loop
        return
    ancestors |= {real_path}
    entries, children = split_entries(directory, list_entries(directory))
    for entry in entries:
        if is_hidden_or_index(entry.name):
            report.count_skip("hidden or index file")
        elif entry.is_dir():
            yield from walk_files(entry.path, report, child_mailboxes, ancestors)
        elif not entry.is_file():
            report.count_skip("not a regular file")
        elif _TRASHED_FLAG.search(entry.name):
            report.count_skip("marked as deleted")
        else:
            yield entry.path
    for child in children:
        if child_mailboxes is None:
            yield from walk_files(child.path, report, None, ancestors)
        else:
            child_mailboxes.append(child.name)


def split_entries(directory: str, entries: Entries) -> tuple[Entries, Entries]:
    """Return the entries that hold the directory's own messages, and its child mailboxes."""
    names = {entry.name for entry in entries}
    if "dbox-Mails" in names or {"mailboxes", "storage"} <= names:
        formats.refuse_store(directory, formats.DBOX)
    if is_maildir(entries):
        children = [
            entry
            for entry in entries
            if entry.name not in MAILDIR_SUBDIRECTORIES and entry.is_dir() and _holds_maildir(entry)
        ]
        return [entry for entry in entries if entry.name in ("cur", "new")], children
    if is_cyrus_mailbox(entries):
        messages = [entry for entry in entries if _CYRUS_MESSAGE.fullmatch(entry.name)]
        return messages, [entry for entry in entries if entry.is_dir()]
    if directory.rstrip("/").endswith(".mbox"):  # Apple Mail
        children = [entry for entry in entries if entry.name.endswith(".mbox") and entry.is_dir()]
        return [entry for entry in entries if entry not in children], children
    if "prefs.js" in names:  # a Thunderbird profile
        return [entry for entry in entries if entry.name in ("Mail", "ImapMail")], []
    if {"Messages", "Attachments"} <= names:  # Apple Mail
        return [entry for entry in entries if entry.name != "Attachments"], []
    return entries, []


def find_class_directories(directory: str, report: ReadReport) -> list[tuple[str, str]]:
    """Return (label, path) for each subdirectory."""
    labelled_paths = []
    for entry in list_entries(directory):
        if is_hidden_or_index(entry.name):
            continue
        if not entry.is_dir():
            report.count_skip("file outside the class directories")
            continue
        try:
            labelled_paths.append((normalize_class_name(entry.name), entry.path))
        except UserError as error:
            raise UserError(
                f"{directory}: {error}, or specify CLASS=PATH for each directory"
            ) from None
    if not labelled_paths:
        raise UserError(
            f"{directory} has no class subdirectories; specify its class, as in spam={directory}"
        )
    return labelled_paths


def list_entries(directory: str) -> Entries:
    with os.scandir(directory) as entries:
        return sorted(entries, key=attrgetter("name"))


def is_hidden_or_index(name: str) -> bool:
    return name.startswith(".") or _INDEX_FILE.fullmatch(name) is not None


def is_maildir(entries: Entries) -> bool:
    # Copying and archiving often drop empty directories, so do not require all three.
    names = {entry.name for entry in entries if entry.name in MAILDIR_SUBDIRECTORIES}
    if "cur" in names or len(names) == 2:
        return True
    return any(entry.name.startswith(".") and is_maildir_child(entry) for entry in entries)


def is_maildir_child(entry: os.DirEntry[str]) -> bool:
    """Return whether `entry` has `cur` or `new`. A hidden `.maildir` is an account's root."""
    return entry.name.lower() != ".maildir" and any(
        os.path.isdir(f"{entry.path}/{name}")  # noqa: PTH112
        for name in ("cur", "new")
    )


def is_cyrus_mailbox(entries: Entries) -> bool:
    # With a metadata partition, cyrus.header is not beside the messages.
    names = [entry.name for entry in entries if not entry.is_dir()]
    return "cyrus.header" in names or (bool(names) and all(map(_CYRUS_MESSAGE.fullmatch, names)))


def get_mailbox_path(file_path: str) -> str:
    """Return the path of the Maildir or Cyrus mailbox that holds a file, or else `file_path`."""
    directory, _, name = file_path.rpartition("/")
    if directory.rpartition("/")[2] in ("cur", "new"):
        return directory[:-4] or "."
    if name.endswith(".emlx") or name == "mbox":
        mailboxes = (parent for parent in PurePath(file_path).parents if parent.suffix == ".mbox")
        return str(next(mailboxes, file_path))
    return directory if _CYRUS_MESSAGE.fullmatch(name) else file_path


def has_seen_flag(file_path: str) -> bool:
    return _SEEN_FLAG.search(file_path) is not None


def _holds_maildir(entry: os.DirEntry[str]) -> bool:
    """With LAYOUT=fs, a directory may hold only other mailboxes."""
    return is_maildir_child(entry) or (
        not (is_hidden_or_index(entry.name) or entry.is_symlink())
        and any(child.is_dir() and _holds_maildir(child) for child in list_entries(entry.path))
    )
