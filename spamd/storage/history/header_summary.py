"""The header fields that the history keeps, found in one pass."""

import hashlib
import re
from typing import NamedTuple

from spamd.config.user_names import normalize_user_name
from spamd.message.document import Document
from spamd.message.headers import FIELD_VALUE, decode_header_value

MAX_VALUE_LENGTH = 300  # characters of each stored field and address
MAX_HEADER_BYTES = 64 * 1024  # fields after this are not found
NULL_SENDER_KEY = "<>"

# A field, or the empty line that ends the header.
_FIELD = re.compile(
    rb"\n(?=[FfSsMmDdCc\r\n])(?:\r?\n|"
    rb"((?i:from|subject|message-id|date|content-type))[ \t]*+:%b)" % FIELD_VALUE.encode()
)
_ANGLE_ADDRESS = re.compile(r"<([^<>]*+)>")


class HeaderSummary(NamedTuple):
    from_header: str
    from_address: str
    subject: str
    message_id: str
    content_type: str
    # Equal for the copy that we scored and the copy that a user later moves. None with no header.
    fingerprint: int | None


def summarize_header(content: bytes) -> HeaderSummary:
    """`content` is a message or its header. Raise UnicodeDecodeError if a field is not UTF-8."""
    fields: dict[bytes, str] = {}
    for match in _FIELD.finditer(b"\n" + content[:MAX_HEADER_BYTES]):
        name, value = match.groups()
        if not name:
            break
        fields.setdefault(name.lower(), value.decode())
    raw_from = fields.get(b"from", "")
    from_address = find_from_address(raw_from)
    subject = _decode_value(fields.get(b"subject", ""))
    message_id = _decode_value(fields.get(b"message-id", ""))
    fingerprint = None
    if fields:
        # A later filter may tag the subject, so it stands in only for a missing Message-ID.
        parts = [message_id or subject, from_address, *fields.get(b"date", "").split()]
        digest = hashlib.blake2b(" ".join(parts).encode(), digest_size=8).digest()
        fingerprint = int.from_bytes(digest, signed=True)
    content_type = fields.get(b"content-type", "").strip().lower()
    return HeaderSummary(
        _decode_value(raw_from), from_address, subject, message_id, content_type, fingerprint
    )


def summarize_document(document: Document) -> HeaderSummary:
    # The limit of summarize_header must not cut a character in two.
    header = document.header.encode()[:MAX_HEADER_BYTES].decode(errors="ignore")
    return summarize_header(header.encode())


def find_from_address(value: str) -> str:
    """Return the last address in angle brackets, or else the first word with an @, or ""."""
    if addresses := _ANGLE_ADDRESS.findall(value):
        address: str = addresses[-1].strip()
    else:
        address = next((word for word in value.split() if "@" in word), "").strip(",")
    return address[:MAX_VALUE_LENGTH].replace("\0", "\\0")


def to_address_key(address: str) -> str | None:
    """Ignore letter case and `+detail`."""
    if "+" in address:
        return normalize_user_name(address)
    return address.strip().lower() or None


def _decode_value(value: str) -> str:
    if not (value := value.strip()).isprintable() or "=?" in value:
        value = decode_header_value(value.replace("\r", "")).replace("\0", "\\0")
    return value[:MAX_VALUE_LENGTH]
