import contextlib
import threading
import time

import pytest

from spamd.config.load import ConfigSource
from spamd.metrics import Metrics
from spamd.protocols.connection_limiter import ConnectionLimiter, RejectionReason
from tests.support.client import split_verdict
from tests.support.mail import HAM
from tests.support.processes import wait_until


def test_message_size_limit(harness):
    next_hop = harness.start_next_hop()
    client = harness.connect_client(
        harness.start_daemon(next_hop, limits={"message_size": "1 MB"}), "lmtp"
    )
    client.play_transcript("C: MAIL FROM:<a@x> SIZE=1048577\n S: 552 5.3.4")
    largest = HAM.ljust(2**20 - 2, b"x") + b"\r\n"
    assert client.send(b"x" + largest, ["a@x", "b@x"]) == [552, 552]
    assert client.send(b"x" * 30_000_000 + b"\r\n") == [552]
    assert client.send(largest) == [250]
    assert [split_verdict(m.data)[1] for m in next_hop.messages] == [largest]


def test_recipient_limit(harness):
    next_hop = harness.start_next_hop()
    client = harness.connect_client(harness.start_daemon(next_hop))
    client.write(b"MAIL FROM:<>\r\n" + b"RCPT TO:<b@x>\r\n" * 1002 + b"DATA\r\n")
    assert [client.read_reply()[:3] for _ in range(1004)] == ["250"] * 1001 + ["452"] * 2 + ["354"]
    client.play_transcript("C: .\n S: 250")
    assert len(next_hop.messages[0].recipients) == 1000


def test_command_length_limit(harness):
    client = harness.connect_client(harness.start_daemon())
    for length, code in [(2048, "250"), (2049, "500"), (5_000_000, "500"), (6, "250")]:
        assert client.send_command("NOOP ".ljust(length, "x"))[:3] == code


def test_tail_of_a_long_line_is_not_executed(harness):
    client = harness.connect_client(harness.start_daemon())
    for chunk in (b"NOOP " + b"x" * 5000, b"\r", b"QUIT"):
        client.write(chunk)
        time.sleep(0.05)
    client.play_transcript("C:\n S: 500\n C: NOOP\n S: 250")


def test_five_unknown_commands_close_the_connection(harness):
    client = harness.connect_client(harness.start_daemon(), hello=False)
    client.write(b"\r\nPOST / HTTP/1.1\r\n" + b"A: 1\r\n" * 4 + b"HELO x\r\n")
    assert [client.read_reply()[:3] for _ in range(7)] == ["500"] * 5 + ["502", ""]


@pytest.mark.parametrize("to_maildir", [False, True])
def test_thousands_of_pipelined_commands_are_answered_in_order(harness, to_maildir):
    client = harness.connect_client(
        harness.start_daemon(None if to_maildir else harness.start_next_hop())
    )
    commands = b"MAIL FROM:<>\r\nRCPT TO:<b@x>\r\nRCPT x\r\nRCPT TO:<c@x>\r\nVRFY b\r\nRSET\r\n"
    client.write(commands * 500)
    expected = ["250", "250", "501", "250", "252", "250"] * 500
    assert [client.read_reply()[:3] for _ in expected] == expected


def test_connection_limit(harness):
    daemon = harness.start_daemon(limits={"connections": 2})
    first, _ = harness.connect_client(daemon), harness.connect_client(daemon)
    assert harness.connect_client(daemon, hello=False).greeting.startswith("421 4.3.2")
    assert daemon.get_metric("spamd_open_connections", door="smtp") == 2
    first.close()
    wait_until(lambda: daemon.get_metric("spamd_open_connections", door="smtp") == 1)
    assert harness.connect_client(daemon).send(HAM) == [250]


@pytest.mark.parametrize("phase", ["command", "data"])
def test_slow_input_does_not_extend_the_timeout(harness, phase):
    next_hop = harness.start_next_hop()
    client = harness.connect_client(harness.start_daemon(next_hop, timeouts={phase: 0.5}))
    if phase == "data":
        client.start_data()

    def send_slowly():
        with contextlib.suppress(OSError):
            while True:
                client.write(b"x")
                time.sleep(0.15)

    threading.Thread(target=send_slowly, daemon=True).start()
    assert client.read_reply().startswith("421 4.4.2")
    assert next_hop.messages == []


def test_command_timeout_does_not_apply_to_data(harness):
    client = harness.connect_client(harness.start_daemon(timeouts={"command": 0.5}))
    client.start_data()
    time.sleep(0.8)
    client.play_transcript("C: .\n S: 250")


def test_client_that_never_reads_blocks_no_other_and_is_dropped(harness):
    daemon = harness.start_daemon(timeouts={"command": 1})
    flooding_client = harness.connect_client(daemon)
    dropped = threading.Event()

    def send_commands():
        with contextlib.suppress(ConnectionError):
            while True:
                flooding_client.write(b"EHLO x\r\n" * 1000)
        dropped.set()

    threading.Thread(target=send_commands, daemon=True).start()
    with harness.connect_client(daemon) as client:
        assert client.send(HAM) == [250]
    assert dropped.wait(30)


@pytest.mark.parametrize(
    ("protocol", "peer", "admitted"),
    [
        ("smtp", ("127.0.0.9", 1), True),
        ("smtp", ("::1", 1, 0, 0), True),
        ("smtp", ("::ffff:127.0.0.1", 1, 0, 0), True),
        ("smtp", "", True),
        ("smtp", None, False),
        ("smtp", ("192.0.2.7", 1), False),
        ("http", ("192.0.2.7", 1), True),
        ("http", ("::ffff:192.0.2.7", 1, 0, 0), True),
        ("http", ("198.51.100.7", 1), False),
    ],
)
def test_allow_list_applies_to_its_own_listener_only(protocol, peer, admitted):
    config = ConfigSource(
        flags={"smtp": "1", "http": {"listen": "2", "allow": "192.0.2.0/24"}}
    ).load()
    reason = ConnectionLimiter(protocol, Metrics()).admit_connection(object(), peer, config)
    assert reason == (None if admitted else RejectionReason.NOT_ALLOWED)
