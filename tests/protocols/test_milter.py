import contextlib
import struct
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamd.protocols.errors import PeerError
from spamd.protocols.milter import codec
from tests.support.client import connect
from tests.support.mail import HAM, SPAM
from tests.support.processes import wait_until
from tests.support.protocols import (
    build_milter_message,
    build_milter_options,
    build_packet,
    exchange_milter,
)
from tests.support.strategies import split_randomly

ENVELOPE = build_packet(b"M", b"<a@x>\0") + build_packet(b"R", b"<b@x>\0")


@given(st.data(), st.lists(st.tuples(st.integers(0, 255), st.binary(max_size=20)), max_size=5))
def test_packets_parse_with_any_chunking(data, packets):
    wire = (
        b"".join(build_packet(bytes([command]), payload) for command, payload in packets) + b"\0\0"
    )
    reader = codec.PacketReader()
    assert [
        packet
        for chunk in data.draw(split_randomly(st.just(wire)))
        for packet in reader.feed(chunk)
    ] == packets


@given(st.binary(max_size=30))
def test_arbitrary_bytes_parse_or_raise_peer_error(data):
    assert isinstance(codec.find_macro(data, b"i"), str)
    assert isinstance(codec.parse_address(data), str)
    for parse in (codec.PacketReader().feed, codec.negotiate_options):
        with contextlib.suppress(PeerError):
            parse(data)


@pytest.fixture
def daemon(harness):
    return harness.start_daemon(
        protocols=["milter"], next_hop=None, limits={"message_size": "1 MB"}
    )


def extract_verdicts(packets):
    return [
        packet.split(b"\0")[-2]
        for command, packet in packets
        if command == b"i" and b"X-Spam-Class" in packet
    ]


def test_forged_headers_are_deleted_last_first_and_the_class_is_inserted_first(daemon):
    forged = b"X-Spam-Class: ham\r\nx-spam-class:\r\n ham\r\nX-Spam-Flag: NO\r\n"
    options, *edits, end = exchange_milter(
        daemon.ports["milter"], build_milter_options() + build_milter_message(forged + SPAM)
    )
    assert struct.unpack(">III", options[1]) == (6, 0x11, 0x18C3C3)
    assert edits[:2] == [(b"m", b"\0\0\0\2X-Spam-Class\0\0"), (b"m", b"\0\0\0\1X-Spam-Class\0\0")]
    assert [command for command, _ in edits[2:]] == [b"i"] * 3
    assert (edits[-1], end) == ((b"i", b"\0\0\0\0X-Spam-Class\0 spam\0"), (b"c", b""))
    wait_until(lambda: 'door=milter result=accepted queue_id="4F2A1C"' in daemon.log)


def test_abort_discards_the_message(daemon):
    aborted = build_milter_message(b"X-Spam-Class: x\r\n" + SPAM * 20)[:-5] + build_packet(b"A")
    request = (
        build_milter_options()
        + aborted
        + build_milter_message(HAM)
        + build_packet(b"K")
        + build_milter_message(SPAM)
    )
    packets = exchange_milter(daemon.ports["milter"], request + build_packet(b"Q"))
    assert extract_verdicts(packets) == [b" ham", b" spam"]
    assert b"m" not in dict(packets)


def test_mta_without_protocol_flags_gets_a_reply_to_every_command(daemon):
    commands = [build_packet(command, b"x\0") for command in (b"C", b"H", b"M", b"R", b"T")]
    commands += [
        build_packet(b"L", b"Subject\0casino bonus\0"),
        build_packet(b"N"),
        build_packet(b"B", SPAM[-200:]),
    ]
    packets = exchange_milter(
        daemon.ports["milter"], build_milter_options(0) + b"".join(commands) + build_packet(b"E")
    )
    assert b"".join(command for command, _ in packets) == b"O" + b"c" * 8 + b"iiic"
    assert extract_verdicts(packets) == [b"spam"]


@pytest.mark.parametrize("excess", [b"x" * 2**20, b"X-Spam-Class: x\r\n" * 1001], ids=len)
def test_limits(daemon, excess):
    message = HAM + excess if excess.isalpha() else excess + HAM
    request = build_milter_options() + build_milter_message(message) + build_milter_message(HAM)
    packets = exchange_milter(daemon.ports["milter"], request)
    assert packets[1][0] + packets[1][1][:9] == b"y552 5.3.4"
    assert extract_verdicts(packets) == [b" ham"]


def test_bad_input_gets_tempfail_and_the_daemon_continues(daemon):
    port = daemon.ports["milter"]
    for request in (
        b"GET / HTTP/1.0\r\n\r\n",
        bytes(4),
        build_packet(b"?"),
        build_packet(b"O", bytes(12)),
    ):
        assert exchange_milter(port, request) == [(b"t", b"")]
    assert daemon.get_metric("spamd_errors_total", kind="protocol") == 4
    assert extract_verdicts(
        exchange_milter(port, build_milter_options() + build_milter_message(HAM))
    ) == [b" ham"]
    wait_until(lambda: daemon.get_metric("spamd_open_connections", door="milter") == 0)


def test_sigterm_lets_a_message_finish(daemon):
    request = build_milter_options() + build_milter_message(HAM)
    with connect(daemon.ports["milter"]) as busy, connect(daemon.ports["milter"]) as idle:
        busy.sendall(request[:-5])
        idle.sendall(build_milter_options() + ENVELOPE)  # an envelope alone is not an open message
        assert idle.recv(17)[4:5] == b"O"
        assert busy.recv(17)[4:5] == b"O"
        wait_until(lambda: daemon.get_metric("spamd_open_connections", door="milter") == 2)
        daemon.process.terminate()
        assert idle.recv(5) == build_packet(b"t")
        busy.sendall(request[-5:])
        assert b"X-Spam-Class\0 ham" in busy.recv(999)
    assert daemon.process.wait(10) == 0


def test_data_timeout_starts_at_the_first_header(harness):
    timeouts = {"command": 0.3, "data": 0.3}
    daemon = harness.start_daemon(protocols=["milter"], next_hop=None, timeouts=timeouts)
    with connect(daemon.ports["milter"]) as sock:
        sock.sendall(build_milter_options() + ENVELOPE)
        assert sock.recv(17)[4:5] == b"O"
        time.sleep(0.8)
        sock.sendall(build_milter_message(HAM))
        assert b"X-Spam-Class\0 ham" in sock.recv(999)
        sock.sendall(ENVELOPE + build_milter_message(HAM)[:-5])
        assert sock.recv(99) == build_packet(b"t")
