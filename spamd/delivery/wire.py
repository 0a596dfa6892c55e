"""The SMTP and LMTP client codec: parse replies, and encode commands and message data."""

import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from spamd.delivery.next_hop import Extensions, NextHopError, Reply

MAX_REPLY_BYTES = 64 * 1024
END_OF_DATA = b".\r\n"

_REPLY_LINE = re.compile(rb"([2-5]\d\d)(?:([ -])[^\r\0]*)?")
_ZERO = ord("0")
_MIN_VECTORIZED_BYTES = 4096
# As ufunc operands, 0-dimensional arrays are twice as fast as Python numbers.
_CR, _LF, _DOT = (np.array(byte, np.uint8) for byte in b"\r\n.")


class ReplyReader:
    def __init__(self) -> None:
        self._partial_line = b""
        self._partial_reply = b""

    def feed(self, data: bytes) -> Iterator[Reply]:
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            line = line.removesuffix(b"\r")
            match = _REPLY_LINE.fullmatch(line)
            if not match or (self._partial_reply and not self._partial_reply.startswith(match[1])):
                raise NextHopError(f"malformed SMTP reply {line[:60]!r}")
            self._partial_reply += line + b"\r\n"
            if len(self._partial_reply) > MAX_REPLY_BYTES:
                break
            if match[2] != b"-":
                wire, self._partial_reply = self._partial_reply, b""
                yield Reply(wire[0] - _ZERO, wire)
        if len(self._partial_line) + len(self._partial_reply) > MAX_REPLY_BYTES:
            raise NextHopError(f"SMTP reply exceeds {MAX_REPLY_BYTES} bytes")


def parse_extensions(reply: Reply) -> Extensions:
    """Parse a reply to EHLO or LHLO."""
    lines = reply.wire.decode("ascii", "replace").upper().split("\r\n")[1:-1]
    fields = (line[4:].partition(" ") for line in lines)
    return {keyword: argument for keyword, _, argument in fields}


def build_xforward_commands(attributes: Mapping[str, str], extensions: Extensions) -> list[bytes]:
    """Return the commands that forward the attributes that the server supports."""
    supported_names = extensions.get("XFORWARD", "").split()
    lines: list[bytes] = []
    for name, value in attributes.items():
        if name in supported_names:
            pair = f" {name}={value}".encode()
            if not lines or len(lines[-1]) + len(pair) > 510:  # XFORWARD_README: 512 with CRLF
                lines.append(b"XFORWARD")
            lines[-1] += pair
    return lines


def encode_data(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Yield each encoded chunk, and whether it is the last, which contains the final dot.

    No other dot can end the data, even for a server that accepts a bare CR or LF as a line ending.
    """
    encoded = carry = b""
    at_line_start = True
    for chunk in chunks:
        if encoded:
            yield encoded, False
        encoded = carry + chunk
        if at_line_start and encoded.startswith(b"."):
            encoded = b"." + encoded
        encoded = _stuff_dots(encoded)
        # The encoding of these trailing bytes depends on the next chunk's first byte.
        carry = b"\r." if encoded.endswith(b"\r.") else b"\r" if encoded.endswith(b"\r") else b""
        if encoded:
            at_line_start = encoded.endswith(b"\n")
        encoded = encoded.removesuffix(carry)
    if not at_line_start:
        encoded += _stuff_dots(carry + b"\r\n")
    yield encoded + END_OF_DATA, True


def find_dot_line(data: bytes) -> int:
    """Return `data.find(b"\\n.")`, which takes ten times as long on a large message."""
    if len(data) < _MIN_VECTORIZED_BYTES:
        return data.find(b"\n.")
    codes = np.frombuffer(data, np.uint8)
    mask = codes[:-1] == _LF
    mask &= codes[1:] == _DOT
    return _find_first_true(mask)


def _find_first_true(mask: NDArray[np.bool]) -> int:
    """Return the index of the first true element, or -1. This is faster than `any`."""
    return index if len(mask) and mask[index := int(mask.argmax())] else -1


def unstuff_dots(data: bytes) -> bytes:
    """Remove each dot that follows a CRLF."""
    codes = np.frombuffer(data, np.uint8)
    keep_mask = codes[2:] != _DOT
    keep_mask |= codes[1:-1] != _LF
    keep_mask |= codes[:-2] != _CR
    return b"".join([data[:2], codes[2:][keep_mask].data])


def _stuff_dots(chunk: bytes) -> bytes:
    codes = np.frombuffer(chunk, np.uint8)
    is_lf, is_bare = codes[1:] == _LF, codes[:-1] == _CR
    is_bare ^= is_lf
    if _find_first_true(is_bare) >= 0 or chunk.startswith(b"\n"):
        return _encode_bare_line_endings(codes)
    is_leading_dot = codes[2:] == _DOT
    is_leading_dot &= is_lf[:-1]
    if _find_first_true(is_leading_dot) < 0:
        return chunk
    return np.insert(codes, is_leading_dot.nonzero()[0] + 2, _DOT).tobytes()


def _encode_bare_line_endings(codes: NDArray[np.uint8]) -> bytes:
    """Insert a CR before each bare LF, and a dot before each dot that could end the data."""
    previous = np.concatenate([np.zeros(1, np.uint8), codes[:-1]])
    following = np.concatenate([codes[1:], np.zeros(1, np.uint8)])
    is_bare_lf = (codes == _LF) & (previous != _CR)
    is_whole_line = (previous == _CR) & ((following == _CR) | (following == _LF))
    needs_dot = (codes == _DOT) & ((previous == _LF) | is_whole_line)
    # Each byte gets a prefix byte, which is kept only where something is inserted.
    pairs = codes.astype("<u2") << 8 | (_CR + needs_dot * (_DOT - _CR))
    keep_mask = (is_bare_lf | needs_dot).astype("<u2") | 1 << 8
    return np.compress(keep_mask.view(bool), pairs.view(np.uint8)).tobytes()
