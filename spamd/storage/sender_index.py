"""The published form of the sender lists and correspondents: files of sorted, keyed hashes.

A file loads without parsing, and a lookup is a binary search. A bitmap of the patterns' checksums
follows the keys, so that most mail needs no lookup. A file is derived from the store, in this
host's byte order.
"""

import enum
import hashlib
import os
import struct
import zlib
from bisect import bisect_left
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, Self

LIST_INDEX_NAME = "senders.index"
CORRESPONDENT_INDEX_NAME = "correspondents.index"
SECRET_SIZE = 32
HEADER = struct.Struct(f"{SECRET_SIZE}sqqq")  # secret, revision, key count, bitmap size

_VALUE_MASK = 3  # the low bits of a stored key hold its IndexValue

type Action = Literal["allow", "block"]


class IndexValue(enum.IntEnum):
    ALLOW = 1
    ALLOW_UNVERIFIED = 2
    BLOCK = 3


class Scope(NamedTuple):
    """Whose mail an entry applies to. At most one field is set; with none, it is the site."""

    user: str = ""
    domain: str = ""

    def __str__(self) -> str:
        if self.user:
            return f"user {self.user}"
        return f"domain {self.domain}" if self.domain else "the site"


class KeyHasher:
    def __init__(self, secret: bytes) -> None:
        self._initial_hash = hashlib.blake2b(key=secret, digest_size=8)

    def compute_key(self, *fields: str) -> int:
        """Return a signed 64-bit key, with the bits for an IndexValue clear."""
        keyed_hash = self._initial_hash.copy()
        keyed_hash.update("\n".join(fields).encode(errors="surrogatepass"))
        return int.from_bytes(keyed_hash.digest(), signed=True) & ~_VALUE_MASK


def build_bitmap(patterns: Collection[str]) -> bytearray:
    """Return the bitmap for `find_candidate_patterns`, with under 1% of its bits set."""
    bitmap = bytearray(16 * len(patterns))
    for checksum in map(zlib.crc32, map(str.encode, patterns)):
        bitmap[(checksum >> 3) % len(bitmap)] |= 1 << (checksum & 7)
    return bitmap


class SenderIndex:
    """The list index has keys for (pattern, user, domain). The correspondent index has keys
    for (user, address) and (user, address, Message-ID)."""

    def __init__(self, data: bytes = b"") -> None:
        data = data or bytes(HEADER.size)
        self.secret, self.revision, key_count, _ = HEADER.unpack_from(data)
        keys_end = HEADER.size + 8 * key_count
        self.keys = memoryview(data)[HEADER.size : keys_end].cast("q")
        self._bitmap = data[keys_end:] or b"\0"
        self._compute_key = KeyHasher(self.secret).compute_key

    @classmethod
    def read(cls, path: Path, size: int = -1) -> Self:
        """A missing or truncated file gives an empty index, which a publication replaces."""
        with suppress(FileNotFoundError, struct.error), path.open("rb") as file:
            data = file.read(size)
            _, _, key_count, bitmap_size = HEADER.unpack_from(data)
            if os.fstat(file.fileno()).st_size == HEADER.size + 8 * key_count + bitmap_size:
                return cls(data)
        return cls()

    def reload(self, path: Path) -> Self:
        """Return this index if the file's header is unchanged, and otherwise the file's."""
        header = self.read(path, HEADER.size)
        is_current = (header.secret, header.revision) == (self.secret, self.revision)
        return self if is_current else self.read(path)

    def find_candidate_patterns(self, local_part: str, domain: str) -> list[str]:
        """Return the patterns that cover a normalized address and may have an entry in some
        scope, the most specific first."""
        patterns, bitmap = [f"{local_part}@{domain}"], self._bitmap
        if "+" in local_part:
            patterns.append(f"{local_part.partition('+')[0]}@{domain}")
        while "." in domain:
            patterns.append(domain)
            domain = domain.partition(".")[2]
        return [
            pattern
            for pattern in patterns
            if bitmap[((checksum := zlib.crc32(pattern.encode())) >> 3) % len(bitmap)]
            & 1 << (checksum & 7)
        ]

    def find_value(self, *fields: str) -> int | None:
        """Return the key's IndexValue (0 for a correspondent), or None if there is no such key."""
        key, keys = self._compute_key(*fields), self.keys
        index = bisect_left(keys, key)
        if index < len(keys) and (value := keys[index] - key) <= _VALUE_MASK:
            return value
        return None
