"""The sender lists: search, add, remove, import and export."""

from typing import cast

from aiohttp import web

from spamd.policy.sender_files import ImportDefaults
from spamd.policy.sender_patterns import create_scope
from spamd.policy.sender_service import SenderService
from spamd.storage.sender_index import Action, Scope
from spamd.storage.senders import SenderQuery
from spamd.web.console.errors import PageError
from spamd.web.console.page import Notice, Page, Route, format_count

PAGE_SIZE = 50


def show_senders(page: Page) -> web.Response:
    offset = (page.get_page_number() - 1) * PAGE_SIZE
    with SenderService(page.config) as service:
        entries, total_count = service.list_entries(_parse_query(page), offset, PAGE_SIZE)
    has_more = offset + PAGE_SIZE < total_count
    return page.render("senders.html", entries=entries, total_count=total_count, has_more=has_more)


def export_senders(page: Page) -> web.Response:
    with SenderService(page.config) as service:
        return page.send_csv("senders", service.export_list(_parse_query(page), "csv"))


def add_sender(page: Page) -> web.Response:
    action, pattern, scope = page.get_field("action"), page.get_field("pattern"), _parse_scope(page)
    is_unverified = action == "allow" and "unverified" in page.form
    with SenderService(page.config) as service:
        entry = service.add_entry(action, pattern, scope, is_unverified=is_unverified)
    detail = _describe_entry(entry.pattern, scope) + ", unverified" * is_unverified
    page.audit(f"{action} sender", detail)
    text = f"{action.capitalize()}ed {detail}."
    if action == "allow" and not is_unverified:
        text += " That applies to mail with its domain's DKIM signature."
    return page.redirect("/senders", Notice(text))


def remove_sender(page: Page) -> web.Response:
    pattern, scope = page.get_field("pattern"), _parse_scope(page)
    detail = _describe_entry(pattern, scope)
    if not page.is_confirmed:
        text = "The entry will no longer decide the verdict of this sender's mail."
        return page.render_confirmation(f"Remove {detail}?", text, "Remove", "/senders")
    with SenderService(page.config) as service:
        if not service.remove_entry(pattern, scope):
            raise PageError(404, f"There is no entry of {detail}.")
    page.audit("remove sender", detail)
    return page.redirect("/senders", Notice(f"Removed {detail}."))


def import_senders(page: Page) -> web.Response:
    if not (content := page.uploads.get("file")):
        raise PageError(400, "Choose a file that is not empty.")
    defaults = ImportDefaults(_parse_action(page.form.get("action", "")), _parse_scope(page))
    with SenderService(page.config) as service:
        summary = service.import_list(content, defaults)
    detail = f"{format_count(summary.changed, 'sender')}; {summary.unchanged:,} already listed"
    page.audit("import senders", detail)
    return page.redirect("/senders", Notice(f"Imported {detail}."))


def _parse_query(page: Page) -> SenderQuery:
    return SenderQuery(page.query.get("search", ""), _parse_action(page.query.get("action", "")))


def _parse_action(text: str) -> Action | None:
    if text not in ("", "allow", "block"):
        raise PageError(400, f"Invalid action {text!r}: expected allow or block.")
    return cast(Action, text) if text else None


def _parse_scope(page: Page) -> Scope:
    """The `scope` field is a user, @ and a recipient domain, or empty for everyone."""
    text = page.form.get("scope", "").strip()
    return create_scope(domain=text) if text.startswith("@") else create_scope(text or None)


def _describe_entry(pattern: str, scope: Scope) -> str:
    return f"{pattern} for {scope.user or scope.domain or 'everyone'}"


routes = [
    Route("GET", "/senders", show_senders),
    Route("GET", "/senders.csv", export_senders),
    Route("POST", "/senders/add", add_sender),
    Route("POST", "/senders/remove", remove_sender),
    Route("POST", "/senders/import", import_senders),
]
