"""The MessageContext that the scorer receives from each protocol."""

import ast
import dataclasses
import re
import smtplib
import sys

import pytest

from spamd.pipeline.context import MessageContext
from tests.support.client import SmtpClient
from tests.support.mail import HAM
from tests.support.postfix import Postfix
from tests.support.protocols import (
    build_milter_message,
    build_milter_options,
    build_packet,
    build_spamc_request,
    exchange_bytes,
    exchange_milter,
    send_http_request,
)
from tests.support.servers import create_shared_directory

CONTEXT_LOGGING_PROGRAM = """
import dataclasses, sys
from spamd.cli import main
from spamd.pipeline.scorer import Scorer
score_message = Scorer.score_message
def score_and_log(self, context):
    print("context", ascii(dataclasses.astuple(context)), file=sys.stderr, flush=True)
    return score_message(self, context)
Scorer.score_message = score_and_log
main()
"""


@pytest.fixture
def next_hop(harness):
    return harness.start_next_hop()


@pytest.fixture
def daemon(harness, next_hop):
    return harness.start_daemon(
        next_hop,
        protocols=["smtp", "lmtp", "milter", "spamc"],
        limits={"recipients": 3},
        command=[sys.executable, "-c", CONTEXT_LOGGING_PROGRAM],
    )


def read_contexts(daemon):
    lines = re.findall(r"(?m)^context (.*)", daemon.log)
    return [MessageContext(*ast.literal_eval(line)) for line in lines]


def build_milter_envelope(sender, recipients, login=b""):
    packets = [build_packet(b"D", b"M{auth_authen}\0%b\0" % login)] if login else []
    packets.append(build_packet(b"M", b"<%b>\0SIZE=1\0" % sender))
    packets += [build_packet(b"R", b"<%b>\0NOTIFY=NEVER\0" % address) for address in recipients]
    return b"".join(packets)


def send_milter_packets(daemon, *packets):
    return exchange_milter(daemon.ports["milter"], build_milter_options() + b"".join(packets))


def test_context_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        MessageContext("smtp", HAM).sender = "a@x"


@pytest.mark.parametrize("protocol", ["smtp", "lmtp"])
def test_smtp_context_has_accepted_recipients_only(harness, daemon, next_hop, protocol):
    next_hop.script = {"RCPT TO:<unknown": "550 5.1.1", "RCPT TO:<busy": "450 4.2.0"}
    client = harness.connect_client(daemon, protocol)
    client.play_transcript("""
        C: XFORWARD IDENT=4F2A1C
        C: MAIL FROM:<Jörg@x> AUTH=forged
        C: RCPT TO:<unknown@x>
        C: RCPT TO:<"a b"@x> NOTIFY=NEVER
        C: RCPT TO:<busy@x>
        C: DATA
        S: 250
        S: 250
        S: 550
        S: 250
        S: 450
        S: 354
        C: text
        C: .
        S: 250
    """)
    client.send(HAM, ["b@x", "c@x"], sender="")
    assert read_contexts(daemon) == [
        MessageContext(protocol, b"text\r\n", "Jörg@x", ('"a b"@x',), queue_id="4F2A1C"),
        MessageContext(protocol, HAM, "", ("b@x", "c@x")),
    ]


def test_milter_context_is_reset_after_each_message(daemon):
    envelope = build_milter_envelope(b"a@x", [b"b@x", b"\xff@x"], b"ann")
    packets = send_milter_packets(daemon, envelope, *[build_milter_message(HAM)] * 2)
    assert b"".join(command for command, _ in packets) == b"O" + b"c" + b"iiic"  # a login gets none
    assert read_contexts(daemon) == [
        MessageContext("milter", HAM, "a@x", ("b@x", "\udcff@x"), False, "ann", "4F2A1C"),
        MessageContext("milter", HAM, queue_id="4F2A1C"),
    ]


@pytest.mark.parametrize("abort", [build_packet(b"A"), build_packet(b"K"), b""], ids=repr)
@pytest.mark.parametrize("content", [b"", build_packet(b"L", b"A\0 1\0")], ids=["RCPT", "DATA"])
def test_aborted_milter_transaction_is_discarded(daemon, abort, content):
    aborted = build_milter_envelope(b"old@x", [b"old@x"], b"ann") + content + abort
    envelope = build_milter_envelope(b"", [b"b@x"])
    send_milter_packets(daemon, aborted, envelope, build_milter_message(HAM))
    assert read_contexts(daemon) == [MessageContext("milter", HAM, "", ("b@x",), queue_id="4F2A1C")]


def test_milter_envelope_is_bounded(daemon):
    too_long = b"x" * 1025
    envelope = build_milter_envelope(too_long, [too_long, b"1", b"2", b"3", b"4"], too_long)
    assert send_milter_packets(daemon, envelope, build_milter_message(HAM))[-1] == (b"c", b"")
    assert read_contexts(daemon) == [
        MessageContext("milter", HAM, None, ("1", "2", "3"), True, "", "4F2A1C")
    ]


def test_spamc_and_http_have_no_envelope(daemon):
    exchange_bytes(daemon.ports["spamc"], build_spamc_request("CHECK", HAM, "User: ann"))
    send_http_request(daemon.ports["http"], "POST", "/v1/classify", {"text": "hello"})
    assert read_contexts(daemon) == [
        MessageContext("spamc", HAM, user="ann"),
        MessageContext("http", "hello"),
    ]


def test_postfix_milter_supplies_the_envelope_and_login(harness, daemon):
    directory = harness.enter(create_shared_directory())
    mailbox = harness.start_next_hop(lmtp=True)
    # XCLIENT sets the SASL login without an authentication server.
    main = "smtpd_authorized_xclient_hosts = 127.0.0.1"
    ports = {10127: daemon.ports["milter"]}
    postfix = harness.enter(Postfix(directory, "milter", ports, mailbox.port, main))
    with SmtpClient(postfix.port) as client:
        client.play_transcript("""
            C: MAIL FROM:<aborted@lab.test>
            C: RCPT TO:<aborted@lab.test>
            C: RSET
            S: 250
            S: 250
            S: 250
        """)
        assert client.send(HAM, ["a@lab.test"], sender="") == [250]
    with smtplib.SMTP("127.0.0.1", postfix.port, "client.test", 60) as client:
        assert client.docmd("XCLIENT LOGIN=ann ADDR=127.0.0.2")[0] == 220
        recipients = ["b@lab.test", "relay@elsewhere.test", "C+tag@lab.test"]
        assert list(client.sendmail("ann@lab.test", recipients, HAM)) == ["relay@elsewhere.test"]
    contexts = read_contexts(daemon)
    assert [(context.sender, context.recipients, context.sasl_login) for context in contexts] == [
        ("", ("a@lab.test",), ""),
        ("ann@lab.test", ("b@lab.test", "C+tag@lab.test"), "ann"),
    ]
    assert all(re.fullmatch("[0-9A-F]{6,}", context.queue_id) for context in contexts)
