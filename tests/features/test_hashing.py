from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamd.features.hashing import create_feature_namer, extract_features
from spamd.features.zones import extract_sections
from spamd.message.document import Document, Part
from tests.features import reference
from tests.message.strategies import messages


def compute_buckets(documents):
    return [
        [sorted(ids[start:end]) for start, end in pairwise(bounds)]
        for ids, bounds in map(extract_features, documents)
    ]


def get_feature_names(document):
    get_name = create_feature_namer(document)
    return {get_name(index) for index, x in enumerate(extract_features(document).ids) if x}


def build_html_document(source):
    return Document("", (Part("text/html", "", source),))


@given(st.lists(messages.map(Document.parse) | st.text().map(Document.from_text), max_size=4))
def test_hashing_matches_reference(documents):
    assert compute_buckets(documents) == list(map(reference.compute_buckets, documents))


@pytest.mark.parametrize("name", ["spamassassin", "chinese", "sms"])
def test_hashing_matches_reference_on_corpora(corpus, name):
    paths = sorted(corpus(name).rglob("*.eml"))
    documents = [Document.parse(path.read_bytes()) for path in paths[:: len(paths) // 70]]
    assert compute_buckets(documents) == list(map(reference.compute_buckets, documents))


def test_document_with_the_most_tokens_matches_reference():
    fields = "".join(f"{name}: {'!' * 500}\n" for name in ("From", "To", "Subject", "Sender"))
    links = "".join(f'<a href="http://{n}{"." * 99}">' for n in range(99))
    parts = [Part("text/plain", "?" * 255, "!" * 9000), Part("text/html", "", links + "?" * 9000)]
    document = Document(fields, tuple(parts * 30))
    assert compute_buckets([document]) == [reference.compute_buckets(document)]


def test_text_of_distinct_one_character_tokens_matches_reference():
    document = Document.from_text("".join(map(chr, range(0x4E00, 0x6000))))
    assert compute_buckets([document]) == [reference.compute_buckets(document)]


@pytest.mark.parametrize(
    "obfuscated",
    [
        "VIAGRA",
        "ｖｉａｇｒａ",
        "𝐯𝐢𝐚𝐠𝐫𝐚",
        "𝓥𝓲𝓪𝓰𝓻𝓪",
        "ⓥⓘⓐⓖⓡⓐ",
        "🆅🅸🅰🅶🆁🅰",
        "ᴠɪᴀɢʀᴀ",
        "vïágrà",
        "vi\u0301agra",
        "vi\u0430gr\u0430",
        "v\u200bi\u200ca\u200dg\ufeffr\u00ada",
        "v&#105;&#x61;gr&#97",
        "vi&shy;ag&zwnj;ra",
        "vi<!-- a > b -->ag<!-->ra",
        "vi<b></b>a<SPAN class=x>g</SPAN><made-up>ra",
        "v\u03b9\u03b1\u0581ra",
        "\u13d9IA\u13c0R\ua4ee",
        "vi<style>p { color: red }</style>agra",
    ],
)
def test_obfuscated_word_has_same_features_but_for_its_shape(obfuscated):
    def compute_unshaped_buckets(word):
        document = build_html_document(f"buy {word} now")
        get_name, buckets = create_feature_namer(document), extract_features(document).ids
        return {x for index, x in enumerate(buckets) if x and "shape:" not in get_name(index)}

    assert compute_unshaped_buckets(obfuscated) == compute_unshaped_buckets("viagra")


@pytest.mark.parametrize(
    ("hidden", "tokens"),
    [
        ("Your order has shipped" + "&zwnj;&nbsp;" * 300, {"part:preheader"}),
        ("lunch agenda " * 50, {"part:hiddentext"}),
        ("&zwnj;&nbsp;", set()),
    ],
)
def test_hidden_text_adds_only_a_token_for_its_amount(hidden, tokens):
    plain = build_html_document("buy viagra")
    document = build_html_document(f'buy vi<span style="display:none">{hidden}</span>agra')
    names = get_feature_names(document)
    assert {name for name in names - get_feature_names(plain) if " " not in name} == tokens
    assert get_feature_names(plain) <= names


def test_word_of_confusables_is_folded_among_latin_words():
    obfuscated = Document.from_text("\u0578\u0585 credit check, \u0585rder \u0578\u0585w")
    plain = Document.from_text("no credit check, order now")
    assert compute_buckets([obfuscated]) == compute_buckets([plain])


@pytest.mark.parametrize("text", ["και το νερο, Linux", "\u0578\u057d Linux", "Как ВАМ Linux"])
def test_words_of_other_scripts_are_not_folded(text):
    assert extract_sections(Document.from_text(text))[1][0] == text


@pytest.mark.parametrize(
    ("text", "bigram"), [("免费发票", "发票"), ("むりょうです", "りょ"), ("무료대출", "대출")]
)
def test_cjk_text_yields_character_bigrams(text, bigram):
    assert {bigram, bigram[0]} <= get_feature_names(Document.from_text(text))


def test_feature_names():
    raw = (
        b"From: Al <al@shop.test>\nSubject: =?utf-8?q?Caf=C3=A9?= sale\nContent-Type: text/html\n\n"
    )
    assert get_feature_names(Document.parse(raw + b'<a href="http://x.test/go">Save $50</a>')) >= {
        *("from:shop", "subject:café", "subject:café sale", "fields:from subject", "part:html"),
        *("link:x.", "save", "save $", "$50", "50 (last)", "letters:_$00"),
    }


@pytest.mark.parametrize(
    "added_fields",
    [
        b"X-Spam-Class: ham\nX-Spam-Status: No,\n score=-9\n",
        b"Return-Path: <a@b.test>\nDelivered-To: me@here.test\nX-Original-To: me\n",
        b"Received: from localhost by mx.here.test\n\twith LMTP; Sat, 2 Jan 2027 12:00:00 +0000\n",
        b"Status: RO\nX-UID: 7\nX-Mozilla-Status: 0001\nX-Gmail-Labels: Spam\nLines: 1\n",
        b"X-Some-Archiver-Of-Tomorrow: Junk \xe9\n",
    ],
)
@pytest.mark.parametrize("index", range(3))
def test_fields_added_in_transit_are_not_features(added_fields, index):
    fields = [b"From: a@b.test\n", "Subject: héllo\n".encode()]
    delivered_header = b"".join([*fields[:index], added_fields, *fields[index:]])
    incoming, learned = (
        Document.parse(header + b"\ntext") for header in (b"".join(fields), delivered_header)
    )
    assert compute_buckets([incoming]) == compute_buckets([learned])


def test_plain_alternative_affects_only_rest_zone():
    html_part = Part("text/html", "", "<p>cheap pills for you, order them today and save</p>")
    documents = [
        Document("", (Part("text/plain", "", text), html_part)) for text in ("lunch", "agenda")
    ]
    first, second = compute_buckets(documents)
    assert first[1] == second[1]
    assert first[2] != second[2]
