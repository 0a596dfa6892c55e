"""Totals of the history's rows, read from their hourly counts."""

from collections import Counter, defaultdict
from typing import NamedTuple

import sqlalchemy as sa

from spamd.storage.history import ids
from spamd.storage.history.database import HistoryDatabase
from spamd.storage.history.schema import counts
from spamd.storage.labels import Condition

SECONDS_PER_HOUR = 3600


class VolumeInterval(NamedTuple):
    start: float
    counts: Counter[str]  # rows, by verdict


class LoginTotals(NamedTuple):
    login: str
    row_count: int
    unwanted_count: int


def count_volume(
    history: HistoryDatabase, since: float, until: float, interval_hours: int
) -> list[VolumeInterval]:
    """Return every interval from the hour of `since` to that of `until`, empty ones too."""
    first_hour, last_hour = int(since // SECONDS_PER_HOUR), int(until // SECONDS_PER_HOUR)
    query = sa.select(counts.c.hour, counts.c.verdict, sa.func.sum(counts.c.row_count))
    query = query.where(_is_since(history, since), counts.c.hour <= last_hour)
    totals: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for hour, verdict, row_count in history.query(query.group_by(counts.c.hour, counts.c.verdict)):
        totals[hour - (hour - first_hour) % interval_hours][verdict] += int(row_count)
    hours = range(first_hour, last_hour + 1, interval_hours)
    return [VolumeInterval(hour * SECONDS_PER_HOUR, totals[hour]) for hour in hours]


def count_by_login(history: HistoryDatabase, since: float) -> list[LoginTotals]:
    """Return the logins that sent unwanted mail, those with the most first."""
    unwanted_count = sa.func.sum(counts.c.unwanted_count)
    query = sa.select(counts.c.login, sa.func.sum(counts.c.row_count), unwanted_count)
    query = query.where(_is_since(history, since), counts.c.login != "").group_by(counts.c.login)
    query = query.having(unwanted_count > 0).order_by(unwanted_count.desc(), counts.c.login)
    return [LoginTotals(login, int(x), int(y)) for login, x, y in history.query(query)]


def _is_since(history: HistoryDatabase, since: float) -> Condition:
    since = max(since, ids.get_timestamp(history.get_row_cutoff()))
    return counts.c.hour >= int(since // SECONDS_PER_HOUR)
