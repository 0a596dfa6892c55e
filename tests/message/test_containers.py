"""Each message has the text features of a plain equivalent."""

import base64
import binascii
import random

import pytest

from spamd.features.zones import extract_sections
from spamd.message.document import Document

TEXT = b"You have won a lottery prize, so claim it today before it expires"
PAGE = b"<title>x</title><p>%b</p>" % TEXT
HEADER = b"From: a@b.test\nSubject: Prize\n"
IMAGE = b'<img src="data:image/png;base64,%b">' % base64.b64encode(
    random.Random(0).randbytes(200_000)
)
CALENDAR = (
    b"BEGIN:VCALENDAR\nBEGIN:VEVENT\nUID:1\nSUMMARY:Prize\n"
    b'DESCRIPTION;ALTREP="cid:a":You have won a lot\n tery prize\\, so claim it\\ntoday\n'
    b"BEGIN:VALARM\nDESCRIPTION:Reminder\nEND:VALARM\nLOCATION:before it expires\nEND:VEVENT\n"
)


def build_part(content_type, body, encoding=b"8bit"):
    return b"Content-Type: %b\nContent-Transfer-Encoding: %b\n\n%b" % (content_type, encoding, body)


def build_base64_part(content_type, body):
    return build_part(content_type, base64.encodebytes(body), b"base64")


def wrap_in_boundary(part):
    return b"--b\n%b\n--b--\n" % part


def uuencode(data, filename):
    lines = (binascii.b2a_uu(data[start : start + 45]) for start in range(0, len(data), 45))
    return b"begin 644 %b\n%b`\nend\n" % (filename, b"".join(lines))


def extract_text_words(raw):
    return " ".join(extract_sections(Document.parse(raw))[0][-2:]).split()


ENCODED = build_base64_part(b"text/plain", TEXT)
MIXED = b"multipart/mixed; boundary=b"
PARTS = {
    "HTML by name": build_base64_part(b'application/octet-stream; name="a.HTM"', PAGE),
    "HTML attached as text": b"Content-Disposition: attachment; filename=a.html\n\n" + PAGE,
    "inline text with an HTML name": build_part(b"text/plain; name=a.html", TEXT),
    "XHTML": build_part(b"application/xhtml+xml", PAGE),
    "SVG": build_part(b"image/svg+xml", b"<svg><text><![CDATA[%b]]></text></svg>" % TEXT),
    "SVG by name": build_part(b"a/b; name=a.svg", b"<svg><text>%b</text></svg>" % TEXT),
    "calendar": build_part(b"text/calendar", CALENDAR),
    "calendar by name": build_base64_part(b"a/b; name=a.ics", CALENDAR),
    "text labelled as a calendar": build_part(b"text/calendar", TEXT),
    "message by name": build_part(b"a/b; name=a.eml", ENCODED),
    "message in base64": build_base64_part(b"message/rfc822", ENCODED.replace(b"\n", b"\r\n")),
    "message in base64, twice": build_base64_part(
        b"a/b; name=a.eml", build_base64_part(b"message/rfc822", ENCODED)
    ),
    "multipart in base64": build_base64_part(MIXED, wrap_in_boundary(ENCODED)),
    "multipart labelled as base64": build_part(MIXED, wrap_in_boundary(ENCODED), b"base64"),
    "wrong boundary": build_part(MIXED + b"x", wrap_in_boundary(ENCODED)),
    "no boundary parameter": build_part(b"multipart/mixed", wrap_in_boundary(ENCODED)),
    "uuencoded part": build_part(b"text/plain", uuencode(TEXT, b"a"), b"x-uuencode"),
    "uuencoded file in text": b"\n" + uuencode(PAGE, b"a.html"),
    "comments": build_part(
        b"(a (b\\)) c) text / (d) html (; charset=utf-16)",
        base64.b64encode(PAGE),
        b"(e) base64 (f)",
    ),
    "comment after a boundary": build_part(MIXED + b" (c)", wrap_in_boundary(b"\n" + TEXT)),
    "parentheses in quotes": build_part(b'a/b; name="(a.html"', PAGE),
    "white space in base64": build_part(
        b"text/plain", base64.encodebytes(TEXT).replace(b"", b" \t"), b"base64"
    ),
    "white space after a soft break": build_part(
        b"text/plain", TEXT.replace(b"tt", b"t= \t\nt"), b"quoted-printable"
    ),
    "text between inline images": build_base64_part(b"text/html", IMAGE * 3 + PAGE + IMAGE * 3),
    "text between long hidden texts": build_base64_part(
        b"text/html",
        PAGE.join([b"<p hidden>%b</p>" % b" ".join(b"%x" % n**3 for n in range(20_000))] * 2),
    ),
}


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("name", PARTS)
def test_text_features_equal_those_of_plain_text(name, line_end):
    raw = (HEADER + PARTS[name]).replace(b"\n", line_end)
    assert extract_text_words(raw) == extract_text_words(HEADER + b"\n" + TEXT)


JAPANESE = "おめでとうございます。本日限定で高額当選のお知らせです。"
RUSSIAN = "Поздравляем, вы выиграли приз, получите его сегодня"


@pytest.mark.parametrize(
    ("charset", "data", "text"),
    [
        ("cp932", "①髙".encode("cp932"), "①髙"),
        ("cp949", "똠방".encode("cp949"), "똠방"),
        ("x-windows-949", "똠방".encode("cp949"), "똠방"),
        ("IBM850", "Größe".encode("cp850"), "Größe"),
        ("IBM00858", "5 €".encode("cp858"), "5 €"),
        ("IBM037", "prize".encode("cp037"), "prize"),
        ("x-mac-greek", "δώρο".encode("mac_greek"), "δώρο"),
        ("utf-32be", "é".encode("utf-32-be"), "é"),
        ("hz-gb-2312", "发票".encode("hz"), "发票"),
        ("iso-2022-kr", "무료".encode("iso2022_kr"), "무료"),
        ("iso-2022-jp", b"\x1b$B-!\x1b(I12\x1b(Ba", "①ｱｲa"),
        ("euc-jp", b"\xad\xa1", "①"),
        ("unicode_escape", b"\\u0041", "\\u0041"),
        ("latin1", "é".encode("utf-8-sig"), "é"),
        ("", "é".encode("utf-16"), "é"),
        ("", "é".encode("utf-32"), "é"),
        ("", b"<meta charset='cp850'>\x94", "<meta charset='cp850'>ö"),
        ("latin1", b"<meta charset=cp850>\xe9", "<meta charset=cp850>é"),
        ("", "<meta charset=utf-16>é".encode(), "<meta charset=utf-16>é"),
        ("", JAPANESE.encode("iso2022_jp"), JAPANESE),
        ("unknown-8bit", JAPANESE.encode("cp932"), JAPANESE),
        ("us-ascii", b"a " * 5000 + RUSSIAN.encode(), "a " * 5000 + RUSSIAN),
        ("", RUSSIAN.encode("koi8-r"), RUSSIAN),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_charset_precedence_and_labels(charset, data, text):
    raw = build_base64_part(b'text/html; charset="%b"' % charset.encode(), data)
    assert Document.parse(raw).parts[0].text == text
