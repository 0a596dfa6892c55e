import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamd.sources import mbox
from spamd.sources.reader import SourceReader

FROM_LINES = [
    b"From - Mon Jan 04 10:00:00 2027",
    b"From ",
    b"From -",
    b"From someone@example.test  Mon Jan  4 10:00:00 2027",
    b"From 1844347792267117879@xxx Mon Jan 04 10:00:00 +0000 2027",
]
bodies_strategy = st.lists(
    st.sampled_from([b"", b"text", b"From here", b">From there", b"To: x", b"From "])
)


@given(
    st.lists(bodies_strategy, min_size=1, max_size=5),
    st.sampled_from(FROM_LINES),
    st.sampled_from([b"\n", b"\r\n"]),
    st.integers(1, 200),
)
def test_messages_round_trip_at_any_chunk_size(bodies, from_line, line_ending, chunk_size):
    def build_message(body):
        return line_ending.join([b"Subject: a", b"", *body, b""])

    def escape_from_lines(body):
        return [b">" + line if line.lstrip(b">").startswith(b"From ") else line for line in body]

    data = b"".join(
        from_line + line_ending + build_message(escape_from_lines(body)) + line_ending
        for body in bodies
    )
    chunks = [data[offset : offset + chunk_size] for offset in range(0, len(data), chunk_size)]
    assert mbox.is_mbox(data)
    assert list(mbox.split_messages(chunks, 10_000)) == [build_message(body) for body in bodies]


def test_unescaped_from_in_body_is_not_a_separator():
    body = b"Subject: a\n\nFrom Russia with love\nYear: 1963\n"
    assert list(mbox.split_messages([b"From -\n" + body], 10_000)) == [body]


@given(
    st.lists(st.lists(st.sampled_from([b"text", b"", *FROM_LINES, b"To: x"])), min_size=1),
    st.sampled_from([b"\n", b"\r\n"]),
    st.integers(1, 200),
)
def test_content_length_overrides_separators_in_the_body(bodies, line_ending, chunk_size):
    messages = []
    for lines in bodies:
        body = line_ending.join([*lines, b"end", b""])
        messages.append(b"Content-Length: %d%s%s" % (len(body), line_ending * 2, body))
    data = b"".join(FROM_LINES[0] + line_ending + raw + line_ending for raw in messages)
    chunks = [data[offset : offset + chunk_size] for offset in range(0, len(data), chunk_size)]
    assert list(mbox.split_messages(chunks, 10_000)) == messages


@pytest.mark.parametrize("length", [0, 3, 20, 5000, 10**9])
def test_incorrect_content_length_is_ignored(length):
    messages = [b"Content-Length: %d\n\nfirst\n" % length, b"To: b\n\nthe second message\n"]
    data = b"".join(b"From -\n%s\n" % raw for raw in messages)
    assert list(mbox.split_messages([data], 10_000)) == messages


def test_text_starting_with_from_is_not_an_mbox():
    assert not mbox.is_mbox(b"From now on we meet at 10:30\nin the small room\n")


def test_oversized_message_is_truncated():
    chunks = [b"From -\nTo: a\n\n", *[b"x" * 999 + b"\n"] * 100, b"From -\nTo: b\n\nsmall\n"]
    large, small = mbox.split_messages(chunks, 5000)
    assert 5000 < len(large) < 7000
    assert small == b"To: b\n\nsmall\n"


@pytest.mark.parametrize(
    ("name", "expected_count"),
    [("content-length", 29), ("issue1189", 4), ("simple", 3), ("unmunged", 2)],
)
def test_message_counts_of_mimekit_mboxes(corpus, name, expected_count):
    path = corpus("mime") / "mimekit/mbox" / f"{name}.mbox.txt"
    assert len(list(SourceReader().read_messages([str(path)]))) == expected_count
