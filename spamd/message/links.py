"""Extracts the host of a link, following the WHATWG URL standard."""

import contextlib
import re
import unicodedata
from urllib.parse import unquote
lazy import ipaddress

from spamd.message.cache import BoundedCache

MAX_LINKS = 12
_MAX_HOST_LENGTH = 60
_MAX_DOMAIN_LENGTH = 1024  # before percent-decoding

# Mail clients also open a link that starts with "www.".
_AUTHORITY = re.compile(
    r"[\0- ]*+(?:(?ai:https?|ftp):[/\\]*+|[/\\]{2,}+|(?=(?ai:www)\.))([^/\\?#]*+)"
)
_HOST = re.compile(r"\[[\da-fA-F:.]*\]|[^:]*")
_IPV4_NUMBER = re.compile(r"0x([\da-f]*)|0([0-7]*)|([1-9]\d*)", re.ASCII)


def extract_host(url: str) -> str:
    """Return the host in lower case, or "" if `url` has none."""
    if "\n" in url or "\t" in url or "\r" in url:
        url = re.sub(r"[\t\n\r]", "", url)
    authority = _AUTHORITY.match(url)
    return _HOSTS[authority[1]] if authority else ""


def _parse_authority(authority: str) -> str:
    match = _HOST.match(authority.rpartition("@")[2].strip()[:_MAX_DOMAIN_LENGTH])
    host = unquote(match[0] if match else "").lower()
    if not host.isascii():
        # The IDNA mapping. The host stays in Unicode, where homoglyphs are folded like any others.
        host = unicodedata.normalize("NFKC", host).lower().replace("。", ".")
        host = "".join([letter for letter in host if unicodedata.category(letter) != "Cf"])
    host = host.removesuffix(".")
    return (_parse_ipv4(host) or host)[:_MAX_HOST_LENGTH]


def _parse_ipv4(host: str) -> str:
    """Return the dotted form of one to four decimal, octal or hexadecimal numbers, or ""."""
    numbers = []
    for label in host.split(".", 3):
        if not (match := _IPV4_NUMBER.fullmatch(label)):
            return ""
        index = match.lastindex or 0
        numbers.append(int(match[index] or "0", (16, 8, 10)[index - 1]))
    address = sum(number << 24 - 8 * index for index, number in enumerate(numbers[:-1]))
    with contextlib.suppress(ValueError):
        return str(ipaddress.IPv4Address(address + numbers[-1]))
    return ""


_HOSTS = BoundedCache(_parse_authority, 100_000)
