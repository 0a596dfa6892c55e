"""Reading the history's rows and text. Rows come newest first."""

from collections.abc import Collection, Iterator
from itertools import batched, chain, islice
from typing import Any, NamedTuple

import sqlalchemy as sa

from spamd.message.document import Document
from spamd.storage.digest import compute_message_digest
from spamd.storage.history import ids
from spamd.storage.history.database import HistoryDatabase
from spamd.storage.history.header_summary import to_address_key
from spamd.storage.history.schema import rows, subjects, texts
from spamd.storage.labels import Condition, decode_document
from spamd.storage.store import PAGE_SIZE, to_storable_text

_MAX_WINDOW_PERIODS = 128  # one statement holds SQLite's read lock for no longer than this takes

type RowQuery = sa.Select[*tuple[Any, ...]]


class HistoryFilter(NamedTuple):
    """Selects the rows that meet every criterion that is neither None nor empty."""

    recipient: str | None = None  # an address, or @DOMAIN
    sender: str | None = None  # likewise, in the envelope or From; "<>" is the null sender
    subject: str | None = None  # a substring, in any letter case
    queue_id: str | None = None
    class_name: str | None = None  # the verdict
    since: float | None = None
    until: float | None = None  # exclusive
    login: str | None = None
    reason: str | None = None


class StoredText(NamedTuple):
    digest: bytes
    document: Document


def search_rows(
    history: HistoryDatabase, criteria: HistoryFilter, before_id: int, limit: int
) -> list[Any]:
    """Return up to `limit` matching rows with ids below `before_id`."""
    criteria = HistoryFilter._make(
        to_storable_text(x.strip()) if isinstance(x, str) else x for x in criteria
    )
    first_id = ids.get_first_id(criteria.since or 0)
    if criteria.until is not None:
        before_id = min(before_id, ids.get_first_id(criteria.until))
    query = sa.select(rows).where(*_build_scan_conditions(criteria))
    key_groups = _list_key_groups(criteria)
    has_subject = None
    if criteria.subject:
        find = sa.func.strpos if history.is_shared else sa.func.instr
        has_subject = find(subjects.c.folded_subject, criteria.subject.casefold()) > 0
    if has_subject is not None and key_groups:
        query = query.where(subjects.c.id == rows.c.id, has_subject)

    def read_window(window: range) -> Iterator[Any]:
        if key_groups:
            return _read_by_keys(history, query.limit(limit), window, key_groups)
        if has_subject is not None:
            return _read_by_subject(history, query, window, has_subject)
        page = query.where(rows.c.id.between(window.start, window[-1])).limit(limit)
        return iter(history.query(page.order_by(rows.c.id.desc())))

    windows = _list_windows(history, first_id, before_id)
    return list(islice(chain.from_iterable(map(read_window, windows)), limit))


def _read_by_keys(
    history: HistoryDatabase, query: RowQuery, window: range, key_groups: list[list[Condition]]
) -> Iterator[Any]:
    hidden_id = rows.c.id + 0  # so that the planner does not choose the primary key
    first_group, *other_groups = key_groups
    query = query.where(hidden_id.between(window.start, window[-1]), _is_in_periods(window))
    query = query.where(*(sa.or_(*group) for group in other_groups)).order_by(hidden_id.desc())
    found = [row for condition in first_group for row in history.query(query.where(condition))]
    return iter(sorted(found, key=lambda row: -row.id))


def _read_by_subject(
    history: HistoryDatabase, query: RowQuery, window: range, has_subject: Condition
) -> Iterator[Any]:
    """This is no join, since PostgreSQL would then scan the wide table too."""
    is_in_window = subjects.c.id.between(window.start, window[-1])
    matches = history.query(sa.select(subjects.c.id).where(is_in_window, has_subject))
    row_ids = sorted((row_id for (row_id,) in matches), reverse=True)
    for page in batched(row_ids, PAGE_SIZE, strict=False):
        yield from history.query(query.where(rows.c.id.in_(page)).order_by(rows.c.id.desc()))


def find_fingerprints(
    history: HistoryDatabase, fingerprints: Collection[int]
) -> set[tuple[int, int]]:
    """Return the fingerprint and key of each message that has one of `fingerprints`."""
    query = sa.select(rows.c.fingerprint, rows.c.message_key)
    query = query.where(rows.c.fingerprint.in_(fingerprints))
    return {
        tuple(row)
        for window in _list_windows(history, 0, ids.MAX_ID)
        for row in history.query(query.where(_is_in_periods(window)))
    }


def read_message_rows(history: HistoryDatabase, row_id: int) -> list[Any]:
    """Return the rows of the message that has this row, in the order of its recipients."""
    found = history.query(sa.select(rows.c.message_key).where(rows.c.id == row_id))
    if not found or row_id < history.get_row_cutoff():
        return []
    query = sa.select(rows).where(is_row_of(sa.literal(found[0].message_key, sa.BigInteger)))
    return history.query(query.order_by(rows.c.id))


def is_row_of(key: sa.ColumnElement[int]) -> Condition:
    """Select a message's rows by their primary key."""
    return rows.c.id.between(key, key.bitwise_or(ids.SEQUENCE_MASK)) & (rows.c.message_key == key)


def read_text(history: HistoryDatabase, key: int) -> StoredText | None:
    query = sa.select(texts).where(texts.c.id == key, texts.c.id >= history.get_text_cutoff())
    if not (found := history.query(query)):
        return None
    [(_, digest, data)] = found
    if digest:
        return StoredText(digest, decode_document(data))
    return StoredText(compute_message_digest(data), Document.parse(data))


def find_keys_with_text(history: HistoryDatabase, keys: Collection[int]) -> set[int]:
    cutoff = history.get_text_cutoff()
    return {
        key
        for page in batched((key for key in keys if key >= cutoff), PAGE_SIZE, strict=False)
        for (key,) in history.query(sa.select(texts.c.id).where(texts.c.id.in_(page)))
    }


def _list_windows(history: HistoryDatabase, first_id: int, before_id: int) -> Iterator[range]:
    """Yield growing ranges of ids, newest first: most searches fill a page from recent mail."""
    extremes = [sa.select(f(rows.c.id)).scalar_subquery() for f in (sa.func.min, sa.func.max)]
    [(min_id, max_id)] = history.query(sa.select(*extremes)) or [(None, None)]
    if min_id is None:
        return
    first_id = max(first_id, min_id, history.get_row_cutoff())
    stop, period_count = min(before_id, max_id + 1), 2
    while stop > first_id:
        start = max(stop - (period_count << ids.PERIOD_SHIFT), first_id)
        yield range(start, stop)
        stop, period_count = start, min(period_count * 4, _MAX_WINDOW_PERIODS)


def _is_in_periods(window: range) -> Condition:
    periods = range(window.start >> ids.PERIOD_SHIFT, (window[-1] >> ids.PERIOD_SHIFT) + 1)
    return rows.c.period.in_(periods)


def _list_key_groups(criteria: HistoryFilter) -> list[list[Condition]]:
    """Return the conditions that have an index. A row must meet one of each group."""
    groups = [[rows.c.queue_id == criteria.queue_id]] if criteria.queue_id else []
    for columns, value in _list_address_criteria(criteria):
        if not value.startswith("@"):
            groups.append([column == to_address_key(value) for column in columns])
    return groups


def _build_scan_conditions(criteria: HistoryFilter) -> list[Condition]:
    comparisons = [(rows.c.verdict, criteria.class_name), (rows.c.reason, criteria.reason)]
    conditions = [column == value.lower() for column, value in comparisons if value]
    for columns, value in _list_address_criteria(criteria):
        if value.startswith("@"):
            matches = [column.endswith(value.lower(), autoescape=True) for column in columns]
            conditions.append(sa.or_(*matches))
    return conditions


def _list_address_criteria(criteria: HistoryFilter) -> list[tuple[list[sa.Column[str]], str]]:
    pairs = [
        ([rows.c.sender_key, rows.c.from_key], criteria.sender),
        ([rows.c.recipient_key], criteria.recipient),
        ([rows.c.login], criteria.login),
    ]
    return [(columns, value) for columns, value in pairs if value]
