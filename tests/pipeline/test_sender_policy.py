"""Sender lists, correspondents and spam traps in a running daemon."""

import email.utils
import json
import re
import shutil

import pytest

from spamd.policy.sender_service import SenderService
from spamd.storage import schema
from tests.support.client import SmtpClient
from tests.support.daemon import Daemon, run_spamd
from tests.support.mail import HAM, SPAM
from tests.support.mail import build_message as build_topic_message
from tests.support.processes import wait_until
from tests.support.protocols import (
    build_milter_message,
    build_milter_options,
    build_packet,
    build_spamc_request,
    exchange_bytes,
    exchange_milter,
    send_http_request,
)
from tests.support.signing import SENDER, DnsServer, build_message, sign_message
from tests.support.smtp_server import FakeSmtpServer

UNSIGNED = build_message()
SIGNED = sign_message(UNSIGNED)
UNSIGNED_HAM = build_message(base=HAM)
# It shares no words with the other messages, so a correction of it does not apply to them.
OTHER_UNSIGNED = build_message(
    base=b"From: someone@lab.test\r\nSubject: x\r\n\r\nannual return\r\n"
)
OTHER_SIGNED = sign_message(OTHER_UNSIGNED)


class Site:
    def __init__(self, daemon, dns_server, next_hop):
        self.daemon, self.dns, self.next_hop = daemon, dns_server, next_hop

    def run(self, *arguments, message=None):
        text = message and message.decode()
        result = run_spamd(*arguments, "--config", self.daemon.config, input=text)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def post(self, path, body):
        status, _, reply = send_http_request(self.daemon.directory / "api", "POST", path, body)
        assert status == 200, reply
        return json.loads(reply)

    def import_entries(self, *lines):
        """Return once the worker serves them, as a final entry shows."""
        probe = f"probe{abs(hash(lines))}@probe.test"
        self.post("/v1/senders/import", "\n".join([*lines, f"block {probe}"]).encode())
        self.wait_for_verdict(build_message(probe, HAM), "spam blocked")

    def send_milter(self, message, *recipients, login="", sender="x@x.test"):
        """Return the headers that the milter inserts."""
        packets = [
            build_milter_options(),
            build_packet(b"D", b"M{auth_authen}\0" + login.encode() + b"\0"),
            build_packet(b"M", f"<{sender}>\0".encode()),
            *(build_packet(b"R", f"<{x}>\0".encode()) for x in recipients or ["bob@lab.test"]),
            build_milter_message(message),
        ]
        replies = exchange_milter(self.daemon.ports["milter"], b"".join(packets))
        assert replies[-1][0] == b"c"
        fields = (data[4:].decode().split("\0") for command, data in replies if command == b"i")
        return {name: value.strip() for name, value, _ in fields}

    def get_verdict(self, message, *recipients):
        headers = self.send_milter(message, *recipients)
        return f"{headers['X-Spam-Class']} {headers.get('X-Spam-Reason', '')}".strip()

    def wait_for_verdict(self, message, expected, *recipients):
        wait_until(lambda: self.get_verdict(message, *recipients) == expected)


@pytest.fixture
def start_site(harness, tmp_path, trained_model):
    def start(store=None, name="site", **settings):
        dns_server, next_hop = harness.enter(DnsServer()), harness.enter(FakeSmtpServer(lmtp=True))
        if not store:
            shutil.copytree(trained_model.parent, tmp_path / name / "state")
        daemon = Daemon(
            tmp_path / name,
            ["milter", "lmtp", "spamc"],
            next_hop=next_hop.url,
            store=store,
            dkim={"dns_servers": [dns_server.address], "timeout": "30s"},
            **settings,
        )
        daemon.configure(http={"listen": [daemon.ports["http"], "unix:api"]})
        site = Site(daemon, dns_server, next_hop)
        if store and name == "site":
            site.run("train", trained_model.parent.parent / "mail")
        harness.enter(daemon)
        return site

    return start


def test_allow_needs_a_signature_and_shows_everywhere(start_site):
    site = start_site(actions={"flag": True})
    probability = site.send_milter(SIGNED)["X-Spam-Probability"]
    site.run("senders", "allow", SENDER.upper())
    site.import_entries()
    assert site.get_verdict(sign_message(UNSIGNED_HAM)) == "ham"
    assert site.get_verdict(UNSIGNED) == "spam"
    assert site.get_verdict(sign_message(UNSIGNED, "other.test")) == "spam"
    for from_value in [f'"{SENDER}" <eve@remote.test>', f"{SENDER}, eve@remote.test"]:
        assert site.get_verdict(sign_message(build_message(from_value))) == "spam"
    assert site.get_verdict(f"From: {SENDER}\r\n".encode() + SIGNED) == "spam"
    assert site.dns.queries == []

    headers = site.send_milter(SIGNED)
    del headers["X-Spam-Model"]
    expected = {
        "X-Spam-Class": "ham",
        "X-Spam-Reason": "allowed",
        "X-Spam-Probability": probability,
    }
    assert headers == expected
    assert site.daemon.get_metric("spamd_overrides_total", reason="allowed") == 1
    assert site.daemon.get_metric("spamd_dkim_checks_total", result="pass") == 1
    wait_until(lambda: "reason=allowed dkim=pass" in site.daemon.log)
    result = site.post("/v1/classify?explain=true", SIGNED)
    assert (result["reason"], result["explanation"]["sender_match"]["dkim"]) == ("allowed", "pass")
    reply = exchange_bytes(site.daemon.ports["spamc"], build_spamc_request("CHECK", SIGNED))
    assert b"Spam: False ; -5.0" in reply
    assert json.loads(site.run("classify", "-", "--json", message=SIGNED))["reason"] == "allowed"
    assert site.run("classify", "-", message=SIGNED).split()[:3] == [
        "ham",
        probability,
        "(allowed)",
    ]
    assert "signature is valid" in site.run("explain", "-", message=SIGNED)
    assert "no valid DKIM signature" in site.run("explain", "-", message=UNSIGNED)
    assert site.run("samples", "--source", "learn", "--json") == ""

    site.dns.mode = "servfail"
    assert site.get_verdict(sign_message(UNSIGNED, selector="new")) == "unsure allowed"
    site.run("senders", "remove", SENDER)
    site.wait_for_verdict(SIGNED, "spam")


def test_narrowest_scope_wins_and_then_the_most_specific_pattern(start_site, tmp_path):
    (tmp_path / "aliases").write_text("info@lab.test bob@lab.test\n")
    site = start_site(users={"domains": ["lab.test"], "aliases": str(tmp_path / "aliases")})
    site.import_entries(
        "block remote.test",
        "allow good.remote.test unverified",
        "block eve@good.remote.test",
        "allow remote.test domain=lab.test unverified",
        "block remote.test user=bob",
        f"allow {SENDER} user=bob@lab.test",
        "block bücher.test",
    )
    for sender, recipient, expected in [
        ("x@a.remote.test", "a@other.test", "spam blocked"),
        ("x@good.remote.test", "a@other.test", "ham allowed"),
        ("Eve+x@good.remote.test", "a@other.test", "spam blocked"),
        ("eve@good.remote.test", "cat@lab.test", "ham allowed"),
        ("x@good.remote.test", "Bob+x@lab.test", "spam blocked"),
        ("x@good.remote.test", "info@lab.test", "spam blocked"),
        ("x@notremote.test", "bob@lab.test", "spam"),
        ("x@XN--bcher-kva.test", "bob@lab.test", "spam blocked"),
        ("x@y.test, x@good.remote.test", "a@other.test", "spam blocked"),
    ]:
        assert site.get_verdict(build_message(sender), recipient) == expected, (sender, recipient)
    assert site.get_verdict(UNSIGNED_HAM) == "spam blocked"
    assert site.get_verdict(sign_message(UNSIGNED_HAM)) == "ham allowed"


def test_recipients_with_different_entries(start_site):
    site = start_site(actions={"reject": {"spam": 0.5}})
    site.import_entries(f"block {SENDER} user=bob@lab.test", f"allow {SENDER} user=cat@lab.test")
    recipients = ["bob@lab.test", "cat@lab.test", "dan@lab.test"]
    assert site.get_verdict(UNSIGNED_HAM) == "spam blocked"  # and not rejected
    assert site.get_verdict(UNSIGNED_HAM, *recipients) == "ham"
    assert site.get_verdict(SIGNED, *recipients) == "ham allowed"
    site.post("/v1/learn?class=spam&user=dan@lab.test", UNSIGNED_HAM)
    site.wait_for_verdict(UNSIGNED_HAM, "spam correction", "dan@lab.test")
    with SmtpClient(site.daemon.ports["lmtp"], lmtp=True) as client:
        assert client.send(b"X-Spam-Reason: allowed\r\n" + UNSIGNED_HAM, recipients) == [250] * 3
    reasons = [re.findall(rb"X-Spam-Reason: (\w+)", x.data) for x in site.next_hop.messages]
    assert sorted(reasons) == [[], [b"blocked"], [b"correction"]]


def test_change_reaches_another_host(start_site, database_server):
    url = database_server.create_database()
    first, second = start_site(url), start_site(url, "second")
    first.run("senders", "block", SENDER)
    second.wait_for_verdict(UNSIGNED_HAM, "spam blocked")
    first.run("senders", "remove", SENDER)
    first.send_milter(HAM, SENDER, login="bob@lab.test")
    second.wait_for_verdict(SIGNED, "ham correspondent")


def test_correspondents_and_erasure(start_site, config):
    site, login = start_site(config.store), {"login": "bob", "sender": "bob@lab.test"}
    site.send_milter(b"Auto-Submitted: auto-replied\r\n" + HAM, "auto@remote.test", **login)
    site.send_milter(HAM, "bounce@remote.test", login="bob", sender="")
    site.send_milter(HAM, "anonymous@remote.test", sender="bob@lab.test")
    assert site.send_milter(HAM, SENDER, **login) == {}
    site.wait_for_verdict(SIGNED, "ham correspondent")
    assert site.get_verdict(SIGNED, "cat@lab.test") == "spam"
    for name in ["auto", "bounce", "anonymous"]:
        assert site.get_verdict(sign_message(build_message(f"{name}@remote.test"))) == "spam"
    for sender, field, expected in [
        (SENDER, "In-Reply-To: <1000@lab.test>", "ham correspondent"),
        (SENDER, "References: <a@b>\r\n <1000@lab.test> <c@d>", "ham correspondent"),
        (SENDER, "In-Reply-To: <1@lab.test>", "spam"),
        ("eve@remote.test", "In-Reply-To: <1000@lab.test>", "spam"),
    ]:
        assert site.get_verdict(build_message(sender, SPAM, field)) == expected

    site.run("senders", "block", "x.test", "--user", "bob")
    site.run("users", "erase", "bob")
    site.wait_for_verdict(SIGNED, "spam")
    with SenderService(config.__replace__(state=site.daemon.state)) as service:
        for table in (schema.senders, schema.correspondents):
            assert service.store.query(table.select()) == []


def test_outgoing_spam_is_counted_and_logged_without_headers(start_site):
    site = start_site(actions={"flag": True})
    site.import_entries(f"allow {SENDER} unverified")
    assert site.send_milter(UNSIGNED, "x@y.test", login="bob\nforged") == {}
    assert site.send_milter(HAM, "x@y.test", login="cat") == {}
    assert site.daemon.get_metric("spamd_outgoing_spam_total") == 1
    wait_until(lambda: re.search(r'class=spam .* login="bob\\nforged"', site.daemon.log))


def test_moves_out_of_and_into_junk(start_site, config):
    site = start_site(config.store)

    def learn(class_name, message):
        site.post(f"/v1/learn?class={class_name}&user=bob@lab.test", message)
        return site.run("senders", "export")

    entry = f"allow {SENDER} user=bob@lab.test\n"
    assert learn("ham", OTHER_UNSIGNED) == ""
    assert learn("ham", b"X-Spam-Class: unsure\r\n" + OTHER_SIGNED) == ""  # archived
    assert learn("ham", b"X-Spam-Class: spam\r\n" + OTHER_SIGNED) == entry
    site.wait_for_verdict(SIGNED, "ham allowed")
    assert site.get_verdict(SIGNED, "cat@lab.test") == "spam"
    site.send_milter(HAM, SENDER, login="bob@lab.test")
    reply = build_message(SENDER, SPAM, "In-Reply-To: <1000@lab.test>")
    site.wait_for_verdict(reply, "ham correspondent")

    assert learn("spam", OTHER_UNSIGNED) == entry  # a forgery ends nothing
    assert learn("spam", OTHER_SIGNED) == ""
    site.wait_for_verdict(SIGNED, "spam")
    assert site.get_verdict(reply) == "spam"

    site.run("senders", "allow", SENDER, "--user", "bob@lab.test")
    site.run("learn", "spam", "--user", "bob@lab.test", message=OTHER_SIGNED)
    assert site.run("senders", "export") == entry  # the administrator's entry stays


def test_training_records_sent_mail_and_skips_overridden_mail(start_site, tmp_path):
    site, maildir = start_site(), tmp_path / "bob@lab.test"
    sent = f"Date: {email.utils.formatdate()}\nTo: Ann <{SENDER}>\nSubject: x\n\nx\n".encode()
    for mailbox, messages in {
        "": [HAM, b"X-Spam-Class: ham\r\nX-Spam-Reason: allowed\r\n" + UNSIGNED],
        ".Junk": [SPAM, b"X-Spam-Class: spam\r\nX-Spam-Reason: blocked\r\n" + UNSIGNED_HAM],
        ".Sent": [sent, b"Auto-Submitted: auto-replied\n" + sent.replace(b"ann@", b"auto@")],
    }.items():
        for name in ("cur", "new", "tmp"):
            (maildir / mailbox / name).mkdir(parents=True)
        for index, message in enumerate(messages):
            (maildir / mailbox / "cur" / f"{index}:2,S").write_bytes(message)
    assert "Would learn 1 ham, 1 spam" in site.run("train", maildir, "--dry-run")
    assert not (site.daemon.state / "correspondents.index").exists()
    assert "Correspondents from Sent mailboxes: 1\n" in site.run("train", maildir)
    site.wait_for_verdict(SIGNED, "ham correspondent")


def test_spam_traps_are_one_user_within_the_daily_limit(start_site, config):
    learning = {"spam_traps": ["Trap@lab.test", "old@lab.test"], "user_daily_limit": 2}
    site = start_site(config.store, learning=learning)
    site.send_milter(build_topic_message("spam", 2000), "trap@lab.test", "bob@lab.test")
    site.send_milter(SPAM, "trap+x@lab.test", "OLD@lab.test")
    for index in range(3):
        site.send_milter(build_topic_message("spam", 3000 + index), "trap@lab.test")
    wait_until(
        lambda: site.daemon.get_metric("spamd_records_written_total", kind="spam_traps") == 4
    )
    [user] = map(json.loads, site.run("users", "list", "--json").splitlines())
    assert (user["user"], user["labels"], user["trusted"]) == ("spam-traps", 2, False)
