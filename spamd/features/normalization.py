"""Unicode normalization: folds case, accents, styled letters and homoglyphs."""

import mmap
import re
import unicodedata

# STANDALONE is a one-character token: a symbol or CJK character.
SPACE, LETTER, STANDALONE = 0, 1, 2
KIND_BITS = 2

_INVISIBLE = (
    "[\u00ad\u0300-\u036f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u20d0-\u20ff\u3164\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e0fff]"
)
_INVISIBLE_SEQUENCE = f"{_INVISIBLE}{_INVISIBLE}*"  # faster in `re` than the + quantifier
_ASCII = bytes(range(128))
# Small capitals and boxed letters, which Unicode's own compatibility forms leave out.
_STYLED_LETTER_NAME = re.compile(r".*LATIN (?:CAPITAL |SMALL )?LETTER (?:SMALL CAPITAL )?([A-Z])")
_HOMOGLYPHS = str.maketrans("аеорсухіјѕο’‘“”", "aeopcyxijso''\"\"")
# Letters that resemble Latin ones. Unlike _HOMOGLYPHS, they are folded only among Latin letters.
_CONFUSABLES = {
    letter: latin
    for letters, latin_letters in (
        ("օոսհզցաքՕՏԼՍ", "onuhqgwpOSLU"),  # Armenian
        ("αβγεηικνορτυχωϲϳΑΒΕΖΗΙΚΜΝΟΡΤΥΧϹ", "abyenikvoptuxwcjABEZHIKMNOPTYXC"),  # Greek
        ("аеорсухіјѕԁһԛԝӏүѵкгпьАВЕКМНОРСТУХІЈЅԚԜӀҮ", "aeopcyxijsdhqwlyvkrnbABEKMHOPCTYXIJSQWIY"),
        ("ᎪᏴᏟᎠᎬᏀᎻᎥᎫᏦᏞᎷᏢᎡᏒᏚᎢᏙᎳᏔᎩᏃ", "ABCDEGHiJKLMPRRSTVWWYZ"),  # Cherokee
        ("ꓮꓐꓚꓓꓰꓝꓖꓧꓲꓙꓗꓡꓟꓠꓳꓑꓣꓢꓔꓴꓦꓪꓫꓬꓜ", "ABCDEFGHIJKLMNOPRSTUVWXYZ"),  # Lisu
        ("ⲁⲉⲓⲟⲣⲥⲭⲎⲒⲔⲘⲚⲞⲢⲤⲦⲨⲬ", "aeiopcxHIKMNOPCTYX"),  # Coptic
        ("ɑɡɩʋꞇǀ", "agiutl"),  # phonetic letters
        ("ⵔⵏⴹⵝ০๐໐ဝഠ", "OIEXooooo"),  # Tifinagh, and circles of other scripts
    )
    for letter, latin in zip(letters, latin_letters, strict=True)
}
_CONFUSABLE_TABLE = str.maketrans(_CONFUSABLES)
_CONFUSABLE = f"[{''.join(_CONFUSABLES)}]"
_MIXED_SCRIPT = re.compile(f"{_CONFUSABLE}(?:[a-zA-Z]|(?<=[a-zA-Z].))")
_CONFUSABLE_WORD = re.compile(rf"\b[0-9a-zA-Z\xc0-\u024f{''.join(_CONFUSABLES)}]++\b")
# Scripts that put no spaces between words: Thai and Lao, Burmese, Khmer, then CJK.
_UNSPACED_SCRIPT_RANGES = (
    *((0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF)),
    *((0x2E80, 0xA4CF), (0xAC00, 0xD7FF), (0x20000, 0x3FFFF)),
)

# The tokenizer's cache of `encode_character`, indexed by code point. Entries are code + 1, so that
# it can start as unallocated zero pages.
CODE_CACHE = memoryview(mmap.mmap(-1, 4 * 0x110000, mmap.MAP_PRIVATE)).cast("I")


def remove_invisible_characters(text: str) -> str:
    """Remove zero-width characters and combining marks."""
    if text.isascii():
        return text
    # Most text has few non-ASCII characters, so searching only those is faster.
    non_ascii = text.encode(errors="ignore").translate(None, _ASCII).decode()
    return (
        re.sub(_INVISIBLE_SEQUENCE, "", text) if re.search(_INVISIBLE_SEQUENCE, non_ascii) else text
    )


def fold_confusables(text: str) -> str:
    """If a word mixes Latin letters and confusables, fold every word that has only those.

    Other text is unchanged, so Greek and Armenian words keep their own features.
    """
    if text.isascii() or not _MIXED_SCRIPT.search(text):
        return text
    return _CONFUSABLE_WORD.sub(lambda word: word[0].translate(_CONFUSABLE_TABLE), text)


def normalize_character(character: str) -> tuple[str, int]:
    """Return the normalized character and its kind: SPACE, LETTER or STANDALONE."""
    normalized = unicodedata.normalize("NFKC", character)
    if len(normalized) != 1:
        normalized = character
    if styled := _STYLED_LETTER_NAME.fullmatch(unicodedata.name(normalized, "")):
        normalized = styled[1]
    base = unicodedata.normalize("NFD", normalized)[0]
    if base < "\u0530":  # strip accents from Latin, Greek and Cyrillic
        normalized = base
    normalized = normalized.lower()[0].translate(_HOMOGLYPHS)
    category = unicodedata.category(normalized)
    if category[0] == "Z" or category == "Cc":
        return " ", SPACE
    is_letter = category[0] in "LMN" and not _is_unspaced(normalized)
    return normalized, LETTER if is_letter else STANDALONE


def _is_unspaced(character: str) -> bool:
    return any(first <= ord(character) <= last for first, last in _UNSPACED_SCRIPT_RANGES)


def encode_character(code_point: int) -> int:
    """Return `ord(normalized) << KIND_BITS | kind`, or 0 for white space."""
    normalized, kind = normalize_character(chr(code_point))
    return kind and ord(normalized) << KIND_BITS | kind
