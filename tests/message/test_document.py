import base64
import mmap

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from spamd.features.zones import extract_sections
from spamd.message.document import MAX_KEPT_PARTS, MAX_TEXT, Document, Part
from spamd.message.excerpt import read_excerpt
from tests.message.strategies import messages

TEXT = b"claim your lottery prize today"
HEADER = b"From: a@b.test\n"
MIXED = HEADER + b"Content-Type: multipart/mixed; boundary=b\n\n"
BASE64 = HEADER + b"Content-Transfer-Encoding: base64\n\n"
HTML = HEADER + b"Content-Type: text/html\n\n"
ENCODED = b"Content-Transfer-Encoding: base64\n\n" + base64.b64encode(TEXT)
MB = 1_000_000


def extract_feature_text(raw):
    """Return the text of all sections, asserting that LF and CRLF input parse identically."""
    document = Document.parse(raw)
    assert Document.parse(raw.replace(b"\n", b"\r\n")) == document
    return " ".join(" ".join(extract_sections(document)[0]).split())


def build_nested_multiparts(count):
    level = b"Content-Type: multipart/mixed; boundary=%d\n\n--%d\n"
    return b"".join(level % (n, n) for n in range(count))


EDGE_CASES = {
    "3 MB line": lambda: HEADER + b"\n" + b"a" * 3 * MB + b" " + TEXT,
    "3 MB line after the text": lambda: HEADER + b"\n" + TEXT + b" " + b"a" * 3 * MB,
    "4 KB References": lambda: b"References:" + b" <a@b.test>" * 400 + b"\n" + ENCODED,
    "fold after the colon": lambda: b"Content-Transfer-Encoding:\n" + ENCODED.partition(b":")[2],
    "malformed Message-ID": lambda: b"Message-ID: <[\xff@@\n\n" + TEXT,
    "a dot first": lambda: b".\n" + TEXT,
    "a padded subject": lambda: b"Date: x\n" * 99 + b"Subject: a" + b" " * 999 + TEXT,
    "plain text posing as HTML": lambda: HEADER + b"\n<html><!-- " + TEXT,
    "no body": lambda: b"Subject: " + TEXT,
    "a space first": lambda: b" odd\n" + HEADER + ENCODED,
    "a space first, no header": lambda: b" " + TEXT,
    "no empty line": lambda: HEADER + TEXT,
    "a broken header line": lambda: HEADER + b"broken\n" + ENCODED,
    "a long broken header": lambda: HEADER + b"broken\n" * 9000 + ENCODED,
    "a padded boundary": lambda: MIXED + b"--b" + b" " * 507 + b"\n" + ENCODED,
    "mbox separator": lambda: b"From a@b.test Sat Jan  2 12:00:00 2027\n" + ENCODED,
    "byte order mark": lambda: b"\xef\xbb\xbf" + ENCODED,
    "unclosed inner multipart": lambda: (
        MIXED + b"--b\n" + build_nested_multiparts(1) + b"\nx\n--b\n" + ENCODED
    ),
    "boundary never appears": lambda: MIXED + TEXT,
    "no boundary given": lambda: b"Content-Type: multipart/mixed\n\n" + TEXT,
    "line like a boundary": lambda: MIXED + b"--b\n\n--by the way\n" + TEXT + b"\n--b--",
    "base64 over plain text": lambda: BASE64 + b"caf\xe9: " + TEXT,
    "base64 over paragraphs": lambda: BASE64 + b"Hello\n\n" + TEXT,
    "broken base64": lambda: BASE64 + b"!" + base64.b64encode(TEXT + b" ..")[:-3] + b"*",
    "joined base64": lambda: BASE64 + base64.b64encode(TEXT[:7]) + base64.b64encode(TEXT[7:]),
    "base64 with a footer": lambda: BASE64 + base64.b64encode(TEXT) + b"\n\n-- \nA list, by us",
    "unknown charset": lambda: b"Content-Type: text/plain; charset=x-\xff\n\n" + TEXT,
    "a codec for a charset": lambda: b"Content-Type: text/plain; charset=hex\n\n" + TEXT,
    "NULs": lambda: MIXED + b"--b\nContent-Type: a/b\n\n" + bytes(MB) + b"\n--b\n" + ENCODED,
    "20 MB attachment": lambda: (
        MIXED + b"--b\nContent-Type: a/b\n\n" + (b"QUJD" * 19 + b"\n") * 260_000
        + b"--b\n" + ENCODED
    ),
    "20 MB of empty lines": lambda: HEADER + b"\n" * 20 * MB + TEXT,
    "spaces on both sides": lambda: HEADER + b"\n" + b" " * MB + TEXT + b" " * MB + b".",
    "a little padding": lambda: HEADER + b"\nHi" + b" " * 9000 + TEXT + b" " * 9000 + b".",
    "lines on both sides": lambda: HEADER + b"\n" + b"pad pad\n" * MB + TEXT + b"\npad pad" * MB,
    "encoded padding": lambda: BASE64 + base64.encodebytes(b" " * MB + TEXT + b" " * MB),
    "a long comment": lambda: HTML + b"<!--" + b"pad " * MB + b"-->" + TEXT,
    "empty tags": lambda: HTML + b"<i></i>\n" * MB + TEXT + b"<i></i>\n" * MB,
    "padding parts": lambda: MIXED + (b"--b\n\n" + b"pad\n" * 50_000) * 9 + b"--b\n" + ENCODED,
    "padding HTML parts": lambda: (
        MIXED + (b"--b\n" + HTML + b"<p>" * 50_000 + b"\n") * 3 + b"--b\n" + HTML
        + TEXT.replace(b"tt", b"t<b>t")
    ),
    "100,000 parts": lambda: MIXED + b"--b\n\n\n" * 100_000 + b"--b\n\n" + TEXT,
    "1,500 levels": lambda: build_nested_multiparts(1500) + ENCODED,
    "200,000 headers": lambda: HEADER + b"X-A: b\n" * 200_000 + ENCODED,
    "a megabyte header": lambda: b"X-A: " + b"a" * MB + b"\n" + ENCODED,
}  # fmt: skip


@pytest.mark.parametrize("name", EDGE_CASES)
def test_text_is_extracted_from_edge_case(name):
    assert TEXT.decode() in extract_feature_text(EDGE_CASES[name]())


@pytest.mark.parametrize("unit", [b"a", b"some filler, ", b"filler\n", b" ", "填充".encode()])
def test_text_between_padding_is_in_opening_zone(unit):
    padding = unit * (MB // len(unit))
    sections, _ = extract_sections(
        Document.parse(HEADER + b"\n" + padding + b" " + TEXT + b" " + padding)
    )
    assert TEXT.decode() in sections[-2]


def test_mmap_and_bytes_parse_identically(tmp_path):
    raw = EDGE_CASES["20 MB attachment"]()
    (tmp_path / "spool").write_bytes(raw)
    with (tmp_path / "spool").open("rb") as spool:
        mapped = mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ)
    mapped.seek(100)
    assert Document.parse(mapped) == Document.parse(raw)


@pytest.mark.parametrize(
    ("charset", "data", "text"),
    [
        ("gb2312", "朱镕基".encode("gbk"), "朱镕基"),
        ("ISO-8859-1", b"\x93caf\xe9\x94", "“café”"),
        ("us-ascii", "café".encode(), "café"),
        ("iso-2022-jp", "無料".encode("iso2022_jp"), "無料"),
        ("ks_c_5601-1987", "무료".encode("cp949"), "무료"),
        ("utf-7", b"caf+AOk- +2AA-", "café ?"),
    ],
)
def test_body_charset_decoding(charset, data, text):
    header = f'Content-Type: text/plain; charset="{charset}"\n\n'.encode()
    assert Document.parse(header + data).parts[0].text == text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (b"=?UTF-8?Q?caf=C3?=\n =?UTF-8?Q?=A9_au?= lait", "café au lait"),
        (b"a =?gb2312?B?t6LGsQ==?= =?latin1?q?=E9?=", "a 发票é"),
        (b"=?nonsense?q?still_read?= =?broken", "still read =?broken"),
        ("发票".encode(), "发票"),
        ("发票".encode("gbk"), "发票"),
    ],
)
def test_subject_decoding(value, text):
    raw = b"Subject: " + value + b"\nContent-Type: text/plain; charset=gb2312\n\n"
    assert Document.parse(raw).get_field("subject") == text


def test_attachments_keep_name_and_type_but_no_body():
    raw = MIXED + (
        b"--b\nContent-Type: Application/PDF\nContent-Disposition: attachment;\n"
        b" filename*1=\"e.pdf\"; filename*0*=utf-8''r%C3%A9sum\n\nsecret\n"
        b"--b\nContent-Type: message/rfc822\n\nSubject: inner\n\nhello\n--b--\nepilogue"
    )
    assert Document.parse(raw).parts == (
        Part("application/pdf", "résume.pdf", ""),
        Part("message/rfc822", "", "Subject: inner"),
        Part("text/plain", "", "hello"),
    )


@pytest.mark.parametrize(
    "text", ["", "Hi Peter,\n\nlunch?", "URGENT: call now\n\nplease", "From me"]
)
def test_input_without_header_is_plain_text(text):
    assert Document.parse(text.encode()) == Document.from_text(text)
    assert Document.from_text(text) == Document("", (Part("text/plain", "", text),))


def test_cr_line_endings_are_normalized():
    assert Document.parse(b"two\rlines\r") == Document.from_text("two\nlines")


def test_part_count_and_text_size_are_bounded():
    words = b" ".join(b"%x" % n**3 for n in range(20_000))
    document = Document.parse(MIXED + (b"--b\n\n" + words + b"\n") * 100)
    assert len(document.parts) == MAX_KEPT_PARTS
    assert sum(len(part.text) for part in document.parts) < 1.5 * MAX_TEXT


@given(messages)
def test_document_is_serializable_and_independent_of_line_endings(raw):
    raw = raw.replace(b"\r", b"")
    document = Document.parse(raw)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(document), type=Document) == document
    assert Document.parse(raw.replace(b"\n", b"\r\n")) == document


@given(st.lists(st.tuples(st.binary(max_size=5), st.integers(0, 3000)), max_size=8))
@example([(b"aaaab", 2253)])  # the last block is one byte, so its signature differs
def test_excerpt_keeps_head_and_tail_within_limit(repetitions):
    data = b"".join(unit * count for unit, count in repetitions).replace(b"\r", b"")
    excerpt_bytes = read_excerpt(data, 0, len(data), 8192)
    assert len(excerpt_bytes) <= 8192 + 1024
    assert (excerpt_bytes[:2000], excerpt_bytes[-700:]) == (data[:2000], data[-700:])
