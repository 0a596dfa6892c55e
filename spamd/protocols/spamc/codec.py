"""The codec for SpamAssassin's protocol."""

import enum
import re
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from spamd.protocols.errors import PeerError

MAX_HEADER_BYTES = 16 * 1024
PONG = b"SPAMD/1.5 0 PONG\r\n"

_MAX_INFLATED_CHUNK_BYTES = 256 * 1024
_REQUEST_LINE = re.compile(r"([A-Z_]+) SPAMC/(\d\.\d)")
_END_OF_HEADER = re.compile(rb"\n\r?\n")
_SCAN_COMMANDS = ("CHECK", "SYMBOLS", "REPORT", "REPORT_IFSPAM", "PROCESS", "HEADERS")


class Status(enum.IntEnum):
    """From sysexits.h."""

    EX_USAGE = 64
    EX_DATAERR = 65
    EX_TEMPFAIL = 75
    EX_PROTOCOL = 76
    EX_NOPERM = 77


class Request(NamedTuple):
    command: str
    version: float
    headers: Mapping[str, str]  # by lower-case name


class RequestReader:
    def __init__(self) -> None:
        self.request: Request | None = None
        self.is_complete = False
        self._header = b""
        self._remaining_size: int | None = None  # of the body; None if it ends at EOF
        self._inflater: zlib._Decompress | None = None

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Yield the message in chunks of bounded size. An empty `chunk` means EOF."""
        is_eof = not chunk
        if not self.request:
            self._header += chunk
            if not (end := _END_OF_HEADER.search(self._header, 0, MAX_HEADER_BYTES)):
                if is_eof or len(self._header) >= MAX_HEADER_BYTES:
                    raise PeerError("the request's header does not end")
                return
            self._parse_header(self._header[: end.start()].decode(errors="replace"))
            chunk, self._header = self._header[end.end() :], b""
        if self._remaining_size is not None:
            chunk = chunk[: self._remaining_size]
            self._remaining_size -= len(chunk)
        if is_eof and self._remaining_size:
            raise PeerError("the message is shorter than its Content-length")
        yield from _inflate_chunk(self._inflater, chunk) if self._inflater else [chunk]
        self.is_complete = is_eof or self._remaining_size == 0
        if self.is_complete and self._inflater and not self._inflater.eof:
            raise PeerError("the compressed message is truncated")

    def _parse_header(self, header: str) -> None:
        request_line, *lines = (line.strip() for line in header.split("\n"))
        match = _REQUEST_LINE.fullmatch(request_line)
        if not match or match[1] not in (*_SCAN_COMMANDS, "TELL", "PING", "SKIP"):
            raise PeerError("unknown command")
        fields = (line.partition(":") for line in lines)
        headers = {name.lower(): value.strip() for name, _, value in fields}
        length = "0" if match[1] in ("PING", "SKIP") else headers.get("content-length")
        if length is not None:
            if not re.fullmatch("[0-9]{1,15}", length):
                raise PeerError("Content-length is not a number")
            self._remaining_size = int(length)
        if method := headers.get("compress"):
            if method != "zlib":
                raise PeerError("Compress must be zlib")
            self._inflater = zlib.decompressobj()
        self.request = Request(match[1], float(match[2]), headers)


def _inflate_chunk(inflater: zlib._Decompress, chunk: bytes) -> Iterator[bytes]:
    try:
        while not inflater.eof and (data := inflater.decompress(chunk, _MAX_INFLATED_CHUNK_BYTES)):
            yield data
            chunk = inflater.unconsumed_tail
    except zlib.error:
        raise PeerError("the compressed message is corrupt") from None


def encode_success(*headers: str) -> bytes:
    return "\r\n".join(["SPAMD/1.1 0 EX_OK", *headers, "", ""]).encode()


def encode_error(status: Status, cause: str) -> bytes:
    text = cause.encode("unicode_escape")
    return b"SPAMD/1.1 %d %b %b\r\n" % (status, status.name.encode(), text)
