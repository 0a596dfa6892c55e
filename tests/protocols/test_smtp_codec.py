import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spamd.delivery.next_hop import Command
from spamd.protocols.smtp import codec
from tests.support.client import encode_data
from tests.support.strategies import split_randomly, wire_bytes


@settings(max_examples=500)
@given(st.data(), wire_bytes.map(lambda data: data and data + b"\r\n"), wire_bytes)
def test_data_round_trips_with_any_chunking(data, message, following):
    chunks = data.draw(split_randomly(st.just(encode_data(message) + following)))
    reader, decoded = codec.DataReader(), b""
    while reader.remainder is None:
        decoded += reader.feed(chunks.pop(0))
    assert (decoded, reader.remainder + b"".join(chunks)) == (message, following)


@pytest.mark.parametrize("sequence", [b"\n.\n", b"\n.\r\n", b"\r\n.\n", b"\r.\r", b"\r\n.\r\r\n"])
def test_only_crlf_dot_crlf_ends_the_data(sequence):
    reader = codec.DataReader()
    reader.feed(b"a" + sequence + b"b")
    assert reader.remainder is None


@pytest.mark.parametrize(
    ("argument", "address", "size"),
    [
        ("FROM:<>", "", 0),
        ("from: <a@b> size=12 BODY=7BIT", "a@b", 12),
        ('FROM:<"a> SIZE=9 "@b>', '"a> SIZE=9 "@b', 0),
        ("FROM:a@b SIZE=3", "a@b", 3),
        ("FROM:<a@b> SIZE=x", "a@b", 0),
    ],
)
def test_mail_arguments(argument, address, size):
    assert codec.parse_envelope_command("MAIL", argument) == Command(
        f"MAIL {argument}".encode(), address, size
    )


@pytest.mark.parametrize("argument", ["", "FROM:", "TO:<a@b>", "FROM:<a@b>\rDATA", "FROM:<\0>"])
def test_invalid_mail_arguments(argument):
    assert codec.parse_envelope_command("MAIL", argument) is None


def test_a_pipelined_rcpt_is_popped():
    buffer = bytearray(b"rcpt TO:<a@b> NOTIFY=NEVER\r\nDATA\r\n")
    assert codec.pop_rcpt_command(buffer) == Command(b"RCPT TO:<a@b> NOTIFY=NEVER", "a@b", 0)
    assert buffer == b"DATA\r\n"


@pytest.mark.parametrize(
    "line",
    [b"DATA\r\n", b"RCPT TO:<a@b>", b"RCPT x\r\n", b"RCPT TO:<%b>\r\n" % (b"a" * 2048)],
    ids=["other", "incomplete", "invalid", "too long"],
)
def test_any_other_line_stays_in_the_buffer(line):
    buffer = bytearray(line)
    assert (codec.pop_rcpt_command(buffer), buffer) == (None, line)
