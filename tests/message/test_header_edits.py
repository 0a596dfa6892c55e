import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spamd.message import buffer, header_edits

HEADERS = [("X-Spam-Class", "spam")]


def apply_header_edits(raw, remove=()):
    return header_edits.apply_edits(raw, header_edits.build_header_edits(raw, HEADERS, remove))


@pytest.mark.parametrize(
    "forged",
    [
        b"X-Spam-Class: ham\r\n",
        b"x-sPAM-cLASS:ham\r\n",
        b"X-Spam-Class \t: ham\r\n",
        b"X-Spam-Class:\r\n ham\r\n\tand more\r\n",
        b"X-Spam-Probability: 0\r\nX-Spam-Model: x\r\nX-Spam-Class: ham\r\n",
        b"X-Spam-Class: ham\n",
    ],
)
@pytest.mark.parametrize("index", [0, 1, 2])
def test_forged_headers_are_removed(forged, index):
    fields = [b"A: 1\r\n", b"B: 2\r\n 3\r\n"]
    body = b"\r\nX-Spam-Class: in the body\r\n"
    result = apply_header_edits(b"".join([*fields[:index], forged, *fields[index:], body]))
    # The added header takes the line ending of the original first line.
    line_ending = b"\n" if index == 0 and b"\r" not in forged else b"\r\n"
    assert result == b"X-Spam-Class: spam" + line_ending + b"".join(fields) + body


def test_other_spam_headers_are_kept_unless_listed():
    raw = b"X-Spam-Flag: NO\nX-Spam-Classic: 1\nSubject: a\n X-Spam-Class: b\n\nbody"
    assert apply_header_edits(raw) == b"X-Spam-Class: spam\n" + raw
    assert apply_header_edits(raw, ["X-Spam-Flag"]) == b"X-Spam-Class: spam\n" + raw[16:]


def test_separator_precedes_indented_first_line_idempotently():
    once = apply_header_edits(b" ham\r\nA: 1\r\n\r\n")
    assert once == b"X-Spam-Class: spam\r\nX-Spam-Separator: -\r\n ham\r\nA: 1\r\n\r\n"
    assert apply_header_edits(once) == once


def test_message_without_forged_headers_gets_one_insertion():
    assert list(header_edits.build_header_edits(b"A: 1\n\nbody", HEADERS)) == [
        (0, 0, b"X-Spam-Class: spam\n")
    ]


def remove_forged_fields_reference(raw):
    kept_lines, in_header, is_forged = [], True, False
    for line in re.findall(rb"[^\n]*\n|[^\n]+", raw):
        in_header = in_header and line not in (b"\n", b"\r\n")
        if not in_header or line[:1] not in b" \t":
            is_forged = in_header and re.match(rb"(?i)x-spam-(class|model)[ \t]*:", line)
        if not is_forged:
            kept_lines.append(line)
    return b"".join(kept_lines)


FRAGMENTS = [b"X-Spam-Class", b"x-spam-model:", b"A", b":", b" ", b"\t", b"\r", b"\n", b"\r\n"]


@settings(max_examples=1000)
@given(
    st.lists(st.sampled_from(FRAGMENTS), max_size=40).map(b"".join), st.sampled_from([1, 7, 999])
)
def test_edits_match_reference_at_any_chunk_size(raw, chunk_size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(header_edits, "CHUNK_SIZE", chunk_size)
        added_headers = next(header_edits.build_header_edits(raw, HEADERS)).text
        assert apply_header_edits(raw) == added_headers + remove_forged_fields_reference(raw)


@given(
    st.lists(st.sampled_from(FRAGMENTS[2:]), max_size=20).map(b"".join), st.sampled_from([1, 3, 99])
)
def test_find_empty_line_across_windows(raw, window_size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(buffer, "_WINDOW_SIZE", window_size)
        match = re.search(rb"\n\r?\n", raw)
        assert buffer.find_empty_line(raw, 0) == (match.start() + 1 if match else len(raw))
