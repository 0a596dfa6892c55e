"""Parse a table's bytes into rows: CSV with any common delimiter, TSV, or JSON Lines.

Each limit is checked before the allocation that it bounds.
"""

import codecs
import csv
import io
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

lazy import chardet

from spamd.errors import UserError

MAX_ROW_SIZE = 64 * 1024**2  # characters
MAX_ROW_SEPARATORS = 1_000_000  # delimiters and line ends; in JSON, commas and opening brackets
MAX_COLUMNS = 16_384  # the width of an Excel sheet
MAX_CONSECUTIVE_BLANK_ROWS = 2_000_000  # Excel can pad a sheet to 1,048,576 rows
MAX_JSON_DEPTH = 100

_ENCODING_SAMPLE_SIZE = 8 * 1024**2
_FORMAT_SAMPLE_LINES, _FORMAT_SAMPLE_SIZE = 200, 512 * 1024
_LAYOUT_SAMPLE_ROWS, _LAYOUT_SAMPLE_SIZE = 10_000, 8 * 1024**2
_CELL_OVERHEAD = 16  # added to each cell's length, so that empty cells fill the sample too
_MAX_KEY_LENGTH = 256
_DELIMITERS = "\t,;|"
_SPREADSHEET_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_IGNORED_JSON_LINE = re.compile(r"\s*(?:$|#|//|```|[][]\s*$)")  # blank, a comment, or a bracket
_JSON_START = re.compile(r'(?:\s*+(?:#|//|```).*\n)*+\s*+\[?\s*+\{\s*"')
_SINGLE_WORD = re.compile(r"""[\s"']*[\w.+-]{1,64}[\s"']*""")


class Row(NamedTuple):
    line_number: int
    cells: list[str]  # without trailing blank cells
    width: int  # the cell count, with trailing blank cells


class Table(NamedTuple):
    rows: Iterator[Row]  # the rows that are not blank
    sample: list[Row]  # the first of `rows`, for layout detection
    delimiter: str  # "" for JSON Lines, whose first row contains the keys


def parse_table(chunks: Iterator[bytes], encoding: str | None) -> Table:
    first_lines, lines = _peek_items(
        _split_lines(decode_chunks(chunks, encoding)),
        len,
        _FORMAT_SAMPLE_SIZE,
        _FORMAT_SAMPLE_LINES,
    )
    first_lines = [line[: _FORMAT_SAMPLE_SIZE // 2] for line in first_lines]
    key_indices: dict[str, int] = {}
    if _JSON_START.match("".join(first_lines)):
        delimiter, rows = "", _parse_json_rows(lines, key_indices)
    else:
        delimiter = max(_DELIMITERS, key=lambda delimiter: _score_delimiter(first_lines, delimiter))
        rows = _parse_delimited_rows(lines, delimiter)
    sample, rows = _peek_items(
        _skip_blank_rows(rows), _measure_row, _LAYOUT_SAMPLE_SIZE, _LAYOUT_SAMPLE_ROWS
    )
    if key_indices:
        header = Row(0, list(key_indices), len(key_indices))
        return Table(chain([header], rows), [header, *sample], delimiter)
    return Table(rows, sample, delimiter)


def _peek_items[T](
    items: Iterator[T],
    measure_item: Callable[[T], int],
    max_size: int,
    max_count: int | None = None,
) -> tuple[list[T], Iterator[T]]:
    """Return the first items, up to the one that reaches a limit, and an iterator of all items."""
    sample, size = [], 0
    for item in items:
        sample.append(item)
        size += measure_item(item)
        if size >= max_size or len(sample) == max_count:
            break
    return sample, chain(sample, items)


def _measure_row(row: Row) -> int:
    return sum(map(len, row.cells)) + _CELL_OVERHEAD * len(row.cells)


def _detect_encoding(sample: bytes) -> str:
    era = chardet.EncodingEra.MODERN_WEB
    name = chardet.detect(sample, max_bytes=len(sample) + 1, encoding_era=era)["encoding"] or ""
    return name.replace("ascii", "utf-8")  # the rows after the sample may not be ASCII


def decode_chunks(chunks: Iterator[bytes], encoding: str | None) -> Iterator[str]:
    first_chunks, chunks = _peek_items(chunks, len, _ENCODING_SAMPLE_SIZE)
    sample = b"".join(first_chunks)
    if sample.startswith(_SPREADSHEET_MAGIC):
        raise UserError("the file is a spreadsheet or an archive; save the table as CSV")
    codec = encoding or _detect_encoding(sample)
    if not codec:
        raise UserError("the file is not text: no encoding was detected")
    try:
        "".encode(codec)  # raises LookupError for a non-text codec, such as base64
        yield from codecs.iterdecode(chunks, codec, "replace")
    except LookupError, UnicodeError:
        raise UserError(f"cannot decode as {codec}; try --encoding utf-8 or cp1252") from None


def _split_lines(texts: Iterable[str]) -> Iterator[str]:
    """Yield lines with their line ends: LF, CRLF or CR."""
    fragments: list[str] = []  # of the unterminated line
    size = line_count = 0
    pending_cr = ""  # the next text may start with its LF
    for text in texts:
        text = pending_cr + text.replace("\ufeff", "")
        pending_cr = "\r" if text.endswith("\r") else ""
        lines = io.StringIO(text.removesuffix("\r"), newline="").readlines()
        if lines and size + len(lines[0]) > MAX_ROW_SIZE:
            _check_row_limits(line_count + 1, size + len(lines[0]), 0)
        fragment = lines.pop() if lines and not lines[-1].endswith(("\r", "\n")) else ""
        if lines:
            lines[0] = "".join([*fragments, lines[0]])
            fragments.clear()
            size = 0
            line_count += len(lines)
            yield from lines
        if fragment:
            fragments.append(fragment)
            size += len(fragment)
    last_line = "".join([*fragments, pending_cr])
    fragments.clear()
    if last_line:
        yield last_line


def _check_row_limits(line_number: int, size: int, separator_count: int, hint: str = "") -> None:
    if size > MAX_ROW_SIZE:
        limit = f"{MAX_ROW_SIZE >> 20} MB"
    elif separator_count > MAX_ROW_SEPARATORS:
        limit = f"{MAX_ROW_SEPARATORS:,} separators"
    else:
        return
    raise UserError(f"line {line_number}: the row exceeds the limit of {limit}{hint}")


def _skip_blank_rows(rows: Iterator[Row]) -> Iterator[Row]:
    blank_count = 0
    for row in rows:
        if row.cells:
            blank_count = 0
            yield row
        elif (blank_count := blank_count + 1) > MAX_CONSECUTIVE_BLANK_ROWS:
            raise UserError(
                f"line {row.line_number}: the table exceeds the limit of "
                f"{MAX_CONSECUTIVE_BLANK_ROWS:,} consecutive blank rows"
            )


def _score_delimiter(lines: list[str], delimiter: str) -> float:
    """Return the mean score of a row: 0.5 if `delimiter` splits it, 1.5 if a cell is one word."""
    rows = [row for row in _parse_delimited_rows(iter(lines), delimiter) if row.cells]
    split_rows = [row.cells for row in rows if row.width > 1]
    labelled_count = sum(any(map(_SINGLE_WORD.fullmatch, cells)) for cells in split_rows)
    return (labelled_count + len(split_rows) / 2) / max(len(rows), 1)


def _parse_delimited_rows(lines: Iterator[str], delimiter: str) -> Iterator[Row]:
    """Yield rows. An unbalanced quote is literal text, and does not consume the following rows."""
    csv.field_size_limit(MAX_ROW_SIZE)
    pushback: deque[str] = deque()
    row_lines: list[str] = []
    line_number, size, separator_count = 1, 0, 0

    def read_line() -> str:
        nonlocal size, separator_count
        line = pushback.popleft() if pushback else next(lines, "")
        if line:
            size += len(line)
            separator_count += line.count(delimiter) + bool(row_lines)
            hint = "; check for an unclosed quote" if row_lines else ""
            _check_row_limits(line_number, size, separator_count, hint)
            row_lines.append(line)
        return line

    while line := read_line():
        cells = None
        if '"' in line:
            # Read each line as a continuation at most once, or parsing takes quadratic time.
            record = chain([line], () if pushback else iter(read_line, ""))
            try:
                cells = next(
                    csv.reader(record, delimiter=delimiter, skipinitialspace=True, strict=True)
                )
            except csv.Error:
                cells = None
        spans_tsv_rows = (
            delimiter == "\t" and len(row_lines) > 1 and all("\t" in text for text in row_lines)
        )
        if cells is None or spans_tsv_rows:
            pushback.extendleft(reversed(row_lines[1:]))
            del row_lines[1:]
            cells = line.rstrip("\r\n").split(delimiter)
        row = _build_row(line_number, cells)
        line_number += len(row_lines)
        row_lines.clear()
        size = separator_count = 0
        yield row


def _parse_json_rows(lines: Iterator[str], key_indices: dict[str, int]) -> Iterator[Row]:
    """Yield a row for each line, and add each new key to `key_indices` with its column index."""
    for line_number, line in enumerate(lines, 1):
        values = {}
        for key, value in _parse_json_record(line_number, line).items():
            name = key[:_MAX_KEY_LENGTH].strip().lower()
            index = key_indices.setdefault(name, len(key_indices))
            if index == MAX_COLUMNS:
                raise UserError(
                    f"line {line_number}: the table exceeds the limit of {MAX_COLUMNS:,} columns"
                )
            if isinstance(value, str | int) and (cell := str(value)).strip():
                values[index] = cell
        cells = [""] * (max(values, default=-1) + 1)
        for index, cell in values.items():
            cells[index] = cell
        yield _build_row(line_number, cells)


def _parse_json_record(line_number: int, line: str) -> dict[str, object]:
    if _IGNORED_JSON_LINE.match(line):
        return {}
    bracket_count = line.count("{") + line.count("[")
    _check_row_limits(line_number, len(line), bracket_count + line.count(","))
    try:
        record = json.loads(line.strip().removesuffix(","), parse_float=str, strict=False)
        is_too_deep = bracket_count > MAX_JSON_DEPTH and _measure_depth(record) > MAX_JSON_DEPTH
    except ValueError:
        record, is_too_deep = None, False
    except RecursionError:
        record, is_too_deep = None, True
    if is_too_deep:
        raise UserError(
            f"line {line_number}: the row exceeds the limit of {MAX_JSON_DEPTH} nesting levels"
        )
    if not isinstance(record, dict):
        raise UserError(
            f"line {line_number} is not a JSON object: expected JSON Lines, one object per line"
        )
    return record


def _measure_depth(value: object) -> int:
    depth, values = 0, [value]
    while containers := [value for value in values if isinstance(value, dict | list)]:
        depth += 1
        values = [
            child
            for container in containers
            for child in (container.values() if isinstance(container, dict) else container)
        ]
    return depth


def _build_row(line_number: int, cells: list[str]) -> Row:
    width = len(cells)
    while cells and (not cells[-1] or cells[-1].isspace()):
        cells.pop()
    return Row(line_number, cells, width)
