"""Reduce the spellings of a mail address to one, for comparison. Mail keeps the original."""

import contextlib
import re
import unicodedata
from typing import NamedTuple

_SOURCE_ROUTE = re.compile(r"\A@[^:\"]*+:")  # RFC 5321 4.1.1.3: to be ignored
_QUOTING = re.compile(r'\\(.)|"', re.DOTALL)
_ADDRESS = re.compile(r'(.*)@([^@"]*)', re.DOTALL)
_MAX_LABEL_LENGTH = 63
_A_LABEL_PREFIX = "xn--"


class MailAddress(NamedTuple):
    local_part: str  # unquoted, in lower case, and with its `+detail`
    domain: str  # from `normalize_domain`; "" if there is none

    def __str__(self) -> str:
        return f"{self.local_part}@{self.domain}" if self.domain else self.local_part


def parse_address(text: str) -> MailAddress:
    """Ignore case, angle brackets, a source route and quoting. Any text gives an address."""
    text = _SOURCE_ROUTE.sub("", text.strip().removeprefix("<").removesuffix(">"))
    local_part, domain = match.groups() if (match := _ADDRESS.fullmatch(text)) else (text, "")
    return MailAddress(_QUOTING.sub(r"\1", local_part).lower(), normalize_domain(domain))


def normalize_domain(domain: str) -> str:
    """Return `domain` in lower case, with U-labels and no trailing dot."""
    domain = unicodedata.normalize("NFKC", domain).lower().removesuffix(".")
    if _A_LABEL_PREFIX not in domain:
        return domain
    return ".".join(map(_decode_label, domain.split(".")))


def encode_domain(domain: str) -> str:
    """Return a normalized domain with A-labels. The `idna` codec would turn "ß" into "ss"."""
    return ".".join(
        label
        if label.isascii() or len(label) > _MAX_LABEL_LENGTH
        else _A_LABEL_PREFIX + label.encode("punycode").decode()
        for label in domain.split(".")
    )


def _decode_label(label: str) -> str:
    if label.startswith(_A_LABEL_PREFIX) and len(label) <= _MAX_LABEL_LENGTH:
        with contextlib.suppress(UnicodeError):
            decoded = label.removeprefix(_A_LABEL_PREFIX).encode().decode("punycode")
            if not decoded.isascii() and decoded.isprintable():
                return decoded
    return label
