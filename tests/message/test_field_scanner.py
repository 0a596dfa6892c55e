from hypothesis import given, settings
from hypothesis import strategies as st

from spamd.message.field_scanner import FieldScanner
from spamd.message.headers import parse_fields

NAMES = ("to", "from", "x-k", "x" * 70)
FRAGMENTS = [
    *NAMES,
    "TO",
    "tx",
    "4o",
    "x-\u212a",
    "x",
    ":",
    ":",
    "\n",
    "\n",
    " ",
    "\t",
    "\r",
    "é😀",
]


@settings(max_examples=2000)
@given(st.lists(st.sampled_from([*FRAGMENTS, "\nTo:", "\nFrom :"]), max_size=20).map("".join))
def test_scanner_matches_the_regular_expression(header):
    expected = [field for field in parse_fields(header) if field[0] in NAMES]
    assert FieldScanner(NAMES).find_fields(header) == expected
