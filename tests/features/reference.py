"""A reference implementation of spamd.features.hashing, used as a test oracle."""

from functools import cache
from itertools import pairwise

from spamd.features import normalization
from spamd.features.hashing import BUCKET_BITS, NGRAM_SALTS, compute_salt
from spamd.features.normalization import KIND_BITS, LETTER, SPACE
from spamd.features.zones import LAYOUT, NGRAM_LAYOUT, ZONE_COUNT, extract_sections

HASH_BASE, BIGRAM_MULTIPLIER = 0x9E3779B1, 0x85EBCA6B

normalize_character = cache(normalization.normalize_character)


def tokenize(text):
    tokens, in_word = [], False
    for normalized, kind in map(normalize_character, text):
        if kind == LETTER and in_word:
            tokens[-1] += normalized
        elif kind != SPACE:
            tokens.append(normalized)
        in_word = kind == LETTER
    return tokens


def hash_token(token):
    return sum(ord(letter) * pow(HASH_BASE, index, 2**32) for index, letter in enumerate(token))


def hash_ngram(ngram):
    total = 0
    for normalized, kind in map(normalize_character, ngram):
        code = 0 if kind == SPACE else ord(normalized) << KIND_BITS | kind
        is_digit = normalized in "0123456789"
        total = total * HASH_BASE + (10 << KIND_BITS if is_digit else code ^ ord("0") << KIND_BITS)
    return total


def compute_buckets(document):
    """Return the sorted hash buckets of each zone."""
    sections, ngram_texts = extract_sections(document)
    zones = [set() for _ in range(ZONE_COUNT)]
    for (label, zone), text in zip(LAYOUT, sections, strict=True):
        hashes = [0, *map(hash_token, tokenize(text)), 0]
        hashes += [first * BIGRAM_MULTIPLIER + second for first, second in pairwise(hashes)]
        zones[zone] |= {value * compute_salt(label) for value in hashes}
    for (_, zone), salt, text in zip(NGRAM_LAYOUT, NGRAM_SALTS, ngram_texts, strict=True):
        padded = f"   {text}   "
        zones[zone] |= {hash_ngram(padded[index:][:4]) * salt for index in range(len(padded) - 3)}
    return [sorted({value % 2**32 >> 32 - BUCKET_BITS for value in zone}) for zone in zones]
