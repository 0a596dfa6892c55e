"""Feature hashing of unigrams, bigrams and character 4-grams.

A feature's id is its bucket, the top BUCKET_BITS bits of its hash. tokenizer.py has the loops.
"""

import re
import unicodedata
import zlib
from array import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.features import tokenizer
from spamd.features.zones import FROM_INDEX, LAYOUT, NGRAM_LAYOUT, ZONE_COUNT, extract_sections
from spamd.message.document import Document

# Increment when the features of any document change. Stored models are then refitted. A feature's
# hash must never change, so that a model with no samples behind it still scores.
TOKENIZER_VERSION = 2

BUCKET_BITS = tokenizer.BUCKET_BITS
NGRAM_MULTIPLIER = 0xC2B2AE35  # an arbitrary odd constant
NGRAM_LENGTH = 4
NGRAM_PREFIXES = tuple(f"{label}:" for label, _ in NGRAM_LAYOUT)

type Offsets = NDArray[np.intp]


def compute_salt(label: str) -> int:
    return (zlib.crc32(label.encode()) + 1) * NGRAM_MULTIPLIER % 2**32 | 1


NGRAM_SALTS = (NGRAM_MULTIPLIER, *(compute_salt(label) for label, _ in NGRAM_LAYOUT[1:]))

_NGRAM_PADDING = " " * (NGRAM_LENGTH - 1)
_SALTS = (*(compute_salt(label) for label, _ in LAYOUT), *NGRAM_SALTS)
_SOURCES_BY_ZONE = [
    [
        (_SALTS[index], index, index >= len(LAYOUT))
        for index, (_, text_zone) in enumerate(LAYOUT + NGRAM_LAYOUT)
        if text_zone == zone
    ]
    for zone in range(ZONE_COUNT)
]


class Features(NamedTuple):
    """The distinct features of each zone of a document, in order of first occurrence.

    Zone z is `ids[bounds[z] : bounds[z + 1]]`. No zone is empty. Id 0 is a placeholder with no
    weight.
    """

    ids: array[int]
    bounds: list[int]


def extract_features(document: Document) -> Features:
    sections, ngram_texts = extract_sections(document)
    return Features._make(tokenizer.hash_texts(sections + ngram_texts, _SOURCES_BY_ZONE, None))


def create_feature_namer(document: Document) -> Callable[[int], str]:
    """Return a function from an index into the document's `Features.ids` to the feature's name."""
    sections, ngram_texts = extract_sections(document)
    origins: list[tokenizer.Origin] = []
    tokenizer.hash_texts(sections + ngram_texts, _SOURCES_BY_ZONE, origins)
    padded_texts = _pad_ngram_texts(ngram_texts)

    def get_feature_name(feature_index: int) -> str:
        text_index, start, end = origins[feature_index]
        if text_index >= len(sections):
            prefix, padded = padded_texts[text_index - len(sections)]
            return _normalize_name(_name_ngram(prefix, padded, start + len(_NGRAM_PADDING)))
        label, text = LAYOUT[text_index][0], sections[text_index]
        words = " ".join(text[start:end].split()) + (" (last)" if end > len(text) else "")
        return _normalize_name((label and f"{label}:") + words)

    return get_feature_name


def map_ngrams_to_words(document: Document) -> dict[str, str]:
    """Return the word that each character n-gram overlaps most, by the n-gram's feature name."""
    sections, ngram_texts = extract_sections(document)
    letters, shape, sender = _pad_ngram_texts(ngram_texts)
    overlaps: dict[str, tuple[tuple[bool, int], str]] = {}
    for ngram_text, text, label in (
        (letters, letters, ""),
        (shape, letters, ""),
        (sender, sender, "from:"),
    ):
        for word in re.finditer(r"\w+|[^\w\s]", text[1]):
            is_message_id = label and word[0] not in sections[FROM_INDEX]
            word_name = _normalize_name(("message-id:" if is_message_id else label) + word[0])
            for offset in range(max(word.start() - NGRAM_LENGTH + 1, 0), word.end()):
                length = min(offset + NGRAM_LENGTH, word.end()) - max(offset, word.start())
                rank = word[0].isalnum(), length
                name = _normalize_name(_name_ngram(*ngram_text, offset))
                if name not in overlaps or rank > overlaps[name][0]:
                    overlaps[name] = rank, word_name
    return {name: word for name, (_, word) in overlaps.items()}


def _pad_ngram_texts(ngram_texts: list[str]) -> list[tuple[str, str]]:
    """Return the name prefix and the padded text of each of one document's n-gram texts."""
    padded_texts = [f"{_NGRAM_PADDING}{text}{_NGRAM_PADDING}" for text in ngram_texts]
    return list(zip(NGRAM_PREFIXES, padded_texts, strict=True))


def _name_ngram(prefix: str, padded: str, offset: int) -> str:
    ngram = padded[offset : offset + NGRAM_LENGTH]
    return prefix + re.sub(r"\d", "0", ngram).replace(" ", "_")


def _normalize_name(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()
