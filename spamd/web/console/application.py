"""Routing, and the path from a request to its handler: checks, session, form and errors."""

import asyncio
import functools
import gc
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from spamd.config.schema import Config
from spamd.errors import UserError
from spamd.metrics import Metrics
from spamd.model.errors import ModelError
from spamd.storage import console_accounts
from spamd.storage.errors import StoreUnavailableError
from spamd.web.console import security
from spamd.web.console.errors import PageError
from spamd.web.console.page import ConsoleState, Page, Route
from spamd.web.console.pages import (
    audit,
    login,
    message,
    messages,
    model,
    overview,
    review,
    senders,
    users,
)
from spamd.web.console.tasks import TaskRunner

MAX_FORM_BYTES, MAX_LOGIN_FORM_BYTES = 10 * 1024**2, 16 * 1024

_FORM_TIMEOUT_SECONDS = 60
PAGES = (login, overview, messages, message, review, senders, users, model, audit)
_STATE = web.AppKey("state", ConsoleState)

_executor = ThreadPoolExecutor(3)
log = logging.getLogger("spamd")


def create_application(config: Config, metrics: Metrics) -> web.Application:
    assert config.console
    policy = security.RequestPolicy(config.console)
    application = web.Application(middlewares=[_check_request])
    application[_STATE] = ConsoleState(config, config.console, metrics, policy, TaskRunner(config))
    application.on_response_prepare.append(_add_headers)
    for prefix in {"", policy.prefix}:  # a proxy may or may not remove the prefix
        application.router.add_static(f"{prefix}/static", Path(__file__).with_name("static"))
        for module in PAGES:
            for route in module.routes:
                handler = functools.partial(_handle_request, route)
                application.router.add_route(route.method, prefix + route.path, handler)
    return application


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(security.RESPONSE_HEADERS)
    is_asset = isinstance(response, web.FileResponse)
    response.headers["Cache-Control"] = "no-cache" if is_asset else "no-store"


@web.middleware
async def _check_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    state = request.app[_STATE]
    try:
        state.policy.check_request(request)
    except PageError as error:
        return web.Response(status=error.status, text=f"{error}\n")  # assets would fail too
    try:
        return await handler(request)
    except web.HTTPNotFound, web.HTTPMethodNotAllowed:
        return await _handle_request(Route("GET", "", _handle_unknown_path), request)


def _handle_unknown_path(page: Page) -> web.Response:
    if page.request.path == page.state.policy.prefix:
        return page.redirect("/")
    raise PageError(404, "There is no such page.")


async def _handle_request(route: Route, request: web.Request) -> web.Response:
    page = Page(request.app[_STATE], request)
    try:
        if not route.is_public:
            page.account = await _run_in_thread(page, _find_account)
            if not page.account:
                return login.redirect_to_login(page)
        if route.method == "POST":
            await _read_form(page, MAX_LOGIN_FORM_BYTES if route.is_public else MAX_FORM_BYTES)
            security.check_csrf_token(page.session_token, page.form.get("csrf", ""))
        response = await _run_in_thread(page, route.handler)
        gc.collect()  # a template's reference cycles would keep its models and mail in memory
        return response
    except PageError as error:
        status, message = error.status, str(error)
    except (StoreUnavailableError, ModelError, OSError) as error:
        log.warning("a console page failed: %s", error)
        status = 503
        message = str(error) if page.account else "The store is unavailable. See the daemon's log."
    except UserError as error:
        status, message = 400, str(error)
    except Exception:
        log.exception("a console page failed")
        status, message = 500, "The page failed. See the daemon's log."
    return page.render("error.html", status, title=HTTPStatus(status).phrase, message=message)


def _find_account(page: Page) -> str | None:
    return console_accounts.find_account(page.store, page.session_token)


async def _run_in_thread[T](page: Page, function: Callable[[Page], T]) -> T:
    def run() -> T:
        with page.service:  # a connection belongs to one thread
            return function(page)

    return await asyncio.get_running_loop().run_in_executor(_executor, run)


async def _read_form(page: Page, max_bytes: int) -> None:
    try:
        async with asyncio.timeout(_FORM_TIMEOUT_SECONDS):
            form = await page.request.clone(client_max_size=max_bytes).post()
    except web.HTTPRequestEntityTooLarge:
        raise PageError(413, f"The form exceeds the limit of {max_bytes:,} bytes.") from None
    except ValueError, LookupError, TimeoutError, web.HTTPClientError, web.RequestPayloadError:
        raise PageError(400, "The form is malformed or incomplete.") from None
    for name, value in form.items():
        if isinstance(value, web.FileField):
            with value.file:
                page.uploads[name] = value.file.read()
        elif isinstance(value, str):
            page.form.add(name, value)
