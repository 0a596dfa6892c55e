"""The loops that hash a document's text. They are compiled with the C types in tokenizer.pxd.

Arithmetic is masked to 32 bits, so that both forms give the same hashes.
tests/features/reference.py states the same algorithm without regard to speed.
"""

import os
from array import array

from spamd.features import normalization

BUCKET_BITS = 24

# (salt, index of the text, whether it yields character 4-grams rather than unigrams and bigrams)
Source = tuple[int, int, bool]
# (index of the text, start, end). The range of a 4-gram, or of a section's last bigram, can extend
# beyond the text.
Origin = tuple[int, int, int]

_MASK = 0xFFFFFFFF
_HASH_BASE = 0x9E3779B1  # an arbitrary odd constant, as is the next
_BIGRAM_MULTIPLIER = 0x85EBCA6B
_BUCKET_SHIFT = 32 - BUCKET_BITS
_KIND_BITS = normalization.KIND_BITS
_LETTER = normalization.LETTER
_DIGIT_ZERO_CODE = ord("0") << normalization.KIND_BITS
_DIGIT_CODE_LIMIT = 10 << normalization.KIND_BITS
# Random, so that no message can be made to collide in the hash table. No result depends on it.
_SLOT_MULTIPLIER = int.from_bytes(os.urandom(4)) | 1
_ZERO = array("I", [0])
_codes = normalization.CODE_CACHE


def _get_code(code_point: int) -> int:
    code = _codes[code_point]
    if not code:
        code = normalization.encode_character(code_point) + 1
        _codes[code_point] = code
    return code - 1


class _BucketSet:
    """Collects the distinct buckets of each zone, in order of first occurrence.

    `words` has an open-addressing hash table, and then the buckets.
    """

    def __init__(self, max_count: int, origins: list[Origin] | None) -> None:
        slot_bits = 4
        while 1 << slot_bits < 2 * max_count:
            slot_bits += 1
        self.slot_shift = 32 - slot_bits
        self.slot_count = self.end = 1 << slot_bits
        self.storage = _ZERO * (self.slot_count + max_count)
        self.words = self.storage
        self.zone_tag = 0
        self.origins = origins
        self.text_index = 0

    def add_hash(self, value: int, start: int, end: int) -> None:
        bucket = (value & _MASK) >> _BUCKET_SHIFT
        key = bucket << _BUCKET_SHIFT | self.zone_tag
        slot = ((bucket + self.zone_tag) * _SLOT_MULTIPLIER & _MASK) >> self.slot_shift
        while self.words[slot]:
            if self.words[slot] == key:
                return
            slot = (slot + 1) & (self.slot_count - 1)
        self.words[slot] = key
        self.words[self.end] = bucket
        self.end += 1
        if self.origins is not None:
            self.origins.append((self.text_index, start, end))

    def add_tokens(self, text: str, salt: int) -> None:
        """Add each token's polynomial hash, and each bigram's. A token of hash 0 ends the text."""
        self.add_hash(0, 0, 0)
        length = len(text)
        offset = previous_start = previous_hash = 0
        while offset < length:
            start = offset
            code = _get_code(ord(text[offset]))
            offset += 1
            if not code:
                continue
            token_hash = code >> _KIND_BITS
            power = _HASH_BASE
            while code & _LETTER and offset < length:
                code = _get_code(ord(text[offset]))
                if code & _LETTER:
                    token_hash = (token_hash + (code >> _KIND_BITS) * power) & _MASK
                    power = power * _HASH_BASE & _MASK
                    offset += 1
            self.add_hash(token_hash * salt, start, offset)
            bigram_hash = previous_hash * _BIGRAM_MULTIPLIER + token_hash
            self.add_hash(bigram_hash * salt, previous_start, offset)
            previous_start = start
            previous_hash = token_hash
        self.add_hash(previous_hash * _BIGRAM_MULTIPLIER * salt, previous_start, length + 1)

    def add_ngrams(self, text: str, salt: int) -> None:
        """Add each 4-gram of `text` padded with spaces. All digits are equal."""
        length = len(text)
        first = second = third = _DIGIT_ZERO_CODE  # the value of a space
        for offset in range(length + 3):
            code = _get_code(ord(text[offset])) if offset < length else 0
            fourth = max(code ^ _DIGIT_ZERO_CODE, _DIGIT_CODE_LIMIT)
            ngram_hash = ((first * _HASH_BASE + second) * _HASH_BASE + third) * _HASH_BASE + fourth
            self.add_hash(ngram_hash * salt, offset - 3, offset + 1)
            first, second, third = second, third, fourth


def hash_texts(
    texts: list[str], zones: list[list[Source]], origins: list[Origin] | None
) -> tuple[array[int], list[int]]:
    """Return the distinct buckets of all zones, and the offsets at which zones start and end.

    origins: if it is a list, it receives the first occurrence of each bucket.
    """
    max_count = 0
    for sources in zones:
        for _, text_index, is_ngram_source in sources:
            text = texts[text_index]
            max_count += (len(text) if is_ngram_source else 2 * len(text)) + 3
    buckets = _BucketSet(max_count, origins)
    bounds = [0]
    for sources in zones:
        buckets.zone_tag += 1
        for salt, text_index, is_ngram_source in sources:
            buckets.text_index = text_index
            if is_ngram_source:
                buckets.add_ngrams(texts[text_index], salt)
            else:
                buckets.add_tokens(texts[text_index], salt)
        bounds.append(buckets.end - buckets.slot_count)
    return buckets.storage[buckets.slot_count : buckets.end], bounds
