"""Read an account's samples over IMAP, with verified TLS.

Mailboxes are opened with EXAMINE and messages fetched with BODY.PEEK, so no flag changes.
"""

import datetime
import ssl
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote, urlsplit

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientAbortError, IMAPClientError, LoginError

from spamd.errors import UserError
from spamd.sources.account_reader import OVER_CAP_REASON
from spamd.sources.files import StoredMessage, check_message_size
from spamd.sources.item import SourceItem
from spamd.sources.labelling import MAX_SENT_AGE_DAYS, MAX_SENT_COUNT, Labeller
from spamd.sources.recency import AccountLimits
from spamd.sources.report import Location, ReadReport
from spamd.sources.roles import CLASS_BY_ROLE, Role, RoleNames, decode_mailbox_name
from spamd.storage.imap_positions import ImapPosition

_DEFAULT_PORT = 993
_TIMEOUT_SECONDS = 120
_SEARCH_PAGE_SIZE = 50_000  # imaplib limits a response line to 1 MB
_FETCH_PAGE_SIZE = 200
_FETCH_BYTES = 16 * 1024**2

_SPECIAL_USE = {  # RFC 6154
    rb"\junk": Role.JUNK,
    rb"\trash": Role.TRASH,
    rb"\sent": Role.SENT,
    rb"\drafts": Role.DRAFTS,
    rb"\archive": Role.ARCHIVE,
    rb"\all": Role.VIRTUAL,
    rb"\flagged": Role.VIRTUAL,
    rb"\important": Role.VIRTUAL,
}


class ImapUrl(NamedTuple):
    login: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """No error message repeats `text`, which may hold a password."""
        syntax = "expected imaps://USER@HOST[:PORT]"
        try:
            url = urlsplit(text)
            port = url.port or _DEFAULT_PORT
        except ValueError:
            raise UserError(f"invalid host or port in an IMAP URL: {syntax}") from None
        if url.password is not None:
            raise UserError("an IMAP URL must not hold a password; use --password-file")
        if url.scheme != "imaps":
            raise UserError(f"IMAP without TLS is not supported: {syntax}")
        if not (url.username and url.hostname) or url.path.strip("/") or url.query or url.fragment:
            raise UserError(f"invalid IMAP URL: {syntax}; learning.mailboxes selects mailboxes")
        return cls(unquote(url.username), url.hostname, port)

    @property
    def account(self) -> str:
        return self.login.partition("*")[0]  # Dovecot's master users log in as USER*MASTER

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        port = "" if self.port == _DEFAULT_PORT else f":{self.port}"
        return f"imaps://{quote(self.account, safe='@+')}@{host}{port}"


class ImapMailbox(NamedTuple):
    name: str  # decoded, with "/" between its components
    role: Role
    encoded_name: bytes


class ImapReader:
    def __init__(
        self,
        url: ImapUrl,
        password: str,
        ca_file: Path | None,
        report: ReadReport,
        on_progress: Callable[[int, int], None] | None,
    ) -> None:
        self._url, self._password, self._ca_file = url, password, ca_file
        self._report, self._on_progress = report, on_progress
        self.positions: list[ImapPosition] = []  # of the mailboxes that were read to their end

    def read_items(
        self,
        role_names: RoleNames,
        labeller: Labeller,
        limits: AccountLimits,
        known_positions: Mapping[str, ImapPosition],
    ) -> Iterator[SourceItem]:
        """Yield the samples that arrived after `known_positions`."""
        try:
            with self._open_client() as client:
                mailboxes = list_mailboxes(client, role_names)
                item_counts: Counter[str] = Counter()
                # Junk is last, so a message that was copied to it is finally labelled spam.
                mailboxes.sort(key=lambda x: (x.role is Role.JUNK, x.role is not Role.INBOX))
                for mailbox in mailboxes:
                    self._report.location = Location(self._url.account, mailbox.name)
                    if mailbox.role not in CLASS_BY_ROLE:
                        self._report.count_skipped_mailbox(mailbox.role)
                        if mailbox.role is Role.SENT and labeller.on_sent_message:
                            for header in self._fetch_sent_headers(client, mailbox):
                                labeller.on_sent_message(header, self._url.account)
                        continue
                    yield from self._read_mailbox(
                        client, mailbox, labeller, limits, known_positions, item_counts
                    )
        except ssl.SSLCertVerificationError as error:
            raise UserError(
                f"{self._url}: certificate verification failed: {error.verify_message}; "
                "use the host name in the certificate, and --ca-file for a private CA"
            ) from None
        except LoginError as error:
            raise UserError(f"{self._url}: login failed: {error}") from None
        except (IMAPClientError, OSError, UnicodeError) as error:
            raise UserError(f"{self._url}: {error}") from None

    @contextmanager
    def _open_client(self) -> Iterator[Any]:
        try:
            context = ssl.create_default_context(cafile=self._ca_file)
        except OSError as error:
            raise UserError(f"--ca-file {self._ca_file}: {error}") from None
        # Strict mode rejects a CA certificate as plain `openssl req -x509` creates it.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        login, host, port = self._url
        client = IMAPClient(host, port, ssl_context=context, timeout=_TIMEOUT_SECONDS)
        client.folder_encode = False  # one malformed name would fail the whole LIST
        try:
            if (login + self._password).isascii():
                client.login(login, self._password)
            else:
                client.plain_login(login, self._password)
            yield client
            with suppress(IMAPClientError, OSError):  # all messages have been read
                client.logout()
        finally:
            with suppress(OSError):
                client.shutdown()

    def _open_mailbox(self, client: Any, mailbox: ImapMailbox) -> Any:
        """Return the mailbox's status, or None if it cannot be opened."""
        try:
            return client.select_folder(mailbox.encoded_name, readonly=True)
        except IMAPClientAbortError:
            raise
        except (IMAPClientError, UnicodeError) as error:
            self._report.count_skip(f"mailbox {mailbox.name}, which cannot be opened: {error}")
            return None

    def _fetch_sent_headers(self, client: Any, mailbox: ImapMailbox) -> Iterator[bytes]:
        if status := self._open_mailbox(client, mailbox):
            uids = _search_uids(client, status[b"EXISTS"], 0, MAX_SENT_AGE_DAYS)[-MAX_SENT_COUNT:]
            for page in batched(uids, _FETCH_PAGE_SIZE, strict=False):
                for attributes in client.fetch(page, ["BODY.PEEK[HEADER]"]).values():
                    yield attributes.get(b"BODY[HEADER]") or b""

    def _read_mailbox(
        self,
        client: Any,
        mailbox: ImapMailbox,
        labeller: Labeller,
        limits: AccountLimits,
        known_positions: Mapping[str, ImapPosition],
        item_counts: Counter[str],
    ) -> Iterator[SourceItem]:
        if not (status := self._open_mailbox(client, mailbox)):
            return
        url, label = f"{self._url}/{quote(mailbox.encoded_name)}", CLASS_BY_ROLE[mailbox.role]
        uid_validity, known = status[b"UIDVALIDITY"], known_positions.get(url)
        last_uid = known.last_uid if known and known.uid_validity == uid_validity else 0
        uids = _search_uids(client, status[b"EXISTS"], last_uid, limits.max_age_days)
        if limits.max_count:
            uids.reverse()
        for index, message in self._fetch_messages(client, url, uids):
            if limits.max_count and item_counts[label] >= limits.max_count:
                self._report.count_skip(OVER_CAP_REASON, len(uids) - index)
                break
            for item in labeller.label_messages(
                [message], label, is_junk=mailbox.role is Role.JUNK, account=self._url.account
            ):
                item_counts[label] += 1
                yield item
        if uids:
            self.positions.append(ImapPosition(url, self._url.account, uid_validity, max(uids)))
            if self._on_progress:
                self._on_progress(len(uids), len(uids))

    def _fetch_messages(
        self, client: Any, url: str, uids: list[int]
    ) -> Iterator[tuple[int, StoredMessage]]:
        """Yield each message with its index in `uids`."""
        for page in batched(enumerate(uids), _FETCH_PAGE_SIZE, strict=False):
            attributes = client.fetch([uid for _, uid in page], ["FLAGS", "RFC822.SIZE"])
            batches: list[list[tuple[int, int, bool]]] = []
            batch_size = 0
            for index, uid in page:
                flags = {flag.lower() for flag in attributes.get(uid, {}).get(b"FLAGS", ())}
                size = attributes.get(uid, {}).get(b"RFC822.SIZE", 0)
                if rb"\deleted" in flags:
                    self._report.count_skip("marked as deleted")
                elif check_message_size(size, self._report):
                    if not batches or batch_size + size > _FETCH_BYTES:
                        batches.append([])
                        batch_size = 0
                    batches[-1].append((index, uid, rb"\seen" in flags))
                    batch_size += size
            for batch in batches:
                if self._on_progress:
                    self._on_progress(batch[0][0], len(uids))
                bodies = client.fetch([uid for _, uid, _ in batch], ["BODY.PEEK[]"])
                for index, uid, is_read in batch:
                    if (content := bodies.get(uid, {}).get(b"BODY[]")) is None:
                        self._report.count_skip("renamed or removed after listing")
                    else:
                        yield index, StoredMessage(f"{url}/;UID={uid}", content, is_read)


def list_mailboxes(client: Any, role_names: RoleNames) -> list[ImapMailbox]:
    """Return the user's own selectable mailboxes, of every role."""
    foreign_prefixes: tuple[str, ...] = ()
    if client.has_capability("NAMESPACE"):
        _, other_users, shared = client.namespace()
        prefixes = [prefix for prefix, _ in (*(other_users or ()), *(shared or ())) if prefix]
        foreign_prefixes = tuple(map(_decode_name, prefixes))
    declared_roles: dict[tuple[str, ...], Role | None] = {}
    selectable = {}
    for flags, delimiter, encoded_name in client.list_folders():
        if (name := _decode_name(encoded_name)).startswith(foreign_prefixes):
            continue
        components = tuple(name.split(delimiter.decode()) if delimiter else [name])
        flags = [flag.lower() for flag in flags]
        declared_roles[components] = next(filter(None, map(_SPECIAL_USE.get, flags)), None)
        if not {rb"\noselect", rb"\nonexistent"}.intersection(flags):
            is_text = isinstance(encoded_name, str)  # IMAPClient returns a numeric name as `str`
            selectable[components] = encoded_name.encode() if is_text else encoded_name
    mailboxes = []
    for components, encoded_name in sorted(selectable.items()):
        roles = [declared_roles.get(components[: index + 1]) for index in range(len(components))]
        role = role_names.infer_role(components, roles)
        mailboxes.append(ImapMailbox("/".join(components), role, encoded_name))
    return mailboxes


def _decode_name(name: bytes | str) -> str:
    return decode_mailbox_name(name if isinstance(name, str) else name.decode(errors="replace"))


def _search_uids(
    client: Any, message_count: int, last_uid: int, max_age_days: int | None
) -> list[int]:
    """Return the UIDs above `last_uid`, in ascending order."""
    criteria: list[object] = ["UID", f"{last_uid + 1}:*"]
    if max_age_days:
        criteria += ["SINCE", datetime.date.today() - datetime.timedelta(max_age_days)]
    uids: set[int] = set()
    # In descending order, a concurrent expunge can repeat a message, but not hide one.
    for end in range(message_count, 0, -_SEARCH_PAGE_SIZE):
        start = max(end - _SEARCH_PAGE_SIZE + 1, 1)
        uids.update(client.search([f"{start}:{end}", *criteria]))
    # RFC 3501 6.4.8: a range that ends with * always includes the last message.
    return sorted(uid for uid in uids if uid > last_uid)
