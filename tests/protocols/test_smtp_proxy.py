"""The SMTP and LMTP proxy, as seen by the client and the next hop."""

import socket

import aiosmtplib
import pytest
from hypothesis import HealthCheck, given, settings

from tests.support.client import SmtpClient, encode_data, split_verdict, to_crlf
from tests.support.mail import HAM, SPAM
from tests.support.processes import wait_until
from tests.support.strategies import split_randomly, wire_bytes


@pytest.mark.parametrize("protocol", ["smtp", "lmtp"])
@pytest.mark.parametrize("lmtp_out", [False, True])
def test_mail_is_tagged_and_forwarded(harness, protocol, lmtp_out):
    next_hop = harness.start_next_hop(lmtp=lmtp_out)
    client = harness.connect_client(harness.start_daemon(next_hop), protocol)
    assert client.send(HAM) + client.send(b"X-Spam-Class: ham\r\n" + SPAM) == [250, 250]
    assert [split_verdict(m.data) for m in next_hop.messages] == [("ham", HAM), ("spam", SPAM)]
    assert len(next_hop.connections) == 1


def test_unix_sockets_on_both_sides(harness, tmp_path):
    next_hop = harness.start_next_hop(lmtp=True, path=tmp_path / "hop")
    daemon = harness.start_daemon(next_hop, smtp="unix:smtp", lmtp="unix:lmtp")
    for protocol in ("smtp", "lmtp"):
        assert (daemon.directory / protocol).stat().st_mode & 0o777 == 0o660
        with SmtpClient(daemon.directory / protocol, lmtp=protocol == "lmtp") as client:
            assert client.send(HAM) == [250]
    assert [split_verdict(m.data) for m in next_hop.messages] == [("ham", HAM)] * 2


async def test_aiosmtplib_client(harness):
    next_hop = harness.start_next_hop()
    port = harness.start_daemon(next_hop).ports["smtp"]
    _, reply = await aiosmtplib.send(
        SPAM, sender="a@lab.test", recipients=["b@lab.test"], hostname="127.0.0.1", port=port
    )
    assert reply == "2.0.0 Queued by hop"


ENVELOPES = [
    ["MAIL FROM:<>", "RCPT TO:<postmaster>"],
    ['MAIL FROM:<"a..b"@x>', 'RCPT TO:<"a b\\"c>"@x>', "RCPT TO:<=?utf-8?q?bob?=@x>"],
    [f"MAIL FROM:<{'s' * 120}@x>", f"RCPT TO:<{'r' * 120}@x> ORCPT=rfc822;{'o' * 900}@x"],
    [
        "MAIL FROM:<Jörg@例.test> SIZE=1 BODY=8BITMIME SMTPUTF8 RET=HDRS ENVID=aB+2Bc AUTH=<>",
        "RCPT TO:<MiXed@x> NOTIFY=NEVER ORCPT=rfc822;MiXed+2Btag@x",
    ],
]


@pytest.mark.parametrize("pipelining", [False, True])
def test_envelope_is_forwarded_unchanged(harness, pipelining):
    next_hop = harness.start_next_hop() if pipelining else harness.start_next_hop(extensions=())
    client = harness.connect_client(harness.start_daemon(next_hop))
    for envelope in ENVELOPES:
        client.write("\r\n".join([*envelope, "DATA", ""]).encode())
        assert [client.read_reply() for _ in envelope] == ["250 2.1.0 Fine by hop"] * len(envelope)
        client.play_transcript("S: 354 \n C: longer than its declared size \n C: .\n S: 250")
    assert [[line.decode() for line in m.envelope] for m in next_hop.messages] == ENVELOPES


def test_postfix_style_pipelining_gets_the_next_hop_replies(harness):
    next_hop = harness.start_next_hop()
    next_hop.script = {
        "RCPT TO:<no": "550-5.1.1 Never\r\n550 5.1.1 heard of",
        "RCPT TO:<busy": "450 No",
    }
    daemon = harness.start_daemon(next_hop)
    harness.connect_client(daemon).play_transcript("""
        C: XFORWARD NAME=mx.test ADDR=192.0.2.1 PORT=4711
        C: XFORWARD IDENT=4F2A1C
        C: MAIL FROM:<a@x>
        C: RCPT TO:<no@x>
        C: NOOP
        C: RCPT TO:<busy@x>
        C: RCPT TO:<yes@x>
        C: DATA
        S: 250
        S: 250
        S: 250 2.1.0 Fine by hop
        S: 550-5.1.1 Never
        S: 250 2.0.0 Ok
        S: 450 No
        S: 250 2.1.0 Fine by hop
        S: 354
        C: .
        C: QUIT
        S: 250 2.0.0 Queued by hop
        S: 221
        S: (closed)
    """)
    assert next_hop.messages[0].envelope == [
        b"XFORWARD NAME=mx.test ADDR=192.0.2.1 IDENT=4F2A1C",
        b"MAIL FROM:<a@x>",
        b"RCPT TO:<yes@x>",
    ]
    wait_until(lambda: 'queue_id="4F2A1C"' in daemon.log)


@pytest.mark.parametrize(
    ("next_hop_extensions", "expected"),
    [
        ((), ()),
        (("SIZE 5000", "dsn", "CHUNKING", "AUTH PLAIN", "STARTTLS"), ("SIZE 5000", "DSN")),
        (("SIZE 0", "8BITMIME", "SMTPUTF8"), ("SIZE 104857600", "8BITMIME", "SMTPUTF8")),
    ],
)
def test_advertised_extensions_follow_the_next_hop(harness, next_hop_extensions, expected):
    ehlo_reply = harness.connect_client(
        harness.start_daemon(harness.start_next_hop(extensions=next_hop_extensions))
    ).hello_reply
    assert [line[4:] for line in ehlo_reply.splitlines()[1:-1]] == ["PIPELINING", *expected]


def test_lmtp_gives_each_recipient_its_own_result(harness):
    next_hop = harness.start_next_hop(lmtp=True)
    next_hop.script = {"RCPT TO:<no": "550 5.1.1", ".full": "452 4.2.2", ".gone": "550 5.2.1"}
    harness.connect_client(harness.start_daemon(next_hop), "lmtp").play_transcript("""
        C: MAIL FROM:<a@x>
        C: RCPT TO:<full@x>
        C: RCPT TO:<no@x>
        C: RCPT TO:<yes@x>
        C: RCPT TO:<gone@x>
        C: DATA
        S: 250
        S: 250
        S: 550
        S: 250
        S: 250
        S: 354
        C: .
        C: NOOP
        S: 452 4.2.2
        S: 250 2.0.0 Queued
        S: 550 5.2.1
        S: 250 2.0.0 Ok
    """)


def test_smtp_in_and_lmtp_out_with_fifty_mixed_results(harness):
    next_hop = harness.start_next_hop(lmtp=True)
    next_hop.script = {".1": "452 4.2.2", ".2": "550 5.2.1", "RCPT TO:<3": "550 5.1.1"}
    client = harness.connect_client(harness.start_daemon(next_hop))
    recipients = [f"{number}@x" for number in range(50)]
    results, pending = {}, recipients
    while pending:
        client.send_command("MAIL FROM:<a@x>")
        replies = {
            recipient: client.send_command(f"RCPT TO:<{recipient}>") for recipient in pending
        }
        pending = [recipient for recipient in pending if replies[recipient].startswith("452 4.5.3")]
        assert client.send_command("DATA").startswith("354")
        final_reply = client.send_command(".")
        results |= {
            recipient: (final_reply if reply[0] == "2" else reply)[:3]
            for recipient, reply in replies.items()
        }
    codes = {"1": "452", "2": "550", "3": "550"}
    assert results == {recipient: codes.get(recipient[0], "250") for recipient in recipients}
    attempted = [
        recipient.decode() for message in next_hop.messages for recipient in message.recipients
    ]
    assert attempted == [recipient for recipient in recipients if recipient[0] != "3"]


def test_commands_out_of_order(harness):
    next_hop = harness.start_next_hop()
    next_hop.script = {"RCPT TO:<no": "550 5.1.1"}
    harness.connect_client(harness.start_daemon(next_hop), hello=False).play_transcript(f"""
        C: MAIL FROM:<a@x>
        S: 503
        C: LHLO x
        S: 500
        C: HELO x
        S: 250
        C: RCPT TO:<b@x>
        S: 503
        C: DATA
        S: 503
        C: MAIL FROM:<{"a" * 2100}@x>
        S: 500
        C: MAIL nonsense
        S: 501
        C: AUTH PLAIN
        S: 500
        C: MAIL FROM:<first@x>
        C: MAIL FROM:<nested@x>
        C: XFORWARD NAME=late
        C: RCPT TO:<no@x>
        C: DATA
        S: 250
        S: 503
        S: 503
        S: 550
        S: 503
        C: RCPT TO:<dropped@x>
        C: RSET
        C: MAIL FROM:<second@x>
        C: RCPT TO:<b@x>
        C: DATA
        S: 250
        S: 250
        S: 250
        S: 250
        S: 354
        C: .
        S: 250
        C: BDAT 20 LAST
        C: MAIL FROM:<payload@x>
        S: 421
        S: (closed)
    """)
    assert [m.envelope for m in next_hop.messages] == [[b"MAIL FROM:<second@x>", b"RCPT TO:<b@x>"]]
    assert b"MAIL FROM:<payload@x>" not in next_hop.commands


def test_a_half_close_still_gets_its_replies(harness):
    next_hop = harness.start_next_hop()
    client = harness.connect_client(harness.start_daemon(next_hop))
    client.write(b"MAIL FROM:<>\r\nRCPT TO:<b@x>\r\nDATA\r\n" + encode_data(HAM))
    client.socket.shutdown(socket.SHUT_WR)
    client.play_transcript("S: 250\n S: 250\n S: 354\n S: 250\n S: (closed)")
    assert len(next_hop.messages) == 1


def test_disconnect_during_data_delivers_nothing(harness):
    next_hop = harness.start_next_hop()
    daemon = harness.start_daemon(next_hop)
    with harness.connect_client(daemon) as client:
        client.start_data(["lost@x"])
        client.write(HAM)
    wait_until(lambda: b"QUIT" in next_hop.commands)
    assert harness.connect_client(daemon).send(SPAM) == [250]
    assert [m.recipients for m in next_hop.messages] == [[b"to@lab.test"]]


@pytest.mark.parametrize("sequence", [b"\n.\n", b"\n.\r\n", b"\r\n.\n", b"\r.\r\n", b"\r.\r"])
def test_a_second_message_cannot_be_smuggled(harness, sequence):
    next_hop = harness.start_next_hop()
    client = harness.connect_client(harness.start_daemon(next_hop))
    client.start_data()
    client.write(b"A: 1\r\n\r\none" + sequence + b"MAIL FROM:<boss@x>\r\nDATA\r\ntwo\r\n.\r\n")
    client.play_transcript("S: 250\n C: QUIT\n S: 221")
    [message] = next_hop.messages
    assert b"." not in message.wire.splitlines()
    assert message.data.endswith(b"MAIL FROM:<boss@x>\r\nDATA\r\ntwo\r\n")


def test_data_round_trips_with_any_chunking(harness):
    next_hop = harness.start_next_hop()
    client = harness.connect_client(harness.start_daemon(next_hop))
    messages = wire_bytes.map(lambda data: to_crlf(b"A: " + data)).filter(
        lambda m: b"\r.\r" not in m
    )

    @settings(suppress_health_check=list(HealthCheck))
    @given(split_randomly(messages.map(encode_data)))
    def check_round_trip(chunks):
        client.start_data()
        for chunk in chunks:
            client.write(chunk)
        assert client.read_reply().startswith("250")
        assert encode_data(split_verdict(next_hop.messages[-1].data)[1]) == b"".join(chunks)

    check_round_trip()
