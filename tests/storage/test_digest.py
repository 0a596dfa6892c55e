import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamd.message import header_edits
from spamd.storage.digest import compute_message_digest
from tests.support.samples import add_delivery_headers, build_message

RAW = build_message("ham", 1, "From here on\n")


@pytest.mark.parametrize(
    "copy",
    [
        add_delivery_headers(RAW),
        RAW + b"\n\n",
        b"From sender@example.test Mon Jan  4 10:00:00 2027\n" + RAW,
        RAW.replace(b"\nFrom here", b"\n>From here"),
        RAW.replace(b"Subject: ", b"Subject:\n\t"),
        b"X-Mozilla-Status: 0001\nAuthentication-Results: mx; dkim=pass\n" + RAW,
    ],
)
def test_a_delivered_copy_is_the_same_message(copy):
    assert compute_message_digest(copy) == compute_message_digest(RAW)


def test_a_shared_message_id_merges_nothing():
    head = b"Message-ID: <1@x>\nContent-Type: application/pdf\n"
    others = [head + b"\nAAAA\n", head + b"\nAAAB\n", head + b"Subject: a\n\nAAAA\n"]
    assert len({compute_message_digest(raw) for raw in others}) == 3


def test_texts_that_look_like_headers_differ():
    texts = [b"URGENT: call now", b"URGENT: call later", b"Status: fine", b"Status: ill"]
    assert len(set(map(compute_message_digest, texts))) == 4


def test_a_text_file_is_the_same_as_its_row():
    assert compute_message_digest(b"see you at six\r\n") == compute_message_digest("see you at six")


@given(
    st.sampled_from([b"From: a@example.test", b"bare text", b" indented", b"\nno header"]),
    st.lists(st.sampled_from([b"To: a", b"X-Spam-Class: b", b" more", b"text", b""])),
)
def test_stamping_never_changes_it(first, lines):
    raw = b"\n".join([first, *lines, b""])
    stamped = header_edits.apply_edits(
        raw, header_edits.build_header_edits(raw, [("X-Spam-Class", "ham")])
    )
    assert compute_message_digest(stamped) == compute_message_digest(raw)


def test_the_stored_definition_is_fixed():
    assert compute_message_digest(b"Subject: a\n\nb\n").hex() == "88d73ee496333c83b34562d0a76a1297"
