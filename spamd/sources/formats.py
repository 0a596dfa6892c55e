"""Recognize the formats of mail files by their content, and read the status in a header."""

import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from spamd.errors import UserError
from spamd.message.headers import decode_header_value
from spamd.sources.roles import EXCLUDED_ROLES, Role, RoleNames

MAIL_START = re.compile(rb"[!-9;-~]+[ \t]*:")
DBOX = "in Dovecot's dbox format (mdbox or sdbox)"

_UNSUPPORTED_STORES = {
    re.compile(rb"CRYPTED\x03\x07"): "encrypted by Dovecot's mail_crypt plugin",
    re.compile(rb"[12] M[0-9a-f]+ C[0-9a-f]+\n"): DBOX,
    re.compile(rb"\xa1\x02\x8b\rCyrus mailbox header"): "a metadata file of Cyrus",
    re.compile(rb"!BDN.{4}S[MO]", re.DOTALL): "an Outlook data file (PST or OST)",
    re.compile(rb"\xcf\xad\x12\xfe"): "an Outlook Express data file (DBX)",
    re.compile(rb"\x01{4}\r?\n"): "in the MMDF format",
    re.compile(rb"BABYL OPTIONS:"): "in the Babyl format",
}
_ARCHIVES = {
    re.compile(rb"PK\x03\x04"): "zip",
    re.compile(rb".{257}ustar[\0 ]", re.DOTALL): "tar",
    re.compile(rb"7z\xbc\xaf"): "7z",
    re.compile(rb"Rar!\x1a"): "RAR",
}
_FIRST_LINE_CR = re.compile(rb"[^\r\n]*\r(?!\n)")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_EMLX_START = re.compile(rb" *(\d{1,10}) *\r?\n")
_EMLX_FLAGS = re.compile(rb"<key>flags</key>\s*<integer>(\d{1,20})<")
_TAKEOUT_START = re.compile(rb"From (?:\d+@xxx |.*\nX-(?:GM-THRID|Gmail-Labels):)")
_GMAIL_LABELS = re.compile(rb"\nX-Gmail-Labels:(.*(?:\n[ \t].*)*)")
_GMAIL_LABEL = re.compile(r'"[^"]*"|[^,]+')
_OVERRIDE = re.compile(rb"\nX-Spam-Reason:[ \t]*(?:allowed|blocked|correspondent)", re.IGNORECASE)
_VERDICT = re.compile(rb"\nX-Spam-Class:[ \t]*([!-~]+)", re.IGNORECASE)
_READ_STATUS = re.compile(rb"\n(?:Status: [A-Z]*R|X-Mozilla-Status: \w{3}[13579bdfBDF]\b)")
_DELETED_STATUS = re.compile(
    rb"\nX-(?:Mozilla-Status: \w{3}[89a-fA-F]\b"  # remains until the mailbox is compacted
    rb"|Mozilla-Status2: \w\w[2367abefABEF]\w{5}\b"  # \Deleted on the IMAP server
    rb"|Status: [A-Z]*D"
    rb"|IMAP: \d)"  # the pseudo-message that stores mailbox metadata
)


class EmlxMessage(NamedTuple):
    content: bytes
    is_read: bool
    is_deleted: bool


def refuse_store(path: str, description: str) -> NoReturn:
    raise UserError(
        f"{path} is {description}, which spamd cannot read; "
        "read the account through IMAP, as in `spamd train imaps://USER@HOST`"
    )


def check_store_format(path: str, prefix: bytes) -> None:
    """Raise UserError if `prefix` begins a file of an unsupported mail store."""
    for magic, description in _UNSUPPORTED_STORES.items():
        if magic.match(prefix):
            refuse_store(path, description)


def check_not_archive(path: str, prefix: bytes) -> None:
    for magic, name in _ARCHIVES.items():
        if magic.match(prefix):
            raise UserError(f"{path} is a {name} archive; extract it, and pass the directory")


def has_cr_line_ends(prefix: bytes) -> bool:
    return bool(_FIRST_LINE_CR.match(prefix)) and prefix.count(b"\r") > 4 * prefix.count(b"\n")


def convert_cr_line_ends(chunks: Iterator[bytes]) -> Iterator[bytes]:
    return (chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") for chunk in chunks)


def parse_emlx(path: str, data: bytes) -> EmlxMessage | None:
    """Parse Apple Mail's format: a byte count, the message and a property list."""
    if not (match := _EMLX_START.match(data)):
        return None
    end = match.end() + int(match[1])
    if not (path.endswith(".emlx") or b"<plist" in data[end : end + 512]):
        return None
    flags = int(found[1]) if (found := _EMLX_FLAGS.search(data, end)) else 0
    return EmlxMessage(data[match.end() : end], bool(flags & 1), bool(flags & 2))


def is_takeout(prefix: bytes) -> bool:
    return _TAKEOUT_START.match(prefix) is not None


def extract_header(message: bytes) -> bytes:
    """Return the header block, with a line feed before each field."""
    blank_line = _BLANK_LINE.search(message)
    return b"\n" + message[: blank_line.start() if blank_line else None]


def has_deleted_status(header: bytes) -> bool:
    return _DELETED_STATUS.search(header) is not None


def has_read_status(header: bytes) -> bool:
    return _READ_STATUS.search(header) is not None


def parse_verdict(header: bytes) -> str:
    """Return the class that spamd gave the message on delivery, or ""."""
    return match[1].decode() if (match := _VERDICT.search(header)) else ""


def has_overridden_verdict(header: bytes) -> bool:
    return _OVERRIDE.search(header) is not None


def parse_gmail_labels(header: bytes, role_names: RoleNames) -> tuple[Role, bool]:
    """Return the role of a message of Google Takeout, and whether it was opened."""
    value = match[1].decode(errors="replace") if (match := _GMAIL_LABELS.search(header)) else ""
    labels = _GMAIL_LABEL.findall(decode_header_value(" ".join(value.split())))
    roles = set(map(role_names.get_role, labels))
    if "Chat" in labels:
        roles.add(Role.VIRTUAL)
    # Gmail keeps all spam under one label, so a message with only the user's labels is ham.
    precedence = (*EXCLUDED_ROLES, Role.JUNK, Role.INBOX)
    return next((role for role in precedence if role in roles), Role.ARCHIVE), "Opened" in labels
