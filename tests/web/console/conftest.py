import contextlib
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

from tests.support.console import ACCOUNT, PASSWORD, ConsoleDaemon, create_state
from tests.support.requirements import require_program


@pytest.fixture(scope="session")
def office_state(tmp_path_factory):
    return create_state(tmp_path_factory.mktemp("office") / "state")


@pytest.fixture
def start_daemon(tmp_path, office_state):
    with contextlib.ExitStack() as stack:

        def start(state=office_state, **settings):
            return stack.enter_context(ConsoleDaemon(tmp_path / "daemon", state, **settings))

        yield start


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


# For one module only: Playwright's event loop must end before an asyncio test starts.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_program("chromium"))


@pytest.fixture
def open_page(browser):
    """Opens a page. A script error, a CSP violation or an outside request fails the test."""
    problems = []

    def check_message(message):
        if message.type == "error" and "the server responded with a status" not in message.text:
            problems.append(message.text)

    def check_request(request):
        if urlsplit(request.url).hostname not in ("127.0.0.1", "localhost"):
            problems.append(request.url)

    with contextlib.ExitStack() as stack:

        def create_page(base_url, *, log_in=True, **options):
            options = {"timezone_id": "UTC", "base_url": base_url, **options}
            context = stack.enter_context(browser.new_context(**options))
            page = context.new_page()
            page.on("console", check_message)
            page.on("request", check_request)
            page.on("pageerror", problems.append)
            page.on("dialog", problems.append)
            if log_in:
                page.goto("login?next=/audit")
                page.get_by_label("Account").fill(ACCOUNT)
                page.get_by_label("Password").fill(PASSWORD)
                page.get_by_role("button", name="Log in").click()
                page.wait_for_url("**/audit")
            return page

        yield create_page
    assert problems == []


@pytest.fixture
def page(daemon, open_page):
    return open_page(daemon.url)
