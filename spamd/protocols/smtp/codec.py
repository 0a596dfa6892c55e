"""The SMTP and LMTP server codec: parse command arguments and message data."""

import re

from spamd.delivery.next_hop import Command
from spamd.delivery.wire import find_dot_line, unstuff_dots

MAX_COMMAND_BYTES = 2048
XFORWARD_NAMES = ("NAME", "ADDR", "PORT", "PROTO", "HELO", "IDENT", "SOURCE")

# This only extracts the address. The next hop validates it.
_PATH = re.compile(r'(FROM|TO): *(?:<((?:[^>"]++|"(?:\\.|[^"\\])*+"|")*+)>|(\S+))(.*)', re.I | re.A)
_CONTROL = re.compile(r"[\0-\x08\n-\x1f\x7f]")
_SIZE = re.compile(r" SIZE=(\d+)(?!\S)", re.I | re.A)
_ATTRIBUTE = re.compile(r"([A-Z]+)=([!-~]*)", re.I | re.A)
_TERMINATOR = b"\r\n.\r\n"


def parse_envelope_command(verb: str, argument: str) -> Command | None:
    """Parse MAIL or RCPT. Return None on a syntax error."""
    if _CONTROL.search(argument) or not (match := _PATH.fullmatch(argument)):
        return None
    keyword, bracketed, bare, parameters = match.groups()
    if keyword.upper() != ("FROM" if verb == "MAIL" else "TO"):
        return None
    size = _SIZE.search(parameters) if parameters else None
    line = f"{verb} {argument}".encode(errors="surrogateescape")
    return Command(line, bracketed or bare or "", int(size[1]) if size else 0)


def pop_rcpt_command(buffer: bytearray) -> Command | None:
    """Remove and return the first line of `buffer` if it is a complete, valid RCPT command."""
    if buffer[:5].upper() != b"RCPT ":
        return None
    line_size = buffer.find(b"\n", 0, MAX_COMMAND_BYTES + 1) + 1  # 0 if incomplete or too long
    argument = buffer[5:line_size].strip().decode(errors="surrogateescape")
    if command := parse_envelope_command("RCPT", argument):
        del buffer[:line_size]
    return command


def parse_xforward(argument: str) -> dict[str, str] | None:
    """Parse XFORWARD's attributes. The values stay xtext-encoded."""
    attributes = {}
    for pair in argument.split():
        if not (match := _ATTRIBUTE.fullmatch(pair)) or match[1].upper() not in XFORWARD_NAMES:
            return None
        attributes[match[1].upper()] = match[2]
    return attributes or None


class DataReader:
    """Reverse dot-stuffing up to CRLF.CRLF, the only sequence that ends a message."""

    def __init__(self) -> None:
        self.remainder: bytes | None = None  # the input after the terminator, once that is found
        self._carry = b"\r\n"  # a possible prefix of the terminator; initially the CRLF of DATA
        self._skip_count = 2  # that CRLF is not part of the message

    def feed(self, chunk: bytes) -> bytes:
        data = self._carry + chunk
        dot_offset = find_dot_line(data)
        terminator_offset = (
            data.find(_TERMINATOR, max(dot_offset - 1, 0)) if dot_offset >= 0 else -1
        )
        if terminator_offset >= 0:
            end, self.remainder = (
                terminator_offset + 2,
                data[terminator_offset + len(_TERMINATOR) :],
            )
        else:
            prefixes = (_TERMINATOR[:length] for length in (4, 3, 2, 1))
            self._carry = next(filter(data.endswith, prefixes), b"")
            end = len(data) - len(self._carry)
        start = self._skip_count
        if end:
            self._skip_count = 0
        return unstuff_dots(data[:end])[start:] if 0 <= dot_offset < end - 1 else data[start:end]
