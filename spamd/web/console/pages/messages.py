"""Searching the history, and correcting its messages."""

from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec
from aiohttp import web

from spamd.pipeline.history_service import HistoryService, UndoEntry
from spamd.storage.history.search import HistoryFilter
from spamd.web.console.errors import PageError
from spamd.web.console.page import Notice, Page, Route, format_count
from spamd.web.console.rendering import format_csv

PAGE_SIZE, MAX_EXPORT_ROWS = 50, 10_000
SOURCE = "console"  # of its labels

_CSV_COLUMNS = (
    *("id", "time", "sender", "recipient", "from", "subject", "message_id", "queue_id", "login"),
    *("class", "probability", "reason", "model", "result"),
)


def show_messages(page: Page) -> web.Response:
    criteria, before = _parse_filter(page), page.query.get("before")
    with HistoryService(page.config) as history:
        rows, next_before = history.search_rows(criteria, before=before, limit=PAGE_SIZE)
    return page.render("messages.html", rows=rows, next_before=next_before, criteria=criteria)


def export_messages(page: Page) -> web.Response:
    with HistoryService(page.config) as history:
        rows, _ = history.search_rows(_parse_filter(page), limit=MAX_EXPORT_ROWS)
    page.audit("export messages", format_count(len(rows), "row"))
    cells = ([fields[key] for key in _CSV_COLUMNS] for fields in (row.to_json() for row in rows))
    return page.send_csv("messages", format_csv([_CSV_COLUMNS, *cells]))


def correct_messages(page: Page) -> web.Response:
    """A `row` field holds one id, or several with spaces between them."""
    if not (row_ids := " ".join(page.form.getall("row", [])).split()):
        return page.redirect("/messages", Notice("Select a message first.", is_error=True))
    class_name, for_recipient = page.get_field("class"), page.form.get("scope") == "recipient"
    with HistoryService(page.config) as history:
        result = history.learn_rows(row_ids, class_name, source=SOURCE, for_recipient=for_recipient)
    corrected_ids = [row_id for row_id in row_ids if row_id not in result.errors]
    outcome = f"as {class_name} for {'the recipient' if for_recipient else 'everyone'}"
    sentences = []
    if corrected_ids:
        page.audit("correct", f"{outcome}: {_join_ids(corrected_ids)}")
        sentences.append(f"Corrected {format_count(len(corrected_ids), 'message')} {outcome}.")
    if result.errors:
        sentences.append(f"Skipped {len(result.errors):,}: {next(iter(result.errors.values()))}.")
    undo_path = "/messages/undo" if result.undo_entries else ""
    undo_fields = [("entries", msgspec.json.encode(result.undo_entries).decode())]
    notice = Notice(" ".join(sentences), bool(result.errors), undo_path, undo_fields)
    return page.redirect("/messages", notice)


def undo_correction(page: Page) -> web.Response:
    try:
        entries = msgspec.json.decode(page.get_field("entries"), type=list[UndoEntry])
    except msgspec.MsgspecError as error:
        raise PageError(400, f"The field 'entries' is invalid: {error}.") from None
    with HistoryService(page.config) as history:
        history.undo_learning(entries, source=SOURCE)
    page.audit("undo correction", _join_ids(entry.id for entry in entries))
    return page.redirect("/messages", Notice("The correction was undone."))


def _join_ids(row_ids: Iterable[str]) -> str:
    return " ".join(dict.fromkeys(row_ids))


def _parse_filter(page: Page) -> HistoryFilter:
    get = page.query.get
    return HistoryFilter(
        recipient=get("recipient"),
        sender=get("sender"),
        subject=get("subject"),
        queue_id=get("queue_id"),
        class_name=get("class"),
        since=_parse_time(page, "since"),
        until=_parse_time(page, "until"),
        login=get("login"),
    )


def _parse_time(page: Page, name: str) -> float | None:
    """A time with no UTC offset is in the viewer's zone."""
    if not (text := page.query.get(name)):
        return None
    try:
        parsed = datetime.fromisoformat(text)
        return parsed.replace(tzinfo=parsed.tzinfo or page.time_zone).astimezone(UTC).timestamp()
    except ValueError, OverflowError:
        message = f"Invalid {name} {text!r}: expected a time such as 2027-03-31T14:00."
        raise PageError(400, message) from None


routes = [
    Route("GET", "/messages", show_messages),
    Route("GET", "/messages.csv", export_messages),
    Route("POST", "/messages/correct", correct_messages),
    Route("POST", "/messages/undo", undo_correction),
]
