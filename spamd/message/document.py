"""The parsed form of a message, which is stored as a sample and used for feature extraction.

The field names of Part and Document are stored keys.
"""

import functools
import re
from typing import Self

import msgspec

from spamd.message import headers
from spamd.message.buffer import Buffer
from spamd.message.charsets import decode_text, replace_surrogates
from spamd.message.decoding import decode_transfer_encoding
from spamd.message.excerpt import read_excerpt, shorten_markup
from spamd.message.field_scanner import FieldScanner
from spamd.message.mime import (
    CALENDAR_TYPES,
    MARKUP_TYPES,
    PartSpan,
    get_type_by_filename,
    scan_mime_parts,
)

MAX_KEPT_PARTS = 64
MAX_PART_TEXT = 64 * 1024
MAX_TEXT = 256 * 1024  # divided equally among the text parts
_MAX_ENCODED_MARKUP = 4 * 1024 * 1024  # decoded before it is shortened; divided likewise
_MAX_UUENCODED_FILES = 4

_TEXT_TYPES = ("text/", "message/", *MARKUP_TYPES, *CALENDAR_TYPES)
_UUENCODED_FILE = re.compile(r"^begin [0-7]{3,4} (.{1,255})\n((?:[ -`]*+\n)++)end$", re.MULTILINE)


class Part(msgspec.Struct, frozen=True, gc=False):
    """A MIME part.

    `text` is decoded, with HTML markup intact. It is empty for a non-text attachment. For an
    attached message it is the header block, and that message's parts follow.
    """

    content_type: str
    filename: str
    text: str


class Document(msgspec.Struct, frozen=True, gc=False):
    """`header` is the header block with LF line ends and its encoded words intact."""

    header: str
    parts: tuple[Part, ...]

    @classmethod
    def parse(cls, raw: Buffer) -> Self:
        """Parse arbitrary bytes. Input without a header block is treated as plain text."""
        header, spans = scan_mime_parts(raw)
        size_limit = MAX_PART_TEXT
        if len(spans) * size_limit > MAX_TEXT:
            spans = _select_parts(spans)
            text_part_count = sum(span.content_type.startswith(_TEXT_TYPES) for span in spans)
            size_limit = min(size_limit, MAX_TEXT // max(text_part_count, 1))
        markup_count = sum([span.content_type in MARKUP_TYPES for span in spans])
        markup_limit = _MAX_ENCODED_MARKUP // max(markup_count, 1)
        parts = [_decode_part(span, size_limit, markup_limit) for span in spans]
        if parts and parts[0].content_type == "text/plain" and "begin " in parts[0].text:
            parts[:1] = _split_uuencoded_files(parts[0])
        return cls(header, tuple(parts[:MAX_KEPT_PARTS]))

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Wrap plain text, such as an SMS, without parsing any header."""
        data = replace_surrogates(text).encode()
        span = PartSpan(data, 0, len(data), charset="utf-8")
        return cls("", (_decode_part(span, MAX_PART_TEXT),))

    def get_fields(self) -> list[tuple[str, str]]:
        """Return (lower-case name, raw value) for each header field."""
        return headers.parse_fields(self.header)

    def get_field(self, name: str) -> str:
        """Return the decoded value of the first field of this lower-case name, or ""."""
        fields = _get_scanner(name).find_fields(self.header)
        return headers.decode_header_value(fields[0][1]) if fields else ""


@functools.lru_cache(maxsize=64)
def _get_scanner(name: str) -> FieldScanner:
    return FieldScanner([name])


def _select_parts(spans: list[PartSpan]) -> list[PartSpan]:
    """Keep MAX_KEPT_PARTS parts, preferring text parts and then those nearest either end."""
    if len(spans) <= MAX_KEPT_PARTS:
        return spans

    def get_priority(index: int) -> tuple[bool, int]:
        span = spans[index]
        return not span.content_type.startswith(_TEXT_TYPES), min(index, len(spans) - 1 - index)

    return [
        spans[index]
        for index in sorted(sorted(range(len(spans)), key=get_priority)[:MAX_KEPT_PARTS])
    ]


def _split_uuencoded_files(part: Part) -> list[Part]:
    """Return `part` without the uuencoded text files in it, and then those files."""
    files = []

    def extract_file(match: re.Match[str]) -> str:
        filename, data = match[1], match[2].encode()
        content_type = get_type_by_filename(filename)
        if content_type not in MARKUP_TYPES + CALENDAR_TYPES:
            if not filename.lower().endswith((".txt", ".eml")):
                return match[0]
            content_type = "text/plain"
        span = PartSpan(data, 0, len(data), content_type, "", "x-uuencode", filename)
        files.append(_decode_part(span, MAX_PART_TEXT))
        return ""

    text = _UUENCODED_FILE.sub(extract_file, part.text, _MAX_UUENCODED_FILES)
    return [Part(part.content_type, part.filename, text.rstrip()), *files]


def _decode_part(span: PartSpan, size_limit: int, markup_limit: int = MAX_PART_TEXT) -> Part:
    raw, start, end, content_type, charset, encoding, filename = span
    if not content_type.startswith(_TEXT_TYPES):
        return Part(content_type, filename, "")
    is_markup = content_type in MARKUP_TYPES
    data = read_excerpt(raw, start, end, markup_limit if is_markup else size_limit)
    data = decode_transfer_encoding(data, encoding)
    if is_markup:
        data = shorten_markup(data, size_limit)
    text = decode_text(data, charset, is_markup=is_markup, sample_size=size_limit // 32)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return Part(content_type, filename, text.rstrip())
