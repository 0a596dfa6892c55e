"""A lenient MIME scanner: single-pass and with bounded work.

It locates parts without decoding their bodies, except for an encoded multipart or attached message.
Malformed input, and input beyond a limit, is returned as text/plain, so that invalid structure
cannot hide text.
"""

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

from spamd.message.buffer import Buffer, find_empty_line
from spamd.message.charsets import decode_fragment, decode_text
from spamd.message.decoding import UUENCODINGS, decode_transfer_encoding
from spamd.message.excerpt import read_excerpt
from spamd.message.field_scanner import FieldScanner
from spamd.message.headers import (
    MAX_VALUE_LENGTH,
    decode_header_value,
    parse_parameters,
    remove_comments,
)

MAX_HEADER_SIZE = 64 * 1024
MAX_PARTS = 2000
_MAX_HEADER_BYTES = 512 * 1024  # of all parts together
_MAX_BOUNDARY_CANDIDATES = 50_000  # lines starting with "--" that are tested as boundaries
_MAX_BOUNDARY_LENGTH = 256
_MAX_CONTAINERS = 8  # encoded or malformed containers, which are copied and scanned again
_MAX_CONTAINER_SIZE = 512 * 1024
_MAX_CR_ONLY_SIZE = 2 * 1024 * 1024
_MISSING_BOUNDARY = b"\0"
_ENCODINGS = ("base64", "quoted", *UUENCODINGS)

# Limits count lines, or bytes without CR, so that LF and CRLF input give the same result.
_HEADER_LINES = re.compile(rb"(?:(?:[ \t]|(?!--)[!-9;-~]{1,998}+[ \t]*+:|>?From ).*+\n?){0,20000}+")
_MAIL_FIELD = re.compile(
    rb"^(?:from|to|cc|subject|date|received|return-path|delivered-to|message-id|mime-version"
    rb"|(?:content|x)-[\w-]{1,60})[ \t]*:",
    re.IGNORECASE | re.MULTILINE,
)
_CONTENT_SCANNER = FieldScanner(
    ("content-type", "content-disposition", "content-transfer-encoding")
)
_MEDIA_TYPE = re.compile(r"\s*+([\w.+-]{1,40})\s*+/\s*+([\w.+-]{1,100})", re.ASCII)
_APPARENT_BOUNDARY = re.compile(rb"^--(\S.{0,200}+)\n(?i:content-)", re.MULTILINE)
_TOKEN = re.compile(r"[\w.:-]*")
MESSAGE_TYPES = ("message/rfc822", "message/global")
MARKUP_TYPES = ("text/html", "application/xhtml+xml", "image/svg+xml")
CALENDAR_TYPES = ("text/calendar", "text/x-vcalendar", "application/ics")
_TYPE_BY_EXTENSION = {
    **dict.fromkeys(("html", "htm", "shtml", "shtm", "xhtml", "xht", "hta"), "text/html"),
    **dict.fromkeys(("eml", "mht", "mhtml"), "message/rfc822"),
    **dict.fromkeys(("ics", "ical", "vcs"), "text/calendar"),
    "svg": "image/svg+xml",
}


class PartSpan(NamedTuple):
    """The byte range and encoding of a part's body, or of an attached message's header.

    `buffer` is the message, or the decoded container that holds the part.
    """

    buffer: Buffer
    start: int
    end: int
    content_type: str = "text/plain"
    charset: str = ""
    encoding: str = ""
    filename: str = ""


def scan_mime_parts(raw: Buffer) -> tuple[str, list[PartSpan]]:
    """Return the header block as text, and the parts that hold content."""
    if b"\r" in raw[:1000] and (end := raw.find(b"\n", 0) % (len(raw) + 1)) >= len(raw) - 1:
        raw = read_excerpt(raw, 0, end, _MAX_CR_ONLY_SIZE)  # converts CR-only line ends
    start = 3 if raw[:3] == b"\xef\xbb\xbf" else 0
    body_offset = _find_body_offset(raw, start, is_top_level=True)
    block = read_excerpt(raw, start, body_offset, MAX_HEADER_SIZE)
    if not _MAIL_FIELD.search(block):
        return "", [PartSpan(raw, start, len(raw))]
    if block.startswith(b"From ") and not _MAIL_FIELD.match(block):
        block = block.partition(b"\n")[2]  # an mbox separator
    header = block.decode(errors="replace")
    fields = _parse_content_fields(header)
    content_type, boundary, charset, encoding, filename = fields
    if boundary or content_type in MESSAGE_TYPES:
        spans = _MimeScanner(raw, _Usage()).scan_parts(fields, body_offset)
    else:
        spans = [PartSpan(raw, body_offset, len(raw), content_type, charset, encoding, filename)]
    if "\N{REPLACEMENT CHARACTER}" in header:
        header = _decode_header(block, next((span.charset for span in spans if span.charset), ""))
    return header.rstrip("\n"), spans


def get_type_by_filename(filename: str) -> str:
    """Return the media type that a client opens `filename` as, if it is one with text, or ""."""
    _, dot, extension = filename.rstrip(". ").rpartition(".")
    return _TYPE_BY_EXTENSION.get(extension.lower(), "") if dot else ""


def _decode_header(block: bytes, charset: str) -> str:
    """Decode each line as UTF-8 if valid, and the others together as the body's `charset`."""
    charset = "" if "utf" in charset.lower() else charset
    lines = block.split(b"\n")
    texts = [line.decode(errors="replace") for line in lines]
    indices = [index for index, line in enumerate(lines) if texts[index].encode() != line]
    decoded = decode_text(b"\n".join([lines[index] for index in indices]), charset).split("\n")
    for index, text in zip(indices, decoded, strict=False):
        # A wrong multibyte charset can consume the field name or a line end.
        is_intact = len(decoded) == len(indices) and text[:2] == texts[index][:2]
        texts[index] = text if is_intact else decode_fragment(lines[index], charset)
    return "\n".join(texts)


def _find_body_offset(raw: Buffer, start: int, *, is_top_level: bool) -> int:
    """Return the offset after the empty line, or of the first line that is not a field."""
    lines = _HEADER_LINES.match(raw, start)
    end = lines.end() if lines else start
    if raw[end : end + 1] == b"\n":
        return end + 1
    if raw[end : end + 2] == b"\r\n":
        return end + 2
    if is_top_level and end > start:
        # Mail clients skip a malformed line if more fields follow it.
        empty_line = raw.find(b"\n", find_empty_line(raw, end - 1)) + 1 or len(raw)
        if _MAIL_FIELD.search(read_excerpt(raw, end, empty_line, MAX_HEADER_SIZE)):
            return empty_line
    return end


class _ContentFields(NamedTuple):
    content_type: str
    boundary: bytes
    charset: str
    encoding: str
    filename: str


@dataclass(slots=True)
class _Usage:
    """The work done so far, by the scanners of a message and of its containers."""

    part_count: int = 0
    header_bytes: int = 0
    candidate_count: int = 0
    container_count: int = 0


class _MimeScanner:
    def __init__(self, raw: Buffer, usage: _Usage) -> None:
        self.raw, self.usage = raw, usage
        # Boundary -> default content type of its parts, outermost first.
        self.open_boundaries: dict[bytes, str] = {}
        self.boundary_prefix = b""  # common prefix of the open boundaries

    def scan_parts(self, fields: _ContentFields, body_offset: int) -> list[PartSpan]:
        raw, usage = self.raw, self.usage
        spans: list[PartSpan] = []
        while usage.part_count < MAX_PARTS:
            usage.part_count += 1
            content_type, boundary, charset, encoding, filename = fields
            is_message = content_type in MESSAGE_TYPES
            has_inline_header = is_message and not encoding.startswith(_ENCODINGS)
            if has_inline_header:
                start, default_type = body_offset, "text/plain"
            else:
                if boundary:
                    self._push_boundary(boundary, content_type)
                end, next_start, next_boundary = self._find_next_part(body_offset)
                if is_message or (boundary and next_boundary != boundary):
                    spans += self._scan_container(fields, body_offset, end)
                elif not boundary:
                    spans.append(
                        PartSpan(raw, body_offset, end, content_type, charset, encoding, filename)
                    )
                if next_start is None:
                    return spans
                start, default_type = next_start, self.open_boundaries[next_boundary]
            if usage.header_bytes > _MAX_HEADER_BYTES:
                body_offset = start
                break
            body_offset = _find_body_offset(raw, start, is_top_level=False)
            block = read_excerpt(raw, start, body_offset, MAX_HEADER_SIZE)
            usage.header_bytes += len(block)
            fields = _parse_content_fields(decode_fragment(block, ""), default_type)
            if has_inline_header:
                spans.append(PartSpan(raw, start, body_offset, content_type, filename=filename))
        return [*spans, PartSpan(raw, body_offset, len(raw))]

    def _scan_container(self, fields: _ContentFields, start: int, end: int) -> list[PartSpan]:
        """Scan an encoded message, or a multipart in which the boundary does not occur."""
        as_text = [PartSpan(self.raw, start, end, "text/plain", fields.charset, fields.encoding)]
        if self.usage.container_count >= _MAX_CONTAINERS:
            return as_text
        self.usage.container_count += 1
        excerpt = read_excerpt(self.raw, start, end, _MAX_CONTAINER_SIZE)
        # The leading LF lets a boundary match on the first line.
        data = b"\n" + decode_transfer_encoding(excerpt, fields.encoding).replace(b"\r\n", b"\n")
        if fields.boundary and b"\n--%b\n" % fields.boundary not in data:
            if not (apparent := _APPARENT_BOUNDARY.search(data)):
                return as_text
            fields = fields._replace(boundary=apparent[1].rstrip())
        return _MimeScanner(data, self.usage).scan_parts(fields._replace(encoding=""), 1)

    def _push_boundary(self, boundary: bytes, content_type: str) -> None:
        is_digest = content_type == "multipart/digest"  # RFC 2046 5.1.5
        if not self.open_boundaries:
            self.boundary_prefix = boundary
        while not boundary.startswith(self.boundary_prefix):
            self.boundary_prefix = self.boundary_prefix[:-1]
        self.open_boundaries[boundary] = "message/rfc822" if is_digest else "text/plain"

    def _find_next_part(self, body_offset: int) -> tuple[int, int | None, bytes]:
        """Return this body's end offset, the next part's offset or None, and its boundary."""
        raw, end, offset = self.raw, None, body_offset - 1
        while self.open_boundaries and self.usage.candidate_count < _MAX_BOUNDARY_CANDIDATES:
            offset = raw.find(b"\n--" + self.boundary_prefix, offset)
            if offset < 0:
                break
            self.usage.candidate_count += 1
            delimiter = (
                raw[offset + 3 : offset + 2 * _MAX_BOUNDARY_LENGTH].partition(b"\n")[0].rstrip()
            )
            is_closing = delimiter not in self.open_boundaries
            boundary = delimiter.removesuffix(b"--") if is_closing else delimiter
            if boundary in self.open_boundaries:
                end = max(offset, body_offset) if end is None else end
                # Close any unterminated inner multiparts.
                while next(reversed(self.open_boundaries)) != boundary:
                    self.open_boundaries.popitem()
                if not is_closing:
                    return end, raw.find(b"\n", offset + 3) + 1 or len(raw), boundary
                self.open_boundaries.popitem()
            offset += 3
        return len(raw) if end is None else end, None, b""


def _parse_content_fields(header: str, default_type: str = "text/plain") -> _ContentFields:
    type_field = encoding = disposition = ""
    # The first occurrence takes precedence.
    for name, value in reversed(_CONTENT_SCANNER.find_fields(header)):
        if name == "content-type":
            type_field = value[:MAX_VALUE_LENGTH]
        elif name == "content-disposition":
            disposition = remove_comments(value[:MAX_VALUE_LENGTH])
        else:
            encoding = remove_comments(value[:MAX_VALUE_LENGTH]).strip(' \t\n"')[:80].lower()
    content_type, boundary, charset, name = _parse_content_type(type_field)
    filename = (disposition and parse_parameters(disposition).get("filename")) or name
    filename = filename and decode_header_value(filename)[:255]
    content_type = content_type or default_type
    # A client shows inline text as its declared type, and opens anything else by its file name.
    if (
        filename
        and not boundary
        and content_type not in (*MESSAGE_TYPES, *MARKUP_TYPES)
        and (not content_type.startswith("text/") or "attachment" in disposition[:40].lower())
    ):
        content_type = get_type_by_filename(filename) or content_type
    return _ContentFields(content_type, boundary, charset, encoding, filename)


@functools.lru_cache(maxsize=256)  # most parts have one of a few values
def _parse_content_type(value: str) -> tuple[str, bytes, str, str]:
    value = remove_comments(value)
    media_type, parameters = _MEDIA_TYPE.match(value), parse_parameters(value)
    content_type, boundary = f"{media_type[1]}/{media_type[2]}".lower() if media_type else "", b""
    if content_type.startswith("multipart/"):
        boundary = (
            (
                parameters.get("boundary", "")
                .replace("\n", "")
                .rstrip()
                .encode()[:_MAX_BOUNDARY_LENGTH]
            )
            or _MISSING_BOUNDARY
        )
    charset = _TOKEN.match(parameters.get("charset", "").strip("' "), 0, 40)
    return content_type, boundary, charset[0] if charset else "", parameters.get("name", "")
