"""The audit log."""

from datetime import datetime

from aiohttp import web

from spamd.storage import audit_log
from spamd.web.console.page import Page, Route
from spamd.web.console.rendering import format_csv

PAGE_SIZE, MAX_EXPORT_ROWS = 100, 10_000


def show_audit_log(page: Page) -> web.Response:
    number = page.get_page_number()
    entries = audit_log.read_entries(page.store, PAGE_SIZE + 1, (number - 1) * PAGE_SIZE)
    return page.render("audit.html", entries=entries[:PAGE_SIZE], has_more=len(entries) > PAGE_SIZE)


def export_audit_log(page: Page) -> web.Response:
    rows = [
        (datetime.fromtimestamp(time, page.time_zone).isoformat(" ", "seconds"), *fields)
        for time, *fields in audit_log.read_entries(page.store, MAX_EXPORT_ROWS)
    ]
    return page.send_csv("audit", format_csv([audit_log.AuditEntry._fields, *rows]))


routes = [Route("GET", "/audit", show_audit_log), Route("GET", "/audit.csv", export_audit_log)]
