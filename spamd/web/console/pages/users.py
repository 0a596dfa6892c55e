"""Users' corrections and outgoing spam: suspend, resume, undo and erase."""

import time

from aiohttp import web

from spamd.pipeline.history_service import HistoryService
from spamd.storage.labels import count_labels
from spamd.storage.selection import Selection
from spamd.training import user_service
from spamd.web.console import tasks
from spamd.web.console.page import Notice, Page, Route, format_count, parse_integer

PAGE_SIZE = 50
OUTGOING_DAYS = 7
_DAY_SECONDS = 86400


def show_users(page: Page) -> web.Response:
    search, offset = page.query.get("search", "").strip(), (page.get_page_number() - 1) * PAGE_SIZE
    users = [each for each in user_service.list_users(page.service) if search.lower() in each.user]
    users.sort(key=lambda each: (-each.disputed, -each.changes_today, -each.labels))
    with HistoryService(page.config) as history:
        logins = history.count_outgoing_spam(time.time() - OUTGOING_DAYS * _DAY_SECONDS)
    return page.render(
        "users.html",
        users=users[offset : offset + PAGE_SIZE],
        has_more=len(users) > offset + PAGE_SIZE,
        search=search,
        logins=logins[:PAGE_SIZE],
        outgoing_days=OUTGOING_DAYS,
    )


def suspend_user(page: Page) -> web.Response:
    name = page.get_field("user")
    if not page.is_confirmed:
        text = "Their corrections stop applying, and new ones are refused. Their mail still flows."
        return page.render_confirmation(f"Suspend {name}?", text, "Suspend", "/users")
    user_service.set_suspended(page.service, name, is_suspended=True)
    page.audit("suspend user", name)
    return page.redirect("/users", Notice(f"Suspended {name}."))


def resume_user(page: Page) -> web.Response:
    name = page.get_field("user")
    user_service.set_suspended(page.service, name, is_suspended=False)
    page.audit("resume user", name)
    return page.redirect("/users", Notice(f"Resumed {name}."))


def undo_corrections(page: Page) -> web.Response:
    """Remove the user's corrections of the last `days` days, or all of them for 0."""
    name, now = page.get_field("user"), time.time()

    def select_labels(day_count: int) -> Selection:
        return Selection(user=name, since=now - day_count * _DAY_SECONDS if day_count else None)

    if not page.is_confirmed:
        options = [
            (day_count, f"{title} ({count_labels(page.store, select_labels(day_count))[0]:,})")
            for day_count, title in ((1, "The last 24 hours"), (7, "The last 7 days"), (0, "All"))
        ]
        return page.render("undo_user.html", name=name, options=options)
    selection = select_labels(parse_integer("days", page.get_field("days")))
    summary = page.service.forget_selection(selection)
    detail = f"{format_count(summary.forgotten, 'correction')} of {name}"
    page.audit("undo user's corrections", detail)
    return page.redirect("/users", Notice(f"Removed {detail}."))


def erase_user(page: Page) -> web.Response:
    name = page.get_field("user").strip()
    if not page.is_confirmed:
        text = (
            "This deletes their corrections, their samples and their rows in the history, and the "
            "kept models that were fitted on their mail. It cannot be undone."
        )
        return page.render_confirmation(f"Erase {name}?", text, "Erase", "/users")
    page.run_task("erase user", f"Erasing {name}", tasks.erase_user, name)
    return page.redirect("/users")


routes = [
    Route("GET", "/users", show_users),
    Route("POST", "/users/suspend", suspend_user),
    Route("POST", "/users/resume", resume_user),
    Route("POST", "/users/undo", undo_corrections),
    Route("POST", "/users/erase", erase_user),
]
