"""Lenient decoding of transfer encodings and RFC 2047 encoded words."""

import binascii
import re
from itertools import islice

from spamd.message.charsets import decode_fragment, lookup_codec

_BASE64_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="
_MIN_BASE64_LINE_LENGTH = 40
_BASE64_ALPHABET_AND_LF = _BASE64_ALPHABET + b"\n"
_FOOTER = re.compile(rb"\n(?:--|__|\S++ \S++ \S)")
_NOT_BASE64 = bytes(range(256)).translate(None, _BASE64_ALPHABET)
_ENCODED_WORD = re.compile(r"=\?([^?\s]{1,40})\?([bBqQ])\?([^?]*)\?=(?:\s+(?==\?[^?\s]+\?\w\?))?")
_FOOTER_SEPARATOR = re.compile(rb"\n(?:--|__)")
_MAX_BASE64_BLOCKS = 2048
_MAX_SOFT_BREAKS = 10_000  # of those that have trailing white space
_PADDED_SOFT_BREAK = re.compile(rb"=[ \t]++\n")
_UUENCODED_LINE = re.compile(rb"^[!-M][ -`]*+$", re.MULTILINE)
_MAX_UUENCODED_LINES = 8192
UUENCODINGS = ("x-uue", "uue")  # prefixes


def decode_transfer_encoding(data: bytes, encoding: str) -> bytes:
    """Decode `data` according to `encoding`, a lower-case Content-Transfer-Encoding."""
    if encoding.startswith("quoted-printable"):
        # RFC 2045 6.7: white space may follow a soft line break.
        return binascii.a2b_qp(_PADDED_SOFT_BREAK.sub(b"=\n", data, _MAX_SOFT_BREAKS))
    if encoding.startswith(UUENCODINGS):
        return _decode_uuencoding(data) or data
    if not encoding.startswith("base64"):
        return data
    if b" " in data or b"\t" in data:
        data = _remove_base64_white_space(data)
    invalid_bytes, footer = data.translate(None, _BASE64_ALPHABET_AND_LF), b""
    encoded = data
    if invalid_bytes and (footer_match := _FOOTER.search(data)):  # an unencoded mailing list footer
        encoded, footer = data[: footer_match.start()], data[footer_match.start() :]
        invalid_bytes = encoded.translate(None, _BASE64_ALPHABET_AND_LF)
    if len(invalid_bytes) * 12 > len(encoded) or (
        footer and len(encoded) < _MIN_BASE64_LINE_LENGTH
    ):
        return data  # plain text mislabelled as base64
    return _decode_base64(encoded) + footer


def _remove_base64_white_space(data: bytes) -> bytes:
    """RFC 2045 6.8 allows white space. Unlike mislabelled prose, base64 mixes both letter cases."""
    separator = _FOOTER_SEPARATOR.search(data)
    end = separator.start() if separator else len(data)
    encoded = data[:end].translate(None, b" \t")
    sample = encoded[:4096].replace(b"\n", b"")
    upper_count = len(sample) - len(sample.translate(None, _BASE64_ALPHABET[:26]))
    is_base64 = 0.25 * len(sample) < upper_count < 0.9 * len(sample)
    if is_base64 and not encoded.translate(None, _BASE64_ALPHABET_AND_LF):
        return encoded + data[end:]
    return data


def _decode_base64(data: bytes) -> bytes:
    # binascii stops at padding, but some messages concatenate padded blocks.
    blocks = data.translate(None, _NOT_BASE64).replace(b"=", b" ").split(None, _MAX_BASE64_BLOCKS)
    return b"".join(
        binascii.a2b_base64((block[:-1] if len(block) % 4 == 1 else block) + b"==")
        for block in blocks[:_MAX_BASE64_BLOCKS]
    )


def _decode_uuencoding(data: bytes) -> bytes:
    """Decode the data lines. Each starts with its byte count, and may lack trailing spaces."""
    lines = (match[0] for match in islice(_UUENCODED_LINE.finditer(data), _MAX_UUENCODED_LINES))
    decoded = []
    for line in lines:
        byte_count = line[0] - ord(" ")
        padded = line[1:].ljust(60)[:60]
        decoded.append(binascii.a2b_uu(b"M" + padded)[:byte_count])
    return b"".join(decoded)


def decode_encoded_words(value: str) -> str:
    """Decode the RFC 2047 encoded words in a header's value."""
    if "=?" not in value:
        return value
    # A multibyte character may span adjacent encoded words, so join them before decoding.
    segments = _ENCODED_WORD.split(value)
    text, pending = [segments[0]], b""
    for index in range(1, len(segments), 4):
        charset, encoding, payload, following_text = segments[index : index + 4]
        # Unencoded 8-bit characters were already decoded with the header, so re-encode them.
        data = payload.encode(
            "ascii" if payload.isascii() else lookup_codec(charset) or "utf-8", "replace"
        )
        pending += _decode_base64(data) if encoding in "bB" else binascii.a2b_qp(data, header=True)
        if following_text or segments[index + 4 : index + 5] != [charset]:
            text += decode_fragment(pending, charset), following_text
            pending = b""
    return "".join(text)
