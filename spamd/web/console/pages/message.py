"""One message: its verdicts, their explanation, and the text of spam and unsure mail."""

from aiohttp import web

from spamd.errors import UserError
from spamd.features.zones import extract_body
from spamd.model.verdict import UNSURE
from spamd.pipeline.history_row import HistoryRow
from spamd.pipeline.history_service import HistoryMessage, HistoryService
from spamd.storage.errors import StoreUnavailableError
from spamd.web.console.errors import PageError
from spamd.web.console.page import Page, Route

_REASONS = {
    "model": "The model's score",
    "correction": "A near copy was corrected",
    "allowed": "The sender is allowed",
    "blocked": "The sender is blocked",
    "correspondent": "The recipient wrote to the sender",
}


def show_message(page: Page) -> web.Response:
    """A POST, which no other site's link can cause, also opens the text."""
    with HistoryService(page.config) as history:
        row, rows = _find_message(history, page.request.match_info["id"])
        explained = history.explain_row(row.id) if row.has_text else None
        may_open, document = _may_open_text(page, row), None
        if page.request.method == "POST":
            if not may_open:
                raise PageError(403, "The console shows the text of spam and unsure mail only.")
            if document := history.get_document(row.id):
                page.audit("open text", row.id)
    return page.render(
        "message.html",
        row=row,
        rows=rows,
        reasons=_REASONS,
        explained=explained,
        may_open=may_open,
        document=document,
        text=extract_body(document.parts)[0] if document else "",
    )


def _find_message(history: HistoryService, row_id: str) -> HistoryMessage:
    try:
        return history.get_message(row_id)
    except StoreUnavailableError:
        raise
    except UserError:
        raise PageError(404, "The history has no such message. It may have expired.") from None


def _may_open_text(page: Page, row: HistoryRow) -> bool:
    """Marking good mail as spam does not open it, and marking spam as good mail closes it."""
    classes = filter(None, (row.verdict, row.corrected_class))
    return all(name == UNSURE or page.config.model.is_unwanted(name) for name in classes)


routes = [Route(method, "/messages/{id}", show_message) for method in ("GET", "POST")]
