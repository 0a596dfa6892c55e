"""Find the accounts in a directory tree, and the mailboxes of each with their roles."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from spamd.errors import UserError
from spamd.sources import directories, formats, mbox
from spamd.sources.decompression import DecompressionError, Decompressor
from spamd.sources.directories import Entries, list_entries
from spamd.sources.roles import CLASS_BY_ROLE, EXCLUDED_ROLES, Role, RoleNames, decode_mailbox_name

_MAX_DOMAIN_DISTANCE = 4  # directory levels above the user's, as in example.org/a/n/n/ann

_STORE_DIRECTORY = re.compile(r"\.?maildir|mail|mbox|mailboxes|home", re.IGNORECASE)
_HIDDEN_STORES = (".maildir", ".thunderbird")
_DOMAIN = re.compile(r"(?:[\w-]+\.)+(?!(?:bak|backup|old|orig|tmp)$)(?:[^\W\d_]{2,}|xn--[\w-]+)")
_CREATION_TIME_SUFFIX = re.compile(r"-\d{4}(?:\.\d\d){5}$")  # as iRedMail appends
_MAILBOX_SUFFIX = re.compile(r"(?<=.)(?:\.(?:mbox|mbx|sbd))?(?:\.(?:gz|bz2|xz|zst|lz4))?$")
_SERVER_FILE = re.compile(r"dovecot[-.].*|courierimap.*|maildirsize|cyrus\.header|\.imap|.*\.msf")
_CYRUS_UUID_PATH = re.compile(r"/uuid/\w/\w/[\w-]{16,}$")


class Mailbox(NamedTuple):
    name: str  # decoded, with "/" between its components
    role: Role
    path: str  # a directory, or an mbox


class Account(NamedTuple):
    path: str
    user: str | None  # not normalized; None for a mail client's account, whose path has no user
    mailboxes: list[Mailbox]  # of every role


class AccountFinder:
    def __init__(self, role_names: RoleNames, class_names: Collection[str]) -> None:
        """`class_names` are the names that mark a directory as a class directory."""
        self._role_names, self._class_names = role_names, class_names
        self._visited: set[str] = set()

    def find_accounts(self, root: str) -> list[Account]:
        """Return the accounts at or below `root`, or [] for a directory of class directories."""
        entries = list_entries(root)
        names = {
            entry.name.lower()
            for entry in entries
            if entry.is_dir() and not directories.is_hidden_or_index(entry.name)
        }
        class_names = names.intersection(self._class_names)
        if "ham" in names and names == class_names:
            return []
        accounts = list(self._walk_tree(root, is_root=True))
        for account in accounts:
            top_name = Path(account.path).relative_to(root).parts[:1]
            if not top_name:
                return accounts
            # A class directory may itself be a Maildir, and a site may have a user named spam.
            has_roles = len({mailbox.role for mailbox in account.mailboxes} - {Role.UNKNOWN}) > 1
            if top_name[0].lower() not in class_names and (
                has_roles or (not class_names and _is_server_account(account))
            ):
                return accounts
        return []

    def infer_path_role(self, path: str) -> Role:
        """Return the role that the last component of a mailbox's path implies."""
        return self._role_names.infer_role(_split_name(_to_absolute_path(path).name))

    def _walk_tree(self, directory: str, is_root: bool = False) -> Iterator[Account]:
        if not self._visit_directory(directory):
            return
        entries = list_entries(directory)
        subdirectories, children = directories.split_entries(directory, entries)
        if self._is_account(entries):
            # cPanel keeps each domain's accounts inside the Maildir of the system user.
            subdirectories = list(filter(_is_domain_directory, children))
            entries = [entry for entry in entries if entry not in subdirectories]
            yield self._build_account(directory, entries, is_root)
        # An alias is a symlink, and must not give the account its name.
        for entry in sorted(subdirectories, key=os.DirEntry.is_symlink):
            is_excluded = directories.is_hidden_or_index(entry.name) or entry.name == "DELETED"
            if entry.is_dir() and (not is_excluded or entry.name.lower() in _HIDDEN_STORES):
                yield from self._walk_tree(entry.path)

    def _visit_directory(self, directory: str) -> bool:
        """Return whether this is the first visit to `directory`."""
        real_path = os.path.realpath(directory)
        is_new = real_path not in self._visited
        self._visited.add(real_path)
        return is_new

    def _is_account(self, entries: Entries) -> bool:
        if directories.is_maildir(entries) or directories.is_cyrus_mailbox(entries):
            return True
        for entry in entries:
            if entry.name == ".imap" or entry.name.endswith(".msf"):
                return True
            if entry.name.partition(".")[0].lower() == "inbox" and not entry.is_dir():
                if not entry.name.endswith(".eml") and mbox.is_mbox(_read_prefix(entry)):
                    return True
            elif entry.is_dir():
                # A Maildir named `inbox`, in lower case, is a class directory or a user's.
                is_inbox = self.infer_path_role(entry.name) is Role.INBOX and entry.name != "inbox"
                if is_inbox and _is_mailbox_directory(entry):
                    return True
            elif ".mbox" in entry.name and formats.is_takeout(_read_prefix(entry)):
                return True
        return False

    def _build_account(self, directory: str, entries: Entries, is_root: bool) -> Account:
        path = _to_absolute_path(directory)
        if _CYRUS_UUID_PATH.search(str(path)):
            formats.refuse_store(directory, "a Cyrus mailbox that is stored by UUID")
        components, mailboxes = [], []
        if directories.is_maildir(entries) or directories.is_cyrus_mailbox(entries):
            role = self.infer_path_role(directory) if is_root else Role.UNKNOWN
            has_parent = any((path.parent / name).exists() for name in ("cur", "cyrus.header"))
            if is_root and (role is not Role.UNKNOWN or has_parent):
                if role not in CLASS_BY_ROLE:
                    raise UserError(
                        f"{directory} is not an inbox or a Junk mailbox; "
                        f"specify its class, as in ham={directory}"
                    )
                components, path = _split_name(path.name), path.parent
                mailboxes.append(Mailbox("/".join(components), role, directory))
            else:
                mailboxes.append(Mailbox("INBOX", Role.INBOX, directory))
        mailboxes += self._find_mailboxes(directory, entries, components)
        is_client = any(
            entry.name.endswith(".msf") or (entry.name.endswith(".mbox") and entry.is_dir())
            for entry in entries
        ) or any(mailbox.role is Role.TAKEOUT for mailbox in mailboxes)
        return Account(directory, None if is_client else _infer_user_name(path), mailboxes)

    def _find_mailboxes(
        self, directory: str, entries: Entries, parent_components: list[str]
    ) -> Iterator[Mailbox]:
        own_entries, children = directories.split_entries(directory, entries)
        if own_entries is entries:  # not a mailbox, so each entry may be one
            children = [x for x in entries if not directories.is_hidden_or_index(x.name)]
        for entry in children:
            components = parent_components + _split_name(entry.name)
            mailbox = Mailbox(
                "/".join(components), self._role_names.infer_role(components), entry.path
            )
            if not entry.is_dir():
                if formats.is_takeout(prefix := _read_prefix(entry)):
                    yield mailbox._replace(role=Role.TAKEOUT)
                elif mbox.is_mbox(prefix):
                    yield mailbox
            elif self._visit_directory(entry.path):
                if _is_mailbox_directory(entry):
                    yield mailbox
                elif entry.name in directories.MAILDIR_SUBDIRECTORIES:
                    continue
                child_entries = list_entries(entry.path)
                if mailbox.role not in EXCLUDED_ROLES or not entry.name.startswith("."):
                    yield from self._find_mailboxes(entry.path, child_entries, components)


def _is_mailbox_directory(entry: os.DirEntry[str]) -> bool:
    return (
        entry.name.endswith(".mbox")
        or directories.is_maildir_child(entry)
        or directories.is_cyrus_mailbox(list_entries(entry.path))
    )


def _is_domain_directory(entry: os.DirEntry[str]) -> bool:
    return _DOMAIN.fullmatch(entry.name) is not None and not _is_mailbox_directory(entry)


def _is_server_account(account: Account) -> bool:
    """Return whether the path or the index files show that a mail program keeps `account`."""
    return (
        account.user is None
        or "@" in account.user
        or Path(account.path).name.lower().endswith("maildir")
        or (Path(account.path).name == "mail" and not Path(account.path, "cur").exists())  # mboxes
        or any(_SERVER_FILE.fullmatch(entry.name) for entry in list_entries(account.path))
    )


def _infer_user_name(path: Path) -> str | None:
    """Return `user@domain` if `path` has a domain, or else `user`."""
    names = [name.replace("^", ".") for name in path.parts[1:]]  # Cyrus writes "." as "^"
    while names and _STORE_DIRECTORY.fullmatch(names[-1]):
        if len(names) > 1 and names[-1] == "mail" and _is_user_named_mail(path, names):
            break
        names.pop()
    if not names:
        return None
    user = _CREATION_TIME_SUFFIX.sub("", names.pop())
    domain = next(filter(_DOMAIN.fullmatch, reversed(names[-_MAX_DOMAIN_DISTANCE:])), None)
    return f"{user}@{domain}" if domain and "@" not in user else user


def _is_user_named_mail(path: Path, names: list[str]) -> bool:
    """Distinguish example.org/mail, the account of mail@example.org, from ann.smith/mail."""
    is_parent_a_user = "home" in names[-3:-2] or any(map(_DOMAIN.fullmatch, names[:-2]))
    return (path / "cur").is_dir() and bool(_DOMAIN.fullmatch(names[-2])) and not is_parent_a_user


def _split_name(file_name: str) -> list[str]:
    """Return the decoded mailbox name components in the name of a file or directory."""
    name = _MAILBOX_SUFFIX.sub("", file_name, count=1).removeprefix(".")
    return [decode_mailbox_name(component) for component in name.split(".")]


def _to_absolute_path(path: str) -> Path:
    """Keep symlinks, whose names may be the only ones that show the user and the domain."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _read_prefix(entry: os.DirEntry[str]) -> bytes:
    """Return the start of a regular file, decompressed and with LF line ends, or b""."""
    prefix = b""
    if entry.is_file():
        with (
            suppress(DecompressionError),
            Path(entry.path).open("rb") as file,
            closing(Decompressor().read_chunks(entry.path, file)) as chunks,
        ):
            prefix = next(chunks, b"")
    formats.check_store_format(entry.path, prefix)
    return prefix.replace(b"\r", b"\n") if formats.has_cr_line_ends(prefix) else prefix
