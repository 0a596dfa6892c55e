"""Decompress gzip, bz2, xz, zstd and lz4, within a limit on the expansion ratio."""

import io
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any, BinaryIO
lazy import bz2
lazy import gzip
lazy import lzma
lazy from compression import zstd

lazy import lz4.block
lazy import lz4.frame

from spamd.errors import UserError

CHUNK_SIZE = 64 * 1024
MAX_EXPANSION_RATIO = 100
EXPANSION_ALLOWANCE = 32 * 1024**2  # bytes beyond the ratio, shared by all files of a command

_DOVECOT_LZ4_MAGIC = b"Dovecot-LZ4\r\x2a\x9b\xc5"
_MAX_LZ4_BLOCK_SIZE = 2 * 1024**2  # Dovecot writes 64 KB, and accepts 1 MB

COMPRESSION_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P))|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18)|(?P<lz4>\x04\x22\x4d\x18)"
    rb"|(?P<dovecot_lz4>" + re.escape(_DOVECOT_LZ4_MAGIC) + rb")"
)


class DecompressionError(UserError):
    """A compressed file is corrupt, or exceeds a limit."""


class Decompressor:
    def __init__(self, on_read: Callable[[int], None] | None = None) -> None:
        """`on_read` is called with the size of each read from a file."""
        self._on_read = on_read
        self._allowance = EXPANSION_ALLOWANCE

    def read_chunks(self, path: str, file: BinaryIO) -> Generator[bytes]:
        """Yield the bytes of `file`, decompressed if it is compressed."""
        source = _CountingReader(file, self._on_read)
        if not (magic := COMPRESSION_MAGIC.match(source.prefix)):
            yield from iter(partial(source.read, CHUNK_SIZE), b"")
            return
        output_size, allowance = 0, self._allowance
        chunks = _decompress_stream(magic.lastgroup, source)
        while (chunk := _read_next_chunk(path, chunks)) is not None:
            output_size += len(chunk)
            excess = max(output_size - MAX_EXPANSION_RATIO * source.byte_count, 0)
            self._allowance = max(allowance - excess, 0)
            if excess > allowance:
                raise DecompressionError(
                    f"{path} expands to more than {MAX_EXPANSION_RATIO} times its size, which is "
                    "the limit; if it is genuine, decompress it first"
                )
            yield chunk


def _read_next_chunk(path: str, chunks: Iterator[bytes]) -> bytes | None:
    try:
        return next(chunks, None)
    except ModuleNotFoundError as error:
        if error.name != "lz4":
            raise
        # A DecompressionError would only skip each message of an account.
        raise UserError(
            f"{path} is compressed with lz4, which needs the lz4 package; install a C compiler, "
            f"and run `{sys.executable} -m pip install lz4`"
        ) from None
    except MemoryError:
        raise DecompressionError(
            f"{path} needs more memory to decompress than is available"
        ) from None
    except (
        EOFError,
        OSError,
        RuntimeError,  # from lz4.frame
        zlib.error,
        lzma.LZMAError,
        zstd.ZstdError,
    ) as error:
        raise DecompressionError(f"{path} is corrupt or truncated: {error}") from None


class _CountingReader(io.RawIOBase):
    """Counts the bytes that are read, since a pipe has no file position."""

    def __init__(self, file: BinaryIO, on_read: Callable[[int], None] | None) -> None:
        self._file, self._on_read = file, on_read
        self.prefix = file.read(len(_DOVECOT_LZ4_MAGIC))
        self.byte_count = 0

    def read(self, size: int = -1) -> bytes:
        data = self.prefix[self.byte_count : self.byte_count + size]
        data += self._file.read(size - len(data))
        self.byte_count += len(data)
        if data and self._on_read:
            self._on_read(len(data))
        return data


def _decompress_stream(format_name: str | None, source: Any) -> Iterator[bytes]:
    match format_name:
        case "gzip":
            module: Any = gzip
        case "bz2":
            module = bz2
        case "xz":
            module = lzma
        case "zstd":
            module = zstd
        case "lz4":
            module = lz4.frame
        case _:
            yield from _decompress_dovecot_lz4(source)
            return
    with module.open(source, "rb") as stream:
        yield from iter(partial(stream.read, CHUNK_SIZE), b"")


def _decompress_dovecot_lz4(source: _CountingReader) -> Iterator[bytes]:
    """The magic, the maximum size of a decompressed block, then length-prefixed LZ4 blocks."""
    source.read(len(_DOVECOT_LZ4_MAGIC))
    max_output_size = int.from_bytes(source.read(4))
    while length_field := source.read(4):
        block_size = int.from_bytes(length_field)
        if max(block_size, max_output_size) > _MAX_LZ4_BLOCK_SIZE:
            raise OSError(f"an LZ4 block exceeds {_MAX_LZ4_BLOCK_SIZE} bytes")
        if len(block := source.read(block_size)) < block_size:
            raise EOFError("the last LZ4 block is incomplete")
        decompress = lz4.block.decompress  # a failed import must not reach the except clause
        try:
            yield decompress(block, uncompressed_size=max_output_size)
        except lz4.block.LZ4BlockError as error:
            raise OSError(error) from None
