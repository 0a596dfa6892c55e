"""The digest by which two copies of a message are recognized as one.

The digest covers the whole message, attachments too, less what delivery and mail programs add or
change. It is stored, so this definition must never change, nor depend on the parser's.
"""

import hashlib
import re

from spamd.message.buffer import Buffer

_DELIVERY_FIELDS = re.compile(
    # Our separator is folded onto the message's own first line, which stays.
    rb"\nx-spam-separator:.*"
    rb"|\n(?:x-[!-9;-~]*|arc-[a-z-]*|received|received-spf|return-path|delivered-to|envelope-to"
    rb"|delivery-date|original-recipient|authentication-results|status|content-length|lines)"
    rb"[ \t]*:.*(?:\n[ \t].*)*+",
    re.IGNORECASE,
)
_FROM_LINE = re.compile(rb"\nFrom .{0,300}\d:\d\d.{0,50}(?=\n[!-9;-~]+:)")
_QUOTED_FROM = re.compile(rb"\n>+From ")


def compute_message_digest(content: Buffer | str) -> bytes:
    data = content.encode(errors="replace") if isinstance(content, str) else content[:]
    data = b"\n" + data.replace(b"\r", b"")
    if b">From " in data:
        data = _QUOTED_FROM.sub(b"\nFrom ", data)
    header, _, body = data.partition(b"\n\n")
    if not isinstance(content, str):
        header = _remove_delivery_fields(header) or (b"" if body else header)
    digest = hashlib.sha256(b" ".join(header.split()) + b"\n")  # however it is folded
    digest.update(body.strip())
    return digest.digest()[:16]


def _remove_delivery_fields(header: bytes) -> bytes:
    from_line = _FROM_LINE.match(header)
    return _DELIVERY_FIELDS.sub(b"", header[from_line.end() :] if from_line else header).strip()
