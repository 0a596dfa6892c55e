"""Row ids. An id holds its row's time, so a range of dates is a range of primary keys.

The high bits are milliseconds since the epoch. The low bits count rows from a random start, so
hosts need no coordination. The rows of a message are consecutive, and the first id is its key.
"""

import re
import secrets

from spamd.errors import UserError

_SEQUENCE_BITS = 21
SEQUENCE_MASK = 2**_SEQUENCE_BITS - 1
MAX_ID = 2**63 - 1
SLICE_SHIFT = _SEQUENCE_BITS + 16  # id >> SLICE_SHIFT counts slices of 66 seconds
PERIOD_SHIFT = _SEQUENCE_BITS + 22  # id >> PERIOD_SHIFT counts periods of 70 minutes

_SEQUENCE_LIMIT = 2 ** (_SEQUENCE_BITS - 1)  # the rest is room for one message's recipients


class IdAllocator:
    def __init__(self) -> None:
        self._sequence = secrets.randbelow(_SEQUENCE_LIMIT)

    def allocate_ids(self, timestamp: float, count: int) -> int:
        """Return the first of `count` consecutive ids."""
        sequence, self._sequence = self._sequence, (self._sequence + count) % _SEQUENCE_LIMIT
        return int(timestamp * 1000) << _SEQUENCE_BITS | sequence


def get_first_id(timestamp: float) -> int:
    """Return the lowest id that a row can have at `timestamp`."""
    return min(max(int(timestamp * 1000) << _SEQUENCE_BITS, 0), MAX_ID)


def get_timestamp(row_id: int) -> float:
    return (row_id >> _SEQUENCE_BITS) / 1000


def format_id(row_id: int) -> str:
    return f"{row_id:016x}"


def parse_id(text: str) -> int:
    if not re.fullmatch(r"[0-7][0-9a-f]{15}", text, re.IGNORECASE | re.ASCII):
        raise UserError(
            f"invalid id {text[:40]!r}: expected 16 hexadecimal digits from `spamd history`"
        )
    return int(text, 16)
