"""Deleting from the history: by age, by size, and by user."""

from collections.abc import Collection
from itertools import batched

import sqlalchemy as sa

from spamd.storage.history import ids
from spamd.storage.history.database import HistoryDatabase
from spamd.storage.history.schema import counts, links, rows, sizes, subjects, texts
from spamd.storage.history.totals import SECONDS_PER_HOUR
from spamd.storage.store import PAGE_SIZE

_ROWS_PER_STEP = 5000


def measure_size(history: HistoryDatabase) -> int:
    """Return the estimated bytes of all rows and text."""
    found = history.query(sa.select(sa.func.sum(sizes.c.row_bytes + sizes.c.text_bytes)))
    return int(found[0][0] or 0) if found else 0


def delete_expired(history: HistoryDatabase) -> bool:
    """Delete some of what is too old or over the size cap. Return whether more remains."""
    if not history.has_tables():
        return False
    text_cutoff, row_cutoff = _find_size_cutoffs(history)
    row_cutoff = max(row_cutoff, history.get_row_cutoff())
    text_cutoff = max(text_cutoff, row_cutoff, history.get_text_cutoff())
    text_step_end = _find_step_end(history, texts, text_cutoff)
    row_step_end = _find_step_end(history, rows, row_cutoff)
    oldest_hour = int(ids.get_timestamp(row_step_end) // SECONDS_PER_HOUR)
    has_expired_text = sizes.c.slice < text_step_end >> ids.SLICE_SHIFT
    statements = [
        texts.delete().where(texts.c.id < text_step_end),
        sizes.update().where(has_expired_text, sizes.c.text_bytes > 0).values(text_bytes=0),
        *(table.delete().where(table.c.id < row_step_end) for table in (rows, subjects, links)),
        sizes.delete().where(sizes.c.slice < row_step_end >> ids.SLICE_SHIFT),
        counts.delete().where(counts.c.hour < oldest_hour),
    ]
    with history.write():
        for statement in statements:
            history.database.execute(statement)
    return text_step_end < text_cutoff or row_step_end < row_cutoff


def list_address_keys(history: HistoryDatabase) -> set[str]:
    """Return every distinct recipient and login."""
    queries = [
        sa.select(column).where(column.is_not(None)).distinct()
        for column in (rows.c.recipient_key, rows.c.login)
    ]
    return {key for query in queries for (key,) in history.query(query)}


def delete_addresses(history: HistoryDatabase, keys: Collection[str]) -> int:
    """Delete the rows of mail to or from these addresses and logins, and the text of those
    messages, whoever else received them. Return the number of rows."""
    columns = rows.c["recipient_key", "login", "sender_key", "from_key"]
    query = sa.select(rows.c.id, rows.c.message_key)
    found = history.query(query.where(sa.or_(*(column.in_(keys) for column in columns))))
    for page in batched(found, PAGE_SIZE, strict=False):
        row_ids, message_keys = zip(*page, strict=True)
        with history.write():
            for table, values in (rows, row_ids), (subjects, row_ids), (texts, message_keys):
                history.database.execute(table.delete().where(table.c.id.in_(values)))
    if history.has_tables():
        with history.write():  # the volume keeps their counts, without the login
            delete = counts.delete().where(counts.c.login.in_(keys)).returning(counts)
            totals = [
                (hour, verdict, "", *sums) for hour, verdict, _, *sums in history.query(delete)
            ]
            history.add_totals(counts, totals)
    return len(found)


def _find_step_end(history: HistoryDatabase, table: sa.Table, cutoff: int) -> int:
    query = sa.select(table.c.id).where(table.c.id < cutoff).order_by(table.c.id)
    found = history.query(query.offset(_ROWS_PER_STEP).limit(1))
    return int(found[0].id) if found else cutoff


def _find_size_cutoffs(history: HistoryDatabase) -> list[int]:
    """Return the ids below which text, and rows, must go to stay under history.max_size_mb."""
    excess = measure_size(history) - history.settings.max_size_mb * 2**20
    cutoffs = [0, 0]
    for index, column in enumerate(sizes.c["text_bytes", "row_bytes"]):
        query = sa.select(sizes.c.slice, column).where(column > 0).order_by(sizes.c.slice)
        for slice_index, byte_count in history.query(query) if excess > 0 else ():
            cutoffs[index], excess = (slice_index + 1) << ids.SLICE_SHIFT, excess - byte_count
            if excess <= 0:
                break
    return cutoffs
