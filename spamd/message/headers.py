"""Parses the fields and parameters of a decoded header block with LF line endings."""

import re
from urllib.parse import unquote_to_bytes

from spamd.message.charsets import decode_fragment
from spamd.message.decoding import decode_encoded_words

MAX_VALUE_LENGTH = 2048
_MAX_PARAMETERS = 32
_MAX_COMMENT_DELIMITERS = 64
FIELD_VALUE = r"(.*+(?:\n[ \t].*+)*+)"

_FIELD = re.compile(rf"\n([!-9;-~]++)[ \t]*+:{FIELD_VALUE}")
_PARAMETER = re.compile(r'[;\s]([\w-]++)(\*\d*+\*?)?\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)|([^;\n]*+))')
_COMMENT_DELIMITER = re.compile(r'(\\.|[()"])')


def parse_fields(header: str) -> list[tuple[str, str]]:
    """Return (lower-case name, raw value) for each header field."""
    return [(name.lower(), value) for name, value in _FIELD.findall("\n" + header)]


def remove_comments(value: str) -> str:
    """Replace each RFC 822 comment with a space. Comments nest, and do not occur in quotes."""
    if "(" not in value:
        return value
    kept, depth, is_quoted = [], 0, False
    for token in _COMMENT_DELIMITER.split(value, _MAX_COMMENT_DELIMITERS):
        if token == "(" and not is_quoted:
            depth += 1
        elif not depth:
            is_quoted ^= token == '"'
            kept.append(token)
        elif token == ")":
            depth -= 1
            kept.append("" if depth else " ")
    return "".join(kept)


def parse_parameters(value: str) -> dict[str, str]:
    """Return the parameters of a Content-Type or Content-Disposition, by lower-case name."""
    parameters: dict[str, str] = {}
    sections: dict[str, list[tuple[int, bool, str]]] = {}
    for name, section_suffix, quoted, unquoted in _PARAMETER.findall(value)[:_MAX_PARAMETERS]:
        text = re.sub(r"\\(.)", r"\1", quoted) if "\\" in quoted else quoted or unquoted.strip()
        if section_suffix:
            section = (int(section_suffix.strip("*") or 0), section_suffix.endswith("*"), text)
            sections.setdefault(name.lower(), []).append(section)
        else:
            parameters.setdefault(name.lower(), text)
    for name, continuations in sections.items():
        parameters[name] = _join_sections(continuations)
    return parameters


def _join_sections(sections: list[tuple[int, bool, str]]) -> str:
    """Join RFC 2231 continuations, given as (index, is_percent_encoded, text)."""
    charset, data = "", b""
    for _, is_percent_encoded, text in sorted(sections):
        if is_percent_encoded and not data and text.count("'") >= 2:
            charset, _, text = text.split("'", 2)
        data += unquote_to_bytes(text) if is_percent_encoded else text.encode()
    return decode_fragment(data, charset)


def decode_header_value(value: str) -> str:
    """Unfold a value and decode its encoded words."""
    return decode_encoded_words(value[:MAX_VALUE_LENGTH].replace("\n", "")).strip()
