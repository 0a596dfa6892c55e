"""Volume, corrections and health, and the next steps of a new site."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from aiohttp import web

from spamd import metrics as catalog
from spamd.evaluation.chart import Axis, Chart
from spamd.pipeline.history_service import HistoryService
from spamd.storage import console_accounts, model_registry
from spamd.storage.history.totals import VolumeInterval
from spamd.web.console.errors import PageError
from spamd.web.console.page import Page, Route


class Period(NamedTuple):
    title: str
    day_count: int
    interval_hours: int
    intervals_per_tick: int
    tick_format: str


class HealthCheck(NamedTuple):
    subject: str
    is_ok: bool
    text: str


class LabelledAxis(Axis):
    labels: dict[float, str]

    def format_tick(self, tick: float) -> str:
        return self.labels.get(tick, "")


PERIODS = {
    "day": Period("24 hours", 1, 1, 4, "%H:%M"),
    "week": Period("7 days", 7, 6, 4, "%a %-d"),
    "month": Period("30 days", 30, 24, 5, "%-d %b"),
}
_TONES = ("ham", "unsure", "spam")  # from the bottom of a bar to its top


def show_overview(page: Page) -> web.Response:
    if not (period := PERIODS.get(page.query.get("period", "week"))):
        raise PageError(400, f"Invalid period: expected one of {', '.join(PERIODS)}.")
    since = _get_start_time(page, period)
    with HistoryService(page.config) as history:
        intervals = history.count_volume(since, interval_hours=period.interval_hours)
        corrections = history.count_corrections(since)
    directions: Counter[tuple[str, str]] = Counter()
    for (verdict, class_name), count in corrections.items():
        directions[page.get_tone(verdict), page.get_tone(class_name)] += count
    totals = _count_by_tone(page, sum((each.counts for each in intervals), Counter()))
    return page.render(
        "overview.html",
        periods=PERIODS,
        period=period,
        totals=totals,
        directions=directions,
        chart=_build_volume_chart(page, period, intervals) if totals else None,
        checks=list(_check_health(page)),
        has_model=bool(model_registry.get_base(page.store)),
        has_accounts=bool(console_accounts.list_accounts(page.store)),
    )


def _get_start_time(page: Page, period: Period) -> float:
    """The present hour or day is the period's last."""
    if period.day_count == 1:
        return (time.time() // 3600 - 23) * 3600
    midnight = datetime.now(page.time_zone).replace(hour=0, minute=0, second=0, microsecond=0)
    return (midnight - timedelta(days=period.day_count - 1)).timestamp()


def _count_by_tone(page: Page, counts: Counter[str]) -> Counter[str]:
    return sum((Counter({page.get_tone(name): count}) for name, count in counts.items()), Counter())


def _build_volume_chart(page: Page, period: Period, intervals: list[VolumeInterval]) -> Chart:
    interval_count = period.day_count * 24 // period.interval_hours
    x_axis = LabelledAxis(
        f"{period.interval_hours} h per bar",
        range(0, interval_count + 1, period.intervals_per_tick),
    )
    x_axis.labels = {}
    for tick in x_axis.ticks[:-1]:
        # Two hours into a day, a date is right across a change of the UTC offset.
        hours = tick * period.interval_hours + 2 * (period.day_count > 1)
        tick_time = datetime.fromtimestamp(intervals[0].start + hours * 3600, page.time_zone)
        x_axis.labels[tick] = tick_time.strftime(period.tick_format)
    min_step = max(max(each.counts.total() for each in intervals) / 4, 1)
    magnitude = 10 ** math.floor(math.log10(min_step))
    step = math.ceil(min_step / magnitude) * magnitude
    chart = Chart(x_axis, Axis("messages", range(0, 4 * step + 1, step)))
    for index, interval in enumerate(intervals):
        counts = _count_by_tone(page, interval.counts)
        height = counts.total()
        for tone in reversed(_TONES):  # each bar covers the lower part of the one before
            if counts[tone]:
                chart.add_bar(index + 0.12, index + 0.88, height, tone)
            height -= counts[tone]
    for tone in _TONES:
        chart.add_legend_entry(tone, tone)
    return chart


def _check_health(page: Page) -> Iterator[HealthCheck]:
    series = page.state.metrics.sum_slots()

    def list_values(metric: catalog.Metric) -> list[int]:
        return [int(cells[0]) for (each, _), cells in series.items() if each is metric]

    worker_count, expected_count = sum(list_values(catalog.WORKERS)), page.config.workers
    text = f"{worker_count} of {expected_count} serving"
    yield HealthCheck("Workers", worker_count == expected_count, text)
    for subject, gauge, ok_text, error_text in (
        ("Config", catalog.CONFIG_OK, "Loaded", "The last reload was rejected"),
        ("Model file", catalog.MODEL_FILE_OK, "Loaded", "Rejected; the last valid one serves"),
        ("Learning", catalog.LEARNING_OK, "Running", "Corrections cannot be published"),
        ("Recording", catalog.WRITER_OK, "Running", "The database fails"),
    ):
        is_ok = all(list_values(gauge))
        yield HealthCheck(subject, is_ok, ok_text if is_ok else f"{error_text}; see the log")
    for subject, counter in (
        ("Dropped records", catalog.RECORDS_DROPPED),
        ("Process restarts", catalog.RESTARTS),
    ):
        count = sum(list_values(counter))
        yield HealthCheck(subject, not count, f"{count:,} since the start" if count else "None")


routes = [Route("GET", "/", show_overview)]
