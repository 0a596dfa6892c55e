"""Splits CSS into rules and declarations.

tinycss2 takes about 0.5 microseconds a character, and most CSS has no effect on visibility. So text
without escapes or unbalanced delimiters is split here, and only the relevant pieces are tokenized.
"""

import re
from collections.abc import Iterator
from typing import Any

lazy import tinycss2

type Token = Any  # tinycss2 has no type annotations

# tinycss2 serializes recursively, and converts integers of any length.
_TINYCSS2_ERRORS = (RecursionError, ValueError)

_COMMENT = r"/\*[^*]*+\*++(?:[^/][^*]*+\*++)*+/"
_STRING = r"""(?:"[^"\\\n]*+"|'[^'\\\n]*+')"""
_FLAT = rf"""(?:[^\\"'()\[\]{{}}/]++|/(?!\*)|{_STRING})"""
_ORDINARY = r"""[^\\"'()\[\]{}/]*+"""
_BALANCED = (
    rf"{_ORDINARY}(?:(?:{_STRING}|\({_FLAT}*+\)|\[{_FLAT}*+\]|{_COMMENT}|/(?!\*)){_ORDINARY})*+"
)
_PLAIN_RULE = re.compile(
    rf"(?:\s++|{_COMMENT}|<!--|-->|@(?:import|charset)(?:[ \w]++|{_STRING}|\({_FLAT}*+\))*+;)*+"
    rf"(?:\Z|(?!@[^{{]*;)({_BALANCED})"
    rf"\{{({_BALANCED}(?:\{{{_BALANCED}\}}{_BALANCED})*+)\}})",
    re.ASCII,
)
# Text in which every semicolon ends a declaration.
_PLAIN_DECLARATIONS = re.compile(
    r"""(?:[^\\"'()\[\]{}/@]++|/(?!\*)|"[^"\\\n;]*+"|'[^'\\\n;]*+'"""
    r"""|\((?:[^\\"'()\[\]{};*]++|"[^"\\\n;]*+"|'[^'\\\n;]*+')*+\))*+"""
)
_DELIMITERS = b"\\\"'([{/@"
_IMPORTANT = re.compile(r"!\s*+important\Z")
_WHITESPACE = " \t\n\r\f"


def tokenize(text: str) -> list[Token]:
    """Return the component values of `text`, without comments."""
    try:
        return list(tinycss2.parse_component_value_list(text, skip_comments=True))
    except _TINYCSS2_ERRORS:
        return []


def tokenize_value(text: str) -> list[Token]:
    """Return the component values of `text`, without comments or white space."""
    return [token for token in tokenize(text) if token.type != "whitespace"]


def split_rules(text: str) -> Iterator[tuple[str, str]]:
    """Yield the prelude and the block content of each top-level rule that has a block."""
    offset = 0
    while match := _PLAIN_RULE.match(text, offset):
        if match[1] is None:
            return
        yield match[1], match[2]
        offset = match.end()
    if text.find("{", offset) < 0:  # spam often fills a style element with random words
        return
    try:
        for rule in tinycss2.parse_stylesheet(text[offset:], True, True):
            if rule.type != "error" and rule.content is not None:
                keyword = f"@{rule.lower_at_keyword}" if rule.type == "at-rule" else ""
                yield keyword + tinycss2.serialize(rule.prelude), tinycss2.serialize(rule.content)
    except _TINYCSS2_ERRORS:
        return


def split_declarations(text: str) -> list[str]:
    """Return each declaration as `name:value`, with any escapes in the name resolved."""
    data = text.encode()
    if data.translate(None, _DELIMITERS) == data or _PLAIN_DECLARATIONS.fullmatch(text):
        return text.split(";")
    try:
        return [
            f"{item.name}:{tinycss2.serialize(item.value)}{'!important' * item.important}"
            for item in tinycss2.parse_blocks_contents(text, True, True)
            if item.type == "declaration"
        ]
    except _TINYCSS2_ERRORS:
        return []


def split_declaration(declaration: str) -> tuple[str, str, bool]:
    """Return the name and the value in lower case, and whether the declaration is important."""
    name, _, value = declaration.lower().partition(":")
    value = value.strip(_WHITESPACE)
    if important := "!" in value and _IMPORTANT.search(value):
        value = value[: important.start()].rstrip(_WHITESPACE)
    return name.strip(_WHITESPACE), value, bool(important)
