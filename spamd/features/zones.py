"""Selects and truncates the text from which a document's features are extracted.

There are four zones: sender metadata, the opening of the text, the rest of the text, and character
n-grams of the opening. The model limits each zone's norm, so that appended text cannot dominate the
score.
"""

import string

from spamd.features.normalization import fold_confusables, remove_invisible_characters
from spamd.message.budget import Budget
from spamd.message.document import Document, Part
from spamd.message.field_scanner import FieldScanner
from spamd.message.headers import decode_header_value
from spamd.message.links import MAX_LINKS
from spamd.message.mime import CALENDAR_TYPES, MARKUP_TYPES, MESSAGE_TYPES
lazy from spamd.message.html import render_text
lazy from spamd.message.icalendar import extract_calendar_text

ZONE_COUNT = 4
SENDER_ZONE, OPENING_ZONE, REST_ZONE, NGRAM_ZONE = range(ZONE_COUNT)
# The (label, zone) of each section. Labels are hash salts: changing one changes every score.
LAYOUT = (
    ("fields", SENDER_ZONE),
    ("from", SENDER_ZONE),
    ("to", SENDER_ZONE),
    ("reply-to", SENDER_ZONE),
    ("message-id", SENDER_ZONE),
    ("mailer", SENDER_ZONE),
    ("content-type", SENDER_ZONE),
    ("part", SENDER_ZONE),
    ("link", SENDER_ZONE),
    ("subject", OPENING_ZONE),
    ("", OPENING_ZONE),
    ("", REST_ZONE),
)
# The (label, zone) of each text that yields character n-grams. A shape has u for each upper-case
# ASCII letter, and l for each lower-case one.
NGRAM_LAYOUT = (("letters", NGRAM_ZONE), ("shape", NGRAM_ZONE), ("sender", SENDER_ZONE))

# Limits, in characters.
MAX_FIELD_LENGTH = 120
OPENING_LENGTH = 400
MIDDLE_LENGTH = 2000
ENDING_LENGTH = 1000
NGRAM_TEXT_LENGTH = 240  # prefix of the opening that also yields character n-grams
MAX_PREHEADER_LENGTH = 200  # of hidden text, without white space
_SENDER_NGRAM_LENGTH = 60  # of From, and of Message-ID
_MAX_FIELDS = 32
_MAX_PARTS = 8
_MAX_REPEAT_COUNT = 20

# An allow list of fields written by the sender or a mailing list. Fields added by servers, filters
# and mail clients occur in training samples but not in incoming mail, and no deny list could be
# complete.
_SECTION_BY_FIELD = {
    "from": "from",
    "to": "to",
    "cc": "to",
    "reply-to": "reply-to",
    "sender": "reply-to",
    "message-id": "message-id",
    "x-mailer": "mailer",
    "user-agent": "mailer",
    "content-type": "content-type",
    "content-transfer-encoding": "content-type",
    "organization": "from",
    "subject": "subject",
}
_NAME_ONLY_FIELDS = """
    date mime-version in-reply-to references precedence importance errors-to auto-submitted
    content-disposition content-language thread-index dkim-signature feedback-id mailing-list
    disposition-notification-to list-id list-post list-unsubscribe list-unsubscribe-post
    x-beenthere x-priority x-msmail-priority x-mimeole x-originating-ip x-accept-language
    """.split()  # noqa: SIM905
_LABELS = [label for label, _ in LAYOUT]
FROM_INDEX, _MESSAGE_ID_INDEX, _SUBJECT_INDEX = map(
    _LABELS.index, ("from", "message-id", "subject")
)
_SHAPES = bytes.maketrans(string.ascii_letters.encode(), b"l" * 26 + b"u" * 26)
# Field name -> (name as one token, section index for its value or 0 to ignore the value).
_FIELDS = {
    name: (name.replace("-", ""), _LABELS.index(_SECTION_BY_FIELD.get(name, "fields")))
    for name in (*_SECTION_BY_FIELD, *_NAME_ONLY_FIELDS)
}
_FIELD_SCANNER = FieldScanner(_FIELDS)


def extract_sections(document: Document) -> tuple[list[str], list[str]]:
    """Return the text of each LAYOUT section, and of each NGRAM_LAYOUT entry."""
    sections = [""] * (_SUBJECT_INDEX + 1)
    field_tokens = []
    for name, value in _FIELD_SCANNER.find_fields(document.header):
        field_token, section_index = _FIELDS[name]
        field_tokens.append(field_token)
        if section_index and len(sections[section_index]) < MAX_FIELD_LENGTH:
            value = value.lstrip(" \t")
            if "=?" in value or not value.isascii():
                value = fold_confusables(remove_invisible_characters(decode_header_value(value)))
            if len(value) > MAX_FIELD_LENGTH:
                value = " ".join(value.split(None, MAX_FIELD_LENGTH // 2))
            sections[section_index] = f"{sections[section_index]} {value}"[:MAX_FIELD_LENGTH]
    sections[0] = " ".join(field_tokens[:_MAX_FIELDS])

    visible, plain_alternative, link_hosts, part_summary = _read_body(
        document.parts, sections[_SUBJECT_INDEX]
    )
    opening, rest = map(fold_confusables, _split_opening(visible))
    part_summary += "x" * len(visible).bit_length()  # a token that encodes log2 of the text length
    for part in document.parts[:_MAX_PARTS]:
        part_summary += f" {part.content_type[:40]} {part.filename[-40:]}"
    sections[_SUBJECT_INDEX - 2 : _SUBJECT_INDEX] = part_summary, " ".join(link_hosts)
    sections += (
        f"{sections[_SUBJECT_INDEX]} {opening}",
        f"{rest} {plain_alternative[:OPENING_LENGTH]}",
    )
    letters = f"{sections[_SUBJECT_INDEX]} {opening[:NGRAM_TEXT_LENGTH]}".strip()
    shape = letters.encode(errors="replace").translate(_SHAPES).decode()
    sender = (
        sections[FROM_INDEX][:_SENDER_NGRAM_LENGTH]
        + sections[_MESSAGE_ID_INDEX][:_SENDER_NGRAM_LENGTH]
    )
    return sections, [letters, shape, sender.strip()]


def extract_body(parts: tuple[Part, ...]) -> tuple[str, str, list[str]]:
    """Return the visible text, the plain alternative of an HTML part, and the link hosts."""
    return _read_body(parts, "")[:3]


def _read_body(parts: tuple[Part, ...], subject: str) -> tuple[str, str, list[str], str]:
    """Return the results of `extract_body`, and tokens that describe the markup."""
    visible: list[str] = []
    plain_alternative, hidden, link_hosts, budget = "", "", [], None
    follows_plain_text = False
    for part in parts:
        text = part.text
        if not text:
            continue
        if part.content_type in MESSAGE_TYPES:
            text = Document(text, ()).get_field("subject")
        elif part.content_type in CALENDAR_TYPES:
            text = extract_calendar_text(text, subject)
        elif part.content_type in MARKUP_TYPES:
            budget = budget or Budget()
            text, hidden_text, hosts = render_text(text, budget)
            hidden += hidden_text
            link_hosts += hosts
            if follows_plain_text and not part.filename and len(text) > 40:
                plain_alternative = visible.pop()
        visible.append(remove_invisible_characters(text))
        follows_plain_text = part.content_type == "text/plain"
    markup_tokens = (
        _describe_hidden_text(hidden) + "overlimit " * budget.is_exceeded if budget else ""
    )
    return "\n".join(visible), plain_alternative, link_hosts[:MAX_LINKS], markup_tokens


def _describe_hidden_text(hidden: str) -> str:
    """Return a token for the amount of hidden text. Ham often hides a line for previews."""
    length = len(remove_invisible_characters("".join(hidden.split())).replace("\u2800", ""))
    if not length:
        return ""
    return "preheader " if length <= MAX_PREHEADER_LENGTH else "hiddentext "


def _split_opening(text: str) -> tuple[str, str]:
    """Return the opening with white space collapsed, and the start and end of the remainder."""
    if len(text) > 2 * (MIDDLE_LENGTH + ENDING_LENGTH):
        text = _remove_repeats(text)
    text = " ".join(text.split(None, OPENING_LENGTH // 4))
    if len(text) <= OPENING_LENGTH:
        return text, ""
    split_offset = text.rfind(" ", OPENING_LENGTH - 40, OPENING_LENGTH) + 1 or OPENING_LENGTH
    if len(text) <= split_offset + MIDDLE_LENGTH + ENDING_LENGTH:
        return text[:split_offset], text[split_offset:]
    middle = text[split_offset : split_offset + MIDDLE_LENGTH]
    return text[:split_offset], f"{middle} {text[-ENDING_LENGTH:]}"


def _remove_repeats(text: str) -> str:
    """Remove padding: duplicate lines, and a substring repeated within a line."""
    text = "\n".join(dict.fromkeys(map(str.strip, text.split("\n"))))
    probe = text[60:100]
    segments = text.split(probe) if probe else []
    return " ".join(dict.fromkeys(segments)) if len(segments) > _MAX_REPEAT_COUNT else text
