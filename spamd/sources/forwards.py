"""Mailboxes of reports, where users forward mail as attachments so that it is learned."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
lazy from email import message_from_bytes
lazy from email.errors import MessageError
lazy from email.message import Message

from spamd.sources.item import SourceItem

_INSPECTED_COUNT = 10  # the first messages of a mailbox
_ATTACHED_MESSAGE = re.compile(rb"(?i:message/rfc822)")


def unwrap_forwards(items: Iterable[SourceItem]) -> Iterator[SourceItem]:
    """Replace each forward by its attached messages, in a mailbox that is mostly forwards."""
    for _, group in groupby(items, _get_mailbox_key):
        first = [item._replace(content=item.content[:]) for item in islice(group, _INSPECTED_COUNT)]
        is_report_mailbox = 2 * sum(bool(_read_attached(item)) for item in first) > len(first)
        for item in chain(first, group):
            yield from (is_report_mailbox and _read_attached(item)) or [item]


def _get_mailbox_key(item: SourceItem) -> tuple[str, str]:
    directory, _, file_name = item.name.rpartition("/")
    mbox_name, _, number = file_name.rpartition(":")
    return item.label, f"{directory}/{mbox_name}" if number.isdigit() else directory


def _read_attached(item: SourceItem) -> list[SourceItem]:
    """Return the attached messages, unless the message is a bounce or a digest."""
    if isinstance(item.content, str) or not _ATTACHED_MESSAGE.search(item.content):
        return []
    try:
        message = message_from_bytes(item.content[:])
        if message.get_content_type() != "multipart/mixed":
            return []
        return [
            item._replace(content=attached.as_bytes())
            for part in message.get_payload()
            if isinstance(part, Message) and part.get_content_type() == "message/rfc822"
            for attached in part.get_payload()
            if isinstance(attached, Message) and "from" in attached
        ]
    except MessageError, RecursionError, UnicodeError:
        return []
