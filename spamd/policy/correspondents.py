"""Extract the correspondents of a message that a user has sent."""

import re
import time
from collections.abc import Iterable
lazy from email.utils import mktime_tz, parsedate_tz

from spamd.message.buffer import Buffer
from spamd.policy.addresses import MailAddress, parse_address
from spamd.policy.message_header import MessageHeader, parse_address_list
from spamd.policy.recipients import MAX_ADDRESS_LENGTH
from spamd.storage.correspondents import RETENTION_SECONDS, SentMessage
from spamd.storage.labels import to_stored_user_name

MAX_CORRESPONDENTS_PER_MESSAGE = 100

_MAX_ADDRESS_LIST_LENGTH = 8192
# RFC 3834 5, and the conventions that precede it.
_AUTOMATIC_VALUES = {
    "auto-submitted": re.compile(r"(?!no\b)\w", re.I),
    "precedence": re.compile(r"bulk|junk|list|auto[-_]reply", re.I),
    "x-autoreply|x-autorespond": re.compile(r"\w"),
    "content-type": re.compile(r"multipart/report", re.I),  # bounces and read receipts
    "return-path": re.compile(r"<>"),
}


def parse_submission(
    raw: Buffer, login: str, sender: str | None, recipients: Iterable[str]
) -> SentMessage | None:
    """Return None for a bounce or an automatic reply."""
    if sender == "":
        return None
    user_names = _list_user_names(login, parse_address(sender or ""))
    addresses = (parse_address(text) for text in recipients if len(text) <= MAX_ADDRESS_LENGTH)
    return _create_sent_message(MessageHeader(raw), user_names, addresses, time.time())


def parse_sent_copy(raw: Buffer, account: str) -> SentMessage | None:
    """Parse a message of a Sent mailbox. Return None if it is automatic or too old."""
    header, now = MessageHeader(raw), time.time()
    try:
        date = parsedate_tz(header.find_text("date")[:200])
        sent_time = mktime_tz(date) if date else now
    except ValueError, OverflowError:
        return None
    if sent_time < now - RETENTION_SECONDS:
        return None
    senders = header.parse_from().addresses
    recipients = parse_address_list(header.find_text("to|cc|bcc")[:_MAX_ADDRESS_LIST_LENGTH])
    user_names = _list_user_names(account, senders[0] if senders else MailAddress("", ""))
    return _create_sent_message(header, user_names, recipients, min(sent_time, now))


def _list_user_names(login: str, sender: MailAddress) -> tuple[str, ...]:
    """A login with no domain also receives mail at its address in the domain that it sends from."""
    name, address = to_stored_user_name(login), to_stored_user_name(str(sender))
    return (name, address) if address.rpartition("@")[0] == name else (name,)


def _create_sent_message(
    header: MessageHeader,
    user_names: tuple[str, ...],
    recipients: Iterable[MailAddress],
    sent_time: float,
) -> SentMessage | None:
    if any(value.match(header.find_text(name)) for name, value in _AUTOMATIC_VALUES.items()):
        return None
    addresses = tuple(filter(str.isprintable, dict.fromkeys(map(str, recipients))))
    message_id = next(iter(header.find_message_ids("message-id")), "")
    return SentMessage(
        user_names, addresses[:MAX_CORRESPONDENTS_PER_MESSAGE], message_id, sent_time
    )
