"""Differential tests of the MIME scanner against other parsers, on real corpora."""

import email
import json

import pytest

from spamd.message.charsets import decode_text
from spamd.message.document import MAX_PART_TEXT, Document


def extract_words(document):
    texts = [part.text for part in document.parts if part.content_type.startswith("text/")]
    return " ".join(texts).split()


def extract_words_with_stdlib(raw):
    texts = [
        decode_text(
            part.get_payload(decode=True),
            part.get_content_charset() or "",
            is_markup=part.get_content_subtype() == "html",
        )
        for part in email.message_from_bytes(raw.replace(b"\r", b"")).walk()
        if not part.is_multipart() and part.get_content_maintype() in ("text", "multipart")
    ]
    return " ".join(texts).split()


KNOWN_STDLIB_DIFFERENCES = {
    # A list's footer follows the base64. We read both, and `email` at most one.
    "spamassassin": {"00349.eml", "00422.eml", "00726.eml", "00900.eml", "01588.eml", "03100.eml"}
    # We read an HTML attachment by its file name, and a multipart with the wrong boundary.
    | {"00578.eml", "02678.eml", "02992.eml", "01466.eml", "01395.eml"},
    # Misplaced boundary: each parser includes some of the part's header in its text.
    "modern": {"00724.eml", "01013.eml"} | {"00635.eml", "00928.eml"},  # and shortened data: URLs
    # `email` ends the header at a broken line, or decodes plain text as base64.
    "chinese": {"00022.eml", "00069.eml", "00100.eml"},
    # The same, a byte order mark, and a delivery status, whose type for us is not text/*.
    "mime": {"issue358.txt", "feedback-report.txt", "bounce.txt"},
}


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("spamassassin", "random/*/*/*"),
        ("modern", "*/*"),
        ("chinese", "*/*/*"),
        ("newsgroups", "*/*/*"),
        ("sms", "*/*/*"),
        ("fifty-emails", "*/*"),
        ("mime", "mimekit/messages/*"),
    ],
)
def test_words_match_stdlib_email(corpus, name, pattern):
    paths = [path for path in corpus(name).glob(pattern) if path.is_file()]
    mismatches = set()
    for path in paths:
        raw = path.read_bytes()
        actual, expected = extract_words(Document.parse(raw)), extract_words_with_stdlib(raw)
        if actual != expected and len(raw) > MAX_PART_TEXT:  # only an excerpt is kept
            actual, expected = "".join(actual)[:2000], "".join(expected)[:2000]
        if actual != expected:
            mismatches.add(path.name)
    assert len(paths) >= 30
    assert mismatches == KNOWN_STDLIB_DIFFERENCES.get(name, set())


def generate_expected_texts(message):
    for part in message["parts"]:
        if isinstance(body := part["body"], dict):
            if "Message" in body:
                yield from generate_expected_texts(body["Message"])
            yield body.get("Text") or body.get("Html") or ""


KNOWN_MAIL_PARSER_DIFFERENCES = {
    "legacy/026": "we read undeclared Latin-1, where it has replacement characters",
    "legacy/052": "the same",
    "rfc/000": "it takes a picture and a sound that are not valid base64 for text",
    "thirdparty/002": "two replacement characters for its one",
    "thirdparty/005": "a boundary in the middle of a line",
    "thirdparty/015": "attached headers with empty lines in them",
}


def test_texts_and_subjects_match_mail_parser_fixtures(corpus):
    paths = list(corpus("mime").glob("mail-parser/*/*.eml"))
    mismatches = set()
    for path in paths:
        expected = json.loads(path.with_suffix(".json").read_bytes())
        document = Document.parse(path.read_bytes())
        if extract_words(document) != " ".join(generate_expected_texts(expected)).split():
            mismatches.add(f"{path.parent.name}/{path.stem}")
        for field in expected["parts"][0]["headers"]:
            if field["name"] == "subject" and isinstance(field["value"], dict):
                subject = field["value"]["Text"].replace("\N{REPLACEMENT CHARACTER}", "ö")
                assert document.get_field("subject").split() == subject.split()
    assert len(paths) == 84
    assert mismatches == set(KNOWN_MAIL_PARSER_DIFFERENCES)
