"""Builders for regular expression fragments."""

import re
from collections.abc import Iterable


def build_case_insensitive_pattern(words: Iterable[str]) -> str:
    """Return a pattern that matches any of the lower-case `words`, ignoring case.

    `re` rejects an alternative quickly only if it starts with a case-sensitive literal.
    """
    suffixes_by_initial: dict[str, list[str]] = {}
    for word in words:
        suffixes_by_initial.setdefault(word[0], []).append(re.escape(word[1:]))
    branches = (
        f"{letter}(?ai:{'|'.join(suffixes)})"
        for initial, suffixes in suffixes_by_initial.items()
        for letter in (initial, initial.upper())
    )
    return f"(?:{'|'.join(branches)})"
