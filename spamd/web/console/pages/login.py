"""Logging in, by password or by one-time link, and logging out."""

import logging
import secrets

from aiohttp import web

from spamd.storage import console_accounts
from spamd.web.console.errors import PageError
from spamd.web.console.page import Page, Route
from spamd.web.console.security import SESSION_COOKIE


def redirect_to_login(page: Page) -> web.Response:
    is_repeatable = page.request.method == "GET" and page.local_url != "/"
    location = page.build_url("/login", next=page.local_url if is_repeatable else None)
    return web.Response(status=303, headers={"Location": location})


def show_login(page: Page, status: int = 200, error: str = "") -> web.Response:
    # Until the login replaces it, the cookie holds a random value that only keys the CSRF token.
    has_cookie = bool(page.session_token)
    page.session_token = page.session_token or secrets.token_urlsafe()
    has_accounts = bool(console_accounts.list_accounts(page.store))
    response = page.render("login.html", status, error=error, has_accounts=has_accounts)
    return response if has_cookie else _set_cookie(page, response, page.session_token)


def log_in(page: Page) -> web.Response:
    name, password = page.form.get("name", "").strip().lower(), page.form.get("password", "")
    try:
        attempt = page.state.throttle.begin_attempt(page.client_address, name[:64])
    except PageError as error:
        return show_login(page, error.status, str(error))
    timeout = page.state.settings.session_timeout
    if not (token := console_accounts.log_in(page.store, name, password, timeout)):
        # The name is omitted, since it may be a password typed into the wrong field.
        logging.getLogger("spamd").warning("failed console login from %s", page.client_address)
        return show_login(page, 403, "The account or the password is wrong.")
    page.state.throttle.record_success(attempt)
    return _start_session(page, token, "password")


def redeem_link(page: Page) -> web.Response:
    link_token, timeout = page.query.get("token", ""), page.state.settings.session_timeout
    if token := console_accounts.redeem_login_link(page.store, link_token, timeout):
        return _start_session(page, token, "login link")
    if console_accounts.find_account(page.store, page.session_token):
        return page.redirect("/")
    return show_login(page, 403, "That link has been used, or has expired.")


def log_out(page: Page) -> web.Response:
    console_accounts.log_out(page.store, page.session_token)
    page.audit("log out")
    return page.redirect("/login")


def _start_session(page: Page, token: str, method: str) -> web.Response:
    page.account = console_accounts.find_account(page.store, token)
    page.audit("log in", method)
    return _set_cookie(page, page.redirect("/"), token)


def _set_cookie(page: Page, response: web.Response, token: str) -> web.Response:
    path, is_secure = page.build_url("") or "/", page.state.policy.uses_tls
    response.set_cookie(
        SESSION_COOKIE, token, path=path, secure=is_secure, httponly=True, samesite="Lax"
    )
    return response


routes = [
    Route("GET", "/login", show_login, is_public=True),
    Route("POST", "/login", log_in, is_public=True),
    Route("GET", "/login/link", redeem_link, is_public=True),
    Route("POST", "/logout", log_out),
]
