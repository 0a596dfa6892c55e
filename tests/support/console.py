"""A daemon with the console, a trained model and an account, and an HTTP client for it."""

import http.client
import json
import re
import shutil
from email import message_from_bytes
from email.utils import parseaddr
from http.cookies import SimpleCookie
from typing import NamedTuple
from urllib.parse import urlencode

from spamd.config.load import ConfigSource
from spamd.config.schema import Config
from spamd.sources.item import SourceItem
from spamd.storage import audit_log, console_accounts
from tests.support.client import SmtpClient
from tests.support.daemon import Daemon, run_spamd
from tests.support.office_mail import build_message
from tests.support.processes import wait_until
from tests.support.site import Site

ACCOUNT, PASSWORD = "postmaster", "correct horse battery"


def create_state(directory):
    """Train a state directory on office mail, and add the account."""
    with Site(Config(state=directory)) as site:
        site.train(
            SourceItem(f"{kind}/{index}", build_message(kind, index), kind)
            for kind in ("ham", "spam")
            for index in range(220)
        )
        console_accounts.save_account(site.store, ACCOUNT, PASSWORD, must_exist=False)
    return directory


class ConsoleDaemon(Daemon):
    def __init__(self, directory, state=None, **settings):
        super().__init__(directory, ("smtp", "console"), **settings)
        if state:
            shutil.copytree(state, self.state)
        self.url = f"http://127.0.0.1:{self.ports['console']}"

    def open_site(self):
        return Site(ConfigSource(self.config).load())

    def run(self, *arguments, **options):
        """Run a command that must succeed, and return its output."""
        result = run_spamd(*arguments, "--config", self.config, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def read_json(self, *arguments):
        return [json.loads(line) for line in self.run(*arguments, "--json").splitlines()]

    def read_audit_log(self):
        """Return (account, action, detail), oldest first."""
        with self.open_site() as site:
            entries = audit_log.read_entries(site.store, 1000)
        return [(entry.account, entry.action, entry.detail) for entry in reversed(entries)]

    def deliver(self, *messages, recipients=None):
        """Send the messages, and wait until the history has them."""

        def count_records():
            return self.get_metric("spamd_records_written_total", kind="history")

        expected_count = count_records() + len(messages)
        with SmtpClient(self.ports["smtp"]) as client:
            for raw in messages:
                message = message_from_bytes(raw)
                sender = parseaddr(str(message["From"]))[1]
                assert client.send(raw, recipients or [message["To"]], sender) == [250]
        wait_until(lambda: count_records() >= expected_count)


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


class HttpClient:
    """Keeps the session cookie and the last CSRF token, and follows no redirect."""

    def __init__(self, daemon, **headers):
        self._port = daemon.ports["console"]
        self.headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self.csrf_token = ""

    def send(self, method, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        form_type = {"Content-Type": "application/x-www-form-urlencoded"}
        try:
            connection.request(method, path, body, form_type | self.headers | headers)
            reply = connection.getresponse()
            response = Response(reply.status, reply.headers, reply.read().decode())
        finally:
            connection.close()
        if cookie := SimpleCookie(response.headers.get("Set-Cookie", "")).get("spamd_session"):
            self.headers["Cookie"] = f"spamd_session={cookie.value}"
        if match := re.search(r'name="csrf" value="(\w+)"', response.text):
            self.csrf_token = match[1]
        return response

    def get(self, path, **headers):
        return self.send("GET", path, **headers)

    def post(self, path, fields=None, **headers):
        body = urlencode({"csrf": self.csrf_token, **(fields or {})}, doseq=True)
        return self.send("POST", path, body, **headers)

    def log_in(self, name=ACCOUNT, password=PASSWORD, **fields):
        self.get("/login")
        response = self.post("/login", {"name": name, "password": password, **fields})
        self.get("/audit")  # for the new session's CSRF token
        return response
