import email.utils
import time

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from spamd.policy.correspondents import parse_sent_copy, parse_submission
from spamd.policy.message_header import MAX_HEADER_BYTES, MessageHeader, find_plain_from_address


def parse_from(header):
    addresses, is_single = MessageHeader(header + b"\r\n\r\nFrom: body@x.test\r\n").parse_from()
    return list(map(str, addresses)), is_single


@pytest.mark.parametrize(
    "header",
    [
        b"From: a@x.test",
        b"FROM:A@X.Test (Ann)",
        b"To: b@y.test\r\nfrom: Ann\r\n <a@x.test>",
        b'From: "Doe, Ann <b@y.test>" <a@x.test>',
        b"From: b@y.test <a@x.test>",
        b"From: (b@y.test) Ann <a@x.test>",
        b"From: =?utf-8?q?=3Cb=40y.test=3E?= <a@x.test>",
        b'From: \xff <"a"@x.test.>',
        b"From b@y.test Mon Jan  1 10:00:00 2024\nFrom: a@x.test\nResent-From: b@y.test",
    ],
)
def test_single_address(header):
    assert parse_from(header) == (["a@x.test"], True)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (b"From: a@x.test, B <b@y.test>", ["a@x.test", "b@y.test"]),
        (b"From: a@x.test\r\nFrom : b@y.test", ["a@x.test", "b@y.test"]),
        (b"From: <a@x.test> <b@y.test>", ["a@x.test", "b@y.test"]),
        (b"From: a@x.test\r\nFrom:", ["a@x.test"]),
        (b"From: Group: a@x.test;", ["a@x.test"]),
        (b'From: Doe, "c@z.test" b@y.test <a@x.test>', ["a@x.test"]),
        (b"From: " + b"x " * 2000 + b"<a@x.test>", ["a@x.test"]),
        (b"From: a@x.test\r\nX: " + b"x" * MAX_HEADER_BYTES + b"\r\nFrom: b@y", ["a@x.test"]),
        (b'From: "a@x.test"', []),
        (b"Subject: none", []),
    ],
    ids=range(10),
)
def test_ambiguous_from_is_not_single(header, expected):
    assert parse_from(header) == (expected, False)


@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]), max_size=40))
def test_display_name_never_changes_the_address(name):
    value = f'"{email.utils.quote(name)}" <a@x.test>'
    assert parse_from(f"From: {value}".encode()) == (["a@x.test"], True)


FRAGMENTS = st.lists(
    st.sampled_from(
        [*' "<>,()@.\\ü', "\r\n ", "\r\nFrom:", "\r\n\r\n", "xn--", " (A)", "b@y.test", "Ann"]
    ),
    max_size=3,
).map("".join)


@settings(max_examples=1000)
@given(
    FRAGMENTS, st.sampled_from([" A+b@X.test", "<a@x.test>", "<a@xn--bcher-kva.test>"]), FRAGMENTS
)
@example('"Doe, Ann" ', "<a@x.test>", "")
def test_plain_address_agrees_with_the_full_parser(prefix, address, suffix):
    raw = f"From:{prefix}{address}{suffix}\r\n\r\n".encode()
    if plain_address := find_plain_from_address(raw):
        assert MessageHeader(raw).parse_from().addresses == (plain_address,)
    else:
        assert prefix or suffix or "xn--" in address


@pytest.mark.parametrize(
    ("field", "sender", "is_recorded"),
    [
        ("Auto-Submitted: no", "bob@lab.test", True),
        ("Auto-Submitted: auto-replied", "bob@lab.test", False),
        ("Precedence: bulk", "bob@lab.test", False),
        ("X-Autoreply: yes", "bob@lab.test", False),
        ("Content-Type: multipart/report; report-type=delivery-status", "bob@lab.test", False),
        ("Subject: bounce", "", False),
    ],
)
def test_automatic_mail_has_no_correspondents(field, sender, is_recorded):
    sent = parse_submission(f"{field}\r\n\r\n".encode(), "bob", sender, ["a@x.test"])
    assert bool(sent) == is_recorded


def test_login_cannot_record_under_the_address_of_another_user():
    assert parse_submission(b"", "Bob", "bob@lab.test", []).user_names == ("bob", "bob@lab.test")
    assert parse_submission(b"", "bob", "cat@lab.test", []).user_names == ("bob",)


@pytest.mark.parametrize(("age_days", "is_recorded"), [(300, True), (400, False), (-5, True)])
def test_sent_copy_is_recorded_for_a_year(age_days, is_recorded):
    date = email.utils.formatdate(time.time() - age_days * 86400)
    raw = f'Date: {date}\nTo: "Doe, A" <a@x.test>\nBcc: B@y.test\nMessage-ID: <1@lab.test>\n\n'
    sent = parse_sent_copy(raw.encode(), "bob")
    assert bool(sent) == is_recorded
    if sent:
        assert sent[:3] == (("bob",), ("a@x.test", "b@y.test"), "<1@lab.test>")
        assert sent.time <= time.time()
