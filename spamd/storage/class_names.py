"""Class names. They go into a header, Sieve rules and metrics, so each is one plain word."""

import re

from spamd.storage.errors import InvalidClassError

MAX_CLASSES = 100

_VALID_NAME = re.compile(r"[a-z0-9][a-z0-9_.+-]{0,63}")
_RESERVED_NAMES = ("unsure", "unscored")


def normalize_class_name(name: str) -> str:
    """Return the name trimmed and in lower case."""
    label = name.strip().lower()
    if label in _RESERVED_NAMES:
        raise InvalidClassError(f"{label!r} is reserved for a verdict; give the class another name")
    if not _VALID_NAME.fullmatch(label):
        raise InvalidClassError(
            f"{name[:80]!r} cannot name a class; use up to 64 ASCII letters, digits and _ . + -"
        )
    return label
