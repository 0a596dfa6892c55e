"""The buffer type of a raw message, and operations that scan it in bounded memory."""

import mmap

lazy import numpy as np

_WINDOW_SIZE = 256 * 1024

# A large message is a memory-mapped spool file. Search or slice it, but never copy all of it.
type Buffer = bytes | mmap.mmap


def release_pages(raw: Buffer | str) -> None:
    """Release the resident pages of a mapped spool file, which would otherwise count toward RSS."""
    if isinstance(raw, mmap.mmap):
        raw.madvise(mmap.MADV_DONTNEED)


def find_empty_line(raw: Buffer, start: int) -> int:
    """Return the offset of the first empty line after an LF at or past `start`, or `len(raw)`.

    Vectorized, because `find` takes a tenth of a message's CPU budget on a 20 MB header.
    """
    for offset in range(start, len(raw), _WINDOW_SIZE):
        codes = np.frombuffer(raw[offset : offset + _WINDOW_SIZE + 2] + b"  ", np.uint8)
        is_lf = codes == ord("\n")
        precedes_empty_line = is_lf[1:-1] | ((codes[1:-1] == ord("\r")) & is_lf[2:])
        if (
            match_offset := (is_lf[:-2] & precedes_empty_line).tobytes().find(1, 0, _WINDOW_SIZE)
        ) >= 0:
            return int(offset + match_offset + 1)
    return len(raw)
