import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spamd.delivery import wire
from spamd.delivery.next_hop import NextHopError, Reply
from tests.support.strategies import split_randomly, wire_bytes


def encode_chunks(chunks):
    encoded = list(wire.encode_data(chunks))
    assert [is_last for _, is_last in encoded] == [False] * (len(encoded) - 1) + [True]
    return b"".join(chunk for chunk, _ in encoded)


def encode_reference(message):
    if message and not message.endswith(b"\n"):
        message += b"\r\n"
    message = re.sub(rb"(?<!\r)\n", b"\r\n", message)
    return re.sub(rb"(?m)^\.|(?<=\r)\.(?=\r)", b"..", message) + b".\r\n"


@settings(max_examples=500)
@given(split_randomly(wire_bytes))
def test_encoding_matches_the_reference_with_any_chunking(chunks):
    assert encode_chunks(chunks) == encode_reference(b"".join(chunks))


@settings(max_examples=500)
@given(split_randomly(wire_bytes))
def test_only_the_final_dot_is_a_line_under_any_line_ending(chunks):
    lines = re.split(rb"\r\n|\r|\n", encode_chunks(chunks))
    assert lines.index(b".") == len(lines) - 2


def test_bare_cr_without_a_lone_dot_is_unchanged():
    assert encode_chunks([b"a\rb\r.c\r\n"]) == b"a\rb\r.c\r\n.\r\n"


@given(split_randomly(st.just(b"250-a\r\n250-\r\n250 b\r\n354\r\n451 4.0.0 x\n220 unfinished")))
def test_replies_parse_with_any_chunking(chunks):
    reader = wire.ReplyReader()
    assert [reply for chunk in chunks for reply in reader.feed(chunk)] == [
        Reply(2, b"250-a\r\n250-\r\n250 b\r\n"),
        Reply(3, b"354\r\n"),
        Reply(4, b"451 4.0.0 x\r\n"),
    ]


@pytest.mark.parametrize(
    "data",
    [
        b"hello\r\n",
        b"\r\n",
        b"2500 x\r\n",
        b"999 x\r\n",
        b"451-a\r\n250 b\r\n",
        b"451 a\r250 b\r\n",
        b"250 " + b"x" * 70_000,
        b"250-x\r\n" * 20_000,
    ],
    ids=lambda data: data[:12],
)
def test_malformed_reply_raises_next_hop_error(data):
    with pytest.raises(NextHopError):
        list(wire.ReplyReader().feed(data))


def test_xforward_sends_supported_attributes_within_the_line_limit():
    attributes = {"NAME": "n" * 255, "HELO": "h" * 255, "PORT": "25", "ADDR": "192.0.2.1"}
    assert wire.build_xforward_commands(attributes, {"XFORWARD": "NAME ADDR HELO"}) == [
        b"XFORWARD NAME=" + b"n" * 255,
        b"XFORWARD HELO=" + b"h" * 255 + b" ADDR=192.0.2.1",
    ]
    assert wire.build_xforward_commands(attributes, {}) == []


@given(wire_bytes, st.sampled_from([0, 9000]))
def test_find_dot_line_matches_bytes_find(data, padding):
    data = b"x" * padding + data
    assert wire.find_dot_line(data) == data.find(b"\n.")
