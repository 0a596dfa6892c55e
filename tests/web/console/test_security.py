"""Logins, sessions and the checks on every request."""

import re
import time
from urllib.parse import urlsplit

import pytest

from spamd.storage import audit_log, console_accounts
from spamd.web.console import application, throttle
from spamd.web.console.errors import PageError
from tests.support.console import ACCOUNT, PASSWORD, ConsoleDaemon, HttpClient
from tests.support.daemon import run_spamd
from tests.support.processes import wait_until

PRIVATE_ROUTES = [
    (route.method, route.path.replace("{id}", "1"))
    for module in application.PAGES
    for route in module.routes
    if not route.is_public
]


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory, office_state):
    with ConsoleDaemon(tmp_path_factory.mktemp("shared"), office_state) as daemon:
        yield daemon


@pytest.fixture
def client(shared_daemon):
    client = HttpClient(shared_daemon)
    assert client.log_in().status == 303
    return client


def is_logged_in(client):
    return client.get("/audit").status == 200


@pytest.mark.parametrize(("method", "path"), [*PRIVATE_ROUTES, ("GET", "/unknown")])
def test_every_route_needs_a_login(shared_daemon, method, path):
    client = HttpClient(shared_daemon)
    client.get("/login")  # its cookie is no session
    response = client.post(path) if method == "POST" else client.get(path)
    assert (response.status, urlsplit(response.headers["Location"]).path) == (303, "/login")


def test_every_form_needs_its_own_sessions_csrf_token(shared_daemon, client):
    other = HttpClient(shared_daemon)
    other.log_in()
    for path in ["/login", *(path for method, path in PRIVATE_ROUTES if method == "POST")]:
        for token in ("", "é", other.csrf_token):
            assert client.post(path, {"csrf": token}).status == 403, path
    assert is_logged_in(client)


@pytest.mark.parametrize("origin", ["null", "", "http://other.test", "http://127.0.0.1:1", "x://["])
def test_foreign_origin_is_rejected(client, origin):
    assert client.post("/logout", Origin=origin).status == 403
    assert is_logged_in(client)


@pytest.mark.parametrize(
    ("host", "status"),
    [("other.test", 421), ("localhost.test", 421), ("a:b", 421), ("localhost:9", 200)],
)
def test_host_is_checked(client, host, status):
    assert client.get("/audit", Host=host).status == status


@pytest.mark.parametrize("path", ["/login", "/audit", "/unknown", "/static/console.css"])
def test_every_response_has_the_security_headers(client, path):
    headers = client.get(path).headers
    assert headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
    assert "unsafe" not in headers["Content-Security-Policy"]
    assert headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.parametrize("target", ["//other.test", "/\\other.test", "http://other.test", "/\r\n"])
def test_login_redirects_only_within_the_console(shared_daemon, target):
    assert HttpClient(shared_daemon).log_in(next=target).headers["Location"] == "/"


def test_bad_input_gets_an_error_page(client):
    for path in ("/audit?page=x", "/messages?since=soon", "/senders?action=x", "/?period=x"):
        assert client.get(path).status == 400, path
    for path in ("/messages/x", "/messages/" + "9" * 30, "/model?version=0", "/static/none"):
        assert client.get(path).status == 404, path
    assert client.send("POST", "/model/try", "x", Content_Type="multipart/form-data").status == 400
    assert client.send("POST", "/login", b"name=\xff").status == 400
    assert client.post("/login", {"name": "x" * 20_000}).status == 413


def test_logout_ends_the_session(client):
    assert client.post("/logout").status == 303
    assert not is_logged_in(client)


@pytest.mark.parametrize("subcommand", ["password", "remove"])
def test_account_change_ends_its_sessions_and_links(daemon, subcommand):
    client = HttpClient(daemon)
    client.log_in()
    link = daemon.run("console", "link", ACCOUNT).strip().removeprefix(daemon.url)
    daemon.run("console", subcommand, ACCOUNT, input="another long password\n")
    assert not is_logged_in(client)
    assert client.get(link).status == 403
    assert client.log_in().status == 403
    client.log_in(password="another long password")
    assert is_logged_in(client) == (subcommand == "password")


def test_session_expires(start_daemon):
    client = HttpClient(start_daemon(console={"session_timeout": "1s"}))
    assert client.log_in().status == 303
    wait_until(lambda: not is_logged_in(client))


def test_login_link_works_once(shared_daemon):
    link = shared_daemon.run("console", "link").strip().removeprefix(shared_daemon.url)
    token = link.partition("=")[2]
    assert not is_logged_in(HttpClient(shared_daemon, Cookie=f"spamd_session={token}"))
    first, second = HttpClient(shared_daemon), HttpClient(shared_daemon)
    first.get(link)
    second.get(link)
    assert (is_logged_in(first), is_logged_in(second)) == (True, False)


def test_failed_logins_are_throttled_whatever_the_forwarded_address(daemon):
    statuses = [
        HttpClient(daemon, X_Forwarded_For=f"192.0.2.{index}").log_in(password="wrong").status
        for index in range(6)
    ]
    assert statuses == [403] * 5 + [429]
    assert HttpClient(daemon).log_in().status == 429


def test_behind_a_proxy_each_client_has_its_own_limit(start_daemon):
    daemon = start_daemon(console={"url": "https://mail.example.com/"})
    for index in range(5):
        client = HttpClient(daemon, X_Forwarded_For=f"198.51.100.{index}, 192.0.2.1")
        client.log_in(password="wrong")
    assert client.log_in().status == 429
    assert HttpClient(daemon, X_Forwarded_For="192.0.2.2").log_in().status == 303


def test_account_limit_spans_addresses_and_expires(monkeypatch):
    limiter = throttle.LoginThrottle()
    for index in range(throttle.MAX_ACCOUNT_FAILURES):
        limiter.begin_attempt(f"192.0.2.{index}", "ann")
    with pytest.raises(PageError, match="Try again in 15 min"):
        limiter.begin_attempt("192.0.2.200", "ann")
    later = time.monotonic() + throttle.WINDOW_SECONDS
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert limiter.begin_attempt("192.0.2.200", "ann").account == "ann"


def test_account_commands_reject_bad_input(shared_daemon):
    for arguments, password, expected_error in [
        (("add", "ann"), "short", "has 5 characters: expected 12 to 256"),
        (("add", "local:root"), PASSWORD, "invalid account name"),
        (("add", ACCOUNT), PASSWORD, "exists"),
        (("password", "nobody"), PASSWORD, "there is no account"),
        (("link", "nobody"), "", "there is no account"),
    ]:
        result = run_spamd("console", *arguments, "--config", shared_daemon.config, input=password)
        assert (result.returncode, expected_error in result.stderr) == (1, True), result.stderr
    assert re.fullmatch(rf"{ACCOUNT}\t.*\n", shared_daemon.run("console", "list"))


def test_the_store_has_only_hashes_of_secrets(shared_daemon, client):
    stored = (shared_daemon.state / "samples.db").read_bytes()
    assert b"$argon2id$" in stored
    assert PASSWORD.encode() not in stored
    assert client.headers["Cookie"].partition("=")[2].encode() not in stored


def test_audit_entries_expire(site, monkeypatch):
    audit_log.add_entry(site.store, "ann", "", "old")
    later = time.time() + 2 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    audit_log.add_entry(site.store, "ann", "", "new")
    audit_log.delete_expired_entries(site.store, max_age_days=1)
    assert [entry.action for entry in audit_log.read_entries(site.store, 10)] == ["new"]


def test_accounts_and_links_on_both_databases(site, monkeypatch):
    console_accounts.save_account(site.store, "ann", PASSWORD, must_exist=False)
    assert console_accounts.log_in(site.store, "ann\0", PASSWORD, 3600) is None
    session = console_accounts.log_in(site.store, "ann", PASSWORD, 3600)
    link = console_accounts.create_login_link(site.store, "ann")
    later = time.time() + console_accounts.LOGIN_LINK_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    assert console_accounts.redeem_login_link(site.store, link, 3600) is None
    assert console_accounts.find_account(site.store, session) == "ann"
