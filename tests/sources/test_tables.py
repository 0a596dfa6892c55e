import csv
import gzip
import io
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamd.errors import UserError
from spamd.sources import tables
from spamd.sources.item import TableOptions
from spamd.sources.reader import SourceReader

ROWS = [
    ("ham", "see you at the café, around six"),
    ("spam", 'win £100 now; reply "yes" to claim'),
    ("ham", "two lines\nof text"),
    ("ham", "ok"),
    ("spam", "cheap loans for everyone"),
    ("ham", "are you coming home tonight"),
]
ROWS_WITH_HEADER = [("label", "text"), *ROWS]
CHINESE_ROWS = [("ham", "今天晚上一起吃饭吗"), ("spam", "恭喜您中奖了"), ("ham", "明天开会")]


def encode_csv(rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().encode(encoding)


def read_rows(data, options=None, label="", chunk_size=4096):
    chunks = (data[offset : offset + chunk_size] for offset in range(0, len(data), chunk_size))
    items = tables.read_table("table", chunks, options or TableOptions(), label, True, Counter())
    return [(item.label, item.content) for item in items]


TABLE_VARIANTS = {
    "plain": encode_csv(ROWS),
    "header": encode_csv(ROWS_WITH_HEADER),
    "unrecognized header": encode_csv([("Urteil", "Nachricht"), *ROWS]),
    "misleading header": encode_csv([("text", "label"), *ROWS]),
    "a class as a header": encode_csv([("spam", "text"), *ROWS]),
    "swapped": encode_csv([row[::-1] for row in ROWS_WITH_HEADER]),
    "semicolons": encode_csv(ROWS_WITH_HEADER, delimiter=";"),
    "tabs": encode_csv(ROWS, delimiter="\t"),
    "all quoted": encode_csv(ROWS_WITH_HEADER, quoting=csv.QUOTE_ALL),
    "old Mac": encode_csv(ROWS_WITH_HEADER, lineterminator="\r", quoting=csv.QUOTE_ALL),
    "BOM": encode_csv(ROWS, "utf-8-sig"),
    "Windows": encode_csv(ROWS_WITH_HEADER, "cp1252"),
    "Unicode text": encode_csv(ROWS_WITH_HEADER, "utf-16", delimiter="\t"),
    "title": encode_csv([("Messages of March",), (), *ROWS_WITH_HEADER]),
    "title of two cells": encode_csv(
        [("Exported", "by the help desk, in March"), *ROWS_WITH_HEADER]
    ),
    "title, no header": encode_csv([("Messages of March", ""), *ROWS]),
    "delimiter hint": b"sep=;\r\n" + encode_csv(ROWS_WITH_HEADER, delimiter=";"),
    "empty rows": encode_csv([(), *ROWS[:2], ("", ""), (" ",), *ROWS[2:], ()]),
    "empty columns": encode_csv([("", *row, "", "") for row in ROWS_WITH_HEADER]),
    "padded title-case labels": encode_csv([(f" {label.title()} ", text) for label, text in ROWS]),
    "full-width labels": encode_csv(
        [(label.replace("ham", "ｈａｍ."), text) for label, text in ROWS]
    ),
    "JSON list": b"// March\n[\n%b\n]"
    % ",\n".join(json.dumps({"a": label, "b": text}) for label, text in ROWS).encode(),
    "more columns": encode_csv(
        [
            (index, *row, f"2027-01-0{index} 10:00", "en")
            for index, row in enumerate(ROWS_WITH_HEADER)
        ]
    ),
    "two tables joined": encode_csv(
        [*ROWS_WITH_HEADER[:4], ROWS_WITH_HEADER[0], *ROWS_WITH_HEADER[4:]]
    ),
    "JSON Lines": "\n\n".join(json.dumps({"b": text, "a": label}) for label, text in ROWS).encode(),
}


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_all_variants_yield_the_same_rows(variant):
    assert read_rows(TABLE_VARIANTS[variant]) == ROWS


@pytest.mark.parametrize("encoding", ["gbk", "utf-8"])
def test_chinese_header_and_encoding_are_detected(encoding):
    assert read_rows(encode_csv([("类别", "内容"), *CHINESE_ROWS], encoding)) == CHINESE_ROWS


@pytest.mark.parametrize(
    ("encoding", "ascii_row_count"), [("cp1252", 3000), ("cp1252", 30_000), ("utf-8", 520_000)]
)
def test_encoding_is_detected_after_long_ascii_prefix(encoding, ascii_row_count):
    rows = [("ham", "plain words")] * ascii_row_count + ROWS
    assert read_rows(encode_csv(rows, encoding)) == rows


TEXTS_BY_ENCODINGS = {
    "cp1253 iso8859-7": ("Καλημέρα, θα έρθεις απόψε για φαγητό;", "Κερδίσατε ένα μεγάλο δώρο"),
    "cp1254 iso8859-9": ("Yarın akşam yemeğe geliyor musun", "Büyük ödülü kazandınız, şimdi ara"),
    "cp1255 iso8859-8": ("שלום, אתה בא הערב לארוחה", "זכית בפרס גדול, התקשר עכשיו"),
    "euc-jp cp932 iso2022-jp": ("今晩一緒に食事をしませんか", "おめでとうございます、当選しました"),
    "cp1251 koi8-r": ("Привет, ты придёшь сегодня на ужин", "Вы выиграли большой приз"),
    "cp1250": ("Czy przyjdziesz dziś na kolację", "Wygrałeś główną nagrodę, zadzwoń"),
    "cp949": ("오늘 저녁에 같이 식사할까요", "축하합니다 경품에 당첨되었습니다"),
    "big5": ("今天晚上一起吃飯嗎", "恭喜您中獎了，請立即來電領取"),
}


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [(name, texts) for names, texts in TEXTS_BY_ENCODINGS.items() for name in names.split()],
)
def test_regional_encoding_is_detected(encoding, texts):
    rows = [(["ham", "spam"][index % 2], f"{texts[index % 2]} {index}") for index in range(6)]
    assert read_rows(encode_csv([("label", "text"), *rows], encoding)) == rows


def test_unbalanced_quote_does_not_merge_rows():
    data = b'ham\t"so he said\nspam\twin now\nham\tand left"\nham\t"Hi" she said\nspam\t"free\n'
    assert [text for _, text in read_rows(data)] == [
        *['"so he said', "win now", 'and left"', '"Hi" she said', '"free']
    ]


def test_unquoted_commas_stay_in_the_text():
    data = b"label,text\nham,well, yes, maybe\nspam,win now, today\nham,fine, thanks\n"
    assert [text for _, text in read_rows(data)] == [
        "well, yes, maybe",
        "win now, today",
        "fine, thanks",
    ]


def test_first_row_with_unique_numeric_label_is_data():
    rows = [("2", "i love you so much"), ("0", "my dog"), ("0", "my cat"), ("3", "1 4 3")]
    assert read_rows(encode_csv(rows)) == rows


def test_two_categorical_columns_are_ambiguous():
    data = encode_csv(
        [("label", "text", "box"), *[(*row, "ab"[index % 2]) for index, row in enumerate(ROWS)]]
    )
    with pytest.raises(UserError, match=r"column 1 \('label'\) or column 3.*--label-column"):
        read_rows(data)
    assert (
        read_rows(data, TableOptions(label_column="Label"))
        == read_rows(data, TableOptions(label_column="1"))
        == ROWS
    )


def test_two_columns_of_prose_are_ambiguous():
    data = encode_csv([("label", "text", "subject"), *[(*row, f"on {row[1]}") for row in ROWS]])
    with pytest.raises(UserError, match=r"--text-column 2\+3"):
        read_rows(data)
    joined = [(label, f"on {text}\n{text}") for label, text in ROWS]
    assert read_rows(data, TableOptions(text_column="subject+text")) == joined


@pytest.mark.parametrize(
    ("data", "expected_error"),
    [
        (encode_csv([*ROWS, ("not sure", "maybe")]), "line 8: 'not sure' cannot name a class"),
        (encode_csv([(index, f"some text {index}") for index in range(30)]), "--label-column"),
        (b'[{"label": "ham",\n"text": "a"}]', "line 1 is not a JSON object"),
        (b"label,text\n", "no data rows"),
        (
            encode_csv([(f"2027-01-{index}", "ab"[index % 2]) for index in range(30)]),
            "dates in column 1.*--text-column",
        ),
        (b"PK\x03\x04\x14\0", "save the table as CSV"),
    ],
)
def test_invalid_table_error_messages(data, expected_error):
    with pytest.raises(UserError, match=expected_error):
        read_rows(data)


def test_unknown_column_error_lists_the_columns():
    with pytest.raises(UserError, match=r"unknown column 'kind': expected column 1 \('label'\)"):
        read_rows(encode_csv(ROWS_WITH_HEADER), TableOptions(label_column="kind"))


def test_explicit_label_skips_rows_of_other_classes():
    assert read_rows(encode_csv(ROWS_WITH_HEADER), label="spam") == [
        row for row in ROWS if row[0] == "spam"
    ]
    texts = [("text",), *[(text,) for _, text in ROWS]]
    assert read_rows(encode_csv(texts), label="spam") == [("spam", text) for _, text in ROWS]


def test_duplicate_rows_are_numbered(tmp_path):
    (path := tmp_path / "table.csv.gz").write_bytes(
        gzip.compress(encode_csv([*ROWS, *ROWS[3:4] * 2]))
    )
    items = list(SourceReader().read_labelled([str(path)]))
    assert [item.repeat for item in items if item.content == "ok"] == [0, 1, 2]
    assert items[-1].name == f"{path}:9"


text_strategy = st.text(st.sampled_from('ab ,;"\n中'), max_size=20).map(
    lambda text: f"some words {text}."
)


@given(
    st.lists(text_strategy, min_size=4, unique=True), st.sampled_from(",;\t"), st.integers(20, 99)
)
def test_csv_writer_output_round_trips(texts, delimiter, chunk_size):
    rows = [(["ham", "spam"][index % 2], text) for index, text in enumerate(texts)]
    assert (
        read_rows(
            encode_csv(rows, delimiter=delimiter),
            TableOptions(encoding="utf-8"),
            chunk_size=chunk_size,
        )
        == rows
    )


@given(st.lists(st.sampled_from([*map(str.encode, ',;\t"\n\r{}:a '), b"ham", b"\xff", b"\0"])))
def test_arbitrary_bytes_raise_only_user_error_and_yield_no_empty_item(fragments):
    try:
        rows = read_rows(b"".join(fragments))
    except UserError as error:
        assert str(error).startswith("table: ")
    else:
        assert all(label and text for label, text in rows)


@pytest.mark.parametrize(("name", "ham_count"), [("SMSSpamCollection", 4827), ("spam.csv", 4825)])
def test_sms_collection_is_read_completely(corpus, name, ham_count):
    path = str(corpus("sms") / name)
    items = list(SourceReader().read_labelled([path]))
    assert Counter(item.label for item in items) == {"ham": ham_count, "spam": 747}
    assert sum("PO Box 5249, MK17 92H. 450Ppw 16" in item.content for item in items) == 2
    assert any("£900" in item.content for item in items)
    assert len(list(SourceReader().read_messages([path]))) == len(items)
