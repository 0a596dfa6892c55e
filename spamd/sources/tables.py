"""Read the rows of a table as items."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from spamd.errors import UserError
from spamd.sources.item import SourceItem, TableOptions
from spamd.sources.rows import Table, parse_table
from spamd.sources.table_layout import Layout, detect_layout, get_cell, normalize_cell
from spamd.storage.class_names import normalize_class_name
from spamd.storage.digest import compute_message_digest

MAX_LABELLED_ROWS = 2_000_000  # the digest of each stays in memory, to number the repeats
MAX_WORDS = 2_000_000  # computing a digest allocates an object for each word


def read_table(
    path: str,
    chunks: Iterator[bytes],
    options: TableOptions,
    label: str,
    labelled: bool,
    skip_counts: Counter[str],
) -> Iterator[SourceItem]:
    """Yield an item for each data row.

    If `label` is set, the label column is optional, and rows of other classes are skipped.
    """
    try:
        table = parse_table(chunks, options.encoding)
        if table.sample:
            layout = detect_layout(table, options, labelled and not label)
            yield from _read_items(path, table, layout, label, labelled, skip_counts)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _read_items(
    path: str,
    table: Table,
    layout: Layout,
    expected_label: str,
    labelled: bool,
    skip_counts: Counter[str],
) -> Iterator[SourceItem]:
    repeats: dict[bytes, int] = {}
    for row_count, (line_number, cells, _) in enumerate(table.rows, 1):
        if labelled and row_count > MAX_LABELLED_ROWS:
            raise UserError(
                f"the table exceeds the limit of {MAX_LABELLED_ROWS:,} rows; split the file"
            )
        label = expected_label
        if line_number < layout.first_data_line or (
            len(cells) == len(layout.header) and list(map(normalize_cell, cells)) == layout.header
        ):
            skip_counts["title or header row"] += line_number > 0
            continue
        if layout.joins_trailing_cells and len(cells) > layout.text_indices[0] + 1:
            text = table.delimiter.join(cells[layout.text_indices[0] :]).strip()
        else:
            text = "\n".join([get_cell(cells, index) for index in layout.text_indices]).strip()
        if len(text) > MAX_WORDS and len(text.split(maxsplit=MAX_WORDS)) > MAX_WORDS:
            raise UserError(
                f"line {line_number}: the text exceeds the limit of {MAX_WORDS:,} words"
            )
        if labelled and layout.label_index is not None and text:
            try:
                label = _parse_label(normalize_cell(get_cell(cells, layout.label_index)))
            except UserError as error:
                raise UserError(f"line {line_number}: {error}") from None
        if not text or (labelled and not label):
            skip_counts["row with no class or no text"] += 1
        elif expected_label and label != expected_label:
            skip_counts[f"row of a class other than {expected_label}"] += 1
        elif not labelled:
            yield SourceItem(f"{path}:{line_number}", text)
        else:
            digest = compute_message_digest(text)
            repeat = repeats[digest] = repeats.get(digest, -1) + 1
            yield SourceItem(f"{path}:{line_number}", text, label, repeat)


@lru_cache(maxsize=1024)
def _parse_label(cell: str) -> str:
    name = unicodedata.normalize("NFKC", cell).rstrip(".")
    return name and normalize_class_name(name)
