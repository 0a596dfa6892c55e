"""Split an mbox (mboxo, mboxrd, mboxcl or mboxcl2) into messages."""

import codecs
import re
from collections.abc import Iterable, Iterator

# Not every writer escapes "From " in a body, so a separator must have a time of day or at most
# one word, and a header field must follow it.
_FROM_LINE = (
    rb"From (?:\S{0,300} ?|.{0,300} \d\d?:\d\d.{0,50})\r?\n(?=>?[!-9;-~]{1,80}[ \t]?:|>From )"
)
_FIRST_SEPARATOR = re.compile(rb"(?:\xef\xbb\xbf)?[\r\n]{0,8}" + _FROM_LINE)
_SEPARATOR = re.compile(rb"\n" + _FROM_LINE)
_BODY_END = re.compile(rb"(?:\r?\n){0,2}(?:(?<=\n)" + _FROM_LINE + rb"|\Z)")
_MAX_SEPARATOR_SIZE = 512
_MAX_CONTENT_LENGTH = 64 * 1024**2  # bounds the look-ahead that an incorrect value causes

_ESCAPED_FROM = re.compile(rb"\n>(>*From )")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_CONTENT_LENGTH = re.compile(rb"^Content-Length:[ \t]*(\d{1,10})\s", re.IGNORECASE | re.MULTILINE)


def is_mbox(prefix: bytes) -> bool:
    return _FIRST_SEPARATOR.match(prefix) is not None


def split_messages(chunks: Iterable[bytes], max_size: int) -> Iterator[bytes]:
    """Yield each message without its From line.

    A message over `max_size` bytes may be truncated, but remains longer than `max_size`.
    """
    scanner = _Scanner(iter(chunks), max_size)
    separator = scanner.find_separator(0)
    while separator:
        del scanner.buffer[: separator[1]]
        separator = scanner.find_separator(0)
        if separator and (body_end := scanner.find_declared_end(separator[0])):
            separator = scanner.find_separator(body_end - 1)
        yield _unescape_message(scanner.buffer[: separator[0] + 1 if separator else None])


class _Scanner:
    """`buffer` begins with the current message, and is filled on demand."""

    def __init__(self, chunks: Iterator[bytes], max_size: int) -> None:
        self._chunks, self._max_size = chunks, max_size
        self.buffer = bytearray(b"\n" + next(chunks, b"").removeprefix(codecs.BOM_UTF8))

    def find_separator(self, offset: int) -> tuple[int, int] | None:
        while not (match := _SEPARATOR.search(self.buffer, offset)):
            del self.buffer[self._max_size + _MAX_SEPARATOR_SIZE : -_MAX_SEPARATOR_SIZE]
            offset = max(min(offset, self._max_size), len(self.buffer) - _MAX_SEPARATOR_SIZE)
            if not self._fill_buffer(len(self.buffer) + 1):
                return None
        return match.span()

    def find_declared_end(self, separator_start: int) -> int | None:
        """Return where Content-Length ends the body, if that is beyond `separator_start`.

        The field is valid only if a separator or the end of the file follows that offset.
        """
        blank_line = _BLANK_LINE.search(self.buffer, 0, separator_start + 1)
        field = blank_line and _CONTENT_LENGTH.search(self.buffer, 0, blank_line.end())
        if not (blank_line and field) or int(field[1]) > _MAX_CONTENT_LENGTH:
            return None
        if (body_end := blank_line.end() + int(field[1])) <= separator_start + 1:
            return None
        self._fill_buffer(body_end + _MAX_SEPARATOR_SIZE)
        is_valid = body_end <= len(self.buffer) and _BODY_END.match(self.buffer, body_end)
        return body_end if is_valid else None

    def _fill_buffer(self, size: int) -> bool:
        """Read until `buffer` has `size` bytes. Return False if the input ends first."""
        while len(self.buffer) < size and (chunk := next(self._chunks, None)) is not None:
            self.buffer += chunk
        return len(self.buffer) >= size


def _unescape_message(message: bytearray) -> bytes:
    if message.endswith((b"\n\n", b"\n\r\n")):  # the blank line belongs to the separator
        del message[message.rindex(b"\n", 0, -1) + 1 :]
    return bytes(_ESCAPED_FROM.sub(rb"\n\1", message))
