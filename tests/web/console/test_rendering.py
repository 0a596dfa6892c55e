import csv
import io
import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from spamd.web.console.rendering import find_time_zone, format_csv, reveal_controls

_BIDIRECTIONAL_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def test_every_control_is_revealed_and_other_text_is_kept():
    text = reveal_controls("".join(map(chr, range(0x11000))))
    assert _BIDIRECTIONAL_CONTROLS.isdisjoint(map(unicodedata.bidirectional, text))
    assert len(text.splitlines()) == 1
    assert reveal_controls("é\xa0שלום\u200f\0\n", keep="\n") == "é\xa0שלום⟨U+200F⟩⟨U+0000⟩\n"


@given(st.lists(st.text('=+-@＝ \xa0\t\r\n",;a1'), min_size=1))
def test_csv_cell_is_never_a_formula(cells):
    [row] = csv.reader(io.StringIO(format_csv([cells])))
    assert len(row) == len(cells)
    assert not any(cell.lstrip().startswith(tuple("=+-@＝")) for cell in row)


def test_invalid_time_zone_is_utc():
    names = ["", "Europe", "../etc", "/etc", "No/Where", "\0", "x" * 5000]
    assert {str(find_time_zone(name)) for name in names} == {"UTC"}
