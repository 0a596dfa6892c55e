"""Reads a size-limited excerpt of a byte range of any length."""

from collections import deque
from collections.abc import Iterator

from spamd.message.buffer import Buffer

_BLOCK_SIZE = 1024
_CHUNK_SIZE = 1 << 20
_ALL_BYTE_VALUES = bytes(range(256))
_MAX_RUN_SIZE = 6 * _BLOCK_SIZE
_DATA_URL_MARGIN = 256
_MARKUP_MASK = bytes(byte in b"<>{}" for byte in range(256))


def read_excerpt(raw: Buffer, start: int, end: int, limit: int) -> bytes:
    """Return `raw[start:end]` without CRs, reduced to about `limit` bytes.

    A longer range keeps its head, its tail, and blocks whose set of byte values differs from the
    previous block's. Padding is uniform, so text before, after or inside it is retained.
    """
    if end - start <= max(_CHUNK_SIZE, 2 * limit):
        data = _remove_cr(raw[start:end])
        if len(data) <= limit:
            return data

    max_block_count = limit // _BLOCK_SIZE
    head_block_count, tail_block_count = max_block_count // 2, max_block_count // 8 + 1
    selected_blocks: list[bytes] = []
    tail_blocks: deque[bytes] = deque(maxlen=tail_block_count + 1)
    previous_signature = None
    for block in _generate_blocks(raw, start, end):
        if (
            len(selected_blocks) < max_block_count - tail_block_count
            and len(tail_blocks) > tail_block_count
        ):
            evicted_block = tail_blocks[0]
            signature = _ALL_BYTE_VALUES.translate(None, evicted_block)
            changed, previous_signature = signature != previous_signature, signature
            if changed or len(selected_blocks) < head_block_count:
                selected_blocks.append(evicted_block)
        tail_blocks.append(block)
    return b"".join([*selected_blocks, *tail_blocks])


def shorten_markup(data: bytes, limit: int) -> bytes:
    """Reduce HTML to about `limit` bytes, by shortening inline images and long text first.

    An excerpt of the whole can lose the text between images, or the end tag of hidden text.
    """
    if len(data) <= limit:
        return data
    mask, long_run = data.translate(_MARKUP_MASK), bytes(_MAX_RUN_SIZE)
    segments, end = [], 0
    while (start := mask.find(long_run, end)) >= 0:
        segments.append(data[end:start])
        end = mask.find(1, start) % (len(data) + 1)  # -1 becomes the length
        if data[end : end + 1] == b">" and data.find(b";base64,", start, end) >= 0:
            segments += data[start : start + _DATA_URL_MARGIN], data[end - _DATA_URL_MARGIN : end]
        else:
            segments.append(read_excerpt(data, start, end, _MAX_RUN_SIZE))
    data = b"".join([*segments, data[end:]])
    return read_excerpt(data, 0, len(data), limit)


def _generate_blocks(raw: Buffer, start: int, end: int) -> Iterator[bytes]:
    """Yield blocks split at line endings where possible, so that base64 stays aligned.

    CRs are removed first, so that LF and CRLF input split identically.
    """
    remainder = b""
    for offset in range(start, end, _CHUNK_SIZE):
        chunk = remainder + _remove_cr(raw[offset : min(offset + _CHUNK_SIZE, end)])
        block_start = 0
        while len(chunk) - block_start > _BLOCK_SIZE:
            block_end = (
                chunk.rfind(b"\n", block_start + _BLOCK_SIZE * 3 // 4, block_start + _BLOCK_SIZE)
                + 1
                or block_start + _BLOCK_SIZE
            )
            yield chunk[block_start:block_end]
            block_start = block_end
        remainder = chunk[block_start:]
    yield remainder


def _remove_cr(data: bytes) -> bytes:
    if b"\r" not in data:
        return data
    if b"\n" not in data:  # CR-only line endings
        return data.strip(b"\r").replace(b"\r", b"\n")
    # `replace` is 3 times faster on typical lines, and 10 times slower on many empty lines.
    return data.replace(b"\r", b"") if len(data) < 64 * _BLOCK_SIZE else data.translate(None, b"\r")
