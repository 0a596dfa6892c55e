"""Verdicts for each recipient, on every protocol and command."""

import json
import os
import random
import re
import shutil
import signal
import threading

import pytest

from tests.support.client import encode_data, split_verdict
from tests.support.daemon import run_spamd
from tests.support.mail import HAM, SPAM
from tests.support.personal_site import create_personal_site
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
from tests.support.smtp_server import DISCONNECT, STALL

ANN, AMY, BOB, CAT = (f"{name}@lab.test" for name in ("ann", "amy", "bob", "cat"))
FORGED = b"x-spam-reason: forged\r\n"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return create_personal_site(tmp_path_factory.mktemp("personal"))


@pytest.fixture
def aliases(tmp_path):
    (tmp_path / "virtual").write_text(f"info@lab.test {ANN}\nteam@lab.test {ANN}, {CAT}\n")
    return tmp_path / "virtual"


@pytest.fixture
def start_daemon(harness, site, aliases, tmp_path):
    def start_daemon(next_hop=None, **settings):
        state = str(shutil.copytree(site, tmp_path / "state"))
        users = {"aliases": str(aliases), "domains": ["lab.test"]}
        return harness.start_daemon(next_hop, trained=False, state=state, users=users, **settings)

    return start_daemon


def read_headers(data):
    return dict(re.findall(r"(?im)^X-Spam-(\w+): (\S+)", data.decode()))


def test_lmtp_recipients_get_their_own_copies(harness, start_daemon):
    next_hop = harness.start_next_hop(lmtp=True)
    daemon = start_daemon(next_hop)
    client = harness.connect_client(daemon, "lmtp")
    ham_recipients = ["Ann+x@lab.test", AMY, "info@lab.test"]
    spam_recipients = ["amy@other.test", BOB, *(f"{index}@lab.test" for index in range(94))]
    recipients = [*spam_recipients[:1], *ham_recipients, "team@lab.test", *spam_recipients[1:]]
    client.send_command("XFORWARD IDENT=4F2A")
    assert client.send(FORGED + SPAM, recipients) == [250] * 100
    copies = {}
    for message in next_hop.messages:
        headers = read_headers(message.data)
        copies[headers["Class"], headers.get("Reason")] = [x.decode() for x in message.recipients]
        assert split_verdict(message.data)[1] == SPAM
        assert message.envelope[:2] == [b"XFORWARD IDENT=4F2A", b"MAIL FROM:<from@lab.test>"]
    assert len(next_hop.messages) == 3
    assert copies == {
        ("ham", "correction"): ham_recipients,
        ("ham", None): ["team@lab.test"],
        ("spam", None): spam_recipients,
    }
    wait_until(lambda: " copies=spam:96,ham/correction:3,ham:1 " in daemon.log)


def test_recipients_who_agree_need_one_transaction(harness, start_daemon):
    next_hop = harness.start_next_hop(lmtp=True)
    daemon = start_daemon(next_hop)
    client = harness.connect_client(daemon, "lmtp")
    assert client.send(SPAM, [ANN, AMY]) + client.send(HAM, [ANN, CAT]) == [250] * 4
    assert [command[:4] for command in next_hop.commands].count(b"MAIL") == 2
    wait_until(lambda: daemon.log.count("door=lmtp") == 2)
    assert re.findall(r" reason=(\w+)", daemon.log) == ["correction"]


def test_maildir_gets_a_file_for_each_copy(harness, start_daemon):
    daemon = start_daemon()
    client = harness.connect_client(daemon, "lmtp")
    assert client.send(HAM, [ANN, BOB, CAT]) == [250] * 3
    assert sorted(
        (split_verdict(data)[0], re.findall(r"Delivered-To: (\S+)", data.decode()))
        for data in daemon.read_delivered()
    ) == [("ham", [ANN, CAT]), ("spam", [BOB])]
    shutil.rmtree(daemon.inbox)
    assert client.send(HAM, [ANN, BOB, CAT]) == [451] * 3


def test_reject_needs_every_recipient_except_over_lmtp(harness, start_daemon):
    next_hop = harness.start_next_hop()
    daemon = start_daemon(next_hop, actions={"reject": {"spam": 0.9}})
    smtp, lmtp = (harness.connect_client(daemon, protocol) for protocol in ("smtp", "lmtp"))
    assert smtp.send(SPAM, [BOB, CAT]) == [550]
    assert smtp.send(SPAM, [BOB, ANN]) + smtp.send(HAM, [BOB]) == [250, 250]
    assert lmtp.send(SPAM, [BOB, ANN, CAT]) == [550, 250, 550]
    assert [(len(each.recipients), split_verdict(each.data)[0]) for each in next_hop.messages] == [
        (2, "ham"),
        (1, "spam"),
        (1, "ham"),
    ]
    assert "Reason" not in read_headers(next_hop.messages[0].data)


def test_milter_copy_is_spam_only_if_it_is_for_all(start_daemon):
    daemon = start_daemon(protocols=["milter"], limits={"recipients": 2})
    for recipients, expected in [
        ([BOB], [b"correction", b"spam"]),
        ([BOB, CAT], [b"ham"]),
        ([BOB, BOB, BOB], [b"ham"]),  # the third is omitted
        ([], [b"ham"]),
    ]:
        envelope = b"".join(build_packet(b"R", f"<{each}>\0".encode()) for each in recipients)
        request = build_milter_options() + envelope + build_milter_message(FORGED + HAM)
        packets = exchange_milter(daemon.ports["milter"], request)
        inserted = b"".join(payload for command, payload in packets if command == b"i")
        assert re.findall(rb"X-Spam-(?:Class|Reason)\0 (\w+)", inserted) == expected
        assert (b"m", b"\0\0\0\1X-Spam-Reason\0\0") in packets


def test_concurrent_clients_get_their_own_verdicts(harness, start_daemon):
    next_hop = harness.start_next_hop()
    daemon = start_daemon(next_hop)
    clients = [harness.connect_client(daemon) for _ in range(12)]
    for client, recipient in zip(clients, [ANN, BOB, CAT] * 4, strict=True):
        client.start_data([recipient])
    for client in clients:
        client.write(encode_data(SPAM))
    assert {client.read_reply()[:3] for client in clients} == {"250"}
    verdicts = {(each.recipients[0][:3], split_verdict(each.data)[0]) for each in next_hop.messages}
    assert verdicts == {(b"ann", "ham"), (b"bob", "spam"), (b"cat", "spam")}


def test_spamc_http_and_commands_select_a_user(start_daemon, tmp_path):
    path = tmp_path / "api"
    daemon = start_daemon(protocols=["spamc"], http=f"unix:{path}")
    for recipient, verdict, reason in [
        ("info@lab.test", "ham", "correction"),
        ("ann", "ham", "correction"),
        ("team@lab.test", "ham", "model"),
        (BOB, "spam", "model"),
    ]:
        request = build_spamc_request("PROCESS", FORGED + SPAM, f"User: {recipient}")
        headers = read_headers(exchange_bytes(daemon.ports["spamc"], request))
        assert (headers["Class"], headers.get("Reason", "model")) == (verdict, reason)
        url = f"/v1/classify?explain=true&recipient={recipient}"
        result = json.loads(send_http_request(path, "POST", url, SPAM)[2])
        assert (result["class"], result["reason"]) == (verdict, reason)
        correction = result["explanation"]["correction"]
        assert (correction and correction["user"]) == (ANN if verdict == "ham" else None)
    for command in ("classify", "explain"):
        arguments = ["--config", daemon.config, "--json", "--recipient", "info@lab.test", "-"]
        result = json.loads(run_spamd(command, *arguments, input=SPAM.decode()).stdout)
        assert (result["class"], result["reason"]) == ("ham", "correction")
    response = exchange_bytes(
        daemon.ports["spamc"], build_spamc_request("CHECK", HAM, f"User: {BOB}")
    )
    assert b"Spam: True ; 5.0 / 5.0" in response


def test_alias_file_is_reloaded_and_a_bad_one_is_ignored(start_daemon, aliases):
    daemon = start_daemon(protocols=["spamc"])

    def is_ham(user):
        request = build_spamc_request("CHECK", SPAM, f"User: {user}")
        return b"Spam: False" in exchange_bytes(daemon.ports["spamc"], request)

    assert not is_ham("new@lab.test")
    aliases.write_text("new@lab.test amy\n")
    wait_until(lambda: is_ham("new@lab.test"))
    assert not is_ham("info@lab.test")
    aliases.write_text("\ninvalid\n")
    wait_until(lambda: re.search("aliases rejected.*line 2", daemon.log))
    wait_until(lambda: not daemon.get_metric("spamd_config_ok"))
    daemon.reload()
    [worker] = daemon.workers
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: "starting another" in daemon.log)
    assert is_ham("new@lab.test")
    assert "line 2" in run_spamd("check", "--config", daemon.config).stdout
    daemon.reload(users={})
    wait_until(lambda: not is_ham("new@lab.test"))
    assert daemon.get_metric("spamd_config_ok")
    report = run_spamd("check", "--config", daemon.config).stdout
    assert re.search(r"warning +users .*'amy'.*users\.domains", report)


@pytest.mark.parametrize("is_lmtp", [True, False], ids=["lmtp", "smtp"])
def test_no_copy_is_lost_or_duplicated_under_faults(harness, start_daemon, is_lmtp):
    next_hop = harness.start_next_hop(lmtp=is_lmtp)
    daemon = start_daemon(next_hop, timeouts={"next_hop": 0.5, "next_hop_data": 0.5})
    client, rng = harness.connect_client(daemon, "lmtp"), random.Random(15)
    verdicts = {ANN: "ham", AMY: "ham", "team@lab.test": "ham", BOB: "spam", CAT: "spam"}
    faults = [DISCONNECT, "421 4.3.2 Bye", "450 4.2.0 Busy", "550 5.1.1 No", "?"] * 3 + [STALL]
    reply_codes = set()
    for _ in range(120):
        recipients = [ANN, BOB, *rng.sample([AMY, CAT, "team@lab.test"], rng.randrange(4))]
        rng.shuffle(recipients)
        next_hop.script, next_hop.messages = {}, []
        client.start_data(recipients)
        if rng.random() < 0.2:
            next_hop.drop_connections()
        target = rng.choice(recipients)
        final_dot = f".{target}" if is_lmtp else "."
        step = rng.choice(["CONNECT", "MAIL", f"RCPT TO:<{target}", "DATA", final_dot])
        schedule = [rng.choice([None, rng.choice(faults)]) for _ in range(3)]
        next_hop.script = {step: lambda schedule=schedule: (schedule and schedule.pop()) or None}
        client.write(encode_data(SPAM))
        for recipient, reply in [(each, client.read_reply()) for each in recipients]:
            copies = [each for each in next_hop.messages if recipient.encode() in each.recipients]
            expected = (verdicts[recipient], SPAM)
            assert [split_verdict(each.data) for each in copies] in ([], [expected])
            is_accepted = any(recipient.encode() in each.accepted_recipients for each in copies)
            if reply.startswith("250"):
                assert is_accepted
            elif is_accepted:  # only a malformed reply for another recipient hides an acceptance
                assert (is_lmtp, step, reply[0]) == (True, final_dot, "4")
            reply_codes.add(reply[:3])
    assert reply_codes == {"250", "450", "451", "550"}


def test_forced_shutdown_reports_the_copies_that_were_delivered(harness, start_daemon):
    next_hop, is_stalled = harness.start_next_hop(lmtp=True), threading.Event()
    daemon = start_daemon(next_hop, timeouts={"shutdown": 1})
    next_hop.script = {f".{BOB}": lambda: is_stalled.set() or STALL}
    client = harness.connect_client(daemon, "lmtp")
    client.start_data([ANN, BOB, AMY])
    client.write(encode_data(SPAM))
    assert is_stalled.wait(20)
    daemon.stop()
    assert [client.read_reply()[:3] for _ in range(4)] == ["250", "451", "250", "421"]
