"""Read the header fields that sender policy uses, from a message's raw bytes.

A `Document` will not do: it decodes and truncates the header, and a forger controls both.
"""

import functools
import re
from typing import NamedTuple

from spamd.message.buffer import Buffer
from spamd.policy.addresses import MailAddress, parse_address

MAX_HEADER_BYTES = 128 * 1024
MAX_FROM_LENGTH = 1024
MAX_FROM_ADDRESSES = 10
MAX_CITED_IDS = 20

_COMMON_HEADER_BYTES = 24 * 1024

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_COMMENT = r"\((?:[^()\\]|\\.)*+\)"
_ATOM = r'[^\s"()<>,;:@\\]++'
_ADDRESS = rf"(?:{_QUOTED}|{_ATOM})@{_ATOM}"
_DISPLAY_NAME = rf'(?:[^"()<>,;:\\]++|{_QUOTED}|{_COMMENT})*+'
_SINGLE_MAILBOX = re.compile(
    rf"(?:{_DISPLAY_NAME}<\s*+({_ADDRESS})\s*+>|\s*+({_ADDRESS}))(?:\s|{_COMMENT})*+", re.DOTALL
)
# The other alternatives consume display names and comments, so that nothing in them matches.
_LISTED_ADDRESS = re.compile(
    rf"({_ADDRESS})(?!{_DISPLAY_NAME}<)|{_QUOTED}|{_COMMENT}|{_ATOM}", re.DOTALL
)
_PLAIN_MAILBOX = re.compile(
    rb'(?:(?:[^"()<>,;:\\]++|"[^"\\]*+")*+<| )([\w.+=-]++)@((?!.*xn--)[a-z0-9.-]++(?<!\.))'
    rb">?(?: \([^()\\]*+\))?\r?"
)
_MESSAGE_ID = re.compile(r"<[^\s<>]{1,250}+>")


class FromAddresses(NamedTuple):
    addresses: tuple[MailAddress, ...]
    is_single: bool  # there is exactly one From field, with exactly one well-formed mailbox


class MessageHeader:
    __slots__ = ("_prefix",)

    def __init__(self, raw: Buffer) -> None:
        self._prefix = b"\n" + raw[:MAX_HEADER_BYTES]

    def find_values(self, name: str) -> list[bytes]:
        """Return the value of each field that matches the lower-case regular expression `name`.

        If the header exceeds MAX_HEADER_BYTES, an empty value stands for the fields not read.
        """
        values, search, offset = list[bytes](), _compile_field_pattern(name).search, 0
        while match := search(self._prefix, offset):
            if (value := match[1]) is None:
                return values
            values.append(value)
            offset = match.end()
        return [*values, b""] if len(self._prefix) > MAX_HEADER_BYTES else values

    def find_text(self, name: str) -> str:
        """Return the values of these fields, joined with commas."""
        return b",".join(self.find_values(name)).decode(errors="replace").strip()

    def find_message_ids(self, name: str) -> list[str]:
        return _MESSAGE_ID.findall(self.find_text(name))

    def find_cited_ids(self) -> list[str]:
        """Return the Message-IDs of the parent and the nearest ancestors."""
        cited = self.find_message_ids("references") + self.find_message_ids("in-reply-to")
        return cited[-MAX_CITED_IDS:]

    def parse_from(self) -> FromAddresses:
        values = self.find_values("from")
        text = b",".join(values).decode(errors="replace")
        is_short = len(text) <= MAX_FROM_LENGTH
        if len(values) == 1 and is_short and (match := _SINGLE_MAILBOX.fullmatch(text)):
            return FromAddresses((parse_address(match[1] or match[2]),), True)
        # An address follows its display name, so the end of a long value is kept.
        addresses = parse_address_list(text[-MAX_FROM_LENGTH:])
        return FromAddresses(tuple(addresses[:MAX_FROM_ADDRESSES]), False)


def find_plain_from_address(raw: Buffer) -> tuple[str, str] | None:
    """Return the local part and domain of the one address that `parse_from` would find, at a
    fraction of its cost. Return None unless From has the most common form."""
    prefix = b"\n" + raw[:_COMMON_HEADER_BYTES]
    if not ((first := _FROM_FIELD.search(prefix)) and first[1]):
        return None
    second = _FROM_FIELD.search(prefix, first.end())
    if second and second[1] is None and (match := _PLAIN_MAILBOX.fullmatch(first[1].lower())):
        return match[1].decode(), match[2].decode()
    return None


def parse_address_list(text: str) -> list[MailAddress]:
    return [parse_address(address) for address in _LISTED_ADDRESS.findall(text) if address]


@functools.cache
def _compile_field_pattern(name: str) -> re.Pattern[bytes]:
    """Match the end of the header, or a field. RFC 5322 4.5.8 allows space before the colon."""
    return re.compile(rb"\n(?:\r\n|\n|(?i:%b)[ \t]*+:(.*+(?:\n[ \t].*+)*+))" % name.encode())


_FROM_FIELD = _compile_field_pattern("from")
