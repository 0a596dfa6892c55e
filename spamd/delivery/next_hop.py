"""The interface between an SMTP or LMTP session and its next hop."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

import msgspec

from spamd.message.header_edits import Header

# EHLO keywords, upper-cased, with their arguments.
type Extensions = Mapping[str, str]


class Reply(msgspec.Struct, frozen=True, gc=False):
    code_class: int  # the first digit of the reply code
    wire: bytes  # all lines, each with its CRLF

    @classmethod
    def from_line(cls, line: str) -> Reply:
        return cls(int(line[0]), line.encode() + b"\r\n")

    def __str__(self) -> str:
        return ascii(self.wire[:200].rstrip().decode(errors="replace"))


class Command(msgspec.Struct, frozen=True, gc=False):
    """A MAIL or RCPT command."""

    line: bytes  # as received, without the line ending
    address: str
    declared_size: int  # the SIZE parameter, or 0


class NextHopError(Exception):
    """A connection failure, timeout or protocol error at the next hop. It always defers the mail.

    `replies` are those received before the failure: LMTP may have accepted some recipients.
    """

    def __init__(self, message: str, replies: Sequence[Reply] = ()) -> None:
        super().__init__(message)
        self.replies = replies


class Delivery(Protocol):
    """One transaction with the next hop. After an exception, only `close` may be called."""

    @property
    def headers(self) -> Sequence[Header]:
        """Headers that this next hop adds below the verdict headers."""

    async def send_envelope(self, commands: Sequence[Command]) -> list[Reply]:
        """Send MAIL, which comes first and once, and RCPT. Return a reply for each command."""

    async def send_message(self, chunks: Iterable[bytes], recipient_count: int) -> list[Reply]:
        """Send the message, and return a reply for each accepted recipient."""

    def close(self) -> None:
        """End the transaction, in any state."""


class NextHop(Protocol):
    @property
    def has_per_recipient_replies(self) -> bool:
        """Whether the recipients of one message can get different results."""

    async def get_extensions(self) -> Extensions:
        """Return the supported extensions. Raise NextHopError if they are unknown."""

    def begin_delivery(
        self, required_extensions: Iterable[str], xforward: Mapping[str, str]
    ) -> Delivery:
        """`required_extensions` are those that the session advertised to its client."""

    def close(self) -> None: ...
