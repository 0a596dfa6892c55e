"""The loops that build and compare signatures. They are compiled with the C types in minhash.pxd.

signatures.py describes the method. Signatures are compared as 64-bit words of eight bins.
"""

from array import array
from collections.abc import Iterable

BIN_COUNT = 256

Integers = array[int] | memoryview[int]

_BIN_COUNT, _WORD_COUNT = BIN_COUNT, BIN_COUNT // 8
_NO_MINIMUM = 0xFFFFFFFF
_NO_MINIMA = array("I", [_NO_MINIMUM]) * BIN_COUNT
_ONES = 0x0101010101010101
_LOW_BITS = 0x7F7F7F7F7F7F7F7F

BAND_COUNT = 64
_BAND_COUNT, _BAND_SIZE = BAND_COUNT, 3
# Scattered bins, since neighbours are equal in a short text. Cubing permutes 1..256 modulo 257.
_BAND_BINS = bytes([number**3 % 257 - 1 for number in range(1, _BAND_COUNT * _BAND_SIZE + 1)])


def compute_minhash(buckets: Integers) -> bytearray:
    """Return a byte from 1 to 254 for the smallest bucket of each bin, or 0 for an empty bin."""
    minima = _NO_MINIMA[:]
    for index in range(len(buckets)):
        bucket = buckets[index]
        minima[bucket & 255] = min(minima[bucket & 255], bucket)
    signature = bytearray(_BIN_COUNT)
    for index in range(1, _BIN_COUNT):  # bin 0 has the bucket 0, which every document has
        if minima[index] != _NO_MINIMUM:
            signature[index] = (minima[index] >> 8) % 254 + 1
    return signature


def _mark_nonzero_bytes(word: int) -> int:
    """Return a word with 1 in each byte that is not 0 in `word`."""
    return (((word & _LOW_BITS) + _LOW_BITS) | word) >> 7 & _ONES


def _sum_bytes(word: int) -> int:
    return word * _ONES >> 56 & 255


def _count_matches(words: Integers, row: int, query: Integers) -> int:
    counts = 0
    for index in range(_WORD_COUNT):
        differences = _mark_nonzero_bytes(words[row * _WORD_COUNT + index] ^ query[index])
        counts += _mark_nonzero_bytes(query[index]) & ~differences
    return _sum_bytes(counts)


def _count_union(words: Integers, row: int, query: Integers) -> int:
    counts = 0
    for index in range(_WORD_COUNT):
        counts += _mark_nonzero_bytes(words[row * _WORD_COUNT + index] | query[index])
    return _sum_bytes(counts)


def compare_rows(
    words: Integers,
    weights: memoryview[float],
    rows: Iterable[int],
    query: Integers,
    min_similarity: float,
) -> tuple[float, list[tuple[float, int]]]:
    """Compare `query` with the signatures at `rows` of `words`.

    Return the sum of `weights[row] * matching_bins / sqrt(filled_bins(query))`, and (similarity,
    row) for each row whose Jaccard similarity exceeds `min_similarity`.
    """
    size = _count_union(query, 0, query)
    weighted_sum, near_rows = 0.0, []
    for row in rows:
        match_count = _count_matches(words, row, query)
        weighted_sum += weights[row] * match_count
        if match_count > min_similarity * size:
            similarity = match_count / _count_union(words, row, query)
            if similarity > min_similarity:
                near_rows.append((similarity, row))
    return weighted_sum / max(size, 1) ** 0.5, near_rows


def write_band_keys(signatures: Integers, keys: Integers) -> None:
    """Write BAND_COUNT keys for each signature's bytes, in the upper 32 bits."""
    dense = bytearray(_BIN_COUNT)
    for row in range(len(signatures) // _BIN_COUNT):
        # An empty bin takes the value of the last filled one, or short texts would share every
        # band. The first pass finds that value for the first bins.
        value = 0
        for index in range(2 * _BIN_COUNT):
            value = signatures[row * _BIN_COUNT + (index & 255)] or value
            dense[index & 255] = value
        for band in range(_BAND_COUNT):
            key = band
            for index in range(_BAND_SIZE):
                key = key << 8 | dense[_BAND_BINS[index * _BAND_COUNT + band]]
            keys[row * _BAND_COUNT + band] = key << 32


def find_rows(band_index: Integers, query: Integers) -> list[int]:
    """Return the rows that share a band with the bytes of `query`, in order."""
    keys = array("Q", bytes(8 * _BAND_COUNT))
    write_band_keys(query, keys)
    rows = set()
    for band in range(_BAND_COUNT):
        key = keys[band]
        low, high = 0, len(band_index)
        while low < high:
            middle = (low + high) >> 1
            if band_index[middle] < key:
                low = middle + 1
            else:
                high = middle
        while low < len(band_index) and band_index[low] >> 32 == key >> 32:
            rows.add(band_index[low] - key)
            low += 1
    return sorted(rows)
