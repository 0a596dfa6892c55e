"""Adds the X-Spam-* headers and removes forged copies, as edits to the original bytes."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from spamd.message.buffer import Buffer, find_empty_line, release_pages

type Header = tuple[str, str]

# Removed even when this message gets no value for them, as when it is unscored.
OWN_HEADER_NAMES = ("X-Spam-Class", "X-Spam-Probability", "X-Spam-Model", "X-Spam-Reason")

# A first line that starts with white space would be a continuation of the last added header, so
# this header is inserted before it. Incoming copies are kept, since removing one would also remove
# its continuation line.
SEPARATOR = ("X-Spam-Separator", "-")

CHUNK_SIZE = 256 * 1024

_HEADER_END_OR_SPAM_FIELD = re.compile(rb"\n(?:\r\n|\n|X-(?i:spam-)|x-(?i:spam-))")
_FIELD_START = re.compile(rb"\n[^ \t]")


class Edit(NamedTuple):
    """Replace `raw[start:end]` with `text`."""

    start: int
    end: int
    text: bytes


def build_header_edits(
    raw: Buffer, headers: Sequence[Header], remove: Sequence[str] = (), start: int = 0
) -> Iterator[Edit]:
    """Yield, in order, the edits that prepend `headers` and remove fields in OWN_HEADER_NAMES.

    remove: names of additional `X-Spam-*` fields to remove.
    start: offset of the header block in `raw`.
    """
    if raw[start : start + 1] in (b" ", b"\t"):
        headers = [*headers, SEPARATOR]
    eol = _detect_line_ending(raw, start)
    lines = "".join([f"{name}: {value}{eol}" for name, value in headers])
    yield Edit(start, start, lines.encode(errors="surrogateescape"))

    # Fast path: most messages have no X-Spam-* field.
    first_match = _HEADER_END_OR_SPAM_FIELD.search(raw, 0, CHUNK_SIZE)
    if first_match and first_match[0].endswith(b"\n") and raw[:7].lower() != b"x-spam-":
        return

    # One edit per window of whole fields, so the edit count is independent of the field count.
    header_end = find_header_end(raw)
    names = (*OWN_HEADER_NAMES, *remove)
    while (start := _find_candidate_field(raw, start, header_end, names)) < header_end:
        next_field = _FIELD_START.search(raw, start + CHUNK_SIZE, header_end)
        end = next_field.start() + 1 if next_field else header_end
        segments = _compile_field_pattern(names).split(b"\n" + raw[start:end])
        if len(segments) > 1:
            # A final match without LF consumed the previous line's LF.
            segments[-1] = segments[-1] or b"\n"
            yield Edit(start, end, b"".join(segments)[1:])
        start = end


def _find_candidate_field(raw: Buffer, start: int, header_end: int, names: tuple[str, ...]) -> int:
    """Return the offset of the next line that starts with one of `names`, or `header_end`."""
    needles = [f"\n{name.lower()}".encode() for name in names]
    for window_start in range(start, header_end, CHUNK_SIZE):
        previous_byte = raw[window_start - 1 : window_start] if window_start else b"\n"
        window = (
            previous_byte
            + raw[
                window_start : min(window_start + CHUNK_SIZE + max(map(len, needles)), header_end)
            ]
        ).lower()
        if match_offsets := [
            match_offset
            for needle in needles
            if 0 <= (match_offset := window.find(needle)) < CHUNK_SIZE
        ]:
            return window_start + min(match_offsets)
    return header_end


@functools.cache
def _compile_field_pattern(names: tuple[str, ...]) -> re.Pattern[bytes]:
    """Match a field in `names` with its continuation lines and leading LF, but not its final LF."""
    name = b"|".join(re.escape(name.encode()) for name in names)
    # RFC 5322 4.5.8 allows white space before the colon.
    return re.compile(rb"\n(?i:%b)[ \t]*+:.*+(?:\n[ \t].*+)*+" % name)


def _detect_line_ending(raw: Buffer, start: int) -> str:
    """Return the line end of the first line, or CRLF if there is none."""
    lf_offset = raw.find(b"\n", start)
    return "\r\n" if lf_offset < 0 or raw[max(lf_offset - 1, 0) : lf_offset] == b"\r" else "\n"


def find_header_end(raw: Buffer) -> int:
    """Return the offset of the first empty line. A mail store may parse fields up to it."""
    if raw[:1] == b"\n" or raw[:2] == b"\r\n":
        return 0
    return find_empty_line(raw, 0)


def generate_chunks(raw: Buffer, edits: Iterable[Edit]) -> Iterator[bytes]:
    """Yield the edited message in chunks of about CHUNK_SIZE bytes."""
    chunk, copied_end = b"", 0
    for start, end, text in _append_final_edit(edits, len(raw)):
        for offset in range(copied_end, start, CHUNK_SIZE):
            chunk += raw[offset : min(offset + CHUNK_SIZE, start)]
            if len(chunk) >= CHUNK_SIZE:
                release_pages(raw)
                yield chunk
                chunk = b""
        chunk += text
        if len(chunk) >= CHUNK_SIZE or end == len(raw):
            release_pages(raw)
            yield chunk
            chunk = b""
        copied_end = end


def _append_final_edit(edits: Iterable[Edit], size: int) -> Iterator[Edit]:
    yield from edits
    yield Edit(size, size, b"")


def apply_edits(raw: Buffer, edits: Iterable[Edit]) -> bytes:
    return b"".join(generate_chunks(raw, edits))
