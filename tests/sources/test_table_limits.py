"""Tables that expand far beyond their compressed size are refused within a memory cap."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from spamd.errors import UserError
from spamd.sources import tables
from spamd.sources.item import TableOptions

# Reads `prefix + unit * count + suffix` in chunks, and prints the item count or the error.
PROGRAM = """
import json, resource, sys
from collections import Counter
from itertools import chain, repeat
from spamd.errors import UserError
from spamd.sources.item import TableOptions
from spamd.sources.tables import read_table

prefix, unit, count, suffix = json.loads(sys.argv[1])
unit = unit.encode()
batch_size = max(65536 // len(unit), 1)
body = chain(repeat(unit * batch_size, count // batch_size), [unit * (count % batch_size)])
chunks = chain([prefix.encode()], body, [suffix.encode()])
resource.setrlimit(resource.RLIMIT_AS, (1024**3, 1024**3))
try:
    print(sum(1 for _ in read_table("table", chunks, TableOptions(), "", True, Counter())), "items")
except UserError as error:
    print(error)
"""
CSV = "label,text\nham,see you at six\nspam,win a prize\nham,call me later\n"
JSON = '{"label": "ham", "text": "see you", "extra": '
SEPARATOR_ERROR = "limit of 1,000,000 separators"
SHAPES = {
    "endless line": ("", "a", 10**10, "", "line 1: the row exceeds the limit of 64 MB"),
    "endless quoted cell": (CSV + 'ham,"', "a" * 999 + "\n", 10**7, "", "limit of 64 MB"),
    "empty cells": (CSV, ",", 60_000_000, "a\n", SEPARATOR_ERROR),
    "short cells in the first row": ("", "ab,", 20_000_000, "\n", SEPARATOR_ERROR),
    "quoted cells": (CSV, '"ab",', 12_000_000, "\n", SEPARATOR_ERROR),
    "lines in a quoted cell": (CSV + 'ham,"', "a\n", 10**9, "", "unclosed quote"),
    "wide rows": ("", "ab," * 20_000 + "\n", 10**6, "", "limit of 16,384 columns"),
    "words": (CSV + "ham,", "ab ", 20_000_000, "\n", "limit of 2,000,000 words"),
    "blank lines": (CSV, "\n", 10**10, "", "2,000,000 consecutive blank rows"),
    "JSON containers": (JSON + "[", "[],", 20_000_000, "[]]}", SEPARATOR_ERROR),
    "JSON nesting": (JSON, "[", 900_000, "", "limit of 100 nesting levels"),
    "largest row": (CSV + 'spam,"', "a" * 76 + "\n", 800_000, '"\n', "4 items"),
    "padded sheet": (CSV, ",\n", 1_048_576, "", "3 items"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_table_is_read_or_refused_within_one_gigabyte(shape):
    *arguments, expected_output = SHAPES[shape]
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM, json.dumps(arguments)], capture_output=True, text=True
    )
    assert expected_output in result.stdout, result.stderr


def count_items(lines):
    chunks = (line.encode() for line in lines)
    return sum(1 for _ in tables.read_table("table", chunks, TableOptions(), "", True, Counter()))


def test_only_a_bounded_prefix_of_large_rows_is_buffered():
    chunks = iter([b"ham," + b"a" * 1024**2 + b"\n"] * 300)
    next(tables.read_table("table", chunks, TableOptions(), "ham", True, Counter()))
    assert len(list(chunks)) > 280


def test_row_limit(monkeypatch):
    monkeypatch.setattr(tables, "MAX_LABELLED_ROWS", 10)
    lines = [f"ham,some words {index}\n" for index in range(11)]
    assert count_items(lines[:10]) == 10
    with pytest.raises(UserError, match="limit of 10 rows; split the file"):
        count_items(lines)


def test_json_depth_limit():
    assert count_items([JSON + "[" * 99 + "]" * 99 + ', "more": []}\n'] * 4) == 4
    with pytest.raises(UserError, match="line 1: the row exceeds the limit of 100 nesting levels"):
        count_items([JSON + "[" * 100 + "]" * 100 + "}\n"])


def test_json_key_limit():
    with pytest.raises(UserError, match=r"line 16385: .* limit of 16,384 columns"):
        count_items(f'{{"key{index}": null}}\n' for index in range(20_000))
