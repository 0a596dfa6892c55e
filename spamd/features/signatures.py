"""MinHash signatures of a message's subject and text, which find its near copies.

One-permutation hashing (Li, Owen and Zhang, NIPS 2012): a feature's low bits choose one of 256
bins, and a bin keeps one byte of its smallest feature. The fraction of equal bins estimates the
Jaccard similarity of two feature sets: almost exactly for a short text, and within 0.03 otherwise.
"""

import zlib
from array import array
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from spamd.features import minhash
from spamd.features.hashing import BUCKET_BITS, Features, extract_features
from spamd.features.zones import OPENING_ZONE, REST_ZONE
from spamd.message.document import Document

type Signatures = NDArray[np.uint8]  # [bin], or [message, bin]; 0 marks an empty bin

BIN_COUNT = minhash.BIN_COUNT

_MIN_FEATURE_COUNT = 16  # about seven words
_QUERY_VALUES = np.append(255, np.arange(1, 256)).astype(np.uint8)  # an empty bin equals no other


def compute_signature(document: Document, features: Features | None = None) -> Signatures:
    """`features` are the document's hash buckets, if they have been extracted already."""
    features = features or extract_features(document)
    buckets = features.ids[features.bounds[OPENING_ZONE] : features.bounds[REST_ZONE + 1]]
    if len(buckets) < _MIN_FEATURE_COUNT:
        # So little text does not tell messages apart, so a near copy must have the same sender.
        salt = zlib.crc32(document.get_field("from").lower().encode()) >> 32 - BUCKET_BITS | 1
        buckets = array("I", [bucket ^ salt for bucket in buckets])
    return np.frombuffer(minhash.compute_minhash(buckets), np.uint8)


def stack_signatures(signatures: Iterable[Signatures]) -> Signatures:
    return np.frombuffer(b"".join(each.tobytes() for each in signatures), np.uint8).reshape(
        -1, BIN_COUNT
    )


def count_matches(signatures: Signatures, query: Signatures) -> NDArray[np.uint8]:
    """Return how many filled bins each of `signatures` shares with `query`: at most 255."""
    is_equal = signatures == _QUERY_VALUES.take(query)
    counts: NDArray[np.uint8] = np.add.reduce(is_equal.view(np.uint8), axis=1, dtype=np.uint8)
    return counts


def estimate_similarities(signatures: Signatures, query: Signatures) -> NDArray[np.float64]:
    """Return the Jaccard similarity of each of `signatures` with `query`."""
    union_sizes = np.count_nonzero(signatures | query, axis=1)
    return np.asarray(count_matches(signatures, query) / np.maximum(union_sizes, 1))


def build_band_index(signatures: Signatures) -> NDArray[np.uint64]:
    """Return a locality-sensitive index: sorted entries of a band's key and a signature's row."""
    keys = np.empty((len(signatures), minhash.BAND_COUNT), np.uint64)
    minhash.write_band_keys(signatures.ravel().data, keys.ravel().data)
    return np.sort(keys | np.arange(len(signatures), dtype=np.uint64)[:, None], axis=None)


def find_candidates(band_index: NDArray[np.uint64], query: Signatures) -> NDArray[np.intp]:
    """Return the rows that share a band with `query`, in order.

    That finds 98.5% of the signatures at a similarity of 0.4, 99.98% at 0.5, and 1% at 0.05.
    """
    return np.array(minhash.find_rows(band_index.data, query.data), np.intp)


def view_words(signatures: Signatures) -> memoryview:
    """Return the form in which `minhash.compare_rows` takes signatures."""
    if not signatures.size:
        return memoryview(array("Q"))
    return signatures.data.cast("B").cast("Q")
