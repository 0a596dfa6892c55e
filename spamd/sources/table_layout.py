"""Detect a table's header rows, label column and text column from a sample of its rows.

A column is a list of its non-empty cells, so empty cells do not change what it is detected as.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from spamd.errors import UserError
from spamd.sources.item import TableOptions
from spamd.sources.rows import MAX_COLUMNS, Row, Table
from spamd.storage.class_names import MAX_CLASSES

# How database exports write an empty cell.
NULL_MARKERS = ("\\N", "NULL")

_MAX_HEADER_ROWS = 10
_MAX_NAME_LENGTH = 256  # longer than any header or class name
_MAX_SEARCH_LENGTH = 64 * 1024
_MAX_METADATA_LENGTH = 1024

_PROSE = re.compile(r"[^\W\d]{2}[,.:;!?]?\s[^\W\d]{2}|[\u3040-\u9fff]{5}")
_TEXT = re.compile(r"[^\W\d]|\d \d")
_COMMON_HEADER = re.compile(
    r"(?:label|class|category|type|target|tag|is.?spam|text|message|sms|e-?mail|body|content"
    r"|subject|comment|v\d|标签|类别|内容|文本)s?"
)
_ADDRESS = r"[^\s@<>,;]++@[^\s@<>,;]++"
_ADDRESS_LIST = re.compile(
    rf"""(?:(?:(?:"[^"]*+"\s*+|(?:[^\s<>@]++\s++){{0,4}}+)<{_ADDRESS}>|{_ADDRESS})[,;\s]*+)++"""
)
_IDENTIFIER = re.compile(r"(?=.*\d)(?!.*://)[\w.:#/+={}-]++", re.ASCII)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE = re.compile(
    rf"(?=.*(?:\d[-/.:]\d|{_MONTH}))(?=.*\d)"
    rf"(?:[\d\s,./:()+-]++|{_MONTH}|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{{0,6}}"
    r"|[ap]m|at|st|nd|rd|th|utc|(?-i:[A-Z]{0,3}T|Z))++",
    re.IGNORECASE,
)


class Layout(NamedTuple):
    first_data_line: int
    header: list[str]
    label_index: int | None
    text_indices: list[int]
    joins_trailing_cells: bool  # the text is last, so unquoted delimiters are part of it


def detect_layout(table: Table, options: TableOptions, requires_label: bool) -> Layout:
    sample = table.sample
    rows = [row for row in sample if sum(bool(cell.strip()) for cell in row.cells) > 1]
    if len(rows) * 2 < len(sample):
        rows = sample
    first_rows = [list(map(normalize_cell, row.cells)) for row in rows[:_MAX_HEADER_ROWS]]
    if len(rows) == 1 and any(map(_COMMON_HEADER.fullmatch, first_rows[0])):
        raise UserError("the table has a header but no data rows")
    label_name, text_names = options.label_column or "", (options.text_column or "").split("+")
    column_names = {normalize_cell(name) for name in [label_name, *text_names]}
    columns = _collect_columns(rows)
    column_count = _count_columns(rows, columns, column_names) if table.delimiter else len(columns)
    if column_count > MAX_COLUMNS:
        raise UserError(f"the table exceeds the limit of {MAX_COLUMNS:,} columns")

    label_index = None
    if label_name:
        label_index = _resolve_column(label_name, first_rows, len(columns), "--label-column")
    if options.text_column:
        text_indices = [
            _resolve_column(name, first_rows, len(columns), "--text-column") for name in text_names
        ]
    del columns[column_count:]
    if not options.text_column:
        text_indices = [_detect_text_column(columns, len(rows), label_index, first_rows[0])]
    if label_index is None:
        label_index = _detect_label_column(
            columns, len(rows), text_indices, first_rows[0], requires_label
        )

    header_count = (
        _count_header_rows(rows, label_index, text_indices[0], column_names)
        if table.delimiter
        else 1
    )
    header = first_rows[header_count - 1] if header_count else []
    last_index = max((len(header) or column_count) - 1, label_index or 0)
    joins_trailing_cells = len(text_indices) == 1 and text_indices[0] >= last_index
    first_line = rows[header_count - 1].line_number + 1 if header_count else rows[0].line_number
    return Layout(first_line, header, label_index, text_indices, joins_trailing_cells)


def _collect_columns(rows: list[Row]) -> list[list[str]]:
    width = min(max(len(row.cells) for row in rows), MAX_COLUMNS + 1)
    columns: list[list[str]] = [[] for _ in range(width)]
    for row in rows:
        for column, cell in zip(columns, row.cells, strict=False):
            if cell and not cell.isspace() and cell not in NULL_MARKERS:
                column.append(cell)
    return columns


def _count_columns(rows: list[Row], columns: list[list[str]], column_names: set[str]) -> int:
    """Count the columns, without the overflow cells that unquoted delimiters split off the text."""
    column_count = sorted(len(row.cells) for row in rows)[len(rows) // 10]
    if column_count > MAX_COLUMNS:
        return column_count
    for row in rows[:_MAX_HEADER_ROWS]:
        for column, name in zip(columns, map(normalize_cell, row.cells), strict=False):
            if (
                _is_header(name, column_names)
                and list(map(normalize_cell, column)).count(name) == 1
            ):
                return max(column_count, len(row.cells))

    width = sorted(row.width for row in rows)[len(rows) // 10]
    has_text = any(
        not _is_categorical(cells) and not _is_metadata(cells) for cells in columns[:column_count]
    )
    for index, cells in enumerate(columns[column_count:], column_count):
        if not cells or _is_majority(cells, lambda cell: cell.startswith(" ")):
            continue  # an overflow cell starts with the space that followed the delimiter
        is_prose = _is_prose(cells)
        # A spreadsheet pads all rows to the widest, so the width alone does not prove a column.
        if is_prose:
            is_column = not has_text or (index < width and len(cells) * 20 > len(rows))
        else:
            is_column = (
                index < width
                and len(cells) > 1
                and (_is_class_column(cells) or _is_metadata(cells))
            )
        if is_column:
            column_count = index + 1
        has_text = has_text or is_prose
    return column_count


def _resolve_column(name: str, first_rows: list[list[str]], column_count: int, option: str) -> int:
    """Return the index for `name`, which is a header name or a 1-based column number."""
    if name.isdecimal() and 0 < int(name) <= column_count:
        return int(name) - 1
    for cells in first_rows:
        if normalize_cell(name) in cells:
            return cells.index(normalize_cell(name))
    expected = _format_columns(list(range(len(first_rows[0]))), first_rows[0])
    raise UserError(f"{option}: unknown column {name!r}: expected {expected}")


def _detect_text_column(
    columns: list[list[str]], row_count: int, label_index: int | None, first_row: list[str]
) -> int:
    indices = [index for index in range(len(columns)) if index != label_index] or [0]
    metadata_indices = [index for index in indices if _is_metadata(columns[index])]
    sizes = {index: sum(map(len, set(columns[index]))) for index in indices}
    indices = sorted(set(indices) - set(metadata_indices))
    prose_indices = [index for index in indices if _is_prose(columns[index])]
    max_size = max((sizes[index] for index in prose_indices), default=0)
    # Occasional notes beside the text are not a second text column.
    prose_indices = [
        index
        for index in prose_indices
        if len(columns[index]) * 10 > row_count or sizes[index] * 10 > max_size
    ]
    if len(prose_indices) > 1:
        raise UserError(
            f"the text column is ambiguous: {_format_columns(prose_indices, first_row)}; "
            f"select one with --text-column {prose_indices[-1] + 1}, or concatenate them with "
            f"--text-column {'+'.join(str(index + 1) for index in prose_indices)}"
        )
    text_indices = prose_indices or [
        index
        for index in indices
        if any(_TEXT.search(cell, 0, _MAX_SEARCH_LENGTH) for cell in _get_values(columns[index]))
        and not (metadata_indices and row_count > 1 and _is_class_column(columns[index]))
    ]
    if not text_indices:
        detail = ""
        if metadata_indices:
            names = _format_columns(metadata_indices, first_row)
            detail = f" (addresses, ids or dates in {names} are not text)"
        raise UserError(f"no text column was detected{detail}; specify one with --text-column")
    return max(text_indices, key=sizes.__getitem__)


def _detect_label_column(
    columns: list[list[str]],
    row_count: int,
    text_indices: list[int],
    first_row: list[str],
    is_required: bool,
) -> int | None:
    indices = [index for index, cells in enumerate(columns) if cells and index not in text_indices]
    dense = [index for index in indices if len(columns[index]) * 2 > row_count]
    categorical = [index for index in dense if _is_categorical(columns[index])]
    # A mostly empty column is a candidate too, unless a populated one is evidently the label.
    if not any(_has_label_name(columns[index]) for index in categorical):
        categorical = sorted(
            categorical
            + [
                index
                for index in set(indices) - set(dense)
                if len(cells := columns[index]) > 1
                and _is_class_column(cells)
                and (_count_distinct(cells) > 1 or _has_label_name(cells))
            ]
        )
    if not categorical and row_count <= 10:  # too few rows for labels to repeat
        categorical = [index for index in dense if not _is_identifier(columns[index][1:])]
    non_constant = [index for index in categorical if _count_distinct(columns[index]) > 1]
    candidates = non_constant or categorical
    if len(candidates) == 1:
        return candidates[0]
    if is_required and candidates:
        raise UserError(
            f"the label column is ambiguous: {_format_columns(candidates, first_row)}; "
            f"select one, as in --label-column {candidates[0] + 1}"
        )
    if is_required:
        raise UserError(
            "no label column was detected; for a table, specify it with --label-column; "
            "for mail or text of one class, use CLASS=PATH"
        )
    return None


def _count_header_rows(
    rows: list[Row], label_index: int | None, text_index: int, column_names: set[str]
) -> int:
    """Count the title and header rows: leading rows whose label occurs in no other row."""
    column_index = text_index if label_index is None else label_index
    labels = [normalize_cell(get_cell(row.cells, column_index)) for row in rows]
    label_counts = Counter(labels)
    header_count = 0
    for index, row in enumerate(rows[: min(_MAX_HEADER_ROWS, len(rows) - 1)]):
        text = normalize_cell(get_cell(row.cells, text_index))
        is_unique = label_counts[labels[index]] == 1
        if _is_header(text, column_names) or (
            is_unique and _is_header(labels[index], column_names)
        ):
            return index + 1
        if label_index is None or labels[index] in ("ham", "spam") or not is_unique:
            break
        if len(text.split(maxsplit=3)) <= 3 and len(label_counts) * 2 <= len(rows) + 1:
            header_count = index + 1
    return header_count


def _is_header(name: str, column_names: set[str]) -> bool:
    is_column_name = name and name in column_names and not name.isdecimal()
    return bool(_COMMON_HEADER.fullmatch(name) or is_column_name)


def _has_label_name(cells: list[str]) -> bool:
    return not {"label", "class", "ham", "spam"}.isdisjoint(map(normalize_cell, cells))


def _get_values(cells: list[str]) -> list[str]:
    """Return `cells` without the first, which may be a header, unless it is the only one."""
    return cells[1:] or cells


def _count_distinct(cells: list[str]) -> int:
    return len({cell.strip().strip("\"'").strip().lower() for cell in cells[1:]})


def _is_majority(cells: list[str], predicate: Callable[[str], object]) -> bool:
    return sum(bool(predicate(cell)) for cell in cells) * 2 > len(cells)


def _is_categorical(cells: list[str]) -> bool:
    return _count_distinct(cells) <= min(max(len(cells) // 2, 1), MAX_CLASSES)


def _is_class_column(cells: list[str]) -> bool:
    """Return whether `cells` are single ASCII words that repeat or name a class."""
    are_words = _is_majority(
        _get_values(cells), lambda cell: cell.isascii() and " " not in cell.strip()
    )
    return are_words and (_is_categorical(cells) or _has_label_name(cells))


def _is_prose(cells: list[str]) -> bool:
    has_words = _is_majority(cells, lambda cell: _PROSE.search(cell, 0, _MAX_SEARCH_LENGTH))
    return has_words and not _is_categorical(cells)


def _is_metadata(cells: list[str]) -> bool:
    """Return whether most of `cells` are addresses, ids or dates."""
    return _is_majority(
        _get_values(cells),
        lambda cell: (
            len(cell) <= _MAX_METADATA_LENGTH
            and any(
                pattern.fullmatch(cell.strip()) for pattern in (_IDENTIFIER, _ADDRESS_LIST, _DATE)
            )
        ),
    )


def _is_identifier(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) > 2 and all(re.search(r"\d", cell) for cell in cells)


def _format_columns(indices: list[int], first_row: list[str]) -> str:
    return " or ".join(
        f"column {index + 1} ({get_cell(first_row, index)[:20]!r})" for index in indices[:10]
    )


def get_cell(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) and cells[index] not in NULL_MARKERS else ""


def normalize_cell(cell: str) -> str:
    return cell.strip().strip("\"'").strip()[:_MAX_NAME_LENGTH].lower()
