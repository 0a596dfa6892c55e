import csv
import io
import json
import uuid
from collections import Counter

import pytest

from spamd.errors import UserError
from spamd.sources.item import TableOptions
from spamd.sources.tables import read_table

METADATA = {
    "address": lambda index: f"user{index}@example.org",
    "named address": lambda index: f"Ann Lee <user{index}@example.org>",
    "address list": lambda index: f'"Lee, Ann" <ann{index}@example.org>, bob@example.org',
    "message id": lambda index: f"<{index}.abc@mail.example.org>",
    "number": str,
    "uuid": lambda index: str(uuid.uuid5(uuid.NAMESPACE_DNS, str(index))),
    "ISO date": lambda index: f"2027-01-05T10:{index // 60:02}:{index % 60:02}Z",
    "mail date": lambda index: f"Tue, 5 Jan 2027 10:{index // 60:02}:{index % 60:02} +0100 (CET)",
    "ctime date": lambda index: f"Tue Jan  5 10:{index // 60:02}:{index % 60:02} 2027",
}
FORMATS = ["csv", "tsv", "ragged csv", "no header", "German header", "null", "missing key", "\\N"]


def build_records(empty_key, empty_percent, metadata="address", count=100):
    records = [
        {
            "label": ["ham", "spam"][index % 2],
            "sender": METADATA[metadata](index),
            "text": f"please read note {index}, and reply",
        }
        for index in range(count)
    ]
    for index, record in enumerate(records):
        if index * 37 % 100 < empty_percent:
            record[empty_key] = None
    return records


def encode_records(records, table_format="csv", keys=("label", "sender", "text")):
    if table_format in ("null", "missing key"):
        return "\n".join(
            json.dumps({key: record[key] for key in keys if record[key] or table_format == "null"})
            for record in records
        ).encode()
    output = io.StringIO()
    writer = csv.writer(output, delimiter="\t" if table_format in ("tsv", "\\N") else ",")
    german_names = {"label": "Urteil", "sender": "Absender", "text": "Nachricht"}
    if table_format != "no header":
        writer.writerow(map(german_names.get, keys) if table_format == "German header" else keys)
    for record in records:
        cells = [record[key] or ("\\N" if table_format == "\\N" else "") for key in keys]
        writer.writerow(cells[:-1] if table_format == "ragged csv" and not cells[-1] else cells)
    return output.getvalue().encode()


def read_rows(data, label="", **options):
    items = read_table("table", iter([data]), TableOptions(**options), label, True, Counter())
    return [(item.label, item.content) for item in items]


def get_expected_rows(records):
    return [(row["label"], row["text"]) for row in records if row["label"] and row["text"]]


@pytest.mark.parametrize("table_format", FORMATS)
@pytest.mark.parametrize("empty_key", ["text", "label", "sender"])
@pytest.mark.parametrize("empty_percent", [14, 60, 90])
@pytest.mark.parametrize(
    "keys",
    ["label sender text", "text sender label", "label text sender", "label text", "text label"],
)
def test_often_empty_column_is_kept(table_format, empty_key, empty_percent, keys):
    records = build_records(empty_key, empty_percent)
    data = encode_records(records, table_format, keys.split())
    assert read_rows(data) == get_expected_rows(records)


@pytest.mark.parametrize("metadata", METADATA)
def test_metadata_is_never_the_text(metadata):
    records = build_records("text", 14, metadata)
    assert read_rows(encode_records(records)) == get_expected_rows(records)
    data = encode_records(build_records("text", 100, metadata))
    for label in ("", "spam"):
        with pytest.raises(UserError, match=r"addresses, ids or dates in column 2 \('sender'\)"):
            read_rows(data, label)
    assert read_rows(data, text_column="sender")[0] == ("ham", METADATA[metadata](0))


@pytest.mark.parametrize("empty_percent", [0, 14, 60, 85])
def test_subject_and_often_empty_body_are_ambiguous(empty_percent):
    records = [
        record | {"subject": f"about the order {index}"}
        for index, record in enumerate(build_records("text", empty_percent))
    ]
    with pytest.raises(UserError, match=r"--text-column 2\+3"):
        read_rows(encode_records(records, keys=("label", "subject", "text")))


def test_occasional_notes_are_not_a_second_text_column():
    records = [
        record | {"notes": f"checked by Ann {index}" if index % 25 == 0 else None}
        for index, record in enumerate(build_records("text", 0))
    ]
    data = encode_records(records, keys=("label", "text", "notes"))
    assert read_rows(data) == get_expected_rows(records)


def test_json_key_that_first_occurs_late_is_read():
    records = build_records("text", 0, count=600)
    for record in records[:300]:
        record["text"] = None
    assert read_rows(encode_records(records, "missing key")) == get_expected_rows(records)


def test_one_null_text_in_a_short_json_table():
    records = build_records("text", 1, "number", count=8)
    assert read_rows(encode_records(records, "null")) == get_expected_rows(records[1:])
